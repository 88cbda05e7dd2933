//! A store's errors.

use alloc::string::ToString;
use alloc::sync::Arc;
use core::fmt::Display;

use super::Damage;

/// Why a store could not do what it was asked. Cheap to clone, because one failed write fails many appends.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// What an [`Error`] means for the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Not stored, and it never will be: the records are malformed or too large.
    Illegal,
    /// Not stored: the store is full, or has not yet recovered from a failed write.
    Unavailable,
    /// Not stored: the disk is too far behind. It is worth trying again soon.
    Busy,
    /// A write or a sync failed. The data may or may not be there after a restart.
    Uncertain,
    /// A read failed.
    Unreadable,
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::new(ErrorKind::Illegal, format_args!("not stored: {damage}"))
    }
}

impl Error {
    /// An error whose `message` names the cause and what to check.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// What the error means for the data.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
