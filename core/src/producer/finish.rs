//! The end of a flight: its results, and what was waiting for it.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::error::Cause;
use super::event::Stored;
use super::flight::{Flight, FlightId, Payload, Wait};
use super::prepare::{Role, weight};
use super::{Event, Outcome, Packed, Producer, Receipt, SendError, SendStatus, Sent, Ticket};
use crate::Now;
use crate::message::{Message, Queue, UnreadOffsetId};
use crate::send::{Delivery, Pick, Step};
use crate::wire::commands::SendResponse;

#[derive(Clone, Copy)]
pub(super) enum Success<'a> {
    Stored { pick: &'a Pick, status: SendStatus, response: &'a SendResponse<'a> },
    Written,
}

impl Producer {
    /// Ends a flight whose latest input was not a success, as the retry machine's last `step` says.
    pub(super) fn settle(&mut self, now: Now, id: FlightId, step: Step, cause: Cause) {
        let flight = &mut self.flights[id];
        if let Some(reply) = flight.reply.take() {
            return self.finish_request(id, *reply);
        }
        match (step, flight.fallback.take()) {
            (Step::Fail(delivery), _) => self.fail(now, id, cause, delivery),
            (_, Some(fallback)) => {
                let (pick, frame) = &*fallback;
                let status = SendStatus::of(frame.response_code()).expect("it was read before");
                let response = &frame.fields.parse().expect("it was read before");
                self.succeed(now, id, Success::Stored { pick, status, response });
            }
            // A stored request that got no reply.
            (_, None) => self.fail(now, id, cause, Delivery::Unknown),
        }
    }

    pub(super) fn succeed(&mut self, now: Now, id: FlightId, success: Success<'_>) {
        self.leave_lane(id);
        let Success::Stored { pick, status, response } = success else {
            for (ticket, message) in self.remove(id).payload.into_messages() {
                self.report(ticket, Ok(Sent { message, outcome: Outcome::Written }));
            }
            return;
        };
        self.trace_stored(now, id, pick, status, response);

        let flight = &mut self.flights[id];
        let role = flight.role();
        if role == Role::Request {
            let deadline = flight.retry.deadline();
            flight.fallback = None;
            return match flight.reply.take() {
                Some(reply) => self.finish_request(id, *reply),
                None if self.is_stopped() => self.abandon(now, id, Cause::Closed),
                None => self.flights.wait(id, Wait::Reply, deadline),
            };
        }
        let Flight { topic, payload, failures, .. } = self.remove(id);
        if let Role::Trace(_) = role {
            return;
        }

        let is_batch = matches!(payload, Payload::Batch(_));
        let mut offset_ids = response.offset_ids.splitn(if is_batch { usize::MAX } else { 1 }, ',');
        for (index, (ticket, message)) in (0..).zip(payload.into_messages()) {
            let receipt = Receipt(Box::new(Stored {
                status,
                unique_key: message.unique_key().expect("an accepted message has a key"),
                offset_id: UnreadOffsetId::new(offset_ids.next().unwrap_or_default()),
                queue: Queue {
                    topic: self.topics[topic].name.clone(),
                    broker: pick.destination.broker.clone(),
                    id: response.queue_id.try_into().unwrap_or(pick.queue_id),
                },
                queue_offset: u64::try_from(response.queue_offset).unwrap_or(0) + index,
            }));
            let outcome = match role {
                Role::Half => self
                    .open_transaction(now, &message, &receipt, pick)
                    .map(|transaction| Outcome::Prepared(receipt, Box::new(transaction))),
                _ => Ok(Outcome::Stored(receipt)),
            };
            let result = match outcome {
                Ok(outcome) => Ok(Sent { message, outcome }),
                Err(cause) => Err(SendError::new(cause, Delivery::Unknown, failures.as_slice().into(), message)),
            };
            self.report(ticket, result);
        }
    }

    pub(super) fn finish_request(&mut self, id: FlightId, reply: Packed) {
        self.leave_lane(id);
        if let Some((ticket, message)) = self.remove(id).payload.into_messages().next() {
            self.report(ticket, Ok(Sent { message, outcome: Outcome::Replied(reply) }));
        }
    }

    fn fail(&mut self, now: Now, id: FlightId, cause: Cause, delivery: Delivery) {
        let order = self.flights[id].order.clone().map(|order| (self.flights[id].topic, order));
        let flight = self.remove(id);
        if let (Role::Trace(records), Some(tracer)) = (flight.role(), &mut self.tracer) {
            return tracer.handle_lost(records);
        }
        let attempts = Arc::<[_]>::from(flight.failures);
        for (ticket, message) in flight.payload.into_messages() {
            self.report(ticket, Err(SendError::new(cause.clone(), delivery, attempts.clone(), message)));
        }
        if let Some(lane) = order {
            if self.lanes.get(&lane) == Some(&id) {
                self.lanes.remove(&lane);
            }
            for follower in self.flights.wake_all(&Wait::Turn(lane), Some(id)) {
                self.flights[follower].order = None;
                self.abandon(now, follower, Cause::EarlierSendFailed);
            }
        }
    }

    /// Lets the next send of a stored flight's lane go.
    fn leave_lane(&mut self, id: FlightId) {
        let flight = &mut self.flights[id];
        let Some(lane) = flight.order.take().map(|order| (flight.topic, order)) else { return };
        match self.flights.waiter(&Wait::Turn(lane.clone()), None) {
            Some(next) => {
                self.flights.wake(next);
                self.lanes.insert(lane, next);
                self.next_in_lane.push_back(next);
            }
            None => drop(self.lanes.remove(&lane)),
        }
    }

    fn remove(&mut self, id: FlightId) -> Flight {
        let flight = self.flights.remove(id);
        self.topics.release(flight.topic);
        match flight.role() {
            Role::Request => drop(self.requests.remove(&id.ticket)),
            Role::Trace(_) => self.traces_in_flight -= 1,
            Role::Plain | Role::Half => {}
        }
        flight
    }

    fn report(&mut self, ticket: Ticket, result: Result<Sent, SendError>) {
        let (message, counter): (&Message, _) = match &result {
            Ok(sent) => (&sent.message, &mut self.stats.sent),
            Err(error) => (error.message(), &mut self.stats.failed),
        };
        *counter += 1;
        self.stats.in_flight -= 1;
        self.stats.in_flight_bytes -= weight(message);
        self.events.push_back(Event::Sent { ticket, result });

        self.flushes.retain_mut(|(flush, left)| {
            *left -= usize::from(ticket < *flush);
            if *left == 0 {
                self.events.push_back(Event::Flushed(*flush));
            }
            *left > 0
        });
    }
}
