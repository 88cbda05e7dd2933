//! What a consumer says about itself when an operator asks through a broker.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Subscription;
use super::heartbeat::list_or_null;
use crate::wire::json::BareKeyMap;
use crate::wire::{Queue, header};

header! {
    /// Asks a consumer for its [`ConsumerOffsets`] in one topic (221).
    pub struct ConsumerOffsetsRequest<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
    }
}

/// The answer to 221.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ConsumerOffsets {
    /// What the consumer would commit now.
    #[serde(rename = "messageQueueTable")]
    pub offsets: BareKeyMap<Queue, u64>,
}

/// The answer to 307.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RunningInfo {
    /// Its settings.
    pub properties: BTreeMap<String, String>,
    /// What it consumes.
    #[serde(rename = "subscriptionSet")]
    pub subscriptions: Vec<Subscription>,
    /// Its queues.
    #[serde(rename = "mqTable")]
    pub queues: BareKeyMap<Queue, HeldQueue>,
}

/// One queue in a [`RunningInfo`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HeldQueue {
    /// What the consumer would commit now, or -1.
    #[serde(rename = "commitOffset")]
    pub commit_offset: i64,
    /// The oldest message that it holds.
    #[serde(rename = "cachedMsgMinOffset")]
    pub min_offset: u64,
    /// The newest message that it holds.
    #[serde(rename = "cachedMsgMaxOffset")]
    pub max_offset: u64,
    /// How many it holds.
    #[serde(rename = "cachedMsgCount")]
    pub message_count: usize,
    /// Their size.
    #[serde(rename = "cachedMsgSizeInMiB")]
    pub size_mib: usize,
    /// Whether it has the broker's lock on the queue.
    pub locked: bool,
    /// Whether it is giving the queue up.
    #[serde(rename = "droped")]
    pub dropped: bool,
    /// When it last handed a message to the application, in Unix milliseconds.
    #[serde(rename = "lastConsumeTimestamp")]
    pub last_consume_ms: i64,
}

/// What a tool needs of a [`RunningInfo`]. Clients write the rest in ways of their own: Go's gives -1 for some offsets.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RunningSummary {
    #[serde(rename = "subscriptionSet", deserialize_with = "list_or_null")]
    pub subscriptions: Vec<Subscription>,
    #[serde(rename = "mqTable")]
    pub queues: BareKeyMap<Queue, HeldQueueSummary>,
}

/// One queue in a [`RunningSummary`].
#[derive(Debug, Deserialize)]
pub(crate) struct HeldQueueSummary {
    #[serde(rename = "droped", alias = "dropped", default)]
    pub dropped: bool,
}

/// The answer to 309.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DirectResult {
    /// `CR_SUCCESS`, `CR_LATER`, `CR_RETURN_NULL` or `CR_THROW_EXCEPTION`.
    #[serde(rename = "consumeResult")]
    pub result: String,
    /// Whether the consumer is orderly.
    #[serde(rename = "order")]
    pub orderly: bool,
    /// Whether its offsets follow from what it consumes.
    #[serde(rename = "autoCommit")]
    pub auto_commit: bool,
    /// How long it took.
    #[serde(rename = "spentTimeMills")]
    pub spent_ms: u64,
}
