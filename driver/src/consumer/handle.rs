//! The handle through which an application receives.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use event_listener::EventListener;
use futures_core::Stream;
use futures_lite::FutureExt;
use futures_lite::future::yield_now;
use ogive_core::consumer::{ConsumerConfig, ConsumerError, ConsumerStats, Position, QueueStatus, Undecodable};
use ogive_core::message::Queue;

use super::hosted::{HostedConsumer, Readiness};
use super::pending::Deliveries;
use super::{ConsumerBuilder, PendingBatch, PendingMessage};
use crate::engine::{Completion, Engine};
use crate::{Credentials, Runtime, SocketOptions};

/// How often receiving yields to the runtime. With a backlog it never has to wait, and on one thread the socket's task
/// would then get no turn to pull or commit.
const POLLS_PER_YIELD: u32 = 128;
/// The longest that the wait for a batch sleeps at a time. A runtime's timer may overflow on `Duration::MAX`.
const MAX_SLEEP: Duration = Duration::from_secs(3_600);

/// One member of a consumer group, and a [`Stream`] of its messages.
///
/// Clones are cheap and are the same member: each message goes to one of them. When the last is dropped, the consumer
/// closes in the background. A program that is about to exit should await [`close`](Self::close), or the messages
/// that it acknowledged since the last commit come again.
pub struct Consumer<R> {
    shared: Arc<Shared>,
    /// What this clone waits on, while it is polled as a stream and there is no message.
    listener: Option<EventListener>,
    runtime: PhantomData<fn() -> R>,
}

struct Shared {
    engine: Engine<HostedConsumer>,
    deliveries: Arc<Deliveries>,
    poll_count: AtomicU32,
}

impl Shared {
    /// The caller keeps `listener` from one poll to the next.
    fn poll_receive(
        &self,
        listener: &mut Option<EventListener>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<PendingMessage, Undecodable>>> {
        loop {
            if let Some(waiting) = listener {
                ready!(waiting.poll(context));
                *listener = None;
            }
            if self.poll_count.fetch_add(1, Ordering::Relaxed) % POLLS_PER_YIELD == POLLS_PER_YIELD - 1 {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            match self.engine.update(|hosted, now, _| hosted.next_message(now)) {
                Readiness::Ready(pulled) => {
                    return Poll::Ready(pulled.map(|pulled| PendingMessage::decode(&self.deliveries, pulled)));
                }
                Readiness::Wait(waiting) => *listener = Some(waiting),
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.update(HostedConsumer::close);
    }
}

/// Starting and stopping.
impl<R: Runtime> Consumer<R> {
    /// Joins the group, and waits until the consumer knows its queues and its place in each.
    ///
    /// It fails if no name server answers, if a topic's brokers all refuse or cannot be reached, or if a broker cannot
    /// apply the filter. A topic that does not exist yet is waited for. Dropping this future closes the consumer.
    pub async fn start(config: ConsumerConfig) -> Result<Self, ConsumerError> {
        Self::builder(config).start().await
    }

    /// Like [`start`](Self::start), with TLS or other options for every connection.
    pub async fn start_with(config: ConsumerConfig, sockets: SocketOptions) -> Result<Self, ConsumerError> {
        Self::builder(config).socket_options(sockets).start().await
    }

    /// Prepares a consumer that has hooks or events.
    pub fn builder(config: ConsumerConfig) -> ConsumerBuilder<R> {
        ConsumerBuilder::new(config)
    }

    /// Ends the stream of every clone, waits for the messages that are still pending, commits, and leaves the group.
    ///
    /// Messages that outlast the [drain timeout](ConsumerConfig::drain_timeout) come again, as do those acknowledged
    /// since the last commit if this returns an error. Once polled, dropping this future does not stop the closing.
    pub async fn close(&self) -> Result<(), ConsumerError> {
        self.shared.engine.update(HostedConsumer::close);
        self.closed().await
    }

    pub(super) async fn closed(&self) -> Result<(), ConsumerError> {
        self.shared.engine.stopped().await;
        self.shared.engine.inspect(|hosted| hosted.close_result())
    }
}

impl<R> Consumer<R> {
    pub(super) fn new(deliveries: Deliveries) -> Self {
        let engine = deliveries.engine.clone();
        let shared = Arc::new(Shared { engine, deliveries: Arc::new(deliveries), poll_count: AtomicU32::new(0) });
        Self { shared, listener: None, runtime: PhantomData }
    }

    pub(super) fn deliveries(&self) -> &Arc<Deliveries> {
        &self.shared.deliveries
    }
}

/// Receiving.
impl<R: Runtime> Consumer<R> {
    /// The next message, or `None` once the consumer is closing. Dropping this future loses nothing.
    ///
    /// An error is about one message only, and the next call goes on. That message has been logged, counted and
    /// treated as its [`outcome`](Undecodable::outcome) says.
    pub async fn receive(&self) -> Option<Result<PendingMessage, Undecodable>> {
        let mut listener = None;
        poll_fn(|context| self.shared.poll_receive(&mut listener, context)).await
    }

    /// The next batch, or `None` once the consumer is closing. Dropping this future loses nothing.
    ///
    /// A batch comes once it has `max_messages`, or once its first message has been here for `max_wait`. It also comes
    /// once a queue [holds all that it may](ConsumerConfig::max_held_per_queue). With no message at all, this waits on.
    ///
    /// # Panics
    ///
    /// If `max_messages` is 0.
    pub async fn receive_batch(&self, max_messages: usize, max_wait: Duration) -> Option<PendingBatch> {
        assert!(max_messages > 0, "a batch needs room for at least one message");
        let Shared { engine, deliveries, .. } = &*self.shared;
        // For the reason given at `POLLS_PER_YIELD`.
        yield_now().await;
        loop {
            let (batch, wait) = engine.update(|hosted, now, _| hosted.next_batch(now, max_messages, max_wait));
            match (batch, wait) {
                (Readiness::Ready(pulled), _) => return pulled.map(|pulled| PendingBatch::decode(deliveries, pulled)),
                (Readiness::Wait(listener), Some(wait)) => listener.or(R::sleep(wait.min(MAX_SLEEP))).await,
                (Readiness::Wait(listener), None) => listener.await,
            }
        }
    }
}

/// Subscribing. All members of a group must make the same changes.
impl<R: Runtime> Consumer<R> {
    /// Reads every message of `topic` too. This does not wait: its queues are taken in the background.
    pub fn subscribe(&self, topic: &str) -> Result<(), ConsumerError> {
        self.subscribe_tags(topic, "*")
    }

    /// Like [`subscribe`](Self::subscribe), for the messages that have one of `tags`, written as `paid || refunded`.
    ///
    /// If the topic is read already, the new filter holds for what is pulled from now on.
    pub fn subscribe_tags(&self, topic: &str, tags: &str) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, now, _| hosted.machine.subscribe_tags(now, topic, tags))
    }

    /// Like [`subscribe_tags`](Self::subscribe_tags), with an SQL92 condition. A broker without `enablePropertyFilter`
    /// refuses the pulls, which is logged.
    pub fn subscribe_sql(&self, topic: &str, condition: &str) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, now, _| hosted.machine.subscribe_sql(now, topic, condition))
    }

    /// Gives up the queues of `topic`, as a rebalance does. Its messages that wait for a retry still come.
    pub fn unsubscribe(&self, topic: &str) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, now, _| hosted.machine.unsubscribe(now, topic))
    }
}

/// Pausing.
impl<R: Runtime> Consumer<R> {
    /// Hands out no message until [`resume`](Self::resume). The consumer keeps its queues, and pending messages can
    /// still be settled.
    pub fn pause(&self) {
        self.shared.engine.update(|hosted, _, _| hosted.machine.set_paused(true));
    }

    /// Ends a [`pause`](Self::pause). Queues that were [paused singly](Self::pause_queue) stay so.
    pub fn resume(&self) {
        self.shared.engine.update(|hosted, _, _| hosted.machine.set_paused(false));
    }

    /// Hands out no message of `queue` until [`resume_queue`](Self::resume_queue), even if it loses the queue and gains
    /// it again. It fails if no subscribed topic has the queue, or if the queue is [popped](super::Sharing::Pop).
    pub fn pause_queue(&self, queue: &Queue) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, _, _| hosted.machine.set_queue_paused(queue, true))
    }

    /// Ends a [`pause_queue`](Self::pause_queue).
    pub fn resume_queue(&self, queue: &Queue) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, _, _| hosted.machine.set_queue_paused(queue, false))
    }
}

/// Queues and offsets.
impl<R: Runtime> Consumer<R> {
    /// Stores each queue's position on its broker: the offset of its oldest message that is still pending. With
    /// [POP](super::Sharing::Pop) it waits until brokers have confirmed what was settled before.
    ///
    /// Once polled, dropping this future does not stop the commit.
    pub async fn commit(&self) -> Result<(), ConsumerError> {
        let engine = &self.shared.engine;
        let slot = engine.update_if_running(HostedConsumer::commit).ok_or(ConsumerError::Closed)?;
        Completion::new(engine.clone(), slot).await
    }

    /// Reads exactly these [`queues`](Self::queues) from now on. Only for [`Sharing::Manual`](super::Sharing::Manual).
    pub fn assign(&self, queues: &[Queue]) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, now, _| hosted.machine.assign(now, queues))
    }

    /// Reads one of this consumer's queues from `position` on. Acknowledging or retrying a message that came from it
    /// before then has no effect.
    pub fn seek(&self, queue: &Queue, position: Position) -> Result<(), ConsumerError> {
        self.shared.engine.update(|hosted, now, _| hosted.machine.seek(now, queue, position))
    }

    /// Every queue of the subscribed topics, whichever member has it.
    pub fn queues(&self) -> Vec<Queue> {
        self.shared.engine.inspect(|hosted| hosted.machine.queues())
    }

    /// This member's queues, sorted, and how far it has come in each. After closing, how they stood then.
    pub fn status(&self) -> Vec<QueueStatus> {
        self.shared.engine.inspect(|hosted| hosted.machine.status())
    }

    /// Replaces the list of name servers, given as `host:port;host:port`.
    pub fn set_name_servers(&self, list: &str) -> Result<(), ConsumerError> {
        Ok(self.shared.engine.update(|hosted, _, _| hosted.machine.set_name_servers(list))?)
    }

    /// Signs every request from now on with `credentials`, as when a security token is renewed.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.shared.engine.inspect(|hosted| hosted.machine.set_credentials(credentials));
    }

    /// The counters.
    pub fn stats(&self) -> ConsumerStats {
        self.shared.engine.inspect(|hosted| hosted.machine.stats())
    }

    /// The name by which brokers and admin tools know this member.
    pub fn client_id(&self) -> String {
        self.shared.engine.inspect(|hosted| hosted.machine.client_id().into())
    }
}

/// The items are those of [`receive`](Consumer::receive).
impl<R: Runtime> Stream for Consumer<R> {
    type Item = Result<PendingMessage, Undecodable>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { shared, listener, .. } = self.get_mut();
        shared.poll_receive(listener, context)
    }
}

impl<R> Clone for Consumer<R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), listener: None, runtime: PhantomData }
    }
}

impl<R> fmt::Debug for Consumer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.shared.engine.inspect(|hosted| hosted.machine.stats());
        f.debug_struct("Consumer").field("stats", &stats).finish_non_exhaustive()
    }
}
