//! Messages that wait: delay levels, and the timers of 5.x.
//!
//! Both wait in *lanes*: ordinary queues in which every record waits equally long, so that they come due in order
//! and only the head needs watching. A delay level is one lane. A timer takes the longest lane that does not
//! overshoot, and at its end is delivered or takes a shorter one; there is a lane for each digit of each decade from
//! 0.1 s to 90,000 s, so a day-long timer is copied at most six times. All that is pending lies in the store.

mod ages;
mod progress;
mod timer;

use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use ages::Ages;
use bytes::Bytes;
use progress::Logged;
pub(super) use progress::lacks_logged_progress;
use serde::{Deserialize, Serialize};
pub(super) use timer::TIMER_LANE_COUNT;
use timer::{Timer, timer_lane, timer_lane_delay_ms};

use super::clock::{Alarm, between};
use super::documents::Document;
use super::offsets::Offsets;
use super::queues::Queues;
use super::send::park;
use super::{Broker, BrokerConfig, Event, Refusal, millis};
use crate::message::name::SCHEDULE_TOPIC;
use crate::message::{DeliveryOptions, PropertiesBuf, Record, property};
use crate::storage::{Damage, Error, ErrorKind, Page, QueueName, Read, Request, StoredRecord};
use crate::wire::json::BareKeyMap;
use crate::{Instant, Now};

/// Not the topic of Apache 5, which would fire all that it found there again.
pub(super) const TIMER_TOPIC: &str = crate::message::name::TIMER_TOPIC;
/// The group whose offsets repeat the timer lanes' [progress], for `consumerOffset.json`.
const TIMER_GROUP: &str = "CID_RMQ_SYS_TIMER";

/// How long a lane rests after the store has failed it.
const RETRY_DELAY_MS: i64 = 1000;
/// A lane that sleeps longer than this lets go of the records that it has read ahead.
const MAX_READ_AHEAD: Duration = Duration::from_secs(1);

/// How a message is to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// From 1.
    Level(u32),
    Until {
        unix_ms: i64,
    },
}

/// `delayOffset.json`: the next position of each level's lane.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LevelOffsets {
    #[serde(rename = "offsetTable")]
    by_level: BareKeyMap<u32, u64>,
}

pub(super) struct Lanes {
    /// The timers' lanes, then those of the levels.
    lanes: Vec<Lane>,
    /// No lane is expected to wake before this.
    next_wake: Option<Instant>,
    logged: Logged,
}

struct Lane {
    queue: QueueName,
    delay_ms: i64,
    /// Everything before this position has moved on.
    offset: u64,
    /// The records from `offset` on, or from the end of the round that is under way.
    read_ahead: Bytes,
    state: State,
    ages: Ages,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Empty,
    Sleeping(Alarm),
    Reading,
    /// Copies of the records up to `end` are being appended. A failure moves `end` back to that record.
    Moving {
        pending: usize,
        end: u64,
        failed: bool,
    },
}

/// Why a lane has stopped moving records on.
enum Halt {
    EndOfPage,
    NotDue(Alarm),
    Misdated { offset: u64, store_ms: i64 },
}

impl Lane {
    /// Lets `head` go if either clock says that it is due, and gives its timer if it has one.
    fn release(&self, now: Now, head: &Record<'_>) -> Result<Option<Timer>, Halt> {
        let Record { queue_offset: offset, store_ms, .. } = *head;
        let age = self.ages.at_least(now.monotonic, offset, store_ms);
        let timer = Timer::of(head, age);
        let due_ms = store_ms.saturating_add(self.delay_ms).min(timer.map_or(i64::MAX, |timer| timer.end_ms));
        let latest = now.monotonic + between(0, self.delay_ms).saturating_sub(age);
        let alarm = Alarm::new(now, due_ms).no_later_than(latest);
        if alarm.has_rung(now) {
            Ok(timer)
        } else if self.ages.needs_dating(now, offset, store_ms) {
            Err(Halt::Misdated { offset, store_ms })
        } else {
            Err(Halt::NotDue(alarm))
        }
    }
}

impl Lanes {
    pub(super) fn new(
        now: Now,
        config: &BrokerConfig,
        queues: &Queues,
        levels: &LevelOffsets,
        offsets: &Offsets,
    ) -> Self {
        let lane = |topic, id, delay_ms, offset: Option<u64>| {
            let end = queues.bounds(topic, id).max;
            // A power loss can take records that a saved position had passed, and their places are then used again.
            let offset = offset.unwrap_or(0).min(end);
            Lane {
                queue: QueueName::new(topic, id),
                delay_ms,
                offset,
                read_ahead: Bytes::new(),
                state: State::Empty,
                ages: Ages::new(now.monotonic, end, between(0, delay_ms)),
            }
        };
        let timers = (0..TIMER_LANE_COUNT as u32)
            .map(|id| lane(TIMER_TOPIC, id, timer_lane_delay_ms(id), offsets.get(TIMER_GROUP, TIMER_TOPIC, id)));
        // Levels that the settings no longer have are drained at the longest delay that is left.
        let written = queues.iter().filter(|&(topic, ..)| topic == SCHEDULE_TOPIC).map(|(_, id, _)| id);
        let delays = &config.delay_levels;
        let levels = (0..delays.len() as u32).chain(written.filter(|&id| id as usize >= delays.len())).map(|id| {
            let delay = delays.get(id as usize).or(delays.last()).copied().unwrap_or_default();
            lane(SCHEDULE_TOPIC, id, millis(delay), levels.by_level.get(&(id + 1)).copied())
        });
        Self { lanes: timers.chain(levels).collect(), next_wake: None, logged: Logged::Unread }
    }

    pub(super) fn level_offsets(&self) -> LevelOffsets {
        let levels = self.lanes[TIMER_LANE_COUNT..].iter().filter(|lane| lane.offset > 0);
        LevelOffsets { by_level: levels.map(|lane| (lane.queue.id + 1, lane.offset)).collect() }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_wake
    }

    fn sleep(&mut self, index: usize, alarm: Alarm) {
        self.lanes[index].state = State::Sleeping(alarm);
        self.next_wake = Some(self.next_wake.map_or(alarm.expected, |next| next.min(alarm.expected)));
    }
}

/// Going in.
impl Broker {
    /// How a send asks to wait, if it does. A level wins over a timer.
    pub(super) fn wait_of(&self, delivery: &DeliveryOptions<'_>) -> Result<Option<Wait>, Refusal> {
        let number = |name: &str, value: Option<&str>| {
            let invalid = |_| Refusal::illegal(format_args!("the property {name} must be a whole number"));
            value.map(|value| value.parse::<i64>().map_err(invalid)).transpose()
        };
        if let Some(level @ 1..) = number(property::DELAY, delivery.delay_level)? {
            return Ok(Some(Wait::Level(level.try_into().unwrap_or(u32::MAX))));
        }
        if delivery.cancels_timer {
            return Err(Refusal::illegal("this broker cannot cancel a timer (TIMER_DEL_UNIQKEY)"));
        }
        let now_ms = self.now.unix_ms;
        let delay_ms = if let Some(seconds) = number(property::TIMER_DELAY_SECONDS, delivery.timer_seconds)? {
            seconds.saturating_mul(1000)
        } else if let Some(delay_ms) = number(property::TIMER_DELAY_MS, delivery.timer_ms)? {
            delay_ms
        } else if let Some(unix_ms) = number(property::TIMER_DELIVER_MS, delivery.timer_at_ms)? {
            unix_ms.saturating_sub(now_ms)
        } else {
            return Ok(None);
        };
        if !self.config.timers {
            return Err(Refusal::error("timers are switched off (timerWheelEnable)"));
        }
        if delay_ms > millis(self.config.max_timer_delay) {
            let limit = self.config.max_timer_delay.as_secs();
            return Err(Refusal::illegal(format_args!("a timer runs for at most {limit} seconds (timerMaxDelaySec)")));
        }
        Ok((delay_ms > 0).then(|| Wait::Until { unix_ms: now_ms.saturating_add(delay_ms) }))
    }

    /// Diverts a record to the lane in which it waits.
    pub(super) fn delay(&self, wait: Wait, record: &mut Record<'_>, properties: &mut PropertiesBuf) {
        match wait {
            Wait::Level(level) => {
                let level = level.min(self.config.delay_levels.len() as u32).max(1);
                properties.set(property::DELAY, itoa::Buffer::new().format(level));
                park(record, properties, SCHEDULE_TOPIC, level - 1);
            }
            Wait::Until { unix_ms } => {
                properties.set(property::TIMER_OUT_MS, itoa::Buffer::new().format(unix_ms));
                park(record, properties, TIMER_TOPIC, timer_lane(unix_ms.saturating_sub(self.now.unix_ms)));
            }
        }
    }
}

/// Coming out.
impl Broker {
    pub(super) fn lane_grew(&mut self, topic: &str, queue_id: u32) {
        let index = match topic {
            TIMER_TOPIC if queue_id == progress::QUEUE_ID => return,
            TIMER_TOPIC => queue_id as usize,
            _ => TIMER_LANE_COUNT + queue_id as usize,
        };
        let Some(lane) = self.lanes.lanes.get_mut(index) else { return };
        lane.ages.grow(self.now.monotonic, self.queues.bounds(topic, queue_id).max);
        if lane.state == State::Empty {
            self.run_lane(index);
        }
    }

    pub(super) fn wake_lanes(&mut self) {
        if self.lanes.logged == Logged::Unread {
            return self.read_lane_progress(self.queues.bounds(TIMER_TOPIC, progress::QUEUE_ID).max);
        }
        self.lanes.next_wake = None;
        for index in 0..self.lanes.lanes.len() {
            match self.lanes.lanes[index].state {
                State::Sleeping(alarm) if !alarm.has_rung(self.now) => self.lanes.sleep(index, alarm),
                State::Sleeping(_) | State::Empty => self.run_lane(index),
                State::Reading | State::Moving { .. } => {}
            }
        }
    }

    /// Moves on what is due at the head of a lane; failing that, sleeps or reads.
    fn run_lane(&mut self, index: usize) {
        if !self.is_serving() || matches!(self.lanes.logged, Logged::Unread | Logged::Reading) {
            return;
        }
        let Lane { offset, ref read_ahead, .. } = self.lanes.lanes[index];
        let (records, mut taken) = (read_ahead.clone(), 0);
        let (mut pending, mut end) = (0, offset);
        let halt = loop {
            let Ok(stored) = StoredRecord::parse(&records[taken..]) else { break Halt::EndOfPage };
            let Ok((record, _)) = Record::parse_unchecked(stored.as_bytes()) else { break Halt::EndOfPage };
            let (offset, log_offset) = (record.queue_offset, record.log_offset);
            let timer = match self.lanes.lanes[index].release(self.now, &record) {
                Ok(timer) => timer,
                Err(halt) => break halt,
            };
            (taken, end) = (taken + stored.size(), offset + 1);
            match self.next_stop(record, timer) {
                Ok(copy) => {
                    pending += 1;
                    self.append(copy, move |broker, copied| broker.moved(index, offset, log_offset, copied.err()));
                }
                Err(damage) => self.report(Event::Undeliverable { log_offset, reason: damage.to_string() }),
            }
        };

        let keeps_rest = matches!(halt, Halt::NotDue(alarm) if alarm.expected <= self.now.monotonic + MAX_READ_AHEAD);
        self.lanes.lanes[index].read_ahead = if keeps_rest { records.slice(taken..) } else { Bytes::new() };
        if pending > 0 {
            self.lanes.lanes[index].state = State::Moving { pending, end, failed: false };
            return;
        }
        self.advance_lane(index, end);
        match halt {
            Halt::EndOfPage => self.read_lane(index),
            Halt::NotDue(alarm) => self.lanes.sleep(index, alarm),
            Halt::Misdated { offset, store_ms } => self.date_records(index, offset, store_ms),
        }
    }

    /// The copy that takes a record from the end of its lane to its topic, or to its timer's next lane.
    fn next_stop<'a>(&mut self, record: Record<'a>, timer: Option<Timer>) -> Result<Record<'a>, Damage> {
        if let Some(copy) = timer.and_then(|timer| timer.next_copy(self.now.unix_ms, record)) {
            return Ok(copy);
        }
        let bound = self.unpark_or_note(record)?;
        self.widen_if_restored(bound.topic, bound.queue_id);
        // That field has served the timer, and means nothing to a consumer.
        Ok(if timer.is_some() { Record { half_log_offset: 0, ..bound } } else { bound })
    }

    fn moved(&mut self, index: usize, offset: u64, log_offset: u64, error: Option<Error>) {
        let State::Moving { pending, mut end, mut failed } = self.lanes.lanes[index].state else { return };
        match error {
            None => self.stats.delayed_copies += 1,
            Some(error) if error.kind() == ErrorKind::Illegal => {
                self.report(Event::Undeliverable { log_offset, reason: error.to_string() });
            }
            Some(_) => (end, failed) = (end.min(offset), true),
        }
        self.lanes.lanes[index].state = State::Moving { pending: pending - 1, end, failed };
        if pending == 1 {
            self.advance_lane(index, end);
            if failed { self.rest_lane(index) } else { self.run_lane(index) }
        }
    }

    fn advance_lane(&mut self, index: usize, offset: u64) {
        let lane = &mut self.lanes.lanes[index];
        if core::mem::replace(&mut lane.offset, offset) == offset {
            return;
        }
        lane.ages.forget_before(offset);
        self.lanes.logged = Logged::Outdated;
        if index < TIMER_LANE_COUNT {
            self.set_offset(TIMER_GROUP, TIMER_TOPIC, index as u32, offset);
        } else {
            self.documents.save_later(Document::DelayOffsets);
        }
    }

    fn read_lane(&mut self, index: usize) {
        let lane = &mut self.lanes.lanes[index];
        let bounds = self.queues.bounds(&lane.queue.topic, lane.queue.id);
        let offset = lane.offset.max(bounds.min);
        if offset >= bounds.max {
            lane.state = State::Empty;
            return;
        }
        lane.state = State::Reading;
        let read = read_from(lane.queue.clone(), offset);
        self.fetch(read, move |broker, page: Result<Page, Error>| match page {
            Ok(page) if !page.records.is_empty() => {
                broker.lanes.lanes[index].read_ahead = page.records;
                broker.run_lane(index);
            }
            // It held only bad records.
            Ok(page) if page.next_offset > offset => {
                broker.advance_lane(index, page.next_offset);
                broker.run_lane(index);
            }
            _ => broker.rest_lane(index),
        });
    }

    fn rest_lane(&mut self, index: usize) {
        self.lanes.lanes[index].read_ahead = Bytes::new();
        self.lanes.sleep(index, Alarm::new(self.now, self.now.unix_ms.saturating_add(RETRY_DELAY_MS)));
    }
}

/// Reads the next stretch of a system queue.
pub(super) fn read_from(queue: QueueName, offset: u64) -> Request {
    Request::Read(Read { queue, offset, max_count: 1024, max_bytes: 256 * 1024, max_scan: 1024, tag_codes: None })
}
