//! Giving a failed message back, for the group's retry topic or its dead-letter topic.
//!
//! The broker that holds the message is asked to copy it. If it will not, the consumer sends a copy of its own to any
//! broker of the retry topic, so that a broker that is read-only or has lost its master holds no queue up.
//!
//! The broker's own copy takes no new property. So the consumer's copy is tried first for a dead letter with a reason,
//! and for a retry with a timer.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::config::ConsumerConfig;
use super::context::Context;
use super::message::DEAD_LETTER_REASON;
use super::request::{Answer, Destination, Purpose, SendBack, Server};
use super::topics::{Topics, WritableMaster, writable_masters};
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
/// The properties that told the broker how to store the original. It would apply them to a copy too.
const STORAGE_PROPERTIES: [&str; 11] = [
    property::POP_HANDLE,
    property::WAIT,
    property::TRANSACTIONAL,
    property::DELAY,
    property::TIMER_DELAY_SECONDS,
    property::TIMER_DELAY_MS,
    property::TIMER_DELIVER_MS,
    property::TIMER_OUT_MS,
    "TIMER_ROLL_TIMES",
    "INNER_NUM",
    "INNER_BASE",
];

/// The delay levels of a broker with default settings, in seconds.
const LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1_200, 1_800, 3_600, 7_200];
const MAX_REASON_BYTES: usize = 1_024;

/// A way to have a failed message stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// Its broker copies the stored record.
    Reference,
    /// The consumer sends a copy to its broker.
    Copy,
    /// The consumer sends a copy to any broker of the retry topic.
    CopyElsewhere,
}

/// Sends failed messages back.
#[derive(Debug, Default)]
pub(super) struct SendBacks {
    are_failing: bool,
    are_copies_failing: bool,
    copy_count: usize,
}

/// No request was made, because every way has been tried or the record is damaged.
#[derive(Debug)]
pub(super) struct NoWayLeft;

impl SendBacks {
    /// Starts the next attempt. A copy goes to the address `refused_by` again only if no other broker takes sends.
    pub(super) fn send(
        &mut self,
        context: &mut Context,
        topics: &Topics,
        back: &SendBack,
        refused_by: Option<&str>,
    ) -> Result<(), NoWayLeft> {
        let way = next_way(back).ok_or(NoWayLeft)?;
        // A copy gets a checksum of its own, which would make a damaged body look sound.
        let parse = if way == Way::Reference { Record::parse_unchecked } else { Record::parse };
        let (record, _) = parse(&back.record).map_err(|_| NoWayLeft)?;
        let purpose = Purpose::SendBack(Box::new(back.clone()));
        let broker = &back.source.on_wire.broker;
        let own_master = Destination::Broker { topic: back.topic, name: broker.clone(), server: Server::Master };
        let retry_topic = context.config.retry_topic();
        match way {
            Way::Reference => context.send(own_master, reference_request(context, back, &record), purpose),
            Way::Copy => {
                let request = copy_request(context, back, way, broker, &record);
                context.send_with_wait(own_master, request, DURABILITY_WAIT, purpose);
            }
            Way::CopyElsewhere => match self.copy_destination(topics, &retry_topic, back, refused_by) {
                Some(WritableMaster { name, address, .. }) => {
                    let request = copy_request(context, back, way, &name, &record);
                    context.send_with_wait(Destination::Address(address.into()), request, DURABILITY_WAIT, purpose);
                }
                None => context.fail_unroutable(retry_topic.into(), purpose),
            },
        }
        Ok(())
    }

    /// Returns whether the broker has stored the message.
    pub(super) fn handle_answer(&mut self, context: &mut Context, back: &SendBack, answer: &Answer) -> bool {
        let (verb, also_stored, is_failing) = if next_way(back) == Some(Way::Reference) {
            ("send back", &[][..], &mut self.are_failing)
        } else {
            ("copy", &STORED[..], &mut self.are_copies_failing)
        };
        let result = answer.read(format_args!("{verb} a message of {}", back.source.shown), also_stored, |_| Ok(()));
        let is_stored = result.is_ok();
        let was_failing = mem::replace(is_failing, !is_stored);
        match result {
            Ok(()) => context.stats.dead_lettered += u64::from(back.is_dead_letter),
            Err(error) => context.report_failure(error, was_failing),
        }
        is_stored
    }

    /// The masters take turns. A consumer that reads no retry topic has only dead letters, for its topic's brokers.
    fn copy_destination(
        &mut self,
        topics: &Topics,
        retry_topic: &str,
        back: &SendBack,
        refused_by: Option<&str>,
    ) -> Option<WritableMaster> {
        let topic = topics.iter().find(|topic| *topic.subscribed.name == *retry_topic).unwrap_or(&topics[back.topic]);
        let (last_resort, others): (Vec<_>, Vec<_>) =
            writable_masters(topic.route()?).partition(|master| Some(&*master.address) == refused_by);
        let masters = if others.is_empty() { last_resort } else { others };
        self.copy_count = self.copy_count.wrapping_add(1);
        Some(masters[self.copy_count.checked_rem(masters.len())?].clone())
    }
}

/// `reason` as the value of a property: one line of bounded length. `None` if it is blank.
pub(super) fn reason_property(reason: &str) -> Option<String> {
    let fitting = reason.char_indices().take_while(|&(at, letter)| at + letter.len_utf8() <= MAX_REASON_BYTES);
    let line: String = fitting.map(|(_, letter)| if letter.is_control() { ' ' } else { letter }).collect();
    Some(line.trim()).filter(|line| !line.is_empty()).map(String::from)
}

/// How long a popped message stays invisible before its retry: as long as a default broker delays a pulled one.
pub(super) fn retry_delay(config: &ConsumerConfig, back: &SendBack) -> Duration {
    let level = usize::from(config.first_retry_level).saturating_add(back.retries as usize);
    back.delay.unwrap_or(Duration::from_secs(LEVEL_SECONDS[level.clamp(1, LEVEL_SECONDS.len()) - 1]))
}

fn next_way(back: &SendBack) -> Option<Way> {
    let (record, _) = Record::parse_unchecked(&back.record).ok()?;
    let ways: &[_] = if back.is_dead_letter {
        // A redriven message must not keep the reason of its last time.
        let changes_reason = back.reason.is_some() || record.properties.get(DEAD_LETTER_REASON).is_some();
        // Apache's own copy of a popped retry would name `%RETRY%group_topic` as the original topic.
        if changes_reason || (back.is_popped() && back.retries > 0) {
            &[Way::Copy, Way::CopyElsewhere, Way::Reference]
        } else {
            &[Way::Reference, Way::CopyElsewhere]
        }
    } else if back.delay.is_some() && !back.is_from_apache_4 {
        &[Way::Copy, Way::Reference, Way::CopyElsewhere]
    } else {
        &[Way::Reference, Way::CopyElsewhere]
    };
    // The broker could copy only the whole of a packed batch.
    let is_packed = record.sys_flag.contains(SysFlag::OF_BATCH);
    ways.iter().copied().filter(|&way| way != Way::Reference || !is_packed).nth(back.attempts)
}

/// Asks the broker to copy the record that it has stored.
fn reference_request(context: &Context, back: &SendBack, record: &Record<'_>) -> Request {
    let header = SendBackRequest {
        group: &context.group,
        log_offset: record.log_offset,
        delay_level: if back.is_dead_letter { DEAD_LETTER_LEVEL } else { delay_level(context, back, record) },
        max_reconsume_times: match back.limit {
            Some(limit) => Some(limit.try_into().unwrap_or(i32::MAX)),
            // Apache 4.9.0 fails a request that names no limit.
            None => back.is_dead_letter.then_some(0),
        },
        unique_key: record.properties.get(property::UNIQUE_KEY),
        topic: Some(record.topic),
        unit_mode: Some(false),
        broker_name: Some(&back.source.on_wire.broker),
    };
    Request::new(RequestCode::CONSUMER_SEND_MSG_BACK, &header)
}

fn copy_request(context: &Context, back: &SendBack, way: Way, broker: &str, record: &Record<'_>) -> Request {
    let is_kept = |name: &&str| !STORAGE_PROPERTIES.contains(name) && *name != DEAD_LETTER_REASON;
    let mut properties: PropertiesBuf =
        record.properties_for_retry().iter().filter(|(name, _)| is_kept(name)).collect();
    let mut digits = itoa::Buffer::new();
    if back.is_dead_letter {
        properties.extend(back.reason.as_deref().map(|reason| (DEAD_LETTER_REASON, reason)));
    } else if let Some(delay) = back.delay.filter(|_| way == Way::Copy) {
        // The broker adds its clock to the delay, and would deliver at once if that overflowed.
        properties.push(property::TIMER_DELAY_MS, digits.format(delay.as_millis().min(1 << 62)));
    } else {
        // Another broker may be one without timers.
        properties.push(property::DELAY, digits.format(delay_level(context, back, record)));
    }
    let header = SendRequest {
        // Access control goes by this name.
        producer_group: &context.group,
        topic: &context.config.retry_topic(),
        template_topic: Some(name::TEMPLATE_TOPIC),
        template_queue_count: 1,
        queue_id: -1,
        sys_flag: SysFlag(record.sys_flag.0 & (SysFlag::COMPRESSED | SysFlag::CODEC).0),
        born_ms: record.born_ms,
        flag: record.flag,
        properties: Some(properties.as_str()),
        reconsume_times: Some(record.reconsume_times.max(0).saturating_add(1)),
        // At the true limit, Apache 4.x would make a dead letter of it and 5.x would not.
        max_reconsume_times: if back.is_dead_letter { Some(0) } else { back.limit.map(|_| i32::MAX) },
        broker_name: Some(broker),
        ..SendRequest::default()
    };
    Request::new(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header)).with_body(back.record.slice_ref(record.body))
}

/// A chosen delay gets the first level that is no shorter, or else the last.
fn delay_level(context: &Context, back: &SendBack, record: &Record<'_>) -> i32 {
    let Some(delay) = back.delay else {
        return i32::from(context.config.first_retry_level).saturating_add(record.reconsume_times.max(0));
    };
    let shorter = LEVEL_SECONDS.partition_point(|&seconds| Duration::from_secs(seconds) < delay);
    (shorter + 1).min(LEVEL_SECONDS.len()) as i32
}
