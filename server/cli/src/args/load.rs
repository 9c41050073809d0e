use clap::Args;
use refmap_schemas::{Bounds, Duplicates, IndexSpec, Normalization, Overlaps};

use super::{Declared, Reading};

#[derive(Args)]
pub struct Load {
    /// The table's name, or a pipeline file
    #[arg(value_name = "NAME")]
    pub target: String,
    /// Parquet, CSV, JSON, Arrow or Excel files, folders, globs or URLs; `-` reads standard input
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// One SELECT that makes the table from the rows of `source`
    #[arg(long, value_name = "SQL", requires = "sources")]
    pub query: Option<String>,
    /// Change the table by key: each row replaces or adds one or, where a column `_delete` is true, removes it
    #[arg(long, requires = "sources", conflicts_with_all = ["query", "Index", "keep"])]
    pub merge: bool,
    /// With --merge, remove the key of every row
    #[arg(long, requires = "merge")]
    pub delete: bool,
    /// How many old versions to keep [default: 1]
    #[arg(long, value_name = "N", requires = "sources")]
    pub keep: Option<usize>,
    /// Load even if nothing has changed, or if the table would lose a column or over half its rows
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub declared: Declared,
    #[command(flatten)]
    pub index: Index,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
#[command(next_help_heading = "Index options")]
#[group(requires = "sources")]
pub struct Index {
    /// The columns that must equal a probe
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// Find the latest row whose value in this column is at or before the probe
    #[arg(long, value_name = "COLUMN", group = "order")]
    asof: Option<String>,
    /// Find the row whose range holds the probe
    #[arg(long, value_name = "LOW,HIGH", group = "order", value_parser = pair)]
    range: Option<[String; 2]>,
    /// Find the narrowest network in this column that holds an address
    #[arg(long, value_name = "COLUMN", group = "order")]
    cidr: Option<String>,
    /// Find the longest text in this column that the probe begins with
    #[arg(long, value_name = "COLUMN", group = "order")]
    prefix: Option<String>,
    /// Which ends belong to a range: [], [), (] or () [default: []]
    #[arg(long, value_name = "ENDS", requires = "range")]
    bounds: Option<Bounds>,
    /// Which of overlapping ranges wins: fail, narrowest, first or last [default: fail]
    #[arg(long, value_name = "RULE", requires = "range")]
    overlaps: Option<Overlaps>,
    /// What to do with rows that share a key: fail, first, last or all [default: fail, unless they are identical]
    #[arg(long, value_name = "RULE")]
    duplicates: Option<Duplicates>,
    /// Differences to ignore in text, on both sides: trim, case, zeros, nfc or nfkc
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    normalize: Vec<Normalization>,
}

impl From<Index> for IndexSpec {
    fn from(Index { key, asof, range, cidr, prefix, bounds, overlaps, duplicates, normalize }: Index) -> Self {
        let (bounds, overlaps) = (bounds.unwrap_or_default(), overlaps.unwrap_or_default());
        Self { key, asof, range, cidr, prefix, bounds, overlaps, duplicates: duplicates.unwrap_or_default(), normalize }
    }
}

fn pair(text: &str) -> Result<[String; 2], &'static str> {
    text.split(',').map(Into::into).collect::<Vec<_>>().try_into().map_err(|_| "name two columns, as in low,high")
}

#[derive(Args)]
pub struct Inspect {
    /// Files, folders, globs or URLs; `-` reads standard input
    #[arg(required = true, value_name = "SOURCE")]
    pub sources: Vec<String>,
    #[command(flatten)]
    pub reading: Reading,
}
