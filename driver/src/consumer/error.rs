//! How a handler says what is to become of a message that it has failed on.

use std::any::Any;
use std::error::Error;
use std::fmt::{self, Display};
use std::time::Duration;

use ogive_core::consumer::Outcome;

/// A handler's failure, together with what is to become of the message. `?` makes a plain retry of any other error.
///
/// It does not implement [`Error`], so that it cannot be boxed into another error that would hide its outcome.
///
/// ```
/// use ogive_driver::Message;
/// use ogive_driver::consumer::{HandlerError, Outcome, ReceivedMessage};
///
/// fn amount(message: &ReceivedMessage) -> Result<u64, HandlerError> {
///     let text = message.property("amount").ok_or(HandlerError::dead_letter("it has no amount"))?;
///     Ok(text.parse()?)
/// }
///
/// let order = ReceivedMessage::for_test(Message::new("orders", "2 coffees"));
/// assert_eq!(amount(&order).unwrap_err().outcome(), Outcome::DeadLetter);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HandlerError {
    outcome: Outcome,
    reason: String,
    index: Option<usize>,
}

impl HandlerError {
    /// Asks for a [retry](super::PendingMessage::retry). If the retries are used up, the dead letter has this reason.
    pub fn retry(reason: impl Display) -> Self {
        Self::new(Outcome::Retry, reason)
    }

    /// Asks for a [retry after `delay`](super::PendingMessage::retry_after).
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::new(Outcome::RetryAfter(delay), reason)
    }

    /// Asks for a [dead letter](super::PendingMessage::dead_letter_because) with this reason.
    pub fn dead_letter(reason: impl Display) -> Self {
        Self::new(Outcome::DeadLetter, reason)
    }

    /// Blames the message at `index` of a batch alone. Those before it are acknowledged, and those after it come again
    /// without counting as retries. If the batch has no such message, all of it has failed.
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        Self { index: Some(index), ..self }
    }

    /// What is to become of the message.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Why it failed.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The message of a batch that it [blames](Self::at).
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// Takes whatever a handler has returned. Handlers may return any type, so this one is told apart at run time.
    pub(super) fn of(error: impl Display + 'static) -> Self {
        (&error as &dyn Any).downcast_ref::<Self>().cloned().unwrap_or_else(|| Self::retry(error))
    }

    fn new(outcome: Outcome, reason: impl Display) -> Self {
        Self { outcome, reason: reason.to_string(), index: None }
    }
}

impl<E: Into<Box<dyn Error>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self::retry(error.into())
    }
}

impl Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
