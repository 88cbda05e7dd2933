//! Listing, describing, creating and deleting consumer groups.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::{cluster_info, masters, readable};
use super::operation::Peer;
use super::{AdminError, AdminErrorKind, Listed, Operation, topic};
use crate::message::name::{self, RETRY_PREFIX};
use crate::remoting::Request;
use crate::wire::commands::{Connections, ConsumersRequest, DeleteGroupRequest, GroupConfig, GroupTable, MessageModel};
use crate::wire::{RequestCode, ResponseCode, json};

/// A consumer group to create.
#[derive(Clone, Debug)]
pub struct NewGroup {
    name: String,
    max_retries: u32,
    may_consume: bool,
    cluster: Option<String>,
    replace: bool,
}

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
    /// The connected consumers, by client id.
    pub members: Vec<Member>,
    /// Whether each of them gets every message.
    pub broadcasting: bool,
    /// Their filter expression for each topic.
    pub subscriptions: BTreeMap<String, String>,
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
}

impl NewGroup {
    /// A group on each broker of the only cluster, which may consume and retries a message 16 times.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), max_retries: 16, may_consume: true, cluster: None, replace: false }
    }

    /// Sets how often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    #[must_use]
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { max_retries, ..self }
    }

    /// Sets whether it may pull.
    #[must_use]
    pub fn may_consume(self, may_consume: bool) -> Self {
        Self { may_consume, ..self }
    }

    /// Names the cluster, which is needed if there are several.
    #[must_use]
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Sets whether a group that exists is given these settings. Its other settings and its offsets stay.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    fn create_on(&self, broker: &Peer, old: Option<GroupConfig>) -> Result<Operation<String>, AdminError> {
        let base = old.clone().unwrap_or_else(|| GroupConfig::new(&self.name));
        let new = GroupConfig {
            max_retries: self.max_retries.try_into().unwrap_or(i32::MAX),
            may_consume: self.may_consume,
            ..base
        };
        if !self.replace && old.is_some_and(|old| old != new) {
            let message = format!("the group {:?} exists with other settings on {broker}", self.name);
            return Err(AdminError::new(AdminErrorKind::AlreadyExists, message));
        }
        let request = Request::new(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &());
        Ok(broker.change(request.with_body(json::to_vec(&new))))
    }
}

impl Operation<Vec<Listed>> {
    /// Lists the groups of every broker, by name.
    pub fn list_groups() -> Self {
        let tables =
            cluster_info().then(|info| Ok(Operation::all(readable(info.brokers.values()).map(|it| table(&it)))));
        tables.map(|tables| {
            let names: BTreeSet<_> = tables.into_iter().flat_map(|table| table.groups.into_keys()).collect();
            names.into_iter().map(|name| Listed { is_system: is_system(&name), name }).collect()
        })
    }
}

impl Operation<GroupDetails> {
    /// Describes a group.
    pub fn describe_group(group: &str) -> Self {
        let name = String::from(group);
        hosts(group).then(move |hosts| {
            let connections = Operation::all(hosts.iter().map(|(broker, _)| connections(broker, &name)));
            Ok(connections.map(move |connections| details(&hosts, connections.into_iter().flatten())))
        })
    }
}

impl Operation<Vec<String>> {
    /// Creates a group, and gives the names of the brokers that have it. It is no error if it exists just so.
    pub fn create_group(group: NewGroup) -> Self {
        Self::checked(|| {
            name::check_group(&group.name)?;
            let name = group.name.clone();
            let existing = masters(group.cluster.clone()).then(move |(_, brokers)| Ok(settings(brokers, &name)));
            Ok(existing.then(move |existing| {
                let changes = existing.into_iter().map(|(broker, old)| group.create_on(&broker, old));
                changes.collect::<Result<Vec<_>, _>>().map(Operation::all)
            }))
        })
    }

    /// Deletes a group from a cluster, with its offsets and its retry topic, and gives the names of the brokers that
    /// had it. Its dead letters stay. The cluster need not be named if there is only one.
    ///
    /// A consumer that still runs brings the group back, unless brokers are told not to create groups.
    pub fn delete_group(group: &str, cluster: Option<&str>) -> Self {
        let name = String::from(group);
        let header = DeleteGroupRequest { group, remove_offsets: Some(true), clean_offsets: Some(true) };
        let request = Request::new(RequestCode::DELETE_SUBSCRIPTIONGROUP, &header);
        let retry_topic = format!("{RETRY_PREFIX}{group}");
        masters(cluster.map(String::from)).zip(topic::optional_route(&retry_topic)).then(
            |((cluster, brokers), retries)| {
                Ok(hosts_among(brokers.clone(), name).then(move |hosts| {
                    let deleted = Operation::all(hosts.iter().map(|(broker, _)| broker.change(request.clone())));
                    // The group goes last, so that it can still be found if the first step must be repeated.
                    Ok(match retries {
                        Some(_) => topic::delete(&retry_topic, &cluster, &brokers).then(|_| Ok(deleted)),
                        None => deleted,
                    })
                }))
            },
        )
    }
}

/// The brokers that know a group, with its settings on each; never none.
pub(super) fn hosts(group: &str) -> Operation<Vec<(Peer, GroupConfig)>> {
    let group = String::from(group);
    cluster_info().then(|info| Ok(hosts_among(readable(info.brokers.values()).collect(), group)))
}

/// A group's members on one broker, unless none is connected.
pub(super) fn connections(broker: &Peer, group: &str) -> Operation<Option<Connections>> {
    let header = ConsumersRequest { group, ..ConsumersRequest::default() };
    broker.ask(Request::new(RequestCode::GET_CONSUMER_CONNECTION_LIST, &header)).try_map(|answer| {
        let online = answer.code() != Some(ResponseCode::CONSUMER_NOT_ONLINE);
        Ok(online.then(|| answer.json::<Connections>()).transpose()?.filter(|group| !group.members.is_empty()))
    })
}

fn hosts_among(brokers: Vec<Peer>, group: String) -> Operation<Vec<(Peer, GroupConfig)>> {
    settings(brokers, &group).try_map(move |settings| {
        let hosts: Vec<_> = settings.into_iter().filter_map(|(broker, config)| Some((broker, config?))).collect();
        let unknown = || AdminError::new(AdminErrorKind::NotFound, format!("no broker knows the group {group:?}"));
        if hosts.is_empty() { Err(unknown()) } else { Ok(hosts) }
    })
}

/// Reads whole tables, because 4.x cannot be asked for one group, and 5.x creates the group that it is asked for.
fn settings(brokers: Vec<Peer>, group: &str) -> Operation<Vec<(Peer, Option<GroupConfig>)>> {
    Operation::all(brokers.into_iter().map(|broker| {
        let group = String::from(group);
        table(&broker).map(move |mut table| (broker, table.groups.remove(&group)))
    }))
}

fn table(broker: &Peer) -> Operation<GroupTable> {
    broker.fetch(Request::new(RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, &()))
}

fn is_system(group: &str) -> bool {
    ["CID_RMQ_SYS_", "CID_ONS"].iter().any(|prefix| group.starts_with(prefix))
        || matches!(group, "TOOLS_CONSUMER" | "SELF_TEST_C_GROUP" | "FILTERSRV_CONSUMER")
}

fn details(hosts: &[(Peer, GroupConfig)], connected: impl Iterator<Item = Connections>) -> GroupDetails {
    let (mut members, mut subscriptions, mut broadcasting) = (BTreeMap::new(), BTreeMap::new(), false);
    for group in connected {
        broadcasting |= group.message_model == MessageModel::Broadcasting;
        subscriptions.extend(group.subscriptions.into_iter().map(|(topic, it)| (topic, it.expression)));
        for member in group.members {
            let (client_id, address, language) = (member.client_id, member.address, member.language);
            members.entry(client_id.clone()).or_insert(Member { client_id, address, language });
        }
    }
    GroupDetails {
        brokers: hosts.iter().map(|(broker, _)| broker.name()).collect(),
        may_consume: hosts[0].1.may_consume,
        max_retries: hosts[0].1.max_retries.try_into().unwrap_or(0),
        members: members.into_values().collect(),
        broadcasting,
        subscriptions,
    }
}
