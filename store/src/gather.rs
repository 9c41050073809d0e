//! Row ids to values. The mapped columns are unvalidated, so each offset is checked as it is used.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray, UInt32Array, make_array,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::kernel::{greatest, map_each, map_prefetched, pack_bits, prefetch, vectorized, with_prefetch};
use crate::mapping::Mapping;
use crate::{Error, Result};

/// The most text that one gather returns, unless it is a single value. It bounds the memory of a batch.
pub const MAX_GATHER_BYTES: usize = 32 << 20;

/// This many rows in one call are taken as a sign that more will follow.
pub(crate) const BULK_ROWS: usize = 1024;

/// The mapped columns of a table.
pub(crate) struct Columns {
    stored: RecordBatch,
    schema: SchemaRef,
    pub mapping: Mapping,
    /// Nested columns go through Arrow's own kernel, which trusts them, so each is validated on first use.
    validated: Vec<OnceLock<Result<(), String>>>,
}

impl Columns {
    pub fn new(stored: RecordBatch, mapping: Mapping) -> Self {
        let narrow = |field: &Field| match field.data_type() {
            DataType::LargeUtf8 => field.clone().with_data_type(DataType::Utf8),
            DataType::LargeBinary => field.clone().with_data_type(DataType::Binary),
            _ => field.clone(),
        };
        let fields: Vec<Field> = stored.schema_ref().fields().iter().map(|field| narrow(field)).collect();
        let validated = fields.iter().map(|_| OnceLock::new()).collect();
        Self { stored, schema: Arc::new(Schema::new(fields)), mapping, validated }
    }

    pub fn stored(&self) -> &RecordBatch {
        &self.stored
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn gather(&self, column: usize, rows: &UInt32Array) -> Result<ArrayRef> {
        self.gather_within(column, rows, if rows.len() > 1 { MAX_GATHER_BYTES } else { i32::MAX as usize })
    }

    pub fn gather_within(&self, column: usize, rows: &UInt32Array, max_bytes: usize) -> Result<ArrayRef> {
        let field = self.schema.field(column);
        if rows.null_count() == rows.len() {
            return Ok(new_null_array(field.data_type(), rows.len()));
        }
        if rows.len() >= BULK_ROWS {
            self.mapping.expect_bulk_reads();
        }
        let source = self.stored.column(column);
        let rows = &within_bounds(rows, source.len())?;
        let ids = rows.values().as_ref();
        let nulls = || {
            let stored = source.nulls().map(|nulls| NullBuffer::new(gather_bits(nulls.inner(), ids)));
            NullBuffer::union(rows.nulls(), stored.as_ref())
        };
        let bytes = |result: Result<ArrayRef, BytesProblem>| {
            result.map_err(|problem| match problem {
                BytesProblem::TooLarge(bytes) => Error::GatherTooLarge { column: field.name().clone(), bytes },
                BytesProblem::Invalid => self.mapping.damaged(format!("column `{}` is not valid", field.name())),
            })
        };
        let request = || BytesRequest { ids, nulls: nulls(), max_bytes, is_text: field.data_type() == &DataType::Utf8 };
        match source.data_type() {
            DataType::Utf8 => bytes(request().gather(source.as_string::<i32>())),
            DataType::LargeUtf8 => bytes(request().gather(source.as_string::<i64>())),
            DataType::Binary => bytes(request().gather(source.as_binary::<i32>())),
            DataType::LargeBinary => bytes(request().gather(source.as_binary::<i64>())),
            DataType::Boolean => {
                Ok(Arc::new(BooleanArray::new(gather_bits(source.as_boolean().values(), ids), nulls())))
            }
            data_type => {
                let data = source.to_data();
                let values = match data_type.primitive_width() {
                    Some(1) => gather_values::<u8>(data.buffer(0), ids),
                    Some(2) => gather_values::<u16>(data.buffer(0), ids),
                    Some(4) => gather_values::<u32>(data.buffer(0), ids),
                    Some(8) => gather_values::<u64>(data.buffer(0), ids),
                    Some(16) => gather_values::<i128>(data.buffer(0), ids),
                    _ => {
                        let validate = || data.validate_full().map_err(|error| error.to_string());
                        self.validated[column]
                            .get_or_init(validate)
                            .clone()
                            .map_err(|why| self.mapping.damaged(why))?;
                        return Ok(take(source, rows, None)?);
                    }
                };
                let gathered = ArrayData::builder(data_type.clone()).len(ids.len()).add_buffer(values).nulls(nulls());
                // SAFETY: the buffer holds one value of the type's width a row, and any bits are a valid value.
                Ok(make_array(unsafe { gathered.build_unchecked() }))
            }
        }
    }
}

/// The same row ids, with a valid one under each null too, so that the loops below need not look at nulls.
fn within_bounds(rows: &UInt32Array, table_rows: usize) -> Result<UInt32Array> {
    let limit = table_rows as u32;
    if greatest(rows.values()) < limit {
        return Ok(rows.clone());
    }
    if let Some(id) = rows.iter().flatten().find(|&id| id >= limit) {
        return Err(
            ArrowError::InvalidArgumentError(format!("row {id} is outside a table of {table_rows} rows")).into()
        );
    }
    Ok(rows.unary(|id| if id < limit { id } else { 0 }))
}

fn gather_values<T: ArrowNativeType>(values: &[T], ids: &[u32]) -> Buffer {
    map_prefetched(ids, values, move |id| values[id]).into()
}

fn gather_bits(bits: &BooleanBuffer, ids: &[u32]) -> BooleanBuffer {
    let (bytes, offset) = (bits.values(), bits.offset());
    let found =
        map_prefetched(&map_each(ids.iter(), |&id| ((id as usize + offset) / 8) as u32), bytes, move |at| bytes[at]);
    pack_bits(&map_each(found.iter().zip(ids), move |(byte, &id)| byte >> ((id as usize + offset) % 8) & 1 == 1))
}

enum BytesProblem {
    TooLarge(usize),
    Invalid,
}

struct BytesRequest<'a> {
    ids: &'a [u32],
    nulls: Option<NullBuffer>,
    max_bytes: usize,
    is_text: bool,
}

impl BytesRequest<'_> {
    fn gather<T: arrow::datatypes::ByteArrayType>(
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
                    // In lanes, or the compiler would merge both arms into one call.
                    for lane in 0..BLOCK / size_of::<u128>() {
                        to.cast::<u128>().add(lane).write_unaligned(from.cast::<u128>().add(lane).read_unaligned());
                    }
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
