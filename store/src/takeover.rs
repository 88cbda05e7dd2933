//! Making a checkpoint for a directory that Apache's broker used last, or that is new.

use std::ops::Range;

use ogive_core::storage::{Bounds, Damage, Entry, QueueName};

use crate::checkpoint::{self, ApacheCheckpoint, Checkpoint};
use crate::directory::{Directory, Unsynced, found};
use crate::error::Result;
use crate::index::Index;
use crate::lock::{self, Lock};
use crate::log::Log;
use crate::queues::{Positions, QueueFiles};
use crate::scan::{self, Stop};
use crate::segments::{self, FileSize};
use crate::{Leftovers, recovery};

/// Apache's own allowance for the time between stamping a record and queueing it.
const CHECKPOINT_SLACK_MS: i64 = 3000;

/// What can be told of a directory from Apache's files alone.
#[derive(Debug)]
pub(crate) struct Survey {
    /// Right for the queues and the log's end, but not yet for the index.
    pub(crate) checkpoint: Checkpoint,
    /// What follows the log's last record.
    pub(crate) end: Stop,
    /// Whether Apache's checkpoint or queues say that later records had reached the disk.
    pub(crate) has_lost_tail: bool,
    index_time: i64,
    closed_cleanly: bool,
}

/// Where the log ends.
struct End {
    stop: Stop,
    newest_time: i64,
    /// Whether no record is as new as Apache's checkpoint says that one is.
    is_too_soon: bool,
}

/// Changes nothing unless the whole log is there. A crash part of the way leaves the directory fit to be adopted again.
pub(crate) fn adopt(directory: &Directory, lock: &Lock) -> Result<Checkpoint> {
    let Survey { mut checkpoint, end, has_lost_tail, index_time, closed_cleanly } = survey(directory)?;
    if has_lost_tail {
        return Err(scan::lost(directory, end));
    }
    recovery::check_log_files(directory, &mut checkpoint)?;
    let leftovers = Leftovers::count(directory, checkpoint.log_start..end.offset)?;
    if !leftovers.is_empty() {
        tracing::warn!("{leftovers}");
    }
    let (from, has_log) = (checkpoint.queued, !directory.log().list()?.is_empty());

    // Apache syncs only full index files, and removes the others after a crash.
    let index = Index::open(directory, false, |file| {
        file.last_offset < end.offset && (closed_cleanly || file.last_time <= index_time)
    })?;
    checkpoint.note_index(index.files());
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
        checkpoint.rewind_queues(directory)?;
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
    segments::check_sizes(&directory.log().sizes()?, options.log_file_size, "mappedFileSizeCommitLog")?;
    let log_files = directory.log().list()?;
    let log_start = log_files.first().copied().unwrap_or(0);
    let times = ApacheCheckpoint::load(directory)?;
    let closed_cleanly = !directory.list(&options.root)?.iter().any(|name| name == "abort");
    let names = list_queues(directory)?;
    segments::check_sizes(
        &queue_file_sizes(directory, &names)?,
        options.queue_file_size,
        "mappedFileSizeConsumeQueue",
    )?;

    // The queue files are trusted up to the end of this, which is a record or empty.
    let newest_queued = if let Some(queue) = find_incomplete(directory, &names)? {
        tracing::warn!(%queue, "queue files may be missing or short, so the queues are taken from the log");
        log_start..log_start
    } else if closed_cleanly {
        let newest = newest_entry(directory, &names)?.filter(|entry| entry.log_offset >= log_start);
        newest.map_or(log_start..log_start, |it| it.log_offset..it.log_offset + u64::from(it.size))
    } else if names.is_empty() {
        log_start..log_start
    } else {
        let trusted_until = times.log_time.min(times.queue_time).saturating_sub(CHECKPOINT_SLACK_MS);
        let start = newest_file_begun_by(directory, &log_files, trusted_until)?.unwrap_or(log_start);
        start..start
    };
    // Either log files are missing or the entry is damaged, so it cannot say where the log ends.
    let files_end = log_files.last().map_or(0, |&last| directory.log().file_end(last));
    let points_past_log = newest_queued.end > files_end;
    let newest_queued = if points_past_log { log_start..log_start } else { newest_queued };
    let queued = newest_queued.end;

    let mut queues = Positions::new();
    for name in names {
        let bounds = found(QueueFiles::new(directory, &name.topic, name.id).find_bounds(log_start..queued))?;
        let Bounds { min, max } = bounds.unwrap_or_default();
        queues.entry(name.topic).or_default().insert(name.id, (min, max));
    }
    let end = find_end(directory, newest_queued, times.log_time, files_end)?;
    let checkpoint = Checkpoint {
        log_file_size: options.log_file_size,
        queue_file_size: options.queue_file_size,
        log_start,
        synced: end.stop.offset,
        queued,
        newest_time: end.newest_time,
        queues,
        ..Checkpoint::default()
    };
    Ok(Survey {
        checkpoint,
        end: end.stop,
        has_lost_tail: end.is_too_soon || points_past_log,
        index_time: times.index_time,
        closed_cleanly,
    })
}

pub(crate) fn queue_file_sizes(directory: &Directory, names: &[QueueName]) -> Result<Vec<FileSize>> {
    let mut sizes = Vec::new();
    for name in names {
        sizes.extend(directory.queue(&name.topic, name.id).sizes()?);
    }
    Ok(sizes)
}

/// Reads on from `newest_queued`, and passes any damage to records that were stored by `synced_time`.
fn find_end(directory: &Directory, newest_queued: Range<u64>, synced_time: i64, files_end: u64) -> Result<End> {
    let (mut from, mut is_too_soon, mut newest_time) = (newest_queued.start, files_end > 0 && synced_time > 0, 0);
    // Ogive's own note holds if it is only the lock file or the checkpoint that was lost.
    let synced = if lock::has_apaches_mark(directory)? { 0 } else { checkpoint::read_synced(directory)? };
    loop {
        let stop = scan::until_damage(directory, from, u64::MAX, |record| {
            newest_time = record.store_time();
            is_too_soon &= newest_time < synced_time;
        })?;
        if stop.offset < newest_queued.end {
            // That record's time cannot be read, and it is the last one after a clean stop.
            (from, is_too_soon) = (newest_queued.end, false);
            continue;
        }
        let is_plain_end = !is_too_soon && stop.offset >= synced && stop.damage == Damage::Magic;
        let next = if is_plain_end { None } else { scan::find_sound(directory, stop.offset..files_end)? };
        // Apache never erases a tail that it has cut, so a sound record counts only if its time fits.
        let fits = |time: i64| (newest_time..=synced_time).contains(&time);
        let mut log = Log::new(directory, 0..files_end);
        match next {
            Some(next) if is_too_soon || next < synced || log.store_time_at(next)?.is_some_and(fits) => from = next,
            _ => return Ok(End { stop, newest_time, is_too_soon }),
        }
    }
}

/// The first queue whose files have a gap or are short. One whose last file is full counts too: only the log can tell
/// whether there was another.
fn find_incomplete<'a>(directory: &Directory, names: &'a [QueueName]) -> Result<Option<&'a QueueName>> {
    for name in names {
        let mut files = QueueFiles::new(directory, &name.topic, name.id);
        let (extent, bounds) = (files.extent()?, found(files.find_bounds(0..i64::MAX as u64))?);
        match bounds {
            Some(bounds) if bounds.max < extent.end && files.hold(bounds)? => {}
            _ => return Ok(Some(name)),
        }
    }
    Ok(None)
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

fn newest_entry(directory: &Directory, names: &[QueueName]) -> Result<Option<Entry>> {
    let mut last_entries = Vec::new();
    for name in names {
        let mut files = QueueFiles::new(directory, &name.topic, name.id);
        let bounds = files.find_bounds(0..i64::MAX as u64)?;
        if bounds.min < bounds.max {
            last_entries.extend(files.read(bounds.max - 1..bounds.max)?);
        }
    }
    Ok(last_entries.into_iter().max_by_key(|entry| entry.log_offset))
}

fn newest_file_begun_by(directory: &Directory, starts: &[u64], time: i64) -> Result<Option<u64>> {
    let mut log = Log::new(directory, 0..u64::MAX);
    for &start in starts.iter().rev() {
        if log.store_time_at(start)?.is_some_and(|first| first <= time) {
            return Ok(Some(start));
        }
    }
    Ok(None)
}
