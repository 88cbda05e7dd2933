//! What deleting a topic or a group would destroy.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::masters;
use super::group::Lookup;
use super::plan::Peer;
use super::queue::HiddenQueue;
use super::retries::total_if_known;
use super::{AdminError, Plan, QueueLag, QueueState, Retries, delayed, group, lag, members, queue, topic};
use crate::wire::Queue;

/// What deleting a topic would destroy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDeletion {
    /// The names of the brokers that would delete it.
    pub brokers: Vec<String>,
    /// Its queues there, hidden ones included, in order.
    pub queues: Vec<QueueState>,
    /// For each group that subscribes to it or holds offsets in it, how many of the messages it has yet to consume.
    pub unconsumed: BTreeMap<String, u64>,
    /// How many more wait out a delay level, or why that is not known. Timers and open transactions are not counted.
    pub delayed_messages: Result<u64, AdminError>,
}

/// What deleting a group would destroy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDeletion {
    /// The names of the brokers that would delete it.
    pub brokers: Vec<String>,
    /// Its offsets there, in order. While members run, brokers list only the topics that those subscribe to.
    pub offsets: Vec<QueueLag>,
    /// The failed messages that it would not get again.
    pub retries: Retries,
    /// The client ids of its connected consumers, sorted. They would bring the group back, if brokers create groups.
    pub members: Vec<String>,
}

impl TopicDeletion {
    /// How many messages its queues hold.
    pub fn message_count(&self) -> u64 {
        lag::total(self.queues.iter().map(|queue| queue.end.saturating_sub(queue.start)))
    }
}

impl Plan<TopicDeletion> {
    pub(super) fn preview_topic_deletion(topic: &str, cluster: Option<&str>) -> Self {
        let name = String::from(topic);
        topic::holders(topic, cluster).then(move |(_, brokers)| {
            let groups = Plan::all(brokers.iter().map(|broker| topic::groups(broker, &name)));
            let queues = Plan::all(brokers.iter().map(|broker| all_queues(broker.clone(), &name)));
            let delayed = Plan::all(brokers.iter().map(|broker| delayed::count(broker, &name).into_result()));
            Ok(groups.zip(queues.zip(delayed)).then(move |(groups, (queues, delayed))| {
                let groups: BTreeSet<_> = groups.into_iter().flatten().collect();
                let counts = Plan::in_turns(groups.iter().map(|group| count_unconsumed(group, &brokers, &queues)));
                Ok(counts.map(move |counts| TopicDeletion {
                    brokers: brokers.iter().map(Peer::name).collect(),
                    queues: queues.concat(),
                    unconsumed: groups.into_iter().zip(counts).collect(),
                    delayed_messages: total_if_known(delayed),
                }))
            }))
        })
    }
}

impl Plan<GroupDeletion> {
    pub(super) fn preview_group_deletion(group: &str, cluster: Option<&str>) -> Self {
        let group = String::from(group);
        let hosts = masters(cluster.map(String::from)).then({
            let group = group.clone();
            |(_, brokers)| Ok(group::settings_among(brokers, group, Lookup::ReadOnly))
        });
        hosts.then(move |hosts| {
            let brokers: Vec<_> = hosts.into_iter().map(|(broker, _)| broker).collect();
            let held = Plan::all(brokers.iter().map(|broker| held_for_group(broker.clone(), group.clone())));
            Ok(held.zip(members::connected(&brokers, &group)).map(move |(held, connected)| {
                let (offsets, retries): (Vec<_>, Vec<_>) = held.into_iter().unzip();
                let mut offsets = offsets.concat();
                offsets.sort_by(|a, b| a.queue.cmp(&b.queue));
                let members = connected.into_iter().flat_map(|(_, it)| it.members).map(|member| member.client_id);
                GroupDeletion {
                    brokers: brokers.iter().map(Peer::name).collect(),
                    offsets,
                    retries: Retries::total(retries),
                    members: BTreeSet::from_iter(members).into_iter().collect(),
                }
            }))
        })
    }
}

/// The queues that a broker lists for a topic, and those past them that were ever written to.
fn all_queues(broker: Peer, topic: &str) -> Plan<Vec<QueueState>> {
    let first = Queue::new(topic, broker.name(), 0);
    topic::queue_states(&broker, topic).then(move |listed| {
        let id = listed.last().map_or(0, |last| last.queue.id.saturating_add(1));
        let hidden = queue::find_hidden(&broker, Queue::new(first.topic, first.broker, id), 0);
        let state = |HiddenQueue { queue, offsets }| QueueState {
            queue,
            start: offsets.start,
            end: offsets.end,
            last_store_ms: None,
        };
        Ok(hidden.map(move |hidden| listed.into_iter().chain(hidden.into_iter().map(state)).collect()))
    })
}

/// `queues` has a list for each of `brokers`.
fn count_unconsumed(group: &str, brokers: &[Peer], queues: &[Vec<QueueState>]) -> Plan<u64> {
    let mut counts = Vec::new();
    for (broker, queues) in brokers.iter().zip(queues) {
        for &QueueState { ref queue, start, end, .. } in queues.iter().filter(|it| it.start < it.end) {
            counts
                .push(queue::committed(broker, group, queue).map(move |offset| end.saturating_sub(offset.max(start))));
        }
    }
    Plan::in_turns(counts).map(lag::total)
}

fn held_for_group(broker: Peer, group: String) -> Plan<(Vec<QueueLag>, Retries)> {
    group::progress(&broker, &group, None).then(move |stats| {
        let waiting = stats.waiting_retries;
        Ok(lag::of_progress(&broker, &group, stats)
            .then(move |lags| Ok(Retries::count(&broker, &group, waiting, &lags).map(|retries| (lags, retries)))))
    })
}
