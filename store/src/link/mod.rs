//! Links: a lookup whose key comes from another table's row, answered once for every row and kept in a file.
//!
//! A link is a cache. It gives what the gather and the probe would give, and does just those until it is built.

mod files;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::NullBuffer;

use self::files::{LinkName, entries};
use crate::gather::{BULK_ROWS, within_bounds};
use crate::index::to_row_ids;
use crate::kernel::{greatest, map_prefetched};
use crate::mapping::Mapping;
use crate::{Extent, Found, Result, Table};

/// Fewer lookups than this are over too soon to be worth a file.
const MIN_LOOKUPS: u64 = 1 << 20;
const BUILD_ROWS: usize = 8192;

/// The entry of a row whose key is no value of the index's type. Others are a row id plus one, or zero.
const INVALID: u32 = u32::MAX;

/// Columns of a table that hold the parts of a probe.
#[derive(Clone)]
pub struct ForeignKey {
    pub table: Arc<Table>,
    pub columns: Vec<usize>,
}

impl ForeignKey {
    pub fn gather(&self, rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
        self.columns.iter().map(|&column| self.table.gather(column, rows)).collect()
    }

    /// Null where any part would be. It reads no values.
    pub fn nulls(&self, rows: &UInt32Array) -> Result<Option<NullBuffer>> {
        self.columns.iter().try_fold(None, |nulls, &column| {
            Ok(NullBuffer::union(nulls.as_ref(), self.table.gather_nulls(column, rows)?.as_ref()))
        })
    }
}

pub struct Link {
    key: ForeignKey,
    target: Arc<Table>,
    name: LinkName,
    file: OnceLock<Mapping>,
    /// Those made without the file.
    lookups: AtomicU64,
}

impl Link {
    /// None if a link would save nothing, as a dense index is already an array of row ids.
    pub fn new(key: ForeignKey, target: Arc<Table>) -> Option<Self> {
        if target.is_dense() {
            return None;
        }
        let name = LinkName::new(&key, &target);
        let file = key.table.store().open_link(&name, key.table.num_rows()).map_or_else(OnceLock::new, OnceLock::from);
        Some(Self { key, target, name, file, lookups: AtomicU64::new(0) })
    }

    /// What following it reads, as things stand.
    pub fn extents(&self) -> Vec<Extent> {
        let columns = self.key.columns.iter().map(|&column| self.key.table.column_extent(column));
        self.file.get().map_or_else(|| columns.chain(self.target.index_extents()).collect(), |file| vec![file.extent()])
    }

    /// What the target finds for the key of each of these rows.
    pub fn follow(&self, rows: &UInt32Array) -> Result<Found> {
        let Some(file) = self.file.get().or_else(|| self.build_if_due(rows.len() as u64)) else {
            return self.look_up(rows);
        };
        if rows.len() >= BULK_ROWS {
            file.expect_bulk_reads();
        }
        let entries = entries(file);
        let rows = within_bounds(rows, entries.len())?;
        let mut found = map_prefetched(rows.values(), entries, move |row| entries[row]);
        if let Some(nulls) = rows.nulls() {
            (!nulls.inner()).set_indices().for_each(|position| found[position] = 0);
        }
        let mut invalid = Vec::new();
        if greatest(&found) == INVALID {
            invalid.extend((0..found.len()).filter(|&position| found[position] == INVALID));
            invalid.iter().for_each(|&position| found[position] = 0);
        }
        Ok(Found { rows: to_row_ids(found, self.target.num_rows() as u64, file)?, invalid })
    }

    fn look_up(&self, rows: &UInt32Array) -> Result<Found> {
        self.target.find(&self.key.gather(rows)?)
    }

    /// Building costs a lookup for each row, so it waits until that many have been made. It never more than doubles
    /// the work, and only the caller that crosses the line waits for it.
    fn build_if_due(&self, lookups: u64) -> Option<&Mapping> {
        let (store, rows) = (self.key.table.store(), self.key.table.num_rows());
        let (before, period) = (self.lookups.fetch_add(lookups, Ordering::Relaxed), MIN_LOOKUPS.max(rows as u64));
        if rows == 0 || before / period == (before + lookups) / period {
            return None;
        }
        let blocks = (0..rows).step_by(BUILD_ROWS).map(|start| {
            let found = self.look_up(&(start as u32..rows.min(start + BUILD_ROWS) as u32).collect())?;
            let mut entries: Vec<u32> = found.rows.iter().map(|row| row.map_or(0, |row| row + 1)).collect();
            found.invalid.iter().for_each(|&position| entries[position] = INVALID);
            Ok(entries)
        });
        // A store that is read-only or full only leaves lookups as they were.
        let _ = store.write_link(&self.name, rows, blocks);
        store.open_link(&self.name, rows).map(|file| self.file.get_or_init(|| file))
    }
}
