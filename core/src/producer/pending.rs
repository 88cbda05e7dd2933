//! Sends between their acceptance and their end, and what each is waiting for.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use slab::Slab;

use super::prepare::{Order, Role, Single};
use super::topics::TopicId;
use super::{Attempt, Packed, Ticket};
use crate::message::Message;
use crate::send::{FailedAttempt, QueueChoice, Retry};
use crate::wire::Frame;
use crate::{ConnectionId, Instant};

/// What is retried as one: a message, or a batch that fits a request.
///
/// At any time it either has a request in flight, whose deadline the endpoint keeps, or waits in [`PendingSends`] with
/// a timer.
#[derive(Debug)]
pub(super) struct PendingSend {
    pub(super) topic: TopicId,
    pub(super) payload: Payload,
    pub(super) order: Option<Order>,
    pub(super) retry: Retry,
    pub(super) accepted: Instant,
    /// The latest attempt.
    pub(super) current: Option<Current>,
    pub(super) failures: Vec<Attempt>,
    /// The answer of an attempt that stored it, but not durably, while a retry tries to do better.
    pub(super) fallback: Option<Box<(QueueChoice, Frame)>>,
    /// A reply that overtook the acknowledgement of its request.
    pub(super) reply: Option<Box<Packed>>,
    pub(super) waiting: Option<(Wait, Instant)>,
}

#[derive(Debug)]
pub(super) enum Payload {
    Single(Ticket, Single),
    Batch(Batch),
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    /// Never empty once it is pending.
    pub(super) entries: Vec<(Ticket, Message)>,
    pub(super) encoded_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Current {
    pub(super) choice: QueueChoice,
    pub(super) started: Instant,
    pub(super) deadline: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    /// For more messages to join its batch.
    Linger(BatchKey),
    /// For the earlier sends with its key or queue.
    Turn(TurnKey),
    Route(TopicId),
    /// For the time at which it may try a broker again that has failed it.
    Backoff(TopicId),
    /// For the broker's answer to a heartbeat.
    Heartbeat(ConnectionId),
    /// For the brokers that a reply may come through to accept a heartbeat.
    ReplyBrokers,
    Reply,
}

/// What the sends that must stay in order have in common.
pub(super) type TurnKey = (TopicId, Order);

/// What the messages of an automatic batch share: topic, whether awaited, and whether they skip the store's wait.
pub(super) type BatchKey = (TopicId, bool, bool);

/// Names a send until it ends. Ids sort in call order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SendId {
    pub(super) ticket: Ticket,
    slot: usize,
}

impl SendId {
    const FIRST: Self = Self { ticket: Ticket(0), slot: 0 };
}

impl PendingSend {
    pub(super) fn role(&self) -> Role {
        match &self.payload {
            Payload::Single(_, single) => single.role,
            Payload::Batch(_) => Role::Plain,
        }
    }

    pub(super) fn turn_key(&self) -> Option<TurnKey> {
        self.order.clone().map(|order| (self.topic, order))
    }

    pub(super) fn failed_attempts(&self) -> Vec<FailedAttempt> {
        let summary = |it: &Attempt| FailedAttempt::new(it.queue.broker.clone(), it.problem.input(), it.elapsed);
        self.failures.iter().map(summary).collect()
    }

    pub(super) fn current(&self) -> &Current {
        self.current.as_ref().expect("an attempt has begun")
    }
}

impl Payload {
    pub(super) fn ticket(&self) -> Ticket {
        match self {
            Self::Single(ticket, _) => *ticket,
            Self::Batch(batch) => batch.entries[0].0,
        }
    }

    pub(super) fn first_message(&self) -> &Message {
        match self {
            Self::Single(_, single) => &single.message,
            Self::Batch(batch) => &batch.entries[0].1,
        }
    }

    pub(super) fn into_messages(self) -> impl Iterator<Item = (Ticket, Message)> {
        let (single, batch) = match self {
            Self::Single(ticket, single) => (Some((ticket, single.message)), Vec::new()),
            Self::Batch(batch) => (None, batch.entries),
        };
        single.into_iter().chain(batch)
    }
}

/// Every send. An unordered send to a known topic never waits, so it touches neither tree.
#[derive(Debug, Default)]
pub(super) struct PendingSends {
    slots: Slab<PendingSend>,
    waiters: BTreeSet<(Wait, SendId)>,
    timers: BTreeSet<(Instant, SendId)>,
}

impl PendingSends {
    pub(super) fn insert(&mut self, send: PendingSend) -> SendId {
        SendId { ticket: send.payload.ticket(), slot: self.slots.insert(send) }
    }

    pub(super) fn remove(&mut self, id: SendId) -> PendingSend {
        self.slots.remove(id.slot)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.waiters.is_empty() && self.timers.is_empty()
    }

    pub(super) fn wait(&mut self, id: SendId, wait: Wait, until: Instant) {
        self.waiters.insert((wait.clone(), id));
        self.timers.insert((until, id));
        self[id].waiting = Some((wait, until));
    }

    /// Ends a send's wait, and says what it was for.
    pub(super) fn wake(&mut self, id: SendId) -> Option<Wait> {
        let (wait, until) = self[id].waiting.take()?;
        self.timers.remove(&(until, id));
        self.waiters.take(&(wait, id)).map(|(wait, _)| wait)
    }

    /// The oldest send that waits for `wait`, among those after `after`.
    pub(super) fn waiter(&self, wait: &Wait, after: Option<SendId>) -> Option<SendId> {
        let from = (wait.clone(), after.unwrap_or(SendId::FIRST));
        self.waiters.range(from..).next().filter(|(found, _)| found == wait).map(|&(_, id)| id)
    }

    /// Wakes the sends that wait for `wait`, among those after `after`. Returns them in call order.
    pub(super) fn wake_all(&mut self, wait: &Wait, after: Option<SendId>) -> Vec<SendId> {
        core::iter::from_fn(|| self.waiter(wait, after).inspect(|&id| drop(self.wake(id)))).collect()
    }

    /// A batch that is still gathering messages.
    pub(super) fn lingering(&self) -> Option<SendId> {
        self.waiters.first().filter(|(wait, _)| matches!(wait, Wait::Linger(_))).map(|&(_, id)| id)
    }

    /// The waiting send whose time runs out first.
    pub(super) fn next_timer(&self) -> Option<(Instant, SendId)> {
        self.timers.first().copied()
    }
}

impl Index<SendId> for PendingSends {
    type Output = PendingSend;

    fn index(&self, id: SendId) -> &PendingSend {
        &self.slots[id.slot]
    }
}

impl IndexMut<SendId> for PendingSends {
    fn index_mut(&mut self, id: SendId) -> &mut PendingSend {
        &mut self.slots[id.slot]
    }
}
