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
mod flight;
mod heartbeat;
mod intercept;
mod prepare;
mod records;
mod reply;
mod topics;
mod transaction;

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
use self::flight::{FlightId, Flights, Lane};
use self::heartbeat::Greeted;
use self::intercept::Held;
use self::reply::ReplyPaths;
use self::topics::Topics;
use crate::machine::delegate_to_endpoint;
use crate::message::UniqueKeys;
use crate::remoting::{Credentials, Endpoint, EndpointConfig, Failure, FailureCause, Incoming};
use crate::route::{ConfigError, LookupId, Router, Template};
use crate::send::Health;
use crate::trace::Tracer;
use crate::wire::{Frame, RequestCode};
use crate::{ConnectionId, Instant, Machine, Now};

/// A producer that does no I/O. Drive it through [`Machine`].
#[derive(Debug)]
pub struct Producer {
    config: Arc<ProducerConfig>,
    phase: Phase,
    random: fastrand::Rng,
    /// Whether the client id and the unique keys have their final IP address.
    has_ip: bool,
    unique_keys: UniqueKeys,
    next_ticket: Ticket,
    events: VecDeque<Event>,
    stats: ProducerStats,

    endpoint: Endpoint<Token>,
    held: Held,
    encoder: Encoder,
    router: Router,
    topics: Topics,
    health: Health,
    /// The connections that have carried a heartbeat, with its answer.
    greetings: BTreeMap<ConnectionId, Option<Greeted>>,
    next_heartbeat: Option<Instant>,

    flights: Flights,
    /// The flight whose turn it is, in each lane that has any.
    lanes: BTreeMap<Lane, FlightId>,
    /// Flights whose turn has come. They start after the result of the one before is out.
    next_in_lane: VecDeque<FlightId>,
    /// The flights that expect a reply.
    requests: BTreeMap<Ticket, FlightId>,
    reply_paths: ReplyPaths,
    /// Each flush, with how many earlier sends it still waits for.
    flushes: Vec<(Ticket, usize)>,
    decisions_in_flight: usize,
    tracer: Option<Tracer>,
    traces_in_flight: usize,
}

/// What a request of ours is for.
#[derive(Debug)]
enum Token {
    Attempt(FlightId),
    Lookup(LookupId),
    Heartbeat(ConnectionId),
    Decision(Option<Ticket>),
    Unregister,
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
        let mut producer = Self {
            phase: Phase::Open,
            has_ip: config.client.client_ip.is_some(),
            unique_keys: UniqueKeys::new(ip, random.u64(..)),
            next_ticket: Ticket(0),
            events: VecDeque::new(),
            stats: ProducerStats::default(),
            endpoint: Endpoint::new(EndpointConfig {
                close_on_timeout: config.close_on_timeout,
                ..config.client.endpoint()
            }),
            held: Held::default(),
            encoder: Encoder::new(config.clone(), config.client.client_id(ip, random.u64(..)), random.u64(..)),
            router: Router::new(config.client.clone(), Some(template), random.u64(..))?,
            topics: Topics::default(),
            health: Health::new(config.fault_tolerance.clone()),
            greetings: BTreeMap::new(),
            next_heartbeat: None,
            flights: Flights::default(),
            lanes: BTreeMap::new(),
            next_in_lane: VecDeque::new(),
            requests: BTreeMap::new(),
            reply_paths: ReplyPaths::default(),
            flushes: Vec::new(),
            decisions_in_flight: 0,
            tracer: config.trace.clone().map(Tracer::new),
            traces_in_flight: 0,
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
        self.router.set_name_servers(list)
    }

    /// Signs every request from now on with `credentials`, retries of earlier sends included.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.endpoint.set_credentials(Some(credentials));
    }

    /// The counters as they stand.
    pub fn stats(&self) -> ProducerStats {
        ProducerStats { traces_dropped: self.tracer.as_ref().map_or(0, Tracer::dropped), ..self.stats }
    }

    /// Whether nothing at all is under way: no send, flush or request, and no trace of one in any table.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        let has_no_sends = self.flights.is_empty() && self.lanes.is_empty() && self.requests.is_empty();
        let counted =
            self.stats.in_flight + self.stats.in_flight_bytes + self.decisions_in_flight + self.traces_in_flight;
        has_no_sends
            && counted == 0
            && self.flushes.is_empty()
            && self.held.is_empty()
            && self.endpoint.request_count() == 0
    }

    fn ticket(&mut self) -> Ticket {
        let following = self.next_ticket.nth(1);
        core::mem::replace(&mut self.next_ticket, following)
    }

    /// Does all that follows from the latest input.
    fn advance(&mut self, now: Now) {
        loop {
            if let Some(incoming) = self.endpoint.poll_incoming() {
                self.handle_incoming(now, incoming);
            } else if let Some(id) = self.next_in_lane.pop_front() {
                self.dispatch(now, id);
            } else if let Some(query) = self.router.poll_query() {
                if !self.is_stopped() {
                    let connection = self.endpoint.connect(now, &query.address);
                    self.call(connection, query.request, query.deadline, Token::Lookup(query.lookup));
                }
            } else if let Some(update) = self.router.poll_update() {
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
                _ => self.endpoint.respond_unsupported(request.responder()),
            },
            Incoming::Opened(connection) => {
                if let Some(addresses) = self.endpoint.addresses(connection) {
                    self.adopt_ip(addresses.local.ip());
                }
                self.events.extend(self.endpoint.address(connection).cloned().map(Event::Connected));
            }
            Incoming::Closed(closed) => {
                self.greetings.remove(&closed.connection);
                self.events.push_back(Event::Disconnected(closed));
            }
        }
    }

    fn handle_answer(&mut self, now: Now, token: Token, answer: Result<Frame, Failure>) {
        match token {
            Token::Attempt(id) => self.handle_attempt_answer(now, id, answer),
            Token::Lookup(id) => self.router.handle_answer(now.monotonic, &id, answer),
            Token::Heartbeat(connection) => self.handle_heartbeat_answer(now, connection, answer),
            Token::Decision(ticket) => self.handle_decision_end(ticket, answer.map(drop)),
            Token::Unregister => self.handle_unregistered(),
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
            Token::Lookup(_) | Token::Heartbeat(_) | Token::Unregister => unreachable!("these expect an answer"),
        }
    }

    /// The first connection is to a name server, so no broker has heard the client id yet. Only an IPv4 address is
    /// taken, because prepared messages have counted on the length of their keys.
    fn adopt_ip(&mut self, local: IpAddr) {
        if !core::mem::replace(&mut self.has_ip, true) && local.is_ipv4() {
            self.unique_keys = UniqueKeys::new(local, self.random.u64(..));
            self.encoder.client_id = self.config.client.client_id(local, self.random.u64(..));
        }
    }
}

impl Machine for Producer {
    type Event = Event;

    delegate_to_endpoint!();

    fn handle_timeout(&mut self, now: Now) {
        self.endpoint.handle_timeout(now);
        self.advance(now);
        self.fail_held(now, now.monotonic, &FailureCause::TimedOut);
        self.fail_listers(now.monotonic);
        while let Some((_, id)) = self.flights.next_timer().filter(|&(due, _)| due <= now.monotonic) {
            self.handle_flight_timeout(now, id);
        }
        if !self.is_stopped() {
            self.router.handle_timeout(now.monotonic);
            self.handle_heartbeat_timeout(now);
            self.tracer.iter_mut().for_each(|tracer| tracer.handle_timeout(now.monotonic));
        }
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.endpoint.poll_transmit_with(now, connection, chunks, |token, writer| {
            let Token::Attempt(id) = *token else { unreachable!("only attempts are deferred") };
            let flight = &self.flights[id];
            self.encoder
                .encode(now, flight, &self.topics[flight.topic], |code, fields, body| writer.write(code, fields, body))
        });
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let requests = [self.endpoint.poll_timeout(), self.held.poll_timeout(), self.topics.poll_timeout()];
        let others = match self.phase {
            Phase::Closed | Phase::Stopping => return None,
            Phase::Unregistering(_) => [None; 5],
            Phase::Open | Phase::Draining(_) => [
                self.flights.next_timer().map(|(due, _)| due),
                self.router.poll_timeout(),
                self.next_heartbeat,
                self.tracer.as_ref().and_then(Tracer::poll_timeout),
                if let Phase::Draining(deadline) = self.phase { Some(deadline) } else { None },
            ],
        };
        requests.into_iter().chain(others).flatten().min()
    }
}
