//! Moving the master's role to another member of the sync-state set.

use alloc::format;
use alloc::string::String;
use core::cmp::Reverse;
use core::time::Duration;

use super::{Replica, ReplicaSet, ReplicaSetQuery, ReplicaSetState, survey};
use crate::Instant;
use crate::admin::cluster::cluster_info;
use crate::admin::plan::{Answer, Peer, Target, ask_within, pause};
use crate::admin::{AdminError, AdminErrorKind, Operation, Plan};
use crate::remoting::Request;
use crate::wire::commands::{BrokerData, ClusterInfo, ElectMasterRequest, ElectedMaster};
use crate::wire::{RequestCode, ResponseCode};

/// How long after the election the name servers have to route to the new master.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(30);
const ROUTE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A name server that is silent for this long is passed over in that poll.
const ROUTE_POLL_TIMEOUT: Duration = Duration::from_secs(3);

/// A change of master that an operator asks for, as before the maintenance of a host.
#[derive(Clone, Debug)]
#[must_use]
pub struct Handover {
    broker: String,
    to: Option<u64>,
    controllers: Option<String>,
    is_forced: bool,
}

/// What a [`Handover`] has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MasterChange {
    /// The id of the master until now. It is `master_id` if the broker that was named had the role already.
    pub previous_master_id: Option<u64>,
    /// The id of the new master.
    pub master_id: u64,
    /// The `host:port` that it advertises.
    pub master_address: String,
    /// The number of its election.
    pub master_epoch: u32,
    /// How long after the election every name server that answers routed to it, or why they still did not after 30 s.
    /// The election holds either way.
    pub routed_after: Result<Duration, AdminError>,
}

impl Handover {
    /// For the replica set of this name, to the live slave in its sync-state set that has the longest log.
    pub fn new(broker: impl Into<String>) -> Self {
        Self { broker: broker.into(), to: None, controllers: None, is_forced: false }
    }

    /// Names the new master by its permanent id. Then the handover is safe to repeat.
    pub fn to(self, id: u64) -> Self {
        Self { to: Some(id), ..self }
    }

    /// Asks these controllers, written as `host:port;host:port`, in place of those in the brokers' settings.
    pub fn controllers(self, list: impl Into<String>) -> Self {
        Self { controllers: Some(list.into()), ..self }
    }

    /// Sets whether to go on although the master has `allAckInSyncStateSet` off, which can lose acknowledged messages, or
    /// although the new master does not answer this client.
    pub fn force(self, is_forced: bool) -> Self {
        Self { is_forced, ..self }
    }

    fn carry_out(self, set: ReplicaSet) -> Result<Plan<MasterChange>, AdminError> {
        let state = set.state?;
        let successor = self.successor(&state)?;
        if !self.is_forced && state.master_id != Some(successor.id) {
            check_safety(&state, successor)?;
        }
        let (previous_master_id, master_id) = (state.master_id, successor.id);
        let master_address = successor.address.clone();
        let election = elect(&state.controller, set.cluster.as_deref().unwrap_or_default(), &self.broker, master_id);
        Ok(election.then(move |(master_epoch, elected_at)| {
            Ok(await_route(self.broker, master_address.clone(), elected_at).into_result().map(move |routed_after| {
                MasterChange { previous_master_id, master_id, master_address, master_epoch, routed_after }
            }))
        }))
    }

    /// This is not left to the controller, which would elect a broker outside the set if unclean elections are on.
    fn successor<'s>(&self, state: &'s ReplicaSetState) -> Result<&'s Replica, AdminError> {
        let name = &self.broker;
        let refuse = |kind, reason: String| AdminError::new(kind, format!("{reason} ({})", state.describe_members()));
        let Some(id) = self.to else {
            let slaves = state.sync_state_set().filter(|it| it.is_alive && Some(it.id) != state.master_id);
            let best = slaves.max_by_key(|it| (it.log_end.as_ref().ok().copied(), Reverse(it.id)));
            let none = || format!("no slave of {name:?} is both alive and in the sync-state set");
            return best.ok_or_else(|| refuse(AdminErrorKind::Refused, none()));
        };
        match state.replicas.iter().find(|replica| replica.id == id) {
            None => Err(refuse(AdminErrorKind::NotFound, format!("{name:?} has no member with the id {id}"))),
            Some(named) if !named.is_alive => {
                Err(refuse(AdminErrorKind::Refused, format!("member {id} of {name:?} is not alive")))
            }
            Some(named) if !named.is_in_sync => Err(refuse(
                AdminErrorKind::Refused,
                format!("member {id} of {name:?} is not in the sync-state set, so it may lack messages"),
            )),
            Some(named) => Ok(named),
        }
    }
}

impl Operation<MasterChange> {
    /// Has the controller make another member of a sync-state set the master, and waits up to 30 s for the name servers
    /// to route to it.
    pub fn hand_over(handover: Handover) -> Self {
        let query = ReplicaSetQuery { controllers: handover.controllers.clone(), ..ReplicaSetQuery::new() };
        let query = query.broker(&handover.broker);
        Self::new(move |_| {
            Plan::checked(|| {
                query.check()?;
                let name = handover.broker.clone();
                let found = cluster_info().then(move |info| {
                    Ok(survey(
                        info.brokers.into_values().filter(|broker| broker.name == name).take(1).collect(),
                        &query,
                    ))
                });
                Ok(found.then(move |found| {
                    handover.carry_out(found.into_sets().pop().expect("a set that the query names is always reported"))
                }))
            })
        })
    }
}

fn check_safety(state: &ReplicaSetState, successor: &Replica) -> Result<(), AdminError> {
    if state.master().is_some_and(|master| master.waits_for_sync_state_set == Some(false)) {
        let message = "the master has allAckInSyncStateSet off, so its slaves may lack messages that it has \
                       acknowledged; turn that on, or stop the producers and force the handover";
        return Err(AdminError::new(AdminErrorKind::Refused, message));
    }
    match &successor.log_end {
        // A frozen broker counts as alive for some seconds. Once elected it is alone in the set, and cannot be replaced.
        Err(error) if error.kind() == AdminErrorKind::Unreachable => {
            Err(error.clone().context("the new master must answer, unless the handover is forced"))
        }
        _ => Ok(()),
    }
}

/// Gives the master's epoch, and when the controller told it.
fn elect(controller: &str, cluster: &str, name: &str, id: u64) -> Plan<(u32, Instant)> {
    let header = ElectMasterRequest { cluster, name, id: id.cast_signed(), designated: true };
    Peer::controller(controller).ask(Request::new(RequestCode::CONTROLLER_ELECT_MASTER, &header)).try_map(|answer| {
        let response = answer.response().map_err(|error| error.context("the master may or may not have changed"))?;
        if response.response_code() != ResponseCode::CONTROLLER_MASTER_STILL_EXIST {
            answer.frame()?;
        }
        let master: ElectedMaster = response.fields.parse().map_err(|error| answer.malformed(error))?;
        Ok((master.epoch.ok_or_else(|| answer.malformed("it has no masterEpoch"))?, answer.received_at))
    })
}

/// Asks until every name server that answers has `address` as the master of `name`. Gives the time since `elected_at`.
fn await_route(name: String, address: String, elected_at: Instant) -> Plan<Duration> {
    let request = Request::new(RequestCode::GET_BROKER_CLUSTER_INFO, &());
    ask_within(Target::EachNameServer, request, ROUTE_POLL_TIMEOUT).then(move |answers| {
        let waited = answers.iter().map(|it| it.received_at.duration_since(elected_at)).max().unwrap_or_default();
        match check_routes(&answers, &name, &address) {
            Ok(()) => Ok(Plan::done(waited)),
            Err(error) if waited >= ROUTE_TIMEOUT => {
                Err(error.context(format_args!("{ROUTE_TIMEOUT:?} after the election")))
            }
            Err(_) => Ok(pause(ROUTE_POLL_INTERVAL).then(move |()| Ok(await_route(name, address, elected_at)))),
        }
    })
}

fn check_routes(answers: &[Answer], name: &str, address: &str) -> Result<(), AdminError> {
    let any_has_answered = answers.iter().any(Answer::succeeded);
    for answer in answers.iter().filter(|answer| answer.succeeded() || !any_has_answered) {
        let info: ClusterInfo = answer.json()?;
        if info.brokers.get(name).and_then(BrokerData::master) != Some(address) {
            let message = format!("{} does not route to the new master", answer.peer);
            return Err(AdminError::new(AdminErrorKind::Incomplete, message));
        }
    }
    Ok(())
}
