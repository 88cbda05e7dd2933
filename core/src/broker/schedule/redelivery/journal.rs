//! Writing the journal: the system queue that tells which messages are in flight.
//!
//! Changes are written as they happen, many to a record. From time to time a snapshot lists all that is in flight, a part
//! with each write. `consumerOffset.json` says where the last snapshot begins, so a start reads nothing older.

use alloc::vec::Vec;
use core::ops::Bound;
use core::time::Duration;

use super::record::{Item, JournalRecord, push_runs};
use crate::Instant;
use crate::broker::catalog::{Document, JournalPosition};
use crate::broker::in_flight::{Change, GroupQueue, InFlight};
use crate::broker::schedule::services::Services;
use crate::broker::work::{Pending, Task};
use crate::message::name::POP_JOURNAL_TOPIC;
use crate::storage::Error;

/// A snapshot is made once the changes since the last take this much, and [`BYTES_PER_MESSAGE`] for each in flight.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 256 << 10;
const BYTES_PER_MESSAGE: usize = 32;
/// It is made this often in any case, since old log files are deleted.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(600);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How many messages one part of a snapshot lists.
const SNAPSHOT_PART: usize = 4096;
/// No item is longer than this.
const MAX_ITEM_BYTES: usize = 512;
const MAX_RECORD_ITEMS: usize = 512;

pub(super) struct Journal {
    next_serial: u64,
    unwritten_count: u64,
    bytes_since_snapshot: usize,
    snapshot: Snapshot,
}

/// `start` is the journal's offset at which a snapshot begins.
enum Snapshot {
    Due(Instant),
    /// `next` is the first message that it has not listed, or `None` before its first part.
    Listing {
        start: u64,
        next: Option<(GroupQueue, u64)>,
    },
    /// Its last record is being written.
    Ending {
        start: u64,
    },
}

impl Journal {
    pub(super) fn new() -> Self {
        Self { next_serial: 0, unwritten_count: 0, bytes_since_snapshot: 0, snapshot: Snapshot::Due(Instant::START) }
    }

    pub(super) fn next_deadline(&self, in_flight: &InFlight) -> Option<Instant> {
        match self.snapshot {
            Snapshot::Due(due) if in_flight.len() > 0 => Some(in_flight.save_deadline().map_or(due, |it| it.min(due))),
            _ => in_flight.save_deadline(),
        }
    }

    /// Whether there is something to write now.
    pub(super) fn is_due(&self, now: Instant, in_flight: &InFlight) -> bool {
        in_flight.must_save_with_next_batch()
            || self.next_deadline(in_flight).is_some_and(|deadline| deadline <= now)
            || self.unwritten_count == 0 && matches!(self.snapshot, Snapshot::Listing { .. })
    }

    /// Appends all changes, and the next part of a snapshot if one is due.
    pub(super) fn write(&mut self, services: &mut Services<'_>) {
        let now = services.env.now.monotonic;
        let mut items = Vec::new();
        let max_bytes = MIN_BYTES_BETWEEN_SNAPSHOTS + BYTES_PER_MESSAGE * services.in_flight.len();
        if matches!(self.snapshot, Snapshot::Due(due) if due <= now || self.bytes_since_snapshot > max_bytes) {
            self.snapshot = Snapshot::Listing { start: self.end(services), next: None };
            items.push(Item::SnapshotBegins);
        }
        services.in_flight.take_changes(|name, change| match change {
            Change::Forgotten => items.push(Item::Forget(name.clone())),
            Change::Changed(queue, changed) => {
                items.push(Item::queue(name, queue));
                for offsets in changed {
                    items.push(Item::Clear(offsets.start, offsets.end));
                    push_runs(&mut items, now, queue.messages(offsets));
                }
            }
        });
        let mut snapshot_start = None;
        if let Snapshot::Listing { start, next } = &mut self.snapshot {
            *next = list_part(&mut items, now, services.in_flight, next.take());
            if next.is_none() {
                items.push(Item::SnapshotEnds);
                snapshot_start = Some(*start);
                self.snapshot = Snapshot::Ending { start: *start };
            }
        }
        self.append(services, &items, snapshot_start);
    }

    /// Takes the end of a record's write. `snapshot_start` is set if that record ends a snapshot.
    pub(super) fn handle_written(
        &mut self,
        services: &mut Services<'_>,
        snapshot_start: Option<u64>,
        result: Result<(), Error>,
    ) {
        self.unwritten_count -= 1;
        let now = services.env.now.monotonic;
        let Some(position) = services.catalog.offsets.journal() else { return };
        let (next_snapshot, start) = match (&self.snapshot, &result) {
            // Until a new snapshot is written, the journal may say what is no longer true, so no start may read it.
            (&Snapshot::Due(due), Err(_)) => (due.min(now + RETRY_DELAY), written_end(services)),
            (_, Err(_)) => (now + RETRY_DELAY, written_end(services)),
            (&Snapshot::Ending { start }, Ok(())) if snapshot_start == Some(start) => (now + SNAPSHOT_INTERVAL, start),
            _ => return,
        };
        self.snapshot = Snapshot::Due(next_snapshot);
        self.bytes_since_snapshot = 0;
        let end = if result.is_ok() { position.end } else { self.end(services) };
        services.catalog.offsets.set_journal(JournalPosition { start, end });
        if result.is_err() && start != position.start {
            services.catalog.save_now(Document::Offsets);
        }
    }

    fn append(&mut self, services: &mut Services<'_>, items: &[Item], snapshot_start: Option<u64>) {
        // A record must fit in a log file, which may be very small.
        let fitting_count = services.env.config.store.log_file_size as usize / 2 / MAX_ITEM_BYTES;
        let mut chunks = items.chunks(fitting_count.min(MAX_RECORD_ITEMS));
        while let Some(items) = chunks.next() {
            let continues = chunks.len() > 0;
            let body = JournalRecord { serial: self.next_serial, items, continues };
            let body = serde_json::to_vec(&body).expect("no item has a map");
            let record = services.env.new_record(POP_JOURNAL_TOPIC, 0, &body);
            let then = Pending::Scheduled(Task::Journal { snapshot_start: snapshot_start.filter(|_| !continues) });
            if services.log.append_until_written(|out| record.encode(out), then).is_ok() {
                self.unwritten_count += 1;
            }
            self.next_serial += 1;
            self.bytes_since_snapshot += record.encoded_len();
        }
        if let Some(position) = services.catalog.offsets.journal() {
            let end = self.end(services);
            services.catalog.offsets.set_journal(JournalPosition { end, ..position });
        }
    }

    /// The offset that the next record will get. It is too high while the results of a batch are being taken.
    fn end(&self, services: &Services<'_>) -> u64 {
        written_end(services) + self.unwritten_count
    }
}

fn written_end(services: &Services<'_>) -> u64 {
    services.log.queues().bounds(POP_JOURNAL_TOPIC, 0).max
}

/// Lists messages in flight, beginning with `from`, and returns the first that it has left for the next part.
fn list_part(
    items: &mut Vec<Item>,
    now: Instant,
    in_flight: &InFlight,
    from: Option<(GroupQueue, u64)>,
) -> Option<(GroupQueue, u64)> {
    let first_name = from.as_ref().map_or(Bound::Unbounded, |(name, _)| Bound::Included(name));
    let mut room = SNAPSHOT_PART;
    for (name, queue) in in_flight.queues((first_name, Bound::Unbounded)) {
        let first_offset = from.as_ref().filter(|(first, _)| first == name).map_or(0, |&(_, offset)| offset);
        let mut messages = queue.messages(first_offset..);
        items.push(Item::queue(name, queue));
        push_runs(items, now, messages.by_ref().take(room).inspect(|_| room -= 1));
        if let Some((offset, _)) = messages.next() {
            return Some((name.clone(), offset));
        }
    }
    None
}
