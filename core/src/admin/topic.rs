//! Listing, describing, creating and deleting topics.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::{cluster_info, masters, readable};
use super::operation::{Answer, Peer, Target, ask, ask_name_server};
use super::{AdminError, AdminErrorKind, Listed, Operation};
use crate::message::name::{self, REPLY_SUFFIX, TEMPLATE_TOPIC};
use crate::remoting::Request;
use crate::wire::commands::{
    DeleteRouteRequest, GroupList, QueueData, RouteRequest, Tagging, TopicConfig, TopicList, TopicRequest, TopicRoute,
    TopicStats, TopicTable, UpdateTopicRequest,
};
use crate::wire::{Permissions, Queue, RequestCode, ResponseCode};

pub(super) const MAX_QUEUES: u32 = 65_536;

/// A topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic {
    name: String,
    queue_count: u32,
    permissions: Permissions,
    cluster: Option<String>,
    broker: Option<String>,
    replace: bool,
}

/// Where a topic lives, what it holds, and who reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDetails {
    /// Its brokers, by name.
    pub brokers: Vec<TopicOnBroker>,
    /// The queues that producers write, in order.
    pub queues: Vec<QueueState>,
    /// The groups that subscribe to it or hold offsets in it, sorted.
    pub groups: Vec<String>,
}

/// A topic's settings on one broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicOnBroker {
    /// The broker's name.
    pub broker: String,
    /// How many queues consumers read.
    pub read_queue_count: u32,
    /// How many queues producers write.
    pub write_queue_count: u32,
    /// Whether routes offer it to consumers.
    pub readable: bool,
    /// Whether routes offer it to producers.
    pub writable: bool,
}

/// What one queue holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueState {
    /// The queue.
    pub queue: Queue,
    /// The position of its oldest message.
    pub start: u64,
    /// The position that its next message will get.
    pub end: u64,
    /// When its newest message was stored, in Unix milliseconds.
    pub last_store_ms: Option<i64>,
}

impl NewTopic {
    /// A topic with 8 queues on each broker of the only cluster, open to producers and consumers.
    pub fn new(name: impl Into<String>) -> Self {
        let permissions = Permissions::READ_WRITE;
        Self { name: name.into(), queue_count: 8, permissions, cluster: None, broker: None, replace: false }
    }

    /// Sets how many queues it has on each broker, from 1 to 65,536.
    #[must_use]
    pub fn queue_count(self, queue_count: u32) -> Self {
        Self { queue_count, ..self }
    }

    /// Sets whether routes offer it to consumers, and whether to producers.
    #[must_use]
    pub fn access(self, readable: bool, writable: bool) -> Self {
        let bit = |set, bit| if set { bit } else { Permissions::default() };
        Self { permissions: bit(readable, Permissions::READ) | bit(writable, Permissions::WRITE), ..self }
    }

    /// Names the cluster, which is needed if there are several.
    #[must_use]
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Creates it on this broker only.
    #[must_use]
    pub fn broker(self, name: impl Into<String>) -> Self {
        Self { broker: Some(name.into()), ..self }
    }

    /// Sets whether a topic that exists is given these settings. Its other settings stay. With fewer queues, consumers
    /// no longer see the messages in the others.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    fn create_on(self, mut brokers: Vec<Peer>, route: TopicRoute) -> Result<Operation<Vec<String>>, AdminError> {
        if let Some(name) = &self.broker {
            brokers.retain(|broker| broker.name() == *name);
            if brokers.is_empty() {
                return Err(AdminError::new(AdminErrorKind::NotFound, format!("the cluster has no broker {name:?}")));
            }
        }
        let existing = Operation::all(brokers.iter().map(|broker| settings(broker, &self.name)));
        Ok(existing.then(move |existing| {
            let change = |(broker, old)| match old {
                Ok(old) => self.change_on(broker, old, &route),
                // It fails in the end, but keeps no other broker from the change.
                Err(error) => Ok(Operation::checked(|| Err(error))),
            };
            brokers.iter().zip(existing).map(change).collect::<Result<Vec<_>, _>>().map(Operation::all)
        }))
    }

    fn change_on(
        &self,
        broker: &Peer,
        old: Option<TopicConfig>,
        route: &TopicRoute,
    ) -> Result<Operation<String>, AdminError> {
        let (topic, count, permissions) = (&self.name, self.queue_count as i32, self.permissions);
        match old.as_ref().filter(|_| !self.replace).map(|old| (old.read_count, old.write_count, old.permissions)) {
            Some(old @ (_, old_count, _)) if old != (count, count, permissions) => {
                let message =
                    format!("the topic {topic:?} exists with other settings ({old_count} queues) on {broker}");
                return Err(AdminError::new(AdminErrorKind::AlreadyExists, message));
            }
            Some(_) if route.queues.iter().any(|it| it.broker == broker.name()) => {
                return Ok(Operation::done(broker.name()));
            }
            // Writing a topic again has the broker register it.
            _ => {}
        }
        // A broker resets whatever the request leaves out, but for the attributes.
        let kept = old.unwrap_or_default();
        let header = UpdateTopicRequest {
            topic,
            template: Some(TEMPLATE_TOPIC),
            read_count: count,
            write_count: count,
            permissions,
            tagging: Some(if kept.tagging == Tagging::Multiple { "MULTI_TAG" } else { "SINGLE_TAG" }),
            sys_flag: Some(kept.sys_flag),
            ordered: Some(kept.ordered),
            attributes: None,
        };
        Ok(broker.change(Request::new(RequestCode::UPDATE_AND_CREATE_TOPIC, &header)))
    }
}

impl Operation<Vec<Listed>> {
    /// Lists the topics that have a route, by name.
    pub fn list_topics() -> Self {
        topic_names().zip(cluster_info()).map(|(topics, info)| {
            let is_system = |topic: &str| {
                let cluster = topic.strip_suffix(REPLY_SUFFIX).unwrap_or(topic);
                name::is_system_topic(topic) || info.clusters.contains_key(cluster) || info.brokers.contains_key(topic)
            };
            topics.into_iter().map(|name| Listed { is_system: is_system(&name), name }).collect()
        })
    }
}

impl Operation<TopicDetails> {
    /// Describes a topic.
    pub fn describe_topic(topic: &str) -> Self {
        let header = TopicRequest { topic };
        let stats = Request::new(RequestCode::GET_TOPIC_STATS_INFO, &header);
        let groups = Request::new(RequestCode::QUERY_TOPIC_CONSUME_BY_WHO, &header);
        route(topic).then(move |route| {
            let ask = |broker: Peer| broker.fetch::<TopicStats>(stats.clone()).zip(broker.fetch(groups.clone()));
            Ok(Operation::all(readable(&route.brokers).map(ask)).map(move |answers| details(&route, answers)))
        })
    }
}

impl Operation<Vec<String>> {
    /// Creates a topic, and gives the names of the brokers that have it. It is no error if it exists just so.
    pub fn create_topic(topic: NewTopic) -> Self {
        Self::checked(|| {
            name::check_topic(&topic.name)?;
            if !(1..=MAX_QUEUES).contains(&topic.queue_count) {
                let message = format!("a topic has 1 to {MAX_QUEUES} queues on a broker, not {}", topic.queue_count);
                return Err(AdminError::new(AdminErrorKind::InvalidInput, message));
            }
            let known = masters(topic.cluster.clone()).zip(optional_route(&topic.name));
            Ok(known.then(move |((_, brokers), route)| topic.create_on(brokers, route.unwrap_or_default())))
        })
    }

    /// Deletes a topic and its messages from a cluster, and gives the names of the brokers that had it. The cluster
    /// need not be named if there is only one.
    pub fn delete_topic(topic: &str, cluster: Option<&str>) -> Self {
        let name = String::from(topic);
        masters(cluster.map(String::from)).zip(route(topic)).then(move |((cluster, mut brokers), route)| {
            brokers.retain(|broker| route.brokers.iter().any(|holder| holder.name == broker.name()));
            if brokers.is_empty() {
                let message = format!("the cluster {cluster:?} has no topic {name:?}");
                return Err(AdminError::new(AdminErrorKind::NotFound, message));
            }
            Ok(delete(&name, &cluster, &brokers))
        })
    }
}

/// A topic's settings on one broker. A route will not do: it may lag, and shows a read-only broker's permissions.
fn settings(broker: &Peer, topic: &str) -> Operation<Result<Option<TopicConfig>, AdminError>> {
    let (request, topic) = (Request::new(RequestCode::GET_TOPIC_CONFIG, &TopicRequest { topic }), String::from(topic));
    broker.ask(request).then(move |answer| {
        Ok(match answer.code() {
            Some(ResponseCode::TOPIC_NOT_EXIST) => Operation::done(Ok(None)),
            // Apache 4.x cannot be asked for one topic, and code 1 leaves open whether it exists. A denial would name a
            // right on the topic, where it takes an administrator.
            Some(
                ResponseCode::REQUEST_CODE_NOT_SUPPORTED | ResponseCode::SYSTEM_ERROR | ResponseCode::NO_PERMISSION,
            ) => {
                let all = answer.peer.ask(Request::new(RequestCode::GET_ALL_TOPIC_CONFIG, &()));
                all.map(move |all| all.json::<TopicTable>().map(|mut table| table.topics.remove(&topic)))
            }
            _ => Operation::done(answer.json().map(Some)),
        })
    })
}

/// Brokers go first, because one that still has the topic would register it again.
pub(super) fn delete(topic: &str, cluster: &str, brokers: &[Peer]) -> Operation<Vec<String>> {
    let in_broker = Request::new(RequestCode::DELETE_TOPIC_IN_BROKER, &TopicRequest { topic });
    let in_routes =
        Request::new(RequestCode::DELETE_TOPIC_IN_NAMESRV, &DeleteRouteRequest { topic, cluster: Some(cluster) });
    Operation::all(brokers.iter().map(|broker| broker.change(in_broker.clone()))).then(|names| {
        let deleted = ask(Target::EachNameServer, in_routes);
        Ok(deleted.try_map(|answers| answers.iter().try_for_each(|answer| answer.frame().map(drop)).map(|()| names)))
    })
}

pub(super) fn topic_names() -> Operation<BTreeSet<String>> {
    let listed = ask_name_server(Request::new(RequestCode::GET_ALL_TOPIC_LIST_FROM_NAMESERVER, &()));
    listed.try_map(|answer| Ok(answer.json::<TopicList>()?.topics))
}

pub(super) fn route(topic: &str) -> Operation<TopicRoute> {
    let unknown = format!("the name server knows no topic {topic:?}");
    optional_route(topic).try_map(|route| route.ok_or(AdminError::new(AdminErrorKind::NotFound, unknown)))
}

pub(super) fn optional_route(topic: &str) -> Operation<Option<TopicRoute>> {
    Operation::checked(|| {
        // Not `check_topic`: brokers make topics of their own that break its rules, from a host's name for one.
        if topic.is_empty() {
            name::check_topic(topic)?;
        }
        Ok(ask_name_server(route_request(topic)).try_map(|answer| read_route(&answer)))
    })
}

pub(super) fn route_request(topic: &str) -> Request {
    Request::new(RequestCode::GET_ROUTEINFO_BY_TOPIC, &RouteRequest { topic, standard_json: Some(true) })
}

pub(super) fn read_route(answer: &Answer) -> Result<Option<TopicRoute>, AdminError> {
    if answer.code() == Some(ResponseCode::TOPIC_NOT_EXIST) {
        return Ok(None);
    }
    let mut route: TopicRoute = answer.json()?;
    if route.is_static() {
        let message = format!("{} lists the topic as a static one, which is not supported", answer.peer);
        return Err(AdminError::new(AdminErrorKind::InvalidInput, message));
    }
    route.brokers.sort_by(|a, b| a.name.cmp(&b.name));
    route.queues.sort_by(|a, b| a.broker.cmp(&b.broker));
    Ok(Some(route))
}

pub(super) fn on_broker(queues: &QueueData) -> TopicOnBroker {
    TopicOnBroker {
        broker: queues.broker.clone(),
        read_queue_count: queues.read_count.try_into().unwrap_or(0),
        write_queue_count: queues.write_count.try_into().unwrap_or(0),
        readable: queues.permissions.contains(Permissions::READ),
        writable: queues.permissions.contains(Permissions::WRITE),
    }
}

fn details(route: &TopicRoute, answers: Vec<(TopicStats, GroupList)>) -> TopicDetails {
    let (stats, groups): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    let queues = stats.into_iter().flat_map(|stats| stats.queues.0).map(|(queue, stats)| QueueState {
        queue,
        start: stats.min_offset,
        end: stats.max_offset,
        last_store_ms: Some(stats.last_store_ms).filter(|&time| time > 0),
    });
    TopicDetails {
        brokers: route.queues.iter().map(on_broker).collect(),
        queues: queues.collect(),
        groups: groups.into_iter().flat_map(|list| list.groups).collect::<BTreeSet<_>>().into_iter().collect(),
    }
}
