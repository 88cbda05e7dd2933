//! Creating a consumer group, or changing one that exists.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::change::{Mode, nothing_to_update};
use super::cluster::{masters, require_5_x};
use super::group::{GroupOnBroker, Lookup};
use super::plan::Peer;
use super::{AdminError, AdminErrorKind, Plan, group};
use crate::message::name;
use crate::remoting::Request;
use crate::wire::commands::GroupConfig;
use crate::wire::{RequestCode, json};

/// A consumer group to create, or with [`replace`](Self::replace) the settings to change in one that exists.
#[derive(Clone, Debug)]
pub struct NewGroup {
    pub(super) settings: GroupUpdate,
    pub(super) mode: Mode,
}

/// The settings to change in a consumer group that exists. Those that are not set here stay as they are.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupUpdate {
    pub(super) name: String,
    max_retries: Option<u32>,
    may_consume: Option<bool>,
    is_orderly: Option<bool>,
    cluster: Option<String>,
    dry_run: bool,
}

/// What creating or updating a group did on one broker, or in a dry run would do.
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
        Self { settings: GroupUpdate::new(name).may_consume(true), mode: Mode::Create }
    }

    /// Sets how often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    #[must_use]
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { settings: self.settings.max_retries(max_retries), ..self }
    }

    /// Sets whether it may pull.
    #[must_use]
    pub fn may_consume(self, may_consume: bool) -> Self {
        Self { settings: self.settings.may_consume(may_consume), ..self }
    }

    /// Sets whether its gRPC consumers get each queue's messages in order, which a FIFO topic needs. Without this call
    /// a new group is not orderly, and one that exists stays as it is.
    #[must_use]
    pub fn orderly(self, is_orderly: bool) -> Self {
        Self { settings: self.settings.orderly(is_orderly), ..self }
    }

    /// Names the cluster, which is needed if there are several.
    #[must_use]
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { settings: self.settings.cluster(name), ..self }
    }

    /// Sets whether a group that exists is changed. It keeps its retry limit unless one is set here, and may pull
    /// unless [`may_consume`](Self::may_consume) says otherwise. Its other settings and its offsets stay.
    #[must_use]
    pub fn replace(self, replace: bool) -> Self {
        Self { mode: if replace { Mode::Replace } else { Mode::Create }, ..self }
    }

    /// Sets whether the operation only tells what it would do, and changes nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { settings: self.settings.dry_run(dry_run), ..self }
    }
}

impl GroupUpdate {
    /// No change yet, for each broker of the only cluster that has the group.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            max_retries: None,
            may_consume: None,
            is_orderly: None,
            cluster: None,
            dry_run: false,
        }
    }

    /// Sets how often a message is retried before it becomes a dead letter, unless the consumer names a limit.
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { max_retries: Some(max_retries), ..self }
    }

    /// Sets whether it may pull.
    pub fn may_consume(self, may_consume: bool) -> Self {
        Self { may_consume: Some(may_consume), ..self }
    }

    /// Sets whether its gRPC consumers get each queue's messages in order, which a FIFO topic needs.
    pub fn orderly(self, is_orderly: bool) -> Self {
        Self { is_orderly: Some(is_orderly), ..self }
    }

    /// Names the cluster, which is needed if there are several.
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Sets whether the operation only tells what it would do, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    fn apply(self, mode: Mode, brokers: Vec<Peer>) -> Plan<Vec<GroupChange>> {
        let lookup = Lookup::read_only_if(self.dry_run || mode == Mode::Update);
        Plan::all(brokers.iter().map(|broker| group::settings(broker, &self.name, lookup))).then(move |existing| {
            let affected = brokers.iter().zip(existing).filter(|(_, old)| old.is_some() || mode != Mode::Update);
            let changes: Vec<_> =
                affected.map(|(broker, old)| self.apply_on(mode, broker, old)).collect::<Result<_, _>>()?;
            if changes.is_empty() {
                return Err(nothing_to_update("group", &self.name, &brokers));
            }
            Ok(Plan::all(changes))
        })
    }

    fn apply_on(&self, mode: Mode, broker: &Peer, old: Option<GroupConfig>) -> Result<Plan<GroupChange>, AdminError> {
        let was_orderly = old.as_ref().is_some_and(|old| old.is_orderly);
        let defaults = GroupConfig { is_orderly: was_orderly, ..GroupConfig::new(&self.name) };
        let mut new = self.set_in(old.clone().unwrap_or(defaults.clone()));
        let summary = |config: &GroupConfig| GroupOnBroker::new(broker, config);
        let before = old.as_ref().map(summary);
        let after = summary(&new);
        if let Some(before) =
            before.as_ref().filter(|&it| mode == Mode::Create && *it != summary(&self.set_in(defaults)))
        {
            let GroupOnBroker { max_retries, may_consume, is_orderly, .. } = before;
            let settings = format!("{max_retries} retries, may consume: {may_consume}, orderly: {is_orderly}");
            let message = format!("the group {:?} exists with other settings ({settings}) on {broker}", self.name);
            return Err(AdminError::new(AdminErrorKind::AlreadyExists, message));
        }
        let checked = if new.is_orderly { require_5_x(broker, "orderly groups") } else { Plan::done(()) };
        if self.dry_run {
            return Ok(checked.map(|()| GroupChange { before, after }));
        }
        // In a request, attributes are changes such as `+name`. A broker keeps those that the request leaves out.
        new.other.0.remove(GroupConfig::ATTRIBUTES);
        let request = Request::new(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &()).with_body(json::to_vec(&new));
        let written = broker.change(request);
        Ok(checked.then(|()| Ok(written)).map(|_| GroupChange { before, after }))
    }

    /// Gives `config` the name, and each setting that was set.
    fn set_in(&self, config: GroupConfig) -> GroupConfig {
        GroupConfig {
            name: self.name.clone(),
            max_retries: self.max_retries.map_or(config.max_retries, |count| count.try_into().unwrap_or(i32::MAX)),
            may_consume: self.may_consume.unwrap_or(config.may_consume),
            is_orderly: self.is_orderly.unwrap_or(config.is_orderly),
            ..config
        }
    }
}

impl Plan<Vec<GroupChange>> {
    pub(super) fn apply_group(group: GroupUpdate, mode: Mode) -> Self {
        Self::checked(|| {
            name::check_group(&group.name)?;
            Ok(masters(group.cluster.clone()).then(move |(_, brokers)| Ok(group.apply(mode, brokers))))
        })
    }
}
