//! Consuming message by message, for [`Sharing::Pop`](super::Sharing::Pop).
//!
//! A `Poller` for each topic and broker gets as many messages as `Demand` asks for. `HeldMessages` keeps them invisible
//! to the group until they are settled, and then tells their broker.

mod acks;
mod demand;
mod held;
mod poller;
mod response;
mod waits;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter;
use core::ops::Bound;
use core::time::Duration;

use demand::Demand;
use held::{Held, HeldMessages, Origin, State};
use poller::Poller;
use response::Popped;

use super::assignment::BatchLimits;
use super::config::{ConsumerConfig, MAX_INVISIBLE_TIME};
use super::context::Context;
use super::message::{AssignmentId, Delivered, DeliveryId, Outcome, Pulled, retries};
use super::report::{CommitId, ConsumerError};
use super::request::{Answer, FailureEnd, PopCall, SendBack, TopicAtBroker, TopicId};
use super::send_back::retry_delay;
use super::topics::Topic;
use crate::Instant;
use crate::message::{Queue, Record, SysFlag};

/// A message that the application has not asked for in this time goes back, so that another member can have it.
const MAX_IDLE: Duration = Duration::from_secs(5);

/// The topics that are popped, and their messages.
#[derive(Debug, Default)]
pub(super) struct Pops {
    pollers: BTreeMap<TopicAtBroker, Poller>,
    /// The poller that has had the last turn.
    last_popped: Option<TopicAtBroker>,
    demand: Demand,
    held: HeldMessages,
    /// The messages to hand out, oldest first. One that has expired stays until it reaches the front.
    ready: VecDeque<u64>,
    /// How long the application lets messages wait for a batch to fill.
    batch_wait: Duration,
    is_paused: bool,
    /// When closing stops waiting for the messages that the application has.
    drain_deadline: Option<Instant>,
}

/// Topics, starting and closing.
impl Pops {
    /// Pops from each broker that has a readable queue of `topic`, with the filter that it has now.
    pub(super) fn set_topic(&mut self, topic: &Topic) {
        if self.held.is_closing {
            return;
        }
        self.stop_pollers(|at| at.topic == topic.id());
        let subscribed = &topic.subscribed;
        for queues in topic.queues().chunk_by(|a, b| a.broker == b.broker) {
            let at =
                TopicAtBroker { topic: topic.id(), name: subscribed.name.clone(), broker: queues[0].broker.clone() };
            let poller = self.pollers.entry(at.clone()).or_insert_with(|| Poller::new(at, subscribed.clone()));
            poller.topic = subscribed.clone();
            poller.is_active = true;
        }
    }

    /// Stops popping `topic`, and gives back its messages that have not been handed out.
    pub(super) fn leave(&mut self, now: Instant, context: &mut Context, topic: TopicId) {
        self.stop_pollers(|at| at.topic == topic);
        self.give_back(now, context, |held| held.origin.at.topic == topic && matches!(held.state, State::Ready { .. }));
    }

    /// Whether it still needs the route of `topic`.
    pub(super) fn uses(&self, topic: TopicId) -> bool {
        self.pollers.keys().any(|at| at.topic == topic) || self.held.has_topic(topic)
    }

    /// `None` until each broker of `topic` has answered a POP. An error if all have failed, or if one has no POP.
    pub(super) fn start_result(&self, topic: TopicId) -> Option<Result<(), ConsumerError>> {
        let of_topic = self.pollers.iter().filter(|(at, _)| at.topic == topic);
        let results: Vec<_> = of_topic.map(|(_, poller)| poller.first_result()).collect::<Option<_>>()?;
        let unsupported = results.iter().find(|result| matches!(result, Err(ConsumerError::PopUnsupported(_))));
        let deciding = unsupported.or(results.iter().find(|result| result.is_ok())).or(results.first());
        Some(deciding.map_or(Ok(()), |&result| result.clone()))
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.demand.set_awaited(0);
    }

    pub(super) fn commit(&mut self, id: CommitId) {
        self.held.commit(id);
    }

    /// A commit whose messages have all been confirmed, or have failed.
    pub(super) fn poll_committed(&mut self) -> Option<(CommitId, Result<(), ConsumerError>)> {
        self.held.waits.poll_committed()
    }

    pub(super) fn start_close(&mut self, now: Instant, context: &mut Context) {
        self.held.is_closing = true;
        self.drain_deadline = Some(now + context.config.drain_timeout);
        self.stop_pollers(|_| true);
        self.give_back(now, context, |held| matches!(held.state, State::Ready { .. }));
    }

    /// Whether it holds no message, and none can arrive.
    pub(super) fn is_empty(&self) -> bool {
        self.held.len() == 0 && self.pollers.is_empty()
    }

    /// Returns an error if a message that was acknowledged will come again.
    pub(super) fn end_close(&mut self) -> Result<(), ConsumerError> {
        self.held.end_close()
    }

    pub(super) fn held_messages(&self) -> usize {
        self.held.len()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held.bytes()
    }

    fn stop_pollers(&mut self, is_stopped: impl Fn(&TopicAtBroker) -> bool) {
        self.pollers.iter_mut().filter(|(at, _)| is_stopped(at)).for_each(|(_, poller)| poller.is_active = false);
    }

    fn give_back(&mut self, now: Instant, context: &mut Context, is_given_back: impl Fn(&Held) -> bool) {
        for sequence in self.held.sequences(is_given_back) {
            self.held.set_state(now, context, sequence, State::UNTRIED);
        }
        self.ready.retain(|&sequence| ready_since(&self.held, sequence).is_some());
    }
}

/// Handing messages out, and taking them back.
impl Pops {
    /// It is also true while nobody is known to wait, since only asking for a message makes the consumer get one.
    pub(super) fn may_have_message(&self) -> bool {
        let needs_asking = !self.pollers.is_empty() && !self.demand.is_awaited();
        !self.is_paused && (!self.ready.is_empty() || needs_asking)
    }

    pub(super) fn hand_out(&mut self, now: Instant, context: &mut Context) -> Option<Pulled> {
        self.batch_wait = Duration::ZERO;
        let pulled = self.take_ready(now, context);
        if pulled.is_none() {
            self.demand.set_awaited(1);
        }
        pulled
    }

    pub(super) fn batch_due_at(&self, now: Instant, config: &ConsumerConfig, limits: BatchLimits) -> Option<Instant> {
        let oldest = self.oldest_ready().filter(|_| !self.is_paused)?;
        let is_complete = self.ready.len() >= limits.max_messages || self.room(config) == 0;
        Some(if is_complete { now } else { oldest + limits.max_wait })
    }

    pub(super) fn hand_out_batch(&mut self, now: Instant, context: &mut Context, limits: BatchLimits) -> Vec<Pulled> {
        self.batch_wait = limits.max_wait;
        let is_due = self.batch_due_at(now, &context.config, limits).is_some_and(|due| due <= now);
        let count = if is_due { limits.max_messages } else { 0 };
        let batch: Vec<_> = iter::from_fn(|| self.take_ready(now, context)).take(count).collect();
        if batch.is_empty() {
            self.demand.set_awaited(limits.max_messages);
        }
        batch
    }

    /// A message that the application has.
    pub(super) fn delivered(&self, sequence: u64) -> Option<Delivered<'_>> {
        let held = self.held.get(sequence)?;
        let State::Delivered { since } = held.state else { return None };
        Some(Delivered { record: &held.record, failures: 0, since })
    }

    /// Whether the message is still invisible to the rest of the group, and has not been given back.
    pub(super) fn is_current(&self, now: Instant, sequence: u64) -> bool {
        self.held
            .get(sequence)
            .is_some_and(|held| now < held.expires_at && !matches!(held.state, State::GivenBack { .. }))
    }

    /// Returns the message if it has failed, and then [`end_failure`](Self::end_failure) must follow.
    pub(super) fn settle(
        &mut self,
        now: Instant,
        context: &mut Context,
        sequence: u64,
        outcome: Outcome,
    ) -> Option<SendBack> {
        let held = self.held.get(sequence).filter(|held| matches!(held.state, State::Delivered { .. }))?;
        context.stats.count_outcome(outcome);
        let mut back = None;
        let state = match outcome {
            Outcome::Acknowledged => State::Acknowledged,
            Outcome::Released if self.is_popping(&held.origin.at) => {
                self.ready.push_front(sequence);
                State::Ready { since: now }
            }
            Outcome::Abandoned if !self.held.is_closing => {
                State::GivenBack { delay: context.config.redelivery_delay.min(MAX_INVISIBLE_TIME), is_retry: false }
            }
            Outcome::Released | Outcome::Abandoned => State::UNTRIED,
            _ => {
                back = send_back(held, sequence, outcome);
                if back.is_some() { State::Failed } else { State::Acknowledged }
            }
        };
        self.held.set_state(now, context, sequence, state);
        back
    }

    /// Whether a failed message is still held, and has not expired while it waited.
    pub(super) fn holds(&self, back: &SendBack) -> bool {
        self.held.get(back.sequence).is_some()
    }

    /// Acknowledges a message that a broker has stored as a dead letter, and has any other delivered again.
    pub(super) fn end_failure(&mut self, now: Instant, context: &mut Context, back: &SendBack, end: FailureEnd) {
        let state = if end == FailureEnd::Stored {
            State::Acknowledged
        } else {
            State::GivenBack { delay: retry_delay(&context.config, back).min(MAX_INVISIBLE_TIME), is_retry: true }
        };
        self.held.set_state(now, context, back.sequence, state);
    }

    fn take_ready(&mut self, now: Instant, context: &mut Context) -> Option<Pulled> {
        while !self.is_paused {
            let sequence = self.ready.pop_front()?;
            let Some(held) = self.held.get(sequence).filter(|held| now < held.expires_at) else {
                self.held.set_state(now, context, sequence, State::UNTRIED);
                continue;
            };
            let pulled = Pulled {
                id: DeliveryId { assignment: Some(AssignmentId::POPPED), sequence },
                source: held.origin.source.clone(),
                offset: held.handle.offset,
                record: held.record.clone(),
                failures: 0,
            };
            self.held.set_state(now, context, sequence, State::Delivered { since: now });
            self.demand.count_taken(now);
            return Some(pulled);
        }
        None
    }

    fn oldest_ready(&self) -> Option<Instant> {
        self.ready.iter().find_map(|&sequence| ready_since(&self.held, sequence))
    }

    fn is_popping(&self, at: &TopicAtBroker) -> bool {
        self.pollers.get(at).is_some_and(|poller| poller.is_active)
    }
}

/// Requests and timers.
impl Pops {
    /// Sends the POPs and notification requests that are due.
    pub(super) fn advance(&mut self, now: Instant, context: &mut Context) {
        if self.pollers.is_empty() {
            return;
        }
        self.pollers.retain(|_, poller| poller.is_active || poller.requested() > 0);
        while self.ready.front().is_some_and(|&sequence| self.held.get(sequence).is_none()) {
            self.ready.pop_front();
        }
        for poller in self.pollers.values_mut() {
            // The first POP shows that the broker serves the group, and fixes where a new group starts.
            if poller.first_result().is_none() && poller.may_pop() {
                poller.pop(now, context, 1);
            }
            poller.wait_if_due(now, context);
        }
        while !self.is_paused && self.pop_next(now, context).is_some() {}
    }

    pub(super) fn handle_answer(&mut self, now: Instant, context: &mut Context, call: PopCall, answer: &Answer) {
        match call {
            PopCall::Pop { at, count, asked_at } => {
                if let Some(poller) = self.pollers.get_mut(&at) {
                    let messages = poller.handle_pop(now, context, count, answer);
                    self.accept(now, context, &at, asked_at, messages);
                }
            }
            PopCall::Notification(at) => {
                if let Some(poller) = self.pollers.get_mut(&at) {
                    poller.handle_notification(now, context, answer);
                }
            }
            PopCall::Acks { at, sequences } => self.held.handle_acks(now, context, &at, &sequences, answer),
            PopCall::Change { sequence, renewed_at } => {
                self.held.handle_change(now, context, sequence, renewed_at, answer);
            }
        }
    }

    /// Repeats at once what has failed at the old master of `broker`.
    pub(super) fn handle_new_master(&mut self, now: Instant, context: &mut Context, broker: &str) {
        for (_, poller) in self.pollers.iter_mut().filter(|(at, _)| *at.broker == *broker) {
            poller.handle_new_master(now);
        }
        self.held.handle_new_master(now, context, broker);
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, context: &mut Context) {
        if self.drain_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.give_back(now, context, |held| matches!(held.state, State::Delivered { .. }));
        }
        if self.idle_deadline().is_some_and(|deadline| deadline <= now) {
            self.demand.set_awaited(0);
            self.give_back(now, context, |held| matches!(held.state, State::Ready { .. }));
        }
        self.held.handle_timeout(now, context);
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let own = [self.drain_deadline, self.idle_deadline(), self.held.poll_timeout()];
        own.into_iter().chain(self.pollers.values().map(Poller::poll_timeout)).flatten().min()
    }

    fn idle_deadline(&self) -> Option<Instant> {
        let batch_wait = if self.is_paused { Duration::ZERO } else { self.batch_wait };
        Some(self.oldest_ready()? + batch_wait + MAX_IDLE)
    }

    /// How many more messages may be held.
    fn room(&self, config: &ConsumerConfig) -> usize {
        let has_bytes = self.held.bytes() < config.max_held_bytes;
        if has_bytes { config.max_held_per_queue.saturating_sub(self.held.len()) } else { 0 }
    }

    /// Sends one POP, if messages are wanted and a broker may have some. The brokers take turns.
    fn pop_next(&mut self, now: Instant, context: &mut Context) -> Option<()> {
        let requested: usize = self.pollers.values().map(Poller::requested).sum();
        let shortfall = self.demand.shortfall(now, self.ready.len() + requested);
        let count = shortfall.min(self.room(&context.config).saturating_sub(requested));
        // A POP for the few messages that still fit can wait until those in flight have ended.
        let is_cramped = count < shortfall.min(demand::MAX_POP_MESSAGES) && requested > 0;
        if count == 0 || is_cramped {
            return None;
        }
        let after_last = self.last_popped.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut in_turn = self.pollers.range((after_last, Bound::Unbounded)).chain(&self.pollers);
        let at = in_turn.find(|(_, poller)| poller.may_pop())?.0.clone();
        self.pollers.get_mut(&at)?.pop(now, context, count);
        self.last_popped = Some(at);
        Some(())
    }

    fn accept(
        &mut self,
        now: Instant,
        context: &mut Context,
        at: &TopicAtBroker,
        asked_at: Instant,
        messages: Vec<Popped>,
    ) {
        let expires_at = asked_at + context.config.invisible_time;
        let is_popping = self.is_popping(at);
        let mut last_origin: Option<Arc<Origin>> = None;
        for Popped { handle, record, is_wanted } in messages {
            last_origin.take_if(|origin| origin.source.on_wire.id != handle.queue_id);
            let origin = last_origin.get_or_insert_with(|| {
                let source = context.source(Queue::new(at.name.clone(), at.broker.clone(), handle.queue_id));
                Arc::new(Origin { at: at.clone(), source })
            });
            let state = match (is_popping, is_wanted) {
                (false, _) => State::UNTRIED,
                (true, false) => State::Acknowledged,
                (true, true) => State::Ready { since: now },
            };
            let sequence = self.held.insert(now, context, Held::new(origin.clone(), handle, record, state, expires_at));
            if is_popping && is_wanted {
                context.stats.pulled += 1;
                self.ready.push_back(sequence);
            }
        }
    }
}

/// `None` if the message no longer waits to be handed out.
fn ready_since(held: &HeldMessages, sequence: u64) -> Option<Instant> {
    match held.get(sequence)?.state {
        State::Ready { since } => Some(since),
        _ => None,
    }
}

/// `None` for a body that fails its checksum. Apache would give a copy a new one, and deliver it as sound.
fn send_back(held: &Held, sequence: u64, outcome: Outcome) -> Option<SendBack> {
    let parse = if outcome == Outcome::Damaged { Record::parse } else { Record::parse_unchecked };
    let (record, _) = parse(&held.record).ok()?;
    // A packed batch is not taken apart here. It may be sound, so it is retried and not passed over.
    let is_damaged = outcome == Outcome::Damaged && !record.sys_flag.contains(SysFlag::PACKED_BATCH);
    Some(SendBack {
        assignment: AssignmentId::POPPED,
        sequence,
        topic: held.origin.at.topic,
        source: held.origin.source.clone(),
        record: held.record.clone(),
        is_from_apache_4: false,
        retries: retries(&record, 0),
        is_dead_letter: outcome == Outcome::DeadLetter || is_damaged,
        delay: if let Outcome::RetryAfter(delay) = outcome { Some(delay) } else { None },
        reason: None,
        limit: None,
        attempts: 0,
    })
}
