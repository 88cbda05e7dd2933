//! When a consumer counts as started, how its subscriptions change while it runs, and how it closes.

use super::Consumer;
use super::config::{Sharing, SubscriptionConfig};
use super::report::{ConsumerError, Event};
use super::request::{Answer, Destination, Purpose, TopicId};
use super::topics::Topic;
use crate::remoting::Request;
use crate::wire::commands::CheckSubscription;
use crate::wire::{RequestCode, json};
use crate::{Instant, Now};

/// A consumer goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// [`Event::Started`] has yet to be reported.
    Starting {
        unanswered_filter_checks: usize,
    },
    Running,
    /// The queues are being given up.
    Draining {
        deadline: Instant,
    },
    /// The brokers are being told that the consumer leaves, and the last trace records are being sent.
    Unregistering {
        deadline: Instant,
    },
    Closed,
}

impl Phase {
    pub(super) fn close_deadline(self) -> Option<Instant> {
        match self {
            Self::Draining { deadline } | Self::Unregistering { deadline } => Some(deadline),
            Self::Starting { .. } | Self::Running | Self::Closed => None,
        }
    }
}

impl Consumer {
    /// Hands out no more messages, waits for those that are out, commits, and leaves the group. [`Event::Closed`]
    /// follows within the drain timeout and four request timeouts.
    pub fn close(&mut self, now: Now) {
        if self.is_closing() {
            return;
        }
        let config = &self.context.config;
        let deadline = now.monotonic + config.drain_timeout + config.client.request_timeout.saturating_mul(4);
        self.phase = Phase::Draining { deadline };
        self.pushed.close();
        self.assignments.start_close(now.monotonic, &mut self.context);
        self.pops.start_close(now.monotonic, &mut self.context);
        self.schedule_periodic_work(now);
        self.advance(now);
    }

    /// Whether [`close`](Self::close) was called.
    pub fn is_closing(&self) -> bool {
        !matches!(self.phase, Phase::Starting { .. } | Phase::Running)
    }

    /// Moves on to the next phase if this one is done.
    pub(super) fn advance_phase(&mut self, now: Now) {
        match self.phase {
            Phase::Starting { unanswered_filter_checks: 0 } => {
                if let Some(result) = self.start_result() {
                    self.end_start(result);
                }
            }
            Phase::Starting { .. } | Phase::Running | Phase::Closed => {}
            Phase::Draining { deadline } | Phase::Unregistering { deadline } if deadline <= now.monotonic => {
                self.end_close();
            }
            Phase::Draining { deadline } => {
                if self.assignments.is_empty() && self.pops.is_empty() {
                    self.phase = Phase::Unregistering { deadline };
                    self.unregister(now);
                    self.advance_phase(now);
                }
            }
            Phase::Unregistering { .. } => {
                let are_traces_sent = self.tracing.as_mut().is_none_or(|tracing| tracing.flush(now, &mut self.context));
                if are_traces_sent && !self.client.is_unregistering() {
                    self.end_close();
                }
            }
        }
    }

    /// Asks a broker whether it can apply an SQL92 filter, so that the start fails and not every pull.
    pub(super) fn check_filter(&mut self, topic: TopicId) {
        let Phase::Starting { unanswered_filter_checks } = &mut self.phase else { return };
        let topic = &self.topics[topic];
        let Some(address) = topic.addresses().next().filter(|_| topic.subscribed.filter.is_sql()) else { return };
        *unanswered_filter_checks += 1;
        let body = CheckSubscription {
            client_id: self.context.client_id.clone(),
            group: self.context.group.clone(),
            subscription: topic.subscribed.subscription.clone(),
        };
        let request = Request::new(RequestCode::CHECK_CLIENT_CONFIG, &()).with_body(json::to_vec(&body));
        self.context.send(Destination::Address(address.into()), request, Purpose::CheckFilter);
    }

    pub(super) fn handle_filter_check(&mut self, answer: &Answer) {
        let Phase::Starting { unanswered_filter_checks } = &mut self.phase else { return };
        *unanswered_filter_checks -= 1;
        if let refusal @ Err(ConsumerError::Refused { .. }) = answer.check("filter by SQL92") {
            self.end_start(refusal);
        }
    }

    pub(super) fn end_start(&mut self, result: Result<(), ConsumerError>) {
        if let Phase::Starting { .. } = self.phase {
            self.phase = Phase::Running;
            self.context.report(Event::Started(result));
        }
    }

    /// `None` while it is too early to tell.
    fn start_result(&self) -> Option<Result<(), ConsumerError>> {
        if let Some(error) = self.topics.of_application().find_map(|topic| self.error_of_every_broker(topic)) {
            return Some(Err(error.clone()));
        }
        for topic in self.topics.of_application() {
            if let Err(error) = self.pops.start_result(topic.id())? {
                return Some(Err(error));
            }
        }
        let is_divided = |topic: &Topic| match self.context.config.sharing_of(&topic.subscribed.name) {
            _ if topic.is_missing() => true,
            Sharing::Pop => topic.route().is_some(),
            _ => self.assignments.has_share_of(topic.id()),
        };
        let has_answered = |address| self.client.is_registered(address) || self.heartbeats.error(address).is_some();
        let has_started = self.topics.of_application().all(is_divided)
            && self.heartbeats.addresses().all(has_answered)
            && self.assignments.have_started();
        has_started.then_some(Ok(()))
    }

    /// The last error, if the heartbeat to every broker of `topic` has failed.
    fn error_of_every_broker(&self, topic: &Topic) -> Option<&ConsumerError> {
        let mut last = None;
        for address in topic.addresses() {
            last = Some(self.heartbeats.error(address)?);
        }
        last
    }

    fn unregister(&mut self, now: Now) {
        // A heartbeat in flight may overtake this and join again, but only until the connection closes.
        self.heartbeats.stop();
        self.rebalances.stop();
        for request in self.client.unregister(now.monotonic, &self.role()) {
            self.send_for_client(request);
        }
    }

    fn end_close(&mut self) {
        let result = self.assignments.end_close(&mut self.context).and(self.pops.end_close());
        self.phase = Phase::Closed;
        self.client.endpoint.close_all();
        self.context.report(Event::Closed(result));
    }
}

/// Changing the subscriptions.
impl Consumer {
    /// Reads the messages of `topic` that have one of `tags`, written as `paid || refunded` or as `*`.
    ///
    /// If the topic is read already, the new filter holds for what is pulled from now on.
    pub fn subscribe_tags(&mut self, now: Now, topic: &str, tags: &str) -> Result<(), ConsumerError> {
        self.subscribe(now, &SubscriptionConfig::tags(topic.into(), tags.into()))
    }

    /// Like [`subscribe_tags`](Self::subscribe_tags), with an SQL92 condition. A broker that cannot apply it is
    /// reported as an [`Event::Problem`].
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
        self.pops.leave(now.monotonic, &mut self.context, left.id());
        self.announce_subscriptions(now);
        Ok(())
    }

    /// Stops looking up the topics whose last queue has been given up since the application left them.
    pub(super) fn forget_left_topics(&mut self) {
        while let Some(name) =
            self.topics.remove_unused(|topic| self.assignments.has_queue_of(topic) || self.pops.uses(topic))
        {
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
        let topic = &self.topics[id];
        if config.sharing_of(&topic.subscribed.name) == Sharing::Clustering {
            self.rebalances.add(id);
        }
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
