//! How far behind every group is, for the broker's owner.
//!
//! Sends are served while it is found out. The offsets are read a slice at a time. Then the store, which alone knows the
//! age of a waiting message, is asked about a few queues at a time.

use alloc::collections::{BTreeMap, BinaryHeap};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;
use core::{iter, mem};

use super::Administer;
use crate::Instant;
use crate::broker::catalog::SYSTEM_GROUP_PREFIX;
use crate::broker::common::clock::between;
use crate::broker::common::{Event, GroupLag, ScanPosition};
use crate::broker::work::Pending;
use crate::message::dead_letter;
use crate::message::name::{DEAD_LETTER_PREFIX, TOOLS_GROUP};
use crate::storage::{Error, QueueName, Request};

/// The most queues whose oldest waiting message one survey looks at. It takes those with the greatest lag.
const MAX_QUEUES: usize = 10_000;
const QUEUES_PER_READ: usize = 128;
/// The wait between two slices of the offsets. A turn of the store would not do, as one in memory answers at once.
const SLICE_PAUSE: Duration = Duration::from_millis(1);

/// The survey that is under way, if one is.
#[derive(Default)]
pub(crate) struct LagSurvey {
    stage: Stage,
    groups: BTreeMap<String, GroupLag>,
    /// The queues that the store has yet to be asked about, with the least lag on top.
    behind: BinaryHeap<Reverse<OldestWaiting>>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// The next slice of the offsets is read when it is due.
    Offsets { from: ScanPosition, due: Instant },
    /// The store has been asked about a message of each of these groups.
    StoreTimes { groups: Vec<String> },
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OldestWaiting {
    lag: u64,
    group: String,
    topic: Arc<str>,
    queue_id: u32,
    offset: u64,
}

impl LagSurvey {
    /// Begins a survey, unless one is under way. It ends with [`Event::GroupLags`].
    pub(crate) fn begin(&mut self, parts: &mut Administer<'_>) {
        if let Stage::Idle = self.stage {
            self.read_offsets(parts, &ScanPosition::default());
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        if let Stage::Offsets { due, .. } = self.stage { Some(due) } else { None }
    }

    pub(crate) fn handle_timeout(&mut self, parts: &mut Administer<'_>) {
        if let Stage::Offsets { from, due } = &mut self.stage
            && *due <= parts.env.now.monotonic
        {
            let from = mem::take(from);
            self.read_offsets(parts, &from);
        }
    }

    /// Takes the store times that were asked for. After an error, those ages stay unknown.
    pub(crate) fn handle_store_times(&mut self, parts: &mut Administer<'_>, times: Result<Vec<Option<i64>>, Error>) {
        let Stage::StoreTimes { groups } = &self.stage else { return };
        for (group, store_ms) in groups.iter().zip(times.unwrap_or_default()) {
            if let Some(lag) = self.groups.get_mut(group) {
                let age = store_ms.map(|store_ms| between(store_ms, parts.env.now.unix_ms));
                lag.oldest_waiting = lag.oldest_waiting.max(age);
            }
        }
        self.ask_store(parts);
    }

    fn read_offsets(&mut self, parts: &mut Administer<'_>, from: &ScanPosition) {
        let Administer { catalog, in_flight, log, .. } = parts;
        let next = catalog.offsets.scan(from, |group, topic, queue_id, offset| {
            if group.starts_with(SYSTEM_GROUP_PREFIX) || group == TOOLS_GROUP {
                return;
            }
            let bounds = log.queues().bounds(topic, queue_id);
            let lag = in_flight.lag(group, topic, queue_id, offset, bounds);
            let total = self.group(group);
            total.lag += lag;
            total.in_flight += in_flight.find(group, topic, queue_id).map_or(0, |queue| queue.len() as u64);
            if self.make_room_for(lag) {
                let (group, topic, offset) = (group.into(), topic.into(), offset.max(bounds.min));
                self.behind.push(Reverse(OldestWaiting { lag, group, topic, queue_id, offset }));
            }
        });
        if let Some(from) = next {
            self.stage = Stage::Offsets { from, due: parts.env.now.monotonic + SLICE_PAUSE };
        } else {
            self.count_members_and_failures(parts);
            self.ask_store(parts);
        }
    }

    /// Returns whether a queue with `lag` is among those with the greatest lag so far.
    fn make_room_for(&mut self, lag: u64) -> bool {
        if self.behind.len() == MAX_QUEUES && self.behind.peek().is_some_and(|Reverse(least)| least.lag < lag) {
            self.behind.pop();
        }
        lag > 0 && self.behind.len() < MAX_QUEUES
    }

    fn count_members_and_failures(&mut self, parts: &Administer<'_>) {
        let Administer { catalog, clients, log, schedule, .. } = parts;
        for (group, consumers) in clients.members.consumer_groups() {
            self.group(group).member_count = consumers.members().len();
        }
        for (topic, id, bounds) in log.queues().with_prefix(DEAD_LETTER_PREFIX) {
            let offset = catalog.offsets.get(TOOLS_GROUP, topic, id).unwrap_or(0);
            let waiting = dead_letter::waiting(bounds.min..bounds.max, offset);
            self.group(&topic[DEAD_LETTER_PREFIX.len()..]).dead_letters += waiting.end - waiting.start;
        }
        if let Some(retries) = schedule.waiting_retries() {
            self.groups.values_mut().for_each(|lag| lag.waiting_retries = Some(0));
            for (group, &count) in retries {
                self.group(group).waiting_retries = Some(count);
            }
        }
    }

    fn ask_store(&mut self, parts: &mut Administer<'_>) {
        let next = iter::from_fn(|| self.behind.pop()).take(QUEUES_PER_READ);
        let (groups, requests): (Vec<_>, Vec<_>) = next
            .map(|Reverse(OldestWaiting { group, topic, queue_id, offset, .. })| {
                (group, Request::StoreTime { queue: QueueName::new(topic, queue_id), offset })
            })
            .unzip();
        self.stage = Stage::StoreTimes { groups };
        // A broker that is too busy to read still tells what it knows.
        if requests.is_empty() || parts.log.read_all(requests, Pending::LagSurvey).is_err() {
            parts.env.events.push(Event::GroupLags(mem::take(self).groups.into_values().collect()));
        }
    }

    fn group(&mut self, group: &str) -> &mut GroupLag {
        self.groups.entry(group.into()).or_insert_with(|| GroupLag { group: group.into(), ..GroupLag::default() })
    }
}
