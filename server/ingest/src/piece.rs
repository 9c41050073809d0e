//! A part of one file that any thread can decode.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use refmap_store::allowing_dictionaries;

use crate::format::Format;
use crate::input::{BLOCK_BYTES, Contents, Input};
use crate::text::{Block, Cell, Failure, TextFile, Wanted, build_column, misfit};
use crate::typed::{PIECE_ROWS, ParquetFile, RowRange, conform_column, ipc_batches};
use crate::{BATCH_ROWS, Error, Place, Result, Source};

/// A malformed row that was set aside.
#[derive(Clone, Debug, serde::Serialize)]
pub struct BadRow {
    #[serde(rename = "_reason")]
    pub problem: String,
    #[serde(rename = "_text")]
    pub text: String,
}

pub struct Piece<'a> {
    source: &'a Source,
    /// The file's position in the source.
    pub file: usize,
    /// About how many of the file's bytes this stands for, for showing progress.
    pub bytes: u64,
    part: Part<'a>,
}

enum Part<'a> {
    Empty,
    Text(&'a TextFile, Block),
    Parquet(Arc<ParquetFile>, RowRange),
    Arrow { batches: Vec<RecordBatch>, first_row: u64 },
}

type Parts<'a> = Box<dyn Iterator<Item = Result<(Part<'a>, u64)>> + Send + 'a>;

impl<'a> Piece<'a> {
    pub(crate) fn cut(source: &'a Source, file: usize) -> Result<Box<dyn Iterator<Item = Result<Self>> + Send + 'a>> {
        let mut parts = cut_file(&source.inputs[file])?;
        let first = parts.next().unwrap_or(Ok((Part::Empty, 0)));
        let piece = move |(part, bytes)| Self { source, file, bytes, part };
        Ok(Box::new(std::iter::once(first).chain(parts).map(move |part| part.map(piece))))
    }

    fn input(&self) -> &Input {
        &self.source.inputs[self.file]
    }

    /// Hands over the piece's rows in batches, with these columns of the source's schema.
    pub fn read<E: From<Error>>(
        &self,
        columns: &[usize],
        consume: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read_encoded(columns, &[], consume)
    }

    /// The same, except that text in the `encodable` columns comes as a dictionary if its file has a small one.
    pub fn read_encoded<E: From<Error>>(
        &self,
        columns: &[usize],
        encodable: &[usize],
        mut consume: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let binding = &self.source.binding;
        let schema = Arc::new(binding.schema.project(columns).expect("the columns are the source's"));
        // Each column that the file has: its position there, and in the source.
        let mut present: Vec<(usize, usize)> =
            columns.iter().filter_map(|&column| Some((binding.positions[self.file][column]?, column))).collect();
        present.sort_unstable();
        let slots: Vec<Option<usize>> =
            columns.iter().map(|&column| present.iter().position(|&(_, c)| c == column)).collect();
        let (present, folders) =
            present.split_at(present.partition_point(|&(at, _)| self.input().partition(at).is_none()));
        let positions: Vec<usize> = present.iter().map(|&(position, _)| position).collect();
        let constants =
            folders.iter().map(|&(position, column)| self.partition(position, column)).collect::<Result<Vec<_>>>()?;

        let mut rows_before = 0;
        let mut deliver = |own: &[ArrayRef], rows: usize| {
            let repeat = |value: &ArrayRef| take(value, &UInt32Array::from(vec![0; rows]), None).expect("it has a row");
            let arrays: Vec<ArrayRef> = own.iter().cloned().chain(constants.iter().map(repeat)).collect();
            let batch =
                self.assemble(&schema, slots.iter().map(|slot| slot.map(|slot| &arrays[slot])), rows, rows_before)?;
            rows_before += rows;
            consume(batch)
        };
        match &self.part {
            Part::Empty => {}
            Part::Text(text, block) => {
                let want = |&(position, column): &(usize, usize)| {
                    let column = &binding.columns[column];
                    Wanted { name: column.field.name(), position, reading: &column.reading }
                };
                let wanted: Vec<Wanted<'_>> = present.iter().map(want).collect();
                let mut parser = text.parser(block, &self.source.settings)?;
                let mut pass_over = |span, error| self.set_aside(block, span, error);
                while let mut starts = parser.advance(&mut pass_over)?
                    && !starts.is_empty()
                {
                    let arrays = loop {
                        match parser.build(text, &wanted, &starts) {
                            Ok(arrays) => break arrays,
                            Err(Failure { error, row: Some(row) }) => {
                                pass_over(starts.remove(row)..parser.discard(row), *error)?
                            }
                            Err(Failure { error, .. }) => return Err((*error).into()),
                        }
                    };
                    deliver(&arrays, starts.len())?;
                }
                self.source.empty_rows.fetch_add(parser.empty_rows(), std::sync::atomic::Ordering::Relaxed);
                parser.total_row().map(|start| self.source.total_row.get_or_init(|| block.place(start)));
            }
            Part::Parquet(parquet, range) => {
                let stays_encoded = |&&(position, column): &&(usize, usize)| {
                    encodable.contains(&column)
                        && binding.schema.field(column).data_type() == &DataType::Utf8
                        && parquet.has_small_dictionary(range, position)
                };
                let encoded: Vec<usize> = present.iter().filter(stays_encoded).map(|&(position, _)| position).collect();
                for batch in parquet.read(&self.input().file, range, &positions, &encoded)? {
                    let batch = batch?;
                    deliver(batch.columns(), batch.num_rows())?;
                }
            }
            Part::Arrow { batches, .. } => {
                for batch in batches {
                    deliver(
                        &positions.iter().map(|&at| batch.column(at).clone()).collect::<Vec<_>>(),
                        batch.num_rows(),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The one value that a folder gives this column.
    fn partition(&self, position: usize, column: usize) -> Result<ArrayRef> {
        let (input, column) = (self.input(), &self.source.binding.columns[column]);
        let cell = Cell::of_partition(input.partition(position).expect("a folder gives this column"));
        build_column(&[cell], &column.reading, self.source.settings.date_format.as_deref()).map_err(|_| {
            let place = Place::Row(input.file.name.clone(), 1);
            misfit(place, column.field.name(), cell.text().unwrap_or_default(), column.field.data_type())
        })
    }

    fn set_aside(&self, block: &Block, span: Range<usize>, error: Error) -> Result<()> {
        let (mut rows, limit) =
            (self.source.bad_rows[self.file].lock(), self.source.settings.max_bad_rows.unwrap_or(0));
        let problem = error.to_string().lines().next().unwrap_or_default().to_owned();
        let text = String::from_utf8_lossy(block.bytes[span.clone()].trim_ascii_end()).into_owned();
        rows.insert((block.first_line, span.start), BadRow { problem, text });
        match limit {
            0 => Err(error),
            _ if rows.len() > limit => Err(Error::TooManyBadRows { limit, source: Box::new(error) }),
            _ => Ok(()),
        }
    }

    fn assemble<'b>(
        &self,
        schema: &SchemaRef,
        arrays: impl Iterator<Item = Option<&'b ArrayRef>>,
        rows: usize,
        rows_before: usize,
    ) -> Result<RecordBatch> {
        let date_format = self.source.settings.date_format.as_deref();
        let columns = arrays.zip(schema.fields()).map(|(array, field)| match array {
            // Parquet gives a dictionary only when asked for one.
            Some(array) if matches!((&self.part, array.data_type()), (Part::Parquet(..), DataType::Dictionary(..))) => {
                Ok(array.clone())
            }
            Some(array) => conform_column(array, field.name(), field.data_type(), date_format, &|row| {
                self.place(rows_before + row)
            }),
            None => Ok(new_null_array(field.data_type(), rows)),
        });
        let (columns, options) =
            (columns.collect::<Result<Vec<_>>>()?, RecordBatchOptions::new().with_row_count(Some(rows)));
        RecordBatch::try_new_with_options(allowing_dictionaries(schema, &columns), columns, &options)
            .map_err(|error| self.input().file.unreadable(error))
    }

    /// Where the piece's row of this number is in its file.
    pub fn place(&self, row: usize) -> Place {
        let first_row = match &self.part {
            Part::Empty => 0,
            Part::Parquet(_, RowRange { first_row, .. }) | Part::Arrow { first_row, .. } => *first_row,
            Part::Text(text, block) => {
                let mut parser = text.parser(block, &self.source.settings).ok();
                let batches = std::iter::from_fn(|| {
                    parser.as_mut()?.advance(&mut |_, _| Ok(())).ok().filter(|starts| !starts.is_empty())
                });
                let is_kept =
                    |&start: &usize| !self.source.bad_rows[self.file].lock().contains_key(&(block.first_line, start));
                return block.place(batches.flatten().filter(is_kept).nth(row).unwrap_or(0));
            }
        };
        Place::Row(self.input().file.name.clone(), first_row + row as u64 + 1)
    }
}

fn cut_file(input: &Input) -> Result<Parts<'_>> {
    Ok(match &input.contents {
        Contents::Failed(error) => return Err(Error::Earlier(error.clone())),
        Contents::Text(text) => Box::new(text.blocks(&input.file, BLOCK_BYTES)?.map(move |block| {
            block.map(|block| {
                let bytes = block.file_bytes;
                (Part::Text(text, block), bytes)
            })
        })),
        Contents::Typed { format: Format::Parquet, .. } => {
            let parquet = Arc::new(ParquetFile::open(&input.file)?);
            let bytes_per_row = input.file.bytes as f64 / parquet.rows().max(1) as f64;
            Box::new(parquet.ranges().into_iter().map(move |range| {
                let bytes = (range.len() as f64 * bytes_per_row) as u64;
                Ok((Part::Parquet(parquet.clone(), range), bytes))
            }))
        }
        Contents::Typed { format, .. } => {
            let mut slices = ipc_batches(&input.file, *format)?.flat_map(|read| match read {
                Ok((batch, bytes)) => slice_batch(&batch, bytes).map(Ok).collect(),
                Err(error) => vec![Err(error)],
            });
            let mut next_row = 0;
            Box::new(std::iter::from_fn(move || {
                let (mut batches, mut bytes, first_row) = (Vec::new(), 0, next_row);
                while next_row - first_row < PIECE_ROWS as u64 && bytes < 2 * BLOCK_BYTES as u64 {
                    match slices.next() {
                        Some(Ok((batch, share))) => {
                            (next_row, bytes) = (next_row + batch.num_rows() as u64, bytes + share);
                            batches.push(batch);
                        }
                        Some(Err(error)) => return Some(Err(error)),
                        None => break,
                    }
                }
                (!batches.is_empty()).then_some(Ok((Part::Arrow { batches, first_row }, bytes)))
            }))
        }
    })
}

/// Slices of a batch, each with its share of the batch's bytes.
fn slice_batch(batch: &RecordBatch, bytes: u64) -> impl Iterator<Item = (RecordBatch, u64)> {
    let rows = batch.num_rows();
    let slices = rows.div_ceil(BATCH_ROWS).max(bytes as usize / BLOCK_BYTES).max(1);
    let step = rows.div_ceil(slices).max(1);
    (0..rows).step_by(step).map(move |start| (batch.slice(start, step.min(rows - start)), bytes / slices as u64))
}
