//! What runs on the nodes: each of the product's machines, with random settings and an owner.

mod broker;
mod consumer;
mod controller;
mod damage;
mod name_server;
mod operator;
mod pop_consumer;
mod producer;
mod raw_client;

use std::net::Ipv4Addr;
use std::time::Duration;

pub(super) use broker::BrokerProgram;
pub(super) use consumer::ConsumerProgram;
pub(super) use controller::{ControllerGroup, ControllerProgram};
pub(super) use name_server::NameServerProgram;
use ogive_core::broker::{FlushMode, Role};
use ogive_sim::network::NodeId;
pub(super) use operator::OperatorProgram;
pub(super) use pop_consumer::{PopConsumerProgram, PopGroup};
pub(super) use producer::ProducerProgram;

use super::check::TOPICS;
use super::random::Random;

const NAME_SERVER_PORT: u16 = 9876;
const CONTROLLER_PORT: u16 = 9878;
const BROKER_PORT: u16 = 10_911;
/// The connections to it carry no frames.
pub(super) const REPLICATION_PORT: u16 = 10_912;
const DELAY_LEVELS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(5)];

/// What the programs of a run agree on.
#[derive(Clone, Debug)]
pub(super) struct Topology {
    pub(super) name_servers: Vec<NodeId>,
    /// A replica set is here as its first member.
    pub(super) brokers: Vec<NodeId>,
    topics: &'static [&'static str],
    queue_count: u16,
    /// Otherwise the first send to each broker creates a topic there.
    has_topics_at_start: bool,
    is_orderly: bool,
    /// The role of the first broker, if it has a slave. That one registers nowhere, so clients leave it alone.
    pub(super) master_role: Option<Role>,
    log_file_size: u32,
    replica_set: Option<ReplicaSet>,
}

/// Brokers of one name, whose roles a controller decides.
#[derive(Clone, Debug)]
pub(super) struct ReplicaSet {
    pub(super) members: Vec<NodeId>,
    pub(super) controllers: Vec<NodeId>,
    pub(super) flush: FlushMode,
}

impl Topology {
    pub(super) fn new(random: &mut Random, name_servers: Vec<NodeId>, brokers: Vec<NodeId>) -> Self {
        Self {
            name_servers,
            brokers,
            topics: &TOPICS[..random.pick([1, 1, 2])],
            queue_count: random.pick([1, 2, 3]),
            has_topics_at_start: random.percent(75),
            is_orderly: random.percent(35),
            master_role: random.pick([
                None,
                None,
                None,
                Some(Role::AsyncMaster),
                Some(Role::SyncMaster),
                Some(Role::SyncMaster),
            ]),
            log_file_size: random.pick([4 << 10, 16 << 10, 64 << 10]),
            replica_set: None,
        }
    }

    /// A cluster whose only broker is `set`.
    pub(super) fn with_replica_set(random: &mut Random, name_servers: Vec<NodeId>, set: ReplicaSet) -> Self {
        let topology = Self::new(random, name_servers, vec![set.members[0]]);
        Self { master_role: None, replica_set: Some(set), ..topology }
    }

    /// The members of the replica set, if there is one.
    fn members(&self) -> &[NodeId] {
        self.replica_set.as_ref().map_or(&[], |set| &set.members)
    }

    /// The nodes that may serve as `broker`.
    fn nodes_of(&self, broker: NodeId) -> Vec<NodeId> {
        if self.replica_set.is_some() { self.members().to_vec() } else { vec![broker] }
    }

    fn broker(&self, name: &str) -> NodeId {
        *self.brokers.iter().find(|&&broker| broker_name(broker) == name).expect("a queue names a broker")
    }

    fn name_server_addresses(&self) -> Vec<String> {
        self.name_servers.iter().map(|&node| address(node, NAME_SERVER_PORT)).collect()
    }
}

/// The address of the node with this index.
pub(super) fn ip(index: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 1, index as u8)
}

fn address(node: NodeId, port: u16) -> String {
    format!("{}:{port}", ip(node.index()))
}

fn broker_name(node: NodeId) -> String {
    format!("broker-{}", node.index())
}

/// The body of message `number`. Some compress well, and some do not.
fn body(number: i32, size: usize) -> Vec<u8> {
    let mut body = vec![b'0' + (number % 10) as u8; size];
    if number % 2 == 0 {
        fastrand::Rng::with_seed(number as u64).fill(&mut body);
    }
    body
}

/// Sets what producers and consumers have in common.
macro_rules! with_client_settings {
    ($config:expr, $random:expr, $topology:expr) => {
        $config
            .name_servers($topology.name_server_addresses().join(";"))
            .encoding($random.pick([ogive_core::wire::Encoding::Json, ogive_core::wire::Encoding::Binary]))
            .route_interval($random.pick_millis([2_000, 30_000]))
            .heartbeat_interval($random.pick_millis([3_000, 30_000]))
            .connect_timeout($random.pick_millis([700, 3_000]))
    };
}
use with_client_settings;
