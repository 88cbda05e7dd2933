//! The calls of a consumer.

use std::time::Duration;

use ogive_core::broker::call::{Call, CallError, Filter, Invisibility};

use super::status::{self, Failed, code, failure};
use crate::messages::{
    AckEntry, AckMessageRequest, AckMessageResponse, AckResult, ChangeInvisibleDurationRequest, DeadLetterRequest,
    FilterExpression, ReceiveMessageRequest, Time, name_of,
};

/// As on Apache's proxy.
pub(super) const MAX_INVISIBLE_TIME: Duration = Duration::from_secs(12 * 3600);
const MAX_ACKS: usize = 1024;
/// How long a receive waits if it has neither a wait nor a deadline, and what push consumers are told to ask for.
pub(super) const DEFAULT_WAIT: Duration = Duration::from_secs(20);
/// A receive is answered this long before its deadline, or after three quarters of a short one.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);

/// `timeout` is how long the client waits for the response.
pub(super) fn read_receive(request: ReceiveMessageRequest, timeout: Option<Duration>) -> Result<Call, Failed> {
    let invisibility = match invisible_time(request.invisible_time) {
        _ if request.auto_renew => Invisibility::Renewed,
        Ok(Duration::ZERO) => return Err(failure(code::ILLEGAL_INVISIBLE_TIME, "the invisible time is 0")),
        time => Invisibility::For(time?),
    };
    let longest = timeout.map(|timeout| timeout - DEADLINE_MARGIN.min(timeout / 4));
    let asked = request.wait.map(|wait| wait.duration().unwrap_or_default());
    Ok(Call::Receive {
        group: name_of(request.group),
        topic: name_of(request.queue.unwrap_or_default().topic),
        filter: filter(request.filter),
        max_count: request.batch_size.try_into().unwrap_or(0),
        invisibility,
        wait: asked.into_iter().chain(longest).min().unwrap_or(DEFAULT_WAIT),
        attempt_id: request.attempt_id.filter(|id| !id.is_empty()),
    })
}

pub(super) fn filter(filter: Option<FilterExpression>) -> Filter {
    match filter.unwrap_or_default() {
        FilterExpression { language: FilterExpression::SQL, expression } => Filter::Sql(expression),
        FilterExpression { expression, .. } => Filter::Tags(expression),
    }
}

pub(super) fn read_ack(request: AckMessageRequest) -> Result<(Call, Vec<AckEntry>), Failed> {
    let AckMessageRequest { group, topic, entries } = request;
    if entries.is_empty() {
        return Err(failure(code::BAD_REQUEST, "the request acknowledges nothing"));
    }
    if entries.len() > MAX_ACKS {
        return Err(failure(code::BAD_REQUEST, format_args!("one request acknowledges at most {MAX_ACKS} messages")));
    }
    let handles = entries.iter().map(|entry| entry.handle.clone()).collect();
    Ok((Call::Acknowledge { group: name_of(group), topic: name_of(topic), handles }, entries))
}

pub(super) fn ack_response(entries: Vec<AckEntry>, results: Vec<Result<(), CallError>>) -> AckMessageResponse {
    let entry = |(AckEntry { message_id, handle }, result): (_, Result<(), CallError>)| AckResult {
        message_id,
        handle,
        status: result.map_or_else(|error| status::of(&error), |()| status::ok()),
    };
    let entries: Vec<_> = entries.into_iter().zip(results).map(entry).collect();
    AckMessageResponse { status: status::overall(entries.iter().map(|entry| &entry.status)), entries }
}

pub(super) fn read_change(request: ChangeInvisibleDurationRequest) -> Result<Call, Failed> {
    Ok(Call::ChangeInvisibleTime {
        group: name_of(request.group),
        topic: name_of(request.topic),
        handle: request.handle,
        invisible_time: invisible_time(request.invisible_time)?,
        is_counted: !request.suspend,
    })
}

pub(super) fn read_dead_letter(request: DeadLetterRequest) -> Call {
    Call::DeadLetter { group: name_of(request.group), topic: name_of(request.topic), handle: request.handle }
}

fn invisible_time(time: Option<Time>) -> Result<Duration, Failed> {
    let time = time.unwrap_or_default().duration().filter(|&time| time <= MAX_INVISIBLE_TIME);
    time.ok_or_else(|| failure(code::ILLEGAL_INVISIBLE_TIME, "an invisible time is not negative, and at most 12 hours"))
}
