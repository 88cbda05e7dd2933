//! The small files that say how much of a directory can be trusted without reading it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use ogive_core::broker::StoreConfig;
use ogive_core::storage::{Damage, MAX_OFFSET};
use serde::{Deserialize, Serialize};

use crate::clock::Clock;
use crate::directory::{Directory, if_exists};
use crate::documents::Deletions;
use crate::error::{Error, Result};
use crate::index::IndexFile;
use crate::lock::{self, Lock};
use crate::queues::Positions;
use crate::scan::{self, Stop};
use crate::{Options, format};

const CHECKPOINT: &str = "checkpoint.json";
const SYNCED: &str = "synced";
/// The checkpoint's first member is a checksum of the bytes after it. The first release wrote none.
const CHECKSUM_MEMBER: &str = r#"{"checksum":"#;

/// Ogive's checkpoint. Apache's holds only times, which cannot say where synced data ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) log_file_size: u64,
    pub(crate) queue_file_size: u64,
    /// The log's start, as the queues' `min` reflect it.
    pub(crate) log_start: u64,
    /// The log is on disk up to here.
    pub(crate) synced: u64,
    /// The queues are on disk, as in `queues`, for the records before this offset.
    pub(crate) queued: u64,
    /// The index is on disk for the records before this offset.
    pub(crate) indexed: u64,
    /// The newest record in the index files, by which their loss is noticed.
    pub(crate) last_indexed: Option<u64>,
    pub(crate) newest_time: i64,
    pub(crate) queues: Positions,
    /// Set while the queues are rebuilt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) former: Option<FormerQueues>,
    /// The first record in each index file, by which the loss of one is noticed.
    #[serde(default)]
    pub(crate) index_files: Vec<u64>,
    #[serde(default)]
    pub(crate) settings: Option<Settings>,
    #[serde(default)]
    pub(crate) clock: Clock,
    /// Rises before and after each cut of the log, by which a backup notices one.
    #[serde(default)]
    pub(crate) cut_count: u64,
}

/// Where the queues stood before a rebuild. A queue whose last records are lost must not give their positions out again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FormerQueues {
    pub(crate) queued: u64,
    pub(crate) queues: Positions,
}

/// The other settings that the queue and index files were written with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) index: bool,
    pub(crate) index_slots: u32,
    pub(crate) index_entries: u32,
    pub(crate) delay_levels: Vec<Duration>,
}

/// Apache's `checkpoint`: the store times up to which each part is on disk.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ApacheCheckpoint {
    pub(crate) log_time: i64,
    pub(crate) queue_time: i64,
    pub(crate) index_time: i64,
    /// In controller mode, Apache's broker builds its queues from here on, and fails to start if this lies in a record.
    confirm_offset: u64,
}

impl Checkpoint {
    /// The checkpoint, unless it is missing or unreadable, or Apache's broker has run since.
    pub(crate) fn read(directory: &Directory) -> Result<Option<Self>> {
        if !lock::is_marked(directory)? {
            return Ok(None);
        }
        let path = directory.ogive_file(CHECKPOINT);
        let content = directory.read(path.clone())?.unwrap_or_default();
        let checkpoint =
            serde_json::from_slice(&content).ok().filter(Self::is_coherent).filter(|_| is_intact(&content));
        if checkpoint.is_none() {
            tracing::warn!(?path, "the checkpoint is missing or damaged; going by the queue files instead");
        }
        Ok(checkpoint)
    }

    /// Like `read`, but checked against the options and with the newest synced offset.
    pub(crate) fn load(directory: &Directory) -> Result<Option<Self>> {
        let Some(checkpoint) = Self::read(directory)? else { return Ok(None) };
        let options = directory.options();
        for (found, expected, setting) in [
            (checkpoint.log_file_size, options.log_file_size, "mappedFileSizeCommitLog"),
            (checkpoint.queue_file_size, options.queue_file_size, "mappedFileSizeConsumeQueue"),
        ] {
            if found != expected {
                return Err(Error::wrong_size(&options.root, found, expected, setting));
            }
        }
        checkpoint.with_newest_sync(directory).map(Some)
    }

    pub(crate) fn with_newest_sync(self, directory: &Directory) -> Result<Self> {
        Ok(Self { synced: self.synced.max(read_synced(directory)?), ..self })
    }

    /// Checks that no file is missing before the synced offset, and gives the log's start.
    pub(crate) fn check_log_files(&mut self, directory: &Directory) -> Result<u64> {
        let log = directory.log();
        let starts = log.list()?;
        let start = starts.first().map_or(self.log_start, |&first| first);
        // On a full disk, retention removes files although no checkpoint can be saved.
        let synced = self.synced.max(start);
        self.synced = synced;

        let mut expected = (start..synced).step_by(directory.options().log_file_size as usize);
        if let Some(offset) = expected.find(|start| starts.binary_search(start).is_err()) {
            return Err(scan::lost(directory, Stop { offset, damage: Damage::Magic }));
        }
        if synced > log.file_start(synced) {
            let offset = log.file_start(synced) + directory.open(log.path(synced))?.size()?;
            if offset < synced {
                return Err(scan::lost(directory, Stop { offset, damage: Damage::Lengths }));
            }
        }
        Ok(start)
    }

    pub(crate) fn save(&self, directory: &Directory) -> Result<()> {
        let object = serde_json::to_vec(self).expect("the keys are names or numbers");
        let members = &object[1..];
        directory.replace(&[&directory.ogive_file(CHECKPOINT)], &[checksum_of(members).as_bytes(), members].concat())
    }

    /// Marks every queue as empty, so that the next start rebuilds them from the log. Each keeps its first position.
    pub(crate) fn rewind_queues(&mut self, directory: &Directory) -> Result<()> {
        self.former.get_or_insert_with(|| FormerQueues { queued: self.queued, queues: self.queues.clone() });
        self.queued = 0;
        self.queues.values_mut().flat_map(|queues| queues.values_mut()).for_each(|(min, max)| *max = *min);
        // Apache's broker would otherwise trust half-built queues after a crash.
        ApacheCheckpoint::default().save_and_sync(directory)
    }

    /// Marks the index as ending with `files`, its oldest, so that the next start rebuilds the rest from the log.
    pub(crate) fn rewind_index(&mut self, files: &[IndexFile]) {
        self.note_index(files);
        self.indexed = self.last_indexed.unwrap_or(0);
    }

    pub(crate) fn note_index(&mut self, files: &[IndexFile]) {
        self.last_indexed = files.last().map(|file| file.last_offset);
        self.index_files = files.iter().map(|file| file.first_offset).collect();
    }

    /// Whether the queues or the index are to be rebuilt.
    pub(crate) fn is_rewound(&self) -> bool {
        self.former.is_some() || self.indexed < self.queued
    }

    /// Forgets the topics that were deleted after their queues were noted here, and gives their names.
    pub(crate) fn forget_deleted(&mut self, deletions: &Deletions, log_start: u64) -> BTreeSet<Arc<str>> {
        let deleted_since = |queued: u64| {
            deletions.iter().filter(move |&(_, &offset)| offset >= queued.max(log_start)).map(|(topic, _)| topic)
        };
        if let Some(former) = &mut self.former {
            deleted_since(former.queued).for_each(|topic| drop(former.queues.remove(topic)));
        }
        deleted_since(self.queued).for_each(|topic| drop(self.queues.remove(topic)));
        deleted_since(self.queued).cloned().collect()
    }

    /// Saves a checkpoint that does not follow from the previous one, and marks the directory as Ogive's.
    pub(crate) fn install(&self, directory: &Directory, lock: &Lock) -> Result<()> {
        forget_synced(directory)?;
        format::save(directory)?;
        self.save(directory)?;
        lock.mark()
    }

    fn is_coherent(&self) -> bool {
        let mut queues = self.queues.values().flat_map(|queues| queues.values());
        self.queued.max(self.indexed) <= self.synced
            && self.synced <= MAX_OFFSET
            && queues.all(|&(min, max)| min <= max && max <= MAX_OFFSET)
    }
}

impl Settings {
    pub(crate) fn of(options: &Options) -> Self {
        let StoreConfig { index, index_slots, index_entries, .. } = options.config;
        Self { index, index_slots, index_entries, delay_levels: options.delay_levels.clone() }
    }

    pub(crate) fn apply_to(self, options: &mut Options) {
        let Self { index, index_slots, index_entries, delay_levels } = self;
        let config = &mut options.config;
        config.index = index;
        config.index_slots = index_slots;
        config.index_entries = index_entries;
        options.delay_levels = delay_levels;
    }

    pub(crate) fn has_index_of(&self, options: &Options) -> bool {
        (self.index_slots, self.index_entries) == (options.config.index_slots, options.config.index_entries)
    }
}

fn checksum_of(members: &[u8]) -> String {
    format!("{CHECKSUM_MEMBER}{},", crc32fast::hash(members))
}

fn is_intact(content: &[u8]) -> bool {
    let members = content.splitn(2, |&byte| byte == b',').last().unwrap_or_default();
    !content.starts_with(CHECKSUM_MEMBER.as_bytes()) || content.starts_with(checksum_of(members).as_bytes())
}

/// Notes how far the log is synced, between checkpoints. The note itself is not synced: a stale one is still true.
pub(crate) fn note_synced(directory: &Directory, offset: u64) -> Result<()> {
    let offset = offset.to_be_bytes();
    let note = [&offset[..], &crc32fast::hash(&offset).to_be_bytes()].concat();
    directory.create(directory.ogive_file(SYNCED), note.len() as u64)?.write(0, &note)
}

/// Removes the note, before the log is made shorter.
pub(crate) fn forget_synced(directory: &Directory) -> Result<()> {
    directory.remove(&directory.ogive_file(SYNCED))?;
    directory.sync_parent_of(&directory.ogive_file(SYNCED))
}

/// How far the log was last noted to be synced, or 0.
pub(crate) fn read_synced(directory: &Directory) -> Result<u64> {
    let Some(file) = if_exists(directory.open(directory.ogive_file(SYNCED)))? else { return Ok(0) };
    let offset = file.read_array(0)?;
    let checksum = file.read_array(8)?;
    Ok(if crc32fast::hash(&offset) == u32::from_be_bytes(checksum) { u64::from_be_bytes(offset) } else { 0 })
}

impl ApacheCheckpoint {
    /// The one that says the same as `checkpoint`, whose index has these files.
    pub(crate) fn of(checkpoint: &Checkpoint, index: &[IndexFile]) -> Self {
        let time = checkpoint.newest_time;
        let index_time = index.last().map_or(0, |file| file.last_time);
        Self { log_time: time, queue_time: time, index_time, confirm_offset: checkpoint.queued }
    }

    /// All zeros if the file is missing.
    pub(crate) fn load(directory: &Directory) -> Result<Self> {
        let Some(file) = if_exists(directory.open(directory.path("checkpoint")))? else { return Ok(Self::default()) };
        let [log_time, queue_time, index_time, _, confirm_offset] = {
            let mut fields = &file.read_array::<40>(0)?[..];
            std::array::from_fn(|_| fields.get_i64())
        };
        Ok(Self { log_time, queue_time, index_time, confirm_offset: confirm_offset.cast_unsigned() })
    }

    /// Does not sync: as the numbers move forward, older ones only make Apache's recovery start earlier.
    pub(crate) fn save(self, directory: &Directory) -> Result<()> {
        // The fourth is how far a slave's master has synced, which is not known.
        let fields = [self.log_time, self.queue_time, self.index_time, 0, self.confirm_offset.cast_signed()];
        directory.create(directory.path("checkpoint"), 4096)?.write(0, fields.map(i64::to_be_bytes).as_flattened())
    }

    /// Saves numbers that have moved back.
    pub(crate) fn save_and_sync(self, directory: &Directory) -> Result<()> {
        self.save(directory)?;
        directory.sync(&[directory.path("checkpoint")])
    }
}
