//! Keeps the routes of the topics that a client uses.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::master_checks::MasterChecks;
use super::name_servers::parse_list;
use super::{ConfigError, MasterChange, ReplicaSets, Rewrites, RouteError, RouteErrorKind};
use crate::remoting::{Failure, Request};
use crate::time::Instant;
use crate::wire::commands::{BrokerData, RouteRequest, TopicRoute};
use crate::wire::{Frame, RequestCode, ResponseCode, json};

/// The least time between two lookups of a topic that failures ask for.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Looks routes up, one lookup per topic at a time, and asks for each again at intervals.
///
/// For each broker that has replicas, it checks the route of one topic more often. What that shows of the broker goes
/// into the routes of all its topics, so the cost of following masters does not grow with the number of topics.
///
/// It sends nothing itself. Its owner sends what [`poll_query`](Self::poll_query) gives, reports how each query ended,
/// and takes the outcome of each lookup from [`poll_update`](Self::poll_update).
#[derive(Debug)]
pub(crate) struct Router {
    config: RouterConfig,
    random: fastrand::Rng,
    /// The first is asked first. One that fails goes to the back.
    name_servers: Vec<Arc<str>>,
    topics: BTreeMap<Arc<str>, Watched>,
    next_poll: Option<Instant>,
    replica_sets: ReplicaSets,
    master_checks: MasterChecks,
    lookups_begun: u64,
    queries: VecDeque<Query>,
    updates: VecDeque<RouteUpdate>,
}

#[derive(Debug)]
pub(crate) struct RouterConfig {
    /// The first list, as `host:port;host:port`.
    pub(crate) name_servers: String,
    pub(crate) rewrites: Rewrites,
    pub(crate) template: Option<Template>,
    /// How often each route is looked up again.
    pub(crate) interval: Duration,
    /// How often the master of each broker that has replicas is checked.
    pub(crate) master_check_interval: Duration,
    /// How long one request may take.
    pub(crate) timeout: Duration,
}

/// The topic whose route is used for one that does not exist yet, and that brokers will create on the first send.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub(crate) topic: Arc<str>,
    pub(crate) queue_count: i32,
}

/// A request for a name server.
#[derive(Debug)]
pub(crate) struct Query {
    pub(crate) lookup: LookupId,
    pub(crate) address: Arc<str>,
    pub(crate) request: Request,
    pub(crate) deadline: Instant,
}

#[derive(Clone, Debug)]
pub(crate) struct LookupId {
    topic: Arc<str>,
    number: u64,
}

/// How a lookup ended. After an error, the route that was known stays.
#[derive(Debug)]
pub(crate) struct RouteUpdate {
    pub(crate) topic: Arc<str>,
    /// Sorted by broker name, with addresses rewritten.
    pub(crate) result: Result<Arc<TopicRoute>, RouteError>,
    /// Whether the route differs from the one before, or one of its brokers has lost its
    /// [unlisted master](ReplicaSets::unlisted_master).
    pub(crate) changed: bool,
    /// The last one that was asked.
    pub(crate) name_server: Arc<str>,
}

/// A topic whose route is kept up to date.
#[derive(Debug, Default)]
struct Watched {
    route: Option<Arc<TopicRoute>>,
    /// Once a topic has had a route of its own, the template's is never used again.
    has_existed: bool,
    /// How many requests for its route have failed since the last that did not.
    failures: u32,
    next_refresh: Instant,
    lookup: Option<Lookup>,
}

#[derive(Debug)]
struct Lookup {
    number: u64,
    /// The name servers share the time until then.
    budget: Instant,
    asking: Arc<str>,
    for_template: bool,
    /// Whether it only checks a master. Nobody waits for it then, so it gives an update only for a change.
    is_check: bool,
    outcomes: Vec<(Arc<str>, String)>,
}

impl Router {
    pub(crate) fn new(config: RouterConfig, seed: u64) -> Result<Self, ConfigError> {
        let list = config.name_servers.clone();
        let mut router = Self {
            replica_sets: ReplicaSets::default(),
            master_checks: MasterChecks::new(config.master_check_interval),
            config,
            random: fastrand::Rng::with_seed(seed),
            name_servers: Vec::new(),
            topics: BTreeMap::new(),
            next_poll: None,
            lookups_begun: 0,
            queries: VecDeque::new(),
            updates: VecDeque::new(),
        };
        router.set_name_servers(&list)?;
        Ok(router)
    }

    pub(crate) fn name_servers(&self) -> &[Arc<str>] {
        &self.name_servers
    }

    pub(crate) fn replica_sets(&self) -> &ReplicaSets {
        &self.replica_sets
    }

    /// Replaces the list. The name server in use stays in use if it is on the new one.
    pub(crate) fn set_name_servers(&mut self, list: &str) -> Result<(), ConfigError> {
        let mut name_servers = parse_list(list)?;
        // Spreads clients over the name servers.
        self.random.shuffle(&mut name_servers);
        name_servers.sort_by_key(|address| self.name_servers.first() != Some(address));
        self.name_servers = name_servers;
        Ok(())
    }

    /// Looks `topic` up unless that is under way, and watches it from now on. An update follows in either case.
    ///
    /// The name servers share the time until `needed_by`, so that a silent one leaves time for the next.
    pub(crate) fn look_up(&mut self, now: Instant, topic: &Arc<str>, needed_by: Instant) {
        let watched = self.topics.entry(topic.clone()).or_default();
        if let Some(lookup) = &mut watched.lookup {
            lookup.is_check = false;
            return;
        }
        watched.next_refresh = now + MIN_REFRESH_INTERVAL;
        self.next_poll.get_or_insert(now + self.config.interval);
        let lookup = self.new_lookup(now, needed_by);
        self.ask(now, topic, lookup);
    }

    /// Looks a watched topic up because a request failed, unless that was done a moment ago. If one of its
    /// brokers has replicas, masters are checked more often for a while.
    pub(crate) fn refresh(&mut self, now: Instant, topic: &Arc<str>) {
        let Some(watched) = self.topics.get(topic) else { return };
        if watched.brokers().any(|broker| self.replica_sets.has_replicas(&broker.name)) {
            self.master_checks.handle_failure(now);
        }
        if watched.next_refresh <= now {
            self.look_up(now, topic, Instant::NEVER);
        }
    }

    /// Stops watching `topic`, and drops any lookup of it.
    pub(crate) fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    /// The error for a caller who cannot wait any longer for the lookup of `topic`.
    pub(crate) fn unanswered(&self, topic: &Arc<str>) -> RouteError {
        let lookup = self.topics.get(topic).and_then(|watched| watched.lookup.as_ref());
        let asked = lookup.into_iter().flat_map(|lookup| {
            lookup.outcomes.iter().cloned().chain([(lookup.asking.clone(), "did not answer in time".into())])
        });
        RouteError::new(RouteErrorKind::Unreachable, topic.clone(), asked.collect())
    }

    /// Takes the response to a query, or the reason why there is none.
    pub(crate) fn handle_answer(&mut self, now: Instant, id: &LookupId, answer: Result<Frame, Failure>) {
        let Some(watched) = self.topics.get_mut(&id.topic) else { return };
        let Some(mut lookup) = watched.lookup.take_if(|lookup| lookup.number == id.number) else { return };
        let (kind, mut outcome) = match read_route(answer) {
            Ok(route) => return self.accept(now, &id.topic, lookup, route),
            Err(failure) => failure,
        };
        if let Some(template) = self.config.template.as_ref().filter(|_| lookup.for_template) {
            outcome = format!("{outcome} for the template {:?}", template.topic);
        }
        lookup.outcomes.push((lookup.asking.clone(), outcome));

        watched.failures = watched.failures.saturating_add(1);
        let may_be_created =
            kind == RouteErrorKind::UnknownTopic && self.config.template.is_some() && !watched.has_existed;
        if kind == RouteErrorKind::Unreachable {
            self.name_servers.sort_by_key(|address| *address == lookup.asking);
            let next = self.untried(&lookup).next().cloned();
            if let Some(asking) = next {
                return self.ask(now, &id.topic, Lookup { asking, ..lookup });
            }
        } else if may_be_created && !lookup.for_template {
            return self.ask(now, &id.topic, Lookup { for_template: true, ..lookup });
        }
        if lookup.is_check {
            return;
        }
        let result = Err(RouteError::new(kind, id.topic.clone(), lookup.outcomes));
        self.updates.push_back(RouteUpdate {
            topic: id.topic.clone(),
            result,
            changed: false,
            name_server: lookup.asking,
        });
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.next_poll.take_if(|due| *due <= now).is_some() && !self.topics.is_empty() {
            self.next_poll = Some(now + self.config.interval);
            for topic in self.topics.keys().cloned().collect::<Vec<_>>() {
                self.look_up(now, &topic, Instant::NEVER);
            }
            let routed: BTreeSet<_> = self.topics.values().flat_map(Watched::brokers).map(|it| &*it.name).collect();
            self.replica_sets.retain(|broker| routed.contains(broker));
        }
        if self.master_checks.begin_if_due(now) {
            self.check_masters(now);
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.next_poll.into_iter().chain(self.master_checks.poll_timeout()).min()
    }

    pub(crate) fn poll_query(&mut self) -> Option<Query> {
        self.queries.pop_front()
    }

    pub(crate) fn poll_update(&mut self) -> Option<RouteUpdate> {
        self.updates.pop_front()
    }

    /// Take the updates first, so that every route has the new master when requests to the old one are repeated.
    pub(crate) fn poll_master_change(&mut self) -> Option<MasterChange> {
        self.replica_sets.poll_change().inspect(|_| self.master_checks.handle_new_master())
    }

    /// Looks up one topic of each broker that has replicas. A topic whose lookups fail may have been deleted, so it is
    /// the last choice.
    fn check_masters(&mut self, now: Instant) {
        let topic_of = |broker: &str| {
            let topics = self.topics.iter().filter(|(_, watched)| watched.brokers().any(|it| it.name == broker));
            topics
                .clone()
                .find(|(_, watched)| watched.failures == 0)
                .or_else(|| topics.min_by_key(|(_, watched)| watched.failures))
        };
        let topics: BTreeSet<_> =
            self.replica_sets.replicated().filter_map(topic_of).map(|(topic, _)| topic.clone()).collect();
        if topics.is_empty() {
            self.master_checks.stop();
        }
        for topic in topics {
            if self.topics[&topic].lookup.is_none() {
                let lookup = Lookup { is_check: true, ..self.new_lookup(now, Instant::NEVER) };
                self.ask(now, &topic, lookup);
            }
        }
    }

    fn new_lookup(&mut self, now: Instant, needed_by: Instant) -> Lookup {
        self.lookups_begun += 1;
        Lookup {
            number: self.lookups_begun,
            budget: needed_by.min(now + self.config.timeout),
            asking: self.name_servers[0].clone(),
            for_template: false,
            is_check: false,
            outcomes: Vec::new(),
        }
    }

    fn ask(&mut self, now: Instant, topic: &Arc<str>, lookup: Lookup) {
        let others = self.untried(&lookup).count() as u32;
        let share = lookup.budget.duration_since(now) / (others + 1);
        // The last one may outlast whoever asked: its answer will serve the next caller.
        let timeout = if others == 0 || share.is_zero() { self.config.timeout } else { share };
        let asked =
            self.config.template.as_ref().filter(|_| lookup.for_template).map_or(topic, |template| &template.topic);
        let fields = RouteRequest { topic: asked, standard_json: Some(true) };
        self.queries.push_back(Query {
            lookup: LookupId { topic: topic.clone(), number: lookup.number },
            address: lookup.asking.clone(),
            request: Request::new(RequestCode::GET_ROUTEINFO_BY_TOPIC, &fields),
            deadline: now + timeout,
        });
        self.topics.entry(topic.clone()).or_default().lookup = Some(lookup);
    }

    fn untried(&self, lookup: &Lookup) -> impl Iterator<Item = &Arc<str>> {
        let was_asked = |address| {
            lookup.outcomes.iter().map(|(asked, _)| asked).chain([&lookup.asking]).any(|asked| asked == address)
        };
        self.name_servers.iter().filter(move |&address| !was_asked(address))
    }

    fn accept(&mut self, now: Instant, topic: &Arc<str>, lookup: Lookup, mut route: TopicRoute) {
        route.brokers.sort_by(|a, b| a.name.cmp(&b.name));
        route.queues.sort_by(|a, b| a.broker.cmp(&b.broker));
        for address in route.brokers.iter_mut().flat_map(|broker| broker.addresses.0.values_mut()) {
            *address = self.config.rewrites.apply(address).into();
        }
        if let Some(template) = self.config.template.as_ref().filter(|_| lookup.for_template) {
            for queues in &mut route.queues {
                queues.read_count = queues.read_count.min(template.queue_count);
                queues.write_count = queues.read_count;
            }
        }
        let route = Arc::new(route);
        let changed_brokers: Vec<_> = route.brokers.iter().filter(|it| self.replica_sets.update(now, it)).collect();
        if route.brokers.iter().any(|broker| self.replica_sets.has_replicas(&broker.name)) {
            self.master_checks.start(now);
        }
        // This may be the first sign of replicas, in which case the failure that asked for the route was not noted.
        if changed_brokers.iter().any(|broker| self.replica_sets.unlisted_master(&broker.name).is_some()) {
            self.master_checks.handle_failure(now);
        }

        let watched = self.topics.entry(topic.clone()).or_default();
        watched.has_existed |= !lookup.for_template;
        watched.failures = 0;
        let changed = watched.route.replace(route.clone()).as_ref() != Some(&route) || !changed_brokers.is_empty();
        if changed || !lookup.is_check {
            let name_server = lookup.asking.clone();
            self.updates.push_back(RouteUpdate {
                topic: topic.clone(),
                result: Ok(route.clone()),
                changed,
                name_server,
            });
        }
        if !changed_brokers.is_empty() {
            self.update_other_topics(topic, &changed_brokers, &lookup.asking);
        }
    }

    /// Puts what the route of `source` says of `brokers` into the other routes that have them.
    fn update_other_topics(&mut self, source: &str, brokers: &[&BrokerData], name_server: &Arc<str>) {
        for (topic, watched) in self.topics.iter_mut().filter(|(topic, _)| ***topic != *source) {
            if let Some(route) = watched.replace_brokers(brokers) {
                let name_server = name_server.clone();
                self.updates.push_back(RouteUpdate {
                    topic: topic.clone(),
                    result: Ok(route),
                    changed: true,
                    name_server,
                });
            }
        }
    }
}

impl Watched {
    fn brokers(&self) -> impl Iterator<Item = &BrokerData> {
        self.route.iter().flat_map(|route| &route.brokers)
    }

    /// Returns the new route, if it has one of `brokers`.
    fn replace_brokers(&mut self, brokers: &[&BrokerData]) -> Option<Arc<TopicRoute>> {
        let route = self.route.as_mut()?;
        let mut has_any = false;
        for &broker in brokers {
            if let Some(index) = route.brokers.iter().position(|known| known.name == broker.name) {
                Arc::make_mut(route).brokers[index].clone_from(broker);
                has_any = true;
            }
        }
        has_any.then(|| route.clone())
    }
}

fn read_route(answer: Result<Frame, Failure>) -> Result<TopicRoute, (RouteErrorKind, String)> {
    let response = answer.map_err(|reason| (RouteErrorKind::Unreachable, format!("failed: {reason}")))?;
    match response.response_code() {
        ResponseCode::SUCCESS => match json::from_slice::<TopicRoute>(&response.body) {
            Ok(route) if route.is_static() => Err((RouteErrorKind::StaticTopic, "lists it as a static topic".into())),
            Ok(route) => Ok(route),
            Err(error) => {
                Err((RouteErrorKind::Unreachable, format!("gave an unreadable route: {:?}", error.to_string())))
            }
        },
        code @ ResponseCode::TOPIC_NOT_EXIST => Err((RouteErrorKind::UnknownTopic, format!("answered {code}"))),
        code => Err((RouteErrorKind::Unreachable, format!("answered {code} {:?}", super::excerpt(&response.remark)))),
    }
}
