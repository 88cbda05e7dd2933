//! A connection's encoded frames, on their way to the socket.

use alloc::vec::Vec;

use bytes::{Bytes, BytesMut};

use crate::wire::{Head, WriteFields};

/// Up to this size, copying a body beside its header costs less than one more entry in a vectored write.
const MAX_COPIED_BODY_BYTES: usize = 8 * 1024;

#[derive(Debug)]
pub(super) struct Outbox {
    max_frame_bytes: usize,
    /// Chunks that are complete, because a large body follows or is one.
    sealed: Vec<Bytes>,
    /// Where frames are merged. Its memory is used again once the socket has let go of it.
    open: BytesMut,
    /// Positions in the stream.
    pushed: u64,
    written: u64,
}

impl Outbox {
    pub(super) fn new(max_frame_bytes: usize) -> Self {
        Self { max_frame_bytes, sealed: Vec::new(), open: BytesMut::new(), pushed: 0, written: 0 }
    }

    /// Adds a frame, unless it is over the limit: the peer would close the connection on it.
    pub(super) fn push(&mut self, head: Head, remark: &str, fields: &dyn WriteFields, body: &Bytes) -> bool {
        let start = self.open.len();
        if head.encode(remark, fields, body.len(), &mut self.open).is_err() {
            return false;
        }
        let length = self.open.len() - start + body.len();
        if length > self.max_frame_bytes {
            self.open.truncate(start);
            return false;
        }
        if body.len() <= MAX_COPIED_BODY_BYTES {
            self.open.extend_from_slice(body);
        } else {
            self.sealed.extend([self.open.split().freeze(), body.clone()]);
        }
        self.pushed += length as u64;
        true
    }

    /// Moves every chunk to `chunks`, and says whether there was one.
    pub(super) fn take(&mut self, chunks: &mut Vec<Bytes>) -> bool {
        let before = chunks.len();
        chunks.append(&mut self.sealed);
        if !self.open.is_empty() {
            chunks.push(self.open.split().freeze());
        }
        chunks.len() > before
    }

    pub(super) fn mark_written(&mut self, count: usize) {
        self.written = self.pushed.min(self.written + count as u64);
    }

    pub(super) fn pushed(&self) -> u64 {
        self.pushed
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        (self.pushed - self.written) as usize
    }
}
