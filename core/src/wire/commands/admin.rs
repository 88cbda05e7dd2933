//! What administration tools ask of a broker, and what it passes on to consumers.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{ConsumeFrom, ConsumeType, MessageModel, Subscription};
use crate::wire::json::BareKeyMap;
use crate::wire::{Permissions, Queue, header};

header! {
    /// Creates a topic or changes it (17).
    pub struct UpdateTopicRequest<'a> {
        topic: &'a str = "topic",
        /// Unused, but Apache's broker logs its absence.
        template: Option<&'a str> = "defaultTopic",
        read_count: i32 = "readQueueNums",
        write_count: i32 = "writeQueueNums",
        permissions: Permissions = "perm",
        /// `SINGLE_TAG` or `MULTI_TAG`. Apache's broker fails without it.
        tagging: Option<&'a str> = "topicFilterType",
        sys_flag: Option<i32> = "topicSysFlag",
        ordered: Option<bool> = "order",
        /// 5.x: changes to the topic's attributes, such as `+message.type=FIFO,-queue.type`.
        attributes: Option<&'a str> = "attributes",
    }

    /// Names the topic of requests 202 (offsets), 215 (delete), 217 (add to routes), 300 (groups) and 351 (settings).
    pub struct TopicRequest<'a> {
        topic: &'a str = "topic",
    }

    /// Names the group of requests 343 (topics) and 352 (settings).
    pub struct GroupRequest<'a> {
        group: &'a str = "group",
    }

    /// Asks for a page of a broker's [`TopicTable`](super::TopicTable) (21).
    pub struct TopicPageRequest<'a> {
        /// How many topics come before it.
        first: u64 = "topicSeq",
        count: u64 = "maxTopicNum",
        /// The version of the earlier pages, as JSON. If the table has another by now, the answer is the first page.
        version: Option<&'a str> = "dataVersion",
    }

    /// Asks for a page of a broker's [`GroupTable`](super::GroupTable) (201), as a [`TopicPageRequest`] does for topics.
    pub struct GroupPageRequest<'a> {
        first: u64 = "groupSeq",
        count: u64 = "maxGroupNum",
        version: Option<&'a str> = "dataVersion",
    }

    /// The size of the whole table, in an answer to 21 or 201. A broker that has no pages gives neither field.
    pub struct PageResponse {
        topic_count: Option<u64> = "totalTopicNum",
        group_count: Option<u64> = "totalGroupNum",
    }

    /// Deletes a consumer group (207).
    pub struct DeleteGroupRequest<'a> {
        group: &'a str = "groupName",
        /// Whether its offsets go too, as 4.9 says it.
        remove_offsets: Option<bool> = "removeOffset",
        /// The same, as 5.x says it.
        clean_offsets: Option<bool> = "cleanOffset",
    }

    /// Asks for a group's [`Connections`] (203) or its [`ConsumeStats`] (208).
    pub struct ConsumersRequest<'a> {
        group: &'a str = "consumerGroup",
        /// Narrows request 208 to one topic.
        topic: Option<&'a str> = "topic",
        /// 5.x: narrows it to several, divided by `;`.
        topics: Option<&'a str> = "topicList",
    }

    /// Asks for a producer group's [`Connections`] (204).
    pub struct ProducersRequest<'a> {
        group: &'a str = "producerGroup",
    }

    /// Moves a group's offsets: from a tool to a broker (222), and from there to each consumer (220).
    /// The body of request 220 and of the answer to 222 is a [`ResetOffsets`].
    pub struct ResetOffsetRequest<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
        /// Unix milliseconds, or -1 for the end of each queue.
        time_ms: i64 = "timestamp",
        /// Whether offsets may move forward as well as back.
        force: Option<bool> = "isForce",
        /// 5.x: the one queue to reset; -1 means all.
        queue_id: Option<i32> = "queueId",
        /// 5.x: where to put that queue, instead of a time; -1 means none.
        offset: Option<i64> = "offset",
    }

    /// Asks one consumer, through a broker, how it is doing (307) or to consume a message now (309).
    pub struct RelayRequest<'a> {
        group: &'a str = "consumerGroup",
        client_id: &'a str = "clientId",
        /// For request 309, the message's offset id. The broker adds the record as the body.
        message_id: Option<&'a str> = "msgId",
        /// Added to request 309 by the broker.
        broker: Option<&'a str> = "brokerName",
        /// Whether a Java consumer adds its threads' stacks to the answer to 307.
        stacks: Option<bool> = "jstackEnable",
    }
}

/// A part of a broker's table of topics (21) or of groups (201), or all of it.
#[derive(Debug, Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub(crate) struct Page<T> {
    /// The table's version, kept whole because it is sent back.
    #[serde(rename = "dataVersion", default)]
    pub version: serde_json::Value,
    /// The topics or groups, by name.
    #[serde(rename = "subscriptionGroupTable", alias = "topicConfigTable", default)]
    pub entries: BTreeMap<String, T>,
}

/// How far a broker has delivered its delayed messages (45).
#[derive(Debug, Deserialize)]
pub(crate) struct DelayOffsets {
    /// For each level, counted from 1, the next position in its queue.
    #[serde(rename = "offsetTable", default)]
    pub by_level: BareKeyMap<u32, u64>,
}

/// What each of a topic's queues holds (202).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicStats {
    /// At least the queues that producers write.
    #[serde(rename = "offsetTable")]
    pub queues: BareKeyMap<Queue, QueueStats>,
}

/// What one queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueStats {
    /// The position of the oldest message. Apache may give -1 for an empty queue.
    pub min_offset: i64,
    /// The position that the next message will get.
    pub max_offset: u64,
    /// When the newest was stored, in Unix milliseconds; 0 or less if there is none.
    #[serde(rename = "lastUpdateTimestamp")]
    pub last_store_ms: i64,
}

impl QueueStats {
    /// The position of the oldest message, or 0.
    pub(crate) fn start(&self) -> u64 {
        self.min_offset.try_into().unwrap_or(0)
    }
}

/// How far a group has come (208).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ConsumeStats {
    /// Messages pulled per second.
    #[serde(rename = "consumeTps")]
    pub per_second: f64,
    /// The queues that it reads.
    #[serde(rename = "offsetTable")]
    pub queues: BareKeyMap<Queue, QueueProgress>,
    /// How many of its failed messages wait out the delay before a retry. Only Ogive's broker tells it.
    #[serde(rename = "ogiveWaitingRetries", skip_serializing_if = "Option::is_none")]
    pub waiting_retries: Option<u64>,
}

/// How far a group has come in one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueProgress {
    /// The end of the queue.
    pub broker_offset: i64,
    /// The committed offset; 0 if there is none.
    pub consumer_offset: i64,
    /// 5.x and Ogive: where the last pull or POP ended.
    pub pull_offset: i64,
    /// Ogive's broker, for a group that POPs: how many messages before `pull_offset` are not acknowledged.
    #[serde(rename = "ogiveInFlight", skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<u64>,
    /// When the last committed message was stored, in Unix milliseconds; 0 if that is not known.
    #[serde(rename = "lastTimestamp")]
    pub last_store_ms: i64,
}

impl QueueProgress {
    /// The committed offset, or 0.
    pub(crate) fn committed(&self) -> u64 {
        self.consumer_offset.try_into().unwrap_or(0)
    }

    /// The end of the queue, or 0.
    pub(crate) fn end(&self) -> u64 {
        self.broker_offset.try_into().unwrap_or(0)
    }
}

/// The connected members of a consumer group (203) or, with only `members`, of a producer group (204).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Connections {
    /// One for each connection.
    #[serde(rename = "connectionSet")]
    pub members: Vec<Connection>,
    /// What they consume, by topic.
    #[serde(rename = "subscriptionTable")]
    pub subscriptions: BTreeMap<String, Subscription>,
    /// Which kind of consumer they are.
    pub consume_type: ConsumeType,
    /// Whether they share the queues.
    pub message_model: MessageModel,
    /// Where they start on a queue that has no offset yet.
    pub consume_from_where: ConsumeFrom,
}

/// One client's connection to a broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Connection {
    /// The id from its heartbeat.
    pub client_id: String,
    /// Its end of the connection.
    #[serde(rename = "clientAddr")]
    pub address: String,
    /// The name of its [`Language`](crate::wire::Language).
    pub language: String,
    /// Its protocol version.
    pub version: i32,
}

/// The groups that subscribe to a topic or hold offsets in it (300).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupList {
    /// Their names.
    #[serde(rename = "groupList")]
    pub groups: BTreeSet<String>,
}

/// Where a reset puts each queue (220, 222).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ResetOffsets {
    /// The new offsets.
    #[serde(rename = "offsetTable")]
    pub offsets: BareKeyMap<Queue, u64>,
}
