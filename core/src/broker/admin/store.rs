//! Looking into the store's queues, and freeing its space.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};

use super::Administer;
use crate::acl::Use;
use crate::broker::catalog::Document;
use crate::broker::common::{Caller, Refusal, ReplyTo};
use crate::broker::work::{Answer, Pending, Step, answer_once_saved};
use crate::storage::{Bounds, Entry, QueueName, Request};
use crate::wire::commands::{QueueEntries, QueueEntry};

/// The most entries of a queue in one answer.
const MAX_ENTRIES: u32 = 10_000;
/// Apache's light message queues have no settings, and are in use all the same.
const LIGHT_QUEUE_PREFIX: &str = "%LMQ%";

impl Administer<'_> {
    /// Answers with up to `count` entries of a queue from `offset` on, and whether `group` would read each.
    pub(crate) fn show_entries(
        &mut self,
        caller: &Caller,
        queue: QueueName,
        offset: u64,
        count: u32,
        group: Option<&str>,
    ) -> Result<(), Refusal> {
        caller.identity.check_topic(Use::Inspect, &queue.topic)?;
        group.map_or(Ok(()), |group| caller.identity.check_group(group))?;
        let config = self.catalog.topics.require(&queue.topic)?;
        let Bounds { min, max } = self.log.queues().bounds(&queue.topic, queue.id);
        if max == 0 && !config.read_queues().contains(&queue.id) {
            return Err(Refusal::no_such_queue(&queue.topic, queue.id.into(), config.read_count));
        }
        if !(min..=max).contains(&offset) {
            return Err(Refusal::error(format_args!("the index must be {min} to {max}")));
        }
        if count > MAX_ENTRIES {
            return Err(Refusal::error(format_args!("one answer has at most {MAX_ENTRIES} entries, not {count}")));
        }
        let request = Request::Entries { queue: queue.clone(), offsets: offset..offset + u64::from(count) };
        let step = Step::Entries { queue, group: group.map(String::from) };
        self.log.read_for(caller.connection(), request, Pending::Operation(caller.reply_to, step))
    }

    pub(crate) fn handle_entries(&mut self, to: ReplyTo, queue: &QueueName, group: Option<&str>, entries: Vec<Entry>) {
        let subscribed = group.and_then(|group| self.clients.members.consumers(group)?.subscriptions.get(&queue.topic));
        let filter = subscribed.and_then(|subscribed| subscribed.filter.as_ref().ok());
        let entries = entries.into_iter().map(|Entry { log_offset, size, tag_code }| {
            let is_wanted = filter.is_some_and(|it| it.tag_codes().is_none_or(|codes| codes.contains(&tag_code)));
            QueueEntry { log_offset, size, tag_code, is_wanted }
        });
        let bounds = self.log.queues().bounds(&queue.topic, queue.id);
        let unsubscribed = group.filter(|_| subscribed.is_none());
        let answer = Answer::json(&QueueEntries {
            min_offset: bounds.min,
            max_offset: bounds.max,
            entries: entries.collect(),
            subscription: subscribed.map(|subscribed| &subscribed.subscription),
            filter_note: unsubscribed.map(|group| format!("no connected member of {group:?} subscribes to the topic")),
        });
        self.outbox.answer(to, answer);
    }

    /// Has the store remove what has expired, without waiting for `deleteWhen`. The answer says that it will.
    pub(crate) fn remove_expired(&mut self, caller: &Caller) -> Result<(), Refusal> {
        caller.identity.check_admin("removing expired files")?;
        self.log.read_all(vec![Request::RemoveExpired], Pending::Operation(caller.reply_to, Step::RemovalBegun))
    }

    /// Deletes the queues of the topics that the broker has no settings for, and the offsets in them.
    pub(crate) fn delete_unused_queues(&mut self, caller: &Caller) -> Result<(), Refusal> {
        caller.identity.check_admin("deleting queues")?;
        let is_unused = |topic: &&str| {
            self.catalog.topics.get(topic).is_none()
                && !self.is_system_topic(topic)
                && !topic.starts_with(LIGHT_QUEUE_PREFIX)
        };
        let unused: BTreeSet<Arc<str>> = self.log.queues().topics().filter(is_unused).map(Arc::from).collect();
        if unused.is_empty() {
            self.outbox.answer(caller.reply_to, Answer::Done);
            return Ok(());
        }
        self.log.delete_topics(unused.iter().cloned(), Pending::Operation(caller.reply_to, Step::QueueDeletion))?;
        self.catalog.offsets.remove(self.env.now.unix_ms, |_, topic| unused.contains(topic));
        self.env.traffic.forget_topics(|topic| unused.contains(topic));
        Ok(())
    }

    pub(crate) fn handle_queue_deletion(&mut self, to: ReplyTo) {
        self.catalog.save_now(Document::Offsets);
        answer_once_saved(self.catalog, self.log, to);
    }
}
