//! Calling a function for each message, a bounded number at a time.

use std::fmt::Display;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use futures_lite::FutureExt;
use ogive_core::consumer::{ConsumerError, ReceivedMessage};
use ogive_core::route::ConfigError;

use super::{Consumer, PendingMessage};
use crate::Runtime;

impl<R: Runtime> Consumer<R> {
    /// Runs `handler` on each message, in up to `concurrency` tasks at a time, until a clone of this consumer is closed.
    /// It then returns what [`close`](Self::close) returns.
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
        let (handler, slots) = (Arc::new(handler), Slots(Arc::new(Mutex::new((concurrency, None)))));
        let dispatch = async {
            loop {
                let slot = slots.take().await;
                match self.receive().await {
                    Some(Ok(message)) => R::spawn(handle(message, handler.clone(), slot)),
                    // `receive` has logged it.
                    Some(Err(_)) => {}
                    None => break self.closed().await,
                }
            }
        };
        // A handler that never ends keeps its slot, but must not keep this call.
        dispatch.or(self.closed()).await
    }
}

async fn handle<F, E>(message: PendingMessage, handler: Arc<impl Fn(ReceivedMessage) -> F>, _slot: Slot)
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

/// How many more handlers may start, and the one task that starts them.
#[derive(Clone)]
struct Slots(Arc<Mutex<(usize, Option<Waker>)>>);

struct Slot(Slots);

impl Slots {
    async fn take(&self) -> Slot {
        poll_fn(|context| match &mut *self.lock() {
            (0, waiter) => {
                *waiter = Some(context.waker().clone());
                Poll::Pending
            }
            (free, _) => {
                *free -= 1;
                Poll::Ready(Slot(self.clone()))
            }
        })
        .await
    }

    fn lock(&self) -> MutexGuard<'_, (usize, Option<Waker>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.0.lock();
        slots.0 += 1;
        let waiter = slots.1.take();
        drop(slots);
        waiter.into_iter().for_each(Waker::wake);
    }
}
