//! What the producer, the consumer and the admin client have in common: name servers, namespace, signing, heartbeats
//! and closing.

mod namespace;
mod registrations;
mod settings;

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::net::{IpAddr, Ipv4Addr};
use core::time::Duration;

pub(crate) use namespace::Namespace;
pub(crate) use registrations::Registration;
use registrations::Registrations;
#[cfg(feature = "serde")]
pub(crate) use settings::fields;
pub(crate) use settings::{ClientSettings, common_settings, member_settings};

use crate::remoting::{Credentials, Endpoint, Failure, Request};
use crate::route::{ConfigError, LookupId, Router, Template};
use crate::wire::commands::{ConsumerData, Heartbeat, ProducerData, UnregisterClientRequest};
use crate::wire::{Frame, RequestCode, ResponseCode, json};
use crate::{ConnectionId, Instant, Now};

/// A broker forgets a client whose connection closes, so its answer is not worth a long wait.
const MAX_UNREGISTER_TIMEOUT: Duration = Duration::from_secs(1);

/// A client's connections, its routes, and the id by which brokers know it.
///
/// It returns its requests instead of sending them, because a producer shows every request to its hooks first. The
/// owner sends each with a token that holds the [`Call`], and passes the end to [`handle_answer`](Self::handle_answer).
#[derive(Debug)]
pub(crate) struct Client<T> {
    pub(crate) endpoint: Endpoint<T>,
    pub(crate) router: Router,
    /// The client id from its `@` on.
    id_suffix: String,
    id: String,
    is_id_final: bool,
    registrations: Registrations,
    unregister_timeout: Duration,
    unanswered_unregisters: usize,
}

/// A request that a [`Client`] asks its owner to send.
#[derive(Debug)]
pub(crate) struct ClientRequest {
    pub(crate) connection: ConnectionId,
    pub(crate) request: Request,
    pub(crate) deadline: Instant,
    pub(crate) call: Call,
}

/// What a [`ClientRequest`] is for.
#[derive(Debug)]
pub(crate) enum Call {
    Lookup(LookupId),
    Heartbeat(ConnectionId),
    Unregister,
}

/// The group that a heartbeat registers a client in.
#[derive(Debug)]
pub(crate) enum Role {
    Producer(ProducerData),
    Consumer(ConsumerData),
}

impl<T> Client<T> {
    /// A client with no connections. The seed tells its id from others, and spreads clients over the name servers.
    pub(crate) fn new(settings: &ClientSettings, template: Option<Template>, seed: u64) -> Result<Self, ConfigError> {
        let mut random = fastrand::Rng::with_seed(seed);
        let instance = settings.instance_name.clone().unwrap_or_else(|| format!("ogive#{:016x}", random.u64(..)));
        let id_suffix = match &settings.unit_name {
            Some(unit) => format!("@{instance}@{unit}"),
            None => format!("@{instance}"),
        };
        Ok(Self {
            endpoint: Endpoint::new(settings.endpoint()),
            router: Router::new(settings.router(template), random.u64(..))?,
            id: format!("{}{id_suffix}", settings.client_ip.unwrap_or(Ipv4Addr::LOCALHOST.into())),
            id_suffix,
            is_id_final: settings.client_ip.is_some(),
            registrations: Registrations::default(),
            unregister_timeout: settings.request_timeout.min(MAX_UNREGISTER_TIMEOUT),
            unanswered_unregisters: 0,
        })
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Puts the local address of the first connection into the id, if none was set and `is_usable` accepts it. Returns
    /// the address if it did. That connection is to a name server, so no broker has seen the id yet.
    pub(crate) fn adopt_ip(&mut self, opened: ConnectionId, is_usable: fn(&IpAddr) -> bool) -> Option<IpAddr> {
        if self.is_id_final {
            return None;
        }
        let ip = self.endpoint.addresses(opened)?.local.ip();
        self.is_id_final = true;
        if !is_usable(&ip) {
            return None;
        }
        self.id = format!("{ip}{}", self.id_suffix);
        Some(ip)
    }

    pub(crate) fn set_credentials(&mut self, credentials: Credentials) {
        self.endpoint.set_credentials(Some(credentials));
    }

    /// The router's next request to a name server.
    pub(crate) fn poll_lookup(&mut self, now: Now) -> Option<ClientRequest> {
        let query = self.router.poll_query()?;
        let connection = self.endpoint.connect(now, &query.address);
        let call = Call::Lookup(query.lookup);
        Some(ClientRequest { connection, request: query.request, deadline: query.deadline, call })
    }

    /// A heartbeat for the broker at `address`.
    pub(crate) fn heartbeat(&mut self, now: Now, address: &str, role: Role, timeout: Duration) -> ClientRequest {
        let mut body = Heartbeat { client_id: self.id.clone(), ..Heartbeat::default() };
        match role {
            Role::Producer(producer) => body.producers = vec![producer],
            Role::Consumer(consumer) => body.consumers = vec![consumer],
        }
        let connection = self.endpoint.connect(now, address);
        self.registrations.handle_sent(connection);
        let request = Request::new(RequestCode::HEART_BEAT, &()).with_body(json::to_vec(&body));
        ClientRequest { connection, request, deadline: now.monotonic + timeout, call: Call::Heartbeat(connection) }
    }

    /// What has become of the heartbeats on the connection to `address`. `None` if it needs one.
    pub(crate) fn registration(&self, address: &str) -> Option<Registration> {
        self.registrations.get(self.endpoint.connection_to(address)?)
    }

    /// Whether the broker at `address` has accepted a heartbeat on the present connection.
    pub(crate) fn is_registered(&self, address: &str) -> bool {
        self.registration(address).is_some_and(Registration::is_accepted)
    }

    /// Whether a connection waits for its first heartbeat to be accepted.
    pub(crate) fn is_registering(&self) -> bool {
        self.registrations.has_pending()
    }

    /// Notes that the broker at `address` seems to have forgotten this client, until it accepts another heartbeat.
    pub(crate) fn expire_registration(&mut self, address: &str) {
        if let Some(connection) = self.endpoint.connection_to(address) {
            self.registrations.expire(connection);
        }
    }

    /// Returns whether the client was registered on the connection.
    pub(crate) fn handle_closed(&mut self, connection: ConnectionId) -> bool {
        self.registrations.remove(connection).is_some_and(Registration::is_accepted)
    }

    pub(crate) fn handle_answer(&mut self, now: Instant, call: &Call, answer: &Result<Frame, Failure>) {
        match call {
            Call::Lookup(lookup) => self.router.handle_answer(now, lookup, answer.clone()),
            Call::Heartbeat(connection) => match answer {
                Ok(frame) if frame.response_code() == ResponseCode::SUCCESS => {
                    self.registrations.handle_accepted(*connection, frame.head.is_from_apache_4());
                }
                _ => drop(self.registrations.remove(*connection)),
            },
            Call::Unregister => self.unanswered_unregisters -= 1,
        }
    }

    /// The requests that leave the group, one for each open connection on which a heartbeat was accepted.
    ///
    /// A producer also leaves where its heartbeat has no answer yet. It may have written oneway requests there, and the
    /// answer shows that the broker has read them, which closing the connection could else prevent.
    pub(crate) fn unregister(&mut self, now: Instant, role: &Role) -> Vec<ClientRequest> {
        let deadline = now + self.unregister_timeout;
        let (producer_group, consumer_group) = match role {
            Role::Producer(producer) => (Some(&*producer.group), None),
            Role::Consumer(consumer) => (None, Some(&*consumer.group)),
        };
        let header = UnregisterClientRequest { client_id: &self.id, producer_group, consumer_group };
        let request = Request::new(RequestCode::UNREGISTER_CLIENT, &header);
        let requests: Vec<_> = self
            .registrations
            .iter()
            .filter(|(_, registration)| registration.is_accepted() || matches!(role, Role::Producer(_)))
            .filter(|&(connection, _)| self.endpoint.addresses(connection).is_some())
            .map(|(connection, _)| ClientRequest {
                connection,
                request: request.clone(),
                deadline,
                call: Call::Unregister,
            })
            .collect();
        self.unanswered_unregisters += requests.len();
        requests
    }

    /// Whether a request from [`unregister`](Self::unregister) has yet to end.
    pub(crate) fn is_unregistering(&self) -> bool {
        self.unanswered_unregisters > 0
    }
}

#[cfg(test)]
mod tests;
