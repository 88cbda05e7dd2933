//! The pulls that wait at the end of a queue for a message.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::filters::SharedFilter;
use crate::broker::common::{Charge, Refusal, ReplyTo};
use crate::storage::QueueName;
use crate::{ConnectionId, Instant};

/// A pull that has passed its checks.
#[derive(Debug)]
pub(crate) struct Pull {
    pub(crate) to: ReplyTo,
    /// `None` if the broker has no room to count for the group.
    pub(crate) counted_group: Option<Arc<str>>,
    pub(crate) queue: QueueName,
    /// `None` if the consumer asked for a negative one.
    pub(crate) offset: Option<u64>,
    pub(crate) filter: SharedFilter,
    pub(crate) max_count: usize,
    pub(crate) max_bytes: usize,
    pub(crate) wait_until: Instant,
    /// When the store was last asked for it.
    pub(crate) read_at: Instant,
    pub(crate) stage: Stage,
    /// Of [`Pull::BYTES`].
    pub(crate) _charge: Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    New,
    Held,
    /// While it was held, messages came that it does not want.
    Skipping,
}

pub(crate) struct HeldPulls {
    max_count: usize,
    pulls: BTreeMap<Key, Box<Pull>>,
    by_queue: BTreeSet<(QueueName, Key)>,
    by_connection: BTreeSet<(ConnectionId, Key)>,
    next_serial: u64,
}

/// Orders pulls by their deadlines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    deadline: Instant,
    serial: u64,
}

impl Pull {
    /// What a pull takes with the longest topic and its entries in [`HeldPulls`].
    pub(crate) const BYTES: usize = 672;
}

#[expect(clippy::vec_box, reason = "a pull keeps its box from its arrival to its answer")]
impl HeldPulls {
    pub(super) fn new(max_count: usize) -> Self {
        Self {
            max_count,
            pulls: BTreeMap::new(),
            by_queue: BTreeSet::new(),
            by_connection: BTreeSet::new(),
            next_serial: 0,
        }
    }

    pub(super) fn set_max_count(&mut self, max_count: usize) {
        self.max_count = max_count;
    }

    pub(crate) fn len(&self) -> usize {
        self.pulls.len()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.pulls.first_key_value().map(|(key, _)| key.deadline)
    }

    pub(crate) fn insert(&mut self, pull: Box<Pull>) -> Result<(), Refusal> {
        if self.len() >= self.max_count {
            return Err(Refusal::busy(format_args!("{} pulls (maxParkedPulls) are held", self.max_count)));
        }
        let key = Key { deadline: pull.wait_until, serial: self.next_serial };
        self.next_serial += 1;
        self.by_queue.insert((pull.queue.clone(), key));
        self.by_connection.insert((pull.to.connection(), key));
        self.pulls.insert(key, pull);
        Ok(())
    }

    /// Takes out a pull whose deadline is `now` or earlier.
    pub(crate) fn pop_expired(&mut self, now: Instant) -> Option<Box<Pull>> {
        let key = *self.pulls.keys().next().filter(|key| key.deadline <= now)?;
        self.remove(key)
    }

    pub(crate) fn take_of_queue(&mut self, queue: &QueueName) -> Vec<Box<Pull>> {
        // Every batch of sends comes here.
        if self.pulls.is_empty() {
            return Vec::new();
        }
        let keys = keys_of(&self.by_queue, queue);
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    pub(crate) fn take_of_connection(&mut self, connection: ConnectionId) -> Vec<Box<Pull>> {
        let keys = keys_of(&self.by_connection, &connection);
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    fn remove(&mut self, key: Key) -> Option<Box<Pull>> {
        let pull = self.pulls.remove(&key)?;
        self.by_queue.remove(&(pull.queue.clone(), key));
        self.by_connection.remove(&(pull.to.connection(), key));
        Some(pull)
    }
}

/// The keys that `index` has for `owner`, found without a look at any other's.
fn keys_of<T: Ord + Clone>(index: &BTreeSet<(T, Key)>, owner: &T) -> Vec<Key> {
    let first = Key { deadline: Instant::START, serial: 0 };
    let last = Key { deadline: Instant::START + Duration::MAX, serial: u64::MAX };
    index.range((owner.clone(), first)..=(owner.clone(), last)).map(|&(_, key)| key).collect()
}

#[cfg(test)]
mod tests {
    use super::super::filters::Filters;
    use super::*;
    use crate::broker::common::{Budget, Priority};

    /// Each connection from 1 to 3 holds a pull on the queues 0 and 1, whose deadline is its number in seconds.
    fn held(budget: &Budget) -> HeldPulls {
        let mut held = HeldPulls::new(6);
        for (connection, queue_id) in [(1, 0), (2, 0), (3, 0), (1, 1), (2, 1), (3, 1)] {
            let pull = Pull {
                to: ReplyTo::on(connection),
                queue: QueueName::new("T", queue_id),
                counted_group: None,
                read_at: Instant::START,
                offset: Some(0),
                filter: Filters::new(budget.clone()).get("", "").unwrap(),
                max_count: 1,
                max_bytes: 1,
                wait_until: Instant::START + Duration::from_secs(connection),
                stage: Stage::Held,
                _charge: budget.charge(Priority::Low, Pull::BYTES).unwrap(),
            };
            held.insert(pull.into()).unwrap();
        }
        held
    }

    fn names(pulls: impl IntoIterator<Item = Box<Pull>>) -> Vec<(u64, u32)> {
        pulls.into_iter().map(|pull| (pull.to.connection().0, pull.queue.id)).collect()
    }

    #[test]
    fn a_pull_is_found_by_connection_queue_or_deadline_and_then_by_none() {
        let budget = Budget::of(1 << 20);
        let mut held = held(&budget);
        assert_eq!(names(held.take_of_connection(ConnectionId(2))), [(2, 0), (2, 1)]);
        assert_eq!(names(held.take_of_queue(&QueueName::new("T", 0))), [(1, 0), (3, 0)]);
        let now = Instant::START + Duration::from_secs(2);
        assert_eq!(names(core::iter::from_fn(|| held.pop_expired(now))), [(1, 1)]);
        assert_eq!(names(held.take_of_connection(ConnectionId(3))), [(3, 1)]);
        assert!(held.by_queue.is_empty() && held.by_connection.is_empty() && budget.charged_bytes() == 0);
    }
}
