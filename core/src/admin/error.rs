use alloc::format;
use alloc::string::{String, ToString};
use core::fmt::Display;

use crate::message::name::InvalidName;

/// Why an operation failed. The message names the server that was asked, and what it said.
///
/// A change goes to all of its brokers at once, so it may have been made on others than the one named. Every change
/// is safe to repeat, but for a [`Handover`](super::Handover) that names no broker to take over.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AdminError {
    kind: AdminErrorKind,
    message: String,
}

/// The kinds of [`AdminError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AdminErrorKind {
    /// An argument is not valid, or is ambiguous. Nothing was changed.
    InvalidInput,
    /// There is no such topic, group, cluster or broker.
    NotFound,
    /// The topic or group exists with other settings. Nothing was changed.
    AlreadyExists,
    /// A server gave no answer.
    Unreachable,
    /// A server answered with an error.
    Refused,
    /// A server's answer could not be read.
    Malformed,
    /// Too many operations are running.
    Busy,
    /// The client stopped before the operation ended.
    Stopped,
    /// This broker has no way to do it, or it would take more work than the operation allows itself.
    Unsupported,
    /// Something is left out of a result, such as a damaged record. The rest of the result holds.
    Incomplete,
}

impl AdminError {
    /// The error that an event loop gives to whoever still waits when it stops.
    pub fn stopped() -> Self {
        Self::new(AdminErrorKind::Stopped, "the admin client has stopped; check that its runtime still runs")
    }

    /// What went wrong.
    pub fn kind(&self) -> AdminErrorKind {
        self.kind
    }

    pub(super) fn new(kind: AdminErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Says before the cause what could not be done.
    pub(super) fn context(self, what: impl Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

impl From<InvalidName> for AdminError {
    fn from(error: InvalidName) -> Self {
        Self::new(AdminErrorKind::InvalidInput, error.to_string())
    }
}
