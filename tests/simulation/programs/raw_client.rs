//! The least that a client must be: it writes the frames that it is given, and returns their responses.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use ogive_core::wire::{Decoder, Frame};
use ogive_core::{Action, Addresses, ConnectionId, Instant, Machine, Now};

/// A connection on which requests wait is given up after this long without a byte. No POP is held as long.
const SILENCE_LIMIT: Duration = Duration::from_secs(12);

/// Each request's token `T` comes back once as an event, with the response unless the connection was lost.
pub(crate) struct RawClient<T> {
    connections: BTreeMap<ConnectionId, Connection<T>>,
    connection_count: u64,
    request_count: i32,
    actions: VecDeque<Action>,
    events: VecDeque<(T, Option<Frame>)>,
}

struct Connection<T> {
    address: String,
    is_open: bool,
    decoder: Decoder,
    unwritten: Vec<Bytes>,
    /// By opaque.
    unanswered: BTreeMap<i32, T>,
    silent_since: Instant,
}

impl<T> RawClient<T> {
    pub(super) fn new() -> Self {
        Self {
            connections: BTreeMap::new(),
            connection_count: 0,
            request_count: 0,
            actions: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    pub(super) fn connection_to(&self, address: &str) -> Option<ConnectionId> {
        self.connections.iter().find_map(|(&id, connection)| (connection.address == address).then_some(id))
    }

    /// Sends `request` under an opaque of its own, and connects first if need be.
    pub(super) fn request(&mut self, now: Now, address: &str, mut request: Frame, token: T) {
        let id = self.connection_to(address).unwrap_or_else(|| self.connect(now, address));
        let connection = self.connections.get_mut(&id).expect("it was just found or added");
        self.request_count += 1;
        request.head.opaque = self.request_count;
        if connection.unanswered.is_empty() {
            connection.silent_since = now.monotonic;
        }
        connection.unanswered.insert(self.request_count, token);
        connection.unwritten.push(request.encode());
        self.actions.extend(connection.is_open.then_some(Action::Transmit(id)));
    }

    fn connect(&mut self, now: Now, address: &str) -> ConnectionId {
        self.connection_count += 1;
        let id = ConnectionId::new(self.connection_count);
        let connection = Connection {
            address: address.into(),
            is_open: false,
            decoder: Decoder::default(),
            unwritten: Vec::new(),
            unanswered: BTreeMap::new(),
            silent_since: now.monotonic,
        };
        self.connections.insert(id, connection);
        self.actions.push_back(Action::Connect { connection: id, address: address.into() });
        id
    }

    fn deadlines(&self) -> impl Iterator<Item = (Instant, ConnectionId)> {
        let waiting = self.connections.iter().filter(|(_, connection)| !connection.unanswered.is_empty());
        waiting.map(|(&id, connection)| (connection.silent_since + SILENCE_LIMIT, id))
    }
}

impl<T> Machine for RawClient<T> {
    type Event = (T, Option<Frame>);

    fn handle_accepted(&mut self, _: Now, _: Addresses) -> ConnectionId {
        unreachable!("a client does not listen")
    }

    fn handle_connected(&mut self, _: Now, id: ConnectionId, _: Addresses) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.is_open = true;
            self.actions.push_back(Action::Transmit(id));
        }
    }

    fn handle_closed(&mut self, _: Now, id: ConnectionId, _: &str) {
        if let Some(connection) = self.connections.remove(&id) {
            self.events.extend(connection.unanswered.into_values().map(|token| (token, None)));
        }
    }

    fn handle_bytes(&mut self, now: Now, id: ConnectionId, mut bytes: Bytes) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.silent_since = now.monotonic;
        while let Some(response) = connection.decoder.decode(&mut bytes).expect("a broker sends valid frames") {
            let token = connection.unanswered.remove(&response.head.opaque).expect("a request gets one response");
            self.events.push_back((token, Some(response)));
        }
    }

    fn handle_written(&mut self, _: Now, _: ConnectionId, _: usize) {}

    fn handle_timeout(&mut self, now: Now) {
        let silent: Vec<_> = self.deadlines().filter(|&(deadline, _)| deadline <= now.monotonic).collect();
        for (_, id) in silent {
            self.actions.push_back(Action::Close(id));
            self.handle_closed(now, id, "silence");
        }
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn poll_transmit(&mut self, _: Now, id: ConnectionId, chunks: &mut Vec<Bytes>) {
        if let Some(connection) = self.connections.get_mut(&id) {
            chunks.append(&mut connection.unwritten);
        }
    }

    fn poll_event(&mut self) -> Option<Self::Event> {
        self.events.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines().map(|(deadline, _)| deadline).min()
    }
}
