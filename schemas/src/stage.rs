//! The stages of a pipeline.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::written::{OneOrMany, one_or_many, share};
use crate::{AsOf, Param};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "StageSettings")]
pub enum Stage {
    Lookup(Box<LookupStage>),
    Derive(Vec<String>),
    Filter(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LookupStage {
    #[serde(flatten)]
    pub first: Lookup,
    /// Further lookups, each tried on the rows that those before it missed. They fill the same columns.
    pub fallback: Vec<Lookup>,
    /// Put before each taken name.
    pub take_prefix: String,
    /// What becomes of a row that nothing matches.
    pub on_miss: OnMiss,
    /// Values for taken columns, which fill misses only.
    pub default: IndexMap<String, Param>,
    /// A condition in SQL. Other rows skip the stage.
    pub when: Option<String>,
    /// The job fails if a smaller share of the rows matches.
    #[serde(deserialize_with = "share")]
    pub min_match: Option<f64>,
    /// The name of a new column that says whether the row matched.
    pub matched: Option<String>,
    /// How to give the matches of a table with `duplicates = "all"`.
    pub many: Option<Many>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Lookup {
    /// The table, or `TABLE.INDEX`.
    #[serde(rename = "lookup")]
    pub table: String,
    /// A column or SQL for each part of the key, and then for the as-of, range, CIDR or prefix probe.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<OneOrMany>")]
    pub on: Option<Vec<String>>,
    /// `column` or `column AS name`. By default, every column outside the index.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<OneOrMany>")]
    pub take: Option<Vec<String>>,
    #[serde(flatten)]
    pub asof: AsOf,
}

impl LookupStage {
    pub fn chain(&self) -> impl Iterator<Item = &Lookup> {
        std::iter::once(&self.first).chain(&self.fallback)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnMiss {
    #[default]
    Null,
    Drop,
    /// Move the event to `_rejects/`.
    Reject,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Many {
    /// A row for each match.
    Rows,
    /// A list in each taken column.
    List,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct StageSettings {
    #[serde(flatten)]
    lookup: LookupStage,
    /// New columns, each as `SQL AS name`.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<OneOrMany>")]
    derive: Option<Vec<String>>,
    /// A condition in SQL. Other rows are dropped.
    filter: Option<String>,
}

impl TryFrom<StageSettings> for Stage {
    type Error = &'static str;

    fn try_from(StageSettings { lookup, derive, filter }: StageSettings) -> Result<Self, Self::Error> {
        match (!lookup.first.table.is_empty(), derive, filter) {
            (false, ..) if lookup != LookupStage::default() => {
                Err("`on`, `take`, `when` and the like belong in a stage with `lookup`")
            }
            (true, None, None) if lookup.fallback.iter().any(|link| link.table.is_empty()) => {
                Err("each `fallback` names its table with `lookup`")
            }
            (true, None, None) if !lookup.default.is_empty() && lookup.on_miss != OnMiss::Null => {
                Err("`default` fills misses, and this `on_miss` leaves none; remove one or the other")
            }
            (true, None, None) => Ok(Self::Lookup(Box::new(lookup))),
            (false, Some(columns), None) => Ok(Self::Derive(columns)),
            (false, None, Some(condition)) => Ok(Self::Filter(condition)),
            _ => Err("a stage has exactly one of `lookup`, `derive` and `filter`; begin another with [[stage]]"),
        }
    }
}
