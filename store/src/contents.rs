//! The log, the queues and the index, as the [`Backend`] that requests run on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use ogive_core::storage::{
    self, Backend, Bounds, Content, Entry, ErrorKind, LogFiles, Placement, Read, RetentionPolicy, Status, StoredRecord,
};

use crate::background::BackgroundSaves;
use crate::checkpoint::{Checkpoint, Settings};
use crate::clock::Clock;
use crate::directory::Directory;
use crate::disk::Usage;
use crate::documents::Deletions;
use crate::index::{Index, IndexFile};
use crate::job::TablesWrite;
use crate::log::{self, Log};
use crate::queues::Queues;
use crate::view::Removals;

/// A checkpoint starts once this many queue and index entries wait in memory.
pub(crate) const CHECKPOINT_ENTRIES: usize = 1 << 19;
/// Appends are refused while this many wait, which is about 150 MB.
const MAX_PENDING_ENTRIES: usize = 1 << 23;
/// This much of the log's end is taken to be in the page cache, if it was written since the last checkpoint.
const CACHED_TAIL_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) directory: Directory,
    pub(crate) log: Log,
    /// The log is on disk up to here.
    pub(crate) synced: u64,
    /// The queue and index files cover the log up to here.
    pub(crate) checkpointed: u64,
    /// What the checkpoint's member of this name holds.
    pub(crate) cut_count: u64,
    pub(crate) queues: Queues,
    pub(crate) index: Index,
    /// Must be told before a record, or a queue's position, is taken away.
    pub(crate) removals: Removals,
    /// The store time of the log's last record.
    pub(crate) newest_time: i64,
    /// The store time of the last record that is staged and not yet written.
    staged_time: Option<i64>,
    /// About how many queue entries are only in memory. Those of deleted topics and failed writes still count.
    pub(crate) pending_entries: usize,
    /// On a slave, the entry for messages that a repair on the master has dropped.
    pub(crate) newest_filler: Option<Entry>,
    pub(crate) deletions: Deletions,
    /// Deleted topics whose folders are still to be removed.
    pub(crate) topics_to_remove: BTreeSet<Arc<str>>,
    /// Whether `deletions` has changed since it was last saved.
    pub(crate) deletions_unsaved: bool,
    pub(crate) unsaved_documents: BTreeMap<&'static str, Content>,
    pub(crate) background_saves: BackgroundSaves,
    /// The one in force. That in the directory's options is only what was configured at the start.
    pub(crate) policy: RetentionPolicy,
    pub(crate) usage: Usage,
    pub(crate) clock: Clock,
    /// Set from an operator's request until no expired file is left.
    pub(crate) must_remove_expired: bool,
    /// How many damaged places the start has passed over in the log.
    pub(crate) damaged_places: u64,
    /// Set from a failed write or sync until the log's tail is rewritten.
    pub(crate) fault: Option<storage::Error>,
    /// Why the store writes nothing more: another server has the lock, or a cut has failed part of the way.
    pub(crate) halted_by: Option<crate::Error>,
}

impl Contents {
    /// The contents as `checkpoint` has them, before the log's newer records are added.
    pub(crate) fn new(directory: &Directory, checkpoint: &Checkpoint, index: Index, deletions: Deletions) -> Self {
        Self {
            directory: directory.clone(),
            log: Log::new(directory, checkpoint.log_start..checkpoint.synced),
            synced: checkpoint.synced,
            checkpointed: checkpoint.queued.min(checkpoint.indexed),
            cut_count: checkpoint.cut_count,
            queues: Queues::new(directory, &checkpoint.queues, checkpoint.queued > 0),
            index,
            removals: Removals::default(),
            newest_time: checkpoint.newest_time,
            staged_time: None,
            pending_entries: 0,
            newest_filler: None,
            deletions,
            topics_to_remove: BTreeSet::new(),
            deletions_unsaved: false,
            unsaved_documents: BTreeMap::new(),
            background_saves: BackgroundSaves::default(),
            policy: directory.options().config.retention_policy(),
            usage: Usage::default(),
            clock: checkpoint.clock.clone(),
            must_remove_expired: false,
            damaged_places: 0,
            fault: None,
            halted_by: None,
        }
    }

    /// How many queue and index entries wait in memory.
    pub(crate) fn pending(&self) -> usize {
        self.pending_entries + self.index.pending()
    }

    /// Whether `read` looks only at records that were just written, and at no more than `max_bytes` of them.
    pub(crate) fn is_tail_read(&self, read: &Read, max_bytes: usize) -> bool {
        let queue = self.queues.get(&read.queue.topic, read.queue.id);
        let Some(entries) = queue.and_then(|queue| queue.in_memory_from(read.offset)) else { return false };
        let tail_start = self.log.end().saturating_sub(CACHED_TAIL_BYTES);
        let mut bytes = 0;
        entries.take(read.scan_count()).all(|entry| {
            bytes += entry.size as usize;
            entry.log_offset >= tail_start && bytes <= max_bytes
        })
    }

    /// Hands the entries that wait in memory to a checkpoint. Reads still see them until [`Self::mark_written`].
    pub(crate) fn freeze(&mut self) -> TablesWrite {
        TablesWrite {
            topics_to_remove: std::mem::take(&mut self.topics_to_remove),
            queues: self.queues.freeze(),
            index: self.index.freeze(),
        }
    }

    /// Notes that what was frozen, `entries` of the pending ones, is on disk.
    pub(crate) fn mark_written(&mut self, entries: usize, index_files: Vec<IndexFile>) {
        self.pending_entries -= entries;
        self.queues.mark_written();
        self.index.mark_written(index_files);
    }

    /// Syncs the log on this thread. No job may be out.
    pub(crate) fn sync_log(&mut self) -> crate::error::Result<()> {
        log::sync(&self.directory, self.synced..self.log.end())?;
        self.synced = self.log.end();
        Ok(())
    }

    /// Writes the entries that wait in memory on this thread. Their records must be synced, and no job may be out.
    pub(crate) fn write_tables(&mut self) -> crate::error::Result<()> {
        let tables = self.freeze();
        let topics_to_remove = tables.topics_to_remove.clone();
        let index_files = tables.run(&self.directory).inspect_err(|_| self.topics_to_remove = topics_to_remove)?;
        self.mark_written(self.pending_entries, index_files);
        Ok(())
    }

    /// The checkpoint that holds once the log is synced and everything now pending is on disk.
    pub(crate) fn checkpoint(&self) -> Checkpoint {
        let options = self.directory.options();
        let end = self.log.end();
        let mut checkpoint = Checkpoint {
            log_file_size: options.log_file_size,
            queue_file_size: options.queue_file_size,
            log_start: self.log.start(),
            synced: end,
            queued: end,
            indexed: end,
            newest_time: self.newest_time,
            queues: self.queues.positions(),
            clock: self.clock.clone(),
            cut_count: self.cut_count,
            settings: Some(Settings::of(options)),
            ..Checkpoint::default()
        };
        checkpoint.note_index(self.index.files());
        checkpoint
    }

    /// Refuses appends until the log's tail is rewritten, and gives the error for the data that `cause` put in doubt.
    pub(crate) fn fail(&mut self, cause: &crate::Error) -> storage::Error {
        if self.fault.is_none() {
            tracing::error!(%cause, "refusing messages until the disk takes writes again");
        }
        self.fault = Some(storage::Error::new(ErrorKind::Unavailable, format!("the disk takes no writes: {cause}")));
        storage::Error::new(ErrorKind::Uncertain, cause)
    }

    /// Refuses every write until a restart.
    pub(crate) fn halt(&mut self, cause: crate::Error) {
        tracing::error!("refusing messages: {cause}");
        self.halted_by = Some(cause);
    }

    pub(crate) fn halt_refusal(&self) -> Option<storage::Error> {
        self.halted_by.as_ref().map(|cause| storage::Error::new(ErrorKind::Unavailable, cause))
    }

    /// Why the log cannot be changed at present, however much room there is.
    pub(crate) fn disk_refusal(&self) -> Option<storage::Error> {
        self.halt_refusal().or_else(|| self.fault.clone())
    }

    /// Why records are refused at present.
    pub(crate) fn refusal(&self) -> Option<storage::Error> {
        let limit = self.policy.full_percent;
        if let Some(fault) = self.disk_refusal() {
            Some(fault)
        } else if self.usage.is_above(limit) {
            let message = format!("the broker's disk is over {limit}% full; free some space");
            Some(storage::Error::new(ErrorKind::Unavailable, message))
        } else if self.pending() >= MAX_PENDING_ENTRIES {
            let message = format!("the broker's disk is {MAX_PENDING_ENTRIES} queue and index entries behind");
            Some(storage::Error::new(ErrorKind::Busy, message))
        } else {
            None
        }
    }
}

impl Backend for Contents {
    fn stage(&mut self, records: &mut [u8]) -> Result<(), storage::Error> {
        if let Some(refusal) = self.refusal() {
            return Err(refusal);
        }
        let size = records.len() as u64;
        let limit = self.log.max_append();
        if size > limit {
            let message = format!("not stored: {size} bytes exceed the {limit} that mappedFileSizeCommitLog allows");
            return Err(storage::Error::new(ErrorKind::Illegal, message));
        }
        let first = StoredRecord::parse(records)?;
        let topic = first.topic_name()?;
        let id = first.queue_id();
        // Every send comes this way, and `get_or_create` looks the topic up twice.
        let queue = match self.queues.get_mut(topic, id) {
            Some(queue) => queue,
            None => self.queues.get_or_create(topic, id),
        };
        let log_offset = self.log.stage(size);
        let queue_offset = queue.bounds().max;
        let last_store_ms = self.staged_time.unwrap_or(self.newest_time);
        Placement::new(log_offset, queue_offset, last_store_ms).apply(records, |record| {
            let properties = record.indexed_properties();
            queue.push(properties.entry(&self.directory.options().delay_levels));
            self.pending_entries += 1;
            self.staged_time = Some(record.store_time());
            self.index.push(&properties, record.log_offset(), record.store_time());
        });
        Ok(())
    }

    fn write_staged(&mut self, records: &[u8]) -> Result<(), storage::Error> {
        let staged_time = self.staged_time.take();
        if let Err(cause) = self.log.write_staged(records) {
            self.queues.roll_back(self.log.end());
            self.index.roll_back(self.log.end());
            return Err(self.fail(&cause));
        }
        self.newest_time = staged_time.unwrap_or(self.newest_time);
        Ok(())
    }

    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds {
        self.queues.get(topic, queue_id).map(|queue| queue.bounds()).unwrap_or_default()
    }

    fn entries(&mut self, topic: &str, queue_id: u32, offsets: Range<u64>) -> Result<Vec<Entry>, storage::Error> {
        let mut entries = self.queues.entries(topic, queue_id, offsets).map_err(unreadable)?;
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
        self.index.candidates(hash, times, limit).map_err(unreadable)
    }

    fn delete_topic(&mut self, topic: &Arc<str>) {
        // Only the name of a topic that has queues is known to be safe in a path.
        if self.queues.remove(topic) {
            self.removals.note();
            self.deletions.insert(topic.clone(), self.log.end());
            self.deletions_unsaved = true;
            self.topics_to_remove.insert(topic.clone());
        }
    }

    fn save(&mut self, name: &'static str, content: Bytes) {
        self.save_deferred(name, &Content::Rendered(content));
    }

    fn save_deferred(&mut self, name: &'static str, content: &Content) {
        self.background_saves.cancel(name);
        self.unsaved_documents.insert(name, content.clone());
    }

    fn save_in_background(&mut self, name: &'static str, content: &Content) {
        self.background_saves.insert(name, self.log.end(), content.clone());
    }

    fn set_retention(&mut self, policy: &RetentionPolicy) {
        self.policy.clone_from(policy);
    }

    fn status(&mut self) -> Result<Status, storage::Error> {
        let mut status = Status::default();
        status.log_start = self.log.start();
        status.log_end = self.log.end();
        status.last_file_start = self.directory.log().file_start(self.log.end().saturating_sub(1));
        status.earliest_store_ms = self.log.store_time_at(self.log.start()).map_err(unreadable)?;
        status.used_bytes = self.usage.used_bytes;
        status.capacity_bytes = self.usage.capacity_bytes;
        status.unsynced_bytes = self.log.end().saturating_sub(self.synced);
        status.refusal = self.refusal();
        Ok(status)
    }

    fn remove_expired(&mut self) -> Result<(), storage::Error> {
        self.must_remove_expired = true;
        Ok(())
    }

    fn files(&mut self) -> Result<&mut dyn LogFiles, storage::Error> {
        Ok(self)
    }
}

pub(crate) fn unreadable(cause: crate::Error) -> storage::Error {
    storage::Error::new(ErrorKind::Unreadable, cause)
}
