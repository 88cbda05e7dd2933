//! The faults, and when they strike. Every fault that lasts heals by itself.

use std::time::Duration;

use ogive_core::broker::FlushMode;
use ogive_sim::network::NodeId;

use crate::host::Node;
use crate::programs::ReplicaSet;
use crate::random::Random;
use crate::world::World;

/// The most by which a node's Unix clock is off.
const MAX_CLOCK_ERROR_MS: i64 = 20_000;
const DAY_MS: i64 = 86_400_000;
/// How long after a fault a replica set has made its connections to the controller again.
const SETTLING_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The process is told to stop.
    Restart,
    Crash,
    PowerLoss,
    /// The process does not run, while its kernel still accepts connections and bytes.
    Stall,
    ClockJump,
    /// The Unix clock is off by days, through any restart, and then right again.
    WrongDate,
    Reset,
    LostBytes,
    Partition,
    RefusedConnections,
    FullDisk,
    SlowDisk,
    FailedWrite,
    FailedSync,
    /// These three happen while a broker is down, so each comes with a restart.
    FlippedByte,
    LostDerivedFile,
    EmptiedDocument,
    /// An operator has the controller elect another member of the replica set.
    Handover,
}

impl Fault {
    const ALL: [(Self, &'static str); 17] = [
        (Self::Restart, "faults: restart"),
        (Self::Crash, "faults: crash"),
        (Self::PowerLoss, "faults: power loss"),
        (Self::Stall, "faults: stall"),
        (Self::ClockJump, "faults: clock jump"),
        (Self::WrongDate, "faults: wrong date"),
        (Self::Reset, "faults: reset"),
        (Self::LostBytes, "faults: lost bytes"),
        (Self::Partition, "faults: partition"),
        (Self::RefusedConnections, "faults: refused connections"),
        (Self::FullDisk, "faults: full disk"),
        (Self::SlowDisk, "faults: slow disk"),
        (Self::FailedWrite, "faults: failed write"),
        (Self::FailedSync, "faults: failed sync"),
        (Self::FlippedByte, "faults: flipped byte"),
        (Self::LostDerivedFile, "faults: lost derived file"),
        (Self::EmptiedDocument, "faults: emptied document"),
    ];

    /// Whether it may strike in a run with a replica set, whose members share one clock and have no damaged files.
    fn suits_replica_set(self) -> bool {
        !matches!(
            self,
            Self::ClockJump | Self::WrongDate | Self::FlippedByte | Self::LostDerivedFile | Self::EmptiedDocument
        )
    }

    fn harms_disk(self) -> bool {
        matches!(
            self,
            Self::PowerLoss
                | Self::FullDisk
                | Self::FailedWrite
                | Self::FailedSync
                | Self::FlippedByte
                | Self::LostDerivedFile
                | Self::EmptiedDocument
        )
    }
}

pub(crate) struct FaultInjector {
    /// A run has only some kinds of fault. With all of them at once, too little would work for any to do harm.
    kinds: Vec<(Fault, &'static str)>,
    /// The chance of a fault is per turn and not per second, so that faults strike where things are happening.
    one_turn_in: u32,
    faults_left: u32,
    /// In milliseconds, of which each fault picks one as its longest.
    durations: [u64; 3],
    replica_set: Option<ReplicaSet>,
    /// Set if each fault waits until the replica set has recovered from the last. It is when that one ends.
    last_ends_at: Option<Duration>,
}

impl FaultInjector {
    pub(crate) fn new(random: &mut Random, has_sound_disks: bool) -> Self {
        let share = random.pick([15, 40, 100]);
        let is_chosen = |&(fault, _): &(Fault, _)| match has_sound_disks {
            true => fault == Fault::Crash || !fault.harms_disk() && random.percent(share),
            false => random.percent(share),
        };
        Self {
            kinds: Fault::ALL.into_iter().filter(is_chosen).collect(),
            one_turn_in: random.pick([15, 50, 150]),
            faults_left: random.pick([3, 10, 40]),
            durations: [50, 1_500, 6_000],
            replica_set: None,
            last_ends_at: None,
        }
    }

    /// Under `ASYNC_FLUSH` a set outlives a power loss only if nothing else is wrong with it. So such a run either has
    /// none, or has one fault at a time.
    pub(crate) fn for_replica_set(world: &mut World, set: &ReplicaSet) -> Self {
        world.rations_power_losses = set.flush == FlushMode::Async;
        let is_one_at_a_time = world.rations_power_losses && world.random.percent(40);
        world.has_sound_disks = is_one_at_a_time || world.random.percent(50);
        let share = world.random.pick([25, 50, 100]);
        let is_chosen = |&(fault, _): &(Fault, _)| match fault {
            Fault::PowerLoss if world.rations_power_losses => is_one_at_a_time,
            Fault::PowerLoss => world.random.percent(80),
            // Nothing tells when this one has been noticed.
            Fault::LostBytes if is_one_at_a_time => false,
            _ if !fault.suits_replica_set() || world.has_sound_disks && fault.harms_disk() => false,
            _ => world.random.percent(if is_one_at_a_time { 20 } else { share }),
        };
        Self {
            kinds: Fault::ALL.into_iter().chain([(Fault::Handover, "faults: handover")]).filter(is_chosen).collect(),
            one_turn_in: world.random.pick([50, 150, 500]),
            faults_left: world.random.pick([3, 10, 40]),
            durations: [50, 3_000, 15_000],
            replica_set: Some(set.clone()),
            last_ends_at: is_one_at_a_time.then_some(Duration::ZERO),
        }
    }

    /// May strike, most likely at the node that has just had its turn.
    pub(crate) fn after_turn(&mut self, world: &mut World, nodes: &mut [Box<dyn Node>], active: usize) {
        let random = &mut world.random;
        if self.faults_left == 0 || random.u32(..self.one_turn_in) != 0 {
            return;
        }
        let Some(&(fault, name)) = random.choice(&self.kinds) else { return };
        let victim = if random.percent(70) { active } else { random.usize(..nodes.len()) };
        let longest = if random.percent(2) { Duration::from_secs(150) } else { random.pick_millis(self.durations) };
        let lasts = random.up_to(longest);
        let victim = match &self.replica_set {
            Some(set) => self.victim_near(set, world, fault, nodes[victim].id()).map(NodeId::index),
            None => Some(victim),
        };
        let Some(victim) = victim else { return };

        world.report.set_context(world.now(), nodes[victim].name());
        if strike(world, nodes, victim, fault, world.now() + lasts) {
            world.report.trace(format_args!("!! {fault:?} ({lasts:?}, if it lasts)"));
            world.report.count(name);
            world.healed_at = world.healed_at.max(world.now() + lasts);
            self.last_ends_at = self.last_ends_at.map(|_| world.now() + lasts);
            self.faults_left -= 1;
        }
    }

    /// Turns most faults from `drawn` to the servers that decide a failover. `None` if this one must wait.
    fn victim_near(&self, set: &ReplicaSet, world: &mut World, fault: Fault, drawn: NodeId) -> Option<NodeId> {
        let is_ready = match self.last_ends_at {
            Some(ends_at) => ends_at + SETTLING_TIME <= world.now() && world.checker.is_set_whole(),
            // A fault before the first election is not worth as much.
            None => world.checker.master().is_some() || world.random.percent(30),
        };
        let random = &mut world.random;
        let victim = match random.u8(..100) {
            _ if fault == Fault::Handover => random.choice(&set.controllers).copied(),
            0..40 => world.checker.master(),
            share if share < 65 || self.last_ends_at.is_some() => random.choice(&set.members).copied(),
            65..75 => random.choice(&set.controllers).copied(),
            _ => Some(drawn),
        };
        victim.filter(|_| is_ready)
    }
}

/// Whether there was anything to strike.
fn strike(world: &mut World, nodes: &mut [Box<dyn Node>], victim: usize, fault: Fault, until: Duration) -> bool {
    let World { network, random, .. } = world;
    let node = nodes[victim].id();
    match fault {
        Fault::Reset => random.choice(network.sockets(node)).map(|socket| network.reset(socket)).is_some(),
        Fault::LostBytes => random.choice(network.sockets(node)).map(|socket| network.drop_input(socket)).is_some(),
        Fault::RefusedConnections => {
            network.refuse_connections(node, until);
            true
        }
        Fault::Partition => {
            let share = random.pick([30, 100]);
            let directions = random.pick([0..1, 1..2, 0..2]);
            for other in nodes.iter().map(|other| other.id()).filter(|_| random.percent(share)) {
                for &(from, to) in &[(node, other), (other, node)][directions.clone()] {
                    network.partition(from, to, until);
                }
            }
            true
        }
        Fault::ClockJump => {
            nodes[victim].set_clock_error(random.i64(-MAX_CLOCK_ERROR_MS..=MAX_CLOCK_ERROR_MS));
            true
        }
        Fault::WrongDate => {
            nodes[victim].set_date_error(random.pick([-5, -1, 1, 1, 5]) * DAY_MS, until);
            true
        }
        Fault::FlippedByte | Fault::LostDerivedFile | Fault::EmptiedDocument => {
            // A flipped byte in a tail that is not known to be synced cannot be told from a torn write.
            let stop = match fault {
                Fault::FlippedByte => Fault::Restart,
                _ => random.pick([Fault::Restart, Fault::Restart, Fault::Crash, Fault::PowerLoss]),
            };
            let applies = nodes[victim].inject(world, fault, until);
            if applies {
                nodes[victim].inject(world, stop, until);
            }
            applies
        }
        _ => nodes[victim].inject(world, fault, until),
    }
}
