//! The replica sets of brokers in controller mode.
//!
//! Name servers do not know of controllers, and a controller does not list its sets. So the name servers give the
//! brokers' names, the brokers' settings give their controllers, and those are asked about each name.

mod controller;
mod handover;
mod survey;

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

pub(super) use controller::Controller;
pub use handover::{Handover, MasterChange};
pub(super) use survey::{ControllerGroup, survey};

use super::cluster::cluster_info;
use super::{AdminError, Operation, Plan};

/// Where to look for replica sets, beyond what the registered brokers tell.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReplicaSetQuery {
    controllers: Option<String>,
    brokers: BTreeSet<String>,
}

/// All brokers of one name, among which a controller elects the master.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaSet {
    /// The name that they share.
    pub broker: String,
    /// Their cluster, if one of them is registered with a name server.
    pub cluster: Option<String>,
    /// What the controller says of them, or why that is not known.
    pub state: Result<ReplicaSetState, AdminError>,
}

/// What a controller says of a [`ReplicaSet`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaSetState {
    /// The `host:port` of the controller that leads.
    pub controller: String,
    /// The id of the member that was elected last, unless the controller has found it dead and nobody to replace it.
    pub master_id: Option<u64>,
    /// It grows with each election, also with one that fails.
    pub master_epoch: u32,
    /// It grows with each change to the sync-state set.
    pub sync_state_set_epoch: u32,
    /// Every member that the controller remembers, by id.
    pub replicas: Vec<Replica>,
}

/// One member of a [`ReplicaSet`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    /// Its permanent id. Name servers know it by 0 instead while it is the master.
    pub id: u64,
    /// The `host:port` that it advertises.
    pub address: String,
    /// Whether the controller gets its heartbeats.
    pub is_alive: bool,
    /// Whether it is in the sync-state set, from which the master is elected.
    pub is_in_sync: bool,
    /// Where its log ends, or why it did not say. One that is not alive is not asked.
    pub log_end: Result<u64, AdminError>,
    /// How far a slave's log ends before the master's, if both are known. The two are not read at the same instant.
    pub lag_bytes: Option<u64>,
    /// Its `allAckInSyncStateSet`, if its settings could be read.
    pub waits_for_sync_state_set: Option<bool>,
    /// Its `asyncLearner`, if its settings could be read. A learner never joins the sync-state set.
    pub is_learner: Option<bool>,
}

impl ReplicaSetQuery {
    /// The sets that have a registered broker, under the controllers that its settings name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks these controllers, written as `host:port;host:port`, in place of those in the brokers' settings.
    pub fn controllers(self, list: impl Into<String>) -> Self {
        Self { controllers: Some(list.into()), ..self }
    }

    /// Adds the set of this name, even if none of its brokers is registered. That needs [`controllers`](Self::controllers).
    pub fn broker(mut self, name: impl Into<String>) -> Self {
        self.brokers.insert(name.into());
        self
    }

    pub(super) fn check(&self) -> Result<(), AdminError> {
        self.controllers.as_deref().map_or(Ok(()), |list| controller::parse(list).map(drop))
    }
}

impl ReplicaSetState {
    /// The master, if there is one and it is alive.
    pub fn master(&self) -> Option<&Replica> {
        self.replicas.iter().find(|replica| Some(replica.id) == self.master_id && replica.is_alive)
    }

    /// The members of the sync-state set, the master included.
    pub fn sync_state_set(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.is_in_sync)
    }

    /// Tells people who is in the sync-state set and who is alive, which is what decides an election.
    pub fn describe_members(&self) -> String {
        let alive = self.replicas.iter().filter(|replica| replica.is_alive);
        format!("in the sync-state set: {}; alive: {}", describe(self.sync_state_set()), describe(alive))
    }
}

impl Operation<Vec<ReplicaSet>> {
    /// Tells what the controllers know of each replica set, by name, and where each member's log ends. It is empty if no
    /// broker is in controller mode.
    ///
    /// A set whose controllers give no answer is listed with the error. So is a name that has slaves and whose brokers
    /// refuse to show their settings, since it may be in controller mode.
    pub fn replica_sets(query: ReplicaSetQuery) -> Self {
        Self::new(move |_| {
            Plan::checked(|| {
                query.check()?;
                let found = cluster_info().then(move |info| Ok(survey(info.brokers.into_values().collect(), &query)));
                Ok(found.map(survey::Survey::into_sets))
            })
        })
    }
}

/// Such as `1 at 10.0.0.1:10911, 2 at 10.0.0.2:10911`, or `none`.
pub(super) fn describe<'r>(replicas: impl IntoIterator<Item = &'r Replica>) -> String {
    let each: Vec<_> = replicas.into_iter().map(|it| format!("{} at {}", it.id, it.address.escape_debug())).collect();
    if each.is_empty() { "none".into() } else { each.join(", ") }
}
