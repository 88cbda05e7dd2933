//! Calling a function for each message or batch, a bounded number at a time.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_lock::Semaphore;
use futures_lite::FutureExt;
use ogive_core::Instant;
use ogive_core::consumer::{ConsumerError, ReceivedMessage};
use ogive_core::route::ConfigError;
use tracing::Span;

use super::pending::Deliveries;
use super::{Consumer, HandlerError, PendingBatch, PendingMessage};
use crate::Runtime;

/// A handler may never wait, so a task takes no more messages after this time or number, and the sockets get a turn.
const TIME_PER_TASK: Duration = Duration::from_millis(1);
const MESSAGES_PER_TASK: usize = 32;

/// Where the tasks of one call of `run` get further messages. Only that call's future keeps it alive.
struct Source {
    deliveries: Arc<Deliveries>,
    /// That of the caller, so that every message's span has the same parent.
    span: Span,
}

impl<R: Runtime> Consumer<R> {
    /// Runs `handler` on each message, in up to `concurrency` tasks at a time, until a clone of this consumer is
    /// closed. It then returns what [`close`](Self::close) returns.
    ///
    /// `Ok` acknowledges the message. An error or a panic is logged, and the message is retried, unless the error is
    /// a [`HandlerError`] that asks for something else. An undecodable message is logged too, and never reaches the
    /// handler. Dropping this future lets the running handlers finish.
    pub async fn run<F, E>(
        &self,
        concurrency: usize,
        handler: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<(), ConsumerError>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let handler = Arc::new(handler);
        let source = Arc::new(Source { deliveries: self.deliveries().clone(), span: Span::current() });
        let work = |first: Result<_, _>| {
            let until = source.deliveries.engine.instant() + TIME_PER_TASK;
            handle_while_ready(first.ok(), Arc::downgrade(&source), until, handler.clone())
        };
        self.spawn_each(concurrency, || self.receive(), work).await
    }

    /// Like [`run`](Self::run), for the batches of [`receive_batch`](Self::receive_batch). The handler's result counts
    /// for every message, unless a [`HandlerError`] [blames one](HandlerError::at).
    pub async fn run_batches<F, E>(
        &self,
        concurrency: usize,
        max_messages: usize,
        max_wait: Duration,
        handler: impl Fn(Vec<ReceivedMessage>) -> F + Send + Sync + 'static,
    ) -> Result<(), ConsumerError>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        check_not_zero("max_messages", max_messages)?;
        let handler = Arc::new(handler);
        let receive = || self.receive_batch(max_messages, max_wait);
        self.spawn_each(concurrency, receive, |batch| handle_batch(batch, handler.clone())).await
    }

    /// Spawns `work` for all that `receive` gives, until the consumer has closed.
    async fn spawn_each<T, N, W>(
        &self,
        concurrency: usize,
        receive: impl Fn() -> N,
        work: impl Fn(T) -> W,
    ) -> Result<(), ConsumerError>
    where
        N: Future<Output = Option<T>>,
        W: Future<Output = ()> + Send + 'static,
    {
        check_not_zero("concurrency", concurrency)?;
        let permits = Arc::new(Semaphore::new(concurrency));
        let dispatch = async {
            loop {
                let permit = permits.acquire_arc().await;
                let Some(work) = receive().await.map(&work) else { break self.closed().await };
                R::spawn(async move {
                    work.await;
                    drop(permit);
                });
            }
        };
        // Handlers that never end may hold every permit. This call must still return when the consumer has closed.
        dispatch.or(self.closed()).await
    }
}

/// Handles `first`, and goes on with messages that are already here. A task for each would cost as much as receiving it.
async fn handle_while_ready<F, E>(
    first: Option<PendingMessage>,
    source: Weak<Source>,
    until: Instant,
    handler: Arc<impl Fn(ReceivedMessage) -> F>,
) where
    F: Future<Output = Result<(), E>>,
    E: Display + 'static,
{
    handle(first, &*handler).await;
    for _ in 1..MESSAGES_PER_TASK {
        let try_receive = |source: Arc<Source>| source.span.in_scope(|| source.deliveries.try_receive_before(until));
        let Some(next) = source.upgrade().and_then(try_receive) else { return };
        handle(next.ok(), &*handler).await;
    }
}

/// There is no message if it was undecodable, which `receive` has logged.
async fn handle<F, E>(message: Option<PendingMessage>, handler: &impl Fn(ReceivedMessage) -> F)
where
    F: Future<Output = Result<(), E>>,
    E: Display + 'static,
{
    let Some(message) = message else { return };
    match message.in_span(result_of(|| handler(message.clone()))).await {
        Ok(()) => message.acknowledge(),
        Err(failure) => {
            let error = failure.reason();
            let key = message.unique_key();
            message.span.in_scope(|| tracing::warn!(?key, retries = message.retries(), ?error, "the handler failed"));
            message.fail(&failure);
        }
    }
}

async fn handle_batch<F, E>(batch: PendingBatch, handler: Arc<impl Fn(Vec<ReceivedMessage>) -> F>)
where
    F: Future<Output = Result<(), E>>,
    E: Display + 'static,
{
    if batch.is_empty() {
        return;
    }
    let messages = batch.iter().map(|message| ReceivedMessage::clone(message)).collect();
    match batch.in_span(result_of(|| handler(messages))).await {
        Ok(()) => batch.acknowledge(),
        Err(failure) => {
            tracing::warn!(count = batch.len(), index = failure.index(), error = ?failure.reason(), "the handler failed");
            batch.fail(&failure);
        }
    }
}

async fn result_of<F, E>(call: impl FnOnce() -> F) -> Result<(), HandlerError>
where
    F: Future<Output = Result<(), E>>,
    E: Display + 'static,
{
    let handling = async { call().await.map_err(HandlerError::of) };
    AssertUnwindSafe(handling).catch_unwind().await.unwrap_or_else(|_| Err(HandlerError::retry("it panicked")))
}

fn check_not_zero(setting: &'static str, value: usize) -> Result<(), ConfigError> {
    if value == 0 { Err(ConfigError::Setting { setting, rule: "more than zero" }) } else { Ok(()) }
}
