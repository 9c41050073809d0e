//! Gathers text and bytes. Their offsets are unvalidated, so each is checked as it is used.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::ArrowNativeType;

use crate::Result;
use crate::kernel::{copy_block, map_prefetched, prefetch, vectorized, with_prefetch};

pub(super) enum BytesProblem {
    TooLarge(usize),
    Invalid,
}

pub(super) struct BytesRequest<'a> {
    pub ids: &'a [u32],
    pub nulls: Option<NullBuffer>,
    pub max_bytes: usize,
    pub is_text: bool,
}

impl BytesRequest<'_> {
    pub fn gather<T: arrow::datatypes::ByteArrayType>(
        self,
        source: &arrow::array::GenericByteArray<T>,
    ) -> Result<ArrayRef, BytesProblem> {
        let (offsets, data) = (source.value_offsets(), source.value_data());
        let read = move |id: usize| (offsets[id], offsets[id + 1]);
        let mut spans = map_prefetched(self.ids, offsets, read);
        if let Some(nulls) = &self.nulls {
            (!nulls.inner()).set_indices().for_each(|row| spans[row] = Default::default());
        }

        let total = total_length(&spans, data.len()).ok_or(BytesProblem::Invalid)?;
        if total > self.max_bytes {
            return Err(BytesProblem::TooLarge(total));
        }

        // SAFETY: the spans were just checked to lie within `data`, and `total` is the sum of their lengths.
        let (ends, values, splits_a_character) = unsafe {
            match total / spans.len() {
                ..=10 => copy_spans::<16, _>(data, &spans, total),
                11..=20 => copy_spans::<32, _>(data, &spans, total),
                _ => copy_spans::<48, _>(data, &spans, total),
            }
        };
        if self.is_text && (splits_a_character || simdutf8::basic::from_utf8(&values).is_err()) {
            return Err(BytesProblem::Invalid);
        }
        // SAFETY: the offsets rise from zero to `total`, which fits an i32. Text is valid UTF-8 as a whole, and
        // no value starts inside a character.
        Ok(unsafe {
            let offsets = OffsetBuffer::new_unchecked(ends.into());
            if self.is_text {
                Arc::new(StringArray::new_unchecked(offsets, values.into(), self.nulls))
            } else {
                Arc::new(BinaryArray::new_unchecked(offsets, values.into(), self.nulls))
            }
        })
    }
}

vectorized! {
    /// The sum of their lengths, if all lie within this many bytes.
    fn total_length<O: ArrowNativeType>(spans: &[(O, O)], bytes: usize) -> Option<usize> {
        let (mut total, mut is_invalid) = (0usize, false);
        for (start, end) in spans {
            let (start, end) = (start.as_usize(), end.as_usize());
            is_invalid |= (start > end) | (end > bytes);
            total = total.wrapping_add(end.wrapping_sub(start));
        }
        (!is_invalid).then_some(total)
    }
}

/// Concatenates spans of `data`. Also gives the offsets, and says whether any begins inside a UTF-8 character.
///
/// A value of up to `BLOCK` bytes is copied as a whole block, which needs no call and no branch on its length.
///
/// # Safety
/// Each span must lie within `data`, and `total` must be the sum of their lengths.
unsafe fn copy_spans<const BLOCK: usize, O: ArrowNativeType>(
    data: &[u8],
    spans: &[(O, O)],
    total: usize,
) -> (Vec<i32>, Vec<u8>, bool) {
    let mut values: Vec<u8> = Vec::with_capacity(total + BLOCK);
    let mut ends: Vec<i32> = Vec::with_capacity(spans.len() + 1);
    ends.push(0);
    let mut state = (0, false);
    let hint = |&(start, _): &(O, O)| {
        prefetch(data, start.as_usize());
        prefetch(data, start.as_usize() + BLOCK - 1);
    };
    with_prefetch(spans, data, hint, |burst: Range<usize>| {
        // Copies, which the compiler can keep in registers.
        let ((mut position, mut splits_a_character), data, values, ends) =
            (state, data, values.as_mut_ptr(), ends.as_mut_ptr());
        for (&(start, end), row) in spans[burst.clone()].iter().zip(burst) {
            let (start, length) = (start.as_usize(), end.as_usize() - start.as_usize());
            // SAFETY: `start + length` is within `data`, and `position + length <= total`. A block is read only where
            // `data` has room for it, and written at most into the capacity reserved past `total`. `ends` has
            // room for each row.
            unsafe {
                let (from, to) = (data.as_ptr().add(start), values.add(position));
                if length <= BLOCK && start + BLOCK <= data.len() {
                    splits_a_character |= (from.read() as i8) < -64;
                    copy_block::<BLOCK>(from, to);
                } else if length > 0 {
                    splits_a_character |= (from.read() as i8) < -64;
                    from.copy_to_nonoverlapping(to, length);
                }
                position += length;
                ends.add(row + 1).write(position as i32);
            }
        }
        state = (position, splits_a_character);
    });
    // SAFETY: the copies wrote every byte up to `total`, and the end of every row.
    unsafe {
        values.set_len(total);
        ends.set_len(spans.len() + 1);
    }
    (ends, values, state.1)
}
