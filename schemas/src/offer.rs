//! What one store tells another that it can copy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{FileEntry, TableEntry, TableName};

/// What a replica wants. By default, every current table and every sealed array.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wish {
    pub names: Vec<String>,
    /// These very versions, current or not.
    pub versions: BTreeMap<TableName, Uuid>,
}

impl Wish {
    pub fn is_for_all(&self) -> bool {
        self.names.is_empty() && self.versions.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub format: u32,
    pub snapshot: Uuid,
    pub tables: BTreeMap<TableName, TableEntry>,
    pub arrays: BTreeMap<TableName, OfferedArray>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfferedArray {
    pub id: Uuid,
    pub file: FileEntry,
}

/// One file of an offer, from some byte on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileTarget {
    /// The table or the array.
    pub owner: TableName,
    /// The table's version, or the array's id.
    pub id: Uuid,
    /// [`ARRAY_FILE`], or a name in the version's directory.
    pub file: String,
    pub start: u64,
}

pub const ARRAY_FILE: &str = "array.arrow";

impl Offer {
    pub fn files(&self) -> impl Iterator<Item = (FileTarget, &FileEntry)> {
        let target =
            |owner: &TableName, id, file: &str| FileTarget { owner: owner.clone(), id, file: file.into(), start: 0 };
        let tables = self.tables.iter().flat_map(move |(name, entry)| {
            entry.files().map(move |(file, described)| (target(name, entry.version, file), described))
        });
        tables.chain(self.arrays.iter().map(move |(name, array)| (target(name, array.id, ARRAY_FILE), &array.file)))
    }

    /// Keeps only what is wished for, or says which of that is not here.
    pub fn narrow(&mut self, wish: &Wish) -> Result<(), String> {
        let is_named = |name: &TableName| {
            wish.is_for_all() || wish.names.iter().any(|wished| wished.eq_ignore_ascii_case(name.as_str()))
        };
        self.tables.retain(|name, entry| is_named(name) || wish.versions.get(name) == Some(&entry.version));
        self.arrays.retain(|name, _| is_named(name));
        let has = |wished: &str| {
            self.tables.keys().chain(self.arrays.keys()).any(|name| name.as_str().eq_ignore_ascii_case(wished))
        };
        if let Some(name) = wish.names.iter().find(|name| !has(name)) {
            return Err(format!("the source has no table or sealed array `{name}`"));
        }
        let missing = wish.versions.iter().find(|(name, _)| !self.tables.contains_key(*name));
        missing.map_or(Ok(()), |(name, version)| Err(format!("the source does not have version {version} of `{name}`")))
    }
}
