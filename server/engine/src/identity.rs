//! Tells which rows of two versions are the same row, for every kind of index.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use refmap_ingest::BATCH_ROWS;
use refmap_schemas::Normalization;
use refmap_store::{Table, normalize};
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;

/// Hashes some columns of each row. At 128 bits, equal hashes are taken for equal values.
pub(crate) struct Identity {
    columns: Vec<(usize, DataType)>,
    rules: Vec<Normalization>,
}

impl Identity {
    /// Each column is first cast to its type.
    pub fn new(columns: Vec<(usize, DataType)>, rules: &[Normalization]) -> Self {
        Self { columns, rules: rules.into() }
    }

    /// All the columns of the table's index, as that compares them.
    pub fn of(table: &Table) -> Self {
        let columns =
            table.indexed_columns().iter().map(|&column| (column, table.schema().field(column).data_type().clone()));
        Self::new(columns.collect(), table.definition().map_or(&[], |index| &index.normalize))
    }

    pub fn hash(&self, batch: &RecordBatch) -> Result<Vec<u128>> {
        let convert =
            |(column, data_type): &(usize, DataType)| normalize(&cast(batch.column(*column), data_type)?, &self.rules);
        hash_rows(&self.columns.iter().map(convert).collect::<Result<Vec<_>, _>>()?, batch.num_rows())
    }
}

pub(crate) fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u128>> {
    if columns.is_empty() {
        return Ok(vec![0; rows]);
    }
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    Ok(converter.convert_columns(columns)?.iter().map(|row| xxh3_128(row.data())).collect())
}

/// Hands over all of a table, in order.
pub(crate) fn scan(table: &Table, mut consume: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let (columns, rows) = (table.all_columns(), table.num_rows() as u32);
    for start in (0..rows).step_by(BATCH_ROWS) {
        let ids = UInt32Array::from_iter_values(start..rows.min(start + BATCH_ROWS as u32));
        table.gather_batches(&columns, &ids)?.into_iter().try_for_each(&mut consume)?;
    }
    Ok(())
}
