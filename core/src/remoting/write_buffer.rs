//! A connection's encoded frames, on their way to the socket.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bytes::{Bytes, BytesMut};

use crate::wire::{Head, WriteFields};

/// Up to this size, copying a body beside its header costs less than one more entry in a vectored write.
const MAX_COPIED_BODY_BYTES: usize = 8 * 1024;
/// A server has many connections, and keeps no more than this for each after a burst.
const MAX_KEPT_BYTES: u64 = 16 * 1024;

#[derive(Debug)]
pub(super) struct WriteBuffer {
    max_frame_bytes: usize,
    /// Chunks that are complete, because a large body follows or is one.
    sealed: Vec<Bytes>,
    /// Where frames are merged. Its memory is used again once the socket has let go of it.
    open: BytesMut,
    /// Whether that memory is kept however large it has grown.
    keeps_memory: bool,
    /// Positions in the stream.
    pushed: u64,
    taken: u64,
    written: u64,
    /// The start of the first chunk that is not wholly written.
    freed: u64,
    /// The end of each chunk from that one on, as far as they are taken.
    chunk_ends: VecDeque<u64>,
}

impl WriteBuffer {
    pub(super) fn new(max_frame_bytes: usize, keeps_memory: bool) -> Self {
        Self {
            max_frame_bytes,
            sealed: Vec::new(),
            open: BytesMut::new(),
            keeps_memory,
            pushed: 0,
            taken: 0,
            written: 0,
            freed: 0,
            chunk_ends: VecDeque::new(),
        }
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
        if !self.keeps_memory && self.pushed - self.taken > MAX_KEPT_BYTES {
            self.open = BytesMut::new();
        }
        for chunk in &chunks[before..] {
            self.taken += chunk.len() as u64;
            self.chunk_ends.push_back(self.taken);
        }
        chunks.len() > before
    }

    /// Returns whether a chunk has been finished.
    pub(super) fn mark_written(&mut self, count: usize) -> bool {
        let freed_before = self.freed;
        self.written = self.pushed.min(self.written + count as u64);
        while let Some(&end) = self.chunk_ends.front().filter(|&&end| end <= self.written) {
            self.freed = end;
            self.chunk_ends.pop_front();
        }
        self.freed > freed_before
    }

    pub(super) fn pushed(&self) -> u64 {
        self.pushed
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// The memory that its frames take. A chunk takes all of its own until the last byte is written.
    pub(super) fn held_bytes(&self) -> usize {
        (self.pushed - self.freed) as usize
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        (self.pushed - self.written) as usize
    }
}
