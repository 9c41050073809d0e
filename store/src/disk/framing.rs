//! The bytes of an Arrow IPC file around the body of its one record batch.
//!
//! Arrow's own writer needs that batch as arrays, whole. Here only its flatbuffer builders are used.

use arrow::datatypes::Schema;
use arrow::ipc::convert::IpcSchemaEncoder;
use arrow::ipc::{self, FieldNode, MessageHeader, MetadataVersion};
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xFF; 4];
pub(crate) const ALIGNMENT: u64 = 64;

pub(crate) struct Framing {
    pub head: Vec<u8>,
    /// The buffers, each padded to [`ALIGNMENT`].
    pub body_bytes: u64,
    pub tail: Vec<u8>,
}

impl Framing {
    pub fn new(schema: &Schema, rows: usize, nodes: &[FieldNode], buffer_bytes: impl Iterator<Item = u64>) -> Self {
        let mut body_bytes = 0;
        let place = |bytes: u64| {
            let buffer = ipc::Buffer::new(body_bytes as i64, bytes as i64);
            body_bytes += bytes.next_multiple_of(ALIGNMENT);
            buffer
        };
        let buffers: Vec<ipc::Buffer> = buffer_bytes.map(place).collect();
        let mut head = [MAGIC, &[0; 2]].concat();
        push_message(&mut head, MessageHeader::Schema, 0, |builder| {
            IpcSchemaEncoder::new().schema_to_fb_offset(builder, schema).as_union_value()
        });
        let batch_start = head.len();
        push_message(&mut head, MessageHeader::RecordBatch, body_bytes, |builder| {
            let (nodes, buffers) = (Some(builder.create_vector(nodes)), Some(builder.create_vector(&buffers)));
            let batch = ipc::RecordBatchArgs { length: rows as i64, nodes, buffers, ..Default::default() };
            ipc::RecordBatch::create(builder, &batch).as_union_value()
        });
        let block = ipc::Block::new(batch_start as i64, (head.len() - batch_start) as i32, body_bytes as i64);
        Self { head, body_bytes, tail: footer(schema, block) }
    }
}

/// Appends a message, padded so that what follows it is aligned.
fn push_message(
    file: &mut Vec<u8>,
    header_type: MessageHeader,
    body_bytes: u64,
    header: impl FnOnce(&mut FlatBufferBuilder<'static>) -> WIPOffset<UnionWIPOffset>,
) {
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
    let start = file.len() + CONTINUATION.len() + size_of::<i32>();
    let end = (start + builder.finished_data().len()).next_multiple_of(ALIGNMENT as usize);
    file.extend([&CONTINUATION, &((end - start) as i32).to_le_bytes(), builder.finished_data()].concat());
    file.resize(end, 0);
}

fn footer(schema: &Schema, block: ipc::Block) -> Vec<u8> {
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
    [&end_of_stream, footer, &(footer.len() as i32).to_le_bytes(), MAGIC].concat()
}
