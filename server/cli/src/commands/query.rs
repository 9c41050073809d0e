use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{Array, ArrayRef, StringArray};
use refmap_engine::{Query, SqlOptions};

use super::{Context, misuse};
use crate::args::{Get, Sql};
use crate::print;

pub fn get(context: &Context, arguments: Get) -> Result<()> {
    let table = context.store.table(&arguments.name)?;
    let parts: Vec<ArrayRef> =
        arguments.values.iter().map(|value| Arc::new(StringArray::from(vec![&**value])) as _).collect();
    let rows = table.probe(&parts).map_err(|error| match error {
        refmap_store::Error::KeyParts { .. } => misuse("get", &error.to_string()),
        other => other.into(),
    })?;
    if rows.is_null(0) {
        let key =
            table.entry().key().iter().zip(&arguments.values).map(|(column, value)| format!("{column} = {value:?}"));
        bail!("no row of `{}` has {}", table.name(), key.collect::<Vec<_>>().join(", "));
    }
    let batches = table.gather_batches(&(0..table.schema().fields().len()).collect::<Vec<_>>(), &rows)?;
    print::to_stdout(arguments.format, || {}, |output| output.write_all(table.schema(), batches.into_iter().map(Ok)))
}

pub fn sql(context: &Context, arguments: Sql) -> Result<()> {
    let options = SqlOptions { threads: context.threads, use_indexes: !arguments.no_index, ..SqlOptions::default() };
    let query = Query::new(&arguments.query, &context.store.snapshot()?, &options)?;
    if query.is_explain() && arguments.format.is_none() {
        return print::line(query.explain()?.trim_end());
    }
    print::to_stdout(arguments.format, || {}, |output| query.write(output, &*context.terminal))
}
