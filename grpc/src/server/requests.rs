//! Cuts the body of a call into its messages.
//!
//! tonic's decoder reserves as much memory as a length field says. Here a buffer grows only as its bytes arrive, and is
//! counted.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use h2::RecvStream;
use http::request::Parts;
use tonic::Status;

use super::buffers::{Buffers, Held, Side};

/// How much a client may send on one call before that is read.
pub(super) const WINDOW_BYTES: u32 = 256 << 10;
/// A flag for compression, and the length.
pub(super) const PREFIX_BYTES: usize = 5;
/// About what a call takes while it waits for its request, beside its headers.
const CALL_BYTES: usize = 4 << 10;
/// What a header takes beside its name and its value.
const HEADER_BYTES: usize = 128;

pub(super) struct Requests {
    body: RecvStream,
    max_bytes: usize,
    /// What the call takes with its headers.
    call_bytes: usize,
    /// What has arrived and is not yet taken. A message that comes in one piece is never copied.
    pending: Bytes,
    /// The request of a call that has only one, while the end of that call is awaited.
    only: Option<Bytes>,
    held: Held,
}

impl Requests {
    pub(super) fn new(body: RecvStream, max_bytes: usize, buffers: &Arc<Buffers>) -> Self {
        Self { body, max_bytes, call_bytes: 0, pending: Bytes::new(), only: None, held: buffers.hold(Side::Input, 0) }
    }

    /// For a call that has to wait for its request, and keeps its headers meanwhile.
    pub(super) fn count_headers(&mut self, head: &Parts) {
        let headers = head.headers.iter().map(|(name, value)| HEADER_BYTES + name.as_str().len() + value.len());
        let query_bytes = head.uri.query().map_or(0, str::len);
        self.call_bytes = CALL_BYTES + query_bytes + headers.sum::<usize>();
    }

    /// The request of a call that has exactly one.
    pub(super) fn poll_only(&mut self, task: &mut Context<'_>) -> Poll<Result<Bytes, Status>> {
        if self.only.is_none() {
            self.only = ready!(self.poll_next(task))?;
        }
        if self.only.is_some() && (!self.pending.is_empty() || ready!(self.poll_read(task))?.is_some()) {
            return Poll::Ready(Err(Status::invalid_argument("this call takes one request")));
        }
        Poll::Ready(self.only.take().ok_or_else(|| Status::invalid_argument("the call has no request")))
    }

    /// The next message, or `None` at the end.
    pub(super) fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        loop {
            if let Some(message) = self.split_message()? {
                return Poll::Ready(Ok(Some(message)));
            }
            match ready!(self.poll_read(task))? {
                None if self.pending.is_empty() => return Poll::Ready(Ok(None)),
                None => return Poll::Ready(Err(Status::invalid_argument("the call has ended within a message"))),
                Some(bytes) if self.pending.is_empty() => self.pending = bytes,
                Some(bytes) => {
                    let mut joined = BytesMut::from(mem::take(&mut self.pending));
                    joined.extend_from_slice(&bytes);
                    self.pending = joined.freeze();
                }
            }
        }
    }

    /// The next bytes, or `None` at the end. What the call holds is counted while it waits for them.
    fn poll_read(&mut self, task: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Status>> {
        let cancelled = |error: h2::Error| Status::cancelled(error.to_string());
        while let Poll::Ready(next) = self.body.poll_data(task) {
            let Some(bytes) = next.transpose().map_err(cancelled)? else { return Poll::Ready(Ok(None)) };
            if !bytes.is_empty() {
                self.body.flow_control().release_capacity(bytes.len()).map_err(cancelled)?;
                return Poll::Ready(Ok(Some(bytes)));
            }
        }
        self.held.set(self.call_bytes + self.pending.len() + self.only.as_ref().map_or(0, Bytes::len));
        Poll::Pending
    }

    fn split_message(&mut self) -> Result<Option<Bytes>, Status> {
        let Some(&[is_compressed, ref length @ ..]) = self.pending.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let (length, limit) = (u32::from_be_bytes(*length) as usize, self.max_bytes);
        if is_compressed != 0 {
            return Err(Status::unimplemented("requests cannot be compressed by gRPC; compress a message's body"));
        }
        if length > limit {
            return Err(Status::resource_exhausted(format!("the request has {length} bytes; the limit is {limit}")));
        }
        if self.pending.len() < PREFIX_BYTES + length {
            return Ok(None);
        }
        self.pending.advance(PREFIX_BYTES);
        let message = self.pending.split_to(length);
        // A few bytes of the next message must not keep the whole buffer of this one, which is no longer counted.
        if self.pending.len() < length {
            self.pending = Bytes::copy_from_slice(&self.pending);
        }
        Ok(Some(message))
    }
}
