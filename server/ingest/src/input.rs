//! One file of a source, and what is known of its columns.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use refmap_schemas::{ReadSettings, find_name};

use crate::format::Format;
use crate::partitions::partitions;
use crate::text::{Block, Syntax, TextFile};
use crate::typed::{ParquetFile, ipc_schema};
use crate::{Error, Hints, Result, SourceFile, in_order};

/// The text of one piece.
pub(crate) const BLOCK_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(crate) struct Input {
    pub file: SourceFile,
    pub contents: Contents,
    /// The columns that its folders give, and their values.
    partitions: Vec<(String, Option<String>)>,
}

#[derive(Clone)]
pub(crate) enum Contents {
    Text(Box<TextFile>),
    Typed { format: Format, schema: SchemaRef, rows: Option<u64> },
    Failed(Arc<Error>),
}

impl Input {
    pub fn open(file: SourceFile, settings: &ReadSettings, sample_bytes: usize) -> Result<Self> {
        let contents = match Format::detect(&file)? {
            Format::Text(container) => Contents::Text(TextFile::open(&file, container, settings, sample_bytes)?.into()),
            format @ Format::Parquet => {
                let parquet = ParquetFile::open(&file)?;
                Contents::Typed { format, schema: parquet.schema().clone(), rows: Some(parquet.rows()) }
            }
            format => Contents::Typed { format, schema: ipc_schema(&file, format)?, rows: None },
        };
        let mut input = Self { file, contents, partitions: Vec::new() };
        if settings.partitions != Some(false) && !input.column_names().is_empty() {
            let mut found = partitions(&input.file.location());
            found.retain(|(name, _)| find_name("column", name, input.column_names()).is_err());
            input.partitions = found;
        }
        Ok(input)
    }

    pub fn failed(file: SourceFile, error: Error, hints: &Hints) -> Result<Self> {
        if !hints.is_lenient || !error.is_fault_of_file() {
            return Err(error);
        }
        Ok(Self { file, contents: Contents::Failed(Arc::new(error)), partitions: Vec::new() })
    }

    pub fn column_names(&self) -> Vec<&str> {
        let own: Vec<&String> = match &self.contents {
            Contents::Text(text) => text.rows.fields.keys().collect(),
            Contents::Typed { schema, .. } => schema.fields().iter().map(|field| field.name()).collect(),
            Contents::Failed(_) => Vec::new(),
        };
        own.into_iter().chain(self.partitions.iter().map(|(name, _)| name)).map(String::as_str).collect()
    }

    /// The value of the column at this position, if a folder gives it.
    pub fn partition(&self, position: usize) -> Option<&Option<String>> {
        let own = match &self.contents {
            Contents::Text(text) => text.rows.fields.len(),
            Contents::Typed { schema, .. } => schema.fields().len(),
            Contents::Failed(_) => 0,
        };
        Some(&self.partitions.get(position.checked_sub(own)?)?.1)
    }

    pub fn text(&self) -> Option<&TextFile> {
        if let Contents::Text(text) = &self.contents { Some(text) } else { None }
    }

    pub fn unsurveyed_text(&self) -> Option<&TextFile> {
        self.text().filter(|text| !text.is_surveyed)
    }

    /// Whether a column that this file lacks is an oversight. JSON leaves out null values as a matter of course.
    pub fn should_have_every_column(&self) -> bool {
        match &self.contents {
            Contents::Text(text) => text.has_rows && matches!(text.syntax, Syntax::Delimited(_)),
            Contents::Typed { rows, .. } => *rows != Some(0),
            Contents::Failed(_) => false,
        }
    }
}

/// The same inputs, with the shape that all the rows of their text give.
pub(crate) fn survey<E: From<Error> + Send>(
    inputs: &[Input],
    settings: &ReadSettings,
    hints: &Hints,
    threads: usize,
    mut advance: impl FnMut(u64) -> Result<(), E>,
) -> Result<Arc<[Input]>, E> {
    let mut surveyed = inputs.to_vec();
    let texts =
        inputs.iter().enumerate().filter_map(|(position, input)| Some((position, input, input.unsurveyed_text()?)));
    let blocks = texts.flat_map(|(position, input, text)| {
        let (blocks, error) = text
            .blocks(&input.file, BLOCK_BYTES)
            .map_or_else(|error| (None, Some(Err(error))), |blocks| (Some(blocks), None));
        blocks.into_iter().flatten().chain(error).map(move |block| Ok((position, text, block)))
    });
    let work = |(position, text, block): (usize, &TextFile, Result<Block>),
                emit: &mut dyn FnMut(_) -> Result<(), E>| {
        emit((position, block.and_then(|block| Ok((text.survey(&block, settings)?.0, block.file_bytes)))))
    };
    in_order(blocks, threads, 1, work, |(position, outcome)| match (outcome, &mut surveyed[position]) {
        (Ok((shape, bytes)), Input { contents: Contents::Text(text), .. }) => {
            text.rows.merge(&shape);
            text.is_surveyed = true;
            advance(bytes)
        }
        (Err(error), input @ Input { contents: Contents::Text(_), .. }) => {
            *input = Input::failed(input.file.clone(), error, hints)?;
            Ok(())
        }
        _ => Ok(()),
    })?;
    Ok(surveyed.into())
}
