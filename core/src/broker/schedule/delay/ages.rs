//! How long the records of a delay queue have waited at least, whatever the Unix clock has done.
//!
//! A store time may be wrong, and one that is too late would hold back the whole queue. So a record is also due once it
//! is certain to have waited its time. For a record of this run, the monotonic clock tells that. One of an earlier run
//! was stored before the start, and before the records that follow it.

use alloc::collections::VecDeque;
use core::time::Duration;

use crate::broker::common::clock::{between, is_in_future, millis};
use crate::broker::schedule::reader::{Blocked, Reader};
use crate::broker::work::{Log, ReaderId};
use crate::storage::QueueName;
use crate::{Instant, Now};

/// Records that arrive within this fraction of the queue's delay share a [`Mark`], which keeps the marks few.
const MARKS_PER_DELAY: u32 = 1000;
const MIN_MARK_SPAN: Duration = Duration::from_millis(100);
/// Only a delay queue that has fallen behind gets this many. Its last mark then takes all that come.
const MAX_MARKS: usize = 2 * MARKS_PER_DELAY as usize;

pub(super) struct Ages {
    /// The records of earlier runs.
    inherited: Mark,
    misdated: Option<Misdated>,
    age_scan: Option<AgeScan>,
    /// The records of this run, in order.
    marks: VecDeque<Mark>,
    mark_span: Duration,
    last_mark_closes: Instant,
}

/// The records before the offset `end` were stored by the instant `at`.
#[derive(Clone, Copy)]
struct Mark {
    end: u64,
    at: Instant,
}

/// Inherited records, one after the other from the head of the queue, whose store times lie after the start.
#[derive(Clone, Copy)]
struct Misdated {
    /// The offset after the last of them.
    end: u64,
    last_store_ms: i64,
    /// The least that the last of them had waited at the start.
    last_age: Duration,
}

/// A read ahead to the end of the misdated records.
struct AgeScan {
    reader: Reader,
    /// The store time of the last of them so far.
    last_store_ms: i64,
}

impl Ages {
    /// For a delay queue that ends at the offset `end` when the broker starts.
    pub(super) fn new(start: Instant, end: u64, delay: Duration) -> Self {
        Self {
            inherited: Mark { end, at: start },
            misdated: None,
            age_scan: None,
            marks: VecDeque::new(),
            mark_span: (delay / MARKS_PER_DELAY).max(MIN_MARK_SPAN),
            last_mark_closes: start,
        }
    }

    /// Notes that the queue has grown to the offset `end`.
    pub(super) fn grow(&mut self, now: Instant, end: u64) {
        if now < self.last_mark_closes || self.marks.len() == MAX_MARKS {
            self.marks.pop_back();
        } else {
            self.last_mark_closes = now + self.mark_span;
        }
        self.marks.push_back(Mark { end, at: now });
    }

    pub(super) fn forget_before(&mut self, offset: u64) {
        self.marks.drain(..self.marks.partition_point(|mark| mark.end <= offset));
    }

    /// The least that the record at `offset` has waited.
    pub(super) fn at_least(&self, now: Instant, offset: u64, store_ms: i64) -> Duration {
        if offset >= self.inherited.end {
            let mark = self.marks.get(self.marks.partition_point(|mark| mark.end <= offset));
            return mark.map_or(Duration::ZERO, |mark| now.duration_since(mark.at));
        }
        // Misdated times are wrong, but the distances between them are not.
        let at_start = self.misdated_at(offset).map(|run| run.last_age + between(store_ms, run.last_store_ms));
        now.duration_since(self.inherited.at) + at_start.unwrap_or_default()
    }

    /// Whether the record at `offset` is misdated, and an [age scan](Self::begin_age_scan) may learn more of its age.
    pub(super) fn needs_age_scan(&self, now: Now, offset: u64, store_ms: i64) -> bool {
        offset < self.inherited.end && self.misdated_at(offset).is_none() && is_in_future(store_ms, self.start_ms(now))
    }

    /// Begins to read `queue` from the misdated record at `offset`.
    pub(super) fn begin_age_scan(&mut self, id: ReaderId, queue: QueueName, offset: u64, store_ms: i64) {
        self.age_scan =
            Some(AgeScan { reader: Reader::new(id, queue, offset..self.inherited.end), last_store_ms: store_ms });
    }

    /// The reader of the age scan that is under way.
    pub(super) fn age_scan_reader(&mut self) -> Option<&mut Reader> {
        self.age_scan.as_mut().map(|age_scan| &mut age_scan.reader)
    }

    /// Reads on to the first record with a plausible time, if an age scan is under way.
    pub(super) fn finish_age_scan(&mut self, now: Now, log: &mut Log) -> Result<(), Blocked> {
        let start_ms = self.start_ms(now);
        let Some(AgeScan { reader, last_store_ms }) = &mut self.age_scan else { return Ok(()) };
        let (end, last_age) = loop {
            let Some(head) = reader.head(now, log)? else { break (self.inherited.end, Duration::ZERO) };
            let record = head.record();
            if !is_in_future(record.store_ms, start_ms) {
                break (record.queue_offset, between(record.store_ms, start_ms));
            }
            *last_store_ms = record.store_ms;
            reader.advance();
        };
        self.misdated = Some(Misdated { end, last_store_ms: *last_store_ms, last_age });
        self.age_scan = None;
        Ok(())
    }

    fn misdated_at(&self, offset: u64) -> Option<Misdated> {
        self.misdated.filter(|run| offset < run.end)
    }

    /// When the broker started, by the Unix clock as it is set now.
    fn start_ms(&self, now: Now) -> i64 {
        now.unix_ms.saturating_sub(millis(now.monotonic.duration_since(self.inherited.at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Instant {
        Instant::START + Duration::from_secs(seconds)
    }

    #[test]
    fn an_age_counts_from_the_start_or_from_the_last_arrival_that_shares_its_mark() {
        let mut ages = Ages::new(at(0), 1, Duration::from_secs(5000));
        for (seconds, end) in [(10, 2), (14, 3), (20, 4)] {
            ages.grow(at(seconds), end);
        }
        assert_eq!([0, 1, 2, 3, 4].map(|offset| ages.at_least(at(30), offset, 0).as_secs()), [30, 16, 16, 10, 0]);
    }
}
