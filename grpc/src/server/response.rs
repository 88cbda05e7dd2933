//! Writes encoded messages as the response to a call, and counts them until the socket has taken them.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures_lite::Stream;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::header::CONTENT_TYPE;
use tonic::Status;
use tonic::codec::{BufferSettings, EncodeBody, EncodeBuf, Encoder};
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::buffers::{Buffers, Held, Side};

/// Most responses are a status and little more.
const FIRST_BUFFER_BYTES: usize = 256;
/// Messages are gathered up to this size, and then given to HTTP/2.
const CHUNK_BYTES: usize = 64 << 10;

pub(super) type Response = hyper::Response<UnsyncBoxBody<Chunk, Status>>;

/// Bytes of a response, which count until HTTP/2 drops them.
pub(super) struct Chunk {
    bytes: Bytes,
    _held: Held,
}

/// An error in `messages` ends the call with that status.
pub(super) fn of(
    buffers: Arc<Buffers>,
    messages: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
) -> Response {
    let counted = move |bytes: Bytes| Chunk { _held: buffers.hold(Side::Output, bytes.len()), bytes };
    let body = EncodeBody::new_server(Encoded, messages, None, Default::default(), None);
    let mut response = Response::new(body.map_frame(move |frame| frame.map_data(&counted)).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

/// The translation has encoded the messages already.
struct Encoded;

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BUFFER_BYTES, CHUNK_BYTES)
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
