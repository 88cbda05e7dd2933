//! The queues that are assigned to this consumer.
//!
//! [`Assignments`] is the table of them. Each `Assignment` joins four parts: a `Reader` fills a `Window` of messages,
//! a `Committer` stores the window's position, and a `Lock` keeps other members of an orderly group out.

mod committer;
mod end_probe;
mod lock;
mod pauses;
mod queue;
mod reader;
mod records;
mod results;
mod shared;
mod suggestion;
mod turns;
mod window;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use pauses::Pauses;
use queue::Assignment;
use reader::QueueInfo;
use shared::{Shared, Timer};
pub(super) use turns::BatchLimits;
use turns::Turns;

use super::config::{ConsumerConfig, Position, Sharing};
use super::context::Context;
use super::message::{AssignmentId, Delivered, DeliveryId, Outcome, Pulled};
use super::report::{CommitId, ConsumerError, Event, QueueStatus, RevocationId};
use super::request::{Answer, FailureEnd, ReaderId, SendBack, TopicId};
use super::topics::{Subscribed, Topic};
use crate::message::Queue;
use crate::wire::commands::HeldQueue;
use crate::{Instant, Now};

/// The table of assigned queues. Its methods take queues as brokers name them, with the namespace.
#[derive(Debug, Default)]
pub(super) struct Assignments {
    /// This member's share of each topic for which that has been worked out.
    shares: BTreeMap<TopicId, BTreeSet<Queue>>,
    /// The queues of the shares, and those that are still being given up.
    by_id: BTreeMap<AssignmentId, Assignment>,
    ids: BTreeMap<Queue, AssignmentId>,
    id_count: u64,
    revocation_count: u64,
    turns: Turns,
    pauses: Pauses,
    /// Offsets to start at instead of the group's, by the queue as the application names it.
    resume: BTreeMap<Queue, u64>,
    /// The last status of the queues that closing has removed.
    closed: Vec<QueueStatus>,
    shared: Shared,
}

impl Assignments {
    pub(super) fn new(resume: BTreeMap<Queue, u64>) -> Self {
        Self { resume, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn contains(&self, id: AssignmentId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(super) fn has_share_of(&self, topic: TopicId) -> bool {
        self.shares.contains_key(&topic)
    }

    pub(super) fn has_queue_of(&self, topic: TopicId) -> bool {
        self.by_id.values().any(|queue| queue.info().topic.id == topic)
    }

    /// Whether every queue has found its place, or has tried and failed.
    pub(super) fn have_started(&self) -> bool {
        self.by_id.values().all(Assignment::has_started)
    }

    /// Sorted by queue.
    pub(super) fn status(&self) -> Vec<QueueStatus> {
        let mut status: Vec<_> =
            self.by_id.values().map(Assignment::status).chain(self.closed.iter().cloned()).collect();
        status.sort_by(|a, b| a.queue.cmp(&b.queue));
        status
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = (&Queue, u64)> {
        self.by_id.values().filter_map(|queue| Some((&queue.info().source.on_wire, queue.position()?)))
    }

    pub(super) fn describe(&self, now: Now) -> impl Iterator<Item = (Queue, HeldQueue)> {
        self.by_id.values().map(move |queue| (queue.info().source.on_wire.clone(), queue.describe(now)))
    }

    pub(super) fn held_messages(&self) -> usize {
        self.by_id.values().map(|queue| queue.window().len()).sum()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.by_id.values().map(|queue| queue.window().bytes()).sum()
    }

    /// Gives up the queues of `topic` that are not in `share`, and starts to read those that are new.
    pub(super) fn set_share(&mut self, now: Instant, context: &mut Context, topic: &Topic, share: BTreeSet<Queue>) {
        if self.shared.results.is_closing() {
            return;
        }
        let before = self.shares.insert(topic.id(), share.clone()).unwrap_or_default();
        if share == before {
            return;
        }
        // Without a lock the next member is reading already, and the sooner it has our offset the less it repeats.
        let timeout = if context.config.orderly { Duration::MAX } else { Duration::ZERO };
        let lost = before.difference(&share).filter_map(|queue| self.ids.get(queue).copied()).collect();
        self.revoke(now, context, lost, timeout);
        // A queue that is still being given up is added again when that is done.
        for gained in share.difference(&before) {
            if !self.ids.contains_key(gained) {
                let source = context.source(gained.clone());
                self.add(
                    now,
                    context,
                    QueueInfo { source, topic: topic.subscribed.clone(), is_late: topic.is_late(gained) },
                );
            }
        }
        context.stats.rebalances += 1;
        let queues = share.iter().map(|queue| context.shown(queue)).collect();
        context.report(Event::Rebalanced { topic: topic.subscribed.shown.clone(), queues });
    }

    /// Gives up every queue of `topic`, and forgets their pauses.
    pub(super) fn leave(&mut self, now: Instant, context: &mut Context, topic: &Topic) {
        self.set_share(now, context, topic, BTreeSet::new());
        self.shares.remove(&topic.id());
        self.pauses.forget_topic(&topic.subscribed.name);
    }

    /// Pulls the queues of a topic with its new filter.
    pub(super) fn set_filter(&mut self, now: Instant, context: &mut Context, topic: &Arc<Subscribed>) {
        let of_topic = self.by_id.iter().filter(|(_, queue)| queue.info().topic.id == topic.id);
        for id in of_topic.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.update(now, context, id, |queue, context, _| queue.set_filter(context, topic));
        }
    }

    /// Has the queues of `broker` pull, lock and commit at once.
    pub(super) fn handle_new_master(&mut self, now: Instant, context: &mut Context, broker: &str) {
        let of_broker = self.ids.iter().filter(|(queue, _)| *queue.broker == *broker);
        for id in of_broker.map(|(_, &id)| id).collect::<Vec<_>>() {
            self.update(now, context, id, |queue, context, _| queue.handle_new_master(now, context));
        }
    }

    /// Returns false if the queue is not assigned, or is being given up.
    pub(super) fn seek(&mut self, now: Instant, context: &mut Context, queue: &Queue, position: Position) -> bool {
        let Some(&id) = self.ids.get(queue).filter(|id| self.by_id[id].is_active()) else { return false };
        self.update(now, context, id, |queue, context, _| queue.restart(context, Some(position)));
        true
    }

    /// Stops waiting for the application to flush the queues of a revocation.
    pub(super) fn release(&mut self, now: Instant, context: &mut Context, revocation: RevocationId) {
        self.update_all(now, context, |queue, _| queue.end_flush(revocation));
    }

    /// Moves a queue to the offset that an operator has chosen, if it is assigned.
    pub(super) fn reset(&mut self, now: Instant, context: &mut Context, queue: &Queue, offset: u64) {
        if let Some(&id) = self.ids.get(queue) {
            self.update(now, context, id, |queue, context, _| queue.reset(context, offset));
        }
    }

    pub(super) fn change_pauses(&mut self, change: impl FnOnce(&mut Pauses)) {
        change(&mut self.pauses);
        for (&id, queue) in &mut self.by_id {
            queue.set_paused(self.pauses.covers(&queue.info().source.on_wire));
            self.turns.add(id, queue);
        }
    }

    pub(super) fn may_have_message(&self) -> bool {
        !self.turns.is_empty()
    }

    /// The next message, from each queue in turn.
    pub(super) fn hand_out(&mut self, now: Instant) -> Option<Pulled> {
        self.turns.hand_out(now, &mut self.by_id)
    }

    pub(super) fn batch_due_at(&self, now: Instant, config: &ConsumerConfig, limits: BatchLimits) -> Option<Instant> {
        self.turns.batch_due_at(now, config, &self.by_id, limits)
    }

    pub(super) fn hand_out_batch(&mut self, now: Instant, config: &ConsumerConfig, limits: BatchLimits) -> Vec<Pulled> {
        self.turns.hand_out_batch(now, config, &mut self.by_id, limits)
    }

    /// A message that the application has.
    pub(super) fn delivered(&mut self, delivery: DeliveryId) -> Option<Delivered<'_>> {
        let held = self.by_id.get_mut(&delivery.assignment?)?.delivered(delivery.sequence)?;
        Some(Delivered { record: &held.record, failures: held.failures, since: held.handed_out_at })
    }

    /// Whether settling a message would still move its queue's offset.
    pub(super) fn is_current(&self, now: Instant, id: AssignmentId, sequence: u64) -> bool {
        self.by_id.get(&id).is_some_and(|queue| queue.is_current(now, sequence))
    }

    /// Returns the message if it has failed, and then [`end_failure`](Self::end_failure) must follow.
    pub(super) fn settle(
        &mut self,
        now: Instant,
        context: &mut Context,
        id: AssignmentId,
        sequence: u64,
        outcome: Outcome,
    ) -> Option<SendBack> {
        self.update(now, context, id, |queue, context, shared| queue.settle(now, context, shared, sequence, outcome))?
    }

    /// Whether the message is still held, and was not dropped by a seek or with its queue.
    pub(super) fn holds(&self, back: &SendBack) -> bool {
        self.by_id.get(&back.assignment).is_some_and(|queue| queue.window().contains(back.sequence))
    }

    /// Finishes a message that a broker has stored, or else delivers it again.
    pub(super) fn end_failure(&mut self, now: Instant, context: &mut Context, back: &SendBack, end: FailureEnd) {
        self.update(now, context, back.assignment, |queue, context, shared| {
            queue.end_failure(now, context, shared, back, end);
        });
    }

    /// Commits every queue. [`Event::Committed`] follows when all have ended, and [`end_commit`](Self::end_commit) was
    /// called.
    pub(super) fn commit(&mut self, now: Instant, context: &mut Context) -> CommitId {
        let losses = self.take_losses();
        let id = self.shared.results.start_call(self.by_id.len() + 1, losses);
        self.update_all(now, context, |queue, _| queue.request_commit(Some(id)));
        id
    }

    /// Gives a commit the result of all that it waits for beside the queues.
    pub(super) fn end_commit(&mut self, context: &mut Context, id: CommitId, result: &Result<(), ConsumerError>) {
        self.shared.results.count(context, &[id], result);
    }

    /// Commits every queue, with nobody waiting for the result.
    pub(super) fn auto_commit(&mut self, now: Instant, context: &mut Context) {
        self.update_all(now, context, |queue, _| queue.request_commit(None));
    }

    pub(super) fn handle_read(&mut self, now: Instant, context: &mut Context, reader: ReaderId, answer: &Answer) {
        self.update(now, context, reader.assignment, |queue, context, shared| {
            queue.handle_read(now, context, shared, reader, answer);
        });
    }

    pub(super) fn handle_queue_end(&mut self, now: Instant, context: &mut Context, id: AssignmentId, answer: &Answer) {
        self.update(now, context, id, |queue, _, _| queue.handle_queue_end(answer));
    }

    pub(super) fn handle_commit(
        &mut self,
        now: Instant,
        context: &mut Context,
        id: AssignmentId,
        offset: u64,
        waiters: &[CommitId],
        answer: &Answer,
    ) {
        self.update(now, context, id, |queue, context, shared| {
            queue.handle_commit(context, shared, offset, waiters, answer);
        });
    }

    pub(super) fn handle_lock(
        &mut self,
        now: Instant,
        context: &mut Context,
        id: AssignmentId,
        asked_at: Instant,
        answer: &Answer,
    ) {
        self.update(now, context, id, |queue, context, shared| {
            queue.handle_lock(now, context, shared, asked_at, answer);
        });
    }

    /// A lock that could not be released expires by itself, so the answer does not matter.
    pub(super) fn handle_unlock(&mut self, now: Instant, context: &mut Context, id: AssignmentId) {
        self.remove(now, context, id);
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, context: &mut Context) {
        while let Some(timer) = self.shared.timers.pop_due(now) {
            match timer {
                Timer::Advance(id) => self.update(now, context, id, |_, _, _| {}),
                Timer::Redeliver(id, sequence) => {
                    self.update(now, context, id, |queue, _, _| queue.handle_redelivery_timeout(sequence))
                }
            };
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.shared.timers.next()
    }

    /// Starts to give up every queue, and takes no new one.
    pub(super) fn start_close(&mut self, now: Instant, context: &mut Context) {
        let result = if context.config.auto_commit { self.take_losses() } else { Ok(()) };
        self.shared.results.start_close(result);
        let timeout = context.config.drain_timeout;
        self.revoke(now, context, self.by_id.keys().copied().collect(), timeout);
    }

    /// Drops the queues that are left. Returns an error if some messages will come again.
    pub(super) fn end_close(&mut self, context: &mut Context) -> Result<(), ConsumerError> {
        self.ids.clear();
        for mut queue in mem::take(&mut self.by_id).into_values() {
            queue.announce_loss(context);
            if queue.is_committing() {
                let source = &queue.info().source;
                self.shared.results.fail_close(ConsumerError::Unreachable {
                    task: format!("commit {}", source.shown),
                    broker: source.on_wire.broker.clone(),
                    reason: "no answer in time".into(),
                });
            }
            self.closed.push(queue.status());
        }
        self.shared.results.end_close(context)
    }

    /// Starts to give up queues, each of which waits up to `timeout` for its messages.
    fn revoke(&mut self, now: Instant, context: &mut Context, ids: Vec<AssignmentId>, timeout: Duration) {
        self.revocation_count += 1;
        let revocation = RevocationId(self.revocation_count);
        let announced = ids.iter().map(|id| &self.by_id[id]).filter(|queue| queue.is_active() && queue.is_announced());
        let queues: Vec<_> = announced.map(|queue| queue.info().source.shown.clone()).collect();
        if !queues.is_empty() {
            context.report(Event::Revoking(revocation, queues));
        }
        for id in ids {
            self.update(now, context, id, |queue, context, shared| {
                queue.revoke(now, context, shared, revocation, timeout);
            });
        }
    }

    /// Applies `change` to one queue, and then does all that follows from it. `None` if the queue is gone.
    fn update<T>(
        &mut self,
        now: Instant,
        context: &mut Context,
        id: AssignmentId,
        change: impl FnOnce(&mut Assignment, &mut Context, &mut Shared) -> T,
    ) -> Option<T> {
        let queue_count = self.by_id.len();
        let queue = self.by_id.get_mut(&id)?;
        let result = change(queue, context, &mut self.shared);
        let is_given_up = queue.advance(now, context, &mut self.shared, queue_count);
        if is_given_up {
            self.remove(now, context, id);
        } else {
            self.turns.add(id, queue);
        }
        Some(result)
    }

    fn update_all(&mut self, now: Instant, context: &mut Context, change: impl Fn(&mut Assignment, &mut Shared)) {
        for id in self.by_id.keys().copied().collect::<Vec<_>>() {
            self.update(now, context, id, |queue, _, shared| change(queue, shared));
        }
    }

    fn add(&mut self, now: Instant, context: &mut Context, info: QueueInfo) {
        let config = &context.config;
        let start = config.start.unwrap_or_default();
        let position = match self.resume.remove(&info.source.shown) {
            Some(offset) => Some(Position::Offset(offset)),
            None if config.sharing != Sharing::Broadcasting => None,
            // A queue that was added later may already hold messages that were sent after the start.
            None if start == Position::Last && info.is_late => Some(Position::Time(context.started_ms)),
            None => Some(start),
        };
        self.id_count += 1;
        let id = AssignmentId(self.id_count);
        self.ids.insert(info.source.on_wire.clone(), id);
        let is_paused = self.pauses.covers(&info.source.on_wire);
        self.by_id.insert(id, Assignment::new(now, context, id, info, position));
        self.update(now, context, id, |queue, _, _| queue.set_paused(is_paused));
    }

    fn remove(&mut self, now: Instant, context: &mut Context, id: AssignmentId) {
        let Some(mut queue) = self.by_id.remove(&id) else { return };
        queue.announce_loss(context);
        let QueueInfo { source, topic, .. } = queue.info();
        self.ids.remove(&source.on_wire);
        self.turns.remove(id);
        queue.end_waits(context, &mut self.shared);

        let config = &context.config;
        let is_closing = self.shared.results.is_closing();
        if config.sharing == Sharing::Broadcasting {
            self.resume.extend(queue.position().map(|offset| (source.shown.clone(), offset)));
        } else if is_closing || (config.sharing == Sharing::Clustering && !config.auto_commit) {
            if queue.has_uncommitted() {
                context.report(Event::LeftUncommitted { queue: source.shown.clone() });
            }
        } else {
            // The application has let the queue go itself, or leaves its commits to the consumer.
            self.shared.results.forget_loss(&source.on_wire);
        }
        if is_closing {
            self.closed.push(queue.status());
        } else if self.shares.get(&topic.id).is_some_and(|share| share.contains(&source.on_wire)) {
            self.add(now, context, queue.info().clone());
        }
    }

    fn take_losses(&mut self) -> Result<(), ConsumerError> {
        self.shared.results.take_losses(|queue| self.by_id[self.ids.get(queue)?].position())
    }
}
