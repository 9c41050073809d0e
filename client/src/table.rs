use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::SchemaRef;
use refmap_schemas::AsOf;

use crate::{Result, Scalar};

/// The most rows of one result batch.
const BATCH_ROWS: usize = 1 << 16;

/// One version of a table. It is cheap to clone, and can be shared between threads.
#[derive(Clone, Debug)]
pub struct Table(Arc<refmap_store::Table>);

impl From<Arc<refmap_store::Table>> for Table {
    fn from(table: Arc<refmap_store::Table>) -> Self {
        Self(table)
    }
}

impl Table {
    pub fn schema(&self) -> &SchemaRef {
        self.0.schema()
    }

    /// A name for each value of a probe: the key's columns, and then any as-of, range, CIDR or prefix column.
    pub fn key(&self) -> Vec<String> {
        self.0.probe_names()
    }

    /// The same table, whose as-of lookups search in this way.
    pub fn as_of(&self, asof: AsOf) -> Result<Self> {
        Ok(Self(Arc::new(self.0.searching(asof.into())?)))
    }

    /// The whole table, without a copy. It stays valid after the table is dropped.
    pub fn to_arrow(&self) -> RecordBatch {
        self.0.stored().clone()
    }

    /// The table's lower level, where probing and gathering are apart.
    pub fn stored(&self) -> &refmap_store::Table {
        &self.0
    }

    /// These columns for each key, in order, with nulls for a miss. `keys` has an array for each part of the key.
    /// There is at least one batch. Where a key has many rows, each column is a list.
    pub fn lookup(&self, keys: &[ArrayRef], columns: &[impl AsRef<str>]) -> Result<Vec<RecordBatch>> {
        let columns = columns.iter().map(|name| self.0.column_position(name.as_ref())).collect::<Result<Vec<_>>>()?;
        let rows = self.0.probe(keys)?;
        let mut batches = Vec::new();
        for start in (0..rows.len().max(1)).step_by(BATCH_ROWS) {
            batches.extend(self.0.answer(&columns, &rows.slice(start, BATCH_ROWS.min(rows.len() - start)))?);
        }
        Ok(batches)
    }

    /// The row with this key, given as a value for each part.
    pub fn get(&self, key: &[Scalar<'_>]) -> Result<Option<Row<'_>>> {
        self.get_by_arrays(&key.iter().map(|&part| to_array(part)).collect::<Vec<_>>())
    }

    /// Like [`Self::get`], for keys of any type: each part is an array of one value.
    pub fn get_by_arrays(&self, key: &[ArrayRef]) -> Result<Option<Row<'_>>> {
        Ok(self.0.probe(key)?.iter().next().flatten().map(|id| Row { table: &self.0, id }))
    }
}

/// A value as an array of one.
pub fn to_array(value: Scalar<'_>) -> ArrayRef {
    match value {
        Scalar::Null => Arc::new(NullArray::new(1)),
        Scalar::Boolean(value) => Arc::new(BooleanArray::from(vec![value])),
        Scalar::Integer(value) => Arc::new(Int64Array::from(vec![value])),
        Scalar::Unsigned(value) => Arc::new(UInt64Array::from(vec![value])),
        Scalar::Float(value) => Arc::new(Float64Array::from(vec![value])),
        Scalar::Text(value) => Arc::new(StringArray::from_iter_values([value])),
        Scalar::Bytes(value) => Arc::new(BinaryArray::from_iter_values([value])),
        Scalar::Date(value) => Arc::new(Date32Array::from(vec![value.to_epoch_days()])),
        Scalar::Timestamp(value) => Arc::new(TimestampMicrosecondArray::from(vec![value.and_utc().timestamp_micros()])),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    table: &'a refmap_store::Table,
    id: u32,
}

impl<'a> Row<'a> {
    /// The value, in place. None for a type that [`Scalar`] does not cover, which [`Self::array_at`] does.
    pub fn value(&self, column: &str) -> Result<Option<Scalar<'a>>> {
        self.value_at(self.table.column_position(column)?)
    }

    pub fn value_at(&self, column: usize) -> Result<Option<Scalar<'a>>> {
        if self.table.has_many() { Ok(None) } else { self.table.value(column, self.id) }
    }

    /// The value as an array of one.
    pub fn array_at(&self, column: usize) -> Result<ArrayRef> {
        Ok(self.table.answer(&[column], &UInt32Array::from(vec![self.id]))?[0].column(0).clone())
    }
}
