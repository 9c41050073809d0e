use std::path::PathBuf;

use clap::Args;
use refmap_engine::Shard;
use refmap_schemas::Param;
use uuid::Uuid;

use super::reading::assignment;
use super::{Format, Reading};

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
    /// Parquet, CSV, JSON, Arrow or Excel files, folders, globs or URLs; `-` reads standard input
    #[arg(required = true)]
    pub events: Vec<PathBuf>,
    /// Use the tables of this earlier snapshot, which a job's report names, and load nothing
    #[arg(long, value_name = "ID")]
    pub snapshot: Option<Uuid>,
    #[command(flatten)]
    pub declared: Declared,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct Explain {
    /// Follow the first event for which this SQL is true through every stage
    #[arg(long, value_name = "WHERE")]
    pub row: Option<String>,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Args)]
pub struct Enrich {
    /// Write one file for each input into this folder or URL [default: write to standard output]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// [default: parquet with --out; else table on a terminal, and csv otherwise]
    #[arg(short, long, value_name = "F")]
    pub format: Option<Format>,
    /// Remove all earlier results from the folder, and do everything again
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// Keep the folder's results of inputs that this job does not name
    #[arg(long, requires = "out", conflicts_with = "overwrite")]
    pub append: bool,
    /// Take the Ith of N shares of the inputs, counting from 0 or from 1. All N jobs write the one folder
    #[arg(long, value_name = "I/N", requires = "out", conflicts_with = "overwrite")]
    pub shard: Option<Shard>,
    /// Go on, enriching files as they arrive and stop growing
    #[arg(long, requires = "out", conflicts_with_all = ["shard", "report"])]
    pub watch: bool,
    /// Draw each stage's matches, time and likely causes of misses as a page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Let reports show the commonest missed keys, which may be personal data
    #[arg(long)]
    pub report_keys: bool,
    #[command(flatten)]
    pub job: Job,
}
