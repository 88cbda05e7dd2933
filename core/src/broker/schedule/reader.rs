//! The one way in which the broker reads its system queues.
//!
//! A reader gives one record at a time. It reads a page ahead, passes over damaged and expired records, waits before
//! it tries a failed read again, and gives nothing while the broker's scheduled work has used up its room in the log.

use core::ops::Range;

use bytes::{Buf, Bytes};

use crate::broker::common::clock::Alarm;
use crate::broker::work::{Log, Pending, ReaderId, Task};
use crate::message::Record;
use crate::storage::{Error, ErrorKind, Page, QueueName, Read, Request, StoredRecord};
use crate::{Instant, Now};

const MAX_PAGE_RECORDS: usize = 1024;
const MAX_PAGE_BYTES: usize = 256 * 1024;
/// How long a reader waits after a failure of the store.
const RETRY_DELAY_MS: i64 = 1000;

pub(super) struct Reader {
    id: ReaderId,
    queue: QueueName,
    /// Everything before this position has been given or passed over.
    offset: u64,
    end: u64,
    page_records: usize,
    /// The sound records from `offset` up to `page_end`.
    page: Bytes,
    page_end: u64,
    /// Where the read that the store has in hand begins.
    reading_from: Option<u64>,
    retry: Option<Alarm>,
    has_passed_bad_record: bool,
}

/// Why a reader has no record to give now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blocked {
    /// Ask again after [`Reader::handle_page`].
    Reading,
    /// Ask again when the log [has room](Log::has_room_for_scheduled_work).
    Paused,
    /// Ask again when this has rung.
    Retrying(Alarm),
}

/// A record that owns its bytes.
#[derive(Clone, Debug)]
pub(super) struct Head(Bytes);

impl Reader {
    /// A reader of the positions `offsets`. With an end of `u64::MAX`, it follows the queue as that grows.
    pub(super) fn new(id: ReaderId, queue: QueueName, offsets: Range<u64>) -> Self {
        Self {
            id,
            queue,
            offset: offsets.start,
            end: offsets.end,
            page_records: MAX_PAGE_RECORDS,
            page: Bytes::new(),
            page_end: offsets.start,
            reading_from: None,
            retry: None,
            has_passed_bad_record: false,
        }
    }

    /// Has it read fewer records at a time.
    pub(super) fn with_page_records(self, page_records: usize) -> Self {
        Self { page_records, ..self }
    }

    pub(super) fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// The position of the first record that has been neither [taken](Self::advance) nor passed over.
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn has_passed_bad_record(&self) -> bool {
        self.has_passed_bad_record
    }

    /// When a failed read is to be tried again.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry.map(|alarm| alarm.expected)
    }

    /// The next sound record, which stays the head until [`advance`](Self::advance), or `None` at the end.
    pub(super) fn head(&mut self, now: Now, log: &mut Log) -> Result<Option<Head>, Blocked> {
        self.retry.take_if(|alarm| alarm.has_rung(now));
        if let Some(alarm) = self.retry {
            return Err(Blocked::Retrying(alarm));
        }
        while let Ok(stored) = StoredRecord::parse(&self.page) {
            self.offset = stored.queue_offset();
            match Head::new(self.page.slice(..stored.size())) {
                Some(_) if !log.has_room_for_scheduled_work() => return Err(Blocked::Paused),
                Some(head) => return Ok(Some(head)),
                None => self.advance(),
            }
        }
        if self.reading_from.is_some() {
            return Err(Blocked::Reading);
        }

        let bounds = log.queues().bounds(&self.queue.topic, self.queue.id);
        self.seek(self.offset.max(self.page_end).max(bounds.min));
        let left = self.end.min(bounds.max).saturating_sub(self.offset);
        if left == 0 {
            return Ok(None);
        }
        let max_count = self.page_records.min(left.try_into().unwrap_or(usize::MAX));
        let one = Read::one(self.queue.clone(), self.offset);
        let read = Read { max_count, max_scan: max_count, max_bytes: MAX_PAGE_BYTES, ..one };
        log.read(Request::Read(read), Pending::Scheduled(Task::Read(self.id)));
        self.reading_from = Some(self.offset);
        Err(Blocked::Reading)
    }

    /// Takes the head.
    pub(super) fn advance(&mut self) {
        if let Ok(stored) = StoredRecord::parse(&self.page) {
            self.offset = stored.queue_offset() + 1;
            self.page.advance(stored.size());
        }
    }

    /// Goes to `offset`, and lets go of what was read ahead.
    pub(super) fn seek(&mut self, offset: u64) {
        self.offset = offset;
        self.page = Bytes::new();
        self.page_end = offset;
    }

    /// Gives nothing for a while, because the store has failed.
    pub(super) fn retry_later(&mut self, now: Now) {
        self.retry = Some(Alarm::new(now, now.unix_ms.saturating_add(RETRY_DELAY_MS)));
    }

    /// Takes the page that [`head`](Self::head) has asked for. After an error, the reader will try again.
    pub(super) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) -> Result<(), Error> {
        if self.reading_from.take() != Some(self.offset) {
            // A seek has come in between.
            return Ok(());
        }
        let page = page.and_then(|page| match page.next_offset > self.offset {
            true => Ok(page),
            false => Err(Error::new(ErrorKind::Unreadable, "the record has expired while it was being read")),
        });
        let page = page.inspect_err(|_| self.retry_later(now))?;
        self.has_passed_bad_record |= (page.entries.len() as u64) < page.next_offset - self.offset;
        self.page = page.records;
        self.page_end = page.next_offset;
        Ok(())
    }
}

impl Head {
    /// `None` unless `bytes` start with a record.
    pub(super) fn new(bytes: Bytes) -> Option<Self> {
        Record::parse_unchecked(&bytes).is_ok().then_some(Self(bytes))
    }

    pub(super) fn record(&self) -> Record<'_> {
        Record::parse_unchecked(&self.0).expect("`new` has parsed it").0
    }

    pub(super) fn into_bytes(self) -> Bytes {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;
    use core::time::Duration;

    use super::*;
    use crate::broker::common::Environment;
    use crate::broker::config::BrokerConfig;
    use crate::broker::log::Origin;
    use crate::storage::{Completion, MemoryStore};

    struct Rig {
        env: Environment,
        log: Log,
        store: MemoryStore,
        reader: Reader,
    }

    impl Rig {
        /// A reader of `offsets` in a queue of 2,000 records.
        fn new(offsets: Range<u64>) -> Self {
            let env = Environment::new(BrokerConfig::default(), Now::new(Duration::ZERO, Duration::ZERO), 0);
            let log = Log::new(&env.config, env.budget.clone(), Vec::new(), 0);
            let reader = Reader::new(ReaderId::DelayProgress, QueueName::new("T", 0), offsets);
            let mut rig = Self { store: env.config.memory_store(1 << 30), env, log, reader };
            (0..2000).for_each(|_| rig.append(Origin::Client));
            rig.run_store();
            rig
        }

        fn append(&mut self, origin: Origin) {
            self.log.append_until_durable(
                &self.env.new_record("T", 0, b"body"),
                origin,
                Pending::Scheduled(Task::OpOfCopy),
            );
        }

        fn run_store(&mut self) {
            let now = self.env.now;
            let batch = self.log.take_batch(now.monotonic, usize::MAX, |_| None).unwrap();
            let Some(Completion::Executed(batch)) = self.store.submit(batch).next() else { unreachable!() };
            self.log.handle_executed(now.monotonic, batch, &mut self.env.events);
            while let Some((pending, result)) = self.log.poll_finished() {
                if let Pending::Scheduled(Task::Read(_)) = pending {
                    self.reader.handle_page(now, result.into_one()).unwrap();
                }
            }
        }

        fn head(&mut self) -> Result<Option<u64>, Blocked> {
            Ok(self.reader.head(self.env.now, &mut self.log)?.map(|head| head.record().queue_offset))
        }

        /// The offsets that the reader gives, and how many reads that takes.
        fn read_to_end(&mut self) -> (Vec<u64>, usize) {
            let (mut offsets, mut read_count) = (Vec::new(), 0);
            loop {
                match self.head() {
                    Ok(None) => return (offsets, read_count),
                    Ok(Some(offset)) => {
                        offsets.push(offset);
                        self.reader.advance();
                    }
                    Err(blocked) => {
                        assert_eq!(blocked, Blocked::Reading);
                        read_count += 1;
                        self.run_store();
                    }
                }
            }
        }
    }

    #[test]
    fn it_reads_by_pages_and_stops_at_its_end() {
        assert_eq!(Rig::new(5..1500).read_to_end(), ((5..1500).collect(), 2));
    }

    #[test]
    fn it_passes_over_a_damaged_record_and_says_so() {
        let mut rig = Rig::new(0..3);
        let log_offset = rig.store.entry_mut("T", 0, 2).log_offset;
        rig.store.damage(log_offset, |record| record[90] ^= 1);
        assert_eq!(rig.read_to_end().0, [0, 1]);
        assert!(rig.reader.has_passed_bad_record() && rig.reader.offset() == 3);
    }

    #[test]
    fn a_page_that_comes_after_a_seek_is_not_used() {
        let mut rig = Rig::new(10..12);
        assert_eq!(rig.head(), Err(Blocked::Reading));
        rig.reader.seek(8);
        assert_eq!(rig.read_to_end().0, [8, 9, 10, 11]);
    }

    #[test]
    fn it_gives_nothing_while_scheduled_work_fills_the_log() {
        let mut rig = Rig::new(0..1);
        assert_eq!(rig.head(), Err(Blocked::Reading));
        rig.run_store();
        while rig.log.has_room_for_scheduled_work() {
            rig.append(Origin::Schedule);
        }
        assert_eq!(rig.head(), Err(Blocked::Paused));
        rig.run_store();
        assert_eq!(rig.head(), Ok(Some(0)));
    }

    #[test]
    fn a_failed_read_is_tried_again_after_a_second() {
        let mut rig = Rig::new(0..1);
        assert_eq!(rig.head(), Err(Blocked::Reading));
        rig.reader.handle_page(rig.env.now, Err(Error::new(ErrorKind::Unreadable, "the disk"))).unwrap_err();
        assert!(matches!(rig.head(), Err(Blocked::Retrying(_))));
        rig.env.now += Duration::from_secs(1);
        assert_eq!(rig.read_to_end().0, [0]);
    }
}
