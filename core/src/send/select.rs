//! Choosing a queue.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Health, OrderKey};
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

/// A chosen queue.
#[derive(Clone, Debug)]
pub(crate) struct Pick {
    pub(crate) destination: Arc<Destination>,
    pub(crate) queue_id: u32,
}

/// The queues of a topic that take sends, in the order in which Java lists them.
///
/// Only each broker's count is kept, so nothing here grows with the number of queues.
#[derive(Debug, Default)]
pub(crate) struct WritableQueues {
    spans: Vec<Span>,
    turn: u64,
}

/// One broker's queues: ids from 0 below `count`, at the positions from `start`.
#[derive(Debug)]
struct Span {
    /// Absent if a fixed order lists a broker that has no master. Its queues keep their place, so that keys stay put.
    destination: Option<Arc<Destination>>,
    start: u32,
    count: u32,
}

impl WritableQueues {
    /// `route` is sorted by broker name. The rotation begins at `turn`.
    pub(crate) fn new(route: &TopicRoute, vip_channel: bool, turn: u32) -> Self {
        let destination = |broker: &str| {
            let found = route.brokers.binary_search_by(|data| data.name.as_str().cmp(broker)).ok()?;
            let master: Arc<str> = route.brokers[found].master()?.into();
            let send_address = vip_channel.then(|| vip_address(&master)).flatten().unwrap_or_else(|| master.clone());
            Some(Arc::new(Destination { broker: broker.into(), master, send_address }))
        };
        let mut queues = Self { spans: Vec::new(), turn: turn.into() };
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

    pub(crate) fn is_empty(&self) -> bool {
        self.reachable().next().is_none()
    }

    /// Every queue that has a master, as its broker and id.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, u32)> {
        self.reachable().flat_map(|(destination, count)| (0..count).map(move |id| (&destination.broker, id)))
    }

    /// The named queue, if it still takes sends.
    pub(crate) fn find(&self, broker: &str, queue_id: u32) -> Option<Pick> {
        let found = self.reachable().find(|&(destination, count)| *destination.broker == *broker && queue_id < count);
        found.map(|(destination, _)| Pick { destination: destination.clone(), queue_id })
    }

    pub(crate) fn by_key(&self, key: OrderKey) -> Option<Pick> {
        self.at(key.position(self.len().max(1)))
    }

    /// The next queue in rotation, with how many brokers were in the running.
    ///
    /// `failed` names the brokers that have failed this send, the latest last. They are avoided while another exists,
    /// and the latest even then. Within that, so are the brokers that `health` has paused.
    pub(crate) fn next(&mut self, failed: &[&str], health: &Health, now: Instant) -> Option<(Pick, u32)> {
        self.turn += 1;
        let in_turn = self.at(self.turn.checked_rem(self.len().into())? as u32);
        let pause = |destination: &Destination| health.pause(&destination.broker, now);
        if let Some(pick) = in_turn.filter(|pick| failed.is_empty() && pause(&pick.destination).is_none()) {
            return Some((pick, self.spans.len() as u32));
        }

        let all_but = |avoided: &[&str]| -> Vec<_> {
            self.reachable().filter(|(destination, _)| !avoided.contains(&&*destination.broker)).collect()
        };
        let latest = &failed[failed.len().saturating_sub(1)..];
        let mut candidates = [failed, latest, &[]].into_iter().map(all_but).find(|left| !left.is_empty())?;
        let brokers = candidates.len();
        candidates.sort_by_key(|(destination, _)| pause(destination));
        let available = candidates.partition_point(|(destination, _)| pause(destination).is_none());
        candidates.truncate(if available > 0 { available } else { (brokers / 2).max(1) });

        let mut position = (self.turn % candidates.iter().map(|&(_, count)| u64::from(count)).sum::<u64>()) as u32;
        for (destination, count) in candidates {
            if position < count {
                return Some((Pick { destination: destination.clone(), queue_id: position }, brokers as u32));
            }
            position -= count;
        }
        None
    }

    pub(crate) fn len(&self) -> u32 {
        self.spans.last().map_or(0, |span| span.start + span.count)
    }

    fn at(&self, position: u32) -> Option<Pick> {
        let span = self.spans.get(self.spans.partition_point(|span| span.start + span.count <= position))?;
        Some(Pick { destination: span.destination.clone()?, queue_id: position - span.start })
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

fn vip_address(master: &str) -> Option<Arc<str>> {
    let (host, port) = master.rsplit_once(':')?;
    Some(format!("{host}:{}", port.parse::<u16>().ok()?.checked_sub(2)?).into())
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;
    use alloc::string::{String, ToString};
    use core::time::Duration;

    use super::*;
    use crate::send::FaultTolerance;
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

    fn name(pick: &Pick) -> String {
        format!("{}{}", pick.destination.broker, pick.queue_id)
    }

    /// Every queue that rotation comes to.
    fn chosen(route: &TopicRoute, failed: &[&str], health: &Health) -> String {
        let mut queues = WritableQueues::new(route, false, u32::MAX);
        let names: BTreeSet<_> =
            (0..50).map(|_| name(&queues.next(failed, health, Instant::START).unwrap().0)).collect();
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn brokers_that_failed_a_send_are_avoided_while_another_exists() {
        let (three, health) = (route(&[("a", 2), ("b", 1), ("c", 2)]), Health::new(None));
        assert_eq!(chosen(&three, &[], &health), "a0 a1 b0 c0 c1");
        assert_eq!(chosen(&three, &["c", "a"], &health), "b0");
        assert_eq!(chosen(&three, &["c", "b", "a"], &health), "b0 c0 c1");
        assert_eq!(chosen(&route(&[("a", 2)]), &["a"], &health), "a0 a1");
    }

    #[test]
    fn paused_brokers_are_avoided_and_the_least_bad_serves_when_all_are() {
        let three = route(&[("a", 1), ("b", 2), ("c", 1)]);
        let mut health = Health::new(Some(FaultTolerance::default()));
        health.record(&"b".into(), Some(Duration::from_millis(600)), Instant::START);
        assert_eq!(chosen(&three, &[], &health), "a0 c0");
        health.record(&"a".into(), None, Instant::START);
        health.record(&"c".into(), Some(Duration::from_secs(2)), Instant::START);
        assert_eq!(chosen(&three, &[], &health), "b0 b1");
        assert_eq!(chosen(&three, &["b"], &health), "c0");
    }

    #[test]
    fn only_writable_queues_with_a_master_are_listed() {
        let mut route = route(&[("a", 1), ("b", 1), ("c", -1), ("d", 2)]);
        route.queues[0].permissions = Permissions::READ;
        route.brokers[1].addresses.0 = [(1, "slave:1".to_string())].into();
        assert_eq!(chosen(&route, &[], &Health::new(None)), "d0 d1");
    }

    #[test]
    fn a_fixed_order_keeps_keys_in_place_while_a_broker_is_away() {
        let route = TopicRoute { order: Some("b:1;gone:1;a:2".into()), ..route(&[("a", 8), ("b", 8)]) };
        let queues = WritableQueues::new(&route, false, 0);
        let picks = [0, 1, 2, 3].map(|key| queues.by_key(key.into()).as_ref().map(name).unwrap_or_default());
        assert_eq!(picks, ["b0", "", "a0", "a1"]);
        assert_eq!(chosen(&route, &[], &Health::new(None)), "a0 a1 b0");
    }

    #[test]
    fn an_absurd_queue_count_is_cut_to_the_limit() {
        let queues = WritableQueues::new(&route(&[("a", i32::MAX), ("b", i32::MAX)]), false, 0);
        assert_eq!(i64::from(queues.len()), MAX_QUEUES);
    }
}
