//! A computer that runs one program: the life of its process, from each start to each stop or crash.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use ogive_core::{Machine, Now};
use ogive_sim::network::{Network, NodeId};

use crate::faults::Fault;
use crate::world::World;

/// How long after a failed start the next is tried.
const START_PAUSE: Duration = Duration::from_secs(1);

/// What a program has at hand while it runs.
pub(crate) struct Turn<'a> {
    pub(crate) world: &'a mut World,
    pub(crate) node: NodeId,
    /// The node's own clocks.
    pub(crate) now: Now,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Exit,
    Crash,
    PowerLoss,
}

/// A machine's settings and its owner. It outlives the processes that run it, as a disk does.
pub(crate) trait Program {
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

    /// Takes a fault that only this kind of program can have. Returns whether it applies.
    fn inject(&mut self, _world: &mut World, _fault: Fault, _until: Duration) -> bool {
        false
    }

    /// Makes its disk stop within one of its next operations, since a crash is about to strike.
    fn prepare_crash(&mut self, _world: &mut World) {}

    /// What it must still do in the quiet phase.
    fn outstanding_work(&self) -> Option<String> {
        None
    }
}

/// A [`Host`] of any program.
pub(crate) trait Node {
    fn id(&self) -> NodeId;
    fn name(&self) -> &Rc<str>;
    fn next_turn(&self, network: &Network) -> Option<Duration>;
    fn take_turn(&mut self, world: &mut World);
    /// Returns whether the fault applies.
    fn inject(&mut self, world: &mut World, fault: Fault, until: Duration) -> bool;
    fn set_clock_error(&mut self, error_ms: i64);
    /// Adds to the clock's error for a while.
    fn set_date_error(&mut self, error_ms: i64, until: Duration);
    fn outstanding_work(&self) -> Option<String>;
    /// Stops cleanly, and stays down.
    fn shut_down(&mut self, now: Duration);
    fn is_running(&self) -> bool;
}

pub(crate) struct Host<P: Program> {
    id: NodeId,
    name: Rc<str>,
    program: P,
    process: Option<Process<P::Machine>>,
    starts_at: Option<Duration>,
    clock_error_ms: i64,
    date_error_ms: i64,
    date_wrong_until: Duration,
    /// When the process ends, and how.
    planned_end: Option<(Duration, Ending)>,
    /// When the program next needs a turn.
    next_work: Option<Duration>,
}

struct Process<M> {
    machine: M,
    is_closing: bool,
}

impl<P: Program + 'static> Host<P> {
    pub(crate) fn boxed(id: NodeId, name: &str, starts_at: Duration, program: P) -> Box<dyn Node> {
        Box::new(Self {
            id,
            name: name.into(),
            program,
            process: None,
            starts_at: Some(starts_at),
            clock_error_ms: 0,
            date_error_ms: 0,
            date_wrong_until: Duration::ZERO,
            planned_end: None,
            next_work: None,
        })
    }
}

impl<P: Program> Node for Host<P> {
    fn id(&self) -> NodeId {
        self.id
    }

    fn name(&self) -> &Rc<str> {
        &self.name
    }

    fn next_turn(&self, network: &Network) -> Option<Duration> {
        if self.process.is_none() {
            return self.starts_at;
        }
        let due = [self.next_work, network.next_turn(self.id), self.planned_end.map(|(at, _)| at)];
        due.into_iter().flatten().min().map(|due| due.max(network.stalled_until(self.id)))
    }

    fn take_turn(&mut self, world: &mut World) {
        let error_ms = self.clock_error_ms + if world.now() < self.date_wrong_until { self.date_error_ms } else { 0 };
        world.network.set_clock_error(self.id, error_ms);
        world.checker.note_clock(self.id, world.now(), error_ms);
        if self.process.is_none() {
            // This starts the node's monotonic clock at zero for the new process.
            world.network.end_process(self.id);
        }
        let now = world.network.now(self.id);
        let mut turn = Turn { node: self.id, now, world };
        let Some(process) = &mut self.process else { return self.start(&mut turn) };

        let flow = match self.planned_end.take_if(|(at, _)| *at <= turn.world.now()) {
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
        self.next_work = self.program.next_work();
    }

    fn inject(&mut self, world: &mut World, fault: Fault, until: Duration) -> bool {
        let ending = match fault {
            Fault::Restart => Ending::Exit,
            Fault::Crash => Ending::Crash,
            Fault::PowerLoss => Ending::PowerLoss,
            Fault::Stall => {
                world.network.stall(self.id, until);
                return true;
            }
            _ => {
                let applies = self.program.inject(world, fault, until);
                if fault == Fault::Handover {
                    self.next_work = self.program.next_work();
                }
                return applies;
            }
        };
        if self.process.is_none() || self.planned_end.is_some() {
            return false;
        }
        let mut at = world.now();
        if ending != Ending::Exit && world.random.percent(40) {
            self.program.prepare_crash(world);
            at += world.random.millis(0..=300);
        }
        self.planned_end = Some((at, ending));
        self.starts_at = Some(until);
        true
    }

    fn set_clock_error(&mut self, error_ms: i64) {
        self.clock_error_ms = error_ms;
    }

    fn set_date_error(&mut self, error_ms: i64, until: Duration) {
        self.date_error_ms = error_ms;
        self.date_wrong_until = until;
    }

    fn outstanding_work(&self) -> Option<String> {
        match &self.process {
            None => Some("to start".into()),
            Some(process) if process.is_closing || self.planned_end.is_some() => Some("to stop".into()),
            Some(_) => self.program.outstanding_work(),
        }
    }

    fn shut_down(&mut self, now: Duration) {
        self.planned_end = Some((now, Ending::Exit));
        self.starts_at = None;
    }

    fn is_running(&self) -> bool {
        self.process.is_some()
    }
}

impl<P: Program> Host<P> {
    fn start(&mut self, turn: &mut Turn<'_>) {
        turn.world.report.trace(format_args!("starts"));
        self.process = self.program.start(turn).map(|machine| Process { machine, is_closing: false });
        self.starts_at = Some(turn.world.now() + START_PAUSE);
        self.next_work = Some(turn.world.now());
    }

    fn end(&mut self, turn: &mut Turn<'_>, ending: Ending) {
        turn.world.report.trace(format_args!("ends: {ending:?}"));
        self.process = None;
        self.planned_end = None;
        match ending {
            Ending::Exit | Ending::Crash => turn.world.network.end_process(self.id),
            Ending::PowerLoss => turn.world.network.lose_power(self.id),
        }
        self.program.end(turn, ending);
    }
}

impl<M: Machine> Process<M> {
    /// The program works between any two writes, so that the checkers see results and frames in their true order.
    fn run(&mut self, program: &mut impl Program<Machine = M>, turn: &mut Turn<'_>) -> ControlFlow<()> {
        turn.world.network.receive(turn.node, &mut self.machine);
        loop {
            turn.world.check_observations();
            program.work(&mut self.machine, turn)?;
            if !turn.world.network.transmit(turn.node, &mut self.machine) {
                turn.world.check_observations();
                return ControlFlow::Continue(());
            }
        }
    }
}
