//! The checker of the producer's promises, for tests that drive a producer on a [`Network`] themselves.
//!
//! A [`Cluster`](crate::Cluster) runs it for each of its producers.

mod order;
mod producer;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_core::message::Message;
use ogive_core::producer::{Event, SendOptions, Ticket};
use ogive_core::send::Mode;

use self::producer::ProducerChecker;
use crate::network::{Network, NodeId, Observation};

/// Panics as soon as a producer breaks one of its promises. The panic's message begins with the promise's name.
///
/// | Promise | What is checked |
/// |---|---|
/// | one result | Each accepted message ends once, by its deadline, and before its producer has closed |
/// | honest result | A receipt repeats an answer that was read. `NotSent` means that no attempt left, and `Refused` that a broker refused each |
/// | nothing late | No attempt leaves after its send has ended, or at its deadline or later |
/// | one identity | Every attempt has the same topic, body and properties. The result has that unique key, and gives the message back |
/// | bounded | Attempts, and the messages and bytes in flight, stay within the [`Limits`]. A batch that a broker finds illegal is no attempt |
/// | ordered | Sends with one key or queue leave one request at a time and in order, stay on their queue, and none leaves after one ahead of it has failed |
///
/// It believes only the bytes that the producer wrote and read, and the events that it gave. It tells messages apart by
/// their [flags](Message::with_flag), so each needs a flag other than 0 that no other in flight has.
///
/// Give it each observation of a network that [keeps them](Network::with_observations), and then each event, after
/// every call of [`Network::receive`] and [`Network::transmit`]. Give it the events before a further send, too.
#[derive(Debug, Default)]
pub struct Promises {
    producers: BTreeMap<NodeId, ProducerChecker>,
}

/// Those of a producer's settings that bound it. By default none is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    attempts: usize,
    messages: usize,
    bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { attempts: usize::MAX, messages: usize::MAX, bytes: usize::MAX }
    }
}

impl Limits {
    /// Sets how often a message may leave: once more than the retries.
    pub fn attempts(self, attempts: usize) -> Self {
        Self { attempts, ..self }
    }

    /// Sets how many messages may be in flight.
    pub fn max_in_flight(self, messages: usize) -> Self {
        Self { messages, ..self }
    }

    /// Sets how many bytes of bodies may be in flight.
    pub fn max_in_flight_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }
}

/// What an application has asked a producer to send.
#[derive(Clone, Debug)]
pub struct Submission {
    messages: Vec<Message>,
    mode: Mode,
    options: SendOptions,
    timeout: Duration,
}

impl Submission {
    /// One message or a batch, as it was prepared. `timeout` is that of `options`, or else the producer's.
    pub fn new(messages: Vec<Message>, mode: Mode, options: SendOptions, timeout: Duration) -> Self {
        Self { messages, mode, options, timeout }
    }
}

impl Promises {
    /// Begins to check a new producer on `node`, in place of any earlier one. Other nodes are ignored.
    pub fn add_producer(&mut self, node: NodeId, limits: Limits) {
        self.producers.insert(node, ProducerChecker::new(limits));
    }

    /// The producer on `node` has just accepted `submission`, and returned the ticket `first`.
    ///
    /// # Panics
    ///
    /// If that producer was not [added](Self::add_producer), or a message has no flag of its own.
    pub fn handle_accepted(&mut self, network: &Network, node: NodeId, first: Ticket, submission: Submission) {
        let producer = self.producers.get_mut(&node).expect("call add_producer before the first send");
        producer.accept(network.elapsed(), first, submission);
    }

    /// The producer on `node` has given `event`.
    pub fn handle_event(&mut self, network: &Network, node: NodeId, event: &Event) {
        if let Some(producer) = self.producers.get_mut(&node) {
            producer.handle_event(network.elapsed(), network.stalled_until(node), event);
        }
    }

    /// The network has given `observation`.
    pub fn handle_observation(&mut self, network: &Network, observation: &Observation) {
        match observation {
            Observation::Transmitted(path, bytes) => {
                if let Some(producer) = self.producers.get_mut(&path.from) {
                    producer.handle_transmitted(network.elapsed(), path.connection, bytes.clone());
                }
            }
            Observation::Received(path, bytes) => {
                if let Some(producer) = self.producers.get_mut(&path.to) {
                    producer.handle_received(path.connection, bytes.clone());
                }
            }
            Observation::Closed(_) | Observation::Disconnected(..) | Observation::Full(_) => {}
        }
    }
}
