//! Parquet files, read a range of rows at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit, TimestampNanosecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use refmap_store::plain_type;

use super::{PIECE_ROWS, decode};
use crate::opened::Opened;
use crate::{BATCH_ROWS, Result, SourceFile};

/// Batches of wide rows have fewer rows, so that they stay near this size.
const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct ParquetFile {
    metadata: ArrowReaderMetadata,
    /// Each piece of a remote row group would fetch all of it.
    splits_groups: bool,
}

/// Rows of some adjacent row groups.
pub(crate) struct RowRange {
    groups: Range<usize>,
    /// Counted from the start of the first group.
    rows: Range<usize>,
    /// Counted from the start of the file.
    pub first_row: u64,
}

impl RowRange {
    pub fn len(&self) -> usize {
        self.rows.len()
    }
}

impl ParquetFile {
    pub fn open(source: &SourceFile) -> Result<Self> {
        let file = source.open()?;
        let metadata = decode(source, || -> parquet::errors::Result<_> {
            let found = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
            let keeps_nanoseconds = int96_with_nanoseconds(&file, &found)?;
            let roots = found.parquet_schema().root_schema().get_fields();
            let preferred = |(field, root): (&Arc<Field>, &Arc<parquet::schema::types::Type>)| {
                let data_type = match field.data_type() {
                    DataType::Timestamp(_, zone) if is_int96(root) && !keeps_nanoseconds.contains(field.name()) => {
                        DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
                    }
                    other => plain_type(other),
                };
                field.as_ref().clone().with_data_type(data_type)
            };
            retyped(&found, found.schema().fields().iter().zip(roots).map(preferred).collect::<Fields>())
        })?;
        let parquet = Self { metadata, splits_groups: file.is_local() };
        // The library's reader trusts the first figure, and would give no rows for a zero.
        let declared = parquet.metadata.metadata().file_metadata().num_rows();
        if declared == 0 && parquet.rows() > 0 {
            return Err(
                source.unreadable(format!("its footer counts no rows, but its row groups hold {}", parquet.rows()))
            );
        }
        Ok(parquet)
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum()
    }

    /// Cuts the file into pieces: large row groups are split, and small ones joined.
    pub fn ranges(&self) -> Vec<RowRange> {
        let mut ranges: Vec<RowRange> = Vec::new();
        let mut first_row = 0;
        for (position, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows().max(0) as usize;
            match ranges.last_mut() {
                Some(last) if last.rows.start == 0 && last.len() + rows <= PIECE_ROWS => {
                    (last.groups.end, last.rows.end) = (position + 1, last.rows.end + rows);
                }
                _ => {
                    let step = rows.div_ceil(if self.splits_groups { (rows / PIECE_ROWS).max(1) } else { 1 }).max(1);
                    ranges.extend((0..rows).step_by(step).map(|start| RowRange {
                        groups: position..position + 1,
                        rows: start..rows.min(start + step),
                        first_row: first_row + start as u64,
                    }));
                }
            }
            first_row += rows as u64;
        }
        ranges
    }

    /// Whether the column is text with so few values in these rows that it is best left as a dictionary.
    pub fn has_small_dictionary(&self, range: &RowRange, column: usize) -> bool {
        let ([group], leaves) = (self.groups(range), self.metadata.parquet_schema()) else { return false };
        let is_small = |(leaf, chunk): (usize, &ColumnChunkMetaData)| {
            leaves.get_column_root_idx(leaf) == column
                && chunk.dictionary_page_offset().is_some()
                && chunk.uncompressed_size() / 2 < group.num_rows()
        };
        self.schema().field(column).data_type() == &DataType::Utf8 && group.columns().iter().enumerate().any(is_small)
    }

    fn groups(&self, range: &RowRange) -> &[RowGroupMetaData] {
        &self.metadata.metadata().row_groups()[range.groups.clone()]
    }

    fn with_dictionaries(&self, columns: &[usize]) -> parquet::errors::Result<ArrowReaderMetadata> {
        let encoded = DataType::Dictionary(DataType::UInt32.into(), DataType::Utf8.into());
        let mut fields = self.schema().fields().to_vec();
        for &column in columns {
            fields[column] = Arc::new(fields[column].as_ref().clone().with_data_type(encoded.clone()));
        }
        retyped(&self.metadata, fields)
    }

    /// Reads these columns, given in ascending order. Those in `dictionaries` stay encoded.
    pub fn read(
        &self,
        source: &SourceFile,
        range: &RowRange,
        columns: &[usize],
        dictionaries: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let groups = self.groups(range);
        let leaves = self.metadata.parquet_schema();
        let is_read = |(leaf, _): &(usize, _)| columns.contains(&leaves.get_column_root_idx(*leaf));
        let chunks = groups.iter().flat_map(|group| group.columns().iter().enumerate().filter(is_read));
        let spans = chunks.map(|(_, chunk)| chunk.byte_range()).map(|(start, bytes)| start..start + bytes);
        let file = decode(source, || source.open()?.preload(spans))?;
        let widest_row = groups.iter().map(row_bytes).max().unwrap_or(0);
        let mut reader = decode(source, || {
            let mut builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), self.with_dictionaries(dictionaries)?)
                    .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
                    .with_row_groups(range.groups.clone().collect())
                    .with_batch_size((BATCH_BYTES / widest_row.max(1)).clamp(1, BATCH_ROWS));
            if range.len() < groups[0].num_rows() as usize {
                builder = builder.with_offset(range.rows.start).with_limit(range.len());
            }
            builder.build()
        })?;
        Ok(std::iter::from_fn(move || {
            let batch = decode(source, || reader.next().transpose());
            file.check_unchanged().and(batch).transpose()
        }))
    }
}

/// The same file, read as these fields.
fn retyped(metadata: &ArrowReaderMetadata, fields: impl Into<Fields>) -> parquet::errors::Result<ArrowReaderMetadata> {
    let schema = Schema::new(fields);
    if schema.fields() == metadata.schema().fields() {
        return Ok(metadata.clone());
    }
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

fn row_bytes(group: &RowGroupMetaData) -> usize {
    let columns = group.columns().iter();
    let bytes =
        columns.map(|column| column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0)));
    (bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)).max(0) as usize
}

fn is_int96(root: &parquet::schema::types::Type) -> bool {
    root.is_primitive() && root.get_physical_type() == PhysicalType::INT96
}

/// INT96 holds nanoseconds in any year, and Arrow does not. Such a column is read in microseconds, which reach the
/// usual "valid until 9999", unless it is one of these: they have finer digits, and so must stay in nanoseconds.
fn int96_with_nanoseconds(file: &Opened, metadata: &ArrowReaderMetadata) -> parquet::errors::Result<Vec<String>> {
    let mut names = Vec::new();
    for (position, root) in metadata.parquet_schema().root_schema().get_fields().iter().enumerate() {
        let field = metadata.schema().field(position);
        let DataType::Timestamp(TimeUnit::Nanosecond, zone) = field.data_type() else { continue };
        if !is_int96(root) {
            continue;
        }
        let read = |unit| {
            let mut fields = metadata.schema().fields().to_vec();
            fields[position] = Arc::new(field.clone().with_data_type(DataType::Timestamp(unit, zone.clone())));
            let metadata = retyped(metadata, fields)?;
            let column = ProjectionMask::roots(metadata.parquet_schema(), [position]);
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata).with_projection(column).build()
        };
        let (mut is_fine, mut is_distant) = (false, false);
        for (fine, coarse) in read(TimeUnit::Nanosecond)?.zip(read(TimeUnit::Microsecond)?) {
            let (fine, coarse) = (fine?, coarse?);
            let fine = fine.column(0).as_primitive::<TimestampNanosecondType>();
            let coarse = coarse.column(0).as_primitive::<arrow::datatypes::TimestampMicrosecondType>();
            for (fine, coarse) in fine.iter().flatten().zip(coarse.iter().flatten()) {
                is_fine |= fine != coarse.wrapping_mul(1000);
                is_distant |= coarse.checked_mul(1000).is_none();
            }
        }
        if is_fine && is_distant {
            return Err(parquet::errors::ParquetError::General(format!(
                "column `{}` has both nanoseconds and years outside 1678 to 2261, which no type holds\n\
                 hint: write it in microseconds",
                field.name()
            )));
        }
        names.extend(is_fine.then(|| field.name().clone()));
    }
    Ok(names)
}
