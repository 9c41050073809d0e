//! `refmap serve`: a store and its pipelines over Arrow Flight, Flight SQL and HTTP, kept fresh.
//!
//! The runtime's own threads move messages. `Server::run` says where other work goes, and a panic in it costs only
//! its own request.

mod auth;
mod flight;
mod http;
mod lanes;
mod listen;
mod live;
mod metrics;
mod refresh;
mod replica;
mod served;
mod server;
mod sql;
mod streams;
mod tickets;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use listen::serve;
pub use refmap_client::flight::{Error, Result};
use refmap_engine::Pipeline;
use refmap_store::Store;
pub use replica::{FOLLOW_INTERVAL, Shelf, Upstream};

pub struct Config {
    pub store: Store,
    /// Their tables are kept fresh, and they can be run by their file's stem.
    pub pipelines: Vec<Pipeline>,
    /// A source to copy, in place of loading any table here.
    pub upstream: Option<Arc<Upstream>>,
    pub flight_address: SocketAddr,
    pub http_address: SocketAddr,
    pub security: Security,
    pub limits: Limits,
    /// Overwrite tables that were defined differently elsewhere.
    pub replace: bool,
}

pub struct Security {
    /// By default, one that is generated into the store.
    pub read_token: Option<String>,
    /// Without it, writes are refused unless `no_auth` is set.
    pub write_token: Option<String>,
    pub no_auth: bool,
    /// PEM files of the certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Allows other addresses than loopback without TLS.
    pub insecure: bool,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// For each load.
    pub budget: refmap_engine::Budget,
    pub requests: usize,
    pub query_time: Duration,
    pub query_memory_bytes: usize,
}

fn engine_error(error: refmap_engine::Error) -> Error {
    Error::new(error.kind(), error)
}
