//! Building a table version: stream its rows to disk, index them, and seal the files.

mod blocks;
mod column;
mod data_file;
mod framing;
mod repeats;
mod spool;

use std::collections::HashSet;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use chrono::Utc;
use refmap_schemas::{IndexEntry, IndexKind, Origin, TableEntry, TableName, find_name};
use uuid::Uuid;

pub(crate) use self::blocks::{BLOCK_BYTES, BlockWriter, make_read_only, reserve};
use self::data_file::DataFileWriter;
pub(crate) use self::framing::{ALIGNMENT, Framing};
use self::repeats::Repeats;
pub(crate) use self::spool::Spool;
use crate::index::{MAX_KEY_PARTS, Tuning, build_index};
use crate::ipc::Layout;
use crate::mapping::Mapping;
use crate::publish::sync_directory;
use crate::table::{DATA_FILE, index_file};
use crate::{Error, Lease, Result, Store, check_key_type};

/// Batches are spooled in slices of about this size, however large they arrive.
const SLICE_BYTES: usize = 8 << 20;

/// Writes a new version of a table, in memory that does not grow with it. Dropping it leaves nothing behind.
pub struct TableWriter {
    name: TableName,
    version: Uuid,
    schema: SchemaRef,
    key_columns: Vec<usize>,
    data: DataFileWriter,
    lease: Lease,
    pub(crate) tuning: Tuning,
}

/// A complete, synced version that no reader sees until [`Store::publish`].
pub struct SealedTable {
    pub(crate) name: TableName,
    pub(crate) entry: TableEntry,
    pub(crate) lease: Lease,
    repeats_removed: usize,
}

impl SealedTable {
    pub fn entry(&self) -> &TableEntry {
        &self.entry
    }

    /// How many rows were left out because another row has their key.
    pub fn repeats_removed(&self) -> usize {
        self.repeats_removed
    }
}

impl TableWriter {
    /// An empty `key` gives a table with no index.
    pub fn new(store: &Store, name: TableName, schema: &SchemaRef, key: &[String]) -> Result<Self> {
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let mut seen = HashSet::new();
        if let Some(repeated) = names.clone().find(|&name| !seen.insert(name)) {
            return Err(Error::RepeatedColumn(repeated.into()));
        }
        let mut key_columns = Vec::new();
        for part in key {
            let column = find_name("column", part, names.clone())?;
            check_key_type(schema.field(column))?;
            if key_columns.contains(&column) || key_columns.len() == MAX_KEY_PARTS {
                let problem = format!("a key names up to {MAX_KEY_PARTS} columns, each once");
                return Err(Error::UnusableKey { column: part.clone(), problem });
            }
            key_columns.push(column);
        }
        let version = Uuid::now_v7();
        let lease = store.lease(store.version_path(version))?;
        let data = DataFileWriter::new(schema, lease.path());
        Ok(Self {
            name,
            version,
            schema: schema.clone(),
            key_columns,
            data,
            lease,
            tuning: Tuning::with_random_seed()?,
        })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let expected = self.schema.fields().iter().map(|field| field.data_type());
        if !expected.eq(batch.columns().iter().map(|column| column.data_type())) {
            return Err(ArrowError::SchemaError("a batch's types differ from the table's".into()).into());
        }
        slices(batch).try_for_each(|(_, slice)| self.data.append(&slice))
    }

    /// Finishes the data file, applies the origin's rule for duplicates, and builds the index.
    pub fn seal(self, origin: Origin) -> Result<SealedTable> {
        let (data_path, index_path) = (self.lease.path().join(DATA_FILE), self.lease.path().join(index_file(0)));
        let (data, data_file) = self.data.finish(&data_path)?;
        let mapping = Mapping::open(&data_path, data.bytes)?;
        let layout = Layout::parse(&mapping)?;
        let table = layout.decode(&layout.checksum)?;

        let mut indexes = Vec::new();
        if !self.key_columns.is_empty() {
            let mut repeats = Repeats::new(&table, origin.definition.duplicates);
            let (file, written) = build_index(&index_path, &table, &self.key_columns, &self.tuning, &mut |repeat| {
                repeats.settle(repeat)
            })?;
            // Readers with no index must see the same rows as lookups do, so repeats leave the data file too.
            if let Some(kept) = repeats.finish(&self.key_columns)? {
                [data_path, index_path].iter().try_for_each(fs_err::remove_file)?;
                let data = copy_rows(&table, &kept, &self.lease)?;
                let repeats_removed = kept.len() - kept.count_set_bits();
                return Ok(SealedTable { repeats_removed, ..Self { data, ..self }.seal(origin)? });
            }
            written.sync_all()?;
            let columns = self.key_columns.iter().map(|&column| self.schema.field(column).name().clone()).collect();
            indexes.push(IndexEntry { kind: IndexKind::Equality, columns, file });
        }
        data_file.sync_all()?;
        sync_directory(self.lease.path())?;
        let entry = TableEntry {
            version: self.version,
            rows: table.num_rows() as u64,
            loaded_at: Utc::now(),
            data,
            layout_checksum: layout.checksum,
            indexes,
            origin,
        };
        Ok(SealedTable { name: self.name, entry, lease: self.lease, repeats_removed: 0 })
    }
}

fn slices(batch: &RecordBatch) -> impl Iterator<Item = (usize, RecordBatch)> {
    let column_bytes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
    let rows = batch.num_rows();
    let step = (rows / column_bytes.sum::<usize>().div_ceil(SLICE_BYTES).max(1)).clamp(1, 1 << 16);
    (0..rows).step_by(step).map(move |start| (start, batch.slice(start, step.min(rows - start))))
}

fn copy_rows(table: &RecordBatch, kept: &BooleanBuffer, lease: &Lease) -> Result<DataFileWriter> {
    let mut data = DataFileWriter::new(table.schema_ref(), lease.path());
    for (start, slice) in slices(table) {
        data.append(&filter_record_batch(&slice, &BooleanArray::from(kept.slice(start, slice.num_rows())))?)?;
    }
    Ok(data)
}
