//! The events that wait for the broker's owner. Those that could flood a log are thinned out here.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::fmt::Display;
use core::time::Duration;

use super::event::Event;
use crate::Instant;
use crate::remoting::{CloseCause, Closed};
use crate::storage::{self, BadRecord, QueueName};

/// An owner that takes no events loses the oldest beyond this many.
const MAX_EVENTS: usize = 4096;
/// When this many bad records are known they are all forgotten, and count again if they are met again.
const MAX_KNOWN_BAD_RECORDS: usize = 65_536;
const MAX_BAD_RECORDS_PER_PERIOD: u32 = 100;
const MAX_NAMES_PER_PERIOD: usize = 1000;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct EventQueue {
    events: VecDeque<Event>,
    last_storage_error: Option<storage::Error>,
    storage_failure_count: u64,
    /// By log offset and position, since a repair leaves many queue entries that point at one record.
    known_bad_records: BTreeSet<(u64, Option<(QueueName, u64)>)>,
    bad_record_count: u64,
    /// The servers to which the last connection could not be opened.
    unreachable: BTreeSet<Arc<str>>,
    period: Period,
}

/// What has been reported in the minute that ends at `end`.
#[derive(Default)]
struct Period {
    end: Instant,
    bad_record_count: u32,
    hidden_topics: ReportedNames,
    disagreeing_groups: ReportedNames,
    groups_with_waiting_dead_letters: ReportedNames,
    unordered_groups: ReportedNames,
}

#[derive(Default)]
struct ReportedNames(BTreeSet<String>);

impl ReportedNames {
    /// Returns whether `name` is to be reported: it is new, and not one too many.
    fn insert(&mut self, name: &str) -> bool {
        self.0.len() < MAX_NAMES_PER_PERIOD && self.0.insert(name.into())
    }
}

impl EventQueue {
    pub(crate) fn push(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Reports the end of a connection. Of several in a row that cannot be opened to a server, only the first counts.
    pub(crate) fn disconnected(&mut self, closed: Closed) {
        if !matches!(closed.cause, CloseCause::Unreachable(_) | CloseCause::ConnectTimeout(_)) {
            self.unreachable.remove(&closed.address);
        } else if !self.unreachable.insert(closed.address.clone()) {
            return;
        }
        self.push(Event::Disconnected(closed));
    }

    /// Counts a failure of the store, and reports it unless it is the same as the last.
    pub(crate) fn storage_failed(&mut self, error: &storage::Error) {
        self.storage_failure_count += 1;
        if self.last_storage_error.as_ref() != Some(error) {
            self.last_storage_error = Some(error.clone());
            self.push(Event::StorageFailed(error.clone()));
        }
    }

    pub(crate) fn storage_failure_count(&self) -> u64 {
        self.storage_failure_count
    }

    /// Counts and reports a bad record, unless another reader has met it before.
    pub(crate) fn bad_record(&mut self, now: Instant, record: BadRecord) {
        let BadRecord { log_offset, position, damage } = record;
        if self.known_bad_records.len() == MAX_KNOWN_BAD_RECORDS {
            self.known_bad_records.clear();
        }
        if !self.known_bad_records.insert((log_offset, position.clone())) {
            return;
        }
        self.bad_record_count += 1;
        let period = self.period(now);
        if period.bad_record_count < MAX_BAD_RECORDS_PER_PERIOD {
            period.bad_record_count += 1;
            let (queue, queue_offset) = position.unzip();
            let (topic, queue_id) = queue.map(|queue| (queue.topic, queue.id)).unzip();
            self.push(Event::BadRecord { log_offset, topic, queue_id, queue_offset, reason: damage.to_string() });
        }
    }

    pub(crate) fn bad_record_count(&self) -> u64 {
        self.bad_record_count
    }

    /// Reports a delivery to a queue that no consumer reads, once a minute for each topic.
    pub(crate) fn hidden_queue(&mut self, now: Instant, topic: &str, queue_id: u32) {
        if self.period(now).hidden_topics.insert(topic) {
            self.push(Event::DeliveredToHiddenQueue { topic: topic.into(), queue_id });
        }
    }

    /// Reports that members of `group` subscribe differently, once a minute for each group.
    pub(crate) fn subscriptions_differ(&mut self, now: Instant, group: &str, event: Event) {
        if self.period(now).disagreeing_groups.insert(group) {
            self.push(event);
        }
    }

    /// Reports that a dead letter of `group` cannot be stored, once a minute for each group.
    pub(crate) fn dead_letters_wait(&mut self, now: Instant, group: &str, reason: &dyn Display) {
        if self.period(now).groups_with_waiting_dead_letters.insert(group) {
            self.push(Event::DeadLettersWait { group: group.into(), reason: reason.to_string() });
        }
    }

    /// Reports that `group` reads a FIFO topic in any order, once a minute for each group.
    pub(crate) fn fifo_read_out_of_order(&mut self, now: Instant, group: &str, topic: &str) {
        if self.period(now).unordered_groups.insert(group) {
            self.push(Event::FifoReadOutOfOrder { group: group.into(), topic: topic.into() });
        }
    }

    fn period(&mut self, now: Instant) -> &mut Period {
        if self.period.end <= now {
            self.period = Period { end: now + PERIOD, ..Period::default() };
        }
        &mut self.period
    }
}

#[cfg(test)]
mod tests {
    use core::iter;

    use super::*;
    use crate::storage::Damage;

    #[test]
    fn every_bad_record_counts_once_and_a_hundred_a_minute_are_reported() {
        let mut events = EventQueue::default();
        let mut meet = |now, log_offsets: core::ops::Range<u64>| {
            for log_offset in log_offsets {
                events.bad_record(now, BadRecord { log_offset, position: None, damage: Damage::Entry });
            }
            (iter::from_fn(|| events.pop()).count(), events.bad_record_count())
        };
        assert_eq!(meet(Instant::START, 0..150), (100, 150));
        assert_eq!(meet(Instant::START + PERIOD, 140..160), (10, 160));
    }
}
