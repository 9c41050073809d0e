//! A list of files, read as one table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, SchemaRef};
use refmap_schemas::ReadSettings;

use crate::format::Format;
use crate::schema::{Binding, bind};
use crate::text::{Block, Reading, Syntax, TextFile};
use crate::typed::{ParquetFile, ipc_schema};
use crate::{Error, Hints, Piece, Result, SourceFile, in_order, map_in_parallel};

/// The text that types are first guessed from, shared out among the files.
const SAMPLE_BYTES: usize = 512 << 10;
const MIN_SAMPLE_BYTES: usize = 4 << 10;

/// The text of one piece.
pub(crate) const BLOCK_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(crate) struct Input {
    pub file: SourceFile,
    pub contents: Contents,
}

#[derive(Clone)]
pub(crate) enum Contents {
    Text(TextFile),
    Typed { format: Format, schema: SchemaRef, rows: Option<u64> },
}

impl Input {
    fn open(file: SourceFile, settings: &ReadSettings, sample_bytes: usize) -> Result<Self> {
        let contents = match Format::detect(&file)? {
            Format::Text(compression) => Contents::Text(TextFile::open(&file, compression, settings, sample_bytes)?),
            format @ Format::Parquet => {
                let parquet = ParquetFile::open(&file)?;
                Contents::Typed { format, schema: parquet.schema().clone(), rows: Some(parquet.rows()) }
            }
            format => Contents::Typed { format, schema: ipc_schema(&file, format)?, rows: None },
        };
        Ok(Self { file, contents })
    }

    pub fn column_names(&self) -> Vec<&str> {
        match &self.contents {
            Contents::Text(text) => text.rows.fields.keys().map(String::as_str).collect(),
            Contents::Typed { schema, .. } => schema.fields().iter().map(|field| field.name().as_str()).collect(),
        }
    }

    fn unsurveyed_text(&self) -> Option<&TextFile> {
        if let Contents::Text(text) = &self.contents { Some(text).filter(|text| !text.is_surveyed) } else { None }
    }

    /// Whether a column that this file lacks is an oversight. JSON leaves out null values as a matter of course.
    fn should_have_every_column(&self) -> bool {
        match &self.contents {
            Contents::Text(text) => text.has_rows && matches!(text.syntax, Syntax::Delimited(_)),
            Contents::Typed { rows, .. } => *rows != Some(0),
        }
    }
}

pub struct Source {
    pub(crate) inputs: Arc<[Input]>,
    pub(crate) settings: ReadSettings,
    pub(crate) binding: Binding,
    hints: Hints,
    pub(crate) empty_rows: AtomicU64,
}

impl Source {
    /// Reads the start of each file, to settle the schema.
    pub fn open(files: Vec<SourceFile>, settings: &ReadSettings, hints: Hints, threads: usize) -> Result<Self> {
        let sample_bytes = (SAMPLE_BYTES / files.len().max(1)).max(MIN_SAMPLE_BYTES);
        let inputs: Arc<[Input]> =
            map_in_parallel(files, threads, |file| Input::open(file, settings, sample_bytes))?.into();
        Self::new(inputs.clone(), settings, hints.clone()).or_else(|error| match error {
            // The sample may not show a key of a JSON file, or the true type of a column.
            Error::UnknownColumn { .. } | Error::TypeConflict { .. } => {
                Self::new(survey(&inputs, settings, threads, |_| Ok::<_, Error>(()))?, settings, hints)
            }
            other => Err(other),
        })
    }

    fn new(inputs: Arc<[Input]>, settings: &ReadSettings, hints: Hints) -> Result<Self> {
        if let Some(first) = inputs.first().filter(|_| inputs.iter().all(|input| input.column_names().is_empty())) {
            return Err(first.file.unreadable("it is empty, so its columns are unknown"));
        }
        Ok(Self {
            binding: bind(&inputs, settings, &hints)?,
            inputs,
            settings: settings.clone(),
            hints,
            empty_rows: AtomicU64::new(0),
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
        Ok(Self::new(survey(&self.inputs, &self.settings, threads, advance)?, &self.settings, self.hints.clone())?)
    }

    /// The same source, with these columns of its text files read as text.
    pub fn with_text_columns(&self, names: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut hints = self.hints.clone();
        hints.text.extend(names);
        Self::new(self.inputs.clone(), &self.settings, hints)
    }

    /// The same source with this column read in the other way that loses nothing, if there is one: a guessed type
    /// as text, or a column with no values as numbers.
    pub fn with_other_reading(&self, column: usize) -> Option<Self> {
        let (mut hints, name) = (self.hints.clone(), self.schema().field(column).name().clone());
        match self.binding.columns[column].reading {
            _ if self.is_guessed(column) => hints.text.insert(name),
            Reading::Guessed { evidence, .. }
                if evidence.is_blank() && !self.is_sampled() && self.is_only_in_text(column) =>
            {
                hints.numbers.insert(name)
            }
            _ => return None,
        };
        Self::new(self.inputs.clone(), &self.settings, hints).ok()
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

    /// Whether the column's type is a guess from text files alone, and is not already text.
    pub fn is_guessed(&self, column: usize) -> bool {
        matches!(self.binding.columns[column].reading, Reading::Guessed { .. })
            && self.schema().field(column).data_type() != &DataType::Utf8
            && self.is_only_in_text(column)
    }

    fn is_only_in_text(&self, column: usize) -> bool {
        self.files_lacking(column, false).all(|input| matches!(input.contents, Contents::Text(_)))
    }

    /// The files that lack the column or, for false, those that have it.
    fn files_lacking(&self, column: usize, lacks: bool) -> impl Iterator<Item = &Input> {
        self.inputs
            .iter()
            .zip(&self.binding.positions)
            .filter(move |(_, positions)| positions[column].is_none() == lacks)
            .map(|(input, _)| input)
    }

    /// Fails if some file lacks this column. Without this check, it reads as null there.
    pub fn require_column(&self, column: usize) -> Result<()> {
        self.files_lacking(column, true).find(|input| input.should_have_every_column()).map_or(Ok(()), |input| {
            Err(Error::MissingColumn {
                file: input.file.name.clone(),
                column: self.schema().field(column).name().clone(),
            })
        })
    }

    /// What the reader decided that the user should know of.
    pub fn notices(&self) -> Vec<String> {
        let lacking = self.schema().fields().iter().enumerate().filter_map(|(column, field)| {
            let is_known_to_lack = |input: &&Input| {
                input.should_have_every_column()
                    || matches!(&input.contents, Contents::Text(text) if text.has_rows && text.is_surveyed)
            };
            let file = &self.files_lacking(column, true).find(is_known_to_lack)?.file.name;
            Some(format!("{file} has no column `{}`; it is null there", field.name()))
        });
        let empty_rows = Some(self.empty_rows.load(Ordering::Relaxed)).filter(|&rows| rows > 0);
        let empty_rows =
            empty_rows.map(|rows| format!("passed over {rows} row(s) with nothing between their separators"));
        let titled = self.inputs.iter().find_map(|input| match &input.contents {
            Contents::Text(text) if text.titles() > 0 => {
                Some(format!("{}: passed over {} line(s) above the header", input.file.name, text.titles()))
            }
            _ => None,
        });
        lacking.chain(titled).chain(empty_rows).collect()
    }

    /// The work of reading every file, in order. Each file gives at least one piece.
    pub fn pieces(&self) -> impl Iterator<Item = Result<Piece<'_>>> + Send {
        (0..self.inputs.len())
            .flat_map(|file| Piece::cut(self, file).unwrap_or_else(|error| Box::new([Err(error)].into_iter())))
    }
}

fn survey<E: From<Error> + Send>(
    inputs: &[Input],
    settings: &ReadSettings,
    threads: usize,
    mut advance: impl FnMut(u64) -> Result<(), E>,
) -> Result<Arc<[Input]>, E> {
    let mut surveyed = inputs.to_vec();
    let blocks = inputs.iter().enumerate().flat_map(|(position, input)| {
        let opened =
            input.unsurveyed_text().map(|text| text.blocks(&input.file, BLOCK_BYTES).map(|blocks| (text, blocks)));
        let (blocks, error) = opened.transpose().map_or_else(|error| (None, Some(Err(error))), |blocks| (blocks, None));
        let tasks =
            blocks.into_iter().flat_map(move |(text, blocks)| blocks.map(move |block| Ok((position, text, block?))));
        tasks.chain(error)
    });
    let work = |(position, text, block): (usize, &TextFile, Block), emit: &mut dyn FnMut(_) -> Result<(), E>| {
        emit((position, text.survey(&block, settings)?.0, block.file_bytes))
    };
    in_order(blocks.map(|block| Ok(block?)), threads, 1, work, |(position, shape, bytes)| {
        if let Contents::Text(text) = &mut surveyed[position].contents {
            text.rows.merge(&shape);
            text.is_surveyed = true;
        }
        advance(bytes)
    })?;
    Ok(surveyed.into())
}
