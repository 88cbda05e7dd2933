//! TCP between nodes. It knows bytes and nothing of the protocol.
//!
//! A stream may be split anywhere and delayed, but it is never reordered and has no gaps: once a byte is lost, so is all
//! that follows it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::Addresses;

use super::NodeId;

/// Names one end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(usize);

impl SocketId {
    /// The number of its connection, which is the same at both ends and is never used again.
    pub fn connection(self) -> usize {
        self.0 / 2
    }

    pub(super) fn other_end(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// What a socket has for its owner.
#[derive(Debug)]
pub(super) enum Arrival {
    /// Another node has dialled this address.
    Dialled(Arc<str>),
    Connected,
    Bytes(Bytes),
    Closed(&'static str),
}

#[derive(Debug)]
pub(super) struct Tcp {
    random: fastrand::Rng,
    pub(super) max_latency: Duration,
    /// How many unread bytes fill a socket.
    pub(super) buffer_bytes: usize,
    sockets: Vec<Socket>,
    open: BTreeMap<NodeId, BTreeSet<SocketId>>,
    /// Until when nothing gets from the first node to the second.
    partitions: BTreeMap<(NodeId, NodeId), Duration>,
}

#[derive(Debug)]
struct Socket {
    node: NodeId,
    addresses: Addresses,
    /// With the time at which each arrives.
    inbox: VecDeque<(Duration, Arrival)>,
    unread_bytes: usize,
    is_open: bool,
    is_established: bool,
    /// Nothing more gets here, and nobody is told.
    drops_input: bool,
    /// It takes no bytes, as if its buffer were full.
    is_blocked: bool,
    is_paused: bool,
    /// A write was cut short.
    wants_room: bool,
    has_room_at: Option<Duration>,
}

impl Tcp {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self {
            random,
            max_latency: Duration::ZERO,
            buffer_bytes: usize::MAX,
            sockets: Vec::new(),
            open: BTreeMap::new(),
            partitions: BTreeMap::new(),
        }
    }

    pub(super) fn connection_count(&self) -> usize {
        self.sockets.len() / 2
    }

    /// Makes both ends of a connection, and returns the client's. `addresses` are as the client sees them.
    pub(super) fn add_connection(&mut self, client: NodeId, server: NodeId, addresses: Addresses) -> SocketId {
        let client_end = self.add_socket(client, addresses);
        self.add_socket(server, Addresses { local: addresses.peer, peer: addresses.local });
        client_end
    }

    /// Tells the server of a new connection, and returns when it will hear.
    pub(super) fn dial(&mut self, now: Duration, client_end: SocketId, address: Arc<str>) -> Duration {
        self.deliver(now, client_end.other_end(), Arrival::Dialled(address))
    }

    pub(super) fn accept(&mut self, now: Duration, server_end: SocketId) {
        self.sockets[server_end.0].is_established = true;
        self.sockets[server_end.other_end().0].is_established = true;
        self.deliver(now, server_end.other_end(), Arrival::Connected);
    }

    pub(super) fn node(&self, socket: SocketId) -> NodeId {
        self.sockets[socket.0].node
    }

    pub(super) fn addresses(&self, socket: SocketId) -> Addresses {
        self.sockets[socket.0].addresses
    }

    /// The port that was dialled.
    pub(super) fn server_port(&self, socket: SocketId) -> u16 {
        self.sockets[2 * socket.connection()].addresses.peer.port()
    }

    pub(super) fn open_sockets(&self, node: NodeId) -> impl Iterator<Item = SocketId> {
        self.open.get(&node).into_iter().flatten().copied()
    }

    /// Takes from `chunks` as many bytes as there is room for, and returns their count.
    pub(super) fn write(&mut self, now: Duration, socket: SocketId, chunks: &mut VecDeque<Bytes>) -> usize {
        let reader = &self.sockets[socket.other_end().0];
        let room = if reader.is_blocked { 0 } else { self.buffer_bytes.saturating_sub(reader.unread_bytes) };
        let mut count = 0;
        while count < room
            && let Some(mut chunk) = chunks.pop_front()
        {
            if chunk.len() > room - count {
                chunks.push_front(chunk.split_off(room - count));
            }
            count += chunk.len();
            self.send(now, socket, chunk);
        }
        self.sockets[socket.0].wants_room = !chunks.is_empty();
        count
    }

    /// Sends `bytes` whether or not there is room.
    pub(super) fn send(&mut self, now: Duration, socket: SocketId, mut bytes: Bytes) {
        let reader = socket.other_end();
        self.sockets[reader.0].unread_bytes += bytes.len();
        while !bytes.is_empty() {
            let is_split = !self.max_latency.is_zero() && self.random.u8(..4) == 0;
            let size = if is_split { self.random.usize(1..=bytes.len()) } else { bytes.len() };
            self.deliver(now, reader, Arrival::Bytes(bytes.split_to(size)));
        }
    }

    /// The next thing that has arrived on any socket of `node`.
    pub(super) fn read(&mut self, now: Duration, node: NodeId) -> Option<(SocketId, Arrival)> {
        let open = self.open.get(&node)?;
        for id in open {
            self.sockets[id.0].has_room_at = None;
        }
        let arrivals = open.iter().filter_map(|&id| Some((self.sockets[id.0].next_arrival()?, id)));
        let (_, id) = arrivals.min().filter(|&(at, _)| at <= now)?;
        let (_, arrival) = self.sockets[id.0].inbox.pop_front()?;
        match &arrival {
            Arrival::Bytes(bytes) => {
                self.sockets[id.0].unread_bytes -= bytes.len();
                self.wake_writer(now, id.other_end());
            }
            Arrival::Closed(_) => self.forget(id),
            Arrival::Dialled(_) | Arrival::Connected => {}
        }
        Some((id, arrival))
    }

    pub(super) fn set_paused(&mut self, socket: SocketId, is_paused: bool) {
        self.sockets[socket.0].is_paused = is_paused;
    }

    pub(super) fn set_blocked(&mut self, now: Duration, socket: SocketId, is_blocked: bool) {
        self.sockets[socket.0].is_blocked = is_blocked;
        self.wake_writer(now, socket.other_end());
    }

    /// When `node` next has something to read, or room to write.
    pub(super) fn next_event(&self, node: NodeId) -> Option<Duration> {
        let sockets = self.open.get(&node)?.iter().map(|id| &self.sockets[id.0]);
        sockets.flat_map(|socket| [socket.next_arrival(), socket.has_room_at]).flatten().min()
    }

    /// Closing with unread bytes resets the connection, as it does on Linux.
    pub(super) fn close(&mut self, now: Duration, socket: SocketId) {
        let Socket { unread_bytes, is_established, .. } = self.sockets[socket.0];
        if unread_bytes > 0 {
            self.lose_some(socket.other_end());
        }
        self.forget(socket);
        let reason = if is_established { "closed by the peer" } else { "connection refused" };
        self.deliver(now, socket.other_end(), Arrival::Closed(reason));
    }

    pub(super) fn partition(&mut self, from: NodeId, to: NodeId, until: Duration) {
        let end = self.partitions.entry((from, to)).or_default();
        *end = until.max(*end);
    }

    pub(super) fn reset(&mut self, now: Duration, socket: SocketId) {
        for end in [socket, socket.other_end()] {
            self.lose_some(end);
            self.deliver(now, end, Arrival::Closed("connection reset"));
            self.sockets[end.0].drops_input = true;
        }
    }

    pub(super) fn drop_input(&mut self, socket: SocketId) {
        self.lose_some(socket);
        self.sockets[socket.0].drops_input = true;
    }

    fn add_socket(&mut self, node: NodeId, addresses: Addresses) -> SocketId {
        let id = SocketId(self.sockets.len());
        self.sockets.push(Socket {
            node,
            addresses,
            inbox: VecDeque::new(),
            unread_bytes: 0,
            is_open: true,
            is_established: false,
            drops_input: false,
            is_blocked: false,
            is_paused: false,
            wants_room: false,
            has_room_at: None,
        });
        self.open.entry(node).or_default().insert(id);
        id
    }

    fn wake_writer(&mut self, now: Duration, writer: SocketId) {
        let writer = &mut self.sockets[writer.0];
        writer.has_room_at = writer.wants_room.then_some(now);
    }

    fn forget(&mut self, id: SocketId) {
        let socket = &mut self.sockets[id.0];
        socket.is_open = false;
        socket.inbox = VecDeque::new();
        self.open.entry(socket.node).or_default().remove(&id);
    }

    /// Returns the time of arrival.
    fn deliver(&mut self, now: Duration, to: SocketId, arrival: Arrival) -> Duration {
        let direction = (self.node(to.other_end()), self.node(to));
        let leaves_at = self.partitions.get(&direction).map_or(now, |&until| until.max(now));
        let latency = Duration::from_micros(self.random.u64(..=self.max_latency.as_micros() as u64));
        let socket = &mut self.sockets[to.0];
        let last_arrives_at = socket.inbox.back().map_or(now, |&(at, _)| at);
        let arrives_at = leaves_at.saturating_add(latency).max(last_arrives_at);
        if socket.is_open && !socket.drops_input {
            socket.inbox.push_back((arrives_at, arrival));
        }
        arrives_at
    }

    /// Loses a random tail of what is on its way to a socket, unless the end of the connection is among it.
    fn lose_some(&mut self, id: SocketId) {
        let inbox = &mut self.sockets[id.0].inbox;
        if !matches!(inbox.back(), Some((_, Arrival::Closed(_)))) {
            inbox.truncate(self.random.usize(..=inbox.len()));
        }
    }
}

impl Socket {
    fn next_arrival(&self) -> Option<Duration> {
        let (at, arrival) = self.inbox.front()?;
        (!self.is_paused || !matches!(arrival, Arrival::Bytes(_))).then_some(*at)
    }
}
