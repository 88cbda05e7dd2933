//! The brokers that are up, and the topics of each.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use core::time::Duration;

use super::{BrokerProcess, Departure, Event};
use crate::remoting::Closed;
use crate::wire::Permissions;
use crate::wire::commands::{
    BrokerData, BrokerIdentity, ClusterInfo, DataVersion, QueueData, TopicList, TopicRoute, TopicTable,
};
use crate::{ConnectionId, Instant};

const MAX_PROCESSES: usize = 4096;
const MAX_ROUTES: usize = 1_000_000;
/// Well above any name that Apache's brokers allow.
const MAX_NAME_BYTES: usize = 512;

/// Topics are kept under their broker, so that they go when it does.
#[derive(Debug, Default)]
pub(super) struct Registry {
    brokers: BTreeMap<String, Broker>,
    /// No process expires before this.
    next_expiry: Option<Instant>,
    events: VecDeque<Event>,
}

/// What a process says when it registers, beside its topics.
pub(super) struct ProcessInfo<'a> {
    pub identity: BrokerIdentity<'a>,
    pub replication_address: Option<&'a str>,
    /// The entry of its `filterServerList` that says where it serves gRPC.
    pub grpc_entry: Option<&'a str>,
    pub connection: ConnectionId,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Limit {
    #[error("the name server is full: it holds at most {MAX_PROCESSES} broker processes")]
    Processes,
    #[error("the name server is full: it holds at most {MAX_ROUTES} pairs of topic and broker")]
    Routes,
    #[error("a name or an address is longer than {MAX_NAME_BYTES} bytes")]
    Name,
}

/// A master and its slaves. It has at least one process.
#[derive(Debug, Default)]
struct Broker {
    cluster: String,
    processes: BTreeMap<i64, Process>,
    topics: BTreeMap<String, QueueData>,
    /// An administrator has taken write permission away. It is kept apart from the topics, which registrations replace.
    write_wiped: bool,
}

#[derive(Debug)]
pub(super) struct Process {
    pub address: String,
    pub replication_address: Option<String>,
    grpc_entry: Option<String>,
    /// The version of its topics that we hold in full.
    pub version: Option<DataVersion>,
    /// The master epoch of its last registration, or 0 outside controller mode.
    state_version: i64,
    connection: ConnectionId,
    timeout: Duration,
    last_heard: Instant,
}

/// Brokers coming and going.
impl Registry {
    /// Ignores a process whose id is held by another with a later master epoch. As on Apache, that is no error.
    pub(super) fn register(&mut self, now: Instant, info: &ProcessInfo<'_>, table: TopicTable) -> Result<(), Limit> {
        let BrokerIdentity { cluster, name, id, address } = info.identity;
        // A master that was frozen or cut off goes on registering until it learns of its successor.
        let is_successor =
            |other: &Process| other.address != address && other.state_version > table.version.state_version;
        if self.process(name, id).is_some_and(is_successor) {
            return Ok(());
        }
        let known = self.process(name, id).filter(|process| process.address == address).map(|process| process.version);
        let is_master = id == BrokerData::MASTER_ID;
        check_names([cluster, name, address].into_iter().chain(info.replication_address).chain(info.grpc_entry))?;
        if is_master {
            self.check_room(name, table.topics.keys().map(String::as_str))?;
        }
        if self.process(name, id).is_none() && self.process_count() >= MAX_PROCESSES {
            return Err(Limit::Processes);
        }

        let broker = self.brokers.entry(name.into()).or_default();
        broker.cluster = cluster.into();
        // A new connection is the only sign of a restart that a registration has.
        if is_master && broker.processes.get(&id).is_none_or(|master| master.connection != info.connection) {
            broker.write_wiped = false;
        }
        broker.processes.retain(|&other_id, other| {
            let stays = (other_id == id) == (other.address == address);
            if !stays {
                self.events.push_back(Event::BrokerLeft(describe(name, other_id, &other.address), Departure::Replaced));
            }
            stays
        });
        if known.is_none() {
            self.events.push_back(Event::BrokerJoined(describe(name, id, address)));
        }

        // A change to one topic is registered alone. If we hold no version yet, we still lack the other topics.
        let partial = known.flatten().is_none() && table.topics.len() == 1;
        let process = Process {
            address: address.into(),
            replication_address: info.replication_address.map(String::from),
            grpc_entry: info.grpc_entry.map(String::from),
            version: (!partial).then_some(table.version),
            state_version: table.version.state_version,
            connection: info.connection,
            timeout: info.timeout,
            last_heard: now,
        };
        self.next_expiry = self.next_expiry.into_iter().chain([process.expiry()]).min();
        broker.processes.insert(id, process);

        // An unchanged table must not undo what an administrator did here, such as giving write permission.
        let changed = known.flatten() != Some(table.version);
        for (topic, config) in table.topics {
            if is_master && (changed || !broker.topics.contains_key(&topic)) {
                let read_count = config.read_count;
                let write_count = config.write_count;
                let permissions = config.permissions;
                let sys_flag = config.sys_flag;
                let queues = QueueData { broker: name.into(), permissions, read_count, sys_flag, write_count };
                broker.topics.insert(topic, queues);
            }
        }
        Ok(())
    }

    /// Notes a sign of life, and returns the process if it is known.
    pub(super) fn touch(&mut self, now: Instant, name: &str, address: &str) -> Option<&Process> {
        let process = self.brokers.get_mut(name)?.processes.values_mut().find(|process| process.address == address)?;
        process.last_heard = now;
        Some(process)
    }

    /// Goes by the address and not the id, so that a process which was replaced cannot unregister its successor.
    pub(super) fn unregister(&mut self, name: &str, address: &str) {
        self.remove(Departure::Unregistered, |broker, process| broker == name && process.address == address);
    }

    pub(super) fn disconnect(&mut self, closed: Closed) {
        self.remove(Departure::Disconnected, |_, process| process.connection == closed.connection);
        self.events.push_back(Event::Disconnected(closed));
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            self.remove(Departure::Expired, |_, process| process.expiry() <= now);
            self.next_expiry = self.processes().map(Process::expiry).min();
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn remove(&mut self, why: Departure, leaves: impl Fn(&str, &Process) -> bool) {
        self.brokers.retain(|name, broker| {
            broker.processes.retain(|&id, process| {
                let leaves = leaves(name, process);
                if leaves {
                    self.events.push_back(Event::BrokerLeft(describe(name, id, &process.address), why));
                }
                !leaves
            });
            !broker.processes.is_empty()
        });
    }

    fn check_room<'t>(&self, name: &str, topics: impl Iterator<Item = &'t str> + Clone) -> Result<(), Limit> {
        check_names(topics.clone())?;
        let broker = self.brokers.get(name);
        let added = topics.filter(|&topic| broker.is_none_or(|broker| !broker.topics.contains_key(topic))).count();
        let held: usize = self.brokers.values().map(|broker| broker.topics.len()).sum();
        if held + added > MAX_ROUTES { Err(Limit::Routes) } else { Ok(()) }
    }
}

/// Changes by an administrator.
impl Registry {
    /// Ignores a broker that is not up.
    pub(super) fn add_topic(&mut self, topic: &str, queues: QueueData) -> Result<(), Limit> {
        self.check_room(&queues.broker, [topic].into_iter())?;
        if let Some(broker) = self.brokers.get_mut(&queues.broker) {
            broker.topics.insert(topic.into(), queues);
        }
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for broker in self.brokers.values_mut().filter(|broker| broker.is_in(cluster)) {
            broker.topics.remove(topic);
        }
    }

    /// Returns how many topics the broker has.
    pub(super) fn set_writable(&mut self, name: &str, writable: bool) -> usize {
        let Some(broker) = self.brokers.get_mut(name) else { return 0 };
        broker.write_wiped = !writable;
        if writable {
            // As on Apache, this includes the topics that the broker registered as read-only.
            for queues in broker.topics.values_mut() {
                queues.permissions = queues.permissions | Permissions::WRITE;
            }
        }
        broker.topics.len()
    }
}

/// Look-ups.
impl Registry {
    pub(super) fn route(&self, topic: &str) -> Option<TopicRoute> {
        let mut route = TopicRoute::default();
        for (name, broker) in &self.brokers {
            if let Some(queues) = broker.topics.get(topic) {
                let mut queues = queues.clone();
                if broker.write_wiped {
                    queues.permissions = queues.permissions.without(Permissions::WRITE);
                }
                route.queues.push(queues);
                route.brokers.push(broker.data(name));
                if let Some(Process { address, grpc_entry: Some(entry), .. }) =
                    broker.processes.get(&BrokerData::MASTER_ID)
                {
                    route.filter_servers.insert(address.clone(), [entry.clone()].into());
                }
            }
        }
        (!route.queues.is_empty()).then_some(route)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.brokers.is_empty()
    }

    pub(super) fn process_count(&self) -> usize {
        self.processes().count()
    }

    pub(super) fn process(&self, name: &str, id: i64) -> Option<&Process> {
        self.brokers.get(name)?.processes.get(&id)
    }

    pub(super) fn broker(&self, name: &str) -> Option<BrokerData> {
        Some(self.brokers.get(name)?.data(name))
    }

    pub(super) fn clusters(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for (name, broker) in &self.brokers {
            info.brokers.insert(name.clone(), broker.data(name));
            info.clusters.entry(broker.cluster.clone()).or_default().insert(name.clone());
        }
        info
    }

    pub(super) fn topics(&self, cluster: Option<&str>) -> TopicList {
        self.brokers.values().filter(|broker| broker.is_in(cluster)).flat_map(|broker| broker.topics.keys()).collect()
    }

    /// The topics named after clusters and brokers, and a broker that knows the other system topics.
    pub(super) fn system_topics(&self) -> TopicList {
        let names = self.brokers.iter().flat_map(|(name, broker)| [name, &broker.cluster]).collect();
        TopicList { broker_address: self.processes().next().map(|process| process.address.clone()), ..names }
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.brokers.values().flat_map(|broker| broker.processes.values())
    }
}

impl Broker {
    fn is_in(&self, cluster: Option<&str>) -> bool {
        cluster.is_none_or(|cluster| self.cluster == cluster)
    }

    fn data(&self, name: &str) -> BrokerData {
        let addresses = self.processes.iter().map(|(&id, process)| (id, process.address.clone())).collect();
        BrokerData { addresses, name: name.into(), cluster: self.cluster.clone(), acting_master: false }
    }
}

impl Process {
    fn expiry(&self) -> Instant {
        self.last_heard + self.timeout
    }
}

fn describe(name: &str, id: i64, address: &str) -> BrokerProcess {
    BrokerProcess { name: name.into(), id, address: address.into() }
}

fn check_names<'n>(mut names: impl Iterator<Item = &'n str>) -> Result<(), Limit> {
    if names.all(|name| name.len() <= MAX_NAME_BYTES) { Ok(()) } else { Err(Limit::Name) }
}
