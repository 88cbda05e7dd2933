//! A node with a name server or a broker, which faults stop and which starts again.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ogive_core::Machine;
use ogive_core::broker::{Broker, BrokerConfig, Hook, IncomingMessage, Refusal};
use ogive_core::namesrv::{NameServer, NameServerConfig};
use ogive_core::wire::ResponseCode;

use super::storage::Storage;
use crate::network::{Network, NodeId};
use crate::{Fault, Server};

const NAME_SERVER_PORT: u16 = 9876;

pub(super) struct ServerHost {
    pub(super) server: Server,
    pub(super) node: NodeId,
    pub(super) address: String,
    program: Program,
    /// `None` while it runs.
    starts_at: Option<Duration>,
    input_held_until: Duration,
    output_held_until: Duration,
    disconnected_until: Duration,
}

enum Program {
    NameServer(Option<Box<NameServer>>),
    Broker(Box<BrokerProgram>),
}

struct BrokerProgram {
    config: BrokerConfig,
    storage: Box<dyn Storage>,
    machine: Option<Broker>,
    /// Each code with the time until which it is answered. The latest that has not ended holds.
    refusals: Vec<(ResponseCode, Duration)>,
    hook: RefusingHook,
}

/// Refuses every send while it holds a code.
#[derive(Clone, Default)]
struct RefusingHook(Arc<Mutex<Option<ResponseCode>>>);

impl ServerHost {
    pub(super) fn name_server(index: usize, node: NodeId, ip: Ipv4Addr) -> Self {
        Self::new(Server::NameServer(index), node, format!("{ip}:{NAME_SERVER_PORT}"), Program::NameServer(None))
    }

    pub(super) fn broker(index: usize, node: NodeId, config: BrokerConfig, storage: Box<dyn Storage>) -> Self {
        let server = Server::Broker(index);
        let config = config.with_name(server.to_string());
        let address = config.advertised_address();
        let program =
            BrokerProgram { config, storage, machine: None, refusals: Vec::new(), hook: RefusingHook::default() };
        Self::new(server, node, address, Program::Broker(program.into()))
    }

    fn new(server: Server, node: NodeId, address: String, program: Program) -> Self {
        Self {
            server,
            node,
            address,
            program,
            starts_at: Some(Duration::ZERO),
            input_held_until: Duration::ZERO,
            output_held_until: Duration::ZERO,
            disconnected_until: Duration::ZERO,
        }
    }

    /// Its broker, if it has one and that runs.
    pub(super) fn running_broker(&self) -> Option<&Broker> {
        match &self.program {
            Program::Broker(program) => program.machine.as_ref(),
            Program::NameServer(_) => None,
        }
    }

    pub(super) fn next_turn(&self, network: &Network) -> Option<Duration> {
        let own_work = match &self.program {
            Program::Broker(program) => self.starts_at.or(program.storage.next_work()),
            Program::NameServer(_) => self.starts_at,
        };
        let due = own_work.into_iter().chain(network.next_turn(self.node)).min()?;
        Some(due.max(network.stalled_until(self.node)))
    }

    pub(super) fn take_turn(&mut self, network: &mut Network, random: &mut fastrand::Rng) {
        if self.starts_at.take().is_some() {
            network.listen(self.node, &self.address);
        }
        match &mut self.program {
            Program::NameServer(machine) => {
                let machine = machine.get_or_insert_with(|| NameServer::new(NameServerConfig::default()).into());
                network.drive(self.node, &mut **machine);
                while machine.poll_event().is_some() {}
            }
            Program::Broker(program) => program.take_turn(network, self.node, random),
        }
    }

    /// A partition is only noted here, and takes effect in [`apply_partitions`](Self::apply_partitions).
    pub(super) fn begin_fault(&mut self, network: &mut Network, fault: Fault, until: Duration) {
        match fault {
            Fault::Crash => {
                network.end_process(self.node);
                self.stop(until);
            }
            Fault::PowerLoss => {
                network.lose_power(self.node);
                self.stop(until);
                if let Program::Broker(program) = &mut self.program {
                    program.storage.lose_power();
                }
            }
            Fault::Stall => network.stall(self.node, until),
            Fault::Partition => {
                self.input_held_until = self.input_held_until.max(until);
                self.output_held_until = self.output_held_until.max(until);
            }
            Fault::LateResponses => self.output_held_until = self.output_held_until.max(until),
            Fault::Disconnect => {
                self.disconnected_until = self.disconnected_until.max(until);
                network.refuse_connections(self.node, self.disconnected_until);
                network.sockets(self.node).into_iter().for_each(|socket| network.reset(socket));
            }
            Fault::Refuse(code) => {
                if let Program::Broker(program) = &mut self.program {
                    program.refusals.push((code, until));
                }
            }
        }
    }

    pub(super) fn apply_partitions(&self, network: &mut Network, other: NodeId) {
        network.partition(other, self.node, self.input_held_until);
        network.partition(self.node, other, self.output_held_until);
    }

    fn stop(&mut self, until: Duration) {
        self.starts_at = self.starts_at.max(Some(until));
        match &mut self.program {
            Program::NameServer(machine) => *machine = None,
            Program::Broker(program) => {
                program.machine = None;
                program.storage.abandon();
            }
        }
    }
}

impl BrokerProgram {
    fn take_turn(&mut self, network: &mut Network, node: NodeId, random: &mut fastrand::Rng) {
        let now = network.now(node);
        let elapsed = network.elapsed();
        let broker = self.machine.get_or_insert_with(|| {
            let recovered = self.storage.open(&self.config, elapsed);
            let started = Broker::new(self.config.clone(), recovered, now, random.u64(..));
            let mut broker = started.unwrap_or_else(|error| panic!("{} cannot start: {error}", self.config.name()));
            broker.add_hook(self.hook.clone());
            broker
        });
        self.refusals.retain(|&(_, until)| elapsed < until);
        *self.hook.code() = self.refusals.last().map(|&(code, _)| code);

        network.drive(node, broker);
        while self.storage.serve(broker, now, elapsed) {
            network.drive(node, broker);
        }
        while broker.poll_event().is_some() {}
    }
}

impl RefusingHook {
    fn code(&self) -> MutexGuard<'_, Option<ResponseCode>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Hook for RefusingHook {
    fn before_send(&mut self, _: IncomingMessage<'_>) -> Result<(), Refusal> {
        self.code().map_or(Ok(()), |code| Err(Refusal::new(code, "as the fault plan says")))
    }
}
