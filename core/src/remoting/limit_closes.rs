//! How many connections each limit has closed.

use super::CloseCause;
use crate::wire::DecodeError;

/// How many connections a server has closed at each of its [`Limits`](super::Limits), since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitCloses {
    /// Those that came when there were too many already.
    pub max_connections: u64,
    /// Those that announced too long a frame. Another protocol, such as HTTP, looks like this too.
    pub max_frame_bytes: u64,
    /// Those that announced too long a header.
    pub max_header_bytes: u64,
    /// Those that took too long to finish a frame.
    pub frame_timeout: u64,
    /// Those that held too much memory.
    pub max_buffered_bytes: u64,
    /// Those that were closed because all connections together held too much.
    pub max_total_buffered_bytes: u64,
}

impl LimitCloses {
    pub(super) fn count(&mut self, cause: &CloseCause) {
        match cause {
            CloseCause::TooManyConnections(_) => self.max_connections += 1,
            CloseCause::Malformed(DecodeError::TooLong { .. }) => self.max_frame_bytes += 1,
            CloseCause::Malformed(DecodeError::HeaderOverLimit { .. }) => self.max_header_bytes += 1,
            CloseCause::SlowFrame(_) => self.frame_timeout += 1,
            CloseCause::BufferFull(_) => self.max_buffered_bytes += 1,
            CloseCause::AllBuffersFull(_) => self.max_total_buffered_bytes += 1,
            _ => {}
        }
    }
}
