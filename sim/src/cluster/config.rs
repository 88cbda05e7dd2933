//! A cluster's settings.

use std::time::Duration;

use ogive_core::admin::NewTopic;
use ogive_core::broker::BrokerConfig;

/// What a [`Cluster`](super::Cluster) consists of. The default is one name server, one broker and no topic.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterConfig {
    pub(super) name_server_count: usize,
    pub(super) broker_count: usize,
    pub(super) broker: BrokerConfig,
    pub(super) topics: Vec<NewTopic>,
    pub(super) latency: Duration,
    pub(super) seed: u64,
    #[cfg(feature = "store")]
    pub(super) has_file_store: bool,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            name_server_count: 1,
            broker_count: 1,
            broker: BrokerConfig::default(),
            topics: Vec::new(),
            latency: Duration::from_millis(1),
            seed: 0,
            #[cfg(feature = "store")]
            has_file_store: false,
        }
    }
}

impl ClusterConfig {
    /// Sets how many name servers there are, at least one.
    pub fn name_server_count(self, name_server_count: usize) -> Self {
        Self { name_server_count, ..self }
    }

    /// Sets how many brokers there are, at least one. All are masters without slaves.
    pub fn broker_count(self, broker_count: usize) -> Self {
        Self { broker_count, ..self }
    }

    /// Sets every broker's settings. The cluster replaces their name, advertised host and name servers.
    pub fn broker_config(self, broker: BrokerConfig) -> Self {
        Self { broker, ..self }
    }

    /// Adds a topic with `queue_count` queues on each broker.
    pub fn topic(mut self, name: impl Into<String>, queue_count: u32) -> Self {
        self.topics.push(NewTopic::new(name).queue_count(queue_count));
        self
    }

    /// Sets the longest time that bytes take from one node to another. The default is 1 ms.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Sets the seed of all that is random: latencies, each producer's first queue and its jitter. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets whether brokers use `ogive-store` on a disk in memory, which loses unsynced writes with its power. By
    /// default they use the core's memory store, which no fault harms and which holds up to 1 GiB.
    #[cfg(feature = "store")]
    pub fn file_store(self, has_file_store: bool) -> Self {
        Self { has_file_store, ..self }
    }
}
