//! From the brokers that name servers know to their controllers, and from those to each member of each set.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::controller::{self, Controller};
use super::{Replica, ReplicaSet, ReplicaSetQuery, ReplicaSetState};
use crate::admin::plan::Peer;
use crate::admin::{AdminError, AdminErrorKind, Plan, settings};
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::{BrokerData, EpochList, ReplicaInfo, ReplicaSetInfo};

/// All that was found.
pub(in crate::admin) struct Survey {
    pub groups: Vec<ControllerGroup>,
    /// The sets whose controllers are not known, each with the reason as its state.
    pub without_controllers: Vec<ReplicaSet>,
}

/// The controllers of one list, and the sets that are theirs.
pub(in crate::admin) struct ControllerGroup {
    pub controllers: Vec<Controller>,
    /// Why no leader has answered. It is then the state of each set too.
    pub failure: Option<AdminError>,
    pub sets: Vec<ReplicaSet>,
}

/// What the name servers and the brokers themselves say of one broker name.
struct Brokers {
    registered: BrokerData,
    /// Whether the query names it. Then it is reported whatever is found.
    is_named: bool,
    /// By address.
    settings: BTreeMap<String, Result<Settings, AdminError>>,
}

/// The settings of a broker that concern a failover.
struct Settings {
    /// `None` outside controller mode.
    controllers: Option<String>,
    waits_for_sync_state_set: bool,
    is_learner: bool,
}

/// Looks at the `registered` brokers, and at those that `query` names. It never fails as a whole.
pub(in crate::admin) fn survey(mut registered: Vec<BrokerData>, query: &ReplicaSetQuery) -> Plan<Survey> {
    for name in &query.brokers {
        if registered.iter().all(|broker| broker.name != *name) {
            registered.push(BrokerData { name: name.clone(), ..BrokerData::default() });
        }
    }
    let given = query.controllers.clone();
    Plan::all(registered.into_iter().map(|broker| Brokers::ask(broker, query))).then(move |all| {
        let mut by_controllers = BTreeMap::<_, Vec<_>>::new();
        let mut without_controllers = Vec::new();
        for brokers in all {
            match brokers.controllers(given.as_deref()) {
                Ok(Some(controllers)) => by_controllers.entry(controllers).or_default().push(brokers),
                Ok(None) => {}
                Err(error) => without_controllers.push(brokers.to_set(Err(error))),
            }
        }
        let groups = Plan::all(by_controllers.into_iter().map(|(peers, sets)| ask_controllers(peers, sets)));
        Ok(groups.map(|groups| Survey { groups, without_controllers }))
    })
}

impl Survey {
    /// By name.
    pub(super) fn into_sets(self) -> Vec<ReplicaSet> {
        let mut sets = self.without_controllers;
        sets.extend(self.groups.into_iter().flat_map(|group| group.sets));
        sets.sort_by(|a, b| a.broker.cmp(&b.broker));
        sets
    }
}

impl Brokers {
    fn ask(registered: BrokerData, query: &ReplicaSetQuery) -> Plan<Self> {
        let is_named = query.brokers.contains(&registered.name);
        let settings = Plan::all(registered.addresses.values().cloned().map(|address| {
            let values = settings::values(&Peer::broker(&registered.name, &address));
            values.map(|values| Settings::new(&values)).into_result().map(move |settings| (address, settings))
        }));
        settings.map(move |settings| Self { registered, is_named, settings: settings.into_iter().collect() })
    }

    /// The controllers to ask about this name, or `None` if it is to be left out.
    fn controllers(&self, given: Option<&str>) -> Result<Option<Vec<Peer>>, AdminError> {
        let name = &self.registered.name;
        let has_answered = self.settings.values().any(Result::is_ok);
        if let Some(list) = given.filter(|_| self.is_named || !has_answered) {
            return controller::parse(list).map(Some);
        }
        if let Some(own) = self.own_controllers() {
            return controller::parse(given.unwrap_or(own)).map(Some);
        }
        let error = match self.settings.values().find_map(|settings| settings.as_ref().err()) {
            Some(error) if !has_answered => error.clone().context("only its settings would name a controller"),
            _ if has_answered => AdminError::new(
                AdminErrorKind::Unsupported,
                format!("the broker {name:?} is not in controller mode, which enableControllerMode turns on"),
            ),
            _ => AdminError::new(
                AdminErrorKind::NotFound,
                format!("the name server knows no broker {name:?}; if none of that name is up, name the controllers"),
            ),
        };
        // A broker that does not answer shows in the list of brokers. One that refuses does not, but if it stands alone
        // nothing points to a controller.
        let has_slaves = self.registered.addresses.keys().any(|&id| id != BrokerData::MASTER_ID);
        if self.is_named || (error.kind() == AdminErrorKind::Refused && has_slaves) { Err(error) } else { Ok(None) }
    }

    fn own_controllers(&self) -> Option<&str> {
        self.settings.values().flatten().find_map(|settings| settings.controllers.as_deref())
    }

    /// Whether it is worth telling that the controllers do not know this name. Otherwise it was only a guess.
    fn is_expected(&self) -> bool {
        self.is_named || self.own_controllers().is_some()
    }

    fn to_set(&self, state: Result<ReplicaSetState, AdminError>) -> ReplicaSet {
        let BrokerData { name, cluster, addresses, .. } = &self.registered;
        ReplicaSet { broker: name.clone(), cluster: (!addresses.is_empty()).then(|| cluster.clone()), state }
    }
}

impl Settings {
    fn new(values: &BTreeMap<String, String>) -> Self {
        let is_on = |key: &str| values.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let addresses = || values.get("controllerAddr").cloned().unwrap_or_default();
        Self {
            controllers: is_on("enableControllerMode").then(addresses),
            waits_for_sync_state_set: is_on("allAckInSyncStateSet"),
            is_learner: is_on("asyncLearner"),
        }
    }
}

fn ask_controllers(peers: Vec<Peer>, all: Vec<Brokers>) -> Plan<ControllerGroup> {
    Plan::all(peers.into_iter().map(controller::ask_for_leader)).then(move |controllers| {
        let names: Vec<_> = all.iter().map(|brokers| brokers.registered.name.as_str()).collect();
        let table = controller::read_sets(&controllers, &names).into_result();
        Ok(table.then(move |table| {
            let (leader, mut table) = match table {
                Ok(answer) => answer,
                Err(error) => {
                    let sets = all.iter().map(|brokers| brokers.to_set(Err(error.clone()))).collect();
                    return Ok(Plan::done(ControllerGroup { controllers, failure: Some(error), sets }));
                }
            };
            let sets = all.into_iter().filter_map(|brokers| match table.sets.remove(&brokers.registered.name) {
                Some(info) => Some(ask_members(brokers, &leader, info)),
                None => brokers.is_expected().then(|| {
                    let message = format!("{leader} knows no broker {:?}", brokers.registered.name);
                    Plan::done(brokers.to_set(Err(AdminError::new(AdminErrorKind::NotFound, message))))
                }),
            });
            Ok(Plan::all(sets).map(move |sets| ControllerGroup { controllers, failure: None, sets }))
        }))
    })
}

fn ask_members(brokers: Brokers, leader: &Peer, info: ReplicaSetInfo) -> Plan<ReplicaSet> {
    let ReplicaSetInfo { master_id, master_epoch, sync_state_set_epoch, in_sync, not_in_sync, .. } = info;
    let controller = String::from(&*leader.address);
    let members = in_sync.into_iter().map(|it| (it, true)).chain(not_in_sync.into_iter().map(|it| (it, false)));
    let replicas = Plan::all(members.map(|(member, is_in_sync)| ask_member(&brokers, member, is_in_sync)));
    replicas.map(move |mut replicas| {
        replicas.sort_by_key(|replica| replica.id);
        let master_end = replicas.iter().find(|it| Some(it.id) == master_id).and_then(|it| it.log_end.clone().ok());
        for slave in replicas.iter_mut().filter(|replica| Some(replica.id) != master_id) {
            slave.lag_bytes = master_end.zip(slave.log_end.as_ref().ok()).map(|(end, own)| end.saturating_sub(*own));
        }
        brokers.to_set(Ok(ReplicaSetState { controller, master_id, master_epoch, sync_state_set_epoch, replicas }))
    })
}

fn ask_member(brokers: &Brokers, member: ReplicaInfo, is_in_sync: bool) -> Plan<Replica> {
    let ReplicaInfo { id, address, is_alive, .. } = member;
    let peer = Peer::broker(&brokers.registered.name, &address);
    let log_end = if is_alive {
        let epochs = peer.fetch::<EpochList>(Request::new(RequestCode::GET_BROKER_EPOCH_CACHE, &()));
        epochs.map(|epochs| epochs.log_end).into_result()
    } else {
        Plan::done(Err(AdminError::new(AdminErrorKind::Unreachable, format!("{peer} sends no heartbeats"))))
    };
    let settings = brokers.settings.get(&address).and_then(|settings| settings.as_ref().ok());
    let waits_for_sync_state_set = settings.map(|settings| settings.waits_for_sync_state_set);
    let is_learner = settings.map(|settings| settings.is_learner);
    log_end.map(move |log_end| Replica {
        id,
        address,
        is_alive,
        is_in_sync,
        log_end,
        lag_bytes: None,
        waits_for_sync_state_set,
        is_learner,
    })
}
