//! When to send what to the controllers.

use core::time::Duration;

use super::call::Call;
use super::group::answer_deadline;
use super::identity::Identity;
use super::sync_state::SyncState;
use super::{Controller, RunningCall};
use crate::broker::common::Environment;
use crate::broker::config::BrokerConfig;
use crate::broker::work::{Asked, Log, Pending};
use crate::remoting::{Endpoint, Request};
use crate::replication::Replicator;
use crate::wire::RequestCode;
use crate::wire::commands::{BrokerHeartbeatRequest, ReplicaHeartbeatRequest};
use crate::{Instant, storage};

/// How often the broker asks who is master while it has none to follow.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two polls, since anybody can send the notice that prompts one.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How often a slave asks for an election while its master's heartbeat is overdue.
const ELECTION_REQUEST_INTERVAL: Duration = Duration::from_millis(250);
/// A leader that takes longer over a call may have been replaced.
const SLOW_CALL: Duration = Duration::from_secs(1);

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
