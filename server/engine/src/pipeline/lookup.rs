//! Lowers a lookup stage: its chain of probes, the columns that they fill, and what becomes of misses.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, cast, lit, when};
use refmap_schemas::report::StageKind;
use refmap_schemas::{Lookup, LookupStage, Many, NameError, OnMiss, Param, find_name};
use refmap_store::{Table, convert_probe, describe_type};

use super::expression::{find_column, split_alias, unquote};
use super::stages::Lowering;
use crate::program::{Builder, Slot};
use crate::{Error, Result};

/// One lookup of a chain, once it has been probed.
struct Link {
    table: Arc<Table>,
    parts: Vec<Slot>,
    rows: Slot,
    /// Each column to take, and the name that it gets.
    taken: Vec<(usize, String)>,
}

impl Link {
    fn is_hit(&self) -> Expr {
        Builder::refer(self.rows).is_not_null()
    }
}

impl Lowering<'_> {
    pub fn lookup(&mut self, stage: &LookupStage) -> Result<()> {
        let mut links = vec![];
        let (mut condition, mut pending) = (None, None);
        for lookup in stage.chain() {
            let table = Arc::new(self.snapshot.table(&lookup.table)?.searching(lookup.asof.into())?);
            let taken = taken_columns(&table, lookup, stage, links.first())?;
            let on = lookup.on.clone().unwrap_or_else(|| table.probe_names());
            let kind = if links.is_empty() { StageKind::Lookup } else { StageKind::Fallback };
            self.builder.begin_stage(kind, table.address(), describe(&table, &on, &taken, stage));
            if let Some(Link { rows, .. }) = links.last() {
                let is_missed = Builder::refer(*rows).is_null();
                pending =
                    Some(self.builder.evaluate(pending.map(Builder::refer).into_iter().fold(is_missed, Expr::and))?);
            } else {
                self.builder.require_matches(stage.min_match);
                condition = stage.when.as_ref().map(|text| self.condition(text)).transpose()?;
                pending = condition;
            }
            let parts = self.probe_parts(&table, &on, lookup.on.is_none(), pending)?;
            let probed = self.builder.probe(&table, parts.clone(), pending);
            let mut rows = probed.map_err(|error| error.context(format!("on `{}`", on.join("`, `"))))?;
            self.builder.count_matches(rows, &parts, pending);
            match (table.has_many(), stage.many) {
                (true, None) => return Err(Error::Invalid(format!("`{}` {CHOOSE_MANY}", table.address()))),
                (true, Some(Many::Rows)) => rows = self.builder.fan_out(&table, rows),
                _ => {}
            }
            links.push(Link { table, parts, rows, taken });
        }

        let is_hit = links.iter().map(Link::is_hit).reduce(Expr::or).expect("a chain has a first lookup");
        // Null for a row that skipped the stage.
        let matched =
            condition.map_or(Ok(is_hit.clone()), |condition| when(Builder::refer(condition), is_hit).end())?;
        if stage.on_miss != OnMiss::Null {
            self.remove_misses(stage.on_miss, &links[0], matched.clone().is_false())?;
        }
        self.take(stage, &links, &matched)?;
        if let Some(name) = &stage.matched {
            let flag = self.builder.evaluate(matched)?;
            self.add_column(name, flag, || "choose another name for `matched`".into())?;
        }
        Ok(())
    }

    fn probe_parts(
        &mut self,
        table: &Table,
        on: &[String],
        is_default: bool,
        guard: Option<Slot>,
    ) -> Result<Vec<Slot>> {
        let evaluate = |(part, text): (usize, &String)| {
            if is_default {
                let explain = |error| Error::from(error).context("`on` defaults to the index's names");
                find_column(&self.columns, text).map_err(explain)?;
            }
            let slot = self.evaluate(text, guard)?;
            if table.wants_text(part) { self.restore_text(slot) } else { Ok(slot) }
        };
        on.iter().enumerate().map(evaluate).collect()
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

    fn remove_misses(&mut self, rule: OnMiss, first: &Link, is_missed: Expr) -> Result<()> {
        let slot = self.builder.evaluate(if rule == OnMiss::Drop { !is_missed } else { is_missed })?;
        match rule {
            OnMiss::Drop => self.builder.filter(slot),
            OnMiss::Reject => self.builder.reject(slot, &first.parts)?,
            _ => self.builder.fail_on_miss(&first.table, slot, &first.parts),
        }
        Ok(())
    }

    fn take(&mut self, stage: &LookupStage, links: &[Link], matched: &Expr) -> Result<()> {
        let (first, mut defaults) = (&links[0], vec![None; links[0].taken.len()]);
        for (name, value) in &stage.default {
            let position = find_taken(&first.taken, name, &stage.take_prefix);
            let own_names =
                || first.taken.iter().map(|(column, _)| first.table.schema().field(*column).name().as_str());
            let position = position.or_else(|error| find_name("column", name, own_names()).map_err(|_| error));
            defaults[position.map_err(|error| Error::from(error).context("in `default`"))?] = Some(value);
        }
        for (position, (column, name)) in first.taken.iter().enumerate() {
            let gather = |link: &Link| match stage.many {
                Some(Many::List) => self.builder.gather_lists(&link.table, link.taken[position].0, link.rows),
                _ => self.builder.gather(&link.table, link.taken[position].0, link.rows),
            };
            let sources: Vec<Slot> = links.iter().map(gather).collect();
            let mut slot = sources[0];
            if links.len() > 1 {
                self.check_alike(name, links, &sources)?;
                let choices =
                    links.iter().zip(sources).map(|(link, slot)| (link.is_hit().into(), Builder::refer(slot).into()));
                slot =
                    self.compiler.combine(Expr::Case(Case::new(None, choices.collect(), None)), &mut self.builder)?;
                self.builder.blame_on(slot, links[links.len() - 1].rows);
            }
            if let Some(value) = defaults[position] {
                let value = default_value(name, value, self.builder.field(slot).data_type())?;
                slot = self
                    .builder
                    .evaluate(when(matched.clone().is_false(), lit(value)).otherwise(Builder::refer(slot))?)?;
            }
            let (source, table) = (first.table.schema().field(*column).name(), first.table.name());
            self.add_column(name, slot, || {
                format!(
                    "rename it, as `take = [\"{source} AS {table}_{source}\"]`, or set `take_prefix = \"{table}_\"`"
                )
            })?;
        }
        Ok(())
    }

    /// SQL would quietly turn numbers into text, or the reverse.
    fn check_alike(&self, name: &str, links: &[Link], sources: &[Slot]) -> Result<()> {
        let type_at = |link: usize| self.builder.field(sources[link]).data_type();
        let is_alike = |other: &DataType| other == type_at(0) || (other.is_numeric() && type_at(0).is_numeric());
        (1..links.len()).find(|&link| !is_alike(type_at(link))).map_or(Ok(()), |link| {
            let [first, other] =
                [0, link].map(|link| format!("{} in `{}`", describe_type(type_at(link)), links[link].table.name()));
            Err(Error::Invalid(format!("`{name}` is {first} but {other}\nhint: declare one type for both in `types`")))
        })
    }

    fn add_column(&mut self, name: &str, slot: Slot, hint: impl FnOnce() -> String) -> Result<()> {
        if !matches!(find_column(&self.columns, name), Err(NameError::Unknown { .. })) {
            return Err(Error::Invalid(format!("there is already a column `{name}`\nhint: {}", hint())));
        }
        self.builder.show(name, slot);
        self.columns.insert(name.into(), slot);
        Ok(())
    }
}

const CHOOSE_MANY: &str = "can match a row many times\n\
    hint: set `many = \"rows\"` for a row for each match, or `many = \"list\"` for a list in each column";

fn describe(table: &Table, on: &[String], taken: &[(usize, String)], stage: &LookupStage) -> String {
    let names: Vec<&str> = taken.iter().map(|(_, name)| name.as_str()).collect();
    let within = table.search().asof.within.map_or(String::new(), |within| format!(" within {within}"));
    let when = stage.when.as_ref().map_or(String::new(), |condition| format!(", when {condition}"));
    let (address, method) = (table.address(), table.index_method());
    format!("{address} on ({}) by {method} index{within}, take {}{when}", on.join(", "), names.join(", "))
}

/// A taken column, by its name with or without the prefix.
fn find_taken(taken: &[(usize, String)], name: &str, prefix: &str) -> Result<usize, NameError> {
    let find = |name: &str| find_name("taken column", name, taken.iter().map(|(_, name)| name.as_str()));
    find(name).or_else(|error| find(&format!("{prefix}{name}")).map_err(|_| error))
}

/// A fallback's columns come in the order of the first lookup's, whose names they must have.
fn taken_columns(
    table: &Table,
    lookup: &Lookup,
    stage: &LookupStage,
    first: Option<&Link>,
) -> Result<Vec<(usize, String)>> {
    let own_name = |column: usize| table.schema().field(column).name().clone();
    let prefixed = |column: usize, name: String| (column, format!("{}{name}", stage.take_prefix));
    let parse = |text: &String| {
        let (source, alias) =
            if table.column_position(text).is_ok() { (text.as_str(), None) } else { split_alias(text) };
        let column =
            table.column_position(source).or_else(|error| table.column_position(&unquote(source).ok_or(error)?))?;
        Ok(prefixed(column, alias.unwrap_or_else(|| own_name(column))))
    };
    let taken = match lookup.take.as_ref().or(stage.first.take.as_ref()) {
        Some(take) => take.iter().map(parse).collect::<Result<Vec<_>>>()?,
        None => {
            let others = table.all_columns().into_iter().filter(|column| !table.indexed_columns().contains(column));
            others.map(|column| prefixed(column, own_name(column))).collect()
        }
    };
    let Some(first) = first else { return Ok(taken) };
    let mismatch = |problem: String| {
        Error::Invalid(format!(
            "the fallback `{}` {problem}\nhint: give it a `take` with the same names, using AS",
            table.name()
        ))
    };
    if lookup.take.is_some() && taken.len() > first.taken.len() {
        return Err(mismatch("takes more columns than the first lookup".into()));
    }
    let align = |(_, name): &(usize, String)| {
        Ok(taken[find_taken(&taken, name, "").map_err(|_| mismatch(format!("has no `{name}`")))?].clone())
    };
    first.taken.iter().map(align).collect()
}

fn default_value(column: &str, value: &Param, data_type: &DataType) -> Result<ScalarValue> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![value.to_string()]));
    let converted = (!data_type.is_nested()).then(|| convert_probe(&text, data_type).ok()).flatten();
    let unfit = || {
        Error::Invalid(format!("the default `{value}` does not fit `{column}`, which is {}", describe_type(data_type)))
    };
    Ok(ScalarValue::try_from_array(&converted.filter(|value| value.is_valid(0)).ok_or_else(unfit)?, 0)?
        .cast_to(data_type)?)
}
