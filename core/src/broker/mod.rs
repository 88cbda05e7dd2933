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
//! assert!(store.recovered().documents().contains_key("topics.json"));
//! # Ok::<(), ogive_core::broker::StartError>(())
//! ```

// Each of these imports only from those below it. `docs/architecture.md` follows a send through them.
mod calling;
mod machine;

pub mod call;

mod dispatch;

mod parts;
mod role_change;
mod startup;

mod admin;
mod consume;
mod produce;

mod cluster;
mod schedule;

mod work;

mod clients;
mod in_flight;

mod catalog;

mod log;

mod common;

mod config;

#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use core::fmt;
use core::net::IpAddr;
use core::time::Duration;

use call::{Calls, Serve, Sessions};
pub use catalog::check_document;
use cluster::Registrar;
pub use common::{
    CallId, Event, GroupLag, Hook, IncomingMessage, Latencies, Progress, Refusal, ReplicaStatus, ScanPosition,
    SlaveLag, StartError, Stats, Verdict,
};
use common::{Environment, ReplyTo, clock};
pub use config::{
    BrokerConfig, ConfigError, ConfigErrorKind, ConfigWarning, ControllerConfig, FlushMode, ReplicationConfig, Role,
    StoreConfig,
};
pub use consume::PullQuery;
pub use dispatch::{Context, Outcome, Processor};
use dispatch::{Dispatch, Responses};
use parts::Parts;
pub use produce::NewMessage;
use work::{Asked, Pending};
pub use work::{Pulled, Stored};

use crate::acl::Rules;
use crate::remoting::{Endpoint, EndpointConfig, IncomingRequest, Responder, Response};
use crate::storage::{Batch, Bounds, Completion, Recovered, Request};
use crate::wire::RequestCode;
use crate::{Instant, Machine, Now};

/// How long a closing broker waits for answers. It waits longer for clients that are still reading theirs, and for its
/// store however long that takes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One broker.
pub struct Broker {
    endpoint: Endpoint<Asked>,
    dispatch: Dispatch,
    calls: Calls,
    parts: Parts,
    registrar: Registrar,
    phase: Phase,
    /// Whether closing waits for clients to read their answers.
    waits_for_clients: bool,
    next_sweep: Instant,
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

/// Running a broker.
impl Broker {
    /// A broker over what a store has `recovered`. It starts to register with its name servers at once, so the
    /// port in `config` must be the one that is already listened on.
    pub fn new(config: BrokerConfig, recovered: Recovered, now: Now, seed: u64) -> Result<Self, StartError> {
        config.validate()?;
        let config = if recovered.log_end.is_some() { config } else { config.for_memory_store()? };
        let mut env = Environment::new(config, now, seed);
        if recovered.is_in_memory && env.config.store.flush == FlushMode::Sync {
            env.events.push(Event::NothingIsSynced);
        }
        if env.config.is_controller_mode() && !env.config.controller.waits_for_all {
            env.events.push(Event::FailoverMayLoseMessages);
        }
        if clock::is_in_future(recovered.last_store_ms, now.unix_ms) {
            env.note_clock_jump(now.unix_ms.saturating_sub(recovered.last_store_ms));
        }
        let config = &env.config;
        let limits = config.limits();
        let mut broker = Self {
            endpoint: Endpoint::new(EndpointConfig { idle_timeout: config.idle_timeout, limits, ..Default::default() }),
            dispatch: Dispatch::new(config),
            calls: Calls::default(),
            registrar: Registrar::new(config),
            parts: Parts::new(env, recovered)?,
            phase: Phase::Serving,
            waits_for_clients: true,
            next_sweep: now.monotonic + machine::SWEEP_INTERVAL,
        };
        broker.handle_timeout(now);
        Ok(broker)
    }

    /// Sets the address that goes into records and offset ids, for an advertised host that is a name to be resolved.
    pub fn set_advertised_ip(&mut self, ip: IpAddr) {
        self.parts.env.store_host.set_ip(ip);
    }

    /// Turns access control on, if it was off, and holds every request from now on to `rules`.
    pub fn set_access_rules(&mut self, rules: Rules) {
        let Parts { env, replication, .. } = &mut self.parts;
        env.config.access_control = true;
        if let Some(replicator) = replication.replicator() {
            replicator.keep_slaves(env.now.monotonic, |ip| rules.trusts(ip));
        }
        self.dispatch.access.set_rules(rules);
    }

    /// Takes from `config` every setting that needs no restart; [`BrokerConfig::changes_needing_restart`] names the
    /// others. A value that a request has set stays, unless `config` changes that very setting.
    pub fn reconfigure(&mut self, now: Now, config: &BrokerConfig) -> Result<(), ConfigError> {
        config.validate()?;
        self.parts.env.set_now(now);
        if self.phase == Phase::Serving {
            let (settings, mut parts) = self.parts.settings();
            settings.reconfigure(&mut parts, config);
        }
        self.advance(now);
        Ok(())
    }

    /// The next batch for the store. Call it after a round of inputs, not after each: all that has gathered since
    /// the last call shares one write and one sync.
    pub fn poll_storage(&mut self) -> Option<Batch> {
        if self.phase == Phase::Closed {
            return None;
        }
        let free_bytes = self.parts.env.budget.free_bytes(self.client_bytes());
        let Self { parts, endpoint, .. } = self;
        parts.write_journal();
        parts.save_documents();
        parts.replication.ask_store(&mut parts.log);
        let backlog = |client| (!endpoint.is_paused(client)).then(|| endpoint.backlog_bytes(client));
        parts.log.take_batch(parts.env.now.monotonic, free_bytes, backlog)
    }

    /// Takes clients' pulls, POPs, lookups and searches out of the batches of [`poll_storage`](Self::poll_storage), so
    /// that no send waits behind them. The event loop must then drain
    /// [`poll_separate_read`](Self::poll_separate_read) too.
    pub fn enable_separate_reads(&mut self) {
        self.parts.log.enable_separate_reads();
    }

    /// After [`enable_separate_reads`](Self::enable_separate_reads), the next batch that only reads. Drain it after
    /// every call of [`poll_storage`](Self::poll_storage), also one that gives nothing.
    ///
    /// Such a batch may run at any time and beside any other, provided that it sees every batch that has come back so
    /// far. Give it back in [`Completion::Read`]. Its id is unrelated to those of the other batches.
    pub fn poll_separate_read(&mut self) -> Option<Batch> {
        if self.phase == Phase::Closed {
            return None;
        }
        self.parts.log.take_separate_read()
    }

    /// The store has news. Completions must come in the order in which the store gave them.
    pub fn handle_storage(&mut self, now: Now, completion: Completion) {
        self.parts.env.set_now(now);
        self.parts.handle_storage(completion);
        self.advance(now);
    }

    /// Ends the invisible time of every popped message sooner, for a test that lets time pass. Those times go by the
    /// monotonic clock, so moving the Unix clock, which brings delays and timers due, does not end them.
    pub fn shorten_invisible_times(&mut self, now: Now, by: Duration) {
        self.shorten_invisible_times_of(now, by, |_, _, _, _| true);
    }

    /// Like [`shorten_invisible_times`](Self::shorten_invisible_times), for the messages that `is_chosen` picks by their
    /// group, topic, queue id and offset.
    #[doc(hidden)]
    pub fn shorten_invisible_times_of(
        &mut self,
        now: Now,
        by: Duration,
        is_chosen: impl Fn(&str, &str, u32, u64) -> bool,
    ) {
        let Parts { env, catalog, in_flight, .. } = &mut self.parts;
        env.set_now(now);
        // The broker would have renewed these as the time passed.
        let renewed = self.calls.sessions.renewed_messages(in_flight);
        in_flight.shorten_invisible_times(env, catalog, by, |queue, offset| {
            is_chosen(&queue.of.group, &queue.of.topic, queue.id, offset) && !renewed.contains(&(queue.clone(), offset))
        });
        self.handle_timeout(now);
    }

    /// The groups that have a remoting consumer connected.
    #[doc(hidden)]
    pub fn groups_with_consumers(&self) -> impl Iterator<Item = &str> {
        let groups = self.parts.clients.members.consumer_groups();
        groups.filter(|(_, group)| !group.members().keys().copied().all(Sessions::owns)).map(|(name, _)| name)
    }

    /// Stops cleanly: refuses new requests, leaves the name servers, finishes what is in hand, saves its documents
    /// and closes every connection. Keep driving it until [`Event::Closed`].
    pub fn close(&mut self, now: Now) {
        self.parts.env.set_now(now);
        if self.phase == Phase::Serving {
            let deadline = now.monotonic + CLOSE_TIMEOUT;
            self.phase = Phase::Draining { deadline };
            self.parts.env.is_closing = true;
            self.registrar.unregister(&self.parts.env.config, deadline, &mut self.endpoint);
            self.parts.consume().expire_pulls(Instant::NEVER);
            self.parts.consume().expire_pops(Instant::NEVER);
        }
        self.advance(now);
    }

    /// Like [`close`](Self::close), which may have begun already, but waits only for the store. Answers that clients
    /// have not read by then are lost.
    pub fn close_now(&mut self, now: Now) {
        self.waits_for_clients = false;
        self.close(now);
    }
}

/// Extending a broker.
impl Broker {
    /// Serves `code` with `processor`, in place of whatever served it.
    pub fn set_processor(&mut self, code: RequestCode, processor: impl Processor) {
        self.dispatch.set_processor(code, Box::new(processor));
    }

    /// Serves every code that is not among the [`request_codes`](Self::request_codes). Otherwise those get code 3.
    pub fn set_default_processor(&mut self, processor: impl Processor) {
        self.dispatch.set_default_processor(Box::new(processor));
    }

    /// Adds a hook, after those that are there.
    pub fn add_hook(&mut self, hook: impl Hook) {
        self.parts.hooks.push(Box::new(hook));
    }

    /// The codes that the broker or a processor serves, in rising order.
    pub fn request_codes(&self) -> impl Iterator<Item = RequestCode> {
        self.dispatch.request_codes().into_iter()
    }

    /// Serves a request that a hook has [held](Verdict::Hold).
    pub fn process(&mut self, now: Now, request: &IncomingRequest) {
        self.parts.env.set_now(now);
        match ReplyTo::client(request.responder()) {
            to if self.calls.owns(to) => self.serve_calls().process(to),
            // This is a call that was cancelled while it was held.
            _ if self.endpoint.is_foreign(request.connection) => {}
            _ => self.dispatch.process_held(&mut self.parts, &mut self.endpoint, request),
        }
        self.advance(now);
    }

    /// Answers a request that a processor or a hook has left for later.
    pub fn respond(&mut self, now: Now, to: Responder, response: Response<'_>) {
        self.parts.env.set_now(now);
        if self.calls.owns(ReplyTo::client(to)) {
            self.serve_calls().respond(ReplyTo::client(to), &response);
        } else {
            Responses::new(&mut self.parts, &mut self.endpoint).respond(to, response);
        }
        self.advance(now);
    }
}

/// Looking at a broker.
impl Broker {
    /// The settings in force, with the changes that requests have made.
    pub fn config(&self) -> &BrokerConfig {
        &self.parts.env.config
    }

    /// Whether clients can find the broker: every name server has been tried, and one has taken its registration.
    /// A broker without name servers has nothing to wait for. It changes with [`Event::Registered`] and
    /// [`Event::RegistrationFailed`].
    pub fn is_registered(&self) -> bool {
        self.registrar.is_registered()
    }

    /// Its figures at this moment.
    pub fn stats(&self) -> Stats {
        Stats {
            connections: self.endpoint.connections().len(),
            client_bytes: self.client_bytes(),
            limit_closes: self.endpoint.limit_closes(),
            ..self.parts.stats()
        }
    }

    /// Asks the store how full it is. The answer comes as [`Event::StoreStatus`].
    pub fn request_store_status(&mut self) {
        self.parts.log.read(Request::Status, Pending::StoreStatus);
    }

    /// Finds out how far behind each group is. The answer comes as [`Event::GroupLags`]. Calls that come before it
    /// share that one answer. With thousands of offsets, it takes several timeouts.
    pub fn request_group_lags(&mut self, now: Now) {
        self.parts.env.set_now(now);
        let (survey, mut parts) = self.parts.lag_survey();
        survey.begin(&mut parts);
    }

    /// How many bytes of the log the nearest slave lacks. `None` unless this is a master with a slave connected.
    pub fn replication_lag(&self) -> Option<u64> {
        self.parts.replication.lag()
    }

    /// Its role, its epoch and its slaves. `None` outside controller mode.
    pub fn replica_status(&self) -> Option<ReplicaStatus> {
        self.parts.replica_status()
    }

    /// The topic, number and positions of every queue that was ever written.
    pub fn queues(&self) -> impl Iterator<Item = (&str, u32, Bounds)> {
        self.parts.log.queues().iter()
    }

    /// Shows `visit` a few thousand of the [`queues`](Self::queues), and returns where to go on, unless they were the
    /// last. Between two calls the broker can serve its clients.
    pub fn scan_queues(&self, from: &ScanPosition, visit: impl FnMut(&str, u32, Bounds)) -> Option<ScanPosition> {
        self.parts.log.queues().scan(from, visit)
    }

    /// Every committed offset.
    pub fn progress(&self) -> impl Iterator<Item = Progress<'_>> {
        self.parts.catalog.offsets.iter().map(|(group, topic, id, offset)| self.progress_at(group, topic, id, offset))
    }

    /// Like [`scan_queues`](Self::scan_queues), for the [`progress`](Self::progress).
    pub fn scan_progress(&self, from: &ScanPosition, mut visit: impl FnMut(Progress<'_>)) -> Option<ScanPosition> {
        let offsets = &self.parts.catalog.offsets;
        offsets.scan(from, |group, topic, id, offset| visit(self.progress_at(group, topic, id, offset)))
    }

    fn progress_at<'a>(&self, group: &'a str, topic: &'a str, queue_id: u32, offset: u64) -> Progress<'a> {
        let bounds = self.parts.log.queues().bounds(topic, queue_id);
        let lag = self.parts.in_flight.lag(group, topic, queue_id, offset, bounds);
        Progress { group, topic, queue_id, offset, lag }
    }

    fn serve_calls(&mut self) -> Serve<'_> {
        let Self { calls, parts, dispatch, endpoint, registrar, .. } = self;
        Serve { calls, parts, access: &mut dispatch.access, endpoint, registrar }
    }

    fn client_bytes(&self) -> usize {
        self.endpoint.buffered_bytes() + self.parts.client_bytes()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("name", &self.config().name).field("phase", &self.phase).finish_non_exhaustive()
    }
}
