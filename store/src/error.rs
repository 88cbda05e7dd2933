//! The errors of opening, checking and closing a data directory.

use std::fmt::Display;
use std::io;
use std::path::Path;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a data directory could not be opened, checked or closed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another server is using the directory.
    Locked,
    /// An option is out of range, or does not fit the files that are there.
    Options,
    /// A later release has written the directory in a format that this one does not know.
    NewerFormat,
    /// Data that had reached the disk is missing or has changed.
    Damaged,
    /// The operating system refused an operation.
    Io(io::ErrorKind),
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        Self::new(ErrorKind::Io(cause.kind()), format!("cannot {action} {path:?}: {cause}"))
    }

    pub(crate) fn wrong_size(path: &Path, found: u64, expected: u64, setting: &str) -> Self {
        let message = format!("{path:?} was made for files of {found} bytes, not {expected}: check {setting}");
        Self::new(ErrorKind::Options, message)
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self.kind, ErrorKind::Io(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.kind == ErrorKind::Io(io::ErrorKind::NotFound)
    }
}
