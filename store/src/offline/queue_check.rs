//! Comparing the queues with the log.
//!
//! A record and its queue entry each say where the other is, and no checksum covers either claim. Nearly every entry
//! is confirmed by its record as the log is read. The others are looked at one by one, to tell which side is damaged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ogive_core::storage::{Bounds, Entry, QueueName, StoredRecord};

use super::Problem;
use crate::checkpoint::Checkpoint;
use crate::directory::{Directory, if_exists};
use crate::error::Result;
use crate::log::Log;
use crate::options::QUEUE_ENTRY_SIZE;
use crate::queues::QueueFiles;
use crate::{filler, queue_rebuild};

const READ_AHEAD: u64 = 128;

/// A part of one log file whose records cannot be served.
#[derive(Debug)]
pub(super) struct Loss {
    pub(super) range: Range<u64>,
    pub(super) reason: String,
    /// The store time of a record at about this place.
    pub(super) store_ms: i64,
    /// How many queue entries point into it.
    pub(super) entries: u64,
}

pub(super) struct QueueCheck {
    directory: Directory,
    log: Log,
    queues: BTreeMap<Arc<str>, BTreeMap<u32, Cursor>>,
    /// The first damaged entry that was found.
    problem: Option<Problem>,
}

/// How far one queue has been compared.
#[derive(Default)]
struct Cursor {
    bounds: Range<u64>,
    /// The position after the newest confirmed one.
    next: u64,
    unconfirmed: Vec<Range<u64>>,
    /// The position of some entries that were read ahead, and those entries.
    ahead: (u64, Vec<Entry>),
}

/// What an entry that no record has confirmed points at.
enum Target {
    /// Its own record, which names another position in the queue, or the place of a message that is known to be lost.
    Harmless,
    /// A record that names another queue, in which it is not.
    Misplaced { store_ms: i64 },
    /// Anything else, so the entry itself is damaged.
    Wrong,
}

impl QueueCheck {
    pub(super) fn new(directory: &Directory, checkpoint: &Checkpoint, log: Range<u64>) -> Result<Self> {
        let mut queues = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (topic, positions) in &checkpoint.queues {
            for (&id, &(mut min, max)) in positions {
                if log.start > checkpoint.log_start {
                    min = QueueFiles::new(directory, topic, id).find_min(Bounds { min, max }, log.start)?;
                }
                let cursor = Cursor { bounds: min..max, next: min, ..Cursor::default() };
                queues.entry(topic.clone()).or_default().insert(id, cursor);
            }
        }
        Ok(Self { directory: directory.clone(), log: Log::new(directory, log), queues, problem: None })
    }

    /// Takes the log's next sound record.
    pub(super) fn confirm(&mut self, record: StoredRecord<'_>) -> Result<()> {
        let Some((entry, cursor)) = self.own_entry(record)? else { return Ok(()) };
        let position = record.queue_offset();
        cursor.unconfirmed.extend((cursor.next < position).then_some(cursor.next..position));
        cursor.next = cursor.next.max(position + 1);

        // Due times depend on the delay levels of the day, and a code below the range of a hash is Apache's own.
        let is_hash = i32::try_from(entry.tag_code).is_ok();
        if is_hash && entry.tag_code != record.indexed_properties().entry(&[]).tag_code {
            let name = QueueName::new(record.topic_name().unwrap_or_default(), record.queue_id());
            self.note_problem(&name, position, entry);
        }
        Ok(())
    }

    /// Counts the entries that point into each of `losses`. Gives the first damaged entry, and the records that their
    /// queues show to be damaged.
    pub(super) fn finish(mut self, losses: &mut [Loss]) -> Result<(Option<Problem>, Vec<Loss>)> {
        let mut misplaced = BTreeMap::new();
        for (name, positions) in self.unconfirmed() {
            for position in positions {
                let entry = self.entry(&name.topic, name.id, position)?;
                let after = losses.partition_point(|loss| loss.range.start <= entry.log_offset);
                let loss =
                    losses[..after].last_mut().filter(|it| entry.size > 0 && it.range.contains(&entry.log_offset));
                if let Some(loss) = loss {
                    loss.entries += 1;
                    continue;
                }
                match self.target(&name, entry)? {
                    Target::Harmless => {}
                    Target::Misplaced { store_ms } => {
                        let range = entry.log_offset..entry.log_offset + u64::from(entry.size);
                        let reason = format!("the record belongs in {name}, and no longer says so");
                        misplaced.insert(entry.log_offset, Loss { range, reason, store_ms, entries: 1 });
                    }
                    Target::Wrong => self.note_problem(&name, position, entry),
                }
            }
        }
        Ok((self.problem, misplaced.into_values().collect()))
    }

    fn unconfirmed(&self) -> Vec<(QueueName, Range<u64>)> {
        let mut all = Vec::new();
        for (topic, cursors) in &self.queues {
            for (&id, cursor) in cursors {
                let ranges = cursor.unconfirmed.iter().cloned().chain(std::iter::once(cursor.next..cursor.bounds.end));
                all.extend(ranges.map(|range| (QueueName::new(topic.clone(), id), range)));
            }
        }
        all
    }

    fn target(&mut self, name: &QueueName, entry: Entry) -> Result<Target> {
        if entry.size == queue_rebuild::LOST_SIZE {
            return Ok(Target::Harmless);
        }
        let bytes = self.log.read_entry(entry)?.unwrap_or_default();
        let record = StoredRecord::verify(&bytes, entry.log_offset).ok().filter(|it| it.size() == bytes.len());
        Ok(match record {
            Some(record) if filler::is_filler(record) => Target::Harmless,
            Some(record) if self.own_entry(record)?.is_none() => {
                let names_queue = (record.topic(), record.queue_id()) == (name.topic.as_bytes(), name.id);
                if names_queue && record.is_queued() {
                    Target::Harmless
                } else {
                    Target::Misplaced { store_ms: record.store_time() }
                }
            }
            _ => Target::Wrong,
        })
    }

    /// The entry at the place that `record` names, if it points back.
    fn own_entry(&mut self, record: StoredRecord<'_>) -> Result<Option<(Entry, &mut Cursor)>> {
        let Some(topic) = record.topic_name().ok().filter(|_| record.is_queued()) else { return Ok(None) };
        let entry = self.entry(topic, record.queue_id(), record.queue_offset())?;
        let points_back = (entry.log_offset, entry.size as usize) == (record.log_offset(), record.size());
        let cursor = self.queues.get_mut(topic).and_then(|cursors| cursors.get_mut(&record.queue_id()));
        Ok(cursor.filter(|_| points_back).map(|cursor| (entry, cursor)))
    }

    /// All zeros if there is no such entry.
    fn entry(&mut self, topic: &str, id: u32, position: u64) -> Result<Entry> {
        const NONE: Entry = Entry::new(0, 0, 0);
        let cursor = self.queues.get_mut(topic).and_then(|cursors| cursors.get_mut(&id));
        let Some(Cursor { bounds, ahead: (first, entries), .. }) = cursor.filter(|it| it.bounds.contains(&position))
        else {
            return Ok(NONE);
        };
        if !(*first..*first + entries.len() as u64).contains(&position) {
            // The next file may be missing.
            let file_end = self.directory.queue(topic, id).file_end(position * QUEUE_ENTRY_SIZE) / QUEUE_ENTRY_SIZE;
            let end = bounds.end.min(position + READ_AHEAD).min(file_end);
            let read = if_exists(QueueFiles::new(&self.directory, topic, id).read(position..end))?;
            *first = position;
            *entries = read.unwrap_or_else(|| vec![NONE; (end - position) as usize]);
        }
        Ok(entries[(position - *first) as usize])
    }

    fn note_problem(&mut self, name: &QueueName, position: u64, entry: Entry) {
        self.problem.get_or_insert_with(|| {
            let reason = match entry.size {
                0 => format!("entry {position} is missing"),
                _ => format!("entry {position} does not match the record at log offset {}", entry.log_offset),
            };
            Problem::at(&self.directory.queue(&name.topic, name.id), position * QUEUE_ENTRY_SIZE, reason)
        });
    }
}
