//! Why a call has failed.

use alloc::string::{String, ToString};
use core::fmt::Display;

use crate::acl::Denial;
use crate::broker::common::Refusal;
use crate::wire::ResponseCode;

/// Why a call has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    kind: CallErrorKind,
    message: String,
}

/// The kinds of [`CallError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallErrorKind {
    /// Access control does not know the client, or it lacks a right.
    Denied,
    /// The topic's name breaks the rules, or is that of a system topic.
    BadTopic,
    /// The same for the group's name.
    BadGroup,
    /// The topic's `message.type` does not take this kind of message.
    WrongMessageKind,
    /// The body, or a batch, is over `maxMessageSize`.
    BodyTooLarge,
    /// The timer is further off than `timerMaxDelaySec`.
    TimerTooLong,
    /// This broker has not given out the handle, or its invisible time is over.
    BadHandle,
    /// This broker has not given out the transaction id.
    BadTransactionId,
    /// The call has been turned down, as a remoting request would be with this code.
    Refused(ResponseCode),
}

impl CallError {
    pub(super) fn new(kind: CallErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The error of a call whose connection has closed, or whose broker has stopped.
    pub fn closed() -> Self {
        Self::new(CallErrorKind::Refused(ResponseCode::SERVICE_NOT_AVAILABLE), "the broker has closed the connection")
    }

    /// What went wrong.
    pub fn kind(&self) -> CallErrorKind {
        self.kind
    }

    /// The code with which a hook sees it.
    pub(super) fn response_code(&self) -> ResponseCode {
        match self.kind {
            CallErrorKind::Refused(code) => code,
            CallErrorKind::Denied => ResponseCode::NO_PERMISSION,
            CallErrorKind::BadHandle => ResponseCode::NO_MESSAGE,
            CallErrorKind::WrongMessageKind | CallErrorKind::BodyTooLarge | CallErrorKind::TimerTooLong => {
                ResponseCode::MESSAGE_ILLEGAL
            }
            CallErrorKind::BadTopic | CallErrorKind::BadGroup | CallErrorKind::BadTransactionId => {
                ResponseCode::SYSTEM_ERROR
            }
        }
    }

    pub(super) fn message(&self) -> &str {
        &self.message
    }
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::new(CallErrorKind::Refused(refusal.code()), refusal.remark())
    }
}

impl From<Denial> for CallError {
    fn from(denial: Denial) -> Self {
        Self::new(CallErrorKind::Denied, denial)
    }
}
