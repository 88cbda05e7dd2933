//! Changes to the catalog as records in the log, in controller mode.
//!
//! A slave fetches its master's documents only from time to time. So the master also appends each change of a topic or
//! a group, and the slave applies and saves that before it reports the record as stored. A change that was answered
//! has then reached every broker that can be elected.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::wire::commands::{GroupConfig, TopicConfig};

/// The body of one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Change {
    Topic(TopicConfig),
    TopicDeleted(String),
    Group(GroupConfig),
    GroupDeleted(String),
    /// The master has saved offsets or request modes, which slaves should fetch.
    OtherDocument,
}

impl Catalog {
    /// The present state of each topic and group that has changed since the last call.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let (topics, groups) = (self.topics.take_changed_names(), self.groups.take_changed_names());
        let topic = |name: String| self.topics.get(&name).cloned().map_or(Change::TopicDeleted(name), Change::Topic);
        let group = |name: String| self.groups.get(&name).cloned().map_or(Change::GroupDeleted(name), Change::Group);
        topics.into_iter().map(topic).chain(groups.into_iter().map(group)).collect()
    }

    /// Makes a master's change here. One that is past this broker's own limits is left out.
    pub(crate) fn apply(&mut self, now_ms: i64, change: Change) {
        match change {
            Change::Topic(topic) => drop(self.topics.put(now_ms, topic)),
            Change::TopicDeleted(topic) => {
                self.topics.remove(now_ms, &topic);
                // A new topic of that name starts at 0, and these offsets would skip its messages.
                self.offsets.remove(now_ms, |_, of| of == topic);
                self.save_now(super::Document::Offsets);
            }
            Change::Group(group) => drop(self.groups.put(now_ms, group)),
            Change::GroupDeleted(group) => self.groups.remove(now_ms, &group),
            Change::OtherDocument => {}
        }
    }
}
