//! Which types can be keys, and the exact conversion of probes to them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal256Array, Float64Array, make_array, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Float64Type, TimeUnit, i256};

use crate::{Error, Result};

/// Types within one family compare by value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Nothing,
    Exact,
    Float,
    Text,
    Bytes,
    Truth,
    LocalMoment,
    Instant,
    TimeOfDay,
    Span,
    Other,
}

pub(crate) fn family(data_type: &DataType) -> Family {
    match data_type {
        Dictionary(_, values) => family(values),
        RunEndEncoded(_, values) => family(values.data_type()),
        Null => Family::Nothing,
        Utf8 | LargeUtf8 | Utf8View => Family::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Family::Bytes,
        Boolean => Family::Truth,
        Date32 | Date64 | Timestamp(_, None) => Family::LocalMoment,
        Timestamp(_, Some(_)) => Family::Instant,
        Time32(_) | Time64(_) => Family::TimeOfDay,
        Duration(_) => Family::Span,
        _ if data_type.is_floating() => Family::Float,
        _ if data_type.is_numeric() => Family::Exact,
        _ => Family::Other,
    }
}

/// A type's name as users write it in `types`, where they can.
pub fn describe_type(data_type: &DataType) -> String {
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => "text".into(),
        Int64 => "integer".into(),
        Float64 => "float".into(),
        Date32 | Date64 => "date".into(),
        Time32(_) | Time64(_) => "time".into(),
        Timestamp(_, None) => "timestamp".into(),
        Timestamp(_, Some(zone)) => format!("timestamp({zone})"),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        Dictionary(_, values) => describe_type(values),
        _ if data_type.is_nested() => data_type.to_string(),
        _ => data_type.to_string().to_lowercase(),
    }
}

/// Checks that a column can be part of an equality key.
pub fn check_key_type(column: &Field) -> Result<()> {
    let problem = match family(column.data_type()) {
        Family::Float => {
            "floats that print alike may differ\nhint: declare it in `types` as integer, decimal(P,S) or text"
        }
        Family::Nothing => "it holds only nulls",
        Family::Other => "only numbers, text, bytes, booleans, dates and times can",
        _ => return Ok(()),
    };
    Err(Error::UnusableKey { column: column.name().clone(), problem: problem.into() })
}

/// Checks that values of type `probe` have one meaning as values of the key.
pub fn check_probe_type(probe: &DataType, key: &Field) -> Result<()> {
    let fix = match (family(probe), family(key.data_type())) {
        (probe, key) if probe == key => return Ok(()),
        (Family::Nothing, _) | (Family::Float, Family::Exact) => return Ok(()),
        (Family::Text, key) if key != Family::Span => return Ok(()),
        (Family::Exact, Family::Text) => {
            "a number has no leading zeros, so say which text you mean: `CAST(x AS TEXT)`, or \
             `lpad(CAST(x AS TEXT), 5, '0')`; or give the table `normalize = [\"zeros\"]`"
        }
        (Family::LocalMoment, Family::Instant) => {
            "say which zone the time is in: `x AT TIME ZONE 'UTC'`, or `timestamp(UTC)` in `types`"
        }
        (Family::Instant, Family::LocalMoment) => {
            "say which zone the key is in, by declaring it in `types`, for example as `timestamp(UTC)`"
        }
        _ => "convert it with `CAST(x AS ...)`, or declare one side's type in `types`",
    };
    Err(probe_mismatch(probe, key, fix))
}

pub(crate) fn probe_mismatch(probe: &DataType, key: &Field, fix: &'static str) -> Error {
    let (probe, column, key) = (describe_type(probe), key.name().clone(), describe_type(key.data_type()));
    Error::ProbeType { column, probe: format!("a value of type {probe}"), key, fix }
}

/// The probe as values of the key's type, with null wherever no such value is equal to it.
/// Text and bytes may come back in any plain layout.
pub fn convert_probe(probe: &ArrayRef, key: &DataType) -> Result<ArrayRef> {
    let from = probe.data_type();
    Ok(match (from, family(key)) {
        _ if from == key => probe.clone(),
        (Null, _) => new_null_array(key, probe.len()),
        (Dictionary(_, values), _) => convert_probe(&cast(probe, values)?, key)?,
        (RunEndEncoded(_, values), _) => convert_probe(&cast(probe, values.data_type())?, key)?,
        (Utf8View, _) => convert_probe(&cast(probe, &LargeUtf8)?, key)?,
        (BinaryView, _) => cast(probe, &LargeBinary)?,
        (_, Family::Text) if from.is_integer() => cast(probe, &Utf8)?,
        (_, Family::Text | Family::Bytes) => probe.clone(),
        (Utf8 | LargeUtf8, _) => parse_probe(probe, key)?,
        _ if from.is_integer() && key.is_integer() => cast(probe, key)?,
        _ if from.is_floating() => {
            // Adding zero turns -0.0 into 0.0, which the comparison below would tell apart.
            let floats: Float64Array = cast(probe, &Float64)?.as_primitive::<Float64Type>().unary(|value| value + 0.0);
            cast_exactly(&(Arc::new(floats) as ArrayRef), key)?
        }
        _ => cast_exactly(probe, key)?,
    })
}

/// A cast is exact where casting back gives the same value.
fn cast_exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let converted = cast(values, to)?;
    let changed = distinct(&cast(&converted, values.data_type())?, values)?;
    Ok(nullif(&converted, &changed)?)
}

fn parse_probe(text: &ArrayRef, key: &DataType) -> Result<ArrayRef> {
    let large = cast(text, &LargeUtf8)?;
    let values = large.as_string::<i64>();
    match key {
        Boolean => Ok(cast(text, key)?),
        Time32(_) | Time64(_) => cast_exactly(&cast(text, &Time64(TimeUnit::Nanosecond))?, key),
        Date32 | Date64 | Timestamp(..) => {
            let is_zoned = family(key) == Family::Instant;
            // Microseconds reach the year 9999. Finer digits are a miss unless the key has them too.
            let unit = if matches!(key, Timestamp(TimeUnit::Nanosecond, _)) { 9 } else { 6 };
            let is_unfit = |value: &str| has_offset(value) != is_zoned || fraction_digits(value) > unit;
            let fit = nullif(text, &values.iter().map(|value| value.map(is_unfit)).collect())?;
            let unit = if unit == 9 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
            let zone = if let Timestamp(_, zone) = key { zone.clone() } else { None };
            cast_exactly(&cast(&fit, &Timestamp(unit, zone))?, key)
        }
        _ => {
            let scale = match key {
                Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                    *scale.max(&0)
                }
                // Nearly every probe of an integer key is plain digits.
                _ => match cast(text, key)? {
                    parsed if parsed.null_count() == text.null_count() => return Ok(parsed),
                    _ => 0,
                },
            };
            let parsed: Decimal256Array = values.iter().map(|value| parse_scaled(value?, scale as usize)).collect();
            cast_exactly(&make_array(parsed.with_precision_and_scale(76, scale)?.into()), key)
        }
    }
}

pub(crate) fn has_offset(timestamp: &str) -> bool {
    timestamp.trim().get(11..).is_some_and(|time| time.contains(|c: char| "+-".contains(c) || c.is_alphabetic()))
}

fn fraction_digits(timestamp: &str) -> usize {
    let fraction = timestamp.split_once('.').map_or("", |(_, rest)| rest);
    fraction.split(|c: char| !c.is_ascii_digit()).next().map_or(0, |digits| digits.trim_end_matches('0').len())
}

/// The number times 10^scale, if that is whole.
pub(crate) fn parse_scaled(text: &str, scale: usize) -> Option<i256> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let padding = std::iter::repeat_n('0', scale.checked_sub(fraction.len())?);
    let magnitude = whole.chars().chain(fraction.chars()).chain(padding).try_fold(i256::ZERO, |value, digit| {
        value.checked_mul(i256::from(10))?.checked_add(i256::from(digit.to_digit(10)? as i32))
    })?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}
