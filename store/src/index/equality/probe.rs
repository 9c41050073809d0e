//! Keys to row ids.

use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use refmap_schemas::Normalization;

use super::header::{Addressing, HEADER_BYTES, Header};
use super::key::{Keys, Packed};
use super::{BLOCK_ROWS, bucket_slots, holds, occupant, with_words};
use crate::Result;
use crate::convert::convert_probe;
use crate::gather::{BULK_ROWS, Columns};
use crate::index::{Found, newly_null, normalize, null_in_any, to_row_ids};
use crate::kernel::{map_each, map_prefetched, pack_bits, prefetch, vectorized, with_prefetch};
use crate::mapping::Mapping;

pub(in crate::index) struct KeyIndex {
    header: Header,
    rules: Vec<Normalization>,
    pub mapping: Mapping,
}

impl KeyIndex {
    pub fn open(mapping: Mapping, table: &Columns, rules: &[Normalization]) -> Result<Self> {
        let header = Header::parse(mapping.bytes()).map_err(|problem| mapping.damaged(problem))?;
        let stored = table.stored();
        if header.table_rows != stored.num_rows() as u64 || header.columns.iter().any(|&c| c >= stored.num_columns()) {
            return Err(mapping.damaged("it belongs to another table"));
        }
        Ok(Self { header, rules: rules.into(), mapping })
    }

    pub fn columns(&self) -> &[usize] {
        &self.header.columns
    }

    pub fn is_fingerprinted(&self) -> bool {
        self.header.encoding.fingerprint_bits.is_some()
    }

    pub fn is_direct(&self) -> bool {
        self.header.addressing == Addressing::Direct
    }

    pub fn kind(&self) -> &'static str {
        match (self.header.addressing, self.header.encoding.fingerprint_bits) {
            (Addressing::Direct, _) => "dense",
            (Addressing::Hashed, None) => "hash",
            (Addressing::Hashed, Some(_)) => "fingerprint",
        }
    }

    pub fn probe(&self, parts: &[ArrayRef], table: &Columns) -> Result<Found> {
        let rows = parts[0].len();
        if let [part] = parts
            && let Some(dictionary) = part.as_any_dictionary_opt()
            && dictionary.values().len() < rows
        {
            let found = self.probe(std::slice::from_ref(dictionary.values()), table)?;
            let is_invalid = |(_, key): &(usize, usize)| found.invalid.binary_search(key).is_ok();
            let keys = if found.invalid.is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            let invalid = keys
                .into_iter()
                .enumerate()
                .filter(is_invalid)
                .map(|(row, _)| row)
                .filter(|&row| part.is_valid(row))
                .collect();
            return Ok(Found { rows: take(&found.rows, dictionary.keys(), None)?.as_primitive().clone(), invalid });
        }
        if rows >= BULK_ROWS {
            self.mapping.expect_bulk_reads();
        }
        // Row ids plus one, as the slots hold them.
        let (mut found, mut invalid) = (vec![0; rows], Vec::new());
        for (start, found) in (0..).step_by(BLOCK_ROWS).zip(found.chunks_mut(BLOCK_ROWS)) {
            let convert = |(part, &column): (&ArrayRef, &usize)| {
                let key_type = table.schema().field(column).data_type();
                normalize(&convert_probe(&part.slice(start, found.len()), key_type)?, &self.rules)
            };
            let keys = Keys::new(&parts.iter().zip(self.columns()).map(convert).collect::<Result<Vec<_>>>()?);
            if keys.nulls.is_some() {
                let given = null_in_any(&parts.iter().map(|part| part.slice(start, found.len())).collect::<Vec<_>>());
                invalid.extend(newly_null(given.as_ref(), keys.nulls.as_ref()).into_iter().map(|row| start + row));
            }
            with_words!(self.header.encoding.words(), self.probe_block(&keys, table, found))?;
        }
        Ok(Found { rows: self.row_ids(found)?, invalid })
    }

    fn row_ids(&self, occupants: Vec<u32>) -> Result<UInt32Array> {
        to_row_ids(occupants, self.header.table_rows, &self.mapping)
    }

    fn probe_block<const WORDS: usize>(&self, keys: &Keys, table: &Columns, found: &mut [u32]) -> Result<()> {
        let slots = &self.mapping.bytes()[HEADER_BYTES..];
        if self.is_direct() {
            let slots: &[u32] = bytemuck::cast_slice(slots);
            let read = move |position: usize| slots.get(position).copied().unwrap_or(0);
            let positions = self.header.encoding.direct_positions(keys);
            found.copy_from_slice(&map_prefetched(&positions, slots, read));
            return Ok(());
        }
        let Packed { keys: packed, is_possible } = self.header.encoding.pack::<WORDS>(keys);
        let (slots, _) = bytemuck::cast_slice::<u8, u64>(slots).as_chunks::<WORDS>();
        // Past the last bucket counts as empty. A mask, because a branch here would be hard to predict.
        let home = |(key, &is_possible)| self.header.home_bucket(key) as u32 | u32::from(is_possible).wrapping_sub(1);
        let homes: Vec<u32> = map_each(packed.iter().zip(&is_possible), home);
        search(slots, &packed, &homes, found);
        if !self.is_fingerprinted() {
            return Ok(());
        }

        let stored = self.stored_keys(found, table)?;
        for (row, found) in
            found.iter_mut().enumerate().filter(|(row, found)| **found != 0 && !keys.equals(*row, &stored, *row))
        {
            // Two keys share a fingerprint, which is rare enough to settle one slot at a time.
            *found = 0;
            let run = slots[homes[row] as usize * bucket_slots(WORDS)..].iter().take_while(|slot| occupant(slot) != 0);
            for candidate in run.filter(|slot| holds(slot, &packed[row])).map(occupant) {
                if keys.equals(row, &self.stored_keys(&[candidate], table)?, 0) {
                    *found = candidate;
                }
            }
        }
        Ok(())
    }

    fn stored_keys(&self, occupants: &[u32], table: &Columns) -> Result<Keys> {
        let rows = self.row_ids(occupants.into())?;
        let gather = |&column: &usize| normalize(&table.gather_within(column, &rows, i32::MAX as usize)?, &self.rules);
        Ok(Keys::new(&self.columns().iter().map(gather).collect::<Result<Vec<_>>>()?))
    }
}

/// Looks for each key in its bucket, and then for those whose bucket was full in the next one, and so on.
///
/// Rounds, and not a loop for each key, leave no branch to mispredict and no read that was not prefetched.
fn search<const WORDS: usize>(slots: &[[u64; WORDS]], keys: &[[u64; WORDS]], homes: &[u32], found: &mut [u32]) {
    let goes_on = search_round(slots, keys, homes, found);
    let mut rows: Vec<usize> = goes_on.set_indices().collect();
    let mut distance = 0;
    while !rows.is_empty() {
        distance += 1;
        let (keys, buckets): (Vec<_>, Vec<_>) = rows.iter().map(|&row| (keys[row], homes[row] + distance)).unzip();
        let mut later = vec![0; rows.len()];
        let goes_on = search_round(slots, &keys, &buckets, &mut later);
        rows.iter().zip(later).for_each(|(&row, occupant)| found[row] = occupant);
        rows = goes_on.set_indices().map(|turn| rows[turn]).collect();
    }
}

vectorized! {
    /// Returns which keys were not found in a bucket that is full.
    fn search_round<const WORDS: usize>(
        slots: &[[u64; WORDS]],
        keys: &[[u64; WORDS]],
        buckets: &[u32],
        found: &mut [u32],
    ) -> BooleanBuffer {
        let (size, words) = (bucket_slots(WORDS), slots.as_flattened());
        let hint = |&bucket: &u32| {
            prefetch(words, bucket as usize * size * WORDS);
            if !WORDS.is_power_of_two() {
                prefetch(words, (bucket as usize + 1) * size * WORDS - 1);
            }
        };
        let (empty, mut goes_on) = ([[0; WORDS]; 4], vec![false; buckets.len()]);
        with_prefetch(buckets, slots, hint, #[inline(always)] |burst| {
            let results = found[burst.clone()].iter_mut().zip(&mut goes_on[burst.clone()]);
            for ((&bucket, key), (found, goes_on)) in buckets[burst.clone()].iter().zip(&keys[burst]).zip(results) {
                let bucket = slots.get(bucket as usize * size..(bucket as usize + 1) * size).unwrap_or(&empty[..size]);
                // Empty slots come last, and hold the zero key, so the first match must win.
                let mut hit = 0;
                for slot in bucket.iter().rev() {
                    hit = select_unpredictable(holds(slot, key), occupant(slot), hit);
                }
                (*found, *goes_on) = (hit, (hit == 0) & (occupant(&bucket[size - 1]) != 0));
            }
        });
        pack_bits(&goes_on)
    }
}
