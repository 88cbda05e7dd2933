//! How long the records of a lane have waited at least, whatever the Unix clock has done.
//!
//! A store time may be wrong, and one that is too late would hold back the whole lane. So a record is also due once it
//! is certain to have waited its time. For a record of this run, the monotonic clock tells that. One of an earlier run
//! was stored before the start, and before the records that follow it.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::{State, read_from};
use crate::broker::clock::{between, is_in_future};
use crate::broker::{Broker, millis};
use crate::storage::{Error, Page, StoredRecords};
use crate::{Instant, Now};

/// Records that arrive within this fraction of the lane's delay share a [`Mark`], which keeps the marks few.
const MARKS_PER_DELAY: u32 = 1000;
const MIN_MARK_SPAN: Duration = Duration::from_millis(100);
/// Only a lane that has fallen behind gets this many. Its last mark then takes all that come.
const MAX_MARKS: usize = 2 * MARKS_PER_DELAY as usize;

pub(super) struct Ages {
    /// The records of earlier runs.
    inherited: Mark,
    misdated: Option<Misdated>,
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

/// Inherited records, one after the other from the head of the lane, whose store times lie after the start.
#[derive(Clone, Copy)]
struct Misdated {
    /// The offset after the last of them.
    end: u64,
    last_store_ms: i64,
    /// The least that the last of them had waited at the start.
    last_age: Duration,
}

impl Ages {
    /// For a lane that ends at the offset `end` when the broker starts.
    pub(super) fn new(start: Instant, end: u64, delay: Duration) -> Self {
        Self {
            inherited: Mark { end, at: start },
            misdated: None,
            marks: VecDeque::new(),
            mark_span: (delay / MARKS_PER_DELAY).max(MIN_MARK_SPAN),
            last_mark_closes: start,
        }
    }

    /// Notes that the lane has grown to the offset `end`.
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

    /// Whether the record at `offset` is misdated, and [`Broker::date_records`] may learn more of its age.
    pub(super) fn needs_dating(&self, now: Now, offset: u64, store_ms: i64) -> bool {
        offset < self.inherited.end && self.misdated_at(offset).is_none() && is_in_future(store_ms, self.start_ms(now))
    }

    fn misdated_at(&self, offset: u64) -> Option<Misdated> {
        self.misdated.filter(|run| offset < run.end)
    }

    /// When the broker started, by the Unix clock as it is set now.
    fn start_ms(&self, now: Now) -> i64 {
        now.unix_ms.saturating_sub(millis(now.monotonic.duration_since(self.inherited.at)))
    }
}

impl Broker {
    /// Reads on from `offset` to the end of the misdated records, of which the last so far has `last_store_ms`.
    pub(super) fn date_records(&mut self, index: usize, offset: u64, mut last_store_ms: i64) {
        let lane = &mut self.lanes.lanes[index];
        lane.state = State::Reading;
        let read = read_from(lane.queue.clone(), offset);
        self.fetch(read, move |broker, page: Result<Page, Error>| {
            let Ok(page) = page else { return broker.rest_lane(index) };
            let ages = &mut broker.lanes.lanes[index].ages;
            let (start_ms, inherited_end) = (ages.start_ms(broker.now), ages.inherited.end);
            let mut plausible = None;
            for record in StoredRecords::new(&page.records).take_while(|it| it.queue_offset() < inherited_end) {
                if !is_in_future(record.store_time(), start_ms) {
                    plausible = Some(record);
                    break;
                }
                last_store_ms = record.store_time();
            }
            let (end, last_age) = match plausible {
                Some(next) => (next.queue_offset(), between(next.store_time(), start_ms)),
                None if page.next_offset < inherited_end && page.bounds.contains(page.next_offset) => {
                    return broker.date_records(index, page.next_offset, last_store_ms);
                }
                None => (inherited_end, Duration::ZERO),
            };
            ages.misdated = Some(Misdated { end, last_store_ms, last_age });
            broker.read_lane(index);
        });
    }
}
