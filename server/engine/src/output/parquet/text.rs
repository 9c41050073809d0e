//! Encodes a text column. Enriched events are mostly looked-up text, and the library's writer spends several times
//! longer on it than the lookups take. Page headers and the footer are still the library's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringArray, UInt32Array};
use arrow::datatypes::UInt32Type;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::page::{compress, push_levels, push_run};
use super::values::{Bounds, Dictionary, Value, push_plain};
use crate::Result;

const PAGE_ROWS: usize = 16_384;
const PAGE_BYTES: usize = 128 << 10;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// Longer bounds would swell the footer, and help no reader.
const MAX_BOUND_BYTES: usize = 256;
const UNSEEN: u32 = u32::MAX;

pub(super) struct TextWriter {
    column: ColumnDescPtr,
    dictionary: Dictionary,
    /// Once the dictionary is full, later pages hold the values themselves.
    is_plain: bool,
    bounds: Bounds,
    page: OpenPage,
    pages: Vec<CompressedPage>,
    rows: usize,
    nulls: usize,
    text_bytes: usize,
}

struct OpenPage {
    validity: BooleanBufferBuilder,
    has_nulls: bool,
    codes: Vec<u32>,
    values: Vec<u8>,
}

impl TextWriter {
    pub fn new(column: ColumnDescPtr, is_plain: bool) -> Self {
        let page = OpenPage {
            validity: BooleanBufferBuilder::new(0),
            has_nulls: false,
            codes: Vec::new(),
            values: Vec::new(),
        };
        let (dictionary, bounds) = Default::default();
        Self { column, dictionary, is_plain, bounds, page, pages: Vec::new(), rows: 0, nulls: 0, text_bytes: 0 }
    }

    /// Takes Utf8, or a dictionary of it with UInt32 keys.
    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let present: Vec<u32> = match &nulls {
            Some(nulls) => {
                self.page.validity.append_buffer(nulls.inner());
                (self.page.has_nulls, self.nulls) = (true, self.nulls + nulls.null_count());
                let mut present = Vec::with_capacity(array.len());
                nulls.valid_slices().for_each(|(start, end)| present.extend(start as u32..end as u32));
                present
            }
            None => {
                self.page.validity.append_n(array.len(), true);
                (0..array.len() as u32).collect()
            }
        };
        self.rows += array.len();
        match array.as_dictionary_opt::<UInt32Type>() {
            Some(shared) => self.write_shared(shared.keys(), shared.values(), present),
            None if self.is_plain => self.write_plain(array.as_string(), &present),
            None => {
                let values = array.as_string();
                self.page
                    .codes
                    .extend(present.iter().map(|&row| self.dictionary.code(Value::new(values, row), &mut self.bounds)));
            }
        }
        let is_full = !self.is_plain && self.dictionary.page.len() > MAX_DICTIONARY_BYTES;
        if is_full || self.page.validity.len() >= PAGE_ROWS || self.page.values.len() >= PAGE_BYTES {
            self.close_page()?;
        }
        self.is_plain |= is_full;
        Ok(())
    }

    fn write_shared(&mut self, keys: &UInt32Array, values: &ArrayRef, mut rows: Vec<u32>) {
        let keys = keys.values().as_ref();
        rows.iter_mut().for_each(|row| *row = keys[*row as usize]);
        if self.is_plain {
            return self.write_plain(values.as_string(), &rows);
        }
        let mut codes = match self.dictionary.shared.take() {
            Some((known, codes)) if Arc::ptr_eq(&known, values) => codes,
            _ => vec![UNSEEN; values.len()],
        };
        let text = values.as_string();
        self.page.codes.extend(rows.iter().map(|&row| {
            let code = &mut codes[row as usize];
            if *code == UNSEEN {
                *code = self.dictionary.push(Value::new(text, row), &mut self.bounds);
            }
            *code
        }));
        self.dictionary.shared = Some((values.clone(), codes));
    }

    fn write_plain(&mut self, values: &StringArray, rows: &[u32]) {
        let before = self.page.values.len();
        for &row in rows {
            let value = Value::new(values, row);
            self.bounds.include(value);
            push_plain(&mut self.page.values, value);
        }
        self.text_bytes += self.page.values.len() - before - size_of_val(rows);
    }

    fn close_page(&mut self) -> Result<()> {
        let OpenPage { validity, has_nulls, codes, values } = &mut self.page;
        let mut bytes = Vec::with_capacity(values.len() + 2 * codes.len() + validity.len() / 8 + 32);
        push_levels(&mut bytes, validity, std::mem::take(has_nulls));
        let encoding = if codes.is_empty() {
            bytes.append(values);
            Encoding::PLAIN
        } else {
            let width = self.dictionary.lengths.len().next_power_of_two().ilog2().max(1);
            bytes.push(width as u8);
            push_run(&mut bytes, codes, width);
            self.text_bytes +=
                codes.drain(..).map(|code| self.dictionary.lengths[code as usize] as usize).sum::<usize>();
            Encoding::RLE_DICTIONARY
        };
        let page = Page::DataPage {
            buf: compress(&bytes)?.into(),
            num_values: validity.finish().len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, bytes.len()));
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        self.pages.iter().map(CompressedPage::compressed_size).sum::<usize>() + 2 * self.dictionary.page.len()
    }

    /// The column chunk's bytes, and its description.
    pub fn close(mut self) -> Result<(Bytes, ColumnCloseResult)> {
        if !self.page.validity.is_empty() {
            self.close_page()?;
        }
        let mut sink = TrackedWrite::new(Vec::with_capacity(self.memory_size() + 64 * self.pages.len()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut metadata = ColumnChunkMetaData::builder(self.column);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let (mut data_offset, mut uncompressed) = (0, 0);
        if !self.dictionary.lengths.is_empty() {
            let (bytes, num_values) = (&self.dictionary.page, self.dictionary.lengths.len() as u32);
            let page = Page::DictionaryPage {
                buf: compress(bytes)?.into(),
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            let written = writer.write_page(CompressedPage::new(page, bytes.len()))?;
            (data_offset, uncompressed) = (written.bytes_written, written.uncompressed_size);
            metadata = metadata.set_dictionary_page_offset(Some(0));
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        for page in self.pages {
            uncompressed += writer.write_page(page)?.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let bounds = self.bounds.0.filter(|bounds| bounds.iter().all(|(_, bound)| bound.len() <= MAX_BOUND_BYTES));
        let (least, most) = bounds.map(|[(_, least), (_, most)]| (least.into(), most.into())).unzip();
        let metadata = metadata
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_data_page_offset(data_offset as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_unencoded_byte_array_data_bytes(Some(self.text_bytes as i64))
            .set_statistics(Statistics::byte_array(least, most, None, Some(self.nulls as u64), false))
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, self.rows as u64);
        Ok((
            bytes,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}
