//! Keeps the routes of the topics that a client uses.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::name_servers::parse_list;
use super::{ConfigError, Rewrites, RouteError, RouteErrorKind};
use crate::remoting::{Failure, Request};
use crate::time::Instant;
use crate::wire::commands::{RouteRequest, TopicRoute};
use crate::wire::{Frame, RequestCode, ResponseCode, json};

/// The least time between two lookups of a topic that failures ask for.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// Looks routes up, one lookup per topic at a time, and asks for each again at intervals.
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
    outcomes: Vec<(Arc<str>, String)>,
}

impl Router {
    pub(crate) fn new(config: RouterConfig, seed: u64) -> Result<Self, ConfigError> {
        let list = config.name_servers.clone();
        let mut router = Self {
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
        if watched.lookup.is_some() {
            return;
        }
        self.lookups_begun += 1;
        watched.next_refresh = now + MIN_REFRESH_INTERVAL;
        self.next_poll.get_or_insert(now + self.config.interval);
        let lookup = Lookup {
            number: self.lookups_begun,
            budget: needed_by.min(now + self.config.timeout),
            asking: self.name_servers[0].clone(),
            for_template: false,
            outcomes: Vec::new(),
        };
        self.ask(now, topic, lookup);
    }

    /// Looks a watched topic up because a request failed, unless that was done a moment ago.
    pub(crate) fn refresh(&mut self, now: Instant, topic: &Arc<str>) {
        if self.topics.get(topic).is_some_and(|watched| watched.next_refresh <= now) {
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
            Ok(route) => return self.accept(&id.topic, lookup, route),
            Err(failure) => failure,
        };
        if let Some(template) = self.config.template.as_ref().filter(|_| lookup.for_template) {
            outcome = format!("{outcome} for the template {:?}", template.topic);
        }
        lookup.outcomes.push((lookup.asking.clone(), outcome));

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
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.next_poll
    }

    pub(crate) fn poll_query(&mut self) -> Option<Query> {
        self.queries.pop_front()
    }

    pub(crate) fn poll_update(&mut self) -> Option<RouteUpdate> {
        self.updates.pop_front()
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

    fn accept(&mut self, topic: &Arc<str>, lookup: Lookup, mut route: TopicRoute) {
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
        let watched = self.topics.entry(topic.clone()).or_default();
        watched.has_existed |= !lookup.for_template;
        let changed = watched.route.as_deref() != Some(&route);
        let result = Ok(watched.route.insert(route.into()).clone());
        self.updates.push_back(RouteUpdate { topic: topic.clone(), result, changed, name_server: lookup.asking });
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
