//! Listing, describing and deleting consumer groups.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::de::IgnoredAny;

use super::cluster::{cluster_info, is_ogive, masters, readable};
use super::members::{self, Statuses, SubscriptionConflict};
use super::plan::Peer;
use super::table::Table;
use super::{AdminError, AdminErrorKind, Listed, Plan, topic};
use crate::message::name::RETRY_PREFIX;
use crate::remoting::Request;
use crate::wire::commands::{
    Connection, Connections, ConsumeStats, ConsumersRequest, DeleteGroupRequest, GroupConfig, GroupRequest,
    MessageModel,
};
use crate::wire::{RequestCode, ResponseCode};

/// A consumer group's settings, and who is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDetails {
    /// The names of the brokers that know it, sorted. The settings are those of the first.
    pub brokers: Vec<String>,
    /// Whether it may pull.
    pub may_consume: bool,
    /// How often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    pub max_retries: u32,
    /// Whether its gRPC consumers get each queue's messages in order.
    pub is_orderly: bool,
    /// The connected consumers, by client id.
    pub members: Vec<Member>,
    /// Whether each of them gets every message.
    pub broadcasting: bool,
    /// Their filter expression for each topic, as the broker has it. It keeps one for the whole group.
    pub subscriptions: BTreeMap<String, String>,
    /// The topics on which the members disagree, by name.
    pub conflicts: Vec<SubscriptionConflict>,
}

/// A connected consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its client id.
    pub client_id: String,
    /// Where it connects from.
    pub address: String,
    /// Its client's language, such as `JAVA`.
    pub language: String,
    /// Its own filter for each topic, or why it did not tell within 3 s.
    pub subscriptions: Result<BTreeMap<String, String>, AdminError>,
}

/// A consumer group's settings on one broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOnBroker {
    /// The broker's name.
    pub broker: String,
    /// Whether it may pull.
    pub may_consume: bool,
    /// How often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    pub max_retries: u32,
    /// Whether its gRPC consumers get each queue's messages in order.
    pub is_orderly: bool,
}

/// Whether looking a group up may have the side effect that [`settings`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lookup {
    MayCreate,
    ReadOnly,
}

impl Lookup {
    pub(super) fn read_only_if(condition: bool) -> Self {
        if condition { Self::ReadOnly } else { Self::MayCreate }
    }
}

impl GroupOnBroker {
    pub(super) fn new(broker: &Peer, config: &GroupConfig) -> Self {
        let max_retries = config.max_retries.try_into().unwrap_or(0);
        Self { broker: broker.name(), may_consume: config.may_consume, max_retries, is_orderly: config.is_orderly }
    }
}

impl Plan<Vec<Listed>> {
    pub(super) fn list_groups() -> Self {
        let read = |broker| Table::Groups.read::<IgnoredAny>(&broker);
        all_brokers().then(move |brokers| Ok(Plan::all(brokers.into_iter().map(read)))).map(|tables| {
            let names: BTreeSet<_> = tables.into_iter().flat_map(BTreeMap::into_keys).collect();
            names.into_iter().map(|name| Listed { is_system: is_system(&name), name }).collect()
        })
    }
}

impl Plan<GroupDetails> {
    pub(super) fn describe_group(group: &str) -> Self {
        let group = String::from(group);
        let hosts = all_brokers().then({
            let group = group.clone();
            |brokers| Ok(settings_among(brokers, group, Lookup::MayCreate))
        });
        hosts.then(move |hosts| {
            let connected = members::connected(hosts.iter().map(|(broker, _)| broker), &group);
            Ok(connected.then(move |connected| {
                Ok(members::statuses(&group, &connected).map(move |statuses| details(&hosts, connected, &statuses)))
            }))
        })
    }
}

impl Plan<Vec<String>> {
    pub(super) fn delete_group(group: &str, cluster: Option<&str>) -> Self {
        let name = String::from(group);
        let header = DeleteGroupRequest { group, remove_offsets: Some(true), clean_offsets: Some(true) };
        let request = Request::new(RequestCode::DELETE_SUBSCRIPTIONGROUP, &header);
        let retry_topic = format!("{RETRY_PREFIX}{group}");
        let known = masters(cluster.map(String::from)).zip(topic::optional_route(&retry_topic));
        known.then(|((cluster, brokers), retry_route)| {
            Ok(settings_among(brokers.clone(), name, Lookup::MayCreate).then(move |hosts| {
                let deleted = Plan::all(hosts.iter().map(|(broker, _)| broker.change(request.clone())));
                // The group goes last, so that it can still be found if the first step must be repeated.
                Ok(match retry_route {
                    Some(_) => topic::delete(&retry_topic, &cluster, &brokers).then(|_| Ok(deleted)),
                    None => deleted,
                })
            }))
        })
    }
}

/// The brokers that know a group; never none.
pub(super) fn hosts(group: &str) -> Plan<Vec<Peer>> {
    let group = String::from(group);
    all_brokers().then(|brokers| {
        Ok(hosts_among(brokers, &group, Lookup::MayCreate).try_map(move |hosts| at_least_one(hosts, &group)))
    })
}

/// Those of `brokers` that know a group.
pub(super) fn hosts_among(brokers: Vec<Peer>, group: &str, lookup: Lookup) -> Plan<Vec<Peer>> {
    let if_host = |broker: Peer| knows(broker.clone(), group.into(), lookup).map(move |knows| knows.then_some(broker));
    Plan::all(brokers.into_iter().map(if_host)).map(|hosts| hosts.into_iter().flatten().collect())
}

/// How far a group has come on one broker: in one topic, or in all in which it has offsets.
pub(super) fn progress(broker: &Peer, group: &str, topic: Option<&str>) -> Plan<ConsumeStats> {
    broker.fetch(progress_request(group, topic))
}

pub(super) fn progress_request(group: &str, topic: Option<&str>) -> Request {
    Request::new(RequestCode::GET_CONSUME_STATS, &ConsumersRequest { group, topic, topics: None })
}

/// A group's settings on one broker.
///
/// The table is tried first, because Apache 4.x cannot be asked for one group, and 5.x creates the group that it is
/// asked for unless `autoCreateSubscriptionGroup` is off.
pub(super) fn settings(broker: &Peer, group: &str, lookup: Lookup) -> Plan<Option<GroupConfig>> {
    let one_group = broker.ask(Request::new(RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, &GroupRequest { group }));
    let may_ask = if lookup == Lookup::MayCreate { Plan::done(true) } else { is_ogive(broker) };
    Table::Groups.find(broker, group).or_else(|table_error| {
        Ok(may_ask.then(|may_ask| {
            if !may_ask {
                return Err(table_error.context("the table of groups is needed, as a lookup by name could create one"));
            }
            Ok(one_group.try_map(|answer| match answer.code() {
                Some(ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST) => Ok(None),
                Some(ResponseCode::REQUEST_CODE_NOT_SUPPORTED) | None => Err(table_error),
                _ => answer.json().map(Some),
            }))
        }))
    })
}

pub(super) fn all_brokers() -> Plan<Vec<Peer>> {
    cluster_info().map(|info| readable(info.brokers.values()).collect())
}

/// A broker on which the group has offsets is not asked for its table, which may be large or closed to this account.
pub(super) fn knows(broker: Peer, group: String, lookup: Lookup) -> Plan<bool> {
    progress(&broker, &group, None).into_result().then(move |progress| match progress {
        Ok(progress) if !progress.queues.is_empty() => Ok(Plan::done(true)),
        Err(error) if error.kind() == AdminErrorKind::Unreachable => Err(error),
        _ => Ok(settings(&broker, &group, lookup).map(|settings| settings.is_some())),
    })
}

/// Those of `brokers` that have settings for a group, with the settings; never none.
pub(super) fn settings_among(brokers: Vec<Peer>, group: String, lookup: Lookup) -> Plan<Vec<(Peer, GroupConfig)>> {
    let with_settings = |broker: Peer| settings(&broker, &group, lookup).map(|config| Some((broker, config?)));
    Plan::all(brokers.into_iter().map(with_settings))
        .try_map(move |hosts| at_least_one(hosts.into_iter().flatten().collect(), &group))
}

fn at_least_one<T>(hosts: Vec<T>, group: &str) -> Result<Vec<T>, AdminError> {
    if hosts.is_empty() { Err(unknown(group)) } else { Ok(hosts) }
}

pub(super) fn unknown(group: &str) -> AdminError {
    AdminError::new(AdminErrorKind::NotFound, format!("no broker knows the group {group:?}"))
}

fn is_system(group: &str) -> bool {
    ["CID_RMQ_SYS_", "CID_ONS"].iter().any(|prefix| group.starts_with(prefix))
        || matches!(
            group,
            "TOOLS_CONSUMER" | "SELF_TEST_C_GROUP" | "FILTERSRV_CONSUMER" | "CID_DefaultHeartBeatSyncerTopic"
        )
}

fn details(hosts: &[(Peer, GroupConfig)], connected: Vec<(Peer, Connections)>, statuses: &Statuses) -> GroupDetails {
    let mut members = BTreeMap::new();
    let mut subscriptions = BTreeMap::new();
    let mut broadcasting = false;
    for (_, group) in connected {
        broadcasting |= group.message_model == MessageModel::Broadcasting;
        subscriptions.extend(group.subscriptions.into_iter().map(|(topic, it)| (topic, it.expression)));
        for member in group.members {
            let Connection { client_id, address, language, .. } = member;
            let subscriptions = statuses[&client_id].clone().map(|status| status.filters);
            members.entry(client_id.clone()).or_insert(Member { client_id, address, language, subscriptions });
        }
    }
    let (first_broker, first_config) = &hosts[0];
    let GroupOnBroker { may_consume, max_retries, is_orderly, .. } = GroupOnBroker::new(first_broker, first_config);
    GroupDetails {
        brokers: hosts.iter().map(|(broker, _)| broker.name()).collect(),
        may_consume,
        max_retries,
        is_orderly,
        members: members.into_values().collect(),
        broadcasting,
        subscriptions,
        conflicts: members::conflicts(statuses),
    }
}
