//! Ogive's RocketMQ clients and servers on an in-memory network with a virtual clock.
//!
//! A [`Cluster`] runs the real producer, consumer, broker and name server of `ogive-core` in one thread, with no socket
//! and no sleep. A [`FaultPlan`] says which server fails when. It is a proptest value, so a failure shrinks to a short
//! schedule.
//!
//! ```
//! use ogive_core::message::Message;
//! use ogive_core::producer::ProducerConfig;
//! use ogive_sim::{Cluster, ClusterConfig, FaultPlan, Server};
//! use proptest::prelude::*;
//!
//! // Whatever happens to one of two brokers, the default retry policy gets a message through.
//! proptest!(ProptestConfig::with_cases(32), |(plan in FaultPlan::strategy([Server::Broker(0)]))| {
//!     let mut cluster = Cluster::new(ClusterConfig::default().broker_count(2).topic("orders", 1));
//!     let producer = cluster.add_producer(ProducerConfig::new("shop"))?;
//!     cluster.inject(&plan);
//!     for _ in 0..10 {
//!         cluster.send(producer, Message::new("orders", "2 coffees"))?;
//!         cluster.run_for(std::time::Duration::from_millis(100));
//!     }
//! });
//! ```
//!
//! A cluster is built from two parts, which a test that owns its machines can use directly:
//!
//! | Module | Its job |
//! |---|---|
//! | [`network`] | Drives any machine over in-memory TCP, with faults, and lets a test play its peer frame by frame |
//! | [`promises`] | Checks a producer's promises against the bytes that it wrote and read |
//!
//! The feature `store` adds `ClusterConfig::file_store`, which puts the brokers on `ogive-store` and a disk in memory.

#![forbid(unsafe_code)]

mod cluster;
pub mod network;
mod plan;
pub mod promises;

pub use cluster::{Cluster, ClusterConfig, ConsumerId, ProducerId, SendId};
pub use plan::{Fault, FaultPlan, FaultPlanStrategy, Server};
