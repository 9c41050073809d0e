//! Blocks of JSON objects to batches. Values stay as written until their column's type is known, so that no
//! number passes through a float.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::StreamDeserializer;
use serde_json::de::StrRead;
use serde_json::value::RawValue;

use super::blocks::{Block, Fault};
use super::column::{Unfit, build_column};
use super::shape::{MAX_NESTED_FIELDS, Reading, Shape, struct_fields};
use super::value::{Cell, Evidence};
use super::{Failure, Passed, Wanted, too_narrow};
use crate::{BATCH_ROWS, MAX_COLUMNS, Result};

/// Deeper values are kept as JSON text.
const MAX_DEPTH: usize = 24;

/// The end of the last whole object of a file whose objects may span lines. In an array, the commas between
/// them and the closing bracket are blanked out, which leaves the same as JSON Lines.
pub(super) fn cut(bytes: &mut [u8], is_array: bool, is_last: bool) -> Result<usize, Fault> {
    let (mut depth, mut end, mut position, mut is_closed) = (0usize, 0, 0, false);
    while let Some(&byte) = bytes.get(position) {
        match byte {
            b'"' => position = string_end(bytes, position + 1),
            b'{' | b'[' => depth += 1,
            b',' if is_array && depth == 0 => bytes[position] = b' ',
            b']' if is_array && depth == 0 && is_last && !is_closed => (bytes[position], is_closed) = (b' ', true),
            b'}' | b']' if depth > 0 => {
                depth -= 1;
                end = if depth == 0 { position + 1 } else { end };
            }
            _ => {}
        }
        position += 1;
    }
    if is_last && is_array && !is_closed {
        return Err(Fault(bytes.len(), "the JSON array is never closed; is the file cut short?".into()));
    }
    Ok(if is_last { bytes.len() } else { end })
}

fn string_end(bytes: &[u8], mut position: usize) -> usize {
    while let Some(skipped) = bytes.get(position..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[position + skipped] == b'"' {
            return position + skipped;
        }
        position += skipped + 2;
    }
    bytes.len()
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object for each row")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                let mut entries = Vec::with_capacity(16);
                while let Some(entry) = map.next_entry()? {
                    entries.push(entry);
                }
                Ok(Object(entries))
            }
        }
        deserializer.deserialize_map(Entries)
    }
}

pub(super) struct JsonBlock<'a> {
    block: &'a Block,
    date_format: Option<&'a str>,
    text: &'a str,
    /// Whether each row is a line, so that reading can go on after a bad one.
    is_lines: bool,
    /// Reads the text from `stream_start` on.
    stream: StreamDeserializer<'a, StrRead<'a>, Object<'a>>,
    stream_start: usize,
    rows: Vec<Object<'a>>,
    ends: Vec<usize>,
}

impl<'a> JsonBlock<'a> {
    pub fn new(block: &'a Block, date_format: Option<&'a str>, is_lines: bool) -> Result<Self> {
        let text = block.text()?;
        let stream = serde_json::Deserializer::from_str(text).into_iter();
        Ok(Self { block, date_format, text, is_lines, stream, stream_start: 0, rows: Vec::new(), ends: Vec::new() })
    }

    /// Moves on to the next batch of rows, and returns where each begins. Empty at the end.
    pub fn advance(&mut self, pass_over: Passed<'_>) -> Result<Vec<usize>> {
        self.rows.clear();
        self.ends.clear();
        let mut starts = Vec::new();
        while starts.len() < BATCH_ROWS {
            let start =
                self.text.len() - self.text[self.stream_start + self.stream.byte_offset()..].trim_ascii_start().len();
            match self.stream.next() {
                None => break,
                Some(Ok(row)) => {
                    self.rows.push(row);
                    self.ends.push(self.stream_start + self.stream.byte_offset());
                    starts.push(start);
                }
                Some(Err(error)) => {
                    let message = error.to_string();
                    let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
                    let error = self.block.malformed(Fault(start, format!("this is not valid JSON: {problem}")));
                    if !self.is_lines {
                        return Err(error);
                    }
                    self.stream_start = self.text[start..].find('\n').map_or(self.text.len(), |end| start + end);
                    self.stream = serde_json::Deserializer::from_str(&self.text[self.stream_start..]).into_iter();
                    pass_over(start..self.stream_start, error)?;
                }
            }
        }
        Ok(starts)
    }

    /// Removes a row of the batch, and returns where it ends.
    pub fn discard(&mut self, row: usize) -> usize {
        self.rows.remove(row);
        self.ends.remove(row)
    }

    pub fn observe(&self, row_shape: &mut Shape) {
        self.rows.iter().for_each(|row| self.observe_object(row, row_shape, MAX_COLUMNS, 0));
    }

    /// Stops adding fields one past `max_fields`, which is enough to show that there are too many.
    fn observe_object(&self, object: &Object<'_>, shape: &mut Shape, max_fields: usize, depth: usize) {
        for (Text(name), value) in &object.0 {
            if !shape.fields.contains_key(&**name) && shape.fields.len() <= max_fields {
                shape.fields.insert(name.to_string(), Shape::default());
            }
            if let Some(field) = shape.fields.get_mut(&**name).filter(|field| !field.seen.is_settled()) {
                self.observe_value(value, field, depth + 1);
            }
        }
    }

    fn observe_value(&self, value: &RawValue, shape: &mut Shape, depth: usize) {
        if depth < MAX_DEPTH
            && let Some(object) = nested::<Object<'_>>(value, '{')
        {
            shape.seen.add(Evidence::OBJECT);
            self.observe_object(&object, shape, MAX_NESTED_FIELDS, depth);
        } else if depth < MAX_DEPTH
            && let Some(items) = nested::<Vec<&RawValue>>(value, '[')
        {
            shape.seen.add(Evidence::ARRAY);
            items.iter().for_each(|item| self.observe_value(item, shape.item.get_or_insert_default(), depth + 1));
        } else {
            shape.seen.observe([cell(Some(value), &unescape(Some(value)))], self.date_format);
        }
    }

    /// `known` are all the keys that have been seen in this file.
    pub fn build(
        &self,
        wanted: &[Wanted<'_>],
        known: &IndexMap<String, Shape>,
        starts: &[usize],
    ) -> Result<Vec<ArrayRef>, Failure> {
        let mut columns = vec![Vec::new(); known.len()];
        wanted.iter().for_each(|column| columns[column.position] = vec![None; self.rows.len()]);
        for (row, object) in self.rows.iter().enumerate() {
            for (turn, (Text(name), value)) in object.0.iter().enumerate() {
                let usual = known.get_index(turn).is_some_and(|(expected, _)| expected == name).then_some(turn);
                let position =
                    usual.or_else(|| known.get_index_of(&**name)).ok_or_else(|| too_narrow(self.block, name))?;
                if columns[position].get_mut(row).is_some_and(|slot| slot.replace(*value).is_some()) {
                    let error = self.block.malformed(Fault(starts[row], format!("the key {name:?} appears twice")));
                    return Err(Failure { error: error.into(), row: Some(row) });
                }
            }
        }
        let build = |column: &Wanted<'_>| {
            let values = &columns[column.position];
            let shown = |row: usize| values[row].map_or("", RawValue::get).trim_matches('"').as_bytes();
            self.build_values(values, column.reading).map_err(|unfit| column.explain(unfit, self.block, starts, shown))
        };
        wanted.iter().map(build).collect()
    }

    fn build_values(&self, values: &[Option<&RawValue>], reading: &Reading) -> Result<ArrayRef, Unfit> {
        let present = || values.iter().map(|value| value.filter(|value| value.get() != "null"));
        let nulls = || Some(present().map(|value| value.is_some()).collect::<NullBuffer>());
        match reading {
            Reading::Struct(fields) => {
                let mut children = vec![vec![None; values.len()]; fields.len()];
                for (row, value) in present().enumerate().filter_map(|(row, value)| Some((row, value?))) {
                    for (Text(name), value) in nested::<Object<'_>>(value, '{').ok_or(Unfit::Guess)?.0 {
                        children[fields.get_index_of(&*name).ok_or(Unfit::Guess)?][row] = Some(value);
                    }
                }
                let arrays = children.iter().zip(fields.values()).map(|(child, field)| self.build_values(child, field));
                Ok(Arc::new(StructArray::new(struct_fields(fields), arrays.collect::<Result<_, _>>()?, nulls())))
            }
            Reading::List(item) => {
                let list =
                    |value: Option<_>| value.map_or(Ok(Vec::new()), |value| nested(value, '[').ok_or(Unfit::Guess));
                let lists: Vec<Vec<&RawValue>> = present().map(list).collect::<Result<_, _>>()?;
                let items = self.build_values(&lists.iter().flatten().copied().map(Some).collect::<Vec<_>>(), item)?;
                let field = Arc::new(Field::new_list_field(item.data_type(), true));
                Ok(Arc::new(ListArray::new(
                    field,
                    OffsetBuffer::from_lengths(lists.iter().map(Vec::len)),
                    items,
                    nulls(),
                )))
            }
            _ => {
                let is_nested = |value: &RawValue| value.get().starts_with(['{', '[']);
                let is_disproved = match reading {
                    Reading::EmptyObject => present()
                        .flatten()
                        .any(|value| nested::<Object<'_>>(value, '{').is_some_and(|object| !object.0.is_empty())),
                    Reading::Guessed(guess) if guess.seen.plain == Evidence::NONE => present().flatten().any(is_nested),
                    _ => false,
                };
                if is_disproved {
                    return Err(Unfit::Guess);
                }
                let unescaped: Vec<Option<String>> = values.iter().map(|&value| unescape(value)).collect();
                let cells: Vec<Cell<'_>> =
                    values.iter().zip(&unescaped).map(|(&value, text)| cell(value, text)).collect();
                build_column(&cells, reading, self.date_format)
            }
        }
    }
}

fn nested<'a, T: Deserialize<'a>>(value: &'a RawValue, opening: char) -> Option<T> {
    value.get().starts_with(opening).then(|| serde_json::from_str(value.get()).ok())?
}

/// The text of a string that has escapes.
fn unescape(value: Option<&RawValue>) -> Option<String> {
    nested(value.filter(|value| value.get().starts_with('"') && value.get().contains('\\'))?, '"')
}

fn cell<'a>(value: Option<&'a RawValue>, unescaped: &'a Option<String>) -> Cell<'a> {
    match (value.map(|value| value.get().as_bytes()), unescaped) {
        (None | Some(b"null"), _) => Cell::Missing,
        (_, Some(text)) => Cell::String(text.as_bytes()),
        (Some([b'"', text @ .., b'"']), _) => Cell::String(text),
        (Some(literal), _) => Cell::Literal(literal),
    }
}
