//! A message that the application has yet to acknowledge.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use ogive_core::Instant;
use ogive_core::consumer::{DeliveryId, Outcome, Pulled, ReceivedMessage, Undecodable};
use tracing::{Instrument, Span};

use super::HandlerError;
use super::hook::Hooks;
use super::hosted::HostedConsumer;
use crate::engine::Engine;
use crate::testing::{TestDelivery, note_retry};

/// A received message that is not yet acknowledged, retried or dead-lettered. Until it is, its queue's committed offset
/// does not pass it.
///
/// If it is dropped instead, the consumer delivers it again after the
/// [redelivery delay](super::ConsumerConfig::redelivery_delay). No method here waits for the broker.
#[must_use = "a message that is dropped without `acknowledge` comes again"]
pub struct PendingMessage {
    message: ReceivedMessage,
    pub(super) span: AssertUnwindSafe<Span>,
    /// Who gets the outcome. It is taken then, so that there is exactly one whatever the user does.
    origin: Option<Origin>,
}

enum Origin {
    Consumer(Arc<Deliveries>, DeliveryId),
    Test(TestDelivery),
}

/// What a consumer's pending messages share. Unlike its handles, they do not keep it from closing.
pub(super) struct Deliveries {
    pub(super) engine: Engine<HostedConsumer>,
    pub(super) group: String,
    pub(super) hooks: Hooks,
}

impl Deliveries {
    /// The next message, if one is here and `until` has not come.
    pub(super) fn try_receive_before(self: &Arc<Self>, until: Instant) -> Option<Result<PendingMessage, Undecodable>> {
        let pulled = self
            .engine
            .update(|hosted, now, _| if now.monotonic < until { hosted.try_next_message(now) } else { None })?;
        Some(PendingMessage::decode(self, pulled))
    }
}

impl PendingMessage {
    /// Says that the message is dealt with. The next commit may pass it.
    pub fn acknowledge(mut self) {
        self.settle(Outcome::Acknowledged, None);
    }

    /// Asks for the message again later, with a longer wait each time. After the
    /// [retry limit](super::ConsumerConfig::max_retries) it goes to the group's dead-letter topic instead.
    pub fn retry(mut self) {
        self.settle(Outcome::Retry, None);
    }

    /// Like [`retry`](Self::retry), after `delay`. Apache 4.x has no timers, so there a cluster gets the first of the
    /// default delay levels that is no shorter, and 2 h at most.
    pub fn retry_after(mut self, delay: Duration) {
        self.settle(Outcome::RetryAfter(delay), None);
    }

    /// Moves the message to the group's dead-letter topic, `%DLQ%` and the group's name, without a retry.
    pub fn dead_letter(mut self) {
        self.settle(Outcome::DeadLetter, None);
    }

    /// Like [`dead_letter`](Self::dead_letter), with the first 1,024 bytes of `reason` in the property
    /// [`DEAD_LETTER_REASON`](super::DEAD_LETTER_REASON).
    pub fn dead_letter_because(self, reason: impl Display) {
        self.fail(&HandlerError::dead_letter(reason));
    }

    /// Does what `error` asks for, as if a handler had returned it.
    pub fn fail(mut self, error: &HandlerError) {
        self.settle(error.outcome(), Some(error.reason()));
    }

    /// Whether it is too late to settle the message, because its queue has gone to another member or was sought, or its
    /// lock or invisible time has run out. The queue's next reader gets it again, so work on it can be dropped.
    pub fn is_stale(&self) -> bool {
        let Some(Origin::Consumer(deliveries, id)) = &self.origin else { return false };
        deliveries.engine.update_if_running(|hosted, now| hosted.machine.is_stale(now, *id)).unwrap_or(true)
    }

    /// Runs `work` in the message's `tracing` span. Dropping this future drops `work`.
    pub fn in_span<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.instrument(self.span.clone())
    }

    pub(crate) fn for_test(message: ReceivedMessage, delivery: TestDelivery) -> Self {
        Self { message, span: AssertUnwindSafe(Span::none()), origin: Some(Origin::Test(delivery)) }
    }

    /// Decompresses and runs hooks, and so must not run under the engine's mutex.
    pub(super) fn decode(deliveries: &Arc<Deliveries>, pulled: Pulled) -> Result<Self, Undecodable> {
        let id = pulled.id();
        let message = pulled.decode().inspect_err(|error| {
            let reason = error.cause().to_string();
            deliveries.engine.update(|hosted, now, _| {
                hosted.machine.settle_with_reason(now, id, error.outcome(), &reason);
            });
            let queue = error.queue();
            let offset = error.queue_offset();
            let cause = error.cause();
            let topic = &queue.topic;
            let broker = &queue.broker;
            let queue_id = queue.id;
            tracing::warn!(?topic, ?broker, queue_id, offset, %cause, "a message cannot be read");
        })?;
        // It exists before any subscriber runs, so that a panic there abandons the message and does not lose it.
        let origin = Some(Origin::Consumer(deliveries.clone(), id));
        let mut pending = Self { message, span: AssertUnwindSafe(Span::none()), origin };
        *pending.span = deliveries.hooks.before_consume(&deliveries.group, &pending.message);
        Ok(pending)
    }

    /// Settles messages of one consumer, and takes its mutex once. `outcome_of` is asked with each one's index.
    pub(super) fn settle_all<'a>(messages: &mut [Self], outcome_of: impl Fn(usize) -> (Outcome, Option<&'a str>)) {
        let mut consumer = None;
        let mut settled = Vec::with_capacity(messages.len());
        for (index, message) in messages.iter_mut().enumerate() {
            let (outcome, reason) = outcome_of(index);
            if let Some((deliveries, id)) = message.announce(outcome, reason) {
                consumer = Some(deliveries);
                settled.push((id, outcome, reason.unwrap_or_default()));
            }
        }
        let Some(deliveries) = consumer else { return };
        deliveries.engine.update(|hosted, now, _| {
            for (id, outcome, reason) in settled {
                hosted.machine.settle_with_reason(now, id, outcome, reason);
            }
        });
    }

    fn settle(&mut self, outcome: Outcome, reason: Option<&str>) {
        let Some((deliveries, id)) = self.announce(outcome, reason) else { return };
        let reason = reason.unwrap_or_default();
        deliveries.engine.update(|hosted, now, _| hosted.machine.settle_with_reason(now, id, outcome, reason));
    }

    /// Tells the outcome to all but the machine. Returns the consumer whose machine has yet to hear it, if there is one.
    fn announce(&mut self, outcome: Outcome, reason: Option<&str>) -> Option<(Arc<Deliveries>, DeliveryId)> {
        let (deliveries, id) = match self.origin.take()? {
            Origin::Consumer(deliveries, id) => (deliveries, id),
            Origin::Test(delivery) => {
                delivery.record(outcome, reason);
                return None;
            }
        };
        if let Outcome::Retry | Outcome::RetryAfter(_) = outcome {
            let offset = self.queue_offset();
            let retries = self.retries();
            tracing::debug!(queue = ?self.queue().to_string(), offset, retries, "retrying a message");
            note_retry(&deliveries.group, id, &self.message, outcome);
        }
        self.span.record("outcome", tracing::field::debug(outcome));
        deliveries.hooks.after_consume(&self.span, &self.message, outcome, reason);
        Some((deliveries, id))
    }
}

impl Drop for PendingMessage {
    fn drop(&mut self) {
        self.settle(Outcome::Abandoned, None);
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
        fmt::Debug::fmt(&self.message, f)
    }
}
