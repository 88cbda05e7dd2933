//! What a broker knows about its topics and groups. The same JSON travels on the wire and rests in its `config` folder.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::fmt;
use core::ops::{Not, Range};

use serde::{Deserialize, Serialize};

use crate::wire::Permissions;

/// Fields that this crate does not use, such as those of 5.x, kept so that they are written back unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OtherFields(pub(crate) serde_json::Map<String, serde_json::Value>);

/// Names one state of a table. A name server takes a broker's topics only when this has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DataVersion {
    /// How often the table has changed.
    pub counter: i64,
    /// In controller mode, the master epoch that the broker knows; otherwise 0. A name server does not let a broker take
    /// the place of one with a greater number.
    #[serde(rename = "stateVersion", skip_serializing_if = "is_zero")]
    pub state_version: i64,
    /// When it last did, in Unix milliseconds.
    #[serde(rename = "timestamp")]
    pub changed_ms: i64,
}

impl DataVersion {
    /// Counts a change that is made at `unix_ms`.
    pub fn advance(&mut self, unix_ms: i64) {
        *self = Self { counter: self.counter.wrapping_add(1), changed_ms: unix_ms, ..*self };
    }
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

/// All of a broker's topics: `topics.json`, the answer to request 21, and part of a registration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicTable {
    /// The table's version.
    #[serde(rename = "dataVersion")]
    pub version: DataVersion,
    /// The topics by name.
    #[serde(rename = "topicConfigTable")]
    pub topics: BTreeMap<String, TopicConfig>,
    /// What else came with it.
    #[serde(flatten)]
    pub other: OtherFields,
}

/// One topic on one broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicConfig {
    /// The topic.
    #[serde(rename = "topicName")]
    pub name: String,
    /// Consumers read the queues below this number.
    #[serde(rename = "readQueueNums")]
    pub read_count: i32,
    /// Producers write the queues below this number.
    #[serde(rename = "writeQueueNums")]
    pub write_count: i32,
    /// What routes allow.
    #[serde(rename = "perm")]
    pub permissions: Permissions,
    /// Whether its records are marked as having several tags.
    #[serde(rename = "topicFilterType")]
    pub tagging: Tagging,
    /// Bits for Apache's unit mode.
    #[serde(rename = "topicSysFlag")]
    pub sys_flag: i32,
    /// Whether sends are refused while the broker is read-only, so that a key never moves to another broker.
    #[serde(rename = "order")]
    pub ordered: bool,
    /// What else came with it.
    #[serde(flatten)]
    pub other: OtherFields,
}

impl TopicConfig {
    /// A topic with as many queues to read as to write.
    pub fn new(name: impl Into<String>, queue_count: i32, permissions: Permissions) -> Self {
        Self {
            name: name.into(),
            read_count: queue_count,
            write_count: queue_count,
            permissions,
            tagging: Tagging::Single,
            sys_flag: 0,
            ordered: false,
            other: OtherFields::default(),
        }
    }

    /// The ids of the queues that consumers read.
    pub fn read_queues(&self) -> Range<u32> {
        0..self.read_count.try_into().unwrap_or(0)
    }

    /// The ids of the queues that producers write.
    pub fn write_queues(&self) -> Range<u32> {
        0..self.write_count.try_into().unwrap_or(0)
    }

    /// The type that its attributes give it.
    pub fn topic_type(&self) -> TopicType {
        let value = self.other.0.get("attributes").and_then(|attributes| attributes.get("message.type"));
        value.and_then(|value| TopicType::deserialize(value).ok()).unwrap_or_default()
    }
}

/// What Apache assumes for absent fields.
impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16, Permissions::READ_WRITE)
    }
}

/// A topic's `topicFilterType`. It sets a bit in each record, and changes nothing about filtering.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Tagging {
    /// The usual kind.
    #[default]
    #[serde(rename = "SINGLE_TAG")]
    Single,
    /// Records get the multi-tag bit.
    #[serde(rename = "MULTI_TAG")]
    Multiple,
}

/// The kind of message that gRPC clients may send to a topic: its attribute `message.type` of 5.x.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum TopicType {
    /// The topic has no type, or one that this crate does not know. Ogive then takes every kind, and Apache's proxy
    /// takes normal messages if there is no type.
    #[default]
    Unspecified,
    /// Messages that are of none of the other kinds.
    Normal,
    /// Messages with a message group.
    Fifo,
    /// Messages with a delivery time.
    Delay,
    /// Transactional messages.
    Transaction,
    /// Every kind.
    Mixed,
}

impl TopicType {
    /// The change to a topic's attributes that gives it this type.
    pub(crate) fn attribute_change(self) -> &'static str {
        match self {
            Self::Unspecified => "-message.type",
            Self::Normal => "+message.type=NORMAL",
            Self::Fifo => "+message.type=FIFO",
            Self::Delay => "+message.type=DELAY",
            Self::Transaction => "+message.type=TRANSACTION",
            Self::Mixed => "+message.type=MIXED",
        }
    }
}

/// The name that the command `ogive` uses, such as `fifo` or `none`.
impl fmt::Display for TopicType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unspecified => "none",
            Self::Normal => "normal",
            Self::Fifo => "fifo",
            Self::Delay => "delay",
            Self::Transaction => "transaction",
            Self::Mixed => "mixed",
        })
    }
}

/// All of a broker's consumer groups: `subscriptionGroup.json`, and the answer to request 201.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupTable {
    /// The table's version.
    #[serde(rename = "dataVersion")]
    pub version: DataVersion,
    /// The groups by name.
    #[serde(rename = "subscriptionGroupTable")]
    pub groups: BTreeMap<String, GroupConfig>,
    /// 5.x: what a group may not do, by group and then by topic.
    #[serde(rename = "forbiddenTable", skip_serializing_if = "BTreeMap::is_empty")]
    pub forbidden: BTreeMap<String, BTreeMap<String, Permissions>>,
    /// What else came with it.
    #[serde(flatten)]
    pub other: OtherFields,
}

/// One consumer group on one broker; the body of request 200.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupConfig {
    /// The group.
    #[serde(rename = "groupName")]
    pub name: String,
    /// Whether it may pull.
    #[serde(rename = "consumeEnable")]
    pub may_consume: bool,
    /// Whether it may pull in broadcasting mode.
    #[serde(rename = "consumeBroadcastEnable")]
    pub may_broadcast: bool,
    /// The queues of its retry topic. With none, a message that is sent back is dropped.
    #[serde(rename = "retryQueueNums")]
    pub retry_queue_count: i32,
    /// How often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    #[serde(rename = "retryMaxTimes")]
    pub max_retries: i32,
    /// Whether members are told when one joins or leaves.
    #[serde(rename = "notifyConsumerIdsChangedEnable")]
    pub notify_member_changes: bool,
    /// 5.x: whether its gRPC consumers get each queue's messages in order. Other consumers choose that themselves.
    #[serde(rename = "consumeMessageOrderly", skip_serializing_if = "Not::not")]
    pub is_orderly: bool,
    /// What else came with it.
    #[serde(flatten)]
    pub other: OtherFields,
}

impl GroupConfig {
    /// Among the other fields, the one that holds the attributes of 5.x.
    pub(crate) const ATTRIBUTES: &str = "attributes";

    /// A group with Apache's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            may_consume: true,
            may_broadcast: true,
            retry_queue_count: 1,
            max_retries: 16,
            notify_member_changes: true,
            is_orderly: false,
            other: OtherFields::default(),
        }
    }

    /// The id of the slave that its consumers are sent to when they are far behind, if it names one.
    pub(crate) fn slave_when_behind(&self) -> Option<i64> {
        self.other.0.get("whichBrokerWhenConsumeSlowly")?.as_i64()
    }
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self::new("")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json;

    #[test]
    fn the_fields_of_5_x_are_written_back() {
        let saved = br#"{"dataVersion":{"counter":3,"timestamp":9},"forbiddenTable":{"g":{"T":4}},
            "subscriptionGroupTable":{"g":{"groupName":"g","retryMaxTimes":2,"groupRetryPolicy":{"type":"CUSTOMIZED"}}}}"#;
        let table: GroupTable = json::from_slice(saved).unwrap();
        assert_eq!((table.groups["g"].max_retries, table.groups["g"].retry_queue_count), (2, 1));

        let written: serde_json::Value = serde_json::from_slice(&json::to_vec(&table)).unwrap();
        assert_eq!(written["forbiddenTable"]["g"]["T"], 4);
        assert_eq!(written["subscriptionGroupTable"]["g"]["groupRetryPolicy"]["type"], "CUSTOMIZED");
    }
}
