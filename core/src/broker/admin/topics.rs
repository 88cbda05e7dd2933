//! Creating, deleting and showing topics.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;

use serde_json::{Map, Value};

use super::Administer;
use super::queues::{MAX_QUEUES, check_queue_count, store_time_before};
use crate::acl::Use;
use crate::broker::catalog::Document;
use crate::broker::common::{Caller, Refusal, ReplyTo};
use crate::broker::work::{Answer, Pending, Step, answer_once_saved};
use crate::message::name::{self, HALF_TOPIC, REPLY_SUFFIX, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::storage::{Bounds, Error, Status};
use crate::wire::Queue;
use crate::wire::commands::{GroupList, OtherFields, QueueStats, TopicConfig, TopicList, TopicStats};

impl Administer<'_> {
    /// Creates or changes all of `topics`, or none. Each keeps its attributes, but for the changes that come with it.
    pub(crate) fn update_topics(
        &mut self,
        caller: &Caller,
        topics: impl IntoIterator<Item = (TopicConfig, Vec<String>)>,
    ) -> Result<(), Refusal> {
        caller.identity.check_admin("changing a topic")?;
        let topics = topics.into_iter().map(|(topic, attribute_changes)| self.updated(topic, &attribute_changes));
        let topics = topics.collect::<Result<_, _>>()?;
        self.catalog.topics.put_all(self.env.now.unix_ms, topics)?;
        answer_once_saved(self.catalog, self.log, caller.reply_to);
        Ok(())
    }

    /// Deletes a topic with all that belongs to it, none of which would be right for a new topic of the same name.
    pub(crate) fn delete_topic(&mut self, caller: &Caller, topic: &str) -> Result<(), Refusal> {
        caller.identity.check_admin("deleting a topic")?;
        self.check_changeable(topic)?;
        // `mqadmin deleteSubGroup` asks slaves too, and stops at a refusal. A slave drops a topic when its master has.
        if !self.log.is_writable() {
            self.outbox.answer(caller.reply_to, Answer::Done);
            return Ok(());
        }
        if self.env.config.is_controller_mode() {
            // No cut brings the queues back, so a master that is cut off must not delete them. The save appends a record.
            self.catalog.save_now(Document::Offsets);
            let then = Pending::Operation(caller.reply_to, Step::ConfirmationBeforeDeletion(topic.into()));
            self.log.after_sync_and_confirmation(then);
            return Ok(());
        }
        self.begin_topic_deletion(caller.reply_to, topic)
    }

    pub(crate) fn begin_topic_deletion(&mut self, to: ReplyTo, topic: &str) -> Result<(), Refusal> {
        self.log.delete_topics([topic.into()], Pending::Operation(to, Step::TopicDeletion(topic.into())))?;
        let now_ms = self.env.now.unix_ms;
        self.catalog.topics.begin_deletion(now_ms, topic);
        self.catalog.offsets.remove_topic(now_ms, topic);
        self.catalog.request_modes.remove(|_, of| of == topic);
        self.in_flight.forget_where(self.env.now, |_, of| of == topic);
        self.clients.locks.remove(|_, of| of == topic);
        self.clients.members.forget_topic(topic);
        self.schedule.forget_topic(topic);
        Ok(())
    }

    /// Takes the store's `status` just after it has deleted `topic`.
    pub(crate) fn handle_topic_deletion(
        &mut self,
        to: ReplyTo,
        topic: &str,
        status: Result<Status, Error>,
    ) -> Result<(), Refusal> {
        let has_records = |topic| self.log.queues().of_topic(topic).any(|(_, bounds)| bounds.min < bounds.max);
        let may_have_waiting = [SCHEDULE_TOPIC, TIMER_TOPIC, HALF_TOPIC].into_iter().any(has_records);
        let log = status.as_ref().ok().filter(|_| may_have_waiting).map(|status| status.log_start..status.log_end);
        self.catalog.topics.end_deletion(topic, log);
        // Only now, since the appends and reads that were ahead of the deletion have still been counted.
        self.env.traffic.forget_topics(|of| of == topic);
        status.map_err(Refusal::error)?;
        // The answer waits for the next sync only, so that must cover both.
        self.catalog.save_now(Document::Topics);
        self.catalog.save_now(Document::Offsets);
        answer_once_saved(self.catalog, self.log, to);
        Ok(())
    }

    pub(crate) fn topic(&self, topic: &str) -> Result<&TopicConfig, Refusal> {
        self.catalog.topics.require(topic)
    }

    /// Answers with the extent of each queue. Unlike Apache, it also lists the queues that a lower count has left
    /// behind, so that a tool can find them.
    pub(crate) fn show_topic_stats(&mut self, caller: &Caller, topic: &str) -> Result<(), Refusal> {
        caller.identity.check_topic(Use::Inspect, topic)?;
        let ids = self.catalog.topics.require(topic)?.write_queues();
        check_queue_count(ids.len())?;
        let queues = self.log.queues();
        let left_behind = queues.of_topic(topic).filter(|&(id, bounds)| id >= ids.end && bounds.max > 0);
        let all = ids.clone().map(|id| (id, queues.bounds(topic, id))).chain(left_behind);
        let all: Vec<_> = all.map(|(id, bounds)| (Queue::new(topic, &*self.env.config.name, id), bounds)).collect();
        let newest = all.iter().map(|(queue, bounds)| store_time_before(queue, bounds.max)).collect();
        self.log.read_all(newest, Pending::Operation(caller.reply_to, Step::NewestStoreTimes(all)))
    }

    pub(crate) fn handle_newest_store_times(
        &mut self,
        to: ReplyTo,
        queues: Vec<(Queue, Bounds)>,
        times: Vec<Option<i64>>,
    ) {
        let queues = queues.into_iter().zip(times).map(|((queue, Bounds { min, max }), time)| {
            (queue, QueueStats { min_offset: min.cast_signed(), max_offset: max, last_store_ms: time.unwrap_or(0) })
        });
        self.outbox.answer(to, Answer::TopicStats(TopicStats { queues: queues.collect() }));
    }

    pub(crate) fn system_topics(&self) -> TopicList {
        self.catalog.topics.names().filter(|topic| self.is_system_topic(topic)).collect()
    }

    /// The groups that subscribe to a topic or have offsets in it.
    pub(crate) fn groups_of_topic(&self, topic: &str) -> GroupList {
        let with_offsets = self.catalog.offsets.groups_of(topic);
        GroupList { groups: self.clients.members.subscribers(topic).chain(with_offsets).map(String::from).collect() }
    }

    /// Checks a topic's new settings, and gives it its attributes.
    fn updated(&self, mut topic: TopicConfig, attribute_changes: &[String]) -> Result<TopicConfig, Refusal> {
        self.check_changeable(&topic.name)?;
        let refuse = |rule: &dyn Display| Refusal::error(format_args!("the topic {:?}: {rule}", topic.name));
        let is_in_range = |count| usize::try_from(count).is_ok_and(|count| count <= MAX_QUEUES);
        if !(is_in_range(topic.read_count) && is_in_range(topic.write_count)) {
            return Err(refuse(&format_args!("readQueueNums and writeQueueNums are 0 to {MAX_QUEUES}")));
        }
        if !(0..=7).contains(&topic.permissions.0) {
            return Err(refuse(&"perm is a sum of 4 (read), 2 (write) and 1 (inherit)"));
        }
        topic.other = self.catalog.topics.get(&topic.name).map(|old| old.other.clone()).unwrap_or_default();
        for change in attribute_changes {
            change_attribute(&mut topic.other, change)?;
        }
        Ok(topic)
    }

    fn check_changeable(&self, topic: &str) -> Result<(), Refusal> {
        name::check_topic(topic)?;
        if self.is_system_topic(topic) {
            return Err(Refusal::error(format_args!("{topic:?} is a system topic, which only the broker changes")));
        }
        Ok(())
    }

    pub(super) fn is_system_topic(&self, topic: &str) -> bool {
        name::is_system_topic(topic)
            || topic == self.env.config.name
            || topic.strip_suffix(REPLY_SUFFIX).unwrap_or(topic) == self.env.config.cluster_name
    }
}

/// Applies `+name=value` or `-name`.
fn change_attribute(other: &mut OtherFields, change: &str) -> Result<(), Refusal> {
    let mut attributes = if let Some(Value::Object(map)) = other.0.remove("attributes") { map } else { Map::new() };
    let added = change.strip_prefix('+').and_then(|setting| setting.split_once('='));
    match (change.strip_prefix('-'), added) {
        (Some(name), _) => attributes.remove(name),
        (_, Some((name, value))) if is_supported(name, value) => attributes.insert(name.into(), value.into()),
        _ => return Err(Refusal::error(format_args!("the topic attribute {change:?} is not supported"))),
    };
    other.0.insert("attributes".into(), attributes.into());
    Ok(())
}

/// The message type is only kept for tools to read, as on Apache's broker. Other values would promise a kind of queue
/// or of retention that this broker does not have.
fn is_supported(attribute: &str, value: &str) -> bool {
    match attribute {
        "message.type" => matches!(value, "UNSPECIFIED" | "NORMAL" | "FIFO" | "DELAY" | "TRANSACTION" | "MIXED"),
        "queue.type" => value == "SimpleCQ",
        "cleanup.policy" => value == "DELETE",
        _ => false,
    }
}
