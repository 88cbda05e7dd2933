//! The positions that each queue holds, as the store has reported them, so that most questions need no trip there.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::delay::TIMER_TOPIC;
use super::{Broker, FlushMode};
use crate::message::name::{HALF_TOPIC, SCHEDULE_TOPIC};
use crate::storage::{Appended, Bounds, QueueName};

#[derive(Default)]
pub(super) struct Queues {
    by_topic: BTreeMap<Arc<str>, BTreeMap<u32, Extent>>,
    /// Under `SYNC_FLUSH`, the appends that consumers may not see yet: each one's batch, queue and end.
    unsynced: VecDeque<(u64, QueueName, u64)>,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    bounds: Bounds,
    readable_end: u64,
}

impl Queues {
    pub(super) fn new(recovered: Vec<(QueueName, Bounds)>) -> Self {
        let mut queues = Self::default();
        for (queue, bounds) in recovered {
            let extent = Extent { bounds, readable_end: bounds.max };
            queues.by_topic.entry(queue.topic).or_default().insert(queue.id, extent);
        }
        queues
    }

    /// `0..0` for a queue that was never written.
    pub(super) fn bounds(&self, topic: &str, id: u32) -> Bounds {
        self.extent(topic, id).bounds
    }

    /// The part of a queue that consumers may see: under `SYNC_FLUSH`, only what is synced. A power loss gives the
    /// other positions to new messages, which a consumer that had read on would never get.
    pub(super) fn readable(&self, topic: &str, id: u32) -> Bounds {
        let Extent { bounds: Bounds { min, .. }, readable_end } = self.extent(topic, id);
        Bounds { min, max: readable_end.max(min) }
    }

    pub(super) fn unsynced_count(&self) -> usize {
        self.unsynced.len()
    }

    /// The ids of a topic's queues that were ever written, from `first` on.
    pub(super) fn written_ids(&self, topic: &str, first: u32) -> impl Iterator<Item = u32> {
        let queues = self.by_topic.get(topic).into_iter().flat_map(move |queues| queues.range(first..));
        queues.filter(|(_, queue)| queue.bounds.max > 0).map(|(&id, _)| id)
    }

    /// Every queue that was ever written.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, u32, Bounds)> {
        self.by_topic.iter().flat_map(|(topic, queues)| queues.iter().map(|(&id, queue)| (&**topic, id, queue.bounds)))
    }

    pub(super) fn trim(&mut self, starts: Vec<(QueueName, u64)>) {
        for (queue, min) in starts {
            if let Some(extent) = self.extent_mut(&queue) {
                extent.bounds.min = min;
            }
        }
    }

    /// For a slave, whose queues are as its master has made them.
    pub(super) fn set_bounds(&mut self, queue: &QueueName, bounds: Bounds) {
        let extent = Extent { bounds, readable_end: bounds.max };
        self.by_topic.entry(queue.topic.clone()).or_default().insert(queue.id, extent);
    }

    /// Returns the ids of the queues that the topic had.
    pub(super) fn remove(&mut self, topic: &str) -> impl Iterator<Item = u32> + use<> {
        self.unsynced.retain(|(_, queue, _)| *queue.topic != *topic);
        self.by_topic.remove(topic).unwrap_or_default().into_keys()
    }

    fn extent(&self, topic: &str, id: u32) -> Extent {
        self.by_topic.get(topic).and_then(|queues| queues.get(&id)).copied().unwrap_or_default()
    }

    fn extent_mut(&mut self, queue: &QueueName) -> Option<&mut Extent> {
        self.by_topic.get_mut(&queue.topic)?.get_mut(&queue.id)
    }

    /// The new records can be read at once, or when the batch `after_sync_of` is synced.
    fn set_end(&mut self, topic: &str, id: u32, end: u64, after_sync_of: Option<u64>) {
        let queues = match self.by_topic.get_mut(topic) {
            Some(queues) => queues,
            None => self.by_topic.entry(topic.into()).or_default(),
        };
        let extent = queues.entry(id).or_default();
        extent.bounds.max = end;
        match after_sync_of {
            Some(batch) => {
                let shared_name = self.by_topic.get_key_value(topic).map(|(topic, _)| topic.clone());
                self.unsynced.extend(shared_name.map(|topic| (batch, QueueName { topic, id }, end)));
            }
            None => extent.readable_end = end,
        }
    }
}

impl Broker {
    /// Tells everything that follows a queue that it has new records.
    pub(super) fn queue_grew(&mut self, batch: u64, appended: &Appended) {
        let first = appended.first();
        let Ok(topic) = str::from_utf8(first.topic()) else { return };
        let after_sync_of = (self.config.store.flush == FlushMode::Sync).then_some(batch);
        self.queues.set_end(topic, first.queue_id(), appended.queue_end(), after_sync_of);
        if after_sync_of.is_none() {
            self.wake_pulls(topic, first.queue_id());
        }
        match topic {
            SCHEDULE_TOPIC | TIMER_TOPIC => self.lane_grew(topic, first.queue_id()),
            HALF_TOPIC => self.half_stored(first.as_bytes()),
            _ => {}
        }
    }

    /// Lets consumers see the records of the batches up to `through`.
    pub(super) fn queues_synced(&mut self, through: u64) {
        let count = self.queues.unsynced.partition_point(|&(batch, ..)| batch <= through);
        // Newest first, so that a parked pull is woken once, and finds all that is new.
        for index in (0..count).rev() {
            let (_, queue, end) = self.queues.unsynced[index].clone();
            if let Some(extent) = self.queues.extent_mut(&queue).filter(|extent| extent.readable_end < end) {
                extent.readable_end = end;
                self.wake_pulls(&queue.topic, queue.id);
            }
        }
        self.queues.unsynced.drain(..count);
    }
}
