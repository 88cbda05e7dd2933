//! The messages that POP consumers have been given and have not finished.
//!
//! Such a message stays where it is in its queue, and is read from there for each delivery. The group's committed offset
//! is that of the oldest one. So whoever knows only the offset, be it a pull consumer or Apache's broker, repeats messages
//! and skips none.

mod name;
mod queue;
mod token;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::ops::{Range, RangeBounds};
use core::time::Duration;

pub(crate) use name::{GroupQueue, GroupTopic};
pub(crate) use queue::{Claim, Message, QueueInFlight, State};
pub(crate) use token::Token;

use super::catalog::Catalog;
use super::common::{Environment, Refusal};
use super::config::BrokerConfig;
use crate::storage::Bounds;
use crate::wire::ResponseCode;
use crate::wire::commands::GroupConfig;
use crate::{Instant, Now};

/// The most pairs of a group and a queue with messages in flight. Each takes about 1 KB.
const MAX_QUEUES: usize = 100_000;
/// When more invisible times than this end at once, the rest wait a moment, so that requests are served in between.
const MAX_EXPIRIES: usize = 8192;
const EXPIRY_PAUSE: Duration = Duration::from_millis(1);
/// The longest that a change, such as an acknowledgement, waits to be saved with others.
const SAVE_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct InFlight {
    /// A queue whose last message is finished stays until that change has been taken.
    queues: BTreeMap<GroupQueue, Entry>,
    counts: BTreeMap<GroupTopic, usize>,
    total_count: usize,
    /// No invisible time of a queue ends before its alarm.
    alarms: BTreeSet<(Instant, GroupQueue)>,
    expiries_paused_until: Instant,
    unsaved: Unsaved,
    /// The queues in which a held POP may now find something.
    available: BTreeSet<GroupQueue>,
    dead: VecDeque<(GroupQueue, Range<u64>)>,
    /// No forgotten message had a later token.
    forgotten_token: Token,
}

struct Entry {
    queue: QueueInFlight,
    alarm: Option<Instant>,
}

#[derive(Default)]
struct Unsaved {
    queues: BTreeSet<GroupQueue>,
    deadline: Option<Instant>,
    is_for_next_batch: bool,
}

/// What has become of a queue.
pub(crate) enum Change<'a> {
    /// Its messages at these offsets have changed, or its first or next offset.
    Changed(&'a QueueInFlight, Vec<Range<u64>>),
    /// Only the group's committed offset counts from now on.
    Forgotten,
}

/// Looking.
impl InFlight {
    /// How many messages are in flight.
    pub(crate) fn len(&self) -> usize {
        self.total_count
    }

    pub(crate) fn get(&self, name: &GroupQueue) -> Option<&QueueInFlight> {
        self.queues.get(name).map(|entry| &entry.queue)
    }

    /// Like [`get`](Self::get). It allocates nothing on a broker that has no POP consumers.
    pub(crate) fn find(&self, group: &str, topic: &str, queue_id: u32) -> Option<&QueueInFlight> {
        if self.queues.is_empty() { None } else { self.get(&GroupTopic::new(group, topic).queue(queue_id)) }
    }

    pub(crate) fn queues(
        &self,
        names: impl RangeBounds<GroupQueue>,
    ) -> impl Iterator<Item = (&GroupQueue, &QueueInFlight)> {
        self.queues.range(names).map(|(name, entry)| (name, &entry.queue))
    }

    /// The queues of one group and topic, by their ids.
    pub(crate) fn queues_of(&self, of: &GroupTopic) -> impl Iterator<Item = (u32, &QueueInFlight)> {
        self.queues(of.all_queues()).map(|(name, queue)| (name.id, queue))
    }

    /// How many messages a group with the offset `committed` has yet to finish, in a queue that has `bounds`.
    pub(crate) fn lag(&self, group: &str, topic: &str, queue_id: u32, committed: u64, bounds: Bounds) -> u64 {
        let (next, count) =
            self.find(group, topic, queue_id).map_or((committed, 0), |queue| (queue.next(), queue.len()));
        bounds.max.saturating_sub(next.max(bounds.min)) + count as u64
    }

    /// How many more messages of this queue may be put in flight, or the refusal that names the limit.
    pub(crate) fn room(&self, config: &BrokerConfig, name: &GroupQueue) -> Result<usize, Refusal> {
        let full = |limit, what| {
            Err(Refusal::new(ResponseCode::POLLING_FULL, format_args!("{limit} {what}; acknowledge some first")))
        };
        let (group_limit, total_limit) = (config.max_group_in_flight as usize, config.max_in_flight as usize);
        let group_count = self.counts.get(&name.of).copied().unwrap_or(0);
        if group_count >= group_limit {
            return full(group_limit, "messages of this group and topic are in flight (maxGroupInFlightMessages)");
        }
        if self.total_count >= total_limit {
            return full(total_limit, "messages are in flight (maxInFlightMessages)");
        }
        if self.queues.len() >= MAX_QUEUES && !self.queues.contains_key(name) {
            return full(MAX_QUEUES, "queues have messages in flight, counting each once for each group");
        }
        Ok((group_limit - group_count).min(total_limit - self.total_count))
    }

    /// The `popTime` for a POP that is about to claim its first messages from this queue.
    pub(crate) fn next_pop_ms(&self, now_ms: i64, name: &GroupQueue) -> i64 {
        let pop_ms = self.forgotten_token.next_pop_ms(now_ms);
        self.get(name).and_then(QueueInFlight::first_visible).map_or(pop_ms, |first| first.token.next_pop_ms(pop_ms))
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(alarm, _)| self.expiries_paused_until.max(*alarm))
    }
}

/// Changing.
impl InFlight {
    /// Begins to keep the messages of a queue that has none in flight.
    pub(crate) fn insert(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        name: &GroupQueue,
        queue: QueueInFlight,
    ) {
        let empty = QueueInFlight::new(queue.first(), BTreeMap::new());
        self.queues.insert(name.clone(), Entry { queue: empty, alarm: None });
        self.unsaved.insert(env.now, name);
        self.update(env, catalog, name, |empty| *empty = queue);
    }

    /// Changes a queue if it is kept, and does all that follows from that, such as moving the group's offset.
    pub(crate) fn update<R>(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        name: &GroupQueue,
        change: impl FnOnce(&mut QueueInFlight) -> R,
    ) -> Option<R> {
        let Entry { queue, alarm } = self.queues.get_mut(name)?;
        let (old_count, old_first, old_visible_count) = (queue.len(), queue.first(), queue.visible_count());
        let (had_invisible, had_changed) = (queue.has_invisible(), queue.has_changed());
        let result = change(queue);

        if queue.has_changed() && !had_changed {
            self.unsaved.insert(env.now, name);
        }
        // An orderly POP waits until no message is invisible.
        if queue.visible_count() > old_visible_count || had_invisible && !queue.has_invisible() {
            self.available.insert(name.clone());
        }
        if let Some(expiry) = queue.next_expiry().filter(|&expiry| alarm.is_none_or(|alarm| expiry < alarm)) {
            if let Some(old) = alarm.replace(expiry) {
                self.alarms.remove(&(old, name.clone()));
            }
            self.alarms.insert((expiry, name.clone()));
        }
        if queue.first() != old_first {
            let GroupTopic { group, topic } = &name.of;
            catalog.offsets.set(env.now.unix_ms, group, topic, name.id, queue.first());
        }
        let count = queue.len();
        self.add_to_counts(&name.of, count, old_count);
        Some(result)
    }

    /// Ends the invisible times that are over.
    pub(crate) fn expire(&mut self, env: &mut Environment, catalog: &mut Catalog) {
        let now = env.now.monotonic;
        let mut room = MAX_EXPIRIES;
        while self.next_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, name)) = self.alarms.pop_first()
        {
            self.queues.entry(name.clone()).and_modify(|entry| entry.alarm = None);
            let max_retries = max_retries(catalog, &name.of.group);
            let expire = |queue: &mut QueueInFlight| -> Vec<_> {
                core::iter::from_fn(|| queue.expire_one(now, max_retries)).take(room).collect()
            };
            let expired = self.update(env, catalog, &name, expire).unwrap_or_default();
            room -= expired.len();
            for (offset, _) in expired.into_iter().filter(|&(_, state)| state == State::Dead) {
                match self.dead.back_mut() {
                    Some((last, offsets)) if offsets.end == offset && *last == name => offsets.end += 1,
                    _ => self.dead.push_back((name.clone(), offset..offset + 1)),
                }
            }
            if room == 0 {
                self.expiries_paused_until = now + EXPIRY_PAUSE;
            }
        }
    }

    /// Ends the chosen invisible times sooner, for a test that lets time pass.
    pub(crate) fn shorten_invisible_times(
        &mut self,
        env: &mut Environment,
        catalog: &mut Catalog,
        by: Duration,
        is_chosen: impl Fn(&GroupQueue, u64) -> bool,
    ) {
        let now = env.now.monotonic;
        for name in self.queues.keys().cloned().collect::<Vec<_>>() {
            self.update(env, catalog, &name, |queue| {
                queue.shorten_invisible_times(now, by, |offset| is_chosen(&name, offset));
            });
        }
    }

    /// Forgets a queue's messages, because the group's offset there was set from outside.
    pub(crate) fn forget(&mut self, now: Now, name: GroupQueue) {
        let mut newest_ms = self.forgotten_token.next_pop_ms(now.unix_ms);
        if let Some(Entry { queue, alarm }) = self.queues.remove(&name) {
            newest_ms = queue.messages(..).fold(newest_ms, |newest_ms, (_, it)| it.token.next_pop_ms(newest_ms));
            self.add_to_counts(&name.of, 0, queue.len());
            if let Some(alarm) = alarm {
                self.alarms.remove(&(alarm, name.clone()));
            }
            self.unsaved.insert(now, &name);
            // The new offset must not reach the disk before this does.
            self.save_with_next_batch();
        }
        self.forgotten_token = Token::of(newest_ms);
        self.available.insert(name);
    }

    /// Forgets the messages of each group and topic that `is_gone` picks.
    pub(crate) fn forget_where(&mut self, now: Now, is_gone: impl Fn(&str, &str) -> bool) {
        let names: Vec<_> =
            self.queues.keys().filter(|name| is_gone(&name.of.group, &name.of.topic)).cloned().collect();
        names.into_iter().for_each(|name| self.forget(now, name));
    }

    fn add_to_counts(&mut self, of: &GroupTopic, added: usize, removed: usize) {
        self.total_count = self.total_count + added - removed;
        match self.counts.get_mut(of) {
            Some(count) if *count + added == removed => _ = self.counts.remove(of),
            Some(count) => *count = *count + added - removed,
            None if added > 0 => _ = self.counts.insert(of.clone(), added),
            None => {}
        }
    }
}

/// What other parts must act on.
impl InFlight {
    /// The next queue in which a held POP may now find something.
    pub(crate) fn poll_available(&mut self) -> Option<GroupQueue> {
        self.available.pop_first()
    }

    /// The next offsets in a row whose messages have become [`State::Dead`].
    pub(crate) fn poll_dead(&mut self) -> Option<(GroupQueue, Range<u64>)> {
        self.dead.pop_front()
    }

    /// When the oldest change that has not been taken must be saved.
    pub(crate) fn save_deadline(&self) -> Option<Instant> {
        self.unsaved.deadline
    }

    /// Asks that all changes go to the store with its next batch.
    pub(crate) fn save_with_next_batch(&mut self) {
        self.unsaved.is_for_next_batch = true;
    }

    pub(crate) fn must_save_with_next_batch(&self) -> bool {
        self.unsaved.is_for_next_batch
    }

    /// Shows `save` all that has changed since the last call.
    pub(crate) fn take_changes(&mut self, mut save: impl FnMut(&GroupQueue, Change<'_>)) {
        for name in mem::take(&mut self.unsaved).queues {
            let Some(Entry { queue, alarm }) = self.queues.get_mut(&name) else {
                save(&name, Change::Forgotten);
                continue;
            };
            let offsets = queue.take_changes();
            save(&name, Change::Changed(queue, offsets));
            if queue.len() == 0 {
                if let Some(alarm) = *alarm {
                    self.alarms.remove(&(alarm, name.clone()));
                }
                self.queues.remove(&name);
            }
        }
    }
}

impl Unsaved {
    fn insert(&mut self, now: Now, name: &GroupQueue) {
        self.queues.insert(name.clone());
        self.deadline.get_or_insert(now.monotonic + SAVE_DELAY);
    }
}

/// How often a message of `group` may be delivered again.
pub(crate) fn max_retries(catalog: &Catalog, group: &str) -> u32 {
    let limit = catalog.groups.get(group).map_or_else(|| GroupConfig::new(group).max_retries, |it| it.max_retries);
    limit.try_into().unwrap_or(0)
}
