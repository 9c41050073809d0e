//! Point queries: `WHERE key = ...` and `IN` read only the rows that the index names.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use refmap_store::Table;

use super::conditions::{differs_from_sql, lossless_column, possible_values};
use crate::Result;

/// Past this many combinations of the parts of a key, scanning is as good.
const MAX_PROBES: usize = 1 << 20;

/// The rows that could satisfy these filters, in table order, or None if they don't pin down the key.
/// The filters must still be applied.
pub(super) fn candidate_rows(table: &Table, filters: &[Expr]) -> Result<Option<UInt32Array>> {
    let is_usable = |table: &Table| table.key_columns() == table.indexed_columns() && differs_from_sql(table).is_none();
    table.through_each_index().filter(is_usable).find_map(|table| rows_by_key(&table, filters).transpose()).transpose()
}

fn rows_by_key(table: &Table, filters: &[Expr]) -> Result<Option<UInt32Array>> {
    let values = |&column: &usize| {
        let field = table.schema().field(column);
        let is_key = |side: &Expr| {
            lossless_column(side, |_| Some(field.data_type().clone())).is_some_and(|found| &found.name == field.name())
        };
        let values = filters.iter().find_map(|filter| possible_values(filter, &is_key))?;
        ScalarValue::iter_to_array(values)
            .ok()
            .filter(|values| refmap_store::check_probe_type(values.data_type(), field).is_ok())
    };
    let Some(parts) = table.key_columns().iter().map(values).collect::<Option<Vec<ArrayRef>>>() else {
        return Ok(None);
    };
    let probes = parts.iter().fold(1usize, |count, part| count.saturating_mul(part.len()));
    if parts.is_empty() || probes > MAX_PROBES {
        return Ok(None);
    }
    let mut stride = 1;
    let mut combinations = Vec::new();
    for part in &parts {
        let picks = UInt32Array::from_iter_values((0..probes).map(|probe| (probe / stride % part.len()) as u32));
        combinations.push(take(part, &picks, None)?);
        stride *= part.len();
    }
    let rows: BTreeSet<u32> = table.matches(&table.probe(&combinations)?)?.concat().into_iter().collect();
    Ok(Some(UInt32Array::from_iter_values(rows)))
}
