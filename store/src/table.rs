//! One mapped version of a table.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use refmap_schemas::{TableEntry, TableName, find_name};

use crate::convert::check_probe_type;
use crate::gather::Columns;
use crate::index::Index;
use crate::ipc::Layout;
use crate::lease::Pin;
use crate::mapping::Mapping;
use crate::{Error, Result, Scalar};

pub(crate) const DATA_FILE: &str = "data.arrow";

pub(crate) fn index_file(position: usize) -> String {
    format!("{position}.index")
}

/// A table version, which stays pinned for as long as this lives.
pub struct Table {
    name: TableName,
    entry: TableEntry,
    columns: Columns,
    index: Option<Index>,
    pin: Arc<Pin>,
}

impl Table {
    pub(crate) fn open(name: TableName, entry: TableEntry, pin: Arc<Pin>) -> Result<Self> {
        let mapping = Mapping::open(&pin.directory().join(DATA_FILE), entry.data.bytes)?;
        let batch = Layout::parse(&mapping)?.decode(&entry.layout_checksum)?;
        let columns = Columns::new(batch, mapping);
        let index = (entry.indexes.first())
            .map(|index| Index::open(Mapping::open(&pin.directory().join(index_file(0)), index.file.bytes)?, &columns))
            .transpose()?;
        Ok(Self { name, entry, columns, index, pin })
    }

    pub fn name(&self) -> &TableName {
        &self.name
    }

    pub fn entry(&self) -> &TableEntry {
        &self.entry
    }

    /// The Arrow IPC file.
    pub fn path(&self) -> PathBuf {
        self.pin.directory().join(DATA_FILE)
    }

    pub(crate) fn resident_bytes(&self) -> u64 {
        self.columns.mapping.resident_bytes() + self.index.as_ref().map_or(0, |index| index.mapping.resident_bytes())
    }

    pub fn num_rows(&self) -> usize {
        self.columns.stored().num_rows()
    }

    /// The types that [`Self::gather`] gives. They don't depend on the table's size, as the stored ones do.
    pub fn schema(&self) -> &SchemaRef {
        self.columns.schema()
    }

    /// The whole table, pointing into the mapping.
    pub fn stored(&self) -> &RecordBatch {
        self.columns.stored()
    }

    pub fn column_position(&self, name: &str) -> Result<usize> {
        Ok(find_name("column", name, self.schema().fields().iter().map(|field| field.name().as_str()))?)
    }

    /// The positions of the key's columns. Empty if the table has no index.
    pub fn key_columns(&self) -> &[usize] {
        self.index.as_ref().map_or(&[], Index::columns)
    }

    /// A few words on how the index finds a key.
    pub fn index_kind(&self) -> Option<&'static str> {
        self.index.as_ref().map(Index::kind)
    }

    /// Checks that values of these types can be looked up, one for each part of the key.
    pub fn check_probe(&self, types: &[&DataType]) -> Result<()> {
        if self.index.is_none() {
            return Err(Error::NoKey(self.name.clone()));
        }
        if types.len() != self.key_columns().len() {
            let key = self.entry.key().to_vec();
            return Err(Error::KeyParts { table: self.name.clone(), key, found: types.len() });
        }
        let key_fields = self.key_columns().iter().map(|&column| self.schema().field(column));
        types.iter().zip(key_fields).try_for_each(|(probe, key)| check_probe_type(probe, key))
    }

    /// The row id of each key, or null for a miss. `parts` has an array for each part of the key.
    ///
    /// A probe is converted exactly to the key's type. One that does not fit, or is null in any part, misses.
    pub fn probe(&self, parts: &[ArrayRef]) -> Result<UInt32Array> {
        self.check_probe(&parts.iter().map(|part| part.data_type()).collect::<Vec<_>>())?;
        self.index.as_ref().expect("checked above").probe(parts, &self.columns)
    }

    /// A column's values at these rows, with null for a null row id.
    ///
    /// Fails with [`Error::GatherTooLarge`] if several rows together pass [`crate::MAX_GATHER_BYTES`].
    pub fn gather(&self, column: usize, rows: &UInt32Array) -> Result<ArrayRef> {
        self.columns.gather(column, rows)
    }

    /// One value, without building an array. None for a type that [`Scalar`] does not cover.
    pub fn value(&self, column: usize, row: u32) -> Result<Option<Scalar<'_>>> {
        self.columns.value(column, row as usize)
    }

    /// Like [`Self::gather`] for several columns, in as many batches as their size calls for.
    pub fn gather_batches(&self, columns: &[usize], rows: &UInt32Array) -> Result<Vec<RecordBatch>> {
        match columns.iter().map(|&column| self.gather(column, rows)).collect() {
            Err(Error::GatherTooLarge { .. }) if rows.len() > 1 => {
                let half = rows.len() / 2;
                let mut batches = self.gather_batches(columns, &rows.slice(0, half))?;
                batches.extend(self.gather_batches(columns, &rows.slice(half, rows.len() - half))?);
                Ok(batches)
            }
            arrays => {
                let schema = Arc::new(self.schema().project(columns)?);
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                Ok(vec![RecordBatch::try_new_with_options(schema, arrays?, &options)?])
            }
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.entry.version)
    }
}
