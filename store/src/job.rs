//! Work that waits for the disk. It shares nothing with the store but files, so any thread can run it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ogive_core::storage::{Bounds, Content, QueueName};

use crate::checkpoint::{self, ApacheCheckpoint, Checkpoint};
use crate::directory::{Directory, Unsynced};
use crate::documents::{self, Deletions};
use crate::error::Result;
use crate::index::{IndexFile, IndexWrite};
use crate::log;
use crate::queues::{QueueFiles, QueueWrite};

/// Work from [`Store::poll_job`](crate::Store::poll_job). At most two are out at a time: a sync of the log, and one
/// other. They may run side by side, or in either order.
#[derive(Debug)]
#[must_use]
pub struct Job {
    pub(crate) directory: Directory,
    pub(crate) work: Work,
}

/// The outcome of a [`Job`], for [`Store::handle_finished`](crate::Store::handle_finished).
#[derive(Debug)]
#[must_use]
pub struct Finished(pub(crate) Outcome);

#[derive(Debug)]
pub(crate) enum Work {
    Sync(LogSync),
    Checkpoint(Box<CheckpointWrite>),
    /// Finds where these queues start once the log starts at this offset.
    Trim(u64, Vec<(QueueName, Bounds)>),
    Remove(Vec<PathBuf>),
    /// Saves a document that no sync waits for.
    Save(&'static str, Content),
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Sync { sync: LogSync, log: Result<()>, documents: Result<()>, writable: bool },
    Checkpoint { log_end: u64, entries: usize, topics_to_remove: BTreeSet<Arc<str>>, index: Result<Vec<IndexFile>> },
    Trim(Result<Trim>),
    Remove(Result<()>),
    Save(&'static str, Content, Result<()>),
}

/// Syncs the log, and only then saves the documents that may refer to it.
#[derive(Debug)]
pub(crate) struct LogSync {
    pub(crate) unsynced: Range<u64>,
    /// Whether a write or sync has failed. The store appends nothing meanwhile.
    pub(crate) follows_failure: bool,
    pub(crate) documents: BTreeMap<&'static str, Content>,
    pub(crate) deletions: Option<Deletions>,
    /// The newest batch that waits for this sync.
    pub(crate) through: Option<u64>,
    /// A checkpoint that can go ahead once this sync has succeeded.
    pub(crate) checkpoint: Option<Box<CheckpointWrite>>,
}

#[derive(Debug)]
pub(crate) struct CheckpointWrite {
    pub(crate) tables: TablesWrite,
    pub(crate) entries: usize,
    pub(crate) checkpoint: Checkpoint,
}

/// Brings the queue and index files up to date with synced records.
#[derive(Debug)]
pub(crate) struct TablesWrite {
    pub(crate) topics_to_remove: BTreeSet<Arc<str>>,
    pub(crate) queues: Vec<QueueWrite>,
    pub(crate) index: IndexWrite,
}

#[derive(Debug)]
pub(crate) struct Trim {
    pub(crate) log_start: u64,
    pub(crate) queues: Vec<(QueueName, u64)>,
    pub(crate) expired_files: Vec<PathBuf>,
}

impl Job {
    /// Whether it syncs the log. Senders may be waiting for such a job, so it should not queue behind another.
    pub fn is_sync(&self) -> bool {
        matches!(self.work, Work::Sync(_))
    }

    /// Does the work, blocking for as long as the disk takes.
    pub fn run(self) -> Finished {
        let directory = &self.directory;
        Finished(match self.work {
            Work::Sync(mut sync) => {
                let writable = sync.follows_failure && log::probe(directory, sync.unsynced.end).is_ok();
                let log = sync.sync_log(directory);
                let documents = if log.is_ok() { sync.save_documents(directory) } else { Ok(()) };
                Outcome::Sync { sync, log, documents, writable }
            }
            Work::Checkpoint(write) => Outcome::Checkpoint {
                log_end: write.checkpoint.synced,
                entries: write.entries,
                topics_to_remove: write.tables.topics_to_remove.clone(),
                index: write.run(directory),
            },
            Work::Trim(log_start, queues) => Outcome::Trim(trim(directory, log_start, queues)),
            Work::Remove(paths) => Outcome::Remove(remove(directory, &paths)),
            Work::Save(name, mut content) => {
                let saved = documents::render_and_save(directory, name, &mut content);
                Outcome::Save(name, content, saved)
            }
        })
    }
}

impl LogSync {
    fn sync_log(&self, directory: &Directory) -> Result<()> {
        if self.follows_failure {
            log::rewrite_tail(directory, self.unsynced.clone())?;
        } else if self.unsynced.is_empty() {
            return Ok(());
        } else {
            log::sync(directory, self.unsynced.clone())?;
        }
        // The data is safe without the note, which only lets recovery tell damage from a torn tail.
        drop(checkpoint::note_synced(directory, self.unsynced.end));
        Ok(())
    }

    fn save_documents(&mut self, directory: &Directory) -> Result<()> {
        if let Some(deletions) = &self.deletions {
            documents::save_deletions(directory, deletions)?;
        }
        self.documents.iter_mut().try_for_each(|(name, content)| documents::render_and_save(directory, name, content))
    }
}

impl CheckpointWrite {
    fn run(mut self, directory: &Directory) -> Result<Vec<IndexFile>> {
        let index = self.tables.run(directory)?;
        self.checkpoint.note_index(&index);
        self.checkpoint.save(directory)?;
        ApacheCheckpoint::of(&self.checkpoint, &index).save(directory)?;
        Ok(index)
    }
}

impl TablesWrite {
    pub(crate) fn run(self, directory: &Directory) -> Result<Vec<IndexFile>> {
        if !self.topics_to_remove.is_empty() {
            self.topics_to_remove.iter().try_for_each(|topic| directory.remove(&directory.topics().join(&**topic)))?;
            directory.sync(&[directory.topics()])?;
        }
        let mut unsynced = Unsynced::default();
        self.queues.iter().try_for_each(|write| write.run(directory, &mut unsynced))?;
        unsynced.sync(directory)?;
        self.index.run(directory)
    }
}

pub(crate) fn trim(directory: &Directory, log_start: u64, queues: Vec<(QueueName, Bounds)>) -> Result<Trim> {
    let mut trim = Trim { log_start, queues: Vec::new(), expired_files: directory.log().paths_before(log_start)? };
    for (name, on_disk) in queues {
        let mut files = QueueFiles::new(directory, &name.topic, name.id);
        let min = files.find_min(on_disk, log_start)?;
        if min > on_disk.min {
            trim.expired_files.extend(files.expired(min)?);
            trim.queues.push((name, min));
        }
    }
    Ok(trim)
}

/// One at a time and in order, so that a power loss leaves no gap in the log, and no record without its entry.
pub(crate) fn remove(directory: &Directory, paths: &[PathBuf]) -> Result<()> {
    for siblings in paths.chunk_by(|one, next| one.parent() == next.parent()) {
        // An earlier round may have removed a file here and then failed to sync.
        directory.sync_parent_of(&siblings[0])?;
        siblings.iter().try_for_each(|path| directory.remove(path).and_then(|()| directory.sync_parent_of(path)))?;
    }
    Ok(())
}
