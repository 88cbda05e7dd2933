//! The topics that the broker has, and how they come to be.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use serde::Serialize;

use super::deletions::Deletions;
use super::recent::remove_last_change;
use super::{Change, SharedMap};
use crate::broker::common::Refusal;
use crate::broker::config::BrokerConfig;
use crate::message::name::{
    self, HALF_OP_TOPIC, HALF_TOPIC, POP_JOURNAL_TOPIC, REPLY_SUFFIX, SCHEDULE_TOPIC, TEMPLATE_TOPIC, TIMER_TOPIC,
};
use crate::wire::commands::{DataVersion, OtherFields, TopicConfig, TopicTable};
use crate::wire::{Permissions, ResponseCode};

/// How many queues of [`TIMER_TOPIC`] hold timers.
pub(crate) const TIMER_QUEUE_COUNT: u32 = 54;
/// The member of `topics.json` that holds the [`Deletions`]. Slaves get it with the topics, and Apache ignores it.
const DELETIONS_KEY: &str = "ogiveDeletedTopics";

pub(crate) struct Topics {
    table: Table,
    /// Counts the changes in this run.
    revision: u64,
    /// Whether the table has changed in a way that `changed_names` does not tell.
    has_changed: bool,
    changed_names: BTreeSet<String>,
    saved: Snapshot,
    /// The topics that a crash would still forget, each with the revision that created it.
    unsaved: BTreeMap<String, u64>,
    /// The topics that were made again after the loss of the table, with a number of queues that is a guess.
    restored: BTreeSet<String>,
    settings: Settings,
}

/// A [`TopicTable`] whose clone is a cheap snapshot.
#[derive(Clone, Serialize)]
pub(super) struct Table {
    #[serde(rename = "dataVersion")]
    pub(super) version: DataVersion,
    #[serde(rename = "topicConfigTable")]
    topics: SharedMap<TopicConfig>,
    #[serde(flatten)]
    other: OtherFields,
    #[serde(rename = "ogiveDeletedTopics", skip_serializing_if = "Deletions::is_empty")]
    deletions: Arc<Deletions>,
}

/// The topics at one revision.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) revision: u64,
    pub(crate) topics: SharedMap<TopicConfig>,
}

/// What the settings say of topics.
struct Settings {
    built_in: Vec<TopicConfig>,
    auto_create: bool,
    default_queue_count: i32,
    max_count: usize,
}

impl Topics {
    pub(super) fn new(now_ms: i64, config: &BrokerConfig, table: TopicTable) -> Self {
        let settings = Settings::new(config);
        let mut table = settings.complete(now_ms, table);
        // No request can change the template, so a saved one has the count of an earlier setting.
        if let Some(template) = table.topics.get_mut(TEMPLATE_TOPIC) {
            template.read_count = settings.default_queue_count;
            template.write_count = settings.default_queue_count;
        }
        Self {
            saved: Snapshot { revision: 0, topics: table.topics.clone() },
            table,
            revision: 0,
            has_changed: false,
            changed_names: BTreeSet::new(),
            unsaved: BTreeMap::new(),
            restored: BTreeSet::new(),
            settings,
        }
    }

    pub(super) fn reconfigure(&mut self, now_ms: i64, old: &BrokerConfig, new: &BrokerConfig) {
        self.settings = Settings::new(new);
        let template_of = |config: &BrokerConfig| config.auto_create_topics.then_some(config.default_queue_count);
        let is_template_changed = template_of(old) != template_of(new);
        if is_template_changed {
            self.table.topics.remove(TEMPLATE_TOPIC);
            let template = self.settings.built_in.iter().find(|it| it.name == TEMPLATE_TOPIC && new.auto_create_topics);
            if let Some(template) = template {
                self.table.topics.insert(template.name.clone(), template.clone());
            }
        }
        // The broker's permission is a part of every route, and only a new revision is registered at once.
        if is_template_changed || old.permission != new.permission {
            self.note_change(now_ms, TEMPLATE_TOPIC);
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.table.topics.iter().map(|(name, _)| name)
    }

    pub(super) fn len(&self) -> usize {
        self.table.topics.len()
    }

    pub(crate) fn get(&self, topic: &str) -> Option<&TopicConfig> {
        self.table.topics.get(topic)
    }

    /// The topic, or code 17.
    pub(crate) fn require(&self, topic: &str) -> Result<&TopicConfig, Refusal> {
        self.get(topic).ok_or_else(|| match name::check_topic(topic) {
            Ok(()) => missing(topic, "create it with `mqadmin updateTopic`"),
            Err(invalid) => Refusal::new(ResponseCode::TOPIC_NOT_EXIST, invalid),
        })
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// The topics as they are on disk.
    pub(crate) fn saved(&self) -> &Snapshot {
        &self.saved
    }

    /// Whether the topic would outlive a crash.
    pub(crate) fn is_saved(&self, topic: &str) -> bool {
        !self.unsaved.contains_key(topic)
    }

    /// Creates or changes a topic.
    pub(crate) fn put(&mut self, now_ms: i64, topic: TopicConfig) -> Result<(), Refusal> {
        name::check_topic(&topic.name)?;
        let is_new = self.get(&topic.name).is_none();
        if is_new {
            self.check_room(&topic.name, 0)?;
        }
        self.note_change(now_ms, &topic.name);
        if is_new {
            self.unsaved.insert(topic.name.clone(), self.revision);
        }
        self.table.topics.insert(topic.name.clone(), topic);
        Ok(())
    }

    /// Creates or changes all of `topics`, or none.
    pub(crate) fn put_all(&mut self, now_ms: i64, topics: Vec<TopicConfig>) -> Result<(), Refusal> {
        topics.iter().try_for_each(|topic| name::check_topic(&topic.name))?;
        let new = BTreeSet::from_iter(topics.iter().map(|topic| &*topic.name).filter(|name| self.get(name).is_none()));
        new.iter().enumerate().try_for_each(|(index, name)| self.check_room(name, index))?;
        topics.into_iter().try_for_each(|topic| self.put(now_ms, topic))
    }

    /// Refuses a new `topic` that would be one too many after `other_count` other new ones.
    fn check_room(&self, topic: &str, other_count: usize) -> Result<(), Refusal> {
        let limit = self.settings.max_count;
        if self.table.topics.len() + other_count >= limit {
            return Err(missing(topic, &format!("it has its limit of {limit} topics (maxTopicNums)")));
        }
        Ok(())
    }

    /// Creates a topic that the broker needs, whatever the settings say of creating topics.
    pub(crate) fn ensure(&mut self, now_ms: i64, topic: &str, queue_count: i32) -> Result<&TopicConfig, Refusal> {
        if self.get(topic).is_none() {
            self.put(now_ms, TopicConfig::new(topic, queue_count, Permissions::READ_WRITE))?;
        }
        self.require(topic)
    }

    /// Creates the topic of a send, after the template that the send names and with at most `wanted` queues.
    pub(crate) fn create_for_send(
        &mut self,
        now_ms: i64,
        topic: &str,
        template: Option<&str>,
        wanted: i32,
    ) -> Result<&TopicConfig, Refusal> {
        let template = template.and_then(|template| self.get(template));
        match template.filter(|template| template.permissions.contains(Permissions::INHERIT)) {
            // The client takes the template's route for the topic's, so it may name any of these queues.
            Some(template) if self.settings.auto_create => {
                let queue_count = wanted.min(template.write_count).max(1);
                let permissions = template.permissions.without(Permissions::INHERIT);
                self.put(now_ms, TopicConfig::new(topic, queue_count, permissions))?;
                self.require(topic)
            }
            _ if topic.starts_with(name::RETRY_PREFIX) => self.ensure(now_ms, topic, 1),
            _ if self.settings.auto_create => Err(missing(topic, "the send names no topic to copy it from")),
            _ => Err(missing(topic, "create it with `mqadmin updateTopic`, or set autoCreateTopicEnable")),
        }
    }

    /// Creates or widens `topic`, so that it has the queue `id`.
    pub(crate) fn make_readable(&mut self, now_ms: i64, topic: &str, id: u32) {
        let count = id.saturating_add(1).try_into().unwrap_or(i32::MAX);
        let config = match self.get(topic) {
            _ if topic == name::CATALOG_CHANGES_TOPIC => return,
            Some(known) if count <= known.read_count.max(known.write_count) => return,
            Some(known) => TopicConfig { read_count: count, write_count: count, ..known.clone() },
            None => TopicConfig::new(topic, count.max(self.settings.default_queue_count), Permissions::READ_WRITE),
        };
        // Past the limit of topics, or under a name that no client may use, the queue stays out of reach.
        drop(self.put(now_ms, config));
    }

    /// Makes a queue readable whose topic the table has lost.
    pub(crate) fn restore(&mut self, now_ms: i64, topic: &str, id: u32) {
        self.make_readable(now_ms, topic, id);
        self.restored.insert(topic.into());
    }

    /// Widens a restored topic for a delayed or half message that is bound for it. Any other topic that lacks the
    /// queue may have been shrunk on purpose.
    pub(crate) fn widen_if_restored(&mut self, now_ms: i64, topic: &str, id: u32) {
        if self.restored.contains(topic) {
            self.restore(now_ms, topic, id);
        }
    }

    /// Removes a topic. Follow it with [`end_deletion`](Self::end_deletion) when the store has done the same.
    pub(crate) fn begin_deletion(&mut self, now_ms: i64, topic: &str) {
        self.remove(now_ms, topic);
        Arc::make_mut(&mut self.table.deletions).begin(topic);
    }

    pub(super) fn remove(&mut self, now_ms: i64, topic: &str) {
        self.table.topics.remove(topic);
        self.note_change(now_ms, topic);
    }

    /// `log` is the extent of the log just after the deletion, if any of its records may wait for the topic.
    pub(crate) fn end_deletion(&mut self, topic: &str, log: Option<Range<u64>>) {
        self.has_changed |= log.is_some();
        Arc::make_mut(&mut self.table.deletions).end(topic, log);
    }

    /// Whether `topic` was deleted after the record at `log_offset` was stored. It may have been created again.
    pub(crate) fn was_deleted_after(&self, topic: &str, log_offset: u64) -> bool {
        self.table.deletions.is_after(topic, log_offset)
    }

    /// Keeps deletions from covering records that are stored after a start on a log that was cut.
    pub(crate) fn clamp_deletions(&mut self, log_end: u64) {
        self.has_changed |= Arc::make_mut(&mut self.table.deletions).clamp_to_end(log_end);
    }

    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    /// A copy of every topic, without the deletions.
    pub(crate) fn to_plain_table(&self) -> TopicTable {
        let topics = self.table.topics.iter().map(|(name, topic)| (name.clone(), topic.clone())).collect();
        TopicTable { version: self.table.version, topics, other: self.table.other.clone() }
    }

    pub(super) fn adopt(&mut self, now_ms: i64, table: TopicTable) {
        let table = self.settings.complete(now_ms, table);
        if table.topics != self.table.topics || !table.deletions.is_same_as(&self.table.deletions) {
            self.table = table;
            self.restored.clear();
            self.revision += 1;
            self.has_changed = true;
        }
    }

    pub(super) fn take_change(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }

    /// The present state of a topic that has changed since it was last returned.
    pub(super) fn pop_changed(&mut self) -> Option<Change> {
        let name = self.changed_names.pop_first()?;
        Some(self.get(&name).cloned().map_or(Change::TopicDeleted(name), Change::Topic))
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot { revision: self.revision, topics: self.table.topics.clone() }
    }

    pub(super) fn handle_saved(&mut self, snapshot: Snapshot) {
        self.unsaved.retain(|_, created| *created > snapshot.revision);
        self.saved = snapshot;
    }

    fn note_change(&mut self, now_ms: i64, topic: &str) {
        self.restored.remove(topic);
        self.changed_names.insert(topic.into());
        self.table.version.advance(now_ms);
        self.revision += 1;
    }
}

impl Settings {
    fn new(config: &BrokerConfig) -> Self {
        let default_queue_count = config.default_queue_count.cast_signed();
        let template =
            |usable| Permissions::INHERIT | if usable { Permissions::READ_WRITE } else { Permissions::default() };
        let plain = |name: &str, queue_count| TopicConfig::new(name, queue_count, Permissions::READ_WRITE);
        let always = [
            TopicConfig::new(TEMPLATE_TOPIC, default_queue_count, template(true)),
            TopicConfig::new(&config.cluster_name, 16, template(config.cluster_topic)),
            TopicConfig::new(&config.name, 1, template(config.broker_topic)),
            TopicConfig::new(TIMER_TOPIC, TIMER_QUEUE_COUNT.cast_signed(), Permissions::READ),
            TopicConfig::new(POP_JOURNAL_TOPIC, 1, Permissions::READ),
            plain(&format!("{}{REPLY_SUFFIX}", config.cluster_name), 1),
            plain(SCHEDULE_TOPIC, config.delay_levels.len().try_into().unwrap_or(i32::MAX)),
            plain(HALF_TOPIC, 1),
            plain(HALF_OP_TOPIC, 1),
            plain("SELF_TEST_TOPIC", 1),
            plain("OFFSET_MOVED_EVENT", 1),
            plain("BenchmarkTest", 1024),
        ];
        let trace = config.trace_topic.then(|| plain(&config.trace_topic_name, 1));
        Self {
            built_in: always.into_iter().chain(trace).collect(),
            auto_create: config.auto_create_topics,
            default_queue_count,
            max_count: config.max_topics as usize,
        }
    }

    /// Fits a table that was read from a document to these settings.
    fn complete(&self, now_ms: i64, mut table: TopicTable) -> Table {
        for topic in &self.built_in {
            table.topics.entry(topic.name.clone()).or_insert_with(|| topic.clone());
        }
        if !self.auto_create {
            table.topics.remove(TEMPLATE_TOPIC);
        }
        // The settings may have changed the topics, and Apache's slaves look only at the version.
        table.version.advance(now_ms);
        let deletions = table.other.0.remove(DELETIONS_KEY).and_then(|value| serde_json::from_value(value).ok());
        remove_last_change(&mut table.other);
        let TopicTable { version, topics, other } = table;
        Table { version, topics: topics.into(), other, deletions: Arc::new(deletions.unwrap_or_default()) }
    }
}

fn missing(topic: &str, advice: &str) -> Refusal {
    Refusal::new(ResponseCode::TOPIC_NOT_EXIST, format_args!("the broker has no topic {topic:?}: {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json;

    fn topics() -> Topics {
        Topics::new(0, &BrokerConfig::default(), TopicTable::default())
    }

    #[test]
    fn deletions_reach_a_slave_and_the_next_run_but_no_name_server() {
        let mut master = topics();
        master.begin_deletion(0, "a");
        master.end_deletion("a", Some(0..100));
        let document = || json::from_slice(&json::to_vec(master.table())).unwrap();
        let mut slave = topics();
        slave.adopt(0, document());
        for topics in [slave, Topics::new(0, &BrokerConfig::default(), document())] {
            assert!(topics.was_deleted_after("a", 99) && !topics.was_deleted_after("a", 100));
            assert!(topics.to_plain_table().other.0.is_empty());
        }
    }

    #[test]
    fn only_a_restored_topic_is_widened() {
        let mut topics = topics();
        topics.restore(0, "restored", 0);
        topics.ensure(0, "known", 1).unwrap();
        let counts = ["restored", "known"].map(|topic| {
            topics.widen_if_restored(0, topic, 11);
            topics.get(topic).unwrap().read_count
        });
        assert_eq!(counts, [12, 1]);
    }
}
