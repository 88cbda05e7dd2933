//! The handle through which an application receives.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use ogive_core::consumer::{self, ConsumerConfig, ConsumerError, ConsumerStats, Position, QueueStatus, Undecodable};
use ogive_core::message::Queue;

use super::PendingMessage;
use super::state::{Ended, State};
use crate::engine::Engine;
use crate::{Credentials, Runtime, SocketOptions, directory};

/// With a backlog, receiving is always ready, and would keep the socket's task from pulling and committing.
const POLLS_PER_YIELD: u32 = 128;

/// One member of a consumer group, and a [`Stream`] of its messages.
///
/// Clones are cheap and are the same member: each message goes to one of them. When the last is dropped, the consumer
/// closes in the background. A program that is about to exit should await [`close`](Self::close), or the messages
/// that it acknowledged since the last commit come again.
pub struct Consumer<R> {
    shared: Arc<Shared>,
    runtime: PhantomData<fn() -> R>,
}

struct Shared {
    engine: Engine<State>,
    poll_count: AtomicU32,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.update(State::close);
    }
}

/// Starting and stopping.
impl<R: Runtime> Consumer<R> {
    /// Joins the group, and waits until the consumer knows its queues and its place in each.
    ///
    /// It fails if no name server answers, if a topic's brokers all refuse or cannot be reached, or if a broker cannot
    /// apply the filter. A topic that does not exist yet is waited for. Dropping this future closes the consumer.
    pub async fn start(config: ConsumerConfig) -> Result<Self, ConsumerError> {
        Self::start_with(config, SocketOptions::default()).await
    }

    /// Like [`start`](Self::start), with TLS or other options for every connection.
    pub async fn start_with(mut config: ConsumerConfig, sockets: SocketOptions) -> Result<Self, ConsumerError> {
        let url = config.url_to_fetch()?;
        if let Some(url) = &url {
            config = config.name_servers(directory::fetch::<R>(url).await?);
        }
        let engine =
            Engine::start::<R, _>(sockets, |now, seed| consumer::Consumer::new(config, now, seed).map(State::new))?;
        if let Some(url) = url {
            R::spawn(directory::follow::<R, _>(engine.clone(), url, |state, list| {
                state.machine.set_name_servers(list)
            }));
        }
        let consumer =
            Self { shared: Arc::new(Shared { engine, poll_count: AtomicU32::new(0) }), runtime: PhantomData };
        consumer.wait_for(|state| state.started.clone()).await?;
        Ok(consumer)
    }

    /// Ends the stream of every clone, waits for the messages that are still pending, commits, and leaves the group.
    ///
    /// Messages that outlast the [drain timeout](ConsumerConfig::drain_timeout) come again, as do those acknowledged
    /// since the last commit if this returns an error. Once polled, dropping this future does not stop the closing.
    pub async fn close(&self) -> Result<(), ConsumerError> {
        self.shared.engine.update(State::close);
        self.closed().await
    }

    pub(super) async fn closed(&self) -> Ended {
        self.shared.engine.stopped().await;
        self.wait_for(|state| state.closed.clone()).await
    }

    async fn wait_for(&self, result: impl Fn(&State) -> Option<Ended>) -> Ended {
        poll_fn(|context| {
            self.shared.engine.inspect(|state| {
                let result = result(state).or(state.closed.as_ref().map(|_| Err(ConsumerError::Closed)));
                state.ready_or_wait(result, context)
            })
        })
        .await
    }
}

/// Receiving.
impl<R: Runtime> Consumer<R> {
    /// The next message, or `None` once the consumer is closing. Dropping this future loses nothing.
    ///
    /// An error is about one message only, and the next call goes on. That message has been logged, counted and
    /// settled as its [`outcome`](Undecodable::outcome) says.
    pub async fn receive(&self) -> Option<Result<PendingMessage, Undecodable>> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    fn poll_receive(&self, context: &Context<'_>) -> Poll<Option<Result<PendingMessage, Undecodable>>> {
        let Shared { engine, poll_count } = &*self.shared;
        if poll_count.fetch_add(1, Ordering::Relaxed) % POLLS_PER_YIELD == POLLS_PER_YIELD - 1 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let pulled = ready!(engine.update(|state, now, _| {
            let next = if state.has_ended() { Some(None) } else { state.machine.poll_message(now).map(Some) };
            state.ready_or_wait(next, context)
        }));
        Poll::Ready(pulled.map(|pulled| PendingMessage::decode(engine, pulled)))
    }
}

/// Queues and offsets.
impl<R: Runtime> Consumer<R> {
    /// Stores each queue's position on its broker: the offset of its oldest message that is not settled.
    ///
    /// Once polled, dropping this future does not stop the commit.
    pub async fn commit(&self) -> Result<(), ConsumerError> {
        let result = Arc::new(OnceLock::new());
        self.shared.engine.update(|state, now, _| {
            if state.closed.is_none() {
                state.commits.insert(state.machine.commit(now), result.clone());
            }
        });
        self.wait_for(|_| result.get().cloned()).await
    }

    /// Reads exactly these [`queues`](Self::queues) from now on. Only for [`Sharing::Manual`](super::Sharing::Manual).
    pub fn assign(&self, queues: &[Queue]) -> Result<(), ConsumerError> {
        self.shared.engine.update(|state, now, _| state.machine.assign(now, queues))
    }

    /// Reads one of this consumer's queues from `position` on. Settling its earlier messages no longer has any effect.
    pub fn seek(&self, queue: &Queue, position: Position) -> Result<(), ConsumerError> {
        self.shared.engine.update(|state, now, _| state.machine.seek(now, queue, position))
    }

    /// Every queue of the subscribed topics, whichever member has it.
    pub fn queues(&self) -> Vec<Queue> {
        self.shared.engine.inspect(|state| state.machine.queues())
    }

    /// This member's queues, sorted, and how far it has come in each. After closing, how they stood then.
    pub fn status(&self) -> Vec<QueueStatus> {
        self.shared.engine.inspect(|state| state.machine.status())
    }

    /// Replaces the list of name servers, given as `host:port;host:port`.
    pub fn set_name_servers(&self, list: &str) -> Result<(), ConsumerError> {
        Ok(self.shared.engine.update(|state, _, _| state.machine.set_name_servers(list))?)
    }

    /// Signs every request from now on with `credentials`, as when a security token is renewed.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.shared.engine.inspect(|state| state.machine.set_credentials(credentials));
    }

    /// The counters.
    pub fn stats(&self) -> ConsumerStats {
        self.shared.engine.inspect(|state| state.machine.stats())
    }

    /// The name by which brokers and admin tools know this member.
    pub fn client_id(&self) -> String {
        self.shared.engine.inspect(|state| state.machine.client_id().into())
    }
}

/// The items are those of [`receive`](Consumer::receive).
impl<R: Runtime> Stream for Consumer<R> {
    type Item = Result<PendingMessage, Undecodable>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_receive(context)
    }
}

impl<R> Clone for Consumer<R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), runtime: PhantomData }
    }
}

impl<R> fmt::Debug for Consumer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.shared.engine.inspect(|state| state.machine.stats());
        f.debug_struct("Consumer").field("stats", &stats).finish_non_exhaustive()
    }
}
