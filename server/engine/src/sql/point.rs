//! Point queries: `WHERE key = ...` and `IN` read only the rows that the index names.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use refmap_store::Table;

use super::conditions::{differs_from_sql, lossless_column, possible_values};
use super::exec::Fused;
use crate::Result;

/// Past this many combinations of the parts of a key, scanning is as good.
const MAX_PROBES: usize = 1 << 20;

const FEW_ROWS: usize = 64;

/// The keys of which a row must have one, if it is to pass some filters. The filters must still be applied.
#[derive(Clone, Debug)]
pub(super) struct Keys {
    /// Seen through the index that has them.
    table: Table,
    parts: Vec<ArrayRef>,
}

impl Keys {
    /// None if the filters don't pin down the key of any index.
    pub fn of(table: &Table, filters: &[Expr]) -> Result<Option<Self>> {
        let is_usable =
            |table: &Table| table.key_columns() == table.indexed_columns() && differs_from_sql(table).is_none();
        table.through_each_index().filter(is_usable).find_map(|table| keys_in(table, filters).transpose()).transpose()
    }

    pub fn finds_few_rows(&self) -> bool {
        self.parts[0].len() <= FEW_ROWS && !self.table.has_many()
    }

    /// In table order.
    pub fn rows(&self) -> Result<UInt32Array> {
        let rows: BTreeSet<u32> = self.table.matches(&self.table.probe(&self.parts)?)?.concat().into_iter().collect();
        Ok(UInt32Array::from_iter_values(rows))
    }
}

/// A query that is one program over a few rows. Physical planning would take longer than running it.
pub(super) struct Point {
    pub keys: Keys,
    pub columns: Vec<usize>,
    pub fused: Fused,
}

impl Point {
    pub fn run(&self) -> Result<Vec<RecordBatch>> {
        let batches = self.keys.table.gather_batches(&self.columns, &self.keys.rows()?)?;
        Ok(batches.iter().map(|batch| self.fused.run(batch)).collect::<Result<Vec<_>>>()?.concat())
    }
}

fn keys_in(table: Table, filters: &[Expr]) -> Result<Option<Keys>> {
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
    Ok(Some(Keys { table, parts: combinations }))
}
