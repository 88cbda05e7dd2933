//! The bad records that readers have passed over. Many readers meet the same one, and it is reported once.

use alloc::collections::BTreeSet;
use alloc::string::ToString;
use core::time::Duration;

use super::send::unpark;
use super::{Broker, Event};
use crate::Instant;
use crate::message::Record;
use crate::storage::{BadRecord, Damage, QueueName};

/// When this many are known they are all forgotten, and count again if they are met again.
const MAX_KNOWN: usize = 65_536;
const MAX_REPORTS_PER_PERIOD: u32 = 100;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct BadRecords {
    /// By log offset and position, since a repair leaves many queue entries that point at one record.
    known: BTreeSet<(u64, Option<(QueueName, u64)>)>,
    count: u64,
    period_end: Instant,
    reports_left: u32,
}

impl BadRecords {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Counts a record that is new, and gives its report unless there have been too many.
    fn note(&mut self, now: Instant, record: BadRecord) -> Option<Event> {
        let BadRecord { log_offset, position, damage } = record;
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        if !self.known.insert((log_offset, position.clone())) {
            return None;
        }
        self.count += 1;
        if self.period_end <= now {
            self.period_end = now + PERIOD;
            self.reports_left = MAX_REPORTS_PER_PERIOD;
        }
        self.reports_left = self.reports_left.checked_sub(1)?;
        let (queue, queue_offset) = position.unzip();
        let (topic, queue_id) = queue.map(|queue| (queue.topic, queue.id)).unzip();
        Some(Event::BadRecord { log_offset, topic, queue_id, queue_offset, reason: damage.to_string() })
    }
}

impl Broker {
    pub(super) fn note_bad_record(&mut self, record: BadRecord) {
        if let Some(event) = self.bad_records.note(self.now.monotonic, record) {
            self.report(event);
        }
    }

    /// Addresses a parked record to where it was bound, or notes it as bad. No checksum covers the properties that
    /// say where, so the store has not noticed.
    pub(super) fn unpark_or_note<'a>(&mut self, record: Record<'a>) -> Result<Record<'a>, Damage> {
        unpark(record).ok_or(Damage::Destination).inspect_err(|&damage| {
            let position = Some((QueueName::new(record.topic, record.queue_id), record.queue_offset));
            self.note_bad_record(BadRecord { log_offset: record.log_offset, position, damage });
        })
    }
}
