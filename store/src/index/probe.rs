//! Keys to row ids.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::error::ArrowError;

use super::header::{Addressing, HEADER_BYTES, Header};
use super::key::{Keys, Packed};
use super::{BLOCK_ROWS, holds, occupant, with_words};
use crate::Result;
use crate::convert::convert_probe;
use crate::gather::{BULK_ROWS, Columns};
use crate::mapping::{CACHED_BYTES, Mapping, PREFETCH_DISTANCE, prefetch};

pub(crate) struct Index {
    header: Header,
    mapping: Mapping,
}

impl Index {
    pub fn open(mapping: Mapping, table: &Columns) -> Result<Self> {
        let header = Header::parse(mapping.bytes()).map_err(|problem| mapping.damaged(problem))?;
        let stored = table.stored();
        if header.table_rows != stored.num_rows() as u64 || header.columns.iter().any(|&c| c >= stored.num_columns()) {
            return Err(mapping.damaged("it belongs to another table"));
        }
        Ok(Self { header, mapping })
    }

    pub fn columns(&self) -> &[usize] {
        &self.header.columns
    }

    pub fn kind(&self) -> &'static str {
        match (self.header.addressing, self.header.encoding.fingerprint_bits) {
            (Addressing::Direct, _) => "dense",
            (Addressing::Hashed, None) => "hash",
            (Addressing::Hashed, Some(_)) => "fingerprint",
        }
    }

    pub fn probe(&self, parts: &[ArrayRef], table: &Columns) -> Result<UInt32Array> {
        let rows = parts[0].len();
        if parts.iter().any(|part| part.len() != rows) {
            return Err(ArrowError::InvalidArgumentError("the parts of a key differ in length".into()).into());
        }
        if let [part] = parts
            && let Some(dictionary) = part.as_any_dictionary_opt()
            && dictionary.values().len() < rows
        {
            let found = self.probe(std::slice::from_ref(dictionary.values()), table)?;
            return Ok(take(&found, dictionary.keys(), None)?.as_primitive().clone());
        }
        if rows >= BULK_ROWS {
            self.mapping.expect_bulk_reads();
        }
        // Row ids plus one, as the slots hold them.
        let mut found = vec![0; rows];
        for (block, found) in found.chunks_mut(BLOCK_ROWS).enumerate() {
            let convert = |(part, &column): (&ArrayRef, &usize)| {
                convert_probe(&part.slice(block * BLOCK_ROWS, found.len()), table.schema().field(column).data_type())
            };
            let keys = Keys::new(&parts.iter().zip(self.columns()).map(convert).collect::<Result<Vec<_>>>()?);
            with_words!(self.header.encoding.words(), self.probe_block(&keys, table, found))?;
        }
        self.row_ids(found)
    }

    fn row_ids(&self, mut found: Vec<u32>) -> Result<UInt32Array> {
        let table_rows = self.header.table_rows as u32;
        if found.iter().fold(false, |outside, &occupant| outside | (occupant > table_rows)) {
            return Err(self.mapping.damaged("it names a row past the end of the table"));
        }
        let hits = NullBuffer::new(BooleanBuffer::collect_bool(found.len(), |row| found[row] != 0));
        found.iter_mut().for_each(|occupant| *occupant = occupant.saturating_sub(1));
        Ok(UInt32Array::new(found.into(), (hits.null_count() > 0).then_some(hits)))
    }

    fn probe_block<const WORDS: usize>(&self, keys: &Keys, table: &Columns, found: &mut [u32]) -> Result<()> {
        let packed = self.header.encoding.pack::<WORDS>(keys);
        let slots = &self.mapping.bytes()[HEADER_BYTES..];
        if self.header.addressing == Addressing::Direct {
            read_direct(bytemuck::cast_slice(slots), &packed, found);
            return Ok(());
        }
        let (slots, _) = bytemuck::cast_slice::<u8, u64>(slots).as_chunks::<WORDS>();
        let mut positions: Vec<usize> = packed.keys.iter().map(|key| self.header.home(key)).collect();
        let mut pending = vec![0; keys.rows];
        let mut count = 0;
        for (row, &is_possible) in packed.is_possible.iter().enumerate() {
            pending[count] = row as u32;
            count += usize::from(is_possible);
        }
        pending.truncate(count);
        while !pending.is_empty() {
            let unconfirmed = self.header.encoding.fingerprint_bits.map(|_| pending.clone());
            search(slots, &packed.keys, &mut positions, &mut pending, found);
            if let Some(unconfirmed) = unconfirmed {
                pending = self.false_hits(unconfirmed, keys, found, table)?;
            }
        }
        Ok(())
    }

    /// The rows whose fingerprint matched that of another key. Their search must go on.
    fn false_hits(&self, mut rows: Vec<u32>, keys: &Keys, found: &[u32], table: &Columns) -> Result<Vec<u32>> {
        rows.retain(|&row| found[row as usize] != 0);
        let ids = self.row_ids(rows.iter().map(|&row| found[row as usize]).collect())?;
        let gather = |&column: &usize| table.gather_within(column, &ids, i32::MAX as usize);
        let stored = Keys::new(&self.columns().iter().map(gather).collect::<Result<Vec<_>>>()?);
        let is_false = |&(hit, row): &(usize, u32)| !keys.equals(row as usize, &stored, hit);
        Ok(rows.into_iter().enumerate().filter(is_false).map(|(_, row)| row).collect())
    }
}

fn read_direct<const WORDS: usize>(slots: &[u32], packed: &Packed<WORDS>, found: &mut [u32]) {
    let ahead = if size_of_val(slots) > CACHED_BYTES { PREFETCH_DISTANCE } else { BLOCK_ROWS };
    for (row, (found, (key, &is_possible))) in
        found.iter_mut().zip(packed.keys.iter().zip(&packed.is_possible)).enumerate()
    {
        if let Some(later) = packed.keys.get(row + ahead) {
            prefetch(slots, later[0] as usize);
        }
        *found = slots.get(key[0] as usize).map_or(0, |&occupant| occupant * u32::from(is_possible));
    }
}

/// Advances every pending row by one slot a round, until each meets its key or an empty slot.
///
/// Rounds, and not a loop for each key, leave no branch to mispredict and no read that was not prefetched.
fn search<const WORDS: usize>(
    slots: &[[u64; WORDS]],
    keys: &[[u64; WORDS]],
    positions: &mut [usize],
    pending: &mut Vec<u32>,
    found: &mut [u32],
) {
    let ahead = if size_of_val(slots) > CACHED_BYTES { PREFETCH_DISTANCE } else { BLOCK_ROWS };
    let words = slots.as_flattened();
    let hint = |position: usize| {
        prefetch(words, position * WORDS);
        if !WORDS.is_power_of_two() {
            prefetch(words, position * WORDS + WORDS - 1);
        }
    };
    while !pending.is_empty() {
        if ahead < BLOCK_ROWS {
            pending.iter().take(ahead).for_each(|&row| hint(positions[row as usize]));
        }
        let mut remaining = 0;
        for turn in 0..pending.len() {
            if let Some(&later) = pending.get(turn + ahead) {
                hint(positions[later as usize]);
            }
            let row = pending[turn] as usize;
            let slot = slots.get(positions[row]).unwrap_or(&[0; WORDS]);
            let is_hit = holds(slot, &keys[row]);
            found[row] = occupant(slot) * u32::from(is_hit);
            positions[row] += 1;
            pending[remaining] = row as u32;
            remaining += usize::from(!is_hit & (occupant(slot) != 0));
        }
        pending.truncate(remaining);
    }
}
