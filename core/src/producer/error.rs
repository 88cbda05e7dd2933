//! Why a send failed, and what became of its message.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use super::receipt::SendStatus;
use crate::message::{DecompressError, InvalidMessage, Message, Queue};
use crate::remoting::{CloseCause, Failure, FailureCause};
use crate::route::RouteError;
use crate::send::{Delivery, Input};
use crate::wire::{FieldError, ResponseCode};

/// An error prints so many attempts, and the last.
const FIRST_ATTEMPTS_SHOWN: usize = 3;

/// A failed send: why, whether the message may be stored all the same, each attempt, and the message itself.
#[derive(Clone, thiserror::Error)]
pub struct SendError(Box<Details>);

#[derive(Clone)]
struct Details {
    cause: Cause,
    delivery: Delivery,
    attempts: Arc<[Attempt]>,
    message: Message,
}

/// For code that drives the core's producer and ends some sends itself, as the async producer does.
impl SendError {
    /// The error for a message that a closed producer gave back.
    pub fn closed(message: Message) -> Self {
        Self::unsent(Cause::Closed, message)
    }

    /// The error for a message that a hook did not let through.
    pub fn forbidden(message: Message, reason: impl Into<String>) -> Self {
        Self::unsent(Cause::Forbidden(reason.into()), message)
    }

    /// The error for a message whose caller would not wait for room.
    pub fn no_room(message: Message) -> Self {
        Self::unsent(Cause::NoRoom, message)
    }

    /// The error for a message that got no further than the lookup of its topic's queues.
    pub fn unrouted(message: Message, error: RouteError) -> Self {
        Self::unsent(Cause::NoRoute(error), message)
    }

    /// The error for a stored request whose reply cannot be read.
    pub fn unreadable_reply(request: Message, error: DecompressError) -> Self {
        Self::new(Cause::UnreadableReply(error), Delivery::Unknown, Arc::default(), request)
    }
}

impl SendError {
    pub(super) fn unsent(cause: Cause, message: Message) -> Self {
        Self::new(cause, Delivery::NotSent, Arc::default(), message)
    }

    pub(super) fn new(cause: Cause, delivery: Delivery, attempts: Arc<[Attempt]>, message: Message) -> Self {
        Self(Box::new(Details { cause, delivery, attempts, message }))
    }

    /// What ended the send.
    pub fn kind(&self) -> SendErrorKind {
        match &self.0.cause {
            Cause::Attempts => self.0.attempts.last().map_or(SendErrorKind::TimedOut, Attempt::kind),
            Cause::Invalid(_) => SendErrorKind::InvalidMessage,
            Cause::Forbidden(_) => SendErrorKind::Forbidden,
            Cause::NoRoute(_) => SendErrorKind::NoRoute,
            Cause::NoSuchQueue(_) => SendErrorKind::NoSuchQueue,
            Cause::TimedOut => SendErrorKind::TimedOut,
            Cause::EarlierSendFailed => SendErrorKind::EarlierSendFailed,
            Cause::SequenceStopped | Cause::AllSequencesStopped => SendErrorKind::SequenceStopped,
            Cause::NoRoom => SendErrorKind::NoRoom,
            Cause::RolledBack(_) => SendErrorKind::NotDurable,
            Cause::NoReply | Cause::UnreadableReply(_) => SendErrorKind::NoReply,
            Cause::NoOffsetId => SendErrorKind::Broker,
            Cause::Closed => SendErrorKind::Closed,
        }
    }

    /// Whether the message may be stored, and so whether sending it again can make a duplicate.
    pub fn delivery(&self) -> Delivery {
        self.0.delivery
    }

    /// Each attempt, oldest first. Of more than 128, which only a policy that retries until the deadline can make, the
    /// first 64 and the last 64.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.attempts
    }

    /// The rule that the message breaks, for [`SendErrorKind::InvalidMessage`].
    pub fn broken_rule(&self) -> Option<&InvalidMessage> {
        if let Cause::Invalid(rule) = &self.0.cause { Some(rule) } else { None }
    }

    /// What the name servers said, for [`SendErrorKind::NoRoute`].
    pub fn route_error(&self) -> Option<&RouteError> {
        if let Cause::NoRoute(error) = &self.0.cause { Some(error) } else { None }
    }

    /// The message. Once accepted it has a unique key, which it keeps if it is sent again.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// Gives the message back, for an outbox or another try.
    pub fn into_message(self) -> Message {
        self.0.message
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { cause, delivery, attempts, message } = &*self.0;
        write!(f, "the send to {:.128} failed ({delivery}): {cause}", alloc::format!("{:?}", message.topic()))?;
        let (first, rest) = attempts.split_at(attempts.len().min(FIRST_ATTEMPTS_SHOWN));
        let mut previous = 0;
        for attempt in first.iter().chain(rest.last()) {
            if attempt.number > previous + 1 {
                write!(f, "; {} more", attempt.number - previous - 1)?;
            }
            write!(f, "; attempt {}: {attempt}", attempt.number)?;
            previous = attempt.number;
        }
        if attempts.last().is_some_and(|attempt| attempt.kind() == SendErrorKind::Unreachable) {
            f.write_str(
                ". This is the address that the broker advertises: check that it runs and its brokerIP1, or map the \
                 address with `rewrite_address`",
            )?;
        }
        Ok(())
    }
}

/// Leaves the body out: errors end up in logs.
impl fmt::Debug for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SendError({:?}: {self})", self.kind())
    }
}

/// The kinds of [`SendError`], and of a failed [`Attempt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendErrorKind {
    /// The message breaks a rule.
    InvalidMessage,
    /// A hook did not let it through.
    Forbidden,
    /// The topic has no usable route.
    NoRoute,
    /// The queue that the send must go to takes no sends.
    NoSuchQueue,
    /// The broker could not be connected to.
    Unreachable,
    /// The connection ended, or carried something that is not an answer.
    Connection,
    /// Time ran out.
    TimedOut,
    /// The broker answered with an error.
    Broker,
    /// The message has a timer, and the broker is an Apache 4.x, which would deliver it at once.
    TimersUnsupported,
    /// The message was stored, but not flushed or replicated in time. A half message is then rolled back.
    NotDurable,
    /// An earlier send with the same key, or to the same queue, failed.
    EarlierSendFailed,
    /// A request was stored, but no readable reply came in time.
    NoReply,
    /// The producer is closed.
    Closed,
    /// An earlier send of its [`Sequence`](super::Sequence) failed under `stop_on_failure`, and the application has not
    /// resumed that.
    SequenceStopped,
    /// It would have had to wait, and the caller asked not to.
    NoRoom,
}

/// One attempt that did not succeed.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(super) number: u32,
    pub(super) queue: Queue,
    pub(super) address: Arc<str>,
    pub(super) elapsed: Duration,
    pub(super) problem: Problem,
}

impl Attempt {
    /// Which attempt of its send it was, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The queue that it was for.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The broker's address.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// How long it took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// What went wrong.
    pub fn kind(&self) -> SendErrorKind {
        match &self.problem {
            Problem::Transport(failure) => match failure.cause {
                FailureCause::TimedOut | FailureCause::Closed(CloseCause::Silent) => SendErrorKind::TimedOut,
                FailureCause::StillConnecting
                | FailureCause::Closed(CloseCause::Unreachable(_) | CloseCause::ConnectTimeout(_)) => {
                    SendErrorKind::Unreachable
                }
                FailureCause::Closed(CloseCause::Local) => SendErrorKind::Closed,
                FailureCause::TooLarge(_) => SendErrorKind::InvalidMessage,
                _ => SendErrorKind::Connection,
            },
            Problem::Unreadable(_) => SendErrorKind::Connection,
            Problem::Answered { .. } | Problem::HeartbeatRefused { .. } => SendErrorKind::Broker,
            Problem::NotDurable(..) => SendErrorKind::NotDurable,
            Problem::TimersUnsupported => SendErrorKind::TimersUnsupported,
        }
    }

    /// The broker's response code, for [`SendErrorKind::Broker`].
    pub fn response_code(&self) -> Option<ResponseCode> {
        match self.problem {
            Problem::Answered { code, .. } | Problem::HeartbeatRefused { code, .. } => Some(code),
            _ => None,
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let broker = self.queue.broker.escape_debug();
        let address = self.address.escape_debug();
        write!(f, "{broker} at {address}, after {} ms: {}", self.elapsed.as_millis(), self.problem)
    }
}

/// What ended a send.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("no attempt succeeded")]
    Attempts,
    #[error(transparent)]
    Invalid(InvalidMessage),
    #[error("it is forbidden: {0}")]
    Forbidden(String),
    #[error(transparent)]
    NoRoute(RouteError),
    #[error("{0} is not among the topic's writable queues")]
    NoSuchQueue(String),
    #[error("its time ran out before its first attempt, as behind earlier sends with the same key or queue")]
    TimedOut,
    #[error("an earlier send with the same key or queue failed, and this one must not overtake it")]
    EarlierSendFailed,
    #[error(
        "its key or queue has stopped at an earlier failure; call `resume`, and send again from the one that failed"
    )]
    SequenceStopped,
    #[error("more keys have stopped at a failure than the producer can remember, so all have; call `resume_all`")]
    AllSequencesStopped,
    #[error("there is no room for it now; try again when a send has ended")]
    NoRoom,
    #[error("the half message was stored with the status {0:?}, so it was rolled back")]
    RolledBack(SendStatus),
    #[error("the broker's answer has no offset id, so only a check-back can end the transaction")]
    NoOffsetId,
    #[error("the request was stored, but no reply came in time; check that a consumer replies to it")]
    NoReply,
    #[error("the reply cannot be read: {0}")]
    UnreadableReply(DecompressError),
    #[error("the producer is closed")]
    Closed,
}

/// What went wrong with an attempt.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Transport(Failure),
    #[error("answered {code} {remark:?}")]
    Answered { code: ResponseCode, remark: String },
    #[error("answered the heartbeat with {code} {remark:?}")]
    HeartbeatRefused { code: ResponseCode, remark: String },
    #[error("its answer cannot be read: {0}")]
    Unreadable(FieldError),
    #[error("stored it with the status {0:?}")]
    NotDurable(SendStatus, ResponseCode),
    #[error("it is Apache RocketMQ 4.x, which has no timers and would deliver at once; use a delay level, or 5.x")]
    TimersUnsupported,
}

impl Problem {
    /// Whether it counts against the broker, and may mean that the route has changed.
    pub(super) fn is_brokers_fault(&self) -> bool {
        !self.is_permanent()
            && !matches!(self, Self::NotDurable(..) | Self::Answered { code: ResponseCode::MESSAGE_ILLEGAL, .. })
    }

    /// Whether the message cannot be sent to that broker, however long it waits.
    pub(super) fn is_permanent(&self) -> bool {
        matches!(self, Self::TimersUnsupported | Self::Transport(Failure { cause: FailureCause::TooLarge(_), .. }))
    }

    /// What the retry machine is told.
    pub(super) fn input(&self) -> Input {
        match *self {
            Self::Answered { code, .. } | Self::NotDurable(_, code) => Input::Answered(code),
            Self::Transport(Failure { sent: true, .. }) | Self::Unreadable(_) => Input::Unanswered,
            _ => Input::NotSent,
        }
    }
}
