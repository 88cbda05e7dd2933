//! A model of Apache's controller, for one replica set. It shares no code with the broker's side of that protocol.
//!
//! Raft is left out. The controllers of a run share one [`Replicas`], which no fault harms, and one of them leads for
//! as long as its process and a majority run. Each keeps its own [`Heartbeats`], which a restart forgets.

mod heartbeats;
mod replicas;
mod requests;
mod server;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use heartbeats::Heartbeats;
use ogive_core::wire::Frame;
use ogive_core::{ConnectionId, Machine, Now};
use ogive_sim::network::NodeId;
use replicas::{Candidate, Replicas};
use server::{Event, Server};

use super::{CONTROLLER_PORT, address};
use crate::faults::Fault;
use crate::host::{Ending, Program, Turn};
use crate::world::World;

/// How often a controller tries to replace a master. Each failure raises the master epoch.
const ELECTION_TRIES: usize = 3;

/// What the controllers of a run share.
pub(crate) struct ControllerGroup {
    nodes: Vec<NodeId>,
    running: BTreeSet<NodeId>,
    leader: Option<NodeId>,
    replicas: Replicas,
}

pub(crate) struct ControllerProgram {
    group: Rc<RefCell<ControllerGroup>>,
    heartbeats: Heartbeats,
    scan_interval: Duration,
    next_scan: Duration,
    lost_notice_percent: u8,
    /// When an operator has asked for another master.
    handover_at: Option<Duration>,
}

impl ControllerGroup {
    pub(crate) fn new(nodes: Vec<NodeId>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { nodes, running: BTreeSet::new(), leader: None, replicas: Replicas::default() }))
    }

    /// The first to have a turn without a leader becomes one.
    fn fill_leadership(&mut self, node: NodeId) {
        if self.has_majority() {
            self.leader.get_or_insert(node);
        }
    }

    fn has_majority(&self) -> bool {
        2 * self.running.len() > self.nodes.len()
    }
}

impl ControllerProgram {
    pub(crate) fn new(world: &mut World, group: Rc<RefCell<ControllerGroup>>) -> Self {
        Self {
            group,
            heartbeats: Heartbeats::default(),
            scan_interval: world.random.pick_millis([1_000, 5_000]),
            next_scan: Duration::ZERO,
            lost_notice_percent: world.random.pick([0, 0, 30, 100]),
            handover_at: None,
        }
    }

    fn leads(&self, turn: &Turn<'_>) -> bool {
        self.group.borrow().leader == Some(turn.node)
    }

    fn handle_request(&mut self, server: &mut Server, turn: &mut Turn<'_>, connection: ConnectionId, request: &Frame) {
        if request.request_code() == requests::HEARTBEAT {
            return self.heartbeats.take(turn.world.now(), connection, request);
        }
        let alive = self.heartbeats.alive(turn.world.now());
        let (response, has_elected) = requests::serve(&mut self.group.borrow_mut(), turn.node, &alive, request);
        server.send(connection, &response);
        if has_elected {
            self.announce_master(server, turn);
        }
    }

    fn scan(&mut self, server: &mut Server, turn: &mut Turn<'_>) {
        let now = turn.world.now();
        server.close_idle(turn.now);
        while let Some((id, connection)) = self.heartbeats.remove_silent(now) {
            server.close(connection);
            turn.world.report.count("controller: deaths by silence");
            self.handle_death(server, turn, id);
        }
        let (master, alive) = (self.group.borrow().replicas.master, self.heartbeats.alive(now));
        if let Some(master) = master.filter(|master| !alive.is_empty() && !alive.contains(master)) {
            self.handle_death(server, turn, master);
        }
    }

    fn handle_death(&mut self, server: &mut Server, turn: &mut Turn<'_>, id: u64) {
        turn.world.report.trace(format_args!("takes {id} for dead"));
        let was_master = self.leads(turn) && self.group.borrow().replicas.master == Some(id);
        if was_master && !(0..ELECTION_TRIES).any(|_| self.elect(server, turn, Candidate::Any)) {
            turn.world.report.count("controller: gaps in epochs");
        }
    }

    /// Returns whether there is a new master.
    fn elect(&mut self, server: &mut Server, turn: &mut Turn<'_>, candidate: Candidate) -> bool {
        let alive = self.heartbeats.alive(turn.world.now());
        let has_elected = self.group.borrow_mut().replicas.elect(candidate, &alive).is_ok();
        if has_elected {
            self.announce_master(server, turn);
        }
        has_elected
    }

    fn announce_master(&self, server: &mut Server, turn: &mut Turn<'_>) {
        let replicas = &self.group.borrow().replicas;
        turn.world.report.trace(format_args!("elects {:?} for epoch {}", replicas.master, replicas.master_epoch));
        turn.world.report.count("controller: elections");
        for id in self.heartbeats.alive(turn.world.now()) {
            if turn.world.random.percent(self.lost_notice_percent) {
                turn.world.report.count("controller: lost notices");
            } else if let Some(address) = replicas.address(id) {
                server.send_to(turn.now, address, &requests::role_notice(replicas));
            }
        }
    }

    /// Does what `mqadmin electMaster` asks for.
    fn hand_over(&mut self, server: &mut Server, turn: &mut Turn<'_>) {
        let slaves: Vec<_> = self.group.borrow().replicas.slaves_in_set().collect();
        if let Some(id) = turn.world.random.choice(slaves)
            && self.leads(turn)
            && self.elect(server, turn, Candidate::Designated(id))
        {
            turn.world.report.count("controller: designated elections");
        }
    }
}

impl Program for ControllerProgram {
    type Machine = Server;

    fn start(&mut self, turn: &mut Turn<'_>) -> Option<Server> {
        turn.world.network.listen(turn.node, address(turn.node, CONTROLLER_PORT));
        self.group.borrow_mut().running.insert(turn.node);
        self.next_scan = turn.world.now() + turn.world.random.up_to(self.scan_interval);
        Some(Server::default())
    }

    fn work(&mut self, server: &mut Server, turn: &mut Turn<'_>) -> ControlFlow<()> {
        let now = turn.world.now();
        self.group.borrow_mut().fill_leadership(turn.node);
        while let Some(event) = server.poll_event() {
            match event {
                Event::Request(connection, request) => self.handle_request(server, turn, connection, &request),
                Event::Closed(connection) => {
                    if let Some(id) = self.heartbeats.remove_by_connection(connection) {
                        turn.world.report.count("controller: deaths by a closed connection");
                        self.handle_death(server, turn, id);
                    }
                }
            }
        }
        if self.handover_at.take().is_some() {
            self.hand_over(server, turn);
        }
        if self.next_scan <= now {
            self.next_scan = now + self.scan_interval;
            self.scan(server, turn);
        }
        if self.leads(turn) {
            let replicas = &self.group.borrow().replicas;
            turn.world.checker.controller_holds(replicas.master_epoch, replicas.set.len());
        }
        ControlFlow::Continue(())
    }

    fn next_work(&self) -> Option<Duration> {
        Some(self.handover_at.unwrap_or(self.next_scan))
    }

    fn close(&mut self, _: &mut Server, _: Now) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn end(&mut self, turn: &mut Turn<'_>, _: Ending) {
        self.heartbeats = Heartbeats::default();
        self.handover_at = None;
        let mut group = self.group.borrow_mut();
        group.running.remove(&turn.node);
        if group.leader == Some(turn.node) || !group.has_majority() {
            group.leader = None;
        }
    }

    fn inject(&mut self, world: &mut World, fault: Fault, _: Duration) -> bool {
        if fault == Fault::Handover {
            self.handover_at = Some(world.now());
        }
        fault == Fault::Handover
    }
}
