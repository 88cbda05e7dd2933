//! Attempts: choosing a queue, and turning how an attempt ended into the retry machine's input.

use alloc::boxed::Box;
use alloc::format;

use super::error::{Cause, Problem};
use super::finish::Success;
use super::pending::{Current, Payload, SendId, Wait};
use super::prepare::{Order, Role};
use super::{Attempt, Event, Producer, SendStatus, Token};
use crate::Now;
use crate::client::Registration;
use crate::message::Queue;
use crate::remoting::{Failure, FailureCause, Request};
use crate::route::excerpt;
use crate::send::{FailedAttempt, Input, Mode, QueueChoice, Step};
use crate::wire::commands::SendResponse;
use crate::wire::{Frame, ResponseCode};

impl Producer {
    /// Begins a send's next attempt, as soon as its topic has a route.
    pub(super) fn dispatch(&mut self, now: Now, id: SendId) {
        if self.is_stopped() {
            return self.abandon(now, id, Cause::Closed);
        }
        let (topic, deadline) = (self.sends[id].topic, self.sends[id].retry.deadline());
        if self.topics[topic].queues.is_empty() {
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, deadline);
            return self.sends.wait(id, Wait::Route(topic), deadline);
        }
        if self.sends[id].role() == Role::Request
            && let Some(until) = self.register_for_reply(now, id)
        {
            return self.sends.wait(id, Wait::ReplyBrokers, until);
        }
        let choice = match self.choose(now, id) {
            Ok(choice) => choice,
            Err(cause) => {
                self.refresh_route(now, id);
                return self.abandon(now, id, cause);
            }
        };
        let send = &mut self.sends[id];
        if let Some(until) = send.retry.backoff_until().filter(|&until| now.monotonic < until)
            && send.failures.iter().any(|attempt| *attempt.queue.broker == *choice.broker())
        {
            return self.sends.wait(id, Wait::Backoff(topic), until);
        }
        match send.retry.step(&self.config.retry, Input::Ready { brokers: choice.brokers }, now.monotonic) {
            Step::Attempt { deadline } => {
                send.current = Some(Current { choice, started: now.monotonic, deadline });
                self.start_attempt(now, id);
            }
            step if send.failures.is_empty() => self.give_up(now, id, step, Cause::TimedOut),
            step => self.give_up(now, id, step, Cause::Attempts),
        }
    }

    /// The queue of the next attempt.
    fn choose(&mut self, now: Now, id: SendId) -> Result<QueueChoice, Cause> {
        let send = &self.sends[id];
        let queues = &mut self.topics[send.topic].queues;
        let stays = send.order.is_some() || self.config.retry.same_broker;
        let (broker, queue_id) = match (&send.current, &send.order) {
            (Some(Current { choice, .. }), _) if stays => (&choice.destination.broker, choice.queue_id),
            (_, Some(Order::Queue(queue))) => (&queue.broker, queue.id),
            (_, Some(Order::Key(key))) => {
                let choice = queues.by_key(*key).ok_or_else(|| Cause::NoSuchQueue("the queue of its key".into()))?;
                return Ok(choice);
            }
            (_, None) => {
                let (selector, message) = (&self.config.queue_selector, send.payload.first_message());
                let choice = queues.choose(selector, message, &send.failed_attempts(), &self.health, now.monotonic);
                let choice = choice.expect("there are queues");
                return Ok(if stays { QueueChoice { brokers: 1, ..choice } } else { choice });
            }
        };
        let missing = || Cause::NoSuchQueue(format!("queue {queue_id} of {broker:?}"));
        queues.find(broker, queue_id).ok_or_else(missing)
    }

    /// Sends the current attempt, once its broker has answered a heartbeat if it needs that.
    pub(super) fn start_attempt(&mut self, now: Now, id: SendId) {
        let send = &self.sends[id];
        // A broker passes a reply only to a client that it knows, and its answer to a heartbeat shows its version.
        if let Payload::Single(_, single) = &send.payload
            && (single.traits.has_timer || single.role == Role::Request)
        {
            let (has_timer, deadline) = (single.traits.has_timer, send.current().deadline);
            let master = send.current().choice.destination.master.clone();
            match self.register(now, &master) {
                (connection, Registration::Pending) => {
                    return self.sends.wait(id, Wait::Heartbeat(connection), deadline);
                }
                (_, Registration::Accepted { is_apache_4: true }) if has_timer => {
                    return self.fail_attempt(now, id, Input::NotSent, Problem::TimersUnsupported);
                }
                _ => {}
            }
        }

        let send = &self.sends[id];
        let (Current { choice, deadline, .. }, oneway) = (send.current(), send.retry.mode() == Mode::Oneway);
        let deadline = *deadline;
        let connection = self.client.endpoint.connection_to(&choice.destination.send_address).unwrap_or_else(|| {
            let destination = self.sends[id].current().choice.destination.clone();
            self.register(now, &destination.master);
            self.client.endpoint.connect(now, &destination.send_address)
        });
        if self.config.intercept_requests {
            let send = &self.sends[id];
            let request = self.encoder.encode(now, send, &self.topics[send.topic], |code, fields, body| {
                Request::new(code, fields).with_body(body.clone())
            });
            self.call(connection, if oneway { request.oneway() } else { request }, deadline, Token::Attempt(id));
        } else {
            self.client.endpoint.request_deferred(connection, oneway, deadline, Token::Attempt(id));
        }
    }

    pub(super) fn handle_attempt_answer(&mut self, now: Now, id: SendId, answer: Result<Frame, Failure>) {
        let frame = match answer {
            Ok(frame) => frame,
            Err(failure) => {
                let input = if failure.sent { Input::Unanswered } else { Input::NotSent };
                return self.fail_attempt(now, id, input, Problem::Transport(failure));
            }
        };
        let code = frame.response_code();
        let Some(status) = SendStatus::of(code) else {
            let problem = Problem::Answered { code, remark: excerpt(&frame.remark) };
            return self.fail_attempt(now, id, Input::Answered(code), problem);
        };
        let response = match frame.fields.parse::<SendResponse<'_>>() {
            Ok(response) => response,
            Err(error) => return self.fail_attempt(now, id, Input::Unanswered, Problem::Unreadable(error)),
        };
        let step = self.end_attempt(now, id, Input::Answered(code), true);
        let choice = self.sends[id].current().choice.clone();
        if step == Step::Retry {
            self.sends[id].fallback = Some(Box::new((choice, frame)));
            return self.note_failure(now, id, step, Problem::NotDurable(status, code));
        }
        self.succeed(now, id, Success::Stored { choice: &choice, status, response: &response });
    }

    pub(super) fn handle_attempt_written(&mut self, now: Now, id: SendId) {
        self.end_attempt(now, id, Input::Written, true);
        self.succeed(now, id, Success::Written);
    }

    /// Ends the wait of a send whose timer ran out.
    pub(super) fn handle_send_timeout(&mut self, now: Now, id: SendId) {
        match self.sends.wake(id).expect("a send with a timer waits") {
            Wait::Linger(_) | Wait::Backoff(_) | Wait::ReplyBrokers => self.dispatch(now, id),
            Wait::Turn(_) => self.abandon(now, id, Cause::TimedOut),
            Wait::Route(topic) => {
                let error = self.client.router.unanswered(&self.topics[topic].wire_name);
                self.abandon(now, id, Cause::NoRoute(error));
            }
            Wait::Heartbeat(connection) => {
                let is_open = self.client.endpoint.addresses(connection).is_some();
                let cause = if is_open { FailureCause::TimedOut } else { FailureCause::StillConnecting };
                self.fail_attempt(now, id, Input::NotSent, Problem::Transport(Failure { cause, sent: false }));
            }
            Wait::Reply => self.abandon(now, id, Cause::NoReply),
        }
    }

    pub(super) fn fail_attempt(&mut self, now: Now, id: SendId, input: Input, problem: Problem) {
        // These say something about the message, and nothing against the broker.
        let is_sound = matches!(
            problem,
            Problem::TimersUnsupported
                | Problem::Answered { code: ResponseCode::MESSAGE_ILLEGAL, .. }
                | Problem::Transport(Failure { cause: FailureCause::TooLarge(_), .. })
        );
        if !is_sound {
            self.refresh_route(now, id);
        }
        let step = self.end_attempt(now, id, input, is_sound);
        self.note_failure(now, id, step, problem);
    }

    /// Ends a send that can make no further attempt.
    pub(super) fn abandon(&mut self, now: Now, id: SendId, cause: Cause) {
        let step = self.sends[id].retry.step(&self.config.retry, Input::Abandoned, now.monotonic);
        self.give_up(now, id, step, cause);
    }

    fn end_attempt(&mut self, now: Now, id: SendId, input: Input, is_broker_sound: bool) -> Step {
        let send = &mut self.sends[id];
        let Current { choice, started, .. } = send.current();
        let latency = now.monotonic.duration_since(*started);
        if self.config.fault_tolerance.is_some() || !self.config.queue_selector.is_rotation() {
            match is_broker_sound {
                true => self.health.record_latency(choice.broker(), latency, now.monotonic),
                false => self.health.record_failure(choice.broker(), now.monotonic),
            }
        }
        if matches!(input, Input::Written | Input::Answered(ResponseCode::SUCCESS)) {
            return send.retry.step(&self.config.retry, input, now.monotonic);
        }
        let mut failures = send.failed_attempts();
        failures.push(FailedAttempt::new(choice.destination.broker.clone(), input, latency));
        send.retry.step_with(&self.config.retry, input, &failures, now.monotonic)
    }

    fn note_failure(&mut self, now: Now, id: SendId, step: Step, problem: Problem) {
        let is_stopped = self.is_stopped();
        let send = &mut self.sends[id];
        let Current { choice: QueueChoice { destination, queue_id, .. }, started, .. } = send.current();
        let attempt = Attempt {
            queue: Queue::new(self.topics[send.topic].name.clone(), destination.broker.clone(), *queue_id),
            address: destination.send_address.clone(),
            elapsed: now.monotonic.duration_since(*started),
            problem,
        };
        send.failures.push(attempt.clone());
        if step != Step::Retry {
            self.give_up(now, id, step, Cause::Attempts);
        } else if is_stopped || send.reply.is_some() {
            self.abandon(now, id, Cause::Closed);
        } else {
            if !matches!(send.role(), Role::Trace(_)) {
                self.stats.retries += 1;
                self.events.push_back(Event::Retrying(attempt));
            }
            self.dispatch(now, id);
        }
    }

    fn refresh_route(&mut self, now: Now, id: SendId) {
        if self.config.refresh_on_failure && !self.is_stopped() {
            self.client.router.refresh(now.monotonic, &self.topics[self.sends[id].topic].wire_name);
        }
    }
}
