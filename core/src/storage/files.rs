//! The log as the bytes of its files, which is how it travels from a master to a slave.

use alloc::vec::Vec;
use core::ops::Range;

use bytes::Bytes;

use super::{Bounds, Error, QueueName};

/// No real log or queue gets this far, and sums and multiples of it still fit a `u64`.
pub const MAX_OFFSET: u64 = 1 << 58;
/// The room that every record leaves for its file's [`end_marker`].
pub const END_MARKER_SIZE: u64 = 8;

/// What follows the last record of a file that has `room` bytes left.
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
pub struct LogPiece {
    /// Where they start.
    pub offset: u64,
    /// The bytes.
    pub bytes: Bytes,
}

/// What a [`Request::Copy`](super::Request::Copy) has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// The log's new end.
    pub log_end: u64,
    /// The queues that have new records. One may have started again, if the master has deleted its topic.
    pub queues: Vec<(QueueName, Bounds)>,
}
