//! Receiving messages: the consumer, its settings and what it hands out.

mod batch;
mod builder;
mod error;
mod event_queue;
mod events;
mod handle;
mod handler;
mod hook;
mod hosted;
mod pending;
mod span;

pub use batch::PendingBatch;
pub use builder::ConsumerBuilder;
pub use error::HandlerError;
pub use events::{ConsumerEvent, ConsumerEvents, Revocation};
pub use handle::Consumer;
pub use hook::ConsumeHook;
pub use ogive_core::consumer::{
    Allocation, AllocationContext, ConsumerConfig, ConsumerError, ConsumerStats, DEAD_LETTER_REASON, Outcome, Position,
    QueueStatus, ReceivedMessage, Sharing, SubscriptionDifference, Undecodable, UndecodableCause,
};
pub use ogive_core::filter::FilterError;
pub use ogive_core::route::{ConfigError, RouteError, RouteErrorKind};
pub use ogive_core::trace::TraceTopic;
pub use ogive_core::wire::{Encoding, ResponseCode};
pub use pending::PendingMessage;
