//! Settings that say how to read a source, for tables and events alike.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::written::{from_word, is_default};

/// Each setting overrides a guess.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadSettings {
    /// By column: text, integer, int32, uint64, float, decimal(P,S), boolean, date, time, timestamp or timestamp(ZONE).
    #[serde(skip_serializing_if = "is_default")]
    pub types: BTreeMap<String, ColumnType>,
    /// The columns to keep or, with `header = false`, the names of all of them.
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Option<Vec<String>>,
    /// Whether the first row names the columns.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<bool>,
    /// The number of lines above the header, or above the first row.
    #[serde(skip_serializing_if = "is_default")]
    pub skip: Option<usize>,
    /// The character between fields, or "tab".
    #[serde(skip_serializing_if = "is_default")]
    pub delimiter: Option<Mark>,
    /// The character around fields, or "none".
    #[serde(skip_serializing_if = "is_default")]
    pub quote: Option<Mark>,
    /// The character before a quote inside a field, where quotes are not doubled.
    #[serde(skip_serializing_if = "is_default")]
    pub escape: Option<Mark>,
    /// The character that begins a line to pass over, or "none".
    #[serde(skip_serializing_if = "is_default")]
    pub comment: Option<Mark>,
    /// Words that mean null in every column of a delimited file.
    #[serde(skip_serializing_if = "is_default")]
    pub nulls: Vec<String>,
    /// Such as "windows-1252". By default UTF-8, or what a byte order mark says.
    #[serde(skip_serializing_if = "is_default")]
    pub encoding: Option<String>,
    /// The decimal mark, where a column such as `1,234` could have either.
    #[serde(skip_serializing_if = "is_default")]
    pub decimal: Option<DecimalMark>,
    /// Whether 01/02/2027 is in February, where the column does not show.
    #[serde(skip_serializing_if = "is_default")]
    pub day_first: Option<bool>,
    /// A `strftime` pattern for dates or timestamps.
    #[serde(skip_serializing_if = "is_default")]
    pub date_format: Option<String>,
    /// The sheet of a workbook. By default, the first that has rows.
    #[serde(skip_serializing_if = "is_default")]
    pub sheet: Option<String>,
    /// Whether folders named `column=value` give columns. By default they do.
    #[serde(skip_serializing_if = "is_default")]
    pub partitions: Option<bool>,
    /// How many malformed rows of each file may be set aside. By default, none.
    #[serde(skip_serializing_if = "is_default")]
    pub max_bad_rows: Option<usize>,
}

impl ReadSettings {
    pub fn override_with(&mut self, mut other: Self) {
        self.types.append(&mut other.types);
        self.nulls.append(&mut other.nulls);
        macro_rules! prefer_other {
            ($($name:ident),*) => {
                let Self { types: _, nulls: _, $($name),* } = other;
                $(self.$name = $name.or(self.$name.take());)*
            };
        }
        prefer_other!(
            columns,
            header,
            skip,
            delimiter,
            quote,
            escape,
            comment,
            encoding,
            decimal,
            day_first,
            date_format,
            sheet,
            partitions,
            max_bad_rows
        );
    }
}

/// One byte with a meaning in a delimited file, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Mark(pub Option<u8>);

impl FromStr for Mark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(Self(Some(b'\t'))),
            b"" | b"none" => Ok(Self(None)),
            [byte] if !b"\r\n".contains(byte) => Ok(Self(Some(*byte))),
            _ => Err(format!("{text:?} is not one ASCII character, `tab` or `none`")),
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => f.write_str("none"),
            Some(b'\t') => f.write_str("tab"),
            Some(byte) => char::from(byte).fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

from_word!(DecimalMark);

/// A type that a user can declare for a column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum ColumnType {
    Text,
    Boolean,
    Int32,
    Int64,
    UInt64,
    Float,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp { zone: Option<String> },
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, arguments) = match text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some((name, arguments)) => (name, arguments.split(',').map(str::trim).collect()),
            None => (text, Vec::new()),
        };
        Ok(match (name.trim().to_lowercase().as_str(), arguments.as_slice()) {
            ("text" | "string" | "varchar", []) => Self::Text,
            ("boolean" | "bool", []) => Self::Boolean,
            ("int32", []) => Self::Int32,
            ("integer" | "int" | "int64" | "bigint", []) => Self::Int64,
            ("uint64", []) => Self::UInt64,
            ("float" | "float64" | "double", []) => Self::Float,
            ("decimal", [precision, scale]) => match (precision.parse(), scale.parse()) {
                (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => Self::Decimal { precision, scale },
                _ => return Err(format!("`{text}` needs a precision from 1 to 38, and a scale no larger")),
            },
            ("date", []) => Self::Date,
            ("time", []) => Self::Time,
            ("timestamp", []) => Self::Timestamp { zone: None },
            ("timestamp", [zone]) => Self::Timestamp { zone: Some((*zone).to_owned()) },
            _ => {
                return Err(format!(
                    "`{text}` is not a type: use text, integer, int32, uint64, float, decimal(P,S), boolean, date, \
                     time, timestamp or timestamp(ZONE)"
                ));
            }
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Boolean => "boolean",
            Self::Int32 => "int32",
            Self::Int64 => "integer",
            Self::UInt64 => "uint64",
            Self::Float => "float",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Date => "date",
            Self::Time => "time",
            Self::Timestamp { zone: None } => "timestamp",
            Self::Timestamp { zone: Some(zone) } => return write!(f, "timestamp({zone})"),
        })
    }
}

/// Lets serde use a type's `FromStr` and `Display`.
macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}

serde_as_text!(Mark, ColumnType);
