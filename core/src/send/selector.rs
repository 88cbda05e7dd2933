//! The rule that chooses among the queues that an attempt may go to.

use alloc::sync::Arc;
use core::time::Duration;

use super::function::Function;
use super::input::FailedAttempt;
use super::tolerance::BrokerHealth;
use crate::message::Message;

/// Chooses the queue for each attempt of a send that has no key and names no queue. The default takes them in turn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSelector(Option<Function<Select>>);

type Select = dyn for<'a> Fn(&QueueContext<'a>) -> Option<Candidate<'a>> + Send + Sync;

/// What the function of a [`QueueSelector`] knows about the attempt that it chooses for.
#[derive(Clone, Copy, Debug)]
pub struct QueueContext<'a> {
    /// The message, or the first of a batch.
    pub message: &'a Message,
    /// The send's failed attempts with their brokers and latencies, oldest first.
    pub failures: &'a [FailedAttempt],
    /// Goes up by one with each choice for the topic, so that a pure function can take queues in turn.
    pub turn: u64,
    /// The brokers on offer, each with its number of queues. There is at least one queue.
    pub(super) brokers: &'a [(&'a str, u32)],
    pub(super) health: &'a BrokerHealth,
}

/// A queue that an attempt may go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Candidate<'a> {
    /// The name of its broker.
    pub broker: &'a str,
    /// Its id on that broker.
    pub id: u32,
    /// That of the latest attempt of any send at its broker; see [`BrokerHealth::record_failure`] for a failed one.
    pub latency: Option<Duration>,
}

impl QueueSelector {
    /// Lets `select` choose one of [`QueueContext::queues`]. If it returns `None`, the next in turn is taken.
    ///
    /// A broker that has failed the send is not on offer while another is, so failover works whatever `select`
    /// prefers. It runs inside the producer, perhaps more than once for an attempt, and must neither block nor call
    /// the producer.
    ///
    /// ```
    /// use ogive_core::send::QueueSelector;
    ///
    /// let same_zone = QueueSelector::new(|context| {
    ///     let near: Vec<_> = context.queues().filter(|queue| queue.broker.starts_with("east-")).collect();
    ///     Some(near[(context.turn as usize).checked_rem(near.len())?])
    /// });
    /// ```
    pub fn new(select: impl for<'a> Fn(&QueueContext<'a>) -> Option<Candidate<'a>> + Send + Sync + 'static) -> Self {
        Self(Some(Function::new(Arc::new(select))))
    }

    /// Whether it has no function.
    pub(crate) fn is_rotation(&self) -> bool {
        self.0.is_none()
    }

    /// Makes every call of the user's function through `guard`. If that does not let it return, rotation chooses.
    pub(crate) fn guarded(self, guard: fn(&mut dyn FnMut())) -> Self {
        let Some(select) = self.0 else { return self };
        Self::new(move |context| {
            let mut queue = None;
            guard(&mut || queue = select(context));
            queue
        })
    }

    /// The index of a broker in the context, and the id of one of its queues.
    pub(super) fn select(&self, context: &QueueContext<'_>) -> (usize, u32) {
        let answer = self.0.as_ref().and_then(|select| select(context));
        answer.and_then(|queue| context.find(queue)).unwrap_or_else(|| context.next_in_turn())
    }
}

impl<'a> QueueContext<'a> {
    /// The queues on offer; never none. [`WritableQueues::choose`](super::WritableQueues::choose) says which they are.
    pub fn queues(&self) -> impl Iterator<Item = Candidate<'a>> + Clone + use<'a> {
        let health = self.health;
        self.brokers.iter().flat_map(move |&(broker, count)| {
            let latency = health.latency(broker);
            (0..count).map(move |id| Candidate { broker, id, latency })
        })
    }

    /// `None` if the function has changed `queue` to one that is not on offer.
    fn find(&self, queue: Candidate<'_>) -> Option<(usize, u32)> {
        let index = self.brokers.iter().position(|&(broker, count)| broker == queue.broker && queue.id < count)?;
        Some((index, queue.id))
    }

    fn next_in_turn(&self) -> (usize, u32) {
        let total: u32 = self.brokers.iter().map(|&(_, count)| count).sum();
        let mut position = (self.turn % u64::from(total)) as u32;
        let mut index = 0;
        while position >= self.brokers[index].1 {
            position -= self.brokers[index].1;
            index += 1;
        }
        (index, position)
    }
}
