//! The name of the sends that keep their order, and which of those have stopped.

use alloc::borrow::Cow;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use core::fmt;

use crate::client::Namespace;
use crate::message::Queue;
use crate::send::OrderKey;

/// So many stopped sequences are remembered. With one more, all count as stopped.
const MAX_STOPPED: usize = 65_536;

/// The sends to one topic that have one key, or that name one queue. They are stored in the order of their acceptance.
///
/// A sequence has one request in flight, because Apache's broker runs pipelined requests in parallel. Later sends
/// gather in the next request, and when that can take no more, they are not accepted yet. So a send waits for at most
/// one batch besides its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence {
    topic: Arc<str>,
    order: Order,
}

/// What the sends of a [`Sequence`] have in common, besides their topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Order {
    Key(OrderKey),
    Queue(Arc<Queue>),
}

impl Sequence {
    /// The sends to `topic` with this key.
    pub fn of_key(topic: impl Into<Arc<str>>, key: impl Into<OrderKey>) -> Self {
        Self { topic: topic.into(), order: Order::Key(key.into()) }
    }

    /// The sends that name this queue, or for which a selector picks it.
    pub fn of_queue(queue: Queue) -> Self {
        Self { topic: queue.topic.clone(), order: Order::Queue(queue.into()) }
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The key, if its sends have one.
    pub fn key(&self) -> Option<OrderKey> {
        if let Order::Key(key) = self.order { Some(key) } else { None }
    }

    /// The queue, if its sends name one.
    pub fn queue(&self) -> Option<&Queue> {
        if let Order::Queue(queue) = &self.order { Some(queue) } else { None }
    }

    /// An application may name a topic with or without its namespace, and both must give the same sequence.
    pub(super) fn new(namespace: &Namespace, topic: &Arc<str>, order: &Order) -> Self {
        let topic = match namespace.strip_from(topic) {
            Cow::Borrowed(bare) if bare.len() == topic.len() => topic.clone(),
            bare => bare.into(),
        };
        match order {
            Order::Queue(queue) if queue.topic != topic => {
                Self::of_queue(Queue::new(topic, queue.broker.clone(), queue.id))
            }
            _ => Self { topic, order: order.clone() },
        }
    }

    pub(super) fn without_namespace(&self, namespace: &Namespace) -> Self {
        Self::new(namespace, &self.topic, &self.order)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.order {
            Order::Key(key) => write!(f, "{key:?} of {:?}", self.topic),
            Order::Queue(queue) => write!(f, "queue {} of {:?} on {:?}", queue.id, self.topic, queue.broker),
        }
    }
}

/// The sequences that have failed under `stop_on_failure`, and have not been resumed.
#[derive(Debug, Default)]
pub(super) struct StoppedSequences {
    known: BTreeSet<Sequence>,
    /// Whether one did not fit. It could be any, so none may go on.
    has_overflowed: bool,
}

impl StoppedSequences {
    pub(super) fn contains(&self, sequence: &Sequence) -> bool {
        self.has_overflowed || self.known.contains(sequence)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Sequence> {
        self.known.iter()
    }

    /// Returns whether it was running.
    pub(super) fn stop(&mut self, sequence: &Sequence) -> bool {
        if self.contains(sequence) {
            return false;
        }
        if self.known.len() < MAX_STOPPED {
            self.known.insert(sequence.clone());
        } else {
            self.has_overflowed = true;
        }
        true
    }

    /// Returns whether it was stopped and now runs.
    pub(super) fn resume(&mut self, sequence: &Sequence) -> bool {
        !self.has_overflowed && self.known.remove(sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_every_sequence_is_stopped_and_none_resumes_alone() {
        let key = |number: usize| Sequence::of_key("T", number as u32);
        let mut stopped = StoppedSequences::default();
        assert!((0..MAX_STOPPED).all(|number| stopped.stop(&key(number))));
        assert!(!stopped.stop(&key(0)) && !stopped.contains(&key(MAX_STOPPED + 1)));

        assert!(stopped.stop(&key(MAX_STOPPED)));
        assert!(stopped.contains(&key(MAX_STOPPED)) && stopped.contains(&key(MAX_STOPPED + 1)));
        assert!(!stopped.resume(&key(0)));
        assert_eq!(stopped.iter().len(), MAX_STOPPED);
    }

    #[test]
    fn a_namespace_before_the_topic_makes_no_other_sequence() {
        let namespace = Namespace::new("ns");
        assert_eq!(Sequence::of_key("ns%T", 1).without_namespace(&namespace), Sequence::of_key("T", 1));
        let of_queue = |topic: &str| Sequence::of_queue(Queue::new(topic, "a", 0));
        assert_eq!(of_queue("ns%T").without_namespace(&namespace), of_queue("T"));
    }
}
