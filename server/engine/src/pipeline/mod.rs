//! A pipeline file, and the plan that it gives for some events.

mod expression;
mod stages;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use refmap_schemas::{Param, PipelineSpec, ReadSettings, Stage};
use refmap_store::{Snapshot, describe_type};

use crate::events::Events;
use crate::sql::{Planned, Query, SqlOptions, plan_sql};
use crate::{Error, Function, Program, Result, TableRequest, TableSource};

/// Far above any real pipeline or query.
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Pipeline {
    /// As the user gave it, for messages.
    shown_path: PathBuf,
    path: PathBuf,
    spec: PipelineSpec,
    sql: Option<String>,
    functions: Vec<Arc<dyn Function>>,
}

pub(crate) enum Plan {
    /// The whole job is one program over these columns of the events.
    Program {
        program: Arc<Program>,
        columns: Vec<usize>,
    },
    Query(Box<Query>),
}

impl Pipeline {
    /// Reads a TOML pipeline, or a `.sql` file with one query. `settings` override its parameters.
    pub fn open(path: impl AsRef<Path>, settings: &[(String, Param)]) -> Result<Self> {
        let shown_path = path.as_ref();
        let text = read_text(shown_path)?;
        let folder = shown_path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = fs_err::canonicalize(folder)?;
        let parse = || -> Result<_> {
            if shown_path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) {
                let mut spec = PipelineSpec::default();
                // A bare query has nowhere to declare its parameters.
                settings.iter().for_each(|(name, _)| spec.params.insert(name, Param::Text(String::new())));
                return Ok((spec, Some(text)));
            }
            let spec = PipelineSpec::parse(&text)?;
            let sql = spec.sql.as_ref().map(|file| read_text(&folder.join(file))).transpose()?;
            Ok((spec, sql))
        };
        let (mut spec, sql) = parse().map_err(|error| error.context(shown_path.display()))?;
        settings.iter().try_for_each(|(name, value)| spec.params.set(name, value))?;
        let path = folder.join(shown_path.file_name().unwrap_or_default());
        Ok(Self { shown_path: shown_path.into(), path, spec, sql, functions: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tables that the file declares.
    pub fn tables(&self) -> Result<Vec<TableRequest>> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let request = |(name, spec): (&refmap_schemas::TableName, &refmap_schemas::TableSpec)| {
            let mut spec = spec.clone();
            for source in &mut spec.source {
                *source = refmap_ingest::anchor(folder, &self.spec.params.substitute(source)?);
            }
            Ok(TableRequest {
                name: name.clone(),
                spec,
                source: TableSource::Files,
                declared_in: Some(self.path.clone()),
            })
        };
        self.spec
            .tables
            .iter()
            .map(request)
            .collect::<Result<_>>()
            .map_err(|error| error.context(self.shown_path.display()))
    }

    /// Overrides settings of the file's `[events]`.
    pub fn with_read_settings(mut self, overrides: ReadSettings) -> Self {
        self.spec.events.override_with(overrides);
        self
    }

    /// Lets expressions call these.
    pub fn with_functions(self, functions: Vec<Arc<dyn Function>>) -> Self {
        Self { functions, ..self }
    }

    /// Changes whenever the pipeline's files or parameters say something else.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(format!("{:?} {:?}", self.spec, self.sql).as_bytes())
    }

    /// Whether the pipeline may read this table. It errs towards yes.
    pub fn mentions(&self, table: &str) -> bool {
        let table = table.to_lowercase();
        let looks_up = |stage: &Stage| matches!(stage, Stage::Lookup(lookup) if lookup.table.to_lowercase() == table);
        self.spec.stages.iter().any(looks_up)
            || self.sql.as_ref().is_some_and(|sql| sql.to_lowercase().contains(&table))
    }

    pub(crate) fn read_settings(&self) -> &ReadSettings {
        &self.spec.events
    }

    /// All the SQL in the pipeline.
    fn expressions(&self) -> impl Iterator<Item = &String> {
        let stages = self.spec.stages.iter().flat_map(|stage| match stage {
            Stage::Lookup(lookup) => lookup.on.as_deref().unwrap_or_default(),
            Stage::Derive(columns) => columns,
            Stage::Filter(condition) => std::slice::from_ref(condition),
        });
        stages.chain(&self.sql)
    }

    /// Whether an expression may name this column. It errs towards yes.
    pub(crate) fn names(&self, column: &str) -> bool {
        self.expressions().any(|text| text.to_lowercase().contains(&column.to_lowercase()))
    }

    /// Whether the pipeline may depend on the time. It errs towards yes.
    pub(crate) fn reads_the_clock(&self) -> bool {
        let mut words = self.expressions().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let clocks = ["now", "today", "current_date", "current_time", "current_timestamp"];
        words.any(|word| clocks.iter().any(|clock| word.eq_ignore_ascii_case(clock)))
    }

    /// Also returns the columns whose guessed type should give way to text, because they probe a text key.
    pub(crate) fn plan(
        &self,
        snapshot: &Snapshot,
        events: &Events,
        threads: usize,
    ) -> Result<(Plan, BTreeSet<String>)> {
        let planned = match &self.sql {
            None => stages::lower(&self.spec, &self.functions, snapshot, events).map(|(program, text_columns)| {
                (Plan::Program { columns: program.input_columns(), program: Arc::new(program) }, text_columns)
            }),
            Some(sql) => {
                let options = SqlOptions {
                    threads,
                    use_indexes: true,
                    params: self.spec.params.clone(),
                    functions: self.functions.clone(),
                    memory_bytes: None,
                };
                plan_sql(sql, snapshot, Some(events), &options).and_then(|Planned { query, text_columns }| {
                    query.check_column_names()?;
                    let plan = query.as_program().map(|(program, columns)| Plan::Program { program, columns });
                    Ok((plan.unwrap_or_else(|| Plan::Query(Box::new(query))), text_columns))
                })
            }
        };
        planned.map_err(|error| error.context(self.shown_path.display()))
    }
}

fn read_text(path: &Path) -> Result<String> {
    if fs_err::metadata(path)?.len() > MAX_FILE_BYTES {
        let hint = "hint: the pipeline comes first, then the events";
        return Err(Error::Invalid(format!("{} is over 4 MiB, too large for a pipeline\n{hint}", path.display())));
    }
    Ok(fs_err::read_to_string(path)?.trim_start_matches('\u{FEFF}').to_owned())
}

impl Plan {
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Program { program, .. } => program.schema(),
            Self::Query(query) => query.schema(),
        }
    }

    /// The event columns that some stage depends on.
    pub fn needed_columns(&self) -> Vec<usize> {
        match self {
            Self::Program { program, columns } => {
                let inputs = program.input_columns();
                program
                    .needed_columns()
                    .filter_map(|needed| Some(columns[inputs.binary_search(&needed).ok()?]))
                    .collect()
            }
            Self::Query(query) => query.event_columns(),
        }
    }

    pub fn explain(&self, events: &Events) -> Result<String> {
        let plan = match self {
            Self::Program { program, columns } => format!("{program}\n  {}\n", events.describe(columns)),
            Self::Query(query) => query.explain()?,
        };
        let column = |field: &Arc<arrow::datatypes::Field>| {
            format!("  {}: {}\n", field.name(), describe_type(field.data_type()))
        };
        Ok(format!("{plan}\nOutput:\n{}", self.schema().fields().iter().map(column).collect::<String>()))
    }
}
