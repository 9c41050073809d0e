//! Results to bytes. Any thread encodes batches into chunks; one thread appends the chunks to a file, in order.

mod parquet;
mod text;

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use refmap_store::{cast_batch, plain_schema};

use self::parquet::{ParquetEncoding, ParquetFile, RowGroup, RowGroupEncoder};
pub(crate) use self::text::{bad_rows_as_json, json_lines};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Csv,
    JsonLines,
    ArrowFile,
    ArrowStream,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::ArrowFile => "arrow",
            Self::ArrowStream => "arrows",
        }
    }
}

/// A single stream of results.
pub enum Output<'a> {
    Encoded(Format, Box<dyn Write + Send + 'a>),
    /// Receives at least one batch, so that the schema is known even if there are no rows.
    Batches(Box<dyn FnMut(RecordBatch) -> Result<()> + 'a>),
}

impl Output<'_> {
    pub(crate) fn format(&self) -> Option<Format> {
        if let Self::Encoded(format, _) = self { Some(*format) } else { None }
    }

    /// All the batches that `produce` writes, and what it returns.
    pub fn collect<T>(produce: impl FnOnce(Output<'_>) -> Result<T>) -> Result<(Vec<RecordBatch>, T)> {
        let mut batches = Vec::new();
        let produced = produce(Output::Batches(Box::new(|batch| {
            batches.push(batch);
            Ok(())
        })))?;
        Ok((batches, produced))
    }

    /// Writes a whole result.
    pub fn write_all(self, schema: &SchemaRef, batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<()> {
        let encoding = Encoding::new(self.format(), schema)?;
        let (mut encoder, mut sink) = (encoding.encoder(), Sink::new(self, &encoding)?);
        for batch in batches {
            encoder.write(batch?)?.map_or(Ok(()), |chunk| sink.append(chunk))?;
        }
        encoder.flush()?.map_or(Ok(()), |chunk| sink.append(chunk))?;
        sink.finish()
    }
}

pub(crate) enum Chunk {
    Bytes(Vec<u8>),
    RowGroup(RowGroup),
    Batch(RecordBatch),
}

/// What every encoder and sink of a job shares.
pub(crate) struct Encoding {
    format: Option<Format>,
    schema: SchemaRef,
    parquet: Option<ParquetEncoding>,
}

impl Encoding {
    /// With no format, batches pass through as they are.
    pub fn new(format: Option<Format>, schema: &SchemaRef) -> Result<Self> {
        let parquet = (format == Some(Format::Parquet)).then(|| ParquetEncoding::new(schema)).transpose()?;
        let is_arrow = matches!(format, Some(Format::ArrowFile | Format::ArrowStream));
        Ok(Self { format, schema: if is_arrow { plain_schema(schema) } else { schema.clone() }, parquet })
    }

    pub fn encoder(&self) -> Encoder<'_> {
        Encoder { encoding: self, row_group: self.parquet.as_ref().map(RowGroupEncoder::new) }
    }

    /// Whether encoders accept a dictionary for a column declared as text.
    pub fn takes_dictionaries(&self) -> bool {
        self.parquet.is_some()
    }

    /// How many messages an ordinary piece gives, which a thread must be able to leave behind without waiting.
    pub fn chunks_per_piece(&self) -> usize {
        if self.parquet.is_some() { 3 } else { 18 }
    }
}

pub(crate) struct Encoder<'a> {
    encoding: &'a Encoding,
    row_group: Option<RowGroupEncoder<'a>>,
}

impl Encoder<'_> {
    pub fn write(&mut self, batch: RecordBatch) -> Result<Option<Chunk>> {
        Ok(match (&mut self.row_group, self.encoding.format) {
            (Some(row_group), _) => row_group.write(&batch)?.map(Chunk::RowGroup),
            (_, Some(Format::Csv)) => Some(Chunk::Bytes(text::csv_rows(&batch)?)),
            (_, Some(Format::JsonLines)) => Some(Chunk::Bytes(text::json_lines(&batch)?)),
            (_, Some(_)) => Some(Chunk::Batch(cast_batch(&batch, &self.encoding.schema)?)),
            (_, None) => Some(Chunk::Batch(batch)),
        })
    }

    pub fn flush(&mut self) -> Result<Option<Chunk>> {
        Ok(self.row_group.as_mut().map_or(Ok(None), RowGroupEncoder::flush)?.map(Chunk::RowGroup))
    }
}

type Writer<'a> = Box<dyn Write + Send + 'a>;

pub(crate) enum Sink<'a> {
    Text(Writer<'a>),
    Parquet(Box<ParquetFile<Writer<'a>>>),
    ArrowFile(Box<FileWriter<std::io::BufWriter<Writer<'a>>>>),
    ArrowStream(Box<StreamWriter<std::io::BufWriter<Writer<'a>>>>),
    Batches { consume: Box<dyn FnMut(RecordBatch) -> Result<()> + 'a>, unsent_schema: Option<SchemaRef> },
}

impl<'a> Sink<'a> {
    pub fn new(output: Output<'a>, encoding: &Encoding) -> Result<Self> {
        let schema = &encoding.schema;
        Ok(match (output, &encoding.parquet) {
            (Output::Batches(consume), _) => Self::Batches { consume, unsent_schema: Some(schema.clone()) },
            (Output::Encoded(_, writer), Some(parquet)) => Self::Parquet(ParquetFile::new(writer, parquet)?.into()),
            (Output::Encoded(Format::ArrowFile, writer), _) => {
                Self::ArrowFile(FileWriter::try_new_buffered(writer, schema)?.into())
            }
            (Output::Encoded(Format::ArrowStream, writer), _) => {
                Self::ArrowStream(StreamWriter::try_new_buffered(writer, schema)?.into())
            }
            (Output::Encoded(format, mut writer), _) => {
                if format == Format::Csv {
                    writer.write_all(&text::csv_header(schema)?)?;
                }
                Self::Text(writer)
            }
        })
    }

    pub fn append(&mut self, chunk: Chunk) -> Result<()> {
        match (self, chunk) {
            (Self::Text(writer), Chunk::Bytes(bytes)) => writer.write_all(&bytes)?,
            (Self::Parquet(file), Chunk::RowGroup(row_group)) => file.append(row_group)?,
            (Self::ArrowFile(writer), Chunk::Batch(batch)) => writer.write(&batch)?,
            (Self::ArrowStream(writer), Chunk::Batch(batch)) => writer.write(&batch)?,
            (Self::Batches { consume, unsent_schema }, Chunk::Batch(batch)) => {
                *unsent_schema = None;
                consume(batch)?;
            }
            _ => unreachable!("a sink and its encoders share one encoding"),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Text(mut writer) => writer.flush()?,
            Self::Parquet(file) => file.finish()?.flush()?,
            Self::ArrowFile(writer) => writer.into_inner()?.flush()?,
            Self::ArrowStream(writer) => writer.into_inner()?.flush()?,
            Self::Batches { mut consume, unsent_schema } => {
                unsent_schema.map(RecordBatch::new_empty).map_or(Ok(()), &mut consume)?
            }
        }
        Ok(())
    }
}
