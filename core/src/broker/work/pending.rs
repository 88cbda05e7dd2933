//! What waits for the store: each case holds the data that its next step needs. `Parts::resume` takes that step.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ops::Range;

use bytes::Bytes;

use super::answer::Answer;
use crate::acl::Identity;
use crate::broker::catalog::Save;
use crate::broker::clients::{PopId, Pull};
use crate::broker::common::ReplyTo;
use crate::broker::config::Changes;
use crate::broker::in_flight::GroupQueue;
use crate::message::UniqueKey;
use crate::remoting::Request;
use crate::replication::Epochs;
use crate::storage::{self, Bounds, QueueName};
use crate::wire::Queue;
use crate::{ConnectionId, Instant};

#[derive(Debug)]
pub(crate) enum Pending {
    /// The records of a send are being written.
    Send(Ack),
    /// Any other operation of a caller, who is refused if the store or the step fails.
    Operation(ReplyTo, Step),
    /// The messages that a POP has claimed are being read.
    PopPage(PopId),
    /// The offsets are being saved with the journal's first position, and POPs wait for that.
    JournalBegun,
    /// Work that no request has started.
    Scheduled(Task),
    Save(Box<Save>),
    /// A change to the catalog is being written for the slaves.
    Change,
    /// A save that nothing follows from. The store repeats one that fails.
    Nothing,
    /// A request of the replicator's, for one of its connections.
    Replication(ConnectionId),
    /// The sync after which a slave tells its replicator this reply.
    ReplicationSync(ConnectionId, Box<Result<storage::Reply, storage::Error>>),
    /// The changes to the catalog among a slave's new records are being read, before it tells its replicator of those.
    CopiedChanges(ConnectionId, Box<storage::Copied>),
    /// The broker's id, or its claim to one, is being saved.
    Identity,
    /// The broker has been elected with this epoch.
    Promotion(u32, Promotion),
    /// The broker's owner has asked for the store's status.
    StoreStatus,
    /// The owner has asked for the groups' lags, which take the store times of their oldest waiting messages.
    LagSurvey,
}

/// The steps by which a fenced broker becomes the master, each named after what the store will return or finish.
#[derive(Debug)]
pub(crate) enum Promotion {
    LogEnd,
    EpochSaved { epochs: Epochs, log_end: u64 },
    Synced { epochs: Epochs, log_end: u64 },
}

/// What it takes to acknowledge a send.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ack {
    /// `None` for the stored copy of a reply, whose sender is told only how the push went.
    pub(crate) to: Option<ReplyTo>,
    /// The queue that the producer is told, also for a message that waits in a system queue first.
    pub(crate) queue_id: u32,
    pub(crate) message_count: u32,
    pub(crate) arrived: Instant,
    pub(crate) waits_for_sync: bool,
    pub(crate) waits_for_slave: bool,
    /// Set if its topic was not on disk yet, and so in no route.
    pub(crate) waits_for_route: bool,
    pub(crate) kind: AckKind,
}

/// What the record of an [`Ack`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckKind {
    Message,
    HalfMessage,
    /// The cancellation that a send with `TIMER_DEL_UNIQKEY` has become.
    CancellingSend,
    /// The cancellation that a recall has become.
    Recall,
}

/// The next step of an operation, named after what the store will return or finish.
#[derive(Debug)]
pub(crate) enum Step {
    // In `produce`.
    FailedMessage(Box<SendBack>),
    RetryCopy {
        is_topic_saved: bool,
    },
    HalfMessage(Box<ProducerDecision>),
    /// The deliveries of a closed transaction's message, which show whether `decision` is the one that was taken.
    EarlierDeliveries {
        half: Bytes,
        decision: Decision,
    },

    // In `consume`.
    Page(Box<Pull>),
    TimePosition {
        wants_last: bool,
        safe_end: u64,
    },
    EarliestStoreTime,
    KeyMatches,
    Message {
        identity: Identity,
        log_offset: u64,
    },
    /// The two steps by which a group without an offset learns whether it may start at 0.
    LogEnd(QueueName),
    FirstEntry {
        log_end: u64,
    },

    // In `admin`.
    ConfirmationBeforeDeletion(Arc<str>),
    TopicDeletion(Arc<str>),
    NewestStoreTimes(Vec<(Queue, Bounds)>),
    ConsumedStoreTimes {
        group: String,
        offsets: Vec<TopicOffsets>,
    },
    AllConsumedStoreTimes(Vec<TopicOffsets>),
    Entries {
        queue: QueueName,
        group: Option<String>,
    },
    RemovalBegun,
    QueueDeletion,
    StatusForReplication,
    ResetPositions {
        reset: Box<Reset>,
        queue_ids: Range<u32>,
    },
    MessageToRelay(Box<MessageToRelay>),
    StatusForRuntimeInfo,
    SettingsSync(Box<SettingsChange>),

    /// The sync of a change, and then the name servers.
    SyncAndRoutes,
    /// The write after which this is the answer.
    Write(Box<Answer>),
    /// The sync after which this is the answer.
    Sync(Box<Answer>),
}

/// A request's change of settings, which applies once it is saved.
#[derive(Debug)]
pub(crate) struct SettingsChange {
    /// With those of earlier requests.
    pub(crate) changes: Changes,
    pub(crate) peer: SocketAddr,
}

/// The next step of work in `schedule`. `transaction` is the queue offset of a transaction's first half message.
#[derive(Debug)]
pub(crate) enum Task {
    /// A page of a system queue is being read.
    Read(ReaderId),
    /// The record at these offsets is being copied out of a delay queue.
    DelayedCopy { queue: usize, queue_offset: u64, log_offset: u64 },
    /// The delay queues' progress is being appended.
    DelayProgress,
    /// A check is appending a new copy of a half message. No op for it lies before `op_floor`.
    HalfCopy { transaction: u64, op_floor: u64 },
    /// The key index is being asked whether this half message was delivered before a crash.
    DeliverySearch { transaction: u64, half: Bytes },
    /// The half message at `log_offset` is being copied to where its decision sends it.
    Delivery { transaction: u64, log_offset: u64 },
    /// The op that closes a transaction is being appended.
    Op { transaction: u64 },
    /// The op for its newest copy, which only Apache's broker looks for.
    OpOfCopy,
    /// A record of the journal is being written. If it ends a snapshot, this is where that begins.
    Journal { snapshot_start: Option<u64> },
    /// The popped message at `offset` is being copied to its group's dead-letter topic.
    DeadLetter { queue: Box<GroupQueue>, offset: u64 },
}

/// Names a reader of a system queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReaderId {
    /// By the index of the delay queue.
    DelayQueue(usize),
    /// Reads ahead in that queue, to learn the age of records whose store times are wrong.
    AgeScan(usize),
    /// Follows the end of that queue, to count the retries in it.
    WaitingRetries(usize),
    DelayProgress,
    /// Reads the cancellations of timers at the start.
    Cancellations,
    /// Reads ahead in the timers' queue with this index, to learn when its earliest timer is due.
    EarliestTimer(usize),
    /// Reads the open transactions at the start.
    OpenTransactions,
    /// By transaction.
    Check(u64),
    /// Reads a transaction's half message again, for a check-back that had to wait for its producer.
    CheckBack(u64),
    /// Reads the journal at the start.
    Journal,
    /// Reads popped messages that have used up their retries.
    DeadLetters,
}

/// What is to become of a message that a consumer has sent back.
#[derive(Debug)]
pub(crate) struct SendBack {
    pub(crate) identity: Identity,
    pub(crate) group: String,
    pub(crate) log_offset: u64,
    /// What the consumer calls the message, if it says.
    pub(crate) message_id: Option<UniqueKey>,
    /// 0 leaves it to the broker, and a negative one asks for a dead letter.
    pub(crate) delay_level: i32,
    pub(crate) max_retries: i32,
    pub(crate) retry_queue_count: i32,
}

/// A producer's decision, before it is matched with its half message.
#[derive(Debug)]
pub(crate) struct ProducerDecision {
    pub(crate) identity: Identity,
    pub(crate) producer_group: String,
    pub(crate) message_id: Option<UniqueKey>,
    pub(crate) queue_offset: u64,
    pub(crate) log_offset: u64,
    pub(crate) decision: Decision,
    pub(crate) may_repeat: bool,
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Commit,
    Rollback,
    /// The checks are used up.
    GiveUp,
    TopicDeleted,
}

/// How far a group has come in one topic.
#[derive(Debug)]
pub(crate) struct TopicOffsets {
    pub(crate) group: String,
    /// How many messages it is given.
    pub(crate) per_second: f64,
    pub(crate) queues: Vec<QueueOffsets>,
}

/// How far a group has come in one queue.
#[derive(Debug)]
pub(crate) struct QueueOffsets {
    pub(crate) queue: Queue,
    pub(crate) end: u64,
    pub(crate) committed: u64,
    /// Where its last pull or POP ended.
    pub(crate) handed_out: u64,
    /// For a group that POPs, how many messages before that are not acknowledged.
    pub(crate) in_flight: Option<u64>,
}

/// A reset of a group's offsets in one topic.
#[derive(Debug)]
pub(crate) struct Reset {
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) time_ms: i64,
    /// Whether offsets may move forward too.
    pub(crate) may_skip: bool,
}

/// A tool's request to a consumer, which needs the record at `log_offset` as its body.
#[derive(Debug)]
pub(crate) struct MessageToRelay {
    pub(crate) identity: Identity,
    pub(crate) consumer: ConnectionId,
    pub(crate) request: Request,
    pub(crate) log_offset: u64,
}

impl Pending {
    /// The caller who waits for it, if any does.
    pub(crate) fn reply_to(&self) -> Option<ReplyTo> {
        match self {
            Self::Send(ack) => ack.to,
            Self::Operation(to, _) => Some(*to),
            _ => None,
        }
    }
}
