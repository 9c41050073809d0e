//! Opens the ports, runs until a signal, and drains.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::StreamExt;
use refmap_client::flight::codec::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, MAX_MESSAGE_BYTES, STREAM_WINDOW_BYTES};
use refmap_schemas::wire::ErrorKind;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::TcpIncoming;
use tower::util::MapResponseLayer;

use crate::flight::{Flight, swap_body};
use crate::lanes::{self, Lane, incoming};
use crate::refresh::{follow, keep_fresh, refresh_all};
use crate::server::Server;
use crate::tls::{TlsPort, acceptor};
use crate::{Config, Error, Result};

const DRAIN_TIME: Duration = Duration::from_secs(25);
/// A client that has vanished is found out by a ping.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// Blocking clients answer pings only while they are in a call.
const PING_TIMEOUT: Duration = Duration::from_secs(3600);

fn failure(error: impl ToString) -> Error {
    Error::new(ErrorKind::Internal, error)
}

/// Serves until SIGTERM or SIGINT. SIGHUP refreshes every table.
pub fn serve(config: Config) -> Result<()> {
    let server = Arc::new(Server::new(&config)?);
    let _lock = config.store.lock_for_server()?;
    let threads = config.limits.budget.threads();
    let main = lanes::runtime(threads).map_err(failure)?;
    let runtimes = (0..threads).map(|_| lanes::runtime(1)).collect::<Result<Vec<_>, _>>().map_err(failure)?;
    let outcome = main.block_on(run(&config, server, &runtimes));
    // A load in progress is not waited for. Like any killed load, it changes nothing.
    runtimes.into_iter().chain([main]).for_each(Runtime::shutdown_background);
    outcome
}

async fn run(config: &Config, server: Arc<Server>, runtimes: &[Runtime]) -> Result<()> {
    let [terminate, interrupt, hang_up] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hang_up) =
        (terminate.map_err(failure)?, interrupt.map_err(failure)?, hang_up.map_err(failure)?);
    let (stop, stopped) = watch::channel(());
    let on_stop = || {
        let mut stopped = stopped.clone();
        async move { _ = stopped.changed().await }
    };
    let tls = |protocol| config.security.tls.as_ref().map(|files| acceptor(files, protocol)).transpose();
    let (flight_tls, http_tls) = (tls(b"h2")?, tls(b"http/1.1")?);
    let (flight_port, http_port) =
        (bind(config.flight_address, "--listen").await?, bind(config.http_address, "--http").await?);
    let [flight_scheme, http_scheme] = if flight_tls.is_some() { ["grpc+tls", "https"] } else { ["grpc", "http"] };
    let mut servers = JoinSet::new();
    let mut deal = |port: TcpListener| {
        let address = port.local_addr().map_err(failure)?;
        let (senders, lanes): (Vec<_>, Vec<_>) = runtimes.iter().map(|_| Lane::new(address)).unzip();
        let connections = TcpIncoming::from(port).with_nodelay(Some(true)).with_keepalive(Some(PING_INTERVAL));
        servers.spawn(lanes::deal(connections.take_until(on_stop()), senders));
        Ok::<_, Error>((address, lanes))
    };
    let ((flight_address, flight_lanes), (http_address, http_lanes)) = (deal(flight_port)?, deal(http_port)?);
    for (runtime, (flight, http)) in runtimes.iter().zip(flight_lanes.into_iter().zip(http_lanes)) {
        servers.spawn_on(serve_flight(server.clone(), flight, flight_tls.clone(), on_stop()), runtime.handle());
        servers.spawn_on(serve_http(server.clone(), http, http_tls.clone(), on_stop()), runtime.handle());
    }
    let (flight_url, http_url) =
        (format!("{flight_scheme}://{flight_address}"), format!("{http_scheme}://{http_address}"));
    match server.upstream {
        Some(_) => _ = tokio::spawn(follow(server.clone())),
        None => (0..server.served.len()).for_each(|position| _ = tokio::spawn(keep_fresh(server.clone(), position))),
    }
    let token_file = (config.security.read_token.is_none() && !server.auth.is_open())
        .then(|| format!("{}/token", config.store.path().display()));
    tracing::info!(flight = flight_url, http = http_url, token_file, "listening");

    let mut tick = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => drop(server.blocking(refresh_all)),
            // An idle server must still let go of old versions.
            _ = tick.tick() => drop(server.blocking(|server| {
                server.pinned.expire();
                server.queries.expire();
                server.live.current().map(drop)
            })),
        }
    }
    tracing::info!(requests = server.active_requests(), "draining");
    server.is_draining.store(true, Ordering::Relaxed);
    drop(stop);
    // An idle client may never close its connection, so the requests are waited for too.
    let finished = async {
        while server.active_requests() > 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let _ = tokio::time::timeout(Duration::from_secs(2), servers.join_all()).await;
    };
    tokio::select! {
        _ = tokio::time::timeout(DRAIN_TIME, finished) => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

async fn serve_flight(server: Arc<Server>, lane: Lane, tls: Option<TlsAcceptor>, stop: impl Future<Output = ()>) {
    let flight = tonic::transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .layer(MapResponseLayer::new(swap_body))
        .add_service(FlightServiceServer::new(Flight(server)).max_decoding_message_size(MAX_MESSAGE_BYTES));
    let _ = match tls {
        Some(tls) => flight.serve_with_incoming_shutdown(incoming(TlsPort::new(lane, tls)), stop).await,
        None => flight.serve_with_incoming_shutdown(incoming(lane), stop).await,
    };
}

async fn serve_http(
    server: Arc<Server>,
    lane: Lane,
    tls: Option<TlsAcceptor>,
    stop: impl Future<Output = ()> + Send + 'static,
) {
    let router = crate::http::router(server);
    let _ = match tls {
        Some(tls) => axum::serve(TlsPort::new(lane, tls), router).with_graceful_shutdown(stop).await,
        None => axum::serve(lane, router).with_graceful_shutdown(stop).await,
    };
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        failure(format!("cannot listen on {address}: {error}\nhint: give another address with {flag}"))
    })
}
