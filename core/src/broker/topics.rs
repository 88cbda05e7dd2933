//! The topics that the broker has, and how they come to be.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::delay::{TIMER_LANE_COUNT, TIMER_TOPIC};
use super::documents::Document;
use super::{Broker, BrokerConfig, Refusal};
use crate::Now;
use crate::message::name::{self, HALF_OP_TOPIC, HALF_TOPIC, REPLY_SUFFIX, SCHEDULE_TOPIC, TEMPLATE_TOPIC};
use crate::storage::Request;
use crate::wire::commands::{DataVersion, TopicConfig, TopicTable};
use crate::wire::{Permissions, ResponseCode};

pub(super) struct Topics {
    table: TopicTable,
    /// The topics that a crash would still forget, each with the table's counter at its creation.
    unsaved: BTreeMap<String, i64>,
    /// The topics that were made again after the loss of the table, with a number of queues that is a guess.
    restored: BTreeSet<String>,
}

impl Topics {
    pub(super) fn new(now: Now, config: &BrokerConfig, mut table: TopicTable) -> Self {
        for topic in built_in(config) {
            table.topics.entry(topic.name.clone()).or_insert(topic);
        }
        if !config.auto_create_topics {
            table.topics.remove(TEMPLATE_TOPIC);
        }
        // The settings may have changed what is registered, and a name server looks only at the version.
        table.version.advance(now.unix_ms);
        Self { table, unsaved: BTreeMap::new(), restored: BTreeSet::new() }
    }

    pub(super) fn table(&self) -> &TopicTable {
        &self.table
    }

    pub(super) fn get(&self, topic: &str) -> Option<&TopicConfig> {
        self.table.topics.get(topic)
    }

    /// The topic, or code 17.
    pub(super) fn require(&self, topic: &str) -> Result<&TopicConfig, Refusal> {
        self.get(topic).ok_or_else(|| match name::check_topic(topic) {
            Ok(()) => missing(topic, "create it with `mqadmin updateTopic`"),
            Err(invalid) => Refusal::new(ResponseCode::TOPIC_NOT_EXIST, invalid),
        })
    }

    pub(super) fn is_saved(&self, topic: &str) -> bool {
        !self.unsaved.contains_key(topic)
    }

    pub(super) fn mark_saved(&mut self, version: DataVersion) {
        self.unsaved.retain(|_, created| *created > version.counter);
    }
}

impl Broker {
    /// Makes every queue that holds records readable.
    pub(super) fn restore_topics_from_queues(&mut self) {
        let queues = self.queues.iter().filter(|(.., bounds)| bounds.min < bounds.max);
        for (topic, id) in queues.map(|(topic, id, _)| (String::from(topic), id)).collect::<Vec<_>>() {
            self.restore_queue(&topic, id);
        }
    }

    /// Widens a restored topic for a parked message that is bound for it. Any other topic that lacks the queue may have
    /// been shrunk or deleted on purpose.
    pub(super) fn widen_if_restored(&mut self, topic: &str, queue_id: u32) {
        if self.topics.restored.contains(topic) {
            self.restore_queue(topic, queue_id);
        }
    }

    fn restore_queue(&mut self, topic: &str, id: u32) {
        self.make_readable(topic, id);
        self.topics.restored.insert(topic.into());
    }

    /// Creates or widens `topic`, so that it has the queue `id`.
    pub(super) fn make_readable(&mut self, topic: &str, id: u32) {
        let count = id.saturating_add(1).try_into().unwrap_or(i32::MAX);
        let config = match self.topics.get(topic) {
            Some(known) if count <= known.read_count.max(known.write_count) => return,
            Some(known) => TopicConfig { read_count: count, write_count: count, ..known.clone() },
            None => {
                let count = count.max(self.config.default_queue_count.cast_signed());
                TopicConfig::new(topic, count, Permissions::READ_WRITE)
            }
        };
        // Past the limit of topics, or under a name that no client may use, the queue stays out of reach.
        drop(self.put_topic(config));
    }

    /// Creates or changes a topic, saves it and tells the name servers.
    pub(super) fn put_topic(&mut self, topic: TopicConfig) -> Result<(), Refusal> {
        name::check_topic(&topic.name)?;
        let is_new = self.topics.get(&topic.name).is_none();
        let limit = self.config.max_topics;
        if is_new && self.topics.table.topics.len() >= limit as usize {
            return Err(missing(&topic.name, &format!("it has its limit of {limit} topics (maxTopicNums)")));
        }
        self.topics_changed(&topic.name);
        if is_new {
            self.topics.unsaved.insert(topic.name.clone(), self.topics.table.version.counter);
        }
        self.topics.table.topics.insert(topic.name.clone(), topic);
        Ok(())
    }

    /// Deletes a topic with its messages and its offsets, which would be wrong for a new topic of the same name.
    pub(super) fn remove_topic(&mut self, topic: &str) {
        self.topics.table.topics.remove(topic);
        self.topics_changed(topic);
        self.remove_offsets(|_, other| other == topic);
        let topic = Arc::<str>::from(topic);
        // Appends that are ahead of this in the store's hands still move the queues' ends.
        self.journal.push(Request::DeleteTopic(topic.clone()), move |broker| {
            broker.queues.remove(&topic).for_each(|queue_id| broker.wake_pulls(&topic, queue_id));
        });
    }

    /// Creates a topic that the broker needs, whatever the settings say of creating topics.
    pub(super) fn ensure_topic(&mut self, topic: &str, queue_count: i32) -> Result<&TopicConfig, Refusal> {
        if self.topics.get(topic).is_none() {
            self.put_topic(TopicConfig::new(topic, queue_count, Permissions::READ_WRITE))?;
        }
        self.topics.require(topic)
    }

    /// Creates the topic of a send, after the template that the send names.
    pub(super) fn create_for_send(&mut self, topic: &str, template: Option<&str>, wanted: i32) -> Result<(), Refusal> {
        let template = template.and_then(|template| self.topics.get(template));
        match template.filter(|template| template.permissions.contains(Permissions::INHERIT)) {
            // The client takes the template's route for the topic's, so it may name any of these queues.
            Some(template) if self.config.auto_create_topics => {
                let queue_count = wanted.min(template.write_count).max(1);
                self.put_topic(TopicConfig::new(topic, queue_count, template.permissions.without(Permissions::INHERIT)))
            }
            _ if topic.starts_with(name::RETRY_PREFIX) => self.ensure_topic(topic, 1).map(drop),
            _ if self.config.auto_create_topics => Err(missing(topic, "the send names no topic to copy it from")),
            _ => Err(missing(topic, "create it with `mqadmin updateTopic`, or set autoCreateTopicEnable")),
        }
    }

    fn topics_changed(&mut self, topic: &str) {
        self.topics.restored.remove(topic);
        self.topics.table.version.advance(self.now.unix_ms);
        self.documents.save_now(Document::Topics);
        self.registrar.topics_changed();
    }
}

fn missing(topic: &str, advice: &str) -> Refusal {
    Refusal::new(ResponseCode::TOPIC_NOT_EXIST, format_args!("the broker has no topic {topic:?}: {advice}"))
}

fn built_in(config: &BrokerConfig) -> impl Iterator<Item = TopicConfig> {
    let count = |count: usize| count.try_into().unwrap_or(i32::MAX);
    let template =
        |usable| Permissions::INHERIT | if usable { Permissions::READ_WRITE } else { Permissions::default() };
    let plain = |name: &str, queue_count| TopicConfig::new(name, queue_count, Permissions::READ_WRITE);
    [
        TopicConfig::new(TEMPLATE_TOPIC, count(config.default_queue_count as usize), template(true)),
        TopicConfig::new(&config.cluster_name, 16, template(config.cluster_topic)),
        TopicConfig::new(&config.name, 1, template(config.broker_topic)),
        TopicConfig::new(TIMER_TOPIC, count(TIMER_LANE_COUNT), Permissions::READ),
        plain(&format!("{}{REPLY_SUFFIX}", config.cluster_name), 1),
        plain(SCHEDULE_TOPIC, count(config.delay_levels.len())),
        plain(HALF_TOPIC, 1),
        plain(HALF_OP_TOPIC, 1),
        plain("SELF_TEST_TOPIC", 1),
        plain("OFFSET_MOVED_EVENT", 1),
        plain("BenchmarkTest", 1024),
    ]
    .into_iter()
    .chain(config.trace_topic.then(|| plain(&config.trace_topic_name, 1)))
}
