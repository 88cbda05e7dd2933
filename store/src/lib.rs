//! Apache RocketMQ's on-disk format, for Ogive's broker.
//!
//! A [`Store`] runs the broker's [batches](ogive_core::storage::Batch) on a data directory that Apache's broker can
//! also use. It has no thread and no clock: it hands out whatever waits for the disk as a [`Job`]. A
//! [`StoreThread`] runs one on threads of its own, which is what a server wants.
//!
//! ```
//! use std::sync::mpsc;
//!
//! use ogive_core::broker::BrokerConfig;
//! use ogive_core::storage::{Batch, Completion, Request};
//! use ogive_store::{Options, Store, StoreThread};
//!
//! # let directory = tempfile::tempdir()?;
//! let (store, recovered) = Store::open(Options::new(directory.path(), &BrokerConfig::default()))?;
//! assert!(recovered.documents.is_empty());
//!
//! let (sender, completions) = mpsc::channel();
//! let store = StoreThread::spawn(store, move |completion| drop(sender.send(completion)))?;
//! let mut batch = Batch::new(1);
//! batch.push(Request::Save { name: "topics.json", content: "{}".into() });
//! store.submit(batch);
//!
//! assert!(matches!(completions.recv()?, Completion::Executed(_)));
//! assert!(matches!(completions.recv()?, Completion::Synced { through: 1, result: Ok(()) }));
//! store.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod checkpoint;
mod contents;
mod directory;
pub mod disk;
mod documents;
mod error;
mod foreign;
mod index;
mod job;
mod log;
mod options;
mod pending;
mod queues;
mod recovery;
mod replication;
mod segments;
mod store;
mod takeover;
mod thread;

pub use check::{Problem, Repair, Report, repair, verify};
pub use error::{Error, ErrorKind};
pub use job::{Finished, Job};
pub use options::Options;
pub use store::Store;
pub use thread::StoreThread;
