//! The broker's dealings with Apache's controller, which gives it an id and a role.
//!
//! One [`Call`] at a time goes to the controller that leads. The broker gets an id, registers, and then asks who is
//! master: from time to time, and whenever a notice or a refusal suggests a change. The result is an [`Assignment`],
//! which `role_change` carries out.

mod call;
mod group;
mod identity;
mod succession;
mod sync_state;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::time::Duration;

use call::{Call, Election, read_set};
use group::{ControllerGroup, answer_deadline};
use identity::Identity;
use succession::Succession;
use sync_state::SyncState;

use crate::Instant;
use crate::broker::common::{Environment, Event, Refusal, ReplicaStatus, StartError};
use crate::broker::config::BrokerConfig;
use crate::broker::work::{Asked, Log, Pending};
use crate::remoting::{Endpoint, Failure, Request, RequestId};
use crate::replication::{Master, Replicator};
use crate::storage::{self, Error, Recovered, ReplicaFile};
use crate::wire::commands::{
    BrokerHeartbeatRequest, ElectedMaster, NextBrokerIdResponse, ReplicaHeartbeatRequest, SyncStateSet,
};
use crate::wire::{Frame, RequestCode, ResponseCode as Code};

/// The pause after a call that has failed.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How often the broker asks who is master while it has none to follow.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two polls, since anybody can send the notice that prompts one.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How often a slave asks for an election while its master's heartbeat is overdue.
const ELECTION_REQUEST_INTERVAL: Duration = Duration::from_millis(250);
/// A leader that takes longer over a call may have been replaced.
const SLOW_CALL: Duration = Duration::from_secs(1);

pub(crate) struct Controller {
    group: ControllerGroup,
    identity: Identity,
    is_saving_identity: bool,
    is_registered: bool,
    election: Election,
    running: Option<RunningCall>,
    /// The call that the last answer has made necessary.
    follow_up: Option<Call>,
    paused_until: Instant,
    last_poll: Instant,
    is_poll_wanted: bool,
    last_election_request: Instant,
    assignment: Option<Assignment>,
    is_assignment_new: bool,
    succession: Option<Succession>,
    /// Set while the broker serves as the master.
    sync_state: Option<SyncState>,
    last_failure: Option<String>,
}

/// The role that the controller has given the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Assignment {
    Master {
        epoch: u32,
    },
    /// `master` is the master's main address, if the replica set has one.
    Slave {
        id: u64,
        epoch: u32,
        master: Option<Arc<str>>,
    },
}

struct RunningCall {
    call: Call,
    request: RequestId,
    leader: Arc<str>,
    began: Instant,
}

/// What the broker asks of this part.
impl Controller {
    pub(crate) fn new(config: &BrokerConfig, recovered: &Recovered) -> Result<Self, StartError> {
        Ok(Self {
            group: ControllerGroup::new(&config.controller),
            identity: Identity::load(config, recovered)?,
            is_saving_identity: false,
            is_registered: false,
            election: Election::default(),
            running: None,
            follow_up: None,
            paused_until: Instant::START,
            last_poll: Instant::START,
            is_poll_wanted: true,
            last_election_request: Instant::START,
            assignment: None,
            is_assignment_new: false,
            succession: None,
            sync_state: None,
            last_failure: None,
        })
    }

    pub(crate) fn assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref()
    }

    /// The assignment, once after it has changed.
    pub(crate) fn poll_assignment(&mut self) -> Option<Assignment> {
        if core::mem::take(&mut self.is_assignment_new) { self.assignment.clone() } else { None }
    }

    /// Has the assignment given again in a while, because it could not be carried out.
    pub(crate) fn assign_again(&mut self, env: &mut Environment, error: &Error) {
        self.assignment = None;
        self.is_poll_wanted = true;
        self.paused_until = env.now.monotonic + RETRY_DELAY;
        self.report(env, format!("this broker is elected, but cannot record its epoch: {error}"));
    }

    /// Notes that the broker serves as the master from `log_end` on.
    pub(crate) fn begin_as_master(&mut self, log_end: u64) {
        self.sync_state = self.identity.id().map(|id| SyncState::new(id, log_end));
    }

    /// Takes the positions of a master's slaves, and returns its confirm offset.
    pub(crate) fn confirm_offset(&mut self, env: &Environment, master: &Master) -> Option<u64> {
        let state = self.sync_state.as_mut()?;
        Some(state.update(env.now.monotonic, &env.config.controller, master.log_end(), || master.replicas()))
    }

    /// Refuses a client's message that could not be confirmed.
    pub(crate) fn check_member_count(&self, config: &BrokerConfig) -> Result<(), Refusal> {
        let (count, least) = (self.election.set.members.len(), config.controller.min_member_count);
        if count < least as usize {
            let remark = format_args!("the sync-state set has {count} brokers, and minInSyncReplicas is {least}");
            return Err(Refusal::new(Code::SERVICE_NOT_AVAILABLE, remark));
        }
        Ok(())
    }

    pub(crate) fn is_member(&self, id: u64) -> bool {
        self.election.set.members.contains(&id)
    }

    /// The status, as far as this part knows it.
    pub(crate) fn status(&self) -> ReplicaStatus {
        ReplicaStatus {
            id: self.identity.id(),
            master_epoch: self.election.epoch,
            master_id: self.election.master_id(),
            sync_state_set: self.election.set.members.iter().copied().collect(),
            sync_state_set_epoch: self.election.set.epoch,
            is_controller_reachable: self.group.is_reachable(),
            ..ReplicaStatus::default()
        }
    }

    /// Takes a notice of an election. It has no signature, so it only makes the broker ask.
    pub(crate) fn handle_notice(&mut self) {
        self.is_poll_wanted = true;
    }

    pub(crate) fn disconnect(&self, endpoint: &mut Endpoint<Asked>) {
        self.group.disconnect(endpoint);
    }
}

/// Sending.
impl Controller {
    /// A slave that falls behind is noticed at the next heartbeat.
    pub(crate) fn next_deadline(&self, env: &Environment, replicator: &Replicator) -> Option<Instant> {
        let heartbeat = self.is_registered.then(|| self.group.next_heartbeat());
        let call = match &self.running {
            Some(running) => self.group.is_reachable().then(|| running.began + SLOW_CALL),
            None => self.next_call_due(env, replicator),
        };
        [heartbeat, call, self.group.next_lookup(&env.config.controller)].into_iter().flatten().min()
    }

    /// Sends whatever is due.
    pub(crate) fn run(
        &mut self,
        env: &Environment,
        endpoint: &mut Endpoint<Asked>,
        log: &mut Log,
        replicator: &Replicator,
    ) {
        let now = env.now.monotonic;
        if let Some(running) = self.running.take_if(|running| self.group.leader() != Some(&running.leader)) {
            endpoint.cancel(running.request);
            self.is_poll_wanted = true;
        }
        if self.running.as_ref().is_some_and(|running| running.began + SLOW_CALL <= now) {
            self.group.set_leader_in_doubt(true);
        }
        self.group.look_up_leader_if_due(env, endpoint);
        if let Some(id) = self.identity.id().filter(|_| self.is_registered && self.group.next_heartbeat() <= now) {
            self.group.send_heartbeat(env, endpoint, &heartbeat(&env.config, id, log, replicator));
        }
        if self.running.is_some() || self.next_call_due(env, replicator).is_none_or(|due| now < due) {
            return;
        }
        if let Some((file, content)) = self.identity.unsaved(&env.config) {
            self.is_saving_identity = true;
            log.replicate(storage::Request::SaveReplicaFile { file, content: Some(content) }, Pending::Identity);
        } else if let (Some(call), Some(leader)) = (self.take_call(env, replicator), self.group.leader().cloned()) {
            let (connection, request) = (endpoint.connect(env.now, &leader), call.request(&env.config, &self.election));
            let request = endpoint.request(connection, request, answer_deadline(env), Asked::Controller);
            self.running = Some(RunningCall { call, request, leader, began: now });
        }
    }

    fn next_call_due(&self, env: &Environment, replicator: &Replicator) -> Option<Instant> {
        self.group.leader().filter(|_| !self.is_saving_identity)?;
        let needs_change = |state: &SyncState| state.needs_change(env.now.monotonic, &env.config.controller);
        let is_ready =
            !self.is_registered || self.follow_up.is_some() || self.sync_state.as_ref().is_some_and(needs_change);
        let next = self.next_poll(env, replicator).min(self.next_election_request(env, replicator));
        Some(if is_ready { self.paused_until } else { self.paused_until.max(next) })
    }

    /// By itself the controller looks for silent masters only every 5 s. When it is asked, it replaces one whose
    /// heartbeats have timed out at once, and keeps any other.
    fn next_election_request(&self, env: &Environment, replicator: &Replicator) -> Instant {
        replicator.master_last_heard().map_or(Instant::NEVER, |heard| {
            let heartbeat_due = heard + env.config.replication.heartbeat_interval;
            heartbeat_due.max(self.last_election_request) + ELECTION_REQUEST_INTERVAL
        })
    }

    fn next_poll(&self, env: &Environment, replicator: &Replicator) -> Instant {
        let interval = env.config.controller.poll_interval;
        let is_searching = self.sync_state.is_none() && !replicator.has_matched();
        self.last_poll
            + match interval {
                _ if self.is_poll_wanted => MIN_POLL_INTERVAL,
                _ if is_searching => SEARCH_INTERVAL.min(interval),
                _ => interval,
            }
    }

    fn take_call(&mut self, env: &Environment, replicator: &Replicator) -> Option<Call> {
        let now = env.now.monotonic;
        let id = match &self.identity {
            Identity::Known(id) => *id,
            Identity::Claiming(claim) => return Some(Call::ClaimId(claim.clone())),
            _ => return Some(Call::NextId),
        };
        if !self.is_registered {
            Some(Call::Register { id })
        } else if self.follow_up.is_some() {
            self.follow_up.take()
        } else if self.next_poll(env, replicator) <= now {
            (self.last_poll, self.is_poll_wanted) = (now, false);
            Some(Call::Poll)
        } else if self.next_election_request(env, replicator) <= now {
            self.last_election_request = now;
            Some(Call::Elect { id })
        } else {
            let members = self.sync_state.as_mut()?.propose(now, &env.config.controller)?;
            Some(Call::AlterSet { id, members })
        }
    }
}

/// Receiving.
impl Controller {
    pub(crate) fn handle_leader(&mut self, env: &mut Environment, index: usize, answer: Result<Frame, Failure>) {
        if let Err(reason) = self.group.handle_lookup(env.now.monotonic, index, answer)
            && self.group.leader().is_none()
        {
            self.report(env, reason);
        }
    }

    pub(crate) fn handle_identity_saved(&mut self, now: Instant, log: &mut Log, result: Result<(), Error>) {
        self.is_saving_identity = false;
        match result {
            Ok(()) => self.identity.handle_saved(),
            Err(_) => self.paused_until = now + RETRY_DELAY,
        }
        if self.identity.id().is_some() {
            let removal = storage::Request::SaveReplicaFile { file: ReplicaFile::IdentityClaim, content: None };
            log.replicate(removal, Pending::Nothing);
        }
    }

    /// Takes the end of a call.
    pub(crate) fn handle_answer(
        &mut self,
        env: &mut Environment,
        replicator: &Replicator,
        answer: Result<Frame, Failure>,
    ) {
        let log_epoch = replicator.epochs().last().map_or(0, |epoch| epoch.number);
        let Some(RunningCall { call, leader, .. }) = self.running.take().filter(|_| !env.is_closing) else { return };
        let is_leading = answer.as_ref().is_ok_and(|response| response.response_code() != Code::CONTROLLER_NOT_LEADER);
        // The next outage is reported too.
        self.last_failure.take_if(|_| is_leading && !self.group.is_reachable());
        self.group.set_leader_in_doubt(!is_leading);
        let response = answer.map_err(|failure| failure.to_string());
        if let Err(reason) = response.and_then(|response| self.handle_response(env, call, log_epoch, &response)) {
            self.paused_until = env.now.monotonic + RETRY_DELAY;
            self.is_poll_wanted = true;
            self.report(env, format!("the controller at {leader}: {reason}"));
        }
    }

    fn handle_response(
        &mut self,
        env: &mut Environment,
        call: Call,
        log_epoch: u32,
        response: &Frame,
    ) -> Result<(), String> {
        let refusal = || format!("it answered {}: {:?}", response.response_code(), response.remark());
        match (call, response.response_code()) {
            (Call::NextId, Code::SUCCESS) => {
                let NextBrokerIdResponse { id } = response.fields.parse().map_err(|error| error.to_string())?;
                self.identity = Identity::chosen(&env.config, id, env.now.unix_ms);
            }
            (Call::ClaimId(claim), Code::SUCCESS) => self.identity = Identity::Granted(claim.id),
            // Another broker was quicker.
            (Call::ClaimId(_), Code::CONTROLLER_BROKER_ID_INVALID) => self.identity = Identity::Unknown,

            (Call::Register { id }, Code::SUCCESS) => {
                self.is_registered = true;
                // Unlike a poll, this answer names the master only if it is alive.
                let has_master = response.fields.parse().is_ok_and(|master: ElectedMaster<'_>| master.id.is_some());
                self.follow_up = (!has_master && !env.config.controller.is_learner).then_some(Call::Elect { id });
            }
            (Call::Register { id }, Code::CONTROLLER_BROKER_NEED_TO_BE_REGISTERED) => {
                return Err(format!("it does not know this broker's id {id}; {START_AS_NEW}"));
            }
            (Call::Poll, Code::SUCCESS) => self.handle_election(env, log_epoch, Election::read(response)?)?,

            (Call::Elect { .. }, Code::SUCCESS | Code::CONTROLLER_MASTER_STILL_EXIST) => self.is_poll_wanted = true,
            (Call::Elect { .. }, Code::CONTROLLER_ELECT_MASTER_FAILED) => self.report_no_master(env),
            (Call::HandOver { .. }, Code::SUCCESS) => self.is_poll_wanted = true,
            (Call::HandOver { .. }, Code::CONTROLLER_ELECT_MASTER_FAILED) => {
                return Err("it cannot elect another member of the sync-state set yet. This master has restarted and \
                            may lack acknowledged messages, so it goes on alone only after controllerHeartBeatTimeoutMills"
                    .into());
            }

            (Call::AlterSet { .. }, Code::SUCCESS) => {
                self.handle_set(env, read_set(response)?);
                self.is_poll_wanted |= self.sync_state.is_none();
            }
            (Call::AlterSet { .. }, Code::CONTROLLER_BROKER_NOT_ALIVE | Code::CONTROLLER_INVALID_REPLICAS) => {
                self.sync_state.iter_mut().for_each(SyncState::handle_refusal);
                return Err(refusal());
            }
            // There has been an election, or an earlier try has succeeded. A poll tells which.
            (
                Call::AlterSet { .. },
                Code::CONTROLLER_INVALID_MASTER
                | Code::CONTROLLER_FENCED_MASTER_EPOCH
                | Code::CONTROLLER_FENCED_SYNC_STATE_SET_EPOCH,
            ) => self.follow_up = Some(Call::Poll),
            _ => return Err(refusal()),
        }
        Ok(())
    }

    fn handle_election(&mut self, env: &mut Environment, log_epoch: u32, election: Election) -> Result<(), String> {
        let (Election { epoch, master, set }, Some(id)) = (election, self.identity.id()) else { return Ok(()) };
        let known = self.election.epoch.max(log_epoch);
        if epoch < known {
            return Err(format!("its master epoch is {epoch}, but this broker has seen {known}; {START_AS_NEW}"));
        }
        if epoch > self.election.epoch {
            // Nothing more is confirmed under the old epoch.
            self.sync_state = None;
            self.succession = None;
        }
        (self.election.epoch, self.election.master) = (epoch, master.clone());
        self.handle_set(env, set);
        match master {
            Some((master_id, _)) if master_id == id => self.accept_master_role(env, id),
            Some((_, address)) => self.assign(Assignment::Slave { id, epoch, master: Some(address) }),
            None => {
                // An old master must stop at once. As a slave, the name servers know the broker and tools can find it.
                if epoch > 0 {
                    self.assign(Assignment::Slave { id, epoch, master: None });
                }
                if env.config.controller.is_learner {
                    self.report_no_master(env);
                } else {
                    self.follow_up = Some(Call::Elect { id });
                }
            }
        }
        Ok(())
    }

    /// An election leaves the winner alone in the set, so with other members this broker was master before a restart.
    fn accept_master_role(&mut self, env: &Environment, id: u64) {
        let (now, Election { epoch, set, .. }) = (env.now.monotonic, &self.election);
        let assignment = Assignment::Master { epoch: *epoch };
        if set.members.iter().all(|&member| member == id) || self.assignment.as_ref() == Some(&assignment) {
            return self.assign(assignment);
        }
        let succession = self.succession.get_or_insert(Succession::new(now + env.config.controller.heartbeat_timeout));
        self.follow_up = Some(succession.next_call(now, id, &set.members));
    }

    fn report_no_master(&mut self, env: &mut Environment) {
        let Election { epoch, master: None, set } = &self.election else { return };
        if *epoch > 0 {
            let reason = format!(
                "the replica set has no master, as none of the sync-state set {:?} is alive; start one of them, or \
                 accept a loss with the controller's enableElectUncleanMaster",
                set.members
            );
            self.report(env, reason);
        }
    }

    fn handle_set(&mut self, env: &mut Environment, set: SyncStateSet) {
        if set.epoch <= self.election.set.epoch {
            return;
        }
        if let Some(state) = &mut self.sync_state {
            state.handle_new_set(set.members.clone());
            env.events
                .push(Event::SyncStateSetChanged { members: set.members.iter().copied().collect(), epoch: set.epoch });
        }
        self.election.set = set;
    }

    fn assign(&mut self, assignment: Assignment) {
        if self.assignment.as_ref() != Some(&assignment) {
            // A failure to take this very role is not reported again.
            self.last_failure.take_if(|_| self.assignment.is_some());
            (self.assignment, self.is_assignment_new) = (Some(assignment), true);
        }
    }

    fn report(&mut self, env: &mut Environment, reason: String) {
        if self.last_failure.as_ref() != Some(&reason) && !env.is_closing {
            self.last_failure = Some(reason.clone());
            env.events.push(Event::ControllerFailed { reason });
        }
    }
}

const START_AS_NEW: &str = "if the controllers' data was lost or cleaned, remove the files brokerIdentity and \
                            epochFileCheckpoint from the data directory, and start the broker with the longest log first";

fn heartbeat(config: &BrokerConfig, id: u64, log: &Log, replicator: &Replicator) -> Request {
    let BrokerConfig { cluster_name: cluster, name, controller, .. } = config;
    let position = ReplicaHeartbeatRequest {
        cluster,
        id,
        epoch: replicator.epochs().last().map_or(-1, |epoch| epoch.number.cast_signed()),
        log_end: log.queues().log_end().cast_signed(),
        confirm_offset: log.queues().confirm_offset().cast_signed(),
        timeout_ms: controller.heartbeat_timeout.as_millis().try_into().unwrap_or(u64::MAX),
        election_priority: controller.election_priority,
    };
    let address = &config.advertised_address();
    Request::new(RequestCode::BROKER_HEARTBEAT, &(BrokerHeartbeatRequest { name, address }, position))
}
