//! The store's contents as a reader thread sees them, while appends go on.
//!
//! A view takes the store's lock only to copy what is in memory, and reads the files without it. That is sound because
//! appends and checkpoints only add to the files. Whatever takes something away is counted in [`Removals`] before it
//! touches a file. A read during which that count has changed may have seen anything, so its result is thrown away.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use ogive_core::storage::{self, Backend, Bounds, Entry, ErrorKind, Status};

use crate::Store;
use crate::contents::{Contents, unreadable};
use crate::directory::Directory;
use crate::log::Log;
use crate::queues::QueueFiles;

const ONLY_READS: &str = "a view is given only batches that read queues";

/// Counts the times that retention, a topic's deletion or a cut has removed records.
#[derive(Clone, Debug, Default)]
pub(crate) struct Removals(Arc<AtomicU64>);

/// The [`Backend`] for one attempt at a read.
pub(crate) struct View<'a> {
    store: &'a Mutex<Option<Store>>,
    directory: Directory,
    /// Has files of its own, and covers every record that the view has an entry or a key for.
    log: Log,
    removals: Removals,
    removals_at_start: u64,
}

impl Removals {
    pub(crate) fn note(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    fn count(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

impl<'a> View<'a> {
    /// `None` if the store has stopped.
    pub(crate) fn new(store: &'a Mutex<Option<Store>>) -> Option<Self> {
        with_contents(store, |contents| Self {
            store,
            directory: contents.directory.clone(),
            log: Log::new(&contents.directory, contents.log.start()..contents.log.end()),
            removals: contents.removals.clone(),
            removals_at_start: contents.removals.count(),
        })
    }

    /// Whether nothing has been removed since the view was made, and no panic has stopped the store.
    pub(crate) fn is_valid(&self) -> bool {
        self.removals.count() == self.removals_at_start && !self.store.is_poisoned()
    }

    /// Runs `copy` under the store's lock.
    fn locked<R>(&mut self, copy: impl FnOnce(&mut Contents) -> R) -> Result<R, storage::Error> {
        // The caller's offsets come from before the removal, and may now lie outside their queue.
        let copied =
            with_contents(self.store, |contents| self.is_valid().then(|| (copy(contents), contents.log.end())));
        let (copied, log_end) = copied.flatten().ok_or_else(interrupted)?;
        self.log.extend_to(log_end);
        Ok(copied)
    }
}

impl Backend for View<'_> {
    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds {
        // After a panic the view is not valid, so nobody takes the queue for empty.
        with_contents(self.store, |contents| contents.bounds(topic, queue_id)).unwrap_or_default()
    }

    fn entries(&mut self, topic: &str, queue_id: u32, offsets: Range<u64>) -> Result<Vec<Entry>, storage::Error> {
        let (in_files, mut in_memory) = self.locked(|contents| contents.queues.locate(topic, queue_id, offsets))?;
        let mut entries = Vec::new();
        if !in_files.is_empty() {
            let mut files = QueueFiles::new(&self.directory, topic, queue_id);
            entries = match files.read_unless_lost(in_files).map_err(unreadable)? {
                Some(entries) => entries,
                None if self.is_valid() => return Err(unreadable(files.report_loss())),
                // They were removed on purpose, which must not make the next start rebuild the queues.
                None => return Err(interrupted()),
            };
        }
        entries.append(&mut in_memory);
        self.log.limit_sizes(&mut entries);
        Ok(entries)
    }

    fn read_log(&mut self, offset: u64, buffer: &mut [u8]) -> Result<bool, storage::Error> {
        self.log.read(offset, buffer).map_err(unreadable)
    }

    fn is_log_contiguous(&self) -> bool {
        true
    }

    fn key_candidates(
        &mut self,
        hash: u32,
        times: &RangeInclusive<i64>,
        limit: usize,
    ) -> Result<Vec<u64>, storage::Error> {
        self.locked(|contents| contents.index.snapshot())?.candidates(hash, times, limit).map_err(unreadable)
    }

    fn stage(&mut self, _: &mut [u8]) -> Result<(), storage::Error> {
        unreachable!("{ONLY_READS}")
    }

    fn write_staged(&mut self, _: &[u8]) -> Result<(), storage::Error> {
        unreachable!("{ONLY_READS}")
    }

    fn delete_topic(&mut self, _: &Arc<str>) {
        unreachable!("{ONLY_READS}")
    }

    fn save(&mut self, _: &'static str, _: Bytes) {
        unreachable!("{ONLY_READS}")
    }

    fn status(&mut self) -> Result<Status, storage::Error> {
        unreachable!("{ONLY_READS}")
    }
}

/// `None` after a panic under the lock, which stops the store.
fn with_contents<R>(store: &Mutex<Option<Store>>, use_contents: impl FnOnce(&mut Contents) -> R) -> Option<R> {
    store.lock().ok()?.as_mut().map(|store| use_contents(store.contents_mut()))
}

fn interrupted() -> storage::Error {
    storage::Error::new(ErrorKind::Unreadable, "the store has changed during the read")
}
