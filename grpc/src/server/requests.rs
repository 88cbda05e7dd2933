//! Cuts the body of a call into its messages.
//!
//! tonic's decoder reserves as much memory as a length field says. Here a buffer grows only as its bytes arrive, and is
//! counted.

use std::mem;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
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
    body: Incoming,
    max_bytes: usize,
    /// What the call takes with its headers.
    call_bytes: usize,
    /// What has arrived and is not yet taken. A message that comes in one piece is never copied.
    pending: Bytes,
    held: Held,
}

impl Requests {
    pub(super) fn new(head: &Parts, body: Incoming, max_bytes: usize, buffers: &Arc<Buffers>) -> Self {
        let headers = head.headers.iter().map(|(name, value)| HEADER_BYTES + name.as_str().len() + value.len());
        let query_bytes = head.uri.query().map_or(0, str::len);
        let call_bytes = CALL_BYTES + query_bytes + headers.sum::<usize>();
        Self { body, max_bytes, call_bytes, pending: Bytes::new(), held: buffers.hold(Side::Input, 0) }
    }

    /// The request of a call that has exactly one.
    pub(super) async fn only(mut self) -> Result<Bytes, Status> {
        let request = self.next().await?.ok_or_else(|| Status::invalid_argument("the call has no request"))?;
        // The request is held while the end of the call is awaited.
        self.held.set(self.call_bytes + request.len());
        if !self.pending.is_empty() || self.read().await?.is_some() {
            return Err(Status::invalid_argument("this call takes one request"));
        }
        Ok(request)
    }

    /// The next message, or `None` at the end. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            if let Some(message) = self.split_message()? {
                return Ok(Some(message));
            }
            self.held.set(self.call_bytes + self.pending.len());
            match self.read().await? {
                None if self.pending.is_empty() => return Ok(None),
                None => return Err(Status::invalid_argument("the call has ended within a message")),
                Some(bytes) if self.pending.is_empty() => self.pending = bytes,
                Some(bytes) => {
                    let mut joined = BytesMut::from(mem::take(&mut self.pending));
                    joined.extend_from_slice(&bytes);
                    self.pending = joined.freeze();
                }
            }
        }
    }

    /// The next bytes, or `None` at the end.
    async fn read(&mut self) -> Result<Option<Bytes>, Status> {
        while let Some(frame) = self.body.frame().await {
            let bytes = frame.map_err(|error| Status::cancelled(error.to_string()))?.into_data().unwrap_or_default();
            if !bytes.is_empty() {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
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
