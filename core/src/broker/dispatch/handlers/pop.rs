//! The requests of POP consumers.

use core::time::Duration;

use super::{Handled, Input, Served};
use crate::broker::common::Refusal;
use crate::broker::consume::{Deliveries, InvisibleTimeChange, PopQuery, PopTarget};
use crate::wire::ResponseCode;
use crate::wire::commands::{
    AckRequest, BatchAck, BatchAcks, ChangeInvisibleTimeRequest, NotificationRequest, PopHandle, PopRequest,
};

/// The most messages that one request may acknowledge.
const MAX_BATCH_ACKS: usize = 65_536;

pub(crate) fn pop(input: Input<'_>) -> Handled {
    let header: PopRequest<'_> = input.frame.fields.parse()?;
    let PopRequest { group, topic, queue_id, orderly, wait_ms, .. } = header;
    let query = PopQuery {
        target: target(group, topic, queue_id, orderly, wait_ms),
        max_count: header.max_count.try_into().unwrap_or(0),
        invisible_time: duration(header.invisible_ms),
        starts_at_end: header.init_mode != 0,
        expression_type: header.expression_type.unwrap_or_default(),
        expression: header.expression.unwrap_or_default(),
        attempt_id: header.attempt_id,
    };
    input.parts.consume().pop(input.caller, &query)?;
    Ok(Served::ByOperation)
}

pub(crate) fn notify(input: Input<'_>) -> Handled {
    let NotificationRequest { group, topic, queue_id, orderly, wait_ms, .. } = input.frame.fields.parse()?;
    input.parts.consume().notify(input.caller, target(group, topic, queue_id, orderly, wait_ms))?;
    Ok(Served::ByOperation)
}

pub(crate) fn acknowledge(input: Input<'_>) -> Handled {
    let (deliveries, offset) = delivery(input.frame.fields.parse()?, &input.parts.env.config.name)?;
    input.parts.consume().acknowledge_one(input.caller, deliveries, offset)?;
    Ok(Served::DONE)
}

pub(crate) fn acknowledge_batch(input: Input<'_>) -> Handled {
    let BatchAcks { broker, acks } = input.body()?;
    if acks.is_empty() {
        return Err(Refusal::new(ResponseCode::NO_MESSAGE, "the batch acknowledges nothing"));
    }
    if acks.iter().flat_map(BatchAck::offsets).nth(MAX_BATCH_ACKS).is_some() {
        return Err(Refusal::illegal(format_args!("a batch acknowledges at most {MAX_BATCH_ACKS} messages")));
    }
    let is_own = broker.is_none_or(|broker| broker == input.parts.env.config.name);
    for ack in &acks {
        let deliveries = Deliveries {
            group: &ack.group,
            topic: &ack.topic,
            queue_id: ack.queue_id,
            pop_ms: (is_own && matches!(&*ack.retry, "0" | "")).then_some(ack.pop_ms),
            is_orderly: ack.revive_queue_id == PopHandle::ORDERLY,
        };
        // As on Apache, an entry for a queue that is gone does not fail the others. The row has checked the rights.
        drop(input.parts.consume().acknowledge(input.caller, deliveries, ack.offsets()));
    }
    Ok(Served::DONE)
}

pub(crate) fn change_invisible_time(input: Input<'_>) -> Handled {
    let (deliveries, offset) = delivery(input.frame.fields.parse()?, &input.parts.env.config.name)?;
    let ChangeInvisibleTimeRequest { invisible_ms, suspend } = input.frame.fields.parse()?;
    let change =
        InvisibleTimeChange { offset, invisible_time: duration(invisible_ms), is_counted: suspend != Some(true) };
    input.parts.consume().change_invisible_time(input.caller, deliveries, change)?;
    Ok(Served::ByOperation)
}

/// `bornTime` is left out, since only the client's clock can judge it.
fn target<'a>(group: &'a str, topic: &'a str, queue_id: i32, orderly: Option<bool>, wait_ms: i64) -> PopTarget<'a> {
    let (queue_id, is_orderly) = (queue_id.try_into().ok(), orderly == Some(true));
    PopTarget { group, topic, queue_id, is_orderly, wait: duration(wait_ms) }
}

/// The delivery that a request to the broker `broker_name` names, with its offset.
fn delivery<'a>(header: AckRequest<'a>, broker_name: &str) -> Result<(Deliveries<'a>, u64), Refusal> {
    let AckRequest { group, topic, queue_id, offset, handle, .. } = header;
    let handle = PopHandle::parse(handle)
        .ok_or_else(|| Refusal::error("extraInfo is not a handle: that has eight fields, which spaces divide"))?;
    let queue_id = queue_id.try_into().map_err(|_| Refusal::illegal("queueId is negative"))?;
    let offset = offset.try_into().map_err(|_| Refusal::new(ResponseCode::NO_MESSAGE, "offset is negative"))?;
    let is_own = (handle.broker, handle.retry, handle.queue_id, handle.offset) == (broker_name, 0, queue_id, offset);
    let is_orderly = handle.revive_queue_id == PopHandle::ORDERLY;
    Ok((Deliveries { group, topic, queue_id, pop_ms: is_own.then_some(handle.pop_ms), is_orderly }, offset))
}

fn duration(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}
