//! The error of a batch.

use std::fmt;

use ogive_core::producer::{Receipt, SendError};

/// A batch in which at least one message failed. A batch that was split may have been stored in part.
#[derive(Clone, thiserror::Error)]
pub struct BatchError(Vec<Result<Receipt, SendError>>);

impl BatchError {
    pub(super) fn unless_all_stored(results: Vec<Result<Receipt, SendError>>) -> Result<Vec<Receipt>, Self> {
        if results.iter().all(Result::is_ok) { Ok(results.into_iter().flatten().collect()) } else { Err(Self(results)) }
    }

    /// The errors of the messages that failed, in the batch's order.
    pub fn errors(&self) -> impl Iterator<Item = &SendError> {
        self.0.iter().filter_map(|result| result.as_ref().err())
    }

    /// The result of each message, in the batch's order. An error gives its message back.
    pub fn into_results(self) -> Vec<Result<Receipt, SendError>> {
        self.0
    }
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} messages failed", self.errors().count(), self.0.len())?;
        self.errors().take(1).try_for_each(|first| write!(f, "; the first: {first}"))
    }
}

/// Stays short however long the batch is.
impl fmt::Debug for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BatchError({self})")
    }
}
