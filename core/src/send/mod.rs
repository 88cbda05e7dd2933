//! The decisions behind a send: which queue, which broker to avoid, and whether and when to try again.
//!
//! The producer makes them through three small state machines, which a test can step alone:
//!
//! | Decision | State | Its settings |
//! |---|---|---|
//! | Whether and when to try again | [`Retry`] | [`RetryPolicy`], which can hold a function of yours |
//! | Which queue | [`WritableQueues`] | [`QueueSelector`], which can hold a function of yours |
//! | Which brokers to avoid | [`BrokerHealth`] | [`FaultTolerance`] |
//!
//! This property-tests a policy:
//!
//! ```
#![doc = include_str!("../../examples/retry_policy.rs")]
//! ```

pub(crate) mod function;
mod input;
mod policy;
mod queues;
mod retry;
mod selector;
mod tolerance;

pub use input::{Delivery, FailedAttempt, Input, Mode};
pub use policy::{RetryContext, RetryDecision, RetryPolicy};
pub(crate) use queues::vip_address;
pub use queues::{QueueChoice, WritableQueues};
pub use retry::{Retry, Step};
pub use selector::{Candidate, QueueContext, QueueSelector};
pub use tolerance::{BrokerHealth, FaultTolerance};

pub use crate::message::order_key::OrderKey;
