//! Writes encoded messages as the response to a call, and counts them until the socket has taken them.
//!
//! tonic's encoder keeps its largest buffer until the call ends. Here each chunk has a buffer of its own.

use std::future::poll_fn;
use std::io::Cursor;
use std::sync::Arc;

use bytes::buf::Chain;
use bytes::{Buf, BufMut, Bytes};
use h2::SendStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use tonic::Status;
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::buffers::{Held, Side};
use super::context::Context;
use super::requests::PREFIX_BYTES;
use crate::translate::{Encoded, Responses};

/// Messages are gathered up to this size, and then given to HTTP/2. A stored body of this size is not copied.
const CHUNK_BYTES: usize = 64 << 10;

/// The server's side of a call, before its response has begun.
pub(super) type Answerer = SendResponse<Chunk>;

/// A response whose headers are sent. Its methods return `None` if the client has cancelled the call.
pub(super) struct Response(SendStream<Chunk>);

/// Whole messages of a response, which count until HTTP/2 drops them.
pub(super) struct Chunk {
    /// The chunk's own buffer, and then the body of its last message if that is large.
    bytes: Chain<Cursor<Vec<u8>>, Bytes>,
    _held: Held,
    /// Such a body is part of the received messages, so they count for as long as the chunk does.
    received: Option<Arc<Held>>,
    /// The last chunk of a receive keeps its responses, because only it can tell that they have all gone out.
    ends: Option<Box<Unsent>>,
}

/// The responses to a receive. If the call ends before the socket has taken them all, their messages are given back.
struct Unsent {
    responses: Responses,
    context: Arc<Context>,
}

/// Ends a call that gets no response at all.
pub(super) fn refuse(mut answerer: Answerer, status: Status) {
    // It fails only if the client has cancelled the call.
    drop(answerer.send_response(status.into_http(), true));
}

/// Sends the response of a call that has one request, as fast as the client reads it.
pub(super) async fn send(context: Arc<Context>, mut responses: Responses, answerer: Answerer) -> Option<()> {
    let received_bytes = responses.held_bytes();
    if received_bytes == 0 {
        let mut response = Response::begin(answerer)?;
        response.push(Chunk::gather(&context, || responses.next_encoded()))?;
        return response.finish();
    }

    let received = Arc::new(context.buffers.take_over(received_bytes));
    let mut unsent = Box::new(Unsent { responses, context });
    let mut response = Response::begin(answerer)?;
    loop {
        let mut chunk = Chunk::gather(&unsent.context, || unsent.responses.next_encoded());
        chunk.received = Some(received.clone());
        if unsent.responses.is_finished() {
            chunk.ends = Some(unsent);
            response.push(chunk)?;
            return response.finish();
        }
        response.push(chunk)?;
        response.wait_for_room().await?;
    }
}

impl Response {
    pub(super) fn begin(mut answerer: Answerer) -> Option<Self> {
        let mut head = http::Response::new(());
        *head.headers_mut() = only_header(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        answerer.send_response(head, false).ok().map(Self)
    }

    /// HTTP/2 keeps the chunk until the client has room for it.
    pub(super) fn push(&mut self, chunk: Chunk) -> Option<()> {
        self.0.send_data(chunk, false).ok()
    }

    /// Waits until the client has room for more than what has been pushed.
    pub(super) async fn wait_for_room(&mut self) -> Option<()> {
        self.0.reserve_capacity(1);
        while self.0.capacity() == 0 {
            poll_fn(|task| self.0.poll_capacity(task)).await?.ok()?;
        }
        // The next chunk may be long in coming, and other calls need the connection's window meanwhile.
        self.0.reserve_capacity(0);
        Some(())
    }

    /// Waits until the client has cancelled the call.
    pub(super) async fn cancelled(&mut self) {
        drop(poll_fn(|task| self.0.poll_reset(task)).await);
    }

    /// Ends the call with the status OK.
    pub(super) fn finish(mut self) -> Option<()> {
        let (name, ok) = const { (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0")) };
        self.0.send_trailers(only_header(name, ok)).ok()
    }

    pub(super) fn fail(mut self, status: &Status) -> Option<()> {
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).expect("any text can be percent-encoded");
        self.0.send_trailers(trailers).ok()
    }
}

fn only_header(name: HeaderName, value: HeaderValue) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(1);
    headers.insert(name, value);
    headers
}

impl Chunk {
    /// Takes messages until it has [`CHUNK_BYTES`], or there are no more.
    pub(super) fn gather(context: &Context, mut next_message: impl FnMut() -> Option<Encoded>) -> Self {
        let (mut buffer, mut large_body) = (Vec::new(), Bytes::new());
        while buffer.len() + large_body.len() < CHUNK_BYTES
            && let Some(Encoded { head, stored_body }) = next_message()
        {
            let length = head.len() + stored_body.len();
            let copied_body = if stored_body.len() < CHUNK_BYTES {
                stored_body
            } else {
                large_body = stored_body;
                Bytes::new()
            };
            buffer.reserve(PREFIX_BYTES + head.len() + copied_body.len());
            buffer.put_u8(0);
            buffer.put_u32(length.try_into().expect("no response comes near 4 GiB"));
            buffer.put_slice(&head);
            buffer.put_slice(&copied_body);
        }
        let _held = context.buffers.hold(Side::Output, buffer.capacity());
        Self { bytes: Cursor::new(buffer).chain(large_body), _held, received: None, ends: None }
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
        if let Some(unsent) = self.ends.as_mut().filter(|_| !self.bytes.has_remaining()) {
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
