//! The pipeline file.

use std::sync::LazyLock;

use indexmap::IndexMap;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::Deserialize;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::written::{OneOrMany, one_or_many};
use crate::{NameError, Params, ReadSettings, Stage, TableName, TableSpec};

/// A refmap pipeline.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PipelineSpec {
    /// Each is `$name` in SQL and in a `source`, and can be overridden with `--set`.
    pub params: Params,
    /// How to read the events.
    pub events: ReadSettings,
    pub tables: IndexMap<TableName, TableSpec>,
    #[serde(rename = "stage")]
    pub stages: Vec<Stage>,
    /// A file that holds one query, in place of stages.
    pub sql: Option<String>,
    pub output: OutputSpec,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OutputSpec {
    /// `column` or `column AS name`. By default, all.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Option<OneOrMany>")]
    pub columns: Option<Vec<String>>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub exclude: Vec<String>,
}

/// The lines at which the parts of a pipeline file begin.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub tables: IndexMap<String, usize>,
    pub stages: Vec<usize>,
    pub output: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("{}", .0.to_string().trim_end())]
    Toml(#[from] toml::de::Error),
    #[error("line {line}: {problem}")]
    Setting { line: usize, problem: String },
    #[error("`sql` replaces stages and `[output]`\nhint: remove one or the other")]
    SqlWithStages,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the parameter `{name}` is {expected}, and `{value}` is not")]
    ParamType { name: String, expected: &'static str, value: String },
}

impl PipelineSpec {
    pub fn parse(text: &str) -> Result<(Self, Lines), SpecError> {
        let root = DeValue::Table(DeTable::parse(text)?.into_inner());
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line = |offset: usize| line_ends.partition_point(|&end| end < offset) + 1;
        check_settings(&root, Self::json_schema())
            .map_err(|(offset, error)| SpecError::Setting { line: line(offset), problem: error.to_string() })?;
        let spec: Self = toml::from_str(text)?;
        let has_output = spec.output.columns.is_some() || !spec.output.exclude.is_empty();
        if spec.sql.is_some() && (has_output || !spec.stages.is_empty()) {
            return Err(SpecError::SqlWithStages);
        }
        let tables = root.get("tables").and_then(|tables| tables.get_ref().as_table()).into_iter().flatten();
        let stages = root.get("stage").and_then(|stages| stages.get_ref().as_array()).into_iter().flatten();
        let lines = Lines {
            tables: tables.map(|(name, _)| (name.get_ref().to_string(), line(name.span().start))).collect(),
            stages: stages.map(|stage| line(stage.span().start)).collect(),
            output: root.get("output").map(|output| line(output.span().start)),
        };
        Ok((spec, lines))
    }

    /// What editors complete and check a pipeline file with.
    pub fn json_schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
            let close = |schema: &mut schemars::Schema| {
                if schema.get("properties").is_some() {
                    schema.insert("additionalProperties".into(), false.into());
                }
            };
            let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
            let generator = settings.with_transform(RecursiveTransform(close)).into_generator();
            generator.into_root_schema_for::<PipelineSpec>().to_value()
        });
        &SCHEMA
    }
}

impl TableSpec {
    /// Like [`Self::from_json`], for rows that come from no file.
    pub fn of_rows(mut settings: serde_json::Map<String, Value>) -> Result<Self, String> {
        let has_source = settings.insert("source".into(), Value::Array(Vec::new())).is_some();
        let spec = Self::from_json(&settings)?;
        let is_for_files =
            has_source || spec.query.is_some() || spec.refresh.is_some() || spec.reading != ReadSettings::default();
        if is_for_files {
            Err("`source`, `query`, `refresh` and reading settings are for files, and these are rows".into())
        } else {
            Ok(spec)
        }
    }

    /// Reads the settings of a `[tables.NAME]` section, as strictly as those of a file.
    pub fn from_json(settings: &serde_json::Map<String, Value>) -> Result<Self, String> {
        let text = toml::to_string(settings).map_err(|error| error.to_string())?;
        let parsed = DeValue::Table(DeTable::parse(&text).map_err(|error| error.message().to_owned())?.into_inner());
        let schema = &PipelineSpec::json_schema()["properties"]["tables"]["additionalProperties"];
        check_settings(&parsed, schema).map_err(|(_, error)| error.to_string())?;
        toml::from_str(&text).map_err(|error| error.message().to_owned())
    }
}

/// Refuses unknown settings and words, with their offset. serde gives neither that nor the near miss.
fn check_settings(value: &DeValue<'_>, schema: &Value) -> Result<(), (usize, NameError)> {
    for item in value.as_array().into_iter().flatten() {
        check_settings(item.get_ref(), &schema["items"])?;
    }
    for (name, setting) in value.as_table().into_iter().flatten() {
        let unknown = |error| (name.span().start, error);
        let schema = match schema["properties"].as_object() {
            None => &schema["additionalProperties"],
            Some(known) => known.get(name.get_ref().as_ref()).ok_or_else(|| {
                unknown(NameError::unknown("setting", name.get_ref(), known.keys().map(String::as_str)))
            })?,
        };
        let words = words(schema);
        if let Some(word) = setting.get_ref().as_str().filter(|word| !words.is_empty() && !words.contains(word)) {
            return Err(unknown(NameError::unknown("choice", word, words)));
        }
        check_settings(setting.get_ref(), schema)?;
    }
    Ok(())
}

/// The words that a setting takes, if it takes only certain ones.
fn words(schema: &Value) -> Vec<&str> {
    let list = |name: &str| schema[name].as_array().into_iter().flatten();
    let own = list("enum").chain([&schema["const"]]).filter_map(Value::as_str);
    own.chain(list("oneOf").chain(list("anyOf")).flat_map(words)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_json_schema_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/pipeline.schema.json");
        let generated = format!("{:#}\n", PipelineSpec::json_schema());
        if std::env::var_os("REFMAP_REGENERATE").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == generated, "run this test with REFMAP_REGENERATE=1");
    }
}
