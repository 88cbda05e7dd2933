//! All that the nodes of a run share.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_sim::network::{Network, Observation, Path};
use ogive_sim::promises::Promises;

use crate::check::{Frame, Ledger};
use crate::notes::Notes;
use crate::programs::REPLICATION_PORT;
use crate::random::Random;

pub(crate) struct World {
    /// When the applications stop making work, and faults stop striking.
    pub(crate) storm_ends: Duration,
    /// When the last fault so far is over. Never before `storm_ends`.
    pub(crate) healed_at: Duration,
    pub(crate) random: Random,
    pub(crate) network: Network,
    pub(crate) node_count: usize,
    pub(crate) promises: Promises,
    pub(crate) ledger: Ledger,
    pub(crate) notes: Notes,
    /// The start of each frame that a machine has read only in part.
    partial_frames: BTreeMap<Path, Vec<u8>>,
}

impl World {
    pub(crate) fn new(mut random: Random, notes: Notes) -> Self {
        let storm_ends = random.pick_millis([2_000, 6_000, 15_000]);
        let network = Network::new(random.u64(..))
            .with_latency(Duration::from_micros(random.pick([100, 2_000, 20_000, 80_000])))
            .with_buffer_bytes(random.pick([1 << 10, 8 << 10, 1 << 20, 1 << 20]))
            .with_observations();
        Self {
            storm_ends,
            healed_at: storm_ends,
            random,
            network,
            node_count: 0,
            promises: Promises::default(),
            ledger: Ledger::new(notes.clone()),
            notes,
            partial_frames: BTreeMap::new(),
        }
    }

    /// The true time since the run began.
    pub(crate) fn now(&self) -> Duration {
        self.network.elapsed()
    }

    pub(crate) fn is_stormy(&self) -> bool {
        self.now() < self.storm_ends
    }

    /// Shows the checkers what has passed on the network.
    pub(crate) fn check_observations(&mut self) {
        while let Some(observation) = self.network.poll_observation() {
            match &observation {
                Observation::Transmitted(path, bytes) if path.server_port != REPLICATION_PORT => {
                    let mut rest = bytes.to_vec();
                    for frame in Frame::take_whole(&mut rest) {
                        self.ledger.left(*path, &frame);
                    }
                    assert!(rest.is_empty(), "a machine gave a part of a frame");
                }
                Observation::Received(path, bytes) if path.server_port != REPLICATION_PORT => {
                    let stream = self.partial_frames.entry(*path).or_default();
                    stream.extend_from_slice(bytes);
                    for frame in Frame::take_whole(stream) {
                        self.ledger.arrived(*path, frame);
                    }
                }
                Observation::Closed(socket) => self.notes.trace(format_args!("closes c{}", socket.connection())),
                Observation::Disconnected(socket, reason) => {
                    self.notes.trace(format_args!("loses c{}: {reason}", socket.connection()));
                }
                Observation::Full(_) => self.notes.count("network: full sockets"),
                _ => {}
            }
            self.promises.handle_observation(&self.network, &observation);
        }
    }
}
