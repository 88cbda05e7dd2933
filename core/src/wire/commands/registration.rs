//! A broker tells a name server that it is there, and which topics it has.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::TopicTable;
use crate::wire::header;

header! {
    /// Names one broker process: the header of requests 104 (unregister) and 322 (has my data version changed?).
    pub struct BrokerIdentity<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        /// 0 for a master.
        id: i64 = "brokerId",
        address: &'a str = "brokerAddr",
    }

    /// What a registration (103) carries beside its [`BrokerIdentity`]. Its body is a [`Registration`].
    pub struct RegisterBrokerRequest<'a> {
        /// Where a slave replicates from.
        replication_address: Option<&'a str> = "haServerAddr",
        /// Whether the body is in the deflated form instead of JSON.
        compressed: Option<bool> = "compressed",
        /// See [`Registration::checksum`]. 0 skips the check.
        checksum: Option<u32> = "bodyCrc32",
        /// 5.x: how long the broker may stay silent.
        timeout_ms: Option<u64> = "heartbeatTimeoutMillis",
    }

    /// Tells a slave where its master is. The body, if any, is a [`KeyValues`](super::KeyValues) of ordered topics.
    pub struct RegisterBrokerResponse<'a> {
        master_address: Option<&'a str> = "masterAddr",
        replication_address: Option<&'a str> = "haServerAddr",
    }

    /// Ogive's broker adds this to a registration, and a name server agrees by repeating it. Apache's does not.
    pub(crate) struct PartialRegistrations {
        /// Whether later registrations on this connection may leave out topics, which then keep their routes.
        are_allowed: Option<bool> = "ogivePartialRegistrations",
    }

    /// Answers request 322. The body is the [`DataVersion`](super::DataVersion) that the name server has, if any.
    pub struct DataVersionResponse {
        changed: bool = "changed",
    }

    /// A 5.x broker says that it is alive (904).
    pub struct BrokerHeartbeatRequest<'a> {
        name: &'a str = "brokerName",
        address: &'a str = "brokerAddr",
    }
}

/// The body of a registration (103).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Registration {
    /// Further addresses of the broker, which name servers put into its routes. Apache has no more use for them. Ogive's
    /// broker lists `grpc://host:port` if it serves gRPC.
    #[serde(rename = "filterServerList")]
    pub filter_servers: Vec<String>,
    /// All the broker's topics, or only those that changed. A 5.x name server refuses a first registration with exactly one.
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub table: TopicTable,
}

impl Registration {
    /// Begins the entry of `filter_servers` that has a broker's gRPC address.
    pub(crate) const GRPC_SCHEME: &str = "grpc://";

    pub(crate) fn new(table: TopicTable, grpc_address: Option<&str>) -> Self {
        Self {
            filter_servers: grpc_address.map(|address| [Self::GRPC_SCHEME, address].concat()).into_iter().collect(),
            table,
        }
    }

    /// The `bodyCrc32` of an encoded body.
    pub fn checksum(body: &[u8]) -> u32 {
        crc32fast::hash(body) & 0x7FFF_FFFF
    }
}
