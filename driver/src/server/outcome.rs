//! How a broker or a name server has ended.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use async_channel::Receiver;

use super::ServerError;
use crate::Runtime;
use crate::engine::{Engine, Hosted};

/// A result that any number of tasks can wait for.
#[derive(Clone)]
pub(super) struct Outcome {
    result: Arc<OnceLock<Result<(), ServerError>>>,
    /// Closed once the result is set, or the runtime has dropped the task that would set it.
    pending: Receiver<Infallible>,
}

impl Outcome {
    /// Runs `work` in the background. The result is known once that has ended and `engine` has stopped: the engine's
    /// panic under the name `part` if there was one, and otherwise what `work` gave.
    pub(super) fn of_engine<R: Runtime, H: Hosted>(
        part: &'static str,
        engine: Engine<H>,
        work: impl Future<Output = Result<(), ServerError>> + Send + 'static,
    ) -> Self {
        let (sender, pending) = async_channel::bounded(1);
        let outcome = Self { result: Arc::default(), pending };
        let result = outcome.result.clone();
        R::spawn(async move {
            let worked = work.await;
            engine.stopped().await;
            let ended = engine.panic().map_or(worked, |panic| Err(ServerError::panicked(part, &panic)));
            if let Err(error) = result.get_or_init(|| ended) {
                tracing::error!(%error, "the {part} has stopped");
            }
            drop(sender);
        });
        outcome
    }

    pub(super) async fn wait(self) -> Result<(), ServerError> {
        let Err(_closed) = self.pending.recv().await;
        self.result.get().cloned().unwrap_or_else(|| Err(ServerError::runtime_gone()))
    }
}
