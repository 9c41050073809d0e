//! The pages of one flat column in one row group. Their headers and the footer are the library's.

use arrow::array::{Array, BooleanBufferBuilder};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::page::{compress, push_lengths, push_levels, push_run};
use crate::Result;

const PAGE_ROWS: usize = 16_384;
const PAGE_BYTES: usize = 128 << 10;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;

/// A column chunk's bytes, and its description.
pub(super) type Encoded = (Bytes, ColumnCloseResult);

#[derive(Default)]
pub(super) struct DictionaryPage {
    pub bytes: Vec<u8>,
    pub entries: u32,
}

impl DictionaryPage {
    /// The code of the entry that `write` adds.
    #[inline(always)]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        write(&mut self.bytes);
        self.entries += 1;
        self.entries - 1
    }
}

pub(super) struct ChunkWriter {
    pub column: ColumnDescPtr,
    pub dictionary: DictionaryPage,
    /// Whether the open page takes `values` and not `codes`, as it does once the dictionary is full.
    pub is_plain: bool,
    pub codes: Vec<u32>,
    pub values: Vec<u8>,
    /// Of each of the `values`, if they are text. Kept apart, they let the text be copied whole, and compress faster.
    pub lengths: Vec<i32>,
    pub nulls: u64,
    validity: BooleanBufferBuilder,
    has_nulls: bool,
    pages: Vec<CompressedPage>,
    rows: usize,
}

impl ChunkWriter {
    pub fn new(column: ColumnDescPtr, is_plain: bool) -> Self {
        let (dictionary, codes, values, lengths, pages) = Default::default();
        let validity = BooleanBufferBuilder::new(0);
        Self {
            column,
            dictionary,
            is_plain,
            codes,
            values,
            lengths,
            nulls: 0,
            validity,
            has_nulls: false,
            pages,
            rows: 0,
        }
    }

    /// Adds the array's rows to the open page. Returns those that have a value, for the caller to add.
    pub fn begin_rows(&mut self, array: &dyn Array) -> Vec<u32> {
        self.rows += array.len();
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.validity.append_n(array.len(), true);
            return (0..array.len() as u32).collect();
        };
        self.validity.append_buffer(nulls.inner());
        (self.has_nulls, self.nulls) = (true, self.nulls + nulls.null_count() as u64);
        let mut present = Vec::with_capacity(array.len());
        nulls.valid_slices().for_each(|(start, end)| present.extend(start as u32..end as u32));
        present
    }

    /// Closes the open page if it is due.
    pub fn end_rows(&mut self) -> Result<()> {
        let is_full = !self.is_plain && self.dictionary.bytes.len() > MAX_DICTIONARY_BYTES;
        if is_full || self.validity.len() >= PAGE_ROWS || self.values.len() >= PAGE_BYTES {
            self.close_page()?;
        }
        self.is_plain |= is_full;
        Ok(())
    }

    fn close_page(&mut self) -> Result<()> {
        let mut bytes = Vec::with_capacity(
            self.values.len() + 2 * (self.codes.len() + self.lengths.len()) + self.validity.len() / 8 + 32,
        );
        push_levels(&mut bytes, &self.validity, std::mem::take(&mut self.has_nulls));
        let encoding = if !self.lengths.is_empty() {
            push_lengths(&mut bytes, &self.lengths);
            self.lengths.clear();
            bytes.append(&mut self.values);
            Encoding::DELTA_LENGTH_BYTE_ARRAY
        } else if self.codes.is_empty() {
            bytes.append(&mut self.values);
            Encoding::PLAIN
        } else {
            let width = self.dictionary.entries.next_power_of_two().ilog2().max(1);
            bytes.push(width as u8);
            push_run(&mut bytes, &self.codes, width);
            self.codes.clear();
            Encoding::RLE_DICTIONARY
        };
        let page = Page::DataPage {
            buf: compress(&bytes)?.into(),
            num_values: self.validity.finish().len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, bytes.len()));
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        self.pages.iter().map(CompressedPage::compressed_size).sum::<usize>() + 4 * self.dictionary.bytes.len()
    }

    pub fn close(mut self, statistics: Statistics, text_bytes: Option<i64>) -> Result<Encoded> {
        if !self.validity.is_empty() {
            self.close_page()?;
        }
        let page_bytes: usize = self.pages.iter().map(|page| page.compressed_size() + 64).sum();
        let mut sink = TrackedWrite::new(Vec::with_capacity(page_bytes + self.dictionary.bytes.len()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut metadata = ColumnChunkMetaData::builder(self.column);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let (mut data_offset, mut uncompressed) = (0, 0);
        if let DictionaryPage { bytes, entries: num_values @ 1.. } = self.dictionary {
            let buf = compress(&bytes)?.into();
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            let written = writer.write_page(CompressedPage::new(page, bytes.len()))?;
            (data_offset, uncompressed) = (written.bytes_written, written.uncompressed_size);
            metadata = metadata.set_dictionary_page_offset(Some(0));
        }
        for page in self.pages {
            encodings.push(page.encoding());
            uncompressed += writer.write_page(page)?.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = metadata
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_data_page_offset(data_offset as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_unencoded_byte_array_data_bytes(text_bytes)
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, self.rows as u64);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        Ok((
            bytes,
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index },
        ))
    }
}
