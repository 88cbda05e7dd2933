//! What a broker tells its owner.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::stats::GroupLag;
use crate::broker::config::ConfigError;
use crate::remoting::Closed;
use crate::wire::RequestCode;
use crate::wire::json::JsonError;
use crate::{ConnectionId, storage};

/// Something to log or to wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A connection is open.
    Connected(ConnectionId),
    /// A connection is gone, or could not be opened. Of several in a row that cannot be opened to one server, only the
    /// first is reported.
    Disconnected(Closed),
    /// A name server routes to this broker, for the first time or again after a failure.
    #[non_exhaustive]
    Registered {
        /// Its address.
        name_server: Arc<str>,
    },
    /// A name server could not be told about this broker. The broker keeps trying, and reports no repeats.
    #[non_exhaustive]
    RegistrationFailed {
        /// Its address.
        name_server: Arc<str>,
        /// What went wrong.
        reason: String,
    },
    /// Access control has turned a request away. At most one a second is reported.
    #[non_exhaustive]
    Denied {
        /// Where it came from.
        peer: SocketAddr,
        /// What it asked for.
        code: RequestCode,
        /// What its sender was told.
        reason: String,
    },
    /// The log flows to a slave, or from the master, over a new connection.
    #[non_exhaustive]
    Replicating {
        /// The other side's address.
        peer: Arc<str>,
    },
    /// A connection to a slave or the master has ended, or a slave cannot fetch its master's documents. A slave keeps
    /// trying, and the same reason is not reported twice in a row.
    #[non_exhaustive]
    ReplicationFailed {
        /// The other side's address.
        peer: Arc<str>,
        /// What went wrong.
        reason: String,
    },
    /// The broker has taken the role that the controller has given it.
    #[non_exhaustive]
    RoleChanged {
        /// Whether it is the master. Otherwise it is a slave.
        is_master: bool,
        /// Its permanent id.
        id: u64,
        /// The number of the election.
        epoch: u32,
        /// The master's address, if the replica set has one.
        master: Option<Arc<str>>,
    },
    /// The controller has taken this master's change to the sync-state set.
    #[non_exhaustive]
    SyncStateSetChanged {
        /// The ids of the brokers that can be elected now.
        members: Vec<u64>,
        /// The number of the change.
        epoch: u32,
    },
    /// This slave has cut off the end of its log, which the elected master does not have.
    #[non_exhaustive]
    LogCut {
        /// Where the log ends now.
        log_end: u64,
        /// How many bytes it has lost.
        removed_bytes: u64,
        /// How many records those held.
        removed_count: u64,
    },
    /// The controller cannot be reached, refuses a request, or cannot elect a master. The broker keeps its role and
    /// keeps trying, and the same reason is not reported twice in a row.
    #[non_exhaustive]
    ControllerFailed {
        /// What went wrong.
        reason: String,
    },
    /// `allAckInSyncStateSet` is off in controller mode, so a failover can lose acknowledged messages.
    FailoverMayLoseMessages,
    /// In controller mode, the master or a slave is Apache's broker. Pending timers and the state of POP do not carry
    /// over between the two kinds. It is reported once.
    #[non_exhaustive]
    MixedReplicaSet {
        /// The address of that broker's end of a connection.
        peer: Arc<str>,
    },
    /// The store failed a request. The same error is not reported twice in a row.
    StorageFailed(storage::Error),
    /// The answer to [`Broker::request_store_status`](crate::broker::Broker::request_store_status).
    StoreStatus(Result<storage::Status, storage::Error>),
    /// The answer to [`Broker::request_group_lags`](crate::broker::Broker::request_group_lags), by the groups' names.
    GroupLags(Vec<GroupLag>),
    /// Two members of a group want different messages of a topic. Each commits past what only the other wants, so those
    /// messages are never consumed. Each group is reported about once a minute at most.
    #[non_exhaustive]
    SubscriptionsDiffer {
        /// The group.
        group: Arc<str>,
        /// The topic.
        topic: Arc<str>,
        /// Each member's client id, with the start of its filter, or `None` if it does not subscribe to the topic.
        members: [(Arc<str>, Option<String>); 2],
    },
    /// Popped messages that have used up their retries cannot be stored as dead letters. They stay in flight, and the
    /// broker keeps trying. Each group is reported about once a minute at most.
    #[non_exhaustive]
    DeadLettersWait {
        /// Their group.
        group: Arc<str>,
        /// What went wrong.
        reason: String,
    },
    /// A group that is not orderly receives from a FIFO topic, and so gets its messages in any order. Each group is
    /// reported about once a minute at most.
    #[non_exhaustive]
    FifoReadOutOfOrder {
        /// The group.
        group: Arc<str>,
        /// The topic.
        topic: Arc<str>,
    },
    /// A delayed or transactional message will never reach its topic.
    #[non_exhaustive]
    Undeliverable {
        /// Its position in the log.
        log_offset: u64,
        /// Why not.
        reason: String,
    },
    /// A delayed or transactional message has gone to a queue that its topic no longer offers to consumers. It can be
    /// read once the topic exists and has enough queues. Each topic is reported about once a minute at most.
    #[non_exhaustive]
    DeliveredToHiddenQueue {
        /// Its topic.
        topic: Arc<str>,
        /// Its queue.
        queue_id: u32,
    },
    /// A reader has passed over a damaged record, whose message is lost. Each is reported once, and at most 100 a
    /// minute; [`Stats::bad_records`](crate::broker::Stats::bad_records) counts them all.
    #[non_exhaustive]
    BadRecord {
        /// Its position in the log.
        log_offset: u64,
        /// Its topic. This and the next two may be unknown for a record that was looked for by id or by key.
        topic: Option<Arc<str>>,
        /// Its queue.
        queue_id: Option<u32>,
        /// Its position in that queue.
        queue_offset: Option<u64>,
        /// What is wrong with it.
        reason: String,
    },
    /// The Unix clock has jumped by over two seconds, or at the start is that far behind the log's last record.
    #[non_exhaustive]
    ClockJumped {
        /// How far, in milliseconds. It is negative for a jump back.
        by_ms: i64,
        /// What the clock says now, in Unix milliseconds.
        unix_ms: i64,
    },
    /// The broker has started without a document, and the log cannot tell all that it held.
    #[non_exhaustive]
    DocumentMissing {
        /// Its file name.
        name: &'static str,
        /// What follows from that.
        consequence: &'static str,
    },
    /// A setting has a new value from now on.
    #[non_exhaustive]
    SettingChanged {
        /// Its key in `broker.conf`.
        key: &'static str,
        /// The value until now.
        before: String,
        /// The new value.
        after: String,
        /// Who has asked for that, or `None` for [`Broker::reconfigure`](crate::broker::Broker::reconfigure).
        peer: Option<SocketAddr>,
    },
    /// The broker starts with a value that a request has set in an earlier run, and not with the configured one.
    #[non_exhaustive]
    SavedSettingApplies {
        /// Its key in `broker.conf`.
        key: String,
        /// The value in force.
        value: String,
        /// The value that is passed over.
        configured: String,
    },
    /// A value that a request has set is forgotten, because another has been configured since.
    #[non_exhaustive]
    SavedSettingDropped {
        /// Its key in `broker.conf`.
        key: String,
        /// The value that is forgotten.
        value: String,
        /// The value in force.
        configured: String,
    },
    /// The settings ask for `SYNC_FLUSH`, but the store is in memory. No acknowledged message outlives the process.
    NothingIsSynced,
    /// [`Broker::close`](crate::broker::Broker::close) has finished. Nothing more will be asked of the store.
    Closed,
}

/// Why a broker cannot start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A saved document cannot be read. Starting without it would lose topics or progress.
    #[error("config/{name} in the data directory cannot be read ({error}); mend it or restore it from {name}.bak")]
    #[non_exhaustive]
    Document {
        /// Its file name.
        name: &'static str,
        /// What is wrong with it.
        error: JsonError,
    },
    /// A file of controller mode cannot be read, or is another broker's.
    #[error("{name} in the data directory: {reason}")]
    #[non_exhaustive]
    ReplicaFile {
        /// Its file name.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },
}

impl StartError {
    pub(crate) fn replica_file(file: storage::ReplicaFile, reason: impl ToString) -> Self {
        Self::ReplicaFile { name: file.file_name(), reason: reason.to_string() }
    }
}
