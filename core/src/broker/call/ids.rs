//! The two texts by which a client names something that it was given earlier. Each holds all that the broker needs, so
//! nothing is kept for them, and they stay good across a restart.

use alloc::borrow::Cow;
use alloc::format;
use core::fmt;

use super::error::{CallError, CallErrorKind};
use crate::broker::consume::Deliveries;
use crate::message::Record;
use crate::message::name::RETRY_PREFIX;
use crate::wire::commands::PopHandle;

/// Names one delivery. As on Apache's proxy, it is a POP's handle followed by the record's position in the log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handle<'a> {
    pub(super) pop: PopHandle<'a>,
    pub(super) log_offset: u64,
}

/// Names a transaction by the positions of a copy of its half message.
#[derive(Clone, Copy, Debug)]
pub(super) struct TransactionId {
    pub(super) queue_offset: u64,
    pub(super) log_offset: u64,
}

impl<'a> Handle<'a> {
    /// Reads a handle that the broker `broker` has given out.
    pub(super) fn parse(text: &'a str, broker: &str) -> Result<Self, CallError> {
        let read = |(pop, log_offset): (&'a str, &str)| {
            Some(Self { pop: PopHandle::parse(pop)?, log_offset: log_offset.parse().ok()? })
        };
        text.rsplit_once(' ').and_then(read).filter(|handle| handle.pop.broker == broker).ok_or_else(|| {
            CallError::new(CallErrorKind::BadHandle, format_args!("the broker {broker:?} has given out no such handle"))
        })
    }

    /// The topic in which the message lies, if its consumer in `group` knows it by `topic`.
    pub(super) fn stored_topic<'t>(self, group: &str, topic: &'t str) -> Cow<'t, str> {
        if self.pop.retry == 0 { topic.into() } else { format!("{RETRY_PREFIX}{group}").into() }
    }

    pub(super) fn deliveries<'d>(self, group: &'d str, stored_topic: &'d str) -> Deliveries<'d> {
        Deliveries {
            group,
            topic: stored_topic,
            queue_id: self.pop.queue_id,
            pop_ms: Some(self.pop.pop_ms),
            is_orderly: self.pop.revive_queue_id == PopHandle::ORDERLY,
        }
    }
}

impl fmt::Display for Handle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.pop, self.log_offset)
    }
}

impl TransactionId {
    pub(super) fn of(half: &Record<'_>) -> Self {
        Self { queue_offset: half.queue_offset, log_offset: half.log_offset }
    }

    pub(super) fn parse(text: &str) -> Result<Self, CallError> {
        let read = |(queue_offset, log_offset): (&str, &str)| {
            Some(Self { queue_offset: queue_offset.parse().ok()?, log_offset: log_offset.parse().ok()? })
        };
        text.split_once('-').and_then(read).ok_or_else(|| {
            CallError::new(CallErrorKind::BadTransactionId, "the broker has given out no such transaction id")
        })
    }
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.queue_offset, self.log_offset)
    }
}
