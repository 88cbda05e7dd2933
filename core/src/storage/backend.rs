//! The few operations that differ between stores.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::{Bounds, Content, Entry, Error, ErrorKind, LogFiles, RetentionPolicy, Status};

/// A log of records, with queues and a key index over it. Implement it to give the broker a store of your own.
///
/// [`Batch::execute`](super::Batch::execute) turns each request into calls of these methods. It does the filtering,
/// the searches and the checks for damage, so a backend only keeps bytes and finds them again. Methods that are added
/// later will have defaults.
///
/// The example `custom_store` is a whole backend, and [`conformance`](super::conformance) checks one.
pub trait Backend {
    /// Gives the records of one append their offsets with a [`Placement`](super::Placement), and adds their
    /// [queue entries and keys](super::StoredRecord::indexed_properties). They are well formed and belong to one queue.
    ///
    /// On an error nothing has changed. Refuse a record that has no [`topic_name`](super::StoredRecord::topic_name).
    fn stage(&mut self, records: &mut [u8]) -> Result<(), Error>;

    /// Writes everything staged since the last call, which `records` holds back to back. On an error it is all
    /// unstaged. No method but `stage` is called while records are staged.
    fn write_staged(&mut self, records: &[u8]) -> Result<(), Error>;

    /// The positions that a queue holds; `0..0` if it was never written.
    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds;

    /// The entries at `offsets`, which is not empty and lies within the queue's bounds.
    fn entries(&mut self, topic: &str, queue_id: u32, offsets: Range<u64>) -> Result<Vec<Entry>, Error>;

    /// Fills `buffer` from `offset` of the log, or gives `false` if no record can lie there. Any offset may be asked
    /// for, up to `u64::MAX`.
    fn read_log(&mut self, offset: u64, buffer: &mut [u8]) -> Result<bool, Error>;

    /// Whether [`read_log`](Self::read_log) may be asked for several records and all that lies between them. Records that
    /// are near each other then take one call. If that gives `false` or fails, each is asked for on its own.
    fn is_log_contiguous(&self) -> bool {
        false
    }

    /// The log offsets of at most `limit` records, newest first, that may have a key with this
    /// [hash](super::IndexedProperties::key_hashes) and a store time within `times`.
    fn key_candidates(&mut self, hash: u32, times: &RangeInclusive<i64>, limit: usize) -> Result<Vec<u64>, Error>;

    /// Forgets a topic's queues, if it has any. Its records may stay in the log.
    fn delete_topic(&mut self, topic: &Arc<str>);

    /// Replaces a document, which the next start must find in [`Recovered`](super::Recovered).
    fn save(&mut self, name: &'static str, content: Bytes);

    /// Like [`save`](Self::save). A store that writes documents on another thread renders them there.
    #[doc(hidden)]
    fn save_deferred(&mut self, name: &'static str, content: &Content) {
        self.save(name, content.to_bytes());
    }

    /// Like `save_deferred`, for a document that the next sync need not wait for.
    #[doc(hidden)]
    fn save_in_background(&mut self, name: &'static str, content: &Content) {
        self.save_deferred(name, content);
    }

    /// How full the store is. Start from `Status::default()`.
    fn status(&mut self) -> Result<Status, Error>;

    /// Takes the policy for removing old records, when a change of the broker's settings has changed it. A store that
    /// removes none needs nothing but the default.
    fn set_retention(&mut self, _policy: &RetentionPolicy) {}

    /// Begins to remove what has expired, for a store that otherwise waits for a time of day.
    fn remove_expired(&mut self) -> Result<(), Error> {
        Err(Error::new(ErrorKind::Illegal, "only a store on disk has files to remove"))
    }

    /// The log as files. A store without them cannot be a master or a slave.
    fn files(&mut self) -> Result<&mut dyn LogFiles, Error> {
        Err(Error::new(ErrorKind::Illegal, "replication needs a store on disk"))
    }
}
