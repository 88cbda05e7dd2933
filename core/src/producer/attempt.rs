//! Attempts: choosing a queue, and turning how an attempt ended into the retry machine's input.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use super::error::{Cause, Problem};
use super::finish::Success;
use super::flight::{Current, FlightId, Payload, Wait};
use super::prepare::{Order, Role};
use super::{Attempt, Event, Producer, SendStatus, Token};
use crate::Now;
use crate::client::Registration;
use crate::message::Queue;
use crate::remoting::{Failure, FailureCause, Request};
use crate::route::excerpt;
use crate::send::{Input, Mode, Pick, Step};
use crate::wire::commands::SendResponse;
use crate::wire::{Frame, ResponseCode};

impl Producer {
    /// Begins a flight's next attempt, as soon as its topic has a route.
    pub(super) fn dispatch(&mut self, now: Now, id: FlightId) {
        if self.is_stopped() {
            return self.abandon(now, id, Cause::Closed);
        }
        let (topic, deadline) = (self.flights[id].topic, self.flights[id].retry.deadline());
        if self.topics[topic].queues.is_empty() {
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, deadline);
            return self.flights.wait(id, Wait::Route(topic), deadline);
        }
        if self.flights[id].role() == Role::Request
            && let Some(until) = self.introduce(now, id)
        {
            return self.flights.wait(id, Wait::Introduction, until);
        }
        let (pick, brokers) = match self.choose(now, id) {
            Ok(choice) => choice,
            Err(cause) => {
                self.refresh_route(now, id);
                return self.abandon(now, id, cause);
            }
        };
        let flight = &mut self.flights[id];
        match flight.retry.step(&self.config.retry, Input::Ready { brokers }, now.monotonic) {
            Step::Attempt { deadline } => {
                flight.current = Some(Current { pick, started: now.monotonic, deadline });
                self.start_attempt(now, id);
            }
            step => self.settle(now, id, step, Cause::TimedOut),
        }
    }

    /// The queue of the next attempt, and how many brokers could have been chosen.
    fn choose(&mut self, now: Now, id: FlightId) -> Result<(Pick, u32), Cause> {
        let flight = &self.flights[id];
        let queues = &mut self.topics[flight.topic].queues;
        let stays = flight.order.is_some() || self.config.retry.same_broker;
        let (broker, queue_id) = match (&flight.current, &flight.order) {
            (Some(Current { pick, .. }), _) if stays => (&pick.destination.broker, pick.queue_id),
            (_, Some(Order::Queue(queue))) => (&queue.broker, queue.id),
            (_, Some(Order::Key(key))) => {
                let pick = queues.by_key(*key).ok_or_else(|| Cause::NoSuchQueue("the queue of its key".into()))?;
                return Ok((pick, 1));
            }
            (_, None) => {
                let failed: Vec<_> = flight.failures.iter().map(|attempt| &*attempt.queue.broker).collect();
                let (pick, brokers) = queues.next(&failed, &self.health, now.monotonic).expect("there are queues");
                return Ok((pick, if stays { 1 } else { brokers }));
            }
        };
        let missing = || Cause::NoSuchQueue(format!("queue {queue_id} of {broker:?}"));
        Ok((queues.find(broker, queue_id).ok_or_else(missing)?, 1))
    }

    /// Sends the current attempt, once its broker has answered a heartbeat if it needs that.
    pub(super) fn start_attempt(&mut self, now: Now, id: FlightId) {
        let flight = &self.flights[id];
        // A broker passes a reply only to a client that it knows, and its answer to a heartbeat shows its version.
        if let Payload::Single(_, single) = &flight.payload
            && (single.traits.has_timer || single.role == Role::Request)
        {
            let (has_timer, deadline) = (single.traits.has_timer, flight.current().deadline);
            let master = flight.current().pick.destination.master.clone();
            match self.register(now, &master) {
                (connection, Registration::Pending) => {
                    return self.flights.wait(id, Wait::Greeting(connection), deadline);
                }
                (_, Registration::Accepted { is_apache_4: true }) if has_timer => {
                    return self.fail_attempt(now, id, Input::NotSent, Problem::TimersUnsupported);
                }
                _ => {}
            }
        }

        let flight = &self.flights[id];
        let (Current { pick, deadline, .. }, oneway) = (flight.current(), flight.retry.mode() == Mode::Oneway);
        let deadline = *deadline;
        let connection = self.client.endpoint.connection_to(&pick.destination.send_address).unwrap_or_else(|| {
            let destination = self.flights[id].current().pick.destination.clone();
            self.register(now, &destination.master);
            self.client.endpoint.connect(now, &destination.send_address)
        });
        if self.config.intercept_requests {
            let flight = &self.flights[id];
            let request = self.encoder.encode(now, flight, &self.topics[flight.topic], |code, fields, body| {
                Request::new(code, fields).with_body(body.clone())
            });
            self.call(connection, if oneway { request.oneway() } else { request }, deadline, Token::Attempt(id));
        } else {
            self.client.endpoint.request_deferred(connection, oneway, deadline, Token::Attempt(id));
        }
    }

    pub(super) fn handle_attempt_answer(&mut self, now: Now, id: FlightId, answer: Result<Frame, Failure>) {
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
        let pick = self.flights[id].current().pick.clone();
        if step == Step::Retry {
            self.flights[id].fallback = Some(Box::new((pick, frame)));
            return self.note_failure(now, id, step, Problem::NotDurable(status));
        }
        self.succeed(now, id, Success::Stored { pick: &pick, status, response: &response });
    }

    pub(super) fn handle_attempt_written(&mut self, now: Now, id: FlightId) {
        self.end_attempt(now, id, Input::Written, true);
        self.succeed(now, id, Success::Written);
    }

    /// Ends the wait of a flight whose timer ran out.
    pub(super) fn handle_flight_timeout(&mut self, now: Now, id: FlightId) {
        match self.flights.wake(id).expect("a flight with a timer waits") {
            Wait::Linger(_) | Wait::Introduction => self.dispatch(now, id),
            Wait::Turn(_) => self.abandon(now, id, Cause::TimedOut),
            Wait::Route(topic) => {
                let error = self.client.router.unanswered(&self.topics[topic].wire_name);
                self.abandon(now, id, Cause::NoRoute(error));
            }
            Wait::Greeting(connection) => {
                let is_open = self.client.endpoint.addresses(connection).is_some();
                let cause = if is_open { FailureCause::TimedOut } else { FailureCause::StillConnecting };
                self.fail_attempt(now, id, Input::NotSent, Problem::Transport(Failure { cause, sent: false }));
            }
            Wait::Reply => self.abandon(now, id, Cause::NoReply),
        }
    }

    pub(super) fn fail_attempt(&mut self, now: Now, id: FlightId, input: Input, problem: Problem) {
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

    /// Ends a flight that can make no further attempt.
    pub(super) fn abandon(&mut self, now: Now, id: FlightId, cause: Cause) {
        let step = self.flights[id].retry.step(&self.config.retry, Input::Abandoned, now.monotonic);
        self.settle(now, id, step, cause);
    }

    fn end_attempt(&mut self, now: Now, id: FlightId, input: Input, is_broker_sound: bool) -> Step {
        let flight = &mut self.flights[id];
        let Current { pick, started, .. } = flight.current();
        let latency = is_broker_sound.then(|| now.monotonic.duration_since(*started));
        self.health.record(&pick.destination.broker, latency, now.monotonic);
        flight.retry.step(&self.config.retry, input, now.monotonic)
    }

    fn note_failure(&mut self, now: Now, id: FlightId, step: Step, problem: Problem) {
        let is_stopped = self.is_stopped();
        let flight = &mut self.flights[id];
        let Current { pick: Pick { destination, queue_id }, started, .. } = flight.current();
        let attempt = Attempt {
            queue: Queue::new(self.topics[flight.topic].name.clone(), destination.broker.clone(), *queue_id),
            address: destination.send_address.clone(),
            elapsed: now.monotonic.duration_since(*started),
            problem,
        };
        flight.failures.push(attempt.clone());
        if step != Step::Retry {
            self.settle(now, id, step, Cause::Attempts);
        } else if is_stopped || flight.reply.is_some() {
            self.abandon(now, id, Cause::Closed);
        } else {
            if !matches!(flight.role(), Role::Trace(_)) {
                self.stats.retries += 1;
                self.events.push_back(Event::Retrying(attempt));
            }
            self.dispatch(now, id);
        }
    }

    fn refresh_route(&mut self, now: Now, id: FlightId) {
        if self.config.refresh_on_failure && !self.is_stopped() {
            self.client.router.refresh(now.monotonic, &self.topics[self.flights[id].topic].wire_name);
        }
    }
}
