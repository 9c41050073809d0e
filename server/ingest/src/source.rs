//! A list of files, read as one table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use refmap_schemas::ReadSettings;

use crate::format::Format;
use crate::input::{Contents, Input, survey};
use crate::schema::{Binding, bind};
use crate::text::{Reading, Spelling, Syntax, TextFile};
use crate::{BadRow, Error, Hints, Piece, Result, SourceFile, map_in_parallel};

/// The text that types are first guessed from, shared out among the files.
const SAMPLE_BYTES: usize = 512 << 10;
const MIN_SAMPLE_BYTES: usize = 4 << 10;

pub struct Source {
    pub(crate) inputs: Arc<[Input]>,
    pub(crate) settings: ReadSettings,
    pub(crate) binding: Binding,
    hints: Hints,
    pub(crate) empty_rows: AtomicU64,
    pub(crate) total_row: std::sync::OnceLock<crate::Place>,
    /// For each file, by the first line of their block and their offset in it.
    pub(crate) bad_rows: Vec<Mutex<BTreeMap<(u64, usize), BadRow>>>,
}

impl Source {
    /// Reads the start of each file, to settle the schema.
    pub fn open(files: Vec<SourceFile>, settings: &ReadSettings, hints: Hints, threads: usize) -> Result<Self> {
        let sample_bytes = (SAMPLE_BYTES / files.len().max(1)).max(MIN_SAMPLE_BYTES);
        let open = |file: SourceFile| {
            Input::open(file.clone(), settings, sample_bytes).or_else(|error| Input::failed(file, error, &hints))
        };
        let inputs: Arc<[Input]> = map_in_parallel(files, threads, open)?.into();
        let surveyed =
            || Self::new(survey(&inputs, settings, &hints, threads, |_| Ok::<_, Error>(()))?, settings, hints.clone());
        match Self::new(inputs.clone(), settings, hints.clone()) {
            // The sample may not show a key of a JSON file, or the true type of a column.
            Err(Error::UnknownColumn { .. } | Error::TypeConflict { .. }) => surveyed(),
            // No row may be set aside for want of a wider guess.
            Ok(_) if settings.max_bad_rows > Some(0) => surveyed(),
            opened => opened,
        }
    }

    fn new(inputs: Arc<[Input]>, settings: &ReadSettings, hints: Hints) -> Result<Self> {
        if let Some(first) = inputs.first().filter(|_| inputs.iter().all(|input| input.column_names().is_empty())) {
            let failed = inputs
                .iter()
                .find_map(|input| if let Contents::Failed(error) = &input.contents { Some(error) } else { None });
            return Err(failed
                .cloned()
                .map_or_else(|| first.file.unreadable("it is empty, so its columns are unknown"), Error::Earlier));
        }
        Ok(Self {
            binding: bind(&inputs, settings, &hints)?,
            bad_rows: inputs.iter().map(|_| Mutex::default()).collect(),
            inputs,
            settings: settings.clone(),
            hints,
            empty_rows: AtomicU64::new(0),
            total_row: Default::default(),
        })
    }

    /// Whether the schema rests on a sample, so that a later value may disprove it.
    pub fn is_sampled(&self) -> bool {
        self.inputs.iter().any(|input| input.unsurveyed_text().is_some())
    }

    /// Whether rows past the sample could name further columns, as JSON rows can.
    pub fn may_gain_columns(&self) -> bool {
        self.inputs.iter().filter_map(Input::unsurveyed_text).any(|text| !matches!(text.syntax, Syntax::Delimited(_)))
    }

    /// The same source, with the schema that every one of its rows gives. `advance` is told the bytes read.
    pub fn survey_all<E: From<Error> + Send>(
        &self,
        threads: usize,
        advance: impl FnMut(u64) -> Result<(), E>,
    ) -> Result<Self, E> {
        Ok(Self::new(
            survey(&self.inputs, &self.settings, &self.hints, threads, advance)?,
            &self.settings,
            self.hints.clone(),
        )?)
    }

    /// The same source with these columns read in the other way that loses nothing: a guessed type as text, or a
    /// column with no values as numbers.
    pub fn with_other_readings(&self, names: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut hints = self.hints.clone();
        for name in names {
            let is_blank = self.schema().index_of(&name).is_ok_and(|column| self.is_blank(column));
            if is_blank { &mut hints.numbers } else { &mut hints.text }.insert(name);
        }
        Self::new(self.inputs.clone(), &self.settings, hints)
    }

    /// Whether the column is text only because no row has a value in it.
    pub fn is_blank(&self, column: usize) -> bool {
        matches!(self.binding.columns[column].reading, Reading::Guessed(guess) if guess.seen.plain.is_blank())
            && self.schema().field(column).data_type() == &DataType::Utf8
            && !self.is_sampled()
            && self.is_only_in_text(column)
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.binding.schema
    }

    pub fn files(&self) -> impl ExactSizeIterator<Item = &SourceFile> + Clone {
        self.inputs.iter().map(|input| &input.file)
    }

    pub fn bytes(&self) -> u64 {
        self.files().map(|file| file.bytes).sum()
    }

    /// Exact for Parquet, and otherwise rough.
    pub fn estimate_rows(&self, file: usize) -> u64 {
        const USUAL_ROW_BYTES: u64 = 50;
        match &self.inputs[file] {
            Input { contents: Contents::Typed { rows: Some(rows), .. }, .. } => *rows,
            input => input.file.bytes / USUAL_ROW_BYTES,
        }
    }

    /// Whether the column's type is a guess from text files alone, and is not already text.
    pub fn is_guessed(&self, column: usize) -> bool {
        matches!(self.binding.columns[column].reading, Reading::Guessed(_))
            && self.schema().field(column).data_type() != &DataType::Utf8
            && self.is_only_in_text(column)
    }

    /// Whether the column's guessed values print as they were written.
    pub fn prints_back(&self, column: usize) -> bool {
        self.is_guessed(column) && self.spelling(column).is_none()
    }

    /// How the column is spelled, if not plainly.
    pub fn spelling(&self, column: usize) -> Option<&'static str> {
        let (data_type, spelling) = match &self.binding.columns[column].reading {
            Reading::Guessed(guess) => guess.decide(),
            Reading::Declared(data_type, guess) if data_type != &DataType::Utf8 => {
                (data_type.clone(), guess.declared_spelling(data_type))
            }
            _ => (DataType::Utf8, Spelling::Plain),
        };
        spelling.describe(&data_type)
    }

    fn is_only_in_text(&self, column: usize) -> bool {
        let is_text = |(input, positions): (&Input, &Vec<Option<usize>>)| {
            positions[column].is_none_or(|position| input.text().is_some() || input.partition(position).is_some())
        };
        self.inputs.iter().zip(&self.binding.positions).all(is_text)
    }

    fn files_lacking(&self, column: usize) -> impl Iterator<Item = &Input> {
        let inputs = self.inputs.iter().zip(&self.binding.positions);
        inputs.filter(move |(_, positions)| positions[column].is_none()).map(|(input, _)| input)
    }

    /// Fails if some file lacks this column. Without this check, it reads as null there.
    pub fn require_column(&self, column: usize) -> Result<()> {
        self.files_lacking(column)
            .find(|input| input.should_have_every_column())
            .map_or(Ok(()), |input| Err(self.missing(input, column)))
    }

    /// The same source, in which each file that lacks this column has failed.
    pub fn failing_files_without(&self, column: usize) -> Result<Self> {
        let fail = |(input, positions): (&Input, &Vec<Option<usize>>)| match positions[column] {
            None if input.should_have_every_column() => {
                Input::failed(input.file.clone(), self.missing(input, column), &self.hints)
            }
            _ => Ok(input.clone()),
        };
        let inputs = self.inputs.iter().zip(&self.binding.positions).map(fail).collect::<Result<_>>()?;
        Self::new(inputs, &self.settings, self.hints.clone())
    }

    fn missing(&self, input: &Input, column: usize) -> Error {
        Error::MissingColumn { file: input.file.name.clone(), column: self.schema().field(column).name().clone() }
    }

    /// The malformed rows of one file that have been set aside.
    pub fn bad_rows(&self, file: usize) -> Vec<BadRow> {
        self.bad_rows[file].lock().values().cloned().collect()
    }

    /// Each file's format, and what was guessed about it.
    pub fn formats(&self) -> impl Iterator<Item = (&SourceFile, String)> {
        self.inputs.iter().map(|input| {
            let format = match &input.contents {
                Contents::Text(text) => text.describe(),
                Contents::Typed { format: Format::Parquet, .. } => "Parquet".into(),
                Contents::Typed { .. } => "Arrow".into(),
                Contents::Failed(error) => error.to_string(),
            };
            (&input.file, format)
        })
    }

    /// What the reader decided that the user should know of.
    pub fn notices(&self) -> Vec<String> {
        let lacking = self.schema().fields().iter().enumerate().filter_map(|(column, field)| {
            let is_known_to_lack = |input: &&Input| {
                input.should_have_every_column()
                    || matches!(&input.contents, Contents::Text(text) if text.has_rows && text.is_surveyed)
            };
            let file = &self.files_lacking(column).find(is_known_to_lack)?.file.name;
            Some(format!("{file} has no column `{}`; it is null there", field.name()))
        });
        let empty_rows = Some(self.empty_rows.load(Ordering::Relaxed)).filter(|&rows| rows > 0);
        let empty_rows =
            empty_rows.map(|rows| format!("passed over {rows} row(s) with nothing between their separators"));
        let first = |note: fn(&TextFile) -> Option<String>| {
            self.inputs.iter().find_map(|input| Some(format!("{}: {}", input.file.name, note(input.text()?)?)))
        };
        let short_years = self.binding.columns.iter().filter_map(|column| match &column.reading {
            Reading::Guessed(guess) if guess.seen.has_short_years() => Some(format!(
                "`{}` stays text, as its years have two digits; to read it as dates, set `date_format`",
                column.field.name()
            )),
            _ => None,
        });
        let layouts = [first(|text| text.layout()?.notice()), first(|text| text.sheet_note.clone())];
        let total = self
            .total_row
            .get()
            .map(|place| format!("{place} looks like a total, and is read as a row; remove it if it is one"));
        lacking.chain(layouts.into_iter().flatten()).chain(short_years).chain(empty_rows).chain(total).collect()
    }

    /// The work of reading one file, in order. There is at least one piece.
    pub fn pieces_of(&self, file: usize) -> impl Iterator<Item = Result<Piece<'_>>> + Send {
        Piece::cut(self, file).unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
    }

    pub fn pieces(&self) -> impl Iterator<Item = Result<Piece<'_>>> + Send {
        (0..self.inputs.len()).flat_map(|file| self.pieces_of(file))
    }
}
