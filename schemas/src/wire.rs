//! What servers and clients say to each other, apart from Arrow data. All of it is JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::offer::FileTarget;
use crate::{AsOf, Params};

/// The response header that names an error's [`ErrorKind`].
pub const ERROR_KIND_HEADER: &str = "refmap-error";

/// The `app_metadata` of the last message that answers one batch of an exchange.
pub const END_OF_BATCH: &[u8] = b"end";

/// `app_metadata` by which a client calls off its upload. Merely closing the stream would publish it.
pub const ABORT: &[u8] = b"abort";

/// How long an exchange that asks to `linger` lasts at most.
pub const LINGER: Duration = Duration::from_secs(1);

/// What a ticket, a command descriptor or an action is about.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Target {
    Table(TableTarget),
    Pipeline(PipelineTarget),
    Array(ArrayTarget),
    File(FileTarget),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableTarget {
    /// The table, or `TABLE.INDEX`.
    pub table: String,
    /// By default, the current one.
    pub version: Option<Uuid>,
    pub columns: Option<Vec<String>>,
    /// From the first, up to but not including the second.
    pub rows: Option<[u64; 2]>,
    /// For a lookup.
    #[serde(flatten)]
    pub asof: AsOf,
    /// For a lookup whose client may never close it. The server does, at some time after the first batch.
    #[serde(default)]
    pub linger: bool,
    /// For an upload: `key` and the other settings of indexes, as in a pipeline file. By default, the table's now.
    #[serde(flatten)]
    pub definition: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    pub replace: bool,
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineTarget {
    pub pipeline: String,
    /// Adds a last column that says which event each row came from, if the pipeline is row by row.
    #[serde(default)]
    pub number_rows: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArrayTarget {
    pub array: String,
    /// If given, a later array of the same name is not accepted.
    pub id: Option<Uuid>,
    /// The part to read.
    pub bytes: Option<[u64; 2]>,
    /// These three create an array. The last is needed only for a structured dtype.
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<String>,
    pub item_bytes: Option<u64>,
    /// How long a seal waits for writable views, in seconds.
    pub timeout: Option<f64>,
}

impl Target {
    /// Reads JSON, or a bare table name.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Self::from_path(&[String::from_utf8_lossy(bytes).into_owned()]);
        }
        let parse = || {
            let value: serde_json::Value = serde_json::from_slice(bytes)?;
            match () {
                () if value.get("array").is_some() => serde_json::from_value(value).map(Self::Array),
                () if value.get("file").is_some() => serde_json::from_value(value).map(Self::File),
                () if value.get("pipeline").is_some() => serde_json::from_value(value).map(Self::Pipeline),
                () => serde_json::from_value(value).map(Self::Table),
            }
        };
        parse().map_err(|error| format!("the request is not understood: {error}"))
    }

    pub fn from_path(path: &[String]) -> Result<Self, String> {
        let table = |name: &String, columns: &[String]| {
            let columns = (!columns.is_empty()).then(|| columns.to_vec());
            Ok(Self::Table(TableTarget { table: name.clone(), columns, ..TableTarget::default() }))
        };
        match path {
            [name] => table(name, &[]),
            [kind, name, columns @ ..] if kind == "lookup" => table(name, columns),
            [kind, name] if kind == "pipeline" => {
                Ok(Self::Pipeline(PipelineTarget { pipeline: name.clone(), number_rows: false }))
            }
            [kind, name] if kind == "array" => {
                Ok(Self::Array(ArrayTarget { array: name.clone(), ..ArrayTarget::default() }))
            }
            _ => {
                Err("a path is [TABLE], [\"lookup\", TABLE, COLUMN...], [\"pipeline\", NAME] or [\"array\", NAME]"
                    .into())
            }
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a target has only string keys")
    }
}

/// The `app_metadata` of a table's flight, and of the answer to its upload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableInfo {
    pub name: String,
    pub version: Uuid,
    /// A name for each value of a probe.
    pub key: Vec<String>,
    /// Whether a lookup gives lists, as the table has `duplicates = "all"`.
    pub has_many: bool,
    pub rows: u64,
}

/// The handle of a prepared statement. It holds all of the statement, so the server need remember none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub query: String,
    pub params: Params,
}

/// The classes of error that callers tell apart. Each has one gRPC code, HTTP status and Python exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    TableNotFound,
    NotFound,
    KeyType,
    Data,
    Pipeline,
    Invalid,
    Gone,
    Sealed,
    ArrayBusy,
    ArrayExists,
    Conflict,
    NoSpace,
    Limit,
    Timeout,
    Interrupted,
    Unauthenticated,
    Forbidden,
    Unavailable,
    Unsupported,
    Internal,
}
