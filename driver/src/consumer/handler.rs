//! Calling a function for each message, a bounded number at a time.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_lock::{Semaphore, SemaphoreGuardArc};
use futures_lite::FutureExt;
use ogive_core::consumer::{ConsumerError, ReceivedMessage};
use ogive_core::route::ConfigError;

use super::{Consumer, PendingMessage};
use crate::Runtime;

impl<R: Runtime> Consumer<R> {
    /// Runs `handler` on each message, in up to `concurrency` tasks at a time, until a clone of this consumer is
    /// closed. It then returns what [`close`](Self::close) returns.
    ///
    /// `Ok` acknowledges the message. An error or a panic is logged, and the message is retried. An undecodable message
    /// is logged too, and never reaches the handler. Dropping this future lets the running handlers finish.
    pub async fn run<F, E>(
        &self,
        concurrency: usize,
        handler: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<(), ConsumerError>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        if concurrency == 0 {
            return Err(ConfigError::Setting { setting: "concurrency", rule: "more than zero" }.into());
        }
        let handler = Arc::new(handler);
        let permits = Arc::new(Semaphore::new(concurrency));
        let dispatch = async {
            loop {
                let permit = permits.acquire_arc().await;
                match self.receive().await {
                    Some(Ok(message)) => R::spawn(handle(message, handler.clone(), permit)),
                    // `receive` has logged it.
                    Some(Err(_)) => {}
                    None => break self.closed().await,
                }
            }
        };
        // Handlers that never end may hold every permit. This call must still return when the consumer has closed.
        dispatch.or(self.closed()).await
    }
}

async fn handle<F, E>(message: PendingMessage, handler: Arc<impl Fn(ReceivedMessage) -> F>, _permit: SemaphoreGuardArc)
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let handling = async { handler(message.clone()).await.map_err(|error| error.to_string()) };
    match AssertUnwindSafe(handling).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into())) {
        Ok(()) => message.acknowledge(),
        Err(error) => {
            tracing::warn!(key = ?message.unique_key(), retries = message.retries(), ?error, "the handler failed");
            message.retry();
        }
    }
}
