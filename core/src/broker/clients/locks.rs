//! Queue locks, by which an orderly consumer keeps the rest of its group off a queue.
//!
//! They live in memory and outlast their connection: the holder may still be consuming.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::Arc;
use core::time::Duration;

use crate::Instant;
use crate::broker::common::{Budget, Charge, Priority};
use crate::storage::QueueName;

/// How long a lock lasts from its last renewal. Clients trust it for half as long.
const LEASE: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 1_000_000;
/// What a lock takes beside its names.
const LOCK_BYTES: usize = 192;

pub(crate) struct Locks {
    budget: Budget,
    /// By group and queue.
    locks: BTreeMap<(Arc<str>, QueueName), Lock>,
}

struct Lock {
    /// A client id.
    holder: Arc<str>,
    expiry: Instant,
    _charge: Charge,
}

impl Locks {
    pub(super) fn new(budget: Budget) -> Self {
        Self { budget, locks: BTreeMap::new() }
    }

    /// Takes or renews a lock, and returns whether `client` holds it now.
    pub(crate) fn take(&mut self, now: Instant, group: &Arc<str>, queue: QueueName, client: &Arc<str>) -> bool {
        let is_full = self.locks.len() >= MAX_LOCKS;
        let bytes = LOCK_BYTES + group.len() + queue.topic.len() + client.len();
        let mut entry = self.locks.entry((group.clone(), queue));
        match &mut entry {
            Entry::Occupied(lock) if lock.get().holder == *client => {
                lock.get_mut().expiry = now + LEASE;
                return true;
            }
            Entry::Occupied(lock) if lock.get().expiry > now => return false,
            Entry::Vacant(_) if is_full => return false,
            _ => {}
        }
        let Ok(charge) = self.budget.charge(Priority::Low, bytes) else { return false };
        let lock = Lock { holder: client.clone(), expiry: now + LEASE, _charge: charge };
        match entry {
            Entry::Occupied(mut expired) => _ = expired.insert(lock),
            Entry::Vacant(free) => _ = free.insert(lock),
        }
        true
    }

    pub(crate) fn release(&mut self, group: &Arc<str>, queue: QueueName, client: &str) {
        if let Entry::Occupied(lock) = self.locks.entry((group.clone(), queue))
            && *lock.get().holder == *client
        {
            lock.remove();
        }
    }

    /// Drops the locks of each group and topic that `is_gone` picks.
    pub(crate) fn remove(&mut self, is_gone: impl Fn(&str, &str) -> bool) {
        self.locks.retain(|(group, queue), _| !is_gone(group, &queue.topic));
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.locks.retain(|_, lock| lock.expiry > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(locks: &mut Locks, seconds: u64, queue_id: u32, client: &str) -> bool {
        let now = Instant::START + Duration::from_secs(seconds);
        locks.take(now, &"g".into(), QueueName::new("T", queue_id), &client.into())
    }

    #[test]
    fn a_lock_passes_on_a_minute_after_its_last_renewal() {
        let mut locks = Locks::new(Budget::of(1 << 20));
        let attempts = [(0, "a"), (30, "a"), (89, "b"), (90, "b"), (91, "a")];
        assert_eq!(
            attempts.map(|(seconds, client)| take(&mut locks, seconds, 0, client)),
            [true, true, false, true, false]
        );
    }

    #[test]
    fn with_the_budget_used_up_a_lock_is_renewed_but_no_new_one_is_given() {
        let mut locks = Locks::new(Budget::of(6 * (LOCK_BYTES + 3)));
        assert_eq!([0, 1, 0].map(|queue_id| take(&mut locks, 0, queue_id, "a")), [true, false, true]);
    }
}
