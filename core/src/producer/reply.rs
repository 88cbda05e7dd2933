//! Replies, which a broker pushes to the producer that sent the request.
//!
//! The replier sends to any broker of its cluster's reply topic, and only one that has had the requester's heartbeat
//! can pass the reply on. So a producer that makes requests registers with them all.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::packed::Packed;
use super::topics::TopicId;
use crate::Instant;
use crate::client::Namespace;
use crate::message::{Properties, name, property};
use crate::wire::commands::PushReplyRequest;
use crate::wire::{FieldError, Frame};

/// Name servers name the clusters, so their number needs a limit.
const MAX_CLUSTERS: usize = 64;
/// How long the first requests to a cluster wait for its brokers, one of which may be down.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// The least time between two tries at the brokers whose connections were lost.
const REGISTER_INTERVAL: Duration = Duration::from_secs(1);

/// A reply that a broker has pushed.
pub(super) struct Reply<'a> {
    pub(super) correlation_id: Option<&'a str>,
    pub(super) message: Packed,
}

impl<'a> Reply<'a> {
    pub(super) fn read(frame: &'a Frame, namespace: &Namespace) -> Result<Self, FieldError> {
        let header: PushReplyRequest<'_> = frame.fields.parse()?;
        let properties = Properties::new(header.properties.unwrap_or_default());
        let topic = namespace.strip_from(header.topic);
        Ok(Self {
            correlation_id: properties.get(property::CORRELATION_ID),
            message: Packed::new(&topic, frame.body.clone(), header.flag, properties, header.sys_flag),
        })
    }
}

/// The reply topics, whose routes list the brokers that a reply may come through.
#[derive(Debug, Default)]
pub(super) struct ReplyTopics {
    /// That of each cluster to which a request has gone.
    by_cluster: BTreeMap<Arc<str>, TopicId>,
    /// Those whose first lookup has not ended.
    unrouted: BTreeSet<TopicId>,
    wait_until: Instant,
    register_at: Instant,
}

impl ReplyTopics {
    /// Those of `clusters` that are new, as far as there is room for them, each with the name of its reply topic.
    ///
    /// Every master has that topic, so it also covers a replier that puts its namespace before the name.
    pub(super) fn missing(&self, clusters: &BTreeSet<Arc<str>>) -> Vec<(Arc<str>, String)> {
        let new = clusters.iter().filter(|&cluster| !cluster.is_empty() && !self.by_cluster.contains_key(cluster));
        new.take(MAX_CLUSTERS - self.by_cluster.len())
            .map(|cluster| (cluster.clone(), format!("{cluster}{}", name::REPLY_SUFFIX)))
            .collect()
    }

    pub(super) fn add(&mut self, now: Instant, cluster: Arc<str>, topic: TopicId) {
        self.by_cluster.insert(cluster, topic);
        self.unrouted.insert(topic);
        self.wait_until = now + MAX_WAIT;
    }

    /// The topics with whose brokers to register now: all of them, or none if that was done a moment ago.
    pub(super) fn take_due(&mut self, now: Instant) -> Vec<TopicId> {
        if now < self.register_at {
            return Vec::new();
        }
        self.register_at = now + REGISTER_INTERVAL;
        self.by_cluster.values().copied().collect()
    }

    /// Notes that a lookup of `topic` has ended. Returns whether it was the first of a reply topic.
    pub(super) fn handle_route(&mut self, topic: TopicId) -> bool {
        self.unrouted.remove(&topic)
    }

    pub(super) fn are_routed(&self) -> bool {
        self.unrouted.is_empty()
    }

    /// Until when a request may wait for the brokers of its reply. That takes at most a quarter of its timeout.
    pub(super) fn wait_until(&self, accepted: Instant, timeout: Duration) -> Instant {
        self.wait_until.min(accepted + timeout / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_added_once_and_its_brokers_are_tried_once_a_second() {
        let clusters = BTreeSet::from(["".into(), "c".into()]);
        let topic = TopicId::default();
        let mut topics = ReplyTopics::default();
        assert_eq!(topics.missing(&clusters), [("c".into(), "c_REPLY_TOPIC".into())]);
        topics.add(Instant::START, "c".into(), topic);
        assert!(topics.missing(&clusters).is_empty() && !topics.are_routed());
        assert!(topics.handle_route(topic) && topics.are_routed());

        let due = [0, 999, 1_000].map(|millis| topics.take_due(Instant::START + Duration::from_millis(millis)).len());
        assert_eq!(due, [1, 0, 1]);
    }
}
