//! Why a server cannot start or stop.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;

use crate::panic::Panic;

/// Why a server cannot start, has failed, or did not stop cleanly.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ServerError {
    kind: ServerErrorKind,
    message: String,
}

/// The kinds of [`ServerError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerErrorKind {
    /// A setting cannot be used.
    Config,
    /// An address cannot be listened on.
    Listen,
    /// The data directory is in use, damaged, or cannot be read or written.
    Storage,
    /// A part of the running server has panicked, such as a hook or a thread of the store, or its runtime is gone.
    Failed,
}

impl ServerError {
    /// What went wrong.
    pub fn kind(&self) -> ServerErrorKind {
        self.kind
    }

    pub(super) fn config(cause: impl Display) -> Self {
        Self { kind: ServerErrorKind::Config, message: cause.to_string() }
    }

    pub(super) fn storage(cause: impl Display) -> Self {
        Self { kind: ServerErrorKind::Storage, message: cause.to_string() }
    }

    pub(super) fn broker_stopped() -> Self {
        Self::storage("the broker has stopped")
    }

    pub(super) fn panicked(part: &str, panic: &Panic) -> Self {
        Self { kind: ServerErrorKind::Failed, message: format!("the {part} {panic}") }
    }

    pub(super) fn runtime_gone() -> Self {
        Self { kind: ServerErrorKind::Failed, message: "the server's runtime has shut down".into() }
    }

    pub(crate) fn listen(role: &str, address: SocketAddr) -> impl Fn(io::Error) -> Self {
        move |cause| Self {
            kind: ServerErrorKind::Listen,
            message: format!("the {role} cannot listen on {address}: {cause}"),
        }
    }
}
