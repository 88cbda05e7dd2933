//! What brokers and tools ask of a controller, which elects the master of each replica set.
//!
//! A replica set is all brokers with one name. Its *sync-state set* is those that may be elected, the master included.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::wire::header;

header! {
    /// Names the controller that leads (1005). Only that one answers most other requests.
    pub struct ControllerLeaderResponse<'a> {
        /// Absent while the controllers have no leader.
        leader_address: Option<&'a str> = "controllerLeaderAddress",
        leader_id: Option<&'a str> = "controllerLeaderId",
        /// Whether the controller that answers is the leader.
        is_leader: Option<bool> = "isLeader",
        group: Option<&'a str> = "group",
        peers: Option<&'a str> = "peers",
    }

    /// Names a replica set whose master (1004) or next free id (1012) is wanted.
    pub struct ReplicaSetRequest<'a> {
        cluster: Option<&'a str> = "clusterName",
        name: &'a str = "brokerName",
    }

    /// Answers request 1012. It reserves nothing.
    pub struct NextBrokerIdResponse {
        id: u64 = "nextBrokerId",
    }

    /// Claims a permanent id in a replica set (1013).
    pub struct ClaimBrokerIdRequest<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: u64 = "appliedBrokerId",
        /// The broker's address, a semicolon and the time. A repeat with the same text succeeds again.
        check_code: &'a str = "registerCheckCode",
    }

    /// Tells the controller the address of the broker that has an id (1003).
    pub struct RegisterReplicaRequest<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        id: u64 = "brokerId",
        address: &'a str = "brokerAddress",
    }

    /// Asks for an election (1002).
    pub struct ElectMasterRequest<'a> {
        cluster: &'a str = "clusterName",
        name: &'a str = "brokerName",
        /// The broker that asks, or the one to elect.
        id: i64 = "brokerId",
        /// Whether to elect that broker or nobody, even if the master is alive.
        designated: bool = "designateElect",
    }

    /// Names a master: in the answers to 1002, 1003 and 1004, and in request 1008. The body is a [`SyncStateSet`].
    pub struct ElectedMaster<'a> {
        /// Absent, like the address, while there is none.
        id: Option<u64> = "masterBrokerId",
        address: Option<&'a str> = "masterAddress",
        /// It grows with each election, also with one that fails.
        epoch: Option<u32> = "masterEpoch",
        sync_state_set_epoch: Option<u32> = "syncStateSetEpoch",
    }

    /// A master changes its sync-state set (1001). The body is the new [`SyncStateSet`] with the present epoch, and that
    /// of the answer has the new epoch.
    pub struct AlterSyncStateSetRequest<'a> {
        name: &'a str = "brokerName",
        master_id: u64 = "masterBrokerId",
        master_epoch: u32 = "masterEpoch",
    }

    /// What a heartbeat to a controller (904) carries beside its [`BrokerHeartbeatRequest`](super::BrokerHeartbeatRequest).
    pub struct ReplicaHeartbeatRequest<'a> {
        cluster: &'a str = "clusterName",
        id: u64 = "brokerId",
        /// The last epoch of the broker's log, or -1.
        epoch: i32 = "epoch",
        log_end: i64 = "maxOffset",
        confirm_offset: i64 = "confirmOffset",
        /// How long the broker may stay silent.
        timeout_ms: u64 = "heartbeatTimeoutMills",
        /// Of brokers with equal logs, the one with the lowest is elected.
        election_priority: u32 = "electionPriority",
    }
}

/// The brokers of a replica set that may be elected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SyncStateSet {
    /// Their ids.
    #[serde(rename = "syncStateSet")]
    pub members: BTreeSet<u64>,
    /// It grows with each change. The answer to request 1002 has it in its header instead.
    #[serde(rename = "syncStateSetEpoch")]
    pub epoch: u32,
}

/// Answers request 1006, whose body is a list of names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplicaSetTable {
    /// By name. One that the controller does not know is left out.
    #[serde(rename = "replicasInfoTable")]
    pub sets: BTreeMap<String, ReplicaSetInfo>,
}

/// What a controller knows of one replica set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplicaSetInfo {
    /// The master's id, if there is one.
    #[serde(rename = "masterBrokerId", skip_serializing_if = "Option::is_none")]
    pub master_id: Option<u64>,
    /// The master's address.
    #[serde(rename = "masterAddress", skip_serializing_if = "Option::is_none")]
    pub master_address: Option<String>,
    /// The number of the last election.
    #[serde(rename = "masterEpoch")]
    pub master_epoch: u32,
    /// The number of the last change to the sync-state set.
    #[serde(rename = "syncStateSetEpoch")]
    pub sync_state_set_epoch: u32,
    /// The members of the sync-state set.
    #[serde(rename = "inSyncReplicas")]
    pub in_sync: Vec<ReplicaInfo>,
    /// All other brokers that have an id.
    #[serde(rename = "notInSyncReplicas")]
    pub not_in_sync: Vec<ReplicaInfo>,
}

/// What a controller knows of one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplicaInfo {
    /// The name of its replica set.
    #[serde(rename = "brokerName")]
    pub name: String,
    /// Its permanent id.
    #[serde(rename = "brokerId")]
    pub id: u64,
    /// Its main address.
    #[serde(rename = "brokerAddress")]
    pub address: String,
    /// Whether its heartbeats arrive.
    #[serde(rename = "alive")]
    pub is_alive: bool,
}

/// The epochs of a broker's log (1007).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EpochList {
    /// The broker's cluster.
    #[serde(rename = "clusterName")]
    pub cluster: String,
    /// Its name.
    #[serde(rename = "brokerName")]
    pub name: String,
    /// Its id as name servers know it: 0 on the master.
    #[serde(rename = "brokerId")]
    pub id: i64,
    /// Where its log ends.
    #[serde(rename = "maxOffset")]
    pub log_end: u64,
    /// Oldest first.
    #[serde(rename = "epochList")]
    pub epochs: Vec<EpochEntry>,
}

/// The part of a log that one master has written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EpochEntry {
    /// The number of that master's election.
    pub epoch: u32,
    /// The log offset at which it begins.
    #[serde(rename = "startOffset")]
    pub start: u64,
    /// Where the next begins. Apache gives the greatest 64-bit number for the last.
    #[serde(rename = "endOffset")]
    pub end: u64,
}
