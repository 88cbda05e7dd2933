//! Clients' reads that go to the store outside the numbered batches, and come back in any order.
//!
//! The broker asks only for records that the store has reported, so such a read may run at any time. Its reply still
//! waits for the batches that left before it, because one of those has a POP's claim on what was read.

use alloc::collections::{BTreeMap, VecDeque};

use crate::storage::{Batch, Request};

/// Each read is a batch of its own, and has a waiter of type `W`.
pub(super) struct SeparateReads<W> {
    is_enabled: bool,
    last_id: u64,
    unsent: VecDeque<(Batch, W)>,
    running: BTreeMap<u64, Running<W>>,
    /// Those that have come back and are not yet taken. By id, so the first follows the oldest batch.
    returned: BTreeMap<u64, (Batch, Running<W>)>,
    request_count: usize,
}

struct Running<W> {
    waiter: W,
    /// The id of the newest numbered batch that had left before it.
    follows: u64,
    request_count: usize,
}

impl<W> SeparateReads<W> {
    pub(super) fn new() -> Self {
        Self {
            is_enabled: false,
            last_id: 0,
            unsent: VecDeque::new(),
            running: BTreeMap::new(),
            returned: BTreeMap::new(),
            request_count: 0,
        }
    }

    pub(super) fn enable(&mut self) {
        self.is_enabled = true;
    }

    /// Whether `request` may leave this way.
    pub(super) fn accepts(&self, request: &Request) -> bool {
        self.is_enabled && request.is_queue_read()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsent.is_empty() && self.running.is_empty() && self.returned.is_empty()
    }

    /// How many requests the store has yet to answer.
    pub(super) fn request_count(&self) -> usize {
        self.request_count
    }

    /// Adds requests that share a waiter.
    pub(super) fn push(&mut self, requests: impl IntoIterator<Item = Request>, waiter: W) {
        self.last_id += 1;
        let mut batch = Batch::new(self.last_id);
        requests.into_iter().for_each(|request| batch.push(request));
        self.request_count += batch.len();
        self.unsent.push_back((batch, waiter));
    }

    /// Hands out the oldest read. `last_submitted` is the id of the newest numbered batch that has left.
    pub(super) fn submit(&mut self, last_submitted: u64) -> Option<Batch> {
        let (batch, waiter) = self.unsent.pop_front()?;
        self.running.insert(batch.id(), Running { waiter, follows: last_submitted, request_count: batch.len() });
        Some(batch)
    }

    pub(super) fn handle_returned(&mut self, batch: Batch) {
        if let Some(running) = self.running.remove(&batch.id()) {
            self.request_count -= running.request_count;
            self.returned.insert(batch.id(), (batch, running));
        }
    }

    /// A read that has come back, and follows no numbered batch after `last_executed`.
    pub(super) fn poll_finished(&mut self, last_executed: u64) -> Option<(Batch, W)> {
        let oldest = self.returned.first_entry()?;
        let (_, running) = oldest.get();
        (running.follows <= last_executed).then(|| oldest.remove()).map(|(batch, running)| (batch, running.waiter))
    }
}
