//! What follows from the controllers' answers: the broker's id, its role and its sync-state set.

use alloc::format;
use alloc::string::{String, ToString};

use super::call::{Call, Election, read_set};
use super::identity::Identity;
use super::succession::Succession;
use super::sync_state::SyncState;
use super::{Assignment, Controller, RETRY_DELAY, RunningCall};
use crate::Instant;
use crate::broker::common::{Environment, Event};
use crate::broker::work::{Log, Pending};
use crate::remoting::Failure;
use crate::replication::Replicator;
use crate::storage::{self, Error, ReplicaFile};
use crate::wire::commands::{ElectedMaster, NextBrokerIdResponse, SyncStateSet};
use crate::wire::{Frame, ResponseCode as Code};

const START_AS_NEW: &str = "if the controllers' data was lost or cleaned, remove the files brokerIdentity and \
                            epochFileCheckpoint from the data directory, and start the broker with the longest log first";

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
}
