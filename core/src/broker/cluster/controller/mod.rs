//! The broker's dealings with Apache's controller, which gives it an id and a role.
//!
//! One [`Call`] at a time goes to the controller that leads. The broker gets an id, registers, and then asks who is
//! master: from time to time, and whenever a notice or a refusal suggests a change. The result is an [`Assignment`],
//! which `role_change` carries out. `requests.rs` decides what to send, and `answers.rs` what follows from each answer.

mod answers;
mod call;
mod group;
mod identity;
mod requests;
mod succession;
mod sync_state;

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::time::Duration;

use call::{Call, Election};
use group::ControllerGroup;
use identity::Identity;
use succession::Succession;
use sync_state::SyncState;

use crate::Instant;
use crate::broker::common::{Environment, Event, Refusal, ReplicaStatus, StartError};
use crate::broker::config::BrokerConfig;
use crate::broker::work::Asked;
use crate::remoting::{Endpoint, RequestId};
use crate::replication::Master;
use crate::storage::{Error, Recovered};
use crate::wire::ResponseCode as Code;

/// The pause after a call that has failed.
const RETRY_DELAY: Duration = Duration::from_millis(500);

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

    fn report(&mut self, env: &mut Environment, reason: String) {
        if self.last_failure.as_ref() != Some(&reason) && !env.is_closing {
            self.last_failure = Some(reason.clone());
            env.events.push(Event::ControllerFailed { reason });
        }
    }
}
