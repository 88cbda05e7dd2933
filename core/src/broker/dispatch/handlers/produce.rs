//! The requests that add messages.

use super::{Call, Handled, Served};
use crate::broker::produce::{EndTransaction, FailedMessage, NewMessage};
use crate::message::Properties;
use crate::wire::commands::{EndTransactionRequest, SendBackRequest, SendRequest};
use crate::wire::{FieldError, Frame};

/// Before this version a client's limit on retries meant nothing. So the C++ client, which announces 63, follows the
/// limit of its group.
const FIRST_VERSION_WITH_RETRY_LIMIT: i32 = 121;

pub(crate) fn send(call: Call<'_>) -> Handled {
    call.parts.produce().send(call.caller, &message_of(call.frame)?)?;
    Ok(Served::ByOperation)
}

pub(crate) fn reply(call: Call<'_>) -> Handled {
    call.parts.produce().reply(call.caller, &message_of(call.frame)?)?;
    Ok(Served::ByOperation)
}

pub(crate) fn send_back(call: Call<'_>) -> Handled {
    let header: SendBackRequest<'_> = call.frame.fields.parse()?;
    let failed = FailedMessage {
        group: header.group,
        log_offset: header.log_offset,
        message_id: header.unique_key.and_then(|id| id.parse().ok()),
        delay_level: header.delay_level,
        max_retries: retry_limit(call.frame, header.max_reconsume_times),
    };
    call.parts.produce().send_back(call.caller, &failed)?;
    Ok(Served::ByOperation)
}

pub(crate) fn end_transaction(call: Call<'_>) -> Handled {
    let header: EndTransactionRequest<'_> = call.frame.fields.parse()?;
    let end = EndTransaction {
        producer_group: header.producer_group,
        message_id: header.unique_key.and_then(|id| id.parse().ok()),
        queue_offset: header.queue_offset,
        log_offset: header.log_offset,
        state: header.decision,
    };
    call.parts.produce().end_transaction(call.caller, &end)?;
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
