//! The settings of controller mode.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use super::syntax::{Addresses, Flag, Number, Syntax, Time, settings};
use super::{BrokerConfig, ConfigError, INT};

/// The most brokers in a replica set: a master and its limit of slaves.
const MAX_REPLICAS: u32 = 17;

settings! {
    /// Lets Apache's controller elect the master among the brokers of one name. It is off by default.
    ///
    /// ```
    /// use ogive_core::broker::{BrokerConfig, ControllerConfig};
    ///
    /// let controller = ControllerConfig::default().with_enabled(true).with_addresses(vec!["10.0.0.9:9878".into()]);
    /// let in_rust = BrokerConfig::default().with_controller(controller);
    /// let pairs = [("enableControllerMode", "true"), ("controllerAddr", "10.0.0.9:9878")];
    /// assert_eq!(in_rust, BrokerConfig::from_pairs(pairs)?.0);
    /// # Ok::<(), ogive_core::broker::ConfigError>(())
    /// ```
    pub struct ControllerConfig {}

    /// Whether the controller gives the broker its role and its id. Without it, none of these settings has an effect.
    pub(crate) is_enabled, with_enabled(bool): bool = false, "enableControllerMode" as Flag;
    /// Every controller, as `host:port`.
    pub(crate) addresses, with_addresses(Vec<String>): Vec<String> = Vec::new(), "controllerAddr" as Addresses;
    /// How often the broker tells the controllers that it is alive.
    pub(crate) heartbeat_interval, with_heartbeat_interval(Duration): Duration = Duration::from_secs(1),
        "brokerHeartbeatInterval" as Time::millis(1);
    /// How long the broker may stay silent before the controller takes it for dead. A controller has as long to answer.
    pub(crate) heartbeat_timeout, with_heartbeat_timeout(Duration): Duration = Duration::from_secs(10),
        "controllerHeartBeatTimeoutMills" as Time::millis(1);
    /// Of brokers with equal logs, the one with the lowest number is elected.
    pub(crate) election_priority, with_election_priority(u32): u32 = INT, "brokerElectionPriority" as Number(0, INT);
    /// How often the broker asks who is master, in case a notice was lost.
    pub(crate) poll_interval, with_poll_interval(Duration): Duration = Duration::from_secs(5),
        "syncBrokerMetadataPeriod" as Time::millis(1);
    /// How often it asks which controller leads.
    pub(crate) leader_lookup_interval, with_leader_lookup_interval(Duration): Duration = Duration::from_secs(10),
        "syncControllerMetadataPeriod" as Time::millis(1);
    /// Whether a message is confirmed only once the whole sync-state set has it. Apache's default is `false`, with which
    /// a failover loses acknowledged messages.
    pub(crate) waits_for_all, with_wait_for_all(bool): bool = true, "allAckInSyncStateSet" as Flag;
    /// If it does not wait for all, how many brokers must have a message, the master included.
    pub(crate) copy_count, with_copy_count(u32): u32 = 1, "inSyncReplicas" as Number(1, MAX_REPLICAS);
    /// Sends are refused while the sync-state set has fewer members.
    pub(crate) min_member_count, with_min_member_count(u32): u32 = 1, "minInSyncReplicas" as Number(1, MAX_REPLICAS);
    /// How long a slave may stay behind before it leaves the sync-state set.
    pub(crate) max_time_behind, with_max_time_behind(Duration): Duration = Duration::from_secs(15),
        "haMaxTimeSlaveNotCatchup" as Time::millis(1);
    /// Whether the broker only copies the log: it is never waited for, and never elected.
    pub(crate) is_learner, with_learner(bool): bool = false, "asyncLearner" as Flag;
    /// Whether an empty slave starts with the master's newest log file, and not with its oldest.
    pub(crate) starts_at_last_file, with_start_at_last_file(bool): bool = false, "syncFromLastFile" as Flag;
}

impl BrokerConfig {
    /// The settings of controller mode.
    #[must_use]
    pub fn with_controller(self, controller: ControllerConfig) -> Self {
        Self { controller, ..self }
    }

    /// Whether a controller gives the broker its role. [`role`](Self::role) has no effect then.
    pub fn is_controller_mode(&self) -> bool {
        self.controller.is_enabled
    }

    pub(super) fn check_controller(&self) -> Result<(), ConfigError> {
        let ControllerConfig { is_enabled, addresses, heartbeat_interval, heartbeat_timeout, .. } = &self.controller;
        if *is_enabled && addresses.is_empty() {
            return Err(ConfigError::invalid("controllerAddr", "", "the controllers' addresses in controller mode"));
        }
        if *is_enabled && heartbeat_timeout <= heartbeat_interval {
            let value = heartbeat_timeout.as_millis().to_string();
            return Err(ConfigError::invalid(
                "controllerHeartBeatTimeoutMills",
                &value,
                "more than brokerHeartbeatInterval",
            ));
        }
        Ok(())
    }
}

/// Whether the controller decides what `key` would set. Apache's files for this mode have such keys, with `brokerId=-1`.
pub(super) fn is_decided_by_controller(key: &str) -> bool {
    ["brokerId", "brokerRole", "totalReplicas"].iter().any(|decided| decided.eq_ignore_ascii_case(key))
}
