//! Creating, deleting and showing consumer groups.

use alloc::vec::Vec;

use super::Administer;
use super::queues::MAX_QUEUES;
use crate::broker::catalog::{Document, SYSTEM_GROUP_PREFIX};
use crate::broker::common::{Caller, Refusal};
use crate::broker::work::{Answer, Pending, Step, answer_once_saved};
use crate::message::name;
use crate::wire::commands::{GroupConfig, RequestModeSetting};

impl Administer<'_> {
    /// Creates or changes all of `groups`, or none.
    pub(crate) fn update_groups(&mut self, caller: &Caller, mut groups: Vec<GroupConfig>) -> Result<(), Refusal> {
        caller.identity.check_admin("changing a group")?;
        // The master's groups would soon replace the change, and whoever asks may not know of an election.
        if self.env.config.is_controller_mode() {
            self.log.check_writable()?;
        }
        for group in &mut groups {
            // As on 5.x, a request without attributes leaves them as they are.
            let old = self.catalog.groups.get(&group.name);
            if let Some(attributes) = old.and_then(|old| old.other.0.get(GroupConfig::ATTRIBUTES)) {
                group.other.0.entry(GroupConfig::ATTRIBUTES).or_insert_with(|| attributes.clone());
            }
            if group.retry_queue_count > MAX_QUEUES as i32 {
                return Err(Refusal::error(format_args!("retryQueueNums is at most {MAX_QUEUES}")));
            }
        }
        self.catalog.groups.put_all(self.env.now.unix_ms, groups)?;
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
        self.env.traffic.forget_groups(|of| of == group);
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
        self.catalog.set_request_mode(setting)?;
        self.log.after_sync_and_confirmation(Pending::Operation(caller.reply_to, Step::Sync(Answer::Done.into())));
        Ok(())
    }

    /// Unlike 5.x, it does not create the group that it is asked about.
    pub(crate) fn group(&self, group: &str) -> Result<&GroupConfig, Refusal> {
        self.catalog.groups.require(group)
    }

    /// The topics in which a group has offsets.
    pub(crate) fn topics_of_group(&self, group: &str) -> impl Iterator<Item = &str> {
        self.catalog.offsets.pairs().filter(move |&(of, _)| of == group).map(|(_, topic)| topic)
    }
}
