//! The requests that add messages.

use super::{Handled, Input, Served};
use crate::broker::produce::{EndTransaction, FailedMessage, NewMessage};
use crate::message::Properties;
use crate::wire::commands::{EndTransactionRequest, RecallRequest, SendBackRequest, SendRequest};
use crate::wire::{FieldError, Frame};

/// Before this version a client's limit on retries meant nothing. So the C++ client, which announces 63, follows the
/// limit of its group.
const FIRST_VERSION_WITH_RETRY_LIMIT: i32 = 121;

pub(crate) fn send(input: Input<'_>) -> Handled {
    input.parts.produce().send(input.caller, &message_of(input.frame)?)?;
    Ok(Served::ByOperation)
}

pub(crate) fn reply(input: Input<'_>) -> Handled {
    input.parts.produce().reply(input.caller, &message_of(input.frame)?)?;
    Ok(Served::ByOperation)
}

pub(crate) fn recall(input: Input<'_>) -> Handled {
    let RecallRequest { topic, handle, .. } = input.frame.fields.parse()?;
    input.parts.produce().recall(input.caller, topic, handle)?;
    Ok(Served::ByOperation)
}

pub(crate) fn send_back(input: Input<'_>) -> Handled {
    let header: SendBackRequest<'_> = input.frame.fields.parse()?;
    let failed = FailedMessage {
        group: header.group,
        log_offset: header.log_offset,
        message_id: header.unique_key.and_then(|id| id.parse().ok()),
        delay_level: header.delay_level,
        max_retries: retry_limit(input.frame, header.max_reconsume_times),
    };
    input.parts.produce().send_back(input.caller, &failed)?;
    Ok(Served::ByOperation)
}

pub(crate) fn end_transaction(input: Input<'_>) -> Handled {
    let header: EndTransactionRequest<'_> = input.frame.fields.parse()?;
    let end = EndTransaction {
        producer_group: header.producer_group,
        message_id: header.unique_key.and_then(|id| id.parse().ok()),
        queue_offset: header.queue_offset,
        log_offset: header.log_offset,
        state: header.decision,
        may_repeat: false,
    };
    input.parts.produce().end_transaction(input.caller, &end)?;
    Ok(Served::ByOperation)
}

fn message_of(frame: &Frame) -> Result<NewMessage<'_>, FieldError> {
    let header: SendRequest<'_> = frame.fields.parse()?;
    Ok(NewMessage {
        topic: header.topic,
        body: &frame.body,
        properties: Properties::new(header.properties.unwrap_or_default()),
        producer_group: header.producer_group,
        queue_id: header.queue_id,
        flag: header.flag,
        sys_flag: header.sys_flag,
        born_ms: Some(header.born_ms),
        template_topic: header.template_topic,
        template_queue_count: header.template_queue_count,
        reconsume_times: header.reconsume_times.unwrap_or(0),
        max_retries: retry_limit(frame, header.max_reconsume_times),
        is_batch: header.batch == Some(true),
    })
}

fn retry_limit(frame: &Frame, asked: Option<i32>) -> Option<i32> {
    asked.filter(|_| frame.head.version >= FIRST_VERSION_WITH_RETRY_LIMIT)
}
