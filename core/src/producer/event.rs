//! What a producer reports.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::error::{Attempt, SendError};
use super::intercept::InterceptedRequest;
use super::packed::Packed;
use super::recall::RecallError;
use super::receipt::{Receipt, SendStatus};
use super::sequence::Sequence;
use super::ticket::Ticket;
use super::transaction::HalfMessage;
use crate::message::{Message, Queue};
use crate::remoting::{Closed, Failure};
use crate::route::RouteError;
use crate::wire::Frame;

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
    /// This attempt failed, and another follows, perhaps after a wait.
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
    /// The producer has closed, and needs no further input. It gives back any further send, and the event of any
    /// other call is ready as soon as that returns.
    Closed,
    /// The sends that had gathered in this sequence are on their way, so it has room again.
    SequenceReady(Sequence),
    /// A send of this sequence has failed, and those behind it fail too. A caller that holds further ones back should
    /// [mark](super::Outgoing::set_behind_failure) those and offer them now.
    SequenceFailed(Sequence),
    /// This sequence has [stopped](super::ProducerConfig::stop_on_failure). Sends that a caller holds back are behind
    /// that failure too.
    SequenceStopped(Sequence),
    /// A recall ended.
    #[non_exhaustive]
    Recalled {
        /// From [`recall`](super::Producer::recall).
        ticket: Ticket,
        /// How well the broker has stored the cancellation.
        result: Result<SendStatus, RecallError>,
    },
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
