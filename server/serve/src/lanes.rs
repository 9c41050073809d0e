//! Deals connections out to runtimes of one thread each.
//!
//! A stream and its connection wake each other for every buffer. On a shared runtime each of those also wakes
//! another thread, which costs a third of a large read's rate.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::serve::Listener;
use futures::{Stream, StreamExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Planning recurses once for each step of a query.
const STACK_BYTES: usize = 64 << 20;

/// Accepting fails when there are no descriptors left, and would fail again at once.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn runtime(threads: usize) -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(threads).thread_stack_size(STACK_BYTES).enable_all().build()
}

/// The connections that are dealt to one runtime.
pub(crate) struct Lane {
    connections: UnboundedReceiver<std::net::TcpStream>,
    address: SocketAddr,
}

impl Lane {
    pub fn new(address: SocketAddr) -> (UnboundedSender<std::net::TcpStream>, Self) {
        let (sender, connections) = unbounded_channel();
        (sender, Self { connections, address })
    }
}

impl Listener for Lane {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        while let Some(connection) = self.connections.recv().await {
            if let (Ok(peer), Ok(connection)) = (connection.peer_addr(), TcpStream::from_std(connection)) {
                return (connection, peer);
            }
        }
        std::future::pending().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

pub(crate) async fn deal(
    connections: impl Stream<Item = io::Result<TcpStream>>,
    lanes: Vec<UnboundedSender<std::net::TcpStream>>,
) {
    let (mut connections, mut lanes) = (std::pin::pin!(connections), lanes.iter().cycle());
    while let Some((connection, lane)) = connections.next().await.zip(lanes.next()) {
        match connection.and_then(TcpStream::into_std) {
            Ok(connection) => _ = lane.send(connection),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

/// A listener as tonic takes it.
pub(crate) fn incoming<L: Listener>(listener: L) -> impl Stream<Item = io::Result<L::Io>> {
    futures::stream::unfold(listener, async |mut listener| Some((Ok(listener.accept().await.0), listener)))
}
