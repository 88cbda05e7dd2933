//! The log as the bytes of its files, which is how it travels from a master to a slave.

use alloc::vec::Vec;
use core::ops::Range;

use bytes::Bytes;

use super::{Bounds, Error, ErrorKind, QueueName};

/// An offset in a log or a queue is below this, or it is damaged. Sums of such offsets still fit a `u64`.
pub const MAX_OFFSET: u64 = 1 << 58;
/// The bytes that every record leaves free for its file's [`end_marker`].
pub const END_MARKER_SIZE: u64 = 8;

/// What follows the last record of a log file that has `room` bytes left: that number, and a magic number.
pub fn end_marker(room: u64) -> [u8; END_MARKER_SIZE as usize] {
    (room << 32 | 0xCBD4_3194).to_be_bytes()
}

/// What a [`Backend`](super::Backend) needs to take part in replication. Each method serves the
/// [`Request`](super::Request) of its name.
pub trait LogFiles {
    /// Serves [`Request::Log`](super::Request::Log).
    fn log(&mut self, range: Range<u64>, max_bytes: usize) -> Result<LogPiece, Error>;

    /// Serves [`Request::LogTail`](super::Request::LogTail).
    fn log_tail(&mut self, max_bytes: usize) -> Result<LogPiece, Error>;

    /// Serves [`Request::Copy`](super::Request::Copy).
    fn copy(&mut self, records: &[u8]) -> Result<Copied, Error>;

    /// Serves [`Request::Cut`](super::Request::Cut). Only controller mode needs it.
    fn cut(&mut self, _offset: u64) -> Result<Cut, Error> {
        Err(Error::new(ErrorKind::Illegal, "controller mode needs a store that can cut its log"))
    }

    /// Serves [`Request::SaveReplicaFile`](super::Request::SaveReplicaFile). Only controller mode needs it.
    fn save_replica_file(&mut self, _file: ReplicaFile, _content: Option<&[u8]>) -> Result<(), Error> {
        Err(Error::new(ErrorKind::Illegal, "controller mode needs a store that keeps a broker's epochs and id"))
    }
}

/// Bytes from one file of the log, cut without regard to records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogPiece {
    /// Where they start.
    pub offset: u64,
    /// The bytes.
    pub bytes: Bytes,
}

/// What a [`Request::Copy`](super::Request::Copy) has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// The log's new end.
    pub log_end: u64,
    /// The queues that have new records. One may have started again, if the master has deleted its topic.
    pub queues: Vec<(QueueName, Bounds)>,
}

/// What a [`Request::Cut`](super::Request::Cut) has left, and what it has removed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// The log's new end. It is 0 after a cut before the log's start, which also leaves no queue.
    pub log_end: u64,
    /// How many bytes shorter the log is.
    pub removed_bytes: u64,
    /// How many messages the queues have lost.
    pub removed_count: u64,
    /// Every queue that is left, changed or not.
    pub queues: Vec<(QueueName, Bounds)>,
}

/// A small file in which a broker in controller mode keeps what it must know again after a restart. A store does not
/// parse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ReplicaFile {
    /// Where in the log each master's epoch starts.
    Epochs,
    /// The id that the controller has given the broker.
    Identity,
    /// The id that the broker has asked for, until the controller has answered.
    IdentityClaim,
}

impl LogPiece {
    /// The `bytes` that start at `offset`.
    pub fn new(offset: u64, bytes: Bytes) -> Self {
        Self { offset, bytes }
    }
}

impl Copied {
    /// A copy that has taken the log to `log_end`, and added records to `queues`.
    pub fn new(log_end: u64, queues: Vec<(QueueName, Bounds)>) -> Self {
        Self { log_end, queues }
    }
}

impl Cut {
    /// A cut that has left the log ending at `log_end`, with `queues`, and has removed nothing.
    pub fn new(log_end: u64, queues: Vec<(QueueName, Bounds)>) -> Self {
        Self { log_end, removed_bytes: 0, removed_count: 0, queues }
    }

    /// Says how many bytes of the log and how many messages it has removed.
    #[must_use]
    pub fn with_removed(self, bytes: u64, count: u64) -> Self {
        Self { removed_bytes: bytes, removed_count: count, ..self }
    }
}

impl ReplicaFile {
    /// Every one of them.
    pub const ALL: &[Self] = &[Self::Epochs, Self::Identity, Self::IdentityClaim];

    /// Its name in the root of a data directory, which is Apache's.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Epochs => "epochFileCheckpoint",
            Self::Identity => "brokerIdentity",
            Self::IdentityClaim => "brokerIdentity-temp",
        }
    }
}
