//! TLS, for both ports.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use refmap_schemas::wire::ErrorKind;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;

use crate::{Error, Result};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub(crate) fn acceptor((chain, key): &(PathBuf, PathBuf), protocol: &[u8]) -> Result<TlsAcceptor> {
    let unreadable = |file: &PathBuf, error| Error::invalid(format!("cannot read {} as PEM: {error}", file.display()));
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).map_err(|error| unreadable(chain, error))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    let config =
        ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into()).with_safe_default_protocol_versions();
    let config = config
        .map_err(|error| Error::new(ErrorKind::Internal, error))?
        .with_no_client_auth()
        .with_single_cert(certificates, private);
    let mut config = config.map_err(|error| Error::invalid(format!("cannot use {}: {error}", chain.display())))?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

/// Accepts TLS connections. Handshakes run side by side, so a slow one holds up no other.
pub(crate) struct TlsPort<L> {
    port: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L> TlsPort<L> {
    pub fn new(port: L, acceptor: TlsAcceptor) -> Self {
        Self { port, acceptor, handshakes: JoinSet::new() }
    }
}

impl<L: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for TlsPort<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = self.port.accept() => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(outcome) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = outcome {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.port.local_addr()
    }
}
