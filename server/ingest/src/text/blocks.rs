//! Cuts a text file into blocks of whole records, which threads can then parse apart.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr_iter;

use super::Syntax;
use crate::error::excerpt;
use crate::format::Container;
use crate::opened::Reader;
use crate::{Error, Place, Result, SourceFile};

/// Far above any real record. It is what stops an unclosed quote from swallowing a large file.
const MAX_RECORD_BYTES: usize = 128 << 20;

/// A fault at a byte offset of a block.
pub(crate) struct Fault(pub usize, pub String);

pub(crate) struct Block {
    pub bytes: Vec<u8>,
    pub first_line: u64,
    /// How much of the file on disk this block stands for.
    pub file_bytes: u64,
    pub file: Arc<str>,
}

impl Block {
    pub fn place(&self, offset: usize) -> Place {
        Place::Line(self.file.clone(), self.first_line + count_lines(&self.bytes[..offset]))
    }

    pub fn malformed(&self, Fault(offset, problem): Fault) -> Error {
        Error::Malformed { place: self.place(offset), problem }
    }

    pub fn text(&self) -> Result<&str> {
        simdutf8::compat::from_utf8(&self.bytes)
            .map_err(|error| self.malformed(not_utf8(&self.bytes, error.valid_up_to())))
    }
}

pub(super) fn not_utf8(bytes: &[u8], offset: usize) -> Fault {
    let line = bytes[..offset].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let problem = format!(
        "the text after {:?} is not UTF-8\nhint: name the file's encoding, as `encoding = \"windows-1252\"` or \
         `--encoding windows-1252`",
        excerpt(&bytes[line.max(offset.saturating_sub(40))..offset])
    );
    Fault(offset, problem)
}

fn count_lines(bytes: &[u8]) -> u64 {
    match memchr_iter(b'\n', bytes).count() {
        0 => memchr_iter(b'\r', bytes).count() as u64,
        count => count as u64,
    }
}

/// How a file's bytes become text.
#[derive(Clone, Debug)]
pub(crate) struct Decoding {
    pub container: Container,
    pub encoding: Option<&'static Encoding>,
    /// The text of a workbook's sheet.
    pub sheet: Option<Bytes>,
}

pub(crate) struct BlockReader {
    source: SourceFile,
    file: Reader,
    text: Box<dyn Read + Send>,
    pending: Block,
    file_position: u64,
    is_at_end: bool,
}

impl BlockReader {
    pub fn open(source: &SourceFile, decoding: &Decoding) -> Result<Self> {
        let file = source.open()?.reader(0);
        let bytes: Box<dyn Read + Send> = match (&decoding.sheet, decoding.container) {
            (Some(text), _) => Box::new(std::io::Cursor::new(text.clone())),
            (_, Container::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file.clone())),
            (_, Container::Zstd) => Box::new(zstd::Decoder::new(file.clone())?),
            _ => Box::new(file.clone()),
        };
        // UTF-8 passes through undecoded, so that a bad byte is reported and never replaced.
        let encoding = decoding.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8 && decoding.sheet.is_none());
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        let pending = Block { bytes: Vec::new(), first_line: 1, file_bytes: 0, file: source.name.clone() };
        let text = Box::new(decoder.build(bytes));
        Ok(Self { source: source.clone(), file, text, pending, file_position: 0, is_at_end: false })
    }

    /// The unread text, at least `bytes` of it unless the file ends first, and whether it does.
    pub fn peek(&mut self, bytes: usize) -> Result<(&Block, bool)> {
        let wanted = bytes.saturating_sub(self.pending.bytes.len());
        if wanted > 0 && !self.is_at_end {
            self.pending.bytes.reserve(wanted.min(self.source.bytes as usize + 1));
            let read = self.text.by_ref().take(wanted as u64).read_to_end(&mut self.pending.bytes);
            self.file.check_unchanged()?;
            self.is_at_end = read.map_err(|error| self.source.unreadable(error))? < wanted;
        }
        Ok((&self.pending, self.is_at_end))
    }

    pub fn skip(&mut self, bytes: usize) -> Result<()> {
        self.peek(bytes)?;
        self.split(bytes.min(self.pending.bytes.len())).map(drop)
    }

    pub fn is_finished(&self) -> bool {
        self.is_at_end && self.pending.bytes.is_empty()
    }

    /// The next block of about `bytes`. The last may be empty.
    pub fn next(&mut self, syntax: &Syntax, mut bytes: usize) -> Result<Block> {
        loop {
            self.peek(bytes)?;
            let end =
                syntax.cut(&mut self.pending.bytes, self.is_at_end).map_err(|fault| self.pending.malformed(fault))?;
            if end > 0 || self.is_at_end {
                return self.split(end);
            }
            bytes = self.grow(bytes)?;
        }
    }

    /// A larger size to try, when `bytes` held no whole record.
    pub fn grow(&self, bytes: usize) -> Result<usize> {
        if bytes >= MAX_RECORD_BYTES {
            let problem = format!("a record is longer than {} MiB; is a quote left open?", MAX_RECORD_BYTES >> 20);
            return Err(self.pending.malformed(Fault(0, problem)));
        }
        Ok(bytes * 2)
    }

    fn split(&mut self, end: usize) -> Result<Block> {
        let position = self.file.position();
        let rest = Block {
            bytes: self.pending.bytes.split_off(end),
            first_line: self.pending.first_line + count_lines(&self.pending.bytes),
            file_bytes: 0,
            file: self.pending.file.clone(),
        };
        let file_bytes = position - std::mem::replace(&mut self.file_position, position);
        Ok(Block { file_bytes, ..std::mem::replace(&mut self.pending, rest) })
    }
}
