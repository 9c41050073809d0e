//! What a new version must pass before it is published.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use refmap_schemas::{Checks, TableEntry, TableName};
use refmap_store::{SealedTable, Store, Table, describe_type};

use crate::{Budget, Error, Output, Query, Result, Silent, SqlOptions};

const USUAL_MAX_SHRINK: f64 = 0.5;

/// The checks that the table's definition declares. No flag waives them.
pub(super) fn check_declared(store: &Store, name: &TableName, new: &SealedTable, budget: Budget) -> Result<()> {
    let (Checks { min_rows, max_rows, require, .. }, rows) = (&new.entry().origin.definition.checks, new.entry().rows);
    let refuse = |problem: String| Err(Error::Refused(format!("{problem}, so nothing was changed")));
    if let Some(least) = min_rows.filter(|&least| rows < least) {
        return refuse(format!("it has {rows} row(s), and `min_rows` is {least}"));
    }
    if let Some(most) = max_rows.filter(|&most| rows > most) {
        return refuse(format!("it has {rows} row(s), and `max_rows` is {most}"));
    }
    for condition in require {
        // Parsing it alone first keeps it one expression.
        let count = |parsed| {
            let sql =
                format!("SELECT count(*) FROM (SELECT {parsed} AS holds FROM \"{name}\") WHERE holds IS NOT TRUE");
            let query = Query::new(&sql, &new.preview(store)?, &SqlOptions::within(budget))?;
            Ok(Output::collect(|output| query.write(output, &Silent))?.0[0]
                .column(0)
                .as_primitive::<Int64Type>()
                .value(0))
        };
        let failures = crate::sql::parse_expression(condition).and_then(count);
        if let failures @ 1.. = failures.map_err(|error| error.context(format!("in `{condition}`")))? {
            return refuse(format!("`{condition}` is not true of {failures} row(s)"));
        }
    }
    Ok(())
}

/// Refuses the changes that a broken source usually brings.
pub(super) fn check_against(store: &Store, name: &TableName, old: &TableEntry, new: &SealedTable) -> Result<()> {
    let (before, after) = (&old.origin.definition, &new.entry().origin.definition);
    let (rows, max_shrink) = (new.entry().rows, after.checks.max_shrink.unwrap_or(USUAL_MAX_SHRINK));
    let mut problem = ((rows as f64) < old.rows as f64 * (1.0 - max_shrink)).then(|| match rows {
        0 => format!("it has {} row(s), and its source now has none", old.rows),
        _ => format!("it would shrink from {} rows to {rows}", old.rows),
    });
    let is_same_shape = (&before.reading.columns, &before.reading.types, &before.query)
        == (&after.reading.columns, &after.reading.types, &after.query);
    // Loading may be the very thing that repairs a damaged version.
    let opened = store.snapshot_of([(name.clone(), old.version)]).and_then(|snapshot| snapshot.table(name.as_str()));
    if let (None, true, Ok(old)) = (&problem, is_same_shape, opened) {
        problem = changed_shape(&old, &*new.preview(store)?.table(name.as_str())?);
    }
    problem.map_or(Ok(()), |problem| Err(Error::Suspect(problem)))
}

fn changed_shape(old: &Table, new: &Table) -> Option<String> {
    let keys: Vec<usize> = old.through_each_index().flat_map(|table| table.indexed_columns().to_vec()).collect();
    old.schema().fields().iter().enumerate().find_map(|(column, before)| {
        let Ok(position) = new.column_position(before.name()) else {
            return Some(format!("it would lose the column `{}`", before.name()));
        };
        let (from, to) = (before.data_type(), new.schema().field(position).data_type());
        let has_values = |table: &Table, column| table.stored().column(column).null_count() < table.num_rows();
        let is_changed =
            keys.contains(&column) && kind(from) != kind(to) && has_values(old, column) && has_values(new, position);
        is_changed.then(|| {
            format!("its key `{}` would change from {} to {}", before.name(), describe_type(from), describe_type(to))
        })
    })
}

fn kind(data_type: &DataType) -> String {
    match data_type {
        _ if data_type.is_numeric() => "number".into(),
        DataType::Timestamp(_, Some(_)) => "instant".into(),
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => "moment".into(),
        other => describe_type(other),
    }
}
