//! Administration: topics, groups, offsets, the cluster's state and single messages, on Apache's brokers and ours.
//!
//! An [`Operation`] describes what to do, and an [`Admin`] machine carries it out. Nothing is cached: each operation
//! asks the name servers anew, and then only brokers that they name, and those brokers' controllers.

mod change;
mod cluster;
mod config;
mod delayed;
mod deletion;
mod doctor;
mod error;
mod group;
mod lag;
mod members;
mod messages;
mod new_group;
mod new_topic;
mod operation;
mod plan;
mod queue;
mod replicas;
mod report;
mod reset;
mod retries;
mod settings;
mod shell;
mod store_time;
mod table;
mod topic;

use alloc::collections::{BTreeMap, BinaryHeap, VecDeque};
use alloc::format;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::fmt;
use core::time::Duration;

use bytes::Bytes;
pub use cluster::{BrokerFigures, BrokerStatus, Listed};
pub use config::AdminConfig;
pub use deletion::{GroupDeletion, TopicDeletion};
pub use doctor::{Check, Stage, Verdict};
pub use error::{AdminError, AdminErrorKind};
pub use group::{GroupDetails, GroupOnBroker, Member};
pub use lag::QueueLag;
pub use members::SubscriptionConflict;
pub use messages::{DeadLetter, DeadLetterCounts, DeadLetterFilter, FoundMessage, MessageQuery, Page};
pub use new_group::{GroupChange, GroupUpdate, NewGroup};
pub use new_topic::{NewTopic, TopicChange, TopicUpdate};
pub use operation::Operation;
use plan::{Answer, Call, Continuation, Peer, PeerKind, Plan, Step, Target};
pub use replicas::{Handover, MasterChange, Replica, ReplicaSet, ReplicaSetQuery, ReplicaSetState};
pub use report::{LagReport, QueueReport, Rates};
pub use reset::{OffsetReset, QueueReset, ResetTo};
pub use retries::Retries;
pub use settings::{BrokerSettings, SettingChange, SettingsUpdate};
#[doc(hidden)]
pub use shell::ShellWord;
pub use topic::{QueueState, TopicDetails, TopicOnBroker};

use crate::client::{Client, ClientSettings};
use crate::machine::delegate_to_endpoint;
use crate::remoting::{Credentials, Failure, Incoming, Request};
use crate::route::ConfigError;
use crate::wire::Frame;
use crate::{ConnectionId, Instant, Machine, Now};

const MAX_RUNNING: usize = 1024;

/// Carries out [`Operation`]s that give a `T`, up to 1,024 at once. [`Operation::map`] brings them to one type.
pub struct Admin<T> {
    settings: ClientSettings,
    client: Client<Token>,
    /// By the number of the round of requests that each waits for.
    running: BTreeMap<u64, Running<T>>,
    /// The number of a round, by when a pause in it ends.
    pauses: BinaryHeap<Reverse<(Instant, u64)>>,
    /// Operations and rounds take their numbers from this.
    last_number: u64,
    finished: VecDeque<Finished<T>>,
}

/// Names an operation that an [`Admin`] has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(u64);

/// The end of an operation. Each has exactly one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished<T> {
    /// What [`Admin::start`] returned.
    pub id: OperationId,
    /// What came of it.
    pub result: Result<T, AdminError>,
}

/// An operation that waits for the answers to one round of requests.
struct Running<T> {
    id: OperationId,
    calls: Vec<Progress>,
    open_call_count: usize,
    next: Continuation<T>,
}

/// The answers to one call, which may go to several name servers.
struct Progress {
    answers: Vec<Answer>,
    awaited_count: usize,
    one_is_enough: bool,
}

/// Goes with a request, and says where its answer belongs.
#[derive(Debug)]
struct Token {
    round: u64,
    call: usize,
    peer: Peer,
}

impl<T> Admin<T> {
    /// A client with no connection yet.
    pub fn new(AdminConfig { client: settings }: AdminConfig) -> Result<Self, ConfigError> {
        settings.check()?;
        Ok(Self {
            // It needs no random seed: it sends no heartbeat, and asks every name server.
            client: Client::new(&settings, None, 0)?,
            settings,
            running: BTreeMap::new(),
            pauses: BinaryHeap::new(),
            last_number: 0,
            finished: VecDeque::new(),
        })
    }

    /// Replaces the name servers, written as `host:port;host:port`.
    pub fn set_name_servers(&mut self, list: &str) -> Result<(), ConfigError> {
        self.client.router.set_name_servers(list)
    }

    /// Signs every request from now on with `credentials`.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.client.set_credentials(credentials);
    }

    /// Starts an operation. It ends with a [`Finished`] event.
    pub fn start(&mut self, now: Now, operation: Operation<T>) -> OperationId {
        self.last_number += 1;
        let id = OperationId(self.last_number);
        if self.running.len() < MAX_RUNNING {
            self.run(now, id, operation.plan(self.settings.namespace.clone()));
            self.advance(now);
        } else {
            let error = AdminError::new(AdminErrorKind::Busy, format!("{MAX_RUNNING} operations are running already"));
            self.finished.push_back(Finished { id, result: Err(error) });
        }
        id
    }

    fn run(&mut self, now: Now, id: OperationId, plan: Plan<T>) {
        match plan.0 {
            Step::Done(result) => self.finished.push_back(Finished { id, result }),
            Step::Ask(calls, next) => {
                self.last_number += 1;
                let calls: Vec<_> = calls.into_iter().enumerate().map(|(at, call)| self.begin(now, at, call)).collect();
                self.running.insert(self.last_number, Running { id, open_call_count: calls.len(), calls, next });
            }
        }
    }

    fn begin(&mut self, now: Now, index: usize, call: Call) -> Progress {
        match call {
            Call::Request { target, request, time_limit } => self.send(now, index, target, &request, time_limit),
            Call::Pause(duration) => {
                self.pauses.push(Reverse((now.monotonic + duration, self.last_number)));
                Progress { answers: Vec::new(), awaited_count: 0, one_is_enough: false }
            }
        }
    }

    fn send(&mut self, now: Now, call: usize, target: Target, request: &Request, time_limit: Duration) -> Progress {
        let one_is_enough = matches!(target, Target::AnyNameServer);
        let peers = match target {
            Target::AnyNameServer | Target::EachNameServer => self
                .client
                .router
                .name_servers()
                .iter()
                .map(|address| Peer { kind: PeerKind::NameServer, address: address.clone() })
                .collect(),
            Target::One(peer) => {
                alloc::vec![Peer { address: self.settings.rewrites.apply(&peer.address).into(), ..peer }]
            }
        };
        let awaited_count = peers.len();
        let deadline = now.monotonic + self.settings.request_timeout.min(time_limit);
        for peer in peers {
            let connection = self.client.endpoint.connect(now, &peer.address);
            let token = Token { round: self.last_number, call, peer };
            self.client.endpoint.request(connection, request.clone(), deadline, token);
        }
        Progress { answers: Vec::new(), awaited_count, one_is_enough }
    }

    fn advance(&mut self, now: Now) {
        while let Some(incoming) = self.client.endpoint.poll_incoming() {
            match incoming {
                Incoming::Response { token, frame } => self.collect(now, token, Ok(frame)),
                Incoming::Failed { token, failure } => self.collect(now, token, Err(failure)),
                Incoming::Request(request) => self.client.endpoint.respond_unsupported(request.responder()),
                Incoming::Opened(_) | Incoming::Closed(_) | Incoming::Written(_) => {}
            }
        }
    }

    fn collect(&mut self, now: Now, Token { round, call, peer }: Token, outcome: Result<Frame, Failure>) {
        let Some(running) = self.running.get_mut(&round) else { return };
        let Some(progress) = running.calls.get_mut(call).filter(|progress| progress.awaited_count > 0) else { return };
        let answer = Answer { peer, outcome, received_ms: now.unix_ms, received_at: now.monotonic };
        progress.awaited_count -= 1;
        if progress.one_is_enough && answer.succeeded() {
            progress.awaited_count = 0;
        }
        progress.answers.push(answer);
        if progress.awaited_count == 0 {
            self.end_call(now, round);
        }
    }

    /// Goes on with the operation if that was the last call of its round.
    fn end_call(&mut self, now: Now, round: u64) {
        let Some(running) = self.running.get_mut(&round) else { return };
        running.open_call_count -= 1;
        if running.open_call_count == 0
            && let Some(Running { id, calls, next, .. }) = self.running.remove(&round)
        {
            self.run(now, id, next(calls.into_iter().map(|progress| progress.answers).collect()));
        }
    }
}

impl<T> Machine for Admin<T> {
    type Event = Finished<T>;

    delegate_to_endpoint!(client.endpoint);

    fn handle_timeout(&mut self, now: Now) {
        self.client.endpoint.handle_timeout(now);
        while let Some(&Reverse((end, round))) = self.pauses.peek()
            && end <= now.monotonic
        {
            self.pauses.pop();
            self.end_call(now, round);
        }
        self.advance(now);
    }

    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.client.endpoint.poll_transmit(now, connection, chunks);
        self.advance(now);
    }

    fn poll_event(&mut self) -> Option<Finished<T>> {
        self.finished.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let pause_end = self.pauses.peek().map(|&Reverse((end, _))| end);
        self.client.endpoint.poll_timeout().into_iter().chain(pause_end).min()
    }
}

impl<T> fmt::Debug for Admin<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("name_servers", &self.client.router.name_servers()).finish_non_exhaustive()
    }
}
