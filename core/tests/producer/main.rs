//! The producer machine against scripted servers, on the network of `ogive-sim`.

mod batches;
mod closing;
mod exchanges;
mod failover;
mod input;
mod net;
mod order;
mod policies;
mod promises;
mod recalls;
mod retries;
mod routes;
#[cfg(feature = "serde")]
mod saved;
#[cfg(feature = "serde")]
mod settings;
mod stats;
