//! Keeping the name servers told of the broker and its topics, and holding the answers that must wait for that.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::registrations::{Registrations, Terms};
use super::success;
use crate::Instant;
use crate::broker::catalog::Snapshot;
use crate::broker::common::{Environment, Event, ReplyTo, RoleState};
use crate::broker::config::BrokerConfig;
use crate::broker::work::{Answer, Asked};
use crate::remoting::{Endpoint, Failure, Request};
use crate::wire::commands::{
    BrokerIdentity, PartialRegistrations, RegisterBrokerRequest, Registration, RouteRequest, TopicTable,
};
use crate::wire::{Frame, RequestCode, WriteFields, json};

/// How soon a name server is tried again after a failure or a lost connection, on which it forgets the broker.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How soon a slave asks again for the address of a master that has just been elected.
const ELECTED_MASTER_DELAY: Duration = Duration::from_millis(200);
/// The longest that an answer is held for its route. Clients allow 3 s for the whole request.
const MAX_HOLD: Duration = Duration::from_millis(500);
const MAX_HELD: usize = 10_000;
/// How long a name server has for a route that a client waits for.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Registrar {
    name_servers: Vec<NameServer>,
    held: VecDeque<Held>,
    role: RoleState,
}

struct NameServer {
    address: Arc<str>,
    status: Status,
    /// The role in the last registration.
    role: RoleState,
    registrations: Registrations,
    /// Whether a registration is on its way.
    is_busy: bool,
    /// When to register all topics next.
    due: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Untried,
    /// It has the topics of this revision.
    Knows {
        revision: u64,
    },
    Failing,
}

/// An answer that waits for the name servers to know the topics of `revision`.
struct Held {
    revision: u64,
    deadline: Instant,
    to: ReplyTo,
    answer: Answer,
}

impl Registrar {
    pub(crate) fn new(config: &BrokerConfig) -> Self {
        let name_server = |address: &String| NameServer {
            address: address.as_str().into(),
            status: Status::Untried,
            role: RoleState::Fenced,
            registrations: Registrations::default(),
            is_busy: false,
            due: Instant::START,
        };
        Self {
            name_servers: config.name_servers.iter().map(name_server).collect(),
            held: VecDeque::new(),
            role: RoleState::at_start(config),
        }
    }

    /// Whether every name server has been tried, and one has taken the registration, unless there is none.
    pub(crate) fn is_registered(&self) -> bool {
        let is_any_working = self.name_servers.iter().any(|name_server| name_server.status != Status::Failing);
        self.is_known(0) && (is_any_working || self.name_servers.is_empty())
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let held = self.held.front().map(|held| held.deadline);
        let registrations = self.name_servers.iter().filter(|_| self.role != RoleState::Fenced);
        registrations.filter(|it| !it.is_busy).map(|it| it.due).chain(held).min()
    }

    /// Keeps an answer until the name servers route to the topics of `revision`, or have had their chance.
    pub(crate) fn hold(&mut self, now: Instant, revision: u64, to: ReplyTo, answer: Answer) {
        self.held.push_back(Held { revision, deadline: now + MAX_HOLD, to, answer });
    }

    /// The next held answer that need not wait any longer.
    pub(crate) fn pop_released(&mut self, env: &Environment) -> Option<(ReplyTo, Answer)> {
        let first = self.held.front()?;
        let has_waited_enough = first.deadline <= env.now.monotonic || self.held.len() > MAX_HELD || env.is_closing;
        if !(has_waited_enough || self.is_known(first.revision)) {
            return None;
        }
        self.held.pop_front().map(|held| (held.to, held.answer))
    }

    /// Only the topics that are `saved` are registered, or a name server could route to one that a crash has lost.
    ///
    /// One registration at a time goes to each name server, so a burst of new topics costs two, not one each.
    pub(crate) fn register_where_due(
        &mut self,
        env: &Environment,
        role: RoleState,
        saved: &Snapshot,
        endpoint: &mut Endpoint<Asked>,
    ) {
        self.role = role;
        let Some((id, epoch)) = role.public_id_and_epoch() else { return };
        let Environment { now, config, .. } = env;
        for (index, name_server) in self.name_servers.iter_mut().enumerate().filter(|(_, it)| !it.is_busy) {
            let is_behind = matches!(name_server.status, Status::Knows { revision } if revision < saved.revision);
            let wants_all = name_server.role != role || name_server.due <= now.monotonic;
            if !(is_behind || wants_all || name_server.registrations.is_in_round()) {
                continue;
            }
            name_server.role = role;
            name_server.is_busy = true;
            let connection = endpoint.connect(*now, &name_server.address);
            let terms = Terms { connection, role, permission: config.permission };
            let table = name_server.registrations.next(now.unix_ms, terms, saved, wants_all);
            let deadline = now.monotonic + config.register_timeout;
            endpoint.request(connection, registration(config, id, epoch, table), deadline, Asked::Registration(index));
        }
    }

    /// Takes the end of a registration. With `is_master_unknown`, a slave asks again soon.
    pub(crate) fn handle_answer(
        &mut self,
        env: &mut Environment,
        index: usize,
        answer: Result<Frame, Failure>,
        is_master_unknown: bool,
    ) {
        let allows_partial = answer.as_ref().is_ok_and(allows_partial_registrations);
        let failure = success(answer).err();
        let entry = &mut self.name_servers[index];
        entry.is_busy = false;
        let status = if failure.is_some() {
            entry.registrations.handle_failure();
            entry.due = env.now.monotonic + RETRY_DELAY;
            Status::Failing
        } else {
            let Some(round) = entry.registrations.handle_success(allows_partial) else { return };
            if round.has_all_topics {
                let wait = match is_master_unknown {
                    false => env.config.register_interval,
                    true if env.config.is_controller_mode() => ELECTED_MASTER_DELAY,
                    true => RETRY_DELAY,
                };
                entry.due = env.now.monotonic + wait;
            }
            Status::Knows { revision: round.revision }
        };
        let name_server = entry.address.clone();
        match (mem::replace(&mut entry.status, status), failure) {
            (Status::Knows { .. }, None) | (Status::Failing, Some(_)) => {}
            _ if env.is_closing => {}
            (_, None) => env.events.push(Event::Registered { name_server }),
            (_, Some(reason)) => env.events.push(Event::RegistrationFailed { name_server, reason }),
        }
    }

    /// Asks a name server for the route of `topic`. The broker must have one.
    pub(crate) fn look_up_route(&self, env: &Environment, endpoint: &mut Endpoint<Asked>, topic: &str, asked: Asked) {
        let name_server = self.name_servers.iter().min_by_key(|it| it.status == Status::Failing);
        let connection = endpoint.connect(env.now, &name_server.expect("the caller has checked").address);
        let request = Request::new(RequestCode::GET_ROUTEINFO_BY_TOPIC, &RouteRequest { topic, standard_json: None });
        endpoint.request(connection, request, env.now.monotonic + LOOKUP_TIMEOUT, asked);
    }

    pub(crate) fn handle_closed(&mut self, now: Instant, address: &str) {
        for name_server in self.name_servers.iter_mut().filter(|name_server| *name_server.address == *address) {
            name_server.due = name_server.due.min(now + RETRY_DELAY);
        }
    }

    pub(crate) fn unregister(&self, config: &BrokerConfig, deadline: Instant, endpoint: &mut Endpoint<Asked>) {
        for name_server in &self.name_servers {
            let Some((id, _)) = name_server.role.public_id_and_epoch() else { continue };
            let request = identified(config, id, RequestCode::UNREGISTER_BROKER, &());
            match endpoint.connection_to(&name_server.address) {
                Some(open) if endpoint.addresses(open).is_some() => {
                    endpoint.request(open, request, deadline, Asked::Nothing);
                }
                Some(opening) => endpoint.close(opening),
                // Without a connection, the name server has forgotten the broker already.
                None => {}
            }
        }
    }

    /// Whether no name server that works has yet to hear of the revision `wanted`.
    fn is_known(&self, wanted: u64) -> bool {
        self.name_servers.iter().all(|name_server| match name_server.status {
            Status::Untried => false,
            Status::Knows { revision } => revision >= wanted,
            Status::Failing => true,
        })
    }
}

fn registration(config: &BrokerConfig, id: i64, epoch: u32, mut table: TopicTable) -> Request {
    table.version.state_version = epoch.into();
    for topic in table.topics.values_mut() {
        topic.permissions = config.routed_permissions(topic.permissions);
    }
    let body = json::to_vec(&Registration::new(table, config.grpc_address().as_deref()));
    // Apache's name server wants an address here, also from a broker that serves no slaves.
    let address = config.as_seen_by_slaves().as_ref().unwrap_or(config).advertised_address();
    let header = RegisterBrokerRequest {
        replication_address: Some(&address),
        compressed: Some(false),
        checksum: Some(Registration::checksum(&body)),
        ..RegisterBrokerRequest::default()
    };
    let partial = PartialRegistrations { are_allowed: Some(true) };
    identified(config, id, RequestCode::REGISTER_BROKER, &(header, partial)).with_body(body)
}

fn allows_partial_registrations(response: &Frame) -> bool {
    response.fields.parse::<PartialRegistrations>().is_ok_and(|partial| partial.are_allowed == Some(true))
}

/// A request that names the broker.
fn identified(config: &BrokerConfig, id: i64, code: RequestCode, fields: &dyn WriteFields) -> Request {
    let BrokerConfig { cluster_name: cluster, name, .. } = config;
    let address = &config.advertised_address();
    Request::new(code, &(BrokerIdentity { cluster, name, id, address }, fields))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Encoding, Head, ResponseCode};
    use crate::{ConnectionId, Now};

    #[test]
    fn an_answer_waits_for_every_name_server_that_works_but_not_for_long() {
        let config = BrokerConfig::default().with_name_servers(["127.0.0.1:1".into(), "127.0.0.1:2".into()].into());
        let mut registrar = Registrar::new(&config);
        let mut env = Environment::new(config, Now::new(Duration::ZERO, Duration::ZERO), 0);
        let answer =
            |code| Frame::new(Head::request(Encoding::Json, RequestCode::REGISTER_BROKER, 0).response(code), &());
        registrar.hold(env.now.monotonic, 1, ReplyTo::on(1), Answer::Done);
        registrar.hold(env.now.monotonic, 2, ReplyTo::on(2), Answer::Done);

        let saved = Snapshot { revision: 1, topics: Default::default() };
        let terms = Terms { connection: ConnectionId(1), role: registrar.role, permission: env.config.permission };
        registrar.name_servers[0].registrations.next(0, terms, &saved, true);
        registrar.handle_answer(&mut env, 0, Ok(answer(ResponseCode::SUCCESS)), false);
        assert!(registrar.pop_released(&env).is_none() && !registrar.is_registered());
        registrar.handle_answer(&mut env, 1, Ok(answer(ResponseCode::SYSTEM_ERROR)), false);
        assert!(registrar.pop_released(&env).is_some() && registrar.is_registered());
        assert!(registrar.pop_released(&env).is_none());
        env.now += MAX_HOLD;
        assert_eq!(registrar.pop_released(&env).map(|(to, _)| to), Some(ReplyTo::on(2)));
    }
}
