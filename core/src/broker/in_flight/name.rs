//! The keys under which messages in flight are kept. Group and topic are never joined, so no two pairs share a key.

use alloc::sync::Arc;
use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::storage::QueueName;

/// A topic, as one group consumes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct GroupTopic {
    pub(crate) topic: Arc<str>,
    pub(crate) group: Arc<str>,
}

/// A queue, as one group consumes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct GroupQueue {
    pub(crate) of: GroupTopic,
    pub(crate) id: u32,
}

impl GroupTopic {
    pub(crate) fn new(group: &str, topic: &str) -> Self {
        Self { topic: topic.into(), group: group.into() }
    }

    pub(crate) fn queue(&self, id: u32) -> GroupQueue {
        GroupQueue { of: self.clone(), id }
    }

    pub(super) fn all_queues(&self) -> RangeInclusive<GroupQueue> {
        self.queue(0)..=self.queue(u32::MAX)
    }
}

impl GroupQueue {
    pub(crate) fn name(&self) -> QueueName {
        QueueName::new(self.of.topic.clone(), self.id)
    }
}
