//! A message that the application has yet to acknowledge.

use std::fmt;
use std::ops::Deref;

use ogive_core::consumer::{DeliveryId, Outcome, Pulled, ReceivedMessage, Undecodable};

use super::hosted::HostedConsumer;
use crate::engine::Engine;

/// A received message that is not yet acknowledged, retried or dead-lettered. Until it is, its queue's committed offset
/// does not pass it.
///
/// If it is dropped instead, the consumer delivers it again after the
/// [redelivery delay](super::ConsumerConfig::redelivery_delay). No method here waits for the broker.
#[must_use = "a message that is dropped without `acknowledge` comes again"]
pub struct PendingMessage {
    message: ReceivedMessage,
    guard: OutcomeGuard,
}

impl PendingMessage {
    /// Says that the message is dealt with. The next commit may pass it.
    pub fn acknowledge(self) {
        self.guard.finish(Outcome::Acknowledged);
    }

    /// Asks for the message again later, with a longer wait each time. After the
    /// [retry limit](super::ConsumerConfig::max_retries) it goes to the group's dead-letter topic instead.
    pub fn retry(self) {
        let queue = self.queue();
        let offset = self.queue_offset();
        let retries = self.retries();
        tracing::debug!(queue = ?queue.to_string(), offset, retries, "retrying a message");
        crate::testing::note_retry(self.offset_id());
        self.guard.finish(Outcome::Retry);
    }

    /// Moves the message to the group's dead-letter topic, `%DLQ%` and the group's name, without a retry.
    pub fn dead_letter(self) {
        self.guard.finish(Outcome::DeadLetter);
    }

    /// Decompresses, and so must not run under the engine's mutex.
    pub(super) fn decode(engine: &Engine<HostedConsumer>, pulled: Pulled) -> Result<Self, Undecodable> {
        let guard = OutcomeGuard { engine: engine.clone(), id: pulled.id(), outcome: Outcome::Abandoned };
        match pulled.decode() {
            Ok(message) => Ok(Self { message, guard }),
            Err(error) => {
                let queue = error.queue();
                let offset = error.queue_offset();
                let cause = error.cause();
                let topic = &queue.topic;
                let broker = &queue.broker;
                let queue_id = queue.id;
                tracing::warn!(?topic, ?broker, queue_id, offset, %cause, "a message cannot be read");
                guard.finish(error.outcome());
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

/// Reports the outcome of a delivery when it is dropped, so that the machine gets exactly one whatever the user does.
struct OutcomeGuard {
    engine: Engine<HostedConsumer>,
    id: DeliveryId,
    outcome: Outcome,
}

impl OutcomeGuard {
    fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for OutcomeGuard {
    fn drop(&mut self) {
        self.engine.update(|hosted, now, _| hosted.machine.settle(now, self.id, self.outcome));
    }
}
