//! How far consumer groups have come.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use super::Administer;
use super::queues::{check_queue_count, store_time_before};
use crate::broker::common::{Caller, Refusal, ReplyTo, Subject};
use crate::broker::work::{Answer, Pending, QueueOffsets, Step, TopicOffsets};
use crate::storage::Request;
use crate::wire::Queue;
use crate::wire::commands::{AllProgress, ConsumeStats, QueueProgress};

impl Administer<'_> {
    /// Answers with how far a group has come in `topics`, which `;` divides, or else in all that it consumes.
    pub(crate) fn show_progress(&mut self, caller: &Caller, group: &str, topics: Option<&str>) -> Result<(), Refusal> {
        let named = topics.into_iter().flat_map(|topics| topics.split(';')).filter(|topic| !topic.is_empty());
        caller.identity.check_consumer(group, named)?;
        let topics: BTreeSet<_> = match topics {
            Some(named) => named.split(';').collect(),
            None => self.topics_of_group(group).filter(|topic| self.still_consumes(group, topic)).collect(),
        };
        let offsets = self.offsets_of(topics.iter().map(|&topic| (group, topic)))?;
        let requests = offsets.iter().flat_map(last_consumed).collect();
        let step = Step::ConsumedStoreTimes { group: group.into(), offsets };
        self.log.read_all(requests, Pending::Operation(caller.reply_to, step))
    }

    pub(crate) fn handle_consumed_store_times(
        &mut self,
        to: ReplyTo,
        group: &str,
        offsets: Vec<TopicOffsets>,
        times: Vec<Option<i64>>,
    ) {
        let waiting_retries = self.schedule.waiting_retries().map(|counts| counts.get(group).copied().unwrap_or(0));
        let mut all = ConsumeStats { waiting_retries, ..ConsumeStats::default() };
        for (_, ConsumeStats { per_second, queues, .. }) in with_times(offsets, times) {
            all.per_second += per_second;
            all.queues.extend(queues.0);
        }
        self.outbox.answer(to, Answer::ConsumeStats(all.into()));
    }

    /// Answers with how far every group has come in each topic that it consumes.
    pub(crate) fn show_all_progress(&mut self, caller: &Caller, ordered_only: bool) -> Result<(), Refusal> {
        caller.identity.check_admin("listing all groups")?;
        let is_wanted = |&(group, topic): &(&str, &str)| {
            self.catalog.groups.get(group).is_some()
                && self.catalog.topics.get(topic).is_some_and(|config| config.ordered || !ordered_only)
                && self.still_consumes(group, topic)
        };
        let pairs: BTreeSet<_> = self.catalog.offsets.pairs().filter(is_wanted).collect();
        let offsets = self.offsets_of(pairs.iter().copied())?;
        let requests = offsets.iter().flat_map(last_consumed).collect();
        self.log.read_all(requests, Pending::Operation(caller.reply_to, Step::AllConsumedStoreTimes(offsets)))
    }

    pub(crate) fn handle_all_consumed_store_times(
        &mut self,
        to: ReplyTo,
        offsets: Vec<TopicOffsets>,
        times: Vec<Option<i64>>,
    ) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let (mut lag, mut in_flight) = (0_i64, 0_i64);
        for (group, stats) in with_times(offsets, times) {
            for queue in stats.queues.values() {
                // A client may commit any offset.
                lag = lag.saturating_add(queue.broker_offset.saturating_sub(queue.consumer_offset));
                in_flight = in_flight.saturating_add(queue.pull_offset.saturating_sub(queue.consumer_offset));
            }
            groups.entry(group).or_default().push(stats);
        }
        let groups = groups.into_iter().map(|group| [group].into()).collect();
        let broker_address = self.env.config.advertised_address();
        self.outbox.answer(to, Answer::json(&AllProgress { groups, broker_address, lag, in_flight }));
    }

    /// A topic that the running consumers have dropped would show a lag that only grows.
    fn still_consumes(&self, group: &str, topic: &str) -> bool {
        self.clients.members.consumers(group).is_none_or(|consumers| consumers.subscriptions.get(topic).is_some())
    }

    /// The offsets for each pair of a group and a topic, unless the topic does not exist.
    fn offsets_of<'a>(
        &self,
        pairs: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Result<Vec<TopicOffsets>, Refusal> {
        let found =
            pairs.filter_map(|(group, topic)| Some((group, topic, self.catalog.topics.get(topic)?.read_queues())));
        check_queue_count(found.clone().map(|(.., ids)| ids.len()).sum())?;
        let offsets = found.map(|(group, topic, ids)| TopicOffsets {
            group: group.into(),
            per_second: self.env.traffic.rate(self.env.now.monotonic, Subject::DeliveredTo { topic, group }),
            queues: ids.map(|id| self.offsets_in_queue(group, topic, id)).collect(),
        });
        Ok(offsets.collect())
    }

    fn offsets_in_queue(&self, group: &str, topic: &str, id: u32) -> QueueOffsets {
        let committed = self.catalog.offsets.get(group, topic, id).unwrap_or(0);
        let popped = self.in_flight.find(group, topic, id);
        // What a group had pulled when its last member left will be pulled again.
        let pulled = || self.clients.members.consumers(group).and(self.env.traffic.pull_end(topic, group, id));
        QueueOffsets {
            queue: Queue::new(topic, &*self.env.config.name, id),
            end: self.log.queues().bounds(topic, id).max,
            committed,
            handed_out: popped.map_or_else(|| committed.max(pulled().unwrap_or(0)), |queue| queue.next()),
            in_flight: popped.map(|queue| queue.len() as u64),
        }
    }
}

/// Asks when the last message that the group has consumed in each queue was stored.
fn last_consumed(offsets: &TopicOffsets) -> impl Iterator<Item = Request> {
    offsets.queues.iter().map(|it| store_time_before(&it.queue, it.committed))
}

/// Each group with its progress in one topic. `times` are the replies to [`last_consumed`].
fn with_times(offsets: Vec<TopicOffsets>, times: Vec<Option<i64>>) -> impl Iterator<Item = (String, ConsumeStats)> {
    let mut times = times.into_iter();
    offsets.into_iter().map(move |TopicOffsets { group, per_second, queues }| {
        let queues = queues.into_iter().zip(&mut times).map(|(offsets, time)| {
            let progress = QueueProgress {
                broker_offset: offsets.end.cast_signed(),
                consumer_offset: offsets.committed.cast_signed(),
                pull_offset: offsets.handed_out.cast_signed(),
                in_flight: offsets.in_flight,
                last_store_ms: time.unwrap_or(0),
            };
            (offsets.queue, progress)
        });
        (group, ConsumeStats { per_second, queues: queues.collect(), waiting_retries: None })
    })
}
