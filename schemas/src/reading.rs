//! Settings that say how to read a source, for tables and events alike.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Each setting overrides a guess.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadSettings {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, ColumnType>,
    /// The columns to keep or, with `header = false`, the names of all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<Delimiter>,
    /// Words that mean null in every column of a delimited file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nulls: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// A `strftime` pattern for dates or timestamps that are not ISO 8601.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_format: Option<String>,
}

impl ReadSettings {
    pub(crate) const NAMES: &[&str] = &["types", "columns", "header", "delimiter", "nulls", "encoding", "date_format"];

    pub fn override_with(&mut self, other: Self) {
        let Self { types, columns, header, delimiter, nulls, encoding, date_format } = other;
        self.types.extend(types);
        self.nulls.extend(nulls);
        self.columns = columns.or(self.columns.take());
        self.header = header.or(self.header);
        self.delimiter = delimiter.or(self.delimiter);
        self.encoding = encoding.or(self.encoding.take());
        self.date_format = date_format.or(self.date_format.take());
    }
}

/// The byte between the fields of a delimited file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Delimiter(pub u8);

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(Self(b'\t')),
            [byte] if !b"\"\r\n".contains(byte) => Ok(Self(*byte)),
            _ => Err(format!("{text:?} cannot be a delimiter: give one ASCII character, or `tab`")),
        }
    }
}

impl fmt::Display for Delimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        char::from(self.0).fmt(f)
    }
}

/// A type that a user can declare for a column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

serde_as_text!(Delimiter, ColumnType);
