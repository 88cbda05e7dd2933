//! A computer that runs one program: the event loop around a machine, and the life of its process.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::{Action, ConnectionId, Instant, Machine, Now};

use super::check::{Frame, Hop, Ledger};
use super::faults::Fault;
use super::network::{Arrival, Network, NodeId, SocketId};
use super::notes::Notes;
use super::programs::REPLICATION_PORT;
use super::random::Random;

const EPOCH_MS: i64 = 1_750_000_000_000;

/// All that the nodes share.
pub(super) struct World {
    /// The true time since the run began.
    pub(super) now: Duration,
    /// When the applications stop making work, and faults stop striking.
    pub(super) storm_ends: Duration,
    /// When the last fault so far is over. Never before `storm_ends`.
    pub(super) healed_at: Duration,
    pub(super) random: Random,
    pub(super) network: Network,
    pub(super) ledger: Ledger,
    pub(super) notes: Notes,
}

impl World {
    pub(super) fn is_stormy(&self) -> bool {
        self.now < self.storm_ends
    }
}

/// What a program has at hand while it runs.
pub(super) struct Turn<'a> {
    pub(super) world: &'a mut World,
    pub(super) node: NodeId,
    /// The node's own clocks.
    pub(super) now: Now,
    /// When the process last came out of a stall.
    pub(super) resumed_at: Duration,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Exit,
    Crash,
    PowerLoss,
}

/// A machine's settings and its owner. It outlives the processes that run it, as a disk does.
pub(super) trait Program {
    type Machine: Machine;

    /// The machine of a new process, or `None` if it cannot start yet.
    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Self::Machine>;

    /// Takes the machine's events and uses its verbs. Breaks when the process exits.
    fn work(&mut self, machine: &mut Self::Machine, turn: &mut Turn<'_>) -> ControlFlow<()>;

    /// When there is work again, whatever the machine does.
    fn next_work(&self) -> Option<Duration> {
        None
    }

    /// Begins a clean stop. Breaks if that is all it takes.
    fn close(&mut self, machine: &mut Self::Machine, now: Now) -> ControlFlow<()>;

    /// The process is gone.
    fn end(&mut self, _turn: &mut Turn<'_>, _ending: Ending) {}

    /// Takes a fault that is not the host's own. Returns whether it applies.
    fn suffer(&mut self, _world: &mut World, _fault: Fault, _until: Duration) -> bool {
        false
    }

    /// Prepares for a crash that is to strike within one of its steps.
    fn doom(&mut self, _world: &mut World) {}

    /// What it has yet to achieve in the calm.
    fn owes(&self) -> Option<String> {
        None
    }
}

/// A [`Host`] of any program.
pub(super) trait Node {
    fn name(&self) -> &Rc<str>;
    fn next_turn(&self, network: &Network) -> Option<Duration>;
    fn take_turn(&mut self, world: &mut World);
    /// Returns whether the fault applies.
    fn suffer(&mut self, world: &mut World, fault: Fault, until: Duration) -> bool;
    fn set_clock_error(&mut self, error_ms: i64);
    /// Adds to the clock's error for a while.
    fn set_date_error(&mut self, error_ms: i64, until: Duration);
    fn owes(&self) -> Option<String>;
    /// Stops cleanly, and stays down.
    fn shut_down(&mut self, now: Duration);
    fn is_running(&self) -> bool;
}

pub(super) struct Host<P: Program> {
    id: NodeId,
    name: Rc<str>,
    program: P,
    process: Option<Process<P::Machine>>,
    starts_at: Option<Duration>,
    stalled_until: Duration,
    clock_error_ms: i64,
    date_error_ms: i64,
    date_wrong_until: Duration,
    /// When the process ends, and how.
    doom: Option<(Duration, Ending)>,
    /// When its own timers or its program's next need a turn.
    next_timer: Option<Duration>,
}

struct Process<M> {
    machine: M,
    started_at: Duration,
    is_closing: bool,
    connections: BTreeMap<SocketId, Connection>,
}

struct Connection {
    id: ConnectionId,
    has_frames: bool,
    has_output: bool,
    /// What the machine has given, and the socket has not taken.
    unwritten: Bytes,
    /// The start of a frame that is partly here.
    partial: Vec<u8>,
}

impl<P: Program + 'static> Host<P> {
    pub(super) fn boxed(id: NodeId, name: &str, starts_at: Duration, program: P) -> Box<dyn Node> {
        Box::new(Self {
            id,
            name: name.into(),
            program,
            process: None,
            starts_at: Some(starts_at),
            stalled_until: Duration::ZERO,
            clock_error_ms: 0,
            date_error_ms: 0,
            date_wrong_until: Duration::ZERO,
            doom: None,
            next_timer: None,
        })
    }
}

impl<P: Program> Node for Host<P> {
    fn name(&self) -> &Rc<str> {
        &self.name
    }

    fn next_turn(&self, network: &Network) -> Option<Duration> {
        if self.process.is_none() {
            return self.starts_at;
        }
        let due = [self.next_timer, network.next_event(self.id), self.doom.map(|(at, _)| at)];
        due.into_iter().flatten().min().map(|due| due.max(self.stalled_until))
    }

    fn take_turn(&mut self, world: &mut World) {
        let started_at = self.process.as_ref().map_or(world.now, |process| process.started_at);
        let error_ms = self.clock_error_ms + if world.now < self.date_wrong_until { self.date_error_ms } else { 0 };
        let unix_ms = EPOCH_MS + world.now.as_millis() as i64 + error_ms;
        let now = Now { monotonic: Instant::START + (world.now - started_at), unix_ms };
        world.ledger.note_clock(self.id, world.now, error_ms);
        let mut turn = Turn { node: self.id, now, resumed_at: self.stalled_until, world };
        let Some(process) = &mut self.process else { return self.start(&mut turn) };

        let flow = match self.doom.take_if(|(at, _)| *at <= turn.world.now) {
            Some((_, Ending::Exit)) => {
                process.is_closing = true;
                self.program.close(&mut process.machine, now)
            }
            Some((_, ending)) => return self.end(&mut turn, ending),
            None => ControlFlow::Continue(()),
        };
        if flow.is_break() || process.run(&mut self.program, &mut turn).is_break() {
            return self.end(&mut turn, Ending::Exit);
        }
        let timeout = process.machine.poll_timeout().map(|at| started_at + at.duration_since(Instant::START));
        self.next_timer = timeout.into_iter().chain(self.program.next_work()).min();
    }

    fn suffer(&mut self, world: &mut World, fault: Fault, until: Duration) -> bool {
        let ending = match fault {
            Fault::Restart => Ending::Exit,
            Fault::Crash => Ending::Crash,
            Fault::PowerLoss => Ending::PowerLoss,
            Fault::Stall => {
                self.stalled_until = until.max(self.stalled_until);
                return true;
            }
            _ => return self.program.suffer(world, fault, until),
        };
        if self.process.is_none() || self.doom.is_some() {
            return false;
        }
        let mut at = world.now;
        if ending != Ending::Exit && world.random.percent(40) {
            self.program.doom(world);
            at += world.random.millis(0..=300);
        }
        (self.doom, self.starts_at) = (Some((at, ending)), Some(until));
        true
    }

    fn set_clock_error(&mut self, error_ms: i64) {
        self.clock_error_ms = error_ms;
    }

    fn set_date_error(&mut self, error_ms: i64, until: Duration) {
        (self.date_error_ms, self.date_wrong_until) = (error_ms, until);
    }

    fn owes(&self) -> Option<String> {
        match &self.process {
            None => Some("to start".into()),
            Some(process) if process.is_closing || self.doom.is_some() => Some("to stop".into()),
            Some(_) => self.program.owes(),
        }
    }

    fn shut_down(&mut self, now: Duration) {
        (self.doom, self.starts_at) = (Some((now, Ending::Exit)), None);
    }

    fn is_running(&self) -> bool {
        self.process.is_some()
    }
}

impl<P: Program> Host<P> {
    fn start(&mut self, turn: &mut Turn<'_>) {
        let started_at = turn.world.now;
        turn.world.notes.trace(format_args!("starts"));
        let machine = self.program.start(turn);
        self.process =
            machine.map(|machine| Process { machine, started_at, is_closing: false, connections: BTreeMap::new() });
        (self.starts_at, self.next_timer) = (Some(started_at + Duration::from_secs(1)), Some(started_at));
    }

    fn end(&mut self, turn: &mut Turn<'_>, ending: Ending) {
        turn.world.notes.trace(format_args!("ends: {ending:?}"));
        (self.process, self.doom) = (None, None);
        turn.world.network.disconnect(turn.world.now, self.id, ending != Ending::PowerLoss);
        self.program.end(turn, ending);
    }
}

impl<M: Machine> Process<M> {
    fn run(&mut self, program: &mut impl Program<Machine = M>, turn: &mut Turn<'_>) -> ControlFlow<()> {
        // After a stall, a real event loop may get to its timer or to its sockets first.
        if turn.world.random.bool() {
            self.handle_timeout(turn.now);
        }
        let mut actions: Vec<_> = std::iter::from_fn(|| self.machine.poll_action()).collect();
        while let Some((socket, arrival)) = turn.world.network.read(turn.world.now, turn.node) {
            self.receive(turn, socket, arrival, &actions);
        }
        self.handle_timeout(turn.now);
        loop {
            let flow = program.work(&mut self.machine, turn);
            actions.extend(std::iter::from_fn(|| self.machine.poll_action()));
            for action in actions.drain(..) {
                self.act(turn, action);
            }
            flow?;
            if !self.transmit(turn) {
                return ControlFlow::Continue(());
            }
        }
    }

    fn handle_timeout(&mut self, now: Now) {
        if self.machine.poll_timeout().is_some_and(|due| due <= now.monotonic) {
            self.machine.handle_timeout(now);
        }
    }

    fn receive(&mut self, turn: &mut Turn<'_>, socket: SocketId, arrival: Arrival, pending: &[Action]) {
        let known = self.connections.get_mut(&socket);
        match (arrival, known) {
            (Arrival::Accepted(addresses), _) => {
                let id = self.machine.handle_accepted(turn.now, addresses);
                self.connections.insert(socket, Connection::new(id, addresses.local));
            }
            (Arrival::Connected(addresses), Some(known)) => {
                self.machine.handle_connected(turn.now, known.id, addresses);
            }
            // Frames on a connection that the machine has just given up are ignored, so they have not arrived.
            (Arrival::Bytes(bytes), Some(known)) if !known.has_frames || pending.contains(&Action::Close(known.id)) => {
                self.machine.handle_bytes(turn.now, known.id, bytes);
            }
            (Arrival::Bytes(bytes), Some(known)) => {
                known.partial.extend_from_slice(&bytes);
                let hop = Hop { connection: socket.connection(), from: turn.world.network.peer(socket), to: turn.node };
                for frame in Frame::take_whole(&mut known.partial) {
                    turn.world.ledger.arrived(hop, frame);
                }
                self.machine.handle_bytes(turn.now, known.id, bytes);
            }
            (Arrival::Closed(reason), Some(known)) => {
                turn.world.notes.trace(format_args!("loses c{}: {reason}", socket.connection()));
                self.machine.handle_closed(turn.now, known.id, reason);
                self.connections.remove(&socket);
            }
            // The connection ended before its first packet came.
            (_, None) => {}
        }
    }

    fn act(&mut self, turn: &mut Turn<'_>, action: Action) {
        let World { now, network, notes, .. } = turn.world;
        let id = match action {
            Action::Connect { connection, address } => {
                let address = address.parse().expect("a node's address");
                let socket = network.connect(*now, turn.node, address);
                notes.trace(format_args!("opens c{} to {address}", socket.connection()));
                self.connections.insert(socket, Connection::new(connection, address));
                return;
            }
            Action::Transmit(id) | Action::PauseReading(id) | Action::ResumeReading(id) | Action::Close(id) => id,
        };
        let Some((&socket, connection)) = self.connections.iter_mut().find(|(_, it)| it.id == id) else { return };
        match action {
            Action::Transmit(_) => connection.has_output = true,
            Action::Close(_) => {
                notes.trace(format_args!("closes c{}", socket.connection()));
                network.close(*now, socket);
                self.connections.remove(&socket);
            }
            _ => network.set_paused(socket, action == Action::PauseReading(id)),
        }
    }

    /// Makes one call to the machine, so that the checkers see its results and its frames in their true order.
    /// Returns whether there was one to make.
    fn transmit(&mut self, turn: &mut Turn<'_>) -> bool {
        let World { now, network, ledger, notes, .. } = turn.world;
        for (&socket, connection) in &mut self.connections {
            if !connection.unwritten.is_empty() {
                match network.write(*now, socket, &mut connection.unwritten) {
                    0 => continue,
                    count => self.machine.handle_written(turn.now, connection.id, count),
                }
                if !connection.unwritten.is_empty() {
                    notes.count("network: full sockets");
                }
                return true;
            }
            if connection.has_output {
                let mut chunks = Vec::new();
                self.machine.poll_transmit(turn.now, connection.id, &mut chunks);
                let mut bytes = chunks.concat();
                (connection.has_output, connection.unwritten) = (!bytes.is_empty(), Bytes::copy_from_slice(&bytes));
                if !connection.has_frames {
                    return true;
                }
                let hop = Hop { connection: socket.connection(), from: turn.node, to: network.peer(socket) };
                Frame::take_whole(&mut bytes).iter().for_each(|frame| ledger.left(hop, frame));
                assert!(bytes.is_empty(), "a machine gave a part of a frame");
                return true;
            }
        }
        false
    }
}

impl Connection {
    fn new(id: ConnectionId, listener: SocketAddr) -> Self {
        Self {
            id,
            has_frames: listener.port() != REPLICATION_PORT,
            has_output: false,
            unwritten: Bytes::new(),
            partial: Vec::new(),
        }
    }
}
