//! The positions that each queue holds, as the store has reported them, so that most questions need no trip there.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::ops::Bound::{Included, Unbounded};

use crate::broker::common::ScanPosition;
use crate::storage::{Appended, Bounds, Copied, Cut, QueueName};

#[derive(Default)]
pub(crate) struct Queues {
    by_topic: BTreeMap<Arc<str>, BTreeMap<u32, Queue>>,
    /// The appends that consumers may not see yet, oldest first.
    hidden: VecDeque<Hidden>,
    /// The id of the newest batch that is on disk.
    synced_through: u64,
    /// Any broker that can be elected has the log up to here. Without a controller, it is past any log.
    confirm_offset: u64,
    /// Where the log ended at the start. It is not known which queues reach how far into that part.
    recovered_end: u64,
    log_end: u64,
    /// The queues whose readers have yet to be told of a change.
    changed: VecDeque<QueueName>,
    /// Where the newest record lies, or at the start where the log ended.
    newest_log_offset: u64,
}

struct Queue {
    name: QueueName,
    bounds: Bounds,
    readable_end: u64,
    /// Its first record lies here or later. It is 0 for a queue of an earlier run.
    first_log_offset: u64,
    /// Whether it is in `changed`, so that a batch of appends wakes its readers once.
    is_listed: bool,
}

/// An append that waits for its sync under `SYNC_FLUSH`, and for the slaves in controller mode.
struct Hidden {
    /// 0 if it needs no sync.
    batch: u64,
    log_end: u64,
    queue: QueueName,
    end: u64,
}

impl Queues {
    pub(super) fn new(recovered: Vec<(QueueName, Bounds)>, log_end: u64, needs_confirmation: bool) -> Self {
        let mut queues = Self::default();
        for (name, bounds) in recovered {
            queues.insert(name, bounds);
        }
        let confirm_offset = if needs_confirmation { 0 } else { u64::MAX };
        Self { newest_log_offset: log_end, recovered_end: log_end, log_end, confirm_offset, ..queues }
    }

    pub(crate) fn log_end(&self) -> u64 {
        self.log_end
    }

    pub(crate) fn confirm_offset(&self) -> u64 {
        self.confirm_offset
    }

    /// Whether all that is [`readable`](Self::readable) is known to be confirmed, which after a start it is not.
    pub(crate) fn is_readable_part_confirmed(&self) -> bool {
        self.confirm_offset >= self.recovered_end
    }

    /// `0..0` for a queue that was never written.
    pub(crate) fn bounds(&self, topic: &str, id: u32) -> Bounds {
        self.get(topic, id).map(|queue| queue.bounds).unwrap_or_default()
    }

    /// The part of a queue that consumers may see: under `SYNC_FLUSH`, only what is synced, and in controller mode
    /// only what is confirmed. A power loss or a failover gives the other positions to new messages, which a consumer
    /// that had read on would never get.
    pub(crate) fn readable(&self, topic: &str, id: u32) -> Bounds {
        let Some(&Queue { bounds: Bounds { min, .. }, readable_end, .. }) = self.get(topic, id) else {
            return Bounds::default();
        };
        Bounds { min, max: readable_end.max(min) }
    }

    /// The furthest offset at which a consumer may be put. Past it, a failover could give the offsets to new messages.
    pub(crate) fn safe_end(&self, topic: &str, id: u32) -> u64 {
        if self.confirm_offset == u64::MAX { u64::MAX } else { self.readable(topic, id).max }
    }

    /// Whether a queue still has its first record, and that is known to lie in the log's newest `bytes`.
    pub(crate) fn begins_within(&self, topic: &str, id: u32, bytes: u64) -> bool {
        self.get(topic, id)
            .is_none_or(|queue| queue.bounds.min == 0 && queue.first_log_offset + bytes >= self.newest_log_offset)
    }

    /// How many appends consumers may not see yet.
    pub(crate) fn hidden_count(&self) -> usize {
        self.hidden.len()
    }

    /// The id and positions of each queue of `topic` that was ever written.
    pub(crate) fn of_topic(&self, topic: &str) -> impl Iterator<Item = (u32, Bounds)> + use<'_> {
        self.by_topic.get(topic).into_iter().flatten().map(|(&id, queue)| (id, queue.bounds))
    }

    /// The topics that have such a queue.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        self.by_topic.keys().map(|topic| &**topic)
    }

    /// Every queue that was ever written.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u32, Bounds)> {
        let queues = self.by_topic.values().flat_map(BTreeMap::values);
        queues.map(|queue| (&*queue.name.topic, queue.name.id, queue.bounds))
    }

    /// Shows `visit` one slice of [`iter`](Self::iter), and returns where the next one starts.
    pub(crate) fn scan(&self, from: &ScanPosition, mut visit: impl FnMut(&str, u32, Bounds)) -> Option<ScanPosition> {
        let topics = self.by_topic.range::<str, _>((Included(from.name()), Unbounded));
        let queues = topics.flat_map(|(topic, queues)| queues.range(from.first_queue_id(topic)..));
        let entries = queues.map(|(&id, queue)| (&*queue.name.topic, id, queue.bounds));
        ScanPosition::after_slice(entries, |(topic, id, bounds)| visit(topic, id, bounds))
    }

    /// The queues of every topic that begins with `prefix`.
    pub(crate) fn with_prefix(&self, prefix: &str) -> impl Iterator<Item = (&str, u32, Bounds)> {
        let topics = self.by_topic.range::<str, _>((Included(prefix), Unbounded));
        let queues = topics.take_while(move |(topic, _)| topic.starts_with(prefix)).flat_map(|(_, queues)| queues);
        queues.map(|(&id, queue)| (&*queue.name.topic, id, queue.bounds))
    }

    /// The new records can be read once they are confirmed, and the batch `sync` is synced.
    pub(super) fn handle_appended(&mut self, appended: &Appended, sync: Option<u64>) {
        let Some(last) = appended.records().last() else { return };
        let Ok(topic) = str::from_utf8(last.topic()) else { return };
        let id = last.queue_id();
        let Some(queue) = self.by_topic.get_mut(topic).and_then(|queues| queues.get_mut(&id)) else {
            self.insert(QueueName::new(topic, id), Bounds::default());
            return self.handle_appended(appended, sync);
        };
        let end = last.queue_offset() + 1;
        queue.bounds.max = end;
        self.newest_log_offset = last.log_offset();
        self.log_end = last.log_offset() + last.size() as u64;
        if sync.is_none() && self.log_end <= self.confirm_offset {
            queue.make_readable(end, &mut self.changed);
        } else {
            let (batch, queue) = (sync.unwrap_or(0), queue.name.clone());
            self.hidden.push_back(Hidden { batch, log_end: self.log_end, queue, end });
        }
    }

    /// Notes that the batches up to `through` are on disk.
    pub(super) fn handle_synced(&mut self, through: u64) {
        self.synced_through = through;
        self.reveal();
    }

    pub(super) fn confirm(&mut self, offset: u64) {
        self.confirm_offset = offset;
        self.reveal();
    }

    /// For a slave, whose queues are as its master has made them.
    pub(super) fn handle_copied(&mut self, copied: &Copied) {
        for (name, bounds) in &copied.queues {
            self.set_bounds(name, *bounds);
            self.hidden.push_back(Hidden { batch: 0, log_end: copied.log_end, queue: name.clone(), end: bounds.max });
        }
        (self.log_end, self.newest_log_offset) = (copied.log_end, copied.log_end);
        self.reveal();
    }

    pub(super) fn handle_cut(&mut self, cut: &Cut) {
        let left: BTreeSet<_> = cut.queues.iter().map(|(name, _)| name).collect();
        self.by_topic.retain(|_, queues| {
            queues.retain(|_, queue| left.contains(&queue.name));
            !queues.is_empty()
        });
        for (name, bounds) in &cut.queues {
            self.set_bounds(name, *bounds);
        }
        // What is left of those appends must not reveal the records that take the others' places.
        for append in &mut self.hidden {
            let queue = self.by_topic.get(&append.queue.topic).and_then(|queues| queues.get(&append.queue.id));
            append.end = append.end.min(queue.map_or(0, |queue| queue.bounds.max));
            append.log_end = append.log_end.min(cut.log_end);
        }
        self.confirm_offset = self.confirm_offset.min(cut.log_end);
        self.recovered_end = self.recovered_end.min(cut.log_end);
        (self.log_end, self.newest_log_offset) = (cut.log_end, cut.log_end);
        self.reveal();
    }

    pub(super) fn trim(&mut self, starts: Vec<(QueueName, u64)>) {
        for (name, min) in starts {
            if let Some(queue) = self.get_mut(&name) {
                queue.bounds.min = min;
            }
        }
    }

    pub(super) fn remove_topic(&mut self, topic: &str) {
        self.hidden.retain(|append| *append.queue.topic != *topic);
        let queues = self.by_topic.remove(topic).unwrap_or_default();
        self.changed.extend(queues.into_values().map(|queue| queue.name));
    }

    pub(super) fn poll_changed(&mut self) -> Option<QueueName> {
        let name = self.changed.pop_front()?;
        if let Some(queue) = self.get_mut(&name) {
            queue.is_listed = false;
        }
        Some(name)
    }

    /// Lets consumers see the appends that need wait no longer.
    fn reveal(&mut self) {
        let is_safe = |append: &Hidden| append.batch <= self.synced_through && append.log_end <= self.confirm_offset;
        let count = self.hidden.iter().take_while(|append| is_safe(append)).count();
        for Hidden { queue: name, end, .. } in self.hidden.drain(..count) {
            if let Some(queue) = self.by_topic.get_mut(&name.topic).and_then(|queues| queues.get_mut(&name.id)) {
                queue.make_readable(end.min(queue.bounds.max), &mut self.changed);
            }
        }
    }

    /// Takes a queue's bounds from the store, and lets consumers see no more of it than before.
    fn set_bounds(&mut self, name: &QueueName, bounds: Bounds) {
        if self.get_mut(name).is_none() {
            self.insert(name.clone(), Bounds::default());
        }
        if let Some(queue) = self.get_mut(name) {
            (queue.bounds, queue.readable_end) = (bounds, queue.readable_end.min(bounds.max));
        }
    }

    fn insert(&mut self, name: QueueName, bounds: Bounds) {
        let queues = self.by_topic.entry(name.topic.clone()).or_default();
        let first_log_offset = self.newest_log_offset;
        queues.insert(name.id, Queue { name, bounds, readable_end: bounds.max, first_log_offset, is_listed: false });
    }

    fn get(&self, topic: &str, id: u32) -> Option<&Queue> {
        self.by_topic.get(topic)?.get(&id)
    }

    fn get_mut(&mut self, name: &QueueName) -> Option<&mut Queue> {
        self.by_topic.get_mut(&name.topic)?.get_mut(&name.id)
    }
}

impl Queue {
    fn make_readable(&mut self, end: u64, changed: &mut VecDeque<QueueName>) {
        self.readable_end = end;
        if !mem::replace(&mut self.is_listed, true) {
            changed.push_back(self.name.clone());
        }
    }
}
