//! The timers that have been cancelled.
//!
//! A timer's record cannot be taken out of its queue. So a cancellation is a record in a queue of its own and an entry
//! in memory, and the timer is dropped when it would next move on. No copy of it is made after that, so the entry can go
//! once its time has passed and no timer of that time [is left](super::earliest_timer) in the queues.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;

use sha1::{Digest, Sha1};

use super::timer::Timer;
use crate::broker::catalog::{CancellationsPosition, Catalog, Document, TIMER_QUEUE_COUNT};
use crate::broker::common::Refusal;
use crate::broker::schedule::reader::Reader;
use crate::broker::work::{Log, ReaderId};
use crate::message::name::TIMER_TOPIC;
use crate::message::{Record, property};
use crate::storage::{Error, Page, QueueName};
use crate::{Instant, Now};

/// The queue of [`TIMER_TOPIC`] that follows the one with the timers' progress.
const QUEUE_ID: u32 = TIMER_QUEUE_COUNT + 1;
const MAX_CANCELLATIONS: usize = 1_000_000;
/// For so many of the latest seconds it is known whether a timer has fired in them.
const MAX_FIRED_SECONDS: usize = 65_536;

/// Names the timers to cancel. As on Apache, those are all with this topic and key that are due in the same second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cancellation<'a> {
    pub(crate) topic: &'a str,
    pub(crate) unique_key: &'a str,
    pub(crate) due_ms: i64,
}

pub(crate) struct Cancellations {
    /// The queue offset of each one's record.
    written: BTreeMap<Id, u64>,
    /// Those whose records the store has yet to write, in that order.
    unwritten: VecDeque<Id>,
    /// Reads those of earlier runs. No timer may move until it is done.
    loading: Option<(Reader, CancellationsPosition)>,
    /// By second, the latest end of a timer that has fired. After a jump, the clock alone does not tell what is too late.
    fired: BTreeMap<i64, i64>,
}

/// What is to become of a timer that would move on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Keep,
    Drop,
    /// Its cancellation is being written, which may still fail.
    Wait,
}

/// A cancellation in memory. They sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    second: i64,
    /// Of the topic and the unique key.
    digest: [u8; 16],
}

/// The second in which a timer is due. Apache counts a whole second to the one that it ends.
pub(super) fn second_of(due_ms: i64) -> i64 {
    due_ms.saturating_sub(1).div_euclid(1000)
}

impl<'a> Cancellation<'a> {
    /// The queue that holds their records.
    pub(crate) const QUEUE: (&'static str, u32) = (TIMER_TOPIC, QUEUE_ID);

    /// The body of its record. Unlike the properties, that has a checksum.
    pub(crate) fn to_body(self) -> String {
        format!("{} {} {}", self.due_ms, self.topic, self.unique_key)
    }

    pub(crate) fn from_body(body: &'a [u8]) -> Option<Self> {
        let mut fields = str::from_utf8(body).ok()?.splitn(3, ' ');
        Some(Self { due_ms: fields.next()?.parse().ok()?, topic: fields.next()?, unique_key: fields.next()? })
    }

    fn id(self) -> Id {
        let digest = Sha1::new().chain_update(self.topic).chain_update(" ").chain_update(self.unique_key).finalize();
        Id { second: second_of(self.due_ms), digest: *digest.first_chunk().expect("SHA-1 gives 20 bytes") }
    }
}

/// Taking new ones.
impl Cancellations {
    /// How many are kept in memory.
    pub(crate) fn len(&self) -> usize {
        self.written.len() + self.unwritten.len()
    }

    /// Whether the timer may have fired, so that cancelling it would promise too much.
    pub(crate) fn is_too_late(&self, now_ms: i64, cancellation: Cancellation<'_>) -> bool {
        let due_ms = cancellation.due_ms;
        due_ms <= now_ms || self.fired.get(&second_of(due_ms)).is_some_and(|&end_ms| due_ms <= end_ms)
    }

    pub(crate) fn check_room(&self) -> Result<(), Refusal> {
        if self.len() >= MAX_CANCELLATIONS {
            return Err(Refusal::busy(format_args!("{MAX_CANCELLATIONS} cancelled timers are not due yet")));
        }
        Ok(())
    }

    /// Notes that the record of `cancellation` has been given to the log.
    pub(crate) fn begin_write(&mut self, cancellation: Cancellation<'_>) {
        self.unwritten.push_back(cancellation.id());
    }

    /// Takes the end of the oldest write, with the record's queue offset unless it has failed.
    pub(crate) fn end_write(&mut self, queue_offset: Option<u64>) {
        if let (Some(id), Some(offset)) = (self.unwritten.pop_front(), queue_offset) {
            self.written.insert(id, offset);
        }
    }
}

/// Loading, applying and forgetting them.
impl Cancellations {
    pub(crate) fn new(catalog: &mut Catalog, log: &Log) -> Self {
        let end = Self::end(log);
        let mut saved = catalog.offsets.cancellations();
        // A log that was cut gives the places of its lost records to new ones.
        if saved.end > end && log.is_writable() {
            saved = CancellationsPosition { start: saved.start.min(end), end, ..saved };
            catalog.offsets.set_cancellations(saved);
            catalog.save_now(Document::Offsets);
        }
        let reader = Reader::new(ReaderId::Cancellations, QueueName::new(TIMER_TOPIC, QUEUE_ID), saved.start..end);
        Self {
            written: BTreeMap::new(),
            unwritten: VecDeque::new(),
            loading: Some((reader, saved)),
            fired: BTreeMap::new(),
        }
    }

    /// The queue offset that the next record gets.
    pub(super) fn end(log: &Log) -> u64 {
        log.queues().bounds(TIMER_TOPIC, QUEUE_ID).max
    }

    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.loading.as_ref().and_then(|(reader, _)| reader.retry_at())
    }

    /// A failed read needs nothing more here, since the reader tries it again.
    pub(crate) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) {
        if let Some((reader, _)) = &mut self.loading {
            drop(reader.handle_page(now, page));
        }
    }

    /// Reads on in the records of earlier runs, and returns whether all have been read.
    pub(super) fn load(&mut self, now: Now, log: &mut Log) -> bool {
        let Some((reader, saved)) = &mut self.loading else { return true };
        loop {
            let Ok(head) = reader.head(now, log) else { return false };
            let Some(head) = head else { break };
            reader.advance();
            let Record { body, queue_offset, .. } = head.record();
            if let Some(cancellation) = Cancellation::from_body(body)
                && (queue_offset >= saved.end || second_of(cancellation.due_ms) >= saved.first_second)
            {
                self.written.entry(cancellation.id()).or_insert(queue_offset);
            }
        }
        self.loading = None;
        true
    }

    pub(super) fn verdict(&self, record: &Record<'_>, timer: Timer) -> Verdict {
        if self.len() == 0 {
            return Verdict::Keep;
        }
        let [Some(topic), Some(unique_key)] =
            [property::REAL_TOPIC, property::UNIQUE_KEY].map(|name| record.properties.get(name))
        else {
            return Verdict::Keep;
        };
        let id = Cancellation { topic, unique_key, due_ms: timer.end_ms }.id();
        if self.written.contains_key(&id) {
            Verdict::Drop
        } else if self.unwritten.contains(&id) {
            Verdict::Wait
        } else {
            Verdict::Keep
        }
    }

    pub(super) fn note_fired(&mut self, timer: Timer) {
        let latest = self.fired.entry(second_of(timer.end_ms)).or_insert(timer.end_ms);
        *latest = timer.end_ms.max(*latest);
        if self.fired.len() > MAX_FIRED_SECONDS {
            self.fired.pop_first();
        }
    }

    /// Whether any is for a second before `second`.
    pub(super) fn has_any_before(&self, second: i64) -> bool {
        self.written.first_key_value().is_some_and(|(id, _)| id.second < second)
    }

    /// Forgets those whose records lie before the offset `end` and that are for a second before `first_second`.
    ///
    /// This is saved in one document with the timers' offsets. So a start that reads a dropped timer again also reads
    /// its cancellation.
    pub(super) fn forget(&mut self, catalog: &mut Catalog, end: u64, first_second: i64) {
        let count = self.written.len();
        while let Some(first) =
            self.written.first_entry().filter(|it| it.key().second < first_second && *it.get() < end)
        {
            first.remove();
        }
        if self.written.len() < count {
            let start = self.written.values().copied().fold(end, u64::min);
            catalog.offsets.set_cancellations(CancellationsPosition { start, end, first_second });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_takes_no_more_than_its_limit() {
        let entry = |second| (Id { second, digest: [0; 16] }, 0);
        let written = (1..MAX_CANCELLATIONS as i64).map(entry).collect();
        let mut table = Cancellations { written, unwritten: VecDeque::new(), loading: None, fired: BTreeMap::new() };
        assert_eq!(table.check_room(), Ok(()));
        table.begin_write(Cancellation { topic: "T", unique_key: "K", due_ms: 0 });
        assert!(table.check_room().unwrap_err().remark().contains("1000000 cancelled timers"));
        table.end_write(None);
        assert_eq!(table.check_room(), Ok(()));
    }
}
