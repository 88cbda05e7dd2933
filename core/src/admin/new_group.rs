//! Creating a consumer group, or changing one that exists.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::cluster::masters;
use super::group::GroupOnBroker;
use super::plan::Peer;
use super::{AdminError, AdminErrorKind, Plan, group};
use crate::message::name;
use crate::remoting::Request;
use crate::wire::commands::GroupConfig;
use crate::wire::{RequestCode, json};

/// A consumer group to create, or with [`replace`](Self::replace) the settings to change in one that exists.
#[derive(Clone, Debug)]
pub struct NewGroup {
    pub(super) name: String,
    max_retries: Option<u32>,
    may_consume: bool,
    cluster: Option<String>,
    replace: bool,
}

/// What [`Operation::apply_group`](super::Operation::apply_group) did on one broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupChange {
    /// The settings until now, unless the broker did not have the group.
    pub before: Option<GroupOnBroker>,
    /// The settings from now on.
    pub after: GroupOnBroker,
}

impl NewGroup {
    /// A group on each broker of the only cluster, which may consume and retries a message 16 times.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), max_retries: None, may_consume: true, cluster: None, replace: false }
    }

    /// Sets how often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    #[must_use]
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { max_retries: Some(max_retries), ..self }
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

    /// Sets whether a group that exists is changed. It keeps its retry limit unless one is set here, and may pull
    /// unless [`may_consume`](Self::may_consume) says otherwise. Its other settings and its offsets stay.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    fn apply_on(&self, broker: &Peer, old: Option<GroupConfig>) -> Result<Plan<GroupChange>, AdminError> {
        let defaults = GroupConfig::new(&self.name);
        let mut new = self.set_in(old.clone().unwrap_or(defaults.clone()));
        let summary = |config: &GroupConfig| GroupOnBroker::new(broker, config);
        let before = old.as_ref().map(summary);
        let after = summary(&new);
        if let Some(before) = before.as_ref().filter(|&it| !self.replace && *it != summary(&self.set_in(defaults))) {
            let settings = format!("{} retries, may consume: {}", before.max_retries, before.may_consume);
            let message = format!("the group {:?} exists with other settings ({settings}) on {broker}", self.name);
            return Err(AdminError::new(AdminErrorKind::AlreadyExists, message));
        }
        // In a request, attributes are changes such as `+name`. A broker keeps those that the request leaves out.
        new.other.0.remove(GroupConfig::ATTRIBUTES);
        let request = Request::new(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &()).with_body(json::to_vec(&new));
        Ok(broker.change(request).map(|_| GroupChange { before, after }))
    }

    /// Gives `config` the name, whether it may pull, and the retry limit if one was set.
    fn set_in(&self, config: GroupConfig) -> GroupConfig {
        GroupConfig {
            name: self.name.clone(),
            max_retries: self.max_retries.map_or(config.max_retries, |count| count.try_into().unwrap_or(i32::MAX)),
            may_consume: self.may_consume,
            ..config
        }
    }
}

impl Plan<Vec<GroupChange>> {
    pub(super) fn apply_group(group: NewGroup) -> Self {
        Self::checked(|| {
            name::check_group(&group.name)?;
            Ok(masters(group.cluster.clone()).then(move |(_, brokers)| {
                let existing = Plan::all(brokers.iter().map(|broker| group::settings(broker, &group.name)));
                Ok(existing.then(move |existing| {
                    let changes = brokers.iter().zip(existing).map(|(broker, old)| group.apply_on(broker, old));
                    changes.collect::<Result<Vec<_>, _>>().map(Plan::all)
                }))
            }))
        })
    }
}
