use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;

use super::Declared;

#[derive(Args)]
pub struct Serve {
    /// Pipelines to run on request, and whose tables to keep fresh
    #[arg(value_name = "FILE")]
    pub pipelines: Vec<PathBuf>,
    /// Keep the store a copy of that server's or bucket's, and load no table here
    #[arg(long, value_name = "URL")]
    pub follow: Option<String>,
    /// The address for Flight and Flight SQL
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8815")]
    pub listen: SocketAddr,
    /// The address for health, metrics, JSON lookups and the status page
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8816")]
    pub http: SocketAddr,
    /// Require no token. Works only on loopback
    #[arg(long)]
    pub no_auth: bool,
    /// The certificate chain, in PEM, for both addresses
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Allow other addresses than loopback without TLS
    #[arg(long)]
    pub insecure: bool,
    /// Requests in progress, past which more are refused
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_requests: u16,
    /// How long a query may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    pub query_timeout: Duration,
    /// What a query's sorts, aggregates and hash joins may hold
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub query_memory: ByteSize,
    #[command(flatten)]
    pub declared: Declared,
}
