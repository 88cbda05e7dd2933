//! The waiting dead letters in each queue, and the offset that marks them. [`dead_letter`] has the rule.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::admin::cluster::master;
use crate::admin::messages::span::{Pulled, Span, read_queues};
use crate::admin::plan::Peer;
use crate::admin::{AdminError, AdminErrorKind, Plan, ShellWord, group, queue, topic};
use crate::message::dead_letter;
use crate::message::name::{self, DEAD_LETTER_PREFIX, TOOLS_GROUP};
use crate::remoting::Request;
use crate::wire::commands::{CommitOffsetRequest, TopicRoute};
use crate::wire::{Permissions, Queue, RequestCode};

/// The waiting dead letters in one queue.
pub(super) struct Backlog {
    pub span: Span,
    /// The offset that the broker holds, as last read or written.
    stored_offset: u64,
}

/// What a backlog is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// A slave would take the offset, and lose it when its master is back.
    Change,
}

impl Plan<u64> {
    /// How many of a group's dead letters have been neither redriven nor purged. It is 0 for an unknown group.
    ///
    /// Under access control it is refused without the right to subscribe to the topic in `TOOLS_CONSUMER`.
    pub(in crate::admin) fn count_dead_letters(group: &str) -> Self {
        let topic = topic_of(group);
        let backlogs =
            topic::optional_route(&topic).then(move |route| Ok(backlogs_in(&topic, &route.unwrap_or_default())));
        backlogs.map(|backlogs| backlogs.iter().map(|backlog| backlog.span.len()).sum())
    }
}

/// The backlog in each queue. It is an error if no broker knows the group or its dead letters.
pub(super) fn backlogs(group: &str, access: Access) -> Plan<Vec<Backlog>> {
    let topic = topic_of(group);
    let route = Plan::checked(|| Ok(name::check_group(group).map(|()| topic::optional_route(&topic))?));
    let group = String::from(group);
    route.then(move |route| {
        let Some(route) = route else { return Ok(group::hosts(&group).map(|_| Vec::new())) };
        if access == Access::Change {
            route.brokers.iter().try_for_each(|broker| master(broker).map(drop))?;
        }
        Ok(backlogs_in(&topic, &route))
    })
}

/// Reads the first dead letters of a span.
pub(super) fn pull(span: &Span) -> Plan<Pulled> {
    let topic = span.queue.topic.clone();
    span.pull(usize::MAX).or_else(move |error| {
        if error.kind() != AdminErrorKind::Refused {
            return Err(error);
        }
        Ok(topic::route(&topic).try_map(move |route| {
            if route.queues.iter().all(|queues| queues.permissions.contains(Permissions::READ)) {
                return Err(error);
            }
            let cause = "Apache before 4.9.2 creates a dead-letter topic that cannot be read";
            let message = format!("{error}; {cause}: allow it with `ogive topic update {} --read`", ShellWord(&topic));
            Err(AdminError::new(AdminErrorKind::Refused, message))
        }))
    })
}

impl Backlog {
    /// Fails if somebody else has moved the offset, since going on would repeat their work.
    pub(super) fn check_is_unchanged(&self) -> Plan<()> {
        let Span { broker, queue, .. } = &self.span;
        let expected = self.stored_offset;
        let conflict = format!("another redrive or purge is at work on {broker}, and must end first");
        queue::committed(broker, TOOLS_GROUP, queue).try_map(move |offset| {
            if offset == expected { Ok(()) } else { Err(AdminError::new(AdminErrorKind::Busy, conflict)) }
        })
    }

    /// Takes the dead letters before `offset` out of the backlog.
    pub(super) fn advance_to(mut self, offset: u64) -> Plan<Self> {
        let Span { broker, queue, .. } = &self.span;
        let broker_name = Some(&*queue.broker);
        let header =
            CommitOffsetRequest { group: TOOLS_GROUP, topic: &queue.topic, queue_id: queue.id, offset, broker_name };
        broker.change(Request::new(RequestCode::UPDATE_CONSUMER_OFFSET, &header)).map(move |_| {
            self.span.offsets.start = offset;
            self.stored_offset = offset;
            self
        })
    }
}

fn topic_of(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

fn backlogs_in(topic: &str, route: &TopicRoute) -> Plan<Vec<Backlog>> {
    Plan::all(read_queues(topic, route).map(|(broker, queue)| backlog_in(broker, queue)))
}

/// The offset is read before the end, so that a redrive that runs meanwhile cannot take it past that end.
fn backlog_in(broker: Peer, queue: Queue) -> Plan<Backlog> {
    queue::committed(&broker, TOOLS_GROUP, &queue).then(|stored_offset| {
        Ok(Span::whole(broker, queue).map(move |mut span| {
            span.offsets = dead_letter::waiting(span.offsets, stored_offset);
            Backlog { span, stored_offset }
        }))
    })
}
