//! Which of a group's dead letters are still waiting.
//!
//! A broker cannot remove single messages. So one consumer offset divides each queue of the topic `%DLQ%<group>`: the
//! dead letters before it are redriven or purged, and those from it on are waiting. It is the offset of the built-in
//! group `TOOLS_CONSUMER`, which every broker has, and it outlives the group whose dead letters these are.
//!
//! With `start` and `end` as the queue's bounds, the count of a queue is `end - max(offset, start)`. A missing offset
//! counts as 0. So does one past `end`, which Apache 4.x leaves behind when the topic is deleted. A group's count is
//! the sum over the topic's read queues on every broker.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::admin::messages::span::{READER_GROUP, Span, read_queues};
use crate::admin::plan::Peer;
use crate::admin::{Plan, queue, topic};
use crate::message::name::DEAD_LETTER_PREFIX;
use crate::wire::Queue;

impl Plan<u64> {
    /// How many of a group's dead letters have been neither redriven nor purged. It is 0 for an unknown group.
    ///
    /// Under access control it is refused without the right to subscribe to the topic in `TOOLS_CONSUMER`.
    pub(in crate::admin) fn count_dead_letters(group: &str) -> Self {
        waiting(group).map(|spans| spans.iter().map(Span::len).sum())
    }
}

/// The waiting dead letters in each queue. There is no queue until the group has had one.
pub(super) fn waiting(group: &str) -> Plan<Vec<Span>> {
    let topic = topic_of(group);
    topic::optional_route(&topic).then(move |route| {
        let queues = route.iter().flat_map(|route| read_queues(&topic, route));
        Ok(Plan::all(queues.map(|(broker, queue)| waiting_in(broker, queue))))
    })
}

fn topic_of(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The offset is read before the end, so that a redrive that runs meanwhile cannot take it past that end.
fn waiting_in(broker: Peer, queue: Queue) -> Plan<Span> {
    queue::committed(&broker, READER_GROUP, &queue).then(|offset| {
        Ok(Span::whole(broker, queue).map(move |mut span| {
            if span.offsets.start < offset && offset <= span.offsets.end {
                span.offsets.start = offset;
            }
            span
        }))
    })
}
