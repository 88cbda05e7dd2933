//! Giving a failed message back, for the group's retry topic or its dead-letter topic.
//!
//! The broker that holds the message is asked to copy it. If it will not, the consumer sends a copy of its own to any
//! broker of the retry topic, so that a broker that is read-only or has lost its master holds no queue up.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bytes::Bytes;

use super::Consumer;
use super::call::{Answer, Purpose, Server};
use super::lane::LaneId;
use super::topic::{WritableMaster, writable_masters};
use crate::Now;
use crate::message::{PropertiesBuf, Record, SysFlag, name, property};
use crate::remoting::Request;
use crate::wire::commands::{SendBackRequest, SendRequest};
use crate::wire::{RequestCode, ResponseCode, ShortKeys};

/// The delay level that asks for the dead-letter topic.
const DEAD_LETTER_LEVEL: i32 = -1;
/// Stored, though not as safely as the broker is set to. Apache promises no more of a copy that it makes itself.
const STORED: [ResponseCode; 3] =
    [ResponseCode::FLUSH_DISK_TIMEOUT, ResponseCode::SLAVE_NOT_AVAILABLE, ResponseCode::FLUSH_SLAVE_TIMEOUT];
/// How long a broker waits, by default, for its disk or a slave before it gives one of those codes.
const DURABILITY_WAIT: Duration = Duration::from_secs(5);
/// What told the broker how to store the original, and would mislead it about a copy.
const DIRECTIONS: [&str; 8] = [
    property::WAIT,
    property::TRANSACTIONAL,
    property::DELAY,
    property::TIMER_DELAY_SECONDS,
    property::TIMER_DELAY_MS,
    property::TIMER_DELIVER_MS,
    "INNER_NUM",
    "INNER_BASE",
];

/// One try at giving a message back.
#[derive(Clone, Copy, Debug)]
pub(super) struct SendBack {
    pub(super) lane: LaneId,
    pub(super) sequence: u64,
    /// Whether it is bound for the dead-letter topic.
    pub(super) is_final: bool,
    /// Whether the consumer sends the copy itself.
    pub(super) is_copy: bool,
}

#[derive(Debug, Default)]
pub(super) struct SendBacks {
    are_failing: bool,
    are_copies_failing: bool,
    copy_count: usize,
}

impl Consumer {
    /// A copy goes to the address `shunned` only if no other takes it.
    pub(super) fn send_back(&mut self, now: Now, back: SendBack, shunned: Option<&str>) {
        let Some(stored) = self.lanes.get_mut(&back.lane).and_then(|lane| lane.window.returning(back.sequence)) else {
            return;
        };
        // A copy gets a checksum of its own, which would vouch for a damaged body.
        let parsed = if back.is_copy { Record::parse(&stored) } else { Record::parse_unchecked(&stored) };
        let Ok((record, _)) = parsed else { return self.deliver_again(now, back.lane, back.sequence) };
        if !back.is_copy {
            let request = self.reference_request(back, &record);
            self.ask_about(now, back.lane, Server::Master, request, Duration::ZERO, Purpose::SendBack(back));
        } else if let Some(master) = self.copy_destination(back.lane, shunned) {
            let request = self.copy_request(back, &master.name, &record, stored.slice_ref(record.body));
            let deadline = now.monotonic + DURABILITY_WAIT + self.config.client.request_timeout;
            self.ask_by(now, &master.address, request, deadline, Purpose::SendBack(back));
        } else {
            self.fail_unroutable(self.config.retry_topic().into(), Purpose::SendBack(back));
        }
    }

    pub(super) fn handle_send_back(&mut self, now: Now, back: SendBack, answer: &Answer) {
        let Some(lane) = self.lanes.get_mut(&back.lane) else { return };
        let (verb, also_stored, is_failing) = if back.is_copy {
            ("copy", &STORED[..], &mut self.send_backs.are_copies_failing)
        } else {
            ("send back", &[][..], &mut self.send_backs.are_failing)
        };
        let result = answer.read(format_args!("{verb} a message of {}", lane.source.shown), also_stored, |_| Ok(()));
        let was_failing = mem::replace(is_failing, result.is_err());
        match result {
            Ok(()) => {
                lane.window.finish(back.sequence);
                self.stats.dead_lettered += u64::from(back.is_final);
                self.expect_retry_queue(now, &answer.broker);
            }
            Err(error) => {
                self.report_failure(error, was_failing);
                if back.is_copy {
                    self.deliver_again(now, back.lane, back.sequence);
                } else {
                    self.send_back(now, SendBack { is_copy: true, ..back }, Some(&answer.broker));
                }
            }
        }
        self.drive(now, back.lane);
    }

    fn reference_request(&self, back: SendBack, record: &Record<'_>) -> Request {
        let header = SendBackRequest {
            group: &self.group,
            log_offset: record.log_offset,
            delay_level: if back.is_final { DEAD_LETTER_LEVEL } else { self.delay_level(record) },
            max_reconsume_times: Some(self.config.retry_limit().try_into().unwrap_or(i32::MAX)),
            unique_key: record.properties.get(property::UNIQUE_KEY),
            topic: Some(record.topic),
            unit_mode: Some(false),
            broker_name: Some(&self.lanes[&back.lane].source.on_wire.broker),
        };
        Request::new(RequestCode::CONSUMER_SEND_MSG_BACK, &header)
    }

    fn copy_request(&self, back: SendBack, broker: &str, record: &Record<'_>, body: Bytes) -> Request {
        let mut properties: PropertiesBuf =
            record.properties_for_retry().iter().filter(|(name, _)| !DIRECTIONS.contains(name)).collect();
        if !back.is_final {
            properties.push(property::DELAY, itoa::Buffer::new().format(self.delay_level(record)));
        }
        let header = SendRequest {
            // Access control goes by this name.
            producer_group: &self.group,
            topic: &self.config.retry_topic(),
            template_topic: Some(name::TEMPLATE_TOPIC),
            template_queue_count: 1,
            queue_id: -1,
            sys_flag: SysFlag(record.sys_flag.0 & (SysFlag::COMPRESSED | SysFlag::CODEC).0),
            born_ms: record.born_ms,
            flag: record.flag,
            properties: Some(properties.as_str()),
            reconsume_times: Some(record.reconsume_times.max(0).saturating_add(1)),
            // At the true limit, Apache 4.x would make a dead letter of it and 5.x would not.
            max_reconsume_times: Some(if back.is_final { 0 } else { i32::MAX }),
            broker_name: Some(broker),
            ..SendRequest::default()
        };
        Request::new(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header)).with_body(body)
    }

    /// The masters take turns. A consumer that reads no retry topic has only dead letters, for its topic's brokers.
    fn copy_destination(&mut self, lane: LaneId, shunned: Option<&str>) -> Option<WritableMaster> {
        let retry_topic = self.config.retry_topic();
        let topic = self.topics.iter().find(|topic| *topic.name == retry_topic);
        let route = topic.unwrap_or(&self.topics[self.lanes[&lane].topic]).route.as_ref()?;
        let (last_resort, others): (Vec<_>, Vec<_>) =
            writable_masters(route).partition(|master| Some(&*master.address) == shunned);
        let masters = if others.is_empty() { last_resort } else { others };
        self.send_backs.copy_count = self.send_backs.copy_count.wrapping_add(1);
        Some(masters[self.send_backs.copy_count.checked_rem(masters.len())?].clone())
    }

    fn delay_level(&self, record: &Record<'_>) -> i32 {
        i32::from(self.config.first_retry_level).saturating_add(record.reconsume_times.max(0))
    }
}
