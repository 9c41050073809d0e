//! One type for a column that several files have, and the lossless conversion to it.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use refmap_store::plain_type;

use crate::text::{Cell, Guess, Reading, Unfit, build_column, misfit};
use crate::{Error, Place, Result};

/// A type that holds every value of both, if there is one.
pub fn common_type(first: &DataType, second: &DataType) -> Option<DataType> {
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    let (narrow, wide) = if width(first) <= width(second) { (first, second) } else { (second, first) };
    let digits = |data_type: &DataType| match *data_type {
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale))
        }
        _ => data_type.is_integer().then_some((20, 0)),
    };
    Some(match (narrow, wide) {
        _ if first.equals_datatype(second) && same_field_names(first, second) => first.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if narrow.is_floating() && wide.is_floating() => wide.clone(),
        // Each value is checked as it is converted, so an integer that a float cannot hold is an error.
        _ if (narrow.is_integer() && wide.is_floating()) || (narrow.is_floating() && wide.is_integer()) => Float64,
        _ if narrow.is_integer() && wide.is_integer() && narrow.is_signed_integer() == wide.is_signed_integer() => {
            wide.clone()
        }
        _ if narrow.is_integer() && wide.is_integer() && narrow != &UInt64 && wide != &UInt64 => Int64,
        (Date32, Timestamp(_, None) | Date64) => wide.clone(),
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*unit.max(other_unit), if zone == other_zone { zone.clone() } else { Some("UTC".into()) })
        }
        (List(item) | LargeList(item), List(other) | LargeList(other)) => {
            DataType::new_list(common_type(&plain_type(item.data_type()), &plain_type(other.data_type()))?, true)
        }
        _ => {
            let ((whole, scale), (other_whole, other_scale)) = (digits(narrow)?, digits(wide)?);
            let scale = scale.max(other_scale);
            Decimal128((whole.max(other_whole) + i16::from(scale)).min(38) as u8, scale)
        }
    })
}

/// Arrow compares the fields of structs by position, but their names are what gives them meaning.
fn same_field_names(first: &DataType, second: &DataType) -> bool {
    match (first, second) {
        (Struct(ours), Struct(theirs)) => (ours.iter().zip(theirs)).all(|(ours, theirs)| {
            ours.name() == theirs.name() && same_field_names(ours.data_type(), theirs.data_type())
        }),
        (List(ours), List(theirs)) | (LargeList(ours), LargeList(theirs)) => {
            same_field_names(ours.data_type(), theirs.data_type())
        }
        _ => true,
    }
}

/// The array as the plain form of its own type, or as a type that holds all its values.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The array as any other type, or the place of the first value that would change.
pub fn conform_column(
    array: &ArrayRef,
    name: &str,
    to: &DataType,
    date_format: Option<&str>,
    place: &dyn Fn(usize) -> Place,
) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    let failed = |error: ArrowError| Error::Malformed { place: place(0), problem: format!("column `{name}`: {error}") };
    let from = plain_type(array.data_type());
    let array = conform(array, &from).map_err(failed)?;
    let unfit = |row| misfit(place(row), name, array_value_to_string(&array, row).unwrap_or_default().as_bytes(), to);
    if &from == to || to == &Utf8 || to.is_nested() {
        return conform(&array, to).map_err(failed);
    }
    if let Some(text) = array.as_string_opt::<i32>() {
        let parsed = match to {
            Int8 | Int16 | UInt8 | UInt16 | UInt32 => Int64,
            Float16 | Float32 => Float64,
            Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
            Date64 => Date32,
            Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
            Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
            Boolean | Int32 | Int64 | UInt64 | Float64 | Decimal128(..) | Date32 | Timestamp(..) => to.clone(),
            _ => return conform(&array, to).map_err(failed),
        };
        let cells: Vec<Cell<'_>> =
            text.iter().map(|text| text.map_or(Cell::Missing, |text| Cell::String(text.as_bytes()))).collect();
        return match build_column(&cells, &Reading::Declared(parsed, Guess::default()), date_format) {
            Ok(parsed) if to.is_floating() => conform(&parsed, to).map_err(failed),
            Ok(parsed) => conform_column(&parsed, name, to, date_format, place),
            Err(Unfit::Row(row)) => Err(unfit(row)),
            Err(_) => unreachable!("a declared type is no guess"),
        };
    }
    let converted = cast(&array, to).map_err(failed)?;
    let changed = match (&from, to) {
        // Casting back would not undo the placing of a local time in a zone.
        (Timestamp(_, None) | Date32, Timestamp(_, Some(_))) => {
            (0..array.len()).find(|&row| converted.is_null(row) != array.is_null(row))
        }
        (Timestamp(_, Some(_)), Timestamp(_, None)) => (0..array.len()).find(|&row| array.is_valid(row)),
        _ => distinct(&cast(&converted, &from).map_err(failed)?, &array).map_err(failed)?.values().set_indices().next(),
    };
    changed.map_or(Ok(converted), |row| Err(unfit(row)))
}
