//! Batches to Flight messages and back, for both ends of a connection.
//!
//! Arrow's own encoder splits by the capacity of buffers, which for a slice of a mapping is the whole file.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_flight::decode::FlightDataDecoder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, FlightDescriptor, SchemaAsIpc};
use futures::{Stream, TryStreamExt};
use prost::bytes::Bytes;
use refmap_schemas::wire::{ABORT, ErrorKind};
use refmap_store::{cast_batch, used_bytes};
use tonic::Status;

use super::{Error, Result};

/// What messages are cut to. Some clients refuse any over 4 MiB.
pub const MESSAGE_BYTES: usize = 2 << 20;

/// The largest message that refmap accepts. pyarrow sends each batch as one.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The receiver's windows are what lets a sender run ahead.
pub const STREAM_WINDOW_BYTES: u32 = 16 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
pub const FRAME_BYTES: u32 = 1 << 20;

/// A message whose body is still the buffers of its arrays.
#[derive(Clone, Default)]
pub struct Outgoing {
    /// All but the body.
    pub head: FlightData,
    pub body: Vec<Bytes>,
}

impl Outgoing {
    /// Copies the body.
    pub fn joined(self) -> FlightData {
        self.head.with_data_body(self.body.concat())
    }
}

pub fn schema_message(schema: &Schema) -> Outgoing {
    Outgoing { head: SchemaAsIpc::new(schema, &IpcWriteOptions::default()).into(), body: Vec::new() }
}

/// What a client's stream begins with: the JSON of its target, and the schema of its rows.
pub(super) fn opening_message(target: Vec<u8>, schema: &Schema) -> Outgoing {
    Outgoing { head: schema_message(schema).head.with_descriptor(FlightDescriptor::new_cmd(target)), body: Vec::new() }
}

/// Each batch as at least one message of `schema`. A single row is never cut.
pub fn batch_messages(batches: &[RecordBatch], schema: &SchemaRef) -> Result<Vec<Outgoing>> {
    let mut pending = batches.iter().rev().map(|batch| cast_batch(batch, schema)).collect::<Result<Vec<_>, _>>()?;
    let (mut encoder, mut messages) = (StreamEncoder::try_new(schema)?, Vec::new());
    while let Some(part) = pending.pop() {
        let (rows, bytes) = (part.num_rows(), used_bytes(&part));
        if rows > 1 && bytes > MESSAGE_BYTES {
            let step = rows.div_ceil(bytes.div_ceil(MESSAGE_BYTES));
            pending.extend((0..rows).step_by(step).rev().map(|start| part.slice(start, step.min(rows - start))));
            continue;
        }
        if bytes > i32::MAX as usize {
            return Err(Error::new(
                ErrorKind::Limit,
                "a row is over the 2 GiB of a message\nhint: ask for fewer columns",
            ));
        }
        let mut stream = encoder.encode(&part)?.into_iter().map(Bytes::from);
        if messages.is_empty() {
            let _schema = next_header(&mut stream);
        }
        let header = next_header(&mut stream);
        messages.push(Outgoing { head: FlightData::new().with_data_header(header), body: stream.collect() });
    }
    Ok(messages)
}

/// In an IPC stream, a header follows a marker and its own length.
fn next_header(stream: &mut impl Iterator<Item = Bytes>) -> Bytes {
    const PREFIX_BYTES: usize = 8;
    let missing = |bytes: &[u8]| match bytes.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[.., a, b, c, d], header)) => (u32::from_le_bytes([a, b, c, d]) as usize).checked_sub(header.len()),
        None => Some(PREFIX_BYTES),
    };
    let mut bytes = Vec::new();
    while missing(&bytes).expect("a header ends where a buffer does") > 0 {
        bytes.extend_from_slice(&stream.next().expect("the stream holds the whole header"));
    }
    Bytes::from(bytes).slice(PREFIX_BYTES..)
}

/// What a compressed message says that it will grow to. Each buffer begins with its own figure.
fn unpacked_bytes(message: &FlightData) -> Option<u64> {
    let header = arrow::ipc::root_as_message(&message.data_header).ok()?;
    let batch = header.header_as_record_batch().or_else(|| header.header_as_dictionary_batch()?.data())?;
    let figure = |buffer: &arrow::ipc::Buffer| {
        let bytes = message.data_body.get(usize::try_from(buffer.offset()).ok()?..).filter(|_| buffer.length() > 0)?;
        u64::try_from(i64::from_le_bytes(*bytes.first_chunk()?)).ok()
    };
    batch
        .compression()
        .and(batch.buffers())
        .map(|buffers| buffers.iter().filter_map(figure).fold(0, u64::saturating_add))
}

/// Decodes and validates messages. Those that hold no Arrow data are passed over.
pub fn decode(messages: impl Stream<Item = Result<FlightData, Status>> + Send + 'static) -> FlightDataDecoder {
    let checked = messages.try_filter_map(|message| {
        std::future::ready(match &message.app_metadata[..] {
            ABORT => Err(Error::invalid("the client called off its upload").into()),
            _ if unpacked_bytes(&message).is_some_and(|bytes| bytes > MAX_MESSAGE_BYTES as u64) => Err(Error::new(
                ErrorKind::Limit,
                "a message is over 256 MiB once it is decompressed\nhint: send smaller batches",
            )
            .into()),
            _ => Ok((!message.data_header.is_empty()).then_some(message)),
        })
    });
    FlightDataDecoder::new(checked.map_err(FlightError::from))
}

/// How parts of an array travel: runs of bytes, each with its offset within the elements.
pub fn runs_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("offset", DataType::UInt64, true),
        Field::new("data", DataType::LargeBinary, true),
    ]))
}

pub fn run_batch(offset: u64, bytes: &[u8]) -> Result<RecordBatch> {
    let columns: Vec<ArrayRef> =
        vec![Arc::new(UInt64Array::from(vec![offset])), Arc::new(LargeBinaryArray::from_vec(vec![bytes]))];
    Ok(RecordBatch::try_new(runs_schema(), columns)?)
}
