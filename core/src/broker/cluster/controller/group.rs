//! The group of controllers: finding the one that leads, and telling all of them that the broker is alive.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use crate::Instant;
use crate::broker::cluster::success;
use crate::broker::common::Environment;
use crate::broker::config::ControllerConfig;
use crate::broker::work::Asked;
use crate::remoting::{Endpoint, Failure, Request};
use crate::wire::commands::ControllerLeaderResponse;
use crate::wire::{Frame, RequestCode};

/// How often the controllers are asked for their leader while there is none, or it does not answer.
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct ControllerGroup {
    members: Vec<Member>,
    leader: Option<Arc<str>>,
    /// Whether the leader has failed a request since it last answered one.
    is_leader_in_doubt: bool,
    next_heartbeat: Instant,
}

struct Member {
    address: Arc<str>,
    lookup: Lookup,
}

#[derive(Clone, Copy)]
enum Lookup {
    Untried,
    Running,
    Ended { at: Instant, has_named_leader: bool },
}

impl ControllerGroup {
    pub(super) fn new(config: &ControllerConfig) -> Self {
        let member = |address: &String| Member { address: address.as_str().into(), lookup: Lookup::Untried };
        Self {
            members: config.addresses.iter().map(member).collect(),
            leader: None,
            is_leader_in_doubt: false,
            next_heartbeat: Instant::START,
        }
    }

    pub(super) fn leader(&self) -> Option<&Arc<str>> {
        self.leader.as_ref()
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.leader.is_some() && !self.is_leader_in_doubt
    }

    pub(super) fn set_leader_in_doubt(&mut self, is_in_doubt: bool) {
        self.is_leader_in_doubt = is_in_doubt;
    }

    pub(super) fn next_heartbeat(&self) -> Instant {
        self.next_heartbeat
    }

    pub(super) fn next_lookup(&self, config: &ControllerConfig) -> Option<Instant> {
        self.members.iter().filter_map(|member| member.lookup.due(self.lookup_interval(config))).min()
    }

    pub(super) fn look_up_leader_if_due(&mut self, env: &Environment, endpoint: &mut Endpoint<Asked>) {
        let interval = self.lookup_interval(&env.config.controller);
        for (index, member) in self.members.iter_mut().enumerate() {
            if member.lookup.due(interval).is_some_and(|due| due <= env.now.monotonic) {
                member.lookup = Lookup::Running;
                let request = Request::new(RequestCode::CONTROLLER_GET_METADATA_INFO, &());
                let connection = endpoint.connect(env.now, &member.address);
                endpoint.request(connection, request, answer_deadline(env), Asked::ControllerLeader(index));
            }
        }
    }

    /// Takes the end of a lookup. It is an error if no controller has named a leader.
    pub(super) fn handle_lookup(
        &mut self,
        now: Instant,
        index: usize,
        answer: Result<Frame, Failure>,
    ) -> Result<(), String> {
        let named = success(answer).and_then(|response| {
            let ControllerLeaderResponse { leader_address, is_leader, .. } =
                response.fields.parse().map_err(|error| error.to_string())?;
            let leader = leader_address.ok_or("it knows of no leader")?;
            // The address in the controllers' own list may be one that only they can reach, such as loopback.
            Ok(if is_leader == Some(true) { self.members[index].address.clone() } else { leader.into() })
        });
        self.members[index].lookup = Lookup::Ended { at: now, has_named_leader: named.is_ok() };
        let address = &self.members[index].address;
        match named {
            // One that is cut off from the others goes on naming their old leader, so its word counts only in need.
            Ok(leader) if leader == *address || !self.is_reachable() => {
                self.leader = Some(leader);
            }
            // Only the first one's reason is given, or the reports would take turns and never count as repeats.
            Err(reason) if index == 0 && self.members.iter().all(|member| member.lookup.has_failed()) => {
                return Err(format!("no controller names a leader; {address}: {reason}"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Each controller keeps its own table of who is alive, so all of them get the heartbeat.
    pub(super) fn send_heartbeat(&mut self, env: &Environment, endpoint: &mut Endpoint<Asked>, heartbeat: &Request) {
        self.next_heartbeat = env.now.monotonic + env.config.controller.heartbeat_interval;
        for address in self.addresses() {
            let connection = endpoint.connect(env.now, address);
            endpoint.request(connection, heartbeat.clone().oneway(), answer_deadline(env), Asked::Nothing);
        }
    }

    /// The controller takes the broker for dead as soon as its connection closes, and elects another.
    pub(super) fn disconnect(&self, endpoint: &mut Endpoint<Asked>) {
        for address in self.addresses() {
            if let Some(connection) = endpoint.connection_to(address) {
                endpoint.close(connection);
            }
        }
    }

    fn addresses(&self) -> BTreeSet<&Arc<str>> {
        self.members.iter().map(|member| &member.address).chain(&self.leader).collect()
    }

    fn lookup_interval(&self, config: &ControllerConfig) -> Duration {
        if self.is_reachable() { config.leader_lookup_interval } else { SEARCH_INTERVAL }
    }
}

impl Lookup {
    fn due(self, interval: Duration) -> Option<Instant> {
        match self {
            Self::Untried => Some(Instant::START),
            Self::Running => None,
            Self::Ended { at, .. } => Some(at + interval),
        }
    }

    fn has_failed(self) -> bool {
        matches!(self, Self::Ended { has_named_leader: false, .. })
    }
}

/// A request that times out closes a silent connection, and that ends a master's role. So a controller may take as long
/// as the broker itself may.
pub(super) fn answer_deadline(env: &Environment) -> Instant {
    env.now.monotonic + env.config.controller.heartbeat_timeout
}
