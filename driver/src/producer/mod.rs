//! Sending messages: the producer, its settings, results and hooks.

mod admission;
mod batch;
mod builder;
mod handle;
mod hook;
mod hosted;
mod output;
mod pending;
mod sequences;
mod submission;
mod transaction;

pub use batch::BatchError;
pub use builder::ProducerBuilder;
pub use handle::Producer;
pub use hook::{RequestHook, SendHook};
pub use ogive_core::producer::{
    Attempt, Decision, HalfMessage, InterceptedRequest, Latencies, ProducerConfig, ProducerStats, RecallError,
    RecallErrorKind, Receipt, SendError, SendErrorKind, SendStatus, Sequence, TopicStats,
};
pub use ogive_core::remoting::{CloseCause, CloseOnTimeout, Failure, FailureCause};
pub use ogive_core::route::{ConfigError, RouteError, RouteErrorKind};
pub use ogive_core::send::{
    Candidate, Delivery, FailedAttempt, FaultTolerance, Input, Mode, OrderKey, QueueContext, QueueSelector,
    RetryContext, RetryDecision, RetryPolicy,
};
pub use ogive_core::trace::TraceTopic;
pub use ogive_core::wire::{Encoding, Fields, Frame, RequestCode, ResponseCode};
pub use pending::PendingSend;
pub use transaction::Transaction;
