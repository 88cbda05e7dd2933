//! The handle through which an application sends.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ogive_core::message::{Message, Queue};
use ogive_core::producer::{
    Outcome, Outgoing, Preparer, ProducerConfig, ProducerStats, RecallError, Receipt, SendError, SendOptions,
    SendStatus, Sequence, TopicStats,
};
use ogive_core::route::{ConfigError, RouteError};
use ogive_core::send::{Mode, OrderKey};

use super::admission::Admission;
use super::hook::Hooks;
use super::hosted::HostedProducer;
use super::output::Output;
use super::submission::SubmissionQueue;
use super::{BatchError, PendingSend, ProducerBuilder, Transaction};
use crate::engine::{Completion, Engine};
use crate::{Credentials, Runtime};

/// Sends messages. Clones are cheap and share one set of connections.
///
/// A send has two steps. It first waits for room among the messages in flight, and in its [`Sequence`] if it is
/// ordered; if its future is dropped then, nothing is sent. Once accepted, it ends within its timeout whether or not
/// anybody waits for it.
///
/// When the last clone is dropped, the producer closes in the background. A program that is about to exit should await
/// [`close`](Self::close).
pub struct Producer<R> {
    shared: Arc<Shared>,
    options: SendOptions,
    selector: Option<Arc<Selector>>,
    runtime: PhantomData<fn() -> R>,
}

type Selector = dyn Fn(&Message, &[Queue]) -> usize + Send + Sync;

/// What all clones of a producer share. Dropping it begins to close the producer.
pub(super) struct Shared {
    pub(super) engine: Engine<HostedProducer>,
    pub(super) queue: Arc<SubmissionQueue>,
    pub(super) preparer: Preparer,
    pub(super) hooks: Arc<Hooks>,
    pub(super) has_checker: bool,
}

/// Starting and stopping.
impl<R: Runtime> Producer<R> {
    /// Starts a producer with no hooks and no checker. It connects when it first needs to.
    pub async fn start(config: ProducerConfig) -> Result<Self, ConfigError> {
        Self::builder(config).start().await
    }

    /// Begins a producer with hooks or a transaction checker.
    pub fn builder(config: ProducerConfig) -> ProducerBuilder<R> {
        ProducerBuilder::new(config)
    }

    /// Waits until every send accepted so far has ended, in success or not. Automatic batches go at once.
    ///
    /// Dropping this future changes nothing else.
    pub async fn flush(&self) {
        self.shared.engine.start_operation(|machine, now| machine.flush(now)).await;
    }

    /// Refuses further sends through any clone, waits for those in flight, and closes the connections. Sends that
    /// outlast the close timeout fail.
    ///
    /// Once polled, dropping this future does not stop the closing.
    pub async fn close(&self) {
        self.shared.engine.begin_closing();
        self.shared.engine.stopped().await;
    }

    pub(super) fn new(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), options: SendOptions::new(), selector: None, runtime: PhantomData }
    }
}

/// Sending.
impl<R: Runtime> Producer<R> {
    /// Sends a message and waits for the broker's acknowledgement.
    ///
    /// If this future is dropped, the message may still be stored.
    pub async fn send(&self, message: Message) -> Result<Receipt, SendError> {
        let prepare = |preparer: &Preparer, message, options| preparer.message(message, Mode::Awaited, options);
        PendingSend(self.prepare_and_submit(message, prepare).await?).await
    }

    /// Waits only for room, and returns the acknowledgement to be awaited later. Many sends then travel together.
    ///
    /// If this future is dropped, nothing is sent.
    pub async fn enqueue(&self, message: Message) -> Result<PendingSend, SendError> {
        let prepare = |preparer: &Preparer, message, options| preparer.message(message, Mode::Pipelined, options);
        self.prepare_and_submit(message, prepare).await.map(PendingSend)
    }

    /// Like [`enqueue`](Self::enqueue), but never waits. Where that would, this fails as
    /// [`NoRoom`](super::SendErrorKind::NoRoom), and [`SendError::into_message`] gives the message back.
    ///
    /// Send hooks see each call as a send of its own. A handle [with a selector](Self::with_selector) has no room until
    /// the topic's queues are known; the first call asks for them.
    pub fn try_enqueue(&self, message: Message) -> Result<PendingSend, SendError> {
        let Shared { engine, queue, preparer, hooks, .. } = &*self.shared;
        let mut context = Context::from_waker(Waker::noop());
        let message = self.run_hooks(message)?;
        let options = pin!(self.options_for(&message)).poll(&mut context);
        let outgoing = match options {
            Poll::Ready(options) => {
                self.prepare(message, options, |message, options| preparer.message(message, Mode::Pipelined, options))?
            }
            Poll::Pending => return Err(hooks.refused(SendError::no_room(message))),
        };
        let mut admission = Admission::new(engine, queue, outgoing);
        let mut pending = None;
        let _ = admission.poll(&context, |completion| pending = Some(PendingSend(completion)));
        pending.ok_or_else(|| {
            let message = admission.withdraw().into_messages().remove(0);
            hooks.refused(SendError::no_room(message))
        })
    }

    /// Sends a message that the broker does not acknowledge, and waits until the socket has taken it.
    ///
    /// If this future is dropped, the message may still be stored.
    pub async fn send_oneway(&self, message: Message) -> Result<(), SendError> {
        let prepare = |preparer: &Preparer, message, options| preparer.message(message, Mode::Oneway, options);
        match self.prepare_and_submit(message, prepare).await?.await {
            Output::Sent(Err(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends messages of one topic in as few requests as the size limit allows, and gives a receipt for each. If one
    /// is invalid or forbidden, none is sent. Batches are not compressed and cannot hold delayed messages.
    ///
    /// If this future is dropped, the messages may still be stored.
    pub async fn send_batch(&self, messages: impl IntoIterator<Item = Message>) -> Result<Vec<Receipt>, BatchError> {
        let Shared { engine, queue, hooks, .. } = &*self.shared;
        let messages: Vec<_> = messages.into_iter().map(|message| hooks.before_send(message)).collect();
        let count = messages.len();
        let mut results = Vec::with_capacity(count);
        match self.prepare_batch(messages).await {
            Ok(outgoing) => {
                let mut sends = Vec::with_capacity(count);
                let mut admission = Admission::new(engine, queue, outgoing);
                poll_fn(|context| admission.poll(context, |completion| sends.push(PendingSend(completion)))).await;
                // It may hold a place among those that wait for room.
                drop(admission);
                for send in sends {
                    results.push(send.await);
                }
            }
            Err(errors) => results.extend(errors.into_iter().map(Err)),
        }
        BatchError::unless_all_stored(results)
    }

    /// Stores the half message of a transaction. Run the local transaction next, and then commit or roll back. The
    /// producer needs a [`checker`](ProducerBuilder::checker).
    ///
    /// If this future is dropped, the half message may still be stored, and the broker then checks back.
    pub async fn begin_transaction(&self, message: Message) -> Result<Transaction, SendError> {
        let prepare = |preparer: &Preparer, message, options| match self.shared.has_checker {
            true => preparer.half_message(message, options),
            false => Err(SendError::forbidden(message, "a producer needs a checker to begin transactions")),
        };
        match self.prepare_and_submit(message, prepare).await?.await {
            Output::Sent(Ok(Outcome::Prepared(receipt, half))) => {
                Ok(Transaction { producer: self.shared.clone(), half, receipt })
            }
            Output::Sent(Err(error)) => Err(error),
            _ => unreachable!("a half message ends as prepared, or fails"),
        }
    }

    /// Sends a request and waits for the reply that a consumer makes with [`Message::reply_to`]. The timeout covers
    /// both. The reply comes to this producer, over its connection to the broker.
    ///
    /// If this future is dropped, the request may still be stored, and its reply is discarded.
    pub async fn request(&self, message: Message) -> Result<Message, SendError> {
        match self.prepare_and_submit(message, Preparer::request).await?.await {
            Output::Replied(request, reply) => {
                reply.unpack().map_err(|error| SendError::unreadable_reply(request, error))
            }
            Output::Sent(Err(error)) => Err(error),
            _ => unreachable!("a request ends with a reply, or fails"),
        }
    }

    /// Cancels the timer message that has this [`Receipt::recall_handle`], which may come from another process. After a
    /// success the message is not delivered; the status says how well the broker has stored that, as for a send.
    ///
    /// It asks the message's broker once, within the timeout of a send. Recalling a message again does no harm.
    ///
    /// If this future is dropped, the message may still be recalled.
    pub async fn recall(&self, handle: &str) -> Result<SendStatus, RecallError> {
        let timeout = self.shared.preparer.timeout(&self.options);
        match self.shared.engine.start_operation(|machine, now| machine.recall(now, handle, timeout)).await {
            Output::Recalled(result) => result,
            _ => unreachable!("a recall has its own kind of result"),
        }
    }

    /// Runs the hooks and the selector, checks and compresses the message with `prepare`, and waits for room.
    async fn prepare_and_submit(
        &self,
        message: Message,
        prepare: impl FnOnce(&Preparer, Message, SendOptions) -> Result<Outgoing, SendError>,
    ) -> Result<Completion<Arc<SubmissionQueue>>, SendError> {
        let Shared { engine, queue, preparer, .. } = &*self.shared;
        let message = self.run_hooks(message)?;
        let options = self.options_for(&message).await;
        let outgoing = self.prepare(message, options, |message, options| prepare(preparer, message, options))?;
        let mut admission = Admission::new(engine, queue, outgoing);
        let mut only = None;
        poll_fn(|context| admission.poll(context, |completion| only = Some(completion))).await;
        Ok(only.expect("a send has a message"))
    }

    fn run_hooks(&self, message: Message) -> Result<Message, SendError> {
        let message = self.shared.hooks.before_send(message);
        match self.shared.hooks.allow_send(&message) {
            Ok(()) => Ok(message),
            Err(reason) => Err(self.refused(SendError::forbidden(message, reason), &self.options)),
        }
    }

    fn prepare(
        &self,
        message: Message,
        options: Result<SendOptions, RouteError>,
        prepare: impl FnOnce(Message, SendOptions) -> Result<Outgoing, SendError>,
    ) -> Result<Outgoing, SendError> {
        match options {
            Ok(options) => prepare(message, options.clone()).map_err(|error| self.refused(error, &options)),
            Err(error) => Err(self.refused(SendError::unrouted(message, error), &self.options)),
        }
    }

    async fn prepare_batch(&self, messages: Vec<Message>) -> Result<Outgoing, Vec<SendError>> {
        let refuse_all = |messages: Vec<Message>, error: &dyn Fn(Message) -> SendError| {
            messages.into_iter().map(|message| self.refused(error(message), &self.options)).collect()
        };
        if let Err(reason) = messages.iter().try_for_each(|message| self.shared.hooks.allow_send(message)) {
            return Err(refuse_all(messages, &|message| SendError::forbidden(message, &reason)));
        }
        // An empty batch has nothing to send, and no errors either.
        let Some(first) = messages.first() else { return Err(Vec::new()) };
        match self.options_for(first).await {
            Ok(options) => {
                let prepared = self.shared.preparer.batch(messages, options.clone());
                prepared.map_err(|errors| errors.into_iter().map(|error| self.refused(error, &options)).collect())
            }
            Err(error) => Err(refuse_all(messages, &|message| SendError::unrouted(message, error.clone()))),
        }
    }

    /// Tells the machine and the hooks of a send that failed before it was accepted, and passes the error on.
    fn refused(&self, error: SendError, options: &SendOptions) -> SendError {
        self.shared.engine.update(|hosted, _, _| hosted.machine.handle_refused(error.message(), options));
        self.shared.hooks.refused(error)
    }

    /// This handle's options, with the queue that its selector picks for `message`, if it has a selector.
    async fn options_for(&self, message: &Message) -> Result<SendOptions, RouteError> {
        let options = self.options.clone();
        let Some(select) = &self.selector else { return Ok(options) };
        let started = self.shared.engine.instant();
        let timeout = self.shared.preparer.timeout(&options);
        let queues = self.queues(message.topic()).await?;
        let queue = queues[select(message, &queues) % queues.len()].clone();
        // Only sends with the same timeout share a batch, so the moment that a known route takes must not count.
        let lookup_ms = self.shared.engine.instant().duration_since(started).as_millis() as u64;
        Ok(options.queue(queue).timeout(timeout.saturating_sub(Duration::from_millis(lookup_ms))))
    }
}

/// Handles that send differently. Each shares this producer and is as cheap as a clone.
///
/// Sends with one key, or to one queue, are a [`Sequence`]: they are stored in the order in which they were made. A
/// retry stays on its queue, and when one fails, those waiting behind it fail unsent.
impl<R: Runtime> Producer<R> {
    /// Sends to the queue of `key`, which is the one that Java's hash selector picks.
    #[must_use = "only the handle that this returns is changed"]
    pub fn ordered_by(&self, key: impl Into<OrderKey>) -> Self {
        Self { options: self.options.clone().key(key), selector: None, ..self.clone() }
    }

    /// Sends to `queue`, which is one of [`queues`](Self::queues).
    #[must_use = "only the handle that this returns is changed"]
    pub fn to_queue(&self, queue: Queue) -> Self {
        Self { options: self.options.clone().queue(queue), selector: None, ..self.clone() }
    }

    /// Sends to the queue at the index that `select` returns, modulo their number. It runs in the task that sends, and
    /// sees the first message of a batch.
    #[must_use = "only the handle that this returns is changed"]
    pub fn with_selector(&self, select: impl Fn(&Message, &[Queue]) -> usize + Send + Sync + 'static) -> Self {
        Self { selector: Some(Arc::new(select)), ..self.clone() }
    }

    /// Gives each send `timeout`, in place of the producer's own.
    #[must_use = "only the handle that this returns is changed"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { options: self.options.clone().timeout(timeout), ..self.clone() }
    }
}

/// Sequences that have [stopped at a failure](ProducerConfig::stop_on_failure).
impl<R: Runtime> Producer<R> {
    /// The sequences that have stopped. If more than 65,536 stop, it lists those that did first, and all ordered sends
    /// fail until [`resume_all`](Self::resume_all).
    pub fn stopped_sequences(&self) -> Vec<Sequence> {
        self.shared.engine.inspect(|hosted| hosted.machine.stopped_sequences().cloned().collect())
    }

    /// Lets a stopped sequence take sends again, and returns whether it was stopped and now is not. Sends that were made
    /// before this call still fail, so send again from the first that failed.
    pub fn resume(&self, sequence: &Sequence) -> bool {
        self.shared.engine.inspect(|hosted| hosted.machine.resume(sequence))
    }

    /// Resumes every sequence that has stopped.
    pub fn resume_all(&self) {
        self.shared.engine.update(|hosted, _, deferred| {
            // When too many stop, all do, and no event names each.
            hosted.waiters.fail_where(|sequence| hosted.machine.is_stopped(sequence), deferred);
            hosted.machine.resume_all();
        });
    }
}

/// Queues, settings and counters.
impl<R: Runtime> Producer<R> {
    /// The queues of `topic` that take sends, in Java's order. For a topic that does not exist yet, they are those
    /// that the first send would create.
    ///
    /// Dropping this future changes nothing else.
    pub async fn queues(&self, topic: &str) -> Result<Arc<[Queue]>, RouteError> {
        let timeout = self.shared.preparer.timeout(&self.options);
        match self.shared.engine.start_operation(|machine, now| machine.list_queues(now, topic, timeout)).await {
            Output::Queues(result) => result,
            _ => unreachable!("a listing has its own kind of result"),
        }
    }

    /// Replaces the list of name servers, given as `host:port;host:port`.
    pub fn set_name_servers(&self, list: &str) -> Result<(), ConfigError> {
        self.shared.engine.update(|hosted, _, _| hosted.machine.set_name_servers(list))
    }

    /// Signs every request from now on with `credentials`, as when a security token is renewed.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.shared.engine.inspect(|hosted| hosted.machine.set_credentials(credentials));
    }

    /// The counters as they stand.
    pub fn stats(&self) -> ProducerStats {
        self.shared.engine.inspect(|hosted| hosted.machine.stats_with(hosted.queue.room()))
    }

    /// The counters of each of the first 1,024 topics that were sent to.
    pub fn topic_stats(&self) -> Vec<TopicStats> {
        self.shared.engine.inspect(|hosted| hosted.machine.topic_stats().to_vec())
    }
}

impl<R> Clone for Producer<R> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            options: self.options.clone(),
            selector: self.selector.clone(),
            runtime: PhantomData,
        }
    }
}

impl<R> fmt::Debug for Producer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.begin_closing();
    }
}
