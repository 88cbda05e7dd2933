//! The log alone, over the in-memory store. What waits for it is a name.

use core::iter;
use core::time::Duration;

use super::*;
use crate::broker::common::Environment;
use crate::broker::config::{ReplicationConfig, Role, StoreConfig};
use crate::storage::{Completion, Error, ErrorKind, MemoryStore, Read, Request};
use crate::{ConnectionId, Now};

const MIB: usize = 1 << 20;
const FIRST: ConnectionId = ConnectionId(1);
const SECOND: ConnectionId = ConnectionId(2);

struct Rig {
    env: Environment,
    log: Log<&'static str>,
    store: MemoryStore,
}

impl Rig {
    fn new(config: BrokerConfig) -> Self {
        let env = Environment::new(config, Now::new(Duration::ZERO, Duration::ZERO), 0);
        Self {
            log: Log::new(&env.config, env.budget.clone(), Vec::new(), 0),
            store: env.config.memory_store(1 << 30),
            env,
        }
    }

    fn append(&mut self, origin: Origin, name: &'static str) {
        self.log.append_until_durable(&self.env.new_record("T", 0, b"x"), origin, name);
    }

    fn read(&mut self, client: ConnectionId, name: &'static str) {
        self.log.read_for(client, Request::Read(Read::one(QueueName::new("T", 0), 0)), name).unwrap();
    }

    /// Has the store run one batch, without its sync, and gives what has finished.
    fn run_with(&mut self, free_bytes: usize, backlog: impl Fn(ConnectionId) -> Option<usize>) -> Vec<&'static str> {
        let now = self.env.now.monotonic;
        if let Some(batch) = self.log.take_batch(now, free_bytes, backlog)
            && let Some(Completion::Executed(batch)) = self.store.submit(batch).next()
        {
            self.log.handle_executed(now, batch, &mut self.env.events);
        }
        iter::from_fn(|| self.log.poll_finished()).map(|(name, _)| name).collect()
    }

    fn run(&mut self) -> Vec<&'static str> {
        self.run_with(usize::MAX, |_| Some(0))
    }
}

#[test]
fn a_change_whose_record_was_not_written_fails_although_its_sync_may_succeed() {
    let mut rig = Rig::new(BrokerConfig::default());
    rig.log.after_sync("save");
    rig.log.after_sync_and_confirmation("change");
    rig.log.fail_unconfirmed_changes(&Error::new(ErrorKind::Unavailable, "the disk takes no writes"));
    let (name, result) = rig.log.poll_finished().unwrap();
    assert_eq!((name, result.into_result().is_err()), ("change", true));
    assert!(rig.log.poll_finished().is_none());
}

#[test]
fn nothing_can_change_a_slaves_log() {
    let slave = ReplicationConfig::default().with_role(Role::Slave);
    let mut rig = Rig::new(BrokerConfig::default().with_replication(slave));
    assert!(rig.log.append_until_written(|_| panic!("a slave encoded a send"), "send").is_err());
    assert!(rig.log.delete_topics(["T".into()], "deletion").is_err());
    rig.append(Origin::Schedule, "copy");
    assert_eq!(rig.log.poll_finished().unwrap().1.into_result().unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(rig.log.is_idle());
}

#[test]
fn under_sync_flush_an_append_finishes_and_can_be_read_only_after_its_sync() {
    let mut rig = Rig::new(BrokerConfig::default().with_store(StoreConfig::default().with_flush(FlushMode::Sync)));
    rig.append(Origin::Client, "copy");
    assert!(rig.run().is_empty());
    assert_eq!((rig.log.queues().readable("T", 0).max, rig.log.poll_changed_queue()), (0, None));
    rig.log.handle_synced(1, &Ok(()), &mut rig.env.events);
    assert_eq!(rig.run(), ["copy"]);
    assert_eq!((rig.log.queues().readable("T", 0).max, rig.log.appends(Origin::Client)), (1, Load::default()));
}

#[test]
fn a_batch_of_appends_changes_their_queue_once() {
    let mut rig = Rig::new(BrokerConfig::default());
    for _ in 0..2 {
        (0..3).for_each(|_| rig.append(Origin::Client, "copy"));
        rig.run();
        assert_eq!(Vec::from_iter(iter::from_fn(|| rig.log.poll_changed_queue())), [QueueName::new("T", 0)]);
    }
}

#[test]
fn scheduled_appends_have_a_limit_of_their_own() {
    let mut rig = Rig::new(BrokerConfig::default());
    while rig.log.has_room_for_scheduled_work() {
        rig.append(Origin::Schedule, "copy");
    }
    assert_eq!(rig.log.appends(Origin::Client), Load::default());
    assert_eq!(rig.run().len(), MAX_SCHEDULED.count);
    assert!(rig.log.has_room_for_scheduled_work());
}

#[test]
fn clients_take_turns_and_one_that_is_behind_holds_up_nobody() {
    let mut rig = Rig::new(BrokerConfig::default());
    for (client, name) in [(FIRST, "a1"), (FIRST, "a2"), (FIRST, "a3"), (SECOND, "b1")] {
        rig.read(client, name);
    }
    assert_eq!(rig.run(), ["a1", "b1", "a2", "a3"]);

    rig.read(FIRST, "a4");
    rig.read(SECOND, "b2");
    assert_eq!(rig.run_with(usize::MAX, |client| (client == SECOND).then_some(0)), ["b2"]);
    assert!(rig.log.is_idle() && rig.run().is_empty());
    rig.log.resume_reads(FIRST);
    assert_eq!(rig.run(), ["a4"]);
    assert_eq!((rig.log.read_count(), rig.env.budget.charged_bytes()), (0, 0));
}

#[test]
fn no_more_is_read_at_once_than_a_clients_backlog_has_room_for() {
    let mut rig = Rig::new(BrokerConfig::default().with_max_connection_buffer_size(26 << 20));
    (0..10).for_each(|_| rig.read(FIRST, "read"));
    // Half of that buffer holds three messages of 4 MiB.
    assert_eq!(rig.run().len(), 3);
    assert_eq!(rig.run_with(usize::MAX, |_| Some(4 * MIB)).len(), 2);
}

#[test]
fn reads_wait_for_memory_and_then_the_newest_and_the_oldest_take_turns() {
    let mut rig = Rig::new(BrokerConfig::default());
    for (client, name) in (1..).zip(["a", "b", "c", "d"]) {
        rig.read(ConnectionId(client), name);
    }
    assert!(rig.run_with(MIB, |_| Some(0)).is_empty());
    assert!(rig.log.handle_timeout(rig.log.next_deadline().unwrap()));
    assert_eq!(rig.run_with(13 * MIB, |_| Some(0)), ["d", "a", "c"]);
    assert_eq!((rig.run(), rig.log.next_deadline()), (["b"].into(), None));
}

#[test]
fn while_memory_is_short_a_client_that_has_kept_up_goes_before_those_that_are_new() {
    let mut rig = Rig::new(BrokerConfig::default());
    rig.read(FIRST, "earlier");
    rig.run();
    (10..20).for_each(|client| rig.read(ConnectionId(client), "new"));
    rig.run_with(MIB, |_| Some(0));
    rig.read(FIRST, "known");
    (20..30).for_each(|client| rig.read(ConnectionId(client), "new"));
    assert_eq!(rig.run_with(9 * MIB, |_| Some(0)), ["new", "known"]);
}

#[test]
fn reads_whose_order_matters_stay_in_the_numbered_batches() {
    let mut rig = Rig::new(BrokerConfig::default());
    rig.log.enable_separate_reads();
    rig.log.read(Request::Record(0), "own");
    rig.log.read_in_order(Request::Record(0), "decision").unwrap();
    rig.log.read_for(FIRST, Request::Status, "status").unwrap();
    rig.log.read_all([Request::RemoveExpired].into(), "removal").unwrap();
    rig.read(FIRST, "pull");
    rig.log.read_all([Request::Record(0), Request::Record(1)].into(), "survey").unwrap();
    assert_eq!(rig.run(), ["removal", "own", "decision", "status"]);
    assert_eq!(Vec::from_iter(iter::from_fn(|| rig.log.take_separate_read()).map(|read| read.len())), [2, 1]);
}

#[test]
fn cancelled_reads_never_reach_the_store() {
    let mut rig = Rig::new(BrokerConfig::default());
    for name in ["pull", "decision", "pull"] {
        rig.read(FIRST, name);
    }
    assert_eq!(rig.log.cancel_reads(FIRST, |&name| name == "pull"), ["pull", "pull"]);
    assert_eq!(rig.run(), ["decision"]);
}
