//! Cells to an array of the column's type.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray};
use arrow::compute::kernels::cast_utils::{Parser, parse_decimal};
use arrow::datatypes::*;
use chrono::{NaiveDateTime, NaiveTime, TimeZone};

use super::guess::{Guess, Spelling};
use super::shape::Reading;
use super::value::{Cell, Evidence, Value, classify, is_null_word};

pub(crate) enum Unfit {
    /// The value in this row is not of the declared type.
    Row(usize),
    /// The values disprove the guessed type.
    Guess,
    /// The value in this row can be read in two ways.
    Ambiguous(usize),
}

pub(crate) fn build_column(
    cells: &[Cell<'_>],
    reading: &Reading,
    date_format: Option<&str>,
) -> Result<ArrayRef, Unfit> {
    let (data_type, guess, is_declared) = match reading {
        Reading::Guessed(guess) => (reading.data_type(), *guess, false),
        Reading::Declared(data_type, guess) if data_type != &DataType::Utf8 => (data_type.clone(), *guess, true),
        _ => return text(cells),
    };
    let spelling_of = |guess: Guess| {
        if is_declared { (data_type.clone(), guess.declared_spelling(&data_type)) } else { guess.decide() }
    };
    let (_, spelling) = spelling_of(guess);
    if spelling == Spelling::Plain && !is_declared && data_type != DataType::Utf8 {
        // The usual case, in one pass. While plain spelling gives a type, no other is considered.
        let mut seen = guess.seen.plain;
        let array = typed(cells, &data_type, |cell| {
            let (evidence, value) = classify(cell, date_format);
            seen |= evidence;
            Some(value)
        });
        return array.ok().filter(|_| seen.data_type(guess.is_key) == data_type).ok_or(Unfit::Guess);
    }
    if !is_declared || spelling != Spelling::Plain || cells.iter().any(|cell| matches!(cell, Cell::ContinentalField(_)))
    {
        let mut now = guess;
        now.seen.observe(cells.iter().copied(), date_format);
        if spelling_of(now) != (data_type.clone(), spelling) {
            return Err(Unfit::Guess);
        }
    }
    if data_type == DataType::Utf8 {
        return text(cells);
    }
    if spelling == Spelling::Ambiguous
        && let Some(row) = cells.iter().position(|&cell| super::guess::reads_two_ways(cell, date_format))
    {
        return Err(Unfit::Ambiguous(row));
    }
    let mut buffer = Vec::new();
    typed(cells, &data_type, |cell| {
        let cell = spelling.make_plain(cell, date_format, &mut buffer)?;
        if is_declared { declared_value(cell, &data_type, date_format) } else { Some(classify(cell, date_format).1) }
    })
}

fn text(cells: &[Cell<'_>]) -> Result<ArrayRef, Unfit> {
    let bytes = cells.iter().filter_map(|cell| cell.text()).map(<[u8]>::len).sum();
    let mut builder = BinaryBuilder::with_capacity(cells.len(), bytes);
    cells.iter().for_each(|cell| builder.append_option(cell.text()));
    Ok(Arc::new(StringArray::try_from_binary(builder.finish()).expect("blocks are checked to be UTF-8")))
}

/// With a type declared, spellings that a guess must leave as text are taken: `007`, `+1`, `"12"`, `yes`.
fn declared_value(cell: Cell<'_>, data_type: &DataType, date_format: Option<&str>) -> Option<Value> {
    let Some(bytes) = cell.text().filter(|text| !is_null_word(text)) else { return Some(Value::Null) };
    let text = std::str::from_utf8(bytes).ok()?.trim();
    let fraction = || text.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
    Some(match data_type {
        DataType::Boolean => match text.to_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Value::Boolean(true),
            "false" | "f" | "no" | "n" | "0" => Value::Boolean(false),
            _ => return None,
        },
        DataType::Float64 => Value::Float(text.parse().ok()?),
        DataType::Decimal128(precision, scale) => {
            let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
            let digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
            // Arrow would round digits past the scale away.
            (digits as i64 - i64::from(exponent.parse::<i16>().ok()?) <= i64::from(*scale)).then_some(())?;
            Value::Integer(parse_decimal::<Decimal128Type>(text, *precision, *scale).ok()?)
        }
        DataType::Time64(_) => Value::Microseconds(Time64MicrosecondType::parse(text).filter(|_| text.contains(':'))?),
        _ if data_type.is_integer() => {
            Value::Integer(text.split('.').next().filter(|_| fraction().is_empty())?.parse().ok()?)
        }
        _ => Some(classify(Cell::String(bytes), date_format)).filter(|(kind, _)| !kind.has(Evidence::TEXT))?.1,
    })
}

fn typed<'a>(
    cells: &[Cell<'a>],
    data_type: &DataType,
    mut parse: impl FnMut(Cell<'a>) -> Option<Value>,
) -> Result<ArrayRef, Unfit> {
    fn integer<T: TryFrom<i128>>(value: Value) -> Option<T> {
        if let Value::Integer(value) = value { value.try_into().ok() } else { None }
    }
    let values = cells.iter().map(|&cell| parse(cell));
    match data_type {
        DataType::Boolean => {
            let truth = |(row, value)| match value {
                Some(Value::Null) => Ok(None),
                Some(Value::Boolean(truth)) => Ok(Some(truth)),
                _ => Err(Unfit::Row(row)),
            };
            Ok(Arc::new(values.enumerate().map(truth).collect::<Result<BooleanArray, _>>()?))
        }
        DataType::Int32 => primitive::<Int32Type>(values, data_type, integer),
        DataType::Int64 => primitive::<Int64Type>(values, data_type, integer),
        DataType::UInt64 => primitive::<UInt64Type>(values, data_type, integer),
        DataType::Decimal128(..) => primitive::<Decimal128Type>(values, data_type, integer),
        DataType::Float64 => primitive::<Float64Type>(values, data_type, |value| match value {
            Value::Float(value) => Some(value),
            _ => integer::<i64>(value).map(|value| value as f64),
        }),
        DataType::Date32 => primitive::<Date32Type>(values, data_type, |value| match value {
            Value::Moment { at, is_zoned: false } if at.time() == NaiveTime::MIN => Some(at.date().to_epoch_days()),
            _ => None,
        }),
        DataType::Timestamp(unit, zone) => {
            let zone = zone.as_ref().map(|zone| zone.parse::<arrow::array::timezone::Tz>().expect("zones are checked"));
            let in_utc = |value| -> Option<NaiveDateTime> {
                match (value, &zone) {
                    (Value::Moment { at, is_zoned }, _) if is_zoned == zone.is_some() => Some(at),
                    (Value::Moment { at, .. }, Some(zone)) => Some(zone.from_local_datetime(&at).single()?.naive_utc()),
                    _ => None,
                }
            };
            if *unit == TimeUnit::Nanosecond {
                primitive::<TimestampNanosecondType>(values, data_type, |value| {
                    in_utc(value)?.and_utc().timestamp_nanos_opt()
                })
            } else {
                primitive::<TimestampMicrosecondType>(values, data_type, |value| {
                    let at = in_utc(value)?.and_utc();
                    at.timestamp_subsec_nanos().is_multiple_of(1000).then(|| at.timestamp_micros())
                })
            }
        }
        _ => primitive::<Time64MicrosecondType>(values, data_type, |value| match value {
            Value::Microseconds(time) => Some(time),
            _ => None,
        }),
    }
}

fn primitive<T: ArrowPrimitiveType>(
    values: impl ExactSizeIterator<Item = Option<Value>>,
    data_type: &DataType,
    convert: impl Fn(Value) -> Option<T::Native>,
) -> Result<ArrayRef, Unfit> {
    let mut natives = Vec::with_capacity(values.len());
    let mut nulls = NullBufferBuilder::new(values.len());
    for (row, value) in values.enumerate() {
        let is_null = matches!(value, Some(Value::Null));
        nulls.append(!is_null);
        natives.push(if is_null { T::Native::default() } else { value.and_then(&convert).ok_or(Unfit::Row(row))? });
    }
    Ok(Arc::new(PrimitiveArray::<T>::new(natives.into(), nulls.finish()).with_data_type(data_type.clone())))
}
