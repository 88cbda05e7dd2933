//! One run: a topology, and the clock that goes from each turn to the next.

use std::time::Duration;

use super::check::Ledger;
use super::faults::Storm;
use super::host::{Host, Node, Program, World};
use super::network::{Network, NodeId};
use super::notes::Notes;
use super::programs::{BrokerProgram, ConsumerProgram, NameServerProgram, ProducerProgram, Setting};
use super::random::Random;

/// How long the cluster has to finish once the faults have healed. A server takes 2 minutes to notice a peer that
/// has vanished, and a queue's lock takes another to run out.
const PATIENCE: Duration = Duration::from_secs(400);
/// With this many turns at one moment, a machine is spinning.
const MAX_TURNS_AT_ONCE: u32 = 5_000;

pub(super) struct Cluster {
    world: World,
    /// Servers before their clients.
    nodes: Vec<Box<dyn Node>>,
    storm: Storm,
}

impl Cluster {
    pub(super) fn new(seed: u64, notes: Notes) -> Self {
        let mut random = Random::new(seed);
        let storm_ends = random.pick_millis([2_000, 6_000, 15_000]);
        let (network, storm) = (Network::new(Random::new(random.u64(..))), Storm::new(&mut random));
        let name_server_count = random.usize(1..=2);
        let name_servers = (0..name_server_count).map(NodeId).collect();
        let brokers = (0..random.pick([1, 2, 2, 3])).map(|index| NodeId(name_server_count + index)).collect();
        let setting = Setting::new(&mut random, name_servers, brokers);
        notes.trace(format_args!("seed {seed}: {setting:?}"));

        let ledger = Ledger::new(notes.clone());
        let world = World { now: Duration::ZERO, storm_ends, healed_at: storm_ends, random, network, ledger, notes };
        let mut cluster = Self { world, nodes: Vec::new(), storm };
        for _ in &setting.name_servers {
            cluster.add("namesrv", Duration::ZERO, |world, _| NameServerProgram::new(world));
        }
        for _ in &setting.brokers {
            cluster.add("broker", Duration::ZERO, |world, node| BrokerProgram::new(world, node, &setting));
        }
        if setting.master_role.is_some() {
            cluster.add("slave", storm_ends / 10, |world, node| BrokerProgram::new(world, node, &setting));
        }
        for _ in 0..cluster.world.random.pick([1, 1, 2, 3]) {
            cluster.add("producer", storm_ends / 10, |world, _| ProducerProgram::new(world, &setting));
        }
        for _ in 0..cluster.world.random.pick([1, 2, 2, 3]) {
            cluster.add("consumer", storm_ends / 2, |world, _| ConsumerProgram::new(world, &setting));
        }
        cluster
    }

    pub(super) fn run(mut self) {
        self.run_until(self.world.storm_ends);
        self.run_until(self.world.healed_at);
        self.wait_for(Self::debt);
        for node in (0..self.nodes.len()).rev() {
            self.nodes[node].shut_down(self.world.now);
            self.wait_for(|it| it.nodes[node].is_running().then(|| format!("{} to stop", it.nodes[node].name())));
        }
        self.world.ledger.check_order();
        self.world.notes.count("seeds");
    }

    fn add<P: Program + 'static>(&mut self, role: &str, latest: Duration, new: impl FnOnce(&mut World, NodeId) -> P) {
        let node = NodeId(self.nodes.len());
        let name = format!("{role}-{}", node.0);
        self.world.notes.set_scene(self.world.now, &name.as_str().into());
        let program = new(&mut self.world, node);
        self.nodes.push(Host::boxed(node, &name, self.world.random.up_to(latest), program));
    }

    fn debt(&self) -> Option<String> {
        let of_a_node = self.nodes.iter().find_map(|node| Some(format!("{} {}", node.name(), node.owes()?)));
        of_a_node.or_else(|| self.world.ledger.debt())
    }

    fn wait_for(&mut self, missing: impl Fn(&Self) -> Option<String>) {
        let since = self.world.now;
        while let Some(what) = missing(self) {
            let waited = self.world.now - since;
            assert!(waited < PATIENCE, "no progress: after {waited:?} without faults, still waiting for {what}");
            self.run_until(self.world.now + Duration::from_millis(200) + waited / 4);
        }
    }

    fn run_until(&mut self, end: Duration) {
        let Self { world, nodes, storm } = self;
        let mut turns_at_once = 0;
        loop {
            let turns = nodes.iter().enumerate().filter_map(|(id, node)| Some((node.next_turn(&world.network)?, id)));
            let Some((at, id)) = turns.min().filter(|&(at, _)| at < end) else { break };
            turns_at_once = if at > world.now { 0 } else { turns_at_once + 1 };
            assert!(turns_at_once < MAX_TURNS_AT_ONCE, "{} spins: it always wants a turn at once", nodes[id].name());
            world.now = world.now.max(at);
            world.notes.set_scene(world.now, nodes[id].name());
            nodes[id].take_turn(world);
            if world.is_stormy() {
                storm.after_turn(world, nodes, NodeId(id));
            }
        }
        world.now = world.now.max(end);
    }
}
