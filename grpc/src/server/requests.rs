//! Cuts the body of a call into its messages.
//!
//! tonic's decoder reserves as much memory as a length field says. Here a buffer grows only as its bytes arrive, and is
//! counted.

use std::mem;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use tonic::Status;

use super::buffers::{Buffers, Held, Side};
use crate::http2::Headers;

/// A flag for compression, and the length.
pub(super) const PREFIX_BYTES: usize = 5;
/// What a call counts as while it waits for its request, beside its headers.
const CALL_BYTES: usize = 4 << 10;
/// What a header counts as beside its name and its value.
const HEADER_BYTES: usize = 128;

pub(super) struct Requests {
    max_bytes: usize,
    /// What has arrived and is not yet taken.
    pending: BytesMut,
    /// `None` for a call that has come within the read that is being served, as most wholly do.
    counted: Option<Counted>,
}

struct Counted {
    /// What the call takes with its headers.
    call_bytes: usize,
    held: Held,
}

impl Requests {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, pending: BytesMut::new(), counted: None }
    }

    /// From now on, the call counts as its connection's input.
    pub(super) fn count(&mut self, headers: &Headers, buffers: &Arc<Buffers>) {
        let headers = headers.iter().map(|(name, value)| HEADER_BYTES + name.len() + value.len());
        let call_bytes = CALL_BYTES + headers.sum::<usize>();
        self.counted = Some(Counted { call_bytes, held: buffers.hold(Side::Input, call_bytes + self.pending.len()) });
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        self.recount();
    }

    pub(super) fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// The request of a call that has exactly one. It is given out only once the client `has_ended` the call.
    pub(super) fn only(&mut self, has_ended: bool) -> Result<Option<Bytes>, Status> {
        match self.first_end(has_ended)? {
            Some(end) if self.pending.len() > end => Err(Status::invalid_argument("this call takes one request")),
            _ if !has_ended => Ok(None),
            Some(_) => {
                let mut request = mem::take(&mut self.pending).freeze();
                request.advance(PREFIX_BYTES);
                Ok(Some(request))
            }
            None => Err(Status::invalid_argument("the call has no request")),
        }
    }

    /// The next message, if it has wholly arrived.
    pub(super) fn next(&mut self, has_ended: bool) -> Result<Option<Bytes>, Status> {
        let Some(end) = self.first_end(has_ended)? else { return Ok(None) };
        let message = self.pending.split_to(end).split_off(PREFIX_BYTES).freeze();
        // A few bytes of the next message must not keep the whole buffer, which is no longer counted.
        if self.pending.len() < end {
            self.pending = BytesMut::from(&self.pending[..]);
        }
        self.recount();
        Ok(Some(message))
    }

    /// Where the first message ends, if it has wholly arrived.
    fn first_end(&self, has_ended: bool) -> Result<Option<usize>, Status> {
        if let Some(&[is_compressed, ref length @ ..]) = self.pending.first_chunk::<PREFIX_BYTES>() {
            let (length, limit) = (u32::from_be_bytes(*length) as usize, self.max_bytes);
            if is_compressed != 0 {
                return Err(Status::unimplemented("requests cannot be compressed by gRPC; compress a message's body"));
            }
            if length > limit {
                return Err(Status::resource_exhausted(format!(
                    "the request has {length} bytes; the limit is {limit}"
                )));
            }
            if self.pending.len() >= PREFIX_BYTES + length {
                return Ok(Some(PREFIX_BYTES + length));
            }
        }
        if has_ended && !self.pending.is_empty() {
            return Err(Status::invalid_argument("the call has ended within a message"));
        }
        Ok(None)
    }

    fn recount(&mut self) {
        if let Some(Counted { call_bytes, held }) = &mut self.counted {
            held.set(*call_bytes + self.pending.len());
        }
    }
}
