//! Apache RocketMQ's remoting protocol as sans-IO state machines.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

pub mod broker;
pub mod consumer;
pub mod filter;
mod machine;
pub mod message;
pub mod namesrv;
pub mod producer;
pub mod remoting;
pub mod route;
pub mod send;
pub mod storage;
mod time;
pub mod trace;
pub mod wire;

pub use machine::{Action, Addresses, ConnectionId, Machine};
pub use time::{Instant, Now};

/// A hash map without a random seed, so that the same inputs give the same outputs.
pub(crate) type HashMap<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher>;
