//! Writes encoded messages as the response to a call, and counts them until the socket has taken them.
//!
//! tonic's encoder keeps its largest buffer until the call ends. Here each chunk has a buffer of its own.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures_lite::{Stream, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::HeaderMap;
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use tonic::Status;
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::buffers::{Held, Side};
use super::context::Context;
use super::requests::PREFIX_BYTES;
use crate::translate::Responses;

/// Messages are gathered up to this size, and then given to HTTP/2.
const CHUNK_BYTES: usize = 64 << 10;

pub(super) type Response = hyper::Response<UnsyncBoxBody<Chunk, Infallible>>;

/// Whole messages of a response, which count until HTTP/2 drops them.
pub(super) struct Chunk {
    bytes: Bytes,
    _held: Held,
    /// The last chunk of a call keeps its responses, because only it can tell that they have all gone out.
    ends: Option<Box<Unsent>>,
}

/// The responses to a request. If the call ends before the socket has taken them all, their messages are given back.
struct Unsent {
    responses: Responses,
    _held: Held,
    context: Arc<Context>,
}

/// The response of a call that has one request.
pub(super) fn of(context: Arc<Context>, responses: Responses) -> Response {
    let _held = context.buffers.hold(Side::Output, responses.held_bytes());
    let mut unsent = Some(Box::new(Unsent { responses, _held, context }));
    of_chunks(stream::iter(std::iter::from_fn(move || {
        let Unsent { responses, context, .. } = unsent.as_deref_mut()?;
        let mut chunk = Chunk::gather(context, responses);
        if responses.is_finished() {
            chunk.ends = unsent.take();
        }
        Some(Ok(chunk))
    })))
}

/// An error in `chunks` ends the call with that status.
pub(super) fn of_chunks(chunks: impl Stream<Item = Result<Chunk, Status>> + Send + 'static) -> Response {
    // HTTP/2 asks for no frame after the trailers.
    let frames = chunks.chain(stream::once(Err(Status::ok(""))));
    let frames = frames.map(|chunk| Ok(chunk.map_or_else(|status| trailers(&status), Frame::data)));
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

fn trailers(status: &Status) -> Frame<Chunk> {
    let mut headers = HeaderMap::new();
    status.add_header(&mut headers).expect("any text can be percent-encoded");
    Frame::trailers(headers)
}

impl Chunk {
    /// Takes messages until it has [`CHUNK_BYTES`], or there are no more.
    pub(super) fn gather(context: &Context, messages: &mut impl Iterator<Item = Bytes>) -> Self {
        let mut bytes = Vec::new();
        while bytes.len() < CHUNK_BYTES
            && let Some(message) = messages.next()
        {
            bytes.reserve(PREFIX_BYTES + message.len());
            bytes.put_u8(0);
            bytes.put_u32(message.len().try_into().expect("no response comes near 4 GiB"));
            bytes.put_slice(&message);
        }
        Self { _held: context.buffers.hold(Side::Output, bytes.capacity()), bytes: bytes.into(), ends: None }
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

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(unsent) = self.ends.as_mut().filter(|_| self.bytes.is_empty()) {
            // There is nothing to give back.
            unsent.responses = Responses::default();
        }
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if let Some(received) = self.responses.abandon() {
            self.context.broker.give_back(received);
        }
    }
}
