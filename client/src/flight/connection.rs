//! A channel, and the runtime that drives it while a caller waits.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use refmap_schemas::wire::ErrorKind;
use refmap_store::Store;
use tokio::runtime::Runtime;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Uri};

use super::codec::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, MAX_MESSAGE_BYTES, STREAM_WINDOW_BYTES};
use super::line::Lines;
use super::service::{Bearer, Service, caught_up};
use super::{Error, Result};

const DEFAULT_PORT: u16 = 8815;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Options {
    /// By default the URL's password, else `REFMAP_WRITE_TOKEN`, else `REFMAP_TOKEN`, else, for a server on this
    /// machine, the one in the store.
    pub token: Option<String>,
    /// Where to look for that. By default, the store that the command would use.
    pub store: Option<Store>,
    /// The PEM of a certificate authority to trust. By default, that in the file `REFMAP_TLS_CA`, else the system's.
    pub tls_ca: Option<Vec<u8>>,
    /// Asked now and then, on the calling thread, whether to give up.
    pub is_interrupted: Option<fn() -> bool>,
}

/// Whether a URL's host is this machine.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

impl Bearer {
    fn find(uri: &Uri, options: Options) -> Result<Self> {
        let credentials = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
        let password = credentials.and_then(|(user, _)| user.rsplit(':').next()).map(str::to_owned);
        let is_local = uri.host().is_some_and(is_loopback);
        let stored = || options.store.or_else(|| Store::locate(None).ok()).filter(|_| is_local)?.token().ok()?;
        let given =
            options.token.or(password).or_else(|| variable("REFMAP_WRITE_TOKEN")).or_else(|| variable("REFMAP_TOKEN"));
        let header = given.or_else(stored).map(|token| format!("Bearer {token}").parse()).transpose();
        Ok(Self(header.map_err(|_| Error::invalid("a token is printable ASCII"))?))
    }
}

pub(super) struct Connection {
    /// Without any credentials.
    pub url: String,
    endpoint: Endpoint,
    bearer: Bearer,
    is_interrupted: Option<fn() -> bool>,
    session: Mutex<Option<Arc<Session>>>,
}

/// What does not survive a fork.
struct Session {
    process: u32,
    lines: Lines,
    service: Service,
    runtime: Runtime,
}

impl Connection {
    pub fn new(url: &str, options: Options) -> Result<Self> {
        // The URL is not repeated, since it may hold a token.
        let malformed = || Error::invalid("a server's URL is grpc://HOST:PORT or grpc+tls://HOST:PORT");
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        let is_tls = match uri.scheme_str() {
            None | Some("grpc" | "grpc+tcp" | "http") => false,
            Some("grpc+tls" | "https") => true,
            Some(_) => return Err(malformed()),
        };
        let host = uri.host().ok_or_else(malformed)?;
        let address = format!("{host}:{}", uri.port_u16().unwrap_or(DEFAULT_PORT));
        let mut endpoint = Endpoint::from_shared(format!("{}://{address}", if is_tls { "https" } else { "http" }))
            .map_err(|_| malformed())?
            .connect_timeout(CONNECT_TIMEOUT)
            // A link that is cut says nothing, so it is asked.
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        if is_tls {
            endpoint = endpoint.tls_config(trust(options.tls_ca.clone())?).map_err(Error::invalid)?;
        }

        let (is_interrupted, bearer) = (options.is_interrupted, Bearer::find(&uri, options)?);
        let url = format!("{}://{address}", if is_tls { "grpc+tls" } else { "grpc" });
        Ok(Self { url, endpoint, bearer, is_interrupted, session: Mutex::default() })
    }

    fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(session) = current.as_ref().filter(|session| session.process == std::process::id()) {
            return Ok(session.clone());
        }
        // A parent's session is leaked: closing it would disturb the parent's own connection.
        std::mem::forget(current.take());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::new(ErrorKind::Internal, error))?;
        let channel = runtime.block_on(async { self.endpoint.connect_lazy() });
        let service = FlightServiceClient::with_interceptor(channel, self.bearer.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(current
            .insert(Arc::new(Session { process: std::process::id(), lines: Lines::default(), service, runtime }))
            .clone())
    }

    /// Makes a call, and waits for it.
    pub fn call<T>(&self, call: impl AsyncFnOnce(Service) -> Result<T>) -> Result<T> {
        self.call_with_lines(async |service, _| call(caught_up(service).await).await)
    }

    pub fn call_with_lines<T>(&self, call: impl AsyncFnOnce(Service, &Lines) -> Result<T>) -> Result<T> {
        let session = self.session()?;
        let outcome = session.runtime.block_on(async {
            let mut call = std::pin::pin!(call(session.service.clone(), &session.lines));
            loop {
                match tokio::time::timeout(POLL, &mut call).await {
                    Ok(outcome) => return outcome,
                    Err(_) if self.is_interrupted.is_some_and(|ask| ask()) => {
                        return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
                    }
                    Err(_) => {}
                }
            }
        });
        outcome.map_err(|error| match error.kind {
            ErrorKind::Unavailable => Error::new(error.kind, format!("{}: {error}", self.url)),
            // Lets the reset of the abandoned stream go out, so that the server stops too.
            ErrorKind::Interrupted => {
                session.runtime.block_on(async { tokio::time::sleep(POLL / 10).await });
                error
            }
            _ => error,
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let session = self.session.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        std::mem::forget(session.filter(|session| session.process != std::process::id()));
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn trust(authority: Option<Vec<u8>>) -> Result<ClientTlsConfig> {
    let read = |path| std::fs::read(&path).map_err(|error| Error::invalid(format!("cannot read {path}: {error}")));
    Ok(match authority.map(Ok).or_else(|| variable("REFMAP_TLS_CA").map(read)).transpose()? {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    })
}
