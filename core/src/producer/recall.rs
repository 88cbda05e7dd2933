//! Recalls of timer messages: those under way, and why one has failed.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::receipt::SendStatus;
use super::ticket::Ticket;
use super::topics::TopicId;
use crate::Instant;
use crate::message::InvalidRecallHandle;
use crate::remoting::Failure;
use crate::route::{RouteError, excerpt};
use crate::wire::commands::RecallResponse;
use crate::wire::{Frame, ResponseCode};

/// Why a recall has failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the recall failed: {0}")]
pub struct RecallError(pub(super) Cause);

/// The kinds of [`RecallError`]. With all but `Unanswered` and `Refused`, this call has cancelled nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecallErrorKind {
    /// The text is not a recall handle.
    InvalidHandle,
    /// The route of the message's topic is not known, or has no master for the broker that holds the message.
    NoRoute,
    /// The broker could not be reached, or did not answer in time. Recalling again does no harm.
    Unanswered,
    /// The message's time has come.
    TooLate,
    /// The broker has no recalls, as Apache RocketMQ 4.x has none.
    Unsupported,
    /// The broker has recalls switched off, or the account may not send to the topic.
    Forbidden,
    /// The broker answered with another error.
    Refused,
    /// The producer is closed.
    Closed,
}

impl RecallError {
    /// What ended the recall.
    pub fn kind(&self) -> RecallErrorKind {
        match self.0 {
            Cause::InvalidHandle(_) => RecallErrorKind::InvalidHandle,
            Cause::NoRoute(_) | Cause::NoMaster(_) => RecallErrorKind::NoRoute,
            Cause::Unanswered { .. } => RecallErrorKind::Unanswered,
            Cause::TooLate => RecallErrorKind::TooLate,
            Cause::Unsupported => RecallErrorKind::Unsupported,
            Cause::Forbidden(_) => RecallErrorKind::Forbidden,
            Cause::Refused { .. } => RecallErrorKind::Refused,
            Cause::Closed => RecallErrorKind::Closed,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    InvalidHandle(InvalidRecallHandle),
    #[error(transparent)]
    NoRoute(RouteError),
    #[error("the topic's route has no master for {0:?}, the broker that holds the message")]
    NoMaster(String),
    #[error("the broker {broker:?} did not answer: {failure}")]
    Unanswered { broker: String, failure: Failure },
    #[error("it is too late, as the message's time has come")]
    TooLate,
    #[error("the broker has no recalls; they need Ogive, or Apache RocketMQ 5.3.2 or later")]
    Unsupported,
    #[error(
        "the broker forbids it ({0:?}); it needs recallMessageEnable=true there, and the right to send to the topic"
    )]
    Forbidden(String),
    #[error("the broker answered {code} {remark:?}")]
    Refused { code: ResponseCode, remark: String },
    #[error("the producer is closed")]
    Closed,
}

/// A recall that has not ended.
#[derive(Debug)]
pub(super) struct Recall {
    pub(super) ticket: Ticket,
    pub(super) deadline: Instant,
    /// It is acquired until the recall ends.
    pub(super) topic: TopicId,
    pub(super) broker: String,
    pub(super) handle: String,
}

impl Recall {
    /// What the broker's answer, or the lack of one, comes to.
    pub(super) fn result(&self, answer: Result<Frame, Failure>) -> Result<SendStatus, Cause> {
        let frame = answer.map_err(|failure| Cause::Unanswered { broker: self.broker.clone(), failure })?;
        let code = frame.response_code();
        // A slave refuses with the code that also means "stored, but on no slave". It names no message then.
        if let (Some(status), Ok(_)) = (SendStatus::of(code), frame.fields.parse::<RecallResponse<'_>>()) {
            return Ok(status);
        }
        let remark = excerpt(&frame.remark);
        Err(match code {
            ResponseCode::REQUEST_CODE_NOT_SUPPORTED => Cause::Unsupported,
            ResponseCode::NO_PERMISSION => Cause::Forbidden(remark),
            // A handle for another broker gets the same code.
            ResponseCode::ILLEGAL_OPERATION if remark.contains("timestamp") => Cause::TooLate,
            _ => Cause::Refused { code, remark },
        })
    }
}

/// The recalls that have not ended. One that has been sent travels with its request, and is only counted here.
#[derive(Debug, Default)]
pub(super) struct Recalls {
    /// Those that wait for a route, by deadline.
    unrouted: BTreeMap<(Instant, Ticket), Recall>,
    count: usize,
}

impl Recalls {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn note_begun(&mut self) {
        self.count += 1;
    }

    pub(super) fn note_ended(&mut self) {
        self.count -= 1;
    }

    pub(super) fn wait_for_route(&mut self, recall: Recall) {
        self.unrouted.insert((recall.deadline, recall.ticket), recall);
    }

    /// Takes those that wait for the route of `topic`.
    pub(super) fn take_waiting(&mut self, topic: TopicId) -> Vec<Recall> {
        let keys: Vec<_> = self.unrouted.iter().filter(|(_, it)| it.topic == topic).map(|(&key, _)| key).collect();
        keys.iter().filter_map(|key| self.unrouted.remove(key)).collect()
    }

    /// Takes one that waits for a route and whose deadline is `until` or earlier.
    pub(super) fn poll_expired(&mut self, until: Instant) -> Option<Recall> {
        Some(self.unrouted.first_entry().filter(|first| first.key().0 <= until)?.remove())
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.unrouted.first_key_value().map(|(&(deadline, _), _)| deadline)
    }
}
