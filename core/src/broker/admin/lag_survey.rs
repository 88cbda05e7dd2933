//! How far behind every group is, for the broker's owner.
//!
//! The age of a waiting message is known only to the store. It is asked about a few queues at a time, so that sends are
//! served in between.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use super::Administer;
use crate::broker::catalog::SYSTEM_GROUP_PREFIX;
use crate::broker::common::clock::between;
use crate::broker::common::{Event, GroupLag};
use crate::broker::work::Pending;
use crate::message::dead_letter;
use crate::message::name::{DEAD_LETTER_PREFIX, TOOLS_GROUP};
use crate::storage::{Error, QueueName, Request};

/// The most queues whose oldest waiting message one survey looks at. It takes those with the greatest lag.
const MAX_QUEUES: usize = 10_000;
const QUEUES_PER_READ: usize = 128;

/// The survey that is under way, if one is.
#[derive(Default)]
pub(crate) struct LagSurvey {
    groups: BTreeMap<String, GroupLag>,
    /// The store has been asked about the last [`QUEUES_PER_READ`] of these.
    unread: Vec<OldestWaiting>,
}

struct OldestWaiting {
    group: String,
    queue: QueueName,
    offset: u64,
}

impl LagSurvey {
    /// Begins a survey, unless one is under way. It ends with [`Event::GroupLags`].
    pub(crate) fn begin(&mut self, parts: &mut Administer<'_>) {
        if !self.unread.is_empty() {
            return;
        }
        let Administer { catalog, clients, in_flight, log, schedule, .. } = parts;
        let is_counted = schedule.waiting_retries().is_some();
        let mut behind = Vec::new();
        for (group, topic, id, offset) in catalog.offsets.iter() {
            if group.starts_with(SYSTEM_GROUP_PREFIX) || group == TOOLS_GROUP {
                continue;
            }
            let bounds = log.queues().bounds(topic, id);
            let lag = in_flight.lag(group, topic, id, offset, bounds);
            let total = self.group(group, is_counted);
            total.lag += lag;
            total.in_flight += in_flight.find(group, topic, id).map_or(0, |queue| queue.len() as u64);
            behind.extend((lag > 0).then_some((lag, group, topic, id, offset.max(bounds.min))));
        }
        for (group, consumers) in clients.members.consumer_groups() {
            self.group(group, is_counted).member_count = consumers.members().len();
        }
        for (group, &count) in schedule.waiting_retries().into_iter().flatten() {
            self.group(group, is_counted).waiting_retries = Some(count);
        }
        for (topic, id, bounds) in log.queues().iter() {
            if let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) {
                let offset = catalog.offsets.get(TOOLS_GROUP, topic, id).unwrap_or(0);
                let waiting = dead_letter::waiting(bounds.min..bounds.max, offset);
                self.group(group, is_counted).dead_letters += waiting.end - waiting.start;
            }
        }

        behind.sort_unstable_by_key(|&(lag, ..)| lag);
        let oldest = |&(_, group, topic, id, offset): &(u64, &str, &str, u32, u64)| OldestWaiting {
            group: group.into(),
            queue: QueueName::new(topic, id),
            offset,
        };
        self.unread = behind[behind.len().saturating_sub(MAX_QUEUES)..].iter().map(oldest).collect();
        self.go_on(parts);
    }

    /// Takes the store times that were asked for. After an error, those ages stay unknown.
    pub(crate) fn handle_store_times(&mut self, parts: &mut Administer<'_>, times: Result<Vec<Option<i64>>, Error>) {
        let read = self.unread.split_off(self.next_read_start());
        for (OldestWaiting { group, .. }, store_ms) in read.iter().zip(times.unwrap_or_default()) {
            if let Some(lag) = self.groups.get_mut(group) {
                let age = store_ms.map(|store_ms| between(store_ms, parts.env.now.unix_ms));
                lag.oldest_waiting = lag.oldest_waiting.max(age);
            }
        }
        self.go_on(parts);
    }

    fn go_on(&mut self, parts: &mut Administer<'_>) {
        let store_time = |it: &OldestWaiting| Request::StoreTime { queue: it.queue.clone(), offset: it.offset };
        let requests: Vec<_> = self.unread[self.next_read_start()..].iter().map(store_time).collect();
        // A broker that is too busy to read still tells what it knows.
        if requests.is_empty() || parts.log.read_all(requests, Pending::LagSurvey).is_err() {
            parts.env.events.push(Event::GroupLags(mem::take(self).groups.into_values().collect()));
        }
    }

    fn next_read_start(&self) -> usize {
        self.unread.len().saturating_sub(QUEUES_PER_READ)
    }

    fn group(&mut self, group: &str, are_retries_counted: bool) -> &mut GroupLag {
        self.groups.entry(group.into()).or_insert_with(|| GroupLag {
            group: group.into(),
            waiting_retries: are_retries_counted.then_some(0),
            ..GroupLag::default()
        })
    }
}
