//! Changing the subscriptions of a running consumer.

use super::Consumer;
use super::config::{Sharing, SubscriptionConfig};
use super::report::ConsumerError;
use crate::Now;

impl Consumer {
    /// Reads the messages of `topic` that have one of `tags`, written as `paid || refunded` or as `*`.
    ///
    /// If the topic is read already, the new filter holds for what is pulled from now on.
    pub fn subscribe_tags(&mut self, now: Now, topic: &str, tags: &str) -> Result<(), ConsumerError> {
        self.subscribe(now, &SubscriptionConfig::tags(topic.into(), tags.into()))
    }

    /// Like [`subscribe_tags`](Self::subscribe_tags), with an SQL92 condition. A broker that cannot apply it is
    /// reported as an [`Event::Problem`](super::Event::Problem).
    pub fn subscribe_sql(&mut self, now: Now, topic: &str, condition: &str) -> Result<(), ConsumerError> {
        self.subscribe(now, &SubscriptionConfig::sql(topic.into(), condition.into()))
    }

    /// Gives up the queues of `topic`, as a rebalance does. Its messages that wait for a retry still come.
    pub fn unsubscribe(&mut self, now: Now, topic: &str) -> Result<(), ConsumerError> {
        self.check_open()?;
        let left = self.topics.unsubscribe(&self.context.config.client.namespace.add_to(topic));
        let left = left.ok_or_else(|| ConsumerError::NotSubscribed(topic.into()))?;
        self.rebalances.remove(left.id());
        self.assignments.leave(now.monotonic, &mut self.context, left);
        self.announce_subscriptions(now);
        Ok(())
    }

    /// Stops looking up the topics whose last queue has been given up since the application left them.
    pub(super) fn forget_left_topics(&mut self) {
        while let Some(name) = self.topics.remove_unused(|topic| self.assignments.has_queue_of(topic)) {
            if !self.tracing.as_ref().is_some_and(|tracing| tracing.uses(&name)) {
                self.client.router.forget(&name);
            }
        }
    }

    fn subscribe(&mut self, now: Now, subscription: &SubscriptionConfig) -> Result<(), ConsumerError> {
        self.check_open()?;
        let config = &self.context.config;
        subscription.check(&config.client.namespace)?;
        let id = self.topics.subscribe(now, &config.client.namespace, subscription)?;
        if config.sharing == Sharing::Clustering {
            self.rebalances.add(id);
        }
        let topic = &self.topics[id];
        self.assignments.set_filter(now.monotonic, &mut self.context, &topic.subscribed);
        if topic.route().is_some() {
            self.divide(now, id);
        }
        self.announce_subscriptions(now);
        Ok(())
    }

    fn announce_subscriptions(&mut self, now: Now) {
        self.update_heartbeat_addresses(now);
        self.heartbeats.send_all(now.monotonic);
        self.schedule_periodic_work(now);
        self.advance(now);
    }
}
