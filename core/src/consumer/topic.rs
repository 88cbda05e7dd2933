//! The subscribed topics and their routes.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::call::Purpose;
use super::config::Wanted;
use super::{Consumer, Event, Sharing};
use crate::filter::{Filter, FilterError};
use crate::message::{Queue, java_hash, name};
use crate::route::{RouteErrorKind, RouteUpdate};
use crate::wire::Permissions;
use crate::wire::commands::{Subscription, TopicRoute};
use crate::{Instant, Now};

/// The most queues of one topic that are read.
const MAX_QUEUES: usize = 16_384;
/// The wait before a missing route is looked up again. It doubles four times.
const LOOKUP_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Topic {
    /// As brokers name it.
    pub(super) name: Arc<str>,
    /// As the application names it.
    pub(super) shown: Arc<str>,
    /// Whether the consumer added it to get its retries.
    pub(super) is_retry: bool,
    pub(super) subscription: Subscription,
    pub(super) filter: Filter,
    pub(super) route: Option<Arc<TopicRoute>>,
    /// Those that can be read, sorted.
    pub(super) queues: Vec<Queue>,
    /// What the first lookup found. `None` until a name server has answered.
    pub(super) first_queues: Option<Vec<Queue>>,
    /// `None` until it has been worked out.
    pub(super) share: Option<BTreeSet<Queue>>,
    pub(super) rebalance_at: Option<Instant>,
    /// Whether a request for the members is in flight.
    pub(super) is_asking: bool,
    look_up_at: Option<Instant>,
    failed_lookups: u32,
}

impl Topic {
    pub(super) fn new(now: Now, namespace: &str, wanted: &Wanted, is_retry: bool) -> Result<Self, FilterError> {
        // Apache refuses a pull whose expression is empty, and reads ` * ` as a tag.
        let expression = Some(wanted.expression.trim_ascii()).filter(|text| !text.is_empty()).unwrap_or("*");
        let filter = Filter::parse(wanted.expression_type, expression)?;
        let name = name::with_namespace(namespace, &wanted.topic);
        Ok(Self {
            subscription: Subscription {
                topic: name.clone().into(),
                expression: expression.into(),
                expression_type: Some(wanted.expression_type.into()),
                tags: filter.tag_names().map(String::from).collect(),
                tag_hashes: filter.tag_names().map(java_hash).collect(),
                version: now.unix_ms,
            },
            shown: name::without_namespace(namespace, &name).into(),
            name: name.into(),
            is_retry,
            filter,
            route: None,
            queues: Vec::new(),
            first_queues: None,
            share: None,
            rebalance_at: None,
            is_asking: false,
            // The first heartbeat creates the retry topic.
            look_up_at: (!is_retry).then_some(now.monotonic),
            failed_lookups: 0,
        })
    }

    /// Of each broker, the master's first.
    pub(super) fn addresses(&self) -> impl Iterator<Item = &str> {
        let brokers = self.route.iter().flat_map(|route| &route.brokers);
        brokers.flat_map(|broker| broker.addresses.values()).map(String::as_str)
    }

    /// Whether `queue` turned up after the consumer had started.
    pub(super) fn is_late(&self, queue: &Queue) -> bool {
        self.first_queues.as_ref().is_some_and(|first| first.binary_search(queue).is_err())
    }

    fn set_route(&mut self, route: Arc<TopicRoute>) {
        let readable = route.queues.iter().filter(|queues| queues.permissions.contains(Permissions::READ));
        let queues = readable.flat_map(|queues| {
            let (topic, broker) = (&self.name, Arc::<str>::from(&*queues.broker));
            (0..queues.read_count).map(move |id| Queue::new(topic.clone(), broker.clone(), id.cast_unsigned()))
        });
        self.queues = queues.take(MAX_QUEUES).collect();
        self.queues.sort_unstable();
        self.queues.dedup();
        self.route = Some(route);
    }
}

impl Consumer {
    /// Starts the lookups that are due before the router's own next round, and returns when the next is.
    pub(super) fn look_up_routes(&mut self, now: Now) -> Option<Instant> {
        for topic in &mut self.topics {
            if topic.look_up_at.take_if(|due| *due <= now.monotonic).is_some() {
                self.router.look_up(now.monotonic, &topic.name, now.monotonic + Duration::MAX);
            }
        }
        self.topics.iter().filter_map(|topic| topic.look_up_at).min()
    }

    /// The broker at `address` has a retry queue for the group by now. Looks for it, unless it is known.
    pub(super) fn expect_retry_queue(&mut self, now: Now, address: &str) {
        let is_unknown = |topic: &&mut Topic| topic.is_retry && topic.addresses().all(|known| known != address);
        if let Some(topic) = self.topics.iter_mut().find(is_unknown) {
            topic.look_up_at.get_or_insert(now.monotonic + LOOKUP_PAUSE);
            self.upkeep_now(now);
        }
    }

    /// Passes the router's queries to the endpoint and takes its updates. Returns whether there was any.
    pub(super) fn serve_router(&mut self, now: Now) -> bool {
        if let Some(query) = self.router.poll_query() {
            self.ask_by(now, &query.address, query.request, query.deadline, Purpose::Route(query.lookup));
        } else if let Some(update) = self.router.poll_update() {
            self.handle_trace_route(&update);
            self.handle_route(now, update);
        } else {
            return false;
        }
        true
    }

    fn handle_route(&mut self, now: Now, update: RouteUpdate) {
        let Some(index) = self.topics.iter().position(|topic| topic.name == update.topic) else { return };
        self.upkeep_now(now);
        let topic = &mut self.topics[index];
        match update.result {
            Ok(route) => {
                topic.failed_lookups = 0;
                if topic.route.as_ref() != Some(&route) {
                    topic.set_route(route);
                    self.handle_new_route(now, index);
                }
            }
            Err(error) => {
                let is_unknown = error.kind() == RouteErrorKind::UnknownTopic;
                if topic.route.is_none() {
                    topic.look_up_at = Some(now.monotonic + LOOKUP_PAUSE * (1 << topic.failed_lookups.min(4)));
                }
                if is_unknown {
                    topic.first_queues.get_or_insert_default();
                }
                let was_failing = topic.failed_lookups > 0;
                topic.failed_lookups = topic.failed_lookups.saturating_add(1);
                if topic.is_retry && is_unknown {
                    return;
                }
                if !is_unknown && topic.route.is_none() && !topic.is_retry {
                    self.end_start(Err(error.clone().into()));
                }
                self.report_failure(error.into(), was_failing);
            }
        }
    }

    fn handle_new_route(&mut self, now: Now, index: usize) {
        let topic = &mut self.topics[index];
        topic.first_queues.get_or_insert_with(|| topic.queues.clone());
        self.events
            .push_back(Event::RouteChanged { topic: topic.shown.clone(), queue_count: topic.queues.len() as u32 });
        match self.config.sharing {
            Sharing::Clustering => topic.rebalance_at = Some(now.monotonic),
            Sharing::Broadcasting => {
                let every_queue = topic.queues.iter().cloned().collect();
                self.set_share(now, index, every_queue);
            }
            Sharing::Manual => drop(topic.share.get_or_insert_default()),
        }
        self.check_filter(now, index);
        if self.closing.is_none() {
            self.update_brokers(now);
        }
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
