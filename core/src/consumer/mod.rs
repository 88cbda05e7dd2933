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

mod allocation;
mod assignment;
mod config;
mod context;
mod dispatch;
mod group;
mod lifecycle;
mod message;
mod neighbours;
mod operator;
mod pop;
mod reachability;
mod report;
mod request;
mod retry_limit;
mod send_back;
mod topics;
mod trace;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

pub use allocation::{Allocation, AllocationContext};
use assignment::{Assignments, BatchLimits};
use bytes::Bytes;
pub use config::{ConsumerConfig, Position, Sharing};
use context::Context;
use group::{Heartbeats, Rebalances};
use lifecycle::Phase;
use message::AssignmentId;
pub use message::{DEAD_LETTER_REASON, DeliveryId, Outcome, Pulled, ReceivedMessage, Undecodable, UndecodableCause};
use neighbours::Neighbours;
use operator::PushedMessages;
use pop::Pops;
use reachability::UnreachableBrokers;
pub use report::{CommitId, ConsumerError, ConsumerStats, Event, QueueStatus, RevocationId, SubscriptionDifference};
use request::{ReaderId, SendBack, Token};
use retry_limit::RetryLimits;
use send_back::SendBacks;
use topics::{Topic, Topics};
use trace::Tracing;

use crate::client::Client;
use crate::machine::delegate_to_endpoint;
use crate::message::Queue;
use crate::remoting::{Credentials, RequestId, Response};
use crate::route::ConfigError;
use crate::{ConnectionId, Instant, Machine, Now};

/// One member of a consumer group.
#[derive(Debug)]
pub struct Consumer {
    context: Context,
    phase: Phase,
    client: Client<Token>,
    /// The request that each reader has in flight, so that it can be cancelled.
    reads: BTreeMap<ReaderId, RequestId>,

    topics: Topics,
    heartbeats: Heartbeats,
    rebalances: Rebalances,
    neighbours: Neighbours,
    unreachable: UnreachableBrokers,
    assignments: Assignments,
    pops: Pops,
    retry_limits: RetryLimits,
    send_backs: SendBacks,
    pushed: PushedMessages,
    tracing: Option<Tracing>,

    /// The earliest deadline of the periodic work, kept here so that settling a message need not ask each part.
    periodic_work_at: Option<Instant>,
    commit_at: Option<Instant>,
}

impl Consumer {
    /// Starts a consumer. `seed` must be random: the client id comes from it, and equal ids take the same queues.
    pub fn new(mut config: ConsumerConfig, now: Now, seed: u64) -> Result<Self, ConsumerError> {
        config.check()?;
        let topics = Topics::new(now, &config)?;
        let is_rebalanced = |topic: &&Topic| config.sharing_of(&topic.subscribed.name) == Sharing::Clustering;
        let rebalanced = topics.iter().filter(is_rebalanced).map(Topic::id);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut consumer = Self {
            phase: Phase::Starting { unanswered_filter_checks: 0 },
            client: Client::new(&config.client, None, random.u64(..))?,
            reads: BTreeMap::new(),
            heartbeats: Heartbeats::new(config.client.heartbeat_interval),
            rebalances: Rebalances::new(config.rebalance_interval, rebalanced),
            neighbours: Neighbours::default(),
            unreachable: UnreachableBrokers::default(),
            topics,
            assignments: Assignments::new(mem::take(&mut config.resume)),
            pops: Pops::default(),
            retry_limits: RetryLimits::default(),
            send_backs: SendBacks::default(),
            pushed: PushedMessages::default(),
            tracing: config.trace.clone().map(|topic| Tracing::new(topic, config.group.clone(), random.u64(..))),
            periodic_work_at: Some(now.monotonic),
            commit_at: config.auto_commit.then(|| now.monotonic + config.commit_interval),
            context: Context::new(config, now.unix_ms),
        };
        consumer.advance(now);
        Ok(consumer)
    }

    /// Whether [`poll_message`](Self::poll_message) may return a message. If not, it returns none before the next
    /// input, so a driver need not wake the tasks that wait for one.
    pub fn may_have_message(&self) -> bool {
        self.assignments.may_have_message() || self.pops.may_have_message() || self.pushed.has_waiting()
    }

    /// The next message, from each queue in turn. Its queue's offset stays behind it until it is
    /// [settled](Self::settle).
    ///
    /// With [`Sharing::Pop`] this and [`poll_batch`](Self::poll_batch) are inputs too: they make the consumer ask for more.
    pub fn poll_message(&mut self, now: Now) -> Option<Pulled> {
        let pulled = self.pushed.hand_out().or_else(|| self.assignments.hand_out(now.monotonic));
        let pulled = pulled.or_else(|| self.pops.hand_out(now.monotonic, &mut self.context));
        self.count_deliveries(now, pulled.as_slice());
        pulled
    }

    /// The next batch of up to `max_messages`, or no message if none is [due](Self::batch_due_at). Each of them is
    /// [settled](Self::settle) on its own.
    ///
    /// An orderly batch is a run of one queue's messages, and the next waits until all of them are settled. If one is
    /// to come again, so are those behind it that were acknowledged.
    pub fn poll_batch(&mut self, now: Now, max_messages: usize, max_wait: Duration) -> Vec<Pulled> {
        if max_messages == 0 {
            return Vec::new();
        }
        let limits = BatchLimits { max_messages, max_wait };
        let mut batch = match self.pushed.hand_out() {
            Some(pushed) => [pushed].into(),
            None => self.assignments.hand_out_batch(now.monotonic, &self.context.config, limits),
        };
        if batch.is_empty() {
            batch = self.pops.hand_out_batch(now.monotonic, &mut self.context, limits);
        }
        self.count_deliveries(now, &batch);
        batch
    }

    /// When [`poll_batch`](Self::poll_batch) has a batch, if there is no input before. `None` if there is no message.
    ///
    /// A batch is due once it is full, once a message has waited for `max_wait` since it was pulled, or once a queue
    /// holds all that it may.
    pub fn batch_due_at(&self, now: Now, max_messages: usize, max_wait: Duration) -> Option<Instant> {
        if self.pushed.has_waiting() {
            return Some(now.monotonic);
        }
        let limits = BatchLimits { max_messages, max_wait };
        let pulled = self.assignments.batch_due_at(now.monotonic, &self.context.config, limits);
        pulled.into_iter().chain(self.pops.batch_due_at(now.monotonic, &self.context.config, limits)).min()
    }

    /// Says what became of a message. Does nothing if it was settled before, or if its queue has been given up or
    /// sought since; the queue's next reader then gets it again.
    pub fn settle(&mut self, now: Now, delivery: DeliveryId, outcome: Outcome) {
        self.settle_with_reason(now, delivery, outcome, "");
    }

    /// Like [`settle`](Self::settle). If the message becomes a dead letter by it, that has `reason` as its property
    /// [`DEAD_LETTER_REASON`]: the first 1,024 bytes, with spaces for control characters.
    pub fn settle_with_reason(&mut self, now: Now, delivery: DeliveryId, outcome: Outcome, reason: &str) {
        let DeliveryId { assignment, sequence } = delivery;
        let is_popped = delivery.is_popped();
        if let Some(tracing) = &mut self.tracing
            && let Some(delivered) =
                if is_popped { self.pops.delivered(sequence) } else { self.assignments.delivered(delivery) }
        {
            tracing.record_after(now, delivery, delivered, outcome);
        }
        if let Some(id) = assignment {
            let failed = if is_popped {
                self.pops.settle(now.monotonic, &mut self.context, sequence, outcome)
            } else {
                self.assignments.settle(now.monotonic, &mut self.context, id, sequence, outcome)
            };
            if let Some(back) = failed {
                self.handle_failure(now, SendBack { reason: send_back::reason_property(reason), ..back });
            }
        } else if let Some((responder, body)) = self.pushed.settle(now.monotonic, &self.context, sequence, outcome) {
            self.client.endpoint.respond(responder, Response::success().with_body(body));
        }
        self.advance(now);
    }

    /// Whether it is too late to [settle](Self::settle) a message, because its queue has been given up or sought, or its
    /// lock or invisible time has run out. The queue's next reader gets it again.
    pub fn is_stale(&self, now: Now, delivery: DeliveryId) -> bool {
        match delivery.assignment {
            Some(AssignmentId::POPPED) => !self.pops.is_current(now.monotonic, delivery.sequence),
            Some(id) => !self.assignments.is_current(now.monotonic, id, delivery.sequence),
            None => false,
        }
    }

    /// Says that the application has flushed the queues of an [`Event::Revoking`], so that they can go.
    pub fn release(&mut self, now: Now, revocation: RevocationId) {
        self.assignments.release(now.monotonic, &mut self.context, revocation);
        self.advance(now);
    }

    /// Stores the position of each queue on its broker. [`Event::Committed`] tells how that ended.
    ///
    /// It fails if any position cannot be stored, or if a lock was lost with messages that no commit had covered. The
    /// other queues are stored all the same. A broadcasting consumer has nothing to store. With [`Sharing::Pop`] it
    /// waits until brokers have confirmed what was settled before.
    pub fn commit(&mut self, now: Now) -> CommitId {
        let id = self.assignments.commit(now.monotonic, &mut self.context);
        if self.phase == Phase::Closed {
            self.assignments.end_commit(&mut self.context, id, &Err(ConsumerError::Closed));
        } else {
            self.pops.commit(id);
        }
        self.advance(now);
        id
    }

    /// Reads exactly these queues from now on. Only for [`Sharing::Manual`]; they must be among [`queues`](Self::queues).
    pub fn assign(&mut self, now: Now, queues: &[Queue]) -> Result<(), ConsumerError> {
        self.check_open()?;
        let is_manual = self.context.config.sharing == Sharing::Manual;
        ConfigError::unless(is_manual, "sharing", "`Sharing::Manual` to assign queues")?;
        let mut shares: Vec<_> = self.topics.iter().map(|topic| (topic, BTreeSet::new())).collect();
        for shown in queues {
            let queue = self.context.on_wire(shown);
            let found = shares.iter_mut().find(|(topic, _)| topic.queues().binary_search(&queue).is_ok());
            let (_, share) = found.ok_or_else(|| ConsumerError::UnknownQueue(shown.clone()))?;
            share.insert(queue);
        }
        for (topic, share) in shares {
            self.assignments.set_share(now.monotonic, &mut self.context, topic, share);
        }
        self.advance(now);
        Ok(())
    }

    /// Drops what is held of one of this consumer's queues, and reads on from `position`. The next commit stores it.
    pub fn seek(&mut self, now: Now, queue: &Queue, position: Position) -> Result<(), ConsumerError> {
        self.check_open()?;
        let on_wire = self.context.on_wire(queue);
        if !self.assignments.seek(now.monotonic, &mut self.context, &on_wire, position) {
            return Err(ConsumerError::NotAssigned(queue.clone()));
        }
        self.advance(now);
        Ok(())
    }

    /// Stops handing out messages, or goes on. The consumer keeps its queues, commits, and pulls until it holds all that
    /// it may. Queues that were [paused singly](Self::set_queue_paused) stay so.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.assignments.change_pauses(|pauses| pauses.set_whole(is_paused));
        self.pops.set_paused(is_paused);
    }

    /// Like [`set_paused`](Self::set_paused), for one queue of a subscribed topic or of the retry topic. The pause
    /// outlasts rebalances, and has no effect on other members. A queue that is [popped](Sharing::Pop) cannot be paused.
    pub fn set_queue_paused(&mut self, queue: &Queue, is_paused: bool) -> Result<(), ConsumerError> {
        let on_wire = self.context.on_wire(queue);
        let is_popped = self.context.config.sharing_of(&on_wire.topic) == Sharing::Pop;
        ConfigError::unless(!is_popped, "sharing", "other than `Sharing::Pop` to pause one queue")?;
        // A queue that has left the route can still be resumed.
        if is_paused && self.topics.iter().all(|topic| topic.queues().binary_search(&on_wire).is_err()) {
            return Err(ConsumerError::UnknownQueue(queue.clone()));
        }
        self.assignments.change_pauses(|pauses| pauses.set_queue(on_wire, is_paused));
        Ok(())
    }

    /// Replaces the name servers, written as `host:port;host:port`.
    pub fn set_name_servers(&mut self, list: &str) -> Result<(), ConfigError> {
        self.client.router.set_name_servers(list)
    }

    /// Signs every request from now on with `credentials`.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.client.set_credentials(credentials);
    }

    /// Every queue of the subscribed topics that can be read, whichever member has it.
    pub fn queues(&self) -> Vec<Queue> {
        self.topics.of_application().flat_map(Topic::queues).map(|queue| self.context.shown(queue)).collect()
    }

    /// This consumer's own queues, sorted, and how far it has come in each. After closing, how they stood then.
    pub fn status(&self) -> Vec<QueueStatus> {
        self.assignments.status()
    }

    /// The counters.
    pub fn stats(&self) -> ConsumerStats {
        ConsumerStats {
            held_messages: self.assignments.held_messages() + self.pops.held_messages(),
            held_bytes: self.assignments.held_bytes() + self.pops.held_bytes(),
            traces_dropped: self.tracing.as_ref().map_or(0, Tracing::dropped),
            ..self.context.stats
        }
    }

    /// The group's name, without any namespace.
    pub fn group(&self) -> &str {
        &self.context.config.group
    }

    /// The name by which brokers know this member. It is empty until a name server has been reached.
    pub fn client_id(&self) -> &str {
        &self.context.client_id
    }

    /// Follows each request of the application for messages, also one that got none.
    fn count_deliveries(&mut self, now: Now, handed_out: &[Pulled]) {
        self.context.stats.delivered += handed_out.len() as u64;
        if let Some(tracing) = &mut self.tracing {
            handed_out.iter().for_each(|pulled| tracing.record_before(now, pulled));
        }
        if self.context.config.sharing == Sharing::Pop {
            self.advance(now);
        }
    }

    fn check_open(&self) -> Result<(), ConsumerError> {
        if self.is_closing() { Err(ConsumerError::Closed) } else { Ok(()) }
    }
}

impl Machine for Consumer {
    type Event = Event;

    delegate_to_endpoint!(client.endpoint);

    fn handle_timeout(&mut self, now: Now) {
        self.client.endpoint.handle_timeout(now);
        self.client.router.handle_timeout(now.monotonic);
        if let Some(tracing) = &mut self.tracing {
            tracing.handle_timeout(now.monotonic);
        }
        self.assignments.handle_timeout(now.monotonic, &mut self.context);
        self.pops.handle_timeout(now.monotonic, &mut self.context);
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.client.endpoint.poll_transmit(now, connection, chunks);
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.context.poll_event()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        if self.phase == Phase::Closed {
            return None;
        }
        let deadlines = [
            self.client.endpoint.poll_timeout(),
            self.client.router.poll_timeout(),
            self.assignments.poll_timeout(),
            self.pops.poll_timeout(),
            self.tracing.as_ref().and_then(Tracing::poll_timeout),
            self.periodic_work_at,
        ];
        deadlines.into_iter().flatten().min()
    }
}
