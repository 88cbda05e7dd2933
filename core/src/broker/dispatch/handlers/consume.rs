//! The requests of consumers.

use core::time::Duration;

use super::{Handled, Input, Served};
use crate::broker::clients::{GroupKind, Program};
use crate::broker::consume::{FilterSource, KeySearch, PullQuery};
use crate::broker::work::Answer;
use crate::storage::QueueName;
use crate::wire::commands::{
    CheckSubscription, CommitOffsetRequest, LockResponse, MemberList, MembersRequest, PullFlags, PullRequest,
    QueryMessageRequest, QueryOffsetRequest, QueueRequest, SearchOffsetRequest, UnregisterClientRequest,
    ViewMessageRequest,
};

/// How many messages a search by unique key returns, whatever it asks for.
const UNIQUE_KEY_MATCHES: usize = 32;

pub(crate) fn pull(input: Input<'_>) -> Handled {
    let header: PullRequest<'_> = input.frame.fields.parse()?;
    let has = |flag| header.flags.contains(flag);
    let filter = if has(PullFlags::EXPRESSION) {
        let expression_type = header.expression_type.unwrap_or_default();
        FilterSource::Given { expression_type, expression: header.expression.unwrap_or_default() }
    } else {
        FilterSource::Subscribed { version: header.subscription_version }
    };
    let query = PullQuery {
        group: header.group,
        topic: header.topic,
        queue_id: header.queue_id,
        offset: header.queue_offset.try_into().ok(),
        max_count: header.max_count.try_into().unwrap_or(0),
        max_bytes: header.max_bytes.filter(|&asked| asked > 0).map_or(u32::MAX, i32::cast_unsigned),
        filter,
        wait: has(PullFlags::WAIT).then(|| Duration::from_millis(header.wait_ms.try_into().unwrap_or(0))),
        commit: header.commit_offset.try_into().ok().filter(|_| has(PullFlags::COMMIT)),
    };
    input.parts.consume().pull(input.caller, &query)?;
    Ok(Served::ByOperation)
}

pub(crate) fn check_subscription(input: Input<'_>) -> Handled {
    let CheckSubscription { group, subscription, .. } = input.body()?;
    input.parts.consume().check_subscription(input.caller, &group, &subscription)?;
    Ok(Served::DONE)
}

pub(crate) fn heartbeat(input: Input<'_>) -> Handled {
    let heartbeat = input.body()?;
    let program = Program { language: input.frame.head.language, version: input.frame.head.version };
    input.parts.consume().heartbeat(input.caller, program, heartbeat)?;
    Ok(Served::ByOperation)
}

pub(crate) fn unregister(input: Input<'_>) -> Handled {
    let UnregisterClientRequest { producer_group, consumer_group, .. } = input.frame.fields.parse()?;
    for (kind, group) in [(GroupKind::Producer, producer_group), (GroupKind::Consumer, consumer_group)] {
        if let Some(group) = group {
            input.parts.consume().leave(kind, group, input.caller.connection());
        }
    }
    Ok(Served::DONE)
}

pub(crate) fn list_members(input: Input<'_>) -> Handled {
    let MembersRequest { group } = input.frame.fields.parse()?;
    Ok(Served::json(&MemberList { client_ids: input.parts.consume().member_ids(input.caller, group)? }))
}

pub(crate) fn query_assignments(input: Input<'_>) -> Handled {
    let request = input.body()?;
    input.parts.consume().query_assignments(input.caller, request)?;
    Ok(Served::ByOperation)
}

pub(crate) fn lock(input: Input<'_>) -> Handled {
    let request = input.body()?;
    Ok(Served::json(&LockResponse { queues: input.parts.consume().lock(input.caller, request)? }))
}

pub(crate) fn unlock(input: Input<'_>) -> Handled {
    let request = input.body()?;
    input.parts.consume().unlock(input.caller, request)?;
    Ok(Served::DONE)
}

pub(crate) fn query_offset(input: Input<'_>) -> Handled {
    let QueryOffsetRequest { group, topic, queue_id, zero_if_missing, .. } = input.frame.fields.parse()?;
    let may_assume_zero = zero_if_missing != Some(false);
    input.parts.consume().query_offset(input.caller, group, QueueName::new(topic, queue_id), may_assume_zero)?;
    Ok(Served::ByOperation)
}

pub(crate) fn commit(input: Input<'_>) -> Handled {
    let CommitOffsetRequest { group, topic, queue_id, offset, .. } = input.frame.fields.parse()?;
    input.parts.consume().commit(input.caller, group, topic, queue_id, offset)?;
    Ok(Served::DONE)
}

pub(crate) fn min_offset(input: Input<'_>) -> Handled {
    let QueueRequest { topic, queue_id, .. } = input.frame.fields.parse()?;
    Ok(Served::Now(Answer::Offset(input.parts.consume().bounds(input.caller, topic, queue_id)?.min)))
}

pub(crate) fn max_offset(input: Input<'_>) -> Handled {
    let QueueRequest { topic, queue_id, .. } = input.frame.fields.parse()?;
    Ok(Served::Now(Answer::Offset(input.parts.consume().bounds(input.caller, topic, queue_id)?.max)))
}

pub(crate) fn search_time(input: Input<'_>) -> Handled {
    let SearchOffsetRequest { topic, queue_id, time_ms, boundary, .. } = input.frame.fields.parse()?;
    let wants_last = boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
    input.parts.consume().search_time(input.caller, QueueName::new(topic, queue_id), time_ms, wants_last)?;
    Ok(Served::ByOperation)
}

pub(crate) fn earliest_store_time(input: Input<'_>) -> Handled {
    let QueueRequest { topic, queue_id, .. } = input.frame.fields.parse()?;
    input.parts.consume().earliest_store_time(input.caller, QueueName::new(topic, queue_id))?;
    Ok(Served::ByOperation)
}

pub(crate) fn search_key(input: Input<'_>) -> Handled {
    let QueryMessageRequest { topic, key, max_count, begin_ms, end_ms, by_unique_key } = input.frame.fields.parse()?;
    let max_count = if by_unique_key == Some(true) { UNIQUE_KEY_MATCHES } else { max_count.try_into().unwrap_or(0) };
    input.parts.consume().search_key(input.caller, KeySearch { topic, key, times: begin_ms..=end_ms, max_count })?;
    Ok(Served::ByOperation)
}

pub(crate) fn view_message(input: Input<'_>) -> Handled {
    let ViewMessageRequest { log_offset, .. } = input.frame.fields.parse()?;
    input.parts.consume().view_message(input.caller, log_offset)?;
    Ok(Served::ByOperation)
}
