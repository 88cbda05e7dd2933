//! The controller's connections: it gives the requests that arrive, and writes the frames that it is given.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use ogive_core::wire::{Decoder, Frame};
use ogive_core::{Action, Addresses, ConnectionId, Instant, Machine, Now};

/// Apache's servers and clients close a connection that has been unused for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Server {
    connections: BTreeMap<ConnectionId, Connection>,
    connection_count: u64,
    actions: VecDeque<Action>,
    events: VecDeque<Event>,
}

pub(crate) enum Event {
    Request(ConnectionId, Frame),
    Closed(ConnectionId),
}

struct Connection {
    /// The address, if this side has dialled it.
    dialled: Option<String>,
    is_open: bool,
    decoder: Decoder,
    unwritten: Vec<Bytes>,
    used_at: Instant,
}

impl Server {
    pub(super) fn send(&mut self, id: ConnectionId, frame: &Frame) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.unwritten.push(frame.encode());
            self.actions.extend(connection.is_open.then_some(Action::Transmit(id)));
        }
    }

    /// Connects first if need be.
    pub(super) fn send_to(&mut self, now: Now, address: &str, frame: &Frame) {
        let known = self.connections.iter().find(|(_, connection)| connection.dialled.as_deref() == Some(address));
        let id = known.map(|(&id, _)| id).unwrap_or_else(|| {
            let id = self.add(now, Some(address.into()));
            self.actions.push_back(Action::Connect { connection: id, address: address.into() });
            id
        });
        self.send(id, frame);
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        if self.connections.remove(&id).is_some() {
            self.actions.push_back(Action::Close(id));
            self.events.push_back(Event::Closed(id));
        }
    }

    pub(super) fn close_idle(&mut self, now: Now) {
        let idle = self.connections.iter().filter(|(_, connection)| connection.used_at + IDLE_LIMIT <= now.monotonic);
        for id in idle.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(id);
        }
    }

    fn add(&mut self, now: Now, dialled: Option<String>) -> ConnectionId {
        self.connection_count += 1;
        let id = ConnectionId::new(self.connection_count);
        let connection = Connection {
            is_open: dialled.is_none(),
            dialled,
            decoder: Decoder::default(),
            unwritten: Vec::new(),
            used_at: now.monotonic,
        };
        self.connections.insert(id, connection);
        id
    }
}

impl Machine for Server {
    type Event = Event;

    fn handle_accepted(&mut self, now: Now, _: Addresses) -> ConnectionId {
        self.add(now, None)
    }

    fn handle_connected(&mut self, _: Now, id: ConnectionId, _: Addresses) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.is_open = true;
            self.actions.push_back(Action::Transmit(id));
        }
    }

    fn handle_closed(&mut self, _: Now, id: ConnectionId, _: &str) {
        if self.connections.remove(&id).is_some() {
            self.events.push_back(Event::Closed(id));
        }
    }

    fn handle_bytes(&mut self, now: Now, id: ConnectionId, mut bytes: Bytes) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.used_at = now.monotonic;
        while let Some(frame) = connection.decoder.decode(&mut bytes).expect("a broker sends valid frames") {
            assert!(!frame.head.is_response(), "a broker answers a one-way notice");
            self.events.push_back(Event::Request(id, frame));
        }
    }

    fn handle_written(&mut self, _: Now, _: ConnectionId, _: usize) {}

    fn handle_timeout(&mut self, _: Now) {}

    fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn poll_transmit(&mut self, _: Now, id: ConnectionId, chunks: &mut Vec<Bytes>) {
        if let Some(connection) = self.connections.get_mut(&id) {
            chunks.append(&mut connection.unwritten);
        }
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        None
    }
}
