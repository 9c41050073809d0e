//! What has been seen of a text column, nested values included, and the way to read it that follows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use indexmap::IndexMap;

use super::guess::{Guess, Preference, Seen};
use super::value::Evidence;

/// Objects with more distinct keys than this are maps in disguise, and are kept as JSON text.
pub(super) const MAX_NESTED_FIELDS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub seen: Seen,
    pub fields: IndexMap<String, Shape>,
    pub item: Option<Box<Shape>>,
}

impl Shape {
    pub fn merge(&mut self, other: &Self) {
        self.seen.merge(other.seen);
        for (name, field) in &other.fields {
            self.fields.entry(name.clone()).or_default().merge(field);
        }
        if let Some(item) = &other.item {
            self.item.get_or_insert_default().merge(item);
        }
    }

    pub fn is_blank(&self) -> bool {
        self.seen.plain.is_blank()
    }

    pub fn reading(&self, is_key: bool, preference: Preference) -> Reading {
        match self.seen.plain {
            Evidence::OBJECT if (1..=MAX_NESTED_FIELDS).contains(&self.fields.len()) => Reading::Struct(
                self.fields.iter().map(|(name, field)| (name.clone(), field.reading(false, preference))).collect(),
            ),
            Evidence::OBJECT if self.fields.is_empty() => Reading::EmptyObject,
            Evidence::ARRAY => {
                Reading::List(Box::new(self.item.clone().unwrap_or_default().reading(false, preference)))
            }
            _ if self.seen.is_settled() || self.seen.plain.has(Evidence::OBJECT | Evidence::ARRAY) => Reading::Text,
            _ => Reading::Guessed(Guess { seen: self.seen, is_key, preference }),
        }
    }
}

/// How the cells of a text column become an array.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    /// Nothing further could change this.
    Text,
    /// Holds as long as further evidence gives the same type.
    Guessed(Guess),
    /// The guess is only of how values are spelled.
    Declared(DataType, Guess),
    Struct(IndexMap<String, Reading>),
    /// Text, because Parquet has no struct without fields.
    EmptyObject,
    List(Box<Reading>),
}

impl Reading {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Text | Self::EmptyObject => DataType::Utf8,
            Self::Guessed(guess) => guess.decide().0,
            Self::Declared(data_type, _) => data_type.clone(),
            Self::Struct(fields) => DataType::Struct(struct_fields(fields)),
            Self::List(item) => DataType::List(Arc::new(Field::new_list_field(item.data_type(), true))),
        }
    }
}

pub(super) fn struct_fields(fields: &IndexMap<String, Reading>) -> Fields {
    fields.iter().map(|(name, field)| Field::new(name, field.data_type(), true)).collect()
}
