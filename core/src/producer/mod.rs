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
//! | Ordered | Sends with one key or queue go one at a time, and none overtakes one that failed |

mod admit;
mod attempt;
mod closing;
mod config;
mod encode;
mod error;
mod event;
mod finish;
mod flush;
mod heartbeat;
mod intercept;
mod pending;
mod prepare;
mod reply;
mod topics;
mod trace;
mod transaction;
mod turns;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

#[doc(hidden)]
pub use admit::Room;
use bytes::Bytes;
pub use config::ProducerConfig;
pub use error::{Attempt, SendError, SendErrorKind};
pub use event::{Event, Outcome, Packed, ProducerStats, Receipt, SendStatus, Sent, Ticket};
pub use intercept::InterceptedRequest;
pub use prepare::{Outgoing, Preparer, SendOptions};
pub use transaction::{Decision, HalfMessage};

use self::closing::Phase;
use self::encode::Encoder;
use self::flush::Flushes;
use self::intercept::Held;
use self::pending::{PendingSends, SendId, TurnKey};
use self::reply::ReplyTopics;
use self::topics::Topics;
use self::turns::Turns;
use crate::client::{self, Client, ClientRequest};
use crate::machine::delegate_to_endpoint;
use crate::message::UniqueKeys;
use crate::remoting::{Credentials, Failure, FailureCause, Incoming};
use crate::route::{ConfigError, Template};
use crate::send::BrokerHealth;
use crate::trace::Tracer;
use crate::wire::{Frame, RequestCode};
use crate::{ConnectionId, Instant, Machine, Now};

/// A producer that does no I/O. Drive it through [`Machine`].
#[derive(Debug)]
pub struct Producer {
    config: Arc<ProducerConfig>,
    phase: Phase,
    random: fastrand::Rng,
    jitter_seed: u64,
    unique_keys: UniqueKeys,
    next_ticket: Ticket,
    events: VecDeque<Event>,
    stats: ProducerStats,

    client: Client<Token>,
    held: Held,
    encoder: Encoder,
    topics: Topics,
    health: BrokerHealth,
    next_heartbeat: Option<Instant>,

    sends: PendingSends,
    turns: Turns<TurnKey, SendId>,
    /// The sends that expect a reply.
    requests: BTreeMap<Ticket, SendId>,
    reply_topics: ReplyTopics,
    flushes: Flushes,
    decisions_in_flight: usize,
    tracer: Option<Tracer>,
    traces_in_flight: usize,
}

/// What a request of ours is for.
#[derive(Debug)]
enum Token {
    Attempt(SendId),
    Client(client::Call),
    Decision(Option<Ticket>),
    Intercepted(Box<(Self, InterceptedRequest)>),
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
            phase: Phase::Open,
            unique_keys: UniqueKeys::new(ip, random.u64(..)),
            next_ticket: Ticket(0),
            events: VecDeque::new(),
            stats: ProducerStats::default(),
            held: Held::default(),
            encoder: Encoder::new(config.clone(), client.id().into(), random.u64(..)),
            client,
            topics: Topics::default(),
            health: config.fault_tolerance.clone().map_or_else(BrokerHealth::default, BrokerHealth::new),
            next_heartbeat: None,
            sends: PendingSends::default(),
            turns: Turns::default(),
            requests: BTreeMap::new(),
            reply_topics: ReplyTopics::default(),
            flushes: Flushes::default(),
            decisions_in_flight: 0,
            tracer: config.trace.clone().map(Tracer::new),
            traces_in_flight: 0,
            jitter_seed: random.u64(..),
            random,
            config: config.clone(),
        };
        config.topics.iter().for_each(|topic| producer.declare_topic(now, topic));
        producer.advance(now);
        Ok(producer)
    }

    /// What makes messages ready for [`send`](Self::send).
    pub fn preparer(&self) -> Preparer {
        Preparer(self.config.clone())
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
        ProducerStats { traces_dropped: self.tracer.as_ref().map_or(0, Tracer::dropped), ..self.stats }
    }

    /// Whether nothing at all is under way: no send, flush or request, and no trace of one in any table.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        let has_no_sends = self.sends.is_empty() && self.turns.is_empty() && self.requests.is_empty();
        let counted =
            self.stats.in_flight + self.stats.in_flight_bytes + self.decisions_in_flight + self.traces_in_flight;
        has_no_sends
            && counted == 0
            && self.flushes.is_empty()
            && self.held.is_empty()
            && self.client.endpoint.request_count() == 0
    }

    fn send_for_client(&mut self, ClientRequest { connection, request, deadline, call }: ClientRequest) {
        self.call(connection, request, deadline, Token::Client(call));
    }

    fn ticket(&mut self) -> Ticket {
        let following = self.next_ticket.nth(1);
        core::mem::replace(&mut self.next_ticket, following)
    }

    /// Does all that follows from the latest input.
    fn advance(&mut self, now: Now) {
        loop {
            if let Some(incoming) = self.client.endpoint.poll_incoming() {
                self.handle_incoming(now, incoming);
            } else if let Some(id) = self.turns.poll_next() {
                self.dispatch(now, id);
            } else if !self.is_stopped()
                && let Some(lookup) = self.client.poll_lookup(now)
            {
                self.send_for_client(lookup);
            } else if let Some(update) = self.client.router.poll_update() {
                if !self.is_stopped() {
                    self.handle_route_update(now, update);
                }
            } else if !self.send_trace(now) && !self.advance_closing(now) {
                return;
            }
        }
    }

    fn handle_incoming(&mut self, now: Now, incoming: Incoming<Token>) {
        match incoming {
            Incoming::Response { token, frame } => self.handle_answer(now, token, Ok(frame)),
            Incoming::Failed { token, failure } => self.handle_answer(now, token, Err(failure)),
            Incoming::Written(token) => self.handle_oneway_written(now, token),
            Incoming::Request(request) => match request.frame.request_code() {
                RequestCode::CHECK_TRANSACTION_STATE => drop(self.handle_check_back(&request)),
                RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT => self.handle_reply(&request),
                _ => self.client.endpoint.respond_unsupported(request.responder()),
            },
            Incoming::Opened(connection) => {
                // Prepared messages have counted on the length of a unique key with an IPv4 address.
                if let Some(ip) = self.client.adopt_ip(connection, IpAddr::is_ipv4) {
                    self.unique_keys = UniqueKeys::new(ip, self.random.u64(..));
                    self.encoder.client_id = self.client.id().into();
                }
                self.events.extend(self.client.endpoint.address(connection).cloned().map(Event::Connected));
            }
            Incoming::Closed(closed) => {
                self.client.handle_closed(closed.connection);
                self.events.push_back(Event::Disconnected(closed));
            }
        }
    }

    fn handle_answer(&mut self, now: Now, token: Token, answer: Result<Frame, Failure>) {
        match token {
            Token::Attempt(id) => self.handle_attempt_answer(now, id, answer),
            Token::Client(call) => {
                self.client.handle_answer(now.monotonic, &call, &answer);
                if let client::Call::Heartbeat(connection) = call {
                    self.handle_heartbeat_answer(now, connection, answer);
                }
            }
            Token::Decision(ticket) => self.handle_decision_end(ticket, answer.map(drop)),
            Token::Intercepted(intercepted) => {
                let (token, request) = *intercepted;
                self.events
                    .extend(answer.clone().map(|response| Event::AfterResponse { request, response: response.into() }));
                self.handle_answer(now, token, answer);
            }
        }
    }

    fn handle_oneway_written(&mut self, now: Now, token: Token) {
        match token {
            Token::Attempt(id) => self.handle_attempt_written(now, id),
            Token::Decision(ticket) => self.handle_decision_end(ticket, Ok(())),
            Token::Intercepted(intercepted) => self.handle_oneway_written(now, intercepted.0),
            Token::Client(_) => unreachable!("these expect an answer"),
        }
    }
}

impl Machine for Producer {
    type Event = Event;

    delegate_to_endpoint!(client.endpoint);

    fn handle_timeout(&mut self, now: Now) {
        self.client.endpoint.handle_timeout(now);
        self.advance(now);
        self.fail_held(now, now.monotonic, &FailureCause::TimedOut);
        self.fail_queue_queries(now.monotonic);
        while let Some((_, id)) = self.sends.next_timer().filter(|&(due, _)| due <= now.monotonic) {
            self.handle_send_timeout(now, id);
        }
        if !self.is_stopped() {
            self.client.router.handle_timeout(now.monotonic);
            self.handle_heartbeat_timeout(now);
            self.tracer.iter_mut().for_each(|tracer| tracer.handle_timeout(now.monotonic));
        }
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.client.endpoint.poll_transmit_with(now, connection, chunks, |token, writer| {
            let Token::Attempt(id) = *token else { unreachable!("only attempts are deferred") };
            let send = &self.sends[id];
            self.encoder
                .encode(now, send, &self.topics[send.topic], |code, fields, body| writer.write(code, fields, body))
        });
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let requests = [self.client.endpoint.poll_timeout(), self.held.poll_timeout(), self.topics.poll_timeout()];
        let others = match self.phase {
            Phase::Closed | Phase::Stopping => return None,
            Phase::Unregistering => [None; 5],
            Phase::Open | Phase::Draining(_) => [
                self.sends.next_timer().map(|(due, _)| due),
                self.client.router.poll_timeout(),
                self.next_heartbeat,
                self.tracer.as_ref().and_then(Tracer::poll_timeout),
                if let Phase::Draining(deadline) = self.phase { Some(deadline) } else { None },
            ],
        };
        requests.into_iter().chain(others).flatten().min()
    }
}
