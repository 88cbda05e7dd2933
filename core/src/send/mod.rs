//! The decisions behind a send: which queue, which broker to avoid, and whether to try again.
//!
//! [`Retry`] is the whole retry logic of the producer, small enough to property-test with your own [`RetryPolicy`]:
//!
//! ```
#![doc = include_str!("../../examples/retry_policy.rs")]
//! ```

mod key;
mod retry;
mod select;
mod tolerance;

pub use key::OrderKey;
pub use retry::{Delivery, Input, Mode, Retry, RetryPolicy, Step};
pub(crate) use select::{Pick, WritableQueues};
pub use tolerance::FaultTolerance;
pub(crate) use tolerance::Health;
