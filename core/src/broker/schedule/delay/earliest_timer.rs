//! When the earliest timer that still waits is due, which tells what cancellations can be forgotten.
//!
//! The clock does not tell that: a broker may be behind, and a timer may wait behind a record that a wrong clock has
//! stamped. So the timers' queues are read ahead, each record once. That happens in rounds, and only while there is a
//! cancellation whose time has passed.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use super::cancellations::{Cancellations, second_of};
use super::queue::DelayQueue;
use super::timer::Timer;
use crate::broker::schedule::reader::{Blocked, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::{Log, ReaderId};
use crate::storage::{Error, Page};
use crate::{Instant, Now};

const ROUND_INTERVAL: Duration = Duration::from_secs(10);
/// Due times are rounded down to this, which keeps the marks few.
const MARK_SECONDS: i64 = 60;
/// These records may not be in the page cache, and sends wait for each read.
const PAGE_RECORDS: usize = 128;

pub(super) struct EarliestTimer {
    /// In the order of the timers' queues.
    queues: Vec<Followed>,
    /// During a round, where the cancellations' queue ended when it began. Each copy of a cancelled timer lies before
    /// its cancellation in the log, so the round sees all that those are for.
    round: Option<u64>,
    next_round: Instant,
}

struct Followed {
    reader: Reader,
    /// Where the queue ended when the round began.
    end: u64,
    /// They rise in both fields. A record has none if a later one is due no later, so the first is the earliest.
    marks: VecDeque<Mark>,
}

struct Mark {
    offset: u64,
    second: i64,
}

impl EarliestTimer {
    pub(super) fn new(timer_queues: &[DelayQueue]) -> Self {
        let follow = |(index, queue): (usize, &DelayQueue)| {
            let reader = Reader::new(ReaderId::EarliestTimer(index), queue.name().clone(), 0..u64::MAX);
            Followed { reader: reader.with_page_records(PAGE_RECORDS), end: 0, marks: VecDeque::new() }
        };
        Self { queues: timer_queues.iter().enumerate().map(follow).collect(), round: None, next_round: Instant::START }
    }

    /// A failed read needs nothing more here, since the reader tries it again.
    pub(super) fn handle_page(&mut self, now: Now, index: usize, page: Result<Page, Error>) {
        drop(self.queues[index].reader.handle_page(now, page));
    }

    /// Goes on with a round, or begins one. At its end, `cancellations` forgets what no timer needs.
    pub(super) fn run(
        &mut self,
        services: &mut Services<'_>,
        queues: &[DelayQueue],
        cancellations: &mut Cancellations,
    ) {
        let now = services.env.now;
        let present = second_of(now.unix_ms);
        if self.round.is_none() && self.next_round <= now.monotonic && cancellations.has_any_before(present) {
            self.begin_round(services.log);
        }
        let Some(end) = self.round else { return };
        for (followed, queue) in self.queues.iter_mut().zip(queues) {
            if followed.read_on(now, services.log, queue.offset()).is_err() {
                return;
            }
        }
        let earliest = self.queues.iter().filter_map(|queue| queue.marks.front()).map(|mark| mark.second);
        cancellations.forget(services.catalog, end, earliest.fold(present, i64::min));
        self.round = None;
        self.next_round = now.monotonic + ROUND_INTERVAL;
    }

    fn begin_round(&mut self, log: &Log) {
        self.round = Some(Cancellations::end(log));
        for Followed { reader, end, .. } in &mut self.queues {
            *end = log.queues().bounds(&reader.queue().topic, reader.queue().id).max;
        }
    }
}

impl Followed {
    /// Brings the marks up to the round's end. The records before `first_waiting` have moved on.
    fn read_on(&mut self, now: Now, log: &mut Log, first_waiting: u64) -> Result<(), Blocked> {
        self.marks.drain(..self.marks.partition_point(|mark| mark.offset < first_waiting));
        if self.reader.offset() < first_waiting {
            self.reader.seek(first_waiting);
        }
        while self.reader.offset() < self.end
            && let Some(head) = self.reader.head(now, log)?
        {
            self.reader.advance();
            let record = head.record();
            if let Some(timer) = Timer::of(&record, Duration::ZERO) {
                let second = second_of(timer.end_ms).div_euclid(MARK_SECONDS) * MARK_SECONDS;
                self.marks.truncate(self.marks.partition_point(|mark| mark.second < second));
                self.marks.push_back(Mark { offset: record.queue_offset, second });
            }
        }
        Ok(())
    }
}
