//! Single values, read in place.

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use chrono::{NaiveDate, NaiveDateTime};

use crate::Result;
use crate::gather::Columns;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Date(NaiveDate),
    /// A timestamp with no zone, to the microsecond.
    Timestamp(NaiveDateTime),
}

impl Columns {
    pub fn value(&self, column: usize, row: usize) -> Result<Option<Scalar<'_>>> {
        let array = self.stored().column(column);
        if row >= array.len() {
            return Err(ArrowError::InvalidArgumentError(format!("row {row} is outside the table")).into());
        }
        Scalar::of(array, row)
            .map_err(|_| self.mapping.damaged(format!("column `{}` is not valid", self.schema().field(column).name())))
    }
}

impl<'a> Scalar<'a> {
    /// None for a type that is not covered. Offsets and text are checked, as the array may be unvalidated.
    pub fn of(array: &'a ArrayRef, row: usize) -> Result<Option<Self>, ArrowError> {
        if array.is_null(row) {
            return Ok(Some(Scalar::Null));
        }
        let damaged = || ArrowError::InvalidArgumentError("a value is not valid".into());
        let text =
            |bytes: Option<_>| bytes.and_then(|bytes| str::from_utf8(bytes).ok()).map(Scalar::Text).ok_or_else(damaged);
        Ok(Some(match array.data_type() {
            DataType::Boolean => Scalar::Boolean(array.as_boolean().value(row)),
            DataType::Int8 => Scalar::Integer(array.as_primitive::<Int8Type>().value(row).into()),
            DataType::Int16 => Scalar::Integer(array.as_primitive::<Int16Type>().value(row).into()),
            DataType::Int32 => Scalar::Integer(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Scalar::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::UInt8 => Scalar::Integer(array.as_primitive::<UInt8Type>().value(row).into()),
            DataType::UInt16 => Scalar::Integer(array.as_primitive::<UInt16Type>().value(row).into()),
            DataType::UInt32 => Scalar::Integer(array.as_primitive::<UInt32Type>().value(row).into()),
            DataType::UInt64 => Scalar::Unsigned(array.as_primitive::<UInt64Type>().value(row)),
            DataType::Float32 => Scalar::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Scalar::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => text(bytes(array.as_string::<i32>(), row))?,
            DataType::LargeUtf8 => text(bytes(array.as_string::<i64>(), row))?,
            DataType::Binary => Scalar::Bytes(bytes(array.as_binary::<i32>(), row).ok_or_else(damaged)?),
            DataType::LargeBinary => Scalar::Bytes(bytes(array.as_binary::<i64>(), row).ok_or_else(damaged)?),
            DataType::Date32 => return Ok(array.as_primitive::<Date32Type>().value_as_date(row).map(Scalar::Date)),
            DataType::Timestamp(TimeUnit::Microsecond, None) => {
                return Ok(array
                    .as_primitive::<TimestampMicrosecondType>()
                    .value_as_datetime(row)
                    .map(Scalar::Timestamp));
            }
            _ => return Ok(None),
        }))
    }
}

fn bytes<T: ByteArrayType>(array: &GenericByteArray<T>, row: usize) -> Option<&[u8]> {
    let offsets = array.value_offsets();
    array.value_data().get(offsets[row].as_usize()..offsets[row + 1].as_usize())
}
