//! What a load does about rows that share a key.

use arrow::array::{ArrayData, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::util::display::array_value_to_string;
use refmap_schemas::Duplicates;

use crate::index::Repeat;
use crate::{Error, Result};

pub(super) struct Repeats<'a> {
    table: &'a RecordBatch,
    rule: Duplicates,
    columns: Vec<ArrayData>,
    /// Allocated on the first repeat.
    kept: Option<BooleanBufferBuilder>,
    /// The conflict nearest the top, so that the error does not depend on the hash seed.
    conflict: Option<Repeat>,
}

impl<'a> Repeats<'a> {
    pub fn new(table: &'a RecordBatch, rule: Duplicates) -> Self {
        let columns = table.columns().iter().map(|column| column.to_data()).collect();
        Self { table, rule, columns, kept: None, conflict: None }
    }

    /// Returns the row that stays.
    pub fn settle(&mut self, repeat: Repeat) -> usize {
        let Repeat { earlier, later } = repeat;
        if self.rule == Duplicates::Fail
            && self.conflict.as_ref().is_none_or(|conflict| later < conflict.later)
            && self.columns.iter().any(|column| column.slice(earlier, 1) != column.slice(later, 1))
        {
            self.conflict = Some(repeat);
        }
        let (stays, goes) = if self.rule == Duplicates::Last { (later, earlier) } else { (earlier, later) };
        let kept = self.kept.get_or_insert_with(|| {
            let mut all = BooleanBufferBuilder::new(self.table.num_rows());
            all.append_n(self.table.num_rows(), true);
            all
        });
        kept.set_bit(goes, false);
        stays
    }

    /// The rows to keep, or None if no key repeats.
    pub fn finish(self, key_columns: &[usize]) -> Result<Option<BooleanBuffer>> {
        let Some(Repeat { earlier, later }) = self.conflict else {
            return Ok(self.kept.map(|mut kept| kept.finish()));
        };
        let show = |&column: &usize| {
            let value = array_value_to_string(self.table.column(column), earlier)?;
            Ok(format!("{} = {value:?}", self.table.schema_ref().field(column).name()))
        };
        let key = key_columns.iter().map(show).collect::<Result<Vec<_>>>()?.join(", ");
        Err(Error::DuplicateKey { key, first: earlier, second: later })
    }
}
