//! Questions about single queues, and the search for hidden ones.
//!
//! A queue is hidden if it holds messages and its id is not below the topic's count of read queues, so that no consumer
//! is given it. Apache lists such a queue nowhere, but still tells its offsets to whoever names it.

use alloc::vec::Vec;
use core::ops::Range;

use super::plan::{Answer, Peer};
use super::topic::MAX_QUEUES;
use super::{AdminError, Plan};
use crate::message::name::TOOLS_GROUP;
use crate::remoting::Request;
use crate::wire::commands::{
    OffsetResponse, PullFlags, PullRequest, QueryOffsetRequest, QueueRequest, SearchOffsetRequest,
};
use crate::wire::{Queue, RequestCode, ResponseCode};

/// How many queues a search asks about at once.
const SEARCH_WIDTH: u32 = 64;

/// A queue, and the offsets of the messages in it.
pub(super) struct HiddenQueue {
    pub queue: Queue,
    pub offsets: Range<u64>,
}

/// The offset of a queue's oldest message.
pub(super) fn start(broker: &Peer, queue: &Queue) -> Plan<u64> {
    // Under Apache's ACL 2.0 the right to subscribe covers a search by time, but not the direct question.
    let search = first_from(broker, queue, 0);
    ask_for_offset(broker, queue, RequestCode::GET_MIN_OFFSET).if_refused(|| search)
}

/// The offset of the first message that was stored at or after `time_ms`.
pub(super) fn first_from(broker: &Peer, queue: &Queue, time_ms: i64) -> Plan<u64> {
    let header = SearchOffsetRequest {
        topic: &queue.topic,
        queue_id: queue.id,
        time_ms,
        boundary: None,
        broker_name: Some(&queue.broker),
    };
    broker.ask(Request::new(RequestCode::SEARCH_OFFSET_BY_TIMESTAMP, &header)).try_map(|answer| offset_in(&answer))
}

/// The offset that a queue's next message will get.
pub(super) fn end(broker: &Peer, queue: &Queue) -> Plan<u64> {
    ask_for_offset(broker, queue, RequestCode::GET_MAX_OFFSET)
}

/// A group's offset in a queue, or 0 if it has none.
pub(super) fn committed(broker: &Peer, group: &str, queue: &Queue) -> Plan<u64> {
    let header = QueryOffsetRequest {
        group,
        topic: &queue.topic,
        queue_id: queue.id,
        zero_if_missing: None,
        broker_name: Some(&queue.broker),
    };
    broker
        .ask(Request::new(RequestCode::QUERY_CONSUMER_OFFSET, &header))
        .try_map(|answer| if answer.code() == Some(ResponseCode::QUERY_NOT_FOUND) { Ok(0) } else { offset_in(&answer) })
}

/// Pulls up to `max_count` records from `offset` on, without waiting.
///
/// It pulls in the group that brokers keep for tools. A pull in the name of another group could create that group, or
/// take the news of a reset that is meant for its consumer.
pub(super) fn peek(broker: &Peer, queue: &Queue, offset: u64, max_count: u64) -> Plan<Answer> {
    let header = PullRequest {
        group: TOOLS_GROUP,
        topic: &queue.topic,
        queue_id: queue.id,
        queue_offset: offset.try_into().unwrap_or(i64::MAX),
        max_count: max_count.try_into().unwrap_or(i32::MAX),
        flags: PullFlags::EXPRESSION,
        expression: Some("*"),
        expression_type: Some("TAG"),
        broker_name: Some(&queue.broker),
        ..PullRequest::default()
    };
    broker.ask(Request::new(RequestCode::PULL_MESSAGE, &header))
}

/// Finds the queues from `first` on that were ever written to. It covers every id below `known_count`, and beyond that
/// goes on until 64 queues in a row are unused.
pub(super) fn find_hidden(broker: &Peer, first: Queue, known_count: u32) -> Plan<Vec<HiddenQueue>> {
    search(broker.clone(), first, known_count, Vec::new())
}

fn search(broker: Peer, first: Queue, known_count: u32, mut found: Vec<HiddenQueue>) -> Plan<Vec<HiddenQueue>> {
    let next_id = first.id.saturating_add(SEARCH_WIDTH).min(MAX_QUEUES);
    let with_id = move |id| Queue::new(first.topic.clone(), first.broker.clone(), id);
    let probes = Plan::all((first.id..next_id).map(|id| probe(broker.clone(), with_id(id))));
    probes.then(move |probed| {
        let any_is_used = probed.iter().any(Option::is_some);
        found.extend(probed.into_iter().flatten());
        let goes_on = next_id < MAX_QUEUES && (any_is_used || next_id < known_count);
        Ok(if goes_on { search(broker, with_id(next_id), known_count, found) } else { Plan::done(found) })
    })
}

/// `None` for a queue that was never written to.
fn probe(broker: Peer, queue: Queue) -> Plan<Option<HiddenQueue>> {
    end(&broker, &queue).then(move |end| {
        if end == 0 {
            return Ok(Plan::done(None));
        }
        Ok(start(&broker, &queue).map(move |start| Some(HiddenQueue { queue, offsets: start.min(end)..end })))
    })
}

fn ask_for_offset(broker: &Peer, queue: &Queue, code: RequestCode) -> Plan<u64> {
    let header = QueueRequest { topic: &queue.topic, queue_id: queue.id, broker_name: Some(&queue.broker) };
    broker.ask(Request::new(code, &header)).try_map(|answer| offset_in(&answer))
}

/// Apache gives -1 for an empty batch queue, which counts as 0.
fn offset_in(answer: &Answer) -> Result<u64, AdminError> {
    let OffsetResponse { offset } = answer.frame()?.fields.parse().map_err(|error| answer.malformed(error))?;
    Ok(offset.try_into().unwrap_or(0))
}
