//! Changes to the catalog as records in the log, in controller mode.
//!
//! A slave fetches its master's documents only from time to time. So the master also appends each change whose loss
//! would do more than repeat messages, and the slave applies and saves that before it reports the record as stored. A
//! change that was answered has then reached every broker that can be elected.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Catalog, Document};
use crate::broker::common::Refusal;
use crate::wire::commands::{GroupConfig, RequestModeSetting, TopicConfig};

/// The body of one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Change {
    Topic(TopicConfig),
    TopicDeleted(String),
    Group(GroupConfig),
    GroupDeleted(String),
    RequestMode(RequestModeSetting),
    /// A group was put at an offset, other than by consuming.
    Offset {
        group: String,
        topic: String,
        queue_id: u32,
        offset: u64,
    },
    /// The master has saved offsets or request modes, which slaves should fetch.
    OtherDocument,
}

impl Catalog {
    /// Puts a group at an offset that must not be lost, and has that saved with the next batch.
    pub(crate) fn place(
        &mut self,
        now_ms: i64,
        group: &str,
        topic: &str,
        queue_id: u32,
        offset: u64,
    ) -> Result<(), Refusal> {
        self.commit(now_ms, group, topic, queue_id, offset)?;
        self.other_changes.push(Change::Offset { group: group.into(), topic: topic.into(), queue_id, offset });
        self.save_now(Document::Offsets);
        Ok(())
    }

    pub(crate) fn set_request_mode(&mut self, setting: RequestModeSetting) -> Result<(), Refusal> {
        self.request_modes.put(setting.clone())?;
        self.other_changes.push(Change::RequestMode(setting));
        Ok(())
    }

    /// What has changed since the last call. Of a topic or a group it gives the present state.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let (topics, groups) = (self.topics.take_changed_names(), self.groups.take_changed_names());
        let others = core::mem::take(&mut self.other_changes);
        let topic = |name: String| self.topics.get(&name).cloned().map_or(Change::TopicDeleted(name), Change::Topic);
        let group = |name: String| self.groups.get(&name).cloned().map_or(Change::GroupDeleted(name), Change::Group);
        topics.into_iter().map(topic).chain(groups.into_iter().map(group)).chain(others).collect()
    }

    /// Makes a master's change here. One that is past this broker's own limits is left out.
    pub(crate) fn apply(&mut self, now_ms: i64, change: Change) {
        match change {
            Change::Topic(topic) => drop(self.topics.put(now_ms, topic)),
            Change::TopicDeleted(topic) => {
                self.topics.remove(now_ms, &topic);
                // A new topic of that name starts at 0, and these offsets would skip its messages.
                self.offsets.remove(now_ms, |_, of| of == topic);
                self.save_now(Document::Offsets);
            }
            Change::Group(group) => drop(self.groups.put(now_ms, group)),
            Change::GroupDeleted(group) => self.groups.remove(now_ms, &group),
            Change::RequestMode(setting) => drop(self.request_modes.put(setting)),
            Change::Offset { group, topic, queue_id, offset } => {
                drop(self.commit(now_ms, &group, &topic, queue_id, offset));
                self.save_now(Document::Offsets);
            }
            Change::OtherDocument => {}
        }
    }
}
