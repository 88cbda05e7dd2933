//! The connections of either side: what waits to be written, and how long each has been quiet.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::mem;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use bytes::Bytes;

use super::activity::Activity;
use crate::{Action, ConnectionId, Instant};

pub(super) const FIRST_ID: ConnectionId = ConnectionId(1 << 63);

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// How long a side stays quiet before it repeats where it is.
    pub(crate) heartbeat: Duration,
    /// How long the other side may stay quiet.
    pub(crate) silence: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The log flows over a new connection.
    Started { peer: Arc<str> },
    /// A connection has ended. The same reason is not given again before another has started.
    Failed { peer: Arc<str>, reason: String },
}

pub(super) struct Connections {
    timing: Timing,
    open: BTreeMap<ConnectionId, Connection>,
    opened_count: u64,
    is_stopped: bool,
    actions: VecDeque<Action>,
    events: VecDeque<Event>,
    last_failure: Option<String>,
}

struct Connection {
    peer: Arc<str>,
    unsent: Vec<Bytes>,
    unwritten_bytes: usize,
    last_heard: Instant,
    next_heartbeat: Instant,
    has_started: bool,
    received: Activity,
    sent: Activity,
}

impl Connections {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            open: BTreeMap::new(),
            opened_count: 0,
            is_stopped: false,
            actions: VecDeque::new(),
            events: VecDeque::new(),
            last_failure: None,
        }
    }

    pub(super) fn accept(&mut self, now: Instant, peer: SocketAddr) -> ConnectionId {
        let connection = self.add(now, peer.to_string().into());
        if self.is_stopped {
            self.stop();
        }
        connection
    }

    pub(super) fn connect(&mut self, now: Instant, address: Arc<str>) -> ConnectionId {
        let connection = self.add(now, address.clone());
        self.actions.push_back(Action::Connect { connection, address });
        connection
    }

    pub(super) fn is_open(&self, connection: ConnectionId) -> bool {
        self.open.contains_key(&connection)
    }

    /// Each open connection with its peer's address, and what it has received and sent.
    pub(super) fn activities(&self) -> impl Iterator<Item = (ConnectionId, &Arc<str>, Activity, Activity)> {
        self.open.iter().map(|(&connection, state)| (connection, &state.peer, state.received, state.sent))
    }

    /// When any open connection last brought bytes, or was opened.
    pub(super) fn last_heard(&self) -> Option<Instant> {
        self.open.values().map(|state| state.last_heard).max()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub(super) fn unwritten_bytes(&self, connection: ConnectionId) -> usize {
        self.open.get(&connection).map_or(0, |state| state.unwritten_bytes)
    }

    pub(super) fn send(&mut self, now: Instant, connection: ConnectionId, bytes: Bytes) {
        let Some(state) = self.open.get_mut(&connection).filter(|_| !bytes.is_empty()) else { return };
        if state.unsent.is_empty() {
            self.actions.push_back(Action::Transmit(connection));
        }
        state.unwritten_bytes += bytes.len();
        state.sent.add(now, bytes.len());
        state.unsent.push(bytes);
        state.next_heartbeat = now + self.timing.heartbeat;
    }

    pub(super) fn push_action(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// Reports [`Event::Started`] the first time that some of the log has been copied over the connection.
    pub(super) fn note_progress(&mut self, connection: ConnectionId) {
        if let Some(state) = self.open.get_mut(&connection)
            && !mem::replace(&mut state.has_started, true)
        {
            self.last_failure = None;
            self.events.push_back(Event::Started { peer: state.peer.clone() });
        }
    }

    pub(super) fn note_heard(&mut self, now: Instant, connection: ConnectionId, count: usize) {
        if let Some(state) = self.open.get_mut(&connection) {
            state.last_heard = now;
            state.received.add(now, count);
        }
    }

    pub(super) fn note_written(&mut self, connection: ConnectionId, count: usize) {
        self.open.entry(connection).and_modify(|it| it.unwritten_bytes = it.unwritten_bytes.saturating_sub(count));
    }

    pub(super) fn close(&mut self, connection: ConnectionId, reason: impl Display) {
        if self.is_open(connection) {
            self.actions.push_back(Action::Close(connection));
            self.forget(connection, reason);
        }
    }

    pub(super) fn close_unless(&mut self, admits: impl Fn(IpAddr) -> bool, reason: &str) {
        let is_refused = |state: &Connection| state.peer.parse().is_ok_and(|peer: SocketAddr| !admits(peer.ip()));
        while let Some((&connection, _)) = self.open.iter().find(|(_, state)| is_refused(state)) {
            self.close(connection, reason);
        }
    }

    pub(super) fn forget(&mut self, connection: ConnectionId, reason: impl Display) {
        let Some(Connection { peer, .. }) = self.open.remove(&connection) else { return };
        let reason = reason.to_string();
        if self.last_failure.replace(reason.clone()).as_ref() != Some(&reason) {
            self.events.push_back(Event::Failed { peer, reason });
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
        self.close_all();
    }

    /// Reports no failure.
    pub(super) fn close_all(&mut self) {
        self.last_failure = None;
        self.actions.extend(mem::take(&mut self.open).into_keys().map(Action::Close));
    }

    /// Closes the silent connections, and gives those that are due a heartbeat.
    pub(super) fn expire(&mut self, now: Instant) -> Vec<ConnectionId> {
        let Timing { heartbeat, silence } = self.timing;
        while let Some((&connection, _)) = self.open.iter().find(|(_, state)| state.last_heard + silence <= now) {
            self.close(connection, format_args!("nothing arrived for {silence:?} (haHousekeepingInterval)"));
        }
        let mut due = Vec::new();
        for (&connection, state) in self.open.iter_mut().filter(|(_, state)| state.next_heartbeat <= now) {
            state.next_heartbeat = now + heartbeat;
            // While the socket is full, a heartbeat would only add to what waits.
            due.extend((state.unwritten_bytes == 0).then_some(connection));
        }
        due
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.open.values().map(|state| state.next_heartbeat.min(state.last_heard + self.timing.silence)).min()
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(super) fn poll_transmit(&mut self, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.open.entry(connection).and_modify(|state| chunks.append(&mut state.unsent));
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn add(&mut self, now: Instant, peer: Arc<str>) -> ConnectionId {
        let connection = ConnectionId(FIRST_ID.0 + self.opened_count);
        self.opened_count += 1;
        let next_heartbeat = now + self.timing.heartbeat;
        let state = Connection {
            peer,
            unsent: Vec::new(),
            unwritten_bytes: 0,
            last_heard: now,
            next_heartbeat,
            has_started: false,
            received: Activity::default(),
            sent: Activity::default(),
        };
        self.open.insert(connection, state);
        connection
    }
}
