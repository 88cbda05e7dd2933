//! Being a member of the group: when to send each broker a heartbeat, and when to divide each topic's queues.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use super::context::RETRY_DELAY;
use super::report::ConsumerError;
use super::request::TopicId;
use crate::Instant;

/// When each server of the subscribed topics, master or slave, gets its next heartbeat.
#[derive(Debug)]
pub(super) struct Heartbeats {
    interval: Duration,
    /// By address.
    brokers: BTreeMap<Arc<str>, Broker>,
}

#[derive(Debug)]
struct Broker {
    /// `None` while a heartbeat is in flight.
    due: Option<Instant>,
    /// Whether the subscriptions or its role have changed since the heartbeat in flight was written.
    is_outdated: bool,
    /// Why the last heartbeat failed.
    error: Option<ConsumerError>,
}

impl Heartbeats {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, brokers: BTreeMap::new() }
    }

    /// Replaces the servers. A new one is due at once.
    pub(super) fn set_addresses(&mut self, now: Instant, addresses: BTreeSet<&str>) {
        self.brokers.retain(|address, _| addresses.contains(&**address));
        for address in addresses {
            self.brokers.entry(address.into()).or_insert(Broker { due: Some(now), is_outdated: false, error: None });
        }
    }

    /// Sends no more heartbeats.
    pub(super) fn stop(&mut self) {
        self.brokers.clear();
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &str> {
        self.brokers.keys().map(|address| &**address)
    }

    /// Why the last heartbeat to `address` failed, if it did.
    pub(super) fn error(&self, address: &str) -> Option<&ConsumerError> {
        self.brokers.get(address)?.error.as_ref()
    }

    /// The next server to send a heartbeat to now.
    pub(super) fn poll_due(&mut self, now: Instant) -> Option<Arc<str>> {
        let (address, broker) = self.brokers.iter_mut().find(|(_, broker)| broker.due.is_some_and(|due| due <= now))?;
        broker.due = None;
        Some(address.clone())
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.brokers.values().filter_map(|broker| broker.due).min()
    }

    /// Schedules the next heartbeat. Returns false for a server that no longer gets any.
    pub(super) fn handle_result(&mut self, now: Instant, address: &str, result: Result<(), ConsumerError>) -> bool {
        let Some(broker) = self.brokers.get_mut(address) else { return false };
        let pause = if result.is_ok() { self.interval } else { RETRY_DELAY };
        broker.due = Some(if mem::take(&mut broker.is_outdated) { now } else { now + pause });
        broker.error = result.err();
        true
    }

    /// Makes every heartbeat due, because the subscriptions have changed.
    pub(super) fn send_all(&mut self, now: Instant) {
        for broker in self.brokers.values_mut() {
            broker.make_due(now);
        }
    }

    /// Makes the next heartbeat due, because the server has become master. Only a master makes the group's retry topic.
    pub(super) fn send_now(&mut self, now: Instant, address: &str) {
        if let Some(broker) = self.brokers.get_mut(address) {
            broker.make_due(now);
        }
    }

    /// Brings the next heartbeat forward, because the server has forgotten this member.
    pub(super) fn send_soon(&mut self, now: Instant, address: &str) {
        if let Some(Broker { due: Some(due), .. }) = self.brokers.get_mut(address) {
            *due = (*due).min(now + RETRY_DELAY);
        }
    }
}

impl Broker {
    fn make_due(&mut self, now: Instant) {
        match &mut self.due {
            Some(due) => *due = now,
            None => self.is_outdated = true,
        }
    }
}

/// When to ask for the group's members, to divide a topic's queues among them. It holds no topic unless clustering.
#[derive(Debug)]
pub(super) struct Rebalances {
    interval: Duration,
    topics: BTreeMap<TopicId, Rebalance>,
}

#[derive(Debug, Default)]
struct Rebalance {
    due: Option<Instant>,
    is_in_flight: bool,
}

impl Rebalances {
    pub(super) fn new(interval: Duration, topics: impl Iterator<Item = TopicId>) -> Self {
        Self { interval, topics: topics.map(|topic| (topic, Rebalance::default())).collect() }
    }

    pub(super) fn add(&mut self, topic: TopicId) {
        self.topics.entry(topic).or_default();
    }

    pub(super) fn remove(&mut self, topic: TopicId) {
        self.topics.remove(&topic);
    }

    pub(super) fn schedule(&mut self, now: Instant, topic: TopicId) {
        self.topics.entry(topic).and_modify(|rebalance| rebalance.due = Some(now));
    }

    pub(super) fn schedule_all(&mut self, now: Instant) {
        for rebalance in self.topics.values_mut() {
            rebalance.due = Some(now);
        }
    }

    /// Starts no more rebalances.
    pub(super) fn stop(&mut self) {
        self.topics.clear();
    }

    /// Returns whether to ask for the members now. If so, [`handle_answer`](Self::handle_answer) must follow.
    pub(super) fn start_if_due(&mut self, now: Instant, topic: TopicId) -> bool {
        let Some(rebalance) = self.topics.get_mut(&topic).filter(|rebalance| !rebalance.is_in_flight) else {
            return false;
        };
        rebalance.is_in_flight = rebalance.due.take_if(|due| *due <= now).is_some();
        rebalance.is_in_flight
    }

    /// Schedules the next rebalance, at once after a failure.
    pub(super) fn handle_answer(&mut self, now: Instant, topic: TopicId, has_succeeded: bool) {
        let Some(rebalance) = self.topics.get_mut(&topic) else { return };
        rebalance.is_in_flight = false;
        rebalance.due.get_or_insert(if has_succeeded { now + self.interval } else { now });
    }

    /// An overdue rebalance needs no timer: it waits for an answer or for a heartbeat to be accepted.
    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        self.topics.values().filter_map(|rebalance| rebalance.due).filter(|&due| due > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);
    const NOW: Instant = Instant::START;

    #[test]
    fn a_server_has_one_heartbeat_in_flight_and_is_tried_again_soon_after_a_failure() {
        let mut heartbeats = Heartbeats::new(INTERVAL);
        heartbeats.set_addresses(NOW, ["b:1"].into());
        assert_eq!([heartbeats.poll_due(NOW), heartbeats.poll_due(NOW)], [Some("b:1".into()), None]);
        for (result, pause) in [(Err(ConsumerError::Closed), RETRY_DELAY), (Ok(()), INTERVAL)] {
            heartbeats.handle_result(NOW, "b:1", result.clone());
            assert_eq!(
                (heartbeats.poll_timeout(), heartbeats.error("b:1")),
                (Some(NOW + pause), result.err().as_ref())
            );
        }
    }

    #[test]
    fn a_change_during_a_rebalance_causes_another_as_soon_as_it_ends() {
        let topic = TopicId(0);
        let mut rebalances = Rebalances::new(INTERVAL, [topic].into_iter());
        rebalances.schedule(NOW, topic);
        assert!(rebalances.start_if_due(NOW, topic));
        rebalances.schedule_all(NOW);
        assert!(!rebalances.start_if_due(NOW, topic));
        rebalances.handle_answer(NOW, topic, true);
        assert!(rebalances.start_if_due(NOW, topic));
        rebalances.handle_answer(NOW, topic, true);
        assert_eq!(rebalances.poll_timeout(NOW), Some(NOW + INTERVAL));
    }
}
