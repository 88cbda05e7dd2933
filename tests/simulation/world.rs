//! All that the nodes of a run share.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_sim::network::{Network, Observation, Path};
use ogive_sim::promises::Promises;

use crate::check::{Checker, Frame};
use crate::programs::REPLICATION_PORT;
use crate::random::Random;
use crate::report::Report;

pub(crate) struct World {
    /// When the applications stop making work, and faults stop striking.
    pub(crate) faults_stop_at: Duration,
    /// When the last fault so far is over. Never before `faults_stop_at`.
    pub(crate) healed_at: Duration,
    /// Whether no fault of this run fails, stops or damages a disk.
    pub(crate) has_sound_disks: bool,
    /// Whether a member of a replica set may lose power only while the set is whole, as under `ASYNC_FLUSH`.
    pub(crate) rations_power_losses: bool,
    pub(crate) random: Random,
    pub(crate) network: Network,
    pub(crate) node_count: usize,
    pub(crate) promises: Promises,
    pub(crate) checker: Checker,
    pub(crate) report: Report,
    /// The start of each frame that a machine has read only in part.
    partial_frames: BTreeMap<Path, Vec<u8>>,
}

impl World {
    pub(crate) fn new(mut random: Random, report: Report) -> Self {
        let faults_stop_at = random.pick_millis([2_000, 6_000, 15_000]);
        let network = Network::new(random.u64(..))
            .with_latency(Duration::from_micros(random.pick([100, 2_000, 20_000, 80_000])))
            .with_buffer_bytes(random.pick([1 << 10, 8 << 10, 1 << 20, 1 << 20]))
            .with_observations();
        Self {
            faults_stop_at,
            healed_at: faults_stop_at,
            has_sound_disks: false,
            rations_power_losses: false,
            random,
            network,
            node_count: 0,
            promises: Promises::default(),
            checker: Checker::new(report.clone()),
            report,
            partial_frames: BTreeMap::new(),
        }
    }

    /// The true time since the run began.
    pub(crate) fn now(&self) -> Duration {
        self.network.elapsed()
    }

    pub(crate) fn is_fault_phase(&self) -> bool {
        self.now() < self.faults_stop_at
    }

    /// Shows the checkers what has passed on the network.
    pub(crate) fn check_observations(&mut self) {
        while let Some(observation) = self.network.poll_observation() {
            match &observation {
                Observation::Transmitted(path, bytes) if path.server_port != REPLICATION_PORT => {
                    let mut rest = bytes.to_vec();
                    for frame in Frame::take_whole(&mut rest) {
                        self.checker.left(*path, &frame);
                    }
                    assert!(rest.is_empty(), "a machine gave a part of a frame");
                }
                Observation::Received(path, bytes) if path.server_port != REPLICATION_PORT => {
                    let stream = self.partial_frames.entry(*path).or_default();
                    stream.extend_from_slice(bytes);
                    for frame in Frame::take_whole(stream) {
                        self.checker.arrived(*path, frame);
                    }
                }
                Observation::Closed(socket) => self.report.trace(format_args!("closes c{}", socket.connection())),
                Observation::Disconnected(socket, reason) => {
                    self.report.trace(format_args!("loses c{}: {reason}", socket.connection()));
                }
                Observation::Full(_) => self.report.count("network: full sockets"),
                _ => {}
            }
            self.promises.handle_observation(&self.network, &observation);
        }
    }
}
