//! Opening a directory. There is one path, whether it was closed cleanly or not: find the log's end, rewrite its tail,
//! and replay the log from the checkpoint.

use ogive_core::storage::{Bounds, Damage, QueueName};

use crate::checkpoint::Checkpoint;
use crate::contents::Contents;
use crate::directory::{Directory, Unsynced, if_exists};
use crate::error::Result;
use crate::index::Index;
use crate::lock::{self, Lock};
use crate::queues::{self, QueueFiles};
use crate::scan;
use crate::{documents, format, job, log, replay, takeover, unsupported};

/// Locks the directory and gives it its folders. One that is refused stays as it was.
pub(crate) fn lock(directory: &Directory) -> Result<Lock> {
    let mut unsynced = Unsynced::default();
    directory.create_folder(&directory.options().root, &mut unsynced)?;
    unsynced.sync(directory)?;
    let mut lock = lock_existing(directory)?;
    create_folders(directory, &mut lock).map(|()| lock)
}

/// Locks a directory that exists, and refuses one that this release cannot read.
pub(crate) fn lock_existing(directory: &Directory) -> Result<Lock> {
    let lock = Lock::take(directory)?;
    format::check(directory)?;
    if !lock::is_marked(directory)? {
        unsupported::check(directory)?;
    }
    Ok(lock)
}

pub(crate) fn create_folders(directory: &Directory, lock: &mut Lock) -> Result<()> {
    let mut unsynced = Unsynced::default();
    for folder in directory.folders() {
        directory.create_folder(&folder, &mut unsynced)?;
        // A killed process can leave names that are visible and not yet on disk, and recovery is about to rely on them.
        unsynced.add_parent_of(&folder);
        unsynced.add(folder);
    }
    lock.cover_folders()?;
    unsynced.sync(directory)
}

pub(crate) fn recover(directory: &Directory, lock: &Lock) -> Result<Contents> {
    let mut checkpoint = match Checkpoint::load(directory)? {
        Some(checkpoint) => checkpoint,
        None => takeover::adopt(directory, lock)?,
    };
    format::raise(directory)?;
    mark_running(directory)?;
    // A crash may have come after the checkpoint moved the log's start, and before the older files were removed.
    job::remove(directory, &directory.log().paths_before(checkpoint.log_start)?)?;
    let log_start = checkpoint.check_log_files(directory)?;
    let mut deletions = documents::load_deletions(directory)?;
    let mut topics_to_remove = checkpoint.forget_deleted(&deletions, log_start);
    // Only a name that is a folder's is known to be safe in a path.
    let folders = directory.list(&directory.topics())?;
    topics_to_remove.retain(|topic| folders.binary_search_by(|folder| folder.as_str().cmp(topic)).is_ok());

    let end = scan::until_damage(directory, checkpoint.synced, checkpoint.synced, |_| ())?;
    if end.damage != Damage::Magic {
        tracing::warn!("cutting an unsynced tail: {}", scan::place(directory, end.offset, end.damage));
    }
    log::rewrite_tail(directory, checkpoint.synced..end.offset)?;
    checkpoint.synced = end.offset;
    // A crash may have come after a cut had made the log shorter.
    documents::cut_deletions(directory, &mut deletions, end.offset)?;

    let index = open_index(directory, &checkpoint, log_start)?;
    rewind_for_lost_files(directory, &mut checkpoint, &index, log_start)?;
    let mut contents = Contents::new(directory, &checkpoint, index, deletions);
    contents.topics_to_remove = topics_to_remove;
    contents.usage = directory.usage()?;
    if log_start > checkpoint.log_start {
        catch_up_with_retention(&mut contents, log_start)?;
    }
    // A rebuild does not trust the queue files. Something foreign among them must not stop the start.
    if log_start > checkpoint.queued
        && checkpoint.former.is_none()
        && let Err(cause) = take_positions_from_files(&mut contents, log_start)
    {
        tracing::warn!(%cause, "a queue whose newest messages have expired may give their offsets out again");
    }
    replay::run(&mut contents, &checkpoint)?;
    contents.clock.resume(contents.newest_time, contents.log.end());
    Ok(contents)
}

/// Leaves the `abort` file by which Apache's broker knows that it must recover.
pub(crate) fn mark_running(directory: &Directory) -> Result<()> {
    let abort = directory.create(directory.path("abort"), 0)?;
    directory.sync_parent_of(abort.path())
}

/// Keeps the index files up to the first that is missing.
fn open_index(directory: &Directory, checkpoint: &Checkpoint, log_start: u64) -> Result<Index> {
    let noted = &checkpoint.index_files;
    // Retention may have removed each file that ends before the log starts, and a file ends before the next starts.
    let mut next = noted.iter().skip(1).take_while(|&&first_offset| first_offset <= log_start).count();
    if checkpoint.last_indexed.is_some_and(|last| last < log_start) {
        next = noted.len();
    }
    let is_size_known = checkpoint.settings.as_ref().is_some_and(|it| it.has_index_of(directory.options()));
    let index = Index::open(directory, is_size_known, |file| {
        let follows_gap = noted.get(next).is_some_and(|&expected| file.first_offset > expected.max(log_start));
        next += noted[next..].iter().take_while(|&&first_offset| first_offset <= file.first_offset).count();
        !follows_gap && file.last_offset < checkpoint.synced
    })?;
    index.sync_headers_from(checkpoint.indexed).map(|()| index)
}

/// Queues and the index are rebuilt if they have lost files. The checkpoint says so first, in case of a crash.
fn rewind_for_lost_files(directory: &Directory, checkpoint: &mut Checkpoint, index: &Index, start: u64) -> Result<()> {
    let queues_lost = if let Some(queue) = find_incomplete_queue(directory, checkpoint, start)? {
        tracing::warn!(%queue, "queue files are missing or short; rebuilding the queues from the log");
        true
    } else {
        queues::is_rebuild_wanted(directory)?
    };
    if queues_lost {
        checkpoint.rewind_queues(directory)?;
    }
    let index_lost = checkpoint.last_indexed.filter(|&offset| offset >= start) > index.last_offset();
    if index_lost {
        tracing::warn!("index files are missing or short; rebuilding them from the log");
        checkpoint.rewind_index(index.files());
    }
    if queues_lost || index_lost {
        checkpoint.save(directory)?;
        queues::rebuild_has_begun(directory)?;
    }
    Ok(())
}

/// The first queue whose files do not hold what the checkpoint says, now that the log starts at `log_start`.
fn find_incomplete_queue(directory: &Directory, checkpoint: &Checkpoint, log_start: u64) -> Result<Option<QueueName>> {
    // A rebuild is under way.
    if checkpoint.queued == 0 {
        return Ok(None);
    }
    for (topic, queues) in &checkpoint.queues {
        for (&id, &(min, max)) in queues.iter().filter(|(_, (_, max))| *max > 0) {
            let mut files = QueueFiles::new(directory, topic, id);
            let extent = files.extent()?;
            // Retention may have removed the oldest files since.
            let min = if log_start > checkpoint.log_start { extent.start.clamp(min, max) } else { min };
            // Apache's broker reads even an empty queue's position from its files.
            if extent.is_empty() || !files.contain(Bounds { min, max })? {
                return Ok(Some(QueueName::new(topic.clone(), id)));
            }
        }
    }
    Ok(None)
}

/// Retention does not wait for a checkpoint, so that it works on a full disk.
fn catch_up_with_retention(contents: &mut Contents, log_start: u64) -> Result<()> {
    let queues = contents.queues.iter().map(|(name, queue)| (name, queue.on_disk())).collect();
    for (name, min) in job::trim(&contents.directory, log_start, queues)?.queues {
        contents.queues.get_or_create(&name.topic, name.id).trim(min);
    }
    contents.log.trim(log_start);
    Ok(())
}

/// Retention has removed records that no checkpoint covers. A checkpoint that failed may have written their queue
/// entries, which are then the only sign that those positions are taken.
fn take_positions_from_files(contents: &mut Contents, log_start: u64) -> Result<()> {
    for name in queues::list(&contents.directory)? {
        if contents.topics_to_remove.contains(&name.topic) {
            continue;
        }
        let mut files = QueueFiles::new(&contents.directory, &name.topic, name.id);
        let Some(expired) = if_exists(files.find_bounds(log_start..log_start))? else { continue };
        let queue = contents.queues.get_or_create(&name.topic, name.id);
        if expired.max > queue.bounds().max {
            queue.reset_to(expired.max);
        }
    }
    Ok(())
}
