//! Lowers a pipeline's stages straight to a program. No optimizer moves or drops one, so each stage's counts and
//! failures are those that the file implies, and planning takes time in proportion to the stages.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::cast;
use refmap_schemas::report::StageKind;
use refmap_schemas::{OutputSpec, Stage};
use refmap_store::{Snapshot, describe_type};

use super::Pipeline;
use super::expression::{Columns, Compiler, find_column, split_alias};
use crate::events::Events;
use crate::program::{Builder, Slot};
use crate::sql::new_session;
use crate::{Error, Program, Result};

/// Also returns the guessed event columns that probe a text key.
pub(super) fn lower(pipeline: &Pipeline, snapshot: &Snapshot, events: &Events) -> Result<(Program, BTreeSet<String>)> {
    let (spec, state) = (&pipeline.spec, new_session(&pipeline.sql_options(Default::default()), snapshot)?);
    let (builder, slots) = Builder::new(&state, events.schema(), pipeline.is_traced);
    let mut columns = Columns::new();
    for (field, slot) in events.schema().fields().iter().zip(slots) {
        if columns.insert(field.name().clone(), slot).is_some() {
            return Err(refmap_store::Error::RepeatedColumn(field.name().clone()).into());
        }
    }
    let compiler = Compiler { state: &state, params: &spec.params, spelled_from: Default::default() };
    let mut lowering = Lowering { builder, compiler, columns, snapshot, events, text_columns: BTreeSet::new() };
    for (position, stage) in spec.stages.iter().enumerate() {
        let (lowered, name) = match stage {
            Stage::Lookup(lookup) => (lowering.lookup(lookup), format!("lookup {}", lookup.first.table)),
            Stage::Derive(columns) => (lowering.derive(columns), "derive".into()),
            Stage::Filter(condition) => (lowering.filter(condition), "filter".into()),
        };
        lowered.map_err(|error| {
            let line = pipeline.lines.stages.get(position).copied();
            pipeline.blame(line, error.context(format!("stage {} ({name})", position + 1)))
        })?;
    }
    let outputs = lowering
        .outputs(&spec.output)
        .map_err(|error| pipeline.blame(pipeline.lines.output, error.context("[output]")))?;
    let Lowering { builder, text_columns, .. } = lowering;
    let field = |(name, &slot): (&String, &Slot)| builder.field(slot).clone().with_name(name).with_nullable(true);
    let schema = Arc::new(Schema::new(outputs.iter().map(field).collect::<Vec<_>>()));
    Ok((builder.finish(outputs.into_values().collect(), schema), text_columns))
}

pub(super) struct Lowering<'a> {
    pub builder: Builder<'a>,
    pub compiler: Compiler<'a>,
    pub columns: Columns,
    pub snapshot: &'a Snapshot,
    pub events: &'a Events,
    pub text_columns: BTreeSet<String>,
}

impl Lowering<'_> {
    pub fn evaluate(&mut self, text: &str, guard: Option<Slot>) -> Result<Slot> {
        self.compiler.evaluate(text, guard, &self.columns, &mut self.builder).map_err(|error| match error {
            Error::Sql(_) => error.context(format!("in `{text}`")),
            other => other,
        })
    }

    fn derive(&mut self, definitions: &[String]) -> Result<()> {
        let named = definitions.iter().map(|definition| match split_alias(definition) {
            (text, Some(name)) => Ok((text, name)),
            (text, None) => Err(Error::Invalid(format!("`{text}` has no name\nhint: write `{text} AS name`"))),
        });
        let named = named.collect::<Result<Vec<_>>>()?;
        let names: Vec<&str> = named.iter().map(|(_, name)| name.as_str()).collect();
        self.builder.begin_stage(StageKind::Derive, names.join(", "), definitions.join(", "));
        for (text, name) in named {
            let slot = self.evaluate(text, None)?;
            self.builder.show(&name, slot);
            match find_column(&self.columns, &name) {
                Ok(position) => {
                    self.columns.shift_remove_index(position);
                    self.columns.shift_insert(position, name, slot);
                }
                Err(_) => _ = self.columns.insert(name, slot),
            }
        }
        Ok(())
    }

    fn filter(&mut self, condition: &str) -> Result<()> {
        self.builder.begin_stage(StageKind::Filter, condition, condition);
        let slot = self.condition(condition)?;
        self.builder.filter(slot);
        Ok(())
    }

    pub fn condition(&mut self, condition: &str) -> Result<Slot> {
        let slot = self.evaluate(condition, None)?;
        let slot = match self.builder.field(slot).data_type() {
            DataType::Boolean => slot,
            DataType::Null => self.builder.evaluate(cast(Builder::refer(slot), DataType::Boolean))?,
            other => {
                let found = describe_type(other);
                return Err(Error::Invalid(format!(
                    "`{condition}` is {found}, not true or false\nhint: compare it with something"
                )));
            }
        };
        self.builder.show(format!("({condition})"), slot);
        Ok(slot)
    }

    fn outputs(&self, spec: &OutputSpec) -> Result<Columns> {
        let mut outputs = if spec.columns.is_some() { Columns::new() } else { self.columns.clone() };
        for text in spec.columns.iter().flatten() {
            let (source, alias) =
                if find_column(&self.columns, text).is_ok() { (text.as_str(), None) } else { split_alias(text) };
            let (name, &slot) = self.columns.get_index(find_column(&self.columns, source)?).expect("it was just found");
            let name = alias.unwrap_or(name.clone());
            if outputs.insert(name.clone(), slot).is_some() {
                return Err(Error::Invalid(format!(
                    "`{name}` is listed twice\nhint: rename one, as `{source} AS {name}_2`"
                )));
            }
        }
        for name in &spec.exclude {
            outputs.shift_remove_index(find_column(&outputs, name)?);
        }
        if outputs.is_empty() {
            return Err(Error::Invalid("no column is left to write".into()));
        }
        Ok(outputs)
    }
}
