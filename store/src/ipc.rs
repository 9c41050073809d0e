//! Reads a table's Arrow IPC file in place.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use arrow::ipc::{Block, Footer, root_as_footer};
use xxhash_rust::xxh3::Xxh3;

use crate::Result;
use crate::mapping::Mapping;

/// The footer's length and the closing magic.
const TRAILER_BYTES: usize = 10;

/// The parts of the file that describe its one record batch.
pub(crate) struct Layout<'a> {
    mapping: &'a Mapping,
    footer: Footer<'a>,
    block: Block,
    pub checksum: String,
}

impl<'a> Layout<'a> {
    pub fn parse(mapping: &'a Mapping) -> Result<Self> {
        let parse = || {
            let bytes = mapping.bytes();
            let (body, trailer) = bytes.split_last_chunk::<TRAILER_BYTES>()?;
            let footer_start = body.len().checked_sub(read_footer_length(*trailer).ok()?)?;
            let footer = root_as_footer(&body[footer_start..]).ok()?;
            let block = *footer.recordBatches()?.iter().next()?;
            let head_bytes = block.offset().checked_add(block.metaDataLength().into())?;
            let mut hasher = Xxh3::new();
            hasher.update(bytes.get(..usize::try_from(head_bytes).ok()?)?);
            hasher.update(&bytes[footer_start..]);
            Some(Self { mapping, footer, block, checksum: crate::disk::checksum_of(&hasher) })
        };
        parse().ok_or_else(|| mapping.damaged("its Arrow footer cannot be read"))
    }

    pub fn schema(&self) -> Result<Schema> {
        Ok(try_fb_to_schema(self.footer.schema().ok_or_else(|| self.mapping.damaged("it has no schema"))?)?)
    }

    /// The table's columns, pointing into the mapping. Costs O(columns).
    pub fn decode(&self, expected_checksum: &str) -> Result<RecordBatch> {
        self.decode_as(expected_checksum, true)
    }

    /// For a file that another machine wrote. It reads every page.
    pub fn decode_untrusted(&self, expected_checksum: &str) -> Result<RecordBatch> {
        // The decoder slices by the lengths in the metadata without checking them.
        let decoded =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.decode_as(expected_checksum, false)));
        decoded.unwrap_or_else(|_| Err(self.mapping.damaged("its buffers lie outside it")))
    }

    fn decode_as(&self, expected_checksum: &str, is_trusted: bool) -> Result<RecordBatch> {
        if self.checksum != expected_checksum {
            return Err(self.mapping.damaged("its Arrow metadata does not match the manifest"));
        }
        let decoder = FileDecoder::new(Arc::new(self.schema()?), self.footer.version());
        // SAFETY: validation would read every page. The checksum shows that each buffer's position and length
        // are those that refmap wrote from valid arrays or has validated, and `gather` checks the contents that it uses.
        let decoder = unsafe { decoder.with_skip_validation(is_trusted) }.with_require_alignment(true);
        let message = self.mapping.buffer().slice(self.block.offset() as usize);
        decoder.read_record_batch(&self.block, &message)?.ok_or_else(|| self.mapping.damaged("it has no record batch"))
    }
}
