//! The queues of a topic that take sends, and the choice among them.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::input::FailedAttempt;
use super::selector::{QueueContext, QueueSelector};
use super::tolerance::BrokerHealth;
use crate::message::Message;
use crate::message::order_key::OrderKey;
use crate::time::Instant;
use crate::wire::Permissions;
use crate::wire::commands::TopicRoute;

/// A topic has no more queues than this, whatever its route says.
const MAX_QUEUES: i64 = 1 << 20;

/// A broker that takes sends.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) broker: Arc<str>,
    pub(crate) master: Arc<str>,
    /// The master's address, or that of its VIP port.
    pub(crate) send_address: Arc<str>,
}

/// The queue that was chosen for an attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueChoice {
    pub(crate) destination: Arc<Destination>,
    pub(crate) queue_id: u32,
    pub(crate) brokers: u32,
}

impl QueueChoice {
    /// The name of its broker.
    pub fn broker(&self) -> &str {
        &self.destination.broker
    }

    /// Its id on that broker.
    pub fn queue_id(&self) -> u32 {
        self.queue_id
    }

    /// How many brokers could take the send, this one included. Give it to [`Input::Ready`](super::Input::Ready).
    pub fn brokers(&self) -> u32 {
        self.brokers
    }
}

/// The queues of a topic that take sends, in the order in which Java lists them.
///
/// ```
/// use std::time::Duration;
/// use ogive_core::Instant;
/// use ogive_core::message::Message;
/// use ogive_core::send::{BrokerHealth, FailedAttempt, Input, QueueSelector, WritableQueues};
///
/// let mut queues = WritableQueues::new([("a", 4), ("b", 4)], 0);
/// let prefer_a = QueueSelector::new(|context| context.queues().find(|queue| queue.broker == "a"));
/// let (message, health) = (Message::new("orders", "2 coffees"), BrokerHealth::default());
///
/// let first = queues.choose(&prefer_a, &message, &[], &health, Instant::START).unwrap();
/// assert_eq!(first.broker(), "a");
/// let failures = [FailedAttempt::new("a", Input::NotSent, Duration::ZERO)];
/// let second = queues.choose(&prefer_a, &message, &failures, &health, Instant::START).unwrap();
/// assert_eq!(second.broker(), "b");
/// ```
#[derive(Clone, Debug, Default)]
pub struct WritableQueues {
    /// One for each broker, so that nothing here grows with the number of queues.
    spans: Vec<Span>,
    /// Goes up with each choice. The rotation follows it.
    turn: u64,
    /// The brokers whose master the route has stopped listing. They get only the sends that have nowhere else to go.
    unlisted: Vec<Arc<str>>,
}

/// One broker's queues: ids from 0 below `count`, at the positions from `start`.
#[derive(Clone, Debug)]
struct Span {
    /// Absent if a fixed order lists a broker that has no master. Its queues keep their place, so that keys stay put.
    destination: Option<Arc<Destination>>,
    start: u32,
    count: u32,
}

impl WritableQueues {
    /// The queues of these brokers, each given as its name and how many it has. Queues past 1,048,576 are left out.
    /// The rotation begins after position `turn`, which the producer draws from its seed.
    pub fn new<'a>(brokers: impl IntoIterator<Item = (&'a str, u32)>, turn: u32) -> Self {
        let mut queues = Self { turn: turn.into(), ..Self::default() };
        for (broker, count) in brokers {
            let destination =
                Destination { broker: broker.into(), master: Arc::default(), send_address: Arc::default() };
            queues.push(Some(Arc::new(destination)), count.into());
        }
        queues
    }

    /// Chooses the queue for the next attempt of a send that has no key and names no queue. `None` if there are no
    /// queues.
    ///
    /// The brokers in `failures` are left out while another exists, and after that only the latest of them. Of the
    /// rest, those that `health` avoids are left out; if it avoids all, the worse half is. The selector then chooses
    /// among the queues that remain.
    pub fn choose(
        &mut self,
        selector: &QueueSelector,
        message: &Message,
        failures: &[FailedAttempt],
        health: &BrokerHealth,
        now: Instant,
    ) -> Option<QueueChoice> {
        self.turn += 1;
        // Most sends take this way, which allocates nothing.
        if failures.is_empty()
            && self.unlisted.is_empty()
            && selector.is_rotation()
            && let Some(choice) = self.at(self.turn.checked_rem(self.len().into())? as u32)
            && health.if_avoided(choice.broker(), now).is_none()
        {
            return Some(QueueChoice { brokers: self.spans.len() as u32, ..choice });
        }

        let mut candidates = self.without_failed(failures)?;
        let is_listed = |destination: &Destination| !self.unlisted.contains(&destination.broker);
        if candidates.iter().any(|(destination, _)| is_listed(destination)) {
            candidates.retain(|(destination, _)| is_listed(destination));
        }
        let brokers = candidates.len();
        let status = |destination: &Destination| health.if_avoided(&destination.broker, now);
        candidates.sort_by_key(|(destination, _)| status(destination));
        let healthy = candidates.partition_point(|(destination, _)| status(destination).is_none());
        candidates.truncate(if healthy > 0 { healthy } else { (brokers / 2).max(1) });

        let names: Vec<_> = candidates.iter().map(|&(destination, count)| (&*destination.broker, count)).collect();
        let context = QueueContext { message, failures, turn: self.turn, brokers: &names, health };
        let (index, queue_id) = selector.select(&context);
        Some(QueueChoice { destination: candidates[index].0.clone(), queue_id, brokers: brokers as u32 })
    }

    /// The queue of `key`. `None` if there are no queues, or its broker has no master.
    pub fn by_key(&self, key: OrderKey) -> Option<QueueChoice> {
        self.at(key.position(self.len().max(1)))
    }

    /// `route` is sorted by broker name.
    pub(crate) fn from_route(route: &TopicRoute, vip_channel: bool, turn: u32) -> Self {
        let destination = |broker: &str| {
            let found = route.brokers.binary_search_by(|data| data.name.as_str().cmp(broker)).ok()?;
            let master: Arc<str> = route.brokers[found].master()?.into();
            let send_address = vip_channel.then(|| vip_address(&master)).flatten().unwrap_or_else(|| master.clone());
            Some(Arc::new(Destination { broker: broker.into(), master, send_address }))
        };
        let mut queues = Self { turn: turn.into(), ..Self::default() };
        if let Some(order) = route.order.as_deref().filter(|order| !order.is_empty()) {
            for (broker, count) in order.split(';').filter_map(|entry| entry.split_once(':')) {
                queues.push(destination(broker), count.parse().unwrap_or(0));
            }
        } else {
            for data in route.queues.iter().filter(|data| data.permissions.contains(Permissions::WRITE)) {
                if let Some(destination) = destination(&data.broker) {
                    queues.push(Some(destination), data.write_count.into());
                }
            }
        }
        queues
    }

    /// Notes the brokers whose master is the last that was known, and not one that a name server lists.
    pub(crate) fn with_unlisted(self, unlisted: Vec<Arc<str>>) -> Self {
        Self { unlisted, ..self }
    }

    pub(crate) fn has_unlisted(&self) -> bool {
        !self.unlisted.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reachable().next().is_none()
    }

    /// Every queue that has a master, as its broker and id.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, u32)> {
        self.reachable().flat_map(|(destination, count)| (0..count).map(move |id| (&destination.broker, id)))
    }

    /// The named queue, if it still takes sends.
    pub(crate) fn find(&self, broker: &str, queue_id: u32) -> Option<QueueChoice> {
        let found = self.reachable().find(|&(destination, count)| *destination.broker == *broker && queue_id < count);
        found.map(|(destination, _)| QueueChoice { destination: destination.clone(), queue_id, brokers: 1 })
    }

    pub(crate) fn len(&self) -> u32 {
        self.spans.last().map_or(0, |span| span.start + span.count)
    }

    /// The brokers that a send with these failures may go to, each with its number of queues.
    fn without_failed(&self, failures: &[FailedAttempt]) -> Option<Vec<(&Arc<Destination>, u32)>> {
        let all_but = |failures: &[FailedAttempt]| -> Vec<_> {
            let has_failed = |broker: &Arc<str>| failures.iter().any(|failure| failure.broker == *broker);
            self.reachable().filter(|(destination, _)| !has_failed(&destination.broker)).collect()
        };
        let latest = &failures[failures.len().saturating_sub(1)..];
        [failures, latest, &[]].into_iter().map(all_but).find(|brokers| !brokers.is_empty())
    }

    fn at(&self, position: u32) -> Option<QueueChoice> {
        let span = self.spans.get(self.spans.partition_point(|span| span.start + span.count <= position))?;
        Some(QueueChoice { destination: span.destination.clone()?, queue_id: position - span.start, brokers: 1 })
    }

    fn reachable(&self) -> impl Iterator<Item = (&Arc<Destination>, u32)> {
        self.spans.iter().filter_map(|span| Some((span.destination.as_ref()?, span.count)))
    }

    fn push(&mut self, destination: Option<Arc<Destination>>, count: i64) {
        let start = self.len();
        let count = count.clamp(0, MAX_QUEUES - i64::from(start)) as u32;
        if count > 0 {
            self.spans.push(Span { destination, start, count });
        }
    }
}

/// The address of the port that a master keeps for sends.
pub(crate) fn vip_address(master: &str) -> Option<Arc<str>> {
    let (host, port) = master.rsplit_once(':')?;
    Some(format!("{host}:{}", port.parse::<u16>().ok()?.checked_sub(2)?).into())
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;
    use alloc::string::{String, ToString};
    use core::time::Duration;

    use super::*;
    use crate::send::{FaultTolerance, Input};
    use crate::wire::commands::{BrokerData, QueueData};

    fn route(brokers: &[(&str, i32)]) -> TopicRoute {
        let mut route = TopicRoute::default();
        for &(name, write_count) in brokers {
            let mut broker = BrokerData { name: name.into(), ..BrokerData::default() };
            broker.addresses.0.insert(0, format!("{name}:10911"));
            route.brokers.push(broker);
            let permissions = Permissions::READ_WRITE;
            route.queues.push(QueueData { broker: name.into(), permissions, write_count, ..QueueData::default() });
        }
        route
    }

    fn name(choice: &QueueChoice) -> String {
        format!("{}{}", choice.destination.broker, choice.queue_id)
    }

    /// Every queue that rotation comes to.
    fn chosen(route: &TopicRoute, failed: &[&str], health: &BrokerHealth) -> String {
        chosen_by(&QueueSelector::default(), route, failed, health)
    }

    fn chosen_by(selector: &QueueSelector, route: &TopicRoute, failed: &[&str], health: &BrokerHealth) -> String {
        let mut queues = WritableQueues::from_route(route, false, u32::MAX);
        let failure = |&broker: &&str| FailedAttempt::new(broker, Input::NotSent, Duration::ZERO);
        let failures: Vec<_> = failed.iter().map(failure).collect();
        let message = Message::new("T", "body");
        let mut choose = || queues.choose(selector, &message, &failures, health, Instant::START).unwrap();
        let names: BTreeSet<_> = (0..50).map(|_| name(&choose())).collect();
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn a_selector_has_its_way_until_its_broker_fails_or_is_avoided() {
        let three = route(&[("a", 2), ("b", 1), ("c", 2)]);
        let prefer_c = QueueSelector::new(|context| context.queues().filter(|queue| queue.broker == "c").last());
        let mut health = BrokerHealth::new(FaultTolerance::default());
        assert_eq!(chosen_by(&prefer_c, &three, &[], &health), "c1");
        assert_eq!(chosen_by(&prefer_c, &three, &["c"], &health), "a0 a1 b0");
        health.record_failure("c", Instant::START);
        assert_eq!(chosen_by(&prefer_c, &three, &[], &health), "a0 a1 b0");
    }

    #[test]
    fn a_selector_sees_latencies() {
        let fastest = QueueSelector::new(|context| context.queues().min_by_key(|queue| queue.latency));
        let mut health = BrokerHealth::default();
        health.record_failure("a", Instant::START);
        health.record_latency("b", Duration::from_millis(9), Instant::START);
        health.record_latency("c", Duration::from_millis(3), Instant::START);
        assert_eq!(chosen_by(&fastest, &route(&[("a", 1), ("b", 1), ("c", 1)]), &[], &health), "c0");
    }

    #[test]
    fn a_queue_that_was_not_offered_counts_as_no_answer() {
        let two = route(&[("a", 1), ("b", 2)]);
        for (broker, id) in [("a", 0), ("b", 2), ("nowhere", 0)] {
            let forger = QueueSelector::new(move |context| {
                let mut queue = context.queues().next()?;
                queue.broker = broker;
                queue.id = id;
                Some(queue)
            });
            assert_eq!(chosen_by(&forger, &two, &["a"], &BrokerHealth::default()), "b0 b1");
        }
    }

    #[test]
    fn brokers_that_failed_a_send_are_avoided_while_another_exists() {
        let three = route(&[("a", 2), ("b", 1), ("c", 2)]);
        let health = BrokerHealth::default();
        assert_eq!(chosen(&three, &[], &health), "a0 a1 b0 c0 c1");
        assert_eq!(chosen(&three, &["c", "a"], &health), "b0");
        assert_eq!(chosen(&three, &["c", "b", "a"], &health), "b0 c0 c1");
        assert_eq!(chosen(&route(&[("a", 2)]), &["a"], &health), "a0 a1");
    }

    #[test]
    fn paused_brokers_are_avoided_and_the_least_bad_serves_when_all_are() {
        let three = route(&[("a", 1), ("b", 2), ("c", 1)]);
        let mut health = BrokerHealth::new(FaultTolerance::default());
        health.record_latency("b", Duration::from_millis(600), Instant::START);
        assert_eq!(chosen(&three, &[], &health), "a0 c0");
        health.record_failure("a", Instant::START);
        health.record_latency("c", Duration::from_secs(2), Instant::START);
        assert_eq!(chosen(&three, &[], &health), "b0 b1");
        assert_eq!(chosen(&three, &["b"], &health), "c0");
    }

    #[test]
    fn only_writable_queues_with_a_master_are_listed() {
        let mut route = route(&[("a", 1), ("b", 1), ("c", -1), ("d", 2)]);
        route.queues[0].permissions = Permissions::READ;
        route.brokers[1].addresses.0 = [(1, "slave:1".to_string())].into();
        assert_eq!(chosen(&route, &[], &BrokerHealth::default()), "d0 d1");
    }

    #[test]
    fn a_fixed_order_keeps_keys_in_place_while_a_broker_is_away() {
        let route = TopicRoute { order: Some("b:1;gone:1;a:2".into()), ..route(&[("a", 8), ("b", 8)]) };
        let queues = WritableQueues::from_route(&route, false, 0);
        let choices = [0, 1, 2, 3].map(|key| queues.by_key(key.into()).as_ref().map(name).unwrap_or_default());
        assert_eq!(choices, ["b0", "", "a0", "a1"]);
        assert_eq!(chosen(&route, &[], &BrokerHealth::default()), "a0 a1 b0");
    }

    #[test]
    fn an_absurd_queue_count_is_cut_to_the_limit() {
        let queues = WritableQueues::from_route(&route(&[("a", i32::MAX), ("b", i32::MAX)]), false, 0);
        assert_eq!(i64::from(queues.len()), MAX_QUEUES);
    }
}
