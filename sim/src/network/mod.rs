//! The in-memory network and its virtual clock, for tests that own their machines.
//!
//! A [`Network`] is the event loop of any number of [`Machine`](ogive_core::Machine)s. The test keeps each machine,
//! calls its verbs, and lends it to [`drive`](Network::drive). A [`ScriptedPeer`] plays the other side by hand.
//!
//! ```
//! use ogive_core::Machine;
//! use ogive_core::admin::{Admin, AdminConfig, Operation};
//! use ogive_core::namesrv::{NameServer, NameServerConfig};
//! use ogive_sim::network::Network;
//! use std::time::Duration;
//!
//! let mut network = Network::new(1).with_latency(Duration::from_millis(20));
//! let server_node = network.add_node([10, 0, 0, 1]);
//! let client_node = network.add_node([10, 0, 0, 2]);
//! network.listen(server_node, "namesrv:9876");
//! let mut name_server = NameServer::new(NameServerConfig::default());
//! let mut admin = Admin::new(AdminConfig::new("namesrv:9876"))?;
//!
//! admin.start(network.now(client_node), Operation::list_topics());
//! let finished = loop {
//!     network.drive(server_node, &mut name_server);
//!     network.drive(client_node, &mut admin);
//!     if let Some(finished) = admin.poll_event() {
//!         break finished;
//!     }
//!     let turns = [server_node, client_node].map(|node| network.next_turn(node));
//!     network.advance_to(turns.into_iter().flatten().min().expect("the request has a timeout"));
//! };
//! assert!(finished.result?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod event_loop;
mod scripted;
mod tcp;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::{Addresses, Now};
pub use scripted::{PeerEvent, ScriptedPeer};
pub use tcp::SocketId;

use self::event_loop::Process;
use self::tcp::Tcp;

const DEFAULT_UNIX_START: Duration = Duration::from_secs(1_750_000_000);
const FIRST_CLIENT_PORT: u16 = 20_000;
const CLIENT_PORT_COUNT: usize = 40_000;

/// Nodes, the TCP connections between them, and a clock that moves only when it is told to.
///
/// A moment is given as the time since the network was made. The same seed and the same calls give the same run.
#[derive(Debug)]
pub struct Network {
    random: fastrand::Rng,
    elapsed: Duration,
    unix_start: Duration,
    tcp: Tcp,
    nodes: Vec<Node>,
    listeners: BTreeMap<String, NodeId>,
    /// The node that gets the connections to every address without a listener.
    scripted_node: Option<NodeId>,
    /// `None` unless they are recorded.
    observations: Option<VecDeque<Observation>>,
}

/// Names one computer of a [`Network`]. Another network's methods may panic on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(usize);

impl NodeId {
    /// How many nodes were added before this one.
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Debug)]
struct Node {
    ip: IpAddr,
    clock_error_ms: i64,
    stalled_until: Duration,
    refuses_until: Duration,
    process: Process,
}

/// What has passed between a machine and its sockets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Observation {
    /// A machine has handed these bytes over, and can no longer take them back. They are whole frames.
    Transmitted(Path, Bytes),
    /// A machine has read these bytes. They may end anywhere within a frame.
    Received(Path, Bytes),
    /// A machine has closed this socket.
    Closed(SocketId),
    /// A machine has been told that this socket's connection has ended, and why.
    Disconnected(SocketId, &'static str),
    /// This socket took only a part of what a machine had to write.
    Full(SocketId),
}

/// One direction of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Path {
    /// As [`SocketId::connection`] gives it.
    pub connection: usize,
    /// The node that writes.
    pub from: NodeId,
    /// The node that reads.
    pub to: NodeId,
    /// The port that was dialled.
    pub server_port: u16,
}

impl Network {
    /// A network without nodes, on which bytes arrive at once and sockets never fill.
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            tcp: Tcp::new(random.fork()),
            random,
            elapsed: Duration::ZERO,
            unix_start: DEFAULT_UNIX_START,
            nodes: Vec::new(),
            listeners: BTreeMap::new(),
            scripted_node: None,
            observations: None,
        }
    }

    /// Splits writes at random places, and delays each piece by a random time of up to `longest`.
    #[must_use]
    pub fn with_latency(mut self, longest: Duration) -> Self {
        self.tcp.max_latency = longest;
        self
    }

    /// Sets how many unread bytes fill a socket.
    #[must_use]
    pub fn with_buffer_bytes(mut self, buffer_bytes: usize) -> Self {
        self.tcp.buffer_bytes = buffer_bytes;
        self
    }

    /// Sets the Unix time at which the network begins. The default is in June 2025.
    #[must_use]
    pub fn with_unix_start(self, since_1970: Duration) -> Self {
        Self { unix_start: since_1970, ..self }
    }

    /// Keeps each [`Observation`] until [`poll_observation`](Self::poll_observation) takes it.
    #[must_use]
    pub fn with_observations(self) -> Self {
        Self { observations: Some(VecDeque::new()), ..self }
    }

    /// Adds a computer that runs one machine. Its clocks show the same as those of a node that was there from the start.
    pub fn add_node(&mut self, ip: impl Into<IpAddr>) -> NodeId {
        self.nodes.push(Node {
            ip: ip.into(),
            clock_error_ms: 0,
            stalled_until: Duration::ZERO,
            refuses_until: Duration::ZERO,
            process: Process::new(Duration::ZERO),
        });
        NodeId(self.nodes.len() - 1)
    }

    /// Has `node` accept the connections to `address` until its process ends. The address is `host:port`, exactly as
    /// clients dial it.
    pub fn listen(&mut self, node: NodeId, address: impl Into<String>) {
        self.listeners.insert(address.into(), node);
    }

    /// The true time.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The time on a node's own clocks, which its machine is to be given.
    pub fn now(&self, node: NodeId) -> Now {
        let Node { process, clock_error_ms, .. } = &self.nodes[node.0];
        let now = Now::new(self.elapsed - process.started_at, self.unix_start.saturating_add(self.elapsed));
        Now { unix_ms: now.unix_ms.saturating_add(*clock_error_ms), ..now }
    }

    /// When `node` must next be driven, for a socket or for the timeout that its machine had when it was last driven.
    pub fn next_turn(&self, node: NodeId) -> Option<Duration> {
        let Node { process, stalled_until, .. } = &self.nodes[node.0];
        let due = process.timeout.into_iter().chain(self.tcp.next_event(node)).min()?;
        Some(due.max(*stalled_until))
    }

    /// Moves the clock to `moment`, unless that has passed. Nothing happens until a node is driven.
    pub fn advance_to(&mut self, moment: Duration) {
        self.elapsed = self.elapsed.max(moment);
    }

    /// The oldest observation, if they are [kept](Self::with_observations).
    pub fn poll_observation(&mut self) -> Option<Observation> {
        self.observations.as_mut()?.pop_front()
    }

    /// The sockets that `node` has open.
    pub fn sockets(&self, node: NodeId) -> Vec<SocketId> {
        self.tcp.open_sockets(node).collect()
    }

    /// Ends the process on `node`: its listeners and sockets are closed, and its monotonic clock starts again at zero.
    /// Drop its machine. The node can then run a new one.
    pub fn end_process(&mut self, node: NodeId) {
        self.listeners.retain(|_, listener| *listener != node);
        for socket in self.sockets(node) {
            self.tcp.close(self.elapsed, socket);
        }
        self.nodes[node.0].process = Process::new(self.elapsed);
    }

    /// Like [`end_process`](Self::end_process), but its peers are not told.
    pub fn lose_power(&mut self, node: NodeId) {
        for socket in self.sockets(node) {
            self.tcp.drop_input(socket.other_end());
        }
        self.end_process(node);
    }

    /// Keeps the process on `node` from running. Its kernel still accepts connections and bytes.
    pub fn stall(&mut self, node: NodeId, until: Duration) {
        let end = &mut self.nodes[node.0].stalled_until;
        *end = until.max(*end);
    }

    /// When the latest stall of `node` ends, or ended.
    pub fn stalled_until(&self, node: NodeId) -> Duration {
        self.nodes[node.0].stalled_until
    }

    /// Sets by how much the Unix clock of `node` is ahead.
    pub fn set_clock_error(&mut self, node: NodeId, error_ms: i64) {
        self.nodes[node.0].clock_error_ms = error_ms;
    }

    /// Holds up all that `from` sends to `to`, new connections included. The other direction still works.
    pub fn partition(&mut self, from: NodeId, to: NodeId, until: Duration) {
        self.tcp.partition(from, to, until);
    }

    /// Has `node` refuse new connections. Those that are open stay so.
    pub fn refuse_connections(&mut self, node: NodeId, until: Duration) {
        self.nodes[node.0].refuses_until = until;
    }

    /// Breaks a socket's connection. Both ends are told, and some of the bytes on their way are lost.
    pub fn reset(&mut self, socket: SocketId) {
        self.tcp.reset(self.elapsed, socket);
    }

    /// Loses all that is sent to `socket` from now on, and some of what is on its way. Nobody is told.
    pub fn drop_input(&mut self, socket: SocketId) {
        self.tcp.drop_input(socket);
    }

    /// Returns the client's end.
    fn connect(&mut self, client: NodeId, address: Arc<str>) -> SocketId {
        let listener = self.listeners.get(&*address).copied();
        let server = listener.or(self.scripted_node).filter(|node| self.nodes[node.0].refuses_until <= self.elapsed);
        let client_port = FIRST_CLIENT_PORT + (self.tcp.connection_count() % CLIENT_PORT_COUNT) as u16;
        let server_port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(0);
        // A refused connection has no server, so the client's own node holds the other end.
        let other_node = server.unwrap_or(client);
        let addresses = Addresses {
            local: SocketAddr::new(self.nodes[client.0].ip, client_port),
            peer: SocketAddr::new(self.nodes[other_node.0].ip, server_port),
        };
        let socket = self.tcp.add_connection(client, other_node, addresses);
        if server.is_none() {
            self.tcp.close(self.elapsed, socket.other_end());
            return socket;
        }
        let heard_at = self.tcp.dial(self.elapsed, socket, address);
        // A kernel accepts for its listener. A scripted peer decides for itself.
        if listener.is_some() {
            self.tcp.accept(heard_at, socket.other_end());
        }
        socket
    }

    fn observe(&mut self, observation: impl FnOnce(&Tcp) -> Observation) {
        if let Some(observations) = &mut self.observations {
            observations.push_back(observation(&self.tcp));
        }
    }
}

impl Path {
    fn from_writer(tcp: &Tcp, socket: SocketId) -> Self {
        Self {
            connection: socket.connection(),
            from: tcp.node(socket),
            to: tcp.node(socket.other_end()),
            server_port: tcp.server_port(socket),
        }
    }
}
