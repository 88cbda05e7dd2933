//! A broker with its file store. What the store's threads would do side by side happens here in a random order.

use std::collections::BTreeMap;
use std::mem;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use ogive_core::broker::{
    Broker, BrokerConfig, ControllerConfig, Event, FlushMode, ReplicationConfig, Role, StoreConfig,
};
use ogive_core::storage::{Batch, Completion};
use ogive_core::wire::commands::{TopicConfig, TopicTable};
use ogive_core::wire::{Permissions, json};
use ogive_core::{Machine, Now};
use ogive_store::disk::{Disk, FakeDisk};
use ogive_store::{ErrorKind, Finished, Job, Options, Store};

use super::{
    BROKER_PORT, CONTROLLER_PORT, DELAY_LEVELS, REPLICATION_PORT, ReplicaSet, Topology, address, broker_name, damage,
    ip,
};
use crate::check::{BrokerSettings, Checker, LogFiles, MemberState};
use crate::faults::Fault;
use crate::host::{Ending, Program, Turn};
use crate::random::Random;
use crate::world::World;
use ogive_sim::network::NodeId;

const ROOT: &str = "/data";
const DISK_BYTES: u64 = 1 << 40;

pub(crate) struct BrokerProgram {
    node: NodeId,
    config: BrokerConfig,
    /// Whether it belongs to a replica set, whose checker goes by roles and not by starts and stops.
    is_member: bool,
    disk: FakeDisk,
    sync_time: Duration,
    slow_until: Duration,
    /// When the disk, which has a fault, is sound again.
    repaired_at: Option<Duration>,
    store: Option<RunningStore>,
    /// What is to happen to its files before it next starts.
    damage: Vec<Fault>,
    was_closed_cleanly: bool,
}

struct RunningStore {
    store: Store,
    /// By time, then by age.
    steps: BTreeMap<(Duration, u64), Step>,
    step_count: u64,
    /// Batches and completions keep their order, but a separate read runs at any time.
    last_handover: Duration,
    next_tick: Duration,
    is_closing: bool,
}

enum Step {
    Submit(Batch),
    Read(Batch),
    Run(Job),
    Finish(Finished),
    Complete(Completion),
}

impl BrokerProgram {
    pub(crate) fn new(world: &mut World, node: NodeId, topology: &Topology) -> Self {
        let random = &mut world.random;
        let mut config = config(random, node, topology);
        if let Some(set) = &topology.replica_set {
            config = member_config(random, config, topology, set);
        }
        let disk = FakeDisk::new(random.u64(..));
        if topology.has_topics_at_start {
            create_topics(&disk, topology).expect("a new disk works");
        }
        world.report.trace(format_args!("{:?}", config.store()));
        let folder = Path::new(ROOT).join("commitlog");
        let files = LogFiles { disk: disk.clone(), folder, file_size: config.store().log_file_size.into() };
        let syncs_sends = config.store().flush == FlushMode::Sync;
        let waits_for_slave = config.role() == Some(Role::SyncMaster);
        let master = (config.role() == Some(Role::Slave)).then(|| topology.brokers[0]);
        let has_every_topic = topology.has_topics_at_start;
        let is_member = topology.replica_set.is_some();
        if is_member {
            world.report.trace(format_args!("{config:?}"));
            world.checker.add_member(topology.brokers[0], node, files.clone());
        }
        if !is_member || node == topology.brokers[0] {
            let settings = BrokerSettings {
                files,
                syncs_sends,
                has_every_topic,
                waits_for_slave,
                master,
                is_replica_set: is_member,
            };
            world.checker.add_broker(node, settings);
        }
        let sync_time = random.pick_millis([1, 20, 100]);
        Self {
            node,
            config,
            is_member,
            disk,
            sync_time,
            slow_until: Duration::ZERO,
            repaired_at: None,
            store: None,
            damage: Vec::new(),
            was_closed_cleanly: false,
        }
    }

    fn repair_disk_if_due(&mut self, now: Duration) {
        if self.repaired_at.take_if(|at| *at <= now).is_some() {
            self.disk.clear_faults();
            self.disk.set_capacity(DISK_BYTES);
        }
    }

    fn damage_files(&mut self, turn: &mut Turn<'_>) {
        for fault in mem::take(&mut self.damage) {
            match fault {
                Fault::FlippedByte if self.was_closed_cleanly => damage::flip_byte(&self.disk, turn),
                Fault::LostDerivedFile => damage::lose_derived_file(&self.disk, Path::new(ROOT), turn),
                Fault::EmptiedDocument => damage::empty_document(&self.disk, Path::new(ROOT), turn),
                _ => {}
            }
        }
    }

    fn note_disk_fault(&mut self, until: Duration) {
        self.repaired_at = self.repaired_at.max(Some(until));
    }

    fn end_member(&mut self, turn: &mut Turn<'_>, ending: Ending) {
        turn.world.checker.note_member(turn.node, None);
        match (ending, self.store.take()) {
            (Ending::Exit, Some(RunningStore { store, .. })) => match store.close() {
                Ok(()) => self.disk.lose_power(),
                Err(error) => self.expect_failure(turn, "close", &error),
            },
            (Ending::PowerLoss, _) => self.disk.lose_power(),
            _ => self.disk.clear_faults(),
        }
    }

    fn expect_failure(&self, turn: &Turn<'_>, what: &str, error: &ogive_store::Error) {
        turn.world.report.trace(format_args!("cannot {what}: {error}"));
        let is_excused = self.repaired_at.is_some() && matches!(error.kind(), ErrorKind::Io(_));
        assert!(is_excused, "a store cannot {what}: {error}");
    }
}

impl Program for BrokerProgram {
    type Machine = Broker;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Broker> {
        let now = turn.world.now();
        self.repair_disk_if_due(now);
        self.damage_files(turn);
        self.was_closed_cleanly = false;
        if turn.world.is_fault_phase() && !now.is_zero() && turn.world.random.percent(15) {
            self.prepare_crash(turn.world);
        }
        let (store, recovered) = match Store::open(Options::new(ROOT, &self.config).disk(self.disk.clone())) {
            Ok(opened) => opened,
            Err(error) => {
                self.expect_failure(turn, "open", &error);
                turn.world.report.count("store: recoveries cut short");
                let ending = turn.world.random.pick([Ending::Crash, Ending::PowerLoss]);
                self.end(turn, if turn.world.rations_power_losses { Ending::Crash } else { ending });
                return None;
            }
        };
        if !self.is_member {
            turn.world.checker.recovered(turn.node);
            turn.world.checker.started(turn.node);
        }
        for listener in [self.config.listen_address()].into_iter().chain(self.config.replication_address()) {
            turn.world.network.listen(turn.node, address(turn.node, listener.port()));
        }
        let (steps, next_tick) = (BTreeMap::new(), now + store.tick_interval());
        self.store =
            Some(RunningStore { store, steps, step_count: 0, last_handover: now, next_tick, is_closing: false });
        let random = &mut turn.world.random;
        let mut broker =
            Broker::new(self.config.clone(), recovered, turn.now, random.u64(..)).expect("a broker starts");
        // The driver asks for this, and a user's own event loop may not.
        if random.percent(80) {
            broker.enable_separate_reads();
        }
        Some(broker)
    }

    fn work(&mut self, broker: &mut Broker, turn: &mut Turn<'_>) -> ControlFlow<()> {
        let now = turn.world.now();
        self.repair_disk_if_due(now);
        let running = self.store.as_mut().expect("a broker has its store");
        note_member(&mut turn.world.checker, turn.node, broker);
        if running.next_tick <= now {
            running.next_tick = now + running.store.tick_interval();
            if !running.is_closing {
                running.store.tick(turn.now.unix_ms);
            }
        }
        while let Some(step) = running.steps.first_entry().filter(|step| step.key().0 <= now) {
            let step = step.remove();
            running.take_step(step, broker, turn);
        }

        let random = &mut turn.world.random;
        while let Some(job) = running.store.poll_job() {
            running.plan(now.max(self.slow_until) + random.up_to(self.sync_time), Step::Run(job));
        }
        while let Some(completion) = running.store.poll_completion() {
            running.hand_over(now + random.up_to(self.sync_time / 10), Step::Complete(completion));
        }
        if let Some(batch) = broker.poll_storage() {
            running.hand_over(now + random.up_to(self.sync_time / 10), Step::Submit(batch));
        }
        while let Some(read) = broker.poll_separate_read() {
            let longest = if random.percent(10) { self.sync_time } else { self.sync_time / 10 };
            running.plan(now + random.up_to(longest), Step::Read(read));
        }
        while let Some(event) = broker.poll_event() {
            match event {
                Event::StorageFailed(error) => {
                    turn.world.report.trace(format_args!("{error:?}"));
                    turn.world.checker.may_repeat_delays(turn.node);
                }
                Event::Closed => running.is_closing = true,
                Event::Undeliverable { log_offset, reason, .. } => {
                    panic!("the record at {log_offset} is lost: {reason}")
                }
                Event::BadRecord { log_offset, ref topic, queue_id, queue_offset, .. } => {
                    turn.world.report.trace(format_args!("{event:?}"));
                    let position = topic.as_deref().zip(queue_id).zip(queue_offset);
                    let position = position.map(|((topic, id), offset)| (topic, id, offset));
                    turn.world.checker.check_bad_record(turn.node, log_offset, position);
                }
                Event::ClockJumped { .. } => turn.world.report.count("clocks: jumps reported"),
                Event::Connected(_) => {}
                Event::LogCut { .. } => {
                    turn.world.report.trace(format_args!("{event:?}"));
                    turn.world.report.count("failover: logs cut");
                }
                other => turn.world.report.trace(format_args!("{other:?}")),
            }
        }
        if running.is_closing && running.steps.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn next_work(&self) -> Option<Duration> {
        let RunningStore { steps, next_tick, .. } = self.store.as_ref()?;
        Some(steps.keys().next().map_or(*next_tick, |&(at, _)| at.min(*next_tick)))
    }

    fn close(&mut self, broker: &mut Broker, now: Now) -> ControlFlow<()> {
        broker.close(now);
        ControlFlow::Continue(())
    }

    fn end(&mut self, turn: &mut Turn<'_>, ending: Ending) {
        if self.is_member {
            return self.end_member(turn, ending);
        }
        match (ending, self.store.take()) {
            (Ending::Exit, Some(RunningStore { store, .. })) => match store.close() {
                Ok(()) => {
                    self.was_closed_cleanly = true;
                    turn.world.checker.closed_cleanly(turn.node);
                    self.disk.lose_power();
                    turn.world.checker.recovered(turn.node);
                }
                Err(error) => self.expect_failure(turn, "close", &error),
            },
            (Ending::PowerLoss, _) => {
                self.disk.lose_power();
                turn.world.checker.lost_power(turn.node);
            }
            _ => {
                self.disk.clear_faults();
                let held_up_until = self.slow_until.max(turn.world.network.stalled_until(turn.node));
                turn.world.checker.killed(turn.node, turn.world.now() < held_up_until + Duration::from_secs(1));
            }
        }
        if !self.was_closed_cleanly {
            turn.world.checker.may_repeat_delays(turn.node);
        }
    }

    fn inject(&mut self, world: &mut World, fault: Fault, until: Duration) -> bool {
        match fault {
            // A slave copies no further than a damaged record, until its master is repaired.
            Fault::FlippedByte if self.config.role().is_some() => return false,
            Fault::FlippedByte | Fault::LostDerivedFile | Fault::EmptiedDocument => {
                if fault != Fault::LostDerivedFile {
                    world.checker.may_lose_journal(self.node);
                }
                self.damage.push(fault);
                return true;
            }
            Fault::SlowDisk => self.slow_until = until,
            Fault::FailedWrite => self.disk.fail_next_write(),
            Fault::FailedSync => self.disk.fail_next_sync(),
            Fault::FullDisk => {
                let used_bytes = self.disk.usage(Path::new(ROOT)).expect("a fake disk tells its usage").used_bytes;
                self.disk.set_capacity(used_bytes + world.random.u64(..4096));
            }
            _ => return false,
        }
        if fault != Fault::SlowDisk {
            world.checker.may_lose_journal(self.node);
        }
        self.note_disk_fault(until);
        true
    }

    fn prepare_crash(&mut self, world: &mut World) {
        if world.has_sound_disks {
            return;
        }
        world.checker.may_lose_journal(self.node);
        self.disk.stop_after(world.random.u64(..20));
        self.note_disk_fault(world.now() + Duration::from_millis(500));
    }
}

impl RunningStore {
    fn take_step(&mut self, step: Step, broker: &mut Broker, turn: &mut Turn<'_>) {
        let world = &mut *turn.world;
        match step {
            Step::Submit(batch) => {
                let writes = batch.record_bytes() > 0 || broker.config().role() == Some(Role::Slave);
                self.store.submit(batch);
                if writes {
                    world.checker.read_log(turn.node);
                }
            }
            Step::Read(batch) => {
                let completion = self.store.run_read(batch);
                self.hand_over(world.now() + world.random.millis(0..=1), Step::Complete(completion));
            }
            Step::Run(job) => {
                world.report.trace(format_args!("runs {}", if job.is_sync() { "a sync" } else { "upkeep" }));
                self.plan(world.now() + world.random.millis(0..=1), Step::Finish(job.run()));
                world.checker.read_log(turn.node);
            }
            Step::Finish(finished) => self.store.handle_finished(finished),
            Step::Complete(completion) => {
                broker.handle_storage(turn.now, completion);
                note_member(&mut world.checker, turn.node, broker);
            }
        }
    }

    fn hand_over(&mut self, at: Duration, step: Step) {
        self.last_handover = self.last_handover.max(at);
        self.plan(self.last_handover, step);
    }

    fn plan(&mut self, at: Duration, step: Step) {
        self.step_count += 1;
        self.steps.insert((at, self.step_count), step);
    }
}

fn note_member(checker: &mut Checker, node: NodeId, broker: &Broker) {
    if let Some(status) = broker.replica_status() {
        let state = MemberState {
            is_master: status.is_master,
            master_epoch: status.master_epoch,
            confirm_offset: status.confirm_offset,
        };
        checker.note_member(node, Some(state));
    }
}

/// Files are tiny, so that a short run crosses the ends of many. Nothing expires.
fn config(random: &mut Random, node: NodeId, topology: &Topology) -> BrokerConfig {
    let store = StoreConfig::default()
        .with_log_file_size(topology.log_file_size)
        .with_queue_file_size(random.pick([100, 1_000]))
        .with_index_slots(8)
        .with_index_entries(random.pick([32, 500]))
        .with_flush(random.pick([FlushMode::Async, FlushMode::Sync]))
        .with_flush_interval(random.pick_millis([500, 2_000]))
        .with_sync_timeout(random.pick_millis([400, 5_000]))
        .with_force_clean(false);
    let replication = ReplicationConfig::default()
        .with_slave_timeout(random.pick_millis([300, 3_000]))
        .with_max_lag(random.pick([8 << 10, 256 << 20]));
    let master = topology.brokers[0];
    let (replication, name_servers) = match topology.master_role {
        Some(role) if node == master => (replication.with_role(role), topology.name_server_addresses()),
        _ if topology.brokers.contains(&node) => (replication, topology.name_server_addresses()),
        _ => {
            let slave = replication.with_role(Role::Slave).with_slave_id(1);
            (slave.with_master_address(address(master, REPLICATION_PORT)), Vec::new())
        }
    };
    BrokerConfig::default()
        .with_replication(replication)
        .with_name(broker_name(node))
        .with_port(BROKER_PORT)
        .with_advertised_host(ip(node.index()).to_string())
        .with_name_servers(name_servers)
        .with_register_interval(random.pick_millis([10_000, 30_000]))
        .with_auto_create_topics(!topology.has_topics_at_start || random.bool())
        .with_send_queue_capacity(random.pick([3, 10_000, 10_000]))
        .with_delay_levels(DELAY_LEVELS.into())
        .with_delay_offset_save_interval(random.pick_millis([1_000, 10_000]))
        .with_consumer_offset_save_interval(random.pick_millis([1_000, 5_000]))
        .with_transaction_timeout(random.pick_millis([0, 500, 3_000]))
        .with_transaction_check_interval(random.pick_millis([700, 3_000]))
        .with_max_transaction_checks(random.pick([2, 15]))
        .with_max_pull_count(random.pick([2, 32]))
        .with_store(store)
}

/// Makes `config` that of a member of `set`.
fn member_config(random: &mut Random, config: BrokerConfig, topology: &Topology, set: &ReplicaSet) -> BrokerConfig {
    let controller = ControllerConfig::default()
        .with_enabled(true)
        .with_addresses(set.controllers.iter().map(|&node| address(node, CONTROLLER_PORT)).collect())
        .with_heartbeat_timeout(random.pick_millis([2_500, 10_000]))
        .with_max_time_behind(random.pick_millis([2_000, 15_000]))
        .with_election_priority(random.u32(..3))
        .with_min_member_count(random.pick([1, 1, 1, 2]));
    let replication = ReplicationConfig::default()
        .with_slave_timeout(random.pick_millis([300, 3_000]))
        .with_metadata_interval(random.pick_millis([1_000, 10_000]))
        .with_slave_reads(random.bool());
    let store = config.store().clone().with_flush(set.flush);
    config
        .with_name(broker_name(set.members[0]))
        .with_name_servers(topology.name_server_addresses())
        .with_controller(controller)
        .with_replication(replication)
        .with_store(store)
}

fn create_topics(disk: &FakeDisk, topology: &Topology) -> std::io::Result<()> {
    let topic =
        |&name: &&str| (name.into(), TopicConfig::new(name, topology.queue_count.into(), Permissions::READ_WRITE));
    let mut table = TopicTable::default();
    table.topics = topology.topics.iter().map(topic).collect();
    // A broker with many topics saves its changes and registers in other ways than one with few.
    let unused_count = [0, 60, 260][usize::from(topology.queue_count) % 3];
    table.topics.extend((0..unused_count).map(|serial| topic(&&*format!("a{serial}"))));
    let file = Path::new(ROOT).join("config/topics.json");
    let path: Vec<_> = file.ancestors().map(Path::to_owned).collect();
    path[1..3].iter().rev().try_for_each(|folder| disk.create_folder(folder))?;
    disk.create(&file)?.write(0, &json::to_vec(&table))?;
    disk.sync(&path)
}
