//! What else a name server is asked: its brokers, its topics and its key-value store.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;

use serde::{Deserialize, Serialize};

use super::BrokerData;
use crate::wire::header;

header! {
    /// Names a cluster whose topics are wanted (224).
    pub struct ClusterRequest<'a> {
        cluster: &'a str = "cluster",
    }

    /// Names a broker whose write permission is taken (205) or given back (327), or whose members are wanted (901).
    pub struct BrokerRequest<'a> {
        name: &'a str = "brokerName",
    }

    /// Removes a topic from a name server's routes (216).
    pub struct DeleteRouteRequest<'a> {
        topic: &'a str = "topic",
        /// Spares the brokers of other clusters.
        cluster: Option<&'a str> = "clusterName",
    }

    /// Names a namespace of the key-value store (219).
    pub struct NamespaceRequest<'a> {
        namespace: &'a str = "namespace",
    }

    /// Sets (100), gets (101) or deletes (102) a value.
    pub struct KeyValueRequest<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
        value: Option<&'a str> = "value",
    }
}

/// Every broker that a name server knows (106).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// The brokers by name.
    #[serde(rename = "brokerAddrTable")]
    pub brokers: BTreeMap<String, BrokerData>,
    /// The names of each cluster's brokers.
    #[serde(rename = "clusterAddrTable")]
    pub clusters: BTreeMap<String, BTreeSet<String>>,
}

/// The names of topics (206, 224, 304, 305, 343).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicList {
    /// The names.
    #[serde(rename = "topicList")]
    pub topics: BTreeSet<String>,
    /// From request 304: a broker to ask for the other system topics.
    #[serde(rename = "brokerAddr", skip_serializing_if = "Option::is_none")]
    pub broker_address: Option<String>,
}

impl<T: Into<String>> FromIterator<T> for TopicList {
    fn from_iter<I: IntoIterator<Item = T>>(topics: I) -> Self {
        Self { topics: topics.into_iter().map(T::into).collect(), broker_address: None }
    }
}

/// Text by name: a namespace of the key-value store (219), or a broker's figures (28).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyValues {
    /// The values.
    pub table: BTreeMap<String, String>,
}
