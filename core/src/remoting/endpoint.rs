//! Any number of connections, and the table of our requests on them.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;
use hashbrown::hash_map::Entry;

use super::connection::Connection;
use super::{
    CloseCause, CloseOnTimeout, Closed, Encoded, EndpointConfig, Failure, FailureCause, Incoming, IncomingRequest,
    Request, RequestId, RequestWriter, Responder, Response,
};
use crate::time::Deadlines;
use crate::wire::{Head, RequestCode, ResponseCode};
use crate::{Action, Addresses, ConnectionId, HashMap, Instant, Now};

/// How many bytes of requests are encoded at a time: enough to fill a system call, and few enough that the socket
/// takes them at once, so that the rest can still time out unsent.
const TRANSMIT_BYTES: usize = 128 * 1024;

/// One side of any number of connections. `T` is the token that its owner attaches to each request.
///
/// The `handle_` and `poll_` methods mean what they do in [`Machine`](crate::Machine). After any of them, and after
/// any verb, there may be more in [`poll_incoming`](Self::poll_incoming).
#[derive(Debug)]
pub struct Endpoint<T> {
    config: EndpointConfig,
    connections: BTreeMap<ConnectionId, Connection>,
    dialled: HashMap<Arc<str>, ConnectionId>,
    connection_deadlines: Deadlines<ConnectionId>,
    connection_count: u64,
    requests: HashMap<RequestId, Pending<T>>,
    request_deadlines: Deadlines<RequestId>,
    next_opaque: i32,
    actions: VecDeque<Action>,
    incoming: VecDeque<Incoming<T>>,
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

/// Connections.
impl<T> Endpoint<T> {
    /// An endpoint with no connections.
    pub fn new(config: EndpointConfig) -> Self {
        Self {
            config,
            connections: BTreeMap::new(),
            dialled: HashMap::default(),
            connection_deadlines: Deadlines::default(),
            connection_count: 0,
            requests: HashMap::default(),
            request_deadlines: Deadlines::default(),
            next_opaque: 0,
            actions: VecDeque::new(),
            incoming: VecDeque::new(),
        }
    }

    /// The connection to `address`, which is opened if there is none. Requests may be put on it at once.
    pub fn connect(&mut self, now: Now, address: &str) -> ConnectionId {
        self.connection_to(address).unwrap_or_else(|| {
            let address = Arc::<str>::from(address);
            let connection = self.add_connection(now, address.clone(), None);
            self.dialled.insert(address.clone(), connection);
            self.actions.push_back(Action::Connect { connection, address });
            connection
        })
    }

    /// The connection to `address`, if one is open or opening.
    pub fn connection_to(&self, address: &str) -> Option<ConnectionId> {
        self.dialled.get(address).copied()
    }

    /// Every connection that is open or opening, oldest first.
    pub fn connections(&self) -> impl ExactSizeIterator<Item = ConnectionId> {
        self.connections.keys().copied()
    }

    /// The address that we dialled, or else the peer's.
    pub fn address(&self, connection: ConnectionId) -> Option<&Arc<str>> {
        self.connections.get(&connection).map(|connection| &connection.address)
    }

    /// Both ends of a connection, while it is open.
    pub fn addresses(&self, connection: ConnectionId) -> Option<Addresses> {
        self.connections.get(&connection)?.addresses
    }

    /// Closes a connection at once, and fails its requests.
    pub fn close(&mut self, connection: ConnectionId) {
        self.close_for(connection, CloseCause::Local);
    }

    /// Closes every connection at once.
    pub fn close_all(&mut self) {
        while let Some((&connection, _)) = self.connections.first_key_value() {
            self.close(connection);
        }
    }

    /// Whether the sockets have taken every request and response.
    pub fn is_flushed(&self) -> bool {
        !self.connections.values().any(Connection::has_output)
    }

    fn add_connection(&mut self, now: Now, address: Arc<str>, addresses: Option<Addresses>) -> ConnectionId {
        self.connection_count += 1;
        let id = ConnectionId(self.connection_count);
        let connection = Connection::new(now.monotonic, id, address, addresses, &self.config);
        self.connection_deadlines.insert(connection.expiry(&self.config).0, id);
        self.connections.insert(id, connection);
        id
    }

    fn close_for(&mut self, connection: ConnectionId, cause: CloseCause) {
        if self.connections.contains_key(&connection) {
            self.actions.push_back(Action::Close(connection));
            self.forget(connection, cause);
        }
    }

    fn forget(&mut self, id: ConnectionId, cause: CloseCause) {
        let Some(Connection { address, dialled, .. }) = self.connections.remove(&id) else { return };
        if dialled {
            self.dialled.remove(&address);
        }
        self.connection_deadlines.prune(self.connections.len(), |_, id| self.connections.contains_key(&id));
        self.incoming.push_back(Incoming::Closed(Closed { connection: id, address, cause: cause.clone() }));

        let on_it = self.requests.iter().filter(|(_, pending)| pending.connection == id);
        let mut orphans: Vec<_> = on_it.map(|(&request, _)| request).collect();
        // Oldest first, so that retries keep their order, also where the counter wraps.
        orphans.sort_unstable_by_key(|request| request.0.wrapping_sub(self.next_opaque).cast_unsigned());
        for request in orphans {
            self.fail(request, FailureCause::Closed(cause.clone()));
        }
    }
}

/// Requests and responses.
impl<T> Endpoint<T> {
    /// Sends `request` when the socket can take it. `token` comes back with its end, by `deadline`.
    pub fn request(&mut self, connection: ConnectionId, request: Request, deadline: Instant, token: T) -> RequestId {
        let (oneway, request) = (request.oneway, Some(Box::new(request)));
        self.enqueue(Pending { token, connection, deadline, oneway, request, sent_at_read: None })
    }

    /// Like [`request`](Self::request), but the owner writes the request when its turn comes, in
    /// [`poll_transmit_with`](Self::poll_transmit_with). That takes no allocation and no copy of the header.
    pub fn request_deferred(
        &mut self,
        connection: ConnectionId,
        oneway: bool,
        deadline: Instant,
        token: T,
    ) -> RequestId {
        self.enqueue(Pending { token, connection, deadline, oneway, request: None, sent_at_read: None })
    }

    /// Forgets a request. Returns its token and whether any of it may have left, or `None` if it has ended.
    pub fn cancel(&mut self, request: RequestId) -> Option<(T, bool)> {
        let pending = self.requests.remove(&request)?;
        self.prune_request_deadlines();
        if let Some(Connection { queued, .. }) = self.connections.get_mut(&pending.connection) {
            while queued.front().is_some_and(|request| !self.requests.contains_key(request)) {
                queued.pop_front();
            }
        }
        Some((pending.token, pending.sent_at_read.is_some()))
    }

    /// How many requests of ours have not ended.
    pub fn request_count(&self) -> usize {
        self.requests.len()
    }

    /// Answers a request, in its own encoding.
    pub fn respond(&mut self, to: Responder, response: Response<'_>) {
        let Some(connection) = self.connections.get_mut(&to.connection).filter(|_| !to.request.is_oneway()) else {
            return;
        };
        let Response { code, remark, fields, body } = response;
        if !connection.outbox.push(to.request.response(code), remark, fields, &body) {
            let remark = format!("the response is over the frame limit of {} bytes", self.config.max_frame_bytes);
            connection.outbox.push(to.request.response(ResponseCode::SYSTEM_ERROR), &remark, &(), &Bytes::new());
        }
        if connection.outbox.unwritten_bytes() > self.config.max_unwritten_bytes {
            return self.close_for(to.connection, CloseCause::Unread(self.config.max_unwritten_bytes));
        }
        self.actions.extend(connection.start_transmitting());
        self.actions.extend(connection.regulate_reading(&self.config));
    }

    /// Answers a request that the owner has no processor for, in Apache's words.
    pub fn respond_unsupported(&mut self, to: Responder) {
        let remark = format!(" request type {} not supported", to.request.code);
        self.respond(to, Response::new(ResponseCode::REQUEST_CODE_NOT_SUPPORTED, &remark));
    }

    fn enqueue(&mut self, pending: Pending<T>) -> RequestId {
        let (connection, deadline) = (pending.connection, pending.deadline);
        let request = loop {
            let request = RequestId(self.next_opaque);
            self.next_opaque = self.next_opaque.wrapping_add(1);
            if let Entry::Vacant(slot) = self.requests.entry(request) {
                slot.insert(pending);
                break request;
            }
        };
        self.request_deadlines.insert(deadline, request);
        match self.connections.get_mut(&connection) {
            Some(connection) => {
                connection.queued.push_back(request);
                self.actions.extend(connection.start_transmitting());
            }
            None => self.fail(request, FailureCause::Closed(CloseCause::Lost("it had closed already".into()))),
        }
        request
    }

    fn fail(&mut self, request: RequestId, cause: FailureCause) {
        if let Some((token, sent)) = self.cancel(request) {
            self.incoming.push_back(Incoming::Failed { token, failure: Failure { cause, sent } });
        }
    }

    fn expire(&mut self, now: Now, request: RequestId) {
        let Some(pending) = self.requests.get(&request).filter(|pending| pending.deadline <= now.monotonic) else {
            return;
        };
        let connection = &self.connections[&pending.connection];
        let gives_up = |sent_at_read| match self.config.close_on_timeout {
            CloseOnTimeout::WhenSilent => sent_at_read == connection.read_count,
            CloseOnTimeout::Always => true,
        };
        let silent = (connection.dialled && pending.sent_at_read.is_some_and(gives_up)).then_some(connection.id);
        let cause = if connection.addresses.is_some() { FailureCause::TimedOut } else { FailureCause::StillConnecting };
        self.fail(request, cause);
        if let Some(connection) = silent {
            self.close_for(connection, CloseCause::Silent);
        }
    }

    fn prune_request_deadlines(&mut self) {
        self.request_deadlines.prune(self.requests.len(), |_, request| self.requests.contains_key(&request));
    }
}

/// Inputs.
impl<T> Endpoint<T> {
    /// A listener accepted a connection.
    pub fn handle_accepted(&mut self, now: Now, addresses: Addresses) -> ConnectionId {
        let connection = self.add_connection(now, addresses.peer.to_string().into(), Some(addresses));
        self.incoming.push_back(Incoming::Opened(connection));
        connection
    }

    /// A connection that we asked for is open.
    pub fn handle_connected(&mut self, now: Now, id: ConnectionId, addresses: Addresses) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.addresses = Some(addresses);
        connection.last_traffic = now.monotonic;
        self.actions.extend(connection.start_transmitting());
        self.incoming.push_back(Incoming::Opened(id));
    }

    /// A connection ended, or could not be opened.
    pub fn handle_closed(&mut self, id: ConnectionId, reason: &str) {
        let cause = if self.addresses(id).is_some() { CloseCause::Lost } else { CloseCause::Unreachable };
        self.forget(id, cause(reason.into()));
    }

    /// Bytes arrived. A response that no request on this connection waits for is dropped.
    pub fn handle_bytes(&mut self, now: Now, id: ConnectionId, mut bytes: Bytes) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(Addresses { peer, .. }) = connection.addresses else { return };
        connection.last_traffic = now.monotonic;
        connection.read_count += 1;
        loop {
            match connection.decoder.decode(&mut bytes) {
                Ok(Some(frame)) if frame.head.is_response() => {
                    if let Entry::Occupied(entry) = self.requests.entry(RequestId(frame.head.opaque))
                        && let Pending { connection, sent_at_read: Some(_), oneway: false, .. } = *entry.get()
                        && connection == id
                    {
                        self.incoming.push_back(Incoming::Response { token: entry.remove().token, frame });
                    }
                }
                Ok(Some(frame)) => {
                    self.incoming.push_back(Incoming::Request(IncomingRequest { connection: id, peer, frame }))
                }
                Ok(None) => break,
                Err(error) => break self.close_for(id, CloseCause::Malformed(error)),
            }
        }
        self.prune_request_deadlines();
    }

    /// The socket took `count` more bytes.
    pub fn handle_written(&mut self, now: Now, id: ConnectionId, count: usize) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.last_traffic = now.monotonic;
        connection.outbox.mark_written(count);
        while let Some(&(end, request)) = connection.oneways.front()
            && end <= connection.outbox.written()
        {
            connection.oneways.pop_front();
            self.incoming.extend(self.requests.remove(&request).map(|pending| Incoming::Written(pending.token)));
        }
        self.actions.extend(connection.regulate_reading(&self.config));
        self.prune_request_deadlines();
    }

    /// Time passed.
    pub fn handle_timeout(&mut self, now: Now) {
        while let Some(id) = self.connection_deadlines.pop_due(now.monotonic) {
            match self.connections.get(&id).map(|connection| connection.expiry(&self.config)) {
                Some((expiry, cause)) if expiry <= now.monotonic => self.close_for(id, cause),
                Some((expiry, _)) => self.connection_deadlines.insert(expiry, id),
                None => {}
            }
        }
        while let Some(request) = self.request_deadlines.pop_due(now.monotonic) {
            self.expire(now, request);
        }
    }
}

/// Outputs.
impl<T> Endpoint<T> {
    /// The next thing that the owner must deal with.
    pub fn poll_incoming(&mut self) -> Option<Incoming<T>> {
        self.incoming.pop_front()
    }

    /// The next thing to do with a socket.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.request_deadlines.next().into_iter().chain(self.connection_deadlines.next()).min()
    }

    /// Appends a connection's next bytes to `chunks`.
    ///
    /// # Panics
    ///
    /// If a request was deferred; that needs [`poll_transmit_with`](Self::poll_transmit_with).
    pub fn poll_transmit(&mut self, now: Now, id: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.poll_transmit_with(now, id, chunks, |_, _| panic!("a deferred request needs `poll_transmit_with`"));
    }

    /// Appends a connection's next bytes to `chunks`, and has `write` write each deferred request among them.
    pub fn poll_transmit_with(
        &mut self,
        now: Now,
        id: ConnectionId,
        chunks: &mut Vec<Bytes>,
        mut write: impl FnMut(&mut T, RequestWriter<'_>) -> Encoded,
    ) {
        let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.addresses.is_some()) else {
            return;
        };
        let mut refused = Vec::new();
        let start = connection.outbox.pushed();
        while connection.outbox.pushed() - start < TRANSMIT_BYTES as u64
            && let Some(request) = connection.queued.pop_front()
        {
            let Some(pending) = self.requests.get_mut(&request) else { continue };
            if pending.deadline <= now.monotonic {
                refused.push((request, FailureCause::TimedOut));
                continue;
            }
            let head = Head::request(self.config.encoding, RequestCode(0), request.0);
            let head = if pending.oneway { head.oneway() } else { head };
            let writer = RequestWriter { head, outbox: &mut connection.outbox };
            let encoded = match pending.request.take() {
                Some(request) => writer.write(request.code, &request.fields, &request.body),
                None => write(&mut pending.token, writer),
            };
            if !encoded.fits {
                refused.push((request, FailureCause::TooLarge(self.config.max_frame_bytes)));
                continue;
            }
            pending.sent_at_read = Some(connection.read_count);
            if pending.oneway {
                connection.oneways.push_back((connection.outbox.pushed(), request));
            }
        }
        connection.transmitting = connection.outbox.take(chunks);
        for (request, cause) in refused {
            self.fail(request, cause);
        }
    }
}
