//! Two replicators take turns as master, with crashes at any step, and must end with the same log.

use alloc::collections::VecDeque;

use super::node::{Node, SETTINGS, Store};
use super::*;

/// One master's time in office.
#[derive(Clone, Debug)]
struct Term {
    swaps_roles: bool,
    /// How much of its log the master has lost to a power failure before it starts.
    lost_bytes: u64,
    /// Whether it writes under the number of its last epoch, as Apache's master may.
    keeps_number: bool,
    /// The bodies of its records, each with the steps of replication that follow it. Then both crash.
    appends: Vec<(usize, usize)>,
    read_size: usize,
}

/// A master and its slave, with the bytes that are on their way.
struct Pair {
    master: Node,
    slave: Node,
    /// The master's id for the connection, and the slave's.
    connection: Option<(ConnectionId, ConnectionId)>,
    to_slave: VecDeque<u8>,
    read_size: usize,
}

impl Pair {
    fn new(master: Store, slave: Store, read_size: usize) -> Self {
        let mut slave = Node::new(slave);
        slave.replicator.become_slave(SETTINGS);
        slave.replicator.follow(START, "master:1");
        Self { master: Node::master(master), slave, connection: None, to_slave: VecDeque::new(), read_size }
    }

    /// Runs one request on each store and one read on each side. Returns whether there was anything to do.
    fn step(&mut self) -> bool {
        for action in actions(&mut self.slave.replicator) {
            if let Action::Connect { connection, .. } = action {
                self.connection = Some((self.master.replicator.handle_accepted(START, PEER, None), connection));
                self.to_slave.clear();
                self.slave.replicator.handle_connected(connection);
            }
        }
        let (at_master, at_slave) = self.connection.unwrap();
        let has_served = self.master.serve_request() | self.slave.serve_request();
        let acks = written(&mut self.slave.replicator, at_slave);
        self.master.replicator.handle_bytes(START, at_master, &acks);
        self.to_slave.extend(written(&mut self.master.replicator, at_master));
        let read: Vec<_> = self.to_slave.drain(..self.read_size.min(self.to_slave.len())).collect();
        if !read.is_empty() {
            self.slave.replicator.handle_bytes(START, at_slave, &read);
        }
        if self.slave.replicator.has_matched() {
            let (master, slave) = (&self.master.store, &self.slave.store);
            let last_file = slave.log.len().saturating_sub(1) / FILE_SIZE as usize * FILE_SIZE as usize;
            assert!(master.log[last_file..].starts_with(&slave.log[last_file..]));
        }
        has_served || !acks.is_empty() || !read.is_empty()
    }
}

fn terms() -> impl Strategy<Value = Vec<Term>> {
    let lost_bytes = prop_oneof![3 => Just(0), 1 => 0..6000_u64];
    let appends = prop::collection::vec((1..1500_usize, prop_oneof![0..3_usize, 0..40_usize]), 0..8);
    let term = (any::<bool>(), lost_bytes, prop::bool::weighted(0.2), appends, 50..3000_usize).prop_map(
        |(swaps_roles, lost_bytes, keeps_number, appends, read_size)| Term {
            swaps_roles,
            lost_bytes,
            keeps_number,
            appends,
            read_size,
        },
    );
    prop::collection::vec(term, 1..9)
}

proptest! {
    #[test]
    fn the_slave_ends_with_the_last_masters_log(terms in terms()) {
        let (mut master, mut slave) = (Store::new(&[(1, 0)], &[]), Store::new(&[(1, 0)], &[]));
        for (term, number) in terms.iter().zip(2..) {
            if term.swaps_roles {
                core::mem::swap(&mut master, &mut slave);
            }
            master.cut(master.end().saturating_sub(term.lost_bytes));
            master.epoch_file.forget_beyond(master.end());
            if !term.keeps_number {
                master.epoch_file.begin(number, master.end());
            }
            let mut pair = Pair::new(master, slave, term.read_size);
            for &(size, steps) in &term.appends {
                pair.master.append(number as u8, size);
                for _ in 0..steps {
                    pair.step();
                }
            }
            (master, slave) = (pair.master.store, pair.slave.store);
        }

        master.epoch_file.begin(100, master.end());
        let mut pair = Pair::new(master, slave, 1000);
        prop_assert!((0..10_000).any(|_| !pair.step()));
        let Pair { master, slave, .. } = pair;
        prop_assert!(slave.store.log == master.store.log);
        prop_assert_eq!(slave.store.epoch_file.last(), master.store.epoch_file.last());
        prop_assert_eq!(slave.replicator.epochs(), &slave.store.epoch_file);
        let stored: Vec<_> = master.replicator.as_master().unwrap().replicas().map(|it| it.stored).collect();
        prop_assert_eq!(stored, [master.store.end()]);
    }
}
