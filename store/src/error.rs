use std::io;
use std::path::PathBuf;

use arrow::error::ArrowError;
use refmap_schemas::wire::ErrorKind;
use refmap_schemas::{FORMAT_VERSION, NameError, TableName};

use crate::MAX_ROWS;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    #[error(transparent)]
    UnknownTable(NameError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{} is damaged: {problem}\nhint: load the table again with `refmap load --force`", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("{} is not a readable manifest: {problem}\nhint: remove the store and load its tables again", path.display())]
    DamagedManifest { path: PathBuf, problem: String },
    #[error("{} has format {found}, and this refmap reads format {FORMAT_VERSION}\nhint: upgrade refmap", path.display())]
    UnknownFormat { path: PathBuf, found: u32 },
    #[error("this version of table `{0}` has been collected\nhint: open the table again for its current version")]
    Collected(TableName),
    #[error(
        "table `{new}` differs only in letter case from table `{existing}`\nhint: use the same spelling, or drop it"
    )]
    NameClash { new: TableName, existing: TableName },
    #[error("a table holds at most {MAX_ROWS} rows")]
    TooManyRows,
    #[error("the column `{0}` holds more than 2147483647 nested values, which its type cannot address")]
    TooManyNestedValues(String),
    #[error("two columns are named `{0}`\nhint: rename one of them")]
    RepeatedColumn(String),
    #[error("`{column}` cannot be a key: {problem}")]
    UnusableKey { column: String, problem: String },
    /// Rows count from zero, in the order that they were written.
    #[error("{problem}, in row {}\nhint: {hint}", rows.iter().map(|row| (row + 1).to_string()).collect::<Vec<_>>().join(" and row "))]
    Unindexable { problem: String, rows: Vec<usize>, hint: &'static str },
    #[error("{0}")]
    Setting(String),
    #[error("table `{0}` has no key\nhint: load it with one, as `key = \"COLUMN\"` or `--key COLUMN`")]
    NoKey(TableName),
    #[error("the key of `{table}` is ({}), so it needs {} value(s), not {found}", key.join(", "), key.len())]
    KeyParts { table: String, key: Vec<String>, found: usize },
    #[error("{probe} cannot be looked up in the key `{column}`, which is {key}\nhint: {fix}")]
    ProbeType { column: String, probe: String, key: String, fix: &'static str },
    #[error("the values to gather from `{column}` take {bytes} bytes\nhint: look up fewer rows at a time")]
    GatherTooLarge { column: String, bytes: usize },
    #[error(transparent)]
    UnknownArray(NameError),
    #[error("there is already an array `{0}`\nhint: drop it first, or choose another name")]
    ArrayExists(TableName),
    #[error("the array `{0}` that this handle opened has been dropped")]
    ArrayDropped(TableName),
    #[error("the array `{0}` is sealed, and cannot change")]
    Sealed(TableName),
    #[error("the array `{0}` is not sealed, so its contents may still change\nhint: seal it first")]
    NotSealed(TableName),
    #[error("the array `{name}` cannot be sealed while {holders} holds a writable view\nhint: delete the view there")]
    ArrayBusy { name: TableName, holders: String },
    #[error("the array `{name}` holds {dtype}, not {wanted}")]
    ArrayType { name: TableName, dtype: String, wanted: &'static str },
    #[error("{needed} bytes are needed in {}, and {free} are free", path.display())]
    NoSpace { path: PathBuf, needed: u128, free: u64 },
    #[error(
        "the disk of {} is full: {free} bytes were free, and the rows read so far take {bytes}\nhint: a load needs up to twice a table's size; free some with `refmap gc --all`, or use another --store",
        path.display()
    )]
    DiskFull { path: PathBuf, bytes: usize, free: u64 },
    #[error(
        "the store would take {needed} bytes, and its quota is {quota}\nhint: free some with `refmap gc --all` or `refmap drop`, or raise it with `refmap quota`"
    )]
    OverQuota { quota: u64, needed: u64 },
    #[error("this store has a `{0}` of its own\nhint: drop it, or pass --replace to take the source's")]
    OwnTable(TableName),
    #[error("{}: {problem}\nhint: pull again, and if that fails too, run `refmap verify` at the source", path.display())]
    BadCopy { path: PathBuf, problem: &'static str },
    #[error("this store has no snapshot {0}\nhint: a job's `_report.json` names its own")]
    UnknownSnapshot(uuid::Uuid),
    #[error("`{id}` is not one version of `{table}`\nhint: `refmap history {table}` lists them")]
    UnknownVersion { table: TableName, id: String },
    #[error("table `{0}` has no earlier version on disk\nhint: `keep` sets how many are kept")]
    NoEarlierVersion(TableName),
    #[error("this shared value has been released by its owner\nhint: use its handle only while the owner holds it")]
    Released,
    #[error("{length} bytes from {start} are outside the array `{name}`, which has {bytes}")]
    OutsideArray { name: TableName, start: u64, length: usize, bytes: usize },
    #[error("another server is already serving {}\nhint: stop it, or give this one another --store", .0.display())]
    AlreadyServed(PathBuf),
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownTable(_) => ErrorKind::TableNotFound,
            Self::Name(NameError::InvalidTableName(_))
            | Self::OutsideArray { .. }
            | Self::ArrayType { .. }
            | Self::Setting(_) => ErrorKind::Invalid,
            Self::Name(_)
            | Self::UnknownArray(_)
            | Self::UnknownSnapshot(_)
            | Self::UnknownVersion { .. }
            | Self::NoEarlierVersion(_) => ErrorKind::NotFound,
            Self::ProbeType { .. } | Self::KeyParts { .. } | Self::UnusableKey { .. } | Self::NoKey(_) => {
                ErrorKind::KeyType
            }
            Self::BadCopy { .. } | Self::Arrow(_) | Self::Unindexable { .. } | Self::RepeatedColumn(_) => {
                ErrorKind::Data
            }
            Self::TooManyRows | Self::TooManyNestedValues(_) | Self::GatherTooLarge { .. } => ErrorKind::Limit,
            Self::Collected(_) | Self::ArrayDropped(_) | Self::Released => ErrorKind::Gone,
            Self::OwnTable(_) | Self::NameClash { .. } | Self::NotSealed(_) | Self::AlreadyServed(_) => {
                ErrorKind::Conflict
            }
            Self::Sealed(_) => ErrorKind::Sealed,
            Self::ArrayBusy { .. } => ErrorKind::ArrayBusy,
            Self::ArrayExists(_) => ErrorKind::ArrayExists,
            Self::NoSpace { .. } | Self::DiskFull { .. } | Self::OverQuota { .. } => ErrorKind::NoSpace,
            Self::Io(_) | Self::Damaged { .. } | Self::DamagedManifest { .. } | Self::UnknownFormat { .. } => {
                ErrorKind::Internal
            }
        }
    }
}
