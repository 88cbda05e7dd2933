//! The two waits of a send: for room, and for its result.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ogive_core::producer::{Outcome, Outgoing, Receipt, SendError};

use super::hosted::HostedProducer;
use super::output::Output;
use super::submission::{EngineStatus, SubmissionQueue};
use crate::engine::{Completion, Engine};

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

/// Waits for room, submits a send, and calls `each_message` with the completion of each of its messages. If this future
/// is dropped before it returns, nothing is sent.
pub(super) async fn submit(
    engine: &Engine<HostedProducer>,
    queue: &Arc<SubmissionQueue>,
    outgoing: Outgoing,
    mut each_message: impl FnMut(Completion<Arc<SubmissionQueue>>),
) {
    let is_ordered = outgoing.is_ordered();
    let mut submission = queue.submission(outgoing);
    let mut each_slot = |slot| each_message(Completion::new(queue.clone(), slot));
    let status = poll_fn(|context| submission.poll_accept(context, engine.instant(), &mut each_slot)).await;
    // When an ordered send fails, the machine fails those behind it. It must know of this one by the time that the
    // caller sees it accepted, or this one could be sent after such a failure.
    if is_ordered || status == EngineStatus::Stopped {
        engine.forward_accepted();
    }
}
