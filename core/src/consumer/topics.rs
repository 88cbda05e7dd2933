//! The subscribed topics and their routes.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::LazyCell;
use core::ops::Index;
use core::time::Duration;

use super::config::{ConsumerConfig, Sharing, SubscriptionConfig};
use super::report::Event;
use super::request::{Server, TopicId};
use crate::client::Namespace;
use crate::filter::{Filter, FilterError};
use crate::message::{Properties, Queue, Record, java_hash};
use crate::route::{RouteError, RouteErrorKind, RouteUpdate, shares};
use crate::wire::Permissions;
use crate::wire::commands::{Subscription, TopicRoute};
use crate::{Instant, Now};

/// The wait before a missing route is looked up again. It doubles four times.
const LOOKUP_PAUSE: Duration = Duration::from_millis(250);

/// The application's topics, and the group's retry topic if it has one.
#[derive(Debug)]
pub(super) struct Topics {
    by_id: BTreeMap<TopicId, Topic>,
    id_count: usize,
}

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) subscribed: Arc<Subscribed>,
    /// Whether the application has unsubscribed. The route is kept until the topic's queues have been given up.
    is_leaving: bool,
    route: Option<Arc<TopicRoute>>,
    /// Those that can be read, sorted.
    queues: Vec<Queue>,
    /// What the first lookup found. `None` until a name server has answered.
    first_queues: Option<Vec<Queue>>,
    look_up_at: Option<Instant>,
    failed_lookups: u32,
}

/// The facts of a subscription, which the readers of its queues share.
#[derive(Debug)]
pub(super) struct Subscribed {
    pub(super) id: TopicId,
    /// As brokers name it.
    pub(super) name: Arc<str>,
    /// As the application names it.
    pub(super) shown: Arc<str>,
    /// Whether the consumer added it to get its retries.
    pub(super) is_retry: bool,
    pub(super) subscription: Subscription,
    pub(super) filter: Filter,
}

/// What a lookup means for the rest of the consumer.
#[derive(Debug)]
pub(super) enum Lookup {
    Changed(TopicId),
    Failed { error: RouteError, is_repeat: bool, prevents_start: bool },
}

impl Topics {
    pub(super) fn new(now: Now, config: &ConsumerConfig) -> Result<Self, FilterError> {
        let namespace = &config.client.namespace;
        let mut topics = Self { by_id: BTreeMap::new(), id_count: 0 };
        for subscription in &config.subscriptions {
            topics.add(now, namespace, subscription, false)?;
        }
        let retries = SubscriptionConfig::tags(config.retry_topic(), "*".into());
        if config.sharing_of(&retries.topic) == Sharing::Clustering && topics.named(&retries.topic).is_none() {
            topics.add(now, namespace, &retries, true)?;
        }
        Ok(topics)
    }

    /// Adds a topic, or replaces its filter.
    pub(super) fn subscribe(
        &mut self,
        now: Now,
        namespace: &Namespace,
        config: &SubscriptionConfig,
    ) -> Result<TopicId, FilterError> {
        let Some(topic) = self.named(&namespace.add_to(&config.topic)) else {
            return self.add(now, namespace, config, false);
        };
        let Subscribed { id, is_retry, ref subscription, .. } = *topic.subscribed;
        // Brokers keep the old filter unless the new one has a higher version.
        let version = now.unix_ms.max(subscription.version + 1);
        topic.subscribed = Arc::new(Subscribed::new(id, version, namespace, config, is_retry)?);
        topic.is_leaving = false;
        topic.look_up_at.get_or_insert(now.monotonic);
        Ok(id)
    }

    /// Returns the topic, unless the application was not subscribed to it.
    pub(super) fn unsubscribe(&mut self, name: &str) -> Option<&Topic> {
        let topic = self.named(name).filter(|topic| !topic.is_leaving && !topic.subscribed.is_retry)?;
        topic.is_leaving = true;
        Some(topic)
    }

    /// Removes a topic that the application has left and that is not `in_use`, and returns its name.
    pub(super) fn remove_unused(&mut self, in_use: impl Fn(TopicId) -> bool) -> Option<Arc<str>> {
        let id = self.by_id.values().find(|topic| topic.is_leaving && !in_use(topic.id()))?.id();
        Some(self.by_id.remove(&id)?.subscribed.name.clone())
    }

    /// `None` if it has been removed while a request about it was under way.
    pub(super) fn get(&self, id: TopicId) -> Option<&Topic> {
        self.by_id.get(&id)
    }

    pub(super) fn is_subscribed(&self, id: TopicId) -> bool {
        self.get(id).is_some_and(|topic| !topic.is_leaving)
    }

    /// The subscribed topics.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.by_id.values().filter(|topic| !topic.is_leaving)
    }

    /// Every topic but the retry topic that the consumer added.
    pub(super) fn of_application(&self) -> impl Iterator<Item = &Topic> {
        self.iter().filter(|topic| !topic.subscribed.is_retry)
    }

    pub(super) fn subscriptions(&self) -> Vec<Subscription> {
        self.iter().map(|topic| topic.subscribed.subscription.clone()).collect()
    }

    /// The next topic to look up now, before the router's own next round.
    pub(super) fn poll_lookup(&mut self, now: Instant) -> Option<&Arc<str>> {
        let topic = self.by_id.values_mut().find(|topic| topic.look_up_at.is_some_and(|due| due <= now))?;
        topic.look_up_at = None;
        Some(&topic.subscribed.name)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.by_id.values().filter_map(|topic| topic.look_up_at).min()
    }

    /// Notes that the broker at `address` has a retry queue for the group by now. Returns whether that takes a lookup.
    pub(super) fn expect_retry_queue(&mut self, now: Instant, address: &str) -> bool {
        let lacks_it =
            |topic: &&mut Topic| topic.subscribed.is_retry && topic.addresses().all(|known| known != address);
        let Some(topic) = self.by_id.values_mut().find(lacks_it) else { return false };
        topic.look_up_at.get_or_insert(now + LOOKUP_PAUSE);
        true
    }

    /// The event for an `update` that is the first to fail for one of the application's topics, or the first after those.
    pub(super) fn reachability_change(&self, update: &RouteUpdate) -> Option<Event> {
        let topic = self.of_application().find(|topic| topic.subscribed.name == update.topic)?;
        let has_changed = update.result.is_ok() == (topic.failed_lookups > 0);
        has_changed.then(|| Event::TopicReachability(topic.subscribed.shown.clone(), update.result.clone().map(drop)))
    }

    pub(super) fn handle_route(&mut self, now: Instant, update: RouteUpdate) -> Option<Lookup> {
        let topic = self.named(&update.topic)?;
        let lookup = match update.result {
            Ok(route) => topic.set_route(route),
            Err(error) => topic.handle_failure(now, error),
        };
        lookup.filter(|_| !topic.is_leaving)
    }

    fn named(&mut self, name: &str) -> Option<&mut Topic> {
        self.by_id.values_mut().find(|topic| *topic.subscribed.name == *name)
    }

    fn add(
        &mut self,
        now: Now,
        namespace: &Namespace,
        config: &SubscriptionConfig,
        is_retry: bool,
    ) -> Result<TopicId, FilterError> {
        let id = TopicId(self.id_count);
        self.by_id
            .insert(id, Topic::new(now.monotonic, Subscribed::new(id, now.unix_ms, namespace, config, is_retry)?));
        self.id_count += 1;
        Ok(id)
    }
}

impl Index<TopicId> for Topics {
    type Output = Topic;

    fn index(&self, id: TopicId) -> &Topic {
        &self.by_id[&id]
    }
}

impl Subscribed {
    fn new(
        id: TopicId,
        version: i64,
        namespace: &Namespace,
        config: &SubscriptionConfig,
        is_retry: bool,
    ) -> Result<Self, FilterError> {
        // Apache refuses a pull whose expression is empty, and reads ` * ` as a tag.
        let expression = Some(config.expression.trim_ascii()).filter(|text| !text.is_empty()).unwrap_or("*");
        let expression_type = if config.is_sql { "SQL92" } else { "TAG" };
        let filter = Filter::parse(expression_type, expression)?;
        let name = namespace.add_to(&config.topic);
        let subscription = Subscription {
            topic: name.clone().into(),
            expression: expression.into(),
            expression_type: Some(expression_type.into()),
            tags: filter.tag_names().map(String::from).collect(),
            tag_hashes: filter.tag_names().map(java_hash).collect(),
            version,
        };
        let shown = namespace.strip_from(&name).into();
        Ok(Self { id, name: name.into(), shown, is_retry, subscription, filter })
    }

    /// Whether a record that a broker has let through has a wanted tag. Apache compares only the hashes of tags.
    pub(super) fn passes_tags(&self, record: &Record<'_>) -> bool {
        let text = LazyCell::new(|| record.properties.to_text());
        self.filter.is_sql() || self.filter.matches(|name| Properties::new(&**text).get(name))
    }
}

impl Topic {
    fn new(now: Instant, subscribed: Subscribed) -> Self {
        Self {
            // The retry topic does not exist until the first heartbeat.
            look_up_at: (!subscribed.is_retry).then_some(now),
            subscribed: Arc::new(subscribed),
            is_leaving: false,
            route: None,
            queues: Vec::new(),
            first_queues: None,
            failed_lookups: 0,
        }
    }

    pub(super) fn id(&self) -> TopicId {
        self.subscribed.id
    }

    pub(super) fn route(&self) -> Option<&TopicRoute> {
        self.route.as_deref()
    }

    /// The queues that can be read, sorted.
    pub(super) fn queues(&self) -> &[Queue] {
        &self.queues
    }

    /// The address of every server of every broker, each broker's master first.
    pub(super) fn addresses(&self) -> impl Iterator<Item = &str> {
        let brokers = self.route.iter().flat_map(|route| &route.brokers);
        brokers.flat_map(|broker| broker.addresses.values()).map(String::as_str)
    }

    pub(super) fn address_of(&self, broker: &str, server: Server) -> Option<&str> {
        server.address(self.route()?.brokers.iter().find(|known| known.name == broker)?)
    }

    /// Whether a name server has answered, and lists no broker for it.
    pub(super) fn is_missing(&self) -> bool {
        self.first_queues.is_some() && self.addresses().next().is_none()
    }

    /// Whether `queue` was added after the consumer had started.
    pub(super) fn is_late(&self, queue: &Queue) -> bool {
        self.first_queues.as_ref().is_some_and(|first| first.binary_search(queue).is_err())
    }

    fn set_route(&mut self, route: Arc<TopicRoute>) -> Option<Lookup> {
        self.failed_lookups = 0;
        if self.route.as_ref() == Some(&route) {
            return None;
        }
        self.queues = shares::readable_queues(&self.subscribed.name, &route);
        self.first_queues.get_or_insert_with(|| self.queues.clone());
        self.route = Some(route);
        Some(Lookup::Changed(self.id()))
    }

    fn handle_failure(&mut self, now: Instant, error: RouteError) -> Option<Lookup> {
        if self.route.is_none() {
            self.look_up_at = Some(now + LOOKUP_PAUSE * (1 << self.failed_lookups.min(4)));
        }
        let is_repeat = self.failed_lookups > 0;
        self.failed_lookups = self.failed_lookups.saturating_add(1);

        let is_retry = self.subscribed.is_retry;
        if error.kind() == RouteErrorKind::UnknownTopic {
            // The consumer waits for such a topic. For the retry topic that is normal, and not worth a report.
            self.first_queues.get_or_insert_default();
            return (!is_retry).then_some(Lookup::Failed { error, is_repeat, prevents_start: false });
        }
        Some(Lookup::Failed { error, is_repeat, prevents_start: self.route.is_none() && !is_retry })
    }
}

/// A master that takes sends.
#[derive(Clone, Debug)]
pub(super) struct WritableMaster {
    /// Every send names its broker, because behind Apache's proxy all brokers have one address.
    pub(super) name: String,
    pub(super) address: String,
    pub(super) queue_count: usize,
}

pub(super) fn writable_masters(route: &TopicRoute) -> impl Iterator<Item = WritableMaster> {
    let writable = route.queues.iter().filter(|queues| queues.permissions.contains(Permissions::WRITE));
    writable.filter_map(|queues| {
        let address = route.brokers.iter().find(|broker| broker.name == queues.broker)?.master()?;
        let queue_count = usize::try_from(queues.write_count).ok().filter(|&count| count > 0)?;
        Some(WritableMaster { name: queues.broker.clone(), address: address.into(), queue_count })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_topic_is_looked_up_ever_less_often_and_reported_as_a_repeat() {
        let mut now = Now::new(Duration::ZERO, Duration::ZERO);
        let mut topics = Topics::new(now, &ConsumerConfig::new("G").subscribe("T")).unwrap();
        for (round, pause_ms) in [250, 500, 1_000, 2_000, 4_000, 4_000].into_iter().enumerate() {
            let topic = topics.poll_lookup(now.monotonic).unwrap().clone();
            let result = Err(RouteError::new(RouteErrorKind::UnknownTopic, topic.clone(), Vec::new()));
            let update = RouteUpdate { topic, result, changed: false, name_server: "namesrv:1".into() };
            let lookup = topics.handle_route(now.monotonic, update);
            let Some(Lookup::Failed { is_repeat, prevents_start, .. }) = lookup else { panic!("{lookup:?}") };
            assert_eq!((is_repeat, prevents_start), (round > 0, false));
            now += Duration::from_millis(pause_ms);
            assert_eq!(topics.poll_timeout(), Some(now.monotonic));
        }
    }
}
