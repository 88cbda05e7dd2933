//! The topics in use, with their queues, their counters and the callers who wait for a list of queues.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use slab::Slab;

use super::stats::{StatsByTopic, TopicStats};
use super::ticket::Ticket;
use crate::client::Namespace;
use crate::message::Queue;
use crate::route::{ReplicaSets, RouteError, RouteErrorKind, RouteUpdate, Router};
use crate::send::WritableQueues;
use crate::wire::EncodedFields;
use crate::wire::commands::{BrokerData, TopicRoute};
use crate::{HashMap, Instant};

/// At this many topics, those with nothing in flight are forgotten.
const MAX_TOPICS: usize = 16_384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TopicId(usize);

#[derive(Debug, Default)]
pub(super) struct Topic {
    /// As the application knows it.
    pub(super) name: Arc<str>,
    /// With the namespace.
    pub(super) wire_name: Arc<str>,
    pub(super) queues: WritableQueues,
    /// Also those that take no sends: they may still hold half messages.
    pub(super) masters: Vec<Arc<str>>,
    /// The names of their brokers, in the same order.
    broker_names: Vec<Arc<str>>,
    /// Those of its brokers.
    pub(super) clusters: BTreeSet<Arc<str>>,
    /// What the header of each send to it begins with, once there has been one.
    pub(super) short_fields: Option<EncodedFields>,
    /// `queues` as a list, once somebody has asked for that.
    listing: Option<Arc<[Queue]>>,
    /// How many have acquired it and not released it.
    users: usize,
    /// Where its counters are, once something has been counted. This saves each send a lookup by name.
    stats_position: Option<usize>,
}

impl Topic {
    /// The address of the master of `broker`, if the route has one.
    pub(super) fn master_of(&self, broker: &str) -> Option<&Arc<str>> {
        self.masters.get(self.broker_names.iter().position(|name| **name == *broker)?)
    }
}

/// The methods that may forget a topic take the router, so that it stops looking the topic up.
#[derive(Debug, Default)]
pub(super) struct Topics {
    namespace: Namespace,
    slots: Slab<Topic>,
    by_wire_name: HashMap<Arc<str>, TopicId>,
    /// Only those inside the namespace.
    by_name: HashMap<Arc<str>, TopicId>,
    /// The calls of `list_queues` that wait for a route, by deadline.
    queries: BTreeMap<(Instant, Ticket), TopicId>,
    stats: StatsByTopic,
}

impl Topics {
    pub(super) fn new(namespace: Namespace) -> Self {
        Self { namespace, ..Self::default() }
    }

    /// The entry of a topic as the application names it. It stays until [`release`](Self::release).
    pub(super) fn acquire(&mut self, name: &str, router: &mut Router) -> TopicId {
        let Some(&id) = self.by_name.get(name) else {
            return self.acquire_by_wire_name(&self.namespace.add_to(name), router);
        };
        self.slots[id.0].users += 1;
        id
    }

    /// The same for a topic as brokers name it, which may lie outside the namespace.
    pub(super) fn acquire_by_wire_name(&mut self, wire_name: &str, router: &mut Router) -> TopicId {
        let id = self.find(wire_name).unwrap_or_else(|| self.add(wire_name, router));
        self.slots[id.0].users += 1;
        id
    }

    pub(super) fn acquire_again(&mut self, id: TopicId) {
        self.slots[id.0].users += 1;
    }

    pub(super) fn release(&mut self, id: TopicId) {
        self.slots[id.0].users -= 1;
    }

    pub(super) fn find(&self, wire_name: &str) -> Option<TopicId> {
        self.by_wire_name.get(wire_name).copied()
    }

    /// The entry of a topic as the application names it, if it has one.
    pub(super) fn find_by_name(&self, name: &str) -> Option<TopicId> {
        self.by_name.get(name).copied().or_else(|| self.find(&self.namespace.add_to(name)))
    }

    /// `None` if too many topics have counters already.
    #[inline]
    pub(super) fn stats_mut(&mut self, id: TopicId) -> Option<&mut TopicStats> {
        let Topic { name, stats_position, .. } = &mut self.slots[id.0];
        let position = *stats_position.get_or_insert_with(|| self.stats.position(name));
        self.stats.get_mut(position)
    }

    pub(super) fn stats(&self) -> &[TopicStats] {
        self.stats.as_slice()
    }

    /// The address of every master in any route.
    pub(super) fn masters(&self) -> BTreeSet<Arc<str>> {
        self.slots.iter().flat_map(|(_, topic)| topic.masters.iter().cloned()).collect()
    }

    /// A broker keeps its last master while it may be electing another. Otherwise its queues would leave the list for
    /// that moment, and every key of the topic would move to another queue and back.
    pub(super) fn set_route(
        &mut self,
        id: TopicId,
        route: &TopicRoute,
        sets: &ReplicaSets,
        vip_channel: bool,
        turn: u32,
    ) {
        let mut route = route.clone();
        let mut unlisted = Vec::new();
        for broker in route.brokers.iter_mut().filter(|broker| broker.master().is_none()) {
            if let Some(master) = sets.unlisted_master(&broker.name) {
                broker.addresses.0.insert(BrokerData::MASTER_ID, master.to_string());
                unlisted.push(Arc::from(&*broker.name));
            }
        }
        let topic = &mut self.slots[id.0];
        topic.queues = WritableQueues::from_route(&route, vip_channel, turn).with_unlisted(unlisted);
        topic.masters = route.brokers.iter().filter_map(|broker| broker.master()).map(Arc::from).collect();
        let with_master = route.brokers.iter().filter(|broker| broker.master().is_some());
        topic.broker_names = with_master.map(|broker| Arc::from(&*broker.name)).collect();
        topic.clusters = route.brokers.iter().map(|broker| Arc::from(&*broker.cluster)).collect();
        topic.listing = None;
    }

    /// Whether those who waited for the lookup that ended with `update` now have queues to send to.
    pub(super) fn lookup_result(&self, id: TopicId, update: RouteUpdate) -> Result<(), RouteError> {
        update.result?;
        if self[id].queues.is_empty() {
            let asked = vec![(update.name_server, "lists no queue that is writable and has a master".into())];
            return Err(RouteError::new(RouteErrorKind::NotWritable, update.topic, asked));
        }
        Ok(())
    }

    /// Forgets a topic that has no route and no user, so that a misspelt one is not looked up for ever.
    pub(super) fn forget_if_unknown(&mut self, id: TopicId, router: &mut Router) {
        if self[id].users == 0 && self[id].masters.is_empty() {
            self.forget(id, router);
        }
    }

    /// The queues that take sends.
    pub(super) fn listing(&mut self, id: TopicId) -> Arc<[Queue]> {
        let Topic { name, queues, listing, .. } = &mut self.slots[id.0];
        let list = || queues.iter().map(|(broker, id)| Queue::new(name.clone(), broker.clone(), id)).collect();
        listing.get_or_insert_with(list).clone()
    }

    /// Notes that `ticket` waits for the queues of a topic that was acquired for it. Taking the query releases that.
    pub(super) fn add_query(&mut self, id: TopicId, ticket: Ticket, deadline: Instant) {
        self.queries.insert((deadline, ticket), id);
    }

    pub(super) fn take_queries(&mut self, id: TopicId) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        self.queries.retain(|&(_, ticket), wanted| {
            if *wanted == id {
                tickets.push(ticket);
            }
            *wanted != id
        });
        self.slots[id.0].users -= tickets.len();
        tickets
    }

    /// Takes a query whose deadline is `until` or earlier, with its topic's name on the wire.
    pub(super) fn poll_expired_query(&mut self, until: Instant) -> Option<(Ticket, Arc<str>)> {
        let ((_, ticket), id) = self.queries.first_entry().filter(|query| query.key().0 <= until)?.remove_entry();
        self.release(id);
        Some((ticket, self[id].wire_name.clone()))
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.queries.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    fn add(&mut self, wire_name: &str, router: &mut Router) -> TopicId {
        if self.slots.len() >= MAX_TOPICS {
            let unused = self.slots.iter().filter(|(_, topic)| topic.users == 0);
            for id in unused.map(|(slot, _)| TopicId(slot)).collect::<Vec<_>>() {
                self.forget(id, router);
            }
        }
        let bare = self.namespace.strip_from(wire_name);
        // A name such as `ns%ns%T` has no shorter form that leads back to it, and one outside the namespace has none.
        let name = [&*bare, wire_name].into_iter().find(|name| self.namespace.add_to(name) == wire_name);
        let topic = Topic { name: name.unwrap_or(wire_name).into(), wire_name: wire_name.into(), ..Topic::default() };
        let id = TopicId(self.slots.vacant_key());
        self.by_wire_name.insert(topic.wire_name.clone(), id);
        if name.is_some() {
            self.by_name.insert(topic.name.clone(), id);
        }
        self.slots.insert(topic);
        id
    }

    fn forget(&mut self, id: TopicId, router: &mut Router) {
        let topic = self.slots.remove(id.0);
        self.by_wire_name.remove(&topic.wire_name);
        if self.by_name.get(&topic.name) == Some(&id) {
            self.by_name.remove(&topic.name);
        }
        router.forget(&topic.wire_name);
    }
}

impl Index<TopicId> for Topics {
    type Output = Topic;

    fn index(&self, id: TopicId) -> &Topic {
        &self.slots[id.0]
    }
}

impl IndexMut<TopicId> for Topics {
    fn index_mut(&mut self, id: TopicId) -> &mut Topic {
        &mut self.slots[id.0]
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use core::time::Duration;

    use super::*;
    use crate::route::{Rewrites, RouterConfig};

    fn router() -> Router {
        let config = RouterConfig {
            name_servers: "namesrv:1".into(),
            rewrites: Rewrites::default(),
            template: None,
            interval: Duration::MAX,
            master_check_interval: Duration::MAX,
            timeout: Duration::MAX,
        };
        Router::new(config, 0).unwrap()
    }

    #[test]
    fn a_topic_is_one_entry_by_either_name_and_differs_from_its_namesake_outside_the_namespace() {
        let mut topics = Topics::new(Namespace::new("ns"));
        let inside = topics.acquire("T", &mut router());
        assert_eq!(topics.acquire_by_wire_name("ns%T", &mut router()), inside);
        assert_ne!(topics.acquire_by_wire_name("T", &mut router()), inside);
        assert_eq!(topics.acquire("T", &mut router()), inside);
    }

    #[test]
    fn at_the_limit_only_topics_without_a_user_are_forgotten() {
        let mut router = router();
        let mut topics = Topics::default();
        let queried = topics.acquire("queried", &mut router);
        topics.add_query(queried, Ticket(7), Instant::START);
        for number in 0..MAX_TOPICS {
            let id = topics.acquire(&format!("T{number}"), &mut router);
            topics.release(id);
        }
        assert_eq!([topics.find("queried"), topics.find("T0")], [Some(queried), None]);

        assert_eq!(topics.take_queries(queried), [Ticket(7)]);
        topics.forget_if_unknown(queried, &mut router);
        assert_eq!(topics.find("queried"), None);
    }
}
