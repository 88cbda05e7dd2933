//! What a consumer tells its owner: events, errors and counters.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::message::Outcome;
use crate::filter::FilterError;
use crate::message::Queue;
use crate::route::{ConfigError, RouteError};
use crate::wire::ResponseCode;

/// What a [`Consumer`](super::Consumer) reports. Messages come from [`poll_message`](super::Consumer::poll_message).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The consumer knows its queues and its place in them, or why it cannot. This comes once, unless it is closed
    /// first. After an error it keeps trying. A topic that does not exist yet is no error: the consumer waits for it.
    Started(Result<(), ConsumerError>),
    /// A topic's brokers or queues have changed.
    #[non_exhaustive]
    RouteChanged {
        /// The topic.
        topic: Arc<str>,
        /// How many queues can be read.
        queue_count: u32,
    },
    /// This member's share of a topic has changed.
    #[non_exhaustive]
    Rebalanced {
        /// The topic.
        topic: Arc<str>,
        /// The new share.
        queues: Vec<Queue>,
    },
    /// Reading goes on elsewhere, because messages have expired or someone reset the group's offsets.
    #[non_exhaustive]
    OffsetMoved {
        /// The queue.
        queue: Queue,
        /// Where the next pull would have started.
        from: u64,
        /// Where it starts now.
        to: u64,
    },
    /// A rebalance or `close` took a queue before the messages that it had handed out were committed. They will come
    /// again.
    #[non_exhaustive]
    LeftUncommitted {
        /// The queue.
        queue: Queue,
    },
    /// Something failed that the consumer will try again. A run of like failures is reported once.
    Problem(ConsumerError),
    /// A [`commit`](super::Consumer::commit) has ended.
    Committed(CommitId, Result<(), ConsumerError>),
    /// The consumer has closed, and this is its last event. An error means that some messages will come again.
    Closed(Result<(), ConsumerError>),
    /// Another member of the group subscribes differently, so some messages reach neither.
    SubscriptionsDiffer(SubscriptionDifference),
    /// A queue is this member's from now on, and none of its messages has been handed out yet. An orderly member of a
    /// cluster has the lock by now, so the member before it is done.
    Assigned(Queue),
    /// These queues hand out no more messages, and are about to be given up. With
    /// [`await_release`](super::ConsumerConfig::await_release), that waits for [`release`](super::Consumer::release).
    Revoking(RevocationId, Vec<Queue>),
    /// A queue is no longer this member's, and settling its messages has no effect. After the loss of a lock, this comes
    /// with no [`Revoking`](Self::Revoking) before it.
    Revoked(Queue),
    /// The broker at an address has stopped answering, for this reason, or answers again. A broker whose route
    /// loses its master, or has one again, is told by its name in place of an address.
    BrokerReachability(Arc<str>, Result<(), String>),
    /// A topic's route cannot be looked up, or can be again.
    TopicReachability(Arc<str>, Result<(), RouteError>),
}

/// A topic that two members of a group read differently.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionDifference {
    /// The topic.
    pub topic: String,
    /// This consumer's client id.
    pub own_id: String,
    /// Its filter, or `None` if it does not subscribe to the topic.
    pub own_filter: Option<String>,
    /// The other member's client id.
    pub other_id: String,
    /// That member's filter, or `None` if it does not subscribe to the topic.
    pub other_filter: Option<String>,
}

impl fmt::Display for SubscriptionDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |filter: &Option<String>| match filter {
            Some(filter) => format!("filters on {filter:?}"),
            None => "does not subscribe".into(),
        };
        let Self { topic, own_id, other_id, .. } = self;
        let own = describe(&self.own_filter);
        let other = describe(&self.other_filter);
        write!(f, "for the topic {topic:?}, this member {own_id:?} {own}, and {other_id:?} {other}")
    }
}

/// Names one [`Event::Revoking`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RevocationId(pub(super) u64);

/// Names one call of [`commit`](super::Consumer::commit).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommitId(pub(super) u64);

/// Why a consumer could not do something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConsumerError {
    /// A setting is not valid.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A subscription's filter is not valid.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// A topic has no route.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// A broker gave no answer that can be used.
    #[error("cannot {task} at broker {broker:?}: {reason}. Check that it runs and that this address can be reached")]
    #[non_exhaustive]
    Unreachable {
        /// What the consumer tried.
        task: String,
        /// The broker's address, or its name if it has none.
        broker: Arc<str>,
        /// What happened instead.
        reason: String,
    },
    /// A broker said no.
    #[error("cannot {task}: broker {broker:?} answered {code} {remark:?}{}", advice(*.code, .remark))]
    #[non_exhaustive]
    Refused {
        /// What the consumer tried.
        task: String,
        /// The broker's address.
        broker: Arc<str>,
        /// Its code.
        code: ResponseCode,
        /// Its reason.
        remark: String,
    },
    /// The queue is not among this consumer's.
    #[error("the queue {0} is not assigned to this consumer")]
    NotAssigned(Queue),
    /// An orderly consumer's lock on the queue ran out or went to another member, so its offset could not be stored.
    #[error("the lock on the queue {0} has expired; its messages since the last commit will come again")]
    LockExpired(Queue),
    /// The broker has not told the offset of the position that the consumer is to read the queue from.
    #[error("cannot commit the queue {0}: its broker has not told which offset the wanted position is")]
    PositionUnknown(Queue),
    /// The queue is not in the route of a subscribed topic.
    #[error("no subscribed topic has the queue {0}")]
    UnknownQueue(Queue),
    /// The consumer does not subscribe to the topic.
    #[error("this consumer does not subscribe to the topic {0:?}")]
    NotSubscribed(String),
    /// The consumer is closed or closing.
    #[error("the consumer is closed")]
    Closed,
    /// The broker at this address does not know the requests of [`Sharing::Pop`](super::Sharing::Pop).
    #[error("broker {0:?} does not serve POP, which needs Apache RocketMQ 5 or Ogive. Let the group divide the queues")]
    PopUnsupported(Arc<str>),
    /// The invisible time of a popped message ran out before the broker had renewed it or taken its acknowledgement.
    #[error("the invisible time of a message of the queue {0} has run out; it will come again")]
    InvisibleTimeOver(Queue),
}

/// What to do about a refusal whose remark does not say.
fn advice(code: ResponseCode, remark: &str) -> &'static str {
    // Apache 5.x accepts the heartbeat for a group that it will not create, and then says that it has no members.
    let has_no_members = code == ResponseCode::SYSTEM_ERROR && remark.starts_with("no consumer for this group");
    if has_no_members || code == ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST {
        ". If the broker does not create groups by itself, create it with `ogive group create`"
    } else {
        ""
    }
}

/// What a consumer has done since it started, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Messages that arrived from brokers.
    pub pulled: u64,
    /// Messages handed out, each repeat included.
    pub delivered: u64,
    /// Messages acknowledged.
    pub acknowledged: u64,
    /// Retries that the application asked for.
    pub retried: u64,
    /// Messages that a broker took for the dead-letter topic.
    pub dead_lettered: u64,
    /// Messages that the application let go without an outcome.
    pub abandoned: u64,
    /// Messages that could not be decoded, damaged ones included.
    pub undecodable: u64,
    /// Changes of this member's share of a topic.
    pub rebalances: u64,
    /// Requests to brokers and name servers that failed.
    pub failures: u64,
    /// Trace records that were lost.
    pub traces_dropped: u64,
    /// Messages held now, from each queue's oldest unfinished one on.
    pub held_messages: usize,
    /// Their size as stored.
    pub held_bytes: usize,
}

impl ConsumerStats {
    pub(super) fn count_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Acknowledged => self.acknowledged += 1,
            Outcome::Abandoned => self.abandoned += 1,
            Outcome::Retry | Outcome::RetryAfter(_) => self.retried += 1,
            Outcome::Undecodable | Outcome::Damaged => self.undecodable += 1,
            // A dead letter counts once a broker has taken it.
            Outcome::DeadLetter | Outcome::Released => {}
        }
    }
}

/// How far a consumer has come in one of its queues.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue.
    pub queue: Queue,
    /// Every message before this offset is finished. `None` until the consumer has found its place.
    pub position: Option<u64>,
    /// The offset that the broker is known to have.
    pub committed: Option<u64>,
    /// The end of the queue. While the consumer holds too much to pull, it asks for this every second.
    pub end: Option<u64>,
    /// Whether it or the whole consumer is paused.
    pub is_paused: bool,
}

impl QueueStatus {
    /// How many messages lie between the position and the end, whether or not the filter takes them.
    pub fn lag(&self) -> Option<u64> {
        Some(self.end?.saturating_sub(self.position?))
    }
}
