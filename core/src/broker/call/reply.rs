//! What a call ends with.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;

use super::error::CallError;
use super::ids::{Handle, TransactionId};
use super::request::MessageKind;
use crate::broker::common::clock::millis;
use crate::broker::in_flight::GroupTopic;
use crate::broker::schedule::to_real_queue;
use crate::broker::work::Popped;
use crate::message::name::RETRY_PREFIX;
use crate::message::{Record, property};
use crate::wire::Permissions;
use crate::wire::commands::PopHandle;

/// The result of a [`Call`](super::Call) that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub enum Reply {
    /// There is nothing to tell.
    Done,
    /// Where a topic's queues are.
    Route(Route),
    /// What the client that has joined is to keep to.
    Settings(Settings),
    /// A question about an open transaction.
    CheckBack(CheckBack),
    /// A receipt for each message.
    Stored(Vec<Receipt>),
    /// The id of the message whose timer is cancelled.
    Recalled(String),
    /// The messages that were found, which may be none.
    Received(Received),
    /// A result for each handle. Repeating an acknowledgement succeeds.
    Acknowledged(Vec<Result<(), CallError>>),
    /// The message's new handle.
    Handle(String),
}

/// The masters that have a topic and serve gRPC.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// By name. There is at least one.
    pub brokers: Vec<RoutedBroker>,
    /// The one kind of message that the topic takes on this broker, or `None` if it takes all.
    pub only_kind: Option<MessageKind>,
    /// Whether the group that has asked consumes in order.
    pub is_orderly: bool,
}

/// One broker of a [`Route`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoutedBroker {
    /// Its name.
    pub name: String,
    /// The `host:port` at which it says that it serves gRPC.
    pub address: String,
    /// Whether this is the broker that was called, and it is set to no `grpcAdvertisedAddress`. The address that the
    /// client has dialled is then the better one, as a mapped port may lie between them.
    pub is_dialled: bool,
    /// What may be done with its queues.
    pub permissions: Permissions,
    /// Consumers read the queues below this number.
    pub read_count: u32,
    /// Producers write the queues below this number.
    pub write_count: u32,
}

/// What a client is to keep to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The largest body.
    pub max_body_bytes: u32,
    /// The most messages that one call receives.
    pub max_receive_count: u32,
    /// For a consumer, the settings of its group.
    pub group: Option<GroupSettings>,
}

/// How a group consumes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSettings {
    /// Whether it gets each queue's messages in order.
    pub is_orderly: bool,
    /// How often a message is delivered before it becomes a dead letter.
    pub max_attempts: u32,
    /// How long to wait before each retry. The last one holds for all further retries.
    pub retry_delays: Vec<Duration>,
}

/// The broker asks how a transaction has ended.
#[derive(Clone, Debug)]
pub struct CheckBack {
    /// The half message, which is known to parse.
    pub(super) half: Bytes,
}

/// A message is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its position in its queue, or in the system queue where it waits first.
    pub queue_offset: u64,
    /// What a half message's transaction is ended by.
    pub transaction_id: Option<String>,
    /// What a timer is recalled by.
    pub recall_handle: Option<String>,
}

/// Messages that are now invisible to the rest of their group.
#[derive(Debug)]
pub struct Received {
    /// The group, and the topic in which the messages lie.
    pub(super) of: GroupTopic,
    /// Whether that is the group's retry topic, in place of the topic that was asked for.
    pub(super) is_retry: bool,
    pub(super) broker: String,
    pub(super) popped: Box<Popped>,
    /// See [`Received::count_attempt`].
    pub(super) counted_index: Option<usize>,
}

impl CheckBack {
    /// `None` if `half` is damaged.
    pub(super) fn new(half: Bytes) -> Option<Self> {
        to_real_queue(Record::parse_unchecked(&half).ok()?.0)?;
        Some(Self { half })
    }

    /// The message, in the topic and queue that it is bound for.
    pub fn record(&self) -> Record<'_> {
        to_real_queue(self.half()).expect("it was checked")
    }

    /// What the transaction is ended by.
    pub fn transaction_id(&self) -> String {
        TransactionId::of(&self.half()).to_string()
    }

    fn half(&self) -> Record<'_> {
        Record::parse_unchecked(&self.half).expect("it was checked").0
    }
}

impl Received {
    /// How many messages there are.
    pub fn len(&self) -> usize {
        self.popped.messages.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.popped.messages.is_empty()
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.popped.messages.iter().map(|message| message.record.len()).sum()
    }

    /// How long they are invisible at first.
    pub fn invisible_time(&self) -> Duration {
        self.popped.invisible_time
    }

    /// Chooses the one message that uses up an attempt, and stays invisible for 1 s, if these are
    /// [given back](crate::broker::Broker::give_back). Otherwise a message on which its consumer breaks off would come
    /// first again and again, and never become a dead letter.
    pub fn count_attempt(&mut self, index: usize) {
        self.counted_index = Some(index);
    }

    /// The message at `index`, with its handle. Its reconsume times count its earlier deliveries. One from the group's
    /// retry topic has the topic that it came from.
    pub fn get(&self, index: usize) -> Option<(Record<'_>, String)> {
        let message = self.popped.messages.get(index)?;
        let (record, _) = Record::parse_unchecked(&message.record).ok()?;
        let pop = PopHandle {
            start_offset: message.offset,
            pop_ms: self.popped.pop_ms,
            invisible_ms: millis(self.popped.invisible_time),
            revive_queue_id: PopHandle::revive_queue_id_for(self.popped.is_orderly),
            retry: self.is_retry.into(),
            broker: &self.broker,
            queue_id: message.queue_id,
            offset: message.offset,
        };
        let origin = self.is_retry.then(|| record.properties.get(property::RETRY_TOPIC)).flatten();
        let topic = origin.filter(|topic| !topic.starts_with(RETRY_PREFIX)).unwrap_or(record.topic);
        Some((Record { topic, ..record }, Handle { pop, log_offset: record.log_offset }.to_string()))
    }

    /// The bytes that the message at `index` borrows from, so that its body can be passed on without a copy.
    pub fn record_bytes(&self, index: usize) -> Option<&Bytes> {
        Some(&self.popped.messages.get(index)?.record)
    }
}
