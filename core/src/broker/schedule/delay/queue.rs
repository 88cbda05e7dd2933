//! One delay queue: it moves on the records at its head that are due, and sleeps until the next is.

use alloc::string::ToString;
use core::time::Duration;

use super::ages::Ages;
use super::cancellations::{Cancellations, Verdict};
use super::timer::{TIMER_STEP_MS, Timer};
use crate::broker::catalog::{Catalog, Document, TIMER_QUEUE_COUNT};
use crate::broker::common::Event;
use crate::broker::common::clock::{Alarm, between};
use crate::broker::log::Origin;
use crate::broker::schedule::delivery::{self, Destination};
use crate::broker::schedule::reader::{Blocked, Head, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::{Log, ReaderId, Task};
use crate::message::Record;
use crate::message::name::TIMER_TOPIC;
use crate::storage::{Error, ErrorKind, Page, QueueName};
use crate::{Instant, Now};

/// The group under which `consumerOffset.json` holds the offsets of the timers' queues.
const TIMER_GROUP: &str = "CID_RMQ_SYS_TIMER";
/// A queue that sleeps longer than this lets go of the records that it has read ahead.
const MAX_READ_AHEAD: Duration = Duration::from_secs(1);

pub(super) struct DelayQueue {
    index: usize,
    delay_ms: i64,
    /// Everything before this position has moved on. The reader is ahead of it while copies are being appended.
    offset: u64,
    reader: Reader,
    ages: Ages,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It is empty, or waits for a page.
    Idle,
    /// It has something to do in [`DelayQueue::run`].
    Ready,
    Sleeping(Alarm),
    /// `count` copies are being appended. It starts again at the first record whose copy has failed, if any has.
    Copying {
        count: usize,
        first_failure: Option<u64>,
    },
}

/// Why a queue has no record to move on.
enum Stop {
    Empty,
    NotDue(Alarm),
    Blocked(Blocked),
}

impl DelayQueue {
    pub(super) fn new(
        now: Now,
        catalog: &mut Catalog,
        log: &Log,
        index: usize,
        name: QueueName,
        delay_ms: i64,
    ) -> Self {
        let end = log.queues().bounds(&name.topic, name.id).max;
        let saved = match &*name.topic {
            TIMER_TOPIC => catalog.offsets.get(TIMER_GROUP, TIMER_TOPIC, name.id),
            _ => catalog.level_offsets.get(name.id + 1),
        };
        let offset = saved.unwrap_or(0);
        let mut queue = Self {
            index,
            delay_ms,
            offset,
            reader: Reader::new(ReaderId::DelayQueue(index), name, offset..u64::MAX),
            ages: Ages::new(now.monotonic, end, between(0, delay_ms)),
            state: State::Ready,
        };
        // A power loss can take records that a saved position had passed, and their places are then used again.
        if offset > end && log.is_writable() {
            queue.restart_at(now, catalog, end);
            catalog.save_now(Document::LevelOffsets);
        }
        queue
    }

    pub(super) fn name(&self) -> &QueueName {
        self.reader.queue()
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    /// Goes on from `offset`. No copy may be under way.
    pub(super) fn restart_at(&mut self, now: Now, catalog: &mut Catalog, offset: u64) {
        self.reader.seek(offset);
        self.commit(now, catalog);
    }

    pub(super) fn wake_if_due(&mut self, now: Now) {
        if matches!(self.state, State::Sleeping(alarm) if alarm.has_rung(now)) {
            self.state = State::Ready;
        }
    }

    pub(super) fn handle_growth(&mut self, now: Instant, log: &Log) {
        self.ages.grow(now, log.queues().bounds(&self.name().topic, self.name().id).max);
        self.end_idling();
    }

    /// A failed read needs nothing more here, since the reader tries it again.
    pub(super) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) {
        drop(self.reader.handle_page(now, page));
        self.end_idling();
    }

    pub(super) fn handle_age_scan_page(&mut self, now: Now, page: Result<Page, Error>) {
        if let Some(reader) = self.ages.age_scan_reader() {
            drop(reader.handle_page(now, page));
        }
        self.end_idling();
    }

    /// Moves on all that is due and at hand.
    pub(super) fn run(&mut self, services: &mut Services<'_>, cancellations: &mut Cancellations) {
        let now = services.env.now;
        let mut count = 0;
        let stop = loop {
            let (head, timer) = match self.due_head(now, services.log) {
                Ok(due) => due,
                Err(stop) => break stop,
            };
            let record = head.record();
            match timer.map_or(Verdict::Keep, |timer| cancellations.verdict(&record, timer)) {
                Verdict::Keep => count += usize::from(self.move_on(services, cancellations, record, timer)),
                Verdict::Drop => services.env.stats.cancelled_timers += 1,
                Verdict::Wait => break Stop::NotDue(Alarm::new(now, now.unix_ms.saturating_add(TIMER_STEP_MS))),
            }
            self.reader.advance();
        };
        if matches!(stop, Stop::NotDue(alarm) if alarm.expected > now.monotonic + MAX_READ_AHEAD) {
            self.reader.seek(self.reader.offset());
        }
        if count > 0 {
            self.state = State::Copying { count, first_failure: None };
            return;
        }
        self.commit(now, services.catalog);
        self.state = match stop {
            Stop::Empty | Stop::Blocked(Blocked::Reading) => State::Idle,
            Stop::Blocked(Blocked::Paused) => State::Ready,
            Stop::NotDue(alarm) | Stop::Blocked(Blocked::Retrying(alarm)) => State::Sleeping(alarm),
        };
    }

    pub(super) fn handle_copied(
        &mut self,
        services: &mut Services<'_>,
        queue_offset: u64,
        log_offset: u64,
        result: Result<(), Error>,
    ) {
        let State::Copying { count, first_failure } = &mut self.state else { return };
        let Services { env, catalog, .. } = services;
        match result {
            Ok(()) => env.stats.delayed_copies += 1,
            Err(error) if error.kind() == ErrorKind::Illegal => {
                env.events.push(Event::Undeliverable { log_offset, reason: error.to_string() });
            }
            Err(_) => *first_failure = Some(first_failure.map_or(queue_offset, |first| first.min(queue_offset))),
        }
        *count -= 1;
        if *count > 0 {
            return;
        }
        if let Some(offset) = *first_failure {
            self.reader.seek(offset);
            self.reader.retry_later(env.now);
        }
        self.commit(env.now, catalog);
        self.state = State::Ready;
    }

    /// The head, if either clock says that it is due, with its timer if it has one.
    fn due_head(&mut self, now: Now, log: &mut Log) -> Result<(Head, Option<Timer>), Stop> {
        loop {
            self.ages.finish_age_scan(now, log).map_err(Stop::Blocked)?;
            let head = self.reader.head(now, log).map_err(Stop::Blocked)?.ok_or(Stop::Empty)?;
            let record = head.record();
            let Record { queue_offset, store_ms, .. } = record;
            let age = self.ages.at_least(now.monotonic, queue_offset, store_ms);
            let timer = Timer::of(&record, age);
            let due_ms = store_ms.saturating_add(self.delay_ms).min(timer.map_or(i64::MAX, |timer| timer.end_ms));
            let latest = now.monotonic + between(0, self.delay_ms).saturating_sub(age);
            let alarm = Alarm::new(now, due_ms).no_later_than(latest);
            if alarm.has_rung(now) {
                return Ok((head, timer));
            }
            if !self.ages.needs_age_scan(now, queue_offset, store_ms) {
                return Err(Stop::NotDue(alarm));
            }
            self.ages.begin_age_scan(ReaderId::AgeScan(self.index), self.name().clone(), queue_offset, store_ms);
        }
    }

    /// Copies a record that is due to its real queue, or to its timer's next queue. Returns whether it has gone anywhere.
    fn move_on(
        &self,
        services: &mut Services<'_>,
        cancellations: &mut Cancellations,
        record: Record<'_>,
        timer: Option<Timer>,
    ) -> bool {
        let Record { queue_offset, log_offset, .. } = record;
        let real = match delivery::destination(services, record) {
            Destination::Queue(real) => real,
            Destination::Deleted => {
                services.env.stats.dropped_with_topic += 1;
                return false;
            }
            Destination::Damaged(damage) => {
                services.env.events.push(Event::Undeliverable { log_offset, reason: damage.to_string() });
                return false;
            }
        };
        let then = Task::DelayedCopy { queue: self.index, queue_offset, log_offset };
        match timer.map(|timer| (timer, timer.next_copy(services.env.now.unix_ms, record))) {
            Some((_, Some(copy))) => delivery::append(services, copy, Origin::Schedule, then),
            Some((timer, None)) => {
                cancellations.note_fired(timer);
                services.env.meter.note_timer_fired(between(timer.end_ms, services.env.now.unix_ms));
                // That field has served the timer, and means nothing to a consumer.
                delivery::deliver(services, Record { half_log_offset: 0, ..real }, Origin::Schedule, then);
            }
            None => delivery::deliver(services, real, Origin::Schedule, then),
        }
        true
    }

    /// Notes that all before the reader's position has moved on.
    fn commit(&mut self, now: Now, catalog: &mut Catalog) {
        let offset = self.reader.offset();
        if self.offset == offset {
            return;
        }
        self.offset = offset;
        self.ages.forget_before(offset);
        let QueueName { topic, id } = self.name();
        match &**topic {
            TIMER_TOPIC => catalog.offsets.set(now.unix_ms, TIMER_GROUP, TIMER_TOPIC, *id, offset),
            _ => catalog.level_offsets.set(id + 1, offset),
        }
    }

    fn end_idling(&mut self) {
        if self.state == State::Idle {
            self.state = State::Ready;
        }
    }
}

/// How many timers wait, the cancelled ones included. It goes by the saved offsets, which a slave has too.
pub(crate) fn waiting_timer_count(catalog: &Catalog, log: &Log) -> u64 {
    let offset_in = catalog.offsets.of(TIMER_GROUP, TIMER_TOPIC);
    let queues = log.queues().of_topic(TIMER_TOPIC).filter(|&(id, _)| id < TIMER_QUEUE_COUNT);
    queues.map(|(id, bounds)| bounds.max.saturating_sub(offset_in(id).unwrap_or(0).max(bounds.min))).sum()
}
