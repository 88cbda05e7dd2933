//! The way of a send through the producer's parts: its acceptance, its attempts and its end.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Producer;
use super::acknowledgement::Acknowledgement;
use super::auto_batch::{Added, OpenBatch};
use super::error::{Cause, Problem, SendError};
use super::event::{Event, Outcome, Sent};
use super::packed::Packed;
use super::payload::{Batch, Kind, Payload, Single};
use super::pending::{Ending, Next, PendingSend, Submission};
use super::prepare::{Content, Outgoing};
use super::purpose::Purpose;
use super::receipt::SendStatus;
use super::sends::{SendId, Wait};
use super::sequence::Sequence;
use super::ticket::Ticket;
use super::topics::TopicId;
use super::transaction::{Decision, HalfMessage};
use crate::client::Registration;
use crate::message::Message;
use crate::remoting::{Failure, FailureCause, Request};
use crate::send::{Delivery, Mode, QueueChoice};
use crate::wire::{Frame, ResponseCode};
use crate::{Instant, Now};

/// Acceptance.
impl Producer {
    /// Starts a send that has been given room. Returns the ticket of its first message.
    pub(super) fn accept(&mut self, now: Now, outgoing: Outgoing) -> Ticket {
        let ticket = self.output.new_tickets(outgoing.message_count());
        let failure = self.failure_ahead_of(&outgoing);
        let Outgoing { content, options, mode, start, .. } = outgoing;
        let submission = Submission::new(&self.config, mode, &options, start, now.monotonic);
        match content {
            Content::Single(mut single) => {
                self.give_unique_key(now, &mut single.message);
                let topic = self.topics.acquire(single.message.topic(), &mut self.client.router);
                if failure.is_some() {
                    self.start_send(now, topic, Payload::Single(ticket, single), submission, failure);
                } else if let Some(batches) = &mut self.auto_batches
                    && let Some(bytes) = batches.size_of(&self.config, &single, mode, &options)
                {
                    match batches.add(now.monotonic, topic, ticket, single, bytes, submission) {
                        // The batch has acquired the topic already.
                        Added::ToOpenBatch => self.topics.release(topic),
                        Added::ToNewBatch { full: Some(full) } => self.start_auto_batch(now, full),
                        Added::ToNewBatch { full: None } => {}
                    }
                } else if let Some(order) = &submission.order
                    && let Some(last) = self.sends.last_in_order(topic, order)
                    && let Some(bytes) = self.sends[last].room_for(&self.config, &single, &submission)
                {
                    self.sends[last].gather(&self.config, ticket, single.message, bytes);
                    self.topics.release(topic);
                } else {
                    self.start_send(now, topic, Payload::Single(ticket, single), submission, None);
                }
            }
            Content::Batch(mut messages) => {
                messages.iter_mut().for_each(|message| self.give_unique_key(now, message));
                let tickets = (0..).map(|index| ticket.nth(index));
                for batch in Batch::split(&self.config, tickets.zip(messages)) {
                    let payload = Payload::Batch(batch);
                    let topic = self.topics.acquire(payload.first_message().topic(), &mut self.client.router);
                    self.start_send(now, topic, payload, submission.clone(), failure.clone());
                }
            }
        }
        ticket
    }

    /// Why a send must fail as soon as it is accepted, if it must.
    #[inline]
    pub(super) fn failure_ahead_of(&self, outgoing: &Outgoing) -> Option<Cause> {
        if !self.phase.is_open() {
            return Some(Cause::Closed);
        }
        if !self.stopped.is_empty() && self.sequence(outgoing).is_some_and(|own| self.stopped.contains(&own)) {
            return Some(if self.stopped.has_overflowed() {
                Cause::AllSequencesStopped
            } else {
                Cause::SequenceStopped
            });
        }
        outgoing.is_behind_failure.then_some(Cause::EarlierSendFailed)
    }

    /// Sends the automatic batches that are due at `until` or earlier.
    pub(super) fn start_auto_batches(&mut self, now: Now, until: Instant) {
        while let Some(batch) = self.auto_batches.as_mut().and_then(|batches| batches.poll_due(until)) {
            self.start_auto_batch(now, batch);
        }
    }

    pub(super) fn start_trace_message(&mut self, now: Now, mut single: Single) {
        self.give_unique_key(now, &mut single.message);
        let topic = self.topics.acquire_by_wire_name(single.message.topic(), &mut self.client.router);
        let deadline = now.monotonic + self.config.send_timeout;
        let submission = Submission { mode: Mode::Pipelined, order: None, accepted: now.monotonic, deadline };
        let payload = Payload::Single(self.output.new_ticket(), single);
        let id = self.sends.insert(PendingSend::new(topic, payload, submission, self.jitter_seed));
        self.begin_attempt(now, id);
    }

    fn start_auto_batch(&mut self, now: Now, OpenBatch { topic, batch, submission, .. }: OpenBatch) {
        let id = self.sends.insert(PendingSend::new(topic, Payload::Batch(batch), submission, self.jitter_seed));
        self.begin_attempt(now, id);
    }

    fn start_send(
        &mut self,
        now: Now,
        topic: TopicId,
        payload: Payload,
        submission: Submission,
        failure: Option<Cause>,
    ) {
        let id = self.sends.insert(PendingSend::new(topic, payload, submission, self.jitter_seed));
        if let Some(cause) = failure {
            // It never joins its sequence, so its failure means nothing for the others there.
            self.sends[id].take_order();
            self.give_up(now, id, cause);
        } else if self.sends.join_order(id) {
            self.begin_attempt(now, id);
        }
    }

    fn give_unique_key(&mut self, now: Now, message: &mut Message) {
        message.0.unique_key.get_or_insert_with(|| self.unique_keys.next(now));
    }
}

/// Attempts.
impl Producer {
    /// Begins a send's next attempt, or has the send wait for what that needs.
    pub(super) fn begin_attempt(&mut self, now: Now, id: SendId) {
        if self.phase.is_stopped() {
            return self.give_up(now, id, Cause::Closed);
        }
        let send = &self.sends[id];
        let topic = send.topic();
        if self.topics[topic].queues.is_empty() {
            let deadline = send.deadline();
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, deadline);
            return self.sends.wait(id, Wait::Route(topic), deadline);
        }
        if send.payload().kind() == Kind::Request {
            let until = self.register_for_reply(now, id);
            if now.monotonic < until && !self.sends[id].has_begun() && !self.can_get_replies() {
                return self.sends.wait(id, Wait::ReplyBrokers, until);
            }
        }
        let queues = &mut self.topics[topic].queues;
        let replica_sets = self.client.router.replica_sets();
        match self.sends[id].begin_attempt(now.monotonic, &self.config, queues, &self.health, replica_sets) {
            Next::Attempt => self.send_attempt(now, id),
            Next::BackOff(until) => self.sends.wait(id, Wait::Backoff(topic), until),
            Next::GiveUp(cause) => {
                if matches!(cause, Cause::NoSuchQueue(_)) {
                    self.refresh_route(now, topic);
                }
                self.give_up(now, id, cause);
            }
        }
    }

    /// Sends the attempt that has begun, once its broker has answered a heartbeat if it needs that.
    pub(super) fn send_attempt(&mut self, now: Now, id: SendId) {
        let send = &self.sends[id];
        let deadline = send.attempt().deadline;
        let has_timer = send.payload().has_timer();
        // A broker passes a reply only to a client that it knows, and its answer to a heartbeat shows its version.
        if has_timer || send.payload().kind() == Kind::Request {
            let master = send.attempt().choice.destination.master.clone();
            match self.register(now, &master) {
                (connection, Registration::Pending) => {
                    return self.sends.wait(id, Wait::Heartbeat(connection), deadline);
                }
                (_, Registration::Accepted { is_apache_4: true }) if has_timer => {
                    return self.fail_attempt(now, id, Problem::TimersUnsupported);
                }
                _ => {}
            }
        }

        let send = &self.sends[id];
        let is_oneway = send.is_oneway();
        let destination = &send.attempt().choice.destination;
        let connection = match self.client.endpoint.connection_to(&destination.send_address) {
            Some(connection) => connection,
            None => {
                let destination = destination.clone();
                self.register(now, &destination.master);
                self.client.endpoint.connect(now, &destination.send_address)
            }
        };
        if self.config.intercept_requests {
            let send = &self.sends[id];
            let request = self.encoder.encode(now, send, &mut self.topics[send.topic()], |code, fields, body| {
                Request::new(code, fields).with_body(body.clone())
            });
            let request = if is_oneway { request.oneway() } else { request };
            self.request(connection, request, deadline, Purpose::Attempt(id));
        } else {
            // `poll_transmit` encodes it, so a send that times out before the socket has room is never written.
            self.client.endpoint.request_deferred(connection, is_oneway, deadline, Purpose::Attempt(id));
        }
    }

    pub(super) fn handle_attempt_answer(&mut self, now: Now, id: SendId, frame: &Frame) {
        match &Acknowledgement::read(frame) {
            Ok(acknowledgement @ Acknowledgement { status: SendStatus::Ok, .. }) => {
                self.record_health(now, id, false);
                self.sends[id].succeed(now.monotonic, &self.config.retry);
                let choice = self.sends[id].attempt().choice.clone();
                self.end_stored(now, id, &choice, acknowledgement);
            }
            Ok(Acknowledgement { status, .. }) => {
                self.sends[id].keep_not_durable(frame.clone());
                self.fail_attempt(now, id, Problem::NotDurable(*status, frame.response_code()));
            }
            Err(problem) => {
                if frame.response_code() == ResponseCode::MESSAGE_ILLEGAL
                    && let Some(second_half) = self.sends[id].split_refused(&self.config)
                {
                    self.topics.acquire_again(second_half.topic());
                    let second_half = self.sends.insert(second_half);
                    self.sends.join_order(second_half);
                    self.begin_attempt(now, id);
                } else {
                    self.fail_attempt(now, id, problem.clone());
                }
            }
        }
    }

    pub(super) fn handle_attempt_written(&mut self, now: Now, id: SendId) {
        self.record_health(now, id, false);
        self.sends[id].succeed(now.monotonic, &self.config.retry);
        self.leave_sequence_stored(id);
        let topic = self.sends[id].topic();
        let (payload, _) = self.remove_send(id).into_parts();
        for (ticket, message) in payload.into_messages() {
            let sent = Sent { message, outcome: Outcome::Written };
            self.output.report_sent(ticket, self.topics.stats_mut(topic), None, sent);
        }
    }

    /// Goes on with a send whose wait has run out.
    pub(super) fn handle_expired_wait(&mut self, now: Now, id: SendId, wait: Wait) {
        match wait {
            Wait::Backoff(_) | Wait::ReplyBrokers => self.begin_attempt(now, id),
            Wait::EarlierSends(_) => self.give_up(now, id, Cause::TimedOut),
            Wait::Route(topic) => {
                let error = self.client.router.unanswered(&self.topics[topic].wire_name);
                self.give_up(now, id, Cause::NoRoute(error));
            }
            Wait::Heartbeat(connection) => {
                let is_open = self.client.endpoint.addresses(connection).is_some();
                let cause = if is_open { FailureCause::TimedOut } else { FailureCause::StillConnecting };
                self.fail_attempt(now, id, Problem::Transport(Failure { cause, sent: false }));
            }
            Wait::Reply => self.give_up(now, id, Cause::NoReply),
        }
    }

    /// Ends the attempt that is under way, and retries if the policy says so.
    pub(super) fn fail_attempt(&mut self, now: Now, id: SendId, problem: Problem) {
        let topic = self.sends[id].topic();
        self.record_health(now, id, problem.is_brokers_fault());
        if problem.is_brokers_fault() {
            self.refresh_route(now, topic);
        }
        let send = &mut self.sends[id];
        match send.fail_attempt(now.monotonic, &self.config.retry, &self.topics[topic].name, problem) {
            Some(_) if self.phase.is_stopped() => self.give_up(now, id, Cause::Closed),
            Some(attempt) if !send.has_early_reply() => {
                if !matches!(send.payload().kind(), Kind::Trace(_)) {
                    self.output.report_retry(self.topics.stats_mut(topic), attempt);
                }
                self.begin_attempt(now, id);
            }
            _ => self.give_up(now, id, Cause::Attempts),
        }
    }

    fn record_health(&mut self, now: Now, id: SendId, has_broker_failed: bool) {
        // Nothing else reads it.
        if self.config.fault_tolerance.is_none() && self.config.queue_selector.is_rotation() {
            return;
        }
        let attempt = self.sends[id].attempt();
        let broker = attempt.choice.broker();
        if has_broker_failed {
            self.health.record_failure(broker, now.monotonic);
        } else {
            self.health.record_latency(broker, now.monotonic.duration_since(attempt.started), now.monotonic);
        }
    }

    fn refresh_route(&mut self, now: Now, topic: TopicId) {
        if self.config.refresh_on_failure && !self.phase.is_stopped() {
            self.client.router.refresh(now.monotonic, &self.topics[topic].wire_name);
        }
    }
}

/// The end.
impl Producer {
    /// Ends a send that makes no further attempt. It fails for `cause`, unless an earlier attempt has stored it.
    pub(super) fn give_up(&mut self, now: Now, id: SendId, cause: Cause) {
        match self.sends[id].give_up(now.monotonic, &self.config.retry) {
            Ending::Replied(reply) => self.end_replied(id, reply),
            Ending::NotDurable(choice, answer) => {
                let acknowledgement = Acknowledgement::read(&answer).expect("it was read before");
                self.end_stored(now, id, &choice, &acknowledgement);
            }
            Ending::Failed(delivery) => self.end_failed(now, id, &cause, delivery),
        }
    }

    pub(super) fn handle_reply(&mut self, id: SendId, reply: Packed) {
        if let Some(Wait::Reply | Wait::Backoff(_)) = self.sends.waiting_for(id) {
            self.sends.wake(id);
            self.end_replied(id, reply);
        } else if self.sends[id].has_begun() {
            self.sends[id].keep_early_reply(reply);
        }
    }

    fn end_stored(&mut self, now: Now, id: SendId, choice: &QueueChoice, acknowledgement: &Acknowledgement<'_>) {
        let send = &self.sends[id];
        let topic = send.topic();
        let kind = send.payload().kind();
        let latency = now.monotonic.duration_since(send.accepted());
        if let Some(tracing) = &mut self.tracing {
            tracing.record_stored(now, send, &self.topics[topic].name, choice, acknowledgement);
        }
        match kind {
            Kind::Request => return self.await_reply(now, id),
            Kind::Trace(_) => return self.end_trace_message(id, 0),
            Kind::Half => return self.end_half_message(now, id, choice, acknowledgement),
            Kind::Plain => self.leave_sequence_stored(id),
        }

        let (payload, _) = self.remove_send(id).into_parts();
        let mut offset_ids = acknowledgement.offset_ids(matches!(payload, Payload::Batch(_)));
        for (index, (ticket, message)) in (0..).zip(payload.into_messages()) {
            let offset_id = offset_ids.next().unwrap_or_default();
            let name = &self.topics[topic].name;
            let outcome = Outcome::Stored(acknowledgement.receipt(&message, index, offset_id, name, choice));
            self.output.report_sent(ticket, self.topics.stats_mut(topic), Some(latency), Sent { message, outcome });
        }
    }

    /// Opens the transaction of a stored half message. One that a crash could still lose is rolled back instead.
    fn end_half_message(&mut self, now: Now, id: SendId, choice: &QueueChoice, acknowledgement: &Acknowledgement<'_>) {
        let send = &self.sends[id];
        let topic = send.topic();
        let name = &self.topics[topic].name;
        let latency = now.monotonic.duration_since(send.accepted());
        let message = send.payload().first_message();
        let receipt = acknowledgement.receipt(message, 0, acknowledgement.response.offset_ids, name, choice);
        let Some(transaction) = HalfMessage::from_receipt(message, &receipt, choice.destination.master.clone()) else {
            return self.end_failed(now, id, &Cause::NoOffsetId, Delivery::Unknown);
        };
        if receipt.status() != SendStatus::Ok {
            if !self.phase.is_stopped() {
                self.send_decision(now, &transaction, Decision::Rollback, None);
            }
            return self.end_failed(now, id, &Cause::RolledBack(receipt.status()), Delivery::Unknown);
        }
        self.leave_sequence_stored(id);
        let (payload, _) = self.remove_send(id).into_parts();
        let (ticket, message) = payload.into_messages().next().expect("a half message goes alone");
        let outcome = Outcome::Prepared(receipt, Box::new(transaction));
        self.output.report_sent(ticket, self.topics.stats_mut(topic), Some(latency), Sent { message, outcome });
    }

    fn await_reply(&mut self, now: Now, id: SendId) {
        self.leave_sequence_stored(id);
        match self.sends[id].await_reply() {
            Some(reply) => self.end_replied(id, reply),
            None if self.phase.is_stopped() => self.give_up(now, id, Cause::Closed),
            None => self.sends.wait(id, Wait::Reply, self.sends[id].deadline()),
        }
    }

    fn end_replied(&mut self, id: SendId, reply: Packed) {
        self.leave_sequence_stored(id);
        let topic = self.sends[id].topic();
        let (payload, _) = self.remove_send(id).into_parts();
        let (ticket, message) = payload.into_messages().next().expect("a request is one message");
        let sent = Sent { message, outcome: Outcome::Replied(reply) };
        self.output.report_sent(ticket, self.topics.stats_mut(topic), None, sent);
    }

    fn end_failed(&mut self, now: Now, id: SendId, cause: &Cause, delivery: Delivery) {
        if let Kind::Trace(records) = self.sends[id].payload().kind() {
            return self.end_trace_message(id, records);
        }
        let topic = self.sends[id].topic();
        let behind = self.leave_sequence_failed(id);
        let (payload, attempts) = self.remove_send(id).into_parts();
        let attempts = Arc::<[_]>::from(attempts);
        for (ticket, message) in payload.into_messages() {
            let error = SendError::new(cause.clone(), delivery, attempts.clone(), message);
            self.output.report_failed(ticket, self.topics.stats_mut(topic), error);
        }
        for id in behind {
            self.give_up(now, id, Cause::EarlierSendFailed);
        }
    }

    fn end_trace_message(&mut self, id: SendId, lost_records: u64) {
        self.remove_send(id);
        if let Some(tracing) = &mut self.tracing {
            tracing.handle_ended(lost_records);
        }
    }

    fn remove_send(&mut self, id: SendId) -> PendingSend {
        self.topics.release(self.sends[id].topic());
        self.sends.remove(id)
    }
}

/// Sequences.
impl Producer {
    /// Under `stop_on_failure`, has the later sends of `sequence` fail.
    pub(super) fn stop_sequence(&mut self, sequence: Sequence) {
        if self.config.stop_on_failure && self.phase.is_open() && self.stopped.stop(&sequence) {
            self.output.report(Event::SequenceStopped(sequence));
        }
    }

    #[inline]
    fn leave_sequence_stored(&mut self, id: SendId) {
        if let Some(sequence) = self.sends.leave_order_stored(id).and_then(|next| self.sequence_of_send(next)) {
            self.output.report(Event::SequenceReady(sequence));
        }
    }

    /// Returns the sends that must fail with this one.
    fn leave_sequence_failed(&mut self, id: SendId) -> Vec<SendId> {
        let Some(sequence) = self.sequence_of_send(id) else { return Vec::new() };
        self.output.report(Event::SequenceFailed(sequence.clone()));
        self.stop_sequence(sequence);
        self.sends.leave_order_failed(id)
    }

    fn sequence_of_send(&self, id: SendId) -> Option<Sequence> {
        let send = &self.sends[id];
        Some(Sequence::new(&self.config.client.namespace, &self.topics[send.topic()].wire_name, send.order()?))
    }
}
