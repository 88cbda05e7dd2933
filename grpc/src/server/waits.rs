//! What the calls of one connection wait for, apart from their client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_lite::StreamExt;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable, abortable};
use futures_util::stream::FuturesUnordered;
use ogive_core::broker::call::{CallError, Reply};

use crate::http2::StreamId;
use crate::translate::Responses;

#[derive(Default)]
pub(super) struct Waits(FuturesUnordered<Abortable<Waiting>>);

type Waiting = Pin<Box<dyn Future<Output = (StreamId, Outcome)> + Send>>;

/// Dropping this cancels a wait, which then has no outcome.
pub(super) struct Wait(AbortHandle);

pub(super) enum Outcome {
    /// The broker has carried out a request, or a command of a `Telemetry` stream.
    Responses(Responses),
    /// The broker has a question for a `Telemetry` stream.
    CheckBack(Result<Reply, CallError>),
    /// The time for a request to arrive is over.
    TooSlow,
}

impl Waits {
    /// This wakes nobody: [`poll`](Self::poll) must follow.
    pub(super) fn add(&mut self, id: StreamId, outcome: impl Future<Output = Outcome> + Send + 'static) -> Wait {
        let (waiting, handle) = abortable::<Waiting>(Box::pin(outcome.map(move |outcome| (id, outcome))));
        self.0.push(waiting);
        Wait(handle)
    }

    pub(super) fn poll(&mut self, task: &mut Context<'_>) -> Poll<(StreamId, Outcome)> {
        while let Some(ended) = ready!(self.0.poll_next(task)) {
            if let Ok(outcome) = ended {
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.abort();
    }
}
