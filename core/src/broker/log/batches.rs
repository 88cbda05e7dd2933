//! The batch that is being filled, and those that the store has in hand. Each has a list of waiters of type `W`.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use bytes::BytesMut;

use crate::storage::{Batch, Request};

/// The buffers of a batch that held more are freed, not kept for the next.
const MAX_RECYCLED_BYTES: usize = 4 << 20;
const MAX_SPARE_BATCHES: usize = 4;

pub(super) struct Batches<W> {
    filling: Batch,
    waiters: Vec<W>,
    submitted: VecDeque<Waiters<W>>,
    /// Batches that have come back. Using their buffers again spares a send any allocation.
    spare: Vec<(Batch, Vec<W>)>,
    last_executed: u64,
}

/// The waiters of a submitted batch, in the order of its requests.
pub(super) struct Waiters<W> {
    pub(super) list: Vec<W>,
    record_bytes: usize,
}

impl<W> Batches<W> {
    pub(super) fn new() -> Self {
        Self {
            filling: Batch::new(1),
            waiters: Vec::new(),
            submitted: VecDeque::new(),
            spare: Vec::new(),
            last_executed: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.has_work() && self.submitted.is_empty()
    }

    pub(super) fn last_executed(&self) -> u64 {
        self.last_executed
    }

    pub(super) fn last_submitted(&self) -> u64 {
        self.filling.id() - 1
    }

    /// How many requests the batch that is being filled has.
    pub(super) fn request_count(&self) -> usize {
        self.filling.len()
    }

    pub(super) fn has_records(&self) -> bool {
        self.filling.record_bytes() > 0
    }

    /// Adds an append. `waiter` is given the size of its records, which is also returned.
    pub(super) fn append(&mut self, encode: impl FnOnce(&mut BytesMut), waiter: impl FnOnce(usize) -> W) -> usize {
        let before = self.filling.record_bytes();
        self.filling.append(encode);
        let bytes = self.filling.record_bytes() - before;
        self.waiters.push(waiter(bytes));
        bytes
    }

    /// Adds requests that share a waiter, which is given their number.
    pub(super) fn push(&mut self, requests: impl IntoIterator<Item = Request>, waiter: impl FnOnce(usize) -> W) {
        let before = self.filling.len();
        for request in requests {
            self.filling.push(request);
        }
        self.waiters.push(waiter(self.filling.len() - before));
    }

    /// Returns the id of the batch that will be synced.
    pub(super) fn request_sync(&mut self) -> u64 {
        self.filling.request_sync();
        self.filling.id()
    }

    /// Hands out the batch that is being filled, unless it is empty, and begins the next.
    pub(super) fn submit(&mut self) -> Option<Batch> {
        if !self.has_work() {
            return None;
        }
        let (mut next, next_waiters) = self.spare.pop().unwrap_or_else(|| (Batch::new(0), Vec::new()));
        next.reset(self.filling.id() + 1);
        let list = mem::replace(&mut self.waiters, next_waiters);
        self.submitted.push_back(Waiters { list, record_bytes: self.filling.record_bytes() });
        Some(mem::replace(&mut self.filling, next))
    }

    /// The waiters of the batch `id`, which has come back. Batches come back in order.
    pub(super) fn take_waiters(&mut self, id: u64) -> Option<Waiters<W>> {
        self.last_executed = id;
        self.submitted.pop_front()
    }

    fn has_work(&self) -> bool {
        !self.filling.is_empty() || !self.waiters.is_empty()
    }

    /// Keeps the buffers of a batch whose waiters are all gone.
    pub(super) fn recycle(&mut self, batch: Batch, waiters: Waiters<W>) {
        if waiters.record_bytes <= MAX_RECYCLED_BYTES && self.spare.len() < MAX_SPARE_BATCHES {
            self.spare.push((batch, waiters.list));
        }
    }
}
