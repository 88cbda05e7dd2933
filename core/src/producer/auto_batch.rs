//! Gathers single sends into batches.

use alloc::collections::{BTreeMap, BTreeSet};

use super::config::{AutoBatch, ProducerConfig};
use super::payload::{Batch, Single};
use super::pending::Submission;
use super::prepare::SendOptions;
use super::ticket::Ticket;
use super::topics::TopicId;
use crate::Instant;
use crate::send::Mode;

/// The batches that still take messages.
#[derive(Debug)]
pub(super) struct AutoBatches {
    limits: AutoBatch,
    open: BTreeMap<BatchKey, OpenBatch>,
    by_due: BTreeSet<(Instant, BatchKey)>,
}

/// What the messages of one batch have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct BatchKey {
    topic: TopicId,
    is_awaited: bool,
    skips_store_wait: bool,
}

#[derive(Debug)]
pub(super) struct OpenBatch {
    pub(super) topic: TopicId,
    pub(super) batch: Batch,
    /// That of its first message, which has the earliest deadline.
    pub(super) submission: Submission,
    due: Instant,
}

/// What became of a message.
#[derive(Debug)]
pub(super) enum Added {
    ToOpenBatch,
    /// It begins a batch, because there was none or because the one that is given back has no room.
    ToNewBatch {
        full: Option<OpenBatch>,
    },
}

impl AutoBatches {
    pub(super) fn new(limits: AutoBatch) -> Self {
        Self { limits, open: BTreeMap::new(), by_due: BTreeSet::new() }
    }

    /// What a message takes in a batch. `None` if it must go alone.
    pub(super) fn size_of(
        &self,
        config: &ProducerConfig,
        single: &Single,
        mode: Mode,
        options: &SendOptions,
    ) -> Option<usize> {
        if *options != SendOptions::default() {
            return None;
        }
        single.gathered_bytes(config, mode).filter(|&bytes| bytes < self.limits.bytes)
    }

    /// `bytes` is from [`size_of`](Self::size_of).
    pub(super) fn add(
        &mut self,
        now: Instant,
        topic: TopicId,
        ticket: Ticket,
        single: Single,
        bytes: usize,
        submission: Submission,
    ) -> Added {
        let is_awaited = submission.mode == Mode::Awaited;
        let key = BatchKey { topic, is_awaited, skips_store_wait: single.flags.skips_store_wait };
        if let Some(open) = self.open.get_mut(&key).filter(|open| open.batch.has_room(bytes, self.limits.bytes)) {
            open.batch.push(ticket, single.message, bytes);
            return Added::ToOpenBatch;
        }
        let full = self.take(key);
        let mut batch = Batch::default();
        batch.push(ticket, single.message, bytes);
        let due = submission.deadline.min(now + self.limits.linger);
        self.by_due.insert((due, key));
        self.open.insert(key, OpenBatch { topic, batch, submission, due });
        Added::ToNewBatch { full }
    }

    /// Takes a batch that is due at `until` or earlier.
    pub(super) fn poll_due(&mut self, until: Instant) -> Option<OpenBatch> {
        let &(_, key) = self.by_due.first().filter(|&&(due, _)| due <= until)?;
        self.take(key)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.by_due.first().map(|&(due, _)| due)
    }

    fn take(&mut self, key: BatchKey) -> Option<OpenBatch> {
        let open = self.open.remove(&key)?;
        self.by_due.remove(&(open.due, key));
        Some(open)
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;
    use crate::message::Message;
    use crate::producer::payload::{Kind, PropertyFlags};

    fn at(millis: u64) -> Instant {
        Instant::START + Duration::from_millis(millis)
    }

    /// Adds a message of 40 bytes.
    fn add(batches: &mut AutoBatches, now: Instant, mode: Mode) -> Added {
        let message = Message::new("T", "body");
        let single = Single { message, compressed: None, kind: Kind::Plain, flags: PropertyFlags::default() };
        let submission = Submission { mode, order: None, accepted: now, deadline: at(3_000) };
        batches.add(now, TopicId::default(), Ticket(0), single, 40, submission)
    }

    #[test]
    fn a_batch_leaves_when_it_is_full_or_has_lingered() {
        let mut batches = AutoBatches::new(AutoBatch { bytes: 100, linger: Duration::from_millis(10) });
        assert!(matches!(add(&mut batches, at(0), Mode::Awaited), Added::ToNewBatch { full: None }));
        assert!(matches!(add(&mut batches, at(1), Mode::Awaited), Added::ToOpenBatch));
        assert!(matches!(add(&mut batches, at(2), Mode::Pipelined), Added::ToNewBatch { full: None }));
        let Added::ToNewBatch { full: Some(full) } = add(&mut batches, at(3), Mode::Awaited) else {
            panic!("a third message does not fit");
        };
        assert_eq!(full.batch.messages().count(), 2);

        assert!(batches.poll_due(at(11)).is_none());
        assert_eq!(batches.poll_due(at(12)).unwrap().submission.mode, Mode::Pipelined);
        assert_eq!(batches.poll_timeout(), Some(at(13)));
    }
}
