//! Writes any number of batches as an Arrow IPC file with one record batch.
//!
//! Arrow's own writer needs that batch as arrays, whole. Here only its flatbuffer builders are used.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::ipc::convert::IpcSchemaEncoder;
use arrow::ipc::{self, MessageHeader, MetadataVersion};
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use refmap_schemas::FileEntry;

use super::column::{Body, ColumnWriter, Part};
use super::{BlockWriter, Spool};
use crate::{Error, MAX_ROWS, Result};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xFF; 4];
const ALIGNMENT: u64 = 64;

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

        let mut body_bytes = 0;
        let mut buffers = Vec::new();
        for part in &body.parts {
            let bytes = match *part {
                Part::Empty => 0,
                Part::Bytes(stream) => spool.len(stream) as u64,
                Part::NarrowedOffsets(stream) => spool.len(stream) as u64 / 2,
            };
            buffers.push(ipc::Buffer::new(body_bytes as i64, bytes as i64));
            body_bytes += bytes.next_multiple_of(ALIGNMENT);
        }

        let mut file = BlockWriter::create(path)?;
        file.write(MAGIC)?;
        file.pad_to(8)?;
        write_message(&mut file, MessageHeader::Schema, 0, |builder| {
            IpcSchemaEncoder::new().schema_to_fb_offset(builder, &schema).as_union_value()
        })?;
        let batch_start = file.position();
        write_message(&mut file, MessageHeader::RecordBatch, body_bytes, |builder| {
            let (nodes, buffers) = (Some(builder.create_vector(&body.nodes)), Some(builder.create_vector(&buffers)));
            let batch = ipc::RecordBatchArgs { length: rows as i64, nodes, buffers, ..Default::default() };
            ipc::RecordBatch::create(builder, &batch).as_union_value()
        })?;
        let block = ipc::Block::new(batch_start as i64, (file.position() - batch_start) as i32, body_bytes as i64);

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
        write_footer(&mut file, &schema, block)?;
        file.finish()
    }
}

/// Writes a message, padded so that what follows it is aligned.
fn write_message(
    file: &mut BlockWriter,
    header_type: MessageHeader,
    body_bytes: u64,
    header: impl FnOnce(&mut FlatBufferBuilder<'static>) -> WIPOffset<UnionWIPOffset>,
) -> Result<()> {
    let mut builder = FlatBufferBuilder::new();
    let arguments = ipc::MessageArgs {
        version: MetadataVersion::V5,
        header_type,
        header: Some(header(&mut builder)),
        bodyLength: body_bytes as i64,
        custom_metadata: None,
    };
    let message = ipc::Message::create(&mut builder, &arguments);
    builder.finish(message, None);
    let start = file.position() + 8;
    let padded_bytes = (start + builder.finished_data().len() as u64).next_multiple_of(ALIGNMENT) - start;
    file.write(&CONTINUATION)?;
    file.write(&(padded_bytes as i32).to_le_bytes())?;
    file.write(builder.finished_data())?;
    file.pad_to(ALIGNMENT)
}

fn write_footer(file: &mut BlockWriter, schema: &Schema, block: ipc::Block) -> Result<()> {
    let mut builder = FlatBufferBuilder::new();
    let arguments = ipc::FooterArgs {
        version: MetadataVersion::V5,
        schema: Some(IpcSchemaEncoder::new().schema_to_fb_offset(&mut builder, schema)),
        dictionaries: Some(builder.create_vector::<ipc::Block>(&[])),
        recordBatches: Some(builder.create_vector(&[block])),
        custom_metadata: None,
    };
    let footer = ipc::Footer::create(&mut builder, &arguments);
    builder.finish(footer, None);
    let footer = builder.finished_data();
    let end_of_stream = [CONTINUATION, [0; 4]].concat();
    [&end_of_stream, footer, &(footer.len() as i32).to_le_bytes(), MAGIC]
        .into_iter()
        .try_for_each(|part| file.write(part))
}
