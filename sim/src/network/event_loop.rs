//! The event loop around one machine: it passes inputs in and carries actions out.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use std::{iter, mem};

use bytes::Bytes;
use ogive_core::{Action, ConnectionId, Instant, Machine};

use super::tcp::Arrival;
use super::{Network, NodeId, Observation, Path, SocketId};

/// A machine that wants this many turns at one moment will never let time pass.
const MAX_TURNS_AT_ONCE: u32 = 5_000;

/// What the event loop knows of the machine on a node.
#[derive(Debug)]
pub(super) struct Process {
    pub(super) started_at: Duration,
    /// The machine's next timeout, in true time.
    pub(super) timeout: Option<Duration>,
    connections: BTreeMap<SocketId, Connection>,
    /// Taken from the machine, and not yet carried out.
    actions: Vec<Action>,
}

#[derive(Debug)]
struct Connection {
    id: ConnectionId,
    has_output: bool,
    /// What the machine has given, and the socket has not taken.
    unwritten: VecDeque<Bytes>,
}

impl Process {
    pub(super) fn new(started_at: Duration) -> Self {
        Self { started_at, timeout: None, connections: BTreeMap::new(), actions: Vec::new() }
    }

    fn add_connection(&mut self, socket: SocketId, id: ConnectionId) {
        self.connections.insert(socket, Connection { id, has_output: false, unwritten: VecDeque::new() });
    }
}

impl Network {
    /// Does all that the machine on `node` can do at this moment. Call it after each of the machine's verbs, and at the
    /// node's [next turn](Self::next_turn). The machine's events are left for the caller.
    ///
    /// # Panics
    ///
    /// If the machine keeps asking for a timeout that has passed.
    pub fn drive(&mut self, node: NodeId, machine: &mut impl Machine) {
        for _ in 0..MAX_TURNS_AT_ONCE {
            self.receive(node, machine);
            while self.transmit(node, machine) {}
            if self.next_turn(node).is_none_or(|at| at > self.elapsed) {
                return;
            }
        }
        panic!("the machine on {node:?} spins: it always wants a turn at once");
    }

    /// The first half of [`drive`](Self::drive): gives the machine what has arrived, and its timeout if that is due.
    pub fn receive(&mut self, node: NodeId, machine: &mut impl Machine) {
        if self.elapsed < self.stalled_until(node) {
            return;
        }
        // A real event loop may get to its timer or to its sockets first.
        if self.random.bool() {
            self.handle_timeout(node, machine);
        }
        self.nodes[node.0].process.actions.extend(iter::from_fn(|| machine.poll_action()));
        while let Some((socket, arrival)) = self.tcp.read(self.elapsed, node) {
            self.handle_arrival(node, machine, socket, arrival);
        }
        self.handle_timeout(node, machine);
    }

    /// The second half of [`drive`](Self::drive), in steps: carries out the machine's actions, and then makes one call
    /// that fetches or confirms bytes. Repeat it until it returns `false`.
    ///
    /// A caller that takes the events and [observations](Self::poll_observation) between the steps sees them in their
    /// true order.
    pub fn transmit(&mut self, node: NodeId, machine: &mut impl Machine) -> bool {
        let mut has_written = false;
        if self.stalled_until(node) <= self.elapsed {
            let earlier = mem::take(&mut self.nodes[node.0].process.actions);
            for action in earlier.into_iter().chain(iter::from_fn(|| machine.poll_action())) {
                self.carry_out(node, action);
            }
            has_written = self.write_once(node, machine);
        }
        if !has_written {
            let process = &mut self.nodes[node.0].process;
            let timeout = machine.poll_timeout().map(|at| at.duration_since(Instant::START));
            process.timeout = timeout.map(|since_start| process.started_at + since_start);
        }
        has_written
    }

    fn handle_timeout(&self, node: NodeId, machine: &mut impl Machine) {
        let now = self.now(node);
        if machine.poll_timeout().is_some_and(|due| due <= now.monotonic) {
            machine.handle_timeout(now);
        }
    }

    fn handle_arrival(&mut self, node: NodeId, machine: &mut impl Machine, socket: SocketId, arrival: Arrival) {
        let now = self.now(node);
        let addresses = self.tcp.addresses(socket);
        let process = &mut self.nodes[node.0].process;
        let known = process.connections.get(&socket).map(|connection| connection.id);
        match (arrival, known) {
            (Arrival::Dialled(_), _) => process.add_connection(socket, machine.handle_accepted(now, addresses)),
            (Arrival::Connected, Some(id)) => machine.handle_connected(now, id, addresses),
            (Arrival::Bytes(bytes), Some(id)) => {
                // A machine ignores the bytes of a connection that it has just given up, so it has not read them.
                if !process.actions.contains(&Action::Close(id)) {
                    self.observe(|tcp| {
                        Observation::Received(Path::from_writer(tcp, socket.other_end()), bytes.clone())
                    });
                }
                machine.handle_bytes(now, id, bytes);
            }
            (Arrival::Closed(reason), Some(id)) => {
                process.connections.remove(&socket);
                self.observe(|_| Observation::Disconnected(socket, reason));
                machine.handle_closed(now, id, reason);
            }
            // The connection ended before its first packet came.
            (_, None) => {}
        }
    }

    fn carry_out(&mut self, node: NodeId, action: Action) {
        let id = match action {
            Action::Connect { connection, address } => {
                let socket = self.connect(node, address);
                return self.nodes[node.0].process.add_connection(socket, connection);
            }
            Action::Transmit(id) | Action::PauseReading(id) | Action::ResumeReading(id) | Action::Close(id) => id,
        };
        let connections = &mut self.nodes[node.0].process.connections;
        let Some((&socket, connection)) = connections.iter_mut().find(|(_, connection)| connection.id == id) else {
            return;
        };
        match action {
            Action::Connect { .. } => {}
            Action::Transmit(_) => connection.has_output = true,
            Action::PauseReading(_) => self.tcp.set_paused(socket, true),
            Action::ResumeReading(_) => self.tcp.set_paused(socket, false),
            Action::Close(_) => {
                connections.remove(&socket);
                self.tcp.close(self.elapsed, socket);
                self.observe(|_| Observation::Closed(socket));
            }
        }
    }

    /// Returns whether there was a call to make.
    fn write_once(&mut self, node: NodeId, machine: &mut impl Machine) -> bool {
        let now = self.now(node);
        for (&socket, connection) in &mut self.nodes[node.0].process.connections {
            if !connection.unwritten.is_empty() {
                let count = self.tcp.write(self.elapsed, socket, &mut connection.unwritten);
                if count == 0 {
                    continue;
                }
                machine.handle_written(now, connection.id, count);
                if !connection.unwritten.is_empty() {
                    self.observe(|_| Observation::Full(socket));
                }
                return true;
            }
            if connection.has_output {
                let mut chunks = Vec::new();
                machine.poll_transmit(now, connection.id, &mut chunks);
                connection.unwritten.extend(chunks.iter().filter(|chunk| !chunk.is_empty()).cloned());
                connection.has_output = !connection.unwritten.is_empty();
                if connection.has_output {
                    self.observe(|tcp| {
                        Observation::Transmitted(Path::from_writer(tcp, socket), chunks.concat().into())
                    });
                }
                return true;
            }
        }
        false
    }
}
