//! A consumer that can share a group with Apache's.
//!
//! Delivery is at least once. A queue's offset is never committed past a message that is not settled, so whatever
//! the application had not finished when a consumer stopped or lost the queue comes again.
//!
//! Beside the inputs of a [`Machine`], the owner's part is this:
//!
//! ```
//! use ogive_core::Now;
//! use ogive_core::consumer::{Consumer, Outcome};
//!
//! fn consume(consumer: &mut Consumer, now: Now) {
//!     while let Some(pulled) = consumer.poll_message(now) {
//!         let delivery = pulled.id();
//!         let outcome = match pulled.decode() {
//!             Ok(message) if message.body().is_ascii() => Outcome::Acknowledged,
//!             Ok(_) => Outcome::Retry,
//!             Err(undecodable) => undecodable.outcome(),
//!         };
//!         consumer.settle(now, delivery, outcome);
//!     }
//! }
//! ```

mod batch;
mod call;
mod commit;
mod config;
mod group;
mod lane;
mod lifecycle;
mod lock;
mod message;
mod position;
mod pull;
mod report;
mod requests;
mod send_back;
mod settle;
mod topic;
mod trace;
mod uncommitted;
mod window;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::time::Duration;

use bytes::Bytes;

use call::Call;
use config::Wanted;
pub use config::{ConsumerConfig, Position, Sharing};
use lane::{Lane, LaneId};
pub use message::{DeliveryId, Pulled, ReceivedMessage, Undecodable, UndecodableCause};
pub use report::{CommitId, ConsumerError, ConsumerStats, Event, QueueStatus};
pub use settle::Outcome;
use topic::Topic;

use crate::machine::delegate_to_endpoint;
use crate::message::Queue;
use crate::remoting::{CloseCause, Credentials, Endpoint, Failure, FailureCause, Incoming};
use crate::route::{ConfigError, Router};
use crate::time::Deadlines;
use crate::{ConnectionId, Instant, Machine, Now};

/// The wait before a request that failed is tried again.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

/// One member of a consumer group.
#[derive(Debug)]
pub struct Consumer {
    config: ConsumerConfig,
    /// As brokers name it.
    group: String,
    /// Empty until the first connection shows the local address, which is before any broker is known.
    client_id: String,
    instance: u64,
    started_ms: i64,
    endpoint: Endpoint<Call>,
    router: Router,
    /// Requests for a broker with no address, which fail as the others do: later, and not inside their caller.
    unroutable: VecDeque<Call>,

    topics: Vec<Topic>,
    /// By address.
    brokers: BTreeMap<Arc<str>, group::Broker>,
    lanes: BTreeMap<LaneId, Lane>,
    lane_ids: BTreeMap<Queue, LaneId>,
    /// The lanes that have a message to hand out, in the order of their turns.
    ready: VecDeque<LaneId>,
    /// How the lanes stood that closing has removed.
    parted: Vec<QueueStatus>,
    pushed: requests::Pushed,
    awaited: BTreeMap<CommitId, commit::Awaited>,
    uncommitted: uncommitted::Uncommitted,
    tracing: Option<trace::Tracing>,
    send_backs: send_back::SendBacks,
    id_count: u64,

    timers: Deadlines<Timer>,
    upkeep_at: Option<Instant>,
    commit_at: Option<Instant>,
    starting: Option<lifecycle::Starting>,
    closing: Option<lifecycle::Closing>,
    is_closed: bool,
    stats: ConsumerStats,
    events: VecDeque<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Lane(LaneId),
    Redeliver(LaneId, u64),
}

impl Consumer {
    /// Starts a consumer. `seed` must be random: the client id comes from it, and equal ids take the same queues.
    pub fn new(config: ConsumerConfig, now: Now, seed: u64) -> Result<Self, ConsumerError> {
        config.check()?;
        let (client, group) = (&config.client, config.wire_group());
        let subscribed = config.subscriptions.iter().map(|wanted| Topic::new(now, &client.namespace, wanted, false));
        let mut topics = subscribed.collect::<Result<Vec<_>, _>>()?;
        let retries = Wanted::tags(config.retry_topic(), "*".into());
        if config.sharing == Sharing::Clustering && topics.iter().all(|topic| *topic.name != retries.topic) {
            topics.push(Topic::new(now, &client.namespace, &retries, true)?);
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let instance = random.u64(..);
        let mut consumer = Self {
            group,
            client_id: String::new(),
            instance,
            started_ms: now.unix_ms,
            endpoint: Endpoint::new(client.endpoint()),
            router: Router::new(client.clone(), None, random.u64(..))?,
            unroutable: VecDeque::new(),
            topics,
            brokers: BTreeMap::new(),
            lanes: BTreeMap::new(),
            lane_ids: BTreeMap::new(),
            ready: VecDeque::new(),
            parted: Vec::new(),
            pushed: requests::Pushed::default(),
            awaited: BTreeMap::new(),
            uncommitted: uncommitted::Uncommitted::default(),
            tracing: config.trace.clone().map(|topic| trace::Tracing::new(topic, config.group.clone(), instance)),
            send_backs: send_back::SendBacks::default(),
            id_count: 0,
            timers: Deadlines::default(),
            upkeep_at: Some(now.monotonic),
            commit_at: config.auto_commit.then(|| now.monotonic + config.commit_interval),
            starting: Some(lifecycle::Starting::default()),
            closing: None,
            is_closed: false,
            stats: ConsumerStats::default(),
            events: VecDeque::new(),
            config,
        };
        consumer.advance(now);
        Ok(consumer)
    }

    /// Reads exactly these queues from now on. Only for [`Sharing::Manual`]; they must be among [`queues`](Self::queues).
    pub fn assign(&mut self, now: Now, queues: &[Queue]) -> Result<(), ConsumerError> {
        self.check_open()?;
        ConfigError::unless(self.config.sharing == Sharing::Manual, "sharing", "`Sharing::Manual` to assign queues")?;
        let mut shares = vec![BTreeSet::new(); self.topics.len()];
        for shown in queues {
            let queue = self.on_wire(shown);
            let index = self.topics.iter().position(|topic| topic.queues.binary_search(&queue).is_ok());
            shares[index.ok_or_else(|| ConsumerError::UnknownQueue(shown.clone()))?].insert(queue);
        }
        for (index, share) in shares.into_iter().enumerate() {
            self.set_share(now, index, share);
        }
        self.advance(now);
        Ok(())
    }

    /// Drops what is held of one of this consumer's queues, and reads on from `position`. The next commit stores it.
    pub fn seek(&mut self, now: Now, queue: &Queue, position: Position) -> Result<(), ConsumerError> {
        self.check_open()?;
        let id = self.lane_ids.get(&self.on_wire(queue)).copied().filter(|id| self.lanes[id].leaving.is_none());
        let id = id.ok_or_else(|| ConsumerError::NotAssigned(queue.clone()))?;
        self.restart_lane(id, Some(position));
        self.drive(now, id);
        self.advance(now);
        Ok(())
    }

    /// Replaces the name servers, written as `host:port;host:port`.
    pub fn set_name_servers(&mut self, list: &str) -> Result<(), ConfigError> {
        self.router.set_name_servers(list)
    }

    /// Signs every request from now on with `credentials`.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.endpoint.set_credentials(Some(credentials));
    }

    /// Every queue of the subscribed topics that can be read, whichever member has it.
    pub fn queues(&self) -> Vec<Queue> {
        let subscribed = self.topics.iter().filter(|topic| !topic.is_retry);
        subscribed.flat_map(|topic| &topic.queues).map(|queue| self.shown(queue)).collect()
    }

    /// This consumer's own queues, sorted, and how far it has come in each. After closing, how they stood then.
    pub fn status(&self) -> Vec<QueueStatus> {
        let mut status: Vec<_> = self.lanes.values().map(Lane::status).chain(self.parted.iter().cloned()).collect();
        status.sort_by(|a, b| a.queue.cmp(&b.queue));
        status
    }

    /// The counters.
    pub fn stats(&self) -> ConsumerStats {
        ConsumerStats {
            held_messages: self.lanes.values().map(|lane| lane.window.len()).sum(),
            held_bytes: self.lanes.values().map(|lane| lane.window.bytes()).sum(),
            traces_dropped: self.tracing.as_ref().map_or(0, |tracing| tracing.tracer.dropped()),
            ..self.stats
        }
    }

    /// The group's name, without any namespace.
    pub fn group(&self) -> &str {
        &self.config.group
    }

    /// The name by which brokers know this member. It is empty until a name server has been reached.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// Takes all that came of the last input, and all that comes of that.
    fn advance(&mut self, now: Now) {
        while !self.is_closed {
            if let Some(incoming) = self.endpoint.poll_incoming() {
                self.handle_incoming(now, incoming);
            } else if let Some(call) = self.unroutable.pop_front() {
                let cause = FailureCause::Closed(CloseCause::Unreachable("the route has no address for it".into()));
                self.handle_answer(now, call, Err(Failure { cause, sent: false }));
            } else if self.upkeep_at.is_some_and(|due| due <= now.monotonic) {
                self.upkeep_at = self.upkeep(now);
            } else {
                self.send_traces(now);
                self.advance_start();
                self.advance_close(now);
                if !self.is_closed && !self.serve_router(now) {
                    return;
                }
            }
        }
    }

    fn handle_incoming(&mut self, now: Now, incoming: Incoming<Call>) {
        match incoming {
            Incoming::Opened(connection) if self.client_id.is_empty() => {
                let local = self.endpoint.addresses(connection).map(|addresses| addresses.local.ip());
                let ip = self.config.client.client_ip.or(local).unwrap_or(Ipv4Addr::LOCALHOST.into());
                self.client_id = self.config.client.client_id(ip, self.instance);
            }
            Incoming::Opened(_) | Incoming::Written(_) => {}
            Incoming::Closed(closed) => self.join_again(now, &closed.address),
            Incoming::Request(request) => self.serve(now, &request),
            Incoming::Response { token, frame } => self.handle_answer(now, token, Ok(frame)),
            Incoming::Failed { token, failure } => self.handle_answer(now, token, Err(failure)),
        }
    }

    /// Does the periodic work that is due, and returns when there is more. Messages never pass through here.
    fn upkeep(&mut self, now: Now) -> Option<Instant> {
        if self.commit_at.is_some_and(|due| due <= now.monotonic) {
            self.commit_at = Some(now.monotonic + self.config.commit_interval);
            self.commit_all(now, None);
        }
        let closing = self.closing.as_ref().map(|closing| closing.deadline).filter(|&due| due > now.monotonic);
        let next =
            [self.look_up_routes(now), self.send_heartbeats(now), self.ask_for_members(now), self.commit_at, closing];
        next.into_iter().flatten().min()
    }

    fn upkeep_now(&mut self, now: Now) {
        self.upkeep_at = Some(now.monotonic);
    }

    fn report_failure(&mut self, error: ConsumerError, is_repeat: bool) {
        self.stats.failures += 1;
        if !is_repeat {
            self.events.push_back(Event::Problem(error));
        }
    }

    fn check_open(&self) -> Result<(), ConsumerError> {
        if self.closing.is_some() { Err(ConsumerError::Closed) } else { Ok(()) }
    }
}

impl Machine for Consumer {
    type Event = Event;

    delegate_to_endpoint!();

    fn handle_timeout(&mut self, now: Now) {
        self.endpoint.handle_timeout(now);
        self.router.handle_timeout(now.monotonic);
        self.tracing.iter_mut().for_each(|tracing| tracing.tracer.handle_timeout(now.monotonic));
        while let Some(timer) = self.timers.pop_due(now.monotonic) {
            let (Timer::Lane(id) | Timer::Redeliver(id, _)) = timer;
            if let (Timer::Redeliver(_, sequence), Some(lane)) = (timer, self.lanes.get_mut(&id)) {
                lane.window.make_due(sequence);
            }
            self.drive(now, id);
        }
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.endpoint.poll_transmit(now, connection, chunks);
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let traces = self.tracing.as_ref().and_then(|tracing| tracing.tracer.poll_timeout());
        let all =
            [self.endpoint.poll_timeout(), self.router.poll_timeout(), self.timers.next(), self.upkeep_at, traces];
        all.into_iter().flatten().min().filter(|_| !self.is_closed)
    }
}

#[cfg(test)]
mod tests;
