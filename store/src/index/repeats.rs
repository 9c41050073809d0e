//! What a load does about rows that an index cannot tell apart.

use std::path::Path;

use arrow::array::{ArrayData, RecordBatch};
use arrow::util::display::array_value_to_string;
use refmap_schemas::Duplicates;

use super::scratch::Scratch;
use crate::{Error, Result};

/// A row whose key an earlier row has.
pub(super) struct Repeat {
    pub earlier: usize,
    pub later: usize,
}

pub(super) struct Repeats<'a> {
    table: &'a RecordBatch,
    rule: Duplicates,
    columns: Vec<ArrayData>,
    /// For each row, itself or the row that stayed in its place. Empty until the first repeat.
    leaders: Scratch<u32>,
    /// The conflict nearest the top, so that the error does not depend on the hash seed.
    conflict: Option<Repeat>,
}

impl<'a> Repeats<'a> {
    pub fn new(directory: &Path, table: &'a RecordBatch, rule: Duplicates) -> Result<Self> {
        let columns = table.columns().iter().map(|column| column.to_data()).collect();
        Ok(Self { table, rule, columns, leaders: Scratch::with_capacity(directory, table.num_rows())?, conflict: None })
    }

    /// Returns the row that stays in the index.
    pub fn settle(&mut self, repeat: Repeat) -> usize {
        let Repeat { earlier, later } = repeat;
        if self.rule == Duplicates::Fail
            && self.conflict.as_ref().is_none_or(|conflict| later < conflict.later)
            && self.columns.iter().any(|column| column.slice(earlier, 1) != column.slice(later, 1))
        {
            self.conflict = Some(repeat);
        }
        let (stays, goes) = if self.rule == Duplicates::Last { (later, earlier) } else { (earlier, later) };
        if self.leaders.is_empty() {
            self.leaders.extend(0..self.table.num_rows() as u32);
        }
        self.leaders[goes] = stays as u32;
        stays
    }

    /// Each row's leader, or None if nothing repeats.
    pub fn finish(self, indexed: &[usize]) -> Result<Option<Scratch<u32>>> {
        let Some(Repeat { earlier, later }) = self.conflict else {
            return Ok(Some(self.leaders).filter(|leaders| !leaders.is_empty()));
        };
        Err(Error::Unindexable {
            problem: format!("the key is not unique: {} has different values", show_row(self.table, indexed, earlier)?),
            rows: vec![earlier, later],
            hint: "remove one, add a column to `key`, or set `duplicates` to \"first\", \"last\" or \"all\"",
        })
    }
}

pub(super) fn show_row(table: &RecordBatch, columns: &[usize], row: usize) -> Result<String> {
    let show = |&column: &usize| {
        let value = array_value_to_string(table.column(column), row)?;
        Ok(format!("{} = {value:?}", table.schema_ref().field(column).name()))
    };
    Ok(columns.iter().map(show).collect::<Result<Vec<_>>>()?.join(", "))
}
