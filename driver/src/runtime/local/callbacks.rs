//! Handlers and transaction checkers that are not `Send`.

use std::fmt::Display;
use std::time::Duration;

use ogive_core::consumer::{ConsumerError, ReceivedMessage};
use ogive_core::message::Message;
use ogive_core::producer::Decision;
use send_wrapper::SendWrapper;

use super::LocalRuntime;
use crate::consumer::Consumer;
use crate::producer::ProducerBuilder;

impl<R: LocalRuntime> Consumer<R> {
    /// Like [`run`](Self::run), for a handler that is not `Send`, such as one that does I/O on this runtime. The
    /// handlers run on the thread that calls this.
    pub async fn run_local<F, E>(
        &self,
        concurrency: usize,
        handler: impl Fn(ReceivedMessage) -> F + 'static,
    ) -> Result<(), ConsumerError>
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: Display + 'static,
    {
        let handler = SendWrapper::new(handler);
        self.run(concurrency, move |message| SendWrapper::new(handler(message))).await
    }

    /// Like [`run_batches`](Self::run_batches), for a handler that is not `Send`.
    pub async fn run_batches_local<F, E>(
        &self,
        concurrency: usize,
        max_messages: usize,
        max_wait: Duration,
        handler: impl Fn(Vec<ReceivedMessage>) -> F + 'static,
    ) -> Result<(), ConsumerError>
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: Display + 'static,
    {
        let handler = SendWrapper::new(handler);
        self.run_batches(concurrency, max_messages, max_wait, move |batch| SendWrapper::new(handler(batch))).await
    }
}

impl<R: LocalRuntime> ProducerBuilder<R> {
    /// Like [`checker`](Self::checker), for a checker that is not `Send`. Start the producer on the thread that calls
    /// this: on another, using or dropping the checker panics.
    pub fn local_checker<F>(self, concurrency: usize, check: impl Fn(Message) -> F + 'static) -> Self
    where
        F: Future<Output = Decision> + 'static,
    {
        let check = SendWrapper::new(check);
        self.checker(concurrency, move |message| SendWrapper::new(check(message)))
    }
}
