//! Making a checkpoint for a directory that Apache's broker used last, or that is new.

use std::ops::Range;

use ogive_core::storage::{Bounds, Damage, Entry, QueueName, StoredRecord};

use crate::checkpoint::{self, ApacheCheckpoint, Checkpoint};
use crate::directory::{Directory, Unsynced, if_exists};
use crate::error::Result;
use crate::index::Index;
use crate::leftovers::Leftovers;
use crate::lock::{self, Lock};
use crate::log::Log;
use crate::queues::{self, Positions, QueueFiles};
use crate::replica_files;
use crate::scan::{self, Stop};
use crate::segments::{self, FileSize};

/// Apache's own allowance for the time between a record's store time and the writing of its queue entry.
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
    /// Whether the queues, and so the index, have entries of records that were cut.
    has_stale_entries: bool,
}

/// Where the log ends.
struct End {
    stop: Stop,
    newest_time: i64,
    /// Whether Apache's checkpoint names a store time that no record reaches, so that the log has lost its tail.
    ends_too_early: bool,
}

/// Takes the directory over. Changes nothing unless the whole log is there.
///
/// A crash part of the way leaves the directory fit to be adopted again.
pub(crate) fn adopt(directory: &Directory, lock: &Lock) -> Result<Checkpoint> {
    let Survey { mut checkpoint, end, has_lost_tail, index_time, closed_cleanly, has_stale_entries } =
        survey(directory)?;
    if has_lost_tail {
        return Err(scan::lost(directory, end));
    }
    checkpoint.check_log_files(directory)?;
    let leftovers = Leftovers::count(directory, checkpoint.log_start..end.offset)?;
    if !leftovers.is_empty() {
        tracing::warn!("{leftovers}");
    }
    let from = checkpoint.queued;
    let has_log = !directory.log().list()?.is_empty();

    // Apache syncs only full index files, and removes the others after a crash.
    let index = Index::open(directory, false, |file| {
        !has_stale_entries && file.last_offset < end.offset && (closed_cleanly || file.last_time <= index_time)
    })?;
    checkpoint.note_index(index.files());
    checkpoint.indexed = match index.last_offset() {
        _ if !directory.options().config.index => end.offset,
        Some(_) if closed_cleanly => from,
        last => last.unwrap_or(0),
    };

    let mut unsynced = Unsynced::default();
    directory.log().note_written(directory.log().file_start(from)..end.offset, &mut unsynced);
    index.paths().for_each(|path| unsynced.add(path));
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
    let names = queues::list(directory)?;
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
    let stale = find_stale(directory, &names, log_start, &newest_queued)?;
    let newest_queued = if let Some(queue) = stale {
        tracing::warn!(%queue, "a queue has entries of records that were cut, so the queues are taken from the log");
        log_start..log_start
    } else {
        newest_queued
    };
    // Either log files are missing or the entry is damaged, so it cannot say where the log ends.
    let files_end = log_files.last().map_or(0, |&last| directory.log().file_end(last));
    let points_past_log = newest_queued.end > files_end;
    let newest_queued = if points_past_log { log_start..log_start } else { newest_queued };
    let queued = newest_queued.end;

    let mut queues = Positions::new();
    for name in &names {
        let bounds = if_exists(QueueFiles::new(directory, &name.topic, name.id).find_bounds(log_start..queued))?;
        let Bounds { min, max } = bounds.unwrap_or_default();
        queues.entry(name.topic.clone()).or_default().insert(name.id, (min, max));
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
        has_lost_tail: end.ends_too_early || points_past_log,
        index_time: times.index_time,
        closed_cleanly,
        has_stale_entries: stale.is_some(),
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
    let mut from = newest_queued.start;
    let mut ends_too_early = files_end > 0 && synced_time > 0;
    let mut newest_time = 0;
    // Ogive's own note holds if it is only the lock file or the checkpoint that was lost.
    let synced = if lock::has_apaches_mark(directory)? { 0 } else { checkpoint::read_synced(directory)? };
    loop {
        let stop = scan::until_damage(directory, from, u64::MAX, |record| {
            newest_time = record.store_time();
            ends_too_early &= newest_time < synced_time;
        })?;
        if stop.offset < newest_queued.end {
            // That record's time cannot be read, and it is the last one after a clean stop.
            from = newest_queued.end;
            ends_too_early = false;
            continue;
        }
        let is_plain_end = !ends_too_early && stop.offset >= synced && stop.damage == Damage::Magic;
        let next = if is_plain_end { None } else { scan::find_sound(directory, stop.offset..files_end)? };
        // Apache never erases a tail that it has cut, so a sound record counts only if its time fits.
        let fits = |time: i64| (newest_time..=synced_time).contains(&time);
        let mut log = Log::new(directory, 0..files_end);
        match next {
            Some(next) if ends_too_early || next < synced || log.store_time_at(next)?.is_some_and(fits) => from = next,
            _ => return Ok(End { stop, newest_time, ends_too_early }),
        }
    }
}

/// The first queue whose files have a gap or are short. One whose last file is full counts too: only the log can tell
/// whether there was another.
fn find_incomplete<'a>(directory: &Directory, names: &'a [QueueName]) -> Result<Option<&'a QueueName>> {
    for name in names {
        let mut files = QueueFiles::new(directory, &name.topic, name.id);
        let extent = files.extent()?;
        let bounds = if_exists(files.find_bounds(0..i64::MAX as u64))?;
        match bounds {
            Some(bounds) if bounds.max < extent.end && files.contain(bounds)? => {}
            _ => return Ok(Some(name)),
        }
    }
    Ok(None)
}

/// The first queue whose last entry up to `newest_queued` is that of a record which Apache's broker has cut from its log.
/// It does that in controller mode, and erases neither: both stay until others are written over them.
fn find_stale<'a>(
    directory: &Directory,
    names: &'a [QueueName],
    log_start: u64,
    newest_queued: &Range<u64>,
) -> Result<Option<&'a QueueName>> {
    if newest_queued.end == log_start || replica_files::read_epochs(directory)?.content().is_none() {
        return Ok(None);
    }
    // Cut records that are still whole lie in the log's last file, behind one that is not.
    let file_start = directory.log().file_start(newest_queued.start);
    let mut log = Log::new(directory, log_start..scan::until_damage(directory, file_start, u64::MAX, |_| ())?.offset);
    for name in names {
        let mut files = QueueFiles::new(directory, &name.topic, name.id);
        let Bounds { min, max } = files.find_bounds(log_start..newest_queued.end)?;
        if min == max {
            continue;
        }
        let bytes = log.read_entry(files.read(max - 1..max)?[0])?.unwrap_or_default();
        let claim = StoredRecord::parse(&bytes).map(|it| (it.topic(), it.queue_id(), it.queue_offset()));
        if claim != Ok((name.topic.as_bytes(), name.id, max - 1)) {
            return Ok(Some(name));
        }
    }
    Ok(None)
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
