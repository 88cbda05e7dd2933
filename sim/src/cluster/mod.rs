//! Real servers and clients on one [`Network`], under a fault plan.

mod client;
mod config;
mod server;
mod storage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

pub use config::ClusterConfig;
use ogive_core::Machine;
use ogive_core::admin::{Admin, AdminConfig, NewTopic, Operation};
use ogive_core::consumer::{Consumer, ConsumerConfig, ConsumerError, Position, ReceivedMessage, Sharing};
use ogive_core::message::Message;
use ogive_core::producer::{Outcome, Producer, ProducerConfig, Receipt, SendError, SendOptions, Sequence, Ticket};
use ogive_core::route::ConfigError;
use ogive_core::send::Mode;

use self::client::{ConsumerHost, ProducerHost};
use self::server::ServerHost;
use crate::FaultPlan;
use crate::network::{Network, NodeId};
use crate::plan::PlannedFault;
use crate::promises::{Limits, Promises, Submission};

const FIRST_IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// How long servers without faults may take to answer. One takes 2 minutes to notice a peer that has vanished.
const MAX_WAIT: Duration = Duration::from_secs(600);
const DAY: Duration = Duration::from_secs(86_400);

/// Name servers, brokers, producers and consumers in one thread, on a virtual clock.
///
/// Time passes only within its methods, and costs no real time. The same settings and calls give the same run. Every
/// producer is checked against its [promises](Promises), and a broken one is a panic.
///
/// The ids that a cluster gives out are for that cluster alone. Another's methods may panic on them.
pub struct Cluster {
    network: Network,
    random: fastrand::Rng,
    nodes: Vec<NodeId>,
    servers: Vec<ServerHost>,
    producers: Vec<ProducerHost>,
    consumers: Vec<ConsumerHost>,
    /// As `host:port;host:port`.
    name_servers: String,
    promises: Promises,
    /// The faults that have yet to begin, by their start in the network's time.
    faults: VecDeque<PlannedFault>,
    /// When the last injected fault is over.
    faults_end: Duration,
    /// The sends that nobody has waited for yet.
    unclaimed: BTreeSet<SendId>,
    /// When every send so far has ended at the latest.
    last_deadline: Duration,
    last_flag: i32,
}

/// Names a producer of a [`Cluster`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProducerId(usize);

/// Names a consumer of a [`Cluster`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(usize);

/// Names a send that has been [started](Cluster::start_send).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SendId {
    producer: ProducerId,
    ticket: Ticket,
}

impl Cluster {
    /// Starts the servers, and creates the topics.
    ///
    /// # Panics
    ///
    /// If there is no name server or no broker, a broker's settings are not valid, or a topic cannot be created.
    pub fn new(config: ClusterConfig) -> Self {
        assert!(config.name_server_count > 0, "a cluster needs at least one name server");
        assert!(config.broker_count > 0, "a cluster needs at least one broker");
        let mut random = fastrand::Rng::with_seed(config.seed);
        let mut cluster = Self {
            network: Network::new(random.u64(..)).with_latency(config.latency).with_observations(),
            random,
            nodes: Vec::new(),
            servers: Vec::new(),
            producers: Vec::new(),
            consumers: Vec::new(),
            name_servers: String::new(),
            promises: Promises::default(),
            faults: VecDeque::new(),
            faults_end: Duration::ZERO,
            unclaimed: BTreeSet::new(),
            last_deadline: Duration::ZERO,
            last_flag: 0,
        };
        cluster.start_servers(&config);
        config.topics.into_iter().for_each(|topic| cluster.create_topic(topic));
        cluster
    }

    /// Starts a producer. The cluster sets its name servers.
    pub fn add_producer(&mut self, config: ProducerConfig) -> Result<ProducerId, ConfigError> {
        self.add_producer_with_limits(config, Limits::default())
    }

    /// Like [`add_producer`](Self::add_producer), and also checks that the producer stays within `limits`.
    pub fn add_producer_with_limits(
        &mut self,
        config: ProducerConfig,
        limits: Limits,
    ) -> Result<ProducerId, ConfigError> {
        let (node, _) = self.add_node();
        let config = config.name_servers(&self.name_servers);
        let machine = Producer::new(config, self.network.now(node), self.random.u64(..))?;
        self.promises.add_producer(node, limits);
        let mut host = ProducerHost { node, machine, results: BTreeMap::new(), waiting: None };
        host.take_turn(&mut self.network, &mut self.promises);
        self.producers.push(host);
        Ok(ProducerId(self.producers.len() - 1))
    }

    /// Starts a consumer that acknowledges each message at once. The cluster sets its name servers.
    pub fn add_consumer(&mut self, config: ConsumerConfig) -> Result<ConsumerId, ConsumerError> {
        let (node, _) = self.add_node();
        let config = config.name_servers(&self.name_servers);
        let machine = Consumer::new(config, self.network.now(node), self.random.u64(..))?;
        let mut host = ConsumerHost { node, machine, received: Vec::new() };
        host.take_turn(&mut self.network);
        self.consumers.push(host);
        Ok(ConsumerId(self.consumers.len() - 1))
    }

    /// Schedules the faults of `plan`, counted from now.
    ///
    /// # Panics
    ///
    /// If the plan names a server that the cluster lacks.
    pub fn inject(&mut self, plan: &FaultPlan) {
        for planned in &plan.faults {
            let server = planned.server;
            assert!(self.servers.iter().any(|host| host.server == server), "the cluster has no {server}");
            let start = self.elapsed().saturating_add(planned.start);
            self.faults_end = self.faults_end.max(start.saturating_add(planned.duration));
            self.faults.push_back(PlannedFault { start, ..*planned });
        }
        self.faults.make_contiguous().sort_by_key(|planned| planned.start);
        self.run_for(Duration::ZERO);
    }

    /// Sends a message as an application that awaits it, and lets time pass until the send has ended.
    ///
    /// The cluster numbers messages from 1, and puts the number in the message's [flag](Message::flag).
    pub fn send(&mut self, producer: ProducerId, message: Message) -> Result<Receipt, SendError> {
        let send = self.start_send(producer, message, Mode::Awaited, SendOptions::new())?;
        match self.wait(send)? {
            Outcome::Stored(receipt) => Ok(receipt),
            other => panic!("an awaited send has ended as {other:?}"),
        }
    }

    /// Like [`send`](Self::send), but lets time pass only until the producer has room. It fails for an invalid message.
    pub fn start_send(
        &mut self,
        producer: ProducerId,
        message: Message,
        mode: Mode,
        options: SendOptions,
    ) -> Result<SendId, SendError> {
        self.last_flag += 1;
        let message = message.with_flag(self.last_flag);
        let preparer = self.producers[producer.0].machine.preparer();
        let timeout = preparer.timeout(&options);
        let submission = Submission::new(vec![message.clone()], mode, options.clone(), timeout);
        let mut outgoing = preparer
            .message(message, mode, options.clone())
            .inspect_err(|error| self.producers[producer.0].machine.handle_refused(error.message(), &options))?;
        loop {
            let host = &mut self.producers[producer.0];
            match host.machine.send(self.network.now(host.node), outgoing) {
                Ok(ticket) => {
                    self.promises.handle_accepted(&self.network, host.node, ticket, submission);
                    host.take_turn(&mut self.network, &mut self.promises);
                    self.last_deadline = self.last_deadline.max(self.elapsed().saturating_add(timeout));
                    let send = SendId { producer, ticket };
                    self.unclaimed.insert(send);
                    return Ok(send);
                }
                Err(refused) => host.waiting = Some(refused),
            }
            self.step_while_sending();
            outgoing = self.producers[producer.0].waiting.take().expect("it was just put there");
        }
    }

    /// Lets a sequence take sends again that has [stopped](ProducerConfig::stop_on_failure). Returns whether it had.
    pub fn resume(&mut self, producer: ProducerId, sequence: &Sequence) -> bool {
        self.producers[producer.0].machine.resume(sequence)
    }

    /// Lets time pass until a send has ended, and returns how.
    ///
    /// # Panics
    ///
    /// If it is called twice for one send.
    pub fn wait(&mut self, send: SendId) -> Result<Outcome, SendError> {
        assert!(self.unclaimed.remove(&send), "the result of this send has been taken already");
        loop {
            if let Some(result) = self.producers[send.producer.0].results.remove(&send.ticket) {
                return result;
            }
            self.step_while_sending();
        }
    }

    /// Lets time pass.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.elapsed().saturating_add(duration);
        while self.step(end) {}
        self.network.advance_to(end);
    }

    /// The virtual time since the cluster was made. Starting it takes a few round trips.
    pub fn elapsed(&self) -> Duration {
        self.network.elapsed()
    }

    /// What a consumer has received so far, oldest first.
    pub fn received(&self, consumer: ConsumerId) -> &[ReceivedMessage] {
        &self.consumers[consumer.0].received
    }

    /// Reads all that the brokers hold in `topic`, 1 s after every send has ended and the last fault is over.
    ///
    /// Each stored copy of a message is there once, and the messages of one queue are in order.
    ///
    /// # Panics
    ///
    /// If a fault lasts for over a day more, or the messages cannot be read, as from brokers that create no groups.
    pub fn stored(&mut self, topic: &str) -> Vec<ReceivedMessage> {
        while self.producers.iter().any(|host| host.machine.stats().in_flight > 0) {
            self.step_while_sending();
        }
        let until_healed = self.faults_end.saturating_sub(self.elapsed());
        assert!(until_healed <= DAY, "`stored` waits until every fault is over, and one lasts for over a day more");
        self.run_for(until_healed + Duration::from_secs(1));
        let config = ConsumerConfig::new("ogive-sim-reader").sharing(Sharing::Broadcasting).start_at(Position::First);
        let reader = self.add_consumer(config.subscribe(topic)).unwrap_or_else(|error| panic!("{error}"));
        self.run_until("the topic to be read", |cluster| {
            let queues =
                cluster.servers.iter().filter_map(ServerHost::running_broker).flat_map(|broker| broker.queues());
            let counts = queues.filter(|&(name, ..)| name == topic).map(|(_, _, bounds)| bounds.max - bounds.min);
            cluster.received(reader).len() as u64 >= counts.sum()
        });
        let host = self.consumers.remove(reader.0);
        self.network.end_process(host.node);
        host.received
    }

    fn start_servers(&mut self, config: &ClusterConfig) {
        for index in 0..config.name_server_count {
            let (node, ip) = self.add_node();
            self.servers.push(ServerHost::name_server(index, node, ip));
        }
        let name_servers: Vec<_> = self.servers.iter().map(|host| host.address.clone()).collect();
        self.name_servers = name_servers.join(";");
        for index in 0..config.broker_count {
            let (node, ip) = self.add_node();
            let broker =
                config.broker.clone().with_advertised_host(ip.to_string()).with_name_servers(name_servers.clone());
            self.servers.push(ServerHost::broker(index, node, broker, storage::new(config)));
        }
        self.run_until("the brokers to register", |cluster| {
            let brokers = cluster.servers.iter().filter_map(ServerHost::running_broker);
            brokers.filter(|broker| broker.is_registered()).count() == config.broker_count
        });
    }

    fn create_topic(&mut self, topic: NewTopic) {
        let (node, _) = self.add_node();
        let mut admin = Admin::new(AdminConfig::new(&self.name_servers)).expect("the cluster's addresses are valid");
        admin.start(self.network.now(node), Operation::create_topic(topic));
        let finished = loop {
            self.network.drive(node, &mut admin);
            if let Some(finished) = admin.poll_event() {
                break finished;
            }
            let next_turn = self.network.next_turn(node).expect("a request has a timeout");
            if !self.step(next_turn) {
                self.network.advance_to(next_turn);
            }
        };
        finished.result.unwrap_or_else(|error| panic!("the cluster cannot create a topic: {error}"));
        self.network.end_process(node);
    }

    fn add_node(&mut self) -> (NodeId, Ipv4Addr) {
        let ip = Ipv4Addr::from_bits(FIRST_IP.to_bits() + self.nodes.len() as u32);
        let node = self.network.add_node(ip);
        self.nodes.push(node);
        self.servers.iter().for_each(|host| host.apply_partitions(&mut self.network, node));
        (node, ip)
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let limit = self.elapsed().saturating_add(MAX_WAIT);
        while !is_done(self) {
            assert!(self.step(limit), "the cluster has waited {MAX_WAIT:?} for {what}");
        }
    }

    fn step_while_sending(&mut self) {
        assert!(self.step(self.last_deadline), "one result: a send has not ended by its deadline");
    }

    /// Moves to the next moment at which something happens, and does it. Returns `false` if that is after `limit`.
    fn step(&mut self, limit: Duration) -> bool {
        let Self { network, servers, producers, consumers, .. } = self;
        let next_fault = self.faults.front().map(|planned| planned.start);
        let server_turns = servers.iter().filter_map(|host| host.next_turn(network));
        let clients = producers.iter().map(|host| host.node).chain(consumers.iter().map(|host| host.node));
        let moment = server_turns.chain(clients.filter_map(|node| network.next_turn(node))).chain(next_fault).min();
        let Some(moment) = moment.filter(|&moment| moment <= limit) else { return false };
        network.advance_to(moment);
        if next_fault == Some(moment) {
            self.begin_next_fault();
            return true;
        }

        let now = network.elapsed();
        let is_due = |turn: Option<Duration>| turn.is_some_and(|at| at <= now);
        for host in servers {
            if is_due(host.next_turn(network)) {
                host.take_turn(network, &mut self.random);
            }
        }
        for host in consumers {
            if is_due(network.next_turn(host.node)) {
                host.take_turn(network);
            }
        }
        // Only the producers' observations are checked.
        while network.poll_observation().is_some() {}
        for host in producers {
            if is_due(network.next_turn(host.node)) {
                host.take_turn(network, &mut self.promises);
            }
        }
        true
    }

    fn begin_next_fault(&mut self) {
        let Some(PlannedFault { start, server, fault, duration }) = self.faults.pop_front() else { return };
        let host = self.servers.iter_mut().find(|host| host.server == server).expect("`inject` has found the server");
        host.begin_fault(&mut self.network, fault, start.saturating_add(duration));
        self.nodes.iter().for_each(|&other| host.apply_partitions(&mut self.network, other));
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> = self.servers.iter().map(|host| host.server).collect();
        f.debug_struct("Cluster").field("elapsed", &self.elapsed()).field("servers", &servers).finish_non_exhaustive()
    }
}
