//! `get` and `sql`.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use refmap_client::flight::Remote;
use refmap_engine::{Query, SqlOptions};
use refmap_schemas::wire::TableTarget;
use refmap_schemas::{AsOf, Params};

use super::{Context, misuse};
use crate::args::{Format, Get, Sql};
use crate::print;

pub fn get(context: &Context, arguments: Get) -> Result<()> {
    let parts: Vec<ArrayRef> =
        arguments.values.iter().map(|value| Arc::new(StringArray::from(vec![&**value])) as _).collect();
    let asof = AsOf { direction: arguments.direction.unwrap_or_default(), within: arguments.within };
    let (key, row) = match context.remote(&arguments.server)? {
        Some(remote) => get_remote(&remote, &arguments.name, asof, parts)?,
        None => get_local(context, &arguments.name, asof, &parts)?,
    };
    let Some(row) = row else {
        let key = key.iter().zip(&arguments.values).map(|(column, value)| format!("{column} = {value:?}"));
        bail!("no row of `{}` has {}", arguments.name, key.collect::<Vec<_>>().join(", "));
    };
    print_batches(arguments.format, row)
}

/// The names of the key's columns, and the row if there is one.
type Found = (Vec<String>, Option<Vec<RecordBatch>>);

fn get_local(context: &Context, name: &str, asof: AsOf, parts: &[ArrayRef]) -> Result<Found> {
    let table = context.store.table(name)?.searching(asof.into())?;
    table.expect_sparse_reads();
    let rows = table.probe(parts).map_err(|error| match error {
        refmap_store::Error::KeyParts { .. } => misuse("get", &error.to_string()),
        other => other.into(),
    })?;
    let row = table.gather_batches(&table.all_columns(), &table.matches(&rows)?.concat().into())?;
    Ok((table.probe_names(), rows.is_valid(0).then_some(row)))
}

fn get_remote(remote: &Remote, name: &str, asof: AsOf, parts: Vec<ArrayRef>) -> Result<Found> {
    let table = remote.table(name)?;
    let keys = RecordBatch::try_from_iter(
        parts.into_iter().enumerate().map(|(part, values)| (format!("part {part}"), values)),
    )?;
    let row = remote.lookup(TableTarget { asof, ..table.target() }, &[keys])?.swap_remove(0);
    let is_hit = row.columns().iter().any(|column| column.is_valid(0));
    let row = if table.info.has_many {
        let lists = row.schema_ref().fields().iter().zip(row.columns());
        RecordBatch::try_from_iter(lists.map(|(field, list)| (field.name(), list.as_list::<i32>().value(0))))?
    } else {
        row
    };
    Ok((table.info.key, is_hit.then_some(vec![row])))
}

pub fn sql(context: &Context, arguments: Sql) -> Result<()> {
    if let Some(remote) = context.remote(&arguments.server)? {
        return print_batches(arguments.format, remote.sql(&arguments.query, Params::default())?);
    }
    let options = SqlOptions { use_indexes: !arguments.no_index, ..SqlOptions::within(context.budget) };
    let query = Query::new(&arguments.query, &context.store.snapshot()?, &options)?;
    if query.is_explain() && arguments.format.is_none() {
        return print::line(query.explain()?.trim_end());
    }
    print::to_stdout(arguments.format, || {}, |output| query.write(output, &*context.terminal))
}

fn print_batches(format: Option<Format>, batches: Vec<RecordBatch>) -> Result<()> {
    print::to_stdout(format, || {}, |output| output.write_all(&batches[0].schema(), batches.into_iter().map(Ok)))
}
