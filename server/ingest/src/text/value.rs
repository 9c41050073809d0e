//! What one text value could be, and which type a column of such values has.

use std::ops::{BitOr, BitOrAssign};

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Utc};
use lexical_core::format::STANDARD;
use lexical_core::parse_integer_options::LARGE_NUMBERS;

/// The kinds of value that a column has been seen to hold. Evidence only accumulates, so a column's type
/// cannot depend on the order of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Evidence(u32);

impl Evidence {
    pub const NONE: Self = Self(0);
    pub const NULL_WORD: Self = Self(1);
    pub const INTEGER: Self = Self(1 << 1);
    const NEGATIVE: Self = Self(1 << 2);
    /// An integer that a float may not hold.
    const LONG: Self = Self(1 << 3);
    const UNSIGNED: Self = Self(1 << 4);
    pub const DECIMAL: Self = Self(1 << 5);
    /// Such as `1E5` or `NaN`: a number among decimals, and a code anywhere else.
    pub const NUMBER_OR_CODE: Self = Self(1 << 6);
    const BOOLEAN: Self = Self(1 << 7);
    const DATE: Self = Self(1 << 8);
    const LOCAL: Self = Self(1 << 9);
    const ZONED: Self = Self(1 << 10);
    const NANOSECONDS: Self = Self(1 << 11);
    /// A moment that 64 bits of nanoseconds do not reach.
    const DISTANT: Self = Self(1 << 12);
    const TIME: Self = Self(1 << 13);
    pub const TEXT: Self = Self(1 << 14);
    pub const OBJECT: Self = Self(1 << 15);
    pub const ARRAY: Self = Self(1 << 16);
    /// Such as `123 456 789`: an integer among numbers, and a code anywhere else.
    pub const INTEGER_OR_CODE: Self = Self(1 << 17);
    /// A date such as `31/01/27`, whose century nothing gives.
    pub const SHORT_YEAR: Self = Self(1 << 18);

    pub fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    pub fn is_blank(self) -> bool {
        self.is_within(Self::NULL_WORD)
    }

    pub fn is_within(self, allowed: Self) -> bool {
        self.0 & !allowed.0 == 0
    }

    /// The narrowest type that loses nothing. A key is never a float.
    pub fn data_type(self, is_key: bool) -> DataType {
        let only = |allowed: Self| {
            let codes = if allowed.has(Self::INTEGER) { Self::INTEGER_OR_CODE } else { Self::NONE };
            self.is_within(allowed | codes | Self::NULL_WORD)
        };
        let unit = if self.has(Self::NANOSECONDS) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        let precision = if self.has(Self::DISTANT) { Self::DISTANT } else { Self::NANOSECONDS };
        let number = Self::INTEGER | Self::NEGATIVE | Self::DECIMAL | Self::NUMBER_OR_CODE;
        match self {
            _ if only(Self::INTEGER_OR_CODE) => DataType::Utf8,
            Self::BOOLEAN => DataType::Boolean,
            _ if only(Self::INTEGER | Self::NEGATIVE | Self::LONG) => DataType::Int64,
            _ if only(Self::INTEGER | Self::LONG | Self::UNSIGNED) => DataType::UInt64,
            _ if only(number) && self.has(Self::DECIMAL) && !is_key => DataType::Float64,
            _ if only(Self::DATE | Self::DISTANT) => DataType::Date32,
            _ if only(Self::DATE | Self::LOCAL | precision) => DataType::Timestamp(unit, None),
            _ if only(Self::ZONED | precision) => DataType::Timestamp(unit, Some("UTC".into())),
            _ if only(Self::TIME) => DataType::Time64(TimeUnit::Microsecond),
            _ => DataType::Utf8,
        }
    }
}

impl BitOr for Evidence {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Evidence {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// One value, as a file spells it.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Missing,
    /// A field of a delimited file, where quotes say nothing about type.
    Field(&'a [u8]),
    /// A field of a file separated by semicolons, where `1.200` often means twelve hundred.
    ContinentalField(&'a [u8]),
    /// A JSON string, which is never a number or a boolean.
    String(&'a [u8]),
    /// A JSON number or boolean, which is never a code.
    Literal(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn of_partition(value: &'a Option<String>) -> Self {
        value.as_ref().map_or(Self::Missing, |value| Self::Field(value.as_bytes()))
    }

    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Missing => None,
            Self::Field(text) | Self::ContinentalField(text) | Self::String(text) | Self::Literal(text) => Some(text),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Integer(i128),
    Float(f64),
    Boolean(bool),
    /// In UTC if it had an offset. A date is its midnight.
    Moment {
        at: NaiveDateTime,
        is_zoned: bool,
    },
    Microseconds(i64),
    Text,
}

const TEXT: (Evidence, Value) = (Evidence::TEXT, Value::Text);

pub(crate) fn is_null_word(text: &[u8]) -> bool {
    matches!(text.trim_ascii(), b"" | b"NA" | b"N/A" | b"NULL" | b"\\N" | b"null" | b"n/a" | b"#N/A")
}

#[inline(always)]
pub(crate) fn classify(cell: Cell<'_>, date_format: Option<&str>) -> (Evidence, Value) {
    // The commonest value is an integer that any type of number holds, and it needs no call.
    if let (Cell::Field(text) | Cell::ContinentalField(text) | Cell::Literal(text), None) = (cell, date_format)
        && matches!(text, [b'1'..=b'9', .., b'0'..=b'9'] if text.len() <= f64::DIGITS as usize)
        && let Ok(number) = lexical_core::parse_with_options::<u64, STANDARD>(text, &LARGE_NUMBERS)
    {
        return (Evidence::INTEGER, Value::Integer(number.into()));
    }
    classify_any(cell, date_format)
}

fn classify_any(cell: Cell<'_>, date_format: Option<&str>) -> (Evidence, Value) {
    let Some(text) = cell.text().map(<[u8]>::trim_ascii) else { return (Evidence::NONE, Value::Null) };
    if let Some(moment) = date_format.and_then(|format| formatted_moment(text, format)) {
        return moment;
    }
    let is_string = matches!(cell, Cell::String(_));
    if !is_string && let Some(number) = number(text, matches!(cell, Cell::Literal(_))) {
        let may_be_thousands = matches!(cell, Cell::ContinentalField(_))
            && matches!(text.strip_prefix(b"-").unwrap_or(text), [b'1'..=b'9', more @ .., b'.', _, _, _] if more.len() < 3);
        return if may_be_thousands { (Evidence::NUMBER_OR_CODE, number.1) } else { number };
    }
    match text {
        [_, _, _, _, b'-', _, _, b'-', _, _, ..] => iso_moment(text).unwrap_or(TEXT),
        [_, _, b':', _, _, b':', _, _, ..] => time_of_day(text).unwrap_or(TEXT),
        _ if is_null_word(text) => (Evidence::NULL_WORD, Value::Null),
        _ if is_string => TEXT,
        _ if text.eq_ignore_ascii_case(b"true") => (Evidence::BOOLEAN, Value::Boolean(true)),
        _ if text.eq_ignore_ascii_case(b"false") => (Evidence::BOOLEAN, Value::Boolean(false)),
        b"NaN" | b"nan" => (Evidence::NUMBER_OR_CODE, Value::Float(f64::NAN)),
        b"inf" | b"Inf" | b"Infinity" => (Evidence::NUMBER_OR_CODE, Value::Float(f64::INFINITY)),
        b"-inf" | b"-Inf" | b"-Infinity" => (Evidence::NUMBER_OR_CODE, Value::Float(f64::NEG_INFINITY)),
        _ => TEXT,
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

#[inline]
fn number(text: &[u8], is_literal: bool) -> Option<(Evidence, Value)> {
    let (sign, unsigned) = match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign, rest),
        _ => (0, text),
    };
    let (whole, rest) = split_digits(unsigned);
    if matches!(whole, [b'0', _, ..]) || (whole.is_empty() && !rest.starts_with(b".")) {
        return None;
    }
    if !rest.is_empty() || (sign, whole) == (b'-', b"0") {
        return float(text, whole, rest, is_literal);
    }
    let magnitude =
        whole.iter().try_fold(0u64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let (mut evidence, value) = match sign {
        b'+' => return None,
        b'-' => (Evidence::NEGATIVE, -i128::from(magnitude)),
        _ => (Evidence::INTEGER, i128::from(magnitude)),
    };
    if magnitude > 1 << f64::MANTISSA_DIGITS {
        evidence |= if i64::try_from(value).is_ok() { Evidence::LONG } else { Evidence::UNSIGNED };
    }
    Some((evidence, Value::Integer(value)))
}

fn float(text: &[u8], whole: &[u8], rest: &[u8], is_literal: bool) -> Option<(Evidence, Value)> {
    let (fraction, exponent) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let value = lexical_core::parse::<f64>(text).ok().filter(|value| value.is_finite())?;
    // A float holds 15 digits for certain, and programs print up to 17. Past that, see whether any are lost.
    if whole.len() + fraction.len() > 17 || whole.len() > 13 {
        let digits = [whole, fraction].concat();
        let significant = std::str::from_utf8(&digits).ok()?.trim_matches('0');
        let printed = format!("{:.*e}", significant.len().max(1) - 1, value.abs()).replace('.', "");
        if !printed.starts_with(significant) && !format!("{:e}", value.abs()).replace('.', "").starts_with(significant)
        {
            return None;
        }
    }
    let is_plainly_a_number = !fraction.is_empty() || matches!(exponent, [_, b'-' | b'+', ..]);
    let is_decimal = is_literal || (is_plainly_a_number && text[0] != b'+');
    Some((if is_decimal { Evidence::DECIMAL } else { Evidence::NUMBER_OR_CODE }, Value::Float(value)))
}

fn moment(kind: Evidence, at: NaiveDateTime) -> (Evidence, Value) {
    let mut evidence = kind;
    if !at.nanosecond().is_multiple_of(1000) {
        evidence |= Evidence::NANOSECONDS;
    }
    if !(1678..2262).contains(&chrono::Datelike::year(&at)) {
        evidence |= Evidence::DISTANT;
    }
    (evidence, Value::Moment { at, is_zoned: kind == Evidence::ZONED })
}

fn iso_moment(text: &[u8]) -> Option<(Evidence, Value)> {
    let text = std::str::from_utf8(text).ok()?;
    let (kind, at) = match text.as_bytes()[10..] {
        [] => (Evidence::DATE, arrow::compute::kernels::cast_utils::string_to_datetime(&Utc, text).ok()?),
        [separator, h, hh, b':', m, mm, ref rest @ ..] => {
            let zone = rest.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'));
            if zone.unwrap_or(rest.len()) > ":00.123456789".len() {
                return None;
            }
            let parse = |text: &str| arrow::compute::kernels::cast_utils::string_to_datetime(&Utc, text).ok();
            let at = if rest.starts_with(b":") {
                parse(text)?
            } else {
                let time = [separator, h, hh, b':', m, mm].map(char::from).iter().collect::<String>();
                parse(&format!("{}{time}:00{}", text.get(..10)?, text.get(16..)?))?
            };
            (if zone.is_some() { Evidence::ZONED } else { Evidence::LOCAL }, at)
        }
        _ => return None,
    };
    Some(moment(kind, at.naive_utc()))
}

fn formatted_moment(text: &[u8], format: &str) -> Option<(Evidence, Value)> {
    let text = std::str::from_utf8(text).ok()?;
    let zoned = || DateTime::parse_from_str(text, format).map(|at| moment(Evidence::ZONED, at.naive_utc()));
    let local = |_| NaiveDateTime::parse_from_str(text, format).map(|at| moment(Evidence::LOCAL, at));
    let date = |_| NaiveDate::parse_from_str(text, format).map(|day| moment(Evidence::DATE, day.into()));
    zoned().or_else(local).or_else(date).ok()
}

fn time_of_day(text: &[u8]) -> Option<(Evidence, Value)> {
    let time: NaiveTime = std::str::from_utf8(text).ok()?.parse().ok()?;
    let microseconds = i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000);
    let is_exact = text.len() <= "00:00:00.123456".len() && time.nanosecond() < 1_000_000_000;
    is_exact.then_some((Evidence::TIME, Value::Microseconds(microseconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_to_an_integer_agrees_with_the_long_one() {
        let digits = "98765432109876543210";
        for (length, odd) in
            (1..=digits.len()).flat_map(|length| ["", ".", "e", "_", " ", "-"].map(|odd| (length, odd)))
        {
            for text in (0..=length).map(|at| [&digits[..at], odd, &digits[at..length]].concat()) {
                let cell = Cell::ContinentalField(text.as_bytes());
                assert_eq!(classify(cell, None), classify_any(cell, None), "{text}");
            }
        }
    }

    #[test]
    fn a_column_gets_the_narrowest_type_that_loses_nothing() {
        let cases = [
            ("1|-2|NA|\\N", "Int64"),
            ("1|00501", "Utf8"),
            ("1|+44", "Utf8"),
            ("1|1E5|0E8", "Utf8"),
            ("1|1E5|.097|NaN", "Float64"),
            ("0|1e-05", "Float64"),
            ("10.357019999999999|1.000000000000000056e-01|0.00012345678901234567", "Float64"),
            ("0.5|9007199254740993", "Utf8"),
            ("12345678901234567.89", "Utf8"),
            ("1|18446744073709551613", "UInt64"),
            ("-1|18446744073709551613", "Utf8"),
            ("1234567890123456789012", "Utf8"),
            ("NA|NULL", "Utf8"),
            ("true|FALSE", "Boolean"),
            ("2024-02-29|9999-12-31|N/A", "Date32"),
            ("2023-02-29", "Utf8"),
            ("0001-01-01|9999-12-31 23:59:59|2024-01-01T10:30", "Timestamp(µs)"),
            ("2024-01-01T00:00:00Z|2024-01-01 10:00:00+01:00", "Timestamp(µs, \"UTC\")"),
            ("2024-01-01T00:00:00Z|2024-01-01 10:00:00", "Utf8"),
            ("2024-01-01 00:00:00.123456789", "Timestamp(ns)"),
            ("2024-01-01 00:00:00.123456789|9999-12-31", "Utf8"),
            ("09:30:00|23:59:59.5", "Time64(µs)"),
        ];
        for (values, expected) in cases {
            let evidence = values.split('|').map(|value| classify(Cell::Field(value.as_bytes()), None).0);
            assert_eq!(evidence.reduce(BitOr::bitor).unwrap().data_type(false).to_string(), expected, "{values}");
        }
    }
}
