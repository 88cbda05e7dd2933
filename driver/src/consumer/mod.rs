//! Receiving messages: the consumer, its settings and what it hands out.

mod handle;
mod handler;
mod hosted;
mod pending;

pub use handle::Consumer;
pub use ogive_core::consumer::{
    ConsumerConfig, ConsumerError, ConsumerStats, Position, QueueStatus, ReceivedMessage, Sharing, Undecodable,
    UndecodableCause,
};
pub use ogive_core::filter::FilterError;
pub use ogive_core::route::{ConfigError, RouteError, RouteErrorKind};
pub use ogive_core::trace::TraceTopic;
pub use ogive_core::wire::{Encoding, ResponseCode};
pub use pending::PendingMessage;
