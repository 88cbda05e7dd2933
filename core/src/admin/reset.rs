//! Moving a group's offsets.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::master;
use super::plan::Peer;
use super::{AdminError, AdminErrorKind, Plan, group, queue, topic};
use crate::remoting::Request;
use crate::wire::commands::{BrokerData, CommitOffsetRequest, QueueProgress, ResetOffsetRequest, ResetOffsets};
use crate::wire::{Language, Queue, RequestCode, ResponseCode};

/// Where a reset puts a group in each queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetTo {
    /// At the oldest message.
    First,
    /// Past the newest.
    Last,
    /// At the first message stored at or after this many Unix milliseconds. Apache 4.x may pick the one before it.
    Time(i64),
}

/// What a reset did to one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueReset {
    /// The queue.
    pub queue: Queue,
    /// The group's offset until now; 0 if it had none.
    pub before: u64,
    /// Its offset from now on.
    pub after: u64,
}

impl Plan<Vec<QueueReset>> {
    pub(super) fn reset_offsets(group: &str, topic: &str, to: ResetTo) -> Self {
        let known = group::hosts(group).zip(topic::route(topic));
        let group = String::from(group);
        let topic = String::from(topic);
        known.then(move |(hosts, mut route)| {
            // A topic may reach into a cluster in which the group has never been.
            route.brokers.retain(|broker| hosts.iter().any(|host| host.name() == broker.name));
            if route.brokers.is_empty() {
                let message = format!("no broker of the topic {topic:?} knows the group {group:?}");
                return Err(AdminError::new(AdminErrorKind::NotFound, message));
            }
            let reset = |broker: &BrokerData| {
                let count = route.queues.iter().find(|it| it.broker == broker.name).map_or(0, |it| it.read_count);
                Ok(Reset { broker: master(broker)?, group: group.clone(), topic: topic.clone(), to }.run(count))
            };
            let resets: Result<Vec<_>, AdminError> = route.brokers.iter().map(reset).collect();
            Ok(Self::all(resets?).map(|resets| resets.concat()))
        })
    }
}

/// A reset on one broker.
#[derive(Clone)]
struct Reset {
    broker: Peer,
    group: String,
    topic: String,
    to: ResetTo,
}

impl Reset {
    fn run(self, queue_count: i32) -> Plan<Vec<QueueReset>> {
        group::progress(&self.broker, &self.group, Some(&self.topic)).then(move |before| {
            // Apache 4.x hides the topic while the group runs without it, and would leave the reset to those consumers.
            if before.queues.is_empty() {
                let ids = 0..u32::try_from(queue_count).unwrap_or(0).min(topic::MAX_QUEUES);
                let queues = ids.map(|id| Queue::new(&*self.topic, self.broker.name(), id));
                return Ok(commit_all(queues.map(|queue| self.clone().query_and_commit(queue))));
            }
            Ok(self.through_broker(before.queues.keys().cloned().collect()).map(move |after| {
                let before = |queue: &Queue| before.queues.get(queue).map_or(0, QueueProgress::committed);
                after.into_iter().map(|(queue, after)| QueueReset { before: before(&queue), queue, after }).collect()
            }))
        })
    }

    fn through_broker(self, queues: Vec<Queue>) -> Plan<BTreeMap<Queue, u64>> {
        let time_ms = match self.to {
            ResetTo::First => 0,
            ResetTo::Last => -1,
            ResetTo::Time(time_ms) => time_ms.max(0),
        };
        let group = &*self.group;
        let topic = &*self.topic;
        let header = ResetOffsetRequest { topic, group, time_ms, force: Some(true), queue_id: None, offset: None };
        // Apache 4.9.3 and older look at this request's language, and fail on `RUST`, which they do not know.
        let request = Request::new(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &header).with_language(Language::OTHER);
        self.broker.ask(request).then(|answer| {
            let refusal = match (answer.json::<ResetOffsets>(), answer.code()) {
                (Ok(reset), _) => return Ok(Plan::done(reset.offsets.0)),
                (Err(refusal), Some(ResponseCode::CONSUMER_NOT_ONLINE | ResponseCode::SYSTEM_ERROR)) => refusal,
                (Err(error), _) => return Err(error),
            };
            // Apache 4.x resets only through running consumers. With none, nothing overwrites a plain commit.
            Ok(group::connections(&self.broker, &self.group).then(move |connected| match connected {
                Some(_) => Err(refusal),
                None => {
                    let commits = commit_all(queues.into_iter().map(|queue| self.clone().commit(queue)));
                    Ok(commits.map(BTreeMap::from_iter))
                }
            }))
        })
    }

    fn query_and_commit(self, queue: Queue) -> Plan<QueueReset> {
        queue::committed(&self.broker, &self.group, &queue)
            .then(move |before| Ok(self.commit(queue).map(move |(queue, after)| QueueReset { queue, before, after })))
    }

    fn commit(self, queue: Queue) -> Plan<(Queue, u64)> {
        self.find_offset(&queue).then(move |offset| {
            let group = &*self.group;
            let topic = &*self.topic;
            let broker_name = Some(&*queue.broker);
            let header = CommitOffsetRequest { group, topic, queue_id: queue.id, offset, broker_name };
            let request = Request::new(RequestCode::UPDATE_CONSUMER_OFFSET, &header);
            Ok(self.broker.change(request).map(move |_| (queue, offset)))
        })
    }

    fn find_offset(&self, queue: &Queue) -> Plan<u64> {
        match self.to {
            ResetTo::First => queue::start(&self.broker, queue),
            ResetTo::Last => queue::end(&self.broker, queue),
            ResetTo::Time(time_ms) => queue::first_from(&self.broker, queue, time_ms.max(0)),
        }
    }
}

/// The first goes alone. Apache loses offsets when two commits at once are a group's first in a topic, as each of them
/// creates the table of offsets.
fn commit_all<T: Send + 'static>(mut commits: impl Iterator<Item = Plan<T>>) -> Plan<Vec<T>> {
    let first = Plan::all(commits.next());
    let rest = Plan::all(commits);
    first.then(|first| Ok(rest.map(|rest| first.into_iter().chain(rest).collect())))
}
