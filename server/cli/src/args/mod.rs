//! The command line, and its help.

mod job;
mod load;
mod reading;
mod serve;

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};
use refmap_schemas::{Direction, Tolerance};

pub use self::job::{Declared, Enrich, Explain, Job};
pub use self::load::{Inspect, Load};
pub use self::reading::Reading;
pub use self::serve::Serve;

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

    /// The heap for loads, jobs and queries, such as 2GiB. Mapped tables are apart [default: 1GiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = refmap_engine::Budget::parse_memory, help_heading = "Global options")]
    pub memory: Option<usize>,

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
    /// First loads the tables that the pipeline declares, if they changed. With --out, running the same command
    /// again finishes a job that was stopped, and after that enriches only new and changed inputs.
    Enrich(Box<Enrich>),
    /// Check a pipeline against event files, and show its plan
    Explain(Box<Explain>),
    /// Look up one key
    ///
    /// Exits with 1 if no row has it.
    Get(Get),
    /// Query the tables
    ///
    /// Joins on a table's key, and `WHERE key = ...`, use its index. `EXPLAIN SELECT ...` shows the plan.
    Sql(Sql),
    /// Show how a source would be read: its dialect, types, candidate keys and problems
    Inspect(Box<Inspect>),
    /// List the tables and arrays
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// List the versions of a table that are on disk
    History {
        /// The table [default: every one]
        name: Option<String>,
    },
    /// List the keys that were added, removed and changed between two versions of a table
    Diff {
        name: String,
        /// A version's id, or the end of one [default: the version before NEW]
        old: Option<String>,
        /// [default: the current version]
        new: Option<String>,
        /// [default: table on a terminal, and csv otherwise]
        #[arg(short, long, value_name = "F")]
        format: Option<Format>,
    },
    /// Make an earlier version of a table current, until its source changes again
    Rollback {
        name: String,
        /// A version's id, or the end of one [default: the version before the current one]
        version: Option<String>,
    },
    /// Check every byte of the tables against their checksums
    Verify {
        /// [default: every table]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Read tables into memory
    Warm {
        /// [default: every table]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Keep them there until this command is stopped
        #[arg(long)]
        lock: bool,
    },
    /// Show or set the most that the store may hold
    Quota {
        /// Such as 50GiB, or 0 for no limit
        #[arg(value_name = "SIZE")]
        size: Option<ByteSize>,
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
        /// Keep no tables for unfinished jobs, which may then have to start again
        #[arg(long)]
        abandon_jobs: bool,
    },
    /// Serve the store and its pipelines over Arrow Flight, Flight SQL and HTTP
    ///
    /// Clients need the token in $REFMAP_TOKEN or, if that is not set, the one generated into the store's file
    /// `token`. Writes need $REFMAP_WRITE_TOKEN. SIGHUP refreshes every table, and SIGTERM drains.
    Serve(Box<Serve>),
    /// Copy tables, their indexes and sealed arrays from a server or from object storage
    ///
    /// Only what changed is fetched, a pull that was cut off goes on where it stopped, and all tables change at once.
    Pull(Pull),
    /// Write the current snapshot to object storage, for `refmap pull`
    Push {
        /// Such as s3://bucket/refmap
        url: String,
        /// [default: every table and sealed array]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print a script that completes refmap's commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Get {
    /// The table, or TABLE.INDEX
    pub name: String,
    /// A value for each column of the key, and then for any as-of, range, CIDR or prefix column
    #[arg(required = true, value_name = "VALUE", allow_negative_numbers = true)]
    pub values: Vec<String>,
    /// Which way an as-of lookup looks: backward, forward or nearest [default: backward]
    #[arg(long, value_name = "WAY")]
    pub direction: Option<Direction>,
    /// How far an as-of lookup looks, such as "3 days"
    #[arg(long, value_name = "DISTANCE")]
    pub within: Option<Tolerance>,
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
pub struct Pull {
    /// grpc://HOST:PORT or grpc+tls://HOST:PORT, with the token in $REFMAP_TOKEN; or where `refmap push` wrote
    pub url: String,
    /// [default: every table and sealed array]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Go on, pulling each new snapshot
    #[arg(long)]
    pub follow: bool,
    /// Overwrite tables that this store loaded itself
    #[arg(long)]
    pub replace: bool,
}

#[derive(Args)]
pub struct Server {
    /// Ask a running `refmap serve`, at grpc://HOST:PORT or grpc+tls://HOST:PORT, with the token in $REFMAP_TOKEN
    #[arg(long = "server", value_name = "URL")]
    pub url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
    Parquet,
    Arrow,
}
