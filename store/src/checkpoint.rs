//! The small files that say how much of a directory can be trusted without reading it.

use bytes::Buf;
use ogive_core::storage::MAX_OFFSET;
use serde::{Deserialize, Serialize};

use crate::directory::{Directory, found};
use crate::error::{Error, Result};
use crate::format;
use crate::lock::{self, Lock};
use crate::queues::Positions;

const CHECKPOINT: &str = "checkpoint.json";
const SYNCED: &str = "synced";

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
}

/// Apache's `checkpoint`: the store times up to which each part is on disk.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ApacheCheckpoint {
    pub(crate) log_time: i64,
    pub(crate) queue_time: i64,
    pub(crate) index_time: i64,
}

impl Checkpoint {
    /// The checkpoint, unless it is missing or unreadable, or Apache's broker has run since.
    pub(crate) fn read(directory: &Directory) -> Result<Option<Self>> {
        if !lock::is_marked(directory)? {
            return Ok(None);
        }
        let path = directory.own(CHECKPOINT);
        let content = directory.read(path.clone())?.unwrap_or_default();
        let checkpoint = serde_json::from_slice(&content).ok().filter(Self::is_coherent);
        if checkpoint.is_none() {
            tracing::warn!(?path, "the checkpoint is missing or damaged; going by the queue files instead");
        }
        Ok(checkpoint)
    }

    /// Like `read`, but checked against the options and with the newest synced offset.
    pub(crate) fn load(directory: &Directory) -> Result<Option<Self>> {
        let Some(mut checkpoint) = Self::read(directory)? else { return Ok(None) };
        let options = directory.options();
        for (found, expected, setting) in [
            (checkpoint.log_file_size, options.log_file_size, "mappedFileSizeCommitLog"),
            (checkpoint.queue_file_size, options.queue_file_size, "mappedFileSizeConsumeQueue"),
        ] {
            if found != expected {
                return Err(Error::wrong_size(&options.root, found, expected, setting));
            }
        }
        checkpoint.synced = checkpoint.synced.max(read_synced(directory)?);
        Ok(Some(checkpoint))
    }

    pub(crate) fn save(&self, directory: &Directory) -> Result<()> {
        let content = serde_json::to_vec(self).expect("the keys are names or numbers");
        directory.replace(&[&directory.own(CHECKPOINT)], &content)
    }

    /// Saves a checkpoint that does not follow from the previous one, and marks the directory as Ogive's.
    pub(crate) fn install(&self, directory: &Directory, lock: &Lock) -> Result<()> {
        directory.remove(&directory.own(SYNCED))?;
        directory.sync_name(&directory.own(SYNCED))?;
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

/// Notes how far the log is synced, between checkpoints. The note itself is not synced: a stale one is still true.
pub(crate) fn note_synced(directory: &Directory, offset: u64) -> Result<()> {
    let offset = offset.to_be_bytes();
    let note = [&offset[..], &crc32fast::hash(&offset).to_be_bytes()].concat();
    directory.create(directory.own(SYNCED), note.len() as u64)?.write(0, &note)
}

fn read_synced(directory: &Directory) -> Result<u64> {
    let Some(file) = found(directory.open(directory.own(SYNCED)))? else { return Ok(0) };
    let (offset, checksum) = (file.read_array(0)?, file.read_array(8)?);
    Ok(if crc32fast::hash(&offset) == u32::from_be_bytes(checksum) { u64::from_be_bytes(offset) } else { 0 })
}

impl ApacheCheckpoint {
    /// All zeros if the file is missing.
    pub(crate) fn load(directory: &Directory) -> Result<Self> {
        let Some(file) = found(directory.open(directory.path("checkpoint")))? else { return Ok(Self::default()) };
        let mut times = &file.read_array::<24>(0)?[..];
        Ok(Self { log_time: times.get_i64(), queue_time: times.get_i64(), index_time: times.get_i64() })
    }

    /// Does not sync: as times move forward, older ones only make Apache's recovery start earlier.
    pub(crate) fn save(self, directory: &Directory) -> Result<()> {
        let times = [self.log_time, self.queue_time, self.index_time].map(i64::to_be_bytes);
        directory.create(directory.path("checkpoint"), 4096)?.write(0, times.as_flattened())
    }
}
