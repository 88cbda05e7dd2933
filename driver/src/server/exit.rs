//! How a broker or a name server has ended.

use std::sync::{Arc, OnceLock};

use super::ServerError;
use crate::Runtime;
use crate::engine::{Engine, Hosted};

/// The result of running an engine, which any number of tasks can wait for.
pub(super) struct Exit<H> {
    /// What errors call the engine, such as "broker".
    name: &'static str,
    engine: Engine<H>,
    /// Stays empty if the runtime drops the task that would set it.
    result: Arc<OnceLock<Result<(), ServerError>>>,
}

impl<H: Hosted> Exit<H> {
    /// Runs `work` as one of the engine's tasks. Its result is the engine's, unless the engine panics. An error is
    /// logged too, since nobody may be waiting for it.
    pub(super) fn spawn<R: Runtime>(
        name: &'static str,
        engine: &Engine<H>,
        work: impl Future<Output = Result<(), ServerError>> + Send + 'static,
    ) -> Self {
        let exit = Self { name, engine: engine.clone(), result: Arc::default() };
        let shared = exit.clone();
        engine.spawn::<R>(async move {
            let result = work.await;
            shared.engine.stopping().await;
            shared.result.get_or_init(|| result);
            if let Err(error) = shared.result() {
                tracing::error!(%error, "the {name} has stopped");
            }
        });
        exit
    }

    /// Waits until the engine has stopped and `work` has ended.
    pub(super) async fn wait(self) -> Result<(), ServerError> {
        self.engine.stopped().await;
        self.result()
    }

    fn result(&self) -> Result<(), ServerError> {
        match (self.engine.panic(), self.result.get()) {
            (Some(panic), _) => Err(ServerError::panicked(self.name, &panic)),
            (None, Some(result)) => result.clone(),
            (None, None) => Err(ServerError::runtime_gone()),
        }
    }
}

impl<H> Clone for Exit<H> {
    fn clone(&self) -> Self {
        Self { name: self.name, engine: self.engine.clone(), result: self.result.clone() }
    }
}
