//! Creating, deleting and showing consumer groups, and how far they have come.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::{MAX_QUEUES, check_queue_count, store_time_before};
use crate::broker::groups::SYSTEM_PREFIX;
use crate::broker::{Broker, Refusal};
use crate::message::name;
use crate::remoting::IncomingRequest;
use crate::wire::commands::{
    ConsumeStats, ConsumersRequest, DeleteGroupRequest, GroupConfig, GroupRequest, QueueProgress, TopicList,
};

impl Broker {
    pub(super) fn update_group(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        const MAX_BYTES: usize = 16 * 1024;
        // The fields that we do not know are kept, so their size needs a limit.
        if request.frame.body.len() > MAX_BYTES {
            return Err(Refusal::error(format_args!("a group's settings are at most {MAX_BYTES} bytes")));
        }
        let mut group: GroupConfig = self.body_of(request)?;
        // As on 5.x, a request without attributes leaves them as they are.
        if let Some(attributes) = self.groups.get(&group.name).and_then(|old| old.other.0.get(GroupConfig::ATTRIBUTES))
        {
            group.other.0.entry(GroupConfig::ATTRIBUTES).or_insert_with(|| attributes.clone());
        }
        if group.retry_queue_count > MAX_QUEUES as i32 {
            return Err(Refusal::error(format_args!("retryQueueNums is at most {MAX_QUEUES}")));
        }
        self.put_group(group)?;
        self.answer_when_saved(request.responder());
        Ok(())
    }

    pub(super) fn delete_group(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let DeleteGroupRequest { group, remove_offsets, clean_offsets } = request.frame.fields.parse()?;
        name::check_group(group)?;
        if group.starts_with(SYSTEM_PREFIX) {
            return Err(Refusal::error(format_args!("{group:?} is a system group, which only the broker changes")));
        }
        self.remove_group(group);
        if remove_offsets == Some(true) || clean_offsets == Some(true) {
            self.remove_offsets(|of, _| of == group);
        }
        self.answer_when_saved(request.responder());
        Ok(())
    }

    /// Unlike 5.x, it does not create the group that it is asked about.
    pub(super) fn show_group(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let GroupRequest { group } = request.frame.fields.parse()?;
        self.answer_json(request.responder(), &self.groups.require(group)?.clone())
    }

    pub(super) fn list_topics_of_group(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let GroupRequest { group } = request.frame.fields.parse()?;
        self.answer_json(request.responder(), &self.topics_with_offsets(group).collect::<TopicList>())
    }

    pub(super) fn show_progress(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let ConsumersRequest { group, topic, topics } = request.frame.fields.parse()?;
        let topics: BTreeSet<_> = match topics.or(topic) {
            Some(named) => named.split(';').collect(),
            None => {
                // A topic that the running consumers have dropped would show a lag that only grows.
                let consumers = self.members.consumers(group);
                let is_wanted = |topic: &&str| consumers.is_none_or(|it| it.subscriptions.contains_key(*topic));
                self.topics_with_offsets(group).filter(is_wanted).collect()
            }
        };
        let topics = topics.iter().filter_map(|&topic| Some((topic, self.topics.get(topic)?.read_queues())));
        check_queue_count(topics.clone().map(|(_, ids)| ids.len()).sum())?;

        let (mut queues, mut last_consumed) = (Vec::new(), Vec::new());
        for (topic, id) in topics.flat_map(|(topic, ids)| ids.map(move |id| (topic, id))) {
            let (queue, committed) = (self.own_queue(topic, id), self.offsets.get(group, topic, id).unwrap_or(0));
            last_consumed.push(store_time_before(&queue, committed));
            queues.push((queue, self.queues.bounds(topic, id).max.cast_signed(), committed.cast_signed()));
        }
        let (to, per_second) = (request.responder(), self.meter.committed_per_second(group));
        self.fetch_all_for(to, last_consumed, move |broker, times: Vec<Option<i64>>| {
            let queues = queues.into_iter().zip(times).map(|((queue, broker_offset, consumer_offset), time)| {
                let (pull_offset, last_store_ms) = (consumer_offset, time.unwrap_or(0));
                (queue, QueueProgress { broker_offset, consumer_offset, pull_offset, last_store_ms })
            });
            broker.answer_json(to, &ConsumeStats { per_second, queues: queues.collect() })
        })
    }

    fn topics_with_offsets(&self, group: &str) -> impl Iterator<Item = &str> {
        self.offsets.iter().filter(move |&(of, ..)| of == group).map(|(_, topic, ..)| topic)
    }
}
