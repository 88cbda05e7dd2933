//! Any number of connections, and the table of our requests on them.

mod closing;
mod foreign;
mod memory;
mod reading;
mod requests;
mod socket;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::connection::Connection;
use super::{CloseCause, Closed, Credentials, EndpointConfig, FailureCause, Incoming, LimitCloses, Request, RequestId};
use crate::time::Deadlines;
use crate::{Action, Addresses, ConnectionId, HashMap, Instant, Now};

/// One side of any number of connections. `T` is the token that its owner attaches to each request.
///
/// The `handle_` and `poll_` methods mean what they do in [`Machine`](crate::Machine). After any of them, and after
/// any verb, there may be more in [`poll_incoming`](Self::poll_incoming).
#[derive(Debug)]
pub(crate) struct Endpoint<T> {
    config: EndpointConfig,
    /// The time of the last read, write or timeout.
    now: Instant,
    connections: BTreeMap<ConnectionId, Connection>,
    dialled: HashMap<Arc<str>, ConnectionId>,
    connection_deadlines: Deadlines<ConnectionId>,
    connection_count: u64,
    buffered_bytes: usize,
    /// What the owner holds for peers elsewhere, which counts towards the same limit.
    other_bytes: usize,
    requests: HashMap<RequestId, Pending<T>>,
    request_deadlines: Deadlines<RequestId>,
    next_opaque: i32,
    actions: VecDeque<Action>,
    incoming: VecDeque<Incoming<T>>,
    /// Since when it has taken no more requests.
    closing_since: Option<Instant>,
    limit_closes: LimitCloses,
}

#[derive(Debug)]
struct Pending<T> {
    token: T,
    connection: ConnectionId,
    deadline: Instant,
    oneway: bool,
    /// What to write, unless the owner writes it.
    request: Option<Box<Request>>,
    /// The connection's `read_count` when the request was encoded.
    sent_at_read: Option<u64>,
}

impl<T> Endpoint<T> {
    /// An endpoint with no connections.
    pub(crate) fn new(config: EndpointConfig) -> Self {
        Self {
            config,
            now: Instant::START,
            connections: BTreeMap::new(),
            dialled: HashMap::default(),
            connection_deadlines: Deadlines::default(),
            connection_count: 0,
            buffered_bytes: 0,
            other_bytes: 0,
            requests: HashMap::default(),
            request_deadlines: Deadlines::default(),
            next_opaque: 0,
            actions: VecDeque::new(),
            incoming: VecDeque::new(),
            closing_since: None,
            limit_closes: LimitCloses::default(),
        }
    }

    /// Signs every request that is encoded from now on with `credentials`, or none.
    pub(crate) fn set_credentials(&mut self, credentials: Option<Credentials>) {
        self.config.credentials = credentials;
    }

    /// The connection to `address`, which is opened if there is none. Requests may be put on it at once.
    pub(crate) fn connect(&mut self, now: Now, address: &str) -> ConnectionId {
        self.connection_to(address).unwrap_or_else(|| {
            let address = Arc::<str>::from(address);
            let connection = self.add_connection(now, address.clone(), None);
            self.dialled.insert(address.clone(), connection);
            self.actions.push_back(Action::Connect { connection, address });
            connection
        })
    }

    /// The connection to `address`, if one is open or opening.
    pub(crate) fn connection_to(&self, address: &str) -> Option<ConnectionId> {
        self.dialled.get(address).copied()
    }

    /// Every connection that is open or opening, oldest first.
    pub(crate) fn connections(&self) -> impl ExactSizeIterator<Item = ConnectionId> {
        self.connections.keys().copied()
    }

    /// The address that we dialled, or else the peer's.
    pub(crate) fn address(&self, connection: ConnectionId) -> Option<&Arc<str>> {
        self.connections.get(&connection).map(|connection| &connection.address)
    }

    /// Both ends of a connection, while it is open.
    pub(crate) fn addresses(&self, connection: ConnectionId) -> Option<Addresses> {
        self.connections.get(&connection)?.addresses
    }

    /// Whether a connection is not being read, because its peer has fallen behind in reading.
    pub(crate) fn is_paused(&self, connection: ConnectionId) -> bool {
        self.connections.get(&connection).is_some_and(|connection| connection.paused)
    }

    pub(crate) fn limit_closes(&self) -> LimitCloses {
        self.limit_closes
    }

    /// Closes a connection at once, and fails its requests.
    pub(crate) fn close(&mut self, connection: ConnectionId) {
        self.close_for(connection, CloseCause::Local);
    }

    /// Closes the connection to `address`, if there is one, and fails its requests with `cause`.
    pub(crate) fn close_to(&mut self, address: &str, cause: CloseCause) {
        if let Some(connection) = self.connection_to(address) {
            self.close_for(connection, cause);
        }
    }

    /// Closes every connection at once.
    pub(crate) fn close_all(&mut self) {
        while let Some((&connection, _)) = self.connections.first_key_value() {
            self.close(connection);
        }
    }

    /// Whether the sockets have taken every request and response.
    pub(crate) fn is_flushed(&self) -> bool {
        !self.connections.values().any(Connection::has_output)
    }

    fn add_connection(&mut self, now: Now, address: Arc<str>, addresses: Option<Addresses>) -> ConnectionId {
        self.connection_count += 1;
        let id = ConnectionId(self.connection_count);
        let connection = Connection::new(now.monotonic, id, address, addresses, &self.config);
        self.connection_deadlines.insert(connection.check_at, id);
        self.connections.insert(id, connection);
        id
    }

    /// Holds a connection to the limits, after its buffers have changed.
    fn enforce_limits(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let limits = &self.config.limits;
        if self.closing_since.is_none() {
            self.actions.extend(connection.regulate_reading(limits));
        }
        if connection.frame_started.is_some()
            && let (expiry, _) = connection.expiry(&self.config)
            && expiry < connection.check_at
        {
            connection.check_at = expiry;
            self.connection_deadlines.insert(expiry, id);
        }
        let bytes = memory::recount(self.now, connection, &mut self.buffered_bytes);
        self.limit_memory(id, bytes);
    }

    fn close_for(&mut self, connection: ConnectionId, cause: CloseCause) {
        if self.connections.contains_key(&connection) {
            self.limit_closes.count(&cause);
            self.actions.push_back(Action::Close(connection));
            self.forget(connection, cause);
        }
    }

    fn forget(&mut self, id: ConnectionId, cause: CloseCause) {
        let Some(connection) = self.connections.remove(&id) else { return };
        let Connection { address, dialled, buffered_bytes, queued, unanswered, oneways, .. } = connection;
        self.buffered_bytes -= buffered_bytes;
        if dialled {
            self.dialled.remove(&address);
        }
        self.connection_deadlines.prune(self.connections.len(), |_, id| self.connections.contains_key(&id));
        self.incoming.push_back(Incoming::Closed(Closed { connection: id, address, cause: cause.clone() }));

        let listed = queued.into_iter().chain(unanswered).chain(oneways.into_iter().map(|(_, request)| request));
        let is_on_it = |request: &RequestId| self.requests.get(request).is_some_and(|pending| pending.connection == id);
        let mut orphans: Vec<_> = listed.filter(is_on_it).collect();
        // Oldest first, so that retries keep their order, also where the counter wraps.
        orphans.sort_unstable_by_key(|request| request.0.wrapping_sub(self.next_opaque).cast_unsigned());
        for request in orphans {
            self.fail(request, FailureCause::Closed(cause.clone()));
        }
    }
}
