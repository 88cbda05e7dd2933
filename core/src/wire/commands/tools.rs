//! What only Apache's tools ask of a broker: `mqadmin`, the exporter and the dashboard.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{ConsumeStats, GroupConfig, Subscription, TopicConfig};
use crate::wire::header;

header! {
    /// Asks how many messages have passed in the last minute, hour and day (315).
    pub struct TrafficRequest<'a> {
        /// What is counted, such as `TOPIC_PUT_NUMS` or `GROUP_GET_SIZE`.
        name: &'a str = "statsName",
        /// A topic, `topic@group`, or for the whole broker its cluster's name.
        key: &'a str = "statsKey",
    }

    /// Asks how far every group has come (317).
    pub struct AllProgressRequest {
        /// Whether only ordered topics are wanted.
        ordered_only: bool = "isOrder",
    }

    /// Asks where some of a queue's messages lie in the log (321).
    pub struct QueueEntriesRequest<'a> {
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        /// The queue offset of the first.
        offset: u64 = "index",
        count: u32 = "count",
        /// A group whose filter each is tried on.
        group: Option<&'a str> = "consumerGroup",
    }
}

/// Creates or changes several topics (18).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UpdateTopics {
    /// Their `attributes` are changes: each key is `+name` or `-name`.
    #[serde(rename = "topicConfigList")]
    pub topics: Vec<TopicConfig>,
}

/// Creates or changes several consumer groups (225).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UpdateGroups {
    /// Their settings.
    #[serde(rename = "groupConfigList")]
    pub groups: Vec<GroupConfig>,
}

/// The answer to 315.
#[derive(Debug, Serialize)]
pub(crate) struct TrafficStats {
    #[serde(rename = "statsMinute")]
    pub minute: PeriodStats,
    #[serde(rename = "statsHour")]
    pub hour: PeriodStats,
    #[serde(rename = "statsDay")]
    pub day: PeriodStats,
}

/// The messages or bytes of one period.
#[derive(Debug, Serialize)]
pub(crate) struct PeriodStats {
    pub sum: u64,
    #[serde(rename = "tps")]
    pub per_second: f64,
    #[serde(rename = "avgpt")]
    pub per_request: f64,
}

/// The answer to 317.
#[derive(Debug, Serialize)]
pub(crate) struct AllProgress {
    /// Each map has one group, with its progress in each topic.
    #[serde(rename = "consumeStatsList")]
    pub groups: Vec<BTreeMap<String, Vec<ConsumeStats>>>,
    #[serde(rename = "brokerAddr")]
    pub broker_address: String,
    /// From the committed offsets to the queues' ends.
    #[serde(rename = "totalDiff")]
    pub lag: i64,
    /// From the committed offsets to the ends of the last pulls.
    #[serde(rename = "totalInflightDiff")]
    pub in_flight: i64,
}

/// The answer to 321.
#[derive(Debug, Serialize)]
pub(crate) struct QueueEntries<'a> {
    #[serde(rename = "minQueueIndex")]
    pub min_offset: u64,
    #[serde(rename = "maxQueueIndex")]
    pub max_offset: u64,
    #[serde(rename = "queueData")]
    pub entries: Vec<QueueEntry>,
    #[serde(rename = "subscriptionData", skip_serializing_if = "Option::is_none")]
    pub subscription: Option<&'a Subscription>,
    /// Text for the operator about the group's filter.
    #[serde(rename = "filterData", skip_serializing_if = "Option::is_none")]
    pub filter_note: Option<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct QueueEntry {
    #[serde(rename = "physicOffset")]
    pub log_offset: u64,
    #[serde(rename = "physicSize")]
    pub size: u32,
    #[serde(rename = "tagsCode")]
    pub tag_code: i64,
    /// Whether a pull of the group would read the record.
    #[serde(rename = "eval")]
    pub is_wanted: bool,
}

/// The answer to 328.
#[derive(Debug, Serialize)]
pub(crate) struct AllProducers<'a> {
    #[serde(rename = "data")]
    pub by_group: BTreeMap<&'a str, Vec<ConnectedProducer<'a>>>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ConnectedProducer<'a> {
    #[serde(rename = "clientId")]
    pub client_id: &'a str,
    /// With a slash in front, as Java writes an address.
    #[serde(rename = "remoteIP")]
    pub address: String,
    pub language: &'a str,
    pub version: i32,
    #[serde(rename = "lastUpdateTimestamp")]
    pub last_heartbeat_ms: i64,
}

/// The answer to 907. A master leaves `copying` at its default, and a slave all else.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ReplicationStatus {
    #[serde(rename = "master")]
    pub is_master: bool,
    #[serde(rename = "masterCommitLogMaxOffset")]
    pub log_end: u64,
    #[serde(rename = "inSyncSlaveNums")]
    pub in_sync_count: usize,
    #[serde(rename = "haConnectionInfo")]
    pub slaves: Vec<SlaveStatus>,
    #[serde(rename = "haClientRuntimeInfo")]
    pub copying: CopyStatus,
}

/// What a master knows of one slave.
#[derive(Debug, Serialize)]
pub(crate) struct SlaveStatus {
    #[serde(rename = "addr")]
    pub address: String,
    #[serde(rename = "slaveAckOffset")]
    pub confirmed: u64,
    #[serde(rename = "transferFromWhere")]
    pub sent: u64,
    #[serde(rename = "diff")]
    pub lag: u64,
    #[serde(rename = "inSync")]
    pub is_in_sync: bool,
    #[serde(rename = "transferredByteInSecond")]
    pub bytes_per_second: u64,
}

/// How a slave is getting on. Its times are 0 while it has no connection.
#[derive(Debug, Default, Serialize)]
pub(crate) struct CopyStatus {
    #[serde(rename = "masterAddr", skip_serializing_if = "Option::is_none")]
    pub master_address: Option<String>,
    #[serde(rename = "maxOffset")]
    pub log_end: u64,
    #[serde(rename = "transferredByteInSecond")]
    pub bytes_per_second: u64,
    #[serde(rename = "lastReadTimestamp")]
    pub last_read_ms: i64,
    #[serde(rename = "lastWriteTimestamp")]
    pub last_write_ms: i64,
}
