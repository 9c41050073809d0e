//! One-to-many: from the row that an index finds, to all the rows that tie with it.

use std::path::Path;

use arrow::array::{Array, UInt32Array};
use refmap_schemas::FileEntry;

use super::scratch::Scratch;
use crate::Result;
use crate::gather::map_prefetched;
use crate::mapping::{Mapping, prefetch};
use crate::write::BlockWriter;

pub(crate) struct Members {
    pub mapping: Mapping,
    table_rows: usize,
}

/// With no leaders, each row stands alone.
pub(super) fn write_members(
    directory: &Path,
    path: &Path,
    rows: usize,
    leaders: Option<&[u32]>,
) -> Result<(FileEntry, fs_err::File)> {
    let leader = |row: usize| leaders.map_or(row, |leaders| leaders[row] as usize);
    // A counting sort. Each run is filled from its end, which leaves its start behind.
    let (mut starts, mut members) = (Scratch::<u32>::zeroed(directory, rows + 1)?, Scratch::zeroed(directory, rows)?);
    (0..rows).for_each(|row| starts[leader(row)] += 1);
    (1..=rows).for_each(|row| starts[row] += starts[row - 1]);
    for row in (0..rows).rev() {
        starts[leader(row)] -= 1;
        members[starts[leader(row)] as usize] = row as u32;
    }
    let mut file = BlockWriter::create(path)?;
    file.write(bytemuck::cast_slice(&starts))?;
    file.write(bytemuck::cast_slice(&members))?;
    file.finish()
}

impl Members {
    pub fn open(mapping: Mapping, table_rows: usize) -> Result<Self> {
        if mapping.bytes().len() != size_of::<u32>() * (2 * table_rows + 1) {
            return Err(mapping.damaged("it belongs to another table"));
        }
        Ok(Self { mapping, table_rows })
    }

    /// The rows that each found row stands for, in the table's order. A miss has none.
    pub fn of(&self, found: &UInt32Array) -> Result<Vec<&[u32]>> {
        let (starts, members) = bytemuck::cast_slice::<u8, u32>(self.mapping.bytes()).split_at(self.table_rows + 1);
        let mut is_damaged = false;
        let run = |row: usize| {
            let run = starts.get(row..row + 2).and_then(|ends| members.get(ends[0] as usize..ends[1] as usize));
            is_damaged |= run.is_none() && row < self.table_rows;
            prefetch(run.unwrap_or_default(), 0);
            run.unwrap_or_default()
        };
        let mut runs = map_prefetched(found.values(), size_of_val(starts), |row| prefetch(starts, row), run);
        if let Some(nulls) = found.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| runs[row] = &[]);
        }
        if is_damaged { Err(self.mapping.damaged("it lists rows past its end")) } else { Ok(runs) }
    }
}
