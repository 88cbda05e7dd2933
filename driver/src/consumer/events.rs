//! What a consumer tells the application besides messages.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use event_listener::EventListener;
use futures_core::Stream;
use futures_lite::FutureExt;
use ogive_core::consumer::{ConsumerError, Event, RevocationId, SubscriptionDifference};
use ogive_core::message::Queue;
use ogive_core::route::RouteError;

use super::event_queue::Queued;
use super::hosted::{HostedConsumer, Readiness};
use crate::engine::Engine;

/// Something that has happened to a consumer. Queues include those of the group's retry topic.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConsumerEvent {
    /// These queues are this member's from now on. An orderly member of a cluster has their locks.
    Assigned(Vec<Queue>),
    /// Some queues are about to go. Flush and settle what you hold of them, and then drop this.
    Revoking(Revocation),
    /// These queues have gone, and their pending messages are [stale](super::PendingMessage::is_stale). After the loss
    /// of a lock, this comes with no [`Revoking`](Self::Revoking) before it.
    Revoked(Vec<Queue>),
    /// A broker has stopped answering, or its route lists no master. The consumer keeps trying for as long as a route names it.
    #[non_exhaustive]
    BrokerUnreachable {
        /// Its `host:port`, or its name if it has no master.
        address: Arc<str>,
        /// What became of the first request that failed, or that it has no master.
        reason: String,
    },
    /// A broker that was unreachable answers again.
    #[non_exhaustive]
    BrokerReachable {
        /// As it was given when the broker became unreachable.
        address: Arc<str>,
    },
    /// No name server answers for a topic, or it has no route. The consumer keeps any route that it had.
    #[non_exhaustive]
    TopicUnreachable {
        /// The topic.
        topic: Arc<str>,
        /// Why.
        error: RouteError,
    },
    /// A topic that was unreachable has a route again.
    #[non_exhaustive]
    TopicReachable {
        /// The topic.
        topic: Arc<str>,
    },
    /// Another member of the group subscribes differently, so some messages reach neither.
    SubscriptionsDiffer(SubscriptionDifference),
    /// A broker has refused something, or a lock has expired. The consumer tries again.
    Problem(ConsumerError),
    /// This many events were dropped, because 1,024 later ones were waiting to be read.
    Missed(u64),
}

/// Keeps queues that are about to go until it is dropped, for up to the
/// [drain timeout](super::ConsumerConfig::drain_timeout). They hand out no more messages, but what is acknowledged
/// meanwhile is still committed. Closing does not wait for it, only for pending messages.
pub struct Revocation {
    engine: Engine<HostedConsumer>,
    id: RevocationId,
    queues: Vec<Queue>,
}

impl Revocation {
    /// The queues.
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }
}

impl Drop for Revocation {
    fn drop(&mut self) {
        self.engine.input(|machine, now| machine.release(now, self.id));
    }
}

impl fmt::Debug for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revocation").field("queues", &self.queues).finish_non_exhaustive()
    }
}

/// A [`Stream`] of a consumer's events, from its start until it has closed.
///
/// Keep reading it or drop it: each unread [`ConsumerEvent::Revoking`] holds its queues for the drain timeout.
#[must_use = "without it the consumer's events are only logged"]
pub struct ConsumerEvents {
    engine: Engine<HostedConsumer>,
    listener: Option<EventListener>,
}

impl ConsumerEvents {
    /// The next event, or `None` once the consumer has closed. Dropping this future loses nothing.
    pub async fn receive(&mut self) -> Option<ConsumerEvent> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    pub(super) fn new(engine: Engine<HostedConsumer>) -> Self {
        Self { engine, listener: None }
    }

    /// `None` for an event that is not for the application.
    fn convert(&self, queued: Queued) -> Option<ConsumerEvent> {
        Some(match queued {
            Queued::Missed(count) => ConsumerEvent::Missed(count),
            Queued::Assigned(queues) => ConsumerEvent::Assigned(queues),
            Queued::Revoked(queues) => ConsumerEvent::Revoked(queues),
            Queued::Other(event) => match event {
                Event::Revoking(id, queues) => {
                    ConsumerEvent::Revoking(Revocation { engine: self.engine.clone(), id, queues })
                }
                Event::BrokerReachability(address, Err(reason)) => ConsumerEvent::BrokerUnreachable { address, reason },
                Event::BrokerReachability(address, Ok(())) => ConsumerEvent::BrokerReachable { address },
                Event::TopicReachability(topic, Err(error)) => ConsumerEvent::TopicUnreachable { topic, error },
                Event::TopicReachability(topic, Ok(())) => ConsumerEvent::TopicReachable { topic },
                Event::SubscriptionsDiffer(difference) => ConsumerEvent::SubscriptionsDiffer(difference),
                Event::Problem(error) => ConsumerEvent::Problem(error),
                _ => return None,
            },
        })
    }
}

impl Stream for ConsumerEvents {
    type Item = ConsumerEvent;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<ConsumerEvent>> {
        loop {
            if let Some(listener) = &mut self.listener {
                ready!(listener.poll(context));
                self.listener = None;
            }
            match self.engine.inspect(HostedConsumer::next_event) {
                Readiness::Ready(None) => return Poll::Ready(None),
                Readiness::Ready(Some(queued)) => {
                    if let Some(event) = self.convert(queued) {
                        return Poll::Ready(Some(event));
                    }
                }
                Readiness::Wait(listener) => self.listener = Some(listener),
            }
        }
    }
}

impl Drop for ConsumerEvents {
    fn drop(&mut self) {
        self.engine.update(|hosted, now, _| hosted.stop_events(now));
    }
}

impl fmt::Debug for ConsumerEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerEvents").finish_non_exhaustive()
    }
}
