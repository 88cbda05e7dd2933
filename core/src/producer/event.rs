//! What a producer reports.

use alloc::boxed::Box;
use alloc::sync::Arc;

use bytes::Bytes;

use super::{Attempt, HalfMessage, InterceptedRequest, SendError};
use crate::message::{self, DecompressError, Message, OffsetId, Properties, Queue, SysFlag, UniqueKey, UnreadOffsetId};
use crate::remoting::{Closed, Failure};
use crate::route::RouteError;
use crate::wire::{Frame, ResponseCode};

/// Ties an [`Event`] to the call that it ends. A producer never gives the same ticket twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

impl Ticket {
    /// The ticket of the message at `index` in the batch whose first ticket this is.
    pub fn nth(self, index: usize) -> Self {
        Self(self.0 + index as u64)
    }
}

/// What a [`Producer`](super::Producer) reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A send ended. Each accepted message gets exactly one of these, by its deadline.
    #[non_exhaustive]
    Sent {
        /// From [`send`](super::Producer::send).
        ticket: Ticket,
        /// How it ended.
        result: Result<Sent, SendError>,
    },
    /// A topic's queues are known, or cannot be.
    #[non_exhaustive]
    Queues {
        /// From [`list_queues`](super::Producer::list_queues).
        ticket: Ticket,
        /// The queues that take sends; never none.
        result: Result<Arc<[Queue]>, RouteError>,
    },
    /// Every send that was accepted before this [`flush`](super::Producer::flush) has ended.
    Flushed(Ticket),
    /// A decision was written to the broker's connection, or could not be.
    #[non_exhaustive]
    TransactionEnded {
        /// From [`end_transaction`](super::Producer::end_transaction).
        ticket: Ticket,
        /// After a failure, the broker checks back.
        result: Result<(), Failure>,
    },
    /// A broker asks how a transaction ended. Answer with [`end_transaction`](super::Producer::end_transaction).
    #[non_exhaustive]
    CheckBack {
        /// The transaction.
        transaction: HalfMessage,
        /// Its half message.
        message: Packed,
    },
    /// A request waits for [`release`](super::Producer::release).
    #[non_exhaustive]
    BeforeRequest {
        /// Names it in `release`.
        ticket: Ticket,
        /// The request.
        request: InterceptedRequest,
    },
    /// A released request was answered.
    #[non_exhaustive]
    AfterResponse {
        /// The request as it was released.
        request: InterceptedRequest,
        /// The answer.
        response: Box<Frame>,
    },
    /// This attempt failed, and another follows.
    Retrying(Attempt),
    /// A topic has its first route, or another one.
    #[non_exhaustive]
    RouteChanged {
        /// The topic.
        topic: Arc<str>,
        /// How many of its queues take sends.
        queue_count: u32,
    },
    /// A lookup failed. Any earlier route stays in use.
    RouteFailed(RouteError),
    /// A connection to this address is open.
    Connected(Arc<str>),
    /// A connection ended, or could not be opened.
    Disconnected(Closed),
    /// The producer has closed, and needs no further input.
    Closed,
}

/// A send that succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The message, with its unique key.
    pub message: Message,
    /// What came of it.
    pub outcome: Outcome,
}

/// What a successful send comes to. That depends on how it was prepared.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The broker stored the message.
    Stored(Receipt),
    /// A oneway send was written to its connection.
    Written,
    /// The broker stored a half message, and waits for the decision.
    Prepared(Receipt, Box<HalfMessage>),
    /// A request got this reply.
    Replied(Packed),
}

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt(pub(super) Box<Stored>);

/// Boxed for the same reason as a message's parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stored {
    pub(super) status: SendStatus,
    pub(super) unique_key: UniqueKey,
    pub(super) offset_id: UnreadOffsetId,
    pub(super) queue: Queue,
    pub(super) queue_offset: u64,
}

impl Receipt {
    /// Whether the message is as durable as the broker is set to make it.
    pub fn status(&self) -> SendStatus {
        self.0.status
    }

    /// The id that the message keeps through every retry and redelivery; `msgId` in Java.
    pub fn unique_key(&self) -> UniqueKey {
        self.0.unique_key
    }

    /// The id of the stored record; `offsetMsgId` in Java. A reply has none.
    pub fn offset_id(&self) -> Option<OffsetId> {
        self.0.offset_id.read()
    }

    /// The queue.
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// The position in the queue. For a delayed or half message, that in the queue where the broker keeps it meanwhile.
    pub fn queue_offset(&self) -> u64 {
        self.0.queue_offset
    }
}

/// How well a message was stored. With any status but `Ok`, a crash of the broker may still lose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendStatus {
    /// As well as the broker is set to.
    Ok,
    /// The disk did not finish in time.
    FlushDiskTimeout,
    /// The broker has no slave to copy it to.
    SlaveNotAvailable,
    /// The slave did not confirm in time.
    FlushSlaveTimeout,
}

impl SendStatus {
    /// The status that `code` stands for, if it says that the message is stored.
    pub(super) fn of(code: ResponseCode) -> Option<Self> {
        match code {
            ResponseCode::SUCCESS => Some(Self::Ok),
            ResponseCode::FLUSH_DISK_TIMEOUT => Some(Self::FlushDiskTimeout),
            ResponseCode::SLAVE_NOT_AVAILABLE => Some(Self::SlaveNotAvailable),
            ResponseCode::FLUSH_SLAVE_TIMEOUT => Some(Self::FlushSlaveTimeout),
            _ => None,
        }
    }
}

/// A message from a broker whose body may still be compressed, so that the caller chooses where that work is done.
#[derive(Clone, Debug)]
pub struct Packed {
    message: Message,
    sys_flag: SysFlag,
}

impl Packed {
    pub(super) fn new(topic: &str, body: Bytes, flag: i32, properties: Properties<'_>, sys_flag: SysFlag) -> Self {
        Self { message: Message::received(topic, body, flag, properties), sys_flag }
    }

    /// The message with its body as the application wrote it, which may be up to 16 MiB.
    pub fn unpack(self) -> Result<Message, DecompressError> {
        let Self { mut message, sys_flag } = self;
        message.0.body = message::decompress(message.0.body, sys_flag, crate::wire::MAX_FRAME_BYTES)?;
        Ok(message)
    }
}

/// A producer's counters. Sends count messages, also those in batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStats {
    /// Sends that succeeded.
    pub sent: u64,
    /// Accepted sends that failed.
    pub failed: u64,
    /// Attempts that failed and were followed by another.
    pub retries: u64,
    /// Sends that have not ended.
    pub in_flight: usize,
    /// The bytes of their bodies and properties.
    pub in_flight_bytes: usize,
    /// How often a topic got its first route or another one.
    pub route_changes: u64,
    /// Trace records that were dropped or could not be sent.
    pub traces_dropped: u64,
}
