//! Asking a name server where a topic lives.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::OtherFields;
use crate::wire::json::BareKeyMap;
use crate::wire::{Permissions, header};

header! {
    /// A route lookup (105). The answer is a [`TopicRoute`], or code 17.
    pub struct RouteRequest<'a> {
        topic: &'a str = "topic",
        /// Asks for quoted keys, as a version of 401 or more does too.
        standard_json: Option<bool> = "acceptStandardJsonOnly",
    }
}

/// The brokers that hold a topic, and its queues on each. Neither list is in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicRoute {
    /// Where the brokers are.
    #[serde(rename = "brokerDatas")]
    pub brokers: Vec<BrokerData>,
    /// How many queues each has.
    #[serde(rename = "queueDatas")]
    pub queues: Vec<QueueData>,
    /// By a process's address, the [further addresses](super::Registration::filter_servers) that it has registered.
    #[serde(rename = "filterServerTable")]
    pub filter_servers: BTreeMap<String, Vec<String>>,
    /// A fixed list of queues, such as `broker-a:4;broker-b:2`, that takes the place of `queues` for producers.
    #[serde(rename = "orderTopicConf", skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
    /// 5.x: which broker has which of a static topic's queues.
    #[serde(rename = "topicQueueMappingByBroker", skip_serializing_if = "Option::is_none")]
    pub static_queues: Option<OtherFields>,
}

impl TopicRoute {
    /// The `host:port` at which the master of `broker` serves gRPC, if it does.
    pub(crate) fn grpc_address(&self, broker: &str) -> Option<&str> {
        let master = self.brokers.iter().find(|data| data.name == broker)?.master()?;
        self.filter_servers.get(master)?.iter().find_map(|entry| entry.strip_prefix(super::Registration::GRPC_SCHEME))
    }

    /// Whether brokers number the topic's queues across the cluster, so that the ids in this route mean other queues.
    pub(crate) fn is_static(&self) -> bool {
        self.static_queues.as_ref().is_some_and(|by_broker| !by_broker.0.is_empty())
    }
}

/// A master and its slaves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BrokerData {
    /// `host:port` by broker id.
    #[serde(rename = "brokerAddrs")]
    pub addresses: BareKeyMap<i64, String>,
    /// The name that they share.
    #[serde(rename = "brokerName")]
    pub name: String,
    /// The cluster that they are part of.
    pub cluster: String,
    /// A 5.x setting. Always written, because the crate `rocketmq-client-rust` fails without it.
    #[serde(rename = "enableActingMaster")]
    pub acting_master: bool,
}

impl BrokerData {
    /// The broker id of a master.
    pub const MASTER_ID: i64 = 0;

    /// The master's address, if it is up.
    pub fn master(&self) -> Option<&str> {
        self.addresses.get(&Self::MASTER_ID).map(String::as_str)
    }
}

/// A topic's queues on one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueData {
    /// The broker's name.
    #[serde(rename = "brokerName")]
    pub broker: String,
    /// Whether they may be read and written.
    #[serde(rename = "perm")]
    pub permissions: Permissions,
    /// Consumers read the queues below this number.
    #[serde(rename = "readQueueNums")]
    pub read_count: i32,
    /// Bits for Apache's unit mode.
    #[serde(rename = "topicSysFlag")]
    pub sys_flag: i32,
    /// Producers write the queues below this number.
    #[serde(rename = "writeQueueNums")]
    pub write_count: i32,
}
