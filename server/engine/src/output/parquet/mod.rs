//! Parquet, encoded a row group at a time, with each column's encoding chosen from its first values.

mod chunk;
mod numbers;
mod page;
mod text;
mod values;

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use refmap_ingest::{BATCH_ROWS, conform};
use refmap_store::plain_type;

use self::chunk::Encoded;
use self::numbers::NumberWriter;
use self::text::TextWriter;
use crate::{Error, Result};

const MAX_ROW_GROUP_BYTES: usize = 64 << 20;
const MAX_ROW_GROUP_ROWS: usize = 1 << 18;
const SAMPLE_ROWS: usize = 1024;

pub(crate) struct RowGroup(Vec<LeafChunk>);

enum LeafChunk {
    Own(Encoded),
    Other(ArrowColumnChunk),
}

enum LeafWriter {
    Text(Box<TextWriter>),
    Numbers(Box<NumberWriter>),
    Other(Box<ArrowColumnWriter>),
}

pub(super) struct ParquetEncoding {
    /// As readers will see it.
    schema: SchemaRef,
    leaves: SchemaDescriptor,
    properties: Arc<WriterProperties>,
}

fn base_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(BATCH_ROWS)
}

/// The nearest type that every Parquet reader understands. Seconds, for one, would be read as bare integers.
fn portable_type(data_type: &DataType) -> DataType {
    match plain_type(data_type) {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        other => other,
    }
}

impl ParquetEncoding {
    pub fn new(schema: &Schema) -> Result<Self> {
        let portable = |field: &Arc<Field>| {
            field.as_ref().clone().with_data_type(portable_type(field.data_type())).with_nullable(true)
        };
        let schema = Arc::new(Schema::new(schema.fields().iter().map(portable).collect::<Vec<_>>()));
        let is_unwritable = |field: &&Field| {
            matches!(
                field.data_type(),
                DataType::Union(..) | DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano)
            )
        };
        if let Some(field) = schema.flattened_fields().into_iter().find(is_unwritable) {
            let (name, data_type) = (field.name(), field.data_type());
            return Err(Error::Invalid(format!(
                "Parquet cannot hold `{name}`, which is {data_type}\nhint: cast it, or write Arrow"
            )));
        }
        let mut properties = base_properties().build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let leaves = ArrowSchemaConverter::new().convert(&schema)?;
        Ok(Self { schema, leaves, properties: Arc::new(properties) })
    }

    fn leaf_writers(&self, sample: &[ArrayRef]) -> Result<Vec<LeafWriter>> {
        let is_distinct: Vec<bool> = sample.iter().map(is_mostly_distinct).collect();
        let mut properties = base_properties();
        for (leaf, column) in self.leaves.columns().iter().enumerate() {
            if is_distinct[self.leaves.get_column_root_idx(leaf)] {
                properties = properties.set_column_dictionary_enabled(column.path().clone(), false);
                if matches!(column.physical_type(), Type::INT32 | Type::INT64) {
                    properties = properties.set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
                }
            }
        }
        // The factory takes its properties from a file writer, which here writes nothing.
        let holder =
            SerializedFileWriter::new(io::sink(), self.leaves.root_schema_ptr(), Arc::new(properties.build()))?;
        let writers = ArrowRowGroupWriterFactory::try_new(&holder, self.schema.clone())?.create_column_writers(0)?;
        let choose = |(leaf, writer)| {
            let column = self.leaves.get_column_root_idx(leaf);
            match self.schema.field(column).data_type() {
                DataType::Utf8 => {
                    LeafWriter::Text(TextWriter::new(self.leaves.column(leaf), is_distinct[column]).into())
                }
                other if !is_distinct[column] && NumberWriter::takes(other, &self.leaves.column(leaf)) => {
                    LeafWriter::Numbers(NumberWriter::new(self.leaves.column(leaf)).into())
                }
                _ => LeafWriter::Other(Box::new(writer)),
            }
        };
        Ok(writers.into_iter().enumerate().map(choose).collect())
    }
}

/// Whether a dictionary would grow nearly as fast as the column, and so cost time for nothing.
fn is_mostly_distinct(array: &ArrayRef) -> bool {
    let sample = array.slice(0, array.len().min(SAMPLE_ROWS));
    let data = sample.to_data();
    let value = |row: usize| match sample.data_type() {
        DataType::Utf8 => Some(sample.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => Some(sample.as_binary::<i32>().value(row)),
        other => other.primitive_width().map(|width| &data.buffers()[0][(data.offset() + row) * width..][..width]),
    };
    let present = sample.len() - sample.null_count();
    let mut distinct = HashSet::with_capacity_and_hasher(present, foldhash::fast::RandomState::default());
    distinct.extend((0..sample.len()).filter(|&row| sample.is_valid(row)).filter_map(value));
    distinct.len() * 100 > present * 99
}

pub(super) struct RowGroupEncoder<'a> {
    encoding: &'a ParquetEncoding,
    writers: Vec<LeafWriter>,
    rows: usize,
}

impl<'a> RowGroupEncoder<'a> {
    pub fn new(encoding: &'a ParquetEncoding) -> Self {
        Self { encoding, writers: Vec::new(), rows: 0 }
    }

    /// Returns the row group if it is now full.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Option<RowGroup>> {
        let fields = self.encoding.schema.fields();
        let portable = |(field, array): (&Arc<Field>, &ArrayRef)| match array.data_type() {
            DataType::Dictionary(keys, values) if (&**keys, &**values) == (&DataType::UInt32, &DataType::Utf8) => {
                Ok(array.clone())
            }
            _ => conform(array, field.data_type()),
        };
        let columns = fields.iter().zip(batch.columns()).map(portable).collect::<Result<Vec<_>, _>>()?;
        if self.rows == 0 {
            self.writers = self.encoding.leaf_writers(&columns)?;
        }
        let (mut leaves, mut bytes) = (Vec::new().into_iter(), 0);
        for (leaf, writer) in self.writers.iter_mut().enumerate() {
            let column = self.encoding.leaves.get_column_root_idx(leaf);
            bytes += match writer {
                LeafWriter::Text(writer) => writer.write(&columns[column]).map(|()| writer.chunk.memory_size())?,
                LeafWriter::Numbers(writer) => writer.write(&columns[column]).map(|()| writer.chunk.memory_size())?,
                LeafWriter::Other(writer) => {
                    if leaves.len() == 0 {
                        leaves = compute_leaves(&fields[column], &columns[column])?.into_iter();
                    }
                    writer.write(&leaves.next().expect("a column has an array for each of its leaves"))?;
                    writer.memory_size()
                }
            };
        }
        self.rows += batch.num_rows();
        if bytes >= MAX_ROW_GROUP_BYTES || self.rows >= MAX_ROW_GROUP_ROWS { self.flush() } else { Ok(None) }
    }

    pub fn flush(&mut self) -> Result<Option<RowGroup>> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(None);
        }
        let close = |writer| match writer {
            LeafWriter::Text(writer) => writer.close().map(LeafChunk::Own),
            LeafWriter::Numbers(writer) => writer.close().map(LeafChunk::Own),
            LeafWriter::Other(writer) => Ok(LeafChunk::Other(writer.close()?)),
        };
        Ok(Some(RowGroup(self.writers.drain(..).map(close).collect::<Result<_>>()?)))
    }
}

pub(crate) struct ParquetFile<W: Write>(SerializedFileWriter<W>);

impl<W: Write + Send> ParquetFile<W> {
    pub(super) fn new(writer: W, encoding: &ParquetEncoding) -> Result<Self> {
        Ok(Self(SerializedFileWriter::new(writer, encoding.leaves.root_schema_ptr(), encoding.properties.clone())?))
    }

    pub fn append(&mut self, RowGroup(columns): RowGroup) -> Result<()> {
        let mut row_group = self.0.next_row_group()?;
        columns.into_iter().try_for_each(|column| match column {
            LeafChunk::Own((bytes, description)) => row_group.append_column(&bytes, description),
            LeafChunk::Other(chunk) => chunk.append_to_row_group(&mut row_group),
        })?;
        row_group.close()?;
        Ok(())
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.0.into_inner()?)
    }
}
