//! The state that belongs to no single queue.

use super::results::CommitResults;
use crate::consumer::message::AssignmentId;
use crate::time::Deadlines;

/// What all assignments write to.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) timers: Deadlines<Timer>,
    pub(super) results: CommitResults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// Sends the requests that have become due.
    Advance(AssignmentId),
    /// Hands out the message with this sequence number again.
    Redeliver(AssignmentId, u64),
}
