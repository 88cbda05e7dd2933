//! One run: a topology, and the clock that goes from each turn to the next.

use std::time::Duration;

use ogive_core::broker::FlushMode;
use ogive_sim::network::NodeId;

use crate::faults::FaultInjector;
use crate::host::{Host, Node, Program};
use crate::programs::{
    BrokerProgram, ConsumerProgram, ControllerGroup, ControllerProgram, NameServerProgram, OperatorProgram,
    PopConsumerProgram, PopGroup, ProducerProgram, ReplicaSet, Topology, ip,
};
use crate::random::Random;
use crate::report::Report;
use crate::world::World;

/// How long the cluster has to finish once the faults have healed. A server takes 2 minutes to notice a peer that
/// has vanished, and a queue's lock takes another to run out.
const TIME_LIMIT: Duration = Duration::from_secs(400);
/// With this many turns at one moment, a machine is spinning.
const MAX_TURNS_AT_ONCE: u32 = 5_000;
/// How many runs in a hundred also have a POP group.
const POP_PERCENT: u8 = 25;

pub(crate) struct Cluster {
    world: World,
    /// By their nodes' indexes. Servers come before their clients.
    nodes: Vec<Box<dyn Node>>,
    faults: FaultInjector,
}

impl Cluster {
    pub(crate) fn new(seed: u64, report: Report) -> Self {
        let mut world = World::new(Random::new(seed), report);
        let pop_group = world.random.percent(POP_PERCENT).then(|| PopGroup::new(&mut world.random));
        // POP promises most where no disk fails, which few runs would be by chance.
        world.has_sound_disks = pop_group.is_some() && world.random.percent(40);
        let faults = FaultInjector::new(&mut world.random, world.has_sound_disks);
        let faults_stop_at = world.faults_stop_at;
        let name_servers = (0..world.random.usize(1..=2)).map(|_| add_node(&mut world)).collect();
        let brokers = (0..world.random.pick([1, 2, 2, 3])).map(|_| add_node(&mut world)).collect();
        let topology = Topology::new(&mut world.random, name_servers, brokers);
        world.report.trace(format_args!("seed {seed}: {topology:?}, {pop_group:?}"));

        let mut cluster = Self { world, nodes: Vec::new(), faults };
        for &node in &topology.name_servers {
            cluster.add(node, "namesrv", Duration::ZERO, NameServerProgram::new);
        }
        for &node in &topology.brokers {
            cluster.add(node, "broker", Duration::ZERO, |world| BrokerProgram::new(world, node, &topology));
        }
        if topology.master_role.is_some() {
            let node = add_node(&mut cluster.world);
            cluster.add(node, "slave", faults_stop_at / 10, |world| BrokerProgram::new(world, node, &topology));
        }
        cluster.add_applications(&topology, pop_group);
        cluster
    }

    /// A cluster whose broker is a replica set of two or three, under one or three controllers.
    pub(crate) fn with_failover(seed: u64, report: Report) -> Self {
        let mut world = World::new(Random::new(seed), report);
        world.faults_stop_at = world.random.pick_millis([6_000, 15_000, 40_000]);
        world.healed_at = world.faults_stop_at;
        let pop_group = world.random.percent(POP_PERCENT).then(|| PopGroup::new(&mut world.random));
        let name_servers = (0..world.random.usize(1..=2)).map(|_| add_node(&mut world)).collect();
        let set = ReplicaSet {
            members: (0..world.random.usize(2..=3)).map(|_| add_node(&mut world)).collect(),
            controllers: (0..world.random.pick([1, 1, 1, 3])).map(|_| add_node(&mut world)).collect(),
            flush: world.random.pick([FlushMode::Async, FlushMode::Sync]),
        };
        let faults = FaultInjector::for_replica_set(&mut world, &set);
        let topology = Topology::with_replica_set(&mut world.random, name_servers, set.clone());
        world.report.trace(format_args!("seed {seed}: {topology:?}, {pop_group:?}"));

        let latest_start = world.faults_stop_at / 20;
        let mut cluster = Self { world, nodes: Vec::new(), faults };
        for &node in &topology.name_servers {
            cluster.add(node, "namesrv", Duration::ZERO, NameServerProgram::new);
        }
        for &node in &set.members {
            cluster.add(node, "member", latest_start, |world| BrokerProgram::new(world, node, &topology));
        }
        let group = ControllerGroup::new(set.controllers.clone());
        for &node in &set.controllers {
            cluster.add(node, "controller", Duration::ZERO, |world| ControllerProgram::new(world, group.clone()));
        }
        let node = add_node(&mut cluster.world);
        cluster.add(node, "operator", latest_start, |world| OperatorProgram::new(world, &topology));
        cluster.add_applications(&topology, pop_group);
        cluster
    }

    pub(crate) fn run(mut self) {
        self.run_until(self.world.faults_stop_at);
        self.run_until(self.world.healed_at);
        self.wait_for(Self::outstanding_work);
        for node in (0..self.nodes.len()).rev() {
            self.nodes[node].shut_down(self.world.now());
            self.wait_for(|it| it.nodes[node].is_running().then(|| format!("{} to stop", it.nodes[node].name())));
        }
        self.world.checker.check_order();
        self.world.checker.check_last_master();
        self.world.report.count("seeds");
    }

    fn add_applications(&mut self, topology: &Topology, pop_group: Option<PopGroup>) {
        let faults_stop_at = self.world.faults_stop_at;
        for _ in 0..self.world.random.pick([1, 1, 2, 3]) {
            let node = add_node(&mut self.world);
            self.add(node, "producer", faults_stop_at / 10, |world| ProducerProgram::new(world, topology));
        }
        for _ in 0..self.world.random.pick([1, 2, 2, 3]) {
            let node = add_node(&mut self.world);
            self.add(node, "consumer", faults_stop_at / 2, |world| ConsumerProgram::new(world, topology));
        }
        if let Some(group) = pop_group {
            for _ in 0..self.world.random.pick([1, 2, 2, 3]) {
                let node = add_node(&mut self.world);
                self.add(node, "pop", faults_stop_at / 4, |world| PopConsumerProgram::new(world, topology, group));
            }
        }
    }

    /// The program first starts at a random time up to `latest`.
    fn add<P: Program + 'static>(
        &mut self,
        node: NodeId,
        role: &str,
        latest: Duration,
        new: impl FnOnce(&mut World) -> P,
    ) {
        let name = format!("{role}-{}", node.index());
        self.world.report.set_context(self.world.now(), &name.as_str().into());
        let program = new(&mut self.world);
        self.nodes.push(Host::boxed(node, &name, self.world.random.up_to(latest), program));
    }

    fn outstanding_work(&self) -> Option<String> {
        let of_a_node =
            self.nodes.iter().find_map(|node| Some(format!("{} {}", node.name(), node.outstanding_work()?)));
        of_a_node.or_else(|| self.world.checker.outstanding_work())
    }

    fn wait_for(&mut self, missing: impl Fn(&Self) -> Option<String>) {
        let since = self.world.now();
        while let Some(what) = missing(self) {
            let waited = self.world.now() - since;
            assert!(waited < TIME_LIMIT, "no progress: after {waited:?} without faults, still waiting for {what}");
            self.run_until(self.world.now() + Duration::from_millis(200) + waited / 4);
        }
    }

    fn run_until(&mut self, end: Duration) {
        let Self { world, nodes, faults } = self;
        let mut turns_at_once = 0;
        loop {
            let turns = nodes.iter().enumerate().filter_map(|(id, node)| Some((node.next_turn(&world.network)?, id)));
            let Some((at, id)) = turns.min().filter(|&(at, _)| at < end) else { break };
            turns_at_once = if at > world.now() { 0 } else { turns_at_once + 1 };
            assert!(turns_at_once < MAX_TURNS_AT_ONCE, "{} spins: it always wants a turn at once", nodes[id].name());
            world.network.advance_to(at);
            world.report.set_context(world.now(), nodes[id].name());
            nodes[id].take_turn(world);
            if world.is_fault_phase() {
                faults.after_turn(world, nodes, id);
            }
        }
        world.network.advance_to(end);
    }
}

fn add_node(world: &mut World) -> NodeId {
    world.node_count += 1;
    world.network.add_node(ip(world.node_count - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "still waiting for the POP group to finish")]
    fn a_message_that_the_pop_group_never_gets_fails_the_run() {
        let mut clusters = (0..).map(|seed| Cluster::new(seed, Report::new(None)));
        let mut cluster = clusters.find(|it| it.nodes.iter().all(|node| !node.name().starts_with("pop"))).unwrap();
        cluster.world.checker.add_pop_group();
        cluster.run();
    }
}
