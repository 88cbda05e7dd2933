//! Counting the delayed messages that are bound for one topic, on a broker that keeps no such count.
//!
//! All delayed messages wait in one system topic, with a queue for each level, and only a property says where each will
//! go. So the ones that wait are read, within limits.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use super::plan::{Answer, Peer};
use super::{AdminError, AdminErrorKind, Plan, lag, queue};
use crate::message::name::SCHEDULE_TOPIC;
use crate::message::{Record, property};
use crate::remoting::Request;
use crate::wire::commands::{DelayOffsets, PullResponse};
use crate::wire::{Queue, RequestCode, ResponseCode};

const MAX_MESSAGES: u64 = 50_000;
const MAX_MIB: usize = 64;
/// The most messages that Apache gives for one pull.
const PULL_COUNT: u64 = 32;
const PULLS_AT_ONCE: usize = 16;

/// How many messages wait out a delay level on `broker` before they go to `topic`.
pub(super) fn count(broker: &Peer, topic: &str) -> Plan<u64> {
    let delivered = broker.fetch::<DelayOffsets>(Request::new(RequestCode::GET_ALL_DELAY_OFFSET, &()));
    // The topic's own count of queues need not be that of the levels.
    let levels = queue::find_hidden(broker, Queue::new(SCHEDULE_TOPIC, broker.name(), 0), 0);
    let mut scan = Scan { broker: broker.clone(), topic: topic.into(), unread: Vec::new(), read_bytes: 0, count: 0 };
    delivered.zip(levels).then(move |(delivered, levels)| {
        let waiting = levels.into_iter().map(|level| {
            let next = delivered.by_level.get(&(level.queue.id + 1)).copied().unwrap_or(0);
            (level.queue, next.clamp(level.offsets.start, level.offsets.end)..level.offsets.end)
        });
        let waiting: Vec<_> = waiting.collect();
        let total = lag::total(waiting.iter().map(|(_, offsets)| offsets.end - offsets.start));
        if total > MAX_MESSAGES {
            return Err(scan.too_much(format!("{total} delayed messages, and at most {MAX_MESSAGES} are read")));
        }
        for (queue, offsets) in waiting {
            let starts = offsets.clone().step_by(PULL_COUNT as usize);
            scan.unread.extend(starts.map(|start| (queue.clone(), start..offsets.end.min(start + PULL_COUNT))));
        }
        scan.go_on()
    })
}

struct Scan {
    broker: Peer,
    topic: String,
    /// Each entry is for one pull.
    unread: Vec<(Queue, Range<u64>)>,
    read_bytes: usize,
    count: u64,
}

impl Scan {
    fn go_on(mut self) -> Result<Plan<u64>, AdminError> {
        if self.unread.is_empty() {
            return Ok(Plan::done(self.count));
        }
        if self.read_bytes > MAX_MIB << 20 {
            return Err(self.too_much(format!("over {MAX_MIB} MiB of delayed messages, and no more are read")));
        }
        let asked = self.unread.split_off(self.unread.len().saturating_sub(PULLS_AT_ONCE));
        let pull = |(queue, offsets): &(Queue, Range<u64>)| {
            queue::peek(&self.broker, queue, offsets.start, offsets.end - offsets.start)
        };
        Ok(Plan::all(asked.iter().map(pull)).then(move |answers| {
            for ((queue, offsets), answer) in asked.into_iter().zip(answers) {
                let next = self.add(&answer, &offsets)?;
                if next < offsets.end {
                    self.unread.push((queue, next..offsets.end));
                }
            }
            self.go_on()
        }))
    }

    /// Counts the records of one pull, and returns the offset after them.
    fn add(&mut self, answer: &Answer, asked: &Range<u64>) -> Result<u64, AdminError> {
        let frame = match answer.code() {
            // Retention has removed the records, or they are damaged. They will not be delivered either.
            Some(ResponseCode::PULL_RETRY_IMMEDIATELY | ResponseCode::PULL_OFFSET_MOVED) => answer.response()?,
            _ => answer.frame()?,
        };
        let PullResponse { next_offset, .. } = frame.fields.parse().map_err(|error| answer.malformed(error))?;
        if next_offset <= asked.start {
            return Err(answer.malformed(format_args!("a pull from {} goes on at {next_offset}", asked.start)));
        }
        self.read_bytes += frame.body.len();
        let records = Record::parse_all(&frame.body).flatten().filter(|record| asked.contains(&record.queue_offset));
        self.count += records.filter(|it| it.properties.get(property::REAL_TOPIC) == Some(&self.topic)).count() as u64;
        Ok(next_offset)
    }

    fn too_much(&self, amount: String) -> AdminError {
        AdminError::new(AdminErrorKind::Unsupported, format!("{} keeps no count; it holds {amount}", self.broker))
    }
}
