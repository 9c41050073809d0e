//! Parquet, encoded a row group at a time, with each column's encoding chosen from its first values.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, TypePtr};
use refmap_ingest::{BATCH_ROWS, conform, plain_type};

use crate::{Error, Result};

const MAX_ROW_GROUP_BYTES: usize = 64 << 20;
const MAX_ROW_GROUP_ROWS: usize = 1 << 18;
const SAMPLE_ROWS: usize = 1024;

pub(crate) struct RowGroup(Vec<ArrowColumnChunk>);

pub(super) struct ParquetEncoding {
    /// As readers will see it.
    schema: SchemaRef,
    root: TypePtr,
    properties: Arc<WriterProperties>,
}

fn base_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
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
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        Ok(Self { schema, root, properties: Arc::new(properties) })
    }

    fn column_writers(&self, sample: &[ArrayRef]) -> Result<Vec<ArrowColumnWriter>> {
        let mut properties = base_properties();
        for (field, array) in self.schema.fields().iter().zip(sample) {
            let path = ColumnPath::new(vec![field.name().clone()]);
            if is_mostly_distinct(array) {
                properties = properties.set_column_dictionary_enabled(path.clone(), false);
                if field.data_type().is_floating() {
                    properties = properties.set_column_compression(path, Compression::UNCOMPRESSED);
                } else if matches!(field.data_type().primitive_width(), Some(4 | 8)) {
                    properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
                }
            }
        }
        // The factory takes its properties from a file writer, which here writes nothing.
        let holder = SerializedFileWriter::new(io::sink(), self.root.clone(), Arc::new(properties.build()))?;
        Ok(ArrowRowGroupWriterFactory::try_new(&holder, self.schema.clone())?.create_column_writers(0)?)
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
    let distinct: HashSet<&[u8]> = (0..sample.len()).filter(|&row| sample.is_valid(row)).filter_map(value).collect();
    distinct.len() * 100 > present * 99
}

pub(super) struct RowGroupEncoder<'a> {
    encoding: &'a ParquetEncoding,
    writers: Vec<ArrowColumnWriter>,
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
            DataType::Dictionary(_, values) if **values == DataType::Utf8 => Ok(array.clone()),
            _ => conform(array, field.data_type()),
        };
        let columns = fields.iter().zip(batch.columns()).map(portable).collect::<Result<Vec<_>, _>>()?;
        if self.rows == 0 {
            self.writers = self.encoding.column_writers(&columns)?;
        }
        let mut writers = self.writers.iter_mut();
        for (field, column) in fields.iter().zip(&columns) {
            compute_leaves(field, column)?
                .iter()
                .zip(&mut writers)
                .try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        self.rows += batch.num_rows();
        let bytes: usize = self.writers.iter().map(ArrowColumnWriter::memory_size).sum();
        if bytes >= MAX_ROW_GROUP_BYTES || self.rows >= MAX_ROW_GROUP_ROWS { self.flush() } else { Ok(None) }
    }

    pub fn flush(&mut self) -> Result<Option<RowGroup>> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(None);
        }
        Ok(Some(RowGroup(self.writers.drain(..).map(ArrowColumnWriter::close).collect::<Result<_, _>>()?)))
    }
}

pub(crate) struct ParquetFile<W: Write>(SerializedFileWriter<W>);

impl<W: Write + Send> ParquetFile<W> {
    pub(super) fn new(writer: W, encoding: &ParquetEncoding) -> Result<Self> {
        Ok(Self(SerializedFileWriter::new(writer, encoding.root.clone(), encoding.properties.clone())?))
    }

    pub fn append(&mut self, RowGroup(columns): RowGroup) -> Result<()> {
        let mut row_group = self.0.next_row_group()?;
        columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut row_group))?;
        row_group.close()?;
        Ok(())
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.0.into_inner()?)
    }
}
