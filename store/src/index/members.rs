//! One-to-many: from the row that an index finds, to all the rows that tie with it.

use std::path::Path;

use arrow::array::{Array, UInt32Array};
use arrow::buffer::NullBuffer;
use refmap_schemas::FileEntry;

use super::scratch::Scratch;
use crate::Result;
use crate::disk::BlockWriter;
use crate::kernel::{map_prefetched, pack_bits, prefetch};
use crate::mapping::Mapping;

/// Runs are copied this many rows at a time, so that most need no branch on their length.
const LANES: usize = 8;

/// Some probes, each repeated for each of its matches. A miss appears once.
pub struct Pairs {
    /// The position of each probe.
    pub probes: UInt32Array,
    /// The row id of each match, or null.
    pub rows: UInt32Array,
}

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

    fn starts_and_members(&self) -> (&[u32], &[u32]) {
        bytemuck::cast_slice(self.mapping.bytes()).split_at(self.table_rows + 1)
    }

    /// Where the members of each found row start and end. A miss has none.
    fn runs(&self, found: &UInt32Array) -> Result<Vec<[u32; 2]>> {
        let (starts, members) = self.starts_and_members();
        let run = |row: usize| {
            let run = starts.get(row..).and_then(<[u32]>::first_chunk).copied().unwrap_or_default();
            prefetch(members, run[0] as usize);
            run
        };
        let mut runs = map_prefetched(found.values(), starts, run);
        if let Some(nulls) = found.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| runs[row] = [0; 2]);
        }
        let is_damaged = |so_far, &[start, end]: &[u32; 2]| so_far | (start > end) | (end > members.len() as u32);
        match runs.iter().fold(false, is_damaged) {
            true => Err(self.mapping.damaged("it lists rows past its end")),
            false => Ok(runs),
        }
    }

    /// The rows that each found row stands for, in the table's order.
    pub fn of(&self, found: &UInt32Array) -> Result<Vec<&[u32]>> {
        let (_, members) = self.starts_and_members();
        Ok(self.runs(found)?.into_iter().map(|[start, end]| &members[start as usize..end as usize]).collect())
    }

    /// The same rows, beside their probes, up to `max_pairs` at a time.
    pub fn pairs(&self, found: &UInt32Array, max_pairs: usize) -> Result<impl Iterator<Item = Pairs>> {
        let ((_, members), mut runs, mut next_probe) = (self.starts_and_members(), self.runs(found)?, 0);
        let mut left: usize = runs.iter().map(|[start, end]| (end - start).max(1) as usize).sum();
        Ok(std::iter::from_fn(move || {
            let count = Some(left.min(max_pairs)).filter(|&count| count > 0)?;
            let (mut probes, mut rows, mut is_hit) =
                (vec![0; count + LANES], vec![0; count + LANES], vec![true; count]);
            let (mut filled, mut probe) = (0, next_probe);
            while filled < count {
                let [start, end] = runs[probe];
                let (run, length) = (&members[start as usize..], (end - start) as usize);
                match run.first_chunk::<LANES>() {
                    Some(lanes) => rows[filled..][..LANES].copy_from_slice(lanes),
                    None => run.iter().zip(&mut rows[filled..]).for_each(|(member, row)| *row = *member),
                }
                probes[filled..][..LANES].fill(probe as u32);
                is_hit[filled] = length > 0;
                let room = LANES.min(count - filled);
                if length > room {
                    runs[probe][0] += room as u32;
                    filled += room;
                } else {
                    (filled, probe) = (filled + length.max(1), probe + 1);
                }
            }
            (left, next_probe) = (left - count, probe);
            probes.truncate(count);
            rows.truncate(count);
            let hits = Some(NullBuffer::new(pack_bits(&is_hit))).filter(|hits| hits.null_count() > 0);
            Some(Pairs { probes: probes.into(), rows: UInt32Array::new(rows.into(), hits) })
        }))
    }
}
