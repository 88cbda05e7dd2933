//! Nodes with a producer or a consumer. No fault strikes them.

use std::collections::BTreeMap;

use ogive_core::Machine;
use ogive_core::consumer::{self, Consumer, ReceivedMessage};
use ogive_core::producer::{Event, Outcome, Outgoing, Producer, SendError, Ticket};

use crate::network::{Network, NodeId};
use crate::promises::Promises;

pub(super) struct ProducerHost {
    pub(super) node: NodeId,
    pub(super) machine: Producer,
    /// Those that nobody has waited for yet.
    pub(super) results: BTreeMap<Ticket, Result<Outcome, SendError>>,
    /// The send that waits for room.
    pub(super) waiting: Option<Outgoing>,
}

impl ProducerHost {
    pub(super) fn take_turn(&mut self, network: &mut Network, promises: &mut Promises) {
        network.receive(self.node, &mut self.machine);
        self.check(network, promises);
        while network.transmit(self.node, &mut self.machine) {
            self.check(network, promises);
        }
    }

    fn check(&mut self, network: &mut Network, promises: &mut Promises) {
        while let Some(observation) = network.poll_observation() {
            promises.handle_observation(network, &observation);
        }
        while let Some(event) = self.machine.poll_event() {
            promises.handle_event(network, self.node, &event);
            match event {
                Event::Sent { ticket, result, .. } => {
                    self.results.insert(ticket, result.map(|sent| sent.outcome));
                }
                Event::SequenceFailed(failed) => {
                    if let Some(outgoing) = &mut self.waiting
                        && self.machine.sequence(outgoing) == Some(failed)
                    {
                        outgoing.set_behind_failure();
                    }
                }
                _ => {}
            }
        }
    }
}

pub(super) struct ConsumerHost {
    pub(super) node: NodeId,
    pub(super) machine: Consumer,
    pub(super) received: Vec<ReceivedMessage>,
}

impl ConsumerHost {
    /// Acknowledges every message at once.
    pub(super) fn take_turn(&mut self, network: &mut Network) {
        let now = network.now(self.node);
        loop {
            network.drive(self.node, &mut self.machine);
            let Some(pulled) = self.machine.poll_message(now) else { break };
            let delivery = pulled.id();
            let message = pulled.decode().unwrap_or_else(|error| panic!("a consumer cannot read a message: {error}"));
            self.received.push(message);
            self.machine.settle(now, delivery, consumer::Outcome::Acknowledged);
        }
        network.drive(self.node, &mut self.machine);
        while self.machine.poll_event().is_some() {}
    }
}
