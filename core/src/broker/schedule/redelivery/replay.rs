//! Reading the journal at the start.
//!
//! What it lists is believed only if it has a whole snapshot, and every record from there to its end. Otherwise each
//! group goes on from its first unfinished message, and gets the finished ones behind that again.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use super::record::{Item, JournalRecord};
use crate::Now;
use crate::broker::catalog::JournalPosition;
use crate::broker::common::Environment;
use crate::broker::common::clock::between;
use crate::broker::in_flight::{GroupQueue, GroupTopic, Message, QueueInFlight};
use crate::broker::schedule::reader::{Blocked, Reader};
use crate::broker::schedule::services::Services;
use crate::broker::work::ReaderId;
use crate::message::Record;
use crate::message::name::POP_JOURNAL_TOPIC;
use crate::storage::{Error, Page, QueueName};

pub(super) struct Replay {
    reader: Reader,
    position: JournalPosition,
    queues: BTreeMap<GroupQueue, Replayed>,
    /// The queue that the last [`Item::Queue`] has named.
    current: Option<GroupQueue>,
    coverage: Coverage,
    last: Option<LastRecord>,
    has_read_failed: bool,
}

#[derive(Default)]
struct Replayed {
    first: u64,
    next: u64,
    messages: BTreeMap<u64, Message>,
    /// Whether it was last written after the offsets were saved.
    is_newer_than_offset: bool,
}

/// What has been read since the last record that is missing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Coverage {
    NoSnapshot,
    PartOfSnapshot,
    Snapshot,
}

#[derive(Clone, Copy)]
struct LastRecord {
    offset: u64,
    serial: u64,
    continues: bool,
}

impl Replay {
    pub(super) fn new(position: JournalPosition) -> Self {
        Self {
            reader: Reader::new(ReaderId::Journal, QueueName::new(POP_JOURNAL_TOPIC, 0), position.start..u64::MAX),
            position,
            queues: BTreeMap::new(),
            current: None,
            coverage: Coverage::NoSnapshot,
            last: None,
            has_read_failed: false,
        }
    }

    /// A failed read is not tried again, since every request waits for the replay.
    pub(super) fn handle_page(&mut self, now: Now, page: Result<Page, Error>) {
        self.has_read_failed |= self.reader.handle_page(now, page).is_err();
    }

    /// Reads on, until there is nothing more to read.
    pub(super) fn read(&mut self, services: &mut Services<'_>) -> Result<(), Blocked> {
        while !self.has_read_failed
            && let Some(head) = self.reader.head(services.env.now, services.log)?
        {
            self.reader.advance();
            self.apply(services.env, &head.record());
        }
        Ok(())
    }

    /// Puts in flight what has been read, and moves the groups' offsets to match.
    pub(super) fn restore(self, services: &mut Services<'_>) {
        let Services { env, catalog, log, in_flight, .. } = services;
        let end = log.queues().bounds(POP_JOURNAL_TOPIC, 0).max;
        let has_last_record = self.last.is_some_and(|last| last.offset + 1 == end && !last.continues);
        let is_whole = self.coverage == Coverage::Snapshot && has_last_record && self.position.end <= end;
        for (name, mut replayed) in self.queues {
            let GroupTopic { group, topic } = &name.of;
            let first = match catalog.offsets.get(group, topic, name.id) {
                _ if replayed.is_newer_than_offset => replayed.first,
                Some(committed) if committed >= replayed.first => committed,
                _ => continue,
            };
            if catalog.topics.get(topic).is_none() || replayed.next > log.queues().bounds(topic, name.id).max {
                continue;
            }
            let queue = match is_whole {
                true => QueueInFlight::new(replayed.next.max(first), replayed.messages.split_off(&first)),
                false => QueueInFlight::new(first, BTreeMap::new()),
            };
            catalog.offsets.set(env.now.unix_ms, group, topic, name.id, queue.first());
            if queue.len() > 0 {
                in_flight.insert(env, catalog, &name, queue);
            }
        }
        // The offsets now hold all that the journal knew of them.
        let start = if in_flight.len() > 0 { self.position.start } else { end };
        catalog.offsets.set_journal(JournalPosition { start, end });
    }

    fn apply(&mut self, env: &Environment, record: &Record<'_>) {
        // One that cannot be parsed counts as missing.
        let Ok(JournalRecord::<Vec<Item>> { serial, items, continues }) = serde_json::from_slice(record.body) else {
            return;
        };
        let offset = record.queue_offset;
        let last = self.last.replace(LastRecord { offset, serial, continues });
        if last.is_none_or(|last| (last.offset + 1, last.serial.wrapping_add(1)) != (offset, serial)) {
            self.coverage = Coverage::NoSnapshot;
            self.current = None;
        }
        // Another machine's clock tells nothing, so its invisible times start again.
        let is_own = record.store_host.ip() == env.store_host.ip();
        let age = if is_own { between(record.born_ms, env.now.unix_ms) } else { Duration::ZERO };

        for item in items {
            let current = self.current.as_ref().and_then(|name| self.queues.get_mut(name));
            match (item, current) {
                (Item::SnapshotBegins, _) if self.coverage != Coverage::Snapshot => {
                    self.coverage = Coverage::PartOfSnapshot;
                    self.queues.values_mut().for_each(Replayed::rewind);
                }
                (Item::SnapshotEnds, _) if self.coverage == Coverage::PartOfSnapshot => {
                    self.coverage = Coverage::Snapshot;
                }
                (Item::Forget(name), _) => _ = self.queues.remove(&name),
                (Item::Queue { name, first, next }, _) => {
                    let queue = self.queues.entry(name.clone()).or_default();
                    queue.clear(0, first);
                    queue.clear(next, u64::MAX);
                    (queue.first, queue.next) = (first, next);
                    queue.is_newer_than_offset = offset >= self.position.end;
                    self.current = Some(name);
                }
                (Item::Clear(from, to), Some(queue)) => queue.clear(from, to),
                (Item::Run(run), Some(queue)) => {
                    let offsets = (run.offset..queue.next).take(run.count.into());
                    queue.messages.extend(offsets.map(|offset| (offset, run.message(env.now.monotonic, age))));
                }
                _ => {}
            }
        }
    }
}

impl Replayed {
    /// Keeps only the first offset. If the snapshot does not list this queue, the group goes on from there.
    fn rewind(&mut self) {
        self.messages.clear();
        self.next = self.first;
    }

    fn clear(&mut self, from: u64, to: u64) {
        while let Some((&offset, _)) = self.messages.range(from..to.max(from)).next() {
            self.messages.remove(&offset);
        }
    }
}
