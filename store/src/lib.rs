//! Apache RocketMQ's on-disk format, for Ogive's broker.
//!
//! A [`Store`] runs the broker's [batches](ogive_core::storage::Batch) on a data directory that Apache's broker can
//! also use. A [`StoreThread`] gives it the threads and the clock that it needs.
//!
//! ```
//! use std::sync::mpsc;
//! use std::time::{Duration, UNIX_EPOCH};
//!
//! use ogive_core::broker::{Broker, BrokerConfig, Event};
//! use ogive_core::{Machine, Now};
//! use ogive_store::{Options, Store, StoreThread};
//!
//! # let (directory, random_seed) = (tempfile::tempdir()?, 7);
//! # let now = Now::new(Duration::ZERO, UNIX_EPOCH.elapsed()?);
//! let config = BrokerConfig::default();
//! let (store, recovered) = Store::open(Options::new(directory.path(), &config))?;
//! let mut broker = Broker::new(config, recovered, now, random_seed)?;
//! let (sender, completions) = mpsc::channel();
//! let store = StoreThread::spawn(store, move |completion| drop(sender.send(completion)))?;
//!
//! // The store's part of an event loop, here for a broker that only saves its state and closes.
//! broker.close(now);
//! while !std::iter::from_fn(|| broker.poll_event()).any(|event| event == Event::Closed) {
//!     while let Some(batch) = broker.poll_storage() {
//!         store.submit(batch);
//!     }
//!     broker.handle_storage(now, completions.recv_timeout(Duration::from_secs(60))?);
//! }
//! store.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Store`] can also be stepped without threads, as a simulation does. With the feature `fake-disk`, it can run on a
//! [`disk`] in memory that tears writes, loses power and fills up.

mod background;
mod checkpoint;
mod clock;
mod contents;
mod cut;
mod directory;
pub mod disk;
mod documents;
mod error;
mod filler;
mod format;
mod index;
mod job;
mod leftovers;
mod lock;
mod log;
mod offline;
mod options;
mod pending;
mod progress;
mod queue_rebuild;
mod queues;
mod recovery;
mod replay;
mod replica_files;
mod replication;
mod retention;
mod scan;
mod segments;
mod store;
mod takeover;
mod thread;
mod unsupported;
mod view;

pub use error::{Error, ErrorKind};
pub use job::{Finished, Job};
pub use leftovers::Leftovers;
pub use offline::{Backup, Problem, Repair, Report, backup, drop_damaged, repair, verify};
pub use options::Options;
pub use store::Store;
pub use thread::StoreThread;
