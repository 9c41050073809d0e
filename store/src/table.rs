//! One mapped version of a table, seen through one of its indexes.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use refmap_schemas::{DATA_FILE, IndexSpec, TableEntry, TableName, find_name};

use crate::gather::Columns;
use crate::index::{Found, Index, Pairs, Search};
use crate::ipc::Layout;
use crate::lease::Pin;
use crate::mapping::Mapping;
use crate::{Error, Extent, MAX_GATHER_BYTES, Result, Scalar, Store};

/// The most items in the lists of one gather, unless they are a single list.
const MAX_LIST_ITEMS: usize = 1 << 20;

/// A table version, which stays pinned for as long as this lives.
#[derive(Clone)]
pub struct Table {
    version: Arc<Version>,
    /// A position in the version's indexes.
    index: Option<usize>,
    search: Search,
}

struct Version {
    store: Store,
    name: TableName,
    entry: TableEntry,
    columns: Columns,
    indexes: Vec<Index>,
    pin: Arc<Pin>,
}

/// Splits `TABLE.INDEX`.
pub fn split_address(address: &str) -> (&str, Option<&str>) {
    address.split_once('.').map_or((address, None), |(table, index)| (table, Some(index)))
}

impl Table {
    pub(crate) fn open(store: Store, name: TableName, entry: TableEntry, pin: Arc<Pin>) -> Result<Self> {
        let mapping = Mapping::open(&pin.directory().join(DATA_FILE), entry.data.bytes)?;
        let batch = Layout::parse(&mapping)?.decode(&entry.layout_checksum)?;
        let columns = Columns::new(batch, mapping);
        let indexes = entry.indexes.iter().map(|index| Index::open(pin.directory(), index, &columns));
        let (indexes, index) = (indexes.collect::<Result<_>>()?, entry.index().map(|_| 0));
        Ok(Self {
            version: Arc::new(Version { store, name, entry, columns, indexes, pin }),
            index,
            search: Search::default(),
        })
    }

    pub(crate) fn store(&self) -> &Store {
        &self.version.store
    }

    pub fn name(&self) -> &TableName {
        &self.version.name
    }

    /// `TABLE`, or `TABLE.INDEX` if this looks through a named index.
    pub fn address(&self) -> String {
        let index = self.index.and_then(|index| self.entry().indexes[index].name.as_ref());
        index.map_or_else(|| self.name().to_string(), |index| format!("{}.{index}", self.name()))
    }

    pub fn entry(&self) -> &TableEntry {
        &self.version.entry
    }

    /// The Arrow IPC file.
    pub fn path(&self) -> PathBuf {
        self.version.pin.directory().join(DATA_FILE)
    }

    fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.version.indexes.iter().flat_map(Index::mappings).chain([&self.version.columns.mapping])
    }

    /// Each of its files.
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.mappings().map(Mapping::extent)
    }

    pub fn column_extent(&self, column: usize) -> Extent {
        self.version.columns.mapping.extent_of(&self.stored().column(column).to_data())
    }

    /// What a probe reads.
    pub fn index_extents(&self) -> Vec<Extent> {
        let Ok(index) = self.index() else { return Vec::new() };
        let confirmed = index.key_columns().iter().filter(|_| index.reads_keys());
        index.mappings().map(Mapping::extent).chain(confirmed.map(|&column| self.column_extent(column))).collect()
    }

    /// Few rows will be read, so each should fetch from disk no more than its own pages.
    pub fn expect_sparse_reads(&self) {
        self.extents().for_each(|extent| extent.expect_sparse_reads());
    }

    pub fn num_rows(&self) -> usize {
        self.stored().num_rows()
    }

    /// The types that [`Self::gather`] gives. They don't depend on the table's size, as the stored ones do.
    pub fn schema(&self) -> &SchemaRef {
        self.version.columns.schema()
    }

    /// The whole table, pointing into the mapping.
    pub fn stored(&self) -> &RecordBatch {
        self.version.columns.stored()
    }

    /// The position of every column.
    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.schema().fields().len()).collect()
    }

    pub fn column_position(&self, name: &str) -> Result<usize> {
        Ok(find_name("column", name, self.schema().fields().iter().map(|field| field.name().as_str()))?)
    }

    /// The same version through each of its indexes.
    pub fn through_each_index(&self) -> impl Iterator<Item = Self> {
        (0..self.version.indexes.len()).map(|index| Self { index: Some(index), ..self.clone() })
    }

    /// The same version through a named index or, for None, its own.
    pub fn through(&self, name: Option<&str>) -> Result<Self> {
        let own = self.entry().index().map(|_| 0);
        let names = self.entry().indexes.iter().filter_map(|index| Some(index.name.as_ref()?.as_str()));
        let named = name.map(|name| find_name("index", name, names)).transpose()?;
        Ok(Self { index: named.map(|position| position + usize::from(own.is_some())).or(own), ..self.clone() })
    }

    /// The same table, whose lookups search in this way.
    pub fn searching(&self, search: Search) -> Result<Self> {
        if search != Search::default() {
            self.index()?.check_search(&search)?;
        }
        Ok(Self { search, ..self.clone() })
    }

    pub fn search(&self) -> Search {
        self.search
    }

    fn index(&self) -> Result<&Index> {
        self.index.map(|index| &self.version.indexes[index]).ok_or_else(|| Error::NoKey(self.name().clone()))
    }

    pub fn definition(&self) -> Option<&IndexSpec> {
        self.index().ok().map(Index::definition)
    }

    /// A name for each value of a probe. Empty if the table has no index.
    pub fn probe_names(&self) -> Vec<String> {
        self.definition().map(IndexSpec::probe_names).unwrap_or_default()
    }

    /// The positions of the columns that must equal a probe.
    pub fn key_columns(&self) -> &[usize] {
        self.index().map_or(&[], Index::key_columns)
    }

    /// Those, and then the columns that are searched by order.
    pub fn indexed_columns(&self) -> &[usize] {
        self.index().map_or(&[], Index::columns)
    }

    /// A word on how the index finds a row.
    pub fn index_method(&self) -> &'static str {
        self.index().map_or("no", Index::method)
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.index().is_ok_and(Index::is_dense)
    }

    /// Whether the table has rows that the index's rule for duplicates keeps a lookup from.
    pub fn hides_rows(&self) -> bool {
        self.index.is_some_and(|index| self.entry().indexes[index].hides_rows)
    }

    /// Whether a probe can have many matches.
    pub fn has_many(&self) -> bool {
        self.index().is_ok_and(|index| index.members().is_some())
    }

    /// Whether this part of a probe is compared as text, so that its spelling matters.
    pub fn wants_text(&self, part: usize) -> bool {
        self.index().is_ok_and(|index| index.wants_text(part, self.schema()))
    }

    /// Checks that values of these types can be looked up, one for each part of a probe.
    pub fn check_probe(&self, types: &[&DataType]) -> Result<()> {
        if types.len() != self.index()?.parts() {
            return Err(Error::KeyParts { table: self.address(), key: self.probe_names(), found: types.len() });
        }
        self.index()?.check_probe(types, self.schema())
    }

    /// The row id of each probe, or null for a miss. `parts` has an array for each part of the key, and then one
    /// for the order. Of many matches, it is the first.
    ///
    /// A key is converted exactly to the index's type. One that does not fit, or is null in any part, misses.
    pub fn probe(&self, parts: &[ArrayRef]) -> Result<UInt32Array> {
        Ok(self.find(parts)?.rows)
    }

    /// Like [`Self::probe`], and also says which probes did not fit.
    pub fn find(&self, parts: &[ArrayRef]) -> Result<Found> {
        self.check_probe(&parts.iter().map(|part| part.data_type()).collect::<Vec<_>>())?;
        self.index()?.find(parts, &self.search, &self.version.columns)
    }

    /// Some row with each probe's key, whatever its order says. None if the index has only an order.
    pub fn probe_key(&self, parts: &[ArrayRef]) -> Result<Option<UInt32Array>> {
        self.check_probe(&parts.iter().map(|part| part.data_type()).collect::<Vec<_>>())?;
        Ok(self.index()?.find_key(parts, &self.version.columns)?.map(|found| found.rows))
    }

    /// All the matches that each of a probe's row ids stands for, in the table's order.
    pub fn matches<'a>(&'a self, rows: &'a UInt32Array) -> Result<Vec<&'a [u32]>> {
        let alone = |row: usize| &rows.values()[row..row + usize::from(rows.is_valid(row))];
        self.index()?.members().map_or_else(|| Ok((0..rows.len()).map(alone).collect()), |members| members.of(rows))
    }

    /// Each probe beside each of its matches, up to `max_pairs` at a time.
    ///
    /// # Panics
    /// Unless the table [`Self::has_many`].
    pub fn pairs(&self, rows: &UInt32Array, max_pairs: usize) -> Result<impl Iterator<Item = Pairs>> {
        self.index()?.members().expect("the table has many rows for a key").pairs(rows, max_pairs)
    }

    /// A column's values at these rows, with null for a null row id.
    ///
    /// Fails with [`Error::GatherTooLarge`] if several rows together pass [`MAX_GATHER_BYTES`].
    pub fn gather(&self, column: usize, rows: &UInt32Array) -> Result<ArrayRef> {
        self.version.columns.gather(column, rows)
    }

    pub(crate) fn gather_nulls(&self, column: usize, rows: &UInt32Array) -> Result<Option<NullBuffer>> {
        self.version.columns.gather_nulls(column, rows)
    }

    pub fn list_field(&self, column: usize) -> Field {
        let field = self.schema().field(column);
        Field::new(field.name(), DataType::new_list(field.data_type().clone(), true), true)
    }

    /// Like [`Self::gather`], with a list of all the matches for each row id.
    pub fn gather_lists(&self, column: usize, rows: &UInt32Array) -> Result<ArrayRef> {
        let (matches, field) = (self.matches(rows)?, self.schema().field(column));
        let items: usize = matches.iter().map(|run| run.len()).sum();
        if items > MAX_LIST_ITEMS && rows.len() > 1 {
            return Err(Error::GatherTooLarge { column: field.name().clone(), bytes: size_of::<u32>() * items });
        }
        let max_bytes = if rows.len() > 1 { MAX_GATHER_BYTES } else { i32::MAX as usize };
        let values = self.version.columns.gather_within(column, &matches.concat().into(), max_bytes)?;
        let item = Arc::new(Field::new_list_field(field.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(matches.iter().map(|run| run.len()));
        Ok(Arc::new(ListArray::try_new(item, offsets, values, rows.nulls().cloned())?))
    }

    /// One value, without building an array. None for a type that [`Scalar`] does not cover.
    pub fn value(&self, column: usize, row: u32) -> Result<Option<Scalar<'_>>> {
        self.version.columns.value(column, row as usize)
    }

    /// Like [`Self::gather`] for several columns, in as many batches as their size calls for.
    pub fn gather_batches(&self, columns: &[usize], rows: &UInt32Array) -> Result<Vec<RecordBatch>> {
        in_batches(&Arc::new(self.schema().project(columns)?), rows, &|part, rows| self.gather(columns[part], rows))
    }

    /// What a lookup answers: a row for each row id, which holds lists if the table [`Self::has_many`].
    pub fn answer(&self, columns: &[usize], rows: &UInt32Array) -> Result<Vec<RecordBatch>> {
        if !self.has_many() {
            return self.gather_batches(columns, rows);
        }
        let schema = Schema::new(columns.iter().map(|&column| self.list_field(column)).collect::<Vec<_>>());
        in_batches(&Arc::new(schema), rows, &|part, rows| self.gather_lists(columns[part], rows))
    }
}

fn in_batches(
    schema: &SchemaRef,
    rows: &UInt32Array,
    gather: &dyn Fn(usize, &UInt32Array) -> Result<ArrayRef>,
) -> Result<Vec<RecordBatch>> {
    match (0..schema.fields().len()).map(|column| gather(column, rows)).collect() {
        Err(Error::GatherTooLarge { .. }) if rows.len() > 1 => {
            let half = rows.len() / 2;
            let mut batches = in_batches(schema, &rows.slice(0, half), gather)?;
            batches.extend(in_batches(schema, &rows.slice(half, rows.len() - half), gather)?);
            Ok(batches)
        }
        arrays => {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            Ok(vec![RecordBatch::try_new_with_options(schema.clone(), arrays?, &options)?])
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.address(), self.entry().version)
    }
}
