//! The consume queues. New entries wait in memory for a checkpoint, so the files only ever point at synced records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use ogive_core::storage::{Bounds, Entry, QueueName};

use crate::directory::{Directory, Unsynced, if_exists};
use crate::error::{Error, ErrorKind, Result};
use crate::options::QUEUE_ENTRY_SIZE;
use crate::pending::Pending;
use crate::segments::Segments;

/// Fills the file of a queue that does not start at its first byte.
const PADDING: Entry = Entry::new(0, i32::MAX as u32, 0);

/// Exists from when lost entries are noticed until a start has begun to rebuild the queues.
const REBUILD_WANTED: &str = "rebuild-queues";

type RawEntry = [u8; QUEUE_ENTRY_SIZE as usize];
/// The `min` and `max` of each queue, by topic and id.
pub(crate) type Positions = BTreeMap<Arc<str>, BTreeMap<u32, (u64, u64)>>;

#[derive(Debug)]
pub(crate) struct Queues {
    directory: Directory,
    topics: BTreeMap<Arc<str>, BTreeMap<u32, Queue>>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    min: u64,
    /// Entries before this one are in the files.
    written: u64,
    pending: Pending<RawEntry>,
    /// False until files that end at `written` are known to exist.
    has_files: bool,
    /// Whether it is part of a checkpoint that is running or has failed.
    is_frozen: bool,
}

/// Entries for a checkpoint to add to one queue's files.
#[derive(Debug)]
pub(crate) struct QueueWrite {
    name: QueueName,
    first: u64,
    has_files: bool,
    entries: Arc<Vec<RawEntry>>,
}

/// The files of one queue.
#[derive(Debug)]
pub(crate) struct QueueFiles {
    directory: Directory,
    files: Segments,
}

impl Queues {
    /// The queues at `positions`. `has_files` is false while they are rebuilt from the start of the log.
    pub(crate) fn new(directory: &Directory, positions: &Positions, has_files: bool) -> Self {
        let entries_per_file = directory.options().queue_file_size / QUEUE_ENTRY_SIZE;
        let queue = |(&id, &(min, max)): (&u32, &(u64, u64))| {
            // An empty queue that stands at the start of a file need not have the file before.
            let has_files = has_files && (min < max || max % entries_per_file != 0);
            (id, Queue { min, written: max, has_files, ..Queue::default() })
        };
        let topics = positions.iter().map(|(topic, queues)| (topic.clone(), queues.iter().map(queue).collect()));
        Self { directory: directory.clone(), topics: topics.collect() }
    }

    pub(crate) fn get(&self, topic: &str, id: u32) -> Option<&Queue> {
        self.topics.get(topic)?.get(&id)
    }

    pub(crate) fn get_mut(&mut self, topic: &str, id: u32) -> Option<&mut Queue> {
        self.topics.get_mut(topic)?.get_mut(&id)
    }

    pub(crate) fn get_or_create(&mut self, topic: &str, id: u32) -> &mut Queue {
        // `entry` would allocate the name for each message.
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.into(), BTreeMap::new());
        }
        self.topics.get_mut(topic).expect("it was just put there").entry(id).or_default()
    }

    /// Forgets a topic, and tells whether it had queues.
    pub(crate) fn remove(&mut self, topic: &str) -> bool {
        self.topics.remove(topic).is_some()
    }

    /// Forgets every topic.
    pub(crate) fn clear(&mut self) {
        self.topics.clear();
    }

    /// Every queue that was ever written.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (QueueName, &Queue)> {
        let all = self
            .topics
            .iter()
            .flat_map(|(topic, queues)| queues.iter().map(|(&id, queue)| (QueueName::new(topic.clone(), id), queue)));
        all.filter(|(_, queue)| queue.bounds().max > 0)
    }

    pub(crate) fn bounds(&self) -> Vec<(QueueName, Bounds)> {
        self.iter().map(|(name, queue)| (name, queue.bounds())).collect()
    }

    pub(crate) fn positions(&self) -> Positions {
        let mut positions = Positions::new();
        for (name, queue) in self.iter() {
            positions.entry(name.topic).or_default().insert(name.id, (queue.min, queue.bounds().max));
        }
        positions
    }

    pub(crate) fn entries(&self, topic: &str, id: u32, offsets: Range<u64>) -> Result<Vec<Entry>> {
        let (in_files, in_memory) = self.locate(topic, id, offsets);
        if in_files.is_empty() {
            return Ok(in_memory);
        }
        Ok([QueueFiles::new(&self.directory, topic, id).read_written(in_files)?, in_memory].concat())
    }

    /// The first part of `offsets`, which is in the files, and the entries of the rest.
    pub(crate) fn locate(&self, topic: &str, id: u32, offsets: Range<u64>) -> (Range<u64>, Vec<Entry>) {
        let Some(queue) = self.get(topic, id) else { return (0..0, Vec::new()) };
        let split = queue.written.clamp(offsets.start, offsets.end);
        let in_memory = queue.in_memory_from(split).into_iter().flatten().take((offsets.end - split) as usize);
        (offsets.start..split, in_memory.collect())
    }

    /// Takes back the entries for records at `log_end` or later, whose write failed.
    pub(crate) fn roll_back(&mut self, log_end: u64) {
        for queue in self.topics.values_mut().flat_map(BTreeMap::values_mut) {
            queue.pending.roll_back(|entry| decode(entry).log_offset >= log_end);
        }
    }

    pub(crate) fn freeze(&mut self) -> Vec<QueueWrite> {
        let mut writes = Vec::new();
        for (topic, queues) in &mut self.topics {
            writes.extend(queues.iter_mut().filter_map(|(&id, queue)| {
                // No record tells where a wholly expired queue stands, and Apache's broker reads that from its files.
                let entries =
                    queue.pending.freeze().or_else(|| (!queue.has_files && queue.written > 0).then(Arc::default))?;
                queue.is_frozen = true;
                let name = QueueName::new(topic.clone(), id);
                Some(QueueWrite { name, first: queue.written, has_files: queue.has_files, entries })
            }));
        }
        writes
    }

    /// Moves each queue's start past the entries in memory whose records lie before `log_start`, and gives the queues
    /// that this changes. Those in the files must have been passed already.
    pub(crate) fn trim_pending(&mut self, log_start: u64) -> Vec<(QueueName, u64)> {
        let mut trimmed = Vec::new();
        for (topic, queues) in &mut self.topics {
            for (&id, queue) in queues {
                let expired = queue.pending.iter().take_while(|entry| decode(entry).log_offset < log_start).count();
                if expired > 0 {
                    queue.min = queue.written + expired as u64;
                    trimmed.push((QueueName::new(topic.clone(), id), queue.min));
                }
            }
        }
        trimmed
    }

    /// Notes that what was frozen is on disk.
    pub(crate) fn mark_written(&mut self) {
        for queue in self.topics.values_mut().flat_map(BTreeMap::values_mut) {
            queue.written += queue.pending.mark_written() as u64;
            queue.has_files |= std::mem::take(&mut queue.is_frozen) && queue.written > 0;
        }
    }
}

impl Queue {
    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { min: self.min, max: self.written + self.pending.len() as u64 }
    }

    pub(crate) fn on_disk(&self) -> Bounds {
        Bounds { min: self.min.min(self.written), max: self.written }
    }

    /// The entries from `offset` on, if none of them is in the files.
    pub(crate) fn in_memory_from(&self, offset: u64) -> Option<impl Iterator<Item = Entry>> {
        let skipped = usize::try_from(offset.checked_sub(self.written)?).ok()?;
        Some(self.pending.iter().skip(skipped).map(decode))
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.pending.push(encode(entry));
    }

    /// Empties the queue, and makes `offset` its next position.
    pub(crate) fn reset_to(&mut self, offset: u64) {
        *self = Self { min: offset, written: offset, ..Self::default() };
    }

    pub(crate) fn trim(&mut self, min: u64) {
        self.min = min;
    }

    /// Makes `offset` the next position: drops the entries from there on, or moves an empty queue forward.
    pub(crate) fn continue_at(&mut self, offset: u64) {
        let Bounds { min, max } = self.bounds();
        let mut surplus = offset..max;
        self.pending.roll_back(|_| surplus.next().is_some());
        self.written = offset - self.pending.len() as u64;
        self.min = if min == max { offset } else { min.min(offset) };
        self.has_files &= self.min < self.written;
    }
}

impl QueueWrite {
    pub(crate) fn run(&self, directory: &Directory, unsynced: &mut Unsynced) -> Result<()> {
        let mut queue = QueueFiles::new(directory, &self.name.topic, self.name.id);
        if !self.has_files {
            queue.start_at(self.first, unsynced)?;
        } else if let Some(last) = self.first.checked_sub(1)
            && let Err(cause) = queue.read_written(last..self.first)
            && cause.kind() == ErrorKind::Damaged
        {
            // One queue must not make every checkpoint fail.
            tracing::error!(%cause);
            directory.create_folder(queue.files.folder(), unsynced)?;
        }
        let start = self.first * QUEUE_ENTRY_SIZE;
        let bytes = self.entries.as_flattened();
        queue.files.note_written(start..start + bytes.len() as u64, unsynced);
        queue.files.write(start, bytes)
    }
}

impl QueueFiles {
    pub(crate) fn new(directory: &Directory, topic: &str, id: u32) -> Self {
        Self { directory: directory.clone(), files: directory.queue(topic, id) }
    }

    pub(crate) fn read(&mut self, offsets: Range<u64>) -> Result<Vec<Entry>> {
        let mut bytes = vec![0; ((offsets.end - offsets.start) * QUEUE_ENTRY_SIZE) as usize];
        self.files.read(offsets.start * QUEUE_ENTRY_SIZE, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().map(decode).collect())
    }

    /// Reads entries that are known to have been written. If they are gone, that is an error and not a bad record to
    /// pass over, since their messages are sound. The next start then rebuilds the queues.
    fn read_written(&mut self, offsets: Range<u64>) -> Result<Vec<Entry>> {
        self.read_unless_lost(offsets)?.ok_or_else(|| self.report_loss())
    }

    /// The entries at `offsets`, or `None` if any of them is gone.
    pub(crate) fn read_unless_lost(&mut self, offsets: Range<u64>) -> Result<Option<Vec<Entry>>> {
        Ok(if_exists(self.read(offsets))?.filter(|entries| !entries.iter().any(is_unused)))
    }

    /// Has the next start rebuild the queues, and gives the error for the read that has found entries gone.
    pub(crate) fn report_loss(&self) -> Error {
        if let Err(cause) = self.directory.create(self.directory.ogive_file(REBUILD_WANTED), 0) {
            return cause;
        }
        let message = format!("{:?} has lost entries; a restart rebuilds them", self.files.folder());
        Error::new(ErrorKind::Damaged, message)
    }

    /// Whether the files hold `offsets`: each is there, has its size, and has the first and last entry of its part.
    pub(crate) fn contain(&mut self, offsets: Bounds) -> Result<bool> {
        for part in self.files.pieces(offsets.min * QUEUE_ENTRY_SIZE..offsets.max * QUEUE_ENTRY_SIZE) {
            let Some(file) = if_exists(self.directory.open(self.files.path(part.start)))? else { return Ok(false) };
            let is_used = |byte| Ok(!is_unused(&decode(&file.read_array(byte - self.files.file_start(byte))?)));
            if file.size()? < self.files.file_end(0) || !is_used(part.start)? || !is_used(part.end - QUEUE_ENTRY_SIZE)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The positions for which there are files, from the first file's start to the last one's end.
    pub(crate) fn extent(&self) -> Result<Range<u64>> {
        let starts = self.files.list()?;
        let (Some(first), Some(&last)) = (starts.first(), starts.last()) else { return Ok(0..0) };
        Ok(first / QUEUE_ENTRY_SIZE..self.files.file_end(last) / QUEUE_ENTRY_SIZE)
    }

    /// The positions whose records start within `log`, going by the files alone.
    pub(crate) fn find_bounds(&mut self, log: Range<u64>) -> Result<Bounds> {
        let all = self.extent()?;
        let max = self.first_at_or_after(all.clone(), log.end)?;
        Ok(Bounds { min: self.first_at_or_after(all.start..max, log.start)?, max })
    }

    /// The queue's first position once the log starts at `log_start`.
    pub(crate) fn find_min(&mut self, on_disk: Bounds, log_start: u64) -> Result<u64> {
        let offsets = self.extent()?.start.clamp(on_disk.min, on_disk.max)..on_disk.max;
        // Files are missing if a recovery was stopped while it began the queue anew. The next one does that again.
        Ok(if_exists(self.first_at_or_after(offsets, log_start))?.unwrap_or(on_disk.min))
    }

    /// The queue's next position once the log ends at `log_end`, and its last entry then.
    pub(crate) fn find_end(&mut self, on_disk: Bounds, log_end: u64) -> Result<(u64, Option<Entry>)> {
        let Bounds { min, mut max } = on_disk;
        // Most queues lose nothing, and need only this one read.
        while min < max {
            let last = self.read_written(max - 1..max)?[0];
            if last.log_offset < log_end {
                return Ok((max, Some(last)));
            }
            max = self.first_at_or_after(min..max - 1, log_end)?;
        }
        Ok((min, None))
    }

    /// Erases the queue's last entries. Unlike [`Self::cut`] it resizes no file, since a crash could leave that short, and
    /// the next start would then rebuild every queue.
    pub(crate) fn erase(&mut self, offsets: Range<u64>, unsynced: &mut Unsynced) -> Result<()> {
        let start = offsets.start * QUEUE_ENTRY_SIZE;
        let end = self.files.file_end(start).min(offsets.end * QUEUE_ENTRY_SIZE);
        for path in self.files.paths_after(start)? {
            self.directory.remove(&path)?;
            unsynced.add_parent_of(&path);
        }
        unsynced.add(self.files.path(start));
        self.files.write(start, &vec![0; (end - start) as usize])
    }

    /// The files that lie wholly before `min`, oldest first. The last stays, as Apache's only record of the position.
    pub(crate) fn expired(&self, min: u64) -> Result<Vec<PathBuf>> {
        let last = self.files.list()?.pop().unwrap_or(0);
        self.files.paths_before(last.min(min * QUEUE_ENTRY_SIZE))
    }

    pub(crate) fn cut(&mut self, offset: u64, unsynced: &mut Unsynced) -> Result<()> {
        self.files.cut(offset * QUEUE_ENTRY_SIZE, unsynced)
    }

    /// Leaves the files of an empty queue whose next position is `offset`.
    fn start_at(&mut self, offset: u64, unsynced: &mut Unsynced) -> Result<()> {
        self.directory.create_folder(self.files.folder(), unsynced)?;
        // A crash may have left the folders made and not synced.
        self.files.folder().ancestors().take(2).for_each(|folder| unsynced.add_parent_of(folder));
        let file_start = self.files.file_start(offset * QUEUE_ENTRY_SIZE);
        self.files.write(file_start, &encode(PADDING).repeat((offset - file_start / QUEUE_ENTRY_SIZE) as usize))?;
        self.cut(offset, unsynced)?;
        self.expired(offset)?.iter().try_for_each(|path| self.directory.remove(path))
    }

    /// The first of `offsets` that is unused or points at `log_offset` or later.
    fn first_at_or_after(&mut self, mut offsets: Range<u64>, log_offset: u64) -> Result<u64> {
        let first = offsets.start;
        let mut is_before = |position: u64| {
            let entry = decode(&self.files.read_array(position * QUEUE_ENTRY_SIZE)?);
            Ok(entry == PADDING || (entry.size.cast_signed() > 0 && entry.log_offset < log_offset))
        };
        while !offsets.is_empty() {
            let middle = offsets.start.midpoint(offsets.end);
            // Two entries must agree, or one that is damaged could make all before it count as expired.
            if is_before(middle)? && (middle == first || is_before(middle - 1)?) {
                offsets.start = middle + 1;
            } else {
                offsets.end = middle;
            }
        }
        Ok(offsets.start)
    }
}

/// Every queue that has a folder.
pub(crate) fn list(directory: &Directory) -> Result<Vec<QueueName>> {
    let mut names = Vec::new();
    for topic in directory.list(&directory.topics())?.into_iter().filter(|name| !name.starts_with('.')) {
        for id in directory.list(&directory.topics().join(&topic))?.iter().filter_map(|id| id.parse().ok()) {
            names.push(QueueName::new(topic.as_str(), id));
        }
    }
    Ok(names)
}

pub(crate) fn is_rebuild_wanted(directory: &Directory) -> Result<bool> {
    Ok(directory.read(directory.ogive_file(REBUILD_WANTED))?.is_some())
}

pub(crate) fn rebuild_has_begun(directory: &Directory) -> Result<()> {
    directory.remove(&directory.ogive_file(REBUILD_WANTED))
}

fn is_unused(entry: &Entry) -> bool {
    entry.size == 0
}

fn encode(entry: Entry) -> RawEntry {
    let mut raw = RawEntry::default();
    let mut fields = &mut raw[..];
    fields.put_u64(entry.log_offset);
    fields.put_u32(entry.size);
    fields.put_i64(entry.tag_code);
    raw
}

fn decode(raw: &RawEntry) -> Entry {
    let mut fields = &raw[..];
    Entry::new(fields.get_u64(), fields.get_u32(), fields.get_i64())
}
