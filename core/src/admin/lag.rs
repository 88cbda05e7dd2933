//! How far behind a group is.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::readable;
use super::plan::Peer;
use super::queue::{self, HiddenQueue};
use super::{Plan, group, topic};
use crate::wire::Queue;
use crate::wire::commands::{ConsumeStats, QueueProgress};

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
    /// How many of those POP consumers have been given and have not acknowledged. Only Ogive's broker tells.
    pub in_flight: u64,
    /// When the last message that it consumed was stored, in Unix milliseconds.
    pub last_consumed_ms: Option<i64>,
    /// Whether the topic has too few read queues to include this one, so that no consumer gets its messages. Such a
    /// queue is listed only while messages wait in it.
    pub is_hidden: bool,
    first_waiting: u64,
}

impl QueueLag {
    fn new(queue: Queue, committed: u64, start: u64, end: u64) -> Self {
        let first_waiting = committed.max(start);
        let lag = end.saturating_sub(first_waiting);
        Self { queue, committed, end, lag, in_flight: 0, last_consumed_ms: None, is_hidden: false, first_waiting }
    }

    /// `start` is the offset of the queue's oldest message.
    fn of_progress(queue: Queue, progress: &QueueProgress, start: u64) -> Self {
        let last_consumed_ms = Some(progress.last_store_ms).filter(|&time| time > 0);
        let lag = Self { last_consumed_ms, ..Self::new(queue, progress.committed(), start, progress.end()) };
        let Some(in_flight) = progress.in_flight else { return lag };
        // POP consumers have acknowledged the other messages up to there.
        let next = start.max(progress.pull_offset.try_into().unwrap_or(0));
        Self { lag: lag.end.saturating_sub(next).saturating_add(in_flight), in_flight, ..lag }
    }

    /// The position of the oldest message that waits, if one does.
    pub(super) fn first_waiting(&self) -> Option<u64> {
        (self.lag > 0).then_some(self.first_waiting)
    }
}

impl Plan<Vec<QueueLag>> {
    pub(super) fn lag(group: &str, topic: Option<&str>) -> Self {
        let brokers = match topic {
            Some(topic) => group::hosts(group).zip(topic::route(topic)).map(|(_, it)| readable(&it.brokers).collect()),
            None => group::hosts(group),
        };
        let group = String::from(group);
        let topic = topic.map(String::from);
        let on_broker = move |broker| lag_on_broker(broker, group.clone(), topic.as_deref());
        brokers.then(|brokers| Ok(Self::all(brokers.into_iter().map(on_broker)))).map(|lags| {
            let mut lags = lags.concat();
            lags.sort_by(|a, b| a.queue.cmp(&b.queue));
            lags
        })
    }
}

/// A group's progress in each read queue of one topic on one broker. There is at least one.
type ReadQueues = BTreeMap<Queue, QueueProgress>;

pub(super) fn lag_on_broker(broker: Peer, group: String, topic: Option<&str>) -> Plan<Vec<QueueLag>> {
    group::progress(&broker, &group, topic).then(move |stats| Ok(of_progress(&broker, &group, stats)))
}

/// The lag in the queues that a broker has listed, and in the hidden queues of their topics.
pub(super) fn of_progress(broker: &Peer, group: &str, stats: ConsumeStats) -> Plan<Vec<QueueLag>> {
    let mut topics = BTreeMap::<_, ReadQueues>::new();
    for (queue, progress) in stats.queues.0 {
        topics.entry(queue.topic.clone()).or_default().insert(queue, progress);
    }
    let lags = topics.into_iter().map(|(topic, queues)| lag_in_topic(broker.clone(), group.into(), &topic, queues));
    Plan::all(lags).map(|lags| lags.concat())
}

/// Adds up counts that come from a peer, and so may be of any size.
pub(super) fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

fn lag_in_topic(broker: Peer, group: String, topic: &str, queues: ReadQueues) -> Plan<Vec<QueueLag>> {
    let read_count = count_through_last(&queues);
    let first_hidden = Queue::new(topic, broker.name(), read_count);
    starts(&broker, topic, &queues).then(move |starts| {
        let hidden = queue::find_hidden(&broker, first_hidden, count_through_last(&starts));
        let readable = queues.into_iter().map(move |(queue, progress)| {
            let start = starts.get(&queue).copied().unwrap_or(0);
            QueueLag::of_progress(queue, &progress, start)
        });
        let hidden =
            hidden.then(move |found| Ok(Plan::all(found.into_iter().map(|it| hidden_lag(&broker, &group, it)))));
        Ok(hidden.map(|hidden| readable.chain(hidden.into_iter().filter(|it| it.lag > 0)).collect()))
    })
}

fn hidden_lag(broker: &Peer, group: &str, HiddenQueue { queue, offsets }: HiddenQueue) -> Plan<QueueLag> {
    queue::committed(broker, group, &queue).map(move |committed| QueueLag {
        is_hidden: true,
        ..QueueLag::new(queue, committed, offsets.start, offsets.end)
    })
}

/// The offset of the oldest message in each queue that the broker lists for a topic.
fn starts(broker: &Peer, topic: &str, queues: &ReadQueues) -> Plan<BTreeMap<Queue, u64>> {
    let starts = topic::queue_states(broker, topic).map(|all| all.into_iter().map(|it| (it.queue, it.start)).collect());
    let broker = broker.clone();
    let queues = Vec::from_iter(queues.keys().cloned());
    // Under Apache's ACL 2.0 the right to subscribe covers questions about one queue, but not about the topic.
    starts.if_refused(move || {
        let start_of = |queue: Queue| queue::start(&broker, &queue).map(|start| (queue, start));
        Plan::all(queues.into_iter().map(start_of)).map(BTreeMap::from_iter)
    })
}

/// How many queues a topic must have for the last of these to be one of them.
fn count_through_last<T>(queues: &BTreeMap<Queue, T>) -> u32 {
    queues.last_key_value().map_or(0, |(last, _)| last.id.saturating_add(1))
}
