//! The requests of consumers.

use core::time::Duration;

use super::{Call, Handled, Served};
use crate::broker::clients::{Program, Role};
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

pub(crate) fn pull(call: Call<'_>) -> Handled {
    let header: PullRequest<'_> = call.frame.fields.parse()?;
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
    call.parts.consume().pull(call.caller, &query)?;
    Ok(Served::ByOperation)
}

pub(crate) fn check_subscription(call: Call<'_>) -> Handled {
    let CheckSubscription { group, subscription, .. } = call.body()?;
    call.parts.consume().check_subscription(call.caller, &group, &subscription)?;
    Ok(Served::DONE)
}

pub(crate) fn heartbeat(call: Call<'_>) -> Handled {
    let heartbeat = call.body()?;
    let program = Program { language: call.frame.head.language, version: call.frame.head.version };
    call.parts.consume().heartbeat(call.caller, program, heartbeat)?;
    Ok(Served::ByOperation)
}

pub(crate) fn unregister(call: Call<'_>) -> Handled {
    let UnregisterClientRequest { producer_group, consumer_group, .. } = call.frame.fields.parse()?;
    for (role, group) in [(Role::Producer, producer_group), (Role::Consumer, consumer_group)] {
        if let Some(group) = group {
            call.parts.consume().leave(role, group, call.caller.connection());
        }
    }
    Ok(Served::DONE)
}

pub(crate) fn list_members(call: Call<'_>) -> Handled {
    let MembersRequest { group } = call.frame.fields.parse()?;
    Ok(Served::json(&MemberList { client_ids: call.parts.consume().member_ids(call.caller, group)? }))
}

pub(crate) fn lock(call: Call<'_>) -> Handled {
    let request = call.body()?;
    Ok(Served::json(&LockResponse { queues: call.parts.consume().lock(call.caller, request)? }))
}

pub(crate) fn unlock(call: Call<'_>) -> Handled {
    let request = call.body()?;
    call.parts.consume().unlock(call.caller, request)?;
    Ok(Served::DONE)
}

pub(crate) fn query_offset(call: Call<'_>) -> Handled {
    let QueryOffsetRequest { group, topic, queue_id, zero_if_missing, .. } = call.frame.fields.parse()?;
    let may_assume_zero = zero_if_missing != Some(false);
    call.parts.consume().query_offset(call.caller, group, QueueName::new(topic, queue_id), may_assume_zero)?;
    Ok(Served::ByOperation)
}

pub(crate) fn commit(call: Call<'_>) -> Handled {
    let CommitOffsetRequest { group, topic, queue_id, offset, .. } = call.frame.fields.parse()?;
    call.parts.consume().commit(call.caller, group, topic, queue_id, offset)?;
    Ok(Served::DONE)
}

pub(crate) fn min_offset(call: Call<'_>) -> Handled {
    let QueueRequest { topic, queue_id, .. } = call.frame.fields.parse()?;
    Ok(Served::Now(Answer::Offset(call.parts.consume().bounds(call.caller, topic, queue_id)?.min)))
}

pub(crate) fn max_offset(call: Call<'_>) -> Handled {
    let QueueRequest { topic, queue_id, .. } = call.frame.fields.parse()?;
    Ok(Served::Now(Answer::Offset(call.parts.consume().bounds(call.caller, topic, queue_id)?.max)))
}

pub(crate) fn search_time(call: Call<'_>) -> Handled {
    let SearchOffsetRequest { topic, queue_id, time_ms, boundary, .. } = call.frame.fields.parse()?;
    let wants_last = boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
    call.parts.consume().search_time(call.caller, QueueName::new(topic, queue_id), time_ms, wants_last)?;
    Ok(Served::ByOperation)
}

pub(crate) fn earliest_store_time(call: Call<'_>) -> Handled {
    let QueueRequest { topic, queue_id, .. } = call.frame.fields.parse()?;
    call.parts.consume().earliest_store_time(call.caller, QueueName::new(topic, queue_id))?;
    Ok(Served::ByOperation)
}

pub(crate) fn search_key(call: Call<'_>) -> Handled {
    let QueryMessageRequest { topic, key, max_count, begin_ms, end_ms, by_unique_key } = call.frame.fields.parse()?;
    let max_count = if by_unique_key == Some(true) { UNIQUE_KEY_MATCHES } else { max_count.try_into().unwrap_or(0) };
    call.parts.consume().search_key(call.caller, KeySearch { topic, key, times: begin_ms..=end_ms, max_count })?;
    Ok(Served::ByOperation)
}

pub(crate) fn view_message(call: Call<'_>) -> Handled {
    let ViewMessageRequest { log_offset, .. } = call.frame.fields.parse()?;
    call.parts.consume().view_message(call.caller, log_offset)?;
    Ok(Served::ByOperation)
}
