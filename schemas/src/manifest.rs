//! The manifest: one snapshot of all the tables of a store.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{TableName, TableSpec};

/// The version of everything that `FORMAT.md` specifies.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub snapshot: Uuid,
    pub published_at: DateTime<Utc>,
    pub tables: BTreeMap<TableName, TableEntry>,
    /// Replaced or dropped versions that may still be on disk, oldest first.
    pub retired: Vec<RetiredVersion>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            format: FORMAT_VERSION,
            snapshot: Uuid::nil(),
            published_at: DateTime::UNIX_EPOCH,
            tables: BTreeMap::new(),
            retired: Vec::new(),
        }
    }
}

/// One immutable version of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableEntry {
    pub version: Uuid,
    pub rows: u64,
    pub loaded_at: DateTime<Utc>,
    pub data: FileEntry,
    /// Covers the parts of the data file that say where its buffers are, so that opening can trust them.
    pub layout_checksum: String,
    pub indexes: Vec<IndexEntry>,
    pub origin: Origin,
}

impl TableEntry {
    /// The columns of the first index, which is the one that lookups use by default.
    pub fn key(&self) -> &[String] {
        self.indexes.first().map_or(&[], |index| &index.columns)
    }

    pub fn index_bytes(&self) -> u64 {
        self.indexes.iter().map(|index| index.file.bytes).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    pub bytes: u64,
    pub checksum: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexEntry {
    pub kind: IndexKind,
    pub columns: Vec<String>,
    pub file: FileEntry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexKind {
    Equality,
}

/// Where a table version came from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// The pipeline file that declared the table, if one did.
    pub declared_in: Option<PathBuf>,
    pub definition: TableSpec,
    /// Changes whenever the definition or a source file does. None if the source cannot be read again.
    pub fingerprint: Option<String>,
    /// Integer columns whose type was guessed from text. They print back to exactly that text.
    pub integers_from_text: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RetiredVersion {
    pub table: TableName,
    pub retired_at: DateTime<Utc>,
    pub entry: TableEntry,
}
