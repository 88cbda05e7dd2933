//! The end of a send: its results, and what was waiting for it.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::error::Cause;
use super::event::Stored;
use super::pending::{Payload, PendingSend, SendId, Wait};
use super::prepare::{Role, weight};
use super::{Event, Outcome, Packed, Producer, Receipt, SendError, SendStatus, Sent, Ticket};
use crate::Now;
use crate::message::{Message, Queue, UnreadOffsetId};
use crate::send::{Delivery, QueueChoice, Step};
use crate::wire::commands::SendResponse;

#[derive(Clone, Copy)]
pub(super) enum Success<'a> {
    Stored { choice: &'a QueueChoice, status: SendStatus, response: &'a SendResponse<'a> },
    Written,
}

impl Producer {
    /// Ends a send whose latest input was not a success, as the retry machine's last `step` says.
    pub(super) fn give_up(&mut self, now: Now, id: SendId, step: Step, cause: Cause) {
        let send = &mut self.sends[id];
        if let Some(reply) = send.reply.take() {
            return self.finish_request(id, *reply);
        }
        match (step, send.fallback.take()) {
            (Step::Fail(delivery), _) => self.fail(now, id, cause, delivery),
            (_, Some(fallback)) => {
                let (choice, frame) = &*fallback;
                let status = SendStatus::of(frame.response_code()).expect("it was read before");
                let response = &frame.fields.parse().expect("it was read before");
                self.succeed(now, id, Success::Stored { choice, status, response });
            }
            // A stored request that got no reply.
            (_, None) => self.fail(now, id, cause, Delivery::Unknown),
        }
    }

    pub(super) fn succeed(&mut self, now: Now, id: SendId, success: Success<'_>) {
        self.pass_turn(id);
        let Success::Stored { choice, status, response } = success else {
            for (ticket, message) in self.remove(id).payload.into_messages() {
                self.report(ticket, Ok(Sent { message, outcome: Outcome::Written }));
            }
            return;
        };
        self.trace_stored(now, id, choice, status, response);

        let send = &mut self.sends[id];
        let role = send.role();
        if role == Role::Request {
            let deadline = send.retry.deadline();
            send.fallback = None;
            return match send.reply.take() {
                Some(reply) => self.finish_request(id, *reply),
                None if self.is_stopped() => self.abandon(now, id, Cause::Closed),
                None => self.sends.wait(id, Wait::Reply, deadline),
            };
        }
        let PendingSend { topic, payload, failures, .. } = self.remove(id);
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
                    broker: choice.destination.broker.clone(),
                    id: response.queue_id.try_into().unwrap_or(choice.queue_id),
                },
                queue_offset: u64::try_from(response.queue_offset).unwrap_or(0) + index,
            }));
            let outcome = match role {
                Role::Half => self
                    .open_transaction(now, &message, &receipt, choice)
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

    pub(super) fn finish_request(&mut self, id: SendId, reply: Packed) {
        self.pass_turn(id);
        if let Some((ticket, message)) = self.remove(id).payload.into_messages().next() {
            self.report(ticket, Ok(Sent { message, outcome: Outcome::Replied(reply) }));
        }
    }

    fn fail(&mut self, now: Now, id: SendId, cause: Cause, delivery: Delivery) {
        let turn_key = self.sends[id].turn_key();
        let send = self.remove(id);
        if let (Role::Trace(records), Some(tracer)) = (send.role(), &mut self.tracer) {
            return tracer.handle_lost(records);
        }
        let attempts = Arc::<[_]>::from(send.failures);
        for (ticket, message) in send.payload.into_messages() {
            self.report(ticket, Err(SendError::new(cause.clone(), delivery, attempts.clone(), message)));
        }
        if let Some(key) = turn_key {
            self.turns.release(key.clone(), id);
            for follower in self.sends.wake_all(&Wait::Turn(key), Some(id)) {
                self.sends[follower].order = None;
                self.abandon(now, follower, Cause::EarlierSendFailed);
            }
        }
    }

    /// Lets the next send with the same key or queue go, now that this one is stored.
    fn pass_turn(&mut self, id: SendId) {
        let send = &mut self.sends[id];
        let Some(key) = send.order.take().map(|order| (send.topic, order)) else { return };
        match self.sends.waiter(&Wait::Turn(key.clone()), None) {
            Some(next) => {
                self.sends.wake(next);
                self.turns.pass(key, next);
            }
            None => self.turns.release(key, id),
        }
    }

    fn remove(&mut self, id: SendId) -> PendingSend {
        let send = self.sends.remove(id);
        self.topics.release(send.topic);
        match send.role() {
            Role::Request => drop(self.requests.remove(&id.ticket)),
            Role::Trace(_) => self.traces_in_flight -= 1,
            Role::Plain | Role::Half => {}
        }
        send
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
        self.flushes.handle_ended(ticket, |flush| self.events.push_back(Event::Flushed(flush)));
    }
}
