//! Finds replica sets that have no master, or that would not outlast the loss of theirs.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use super::check::{Check, Stage};
use crate::admin::plan::{Answer, Peer};
use crate::admin::replicas::describe;
use crate::admin::{AdminErrorKind, Replica, ReplicaSet, ReplicaSetState, ShellWord};
use crate::wire::commands::ClusterInfo;

const STAGE: Stage = Stage::Replicas;
/// Far more than a master writes between the readings of its own log's end and of a slave's.
const MAX_LAG_BYTES: u64 = 64 << 20;

/// The brokers that each name server knows. One that gave no answer or knows none has been reported, and is left out.
pub(super) struct Routes(Vec<(Peer, ClusterInfo)>);

impl Routes {
    pub(super) fn new(answers: &[Answer]) -> Self {
        let views = answers.iter().filter_map(|answer| Some((answer.peer.clone(), answer.json::<ClusterInfo>().ok()?)));
        Self(views.filter(|(_, info)| !info.brokers.is_empty()).collect())
    }

    pub(super) fn has_master(&self, name: &str) -> bool {
        self.masters(name).any(|(_, master)| master.is_some())
    }

    /// Each name server, with the address that it has for the master of `name`.
    fn masters(&self, name: &str) -> impl Iterator<Item = (&Peer, Option<&str>)> {
        self.0.iter().map(move |(peer, info)| (peer, info.brokers.get(name).and_then(|broker| broker.master())))
    }
}

pub(super) fn check(set: &ReplicaSet, routes: &Routes) -> Vec<Check> {
    let name = &set.broker;
    let state = match &set.state {
        Ok(state) => state,
        Err(error) => {
            let advice = match error.kind() {
                AdminErrorKind::Refused => {
                    "If it has a controller, name that with --controller, or use an administrator's keys."
                }
                _ => "Check the broker's name, and that controllerAddr names the controllers that it has joined.",
            };
            return vec![STAGE.warn(format!("the replicas of {name:?} could not be checked: {error}"), advice)];
        }
    };
    let Some(master) = state.master() else { return vec![explain_no_master(set, state)] };

    let mut checks: Vec<_> = routes.masters(name).filter_map(|routed| check_route(name, master, routed)).collect();
    let slaves = state.replicas.iter().filter(|it| it.id != master.id && it.is_learner != Some(true));
    if state.sync_state_set().all(|it| it.id == master.id) && slaves.clone().next().is_some() {
        checks.push(STAGE.warn(
            format!("the master of {name:?} is alone in the sync-state set"),
            "It has the only sure copy of new messages, and no other broker can be elected. A slave joins by catching up.",
        ));
    }
    checks.extend(slaves.filter_map(|slave| check_slave(name, slave)));
    checks.extend(check_acknowledgement(name, state));
    if checks.is_empty() {
        let (id, epoch) = (master.id, state.master_epoch);
        let members = describe(state.sync_state_set());
        checks.push(
            STAGE.pass(format!("{name:?} has the master {id} at epoch {epoch}; in the sync-state set: {members}")),
        );
    }
    checks
}

fn explain_no_master(set: &ReplicaSet, state: &ReplicaSetState) -> Check {
    let finding = format!("{:?} has no master; {}", set.broker, state.describe_members());
    if state.sync_state_set().any(|member| member.is_alive) {
        return STAGE.fail(finding, "A member of the set is alive, so an election is due within seconds. Try again.");
    }
    let (controller, name) = (ShellWord(&state.controller), ShellWord(&set.broker));
    let cluster = ShellWord(set.cluster.as_deref().unwrap_or("CLUSTER"));
    let mut advice = String::from("Start a member of the sync-state set: only those are sure to have every message.");
    if state.replicas.iter().any(|replica| replica.is_alive) {
        advice += &format!(
            " If they are gone for good, `mqadmin updateControllerConfig -a {controller} -k \
             enableElectUncleanMaster -v true` lets another broker be elected, and what it lacks is lost; set it back \
             afterwards."
        );
    }
    advice += &format!(
        " To start over with new, empty brokers of this name, first have the controller forget the old ones: `mqadmin \
         cleanBrokerMetadata -a {controller} -c {cluster} -bn {name}`."
    );
    STAGE.fail(finding, advice)
}

fn check_route(name: &str, master: &Replica, (name_server, routed): (&Peer, Option<&str>)) -> Option<Check> {
    (routed != Some(master.address.as_str())).then(|| {
        let (elected, routed) = (describe([master]), routed.unwrap_or("none").escape_debug());
        STAGE.fail(
            format!("the controller has elected {elected} as the master of {name:?}, but {name_server} has {routed}"),
            "Just after an election, try again. Otherwise check that the elected broker reaches the controller, and \
             that this name server is in its namesrvAddr.",
        )
    })
}

fn check_slave(name: &str, slave: &Replica) -> Option<Check> {
    const CATCH_UP: &str = "If the lag does not fall, check its log, its disk, and that it reaches the master's \
                            brokerIP2 and haListenPort.";
    let who = format!("the slave {} of {name:?}", describe([slave]));
    let behind = slave.lag_bytes.map(|lag| format!(", and is {lag} bytes behind")).unwrap_or_default();
    match (&slave.log_end, slave.lag_bytes) {
        _ if !slave.is_alive => Some(STAGE.warn(
            format!("{who} is not alive"),
            format!(
                "Start it. If it is gone for good, `mqadmin cleanBrokerMetadata` with `-b {}` forgets it.",
                slave.id
            ),
        )),
        _ if !slave.is_in_sync => Some(STAGE.warn(format!("{who} is not in the sync-state set{behind}"), CATCH_UP)),
        (Err(error), _) => Some(STAGE.warn(
            format!("the lag of {who} could not be checked: {error}"),
            "Try again. With access control, use an account that may read this.",
        )),
        (_, Some(lag)) if lag > MAX_LAG_BYTES => Some(STAGE.warn(format!("{who} is {lag} bytes behind"), CATCH_UP)),
        _ => None,
    }
}

/// A slave's setting counts too, from when it is elected.
fn check_acknowledgement(name: &str, state: &ReplicaSetState) -> Option<Check> {
    let is_unsafe = |it: &&Replica| it.waits_for_sync_state_set == Some(false) && it.is_learner != Some(true);
    let members: Vec<_> = state.replicas.iter().filter(is_unsafe).collect();
    (!members.is_empty()).then(|| {
        STAGE.warn(
            format!("in {name:?}, allAckInSyncStateSet is off on {}", describe(members)),
            "Such a master acknowledges messages that the next one may lack, so a failover loses them. Set \
             allAckInSyncStateSet=true on every member.",
        )
    })
}
