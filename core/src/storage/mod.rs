//! What the broker asks of a store, and a store that lives in memory.
//!
//! The broker never calls a store. It fills a numbered [`Batch`] with requests, hands it out, and later takes
//! [`Completion`]s. An event loop carries both between the broker and a store: a [`MemoryStore`], the file store of
//! `ogive-store`, or a [`Backend`] of your own. Every store keeps these promises:
//!
//! - Batches run in the order they were submitted, and the requests of a batch in the order they were added. A
//!   request sees the effects of all earlier ones.
//! - Each batch comes back once, in [`Completion::Executed`], with one reply per request. By then its records can be
//!   read, and they survive the death of the process.
//! - A batch that [needs a sync](Batch::needs_sync) is later covered by a [`Completion::Synced`]. Only then does it
//!   survive a power loss. One sync covers many batches, and no read waits for it.
//! - A read passes over a bad record, and notes it in its batch. Only a failure of the disk fails a read.
//! - A saved document never reaches the disk before the records appended ahead of it, so a saved cursor never gets
//!   ahead of the work that it stands for.
//!
//! In that order, a send waits behind every read before it. An event loop whose store can read on other threads may ask
//! for [separate reads](crate::broker::Broker::enable_separate_reads), which come back in any order.

mod backend;
mod batch;
pub mod conformance;
mod content;
mod error;
mod execute;
mod files;
mod memory;
mod queue;
mod reader;
mod reply;
mod retention;
mod span;
mod stored;

pub use backend::Backend;
pub use batch::{Batch, Completion, KeyQuery, Read, Request};
#[doc(hidden)]
pub use content::Content;
pub use error::{Error, ErrorKind};
pub use files::{Copied, Cut, END_MARKER_SIZE, LogFiles, LogPiece, MAX_OFFSET, ReplicaFile, end_marker};
pub use memory::MemoryStore;
pub use queue::{Bounds, Entry, QueueName};
pub use reply::{Appended, BadRecord, Page, Recovered, Reply, Status, TimePosition};
pub use retention::RetentionPolicy;
pub use stored::{Damage, IndexedProperties, Placement, StoredRecord, StoredRecords};
