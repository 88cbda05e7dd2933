//! TCP between nodes. It knows bytes and nothing of the protocol.
//!
//! A stream is split anywhere and delayed, but never reordered, and it has no gaps: once a byte is lost, so is all that
//! follows it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use ogive_core::Addresses;

use super::random::Random;

/// One computer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(pub(super) usize);

impl NodeId {
    pub(super) fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 1, self.0 as u8)
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SocketId(usize);

impl SocketId {
    /// The same for both ends.
    pub(super) fn connection(self) -> usize {
        self.0 / 2
    }

    fn other_end(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// What a socket has for its owner.
pub(super) enum Arrival {
    Accepted(Addresses),
    Connected(Addresses),
    Bytes(Bytes),
    Closed(&'static str),
}

pub(super) struct Network {
    random: Random,
    latency: Duration,
    /// How many unread bytes fill a socket.
    buffer_bytes: usize,
    sockets: Vec<Socket>,
    open: BTreeMap<NodeId, BTreeSet<SocketId>>,
    listeners: BTreeMap<SocketAddr, NodeId>,
    /// Until when nothing gets from one node to another.
    partitions: BTreeMap<(NodeId, NodeId), Duration>,
    refusing: BTreeMap<NodeId, Duration>,
}

struct Socket {
    node: NodeId,
    inbox: VecDeque<(Duration, Arrival)>,
    unread_bytes: usize,
    is_open: bool,
    /// Nothing more gets here, and nobody is told.
    is_deaf: bool,
    is_paused: bool,
    /// A write was cut short.
    wants_room: bool,
    has_room_at: Option<Duration>,
}

impl Network {
    pub(super) fn new(mut random: Random) -> Self {
        Self {
            latency: Duration::from_micros(random.pick([100, 2_000, 20_000, 80_000])),
            buffer_bytes: random.pick([1 << 10, 8 << 10, 1 << 20, 1 << 20]),
            random,
            sockets: Vec::new(),
            open: BTreeMap::new(),
            listeners: BTreeMap::new(),
            partitions: BTreeMap::new(),
            refusing: BTreeMap::new(),
        }
    }

    pub(super) fn listen(&mut self, node: NodeId, port: u16) {
        self.listeners.insert((node.ip(), port).into(), node);
    }

    pub(super) fn connect(&mut self, now: Duration, node: NodeId, address: SocketAddr) -> SocketId {
        let listener = self.listeners.get(&address).copied();
        let listener = listener.filter(|listener| self.refusing.get(listener).is_none_or(|&until| until <= now));
        let (near, far) = (self.add_socket(node), self.add_socket(listener.unwrap_or(node)));
        let local = (node.ip(), 20_000 + (near.connection() % 40_000) as u16).into();
        if listener.is_some() {
            let accepted_at = self.deliver(now, far, Arrival::Accepted(Addresses { local: address, peer: local }));
            self.deliver(accepted_at, near, Arrival::Connected(Addresses { local, peer: address }));
        } else {
            self.forget(far);
            self.deliver(now, near, Arrival::Closed("connection refused"));
        }
        near
    }

    pub(super) fn peer(&self, socket: SocketId) -> NodeId {
        self.sockets[socket.other_end().0].node
    }

    /// Takes from `bytes` as many as there is room for, and gives their count.
    pub(super) fn write(&mut self, now: Duration, socket: SocketId, bytes: &mut Bytes) -> usize {
        let far = socket.other_end();
        let count = bytes.len().min(self.buffer_bytes - self.sockets[far.0].unread_bytes);
        self.sockets[far.0].unread_bytes += count;
        let mut taken = bytes.split_to(count);
        self.sockets[socket.0].wants_room = !bytes.is_empty();
        while !taken.is_empty() {
            let size = if self.random.percent(25) { self.random.usize(1..=taken.len()) } else { taken.len() };
            self.deliver(now, far, Arrival::Bytes(taken.split_to(size)));
        }
        count
    }

    /// The next thing that has arrived on any socket of `node`.
    pub(super) fn read(&mut self, now: Duration, node: NodeId) -> Option<(SocketId, Arrival)> {
        let open = self.open.get(&node)?;
        open.iter().for_each(|id| _ = self.sockets[id.0].has_room_at.take());
        let due = open.iter().filter_map(|&id| Some((self.sockets[id.0].next_arrival()?, id)));
        let (_, id) = due.min().filter(|&(at, _)| at <= now)?;
        let (_, arrival) = self.sockets[id.0].inbox.pop_front()?;
        match &arrival {
            Arrival::Bytes(bytes) => {
                self.sockets[id.0].unread_bytes -= bytes.len();
                let writer = &mut self.sockets[id.other_end().0];
                writer.has_room_at = writer.wants_room.then_some(now);
            }
            Arrival::Closed(_) => self.forget(id),
            Arrival::Accepted(_) | Arrival::Connected(_) => {}
        }
        Some((id, arrival))
    }

    pub(super) fn set_paused(&mut self, socket: SocketId, is_paused: bool) {
        self.sockets[socket.0].is_paused = is_paused;
    }

    /// When `node` next has something to read, or room to write.
    pub(super) fn next_event(&self, node: NodeId) -> Option<Duration> {
        let sockets = self.open.get(&node)?.iter().map(|id| &self.sockets[id.0]);
        sockets.flat_map(|socket| [socket.next_arrival(), socket.has_room_at]).flatten().min()
    }

    /// Closing with unread bytes resets the connection, as it does on Linux.
    pub(super) fn close(&mut self, now: Duration, socket: SocketId) {
        if self.sockets[socket.0].unread_bytes > 0 {
            self.lose_some(socket.other_end());
        }
        self.forget(socket);
        self.deliver(now, socket.other_end(), Arrival::Closed("closed by the peer"));
    }

    /// The node's process has ended. Without power, it cannot tell its peers so.
    pub(super) fn disconnect(&mut self, now: Duration, node: NodeId, has_power: bool) {
        self.listeners.retain(|_, listener| *listener != node);
        for socket in self.open.remove(&node).unwrap_or_default() {
            if !has_power {
                self.deafen(socket.other_end());
            }
            self.close(now, socket);
        }
    }

    fn add_socket(&mut self, node: NodeId) -> SocketId {
        let id = SocketId(self.sockets.len());
        self.sockets.push(Socket {
            node,
            inbox: VecDeque::new(),
            unread_bytes: 0,
            is_open: true,
            is_deaf: false,
            is_paused: false,
            wants_room: false,
            has_room_at: None,
        });
        self.open.entry(node).or_default().insert(id);
        id
    }

    fn forget(&mut self, id: SocketId) {
        let socket = &mut self.sockets[id.0];
        (socket.is_open, socket.inbox) = (false, VecDeque::new());
        self.open.entry(socket.node).or_default().remove(&id);
    }

    /// Gives the time of arrival.
    fn deliver(&mut self, now: Duration, to: SocketId, arrival: Arrival) -> Duration {
        let way = (self.peer(to), self.sockets[to.0].node);
        let leaves = self.partitions.get(&way).map_or(now, |&until| until.max(now));
        let socket = &mut self.sockets[to.0];
        let at = (leaves + self.random.up_to(self.latency)).max(socket.inbox.back().map_or(now, |&(at, _)| at));
        if socket.is_open && !socket.is_deaf {
            socket.inbox.push_back((at, arrival));
        }
        at
    }
}

/// Faults.
impl Network {
    pub(super) fn any_socket(&mut self, node: NodeId) -> Option<SocketId> {
        self.random.choice(self.open.get(&node)?).copied()
    }

    /// Holds up all that `from` sends to `to`, new connections included.
    pub(super) fn partition(&mut self, from: NodeId, to: NodeId, until: Duration) {
        let end = self.partitions.entry((from, to)).or_default();
        *end = until.max(*end);
    }

    pub(super) fn refuse_connections(&mut self, node: NodeId, until: Duration) {
        self.refusing.insert(node, until);
    }

    pub(super) fn reset(&mut self, now: Duration, socket: SocketId) {
        for end in [socket, socket.other_end()] {
            self.lose_some(end);
            self.deliver(now, end, Arrival::Closed("connection reset"));
            self.sockets[end.0].is_deaf = true;
        }
    }

    /// Loses, for good and in silence, all that is sent to `socket`.
    pub(super) fn deafen(&mut self, socket: SocketId) {
        self.lose_some(socket);
        self.sockets[socket.0].is_deaf = true;
    }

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
