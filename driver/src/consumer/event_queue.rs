//! The events that the application has yet to read.

use std::collections::VecDeque;
use std::mem;

use ogive_core::consumer::{ConsumerError, Event, RevocationId};
use ogive_core::message::Queue;

const MAX_EVENTS: usize = 1_024;

#[derive(Default)]
pub(super) struct EventQueue {
    events: VecDeque<Queued>,
    missed: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Queued {
    Missed(u64),
    /// The machine tells of each queue singly, and one rebalance may move thousands.
    Assigned(Vec<Queue>),
    Revoked(Vec<Queue>),
    Other(Event),
}

impl EventQueue {
    /// Keeps `event` if it is for the application. The oldest makes room for it.
    pub(super) fn push(&mut self, event: &Event) {
        let queued = match (event, self.events.back_mut()) {
            (Event::Assigned(queue), Some(Queued::Assigned(queues)))
            | (Event::Revoked(queue), Some(Queued::Revoked(queues))) => return queues.push(queue.clone()),
            (Event::Assigned(queue), _) => Queued::Assigned(vec![queue.clone()]),
            (Event::Revoked(queue), _) => Queued::Revoked(vec![queue.clone()]),
            // These come for each queue and each request, and the events about reachability sum them up.
            (Event::Problem(ConsumerError::Unreachable { .. } | ConsumerError::Route(_)), _) => return,
            (
                Event::Revoking(..)
                | Event::BrokerReachability(..)
                | Event::TopicReachability(..)
                | Event::SubscriptionsDiffer(_)
                | Event::Problem(_),
                _,
            ) => Queued::Other(event.clone()),
            _ => return,
        };
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
            self.missed += 1;
        }
        self.events.push_back(queued);
    }

    pub(super) fn pop(&mut self) -> Option<Queued> {
        match mem::take(&mut self.missed) {
            0 => self.events.pop_front(),
            count => Some(Queued::Missed(count)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The revocations that nobody has read.
    pub(super) fn into_revocations(self) -> impl Iterator<Item = RevocationId> {
        self.events.into_iter().filter_map(|queued| match queued {
            Queued::Other(Event::Revoking(id, _)) => Some(id),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_are_merged_and_the_oldest_events_are_counted_when_they_make_room() {
        let mut events = EventQueue::default();
        let queues = Vec::from_iter((0..5_000).map(|id| Queue::new("T", "b", id)));
        for _ in 0..2 {
            events.push(&Event::Problem(ConsumerError::Closed));
        }
        for queue in &queues {
            events.push(&Event::Assigned(queue.clone()));
        }
        for _ in 1..MAX_EVENTS {
            events.push(&Event::Problem(ConsumerError::Closed));
        }
        assert_eq!([events.pop(), events.pop()], [Some(Queued::Missed(2)), Some(Queued::Assigned(queues))]);
    }
}
