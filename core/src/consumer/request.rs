//! The consumer's requests: what each is for, where it goes, and how it ended.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::error::Error;
use core::fmt::Display;
use core::time::Duration;

use bytes::Bytes;

use super::message::{AssignmentId, Source};
use super::report::{CommitId, ConsumerError};
use crate::remoting::Failure;
use crate::route::excerpt;
use crate::wire::commands::BrokerData;
use crate::wire::{Frame, ResponseCode};
use crate::{Instant, client};

/// Comes back with the end of a request.
#[derive(Debug)]
pub(super) struct Token {
    pub(super) purpose: Purpose,
    pub(super) broker: Arc<str>,
}

/// What a request is for, with the data that its answer needs. This is all the work that a consumer has pending.
#[derive(Debug)]
pub(super) enum Purpose {
    Client(client::Call),
    CheckFilter,
    Members(TopicId),
    /// Asks the member with this client id for its subscriptions.
    Neighbour(String),
    /// A pull, or a question about where to pull from.
    Read(ReaderId),
    QueueEnd(AssignmentId),
    Lock {
        assignment: AssignmentId,
        asked_at: Instant,
    },
    Unlock(AssignmentId),
    Commit {
        assignment: AssignmentId,
        offset: u64,
        waiters: Vec<CommitId>,
    },
    /// Asks the broker with this name for the group's limit on retries.
    RetryLimit(Arc<str>),
    SendBack(Box<SendBack>),
    Pop(PopCall),
    Trace {
        records: u64,
    },
}

impl Purpose {
    /// Whether the lack of an answer shows that one of the consumer's brokers cannot be reached.
    pub(super) fn depends_on_broker_alone(&self) -> bool {
        !matches!(self, Self::Client(client::Call::Lookup(_)) | Self::Neighbour(_) | Self::Trace { .. })
    }
}

/// A request about popped messages.
#[derive(Debug)]
pub(super) enum PopCall {
    Pop {
        at: TopicAtBroker,
        count: usize,
        asked_at: Instant,
    },
    Notification(TopicAtBroker),
    Acks {
        at: TopicAtBroker,
        sequences: Vec<u64>,
    },
    /// A change of the invisible time. One without `renewed_at` gives the message back.
    Change {
        sequence: u64,
        renewed_at: Option<Instant>,
    },
}

/// All of a topic's queues on one broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TopicAtBroker {
    pub(super) topic: TopicId,
    /// The topic, as brokers name it.
    pub(super) name: Arc<str>,
    pub(super) broker: Arc<str>,
}

impl TopicAtBroker {
    pub(super) fn master(&self) -> Destination {
        Destination::Broker { topic: self.topic, name: self.broker.clone(), server: Server::Master }
    }
}

/// Names a subscribed topic. No id is used again once its topic has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TopicId(pub(super) usize);

/// Names the reader of a queue until it restarts, so that an answer which was already on its way is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReaderId {
    pub(super) assignment: AssignmentId,
    pub(super) restarts: u64,
}

/// A failed message on its way back to a broker.
#[derive(Clone, Debug)]
pub(super) struct SendBack {
    pub(super) assignment: AssignmentId,
    pub(super) sequence: u64,
    pub(super) topic: TopicId,
    pub(super) source: Arc<Source>,
    pub(super) record: Bytes,
    pub(super) is_from_apache_4: bool,
    /// The retries so far that count against the limit.
    pub(super) retries: u32,
    pub(super) is_dead_letter: bool,
    /// The wait that the application has chosen.
    pub(super) delay: Option<Duration>,
    /// Why it failed, fit to be a property.
    pub(super) reason: Option<String>,
    /// The limit on retries. `None` leaves it to the broker.
    pub(super) limit: Option<u32>,
    /// How many requests have failed to store it.
    pub(super) attempts: usize,
}

impl SendBack {
    pub(super) fn is_popped(&self) -> bool {
        self.assignment == AssignmentId::POPPED
    }
}

/// What has become of a failed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureEnd {
    Stored,
    NotStored,
    /// It comes again with no copy: from the consumer itself, or from its broker if it was popped.
    RetriedInPlace,
}

#[derive(Debug)]
pub(super) enum Destination {
    Address(Arc<str>),
    /// A broker by its name, at the address that the topic's route gives.
    Broker {
        topic: TopicId,
        name: Arc<str>,
        server: Server,
    },
}

/// Which of a broker's servers will do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Server {
    Master,
    /// The one with this broker id, or else the master, or else any. As in Java, a slave that is missing is first
    /// replaced by the one with the next id: in controller mode, the replica with the usual id 1 may be the master.
    Preferably(i64),
}

impl Server {
    pub(super) const ANY: Self = Self::Preferably(BrokerData::MASTER_ID);

    pub(super) fn address(self, broker: &BrokerData) -> Option<&str> {
        match self {
            Self::Master => broker.master(),
            Self::Preferably(id) => {
                let mut preferred = broker.addresses.range(id..=id.saturating_add(1));
                preferred.next().or(broker.addresses.first_key_value()).map(|(_, address)| address.as_str())
            }
        }
    }
}

/// How a request ended.
pub(super) struct Answer {
    pub(super) broker: Arc<str>,
    pub(super) result: Result<Frame, Failure>,
}

impl Answer {
    /// Parses a response whose code is 0 or one of `other_codes`. `task` completes "cannot" in the error.
    pub(super) fn read<T>(
        &self,
        task: impl Display,
        other_codes: &[ResponseCode],
        parse: impl FnOnce(&Frame) -> Result<T, Box<dyn Error>>,
    ) -> Result<T, ConsumerError> {
        let broker = || self.broker.clone();
        let unreachable = |reason| ConsumerError::Unreachable { task: task.to_string(), broker: broker(), reason };
        let frame = self.result.as_ref().map_err(|failure| unreachable(failure.to_string()))?;
        let code = frame.response_code();
        if code != ResponseCode::SUCCESS && !other_codes.contains(&code) {
            let remark = excerpt(&frame.remark);
            return Err(ConsumerError::Refused { task: task.to_string(), broker: broker(), code, remark });
        }
        parse(frame).map_err(|error| unreachable(format!("its answer is unreadable: {:?}", error.to_string())))
    }

    pub(super) fn check(&self, task: impl Display) -> Result<(), ConsumerError> {
        self.read(task, &[], |_| Ok(()))
    }
}
