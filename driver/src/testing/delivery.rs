//! Pending messages that belong to no consumer.

use std::sync::{Arc, OnceLock};

use ogive_core::consumer::{Outcome, ReceivedMessage};

use crate::consumer::{PendingBatch, PendingMessage};

/// Shows a test what the code under test did with a [`PendingMessage`].
///
/// ```
/// use ogive_driver::Message;
/// use ogive_driver::consumer::{Outcome, ReceivedMessage};
/// use ogive_driver::testing::TestDelivery;
///
/// let (message, delivery) = TestDelivery::of(ReceivedMessage::for_test(Message::new("orders", "?")));
/// message.dead_letter_because("it is no order");
/// assert_eq!((delivery.outcome(), delivery.reason()), (Some(Outcome::DeadLetter), Some("it is no order")));
/// ```
#[derive(Clone, Debug)]
pub struct TestDelivery(Arc<OnceLock<(Outcome, Option<String>)>>);

impl TestDelivery {
    /// Makes `message` pending.
    pub fn of(message: ReceivedMessage) -> (PendingMessage, Self) {
        let delivery = Self(Arc::default());
        (PendingMessage::for_test(message, delivery.clone()), delivery)
    }

    /// Makes a batch of `messages`, with a delivery for each.
    pub fn of_batch(messages: impl IntoIterator<Item = ReceivedMessage>) -> (PendingBatch, Vec<Self>) {
        let (messages, deliveries) = messages.into_iter().map(Self::of).unzip();
        (PendingBatch::new(messages), deliveries)
    }

    /// What became of the message. `None` while it is pending.
    pub fn outcome(&self) -> Option<Outcome> {
        self.0.get().map(|&(outcome, _)| outcome)
    }

    /// The reason that came with the outcome.
    pub fn reason(&self) -> Option<&str> {
        self.0.get()?.1.as_deref()
    }

    pub(crate) fn record(&self, outcome: Outcome, reason: Option<&str>) {
        self.0.get_or_init(|| (outcome, reason.map(String::from)));
    }
}
