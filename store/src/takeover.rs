//! Making a checkpoint for a directory that Apache's broker used last, or that is new.

use ogive_core::storage::QueueName;

use crate::checkpoint::{ApacheCheckpoint, Checkpoint};
use crate::directory::{Directory, Unsynced};
use crate::error::Result;
use crate::index::Index;
use crate::lock::Lock;
use crate::log::{self, Log};
use crate::queues::{Positions, QueueFiles};
use crate::recovery;

/// Apache's own allowance for the time between stamping a record and queueing it.
const CHECKPOINT_SLACK_MS: i64 = 3000;

/// What can be told of a directory from Apache's files alone.
#[derive(Debug)]
pub(crate) struct Survey {
    /// Right for the queues; `synced` is only what is known without reading the log.
    pub(crate) checkpoint: Checkpoint,
    pub(crate) times: ApacheCheckpoint,
    closed_cleanly: bool,
}

/// Changes nothing unless the log is sound. A crash part of the way leaves the directory fit to be adopted again.
pub(crate) fn adopt(directory: &Directory, lock: &Lock) -> Result<Checkpoint> {
    let Survey { mut checkpoint, times, closed_cleanly } = survey(directory)?;
    let from = checkpoint.queued;
    let end = log::scan(directory, from, u64::MAX, |record| {
        checkpoint.newest_time = checkpoint.newest_time.max(record.store_time());
        Ok(())
    })?;
    let has_log = !directory.log().list()?.is_empty();
    if end.offset < checkpoint.synced || (has_log && checkpoint.newest_time < times.log_time) {
        return Err(log::damaged(directory, end));
    }

    // Apache syncs only full index files, and removes the others after a crash.
    let index = Index::open(directory, |file| {
        file.last_offset < end.offset && (closed_cleanly || file.last_time <= times.index_time)
    })?;
    checkpoint.synced = end.offset;
    checkpoint.last_indexed = index.last_offset();
    checkpoint.indexed = match index.last_offset() {
        _ if !directory.options().config.index => end.offset,
        Some(_) if closed_cleanly => from,
        last => last.unwrap_or(0),
    };

    let mut unsynced = Unsynced::default();
    directory.log().note_written(directory.log().file_start(from)..end.offset, &mut unsynced);
    index.paths().for_each(|path| unsynced.content(path));
    // Apache never erases the entries that it drops.
    for (topic, queues) in &checkpoint.queues {
        for (&id, &(_, max)) in queues {
            QueueFiles::new(directory, topic, id).cut(max, &mut unsynced)?;
        }
    }
    unsynced.sync(directory)?;
    if has_log && from == checkpoint.log_start {
        recovery::rewind_queues(directory, &mut checkpoint)?;
    }
    directory.sync_ancestors()?;
    checkpoint.install(directory, lock)?;
    if !has_log {
        tracing::info!(path = ?directory.options().root, "created a new, empty data directory");
    }
    Ok(checkpoint)
}

pub(crate) fn survey(directory: &Directory) -> Result<Survey> {
    let options = directory.options();
    directory.log().check_sizes("mappedFileSizeCommitLog")?;
    let log_files = directory.log().list()?;
    let log_start = log_files.first().copied().unwrap_or(0);
    let times = ApacheCheckpoint::load(directory)?;
    let closed_cleanly = !directory.list(&options.root)?.iter().any(|name| name == "abort");
    let names = list_queues(directory)?;
    for name in &names {
        directory.queue(&name.topic, name.id).check_sizes("mappedFileSizeConsumeQueue")?;
    }

    let (queued, synced) = if closed_cleanly {
        // The newest queued record is read again: it must be there, and it tells the newest store time.
        let newest = newest_queued(directory, &names)?.filter(|&offset| offset >= log_start);
        newest.map_or((log_start, log_start), |offset| (offset, offset + 1))
    } else if names.is_empty() {
        (log_start, log_start)
    } else {
        let trusted_until = times.log_time.min(times.queue_time).saturating_sub(CHECKPOINT_SLACK_MS);
        let start = newest_file_begun_by(directory, &log_files, trusted_until)?.unwrap_or(log_start);
        (start, start)
    };

    let mut queues = Positions::new();
    for name in names {
        let bounds = QueueFiles::new(directory, &name.topic, name.id).find_bounds(log_start..queued)?;
        queues.entry(name.topic).or_default().insert(name.id, (bounds.min, bounds.max));
    }
    let (log_file_size, queue_file_size) = (options.log_file_size, options.queue_file_size);
    let checkpoint =
        Checkpoint { log_file_size, queue_file_size, log_start, synced, queued, queues, ..Checkpoint::default() };
    Ok(Survey { checkpoint, times, closed_cleanly })
}

pub(crate) fn list_queues(directory: &Directory) -> Result<Vec<QueueName>> {
    let mut names = Vec::new();
    for topic in directory.list(&directory.topics())?.into_iter().filter(|name| !name.starts_with('.')) {
        for id in directory.list(&directory.topics().join(&topic))?.iter().filter_map(|id| id.parse().ok()) {
            names.push(QueueName::new(topic.as_str(), id));
        }
    }
    Ok(names)
}

fn newest_queued(directory: &Directory, names: &[QueueName]) -> Result<Option<u64>> {
    let mut newest = None;
    for name in names {
        let mut files = QueueFiles::new(directory, &name.topic, name.id);
        let bounds = files.find_bounds(0..i64::MAX as u64)?;
        if bounds.min < bounds.max {
            newest = newest.max(files.read(bounds.max - 1..bounds.max)?.first().map(|entry| entry.log_offset));
        }
    }
    Ok(newest)
}

fn newest_file_begun_by(directory: &Directory, starts: &[u64], time: i64) -> Result<Option<u64>> {
    let mut log = Log::new(directory, 0..u64::MAX);
    for &start in starts.iter().rev() {
        if log.first_time(start)?.is_some_and(|first| first <= time) {
            return Ok(Some(start));
        }
    }
    Ok(None)
}
