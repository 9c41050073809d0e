//! The command line, and its help.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use refmap_schemas::{ColumnType, Delimiter, Duplicates, Param, ReadSettings};

/// Enrich events from reference tables that are loaded and indexed once per machine.
#[derive(Parser)]
#[command(
    name = "refmap",
    bin_name = "refmap",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  refmap load customers customers.csv --key customer_id
  refmap get customers C-17
  refmap enrich pipeline.toml 'events/*.parquet' --out enriched
  refmap sql \"SELECT segment, count(*) FROM customers GROUP BY segment\""
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The store's directory [default: $REFMAP_STORE, else the nearest .refmap, else a new one here]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    pub store: Option<PathBuf>,

    /// Threads to use [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), help_heading = "Global options")]
    pub threads: Option<u16>,

    /// Print only results, warnings and errors
    #[arg(short, long, global = true, help_heading = "Global options")]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load and index a table, or all the tables of a pipeline file
    ///
    /// A table whose source and definition have not changed is skipped. Readers see the old tables or the new
    /// ones, never a mixture, and a failed load changes nothing.
    #[command(
        override_usage = "refmap load NAME SOURCE... [--key A,B] [OPTIONS]\n       refmap load FILE.toml [OPTIONS]"
    )]
    Load(Box<Load>),
    /// Run a pipeline over event files
    ///
    /// First loads the tables that the pipeline declares, if they changed.
    Enrich(Enrich),
    /// Check a pipeline against event files, and show its plan
    Explain(Job),
    /// Look up one key
    ///
    /// Exits with 1 if no row has it.
    Get(Get),
    /// Query the tables
    ///
    /// Joins on a table's key, and `WHERE key = ...`, use its index. `EXPLAIN SELECT ...` shows the plan.
    Sql(Sql),
    /// List the tables and arrays
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Remove tables or arrays
    ///
    /// Programs that are reading them are not disturbed.
    Drop {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Free the space of old table versions
    ///
    /// Spares versions in use, each table's previous version, and any replaced in the last ten minutes. Every
    /// load does the same.
    Gc {
        /// Spare only the versions in use
        #[arg(long)]
        all: bool,
    },
    /// Serve the store and its pipelines over Arrow Flight, Flight SQL and HTTP
    ///
    /// Clients need the token in $REFMAP_TOKEN or, if that is not set, the one generated into the store's file
    /// `token`. Writes need $REFMAP_WRITE_TOKEN. SIGHUP refreshes every table, and SIGTERM drains.
    Serve(Serve),
}

#[derive(Args)]
pub struct Load {
    /// The table's name, or a pipeline file
    #[arg(value_name = "NAME")]
    pub target: String,
    /// Parquet, CSV, TSV, JSON or Arrow files, folders or globs; `-` reads standard input
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// The columns that identify a row
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "sources")]
    pub key: Vec<String>,
    /// What to do with rows that share a key. Identical rows always collapse [default: fail]
    #[arg(long, value_name = "RULE", requires = "sources",
          value_parser = PossibleValuesParser::new(["fail", "first", "last"]).try_map(|rule| rule.parse::<Duplicates>()))]
    pub duplicates: Option<Duplicates>,
    /// Load even if nothing has changed, or if it would leave the table empty
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub declared: Declared,
    #[command(flatten)]
    pub reading: Reading,
}

/// Options for the tables and parameters that a pipeline file declares.
#[derive(Args)]
pub struct Declared {
    /// Override one of the pipeline's parameters
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = |text: &str| assignment(text).map(|(name, value)| (name, Param::Text(value))))]
    pub settings: Vec<(String, Param)>,
    /// Overwrite a table that was defined differently elsewhere
    #[arg(long)]
    pub replace: bool,
}

#[derive(Args)]
pub struct Job {
    /// A pipeline file (.toml), or one query that reads `events` (.sql)
    pub pipeline: PathBuf,
    /// Parquet, CSV, TSV, JSON or Arrow files, folders or globs; `-` reads standard input
    #[arg(required = true)]
    pub events: Vec<PathBuf>,
    #[command(flatten)]
    pub declared: Declared,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct Enrich {
    /// Write one file for each input into this folder [default: write to standard output]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// [default: parquet with --out; else table on a terminal, and csv otherwise]
    #[arg(short, long, value_name = "F")]
    pub format: Option<Format>,
    /// Remove an earlier job's results from the folder
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Get {
    /// The table
    pub name: String,
    /// A value for each column of the key
    #[arg(required = true, value_name = "VALUE", allow_negative_numbers = true)]
    pub values: Vec<String>,
    #[command(flatten)]
    pub server: Server,
    /// [default: table on a terminal, and csv otherwise]
    #[arg(short, long, value_name = "F")]
    pub format: Option<Format>,
}

#[derive(Args)]
pub struct Sql {
    /// One SELECT statement
    pub query: String,
    /// [default: table on a terminal, and csv otherwise]
    #[arg(short, long, value_name = "F")]
    pub format: Option<Format>,
    /// Use ordinary scans and hash joins, which give the same rows
    #[arg(long, conflicts_with = "url")]
    pub no_index: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Server {
    /// Ask a running `refmap serve`, at grpc://HOST:PORT or grpc+tls://HOST:PORT, with the token in $REFMAP_TOKEN
    #[arg(long = "server", value_name = "URL")]
    pub url: Option<String>,
}

#[derive(Args)]
pub struct Serve {
    /// Pipelines to run on request, and whose tables to keep fresh
    #[arg(value_name = "FILE")]
    pub pipelines: Vec<PathBuf>,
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
    Parquet,
    Arrow,
}

#[derive(Args)]
#[command(next_help_heading = "Reading options")]
pub struct Reading {
    /// Declare types: text, integer, int32, uint64, float, decimal(P,S), boolean, date, time, timestamp or
    /// timestamp(ZONE)
    #[arg(long, value_name = "COLUMN=TYPE,...", value_parser = types)]
    types: Vec<Vec<(String, ColumnType)>>,
    /// The columns to keep or, without a header, the names of all of them
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Whether the first row names the columns [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    header: Option<bool>,
    /// The first row is data, and the columns are column1, column2, ...
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    /// The separator: one character, or `tab` [default: guessed]
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<Delimiter>,
    /// Words that mean null in every column of a delimited file
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    nulls: Vec<String>,
    /// Such as windows-1252 [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// A strftime pattern, such as %d/%m/%Y, for dates that are not ISO 8601
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
}

impl From<Reading> for ReadSettings {
    fn from(reading: Reading) -> Self {
        let Reading { types, columns, header, no_header, delimiter, nulls, encoding, date_format } = reading;
        let (types, header) = (types.into_iter().flatten().collect(), header.or(no_header.then_some(false)));
        Self { types, columns, header, delimiter, nulls, encoding, date_format }
    }
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or_else(|| format!("`{text}` has no `=`"))?;
    Ok((name.trim().into(), value.into()))
}

fn types(text: &str) -> Result<Vec<(String, ColumnType)>, String> {
    // The comma of `decimal(10,2)` separates nothing.
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    text.split(is_separator).map(|part| assignment(part).and_then(|(name, kind)| Ok((name, kind.parse()?)))).collect()
}
