//! Changes to the catalog as records in the log, in controller mode.
//!
//! A slave fetches its master's documents only from time to time. So the master also appends each change whose loss
//! would do more than repeat messages, and the slave applies and saves that before it reports the record as stored. A
//! change that was answered has then reached every broker that can be elected.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use serde::{Deserialize, Serialize};

use super::{Catalog, Document};
use crate::broker::common::Refusal;
use crate::wire::commands::{GroupConfig, RequestModeSetting, TopicConfig};

/// The body of one record, or one of the [recent changes](super::recent).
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

impl Change {
    /// The document of the topics or of the groups, if it changes one of those.
    pub(super) fn definitions(&self) -> Option<Document> {
        match self {
            Self::Topic(_) | Self::TopicDeleted(_) => Some(Document::Topics),
            Self::Group(_) | Self::GroupDeleted(_) => Some(Document::Groups),
            Self::RequestMode(_) | Self::Offset { .. } | Self::OtherDocument => None,
        }
    }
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
        self.tell_slaves(Change::Offset { group: group.into(), topic: topic.into(), queue_id, offset });
        self.save_now(Document::Offsets);
        Ok(())
    }

    pub(crate) fn set_request_mode(&mut self, setting: RequestModeSetting) -> Result<(), Refusal> {
        self.request_modes.put(setting.clone())?;
        self.tell_slaves(Change::RequestMode(setting));
        Ok(())
    }

    /// What slaves are to be told since the last call, which is nothing outside controller mode.
    pub(crate) fn take_changes(&mut self) -> Vec<Arc<Change>> {
        self.for_slaves.as_mut().map(mem::take).unwrap_or_default()
    }

    pub(super) fn tell_slaves(&mut self, change: Change) {
        // A slave refuses an offset in a topic that it has not heard of.
        self.collect_changes();
        if let Some(for_slaves) = &mut self.for_slaves {
            for_slaves.push(change.into());
        }
    }

    /// Makes a master's change here. One that is past this broker's own limits is left out.
    pub(crate) fn apply(&mut self, now_ms: i64, change: Change) {
        match change {
            Change::Topic(topic) => drop(self.topics.put(now_ms, topic)),
            Change::TopicDeleted(topic) => {
                self.topics.remove(now_ms, &topic);
                // A new topic of that name starts at 0, and these offsets would skip its messages.
                self.offsets.remove_topic(now_ms, &topic);
                self.save_now(Document::Offsets);
            }
            Change::Group(group) => drop(self.groups.put(now_ms, group)),
            Change::GroupDeleted(group) => self.groups.remove(now_ms, &group),
            Change::RequestMode(setting) => drop(self.request_modes.put(setting)),
            Change::Offset { group, topic, queue_id, offset } => {
                drop(self.place(now_ms, &group, &topic, queue_id, offset));
            }
            Change::OtherDocument => {}
        }
    }
}
