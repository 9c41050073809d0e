//! One column's values as text.

use std::io::Write;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, NaiveDate};
use refmap_store::plain_type;

use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Csv,
    Json,
}

pub(super) struct Cells {
    /// A value that is empty, and needs no quotes, is written as a null is.
    text: BinaryArray,
    pub needs_quotes: bool,
}

/// The days of the years 1 to 9999, which have four digits.
const USUAL_DAYS: std::ops::Range<i64> = -719_162..2_932_897;

impl Cells {
    pub fn new(field: &FieldRef, values: &ArrayRef, syntax: Syntax) -> Result<Self> {
        let is_json = syntax == Syntax::Json;
        let (values, mut floats) =
            (&refmap_ingest::conform(values, &plain_type(values.data_type()))?, zmij::Buffer::new());
        let text = match values.data_type() {
            DataType::Utf8 => return Self::of_text(values.as_string(), syntax),
            DataType::Int32 => integers::<Int32Type>(values),
            DataType::Int64 => integers::<Int64Type>(values),
            DataType::UInt64 => integers::<UInt64Type>(values),
            DataType::Boolean => {
                let flags = values.as_boolean();
                render(values, |row, text| Ok(text.write_all(if flags.value(row) { b"true" } else { b"false" })?))
            }
            DataType::Float64 => {
                let numbers = values.as_primitive::<Float64Type>().values();
                render(values, |row, text| {
                    // JSON has no word for the others.
                    let is_written = numbers[row].is_finite() || !is_json;
                    Ok(text.write_all(if is_written { floats.format(numbers[row]).as_bytes() } else { b"" })?)
                })
            }
            DataType::Date32 | DataType::Timestamp(_, None) if let Some(text) = moments(values)? => {
                return Ok(Self { text, needs_quotes: is_json });
            }
            data_type if is_json || data_type.is_nested() => {
                let options = EncoderOptions::default().with_explicit_nulls(true);
                let mut encoder = make_encoder(field, values, &options)?;
                let json = render(values, |row, text| {
                    if !encoder.is_null(row) {
                        encoder.encode(row, text);
                    }
                    Ok(())
                })?;
                if is_json { Ok(json) } else { return Self::of_text(&StringArray::try_from_binary(json)?, syntax) }
            }
            _ => {
                let formatter = ArrayFormatter::try_new(values, &FormatOptions::default().with_display_error(false))?;
                let text =
                    render(values, |row, text| Ok(text.write_all(formatter.value(row).try_to_string()?.as_bytes())?))?;
                return Self::of_text(&StringArray::try_from_binary(text)?, syntax);
            }
        };
        Ok(Self { text: text?, needs_quotes: false })
    }

    fn of_text(values: &StringArray, syntax: Syntax) -> Result<Self> {
        let is_special = |bytes: &[u8]| match syntax {
            Syntax::Csv => bytes.iter().fold(false, |found, byte| found | matches!(byte, b',' | b'"' | b'\n' | b'\r')),
            Syntax::Json => {
                bytes.iter().fold(false, |found, &byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
            }
        };
        let offsets = values.value_offsets();
        if !is_special(&values.value_data()[offsets[0] as usize..offsets[values.len()] as usize]) {
            return Ok(Self { text: values.clone().into(), needs_quotes: syntax == Syntax::Json });
        }
        let escape = |row, text: &mut Vec<u8>| match (values.value(row), syntax) {
            (value, Syntax::Json) => Ok(serde_json::to_writer(text, value).map_err(std::io::Error::from)?),
            (value, _) if is_special(value.as_bytes()) => Ok(write!(text, "\"{}\"", value.replace('"', "\"\""))?),
            (value, _) => Ok(text.write_all(value.as_bytes())?),
        };
        Ok(Self { text: render(values, escape)?, needs_quotes: false })
    }

    pub fn bytes(&self) -> usize {
        (self.text.value_offsets()[self.text.len()] - self.text.value_offsets()[0]) as usize
    }

    /// The text from the row's value on, and the value's length.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<(&[u8], usize)> {
        let (start, end) = (self.text.value_offsets()[row] as usize, self.text.value_offsets()[row + 1] as usize);
        self.text.is_valid(row).then(|| (&self.text.value_data()[start..], end - start))
    }
}

#[inline(always)]
fn render(values: &dyn Array, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>) -> Result<BinaryArray> {
    let (rows, nulls) = (values.len(), values.logical_nulls());
    let (mut text, mut ends) = (Vec::with_capacity(24 * rows), Vec::with_capacity(rows + 1));
    ends.push(0);
    for row in 0..rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut text)?;
        }
        ends.push(i32::try_from(text.len()).map_err(|_| ArrowError::OffsetOverflowError(text.len()))?);
    }
    Ok(BinaryArray::try_new(OffsetBuffer::new(ends.into()), text.into(), nulls)?)
}

fn integers<T: ArrowPrimitiveType<Native: lexical_core::ToLexical>>(values: &ArrayRef) -> Result<BinaryArray> {
    let (numbers, mut digits) = (values.as_primitive::<T>().values(), [0; super::BLOCK]);
    render(values, |row, text| {
        let length = lexical_core::write(numbers[row], &mut digits).len();
        super::append(text, &digits, length);
        Ok(())
    })
}

/// ISO 8601, as Arrow writes it but several times sooner. None if a year has other than four digits.
fn moments(values: &ArrayRef) -> Result<Option<BinaryArray>> {
    let per_second = match values.data_type() {
        DataType::Timestamp(unit, _) => Some(1000i64.pow(*unit as u32)),
        _ => None,
    };
    let (ticks, per_day) = (cast(values, &DataType::Int64)?, per_second.map_or(1, |per_second| 86_400 * per_second));
    let ticks = ticks.as_primitive::<Int64Type>();
    if !ticks.iter().flatten().all(|ticks| USUAL_DAYS.contains(&ticks.div_euclid(per_day))) {
        return Ok(None);
    }
    let mut spelled = *b"0000-00-00T00:00:00.000000000   ";
    let write = |row, text: &mut Vec<u8>| {
        let mut put = |end: usize, width: usize, number: u32| {
            spelled[end - width..end].iter_mut().rfold(number, |rest, digit| {
                *digit = b'0' + (rest % 10) as u8;
                rest / 10
            });
        };
        let (days, time) = (ticks.value(row).div_euclid(per_day), ticks.value(row).rem_euclid(per_day));
        let date = NaiveDate::from_epoch_days(days as i32).unwrap_or_default();
        [(4, 4, date.year() as u32), (7, 2, date.month()), (10, 2, date.day())]
            .into_iter()
            .for_each(|(end, width, n)| put(end, width, n));
        let length = per_second.map_or(10, |per_second| {
            let (seconds, nanoseconds) =
                ((time / per_second) as u32, (time % per_second * (1_000_000_000 / per_second)) as u32);
            let parts =
                [(13, 2, seconds / 3600), (16, 2, seconds / 60 % 60), (19, 2, seconds % 60), (29, 9, nanoseconds)];
            parts.into_iter().for_each(|(end, width, number)| put(end, width, number));
            [(1_000_000_000, 19), (1_000_000, 23), (1000, 26)]
                .into_iter()
                .find(|(unit, _)| nanoseconds % unit == 0)
                .map_or(29, |(_, length)| length)
        });
        super::append(text, &spelled, length);
        Ok(())
    };
    render(values, write).map(Some)
}
