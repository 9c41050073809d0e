//! Encodes a text column. Enriched events are mostly looked-up text, and the library's writer spends several times
//! longer on it than the lookups take.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::UInt32Type;
use foldhash::fast::RandomState;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{ChunkWriter, DictionaryPage, Encoded};
use super::values::{Bounds, Value, push_plain};
use crate::Result;

/// Longer bounds would swell the footer, and help no reader.
const MAX_BOUND_BYTES: usize = 256;
const UNSEEN: u32 = u32::MAX;

pub(super) struct TextWriter {
    pub chunk: ChunkWriter,
    entries: Entries,
    /// A short value is its own key. A long one's key is its hash, so a hit must be confirmed.
    codes: HashMap<u128, u32, RandomState>,
    /// The values of the dictionary array being written, and the code of each that has been used.
    shared: Option<(ArrayRef, Vec<u32>)>,
    text_bytes: usize,
}

#[derive(Default)]
struct Entries {
    /// Where each is in the dictionary page, by its code.
    spans: Vec<(u32, u32)>,
    bounds: Bounds,
}

impl Entries {
    fn push(&mut self, value: Value<'_>, page: &mut DictionaryPage) -> u32 {
        self.bounds.include(value);
        let code = page.push(|bytes| push_plain(bytes, value));
        self.spans.push(((page.bytes.len() - value.bytes().len()) as u32, value.bytes().len() as u32));
        code
    }

    fn get<'a>(&self, code: u32, page: &'a DictionaryPage) -> &'a [u8] {
        let (start, length) = self.spans[code as usize];
        &page.bytes[start as usize..][..length as usize]
    }
}

impl TextWriter {
    pub fn new(column: ColumnDescPtr, is_plain: bool) -> Self {
        let (entries, codes) = Default::default();
        Self { chunk: ChunkWriter::new(column, is_plain), entries, codes, shared: None, text_bytes: 0 }
    }

    /// Takes Utf8, or a dictionary of it with UInt32 keys.
    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let (mut rows, earlier_codes) = (self.chunk.begin_rows(array), self.chunk.codes.len());
        let shared = array.as_dictionary_opt::<UInt32Type>();
        if let Some(keys) = shared.map(|shared| &shared.keys().values()[..]) {
            rows.iter_mut().for_each(|row| *row = keys[*row as usize]);
        }
        let values = shared.map_or(array, |shared| shared.values());
        match (self.chunk.is_plain, shared) {
            (true, _) => self.write_plain(values.as_string(), &rows, shared.is_none()),
            (false, Some(_)) => self.write_shared(values, &rows),
            (false, None) => self.write_codes(values.as_string(), &rows),
        }
        let length = |&code: &u32| self.entries.spans[code as usize].1 as usize;
        self.text_bytes += self.chunk.codes[earlier_codes..].iter().map(length).sum::<usize>();
        self.chunk.end_rows()
    }

    fn write_codes(&mut self, values: &StringArray, rows: &[u32]) {
        let Self { chunk: ChunkWriter { codes, dictionary, .. }, entries, codes: known, .. } = self;
        codes.extend(rows.iter().map(|&row| {
            let value = Value::new(values, row);
            let short = value.as_short();
            let key = short.unwrap_or_else(|| u128::from(known.hasher().hash_one(value.bytes())) << 8 | 0xFF);
            match known.get(&key) {
                Some(&code) if short.is_some() || entries.get(code, dictionary) == value.bytes() => code,
                _ => {
                    let code = entries.push(value, dictionary);
                    known.insert(key, code);
                    code
                }
            }
        }));
    }

    fn write_shared(&mut self, values: &ArrayRef, rows: &[u32]) {
        let mut codes = match self.shared.take() {
            Some((known, codes)) if Arc::ptr_eq(&known, values) => codes,
            _ => vec![UNSEEN; values.len()],
        };
        let text = values.as_string();
        self.chunk.codes.extend(rows.iter().map(|&row| {
            let code = &mut codes[row as usize];
            if *code == UNSEEN {
                *code = self.entries.push(Value::new(text, row), &mut self.chunk.dictionary);
            }
            *code
        }));
        self.shared = Some((values.clone(), codes));
    }

    fn write_plain(&mut self, values: &StringArray, rows: &[u32], are_in_order: bool) {
        let Self { chunk, entries, .. } = self;
        let mut bytes = 0;
        chunk.lengths.extend(rows.iter().map(|&row| {
            let value = Value::new(values, row);
            entries.bounds.include(value);
            bytes += value.bytes().len();
            value.bytes().len() as i32
        }));
        self.text_bytes += bytes;
        let offsets = values.value_offsets();
        let all = &values.value_data()[offsets[0] as usize..offsets[values.len()] as usize];
        // A null may have bytes of its own.
        if are_in_order && all.len() == bytes {
            chunk.values.extend_from_slice(all);
        } else {
            rows.iter().for_each(|&row| chunk.values.extend_from_slice(values.value(row as usize).as_bytes()));
        }
    }

    pub fn close(self) -> Result<Encoded> {
        let is_short = |bounds: &[(u128, Vec<u8>); 2]| bounds.iter().all(|(_, bound)| bound.len() <= MAX_BOUND_BYTES);
        let bounds = self.entries.bounds.0.filter(is_short);
        let (least, most) = bounds.map(|[(_, least), (_, most)]| (least.into(), most.into())).unzip();
        let statistics = Statistics::byte_array(least, most, None, Some(self.chunk.nulls), false);
        self.chunk.close(statistics, Some(self.text_bytes as i64))
    }
}
