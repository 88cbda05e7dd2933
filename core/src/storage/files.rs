//! The log as the bytes of its files, which is how it travels from a master to a slave.

use alloc::vec::Vec;
use core::ops::Range;

use bytes::Bytes;

use super::{Bounds, Error, QueueName};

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
