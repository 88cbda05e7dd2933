//! Giving a failed message back, for the group's retry topic or its dead-letter topic.
//!
//! The broker that holds the message is asked to copy it. If it will not, the consumer sends a copy of its own to any
//! broker of the retry topic, so that a broker that is read-only or has lost its master holds no queue up.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bytes::Bytes;

use super::context::Context;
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
const STORAGE_PROPERTIES: [&str; 8] = [
    property::WAIT,
    property::TRANSACTIONAL,
    property::DELAY,
    property::TIMER_DELAY_SECONDS,
    property::TIMER_DELAY_MS,
    property::TIMER_DELIVER_MS,
    "INNER_NUM",
    "INNER_BASE",
];

/// Sends failed messages back.
#[derive(Debug, Default)]
pub(super) struct SendBacks {
    are_failing: bool,
    are_copies_failing: bool,
    copy_count: usize,
}

/// The record is damaged, so no request was made.
#[derive(Debug)]
pub(super) struct Damaged;

impl SendBacks {
    /// Starts one attempt. A copy goes to the address `refused_by` only if no other broker takes sends.
    pub(super) fn send(
        &mut self,
        context: &mut Context,
        topics: &Topics,
        back: &SendBack,
        refused_by: Option<&str>,
    ) -> Result<(), Damaged> {
        // A copy gets a checksum of its own, which would make a damaged body look sound.
        let parsed = if back.is_copy { Record::parse(&back.record) } else { Record::parse_unchecked(&back.record) };
        let (record, _) = parsed.map_err(|_| Damaged)?;
        let purpose = Purpose::SendBack(back.clone());
        if !back.is_copy {
            let name = back.source.on_wire.broker.clone();
            let master = Destination::Broker { topic: back.topic, name, server: Server::Master };
            context.send(master, reference_request(context, back, &record), purpose);
            return Ok(());
        }
        let retry_topic = context.config.retry_topic();
        match self.copy_destination(topics, &retry_topic, back, refused_by) {
            Some(master) => {
                let request = copy_request(context, back, &master.name, &record, back.record.slice_ref(record.body));
                context.send_with_wait(Destination::Address(master.address.into()), request, DURABILITY_WAIT, purpose);
            }
            None => context.fail_unroutable(retry_topic.into(), purpose),
        }
        Ok(())
    }

    /// Returns whether the broker has stored the message.
    pub(super) fn handle_answer(&mut self, context: &mut Context, back: &SendBack, answer: &Answer) -> bool {
        let (verb, also_stored, is_failing) = if back.is_copy {
            ("copy", &STORED[..], &mut self.are_copies_failing)
        } else {
            ("send back", &[][..], &mut self.are_failing)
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

/// Asks the broker to copy the record that it has stored.
fn reference_request(context: &Context, back: &SendBack, record: &Record<'_>) -> Request {
    let header = SendBackRequest {
        group: &context.group,
        log_offset: record.log_offset,
        delay_level: if back.is_dead_letter { DEAD_LETTER_LEVEL } else { delay_level(context, record) },
        max_reconsume_times: Some(context.config.retry_limit().try_into().unwrap_or(i32::MAX)),
        unique_key: record.properties.get(property::UNIQUE_KEY),
        topic: Some(record.topic),
        unit_mode: Some(false),
        broker_name: Some(&back.source.on_wire.broker),
    };
    Request::new(RequestCode::CONSUMER_SEND_MSG_BACK, &header)
}

fn copy_request(context: &Context, back: &SendBack, broker: &str, record: &Record<'_>, body: Bytes) -> Request {
    let mut properties: PropertiesBuf =
        record.properties_for_retry().iter().filter(|(name, _)| !STORAGE_PROPERTIES.contains(name)).collect();
    if !back.is_dead_letter {
        properties.push(property::DELAY, itoa::Buffer::new().format(delay_level(context, record)));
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
        max_reconsume_times: Some(if back.is_dead_letter { 0 } else { i32::MAX }),
        broker_name: Some(broker),
        ..SendRequest::default()
    };
    Request::new(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header)).with_body(body)
}

fn delay_level(context: &Context, record: &Record<'_>) -> i32 {
    i32::from(context.config.first_retry_level).saturating_add(record.reconsume_times.max(0))
}
