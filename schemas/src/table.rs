//! The definition of a reference table.

use std::str::FromStr;

use serde::de::{self, Deserializer, IntoDeserializer};
use serde::{Deserialize, Serialize};

use crate::ReadSettings;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSpec {
    /// Paths, folders or globs.
    #[serde(deserialize_with = "one_or_many")]
    pub source: Vec<String>,
    /// Empty for a table that is only scanned.
    #[serde(default, deserialize_with = "one_or_many")]
    pub key: Vec<String>,
    #[serde(default)]
    pub duplicates: Duplicates,
    #[serde(flatten)]
    pub reading: ReadSettings,
}

impl TableSpec {
    pub(crate) const NAMES: &[&str] = &["source", "key", "duplicates"];
}

/// What a load does with rows that share a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Duplicates {
    /// Fail, unless the rows are identical in every column.
    #[default]
    Fail,
    First,
    Last,
}

impl FromStr for Duplicates {
    type Err = de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

/// Reads `"a"` as `["a"]`.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>, T: From<Vec<String>>>(deserializer: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum OneOrMany {
        One(String),
        Many(Vec<String>),
    }
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(one) => vec![one].into(),
        OneOrMany::Many(many) => many.into(),
    })
}
