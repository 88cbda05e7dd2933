//! What the decisions about a send are based on.

use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use crate::wire::ResponseCode;

/// What happened to a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A queue has been chosen for the next attempt.
    Ready {
        /// How many brokers could still take the send, the chosen one included.
        brokers: u32,
    },
    /// The attempt ended before any of its bytes left.
    NotSent,
    /// Bytes of the attempt left and no usable answer came.
    Unanswered,
    /// The whole frame of a oneway attempt was written.
    Written,
    /// The broker answered the attempt with this response code.
    Answered(ResponseCode),
    /// No further attempt is possible: there is no route, time ran out between attempts, or the producer closed.
    Abandoned,
}

/// An attempt of a send that has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// The name of the broker that it went to.
    pub broker: Arc<str>,
    /// How it ended.
    pub input: Input,
    /// How long it took.
    pub latency: Duration,
}

impl FailedAttempt {
    /// An attempt at `broker` that ended with `input` after `latency`.
    pub fn new(broker: impl Into<Arc<str>>, input: Input, latency: Duration) -> Self {
        Self { broker: broker.into(), input, latency }
    }
}

/// What is known about the message of a failed send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Delivery {
    /// No byte of it left this process. Sending it again cannot make a duplicate.
    NotSent,
    /// Every attempt that left was definitely refused. Sending it again cannot make a duplicate.
    Refused,
    /// It may be stored: an attempt that left got no answer, or a system error.
    Unknown,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotSent => "not sent",
            Self::Refused => "refused",
            Self::Unknown => "may be stored",
        })
    }
}

/// How the caller waits for a send. Each mode has its own retry count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// The caller waits for the acknowledgement; "sync" in Java.
    #[default]
    Awaited,
    /// The caller goes on and collects the acknowledgement later; "async" in Java.
    Pipelined,
    /// The broker does not answer. Retried only while no byte has left.
    Oneway,
}
