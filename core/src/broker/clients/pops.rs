//! The POPs that have not been answered: those that wait for the store, and those that are held until there is a message.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::ops::{Range, RangeInclusive};
use core::time::Duration;

use bytes::Bytes;

use super::filters::SharedFilter;
use crate::broker::common::{Charge, Refusal, ReplyTo};
use crate::broker::config::BrokerConfig;
use crate::broker::in_flight::{GroupQueue, GroupTopic};
use crate::wire::ResponseCode;
use crate::{ConnectionId, Instant};

/// A POP or a notification request that has passed its checks.
#[derive(Debug)]
pub(crate) struct Pop {
    pub(crate) id: PopId,
    pub(crate) to: ReplyTo,
    pub(crate) of: GroupTopic,
    /// `None` for all of the topic's queues.
    pub(crate) queue_id: Option<u32>,
    pub(crate) is_orderly: bool,
    pub(crate) wait_until: Instant,
    /// The queue that it looks at first.
    pub(crate) next_queue_id: u32,
    /// `None` for a notification request, which takes nothing.
    pub(crate) wanted: Option<Wanted>,
    pub(crate) found: Found,
    /// Of [`Pop::BYTES`].
    pub(crate) _charge: Charge,
}

/// Which messages a POP takes, and for how long.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(crate) filter: SharedFilter,
    pub(crate) max_count: usize,
    pub(crate) invisible_time: Duration,
    /// A hash of an orderly POP's `attemptId`.
    pub(crate) attempt: Option<u64>,
}

/// What a POP has claimed so far.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub(crate) pop_ms: i64,
    /// The offsets of the queue [`Pop::next_queue_id`] that are being read.
    pub(crate) unread: Range<u64>,
    pub(crate) records: Vec<ClaimedRecord>,
    pub(crate) bytes: usize,
    /// For the pages that it holds on to while it reads on.
    pub(crate) charges: Vec<Charge>,
    pub(crate) read_count: u32,
}

#[derive(Debug)]
pub(crate) struct ClaimedRecord {
    pub(crate) queue_id: u32,
    pub(crate) offset: u64,
    pub(crate) bytes: Bytes,
}

/// Sorts by connection, so that a close finds its POPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PopId {
    connection: ConnectionId,
    serial: u64,
}

pub(crate) struct Pops {
    max_held_count: usize,
    max_held_per_queue: usize,
    next_serial: u64,
    /// While it is set, new POPs wait in `reading` with nothing claimed.
    is_paused: bool,
    reading: BTreeMap<PopId, Box<Pop>>,
    held: BTreeMap<PopId, Box<Pop>>,
    held_by_deadline: BTreeSet<(Instant, PopId)>,
    /// By the queue that they ask for.
    held_by_queue: BTreeMap<(GroupTopic, Option<u32>), HeldInOrder>,
}

/// By whether they are orderly, then by serial, so that the oldest of each kind is served first.
type HeldInOrder = BTreeMap<(bool, u64), PopId>;

impl PopId {
    fn all_of(connection: ConnectionId) -> RangeInclusive<Self> {
        Self { connection, serial: 0 }..=Self { connection, serial: u64::MAX }
    }
}

impl Pop {
    /// What a POP takes with the longest names and its entries in [`Pops`].
    pub(crate) const BYTES: usize = 1280;
}

#[expect(clippy::vec_box, reason = "a POP keeps its box from its arrival to its answer")]
impl Pops {
    pub(super) fn new(config: &BrokerConfig) -> Self {
        Self {
            max_held_count: config.max_held_pops as usize,
            max_held_per_queue: config.max_held_pops_per_queue as usize,
            next_serial: 0,
            is_paused: false,
            reading: BTreeMap::new(),
            held: BTreeMap::new(),
            held_by_deadline: BTreeSet::new(),
            held_by_queue: BTreeMap::new(),
        }
    }

    pub(super) fn reconfigure(&mut self, config: &BrokerConfig) {
        self.max_held_count = config.max_held_pops as usize;
        self.max_held_per_queue = config.max_held_pops_per_queue as usize;
    }

    pub(crate) fn new_id(&mut self, connection: ConnectionId) -> PopId {
        self.next_serial += 1;
        PopId { connection, serial: self.next_serial }
    }

    pub(crate) fn held_count(&self) -> usize {
        self.held.len()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.held_by_deadline.first().map(|&(deadline, _)| deadline)
    }

    /// Keeps new POPs waiting until [`resume`](Self::resume). No POP may have been served yet.
    pub(crate) fn pause(&mut self) {
        self.is_paused = true;
    }

    /// Gives a new POP back, unless it must wait.
    pub(crate) fn admit(&mut self, pop: Box<Pop>) -> Option<Box<Pop>> {
        if !self.is_paused {
            return Some(pop);
        }
        self.insert_reading(pop);
        None
    }

    /// Takes out the POPs that have waited, oldest first.
    pub(crate) fn resume(&mut self) -> Vec<Box<Pop>> {
        self.is_paused = false;
        let mut pops: Vec<_> = mem::take(&mut self.reading).into_values().collect();
        pops.sort_unstable_by_key(|pop| pop.id.serial);
        pops
    }

    pub(crate) fn insert_reading(&mut self, pop: Box<Pop>) {
        self.reading.insert(pop.id, pop);
    }

    /// `None` if its connection has closed.
    pub(crate) fn take_reading(&mut self, id: PopId) -> Option<Box<Pop>> {
        self.reading.remove(&id)
    }

    /// Refuses if holding `pop` would pass a limit.
    pub(crate) fn check_room(&self, pop: &Pop) -> Result<(), Refusal> {
        let full = |limit, what| Err(Refusal::new(ResponseCode::POLLING_FULL, format_args!("{limit} POPs {what}")));
        if self.held.len() >= self.max_held_count {
            return full(self.max_held_count, "are held (maxPopPollingSize)");
        }
        let of_queue = self.held_by_queue.get(&(pop.of.clone(), pop.queue_id));
        if of_queue.is_some_and(|held| held.len() >= self.max_held_per_queue) {
            return full(self.max_held_per_queue, "of this group are held for this queue (popPollingSize)");
        }
        Ok(())
    }

    pub(crate) fn hold(&mut self, pop: Box<Pop>) {
        self.held_by_deadline.insert((pop.wait_until, pop.id));
        let of_queue = self.held_by_queue.entry((pop.of.clone(), pop.queue_id)).or_default();
        of_queue.insert((pop.is_orderly, pop.id.serial), pop.id);
        self.held.insert(pop.id, pop);
    }

    /// The groups that have POPs held for `topic`.
    pub(crate) fn waiting_groups(&self, topic: &Arc<str>) -> Vec<GroupTopic> {
        // Every batch of sends comes here.
        if self.held.is_empty() {
            return Vec::new();
        }
        let first = (GroupTopic { topic: topic.clone(), group: Arc::default() }, None);
        let mut groups: Vec<_> =
            self.held_by_queue.range(first..).map(|((of, _), _)| of).take_while(|of| of.topic == *topic).collect();
        groups.dedup();
        groups.into_iter().cloned().collect()
    }

    /// The POP that has waited longest of those that may read `queue`, among the orderly ones or among the others.
    pub(crate) fn oldest_held(&self, queue: &GroupQueue, is_orderly: bool) -> Option<&Pop> {
        let oldest = |queue_id| {
            let held = self.held_by_queue.get(&(queue.of.clone(), queue_id))?;
            held.range((is_orderly, 0)..=(is_orderly, u64::MAX)).next()
        };
        let (_, id) = [Some(queue.id), None].into_iter().filter_map(oldest).min()?;
        self.held.get(id).map(|pop| &**pop)
    }

    pub(crate) fn take_held(&mut self, id: PopId) -> Option<Box<Pop>> {
        let pop = self.held.remove(&id)?;
        self.held_by_deadline.remove(&(pop.wait_until, id));
        let key = (pop.of.clone(), pop.queue_id);
        if let Some(of_queue) = self.held_by_queue.get_mut(&key) {
            of_queue.remove(&(pop.is_orderly, id.serial));
            if of_queue.is_empty() {
                self.held_by_queue.remove(&key);
            }
        }
        Some(pop)
    }

    /// Takes out the held POP that `to` waits for.
    pub(crate) fn take_held_for(&mut self, to: ReplyTo) -> Option<Box<Pop>> {
        let (&id, _) = self.held.range(PopId::all_of(to.connection())).find(|(_, pop)| pop.to == to)?;
        self.take_held(id)
    }

    /// Takes out a held POP whose deadline is `now` or earlier.
    pub(crate) fn take_expired(&mut self, now: Instant) -> Option<Box<Pop>> {
        let &(_, id) = self.held_by_deadline.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.take_held(id)
    }

    pub(crate) fn take_all(&mut self) -> Vec<Box<Pop>> {
        let mut pops = self.resume();
        pops.extend(core::iter::from_fn(|| self.take_expired(Instant::NEVER)));
        pops
    }

    pub(crate) fn take_of_connection(&mut self, connection: ConnectionId) -> Vec<Box<Pop>> {
        let ids = PopId::all_of(connection);
        let ids: Vec<_> = self.reading.range(ids.clone()).chain(self.held.range(ids)).map(|(&id, _)| id).collect();
        ids.into_iter().filter_map(|id| self.take_reading(id).or_else(|| self.take_held(id))).collect()
    }
}
