//! Cutting the log, the queues and the index back to an offset, while the store runs.
//!
//! A cut first writes out all that waits in memory, and saves a checkpoint at the log's new end. To a start, the records
//! after that are then an unsynced tail, of which any first part may be left. Their entries are erased next, and the
//! records last. So a crash leaves a sound log that ends somewhere from the new end to the old.

use std::ops::Range;

use ogive_core::storage::{self, Cut, ErrorKind, QueueName};

use crate::checkpoint::{self, ApacheCheckpoint, Checkpoint};
use crate::contents::Contents;
use crate::directory::{Directory, Unsynced};
use crate::error::{Error, Result};
use crate::index::IndexCut;
use crate::log::{self, Log};
use crate::queues::{Positions, QueueFiles};
use crate::scan::{self, Scanned};
use crate::{documents, job};

/// What a cut will remove. Making it changes nothing.
struct Plan {
    /// What is left of the log.
    log: Range<u64>,
    /// The store time of the last record that is left, or 0.
    newest_time: i64,
    /// The queues that lose entries, with the positions of those.
    queues: Vec<(QueueName, Range<u64>)>,
    /// Set for a cut before the log's start. Nothing says where the queues stood there, so they go altogether.
    removes_queues: bool,
    index: IndexCut,
}

/// No job may be out, unless the cut removes nothing.
pub(crate) fn run(contents: &mut Contents, offset: u64) -> Result<Cut, storage::Error> {
    let before = contents.log.start()..contents.log.end();
    let mut removed_count = 0;
    if offset < before.end {
        contents.disk_refusal().map_or(Ok(()), Err)?;
        contents.sync_log().map_err(|cause| contents.fail(&cause))?;
        let not_cut = |cause| storage::Error::new(ErrorKind::Unavailable, format!("the log is not cut: {cause}"));
        let plan = prepare(contents, offset).map_err(not_cut)?;
        removed_count = plan.queues.iter().map(|(_, positions)| positions.end - positions.start).sum();
        plan.apply(contents);
        plan.erase(contents).map_err(|cause| halt(contents, &cause))?;
    }
    let log_end = contents.log.end();
    Ok(Cut::new(log_end, contents.queues.bounds()).with_removed(before.end - log_end.max(before.start), removed_count))
}

/// Does all that comes before the first entry is erased. After an error the store goes on as it was.
fn prepare(contents: &mut Contents, offset: u64) -> Result<Plan> {
    if contents.deletions_unsaved {
        documents::save_deletions(&contents.directory, &contents.deletions)?;
        contents.deletions_unsaved = false;
    }
    contents.write_tables()?;
    let plan = Plan::new(contents, offset)?;
    let directory = &contents.directory;
    let checkpoint = plan.checkpoint(contents);
    ApacheCheckpoint::of(&checkpoint, plan.index.files()).save_and_sync(directory)?;
    checkpoint::forget_synced(directory)?;
    checkpoint.save(directory)?;
    Ok(plan)
}

/// The files hold records that the store has forgotten, so anything that it appended could run into them.
fn halt(contents: &mut Contents, cause: &Error) -> storage::Error {
    let message = format!("a cut of the log was not finished: {cause}; restart to recover");
    let error = storage::Error::new(ErrorKind::Uncertain, &message);
    contents.halt(Error::new(cause.kind(), message));
    error
}

impl Plan {
    /// Goes by the files, so no entry may wait in memory.
    fn new(contents: &mut Contents, offset: u64) -> Result<Self> {
        let removes_queues = offset < contents.log.start();
        let log = if removes_queues { 0..0 } else { contents.log.start()..offset };
        let mut queues = Vec::new();
        let mut newest_queued = log.start;
        for (name, queue) in contents.queues.iter() {
            let on_disk = queue.on_disk();
            let (end, last) = QueueFiles::new(&contents.directory, &name.topic, name.id).find_end(on_disk, log.end)?;
            newest_queued = newest_queued.max(last.map_or(0, |entry| entry.log_offset));
            queues.extend((end < on_disk.max).then_some((name, end..on_disk.max)));
        }
        let (boundary, newest_time) = find_boundary(&contents.directory, newest_queued..log.end)?;
        if boundary < log.end {
            return Self::new(contents, boundary);
        }
        let index = contents.index.plan_cut(log.end)?;
        Ok(Self { log, newest_time, queues, removes_queues, index })
    }

    /// The checkpoint that holds both before and after the rest is erased.
    fn checkpoint(&self, contents: &Contents) -> Checkpoint {
        let Range { start, end } = self.log;
        let mut checkpoint = Checkpoint {
            log_start: start,
            synced: end,
            queued: end,
            indexed: end,
            newest_time: self.newest_time,
            cut_count: contents.cut_count + 1,
            queues: self.positions(contents),
            ..contents.checkpoint()
        };
        checkpoint.note_index(self.index.files());
        checkpoint
    }

    fn positions(&self, contents: &Contents) -> Positions {
        let mut positions = if self.removes_queues { Positions::new() } else { contents.queues.positions() };
        for (name, removed) in &self.queues {
            if let Some((_, max)) = positions.get_mut(&name.topic).and_then(|queues| queues.get_mut(&name.id)) {
                *max = removed.start;
            }
        }
        positions
    }

    /// Makes the cut in memory.
    fn apply(&self, contents: &mut Contents) {
        contents.removals.note();
        for (name, removed) in &self.queues {
            contents.queues.get_or_create(&name.topic, name.id).continue_at(removed.start);
        }
        if self.removes_queues {
            contents.queues.clear();
        }
        contents.index.mark_written(self.index.files().to_vec());
        contents.log = Log::new(&contents.directory, self.log.clone());
        contents.synced = self.log.end;
        contents.checkpointed = self.log.end;
        contents.newest_time = self.newest_time;
        contents.newest_filler.take_if(|filler| filler.log_offset >= self.log.end);
        contents.clock.cut(self.log.end);
    }

    /// Makes the cut in the files.
    fn erase(&self, contents: &mut Contents) -> Result<()> {
        let directory = &contents.directory;
        let end = self.log.end;
        self.index.run(directory)?;
        self.erase_entries(directory)?;
        // Newest first, so that a power loss leaves no gap.
        job::remove(directory, &directory.log().paths_after(end)?)?;
        log::rewrite_tail(directory, end..end)?;
        documents::cut_deletions(directory, &mut contents.deletions, end)?;
        // The count rises again, for a backup that has begun since the first checkpoint.
        contents.cut_count += 2;
        contents.checkpoint().save(directory)
    }

    fn erase_entries(&self, directory: &Directory) -> Result<()> {
        if self.removes_queues {
            return directory.empty_folder(&directory.topics());
        }
        let mut unsynced = Unsynced::default();
        for (name, removed) in &self.queues {
            QueueFiles::new(directory, &name.topic, name.id).erase(removed.clone(), &mut unsynced)?;
        }
        unsynced.sync(directory)
    }
}

/// The last place up to the end of `range` at which a record ends or a file starts, and the store time of the last
/// record that starts in `range`. That must start with a record, and at most one file of it is read.
fn find_boundary(directory: &Directory, range: Range<u64>) -> Result<(u64, i64)> {
    let files = directory.log();
    let from = range.start.max(files.file_start(range.end.saturating_sub(1)));
    let mut boundary = from.max(files.file_start(range.end));
    let mut newest_time = 0;
    scan::walk(directory, from..range.end, |scanned| {
        let end = match scanned {
            Scanned::Record(record) => {
                newest_time = record.store_time();
                record.log_offset() + record.size() as u64
            }
            Scanned::Damaged(damaged, _) => damaged.range.end,
        };
        if end <= range.end {
            boundary = boundary.max(end);
        }
        Ok(())
    })?;
    Ok((boundary, newest_time))
}
