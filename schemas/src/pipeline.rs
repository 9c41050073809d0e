//! The pipeline file.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use crate::table::one_or_many;
use crate::{NameError, Params, ReadSettings, TableName, TableSpec};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PipelineSpec {
    pub params: Params,
    pub events: ReadSettings,
    pub tables: IndexMap<TableName, TableSpec>,
    #[serde(rename = "stage")]
    pub stages: Vec<Stage>,
    /// A file that holds one query, in place of stages.
    pub sql: Option<String>,
    pub output: OutputSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "StageSettings")]
pub enum Stage {
    Lookup(LookupStage),
    Derive(Vec<String>),
    Filter(String),
}

#[derive(Clone, Debug, Default)]
pub struct LookupStage {
    pub table: String,
    /// A column or SQL for each part of the key. By default, the columns named as the key's.
    pub on: Option<Vec<String>>,
    /// `column` or `column AS name`. By default, every column outside the key.
    pub take: Option<Vec<String>>,
    pub take_prefix: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct OutputSpec {
    #[serde(deserialize_with = "one_or_many")]
    pub columns: Option<Vec<String>>,
    #[serde(deserialize_with = "one_or_many")]
    pub exclude: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("{}", .0.to_string().trim_end())]
    Toml(#[from] toml::de::Error),
    #[error("line {line}: {error}")]
    UnknownSetting { line: usize, error: NameError },
    #[error("`sql` replaces stages and `[output]`\nhint: remove one or the other")]
    SqlWithStages,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the parameter `{name}` is {expected}, and `{value}` is not")]
    ParamType { name: String, expected: &'static str, value: String },
}

impl PipelineSpec {
    pub fn parse(text: &str) -> Result<Self, SpecError> {
        check_setting_names(text)?;
        let spec: Self = toml::from_str(text)?;
        let has_output = spec.output.columns.is_some() || !spec.output.exclude.is_empty();
        if spec.sql.is_some() && (has_output || !spec.stages.is_empty()) {
            return Err(SpecError::SqlWithStages);
        }
        Ok(spec)
    }
}

/// Refuses unknown settings. serde could too, but it would give neither the line nor the near miss.
fn check_setting_names(text: &str) -> Result<(), SpecError> {
    let check = |section: &DeValue<'_>, known: &[&str]| {
        let mut names = section.as_table().into_iter().flat_map(DeTable::keys);
        names.find(|name| !known.contains(&name.get_ref().as_ref())).map_or(Ok(()), |name| {
            Err(SpecError::UnknownSetting {
                line: text[..name.span().start].matches('\n').count() + 1,
                error: NameError::unknown("setting", name.get_ref(), known.iter().copied()),
            })
        })
    };
    let root = DeValue::Table(DeTable::parse(text)?.into_inner());
    check(&root, &["params", "events", "tables", "stage", "sql", "output"])?;
    let section = |name: &str| root.get(name).map(toml::Spanned::get_ref);
    for table in section("tables").and_then(DeValue::as_table).into_iter().flat_map(DeTable::values) {
        check(table.get_ref(), &[TableSpec::NAMES, ReadSettings::NAMES].concat())?;
    }
    for stage in section("stage").and_then(DeValue::as_array).into_iter().flatten() {
        check(stage.get_ref(), StageSettings::NAMES)?;
    }
    section("events").map_or(Ok(()), |events| check(events, ReadSettings::NAMES))?;
    section("output").map_or(Ok(()), |output| check(output, &["columns", "exclude"]))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StageSettings {
    lookup: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    on: Option<Vec<String>>,
    #[serde(deserialize_with = "one_or_many")]
    take: Option<Vec<String>>,
    take_prefix: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    derive: Option<Vec<String>>,
    filter: Option<String>,
}

impl StageSettings {
    const NAMES: &[&str] = &["lookup", "on", "take", "take_prefix", "derive", "filter"];
}

impl TryFrom<StageSettings> for Stage {
    type Error = &'static str;

    fn try_from(settings: StageSettings) -> Result<Self, Self::Error> {
        let StageSettings { lookup, on, take, take_prefix, derive, filter } = settings;
        if lookup.is_none() && (on.is_some() || take.is_some() || take_prefix.is_some()) {
            return Err("`on`, `take` and `take_prefix` belong in a stage with `lookup`");
        }
        match (lookup, derive, filter) {
            (Some(table), None, None) => {
                Ok(Self::Lookup(LookupStage { table, on, take, take_prefix: take_prefix.unwrap_or_default() }))
            }
            (None, Some(columns), None) => Ok(Self::Derive(columns)),
            (None, None, Some(condition)) => Ok(Self::Filter(condition)),
            _ => Err("a stage has exactly one of `lookup`, `derive` and `filter`; begin another with [[stage]]"),
        }
    }
}
