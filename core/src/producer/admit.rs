//! Accepting sends: the limits on what is in flight, batches, and the turns of ordered sends.

use alloc::vec::Vec;
use core::mem;

use super::pending::{Batch, Payload, PendingSend, Wait};
use super::prepare::{Content, Role, Single, bar_to_batching};
use super::topics::TopicId;
use super::{Outgoing, Producer, SendOptions, Ticket, encode};
use crate::message::{MAX_PROPERTIES_BYTES, Message};
use crate::send::{Mode, Retry};
use crate::{Instant, Now};

/// A broker answers a batch with each message's id in one header, which must stay within what we read.
const MAX_BATCH_MESSAGES: usize = 16_384;
/// A broker may refuse properties that are near their limit, and would then refuse the whole automatic batch.
const MAX_GATHERED_PROPERTIES_BYTES: usize = MAX_PROPERTIES_BYTES / 2;

/// What is in flight, against the limits on that. See [`Producer::room`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    count: usize,
    bytes: usize,
    /// A closing producer has none, since it fails each send at once.
    limits: Option<(usize, usize)>,
}

/// What the caller said about a send, beside its messages.
#[derive(Clone)]
pub(super) struct Submission {
    pub(super) mode: Mode,
    pub(super) options: SendOptions,
    /// From when its timeout counts.
    pub(super) start: Instant,
}

impl Room {
    /// Counts `outgoing` as in flight, if there is room for it.
    pub fn take(&mut self, outgoing: &Outgoing) -> bool {
        let (count, bytes) = outgoing.weight();
        let (count, bytes) = (self.count + count, self.bytes + bytes);
        let fits = self.limits.is_none_or(|(max_count, max_bytes)| count <= max_count && bytes <= max_bytes);
        if !fits && self.count > 0 {
            return false;
        }
        (self.count, self.bytes) = (count, bytes);
        true
    }
}

impl Producer {
    /// Accepts a send, which then ends with one [`Event::Sent`](super::Event::Sent) for each of its messages. Returns
    /// the ticket of the first; see [`Ticket::nth`].
    ///
    /// Gives it back if it would pass the limits on messages or bytes in flight; offer it again when a send has ended.
    /// One that is over a limit by itself is accepted when nothing else is in flight.
    pub fn send(&mut self, now: Now, outgoing: Outgoing) -> Result<Ticket, Outgoing> {
        let mut room = self.room();
        if !room.take(&outgoing) {
            return Err(outgoing);
        }
        (self.stats.in_flight, self.stats.in_flight_bytes) = (room.count, room.bytes);

        let first = self.next_ticket;
        let Outgoing { content, options, mode, start } = outgoing;
        let submission =
            Submission { mode, options, start: start.map_or(now.monotonic, |start| start.min(now.monotonic)) };
        match content {
            Content::Single(single) => self.admit_single(now, single, submission),
            Content::Batch(messages) => self.admit_batch(now, messages, &submission),
        }
        self.advance(now);
        Ok(first)
    }

    /// What the limits on sends in flight leave now. A caller that queues sends on their way here can count them
    /// against it: as many as it [takes](Room::take), [`send`](Self::send) accepts.
    #[doc(hidden)]
    pub fn room(&self) -> Room {
        let limits = self.is_open().then_some((self.config.max_in_flight, self.config.max_in_flight_bytes));
        Room { count: self.stats.in_flight, bytes: self.stats.in_flight_bytes, limits }
    }

    /// The counters, with the sends that `room` has taken on their way here, unless they are bound to fail on arrival.
    #[doc(hidden)]
    pub fn stats_with(&self, room: Room) -> super::ProducerStats {
        let mut stats = self.stats();
        if self.is_open() {
            (stats.in_flight, stats.in_flight_bytes) = (room.count, room.bytes);
        }
        stats
    }

    pub(super) fn admit_single(&mut self, now: Now, mut single: Single, submission: Submission) {
        let ticket = self.identify(now, &mut single.message);
        let topic = match single.role {
            Role::Trace(_) => self.use_wire_topic(single.message.topic()),
            _ => self.use_topic(single.message.topic()),
        };
        if let Some(auto) = self.config.auto_batch
            && (single.role, &submission.options) == (Role::Plain, &SendOptions::default())
            && submission.mode != Mode::Oneway
            && single.compressed.is_none()
            && bar_to_batching(&single.message).is_none()
            && single.message.properties().as_bytes().len() <= MAX_GATHERED_PROPERTIES_BYTES
            && encode::entry_bytes(&self.config, &single.message) < auto.bytes
            && self.is_open()
        {
            return self.gather(now, topic, ticket, single, submission, auto);
        }
        let send = self.pending_send(topic, Payload::Single(ticket, single), submission);
        self.launch(now, send);
    }

    fn admit_batch(&mut self, now: Now, messages: Vec<Message>, submission: &Submission) {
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
            let topic = self.use_topic(part.entries[0].1.topic());
            let send = self.pending_send(topic, Payload::Batch(part), submission.clone());
            self.launch(now, send);
        }
    }

    /// Adds a message to the automatic batch of its kind, and sends that when it is full.
    fn gather(
        &mut self,
        now: Now,
        topic: TopicId,
        ticket: Ticket,
        single: Single,
        submission: Submission,
        auto: super::config::AutoBatch,
    ) {
        let wait = Wait::Linger((topic, submission.mode == Mode::Awaited, single.traits.skips_store_wait));
        let bytes = encode::entry_bytes(&self.config, &single.message);
        if let Some(id) = self.sends.waiter(&wait, None)
            && let Payload::Batch(batch) = &mut self.sends[id].payload
        {
            if batch.encoded_bytes + bytes <= auto.bytes && batch.entries.len() < MAX_BATCH_MESSAGES {
                batch.encoded_bytes += bytes;
                batch.entries.push((ticket, single.message));
                return self.topics.release(topic);
            }
            self.sends.wake(id);
            self.dispatch(now, id);
        }
        let batch = Batch { entries: alloc::vec![(ticket, single.message)], encoded_bytes: bytes };
        let send = self.pending_send(topic, Payload::Batch(batch), submission);
        let id = self.sends.insert(send);
        self.sends.wait(id, wait, now.monotonic + auto.linger);
    }

    /// Sends every automatic batch as it is.
    pub(super) fn stop_lingering(&mut self, now: Now) {
        while let Some(id) = self.sends.lingering() {
            self.sends.wake(id);
            self.dispatch(now, id);
        }
    }

    fn identify(&mut self, now: Now, message: &mut Message) -> Ticket {
        message.0.unique_key.get_or_insert_with(|| self.unique_keys.next(now));
        self.ticket()
    }

    fn pending_send(
        &self,
        topic: TopicId,
        payload: Payload,
        Submission { mode, options, start }: Submission,
    ) -> PendingSend {
        let deadline = start + options.timeout.unwrap_or(self.config.send_timeout);
        let retry = Retry::new(mode, deadline).with_seed(self.jitter_seed.wrapping_add(payload.ticket().0));
        PendingSend {
            topic,
            payload,
            order: options.order,
            retry,
            accepted: start,
            current: None,
            failures: Vec::new(),
            fallback: None,
            reply: None,
            waiting: None,
        }
    }

    fn launch(&mut self, now: Now, mut send: PendingSend) {
        let (role, deadline) = (send.role(), send.retry.deadline());
        let is_refused = !self.is_open() && !matches!(role, Role::Trace(_));
        if is_refused {
            send.order = None;
        }
        let turn_key = send.turn_key();
        let id = self.sends.insert(send);
        if role == Role::Request {
            self.requests.insert(id.ticket, id);
        }
        if is_refused {
            return self.abandon(now, id, super::error::Cause::Closed);
        }
        match turn_key.map(|key| self.turns.take(key, id)) {
            Some(Err(key)) => self.sends.wait(id, Wait::Turn(key), deadline),
            Some(Ok(())) | None => self.dispatch(now, id),
        }
    }
}
