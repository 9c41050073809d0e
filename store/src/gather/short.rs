//! Gathers from a small column of short text. It is validated once, so that each value is then only copied.
#![allow(unsafe_code)]

use arrow::array::{Array, StringArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};

use super::{BULK_ROWS, MAX_GATHER_BYTES};
use crate::kernel::{copy_block, greatest, sweep};

/// A larger column would not stay in cache, and needs prefetching.
const MAX_BYTES: usize = 1 << 20;

/// In less text than this, values often lie too near the end for a whole block. A padded copy has room.
const PADDED_BYTES: usize = 16 << 10;

pub struct ShortText {
    offsets: OffsetBuffer<i32>,
    data: Buffer,
    longest: usize,
}

impl ShortText {
    /// Every value is copied as one block of 16, 32 or this many bytes.
    const MAX_LENGTH: usize = 48;

    /// None unless the column is small and valid, and all its values are short.
    pub fn new(column: &StringArray) -> Option<Self> {
        let (offsets, data) = (column.offsets().clone(), column.values().clone());
        if size_of_val(&offsets[..]) + data.len() > MAX_BYTES || column.to_data().validate_full().is_err() {
            return None;
        }
        let longest = offsets.lengths().max().filter(|&longest| longest <= Self::MAX_LENGTH)?;
        let data = if data.len() < PADDED_BYTES { [&data[..], &[0; Self::MAX_LENGTH]].concat().into() } else { data };
        Some(Self { offsets, data, longest })
    }

    /// Whether this many rows repay validating a column, and cannot come to too much text.
    pub fn can_gather(rows: usize) -> bool {
        (BULK_ROWS..MAX_GATHER_BYTES / Self::MAX_LENGTH).contains(&rows)
    }

    /// The value of each id, or null where `nulls` says.
    ///
    /// # Panics
    /// If an id is past the end of the column, or the result could pass 2 GiB.
    pub fn gather(&self, ids: &[u32], nulls: Option<NullBuffer>) -> StringArray {
        assert!((greatest(ids) as usize) < self.offsets.len() - 1 && ids.len() * self.longest <= i32::MAX as usize);
        let valid = nulls.clone().unwrap_or_else(|| NullBuffer::new_valid(ids.len()));
        assert_eq!(valid.len(), ids.len());
        sweep(&self.offsets[..], ids.len());
        sweep(&self.data[..], ids.len());
        // SAFETY: the ids were just checked, and no value is longer than its block. The offsets that come back
        // rise from zero to the length of the text, which fits an i32 and is made of whole values of valid text.
        unsafe {
            let (ends, text) = match self.longest {
                ..=16 => self.copy::<16>(ids, &valid),
                17..=32 => self.copy::<32>(ids, &valid),
                _ => self.copy::<{ Self::MAX_LENGTH }>(ids, &valid),
            };
            StringArray::new_unchecked(OffsetBuffer::new_unchecked(ends.into()), text.into(), nulls)
        }
    }

    /// # Safety
    /// Each id must be a row of the column, `valid` must be as long as `ids`, and no value may be longer than `BLOCK`.
    #[inline(never)]
    unsafe fn copy<const BLOCK: usize>(&self, ids: &[u32], valid: &NullBuffer) -> (Vec<i32>, Vec<u8>) {
        let (offsets, data) = (&self.offsets[..], &self.data[..]);
        let (mut ends, mut text) =
            (Vec::<i32>::with_capacity(ids.len() + 1), Vec::<u8>::with_capacity(ids.len() * self.longest + BLOCK));
        ends.push(0);
        let (to, mut end, mut position) = (text.as_mut_ptr(), ends.as_mut_ptr(), 0);
        for (ids, mut word) in ids.chunks(64).zip(valid.inner().bit_chunks().iter_padded()) {
            for &id in ids {
                // SAFETY: validation put each value within `data`, and a whole block is read only where that has
                // room for it. `position` grows by at most `longest` a row, so `text` has room for one more block.
                unsafe {
                    let (start, stop) = (
                        *offsets.get_unchecked(id as usize) as usize,
                        *offsets.get_unchecked(id as usize + 1) as usize,
                    );
                    match data.get(start..start + BLOCK) {
                        Some(block) => copy_block::<BLOCK>(block.as_ptr(), to.add(position)),
                        None => data.as_ptr().add(start).copy_to_nonoverlapping(to.add(position), stop - start),
                    }
                    position += (stop - start) * (word & 1) as usize;
                    end = end.add(1);
                    end.write(position as i32);
                }
                word >>= 1;
            }
        }
        // SAFETY: the loop wrote every byte up to `position`, and the end of every row.
        unsafe {
            text.set_len(position);
            ends.set_len(ids.len() + 1);
        }
        if text.capacity() > 2 * position + BLOCK {
            text.shrink_to_fit();
        }
        (ends, text)
    }
}
