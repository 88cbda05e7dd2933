//! Keeping the name servers told of the broker and its topics.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Broker, BrokerConfig, CLOSE_TIMEOUT, Event};
use crate::remoting::{Failure, Request};
use crate::wire::commands::{BrokerIdentity, RegisterBrokerRequest, Registration, TopicTable};
use crate::wire::{Frame, Permissions, RequestCode, ResponseCode, WriteFields, json};
use crate::{Instant, Now};

/// How soon a name server is tried again after a failure or a lost connection, on which it forgets the broker.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The longest that an answer is held for its route. Clients allow 3 s for the whole request.
const MAX_HOLD: Duration = Duration::from_millis(500);
const MAX_HELD: usize = 10_000;

pub(super) struct Registrar {
    name_servers: Vec<NameServer>,
    /// Counts the changes to the topics.
    revision: u64,
    /// Only what is on disk is registered. A name server would go on routing to a topic that a crash had taken.
    saved: Snapshot,
    held: VecDeque<Held>,
}

/// The topics at one revision.
pub(super) struct Snapshot {
    revision: u64,
    table: TopicTable,
}

struct NameServer {
    address: Arc<str>,
    standing: Standing,
    /// When to register next; `None` while a registration is on its way.
    due: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Untried,
    Knows { revision: u64 },
    Failing,
}

struct Held {
    revision: u64,
    deadline: Instant,
    then: Box<dyn FnOnce(&mut Broker) + Send>,
}

impl Registrar {
    pub(super) fn new(config: &BrokerConfig, table: TopicTable) -> Self {
        let name_server = |address: &String| NameServer {
            address: address.as_str().into(),
            standing: Standing::Untried,
            due: Some(Instant::START),
        };
        let name_servers = config.name_servers.iter().map(name_server).collect();
        Self { name_servers, revision: 0, saved: Snapshot { revision: 0, table }, held: VecDeque::new() }
    }

    pub(super) fn topics_changed(&mut self) {
        self.revision += 1;
    }

    pub(super) fn connection_closed(&mut self, now: Now, address: &str) {
        for name_server in self.name_servers.iter_mut().filter(|name_server| *name_server.address == *address) {
            name_server.due = name_server.due.map(|due| due.min(now.monotonic + RETRY_DELAY));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let held = self.held.front().map(|held| held.deadline);
        self.name_servers.iter().filter_map(|name_server| name_server.due).chain(held).min()
    }

    /// Whether no name server that works has yet to hear of `revision`.
    fn has_spread(&self, wanted: u64) -> bool {
        self.name_servers.iter().all(|name_server| match name_server.standing {
            Standing::Untried => false,
            Standing::Knows { revision } => revision >= wanted,
            Standing::Failing => true,
        })
    }
}

impl Broker {
    /// Whether clients can find the broker: every name server has been tried, and one has taken its registration.
    /// A broker without name servers has nothing to wait for. It changes with [`Event::Registered`] and
    /// [`Event::RegistrationFailed`].
    pub fn is_registered(&self) -> bool {
        let mut standings = self.registrar.name_servers.iter().map(|name_server| name_server.standing);
        self.registrar.has_spread(0)
            && (standings.len() == 0 || standings.any(|standing| standing != Standing::Failing))
    }

    /// Calls `then` once the name servers route to the topics as they are now, or have had their chance.
    pub(super) fn when_routable(&mut self, then: impl FnOnce(&mut Self) + Send + 'static) {
        let revision = self.registrar.revision;
        if !self.is_serving() || self.registrar.has_spread(revision) || self.registrar.held.len() >= MAX_HELD {
            return then(self);
        }
        self.registrar.held.push_back(Held { revision, deadline: self.now.monotonic + MAX_HOLD, then: Box::new(then) });
    }

    pub(super) fn release_routable(&mut self) {
        while let Some(&Held { revision, deadline, .. }) = self.registrar.held.front()
            && (!self.is_serving() || deadline <= self.now.monotonic || self.registrar.has_spread(revision))
            && let Some(held) = self.registrar.held.pop_front()
        {
            (held.then)(self);
        }
    }

    pub(super) fn snapshot_topics(&self) -> Snapshot {
        Snapshot { revision: self.registrar.revision, table: self.topics.table().clone() }
    }

    pub(super) fn topics_saved(&mut self, snapshot: Snapshot) {
        self.topics.mark_saved(snapshot.table.version);
        self.registrar.saved = snapshot;
    }

    /// One registration at a time goes to each name server, so a burst of new topics costs two, not one each.
    pub(super) fn register_where_due(&mut self) {
        let revision = self.registrar.saved.revision;
        let mut request = None;
        for index in 0..self.registrar.name_servers.len() {
            let name_server = &mut self.registrar.name_servers[index];
            let is_behind = matches!(name_server.standing, Standing::Knows { revision: known } if known < revision);
            if name_server.due.take_if(|due| is_behind || *due <= self.now.monotonic).is_none() {
                continue;
            }
            let connection = self.endpoint.connect(self.now, &name_server.address);
            let request = request.get_or_insert_with(|| self.registration()).clone();
            let then = move |broker: &mut Self, answer| broker.registration_ended(index, revision, answer);
            let deadline = self.now.monotonic + self.config.register_timeout;
            self.endpoint.request(connection, request, deadline, Some(Box::new(then)));
        }
    }

    pub(super) fn unregister(&mut self) {
        let request = self.identified(RequestCode::UNREGISTER_BROKER, &());
        for name_server in &self.registrar.name_servers {
            // Without a connection, the name server has forgotten the broker already.
            match self.endpoint.connection_to(&name_server.address) {
                Some(connection) if self.endpoint.addresses(connection).is_some() => {
                    self.endpoint.request(connection, request.clone(), self.now.monotonic + CLOSE_TIMEOUT, None);
                }
                Some(opening) => self.endpoint.close(opening),
                None => {}
            }
        }
        self.release_routable();
    }

    fn registration(&self) -> Request {
        let mut table = self.registrar.saved.table.clone();
        let allowed = Permissions(self.config.permission.cast_signed());
        for topic in table.topics.values_mut() {
            topic.permissions = topic.permissions.without(Permissions::READ_WRITE.without(allowed));
        }
        let body = json::to_vec(&Registration { table, ..Registration::default() });
        // Apache's name server wants an address here, also from a broker that serves no slaves.
        let address = self.config.as_seen_by_slaves().as_ref().unwrap_or(&self.config).advertised_address();
        let header = RegisterBrokerRequest {
            replication_address: Some(&address),
            compressed: Some(false),
            checksum: Some(Registration::checksum(&body)),
            ..RegisterBrokerRequest::default()
        };
        self.identified(RequestCode::REGISTER_BROKER, &header).with_body(body)
    }

    fn identified(&self, code: RequestCode, fields: &dyn WriteFields) -> Request {
        let BrokerConfig { cluster_name: cluster, name, .. } = &self.config;
        let address = &self.config.advertised_address();
        Request::new(code, &(BrokerIdentity { cluster, name, id: self.config.id(), address }, fields))
    }

    fn registration_ended(&mut self, index: usize, revision: u64, answer: Result<Frame, Failure>) {
        let seeks_master = answer.as_ref().is_ok_and(|frame| self.seeks_master(frame));
        let failure = match answer {
            Ok(frame) if frame.response_code() == ResponseCode::SUCCESS => None,
            Ok(frame) => Some(format!("it answered {}: {:?}", frame.response_code(), frame.remark())),
            Err(failure) => Some(failure.to_string()),
        };
        let (standing, wait) = match failure {
            None if seeks_master => (Standing::Knows { revision }, RETRY_DELAY),
            None => (Standing::Knows { revision }, self.config.register_interval),
            Some(_) => (Standing::Failing, RETRY_DELAY),
        };
        let entry = &mut self.registrar.name_servers[index];
        entry.due = Some(self.now.monotonic + wait);
        let (before, name_server) = (core::mem::replace(&mut entry.standing, standing), entry.address.clone());
        match (before, failure) {
            (Standing::Knows { .. }, None) | (Standing::Failing, Some(_)) => {}
            _ if !self.is_serving() => {}
            (_, None) => self.report(Event::Registered { name_server }),
            (_, Some(reason)) => self.report(Event::RegistrationFailed { name_server, reason }),
        }
        self.release_routable();
    }
}
