//! The manifest: one snapshot of all the tables of a store.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{IndexSpec, TableName, TableSpec};

/// The version of everything that `FORMAT.md` specifies.
pub const FORMAT_VERSION: u32 = 1;

/// The Arrow IPC file in each version's directory.
pub const DATA_FILE: &str = "data.arrow";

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

impl Manifest {
    /// Every version that may be on disk.
    pub fn entries(&self) -> impl Iterator<Item = &TableEntry> {
        self.tables.values().chain(self.retired.iter().map(|retired| &retired.entry))
    }

    pub fn versions(&self) -> BTreeMap<TableName, Uuid> {
        self.tables.iter().map(|(name, entry)| (name.clone(), entry.version)).collect()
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
    /// The table's own index, which lookups use unless they name another.
    pub fn index(&self) -> Option<&IndexSpec> {
        self.indexes.first().filter(|index| index.name.is_none()).map(|index| &index.definition)
    }

    /// Every file of the version, by its name.
    pub fn files(&self) -> impl Iterator<Item = (&str, &FileEntry)> {
        let indexes = self.indexes.iter().flat_map(|index| &index.files);
        [(DATA_FILE, &self.data)].into_iter().chain(indexes.map(|(name, file)| (name.as_str(), file)))
    }

    pub fn bytes(&self) -> u64 {
        self.data.bytes + self.index_bytes()
    }

    pub fn index_bytes(&self) -> u64 {
        self.indexes.iter().flat_map(|index| index.files.values()).map(|file| file.bytes).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    pub bytes: u64,
    pub checksum: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexEntry {
    /// None for the table's own index.
    pub name: Option<TableName>,
    /// Its columns are spelled as the table spells them.
    pub definition: IndexSpec,
    /// Whether the table has rows that its rule for duplicates keeps a lookup from.
    pub hides_rows: bool,
    /// By their names in the version's directory.
    pub files: BTreeMap<String, FileEntry>,
}

impl std::fmt::Display for IndexEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, "{name}: "))?;
        self.definition.fmt(f)
    }
}

/// Where a table version came from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// The pipeline file that declared the table, if one did.
    pub declared_in: Option<PathBuf>,
    pub definition: TableSpec,
    /// Changes whenever the definition or a source file does. None if the source cannot be read again.
    pub fingerprint: Option<String>,
    /// The server or bucket that it was copied from. Such a table is never loaded from its own source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulled_from: Option<String>,
    /// Integer columns whose type was guessed from text. They print back to exactly that text.
    pub integers_from_text: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RetiredVersion {
    pub table: TableName,
    pub retired_at: DateTime<Utc>,
    pub entry: TableEntry,
}
