//! Accepting sends: the limits on what is in flight, batches, and the lanes of ordered sends.

use alloc::vec::Vec;
use core::mem;

use super::flight::{Batch, Flight, Payload, Wait};
use super::prepare::{Content, Role, Single};
use super::topics::TopicId;
use super::{Outgoing, Producer, SendOptions, Ticket, encode};
use crate::message::Message;
use crate::send::{Mode, Retry};
use crate::{Instant, Now};

/// A broker answers a batch with each message's id in one header, which must stay within what we read.
const MAX_BATCH_MESSAGES: usize = 16_384;

impl Producer {
    /// Accepts a send, which then ends with one [`Event::Sent`](super::Event::Sent) for each of its messages. Returns
    /// the ticket of the first; see [`Ticket::nth`].
    ///
    /// Gives it back if it would pass the limits on messages or bytes in flight; offer it again when a send has ended.
    /// One that is over a limit by itself is accepted when nothing else is in flight.
    #[expect(clippy::result_large_err, reason = "a box would be an allocation for each send that has to wait")]
    pub fn send(&mut self, now: Now, outgoing: Outgoing) -> Result<Ticket, Outgoing> {
        let (count, bytes) = outgoing.weight();
        let (count, bytes) = (self.stats.in_flight + count, self.stats.in_flight_bytes + bytes);
        let fits = count <= self.config.max_in_flight && bytes <= self.config.max_in_flight_bytes;
        if !fits && self.stats.in_flight > 0 && self.is_open() {
            return Err(outgoing);
        }
        (self.stats.in_flight, self.stats.in_flight_bytes) = (count, bytes);

        let first = self.next_ticket;
        let Outgoing { content, options, mode } = outgoing;
        match content {
            Content::Single(single) => self.admit_single(now, single, mode, options),
            Content::Batch(messages) => self.admit_batch(now, messages, mode, &options),
        }
        self.advance(now);
        Ok(first)
    }

    pub(super) fn admit_single(&mut self, now: Now, mut single: Single, mode: Mode, options: SendOptions) {
        let ticket = self.identify(now, &mut single.message);
        let topic = self.use_topic(&single.message.topic);
        if let Some(auto) = self.config.auto_batch
            && (single.role, &options) == (Role::Plain, &SendOptions::default())
            && mode != Mode::Oneway
            && single.compressed.is_none()
            && single.traits.bar_to_batching(&single.message).is_none()
            && encode::entry_bytes(&self.config, &single.message) < auto.bytes
            && self.is_open()
        {
            return self.gather(now, topic, ticket, single, mode, auto);
        }
        let flight = self.flight(now.monotonic, topic, Payload::Single(ticket, single), mode, options);
        self.launch(now, flight);
    }

    fn admit_batch(&mut self, now: Now, messages: Vec<Message>, mode: Mode, options: &SendOptions) {
        let mut parts = Vec::new();
        let mut part = Batch::default();
        for mut message in messages {
            let bytes = encode::entry_bytes(&self.config, &message);
            if part.encoded_bytes + bytes > self.config.max_message_bytes || part.entries.len() == MAX_BATCH_MESSAGES {
                parts.push(mem::take(&mut part));
            }
            part.encoded_bytes += bytes;
            part.entries.push((self.identify(now, &mut message), message));
        }
        for part in parts.into_iter().chain([part]) {
            let topic = self.use_topic(&part.entries[0].1.topic);
            let flight = self.flight(now.monotonic, topic, Payload::Batch(part), mode, options.clone());
            self.launch(now, flight);
        }
    }

    /// Adds a message to the automatic batch of its kind, and sends that when it is full.
    fn gather(
        &mut self,
        now: Now,
        topic: TopicId,
        ticket: Ticket,
        single: Single,
        mode: Mode,
        auto: super::config::AutoBatch,
    ) {
        let wait = Wait::Linger((topic, mode == Mode::Awaited, single.traits.skips_store_wait));
        let bytes = encode::entry_bytes(&self.config, &single.message);
        if let Some(id) = self.flights.waiter(&wait, None)
            && let Payload::Batch(batch) = &mut self.flights[id].payload
        {
            if batch.encoded_bytes + bytes <= auto.bytes && batch.entries.len() < MAX_BATCH_MESSAGES {
                batch.encoded_bytes += bytes;
                batch.entries.push((ticket, single.message));
                return self.topics.release(topic);
            }
            self.flights.wake(id);
            self.dispatch(now, id);
        }
        let batch = Batch { entries: alloc::vec![(ticket, single.message)], encoded_bytes: bytes };
        let flight = self.flight(now.monotonic, topic, Payload::Batch(batch), mode, SendOptions::default());
        let id = self.flights.insert(flight);
        self.flights.wait(id, wait, now.monotonic + auto.linger);
    }

    /// Sends every automatic batch as it is.
    pub(super) fn stop_lingering(&mut self, now: Now) {
        while let Some(id) = self.flights.lingering() {
            self.flights.wake(id);
            self.dispatch(now, id);
        }
    }

    fn identify(&mut self, now: Now, message: &mut Message) -> Ticket {
        message.unique_key.get_or_insert_with(|| self.unique_keys.next(now));
        self.ticket()
    }

    fn flight(&self, now: Instant, topic: TopicId, payload: Payload, mode: Mode, options: SendOptions) -> Flight {
        Flight {
            topic,
            payload,
            order: options.order,
            retry: Retry::new(mode, now + options.timeout.unwrap_or(self.config.send_timeout)),
            accepted: now,
            current: None,
            failures: Vec::new(),
            fallback: None,
            reply: None,
            waiting: None,
        }
    }

    fn launch(&mut self, now: Now, mut flight: Flight) {
        let (role, deadline) = (flight.role(), flight.retry.deadline());
        let is_refused = !self.is_open() && !matches!(role, Role::Trace(_));
        if is_refused {
            flight.order = None;
        }
        let lane = flight.order.clone().map(|order| (flight.topic, order));
        let id = self.flights.insert(flight);
        if role == Role::Request {
            self.requests.insert(id.ticket, id);
        }
        match lane {
            _ if is_refused => self.abandon(now, id, super::error::Cause::Closed),
            Some(lane) if self.lanes.contains_key(&lane) => self.flights.wait(id, Wait::Turn(lane), deadline),
            _ => {
                self.lanes.extend(lane.map(|lane| (lane, id)));
                self.dispatch(now, id);
            }
        }
    }
}
