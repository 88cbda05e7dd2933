//! Messages that wait: delay levels, and the timers of 5.x.
//!
//! Both wait in *lanes*: ordinary queues in which every record waits equally long, so that they come due in order
//! and only the head needs watching. A delay level is one lane. A timer takes the longest lane that does not
//! overshoot, and at its end is delivered or takes a shorter one; there is a lane for each digit of each decade from
//! 0.1 s to 90,000 s, so a day-long timer is copied at most six times. All that is pending lies in the store.

mod future;
mod progress;

use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use future::FutureRecords;
use progress::Logged;
pub(super) use progress::lacks_logged_progress;
use serde::{Deserialize, Serialize};

use super::clock::{Alarm, is_in_future};
use super::documents::Document;
use super::offsets::Offsets;
use super::queues::Queues;
use super::send::{park, unpark};
use super::{Broker, BrokerConfig, Event, Refusal, millis};
use crate::message::name::SCHEDULE_TOPIC;
use crate::message::{Directions, Properties, PropertiesBuf, Record, property};
use crate::storage::{Error, ErrorKind, Page, QueueName, Read, Request, StoredRecord};
use crate::wire::json::BareKeyMap;
use crate::{Instant, Now};

/// Not the topic of Apache 5, which would fire all that it found there again.
pub(super) const TIMER_TOPIC: &str = crate::message::name::TIMER_TOPIC;
/// The group whose offsets repeat the timer lanes' [progress], for `consumerOffset.json`.
const TIMER_GROUP: &str = "CID_RMQ_SYS_TIMER";
/// The shortest timer lane, and the most by which a timer can be late for waiting behind another.
const TIMER_STEP_MS: i64 = 100;
const TIMER_DECADES: u32 = 6;
pub(super) const TIMER_LANE_COUNT: usize = 9 * TIMER_DECADES as usize;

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
    /// None of its records was stored after this.
    grew_at: Instant,
    future: Option<FutureRecords>,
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
    InFuture { offset: u64, store_ms: i64 },
}

/// How a record that is due leaves its lane. `timer_ms` is when its timer ends, if it has one.
enum Release {
    AsItIs {
        timer_ms: Option<i64>,
    },
    /// The end that it names was taken from a clock that was ahead.
    Corrected {
        timer_ms: i64,
    },
}

impl Lane {
    /// Decides whether `head` is due.
    fn release(&self, now: Now, head: Record<'_>) -> Result<Release, Halt> {
        let Record { queue_offset: offset, store_ms, .. } = head;
        let timer_ms = (head.topic == TIMER_TOPIC).then(|| number(head.properties, property::TIMER_OUT_MS)).flatten();
        let due_ms = store_ms.saturating_add(self.delay_ms).min(timer_ms.unwrap_or(i64::MAX));
        if due_ms <= now.unix_ms {
            return Ok(Release::AsItIs { timer_ms });
        }
        let alarm = Alarm::new(now, due_ms);
        let future = match self.future.filter(|future| offset < future.end) {
            Some(future) => future,
            None if is_in_future(store_ms, now.unix_ms) => return Err(Halt::InFuture { offset, store_ms }),
            None => return Err(Halt::NotDue(alarm)),
        };
        let alarm = alarm.no_later_than(future.due(store_ms));
        if !alarm.has_rung(now) {
            return Err(Halt::NotDue(alarm));
        }
        // A timer keeps its end if it was given a time and not a duration, or was set before the clock went ahead.
        Ok(match timer_ms.zip(timer_duration_ms(head.properties)) {
            Some((end_ms, duration_ms)) if is_in_future(end_ms.saturating_sub(duration_ms), future.found_ms) => {
                Release::Corrected { timer_ms: now.unix_ms.saturating_add(end_ms.saturating_sub(due_ms)) }
            }
            _ => Release::AsItIs { timer_ms },
        })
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
            // A power loss can take records that a saved position had passed, and their places are then used again.
            let offset = offset.unwrap_or(0).min(queues.bounds(topic, id).max);
            Lane {
                queue: QueueName::new(topic, id),
                delay_ms,
                offset,
                read_ahead: Bytes::new(),
                state: State::Empty,
                grew_at: now.monotonic,
                future: None,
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

    /// Makes the lanes that sleep look at their heads again, whose store times may now lie in the future.
    pub(super) fn wake_all(&mut self, now: Now) {
        for index in 0..self.lanes.len() {
            if let State::Sleeping(alarm) = self.lanes[index].state {
                self.sleep(index, alarm.no_later_than(now.monotonic));
            }
        }
    }

    fn sleep(&mut self, index: usize, alarm: Alarm) {
        self.lanes[index].state = State::Sleeping(alarm);
        self.next_wake = Some(self.next_wake.map_or(alarm.expected, |next| next.min(alarm.expected)));
    }
}

/// Going in.
impl Broker {
    /// How a send asks to wait, if it does. A level wins over a timer.
    pub(super) fn wait_of(&self, directions: &Directions<'_>) -> Result<Option<Wait>, Refusal> {
        let number = |name: &str, value: Option<&str>| {
            let invalid = |_| Refusal::illegal(format_args!("the property {name} must be a whole number"));
            value.map(|value| value.parse::<i64>().map_err(invalid)).transpose()
        };
        if let Some(level @ 1..) = number(property::DELAY, directions.delay_level)? {
            return Ok(Some(Wait::Level(level.try_into().unwrap_or(u32::MAX))));
        }
        if directions.cancels_timer {
            return Err(Refusal::illegal("this broker cannot cancel a timer (TIMER_DEL_UNIQKEY)"));
        }
        let now_ms = self.now.unix_ms;
        let delay_ms = if let Some(seconds) = number(property::TIMER_DELAY_SECONDS, directions.timer_seconds)? {
            seconds.saturating_mul(1000)
        } else if let Some(delay_ms) = number(property::TIMER_DELAY_MS, directions.timer_ms)? {
            delay_ms
        } else if let Some(unix_ms) = number(property::TIMER_DELIVER_MS, directions.timer_at_ms)? {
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
        lane.grew_at = self.now.monotonic;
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
            let mut corrected = PropertiesBuf::default();
            let (record, timer_ms) = match self.lanes.lanes[index].release(self.now, record) {
                Ok(Release::AsItIs { timer_ms }) => (record, timer_ms),
                Ok(Release::Corrected { timer_ms }) => (with_timer(record, timer_ms, &mut corrected), Some(timer_ms)),
                Err(halt) => break halt,
            };
            (taken, end) = (taken + stored.size(), offset + 1);
            match self.next_stop(record, timer_ms) {
                Ok(copy) => {
                    pending += 1;
                    self.append(copy, move |broker, copied| broker.moved(index, offset, log_offset, copied.err()));
                }
                Err(reason) => self.report(Event::Undeliverable { log_offset, reason: reason.into() }),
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
            Halt::InFuture { offset, store_ms } => self.find_future_records(index, offset, store_ms),
        }
    }

    /// The copy that takes a record from the end of its lane to its topic, or to a shorter lane.
    fn next_stop<'a>(&self, record: Record<'a>, timer_ms: Option<i64>) -> Result<Record<'a>, &'static str> {
        match timer_ms.map(|timer_ms| timer_ms.saturating_sub(self.now.unix_ms)) {
            Some(left_ms @ 1..) => Ok(Record { queue_id: timer_lane(left_ms), ..record }),
            _ => unpark(record),
        }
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

fn number(properties: Properties<'_>, name: &str) -> Option<i64> {
    properties.get(name)?.parse().ok()
}

/// How long a timer was to run, unless it was given the time of its end.
fn timer_duration_ms(properties: Properties<'_>) -> Option<i64> {
    let seconds = number(properties, property::TIMER_DELAY_SECONDS);
    seconds.map(|seconds| seconds.saturating_mul(1000)).or_else(|| number(properties, property::TIMER_DELAY_MS))
}

fn with_timer<'a>(record: Record<'a>, unix_ms: i64, properties: &'a mut PropertiesBuf) -> Record<'a> {
    *properties = record.properties.into();
    properties.set(property::TIMER_OUT_MS, itoa::Buffer::new().format(unix_ms));
    Record { properties: properties.view(), ..record }
}

/// The longest lane that overshoots `left_ms` by no more than a step.
fn timer_lane(left_ms: i64) -> u32 {
    let steps = left_ms.max(0) / TIMER_STEP_MS + 1;
    let decade = steps.ilog10().min(TIMER_DECADES - 1);
    9 * decade + (steps / 10_i64.pow(decade)).min(9) as u32 - 1
}

fn timer_lane_delay_ms(lane: u32) -> i64 {
    i64::from(lane % 9 + 1) * 10_i64.pow(lane / 9) * TIMER_STEP_MS
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_timer_of_up_to_a_day_ends_within_six_lanes_and_one_step(delay_ms in 1..=86_400_000_i64) {
            let (mut left_ms, mut lane_count) = (delay_ms, 0);
            while left_ms > 0 {
                left_ms -= timer_lane_delay_ms(timer_lane(left_ms));
                lane_count += 1;
            }
            prop_assert!(lane_count <= 6 && -left_ms <= TIMER_STEP_MS, "{lane_count} lanes, {left_ms} ms left");
        }
    }

    #[test]
    fn the_longest_timer_has_a_lane() {
        assert_eq!(timer_lane(i64::MAX) as usize, TIMER_LANE_COUNT - 1);
    }
}
