//! The command line, and its help.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use refmap_schemas::{ColumnType, Delimiter, Duplicates, ReadSettings};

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
    /// Load even if nothing has changed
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
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub settings: Vec<(String, String)>,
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
    #[arg(long)]
    pub no_index: bool,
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
