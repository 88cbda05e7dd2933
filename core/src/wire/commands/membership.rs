//! Who is in a consumer group, and which of them holds which queue.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Subscription;
use super::heartbeat::list_or_null;
use crate::wire::{Queue, header};

header! {
    /// Asks for a group's [`MemberList`] (38), or tells a member that the list has changed (40, oneway).
    pub struct MembersRequest<'a> {
        group: &'a str = "consumerGroup",
    }
}

/// The answer to 38.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemberList {
    /// The members' client ids, in no promised order.
    #[serde(rename = "consumerIdList")]
    pub client_ids: Vec<String>,
}

/// The body by which a consumer asks whether the broker can apply its filter (46).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct CheckSubscription {
    /// The consumer.
    pub client_id: String,
    /// Its group.
    pub group: String,
    /// The topic and filter.
    #[serde(rename = "subscriptionData")]
    pub subscription: Subscription,
}

/// The body by which an orderly consumer takes or renews (41) and gives up (42) queues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LockRequest {
    /// The consumer.
    pub client_id: String,
    /// Its group. Each group has its own locks.
    #[serde(rename = "consumerGroup")]
    pub group: String,
    /// The queues.
    #[serde(rename = "mqSet", deserialize_with = "list_or_null")]
    pub queues: Vec<Queue>,
}

/// The answer to 41.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LockResponse {
    /// The queues that the consumer now holds, for 60 seconds.
    #[serde(rename = "lockOKMQSet")]
    pub queues: Vec<Queue>,
}
