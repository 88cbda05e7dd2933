//! The wait of an accepted send for its result.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ogive_core::producer::{Outcome, Receipt, SendError};

use super::output::Output;
use super::submission::SubmissionQueue;
use crate::engine::Completion;

/// A send that is under way. Await it for the broker's acknowledgement.
///
/// Dropping it does not stop the send. If that then fails, the failure is only logged and counted.
#[must_use = "await this to learn whether the message was stored"]
pub struct PendingSend(pub(super) Completion<Arc<SubmissionQueue>>);

impl Future for PendingSend {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|output| match output {
            Output::Sent(Ok(Outcome::Stored(receipt))) => Ok(receipt),
            Output::Sent(Err(error)) => Err(error),
            _ => unreachable!("an ordinary send ends as stored, or fails"),
        })
    }
}

impl fmt::Debug for PendingSend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingSend").finish_non_exhaustive()
    }
}
