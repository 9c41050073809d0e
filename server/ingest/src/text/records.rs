//! Splits delimited text into records and fields.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::{memchr_iter, memrchr2};

use super::blocks::Fault;
use crate::error::excerpt;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

/// The end of the last whole record. Quoting is checked on the way, since the tokenizer accepts anything.
pub(super) fn cut(bytes: &[u8], dialect: Dialect, is_last: bool) -> Result<usize, Fault> {
    let ends_field = |byte: u8| byte == dialect.delimiter || byte == b'\n' || byte == b'\r';
    let is_escaped =
        |at: usize| bytes[..at].iter().rev().take_while(|&&byte| Some(byte) == dialect.escape).count() % 2 == 1;
    let mut last_quoted = Vec::new();
    let mut open = None;
    let mut quotes = dialect.quote.into_iter().flat_map(|quote| memchr_iter(quote, bytes));
    while let Some(quote) = quotes.next() {
        let Some(start) = open else {
            open = (quote == 0 || ends_field(bytes[quote - 1])).then_some(quote);
            continue;
        };
        match bytes.get(quote + 1) {
            _ if is_escaped(quote) => {}
            Some(&next) if Some(next) == dialect.quote => _ = quotes.next(),
            Some(&next) if !ends_field(next) => {
                let problem = format!(
                    "the quoted field {} goes on after its closing quote\nhint: double each quote inside a field, or set `escape` to the character before it, or `quote` to \"none\"",
                    excerpt(&bytes[start..quote + 2])
                );
                return Err(Fault(start, problem));
            }
            _ => {
                last_quoted.push(start..quote);
                open = None;
            }
        }
    }
    match open {
        Some(start) if is_last => {
            Err(Fault(start, format!("the quote before {:?} is never closed", excerpt(&bytes[start + 1..]))))
        }
        _ if is_last => Ok(bytes.len()),
        _ => {
            let mut limit = open.unwrap_or(bytes.len());
            while let Some(line_end) = memrchr2(b'\n', b'\r', &bytes[..limit]) {
                match last_quoted.get(last_quoted.partition_point(|quoted| quoted.end < line_end)) {
                    Some(quoted) if quoted.contains(&line_end) => limit = quoted.start,
                    _ => return Ok(line_end + 1),
                }
            }
            Ok(0)
        }
    }
}

/// Some records, unquoted.
#[derive(Default)]
pub(super) struct Records {
    text: Vec<u8>,
    /// Where in `text` each field begins, and the last one ends.
    bounds: Vec<usize>,
    records: Vec<Record>,
}

#[derive(Clone, Copy)]
pub(super) struct Record {
    first_field: usize,
    pub fields: usize,
    /// Where it begins and ends in the input.
    pub start: usize,
    pub end: usize,
}

impl Records {
    pub fn all(&self) -> &[Record] {
        &self.records
    }

    pub fn keep(&mut self, records: Vec<Record>) {
        self.records = records;
    }

    #[inline]
    pub fn field(&self, record: Record, position: usize) -> &[u8] {
        let field = record.first_field + position;
        if position < record.fields { &self.text[self.bounds[field]..self.bounds[field + 1]] } else { &[] }
    }

    pub fn fields(&self, record: Record) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator + Clone {
        (0..record.fields).map(move |position| self.field(record, position))
    }
}

pub(super) struct Tokenizer<'a> {
    reader: Reader,
    input: &'a [u8],
    position: usize,
    /// Rows of separators alone that have been passed over.
    pub empty_rows: u64,
}

impl<'a> Tokenizer<'a> {
    pub fn new(input: &'a [u8], Dialect { delimiter, quote, escape }: Dialect) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(quote.is_some()).quote(quote.unwrap_or(b'"')).escape(escape);
        Self { reader: builder.build(), input, position: 0, empty_rows: 0 }
    }

    /// Replaces `into` with up to `count` further records, and says whether there were any. Empty rows are
    /// passed over.
    pub fn read(&mut self, count: usize, into: &mut Records) -> bool {
        into.records.clear();
        into.text.resize(self.input.len() + 1, 0);
        into.bounds.resize(into.bounds.len().max(1024), 0);
        let (mut text_end, mut last_bound) = (0, 0);
        while into.records.len() < count {
            self.position += self.input[self.position..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            let (start, first_field, text_start) = (self.position, last_bound, text_end);
            loop {
                let (result, read, written, ended) = self.reader.read_record(
                    &self.input[self.position..],
                    &mut into.text[text_end..],
                    &mut into.bounds[last_bound + 1..],
                );
                (self.position, text_end, last_bound) = (self.position + read, text_end + written, last_bound + ended);
                match result {
                    ReadRecordResult::Record => break,
                    ReadRecordResult::End => return !into.records.is_empty(),
                    ReadRecordResult::OutputEndsFull => into.bounds.resize(2 * into.bounds.len(), 0),
                    ReadRecordResult::InputEmpty | ReadRecordResult::OutputFull => {}
                }
            }
            // A lone `""` is how a one-column file spells a null.
            if into.text[text_start..text_end].trim_ascii().is_empty()
                && self.input[start..self.position].trim_ascii() != b"\"\""
            {
                self.empty_rows += u64::from(last_bound - first_field > 1);
                (text_end, last_bound) = (text_start, first_field);
                continue;
            }
            into.bounds[first_field + 1..=last_bound].iter_mut().for_each(|bound| *bound += text_start);
            into.records.push(Record { first_field, fields: last_bound - first_field, start, end: self.position });
        }
        true
    }
}
