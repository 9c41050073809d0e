//! Writes any number of batches as an Arrow IPC file with one record batch.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use refmap_schemas::FileEntry;

use super::column::{Body, ColumnWriter, Part};
use crate::disk::{ALIGNMENT, BlockWriter, Framing, Spool};
use crate::{Error, MAX_ROWS, Result};

pub(super) struct DataFileWriter {
    columns: Vec<ColumnWriter>,
    spool: Spool,
    rows: usize,
}

impl DataFileWriter {
    pub fn new(schema: &Schema, directory: &Path) -> Self {
        let mut spool = Spool::new(directory);
        // A miss gives a null in any column.
        let column = |field: &Field| ColumnWriter::new(&field.clone().with_nullable(true), &mut spool);
        Self { columns: schema.fields().iter().map(AsRef::as_ref).map(column).collect(), spool, rows: 0 }
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        if self.rows > MAX_ROWS {
            return Err(Error::TooManyRows);
        }
        for (column, array) in self.columns.iter_mut().zip(batch.columns()) {
            column.append(array, &mut self.spool)?;
        }
        self.spool.relieve()
    }

    pub fn finish(self, path: &Path) -> Result<(FileEntry, fs_err::File)> {
        let Self { columns, mut spool, rows } = self;
        let mut body = Body::default();
        let fields = columns.into_iter().map(|column| column.finish(&mut body, &mut spool));
        let schema = Schema::new(fields.collect::<Result<Vec<_>>>()?);

        let part_bytes = |part: &Part| match *part {
            Part::Empty => 0,
            Part::Bytes(stream) => spool.len(stream) as u64,
            Part::NarrowedOffsets(stream) => spool.len(stream) as u64 / 2,
        };
        let framing = Framing::new(&schema, rows, &body.nodes, body.parts.iter().map(part_bytes));
        let mut file = BlockWriter::create(path)?;
        file.write(&framing.head)?;
        for part in body.parts {
            match part {
                Part::Empty => {}
                Part::Bytes(stream) => spool.drain(stream, |bytes| file.write(bytes))?,
                Part::NarrowedOffsets(stream) => spool.drain(stream, |bytes| {
                    let narrow = |wide: &[u8; 8]| i64::from_le_bytes(*wide) as i32;
                    file.write(bytemuck::cast_slice(&bytes.as_chunks().0.iter().map(narrow).collect::<Vec<_>>()))
                })?,
            }
            file.pad_to(ALIGNMENT)?;
        }
        file.write(&framing.tail)?;
        file.finish()
    }
}
