//! Storing a copy of a dead letter: for its group to consume, or at the end of its own queue.

use alloc::format;
use alloc::string::{String, ToString};

use bytes::Bytes;

use super::letter::died_ms;
use crate::admin::plan::{Answer, Peer};
use crate::admin::{AdminError, AdminErrorKind, Plan};
use crate::message::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX, TEMPLATE_TOPIC, TOOLS_GROUP};
use crate::message::{OffsetId, PropertiesBuf, Record, property};
use crate::remoting::Request;
use crate::wire::commands::{SendRequest, SendResponse, ViewMessageRequest};
use crate::wire::{RequestCode, ResponseCode, ShortKeys, SysFlag};

/// How often a copy is offered to a broker that is busy. Apache says so after a send has waited for 200 ms.
const MAX_ATTEMPTS: u32 = 5;

/// The properties of RocketMQ's own that say what a message is. The others belong to one delivery, and would delay the
/// copy or make it part of a transaction.
const LASTING_PROPERTIES: [&str; 9] = [
    property::TAGS,
    property::KEYS,
    property::UNIQUE_KEY,
    property::NAMESPACE,
    property::RETRY_TOPIC,
    property::ORIGIN_MESSAGE_ID,
    property::CORRELATION_ID,
    property::REPLY_TO_CLIENT,
    property::TTL,
];

/// Sends a dead letter to the retry topic of `group`, which no other group reads. Consumers show it under its original
/// topic, with no retries. Gives the place of the copy in the broker's log.
pub(super) fn redrive(broker: &Peer, group: &str, letter: &Record<'_>) -> Plan<u64> {
    let topic = retry_topic(group);
    let properties = lasting_properties(letter);
    store(broker, &Record { topic: &topic, queue_id: 0, reconsume_times: 0, properties: properties.view(), ..*letter })
}

/// Stores a dead letter again at the end of its queue.
pub(super) fn move_to_end(broker: &Peer, letter: &Record<'_>) -> Plan<u64> {
    let mut properties = lasting_properties(letter);
    if let Some(reason) = PropertiesBuf::from(letter.properties).view().get(property::DEAD_LETTER_REASON) {
        properties.push(property::DEAD_LETTER_REASON, reason);
    }
    properties.push(property::DEAD_LETTER_TIME, &died_ms(letter).to_string());
    store(broker, &Record { properties: properties.view(), ..*letter })
}

/// Fails if the copy that [`redrive`] stored at `log_offset` has become a dead letter at once. The answer to a send does
/// not tell.
pub(super) fn check_is_redriven(broker: &Peer, group: &str, log_offset: u64) -> Plan<()> {
    let header = ViewMessageRequest { log_offset, topic: Some(&retry_topic(group)) };
    broker.ask(Request::new(RequestCode::VIEW_MESSAGE_BY_ID, &header)).try_map(|answer| {
        let (copy, _) = Record::parse_unchecked(&answer.frame()?.body).map_err(|error| answer.malformed(error))?;
        if copy.topic.starts_with(DEAD_LETTER_PREFIX) {
            let message = format!(
                "{} stored a redriven message as another dead letter, as Apache 5.x does while an orderly consumer of \
                 the group holds a queue; stop those consumers, redrive, and start them again",
                answer.peer
            );
            return Err(AdminError::new(AdminErrorKind::Refused, message));
        }
        Ok(())
    })
}

fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

/// It leaves out the reason and the time, which would be wrong for a message that becomes a dead letter again.
fn lasting_properties(letter: &Record<'_>) -> PropertiesBuf {
    let is_lasting = |name: &str| LASTING_PROPERTIES.contains(&name) || property::is_application_property(name);
    PropertiesBuf::from(letter.properties).iter().filter(|&(name, _)| is_lasting(name)).collect()
}

/// The body goes as it is stored, compressed or not.
fn store(broker: &Peer, copy: &Record<'_>) -> Plan<u64> {
    let broker_name = broker.name();
    let header = SendRequest {
        producer_group: TOOLS_GROUP,
        topic: copy.topic,
        template_topic: Some(TEMPLATE_TOPIC),
        template_queue_count: 1,
        queue_id: copy.queue_id.cast_signed(),
        sys_flag: SysFlag(copy.sys_flag.0 & (SysFlag::COMPRESSED | SysFlag::CODEC).0),
        born_ms: copy.born_ms,
        flag: copy.flag,
        properties: Some(&copy.properties.to_text()),
        reconsume_times: Some(copy.reconsume_times),
        // Otherwise the group's limit holds, and a limit of 0 would make the copy a dead letter.
        max_reconsume_times: Some(i32::MAX),
        broker_name: Some(&broker_name),
        ..SendRequest::default()
    };
    let request = Request::new(RequestCode::SEND_MESSAGE_V2, &ShortKeys(header));
    send(broker.clone(), request.with_body(Bytes::copy_from_slice(copy.body)), 1)
}

fn send(broker: Peer, request: Request, attempt: u32) -> Plan<u64> {
    broker.ask(request.clone()).then(move |answer| match answer.code() {
        Some(ResponseCode::SYSTEM_BUSY) if attempt < MAX_ATTEMPTS => Ok(send(broker, request, attempt + 1)),
        _ => stored_at(&answer).map(Plan::done),
    })
}

fn stored_at(answer: &Answer) -> Result<u64, AdminError> {
    let frame = match answer.code() {
        // The copy is stored, though not yet synced or replicated.
        Some(
            ResponseCode::FLUSH_DISK_TIMEOUT | ResponseCode::SLAVE_NOT_AVAILABLE | ResponseCode::FLUSH_SLAVE_TIMEOUT,
        ) => answer.response()?,
        _ => answer.frame()?,
    };
    let SendResponse { offset_ids, .. } = frame.fields.parse().map_err(|error| answer.malformed(error))?;
    Ok(offset_ids.parse::<OffsetId>().map_err(|error| answer.malformed(error))?.log_offset)
}
