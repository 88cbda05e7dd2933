//! One send between its acceptance and its end: its attempts, and what they have come to.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::config::ProducerConfig;
use super::error::{Attempt, Cause, Problem};
use super::packed::Packed;
use super::payload::{MAX_BATCH_MESSAGES, Payload, PropertyFlags, Single};
use super::prepare::SendOptions;
use super::sequence::Order;
use super::ticket::Ticket;
use super::topics::TopicId;
use crate::Instant;
use crate::message::{Message, Queue};
use crate::route::ReplicaSets;
use crate::send::{
    BrokerHealth, Delivery, FailedAttempt, Input, Mode, QueueChoice, Retry, RetryPolicy, Step, WritableQueues,
};
use crate::wire::{Frame, ResponseCode};

/// A policy that retries until the deadline can make any number of attempts. The first and the last are kept.
const MAX_FAILURES_KEPT: usize = 128;

/// An ordered batch holds at most this part of what may be in flight. A sequence has two, and leaves half to the others.
const ORDERED_BATCH_SHARE: usize = 4;

/// What the caller said about a send, beside its messages.
#[derive(Clone, Debug)]
pub(super) struct Submission {
    pub(super) mode: Mode,
    pub(super) order: Option<Order>,
    /// From when its timeout counts.
    pub(super) accepted: Instant,
    pub(super) deadline: Instant,
}

impl Submission {
    /// For a send that is accepted at `now`. `start` is when the caller queued it, if it did.
    #[inline]
    pub(super) fn new(
        config: &ProducerConfig,
        mode: Mode,
        options: &SendOptions,
        start: Option<Instant>,
        now: Instant,
    ) -> Self {
        let accepted = start.map_or(now, |start| start.min(now));
        let deadline = accepted + options.timeout.unwrap_or(config.send_timeout);
        Self { mode, order: options.order.clone(), accepted, deadline }
    }
}

/// What is retried as one: a message, or a batch that fits a request.
#[derive(Debug)]
pub(super) struct PendingSend {
    topic: TopicId,
    payload: Payload,
    order: Option<Order>,
    /// Whether later sends of its sequence have joined it.
    has_gathered: bool,
    accepted: Instant,
    retry: Retry,
    attempt: Option<LatestAttempt>,
    /// Boxed, because most sends have none.
    history: Option<Box<History>>,
}

#[derive(Clone, Debug)]
pub(super) struct LatestAttempt {
    pub(super) choice: QueueChoice,
    pub(super) started: Instant,
    pub(super) deadline: Instant,
}

#[derive(Clone, Debug, Default)]
struct History {
    /// For the error.
    attempts: Vec<Attempt>,
    /// The same attempts, as the retry policy and the queue selector see them.
    failures: Vec<FailedAttempt>,
    /// The latest answer that said that the send is stored, but not durably.
    not_durable: Option<(QueueChoice, Frame)>,
    /// A reply that overtook the acknowledgement of its request.
    early_reply: Option<Packed>,
}

/// What a send that has no attempt under way does next.
#[derive(Debug)]
pub(super) enum Next {
    /// Send [`PendingSend::attempt`].
    Attempt,
    /// Ask again at this time.
    BackOff(Instant),
    GiveUp(Cause),
}

/// The best that a send has to show when it makes no further attempt.
#[derive(Debug)]
pub(super) enum Ending {
    Replied(Packed),
    NotDurable(QueueChoice, Frame),
    Failed(Delivery),
}

impl PendingSend {
    /// `seed` is that of the producer's jitter.
    pub(super) fn new(topic: TopicId, payload: Payload, submission: Submission, seed: u64) -> Self {
        let Submission { mode, order, accepted, deadline } = submission;
        let retry = Retry::new(mode, deadline).with_seed(seed.wrapping_add(payload.ticket().0));
        Self { topic, payload, order, has_gathered: false, accepted, retry, attempt: None, history: None }
    }

    pub(super) fn topic(&self) -> TopicId {
        self.topic
    }

    pub(super) fn payload(&self) -> &Payload {
        &self.payload
    }

    pub(super) fn order(&self) -> Option<&Order> {
        self.order.as_ref()
    }

    /// Ends its part in the order of its key or queue.
    pub(super) fn take_order(&mut self) -> Option<Order> {
        self.order.take()
    }

    pub(super) fn is_oneway(&self) -> bool {
        self.retry.mode() == Mode::Oneway
    }

    pub(super) fn accepted(&self) -> Instant {
        self.accepted
    }

    pub(super) fn deadline(&self) -> Instant {
        self.retry.deadline()
    }

    pub(super) fn timeout(&self) -> Duration {
        self.deadline().duration_since(self.accepted)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.attempt.is_some()
    }

    pub(super) fn attempt(&self) -> &LatestAttempt {
        self.attempt.as_ref().expect("an attempt has begun")
    }

    /// What a later send of its sequence would take in this one's request. `None` if it cannot join that.
    ///
    /// A batch has the mode and the deadline of its first message, so it takes only sends that are like that one.
    pub(super) fn room_for(&self, config: &ProducerConfig, single: &Single, later: &Submission) -> Option<usize> {
        let is_alike = later.mode == self.retry.mode()
            && later.accepted >= self.accepted
            && later.deadline == later.accepted + self.timeout()
            && single.flags.skips_store_wait == PropertyFlags::of(self.payload.first_message()).skips_store_wait;
        let max_messages = MAX_BATCH_MESSAGES.min(config.max_in_flight / ORDERED_BATCH_SHARE);
        if !is_alike || self.has_begun() || self.payload.message_count() >= max_messages {
            return None;
        }
        let own_bytes = match &self.payload {
            Payload::Single(_, first) => first.gathered_bytes(config, later.mode)?,
            Payload::Batch(batch) => batch.encoded_bytes(),
        };
        let max_bytes = config.ordered_batch_bytes.min(config.max_message_bytes);
        let max_bytes = max_bytes.min(config.max_in_flight_bytes / ORDERED_BATCH_SHARE);
        single.gathered_bytes(config, later.mode).filter(|bytes| own_bytes + bytes <= max_bytes)
    }

    /// Adds a message for which it has [room](Self::room_for).
    pub(super) fn gather(&mut self, config: &ProducerConfig, ticket: Ticket, message: Message, bytes: usize) {
        self.payload.push(config, ticket, message, bytes);
        self.has_gathered = true;
    }

    /// Ends an attempt that a broker found illegal, if this is a batch that the application did not ask for. It may be
    /// too large for that broker, or only one of its messages may be. This keeps the first half, and returns the second.
    pub(super) fn split_refused(&mut self, config: &ProducerConfig) -> Option<Self> {
        let is_stored = self.history.as_ref().is_some_and(|history| history.not_durable.is_some());
        if !self.has_gathered || is_stored {
            return None;
        }
        let payload = self.payload.split_in_half(config)?;
        self.retry.take_back_refused_attempt();
        let (order, attempt, history) = (self.order.clone(), self.attempt.clone(), self.history.clone());
        Some(Self { payload, order, attempt, history, ..*self })
    }

    /// Chooses one of `queues`, which are not empty, and begins an attempt there unless it must wait or may not.
    pub(super) fn begin_attempt(
        &mut self,
        now: Instant,
        config: &ProducerConfig,
        queues: &mut WritableQueues,
        health: &BrokerHealth,
        replica_sets: &ReplicaSets,
    ) -> Next {
        let choice = match self.choose(now, config, queues, health) {
            Ok(choice) => choice,
            Err(queue) => return Next::GiveUp(Cause::NoSuchQueue(queue)),
        };
        let broker = choice.broker();
        let is_at_same_master =
            |failed: &&Attempt| *failed.queue.broker == *broker && failed.address == choice.destination.send_address;
        if let Some(failed) = self.failed_attempts().iter().rfind(is_at_same_master) {
            if failed.problem.is_permanent() {
                return Next::GiveUp(Cause::Attempts);
            }
            let until = if replica_sets.has_replicas(broker) {
                self.retry.failover_wait_until(&config.retry, replica_sets.unlisted_master(broker).is_none())
            } else {
                self.retry.backoff_until()
            };
            if let Some(until) = until.filter(|&until| now < until) {
                return Next::BackOff(until);
            }
        }
        let brokers = if config.retry.same_broker { 1 } else { choice.brokers() };
        match self.retry.step(&config.retry, Input::Ready { brokers }, now) {
            Step::Attempt { deadline } => {
                self.attempt = Some(LatestAttempt { choice, started: now, deadline });
                Next::Attempt
            }
            _ => Next::GiveUp(if self.failed_attempts().is_empty() { Cause::TimedOut } else { Cause::Attempts }),
        }
    }

    /// Ends an attempt that was acknowledged, or written if it is oneway.
    pub(super) fn succeed(&mut self, now: Instant, policy: &RetryPolicy) {
        let input = if self.is_oneway() { Input::Written } else { Input::Answered(ResponseCode::SUCCESS) };
        self.retry.step(policy, input, now);
    }

    /// Ends an attempt at `topic` that had a problem. Returns it if it is to be retried.
    pub(super) fn fail_attempt(
        &mut self,
        now: Instant,
        policy: &RetryPolicy,
        topic: &Arc<str>,
        problem: Problem,
    ) -> Option<Attempt> {
        let LatestAttempt { choice, started, .. } = self.attempt();
        let input = problem.input();
        let attempt = Attempt {
            number: self.retry.attempts(),
            queue: Queue::new(topic.clone(), choice.destination.broker.clone(), choice.queue_id),
            address: choice.destination.send_address.clone(),
            elapsed: now.duration_since(*started),
            problem,
        };
        let history = self.history.get_or_insert_default();
        if history.attempts.len() == MAX_FAILURES_KEPT {
            history.attempts.remove(MAX_FAILURES_KEPT / 2);
            history.failures.remove(MAX_FAILURES_KEPT / 2);
        }
        history.failures.push(FailedAttempt::new(attempt.queue.broker.clone(), input, attempt.elapsed));
        history.attempts.push(attempt.clone());
        let step = self.retry.step_with(policy, input, &history.failures, now);
        (step == Step::Retry).then_some(attempt)
    }

    /// Keeps the answer to the latest attempt, which is the send's result unless a retry does better.
    pub(super) fn keep_not_durable(&mut self, answer: Frame) {
        let choice = self.attempt().choice.clone();
        self.history.get_or_insert_default().not_durable = Some((choice, answer));
    }

    /// Keeps a reply until the attempt that is under way has ended.
    pub(super) fn keep_early_reply(&mut self, reply: Packed) {
        self.history.get_or_insert_default().early_reply.get_or_insert(reply);
    }

    pub(super) fn has_early_reply(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.early_reply.is_some())
    }

    /// Forgets the answers that a stored request no longer needs. Returns its reply, if that has come already.
    pub(super) fn await_reply(&mut self) -> Option<Packed> {
        let history = self.history.as_mut()?;
        history.not_durable = None;
        history.early_reply.take()
    }

    /// Makes no further attempt. None may be under way.
    pub(super) fn give_up(&mut self, now: Instant, policy: &RetryPolicy) -> Ending {
        let step = self.retry.step(policy, Input::Abandoned, now);
        if let Some(history) = &mut self.history {
            if let Some(reply) = history.early_reply.take() {
                return Ending::Replied(reply);
            }
            if let Some((choice, answer)) = history.not_durable.take() {
                return Ending::NotDurable(choice, answer);
            }
        }
        match step {
            Step::Fail(delivery) => Ending::Failed(delivery),
            // It is a request that was stored and got no reply.
            _ => Ending::Failed(Delivery::Unknown),
        }
    }

    /// Its messages and its failed attempts.
    pub(super) fn into_parts(self) -> (Payload, Vec<Attempt>) {
        (self.payload, self.history.map_or_else(Vec::new, |history| history.attempts))
    }

    fn failed_attempts(&self) -> &[Attempt] {
        self.history.as_ref().map_or(&[], |history| &history.attempts)
    }

    /// The queue of the next attempt. The error describes the queue that the send must go to and the topic lacks.
    fn choose(
        &self,
        now: Instant,
        config: &ProducerConfig,
        queues: &mut WritableQueues,
        health: &BrokerHealth,
    ) -> Result<QueueChoice, String> {
        let stays_on_queue = self.order.is_some() || config.retry.same_broker;
        let (broker, queue_id) = match (&self.attempt, &self.order) {
            (Some(LatestAttempt { choice, .. }), _) if stays_on_queue => (choice.broker(), choice.queue_id),
            (_, Some(Order::Queue(queue))) => (&*queue.broker, queue.id),
            (_, Some(Order::Key(key))) => return queues.by_key(*key).ok_or_else(|| "the queue of its key".into()),
            (_, None) => {
                let failures = self.history.as_ref().map_or(&[][..], |history| &history.failures);
                let choice = queues.choose(&config.queue_selector, self.payload.first_message(), failures, health, now);
                return Ok(choice.expect("there are queues"));
            }
        };
        queues.find(broker, queue_id).ok_or_else(|| format!("queue {queue_id} of {broker:?}"))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::producer::payload::Batch;

    /// A send that may take a minute.
    pub(in crate::producer) fn send(ticket: u64, order: Option<Order>) -> PendingSend {
        let mut batch = Batch::default();
        batch.push(Ticket(ticket), Message::new("T", "body"), 0);
        let deadline = Instant::START + Duration::from_secs(60);
        let submission = Submission { mode: Mode::Awaited, order, accepted: Instant::START, deadline };
        PendingSend::new(TopicId::default(), Payload::Batch(batch), submission, 0)
    }

    /// Fails every attempt of a send at its only broker. Returns their numbers, and when the send gave up.
    fn fail_throughout(policy: RetryPolicy, problem: &Problem) -> (Vec<u32>, Instant) {
        let config = ProducerConfig::new("G").retry(policy);
        let mut queues = WritableQueues::new([("a", 1)], 0);
        let mut send = send(0, None);
        let mut now = Instant::START;
        loop {
            match send.begin_attempt(now, &config, &mut queues, &BrokerHealth::default(), &ReplicaSets::default()) {
                Next::Attempt => drop(send.fail_attempt(now, &config.retry, &"T".into(), problem.clone())),
                Next::BackOff(until) => now = until,
                Next::GiveUp(_) => return (send.failed_attempts().iter().map(Attempt::number).collect(), now),
            }
        }
    }

    #[test]
    fn of_very_many_attempts_the_first_and_the_last_are_kept() {
        let policy = RetryPolicy::default().until_deadline().backoff(Duration::ZERO, Duration::ZERO);
        let busy = Problem::Answered { code: ResponseCode::SYSTEM_BUSY, remark: "busy".into() };
        let (numbers, _) = fail_throughout(policy, &busy);
        assert_eq!(numbers, Vec::from_iter((1..=64).chain(5_937..=6_000)));
    }

    #[test]
    fn a_send_does_not_wait_for_a_broker_that_can_never_take_it() {
        let (numbers, ended) = fail_throughout(RetryPolicy::default().until_deadline(), &Problem::TimersUnsupported);
        assert_eq!((&numbers[..], ended), (&[1][..], Instant::START));
    }
}
