//! The positions that each queue holds, as the store has reported them, so that most questions need no trip there.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Broker;
use super::delay::TIMER_TOPIC;
use crate::message::name::{HALF_TOPIC, SCHEDULE_TOPIC};
use crate::storage::{Appended, Bounds, QueueName};

pub(super) struct Queues(BTreeMap<Arc<str>, BTreeMap<u32, Bounds>>);

impl Queues {
    pub(super) fn new(recovered: Vec<(QueueName, Bounds)>) -> Self {
        let mut queues = Self(BTreeMap::new());
        for (queue, bounds) in recovered {
            queues.0.entry(queue.topic).or_default().insert(queue.id, bounds);
        }
        queues
    }

    /// `0..0` for a queue that was never written.
    pub(super) fn bounds(&self, topic: &str, id: u32) -> Bounds {
        self.0.get(topic).and_then(|queues| queues.get(&id)).copied().unwrap_or_default()
    }

    /// Every queue that was ever written.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, u32, Bounds)> {
        self.0.iter().flat_map(|(topic, queues)| queues.iter().map(|(&id, &bounds)| (&**topic, id, bounds)))
    }

    pub(super) fn trim(&mut self, starts: Vec<(QueueName, u64)>) {
        for (queue, min) in starts {
            if let Some(bounds) = self.0.get_mut(&queue.topic).and_then(|queues| queues.get_mut(&queue.id)) {
                bounds.min = min;
            }
        }
    }

    /// Returns the ids of the queues that the topic had.
    pub(super) fn remove(&mut self, topic: &str) -> impl Iterator<Item = u32> + use<> {
        self.0.remove(topic).unwrap_or_default().into_keys()
    }

    fn set_end(&mut self, topic: &str, id: u32, max: u64) {
        let queues = match self.0.get_mut(topic) {
            Some(queues) => queues,
            None => self.0.entry(topic.into()).or_default(),
        };
        queues.entry(id).or_default().max = max;
    }
}

impl Broker {
    /// Tells everything that follows a queue that it has new records.
    pub(super) fn queue_grew(&mut self, appended: &Appended) {
        let first = appended.first();
        let Ok(topic) = str::from_utf8(first.topic()) else { return };
        self.queues.set_end(topic, first.queue_id(), appended.queue_end());
        self.wake_pulls(topic, first.queue_id());
        match topic {
            SCHEDULE_TOPIC | TIMER_TOPIC => self.lane_grew(topic, first.queue_id()),
            HALF_TOPIC => self.half_stored(first.as_bytes()),
            _ => {}
        }
    }
}
