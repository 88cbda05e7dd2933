//! A topic's queues and what may be done with them.

use alloc::sync::Arc;
use core::fmt;
use core::ops::BitOr;

use serde::{Deserialize, Serialize};

/// One queue of one topic on one broker. Queues sort as Java's do, which consumers that share a group rely on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Queue {
    /// The topic.
    pub topic: Arc<str>,
    /// The name that a master and its slaves share; not an address.
    #[serde(rename = "brokerName")]
    pub broker: Arc<str>,
    /// The queue's number on that broker, from 0.
    #[serde(rename = "queueId")]
    pub id: u32,
}

impl Queue {
    /// Names a queue.
    pub fn new(topic: impl Into<Arc<str>>, broker: impl Into<Arc<str>>, id: u32) -> Self {
        Self { topic: topic.into(), broker: broker.into(), id }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}", self.topic, self.broker, self.id)
    }
}

/// The `perm` bits of a topic or a broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Permissions(pub i32);

impl Permissions {
    /// The topic may be the template of an automatically created one.
    pub const INHERIT: Self = Self(1);
    /// Producers may send.
    pub const WRITE: Self = Self(2);
    /// Consumers may pull.
    pub const READ: Self = Self(4);
    /// What an ordinary topic has.
    pub const READ_WRITE: Self = Self(6);

    /// Whether every bit of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// These permissions, less those of `other`.
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
