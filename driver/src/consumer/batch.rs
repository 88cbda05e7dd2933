//! Messages that are received together, and may be settled together.

use std::cmp::Ordering;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, slice, vec};

use ogive_core::consumer::{Outcome, Pulled, Undecodable};
use tracing::Instrument;

use super::pending::Deliveries;
use super::{HandlerError, PendingMessage, span};

/// A slice of pending messages. Settle them together, or one by one through [`into_iter`](Self::into_iter).
///
/// An orderly consumer's batch is a run of one queue's messages. If one of them is to come again, so are those behind it
/// that were acknowledged, which keeps the order. Dropping a batch is like dropping each of its messages.
#[derive(Debug)]
#[must_use = "a batch that is dropped without `acknowledge` comes again"]
pub struct PendingBatch {
    messages: Vec<PendingMessage>,
    undecodable: Vec<Undecodable>,
}

impl PendingBatch {
    /// [Acknowledges](PendingMessage::acknowledge) every message.
    pub fn acknowledge(mut self) {
        self.settle(Outcome::Acknowledged);
    }

    /// [Retries](PendingMessage::retry) every message.
    pub fn retry(mut self) {
        self.settle(Outcome::Retry);
    }

    /// [Retries](PendingMessage::retry_after) every message after `delay`.
    pub fn retry_after(mut self, delay: Duration) {
        self.settle(Outcome::RetryAfter(delay));
    }

    /// Does what `error` asks for, with every message or with the one that it [blames](HandlerError::at).
    pub fn fail(mut self, error: &HandlerError) {
        let blamed = error.index().filter(|&index| index < self.len());
        PendingMessage::settle_all(&mut self.messages, |index| match index.cmp(&blamed.unwrap_or(index)) {
            Ordering::Less => (Outcome::Acknowledged, None),
            Ordering::Equal => (error.outcome(), Some(error.reason())),
            Ordering::Greater => (Outcome::Released, None),
        });
    }

    /// The messages that came with these and cannot be read. They have been logged, counted and treated as their
    /// [`outcome`](Undecodable::outcome) says. A batch is empty only if it has one.
    pub fn undecodable(&self) -> &[Undecodable] {
        &self.undecodable
    }

    /// Runs `work` in a `tracing` span that follows from those of the messages. Dropping this future drops `work`.
    pub fn in_span<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.instrument(span::of_batch(self.iter().map(|message| &*message.span)))
    }

    pub(crate) fn new(messages: Vec<PendingMessage>) -> Self {
        Self { messages, undecodable: Vec::new() }
    }

    pub(super) fn decode(deliveries: &Arc<Deliveries>, pulled: Vec<Pulled>) -> Self {
        let mut batch = Self::new(Vec::with_capacity(pulled.len()));
        for pulled in pulled {
            match PendingMessage::decode(deliveries, pulled) {
                Ok(message) => batch.messages.push(message),
                Err(undecodable) => batch.undecodable.push(undecodable),
            }
        }
        batch
    }

    fn settle(&mut self, outcome: Outcome) {
        PendingMessage::settle_all(&mut mem::take(&mut self.messages), |_| (outcome, None));
    }
}

/// The messages are abandoned at one instant, so that they come again together.
impl Drop for PendingBatch {
    fn drop(&mut self) {
        self.settle(Outcome::Abandoned);
    }
}

impl Deref for PendingBatch {
    type Target = [PendingMessage];

    fn deref(&self) -> &[PendingMessage] {
        &self.messages
    }
}

impl IntoIterator for PendingBatch {
    type Item = PendingMessage;
    type IntoIter = vec::IntoIter<PendingMessage>;

    fn into_iter(mut self) -> Self::IntoIter {
        mem::take(&mut self.messages).into_iter()
    }
}

impl<'a> IntoIterator for &'a PendingBatch {
    type Item = &'a PendingMessage;
    type IntoIter = slice::Iter<'a, PendingMessage>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
