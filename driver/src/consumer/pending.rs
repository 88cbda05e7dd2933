//! A message that waits for the application's verdict.

use std::fmt;
use std::ops::Deref;

use ogive_core::consumer::{DeliveryId, Outcome, Pulled, ReceivedMessage, Undecodable};

use super::state::State;
use crate::engine::Engine;

/// A received message that is not yet settled. Its queue's offset stays behind it until it is.
///
/// If it is dropped instead, the consumer delivers it again after the
/// [redelivery delay](super::ConsumerConfig::redelivery_delay). No method here waits for the broker.
#[must_use = "a message that is dropped without `acknowledge` comes again"]
pub struct PendingMessage {
    message: ReceivedMessage,
    settler: Settler,
}

impl PendingMessage {
    /// Says that the message is dealt with. The next commit may pass it.
    pub fn acknowledge(self) {
        self.settler.settle(Outcome::Acknowledged);
    }

    /// Asks for the message again later, with a longer wait each time. After the
    /// [retry limit](super::ConsumerConfig::max_retries) it goes to the group's dead-letter topic instead.
    pub fn retry(self) {
        let (queue, offset, retries) = (self.queue(), self.queue_offset(), self.retries());
        tracing::debug!(queue = ?queue.to_string(), offset, retries, "retrying a message");
        self.settler.settle(Outcome::Retry);
    }

    /// Moves the message to the group's dead-letter topic, `%DLQ%` and the group's name, without a retry.
    pub fn dead_letter(self) {
        self.settler.settle(Outcome::DeadLetter);
    }

    /// Decompresses, and so must not run under the engine's mutex.
    pub(super) fn decode(engine: &Engine<State>, pulled: Pulled) -> Result<Self, Undecodable> {
        let settler = Settler { engine: engine.clone(), id: pulled.id(), outcome: Outcome::Abandoned };
        match pulled.decode() {
            Ok(message) => Ok(Self { message, settler }),
            Err(error) => {
                let (queue, offset, cause) = (error.queue(), error.queue_offset(), error.cause());
                let (topic, broker, queue_id) = (&queue.topic, &queue.broker, queue.id);
                tracing::warn!(?topic, ?broker, queue_id, offset, %cause, "a message cannot be read");
                settler.settle(error.outcome());
                Err(error)
            }
        }
    }
}

impl Deref for PendingMessage {
    type Target = ReceivedMessage;

    fn deref(&self) -> &ReceivedMessage {
        &self.message
    }
}

impl fmt::Debug for PendingMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

/// Gives the machine exactly one outcome, when it is dropped.
struct Settler {
    engine: Engine<State>,
    id: DeliveryId,
    outcome: Outcome,
}

impl Settler {
    fn settle(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Settler {
    fn drop(&mut self) {
        self.engine.update(|state, now, _| state.machine.settle(now, self.id, self.outcome));
    }
}
