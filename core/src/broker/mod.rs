//! The broker: it takes sends, serves pulls, and delivers delayed and transactional messages.
//!
//! A [`Broker`] is a [`Machine`] with one more input and one more output: it hands out [`Batch`]es for a store to
//! run, and takes their [`Completion`]s.
//!
//! ```
//! use std::time::Duration;
//!
//! use ogive_core::broker::{Broker, BrokerConfig, Event};
//! use ogive_core::{Machine, Now};
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_700_000_000));
//! let config = BrokerConfig::default();
//! let mut store = config.memory_store(64 << 20);
//! let mut broker = Broker::new(config, store.recovered(), now, 7)?;
//!
//! broker.close(now);
//! // An event loop does this after every round of inputs.
//! while let Some(batch) = broker.poll_storage() {
//!     for completion in store.submit(batch) {
//!         broker.handle_storage(now, completion);
//!     }
//! }
//! assert!(std::iter::from_fn(|| broker.poll_event()).any(|event| matches!(event, Event::Closed)));
//! assert!(store.recovered().documents.contains_key("topics.json"));
//! # Ok::<(), ogive_core::broker::StartError>(())
//! ```

mod access;
mod admin;
mod bad_records;
mod clock;
mod config;
mod delay;
mod dispatch;
mod documents;
mod event;
mod extension;
mod groups;
mod hidden_queues;
mod journal;
mod locks;
mod lookup;
mod members;
mod offsets;
mod pull;
mod queues;
mod refusal;
mod registration;
mod replication;
mod reply;
mod retry;
mod send;
mod size_limits;
mod stats;
#[cfg(test)]
mod tests;
mod topics;
mod transaction;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::fmt;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use bytes::Bytes;

pub use config::{
    BrokerConfig, ConfigError, ConfigErrorKind, ConfigWarning, FlushMode, ReplicationConfig, Role, StoreConfig,
};
pub use documents::check_document;
pub use event::{Event, StartError};
pub use extension::{Context, Hook, IncomingMessage, Processor, Verdict};
pub use refusal::Refusal;
pub use stats::{Latencies, Progress, Stats};

use crate::remoting::{Endpoint, EndpointConfig, Incoming};
use crate::replication::Replicator;
use crate::storage::{Batch, Completion, Recovered};
use crate::{Action, Addresses, ConnectionId, Instant, Machine, Now};

/// How often silent members and expired locks are dropped, and rates are sampled.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// How long a closing broker waits for answers. It waits longer for clients that are still reading theirs, and for its
/// store however long that takes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One broker.
pub struct Broker {
    config: BrokerConfig,
    /// The time of the input that is being handled.
    now: Now,
    random: fastrand::Rng,
    /// The address in records and offset ids.
    store_host: SocketAddr,
    phase: Phase,
    /// Whether closing waits for clients to read their answers.
    waits_for_clients: bool,
    next_sweep: Instant,
    events: VecDeque<Event>,
    stats: Stats,
    meter: admin::Meter,
    bad_records: bad_records::BadRecords,
    hidden_queues: hidden_queues::HiddenQueues,

    endpoint: Endpoint<Option<dispatch::OnAnswer>>,
    access: access::Access,
    dispatch: dispatch::Dispatch,
    registrar: registration::Registrar,
    journal: journal::Journal,
    documents: documents::Documents,
    scratch: send::Scratch,
    replication: Option<Box<replication::Replication>>,

    topics: topics::Topics,
    queues: queues::Queues,
    groups: groups::Groups,
    members: members::Members,
    offsets: offsets::Offsets,
    locks: locks::Locks,
    parked: pull::Parked,
    lanes: delay::Lanes,
    transactions: transaction::Transactions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    /// Requests are refused while those in hand finish.
    Draining {
        deadline: Instant,
    },
    /// The last documents are on their way to the store.
    Saving {
        deadline: Instant,
    },
    Closed,
}

impl Broker {
    /// A broker over what a store has `recovered`. It starts to register with its name servers at once, so the
    /// port in `config` must be the one that is already listened on.
    pub fn new(config: BrokerConfig, recovered: Recovered, now: Now, seed: u64) -> Result<Self, StartError> {
        config.validate()?;
        let config = if recovered.log_end.is_some() { config } else { config.for_memory_store()? };
        let saved = documents::Saved::load(&recovered.documents)?;
        let queues = queues::Queues::new(recovered.queues);
        let topics = topics::Topics::new(now, &config, saved.topics);
        let ip = config.advertised_ip().unwrap_or(Ipv4Addr::LOCALHOST.into());
        let mut broker = Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            store_host: SocketAddr::new(ip, config.port),
            phase: Phase::Serving,
            waits_for_clients: true,
            next_sweep: now.monotonic + SWEEP_INTERVAL,
            events: VecDeque::new(),
            stats: Stats::default(),
            meter: admin::Meter::new(now),
            bad_records: bad_records::BadRecords::default(),
            hidden_queues: hidden_queues::HiddenQueues::default(),
            endpoint: Endpoint::new(EndpointConfig {
                idle_timeout: config.idle_timeout,
                limits: config.limits(),
                ..EndpointConfig::default()
            }),
            access: access::Access::new(),
            dispatch: dispatch::Dispatch::new(),
            registrar: registration::Registrar::new(&config, topics.table().clone()),
            journal: journal::Journal::new(),
            documents: documents::Documents::new(now, &config),
            scratch: send::Scratch::default(),
            replication: recovered.log_end.and_then(|log_end| replication::Replication::new(&config, log_end)),
            topics,
            groups: groups::Groups::new(saved.groups),
            members: members::Members::default(),
            locks: locks::Locks::default(),
            parked: pull::Parked::default(),
            lanes: delay::Lanes::new(now, &config, &queues, &saved.delay_offsets, &saved.offsets),
            offsets: saved.offsets,
            transactions: transaction::Transactions::default(),
            queues,
            config,
        };
        if clock::is_in_future(recovered.last_store_ms, now.unix_ms) {
            broker.note_clock_jump(now.unix_ms.saturating_sub(recovered.last_store_ms));
        }
        if broker.config.is_slave() {
            broker.start_as_slave();
        } else {
            broker.make_up_for(&saved.missing);
            broker.pull_back_offsets();
            broker.load_transactions();
        }
        broker.handle_timeout(now);
        Ok(broker)
    }

    /// Its settings.
    pub fn config(&self) -> &BrokerConfig {
        &self.config
    }

    /// Sets the address that goes into records and offset ids, for an advertised host that is a name to be resolved.
    pub fn set_advertised_ip(&mut self, ip: IpAddr) {
        self.store_host.set_ip(ip);
    }

    /// The next batch for the store. Call it after a round of inputs, not after each: all that has gathered since
    /// the last call shares one write and one sync.
    pub fn poll_storage(&mut self) -> Option<Batch> {
        self.save_changed_documents();
        self.request_for_replication();
        self.journal.take_batch(self.config.store.flush, |client| self.endpoint.is_paused(client))
    }

    /// The store has news. Completions must come in the order in which the store gave them.
    pub fn handle_storage(&mut self, now: Now, completion: Completion) {
        self.set_now(now);
        match completion {
            Completion::Executed(batch) => self.executed(batch),
            Completion::Synced { through, result } => self.synced(through, &result),
            Completion::Trimmed(starts) => self.queues.trim(starts),
        }
        self.advance(now);
    }

    /// Stops cleanly: refuses new requests, leaves the name servers, finishes what is in hand, saves its documents
    /// and closes every connection. Keep driving it until [`Event::Closed`].
    pub fn close(&mut self, now: Now) {
        self.set_now(now);
        if self.phase == Phase::Serving {
            self.phase = Phase::Draining { deadline: now.monotonic + CLOSE_TIMEOUT };
            self.unregister();
            self.expire_pulls(Instant::START + Duration::MAX);
        }
        self.advance(now);
    }

    /// Like [`close`](Self::close), which may have begun already, but waits only for the store. Answers that clients
    /// have not read by then are lost.
    pub fn close_now(&mut self, now: Now) {
        self.waits_for_clients = false;
        self.close(now);
    }

    fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    fn set_now(&mut self, now: Now) {
        let before = core::mem::replace(&mut self.now, now);
        if let Some(by_ms) = clock::jump_ms(before, now) {
            self.note_clock_jump(by_ms);
        }
    }

    fn note_clock_jump(&mut self, by_ms: i64) {
        self.stats.clock_jumps += 1;
        self.report(Event::ClockJumped { by_ms, unix_ms: self.now.unix_ms });
    }

    fn advance(&mut self, now: Now) {
        self.set_now(now);
        while let Some(incoming) = self.endpoint.poll_incoming() {
            match incoming {
                Incoming::Request(request) => self.receive(&request),
                Incoming::Response { token: Some(then), frame } => then(self, Ok(frame)),
                Incoming::Failed { token: Some(then), failure } => then(self, Err(failure)),
                Incoming::Opened(connection) => self.report(Event::Connected(connection)),
                Incoming::Closed(closed) => {
                    self.parked.remove_connection(closed.connection);
                    self.remove_member(closed.connection);
                    self.registrar.connection_closed(now, &closed.address);
                    self.report(Event::Disconnected(closed));
                }
                Incoming::Response { .. } | Incoming::Failed { .. } | Incoming::Written(_) => {}
            }
        }
        if self.replication.is_some() {
            self.advance_replication();
        }
        let phase = self.phase;
        match phase {
            Phase::Serving => self.register_where_due(),
            // This comes before replication stops, so that a slave ends with the same log.
            Phase::Draining { .. } if self.journal.is_idle() && self.lanes.has_unlogged_progress() => {
                self.log_lane_progress();
            }
            Phase::Draining { deadline } if self.journal.is_idle() && self.stop_replicating() => {
                self.phase = Phase::Saving { deadline };
                self.save_everything();
            }
            Phase::Saving { deadline } if self.journal.is_idle() => self.finish_closing(deadline),
            _ => {}
        }
    }

    fn finish_closing(&mut self, deadline: Instant) {
        self.endpoint.stop_taking_requests(self.now);
        let deadline = self.endpoint.flush_deadline(deadline);
        let is_done = self.endpoint.request_count() == 0 && self.endpoint.is_flushed();
        if is_done || deadline <= self.now.monotonic || !self.waits_for_clients {
            self.phase = Phase::Closed;
            self.endpoint.close_all();
            self.advance(self.now);
            self.report(Event::Closed);
        }
    }
}

impl Machine for Broker {
    type Event = Event;

    fn handle_accepted(&mut self, now: Now, addresses: Addresses) -> ConnectionId {
        let slave = self.accept_slave(now.monotonic, addresses);
        let connection = slave.unwrap_or_else(|| self.endpoint.handle_accepted(now, addresses));
        self.advance(now);
        connection
    }

    fn handle_connected(&mut self, now: Now, connection: ConnectionId, addresses: Addresses) {
        match self.replicator_of(connection) {
            Some(replicator) => replicator.handle_connected(connection),
            None => self.endpoint.handle_connected(now, connection, addresses),
        }
        self.advance(now);
    }

    fn handle_closed(&mut self, now: Now, connection: ConnectionId, reason: &str) {
        match self.replicator_of(connection) {
            Some(replicator) => replicator.handle_closed(now.monotonic, connection, reason),
            None => self.endpoint.handle_closed(connection, reason),
        }
        self.advance(now);
    }

    fn handle_bytes(&mut self, now: Now, connection: ConnectionId, bytes: Bytes) {
        match self.replicator_of(connection) {
            Some(replicator) => replicator.handle_bytes(now.monotonic, connection, &bytes),
            None => self.endpoint.handle_bytes(now, connection, bytes),
        }
        self.advance(now);
    }

    fn handle_written(&mut self, now: Now, connection: ConnectionId, count: usize) {
        match self.replicator_of(connection) {
            Some(replicator) => replicator.handle_written(connection, count),
            None => self.endpoint.handle_written(now, connection, count),
        }
        self.advance(now);
    }

    /// Delays, timers and check-backs go by the Unix clock, so a test can move that one alone.
    fn handle_timeout(&mut self, now: Now) {
        self.set_now(now);
        self.endpoint.handle_timeout(now);
        self.expire_pulls(now.monotonic);
        self.expire_unsynced_sends();
        self.release_routable();
        self.handle_replication_timeout();
        if self.is_serving() {
            // A slave gets its master's deliveries.
            if !self.config.is_slave() {
                self.wake_lanes();
            }
            self.check_transactions_if_due();
            self.save_progress_if_due();
            if self.next_sweep <= now.monotonic {
                self.next_sweep = now.monotonic + SWEEP_INTERVAL;
                self.locks.expire(now.monotonic);
                self.expire_members();
                self.meter.sample(now, &self.stats);
            }
        }
        self.advance(now);
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.endpoint.poll_action().or_else(|| self.replicator().and_then(Replicator::poll_action))
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        match self.replicator_of(connection) {
            Some(replicator) => replicator.poll_transmit(connection, chunks),
            None => self.endpoint.poll_transmit(now, connection, chunks),
        }
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let replication = self.replication.as_ref().and_then(|replication| replication.next_deadline());
        let always = [self.endpoint.poll_timeout(), self.journal.next_deadline(), replication];
        let by_phase = match self.phase {
            Phase::Serving => {
                let deadlines = [
                    Some(self.next_sweep.min(self.documents.next_deadline())),
                    self.registrar.next_deadline(),
                    self.parked.next_deadline(),
                    self.lanes.next_deadline(),
                    self.transactions.next_deadline(),
                ];
                deadlines.into_iter().flatten().min()
            }
            Phase::Saving { deadline } if self.journal.is_idle() => Some(self.endpoint.flush_deadline(deadline)),
            _ => None,
        };
        always.into_iter().flatten().chain(by_phase).min()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("name", &self.config.name).field("phase", &self.phase).finish_non_exhaustive()
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
