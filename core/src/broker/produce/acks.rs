//! The sends that are written, and wait for more before they are acknowledged.

use alloc::collections::VecDeque;

use crate::Instant;
use crate::broker::log::Load;
use crate::broker::work::Ack;
use crate::storage::Appended;

#[derive(Default)]
pub(crate) struct Acks {
    /// Each waits for the sync of the batch whose id is its position.
    pub(super) unsynced: AckQueue,
    /// Each waits for a slave to have the log up to its position.
    pub(super) unconfirmed: AckQueue,
}

/// Sends that wait for the same thing, in the order of their positions and of their deadlines.
#[derive(Default)]
pub(super) struct AckQueue {
    sends: VecDeque<WrittenSend>,
    bytes: usize,
}

struct WrittenSend {
    position: u64,
    deadline: Instant,
    ack: Ack,
    appended: Appended,
}

impl Acks {
    pub(crate) fn load(&self) -> Load {
        let Self { unsynced, unconfirmed } = self;
        Load { count: unsynced.sends.len() + unconfirmed.sends.len(), bytes: unsynced.bytes + unconfirmed.bytes }
    }

    pub(crate) fn unsynced_count(&self) -> usize {
        self.unsynced.sends.len()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        [&self.unsynced, &self.unconfirmed].into_iter().filter_map(|queue| Some(queue.sends.front()?.deadline)).min()
    }
}

impl AckQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.sends.is_empty()
    }

    pub(super) fn push(&mut self, position: u64, deadline: Instant, ack: Ack, appended: Appended) {
        self.bytes += appended.size();
        self.sends.push_back(WrittenSend { position, deadline, ack, appended });
    }

    /// The first send, if it waits for no more than `position`.
    pub(super) fn pop_reached(&mut self, position: u64) -> Option<(Ack, Appended)> {
        self.pop_if(|send| send.position <= position)
    }

    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<(Ack, Appended)> {
        self.pop_if(|send| send.deadline <= now)
    }

    fn pop_if(&mut self, is_done: impl FnOnce(&WrittenSend) -> bool) -> Option<(Ack, Appended)> {
        self.sends.front().filter(|send| is_done(send))?;
        let WrittenSend { ack, appended, .. } = self.sends.pop_front()?;
        self.bytes -= appended.size();
        Some((ack, appended))
    }
}
