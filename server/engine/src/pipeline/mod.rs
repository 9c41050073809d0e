//! A pipeline file.

mod expression;
mod lookup;
mod plan;
mod stages;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use refmap_schemas::{Lines, Param, PipelineSpec, ReadSettings, Stage};
use refmap_store::{Snapshot, split_address};

pub(crate) use self::plan::Plan;
use crate::events::Events;
use crate::sql::{Planned, SqlOptions, plan_sql};
use crate::{Budget, Error, Function, Result, TableRequest, TableSource};

/// Far above any real pipeline or query.
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Pipeline {
    /// As the user gave it, for messages.
    shown_path: PathBuf,
    path: PathBuf,
    text: String,
    spec: PipelineSpec,
    lines: Lines,
    sql: Option<String>,
    functions: Vec<Arc<dyn Function>>,
    /// Whether its stages note each value that they see.
    is_traced: bool,
}

impl Pipeline {
    /// Reads a TOML pipeline, or a `.sql` file with one query. `settings` override its parameters.
    pub fn open(path: impl AsRef<Path>, settings: &[(String, Param)]) -> Result<Self> {
        let (shown_path, text) = (path.as_ref(), read_text(path.as_ref())?);
        let folder = shown_path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let path = fs_err::canonicalize(folder)?.join(shown_path.file_name().unwrap_or_default());
        let parsed = Self::parse(path, text, settings, |file| read_text(&folder.join(file)));
        Ok(Self { shown_path: shown_path.into(), ..parsed.map_err(|error| error.context(shown_path.display()))? })
    }

    /// The pipeline of another machine's file, given its [`Self::texts`].
    pub fn from_texts(
        path: PathBuf,
        (text, sql): (String, Option<String>),
        settings: &[(String, Param)],
    ) -> Result<Self> {
        Self::parse(path, text, settings, |_| Ok(sql.unwrap_or_default()))
    }

    fn parse(
        path: PathBuf,
        text: String,
        settings: &[(String, Param)],
        read_sql: impl FnOnce(&str) -> Result<String>,
    ) -> Result<Self> {
        let (mut spec, lines, sql) = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
        {
            let mut spec = PipelineSpec::default();
            // A bare query has nowhere to declare its parameters.
            settings.iter().for_each(|(name, _)| spec.params.insert(name, Param::Text(String::new())));
            (spec, Lines::default(), Some(text.clone()))
        } else {
            let (spec, lines) = PipelineSpec::parse(&text)?;
            let sql = spec.sql.as_deref().map(read_sql).transpose()?;
            (spec, lines, sql)
        };
        settings.iter().try_for_each(|(name, value)| spec.params.set(name, value))?;
        Ok(Self { shown_path: path.clone(), path, text, spec, lines, sql, functions: Vec::new(), is_traced: false })
    }

    /// The text of its file, and of its query if it has one.
    pub fn texts(&self) -> (&str, Option<&str>) {
        (&self.text, self.sql.as_deref())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tables that the file declares.
    pub fn tables(&self) -> Result<Vec<TableRequest>> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let request = |(name, spec): (&refmap_schemas::TableName, &refmap_schemas::TableSpec)| {
            let blame = |error: Error| {
                self.blame(self.lines.tables.get(name.as_str()).copied(), error.context(format!("table `{name}`")))
            };
            if let Some(problem) = spec.all_indexes().find_map(|(_, index)| index.problem()) {
                return Err(blame(Error::Invalid(problem.into())));
            }
            let mut spec = spec.clone();
            for source in &mut spec.source {
                *source = refmap_ingest::anchor(
                    folder,
                    &self.spec.params.substitute(source).map_err(|error| blame(error.into()))?,
                );
            }
            Ok(TableRequest {
                name: name.clone(),
                spec,
                source: TableSource::Files,
                declared_in: Some(self.path.clone()),
            })
        };
        self.spec.tables.iter().map(request).collect()
    }

    /// Says where in the file an error lies.
    fn blame(&self, line: Option<usize>, error: Error) -> Error {
        let line = line.map_or(String::new(), |line| format!(", line {line}"));
        error.context(format!("{}{line}", self.shown_path.display()))
    }

    /// The pipeline that only keeps the events for which `condition` holds.
    pub(crate) fn filtering(&self, condition: &str) -> Self {
        let spec = PipelineSpec {
            stages: vec![Stage::Filter(condition.into())],
            output: Default::default(),
            ..self.spec.clone()
        };
        Self { shown_path: "--row".into(), spec, lines: Lines::default(), sql: None, ..self.clone() }
    }

    pub(crate) fn traced(&self) -> Self {
        Self { is_traced: true, ..self.clone() }
    }

    fn sql_options(&self, budget: Budget) -> SqlOptions {
        let (params, functions) = (self.spec.params.clone(), self.functions.clone());
        SqlOptions { params, functions, is_traced: self.is_traced, ..SqlOptions::within(budget) }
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
        let lookups = self
            .spec
            .stages
            .iter()
            .filter_map(|stage| if let Stage::Lookup(lookup) = stage { Some(lookup) } else { None });
        lookups.flat_map(|stage| stage.chain()).any(|lookup| split_address(&lookup.table).0.to_lowercase() == table)
            || self.sql.as_ref().is_some_and(|sql| sql.to_lowercase().contains(&table))
            || self.names(&format!("'{table}"))
    }

    pub(crate) fn read_settings(&self) -> &ReadSettings {
        &self.spec.events
    }

    /// All the SQL in the pipeline.
    fn expressions(&self) -> impl Iterator<Item = &String> {
        let stages = self.spec.stages.iter().flat_map(|stage| match stage {
            Stage::Lookup(stage) => {
                stage.chain().flat_map(|lookup| lookup.on.iter().flatten()).chain(&stage.when).collect()
            }
            Stage::Derive(columns) => columns.iter().collect(),
            Stage::Filter(condition) => vec![condition],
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
        budget: Budget,
    ) -> Result<(Plan, BTreeSet<String>)> {
        let Some(sql) = &self.sql else {
            let (program, text_columns) = stages::lower(self, snapshot, events)?;
            return Ok((Plan::Program { columns: program.input_columns(), program: Arc::new(program) }, text_columns));
        };
        let planned = plan_sql(sql, snapshot, Some(events), &self.sql_options(budget));
        let Planned { query, text_columns } = planned.map_err(|error| self.blame(None, error))?;
        query.check_column_names().map_err(|error| self.blame(None, error))?;
        let plan = query.as_program().map(|(program, columns)| Plan::Program { program, columns });
        Ok((plan.unwrap_or_else(|| Plan::Query(Box::new(query))), text_columns))
    }
}

fn read_text(path: &Path) -> Result<String> {
    if fs_err::metadata(path)?.len() > MAX_FILE_BYTES {
        let hint = "hint: the pipeline comes first, then the events";
        return Err(Error::Invalid(format!("{} is over 4 MiB, too large for a pipeline\n{hint}", path.display())));
    }
    Ok(fs_err::read_to_string(path)?.trim_start_matches('\u{FEFF}').to_owned())
}
