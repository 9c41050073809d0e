//! The definition of a reference table.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::written::{OneOrMany, interval, is_default, one_or_many, share};
use crate::{IndexSpec, ReadSettings, TableName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableSpec {
    /// Paths, folders, globs or URLs.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub source: Vec<String>,
    #[serde(flatten)]
    pub index: IndexSpec,
    /// Further indexes of the same rows. Each is looked up as `TABLE.INDEX`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub indexes: BTreeMap<TableName, IndexSpec>,
    /// One SELECT that makes the table from the rows of `source`, which it reads under that name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub query: Option<String>,
    /// What a new version must pass before it replaces the old.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Checks,
    /// How many old versions to keep. By default, one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: Option<usize>,
    /// How often a server checks the source for changes, such as "15m".
    #[serde(default, deserialize_with = "interval", skip_serializing)]
    #[schemars(with = "Option<String>")]
    pub refresh: Option<Duration>,
    #[serde(flatten)]
    pub reading: ReadSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checks {
    pub min_rows: Option<u64>,
    pub max_rows: Option<u64>,
    /// The largest share of its rows that a table may lose. By default, 0.5.
    #[serde(deserialize_with = "share")]
    pub max_shrink: Option<f64>,
    /// Conditions in SQL, each true of every row, or of the whole table if it aggregates.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub require: Vec<String>,
}

impl TableSpec {
    pub fn indexed(index: IndexSpec) -> Self {
        Self { index, ..Self::default() }
    }

    /// The table's own index, if it has one, and then the named ones.
    pub fn all_indexes(&self) -> impl Iterator<Item = (Option<&TableName>, &IndexSpec)> + Clone {
        let own = Some((None, &self.index)).filter(|_| self.index != IndexSpec::default());
        own.into_iter().chain(self.indexes.iter().map(|(name, index)| (Some(name), index)))
    }
}
