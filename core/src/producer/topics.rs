//! The topics in use, and what follows when a route arrives.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};
use core::time::Duration;

use slab::Slab;

use super::error::Cause;
use super::pending::Wait;
use super::{Event, Producer, Ticket};
use crate::message::{Queue, name};
use crate::route::{RouteError, RouteErrorKind, RouteUpdate};
use crate::send::WritableQueues;
use crate::{HashMap, Instant, Now};

/// At this many topics, those with nothing in flight are forgotten.
const MAX_TOPICS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    /// Those of its brokers.
    pub(super) clusters: BTreeSet<Arc<str>>,
    listing: Option<Arc<[Queue]>>,
    /// Its sends and queue queries, and one more if it is declared.
    users: usize,
}

#[derive(Debug, Default)]
pub(super) struct Topics {
    slots: Slab<Topic>,
    by_wire_name: HashMap<Arc<str>, TopicId>,
    /// Only those inside the namespace.
    by_name: HashMap<Arc<str>, TopicId>,
    /// Who waits for a list of queues, by deadline.
    queue_queries: BTreeMap<(Instant, Ticket), TopicId>,
}

impl Producer {
    /// Asks for the queues of `topic` that take sends, which [`Event::Queues`] gives within `timeout`. For a topic
    /// that does not exist yet, they are those that the first send would create.
    pub fn list_queues(&mut self, now: Now, topic: &str, timeout: Duration) -> Ticket {
        let ticket = self.ticket();
        let is_valid = name::check_topic(&self.config.client.namespace.add_to(topic)).is_ok();
        if !is_valid || !self.is_open() {
            let kind = if is_valid { RouteErrorKind::Closed } else { RouteErrorKind::InvalidTopic };
            let result = Err(RouteError::new(kind, topic.into(), Vec::new()));
            self.events.push_back(Event::Queues { ticket, result });
            return ticket;
        }
        let id = self.use_topic(topic);
        let deadline = now.monotonic + timeout;
        self.topics.queue_queries.insert((deadline, ticket), id);
        if self.topics[id].queues.is_empty() {
            self.client.router.look_up(now.monotonic, &self.topics[id].wire_name, deadline);
            self.advance(now);
        } else {
            self.answer_queue_queries(id, None);
        }
        ticket
    }

    /// Keeps a topic's route, and its brokers' heartbeats, for good.
    pub(super) fn declare_topic(&mut self, now: Now, topic: &str) {
        let id = self.use_topic(topic);
        self.client.router.look_up(now.monotonic, &self.topics[id].wire_name, now.monotonic + Duration::MAX);
    }

    /// The topic's entry, which stays until [`Topics::release`].
    pub(super) fn use_topic(&mut self, topic: &str) -> TopicId {
        let Some(&id) = self.topics.by_name.get(topic) else {
            return self.use_wire_topic(&self.config.client.namespace.add_to(topic));
        };
        self.topics[id].users += 1;
        id
    }

    /// The same for a topic as brokers name it, which may lie outside the namespace.
    pub(super) fn use_wire_topic(&mut self, wire_name: &str) -> TopicId {
        let id = self.topics.by_wire_name.get(wire_name).copied().unwrap_or_else(|| self.add_topic(wire_name));
        self.topics[id].users += 1;
        id
    }

    pub(super) fn handle_route_update(&mut self, now: Now, update: RouteUpdate) {
        let Some(&id) = self.topics.by_wire_name.get(&update.topic) else { return };
        if let (Ok(route), true) = (&update.result, update.changed) {
            let topic = &mut self.topics[id];
            topic.queues = WritableQueues::from_route(route, self.config.vip_channel, self.random.u32(..));
            topic.masters = route.brokers.iter().filter_map(|broker| broker.master()).map(Arc::from).collect();
            topic.clusters = route.brokers.iter().map(|broker| Arc::from(&*broker.cluster)).collect();
            topic.listing = None;
            self.stats.route_changes += 1;
            self.events.push_back(Event::RouteChanged { topic: topic.name.clone(), queue_count: topic.queues.len() });
            for master in topic.masters.clone() {
                self.register(now, &master);
            }
        }

        let error = update.result.err().or_else(|| {
            let asked = alloc::vec![(update.name_server, "lists no queue that is writable and has a master".into())];
            self.topics[id].queues.is_empty().then(|| RouteError::new(RouteErrorKind::NotWritable, update.topic, asked))
        });
        self.answer_queue_queries(id, error.as_ref());
        self.handle_reply_route(now, id);
        for send in self.sends.wake_all(&Wait::Route(id), None) {
            match &error {
                Some(error) => self.abandon(now, send, Cause::NoRoute(error.clone())),
                None => self.dispatch(now, send),
            }
        }
        if let Some(error) = error {
            self.events.push_back(Event::RouteFailed(error));
            // A misspelt topic is not asked for ever after.
            if self.topics[id].users == 0 && self.topics[id].masters.is_empty() {
                self.forget_topic(id);
            }
        }
    }

    /// Fails the listings that are due by `until`.
    pub(super) fn fail_queue_queries(&mut self, until: Instant) {
        while let Some(query) = self.topics.queue_queries.first_entry().filter(|query| query.key().0 <= until) {
            let ((_, ticket), id) = query.remove_entry();
            let topic = &self.topics[id].wire_name;
            let closed = || RouteError::new(RouteErrorKind::Closed, topic.clone(), Vec::new());
            let result = Err(if self.is_stopped() { closed() } else { self.client.router.unanswered(topic) });
            self.topics.release(id);
            self.events.push_back(Event::Queues { ticket, result });
        }
    }

    fn answer_queue_queries(&mut self, id: TopicId, error: Option<&RouteError>) {
        let topic = &mut self.topics.slots[id.0];
        self.topics.queue_queries.retain(|&(_, ticket), wanted| {
            if *wanted == id {
                let queue = |(broker, id): (&Arc<str>, u32)| Queue::new(topic.name.clone(), broker.clone(), id);
                let result = match error {
                    Some(error) => Err(error.clone()),
                    None => Ok(topic.listing.get_or_insert_with(|| topic.queues.iter().map(queue).collect()).clone()),
                };
                topic.users -= 1;
                self.events.push_back(Event::Queues { ticket, result });
            }
            *wanted != id
        });
    }

    fn add_topic(&mut self, wire_name: &str) -> TopicId {
        if self.topics.slots.len() >= MAX_TOPICS {
            self.topics.unused().into_iter().for_each(|id| self.forget_topic(id));
        }
        let namespace = &self.config.client.namespace;
        let bare = namespace.strip_from(wire_name);
        // A name such as `ns%ns%T` has no shorter form that leads back to it, and one outside the namespace has none.
        let name = [&*bare, wire_name].into_iter().find(|name| namespace.add_to(name) == wire_name);
        let topic = Topic { name: name.unwrap_or(wire_name).into(), wire_name: wire_name.into(), ..Topic::default() };
        let id = TopicId(self.topics.slots.vacant_key());
        self.topics.by_wire_name.insert(topic.wire_name.clone(), id);
        self.topics.by_name.extend(name.map(|_| (topic.name.clone(), id)));
        self.topics.slots.insert(topic);
        id
    }

    fn forget_topic(&mut self, id: TopicId) {
        let topic = self.topics.slots.remove(id.0);
        self.topics.by_wire_name.remove(&topic.wire_name);
        if self.topics.by_name.get(&topic.name) == Some(&id) {
            self.topics.by_name.remove(&topic.name);
        }
        self.client.router.forget(&topic.wire_name);
    }
}

impl Topics {
    pub(super) fn release(&mut self, id: TopicId) {
        self[id].users -= 1;
    }

    /// The address of every master in any route.
    pub(super) fn masters(&self) -> BTreeSet<Arc<str>> {
        self.slots.iter().flat_map(|(_, topic)| topic.masters.iter().cloned()).collect()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.queue_queries.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    fn unused(&self) -> Vec<TopicId> {
        self.slots.iter().filter(|(_, topic)| topic.users == 0).map(|(slot, _)| TopicId(slot)).collect()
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
