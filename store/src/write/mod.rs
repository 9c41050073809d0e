//! Building a table version: stream its rows to disk, index them, and seal the files.

mod column;
mod data_file;
mod room;

use std::collections::HashSet;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use chrono::Utc;
use refmap_schemas::{DATA_FILE, IndexEntry, IndexSpec, Origin, TableEntry, TableName, TableSpec};
use uuid::Uuid;

use self::data_file::DataFileWriter;
use self::room::Room;
use crate::index::{Built, Tuning, build_index, resolve_index};
use crate::ipc::Layout;
use crate::mapping::Mapping;
use crate::publish::sync_directory;
use crate::{Error, Lease, Result, Snapshot, Store, used_bytes};

/// Batches are spooled in slices of about this size, however large they arrive.
const SLICE_BYTES: usize = 8 << 20;

/// Writes a new version of a table, in memory that does not grow with it. Dropping it leaves nothing behind.
pub struct TableWriter {
    room: Room,
    name: TableName,
    version: Uuid,
    schema: SchemaRef,
    indexes: Vec<(Option<TableName>, IndexSpec)>,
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

    /// A snapshot of this version alone, for checking it before it is published.
    pub fn preview(&self, store: &Store) -> Result<Snapshot> {
        store.snapshot_with(&self.name, &self.entry)
    }

    /// How many rows were left out because another row has their key.
    pub fn repeats_removed(&self) -> usize {
        self.repeats_removed
    }
}

impl TableWriter {
    /// Of the definition, only the indexes are used.
    pub fn new(store: &Store, name: TableName, schema: &SchemaRef, definition: &TableSpec) -> Result<Self> {
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let mut seen = HashSet::new();
        if let Some(repeated) = names.into_iter().find(|&name| !seen.insert(name)) {
            return Err(Error::RepeatedColumn(repeated.into()));
        }
        let resolve = |(name, index): (Option<&TableName>, _)| Ok((name.cloned(), resolve_index(index, schema)?));
        let indexes = definition.all_indexes().map(resolve).collect::<Result<_>>()?;
        let version = Uuid::now_v7();
        let lease = store.lease(store.version_path(version))?;
        let data = DataFileWriter::new(schema, lease.path());
        Ok(Self {
            room: Room::new(store)?,
            name,
            version,
            schema: schema.clone(),
            indexes,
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
        for (_, slice) in slices(batch) {
            self.room.take(used_bytes(&slice))?;
            self.data.append(&slice).map_err(|error| self.room.explain(error))?;
        }
        Ok(())
    }

    /// Finishes the data file, applies the rule for duplicates, and builds the indexes.
    pub fn seal(self, origin: Origin) -> Result<SealedTable> {
        let room = self.room.clone();
        self.write_files(origin).map_err(|error| room.explain(error))
    }

    fn write_files(self, origin: Origin) -> Result<SealedTable> {
        let data_path = self.lease.path().join(DATA_FILE);
        let (data, data_file) = self.data.finish(&data_path)?;
        let mapping = Mapping::open(&data_path, data.bytes)?;
        let layout = Layout::parse(&mapping)?;
        let table = layout.decode(&layout.checksum)?;

        let mut indexes = Vec::new();
        for (number, (name, definition)) in self.indexes.iter().enumerate() {
            let Built { files, kept } = build_index(self.lease.path(), number, &table, definition, &self.tuning)?;
            // Readers with no index must see the same rows as the table's own does, so repeats leave the data too.
            if let Some(kept) = kept.as_ref().filter(|_| name.is_none()) {
                files.values().map(|(_, file)| file.path()).chain([&*data_path]).try_for_each(fs_err::remove_file)?;
                let data = copy_rows(&table, kept, &self.lease)?;
                let sealed = Self { data, ..self }.write_files(origin).map_err(|error| as_written(error, kept))?;
                return Ok(SealedTable { repeats_removed: kept.len() - kept.count_set_bits(), ..sealed });
            }
            files.values().try_for_each(|(_, file)| file.sync_all())?;
            let files = files.into_iter().map(|(name, (entry, _))| (name, entry)).collect();
            indexes.push(IndexEntry {
                name: name.clone(),
                definition: definition.clone(),
                hides_rows: kept.is_some(),
                files,
            });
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

/// The error with its rows numbered as they were before all but `kept` were removed.
fn as_written(mut error: Error, kept: &BooleanBuffer) -> Error {
    if let Error::Unindexable { rows, .. } = &mut error {
        rows.iter_mut().for_each(|row| *row = kept.set_indices().nth(*row).unwrap_or(*row));
    }
    error
}

fn slices(batch: &RecordBatch) -> impl Iterator<Item = (usize, RecordBatch)> {
    let rows = batch.num_rows();
    let step = (rows / used_bytes(batch).div_ceil(SLICE_BYTES).max(1)).clamp(1, 1 << 16);
    (0..rows).step_by(step).map(move |start| (start, batch.slice(start, step.min(rows - start))))
}

fn copy_rows(table: &RecordBatch, kept: &BooleanBuffer, lease: &Lease) -> Result<DataFileWriter> {
    let mut data = DataFileWriter::new(table.schema_ref(), lease.path());
    for (start, slice) in slices(table) {
        data.append(&filter_record_batch(&slice, &BooleanArray::from(kept.slice(start, slice.num_rows())))?)?;
    }
    Ok(data)
}
