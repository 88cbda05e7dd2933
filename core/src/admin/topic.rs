//! Listing, describing and deleting topics.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::{cluster_info, masters, readable};
use super::plan::{Answer, Peer, Target, ask, ask_name_server};
use super::{AdminError, AdminErrorKind, Listed, Plan};
use crate::message::name::{self, REPLY_SUFFIX};
use crate::remoting::Request;
use crate::wire::commands::{
    ClusterInfo, DeleteRouteRequest, GroupList, QueueData, QueueStats, RouteRequest, TopicConfig, TopicList,
    TopicRequest, TopicRoute, TopicStats, TopicType,
};
use crate::wire::{Permissions, Queue, RequestCode, ResponseCode};

pub(super) const MAX_QUEUES: u32 = 65_536;

/// Where a topic lives, what it holds, and who reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDetails {
    /// Its brokers, by name.
    pub brokers: Vec<TopicOnBroker>,
    /// The queues that producers write, in order. Ogive's broker adds any other that was ever written to.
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
    /// The kind of message that gRPC clients may send to it.
    pub topic_type: TopicType,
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

impl TopicOnBroker {
    /// A route does not tell the type.
    pub(super) fn of_route(queues: &QueueData) -> Self {
        Self::new(queues.broker.clone(), queues.read_count, queues.write_count, queues.permissions)
    }

    pub(super) fn of_settings(broker: &Peer, config: &TopicConfig) -> Self {
        let untyped = Self::new(broker.name(), config.read_count, config.write_count, config.permissions);
        Self { topic_type: config.topic_type(), ..untyped }
    }

    fn new(broker: String, read_count: i32, write_count: i32, permissions: Permissions) -> Self {
        Self {
            broker,
            read_queue_count: read_count.try_into().unwrap_or(0),
            write_queue_count: write_count.try_into().unwrap_or(0),
            readable: permissions.contains(Permissions::READ),
            writable: permissions.contains(Permissions::WRITE),
            topic_type: TopicType::Unspecified,
        }
    }
}

impl Plan<Vec<Listed>> {
    pub(super) fn list_topics() -> Self {
        topic_names().zip(cluster_info()).map(|(topics, info)| {
            topics.into_iter().map(|name| Listed { is_system: is_system(&name, &info), name }).collect()
        })
    }
}

impl Plan<TopicDetails> {
    pub(super) fn describe_topic(topic: &str) -> Self {
        let name = String::from(topic);
        route(topic).then(move |route| {
            let ask = |broker: Peer| queue_states(&broker, &name).zip(groups(&broker, &name));
            let ask_type = |broker: Peer| topic_type(&broker, &name).map(move |it| (broker.name(), it));
            let contents = Plan::all(readable(&route.brokers).map(ask));
            let types = Plan::all(readable(&route.brokers).map(ask_type)).map(BTreeMap::from_iter);
            Ok(contents.zip(types).map(move |(contents, types)| details(&route, contents, &types)))
        })
    }
}

impl Plan<Vec<String>> {
    pub(super) fn delete_topic(topic: &str, cluster: Option<&str>) -> Self {
        let name = String::from(topic);
        holders(topic, cluster).then(move |(cluster, brokers)| Ok(delete(&name, &cluster, &brokers)))
    }
}

/// The cluster that a change applies to, and those of its masters that have a topic; never none.
pub(super) fn holders(topic: &str, cluster: Option<&str>) -> Plan<(String, Vec<Peer>)> {
    let name = String::from(topic);
    masters(cluster.map(String::from)).zip(route(topic)).try_map(move |((cluster, mut brokers), route)| {
        brokers.retain(|broker| route.brokers.iter().any(|holder| holder.name == broker.name()));
        if brokers.is_empty() {
            let message = format!("the cluster {cluster:?} has no topic {name:?}");
            return Err(AdminError::new(AdminErrorKind::NotFound, message));
        }
        Ok((cluster, brokers))
    })
}

/// The queues that a broker lists for a topic, in order.
pub(super) fn queue_states(broker: &Peer, topic: &str) -> Plan<Vec<QueueState>> {
    let state = |(queue, stats): (Queue, QueueStats)| QueueState {
        queue,
        start: stats.start(),
        end: stats.max_offset,
        last_store_ms: Some(stats.last_store_ms).filter(|&time| time > 0),
    };
    let stats = broker.fetch::<TopicStats>(Request::new(RequestCode::GET_TOPIC_STATS_INFO, &TopicRequest { topic }));
    stats.map(move |stats| stats.queues.0.into_iter().map(state).collect())
}

/// The groups that subscribe to a topic on a broker, or hold offsets in it.
pub(super) fn groups(broker: &Peer, topic: &str) -> Plan<BTreeSet<String>> {
    let request = Request::new(RequestCode::QUERY_TOPIC_CONSUME_BY_WHO, &TopicRequest { topic });
    broker.fetch::<GroupList>(request).map(|list| list.groups)
}

/// A topic's type on one broker.
pub(super) fn topic_type(broker: &Peer, topic: &str) -> Plan<TopicType> {
    let ask = |code| broker.ask(Request::new(code, &TopicRequest { topic }));
    let settings = ask(RequestCode::GET_TOPIC_CONFIG).try_map(|answer| match answer.code() {
        Some(ResponseCode::REQUEST_CODE_NOT_SUPPORTED) => Ok(TopicType::Unspecified),
        _ => Ok(answer.json::<TopicConfig>()?.topic_type()),
    });
    // Apache 4.x has no types, and its older releases would leave that request unanswered. The version is taken from
    // the answer to a request that needs only the same right.
    ask(RequestCode::QUERY_TOPIC_CONSUME_BY_WHO).then(|answer| {
        Ok(if answer.response()?.head.is_from_apache_4() { Plan::done(TopicType::Unspecified) } else { settings })
    })
}

/// Brokers go first, because one that still has the topic would register it again.
pub(super) fn delete(topic: &str, cluster: &str, brokers: &[Peer]) -> Plan<Vec<String>> {
    let in_broker = Request::new(RequestCode::DELETE_TOPIC_IN_BROKER, &TopicRequest { topic });
    let in_routes =
        Request::new(RequestCode::DELETE_TOPIC_IN_NAMESRV, &DeleteRouteRequest { topic, cluster: Some(cluster) });
    Plan::all(brokers.iter().map(|broker| broker.change(in_broker.clone()))).then(|names| {
        let deleted = ask(Target::EachNameServer, in_routes);
        Ok(deleted.try_map(|answers| answers.iter().try_for_each(|answer| answer.frame().map(drop)).map(|()| names)))
    })
}

pub(super) fn topic_names() -> Plan<BTreeSet<String>> {
    let listed = ask_name_server(Request::new(RequestCode::GET_ALL_TOPIC_LIST_FROM_NAMESERVER, &()));
    listed.try_map(|answer| Ok(answer.json::<TopicList>()?.topics))
}

pub(super) fn route(topic: &str) -> Plan<TopicRoute> {
    let unknown = format!("the name server knows no topic {topic:?}");
    optional_route(topic).try_map(|route| route.ok_or(AdminError::new(AdminErrorKind::NotFound, unknown)))
}

pub(super) fn optional_route(topic: &str) -> Plan<Option<TopicRoute>> {
    Plan::checked(|| {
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

/// Whether brokers made `topic` for their own use.
pub(super) fn is_system(topic: &str, info: &ClusterInfo) -> bool {
    let cluster = topic.strip_suffix(REPLY_SUFFIX).unwrap_or(topic);
    name::is_system_topic(topic)
        || is_system_topic_of_5_x(topic)
        || info.clusters.contains_key(cluster)
        || info.brokers.contains_key(topic)
}

/// Whether only newer Apache brokers or their proxy keep `topic` for themselves. Ogive's broker gives it no meaning.
fn is_system_topic_of_5_x(topic: &str) -> bool {
    topic.starts_with("RMQ_SYS_ROCKSDB_") || matches!(topic, "CHECKPOINT_TOPIC" | "DefaultHeartBeatSyncerTopic")
}

fn details(
    route: &TopicRoute,
    contents: Vec<(Vec<QueueState>, BTreeSet<String>)>,
    types: &BTreeMap<String, TopicType>,
) -> TopicDetails {
    let (queues, groups): (Vec<_>, Vec<_>) = contents.into_iter().unzip();
    let on_broker = |queues: &QueueData| TopicOnBroker {
        topic_type: types.get(&queues.broker).copied().unwrap_or_default(),
        ..TopicOnBroker::of_route(queues)
    };
    TopicDetails {
        brokers: route.queues.iter().map(on_broker).collect(),
        queues: queues.concat(),
        groups: groups.into_iter().flatten().collect::<BTreeSet<_>>().into_iter().collect(),
    }
}
