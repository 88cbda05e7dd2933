//! How far behind a group is, and moving it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::{master, readable};
use super::operation::{Answer, Peer};
use super::{AdminError, AdminErrorKind, Operation, group, topic};
use crate::remoting::Request;
use crate::wire::commands::{
    BrokerData, CommitOffsetRequest, ConsumeStats, ConsumersRequest, OffsetResponse, QueryOffsetRequest, QueueProgress,
    QueueRequest, ResetOffsetRequest, ResetOffsets, SearchOffsetRequest, TopicRequest, TopicStats,
};
use crate::wire::{Queue, RequestCode, ResponseCode};

/// How far a group has come in one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueLag {
    /// The queue.
    pub queue: Queue,
    /// The group's offset: the first position that it has not consumed. It is 0 if the group has none.
    pub committed: u64,
    /// The position that the queue's next message will get.
    pub end: u64,
    /// How many messages wait. Those that retention has removed do not count.
    pub lag: u64,
    /// When the last message that it consumed was stored, in Unix milliseconds.
    pub last_consumed_ms: Option<i64>,
}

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

impl Operation<Vec<QueueLag>> {
    /// Gives a group's lag in each queue, in order: of one topic, or of all in which it has offsets.
    pub fn lag(group: &str, topic: Option<&str>) -> Self {
        let brokers = match topic {
            Some(topic) => group::hosts(group).zip(topic::route(topic)).map(|(_, it)| readable(&it.brokers).collect()),
            None => group::hosts(group).map(|hosts| hosts.into_iter().map(|(broker, _)| broker).collect::<Vec<_>>()),
        };
        let request = progress_request(group, topic);
        let lags =
            brokers.then(move |brokers| Ok(Self::all(brokers.into_iter().map(|it| lag_on(it, request.clone())))));
        lags.map(|lags| {
            let mut lags = lags.concat();
            lags.sort_by(|a, b| a.queue.cmp(&b.queue));
            lags
        })
    }
}

impl Operation<Vec<QueueReset>> {
    /// Moves a group's offsets in every queue of a topic, forward or back, whether or not its consumers run.
    pub fn reset_offsets(group: &str, topic: &str, to: ResetTo) -> Self {
        let known = group::hosts(group).zip(topic::route(topic));
        let (group, topic) = (String::from(group), String::from(topic));
        known.then(move |(hosts, mut route)| {
            // A topic may reach into a cluster in which the group has never been.
            route.brokers.retain(|broker| hosts.iter().any(|(host, _)| host.name() == broker.name));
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
    fn run(self, queue_count: i32) -> Operation<Vec<QueueReset>> {
        let before = self.broker.fetch(progress_request(&self.group, Some(&self.topic)));
        before.then(move |before: ConsumeStats| {
            // Apache 4.x hides the topic while the group runs without it, and would leave the reset to those consumers.
            if before.queues.is_empty() {
                let ids = 0..u32::try_from(queue_count).unwrap_or(0).min(topic::MAX_QUEUES);
                let queues = ids.map(|id| Queue::new(&*self.topic, self.broker.name(), id));
                return Ok(Operation::all(queues.map(|queue| self.clone().query_and_commit(queue))));
            }
            Ok(self.through_broker(before.queues.keys().cloned().collect()).map(move |after| {
                let before = |queue: &Queue| before.queues.get(queue).map_or(0, committed);
                after.into_iter().map(|(queue, after)| QueueReset { before: before(&queue), queue, after }).collect()
            }))
        })
    }

    fn through_broker(self, queues: Vec<Queue>) -> Operation<BTreeMap<Queue, u64>> {
        let time_ms = match self.to {
            ResetTo::First => 0,
            ResetTo::Last => -1,
            ResetTo::Time(time_ms) => time_ms.max(0),
        };
        let (group, topic) = (&*self.group, &*self.topic);
        let header = ResetOffsetRequest { topic, group, time_ms, force: Some(true), queue_id: None, offset: None };
        self.broker.ask(Request::new(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &header)).then(|answer| {
            let refusal = match (answer.json::<ResetOffsets>(), answer.code()) {
                (Ok(reset), _) => return Ok(Operation::done(reset.offsets.0)),
                (Err(refusal), Some(ResponseCode::CONSUMER_NOT_ONLINE | ResponseCode::SYSTEM_ERROR)) => refusal,
                (Err(error), _) => return Err(error),
            };
            // Apache 4.x resets only through running consumers. With none, nothing overwrites a plain commit.
            Ok(group::connections(&self.broker, &self.group).then(move |connected| match connected {
                Some(_) => Err(refusal),
                None => {
                    let commits = Operation::all(queues.into_iter().map(|queue| self.clone().commit(queue)));
                    Ok(commits.map(BTreeMap::from_iter))
                }
            }))
        })
    }

    fn query_and_commit(self, queue: Queue) -> Operation<QueueReset> {
        let header =
            QueryOffsetRequest { group: &self.group, topic: &self.topic, queue_id: queue.id, ..Default::default() };
        self.broker.ask(Request::new(RequestCode::QUERY_CONSUMER_OFFSET, &header)).then(move |answer| {
            let before = if answer.code() == Some(ResponseCode::QUERY_NOT_FOUND) { 0 } else { offset_in(&answer)? };
            Ok(self.commit(queue).map(move |(queue, after)| QueueReset { queue, before, after }))
        })
    }

    fn commit(self, queue: Queue) -> Operation<(Queue, u64)> {
        let ends = QueueRequest { topic: &self.topic, queue_id: queue.id, broker_name: None };
        let search =
            |time_ms| SearchOffsetRequest { topic: ends.topic, queue_id: queue.id, time_ms, ..Default::default() };
        let request = match self.to {
            ResetTo::First => Request::new(RequestCode::GET_MIN_OFFSET, &ends),
            ResetTo::Last => Request::new(RequestCode::GET_MAX_OFFSET, &ends),
            ResetTo::Time(time_ms) => Request::new(RequestCode::SEARCH_OFFSET_BY_TIMESTAMP, &search(time_ms.max(0))),
        };
        self.broker.ask(request).then(move |answer| {
            let (group, topic, offset) = (&*self.group, &*self.topic, offset_in(&answer)?);
            let header = CommitOffsetRequest { group, topic, queue_id: queue.id, offset, broker_name: None };
            Ok(self
                .broker
                .change(Request::new(RequestCode::UPDATE_CONSUMER_OFFSET, &header))
                .map(move |_| (queue, offset)))
        })
    }
}

fn lag_on(broker: Peer, request: Request) -> Operation<Vec<QueueLag>> {
    broker.fetch(request).then(move |stats: ConsumeStats| {
        let topics: BTreeSet<_> = stats.queues.keys().map(|queue| &*queue.topic).collect();
        let ask = |topic| {
            broker.fetch::<TopicStats>(Request::new(RequestCode::GET_TOPIC_STATS_INFO, &TopicRequest { topic }))
        };
        Ok(Operation::all(topics.into_iter().map(ask)).map(|held| {
            let held: BTreeMap<_, _> = held.into_iter().flat_map(|stats| stats.queues.0).collect();
            let lag = |(queue, progress): (Queue, QueueProgress)| {
                let (committed, end) = (committed(&progress), progress.broker_offset.try_into().unwrap_or(0_u64));
                let lag = end.saturating_sub(committed.max(held.get(&queue).map_or(0, |held| held.min_offset)));
                QueueLag {
                    queue,
                    committed,
                    end,
                    lag,
                    last_consumed_ms: Some(progress.last_store_ms).filter(|&it| it > 0),
                }
            };
            stats.queues.0.into_iter().map(lag).collect()
        }))
    })
}

fn progress_request(group: &str, topic: Option<&str>) -> Request {
    Request::new(RequestCode::GET_CONSUME_STATS, &ConsumersRequest { group, topic, topics: None })
}

fn offset_in(answer: &Answer) -> Result<u64, AdminError> {
    let OffsetResponse { offset } = answer.frame()?.fields.parse().map_err(|error| answer.malformed(error))?;
    Ok(offset.try_into().unwrap_or(0))
}

fn committed(progress: &QueueProgress) -> u64 {
    progress.consumer_offset.try_into().unwrap_or(0)
}
