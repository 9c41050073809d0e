//! The definition of a reference table.

use std::str::FromStr;
use std::time::Duration;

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
    /// How often a server checks the source for changes.
    #[serde(default, deserialize_with = "interval", skip_serializing)]
    pub refresh: Option<Duration>,
    #[serde(flatten)]
    pub reading: ReadSettings,
}

impl TableSpec {
    pub(crate) const NAMES: &[&str] = &["source", "key", "duplicates", "refresh"];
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

fn interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let interval = humantime::parse_duration(&text).ok().filter(|interval| !interval.is_zero());
    interval
        .map(Some)
        .ok_or_else(|| de::Error::custom(format!("{text:?} is not an interval such as \"30s\", \"15m\" or \"1h\"")))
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
