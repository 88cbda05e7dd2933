//! The producer, as a state machine.
//!
//! A [`Preparer`] checks and compresses a message, [`Producer::send`] accepts it, and [`Event::Sent`] tells how it
//! ended. In between the machine finds the route, picks a queue and retries, with these promises:
//!
//! | Promise | Meaning |
//! |---|---|
//! | One result | Every accepted message ends exactly once, by its deadline |
//! | Honest failure | An error says whether the message may be stored, lists each attempt and gives the message back |
//! | Nothing late | No frame is encoded after its send has ended |
//! | One identity | Every attempt has the same unique key and body |
//! | Bounded | Messages in flight are limited by count and bytes |
//! | Ordered | The sends of a [`Sequence`] go one request at a time, and none overtakes one that failed |

mod acknowledgement;
mod auto_batch;
mod config;
mod dispatch;
mod encode;
mod error;
mod event;
mod flushes;
mod headers;
mod intercept;
mod latencies;
mod output;
mod packed;
mod payload;
mod pending;
mod prepare;
mod purpose;
mod recall;
mod receipt;
mod reply;
mod room;
mod sending;
mod sends;
mod sequence;
mod stats;
mod ticket;
mod topics;
mod trace;
mod transaction;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::time::Duration;

use bytes::Bytes;
pub use config::ProducerConfig;
pub use error::{Attempt, SendError, SendErrorKind};
pub use event::{Event, Outcome, Sent};
pub use intercept::InterceptedRequest;
pub use latencies::Latencies;
pub use packed::Packed;
pub use prepare::{Outgoing, Preparer, SendOptions};
pub use recall::{RecallError, RecallErrorKind};
pub use receipt::{Receipt, SendStatus};
pub use room::Room;
pub use sequence::Sequence;
pub use stats::{ProducerStats, TopicStats};
pub use ticket::Ticket;
pub use transaction::{Decision, HalfMessage};

use self::auto_batch::AutoBatches;
use self::dispatch::{CLOSED, Phase};
use self::encode::Encoder;
use self::intercept::{HeldRequest, HeldRequests};
use self::output::Output;
use self::pending::Submission;
use self::prepare::Content;
use self::purpose::Purpose;
use self::recall::Recalls;
use self::reply::ReplyTopics;
use self::room::Amount;
use self::sends::Sends;
use self::sequence::StoppedSequences;
use self::topics::Topics;
use self::trace::Tracing;
use crate::client::Client;
use crate::machine::delegate_to_endpoint;
use crate::message::{Message, UniqueKeys, name};
use crate::remoting::Credentials;
use crate::route::{ConfigError, RouteError, RouteErrorKind, Template};
use crate::send::BrokerHealth;
use crate::{ConnectionId, Instant, Machine, Now};

/// A producer that does no I/O. Drive it through [`Machine`].
#[derive(Debug)]
pub struct Producer {
    config: Arc<ProducerConfig>,
    phase: Phase,
    random: fastrand::Rng,
    jitter_seed: u64,
    unique_keys: UniqueKeys,
    next_heartbeat: Option<Instant>,
    decisions_in_flight: usize,

    client: Client<Purpose>,
    output: Output,
    topics: Topics,
    health: BrokerHealth,
    sends: Sends,
    stopped: StoppedSequences,
    auto_batches: Option<AutoBatches>,
    encoder: Encoder,
    held_requests: HeldRequests<Purpose>,
    reply_topics: ReplyTopics,
    recalls: Recalls,
    tracing: Option<Tracing>,
}

impl Producer {
    /// A producer with no connections. `seed` must be random: it keeps unique keys apart from those of other producers.
    pub fn new(config: ProducerConfig, now: Now, seed: u64) -> Result<Self, ConfigError> {
        let config = Arc::new(config.checked()?);
        let mut random = fastrand::Rng::with_seed(seed);
        let ip = config.client.client_ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let template =
            Template { topic: (*config.template_topic).into(), queue_count: config.template_queue_count.into() };
        let client = Client::new(&config.client, Some(template), random.u64(..))?;
        let mut producer = Self {
            config: config.clone(),
            phase: Phase::Open,
            unique_keys: UniqueKeys::new(ip, random.u64(..)),
            encoder: Encoder::new(config.clone(), client.id().into(), random.u64(..)),
            jitter_seed: random.u64(..),
            random,
            next_heartbeat: None,
            decisions_in_flight: 0,
            client,
            output: Output::default(),
            topics: Topics::new(config.client.namespace.clone()),
            health: config.fault_tolerance.clone().map_or_else(BrokerHealth::default, BrokerHealth::new),
            sends: Sends::default(),
            stopped: StoppedSequences::default(),
            auto_batches: config.auto_batch.map(AutoBatches::new),
            held_requests: HeldRequests::new(),
            reply_topics: ReplyTopics::default(),
            recalls: Recalls::default(),
            tracing: Tracing::new(&config),
        };
        for declared in &config.topics {
            // It is never released, so its route and its brokers' heartbeats are kept up for good.
            let topic = producer.topics.acquire(declared, &mut producer.client.router);
            producer.client.router.look_up(now.monotonic, &producer.topics[topic].wire_name, Instant::NEVER);
        }
        producer.advance(now);
        Ok(producer)
    }

    /// What makes messages ready for [`send`](Self::send).
    pub fn preparer(&self) -> Preparer {
        Preparer(self.config.clone())
    }

    /// Accepts a send, which then ends with one [`Event::Sent`] for each of its messages. Returns the ticket of the
    /// first; see [`Ticket::nth`].
    ///
    /// # Errors
    ///
    /// Gives the send back if it would pass the limits on messages or bytes in flight, or if its sequence has no
    /// [room](Self::sequence_has_room); offer it again when a send has ended. One that is over a limit by itself is
    /// accepted when nothing else is in flight.
    ///
    /// A producer that [is closed](Self::is_closed) gives back every send. [`Outgoing::into_messages`] unwraps it.
    pub fn send(&mut self, now: Now, outgoing: Outgoing) -> Result<Ticket, Outgoing> {
        let mut room = self.room();
        if self.is_closed() || !room.take(&outgoing) || !self.sequence_has_room(now, &outgoing) {
            return Err(outgoing);
        }
        self.output.set_in_flight(room.in_flight);
        let ticket = self.accept(now, outgoing);
        self.advance(now);
        Ok(ticket)
    }

    /// Asks for the queues of `topic` that take sends, which [`Event::Queues`] gives within `timeout`. For a topic
    /// that does not exist yet, they are those that the first send would create.
    pub fn list_queues(&mut self, now: Now, topic: &str, timeout: Duration) -> Ticket {
        let ticket = self.output.new_ticket();
        let is_valid = name::check_topic(&self.config.client.namespace.add_to(topic)).is_ok();
        if !is_valid || !self.phase.is_open() {
            let kind = if is_valid { RouteErrorKind::Closed } else { RouteErrorKind::InvalidTopic };
            let result = Err(RouteError::new(kind, topic.into(), Vec::new()));
            self.output.report(Event::Queues { ticket, result });
            return ticket;
        }
        let topic = self.topics.acquire(topic, &mut self.client.router);
        if self.topics[topic].queues.is_empty() {
            let deadline = now.monotonic + timeout;
            self.topics.add_query(topic, ticket, deadline);
            self.client.router.look_up(now.monotonic, &self.topics[topic].wire_name, deadline);
            self.advance(now);
        } else {
            self.output.report(Event::Queues { ticket, result: Ok(self.topics.listing(topic)) });
            self.topics.release(topic);
        }
        ticket
    }

    /// Tells the broker how a transaction ended. It does not answer, so [`Event::TransactionEnded`] only says whether
    /// the decision was written. This still works while the producer drains.
    pub fn end_transaction(&mut self, now: Now, transaction: &HalfMessage, decision: Decision) -> Ticket {
        let ticket = self.output.new_ticket();
        if self.phase.is_stopped() {
            self.output.report(Event::TransactionEnded { ticket, result: Err(CLOSED) });
        } else {
            self.send_decision(now, transaction, decision, Some(ticket));
            self.advance(now);
        }
        ticket
    }

    /// Cancels the timer message that has this [`Receipt::recall_handle`]. It asks the message's broker once, and
    /// [`Event::Recalled`] follows within `timeout`.
    pub fn recall(&mut self, now: Now, handle: &str, timeout: Duration) -> Ticket {
        let ticket = self.output.new_ticket();
        if let Err(cause) = self.begin_recall(now, ticket, handle, now.monotonic + timeout) {
            self.output.report(Event::Recalled { ticket, result: Err(RecallError(cause)) });
        }
        self.advance(now);
        ticket
    }

    /// Lets the request of an [`Event::BeforeRequest`] go. If its time ran out meanwhile, nothing is sent.
    pub fn release(&mut self, now: Now, ticket: Ticket, request: InterceptedRequest) {
        let Some(HeldRequest { connection, deadline, purpose }) = self.held_requests.release(ticket) else { return };
        let to_send = request.request.clone();
        self.client.endpoint.request(connection, to_send, deadline, Purpose::Intercepted(Box::new((purpose, request))));
        self.advance(now);
    }

    /// Sends automatic batches at once. [`Event::Flushed`] follows when every send accepted so far has ended.
    pub fn flush(&mut self, now: Now) -> Ticket {
        let ticket = self.output.begin_flush();
        self.start_auto_batches(now, Instant::NEVER);
        self.advance(now);
        ticket
    }

    /// Fails further sends, lets those in flight end, leaves the brokers and closes every connection. Sends that
    /// outlast the close timeout fail. [`Event::Closed`] follows, once.
    pub fn close(&mut self, now: Now) {
        if self.phase.is_open() {
            self.phase = Phase::Draining { deadline: now.monotonic + self.config.close_timeout };
            self.start_auto_batches(now, Instant::NEVER);
            self.advance(now);
        }
    }

    /// Closes at once, and fails whatever is in flight.
    pub fn abort(&mut self, now: Now) {
        if !self.is_closed() {
            self.stop(now);
            self.advance(now);
        }
    }

    /// Whether [`close`](Self::close) has run its course.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// Replaces the list of name servers, given as `host:port;host:port`.
    pub fn set_name_servers(&mut self, list: &str) -> Result<(), ConfigError> {
        self.client.router.set_name_servers(list)
    }

    /// Signs every request from now on with `credentials`, retries of earlier sends included.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.client.set_credentials(credentials);
    }

    /// The counters as they stand.
    pub fn stats(&self) -> ProducerStats {
        let traces_dropped = self.tracing.as_ref().map_or(0, Tracing::dropped_records);
        ProducerStats { traces_dropped, stopped_sequences: self.stopped.iter().len(), ..self.output.stats() }
    }

    /// The counters of each of the first 1,024 topics that were sent to.
    pub fn topic_stats(&self) -> &[TopicStats] {
        self.topics.stats()
    }

    /// What the limits on sends in flight leave now. A caller that queues sends on their way here can count them
    /// against it: as many as it [takes](Room::take), [`send`](Self::send) accepts, unless the producer is closed.
    /// An ordered send also needs [room in its sequence](Self::sequence_has_room).
    pub fn room(&self) -> Room {
        let limit = Amount { messages: self.config.max_in_flight, bytes: self.config.max_in_flight_bytes };
        Room { in_flight: self.output.in_flight(), limit: self.phase.is_open().then_some(limit) }
    }

    /// The counters, with the sends that [`room`](Self::room) has taken counted as in flight. While the producer
    /// closes they are not, since they fail on arrival.
    pub fn stats_with(&self, room: Room) -> ProducerStats {
        let mut stats = self.stats();
        if self.phase.is_open() {
            stats.in_flight = room.in_flight.messages;
            stats.in_flight_bytes = room.in_flight.bytes;
        }
        stats
    }

    /// Whether no send, flush or request is under way, and nothing is left of one. A test can check this at its end.
    pub fn is_idle(&self) -> bool {
        self.sends.is_empty()
            && self.output.is_idle()
            && self.decisions_in_flight == 0
            && self.recalls.is_empty()
            && self.held_requests.is_empty()
            && self.client.endpoint.request_count() == 0
    }
}

/// Ordered sends.
impl Producer {
    /// The sequence that `outgoing` belongs to, if it is ordered.
    pub fn sequence(&self, outgoing: &Outgoing) -> Option<Sequence> {
        let order = outgoing.options.order.as_ref()?;
        Some(Sequence::new(&self.config.client.namespace, &outgoing.first_message().0.topic, order))
    }

    /// Whether `outgoing` would be in the next request of its [`Sequence`], or needs no place in one. If not, that can
    /// change with [`Event::SequenceReady`] and [`Event::SequenceFailed`], and with closing.
    #[inline]
    pub fn sequence_has_room(&self, now: Now, outgoing: &Outgoing) -> bool {
        let Outgoing { content, options, mode, start, .. } = outgoing;
        let Some(order) = &options.order else { return true };
        let topic = self.topics.find_by_name(outgoing.first_message().topic());
        let Some(last) = topic.and_then(|topic| self.sends.last_in_order(topic, order)) else { return true };
        let submission = Submission::new(&self.config, *mode, options, *start, now.monotonic);
        let can_join = match content {
            Content::Single(single) => self.sends[last].room_for(&self.config, single, &submission).is_some(),
            Content::Batch(_) => false,
        };
        can_join || self.failure_ahead_of(outgoing).is_some()
    }

    /// Learns of a send that failed before it got here, as when the [`Preparer`] refuses it. Under
    /// [`stop_on_failure`](ProducerConfig::stop_on_failure) that stops its sequence, though not the sends that were
    /// accepted before.
    pub fn handle_refused(&mut self, message: &Message, options: &SendOptions) {
        // No send can follow a gap in a topic that cannot exist.
        if let (Some(order), Ok(())) = (options.order_of(message), name::check_topic(message.topic())) {
            self.stop_sequence(Sequence::new(&self.config.client.namespace, &message.0.topic, &order));
        }
    }

    /// The sequences that have [stopped](ProducerConfig::stop_on_failure). If more than 65,536 stop, it lists those
    /// that did first, and all ordered sends fail until [`resume_all`](Self::resume_all).
    pub fn stopped_sequences(&self) -> impl ExactSizeIterator<Item = &Sequence> {
        self.stopped.iter()
    }

    /// Lets a stopped sequence take sends again. Returns whether it was stopped and now is not.
    pub fn resume(&mut self, sequence: &Sequence) -> bool {
        self.stopped.resume(&sequence.without_namespace(&self.config.client.namespace))
    }

    /// Whether the sends of `sequence` fail because it has stopped.
    pub fn is_stopped(&self, sequence: &Sequence) -> bool {
        self.stopped.contains(&sequence.without_namespace(&self.config.client.namespace))
    }

    /// Lets every stopped sequence take sends again.
    pub fn resume_all(&mut self) {
        self.stopped = StoppedSequences::default();
    }
}

impl Machine for Producer {
    type Event = Event;

    delegate_to_endpoint!(client.endpoint);

    fn handle_timeout(&mut self, now: Now) {
        self.client.endpoint.handle_timeout(now);
        self.advance(now);
        self.handle_timers(now);
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.client.endpoint.poll_transmit_with(now, connection, chunks, |purpose, writer| {
            let Purpose::Attempt(id) = *purpose else { unreachable!("only attempts are deferred") };
            let send = &self.sends[id];
            let topic = &mut self.topics[send.topic()];
            self.encoder.encode(now, send, topic, |code, fields, body| writer.write(code, fields, body))
        });
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.output.poll_event()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let requests =
            [self.client.endpoint.poll_timeout(), self.held_requests.poll_timeout(), self.topics.poll_timeout()];
        let close_deadline = match self.phase {
            Phase::Open => None,
            Phase::Draining { deadline } => Some(deadline),
            Phase::Unregistering => return requests.into_iter().flatten().min(),
            Phase::Stopping | Phase::Closed => return None,
        };
        let others = [
            close_deadline,
            self.sends.poll_timeout(),
            self.auto_batches.as_ref().and_then(AutoBatches::poll_timeout),
            self.client.router.poll_timeout(),
            self.next_heartbeat,
            self.recalls.poll_timeout(),
            self.tracing.as_ref().and_then(Tracing::poll_timeout),
        ];
        requests.into_iter().chain(others).flatten().min()
    }
}
