//! Serving a pull that has passed its checks: it is read, held, or answered with nothing.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bytes::Bytes;

use super::Consume;
use super::checks::passes;
use crate::broker::clients::{Pull, Stage};
use crate::broker::common::{Count, Priority, Refusal};
use crate::broker::work::{Answer, Pending, PullStatus, Pulled, Step};
use crate::filter::Filter;
use crate::storage::{Bounds, Entry, Page, QueueName, Read, Request, StoredRecords};
use crate::wire::commands::GroupConfig;
use crate::{ConnectionId, Instant};

/// The most positions that a pull with a tag filter looks at, unless it asks for more messages than that.
const MAX_SCAN: usize = 800;
/// Apache's default for a group's `whichBrokerWhenConsumeSlowly`.
const DEFAULT_SLAVE_ID: i64 = 1;

impl Consume<'_> {
    /// Serves the pulls that are held for a queue, which has changed.
    pub(crate) fn wake_pulls(&mut self, queue: &QueueName) {
        for pull in self.clients.held_pulls.take_of_queue(queue) {
            self.serve_again(pull);
        }
    }

    /// Ends the pulls that would wait no longer than until `deadline`.
    pub(crate) fn expire_pulls(&mut self, deadline: Instant) {
        while let Some(pull) = self.clients.held_pulls.pop_expired(deadline) {
            self.serve_again(pull);
        }
    }

    /// Drops the pulls of a connection that has closed, be they held or about to be read.
    pub(crate) fn drop_pulls(&mut self, connection: ConnectionId) {
        let held = self.clients.held_pulls.take_of_connection(connection);
        let unread =
            self.log.cancel_reads(connection, |pending| matches!(pending, Pending::Operation(_, Step::Page(_))));
        for to in held.iter().map(|pull| pull.to).chain(unread.iter().filter_map(Pending::reply_to)) {
            self.outbox.cancel(to);
        }
    }

    /// Takes the page that was read for `pull`.
    pub(crate) fn handle_page(&mut self, mut pull: Box<Pull>, page: Page) -> Result<(), Refusal> {
        let Page { records, entries, next_offset, bounds } = page;
        self.env.meter.note_read(self.env.now.monotonic.duration_since(pull.read_at));
        if !pull.offset.is_some_and(|offset| bounds.contains(offset)) {
            self.answer_outside(&pull, bounds);
            return Ok(());
        }
        // A deletion or a cut has met the read, so these offsets may now hold records that no consumer may see yet.
        if next_offset > self.log.queues().readable(&pull.queue.topic, pull.queue.id).max {
            return self.serve(pull);
        }
        let (records, count) =
            if pull.filter.is_sql() { matching(&records, &pull.filter) } else { (records, entries.len()) };
        if count == 0 && pull.stage != Stage::New && self.may_wait(&pull) {
            pull.offset = Some(next_offset);
            pull.stage = Stage::Skipping;
            return self.serve(pull);
        }
        let group = pull.counted_group.as_deref();
        self.count_answer(&pull.queue.topic, group, Count::once(count, records.len()));
        if let Some(group) = group {
            self.env.traffic.note_pull_end(&pull.queue, group, next_offset);
        }
        let status = if count > 0 { PullStatus::Found } else { PullStatus::NoMatch };
        let suggested_slave =
            entries.last().filter(|_| next_offset < bounds.max).and_then(|last| self.slave_for(group, last));
        self.outbox.answer(pull.to, Answer::Pulled(Pulled { status, records, next_offset, bounds, suggested_slave }));
        Ok(())
    }

    /// The slave for a consumer that has read up to `last`, if that is so far behind that it reads from the disk. A
    /// slave answers the same way, and so sends a consumer that has caught up back to the master.
    fn slave_for(&self, group: Option<&str>, last: &Entry) -> Option<i64> {
        let config = &self.env.config.replication;
        let lag = self.log.queues().log_end().saturating_sub(last.log_offset + u64::from(last.size));
        if !config.slave_reads || lag <= u64::from(config.slave_read_lag) {
            return None;
        }
        let group = group.and_then(|group| self.catalog.groups.get(group));
        Some(group.and_then(GroupConfig::slave_when_behind).unwrap_or(DEFAULT_SLAVE_ID))
    }

    /// Counts the answer to a pull or a POP.
    pub(super) fn count_answer(&mut self, topic: &str, group: Option<&str>, count: Count) {
        self.env.meter.note_answer(count.messages > 0);
        if count.messages > 0 {
            self.env.stats.messages_out += count.messages;
            self.env.stats.bytes_out += count.bytes;
            self.env.traffic.count_delivered(self.env.now.monotonic, topic, group, count);
        }
    }

    pub(super) fn serve(&mut self, mut pull: Box<Pull>) -> Result<(), Refusal> {
        self.check_serves_pulls()?;
        let bounds = self.bounds_for(&pull);
        match pull.offset {
            Some(offset) if bounds.contains(offset) => self.read(pull, offset, bounds.max),
            Some(offset) if offset == bounds.max && self.may_wait(&pull) => {
                if pull.stage == Stage::New {
                    self.env.budget.check_room(Priority::Low, Pull::BYTES)?;
                    pull.stage = Stage::Held;
                }
                self.clients.held_pulls.insert(pull)
            }
            _ => {
                self.answer_outside(&pull, bounds);
                Ok(())
            }
        }
    }

    fn serve_again(&mut self, pull: Box<Pull>) {
        let to = pull.to;
        if let Err(refusal) = self.serve(pull) {
            self.outbox.refuse(to, refusal);
        }
    }

    fn may_wait(&self, pull: &Pull) -> bool {
        pull.wait_until > self.env.now.monotonic && !self.env.is_closing
    }

    /// The part of its queue that a pull may read. It ends at the pull's offset if the pull is to wait there.
    fn bounds_for(&self, pull: &Pull) -> Bounds {
        let QueueName { topic, id } = &pull.queue;
        let readable = self.log.queues().readable(topic, *id);
        let Some(offset) = pull.offset.filter(|&offset| !readable.contains(offset)) else { return readable };
        let config = &self.env.config;
        // A search or a reset may have put a consumer among the records that are not synced or confirmed.
        let is_hidden = (readable.max..=self.log.queues().bounds(topic, *id).max).contains(&offset);
        // A slave may be behind its master, or have started later than it.
        let may_be_on_master = !self.log.is_writable() && !config.replication.correct_offsets;
        if is_hidden || may_be_on_master { Bounds { min: readable.min.min(offset), max: offset } } else { readable }
    }

    fn read(&mut self, mut pull: Box<Pull>, offset: u64, end: u64) -> Result<(), Refusal> {
        pull.read_at = self.env.now.monotonic;
        let Pull { to, max_count, max_bytes, .. } = *pull;
        let max_scan = MAX_SCAN.max(max_count).min((end - offset).try_into().unwrap_or(usize::MAX));
        let tag_codes = pull.filter.tag_codes().cloned();
        let read = Read { queue: pull.queue.clone(), offset, max_count, max_bytes, max_scan, tag_codes };
        self.log.read_for(to.connection(), Request::Read(read), Pending::Operation(to, Step::Page(pull)))
    }

    /// Answers a pull whose offset is outside `bounds`.
    fn answer_outside(&mut self, pull: &Pull, bounds: Bounds) {
        let (status, next_offset) = match pull.offset {
            Some(0) if bounds.max == 0 => (PullStatus::EmptyQueue, 0),
            _ if bounds.max == 0 => (PullStatus::BeyondEmptyQueue, 0),
            Some(offset) if offset > bounds.max => (PullStatus::BeyondEnd, bounds.max),
            Some(offset) if offset == bounds.max && pull.stage == Stage::Skipping => (PullStatus::NoMatch, offset),
            Some(offset) if offset == bounds.max => (PullStatus::AtEnd, offset),
            _ => (PullStatus::BeforeStart, bounds.min),
        };
        self.env.meter.note_answer(false);
        self.outbox.answer(pull.to, Answer::Pulled(Pulled::nothing(status, next_offset, bounds)));
    }
}

/// The records that pass `filter`, and how many they are.
fn matching(records: &[u8], filter: &Filter) -> (Bytes, usize) {
    let records = StoredRecords::new(records).map(|record| record.as_bytes());
    let passed: Vec<_> = records.filter(|record| passes(filter, record)).collect();
    (passed.concat().into(), passed.len())
}
