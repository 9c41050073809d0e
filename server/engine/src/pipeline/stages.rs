//! Lowers a pipeline's stages straight to a program. No optimizer moves or drops one, so each stage's counts and
//! failures are those that the file implies, and planning takes time in proportion to the stages.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::cast;
use refmap_schemas::{LookupStage, NameError, OutputSpec, PipelineSpec, Stage};
use refmap_store::{Snapshot, Table, describe_type};

use super::expression::{Columns, Compiler, find_column, split_alias, unquote};
use crate::events::Events;
use crate::program::{Builder, Slot};
use crate::sql::new_session;
use crate::{Error, Function, Program, Result, StageKind};

/// Also returns the guessed event columns that probe a text key.
pub(super) fn lower(
    spec: &PipelineSpec,
    functions: &[Arc<dyn Function>],
    snapshot: &Snapshot,
    events: &Events,
) -> Result<(Program, BTreeSet<String>)> {
    let state = new_session(1, functions, None)?;
    let (builder, slots) = Builder::new(&state, events.schema());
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
            Stage::Lookup(lookup) => (lowering.lookup(lookup), format!("lookup {}", lookup.table)),
            Stage::Derive(columns) => (lowering.derive(columns), "derive".into()),
            Stage::Filter(condition) => (lowering.filter(condition), "filter".into()),
        };
        lowered.map_err(|error| error.context(format!("stage {} ({name})", position + 1)))?;
    }
    let outputs = lowering.outputs(&spec.output).map_err(|error| error.context("[output]"))?;
    let Lowering { builder, text_columns, .. } = lowering;
    let field = |(name, &slot): (&String, &Slot)| builder.field(slot).clone().with_name(name).with_nullable(true);
    let schema = Arc::new(Schema::new(outputs.iter().map(field).collect::<Vec<_>>()));
    Ok((builder.finish(outputs.into_values().collect(), schema), text_columns))
}

struct Lowering<'a> {
    builder: Builder<'a>,
    compiler: Compiler<'a>,
    columns: Columns,
    snapshot: &'a Snapshot,
    events: &'a Events,
    text_columns: BTreeSet<String>,
}

impl Lowering<'_> {
    fn evaluate(&mut self, text: &str) -> Result<Slot> {
        self.compiler.evaluate(text, &self.columns, &mut self.builder).map_err(|error| match error {
            Error::Sql(_) => error.context(format!("in `{text}`")),
            other => other,
        })
    }

    fn lookup(&mut self, stage: &LookupStage) -> Result<()> {
        let table = self.snapshot.table(&stage.table)?;
        let on = stage.on.as_deref().unwrap_or(table.entry().key());
        let taken = taken_columns(&table, stage)?;
        let names: Vec<&str> = taken.iter().map(|(_, name)| name.as_str()).collect();
        let index = table.index_kind().unwrap_or("no");
        let detail = format!("{} on ({}) by {index} index, take {}", table.name(), on.join(", "), names.join(", "));
        self.builder.begin_stage(StageKind::Lookup, table.name(), detail);

        let mut key = Vec::new();
        for (position, text) in on.iter().enumerate() {
            if stage.on.is_none() {
                find_column(&self.columns, text)
                    .map_err(|error| Error::from(error).context("`on` defaults to the key's names"))?;
            }
            let slot = self.evaluate(text)?;
            let key_type = table.key_columns().get(position).map(|&column| table.schema().field(column).data_type());
            key.push(if key_type == Some(&DataType::Utf8) { self.restore_text(slot)? } else { slot });
        }
        let rows =
            self.builder.probe(&table, key).map_err(|error| error.context(format!("on `{}`", on.join("`, `"))))?;
        self.builder.count_matches(rows);
        for (column, name) in taken {
            if !matches!(find_column(&self.columns, &name), Err(NameError::Unknown { .. })) {
                let (source, table) = (table.schema().field(column).name(), table.name());
                return Err(Error::Invalid(format!(
                    "there is already a column `{name}`\nhint: rename it, as `take = [\"{source} AS {table}_{source}\"]`, \
                     or set `take_prefix = \"{table}_\"`"
                )));
            }
            self.columns.insert(name, self.builder.gather(&table, column, rows));
        }
        Ok(())
    }

    /// A column that a text file gave is text when it meets a text key, whatever type was guessed for it.
    fn restore_text(&mut self, slot: Slot) -> Result<Slot> {
        let sources = self.compiler.spelled_from.get(&slot).cloned().unwrap_or([slot].into());
        let is_guessed =
            |&&source: &&Slot| self.builder.input_column(source).is_some_and(|column| self.events.is_guessed(column));
        let guessed: Vec<String> =
            sources.iter().filter(is_guessed).map(|&source| self.builder.field(source).name().clone()).collect();
        if guessed.is_empty() && !self.builder.is_integer_from_text(slot) {
            return Ok(slot);
        }
        self.text_columns.extend(guessed);
        self.builder.evaluate(cast(Builder::refer(slot), DataType::Utf8))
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
            let slot = self.evaluate(text)?;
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
        let slot = self.evaluate(condition)?;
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
        self.builder.filter(slot);
        Ok(())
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

/// Each column to take, and the name that it gets.
fn taken_columns(table: &Table, stage: &LookupStage) -> Result<Vec<(usize, String)>> {
    let own_name = |column: usize| table.schema().field(column).name().clone();
    let prefixed = |(column, name): (usize, String)| (column, format!("{}{name}", stage.take_prefix));
    let Some(take) = &stage.take else {
        let others = (0..table.schema().fields().len()).filter(|column| !table.key_columns().contains(column));
        return Ok(others.map(|column| prefixed((column, own_name(column)))).collect());
    };
    let parse = |text: &String| {
        let (source, alias) =
            if table.column_position(text).is_ok() { (text.as_str(), None) } else { split_alias(text) };
        let column =
            table.column_position(source).or_else(|error| table.column_position(&unquote(source).ok_or(error)?))?;
        Ok(prefixed((column, alias.unwrap_or_else(|| own_name(column)))))
    };
    take.iter().map(parse).collect()
}
