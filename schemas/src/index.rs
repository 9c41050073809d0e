//! How a table's rows are found.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::written::{from_word, is_default, one_or_many};

/// One index of a table. With no columns at all, the table is only scanned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IndexSpec {
    /// The columns that must equal the probe.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "crate::written::OneOrMany")]
    pub key: Vec<String>,
    /// A column of times or numbers. A lookup finds the latest row at or before the probe.
    #[serde(skip_serializing_if = "is_default")]
    pub asof: Option<String>,
    /// The columns of a low and a high end. A null end is open.
    #[serde(skip_serializing_if = "is_default")]
    pub range: Option<[String; 2]>,
    /// A column of IPv4 and IPv6 networks. A lookup finds the narrowest that holds an address.
    #[serde(skip_serializing_if = "is_default")]
    pub cidr: Option<String>,
    /// A column of text. A lookup finds the longest that the probe begins with.
    #[serde(skip_serializing_if = "is_default")]
    pub prefix: Option<String>,
    /// Which ends belong to a range.
    #[serde(skip_serializing_if = "is_default")]
    pub bounds: Bounds,
    /// Which range wins where several hold the probe.
    #[serde(skip_serializing_if = "is_default")]
    pub overlaps: Overlaps,
    /// What to do with rows that the index cannot tell apart.
    pub duplicates: Duplicates,
    /// Differences to ignore in text keys and prefixes, in the table and in probes alike.
    #[serde(skip_serializing_if = "is_default")]
    pub normalize: Vec<Normalization>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexKind {
    Equality,
    AsOf,
    Range,
    Cidr,
    Prefix,
}

impl IndexSpec {
    pub fn on(key: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { key: key.into_iter().map(|part| part.to_string()).collect(), ..Self::default() }
    }

    pub fn kind(&self) -> IndexKind {
        match self {
            Self { asof: Some(_), .. } => IndexKind::AsOf,
            Self { range: Some(_), .. } => IndexKind::Range,
            Self { cidr: Some(_), .. } => IndexKind::Cidr,
            Self { prefix: Some(_), .. } => IndexKind::Prefix,
            _ => IndexKind::Equality,
        }
    }

    /// The key's columns, and then those that are searched by order.
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(&self.asof).chain(self.range.iter().flatten()).chain(&self.cidr).chain(&self.prefix)
    }

    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { key, asof, range, cidr, prefix, .. } = self;
        key.iter_mut().chain(asof).chain(range.iter_mut().flatten()).chain(cidr).chain(prefix)
    }

    /// A name for each value of a probe. That of a range is its low end's.
    pub fn probe_names(&self) -> Vec<String> {
        self.columns().take(self.key.len() + 1).cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.columns().next().is_none()
    }

    /// What becomes of rows that the index cannot tell apart. Equal ranges overlap, so a declared winner settles them.
    pub fn tie_rule(&self) -> Duplicates {
        match (self.duplicates, self.overlaps) {
            (Duplicates::Fail, Overlaps::First) => Duplicates::First,
            (Duplicates::Fail, Overlaps::Last) => Duplicates::Last,
            (rule, _) => rule,
        }
    }

    /// Why these settings cannot go together, if they cannot.
    pub fn problem(&self) -> Option<&'static str> {
        let kinds = [self.asof.is_some(), self.range.is_some(), self.cidr.is_some(), self.prefix.is_some()];
        let has = |normalization| self.normalize.contains(&normalization);
        Some(match () {
            () if kinds.iter().filter(|&&is_set| is_set).count() > 1 => {
                "an index has only one of `asof`, `range`, `cidr` and `prefix`\nhint: declare the other under `indexes`"
            }
            () if self.range.is_none() && !(is_default(&self.bounds) && is_default(&self.overlaps)) => {
                "`bounds` and `overlaps` go with `range`"
            }
            () if self.is_empty() && self != &Self::default() => "`duplicates` and `normalize` go with a key",
            () if self.prefix.is_some() && has(Normalization::Zeros) => {
                "leading zeros are part of a prefix, so `normalize` cannot have \"zeros\""
            }
            () => return None,
        })
    }
}

impl fmt::Display for IndexSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ordered = match (&self.asof, &self.range, self.cidr.as_ref().or(self.prefix.as_ref())) {
            (Some(column), ..) => Some(format!("as of {column}")),
            (_, Some([low, high]), _) => Some(format!("{low} to {high}")),
            (.., column) => column.map(|column| format!("longest {column}")),
        };
        f.write_str(&self.key.iter().cloned().chain(ordered).collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Duplicates {
    /// Fail, unless the rows are identical in every column.
    #[default]
    Fail,
    First,
    Last,
    /// Keep them, so that a probe has many matches.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overlaps {
    #[default]
    Fail,
    /// Of equally wide ranges, the one that starts later.
    Narrowest,
    First,
    Last,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Bounds {
    #[default]
    #[serde(rename = "[]")]
    Both,
    #[serde(rename = "[)")]
    Low,
    #[serde(rename = "(]")]
    High,
    #[serde(rename = "()")]
    Neither,
}

impl Bounds {
    /// Whether the low end, and the high end, belong to the range.
    pub fn includes(self) -> [bool; 2] {
        [matches!(self, Self::Both | Self::Low), matches!(self, Self::Both | Self::High)]
    }
}

/// They apply in this order, however they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Normalization {
    /// Unicode compatibility forms, such as full-width digits and ligatures.
    Nfkc,
    /// Letter case, by Unicode case folding.
    Case,
    /// Whether an accent is a character of its own.
    Nfc,
    /// White space at either end.
    Trim,
    /// Leading zeros.
    Zeros,
}

/// How one as-of lookup searches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AsOf {
    /// Which way an as-of lookup looks from the probe.
    pub direction: Direction,
    /// How far an as-of lookup looks: a time such as "3 days", or a number.
    pub within: Option<Tolerance>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Backward,
    Forward,
    /// A tie goes backward.
    Nearest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenTolerance", into = "WrittenTolerance")]
pub enum Tolerance {
    Time(Duration),
    Number(f64),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a time such as \"3 days\", or a number")]
enum WrittenTolerance {
    Number(f64),
    Text(String),
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        let time = || humantime::parse_duration(text).ok().map(Self::Time);
        (number.map(Self::Number).or_else(time))
            .ok_or_else(|| format!("{text:?} is neither a time such as \"3 days\" nor a number of zero or more"))
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => humantime::format_duration(*time).fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl TryFrom<WrittenTolerance> for Tolerance {
    type Error = String;

    fn try_from(written: WrittenTolerance) -> Result<Self, String> {
        match written {
            WrittenTolerance::Number(number) => number.to_string().parse(),
            WrittenTolerance::Text(text) => text.parse(),
        }
    }
}

impl From<Tolerance> for WrittenTolerance {
    fn from(tolerance: Tolerance) -> Self {
        Self::Text(tolerance.to_string())
    }
}

from_word!(Duplicates, Overlaps, Bounds, Normalization, Direction);
