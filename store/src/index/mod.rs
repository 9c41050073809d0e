//! Stored indexes. One is made of up to three parts, each a file, through which a probe passes in turn:
//!
//! 1. [`equality`] finds a row that has the probe's key.
//! 2. [`ordered`] finds, among the rows with that key, the one for a time, a value, an address or a prefix.
//! 3. [`members`] lists all the rows that tie with that one, for `duplicates = "all"`.

mod build;
mod equality;
mod members;
mod normalize;
mod ordered;
mod repeats;
mod scratch;

use std::path::Path;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use refmap_schemas::{IndexEntry, IndexKind, IndexSpec, Normalization, find_name};

pub(crate) use self::build::{Built, build_index, resolve_index};
use self::equality::KeyIndex;
pub(crate) use self::equality::Tuning;
use self::members::Members;
pub use self::members::Pairs;
pub use self::normalize::normalize;
use self::ordered::OrderIndex;
pub use self::ordered::Search;
use crate::convert::check_probe_type;
use crate::gather::Columns;
use crate::kernel::{decrement, map_each, pack_bits};
use crate::mapping::Mapping;
use crate::{Error, Result, plain_type};

/// Keys are packed and probed this many at a time, which keeps the working arrays in cache.
const BLOCK_ROWS: usize = 4096;

const KEY_FILE: &str = "index";
const ORDER_FILE: &str = "order";
const MEMBERS_FILE: &str = "members";

/// What a probe found.
pub struct Found {
    /// A row id for each probe, or null for a miss.
    pub rows: UInt32Array,
    /// The probes that have no null part, but are no value of the index's type. In ascending order.
    pub invalid: Vec<usize>,
}

pub(crate) struct Index {
    /// The key's columns, and then those of the order.
    columns: Vec<usize>,
    definition: IndexSpec,
    key: Option<KeyIndex>,
    order: Option<OrderIndex>,
    members: Option<Members>,
}

fn column_positions(definition: &IndexSpec, schema: &Schema) -> Result<Vec<usize>> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    definition.columns().map(|name| Ok(find_name("column", name, names())?)).collect()
}

impl Index {
    pub fn open(directory: &Path, entry: &IndexEntry, table: &Columns) -> Result<Self> {
        let map = |extension: &str| {
            let file = entry.files.iter().find(|(name, _)| name.ends_with(extension));
            file.map(|(name, file)| Mapping::open(&directory.join(name), file.bytes)).transpose()
        };
        let definition = entry.definition.clone();
        let index = Self {
            columns: column_positions(&definition, table.schema())?,
            key: map(KEY_FILE)?.map(|file| KeyIndex::open(file, table, &definition.normalize)).transpose()?,
            order: map(ORDER_FILE)?.map(|file| OrderIndex::open(file, table, &definition)).transpose()?,
            members: map(MEMBERS_FILE)?.map(|file| Members::open(file, table.stored().num_rows())).transpose()?,
            definition,
        };
        let is_whole = index.key.as_ref().map_or(&[][..], KeyIndex::columns) == index.key_columns()
            && index.order.is_some() == (index.definition.kind() != IndexKind::Equality)
            && !index.columns.is_empty();
        let mismatch = || table.mapping.damaged("its index is not the one that the manifest describes");
        if is_whole { Ok(index) } else { Err(mismatch()) }
    }

    pub fn definition(&self) -> &IndexSpec {
        &self.definition
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub fn key_columns(&self) -> &[usize] {
        &self.columns[..self.definition.key.len()]
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        let (key, order) = (self.key.iter().map(|key| &key.mapping), self.order.iter().map(|order| &order.mapping));
        key.chain(order).chain(self.members.iter().map(|members| &members.mapping))
    }

    /// Whether each hit is confirmed against the table's own key columns.
    pub fn reads_keys(&self) -> bool {
        self.key.as_ref().is_some_and(KeyIndex::is_fingerprinted)
    }

    pub fn method(&self) -> &'static str {
        match self.definition.kind() {
            IndexKind::Equality => self.key.as_ref().map_or("no", KeyIndex::kind),
            IndexKind::AsOf => "as-of",
            IndexKind::Range => "range",
            IndexKind::Cidr => "CIDR",
            IndexKind::Prefix => "prefix",
        }
    }

    pub fn is_dense(&self) -> bool {
        self.order.is_none() && self.key.as_ref().is_some_and(KeyIndex::is_direct)
    }

    /// The number of values in a probe.
    pub fn parts(&self) -> usize {
        self.definition.key.len() + usize::from(self.order.is_some())
    }

    pub fn wants_text(&self, part: usize, schema: &Schema) -> bool {
        match self.key_columns().get(part) {
            Some(&column) => schema.field(column).data_type() == &DataType::Utf8,
            None => self.order.as_ref().is_some_and(OrderIndex::wants_text),
        }
    }

    /// There is a type for each part.
    pub fn check_probe(&self, types: &[&DataType], schema: &Schema) -> Result<()> {
        let ignores_zeros = self.definition.normalize.contains(&Normalization::Zeros);
        for (probe, &column) in types.iter().zip(self.key_columns()) {
            let key = schema.field(column);
            if !(ignores_zeros && plain_type(probe).is_integer() && key.data_type() == &DataType::Utf8) {
                check_probe_type(probe, key)?;
            }
        }
        self.order.iter().try_for_each(|order| order.check_probe(types[types.len() - 1]))
    }

    pub fn check_search(&self, search: &Search) -> Result<()> {
        match &self.order {
            Some(order) if self.definition.kind() == IndexKind::AsOf => order.check_search(search),
            _ if search.asof == Default::default() => Ok(()),
            _ => Err(Error::Setting("`direction` and `within` need a table with `asof`".into())),
        }
    }

    pub fn find(&self, parts: &[ArrayRef], search: &Search, table: &Columns) -> Result<Found> {
        if parts.iter().any(|part| part.len() != parts[0].len()) {
            return Err(ArrowError::InvalidArgumentError("the parts of a key differ in length".into()).into());
        }
        let keyed = self.find_key(parts, table)?;
        let Some(order) = &self.order else { return Ok(keyed.expect("an index has a key or an order")) };
        let mut found = order.find(&parts[parts.len() - 1], keyed.as_ref().map(|keyed| &keyed.rows), search)?;
        if let Some(keyed) = keyed.filter(|keyed| !keyed.invalid.is_empty() || !found.invalid.is_empty()) {
            let nulls = null_in_any(parts);
            found.invalid.extend(keyed.invalid);
            found.invalid.retain(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            found.invalid.sort_unstable();
            found.invalid.dedup();
        }
        Ok(found)
    }

    /// Some row with each probe's key, whatever its last part is. None if the index has no key.
    pub fn find_key(&self, parts: &[ArrayRef], table: &Columns) -> Result<Option<Found>> {
        self.key.as_ref().map(|key| key.probe(&parts[..self.definition.key.len()], table)).transpose()
    }

    pub fn members(&self) -> Option<&Members> {
        self.members.as_ref()
    }
}

/// Null where any part is.
pub fn null_in_any(parts: &[ArrayRef]) -> Option<NullBuffer> {
    parts.iter().fold(None, |nulls, part| NullBuffer::union(nulls.as_ref(), part.logical_nulls().as_ref()))
}

/// The rows that a conversion made null.
fn newly_null(before: Option<&NullBuffer>, after: Option<&NullBuffer>) -> Vec<usize> {
    match after.filter(|after| after.null_count() > before.map_or(0, NullBuffer::null_count)) {
        Some(after) => (!after.inner()).set_indices().filter(|&row| before.is_none_or(|b| b.is_valid(row))).collect(),
        None => Vec::new(),
    }
}

/// Index files hold a row id plus one, so that zero means none.
pub(crate) fn to_row_ids(mut occupants: Vec<u32>, table_rows: u64, file: &Mapping) -> Result<UInt32Array> {
    let hits = NullBuffer::new(pack_bits(&map_each(occupants.iter(), |&occupant| occupant != 0)));
    if decrement(&mut occupants) > table_rows as u32 {
        return Err(file.damaged("it names a row past the end of the table"));
    }
    Ok(UInt32Array::new(occupants.into(), (hits.null_count() > 0).then_some(hits)))
}
