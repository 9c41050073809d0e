//! Sends Arrow buffers from where they lie, which for a table is the page cache.
//!
//! tonic copies each message into a buffer of its own. So a call that answers with rows gives tonic an empty
//! stream, and [`swap_body`] then puts gRPC's frames in its place.

use std::sync::Arc;

use axum::http;
use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use refmap_client::flight::codec::Outgoing;
use tonic::body::Body;
use tonic::{Response, Status};

use super::Answers;

/// The number of `data_body` in Flight.proto.
const BODY_FIELD: u32 = 1000;

/// A smaller buffer costs less to copy than to write apart.
const MIN_SHARED_BYTES: usize = 32 << 10;

#[derive(Clone)]
struct Replacement(Arc<Mutex<Body>>);

pub(super) fn respond<T: Send + 'static>(messages: Answers<Outgoing>) -> Response<Answers<T>> {
    let mut response = Response::new(stream::empty().boxed());
    let body = Body::new(StreamBody::new(frames(messages)));
    response.extensions_mut().insert(Replacement(Arc::new(Mutex::new(body))));
    response
}

pub(crate) fn swap_body(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(Replacement(body)) = response.extensions_mut().remove() {
        *response.body_mut() = std::mem::take(&mut body.lock());
    }
    response
}

/// The messages up to the first failure, and then the call's status.
fn frames(messages: Answers<Outgoing>) -> impl Stream<Item = Result<Frame<Bytes>, Status>> {
    let data = messages.map_ok(|message| stream::iter(pieces(message)).map(Ok)).try_flatten();
    stream::unfold(Some(data), async |data| {
        let mut data = data?;
        let status = match data.try_next().await {
            Ok(Some(bytes)) => return Some((Ok(Frame::data(bytes)), Some(data))),
            Ok(None) => Status::ok(""),
            Err(status) => status,
        };
        let mut trailers = http::HeaderMap::new();
        Some((status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)), None))
    })
}

/// One gRPC message: a flag for "not compressed", its length, and its protobuf fields with the body last.
fn pieces(Outgoing { head, body }: Outgoing) -> Vec<Bytes> {
    let (mut fields, body_bytes) = (head.encode_to_vec(), body.iter().map(Bytes::len).sum::<usize>());
    if body_bytes > 0 {
        encode_key(BODY_FIELD, WireType::LengthDelimited, &mut fields);
        encode_varint(body_bytes as u64, &mut fields);
    }
    let (mut pieces, mut copied) = (Vec::new(), BytesMut::new());
    copied.put_u8(0);
    copied.put_u32((fields.len() + body_bytes) as u32);
    copied.put_slice(&fields);
    for buffer in body {
        match buffer.len() {
            ..MIN_SHARED_BYTES => copied.put(buffer),
            _ => pieces.extend([copied.split().freeze(), buffer]),
        }
    }
    pieces.push(copied.freeze());
    pieces.retain(|piece| !piece.is_empty());
    pieces
}
