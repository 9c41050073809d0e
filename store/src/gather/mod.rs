//! Row ids to values.
#![allow(unsafe_code)]

mod bytes;
mod short;

use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;

use self::bytes::{BytesProblem, BytesRequest};
pub use self::short::ShortText;
use crate::kernel::{greatest, map_each, map_prefetched, pack_bits};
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
    short_text: Vec<OnceLock<Option<ShortText>>>,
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
        let short_text = fields.iter().map(|_| OnceLock::new()).collect();
        Self { stored, schema: Arc::new(Schema::new(fields)), mapping, validated, short_text }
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

    pub fn gather_nulls(&self, column: usize, rows: &UInt32Array) -> Result<Option<NullBuffer>> {
        let source = self.stored.column(column);
        if source.data_type().is_null() {
            return Ok(Some(NullBuffer::new_null(rows.len())));
        }
        if source.null_count() == 0 {
            return Ok(rows.nulls().cloned());
        }
        Ok(nulls_at(source, &within_bounds(rows, source.len())?))
    }

    fn short_text(&self, column: usize, rows: usize) -> Option<&ShortText> {
        let validate = || ShortText::new(self.stored.column(column).as_string());
        ShortText::can_gather(rows).then(|| self.short_text[column].get_or_init(validate))?.as_ref()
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
        let nulls = || nulls_at(source, rows);
        let bytes = |result: Result<ArrayRef, BytesProblem>| {
            result.map_err(|problem| match problem {
                BytesProblem::TooLarge(bytes) => Error::GatherTooLarge { column: field.name().clone(), bytes },
                BytesProblem::Invalid => self.mapping.damaged(format!("column `{}` is not valid", field.name())),
            })
        };
        let request = || BytesRequest { ids, nulls: nulls(), max_bytes, is_text: field.data_type() == &DataType::Utf8 };
        match source.data_type() {
            DataType::Utf8 if let Some(text) = self.short_text(column, ids.len()) => {
                Ok(Arc::new(text.gather(ids, nulls())))
            }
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
pub(crate) fn within_bounds(rows: &UInt32Array, table_rows: usize) -> Result<UInt32Array> {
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

fn nulls_at(source: &ArrayRef, rows: &UInt32Array) -> Option<NullBuffer> {
    let stored = source.nulls().map(|nulls| NullBuffer::new(gather_bits(nulls.inner(), rows.values())));
    NullBuffer::union(rows.nulls(), stored.as_ref())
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
