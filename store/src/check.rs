//! Checking and repairing a directory that no server is using.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use ogive_core::storage::{Damage, Entry, StoredRecord};

use crate::checkpoint::Checkpoint;
use crate::directory::{Directory, Unsynced, found};
use crate::error::{Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::log::{self, Stop};
use crate::queues::{ENTRY_SIZE, QueueFiles};
use crate::{Options, Store, documents, foreign, format, recovery, takeover};

/// What [`verify`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How many sound records the log starts with.
    pub records: u64,
    /// The log offset at which the first of them starts.
    pub log_start: u64,
    /// The log offset at which the last of them ends.
    pub log_end: u64,
    /// The first damaged record among those that had reached the disk. Only cutting the log mends that.
    pub log_damage: Option<Problem>,
    /// The first queue entry that disagrees with the log. Rebuilding the queues mends that, and loses nothing.
    pub queue_damage: Option<Problem>,
    /// A record that a crash left half written. It was never synced, and the next start drops it.
    pub torn_tail: Option<Problem>,
}

/// One damaged place.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub file: PathBuf,
    /// The byte in that file at which the damaged record or entry starts.
    pub position: u64,
    /// What is wrong there.
    pub reason: String,
}

/// What [`repair`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// The state of the directory beforehand.
    pub before: Report,
    /// The folder that holds the log files as they were before the cut, if there was one.
    pub kept_in: Option<PathBuf>,
}

/// Reads the whole log, and compares each record with its queue entry. It changes nothing.
///
/// The sizes of the log and queue files are taken from the directory, not from `options`.
pub fn verify(options: Options) -> Result<Report> {
    let (directory, _lock) = open(options)?;
    Ok(inspect(&directory)?.0)
}

/// Rebuilds the queues and the index from the log.
///
/// If the log itself is damaged, `cut_at` must be the [`Report::log_end`] that [`verify`] gives: everything from
/// there on is then taken out of the store, sound records included, and kept in a folder beside it. Otherwise
/// nothing is changed and the error says so.
pub fn repair(options: Options, cut_at: Option<u64>) -> Result<Repair> {
    let (directory, mut lock) = open(options)?;
    let (before, mut checkpoint) = inspect(&directory)?;
    let end = before.log_end;
    match (&before.log_damage, cut_at) {
        (Some(problem), _) if cut_at != Some(end) => {
            let message = format!("{problem}; nothing was changed, since only a cut at log offset {end} mends that");
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        (None, Some(_)) => return Err(Error::new(ErrorKind::Options, "the log is not damaged, so nothing was cut")),
        _ => {}
    }

    recovery::create_folders(&directory, &mut lock)?;
    let kept_in = before.log_damage.as_ref().map(|_| keep_log_from(&directory, end)).transpose()?;
    let mut deletions = documents::load_deletions(&directory)?;
    checkpoint
        .queues
        .retain(|topic, _| deletions.get(topic).is_none_or(|&offset| offset < checkpoint.queued.max(before.log_start)));
    deletions.values_mut().for_each(|offset| *offset = end.min(*offset));
    documents::save_deletions(&directory, &deletions)?;

    recovery::mark_running(&directory)?;
    recovery::rewind_queues(&directory, &mut checkpoint)?;
    (checkpoint.synced, checkpoint.indexed, checkpoint.last_indexed) = (checkpoint.synced.min(end), 0, None);
    checkpoint.newest_time = 0;
    checkpoint.install(&directory, &lock)?;
    // The folders themselves stay: they are locked, and may be links or mount points.
    for folder in [directory.topics(), directory.path("index")] {
        directory.list(&folder)?.iter().try_for_each(|name| directory.remove(&folder.join(name)))?;
        directory.sync(&[folder])?;
    }
    Store::open_locked(&directory, lock)?.0.close()?;
    Ok(Repair { before, kept_in })
}

impl Report {
    /// Whether a server can start on the directory and serve all that was synced.
    pub fn is_sound(&self) -> bool {
        self.log_damage.is_none() && self.queue_damage.is_none()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}, byte {}: {}", self.file, self.position, self.reason)
    }
}

/// Locks the directory, and takes the file sizes from it.
fn open(options: Options) -> Result<(Directory, Lock)> {
    let directory = Directory::new(options.clone())?;
    let log = directory.log();
    if log.list()?.is_empty() && directory.list(&directory.topics())?.is_empty() {
        let message = format!("{:?} is not a data directory: there is no log in {:?}", options.root, log.folder());
        return Err(Error::new(ErrorKind::Options, message));
    }
    let lock = Lock::take(&directory)?;
    format::check(&directory)?;
    let (log_file_size, queue_file_size) = match Checkpoint::read(&directory)? {
        Some(checkpoint) => (checkpoint.log_file_size, checkpoint.queue_file_size),
        None => {
            foreign::check(&directory)?;
            let first_queue = takeover::list_queues(&directory)?.into_iter().next();
            let queue_size = first_queue.map(|name| directory.queue(&name.topic, name.id).first_size()).transpose()?;
            (
                log.first_size()?.unwrap_or(options.log_file_size),
                queue_size.flatten().unwrap_or(options.queue_file_size),
            )
        }
    };
    Ok((Directory::new(Options { log_file_size, queue_file_size, ..options })?, lock))
}

fn inspect(directory: &Directory) -> Result<(Report, Checkpoint)> {
    let (checkpoint, unsynced, synced_time) = match Checkpoint::load(directory)? {
        Some(checkpoint) => (checkpoint.clone(), checkpoint.synced, 0),
        None => takeover::survey(directory).map(|survey| (survey.checkpoint, u64::MAX, survey.times.log_time))?,
    };
    let log_start = directory.log().list()?.first().map_or(0, |&first| first).max(checkpoint.log_start);
    let (deletions, _) = documents::read_deletions(directory)?;
    let mut queues = QueueCheck { directory, checkpoint: &checkpoint, ahead: BTreeMap::new() };
    let (mut records, mut newest_time, mut queue_damage) = (0, 0, None);
    let stop = log::scan(directory, log_start, unsynced, |record| {
        records += 1;
        newest_time = record.store_time().max(newest_time);
        let topic = record.topic_name().unwrap_or_default();
        let deleted = deletions.get(topic).is_some_and(|&offset| record.log_offset() < offset);
        if queue_damage.is_none() && record.log_offset() < checkpoint.queued && record.is_queued() && !deleted {
            queue_damage = queues.check(topic, record)?;
        }
        Ok(())
    })?;

    let problem = log_problem(directory, stop);
    let (log_damage, torn_tail) = if stop.offset < checkpoint.synced || newest_time < synced_time {
        (Some(problem), None)
    } else {
        (None, (stop.damage != Damage::Magic).then_some(problem))
    };
    Ok((Report { records, log_start, log_end: stop.offset, log_damage, queue_damage, torn_tail }, checkpoint))
}

fn log_problem(directory: &Directory, stop: Stop) -> Problem {
    let log = directory.log();
    let position = stop.offset - log.file_start(stop.offset);
    Problem { file: log.path(stop.offset), position, reason: stop.damage.to_string() }
}

struct QueueCheck<'a> {
    directory: &'a Directory,
    checkpoint: &'a Checkpoint,
    /// For each queue, the position of some entries that were read ahead, and those entries.
    ahead: BTreeMap<(&'a str, u32), (u64, Vec<Entry>)>,
}

impl QueueCheck<'_> {
    fn check(&mut self, topic: &str, record: StoredRecord<'_>) -> Result<Option<Problem>> {
        const READ_AHEAD: u64 = 128;
        let (id, offset) = (record.queue_id(), record.queue_offset());
        // Apache keeps no note of a deleted topic, whose records then have no queue, or a younger one.
        let Some((topic, queues)) = self.checkpoint.queues.get_key_value(topic) else { return Ok(None) };
        let Some(&(min, max)) = queues.get(&id).filter(|(min, max)| (min..max).contains(&&offset)) else {
            return Ok(None);
        };
        let mut files = QueueFiles::new(self.directory, topic, id);
        let (first, entries) = self.ahead.entry((topic, id)).or_default();
        if !(*first..*first + entries.len() as u64).contains(&offset) {
            (*first, *entries) = (offset, found(files.read(offset..max.min(offset + READ_AHEAD)))?.unwrap_or_default());
        }

        let entry = entries.get((offset - *first) as usize);
        let expected = record.lookups().entry(&[]);
        // Due times depend on the delay levels of the day, and a code below the range of a hash is Apache's own.
        let is_hash = |code| i32::try_from(code).is_ok();
        let agrees = entry.is_some_and(|entry| {
            (entry.log_offset, entry.size) == (expected.log_offset, expected.size)
                && (entry.tag_code == expected.tag_code || !is_hash(entry.tag_code))
        });
        let younger = |entry: &Entry| (record.log_offset() + 1..self.checkpoint.queued).contains(&entry.log_offset);
        if agrees || found(files.read(min..min + 1))?.is_some_and(|oldest| oldest.iter().all(younger)) {
            return Ok(None);
        }
        let (files, byte) = (self.directory.queue(topic, id), offset * ENTRY_SIZE);
        let reason = format!("entry {offset} does not match the record at log offset {}", record.log_offset());
        Ok(Some(Problem { file: files.path(byte), position: byte - files.file_start(byte), reason }))
    }
}

/// Copies the log files from the one that holds `offset` on into a new folder, and gives that folder.
fn keep_log_from(directory: &Directory, offset: u64) -> Result<PathBuf> {
    const CHUNK_SIZE: u64 = 1 << 20;
    let taken = directory.list(&directory.own(""))?;
    let name = (1..).map(|number| format!("cut-{number}-at-{offset}")).find(|name| !taken.contains(name));
    let folder = directory.own(&name.unwrap_or_default());
    let mut unsynced = Unsynced::default();
    directory.create_folder(&folder, &mut unsynced)?;
    unsynced.content(folder.clone());

    let log = directory.log();
    for start in log.list()?.into_iter().filter(|&start| log.file_end(start) > offset) {
        let original = directory.open(log.path(start))?;
        let size = original.size()?;
        let copy = directory.create(folder.join(format!("{start:020}")), size)?;
        for position in (0..size).step_by(CHUNK_SIZE as usize) {
            let mut chunk = vec![0; CHUNK_SIZE.min(size - position) as usize];
            original.read(position, &mut chunk)?;
            if chunk.iter().any(|&byte| byte != 0) {
                copy.write(position, &chunk)?;
            }
        }
        unsynced.content(copy.path().into());
    }
    unsynced.sync(directory).map(|()| folder)
}
