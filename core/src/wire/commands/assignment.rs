//! Letting a broker divide a topic's queues among a group's members, and say whether they pull or POP.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::MessageModel;

/// How a group reads a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum RequestMode {
    /// Each queue has one member, which commits offsets.
    #[default]
    Pull,
    /// Members share the queues, and acknowledge each message.
    Pop,
}

/// The body by which a consumer asks for its queues (400).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AssignmentRequest {
    /// The topic.
    pub topic: String,
    /// The consumer's group.
    #[serde(rename = "consumerGroup")]
    pub group: String,
    /// The consumer.
    pub client_id: String,
    /// How to divide the queues: `AVG` or `AVG_BY_CIRCLE`.
    #[serde(rename = "strategyName")]
    pub strategy: String,
    /// Whether they are divided at all.
    pub message_model: MessageModel,
}

/// The answer to 400.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Assignments {
    /// `None` if the broker cannot tell. The consumer then keeps the queues that it has.
    #[serde(rename = "messageQueueAssignments", skip_serializing_if = "Option::is_none")]
    pub assignments: Option<Vec<Assignment>>,
}

/// A queue that a consumer is to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Assignment {
    /// The queue.
    #[serde(rename = "messageQueue")]
    pub queue: AssignedQueue,
    /// How to read it.
    pub mode: RequestMode,
}

/// One queue of a topic on a broker, or all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AssignedQueue {
    /// The topic.
    pub topic: String,
    /// The broker's name.
    #[serde(rename = "brokerName")]
    pub broker: String,
    /// The queue's number, or -1 for all.
    #[serde(rename = "queueId")]
    pub id: i32,
}

/// The body that sets how a group reads a topic (401).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RequestModeSetting {
    /// The topic.
    pub topic: String,
    /// The group.
    #[serde(rename = "consumerGroup")]
    pub group: String,
    /// How it reads.
    pub mode: RequestMode,
    /// With POP, a member also reads the queues of this many that follow it. With 0 or less, it reads all.
    #[serde(rename = "popShareQueueNum")]
    pub share_count: i32,
}

/// The answer to 402, and the content of `messageRequestMode.json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RequestModeTable {
    /// By topic, then by group.
    #[serde(rename = "messageRequestModeMap")]
    pub settings: BTreeMap<String, BTreeMap<String, RequestModeSetting>>,
}
