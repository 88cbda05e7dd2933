//! Creating, deleting and showing consumer groups, and how far they have come.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::Administer;
use super::queues::{MAX_QUEUES, check_queue_count, store_time_before};
use crate::broker::catalog::{Document, SYSTEM_GROUP_PREFIX};
use crate::broker::common::{Caller, Refusal, ReplyTo};
use crate::broker::work::{Answer, Pending, QueueOffsets, Step, answer_once_saved};
use crate::message::name;
use crate::wire::Queue;
use crate::wire::commands::{ConsumeStats, GroupConfig, QueueProgress, RequestModeSetting};

impl Administer<'_> {
    pub(crate) fn update_group(&mut self, caller: &Caller, mut group: GroupConfig) -> Result<(), Refusal> {
        caller.identity.check_admin("changing a group")?;
        // As on 5.x, a request without attributes leaves them as they are.
        let old = self.catalog.groups.get(&group.name);
        if let Some(attributes) = old.and_then(|old| old.other.0.get(GroupConfig::ATTRIBUTES)) {
            group.other.0.entry(GroupConfig::ATTRIBUTES).or_insert_with(|| attributes.clone());
        }
        if group.retry_queue_count > MAX_QUEUES as i32 {
            return Err(Refusal::error(format_args!("retryQueueNums is at most {MAX_QUEUES}")));
        }
        self.catalog.groups.put(self.env.now.unix_ms, group)?;
        answer_once_saved(self.catalog, self.log, caller.reply_to);
        Ok(())
    }

    pub(crate) fn delete_group(&mut self, caller: &Caller, group: &str, with_offsets: bool) -> Result<(), Refusal> {
        caller.identity.check_admin("deleting a group")?;
        name::check_group(group)?;
        if group.starts_with(SYSTEM_GROUP_PREFIX) {
            return Err(Refusal::error(format_args!("{group:?} is a system group, which only the broker changes")));
        }
        let now_ms = self.env.now.unix_ms;
        self.catalog.groups.remove(now_ms, group);
        self.catalog.request_modes.remove(|of, _| of == group);
        // A member that is still running relies on its locks.
        if self.clients.members.consumers(group).is_none() {
            self.clients.locks.remove(|of, _| of == group);
        }
        if with_offsets {
            self.in_flight.forget_where(self.env.now, |of, _| of == group);
            self.catalog.offsets.remove(now_ms, |of, _| of == group);
            self.catalog.save_now(Document::Offsets);
        }
        answer_once_saved(self.catalog, self.log, caller.reply_to);
        Ok(())
    }

    /// Sets what the group's members are told when they ask for their queues of a topic.
    pub(crate) fn set_request_mode(&mut self, caller: &Caller, setting: RequestModeSetting) -> Result<(), Refusal> {
        caller.identity.check_admin("changing a request mode")?;
        if setting.topic.starts_with(name::RETRY_PREFIX) {
            return Err(Refusal::forbidden("a retry topic is always pulled"));
        }
        self.catalog.topics.require(&setting.topic)?;
        self.catalog.groups.ensure(self.env.now.unix_ms, &setting.group)?;
        self.catalog.request_modes.put(setting)?;
        self.log.after_sync(Pending::Operation(caller.reply_to, Step::Sync(Answer::Done.into())));
        Ok(())
    }

    /// Unlike 5.x, it does not create the group that it is asked about.
    pub(crate) fn group(&self, group: &str) -> Result<&GroupConfig, Refusal> {
        self.catalog.groups.require(group)
    }

    /// The topics in which a group has offsets, each once for every queue.
    pub(crate) fn topics_of_group(&self, group: &str) -> impl Iterator<Item = &str> {
        self.catalog.offsets.iter().filter(move |&(of, ..)| of == group).map(|(_, topic, ..)| topic)
    }

    /// Answers with how far a group has come in `topics`, which `;` divides, or else in all that it consumes.
    pub(crate) fn show_progress(&mut self, caller: &Caller, group: &str, topics: Option<&str>) -> Result<(), Refusal> {
        let named = topics.into_iter().flat_map(|topics| topics.split(';')).filter(|topic| !topic.is_empty());
        caller.identity.check_consumer(group, named)?;
        let topics: BTreeSet<_> = match topics {
            Some(named) => named.split(';').collect(),
            None => {
                // A topic that the running consumers have dropped would show a lag that only grows.
                let consumers = self.clients.members.consumers(group);
                let is_wanted = |topic: &&str| consumers.is_none_or(|it| it.subscriptions.get(topic).is_some());
                self.topics_of_group(group).filter(is_wanted).collect()
            }
        };
        let topics = topics.iter().filter_map(|&topic| Some((topic, self.catalog.topics.get(topic)?.read_queues())));
        check_queue_count(topics.clone().map(|(_, ids)| ids.len()).sum())?;

        let offsets_of = |(topic, id): (&str, u32)| QueueOffsets {
            queue: Queue::new(topic, &*self.env.config.name, id),
            end: self.log.queues().bounds(topic, id).max,
            committed: self.catalog.offsets.get(group, topic, id).unwrap_or(0),
            popped: self.in_flight.find(group, topic, id).map(|queue| (queue.next(), queue.len() as u64)),
        };
        let queues: Vec<_> = topics.flat_map(|(topic, ids)| ids.map(move |id| (topic, id))).map(offsets_of).collect();
        let last_consumed = queues.iter().map(|it| store_time_before(&it.queue, it.committed)).collect();
        let step = Step::ConsumedStoreTimes { group: group.into(), queues };
        self.log.read_all(last_consumed, Pending::Operation(caller.reply_to, step))
    }

    pub(crate) fn handle_consumed_store_times(
        &mut self,
        to: ReplyTo,
        group: &str,
        queues: Vec<QueueOffsets>,
        times: Vec<Option<i64>>,
    ) {
        let queues = queues.into_iter().zip(times).map(|(QueueOffsets { queue, end, committed, popped }, time)| {
            let progress = QueueProgress {
                broker_offset: end.cast_signed(),
                consumer_offset: committed.cast_signed(),
                pull_offset: popped.map_or(committed, |(next, _)| next).cast_signed(),
                in_flight: popped.map(|(_, count)| count),
                last_store_ms: time.unwrap_or(0),
            };
            (queue, progress)
        });
        let stats = ConsumeStats {
            per_second: self.env.meter.committed_per_second(group),
            queues: queues.collect(),
            waiting_retries: self.schedule.waiting_retries().map(|counts| counts.get(group).copied().unwrap_or(0)),
        };
        self.outbox.answer(to, Answer::ConsumeStats(stats.into()));
    }
}
