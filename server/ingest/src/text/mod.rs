//! Delimited and JSON files: cut into blocks, surveyed for their types, and parsed.

mod blocks;
mod column;
mod csv;
mod guess;
mod json;
mod layout;
mod records;
mod respell;
mod shape;
mod value;
mod workbook;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use encoding_rs::Encoding;
use refmap_schemas::{Mark, ReadSettings};

pub(crate) use self::blocks::{Block, BlockReader};
use self::blocks::{Decoding, Fault};
pub(crate) use self::column::{Unfit, build_column};
use self::csv::CsvBlock;
pub(crate) use self::guess::{Guess, Preference, Spelling};
use self::json::JsonBlock;
use self::layout::Layout;
pub(crate) use self::respell::Locale;
pub(crate) use self::shape::{Reading, Shape};
pub(crate) use self::value::Cell;
use crate::error::excerpt;
use crate::format::Container;
use crate::{Error, Place, Result, SourceFile};

const HEAD_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    Delimited(Layout),
    JsonLines,
    /// Objects that span lines.
    JsonObjects,
    JsonArray {
        data_start: usize,
    },
}

impl Syntax {
    fn detect(reader: &mut BlockReader, file: &SourceFile, settings: &ReadSettings) -> Result<Self> {
        let name = file.name.to_lowercase();
        let is_named_csv = settings.delimiter.is_some() || [".csv", ".tsv"].iter().any(|ending| name.ends_with(ending));
        let mut bytes = HEAD_BYTES;
        loop {
            let (head, is_whole) = reader.peek(bytes)?;
            let text = head.bytes.trim_ascii_start();
            let second = text.get(1..).and_then(|rest| rest.trim_ascii_start().first());
            match (text.first(), second) {
                (Some(b'['), _)
                    if name.ends_with(".json") || (!is_named_csv && matches!(second, Some(b'{' | b']'))) =>
                {
                    return Ok(Self::JsonArray { data_start: head.bytes.len() - text.len() + 1 });
                }
                (Some(b'{'), _) if name.contains("json") || (!is_named_csv && matches!(second, Some(b'"' | b'}'))) => {
                    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
                    let is_one_line = serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok();
                    return Ok(if is_one_line { Self::JsonLines } else { Self::JsonObjects });
                }
                _ => match layout::detect(&head.bytes, is_whole, settings).map_err(|fault| head.malformed(fault))? {
                    Some(layout) => return Ok(Self::Delimited(layout)),
                    None => bytes = reader.grow(bytes)?,
                },
            }
        }
    }

    /// The end of the last whole record in `bytes`, which begin with a record.
    fn cut(&self, bytes: &mut [u8], is_last: bool) -> Result<usize, Fault> {
        match self {
            Self::Delimited(layout) => records::cut(bytes, layout.dialect, is_last),
            Self::JsonLines if is_last => Ok(bytes.len()),
            Self::JsonLines => Ok(memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1)),
            Self::JsonObjects => json::cut(bytes, false, is_last),
            Self::JsonArray { .. } => json::cut(bytes, true, is_last),
        }
    }

    fn data_start(&self) -> usize {
        match self {
            Self::Delimited(Layout { data_start, .. }) | Self::JsonArray { data_start } => *data_start,
            Self::JsonLines | Self::JsonObjects => 0,
        }
    }
}

/// A column to build from a block.
pub(crate) struct Wanted<'a> {
    pub name: &'a str,
    /// Its position among the file's own columns.
    pub position: usize,
    pub reading: &'a Reading,
}

impl Wanted<'_> {
    fn explain<'v>(&self, unfit: Unfit, block: &Block, starts: &[usize], value: impl Fn(usize) -> &'v [u8]) -> Failure {
        match unfit {
            Unfit::Guess => too_narrow(block, self.name).into(),
            Unfit::Row(row) => {
                let error = misfit(block.place(starts[row]), self.name, value(row), &self.reading.data_type());
                Failure { error: error.into(), row: Some(row) }
            }
            Unfit::Ambiguous(row) => {
                // In a nested column, the row is one of its items.
                let value = if self.reading.data_type().is_nested() { "a value".into() } else { excerpt(value(row)) };
                let hint = match self.reading.data_type().is_numeric() {
                    true => "set `decimal` to \",\" or \".\" (--decimal), or declare the column as text in `types`",
                    false => "set `day_first` to true or false (--day-first), or declare the column as text in `types`",
                };
                Error::Ambiguous { file: block.file.clone(), column: self.name.into(), value, hint }.into()
            }
        }
    }
}

/// Why a batch could not be built, and the one row that is to blame, if there is one.
pub(crate) struct Failure {
    pub error: Box<Error>,
    pub row: Option<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error: error.into(), row: None }
    }
}

/// Is told of each malformed row, by its place in the block. Reading goes on unless it fails.
pub(crate) type Passed<'a> = &'a mut dyn FnMut(Range<usize>, Error) -> Result<()>;

pub(crate) fn misfit(place: Place, column: &str, value: &[u8], expected: &DataType) -> Error {
    let expected = match expected {
        DataType::Date32 => "a date as 2027-01-31 or in `date_format`".into(),
        DataType::Timestamp(_, None) => "a timestamp with no offset, as 2027-01-31 09:30:00 or in `date_format`".into(),
        DataType::Timestamp(_, Some(zone)) => {
            format!("one moment in {zone}, as 2027-01-31 09:30:00 or in `date_format`")
        }
        other => format!("of type {}", refmap_store::describe_type(other)),
    };
    Error::Misfit { place, column: column.into(), value: excerpt(value), expected }
}

fn too_narrow(block: &Block, column: &str) -> Error {
    Error::GuessTooNarrow { file: block.file.clone(), column: column.into() }
}

/// A text file, and what is known of its contents.
#[derive(Clone, Debug)]
pub(crate) struct TextFile {
    decoding: Decoding,
    /// What the reader decided about a workbook.
    pub sheet_note: Option<String>,
    pub syntax: Syntax,
    /// The fields of this are the file's columns.
    pub rows: Shape,
    pub has_rows: bool,
    /// Whether `rows` describes every row.
    pub is_surveyed: bool,
}

impl TextFile {
    /// Finds the file's syntax, and surveys about its first `sample_bytes`.
    pub fn open(file: &SourceFile, container: Container, settings: &ReadSettings, sample_bytes: usize) -> Result<Self> {
        let unknown =
            |label| Error::Setting(format!("`{label}` is not an encoding; try windows-1252, utf-16le or shift_jis"));
        let find =
            |label: &String| Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| unknown(label.clone()));
        let encoding = settings.encoding.as_ref().map(find).transpose()?;
        let sheet = (container == Container::Workbook).then(|| workbook::read_sheet(file, settings.sheet.as_deref()));
        let (sheet, sheet_note) = sheet.transpose()?.unzip();
        let saved = ReadSettings {
            delimiter: Some(Mark(Some(b','))),
            quote: Some(Mark(Some(b'"'))),
            escape: None,
            ..settings.clone()
        };
        let (layout_settings, decoding) =
            (if sheet.is_some() { &saved } else { settings }, Decoding { container, encoding, sheet });
        let mut reader = BlockReader::open(file, &decoding)?;
        let syntax = Syntax::detect(&mut reader, file, layout_settings)?;
        let mut rows = Shape::default();
        if let Syntax::Delimited(layout) = &syntax
            && let Some(name) =
                layout.names.iter().find(|&name| rows.fields.insert(name.clone(), Shape::default()).is_some())
        {
            let hint = "hint: rename one of them in the file";
            return Err(file.unreadable(format!("two columns are named `{name}`\n{hint}")));
        }
        reader.skip(syntax.data_start())?;
        let sample = reader.next(&syntax, sample_bytes)?;
        let mut text = Self {
            decoding,
            sheet_note: sheet_note.flatten(),
            syntax,
            rows,
            has_rows: false,
            is_surveyed: reader.is_finished(),
        };
        let (shape, has_rows) = text.survey(&sample, settings)?;
        text.rows.merge(&shape);
        text.has_rows = has_rows || !text.is_surveyed;
        Ok(text)
    }

    /// The file's blocks, of which there is at least one.
    pub fn blocks(&self, file: &SourceFile, bytes: usize) -> Result<impl Iterator<Item = Result<Block>> + Send> {
        let mut reader = BlockReader::open(file, &self.decoding)?;
        reader.skip(self.syntax.data_start())?;
        let mut is_done = false;
        Ok(std::iter::from_fn(move || {
            let block = (!is_done).then(|| reader.next(&self.syntax, bytes))?;
            is_done = block.is_err() || reader.is_finished();
            Some(block)
        }))
    }

    /// What a block shows of the columns, and whether it has any rows.
    pub fn survey(&self, block: &Block, settings: &ReadSettings) -> Result<(Shape, bool)> {
        let (mut shape, mut has_rows) = (Shape::default(), false);
        let mut parser = self.parser(block, settings)?;
        // Bad rows are counted when they are read.
        let mut pass_over = |_, error| if settings.max_bad_rows > Some(0) { Ok(()) } else { Err(error) };
        while !parser.advance(&mut pass_over)?.is_empty() {
            has_rows = true;
            match &parser {
                Parser::Csv(csv) => csv.observe(&mut shape),
                Parser::Json(json) => json.observe(&mut shape),
            }
        }
        Ok((shape, has_rows))
    }

    pub fn parser<'a>(&'a self, block: &'a Block, settings: &'a ReadSettings) -> Result<Parser<'a>> {
        Ok(match &self.syntax {
            Syntax::Delimited(layout) => Parser::Csv(Box::new(CsvBlock::new(block, layout, settings)?)),
            json => {
                Parser::Json(JsonBlock::new(block, settings.date_format.as_deref(), matches!(json, Syntax::JsonLines))?)
            }
        })
    }

    /// The columns that only trailing separators made.
    pub fn blank_columns(&self) -> Vec<usize> {
        let Syntax::Delimited(layout) = &self.syntax else { return Vec::new() };
        (layout.required..layout.names.len()).filter(|&column| self.rows.fields[column].is_blank()).collect()
    }

    pub fn layout(&self) -> Option<&Layout> {
        if let Syntax::Delimited(layout) = &self.syntax { Some(layout) } else { None }
    }

    /// What was guessed, in the words of the settings that would override it.
    pub fn describe(&self) -> String {
        let syntax = match &self.syntax {
            Syntax::Delimited(_) if self.decoding.sheet.is_some() => "workbook",
            Syntax::Delimited(_) => "delimited text",
            Syntax::JsonLines => "JSON Lines",
            Syntax::JsonObjects => "JSON objects",
            Syntax::JsonArray { .. } => "JSON array",
        };
        let packed = match self.decoding.container {
            Container::Gzip => " in gzip",
            Container::Zstd => " in zstd",
            _ => "",
        };
        let layout = self.layout().map_or(String::new(), |layout| format!(": {layout}"));
        format!("{syntax}{packed}{layout}")
    }
}

#[expect(private_interfaces, reason = "callers only use the methods")]
pub(crate) enum Parser<'a> {
    Csv(Box<CsvBlock<'a>>),
    Json(JsonBlock<'a>),
}

impl Parser<'_> {
    /// Moves on to the next batch of rows, and returns where in the block each begins. Empty at the end.
    pub fn advance(&mut self, pass_over: Passed<'_>) -> Result<Vec<usize>> {
        match self {
            Self::Csv(csv) => csv.advance(pass_over),
            Self::Json(json) => json.advance(pass_over),
        }
    }

    /// Removes a row of the batch, and returns where it ends.
    pub fn discard(&mut self, row: usize) -> usize {
        match self {
            Self::Csv(csv) => csv.discard(row),
            Self::Json(json) => json.discard(row),
        }
    }

    pub fn empty_rows(&self) -> u64 {
        if let Self::Csv(csv) = self { csv.tokenizer.empty_rows } else { 0 }
    }

    pub fn total_row(&self) -> Option<usize> {
        if let Self::Csv(csv) = self { csv.total_row } else { None }
    }

    pub fn build(&self, file: &TextFile, wanted: &[Wanted<'_>], starts: &[usize]) -> Result<Vec<ArrayRef>, Failure> {
        match self {
            Self::Csv(csv) => csv.build(wanted, &file.blank_columns(), starts),
            Self::Json(json) => json.build(wanted, &file.rows.fields, starts),
        }
    }
}
