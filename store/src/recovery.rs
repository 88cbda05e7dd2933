//! Opening a directory. There is one path, whether it was closed cleanly or not: find the log's end, mend the tail,
//! and replay the log from the checkpoint.

use std::cmp::Ordering;

use ogive_core::storage::{Damage, MAX_OFFSET, StoredRecord};

use crate::checkpoint::{ApacheCheckpoint, Checkpoint};
use crate::contents::{CHECKPOINT_ENTRIES, Contents};
use crate::directory::{Directory, Unsynced};
use crate::error::Result;
use crate::index::Index;
use crate::lock::{self, Lock};
use crate::log::{self, Stop};
use crate::queues::QueueFiles;
use crate::{documents, foreign, format, job, takeover};

/// Locks the directory and gives it its folders. One that is refused stays as it was.
pub(crate) fn lock(directory: &Directory) -> Result<Lock> {
    let mut unsynced = Unsynced::default();
    directory.create_folder(&directory.options().root, &mut unsynced)?;
    unsynced.sync(directory)?;
    let mut lock = Lock::take(directory)?;
    format::check(directory)?;
    if !lock::is_marked(directory)? {
        foreign::check(directory)?;
    }
    create_folders(directory, &mut lock).map(|()| lock)
}

pub(crate) fn create_folders(directory: &Directory, lock: &mut Lock) -> Result<()> {
    let mut unsynced = Unsynced::default();
    for folder in directory.folders() {
        directory.create_folder(&folder, &mut unsynced)?;
        // A killed process can leave names that are visible and not yet on disk, and recovery is about to rely on them.
        unsynced.name(&folder);
        unsynced.content(folder);
    }
    lock.cover_folders()?;
    unsynced.sync(directory)
}

/// Gives the contents, and the log offset up to which a checkpoint covers them.
pub(crate) fn recover(directory: &Directory, lock: &Lock) -> Result<(Contents, u64)> {
    let mut checkpoint = match Checkpoint::load(directory)? {
        Some(checkpoint) => checkpoint,
        None => takeover::adopt(directory, lock)?,
    };
    mark_running(directory)?;
    // Retention may have been stopped between giving files up and removing them.
    job::remove(directory, &directory.log().paths_before(checkpoint.log_start)?)?;
    let log_start = check_log_files(directory, &checkpoint)?;

    let deletions = documents::load_deletions(directory)?;
    let deleted_since =
        |topic: &str| deletions.get(topic).is_some_and(|&offset| offset >= checkpoint.queued.max(log_start));
    let doomed_topics = directory.list(&directory.topics())?.into_iter().filter(|it| deleted_since(it)).map(Into::into);
    let doomed_topics = doomed_topics.collect();
    checkpoint.queues.retain(|topic, _| !deleted_since(topic));

    let end = log::scan(directory, checkpoint.synced, checkpoint.synced, |_| Ok(()))?;
    if end.damage != Damage::Magic {
        tracing::warn!("cutting an unsynced tail: {}", log::place(directory, end.offset, end.damage));
    }
    log::mend(directory, checkpoint.synced..end.offset)?;
    checkpoint.synced = end.offset;

    let index = Index::open(directory, |file| file.last_offset < end.offset)?;
    index.secure_headers_from(checkpoint.indexed)?;
    rewind_for_lost_files(directory, &mut checkpoint, &index, log_start)?;
    let mut contents = Contents::new(directory, &checkpoint, index, deletions);
    contents.doomed_topics = doomed_topics;
    contents.usage = directory.usage()?;
    if log_start > checkpoint.log_start {
        catch_up_with_retention(&mut contents, log_start)?;
    }
    replay(&mut contents, &checkpoint)?;
    Ok((contents, checkpoint.queued.min(checkpoint.indexed)))
}

/// Leaves the `abort` file by which Apache's broker knows that it must recover.
pub(crate) fn mark_running(directory: &Directory) -> Result<()> {
    let abort = directory.create(directory.path("abort"), 0)?;
    directory.sync_name(abort.path())
}

/// Makes `checkpoint` say that no queue holds anything, though each keeps its place.
pub(crate) fn rewind_queues(directory: &Directory, checkpoint: &mut Checkpoint) -> Result<()> {
    checkpoint.queued = 0;
    checkpoint.queues.values_mut().flat_map(|queues| queues.values_mut()).for_each(|(min, max)| *max = *min);
    // Apache's broker would otherwise trust half-built queues after a crash.
    ApacheCheckpoint::default().save(directory)?;
    directory.sync(&[directory.path("checkpoint")])
}

/// Checks that no file is missing before the synced offset, and gives the log's start.
fn check_log_files(directory: &Directory, &Checkpoint { log_start, synced, .. }: &Checkpoint) -> Result<u64> {
    let log = directory.log();
    let starts = log.list()?;
    let start = starts.first().map_or(log_start, |&first| first).min(log.file_start(synced));
    let mut expected = (start..synced).step_by(directory.options().log_file_size as usize);
    if let Some(offset) = expected.find(|start| starts.binary_search(start).is_err()) {
        return Err(log::damaged(directory, Stop { offset, damage: Damage::Magic }));
    }
    if synced > log.file_start(synced) {
        let offset = log.file_start(synced) + directory.open(log.path(synced))?.size()?;
        if offset < synced {
            return Err(log::damaged(directory, Stop { offset, damage: Damage::Lengths }));
        }
    }
    Ok(start)
}

/// Queues and the index are rebuilt if their files were removed. The checkpoint says so first, in case of a crash.
fn rewind_for_lost_files(directory: &Directory, checkpoint: &mut Checkpoint, index: &Index, start: u64) -> Result<()> {
    let on_disk = directory.list(&directory.topics())?;
    let has_folder = |topic: &str| on_disk.binary_search_by(|name| name.as_str().cmp(topic)).is_ok();
    let queues_lost = !checkpoint.queues.keys().all(|topic| has_folder(topic));
    let index_lost = checkpoint.last_indexed.filter(|&offset| offset >= start) > index.last_offset();
    if queues_lost {
        tracing::warn!("queue files are missing; rebuilding them from the log");
        rewind_queues(directory, checkpoint)?;
    }
    if index_lost {
        tracing::warn!("index files are missing; rebuilding them from the log");
        checkpoint.last_indexed = index.last_offset();
        checkpoint.indexed = index.last_offset().unwrap_or(0);
    }
    if queues_lost || index_lost { checkpoint.save(directory) } else { Ok(()) }
}

/// Retention does not wait for a checkpoint, so that it works on a full disk.
fn catch_up_with_retention(contents: &mut Contents, log_start: u64) -> Result<()> {
    let queues = contents.queues.iter().map(|(name, queue)| (name, queue.on_disk())).collect();
    for (name, min) in job::trim(&contents.directory, log_start, queues)?.queues {
        contents.queues.create(&name.topic, name.id).trim(min);
    }
    contents.log.trim(log_start);
    Ok(())
}

fn replay(contents: &mut Contents, checkpoint: &Checkpoint) -> Result<()> {
    let directory = contents.directory.clone();
    let from = checkpoint.queued.min(checkpoint.indexed).max(contents.log.start());
    let first_unindexed = contents.index.last_offset().map_or(0, |last| last + 1).max(checkpoint.indexed);
    let stop = log::scan(&directory, from, u64::MAX, |record| {
        contents.newest_time = record.store_time();
        if record.log_offset() >= checkpoint.queued {
            requeue(contents, record)?;
        }
        if record.log_offset() >= first_unindexed {
            contents.index.push(&record.lookups(), record.log_offset(), record.store_time());
        }
        if contents.pending() >= CHECKPOINT_ENTRIES { write_tables(contents) } else { Ok(()) }
    })?;
    if stop.offset < checkpoint.synced {
        return Err(log::damaged(&directory, stop));
    }
    Ok(())
}

fn requeue(contents: &mut Contents, record: StoredRecord<'_>) -> Result<()> {
    let (Ok(topic), id, offset) = (record.topic_name(), record.queue_id(), record.queue_offset()) else {
        return Ok(());
    };
    let deleted = contents.deletions.get(topic).is_some_and(|&deleted_at| record.log_offset() < deleted_at);
    if deleted || !record.is_queued() {
        return Ok(());
    }
    let queue = match contents.queues.get_mut(topic, id) {
        Some(queue) => queue,
        None => contents.queues.create(topic, id),
    };
    let (bounds, on_disk) = (queue.bounds(), queue.on_disk());
    match offset.cmp(&bounds.max) {
        Ordering::Equal => {}
        // Its topic was deleted and made again, with no note of that.
        Ordering::Less => {
            queue.continue_at(offset);
            if offset < on_disk.max && on_disk.min < on_disk.max {
                let mut unsynced = Unsynced::default();
                QueueFiles::new(&contents.directory, topic, id).cut(offset, &mut unsynced)?;
                unsynced.sync(&contents.directory)?;
            }
        }
        // The queue's older records have expired.
        Ordering::Greater if bounds.min == bounds.max && offset < MAX_OFFSET => queue.continue_at(offset),
        Ordering::Greater => {
            tracing::warn!(topic, id, offset, "a record skips ahead of its queue, and is put at {}", bounds.max);
        }
    }
    queue.push(record.lookups().entry(&contents.directory.options().delay_levels));
    contents.pending_entries += 1;
    Ok(())
}

fn write_tables(contents: &mut Contents) -> Result<()> {
    let index_files = contents.freeze().run(&contents.directory)?;
    contents.release(contents.pending_entries, index_files);
    Ok(())
}
