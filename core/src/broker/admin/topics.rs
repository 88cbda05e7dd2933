//! Creating, deleting and showing topics.

use alloc::string::String;
use alloc::vec::Vec;

use serde_json::{Map, Value};

use super::{MAX_QUEUES, check_queue_count, store_time_before};
use crate::broker::{Broker, Refusal};
use crate::message::name::{self, REPLY_SUFFIX};
use crate::remoting::IncomingRequest;
use crate::wire::commands::{
    GroupList, OtherFields, QueueStats, Tagging, TopicConfig, TopicList, TopicRequest, TopicStats, UpdateTopicRequest,
};

impl Broker {
    pub(super) fn update_topic(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let header: UpdateTopicRequest<'_> = request.frame.fields.parse()?;
        let UpdateTopicRequest { topic, read_count, write_count, permissions, .. } = header;
        self.check_changeable(topic)?;
        if ![read_count, write_count].iter().all(|&count| usize::try_from(count).is_ok_and(|it| it <= MAX_QUEUES)) {
            return Err(Refusal::error(format_args!("readQueueNums and writeQueueNums are 0 to {MAX_QUEUES}")));
        }
        if !(0..=7).contains(&permissions.0) {
            return Err(Refusal::error("perm is a sum of 4 (read), 2 (write) and 1 (inherit)"));
        }
        let tagging = match header.tagging {
            None | Some("SINGLE_TAG") => Tagging::Single,
            Some("MULTI_TAG") => Tagging::Multiple,
            Some(_) => return Err(Refusal::error("topicFilterType is SINGLE_TAG or MULTI_TAG")),
        };
        let mut other = self.topics.get(topic).map(|old| old.other.clone()).unwrap_or_default();
        header
            .attributes
            .into_iter()
            .flat_map(|it| it.split(','))
            .try_for_each(|it| change_attribute(&mut other, it))?;

        let (sys_flag, ordered) = (header.sys_flag.unwrap_or(0), header.ordered.unwrap_or(false));
        let name = topic.into();
        self.put_topic(TopicConfig { name, read_count, write_count, permissions, tagging, sys_flag, ordered, other })?;
        self.answer_when_saved(request.responder());
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let TopicRequest { topic } = request.frame.fields.parse()?;
        self.check_changeable(topic)?;
        self.remove_topic(topic);
        self.answer_when_saved(request.responder());
        Ok(())
    }

    pub(super) fn show_topic(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let TopicRequest { topic } = request.frame.fields.parse()?;
        self.answer_json(request.responder(), &self.topics.require(topic)?.clone())
    }

    pub(super) fn show_topic_stats(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let TopicRequest { topic } = request.frame.fields.parse()?;
        let (to, ids) = (request.responder(), self.topics.require(topic)?.write_queues());
        check_queue_count(ids.len())?;
        // Unlike Apache, it also lists the queues that a lower count has left behind, so that a tool can find them.
        let ids = ids.clone().chain(self.queues.written_ids(topic, ids.end));
        let queues: Vec<_> = ids.map(|id| (self.own_queue(topic, id), self.queues.bounds(topic, id))).collect();
        let newest: Vec<_> = queues.iter().map(|(queue, bounds)| store_time_before(queue, bounds.max)).collect();
        self.fetch_all_for(to, newest, move |broker, times: Vec<Option<i64>>| {
            let queues = queues.into_iter().zip(times).map(|((queue, bounds), time)| {
                let (min_offset, max_offset) = (bounds.min.cast_signed(), bounds.max);
                (queue, QueueStats { min_offset, max_offset, last_store_ms: time.unwrap_or(0) })
            });
            broker.answer_json(to, &TopicStats { queues: queues.collect() })
        })
    }

    pub(super) fn list_system_topics(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let topics: TopicList = self.topics.table().topics.keys().filter(|topic| self.is_own_topic(topic)).collect();
        self.answer_json(request.responder(), &topics)
    }

    pub(super) fn list_groups_of_topic(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let TopicRequest { topic } = request.frame.fields.parse()?;
        let with_offsets = self.offsets.iter().filter(|&(_, of, ..)| of == topic).map(|(group, ..)| group);
        let groups = self.members.subscribers(topic).chain(with_offsets).map(String::from).collect();
        self.answer_json(request.responder(), &GroupList { groups })
    }

    fn check_changeable(&self, topic: &str) -> Result<(), Refusal> {
        name::check_topic(topic)?;
        if self.is_own_topic(topic) {
            return Err(Refusal::error(format_args!("{topic:?} is a system topic, which only the broker changes")));
        }
        Ok(())
    }

    fn is_own_topic(&self, topic: &str) -> bool {
        name::is_system_topic(topic)
            || topic == self.config.name
            || topic.strip_suffix(REPLY_SUFFIX).unwrap_or(topic) == self.config.cluster_name
    }
}

/// Applies `+name=value` or `-name`. The message type is only kept for tools to read, as on Apache's broker. Other
/// values would promise a kind of queue or of retention that this broker does not have.
fn change_attribute(other: &mut OtherFields, change: &str) -> Result<(), Refusal> {
    let mut attributes = if let Some(Value::Object(map)) = other.0.remove("attributes") { map } else { Map::new() };
    match (change.strip_prefix('-'), change.strip_prefix('+').and_then(|setting| setting.split_once('='))) {
        (Some(name), _) => attributes.remove(name),
        (
            _,
            Some((
                name @ "message.type",
                value @ ("UNSPECIFIED" | "NORMAL" | "FIFO" | "DELAY" | "TRANSACTION" | "MIXED"),
            )),
        )
        | (_, Some((name @ "queue.type", value @ "SimpleCQ") | (name @ "cleanup.policy", value @ "DELETE"))) => {
            attributes.insert(name.into(), value.into())
        }
        _ => return Err(Refusal::error(format_args!("the topic attribute {change:?} is not supported"))),
    };
    other.0.insert("attributes".into(), attributes.into());
    Ok(())
}
