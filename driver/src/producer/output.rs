//! The results of the producer's operations, as they are kept in their slots.

use std::sync::Arc;

use ogive_core::message::{Message, Queue};
use ogive_core::producer::{Outcome, Packed, RecallError, SendError, SendStatus};
use ogive_core::remoting::Failure;
use ogive_core::route::RouteError;

use crate::engine::Deferred;

pub(super) enum Output {
    Sent(Result<Outcome, SendError>),
    /// A request and its reply.
    Replied(Message, Packed),
    Queues(Result<Arc<[Queue]>, RouteError>),
    Flushed,
    Recalled(Result<SendStatus, RecallError>),
    TransactionEnded(Result<(), Failure>),
}

impl Output {
    /// Drops a result that nobody awaits. A failed send is logged, since the message may be lost.
    pub(super) fn discard(self) {
        if let Self::Sent(Err(error)) = self {
            tracing::warn!(%error, "a send that nobody awaits has failed");
        }
    }

    /// Like [`discard`](Self::discard), for use under a mutex. Logging and dropping a message's body can run user code,
    /// so results that need either are deferred.
    pub(super) fn discard_later(self, deferred: &mut Deferred) {
        if matches!(self, Self::Sent(Err(_)) | Self::Replied(..)) {
            deferred.call(move || self.discard());
        }
    }
}
