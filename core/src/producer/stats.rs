//! A producer's counters, in all and for each topic.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::latencies::Latencies;
use crate::HashMap;

/// Further topics count only in the totals.
const MAX_TOPICS: usize = 1_024;

/// A producer's counters since its start. Sends count messages, also those in batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct ProducerStats {
    /// Sends that succeeded.
    pub sent: u64,
    /// Accepted sends that failed.
    pub failed: u64,
    /// Attempts that failed and were followed by another.
    pub retries: u64,
    /// Sends that have not ended.
    pub in_flight: usize,
    /// The bytes of their bodies and properties.
    pub in_flight_bytes: usize,
    /// How often a topic got its first route or another one.
    pub route_changes: u64,
    /// Trace records that were dropped or could not be sent.
    pub traces_dropped: u64,
    /// The bytes of the bodies and properties of the sends that succeeded, before compression.
    pub sent_bytes: u64,
    /// Sequences that have [stopped](super::ProducerConfig::stop_on_failure) and are not resumed.
    pub stopped_sequences: usize,
    /// How long acknowledged sends took. Oneway sends and requests are not among them.
    pub latencies: Latencies,
}

/// The part of a producer's [counters](ProducerStats) that one topic accounts for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct TopicStats {
    /// The topic, without any namespace.
    pub topic: Arc<str>,
    /// Sends that succeeded.
    pub sent: u64,
    /// The bytes of their bodies and properties, before compression.
    pub sent_bytes: u64,
    /// Accepted sends that failed.
    pub failed: u64,
    /// Attempts that failed and were followed by another.
    pub retries: u64,
    /// How long acknowledged sends took.
    pub latencies: Latencies,
}

/// The counters of each topic. They are apart from its route, so that they outlast a topic that has none.
#[derive(Debug, Default)]
pub(super) struct StatsByTopic {
    topics: Vec<TopicStats>,
    positions: HashMap<Arc<str>, usize>,
}

impl StatsByTopic {
    /// Where the counters of `topic` are. For a new topic when there are too many, it is past the end.
    pub(super) fn position(&mut self, topic: &Arc<str>) -> usize {
        if let Some(&position) = self.positions.get(topic) {
            return position;
        }
        let position = self.topics.len();
        if position < MAX_TOPICS {
            self.topics.push(TopicStats { topic: topic.clone(), ..TopicStats::default() });
            self.positions.insert(topic.clone(), position);
        }
        position
    }

    #[inline]
    pub(super) fn get_mut(&mut self, position: usize) -> Option<&mut TopicStats> {
        self.topics.get_mut(position)
    }

    /// In the order of their first use.
    pub(super) fn as_slice(&self) -> &[TopicStats] {
        &self.topics
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    #[test]
    fn at_the_limit_known_topics_still_count_and_new_ones_do_not() {
        let mut stats = StatsByTopic::default();
        for number in (0..MAX_TOPICS).chain([0]) {
            let position = stats.position(&format!("T{number}").into());
            stats.get_mut(position).unwrap().sent += 1;
        }
        let position = stats.position(&"one more".into());
        assert!(stats.get_mut(position).is_none());
        assert_eq!((stats.as_slice().len(), stats.as_slice()[0].sent), (MAX_TOPICS, 2));
    }
}
