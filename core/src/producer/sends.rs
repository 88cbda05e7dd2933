//! The table of pending sends: what each waits for, and the order of those with one key or queue.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use slab::Slab;

use super::payload::Kind;
use super::pending::PendingSend;
use super::sequence::Order;
use super::ticket::Ticket;
use super::topics::TopicId;
use crate::{ConnectionId, Instant};

/// Every send that has not ended. Each either has a request in flight, whose deadline the endpoint keeps, or waits
/// here with a timer. An unordered send to a known topic never waits, so it touches only `slots`.
#[derive(Debug, Default)]
pub(super) struct Sends {
    slots: Slab<PendingSend>,
    /// By slot: what the send waits for, and until when. It grows only as far as the last slot that has waited.
    waits: Vec<Option<(Wait, Instant)>>,
    waiters: BTreeSet<(Wait, SendId)>,
    timers: BTreeSet<(Instant, SendId)>,
    /// The one send that may be in flight for each key or queue.
    first_in_order: BTreeMap<OrderId, SendId>,
    /// Those that have just become first. They start once the result of the one before has been reported.
    unblocked: VecDeque<SendId>,
    /// Those that expect a reply.
    requests: BTreeMap<Ticket, SendId>,
}

/// What a send waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    /// The earlier sends with its key or queue.
    EarlierSends(OrderId),
    Route(TopicId),
    /// The time at which it may try a broker again that has failed it, unless a new route ends the wait.
    Backoff(TopicId),
    /// The broker's answer to a heartbeat. The attempt has begun, but none of it has left.
    Heartbeat(ConnectionId),
    /// The answers to a heartbeat from the brokers that a reply may come through.
    ReplyBrokers,
    Reply,
}

/// What the sends that must stay in order have in common.
type OrderId = (TopicId, Order);

/// Names a send until it ends. Ids sort in call order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SendId {
    ticket: Ticket,
    slot: usize,
}

impl SendId {
    const MIN: Self = Self { ticket: Ticket(0), slot: 0 };
    const MAX: Self = Self { ticket: Ticket(u64::MAX), slot: usize::MAX };
}

impl Sends {
    pub(super) fn insert(&mut self, send: PendingSend) -> SendId {
        let id = SendId { ticket: send.payload().ticket(), slot: self.slots.vacant_key() };
        if send.payload().kind() == Kind::Request {
            self.requests.insert(id.ticket, id);
        }
        self.slots.insert(send);
        id
    }

    /// The send must not be waiting.
    pub(super) fn remove(&mut self, id: SendId) -> PendingSend {
        if self[id].payload().kind() == Kind::Request {
            self.requests.remove(&id.ticket);
        }
        self.slots.remove(id.slot)
    }

    pub(super) fn find_request(&self, ticket: Ticket) -> Option<SendId> {
        self.requests.get(&ticket).copied()
    }

    /// Whether it has no send, and nothing is left of one.
    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
            && self.waiters.is_empty()
            && self.timers.is_empty()
            && self.first_in_order.is_empty()
            && self.requests.is_empty()
    }
}

/// Waiting.
impl Sends {
    pub(super) fn wait(&mut self, id: SendId, wait: Wait, until: Instant) {
        self.waiters.insert((wait.clone(), id));
        self.timers.insert((until, id));
        if self.waits.len() <= id.slot {
            self.waits.resize(id.slot + 1, None);
        }
        self.waits[id.slot] = Some((wait, until));
    }

    pub(super) fn waiting_for(&self, id: SendId) -> Option<&Wait> {
        self.waits.get(id.slot)?.as_ref().map(|(wait, _)| wait)
    }

    /// Ends a send's wait, and says what it was for.
    pub(super) fn wake(&mut self, id: SendId) -> Option<Wait> {
        let (wait, until) = self.waits.get_mut(id.slot)?.take()?;
        self.timers.remove(&(until, id));
        self.waiters.take(&(wait, id)).map(|(wait, _)| wait)
    }

    /// Wakes the sends that wait for `wait`. Returns them in call order.
    pub(super) fn wake_all(&mut self, wait: &Wait) -> Vec<SendId> {
        core::iter::from_fn(|| self.wake_next(wait, SendId::MIN)).collect()
    }

    /// Wakes a send whose wait ends at `until` or earlier.
    pub(super) fn poll_expired(&mut self, until: Instant) -> Option<(SendId, Wait)> {
        let &(_, id) = self.timers.first().filter(|&&(due, _)| due <= until)?;
        Some((id, self.wake(id)?))
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Wakes the oldest send that waits for `wait`, among those from `from` on.
    fn wake_next(&mut self, wait: &Wait, from: SendId) -> Option<SendId> {
        let &(_, id) = self.waiters.range((wait.clone(), from)..).next().filter(|(found, _)| found == wait)?;
        self.wake(id);
        Some(id)
    }
}

/// Order. Sends with one key or queue go one at a time, because Apache's broker runs pipelined requests in parallel.
impl Sends {
    /// Puts a new send behind the earlier ones with its key or queue. Returns whether it may start at once.
    pub(super) fn join_order(&mut self, id: SendId) -> bool {
        let send = &self.slots[id.slot];
        let Some(order) = send.order() else { return true };
        let order = (send.topic(), order.clone());
        let is_first = *self.first_in_order.entry(order.clone()).or_insert(id) == id;
        if !is_first {
            self.wait(id, Wait::EarlierSends(order), self[id].deadline());
        }
        is_first
    }

    /// The newest of the sends with this key or queue that wait for an earlier one.
    pub(super) fn last_in_order(&self, topic: TopicId, order: &Order) -> Option<SendId> {
        let wait = Wait::EarlierSends((topic, order.clone()));
        let (found, id) = self.waiters.range(..=(wait.clone(), SendId::MAX)).next_back()?;
        (*found == wait).then_some(*id)
    }

    /// Lets the next send with the same key or queue go, now that this one is stored. Returns that send.
    pub(super) fn leave_order_stored(&mut self, id: SendId) -> Option<SendId> {
        let order = self.take_order(id)?;
        let Some(next) = self.wake_next(&Wait::EarlierSends(order.clone()), id) else {
            self.first_in_order.remove(&order);
            return None;
        };
        self.first_in_order.insert(order, next);
        self.unblocked.push_back(next);
        Some(next)
    }

    /// Takes a send that has failed out of its order, and with it those behind it. Wakes and returns those, which must
    /// fail too.
    pub(super) fn leave_order_failed(&mut self, id: SendId) -> Vec<SendId> {
        let Some(order) = self.take_order(id) else { return Vec::new() };
        if self.first_in_order.get(&order) == Some(&id) {
            self.first_in_order.remove(&order);
        }
        let wait = Wait::EarlierSends(order);
        let behind: Vec<_> = core::iter::from_fn(|| self.wake_next(&wait, id)).collect();
        for &later in &behind {
            self.take_order(later);
        }
        behind
    }

    /// A send that may start, now that the one before it is stored.
    pub(super) fn poll_unblocked(&mut self) -> Option<SendId> {
        self.unblocked.pop_front()
    }

    fn take_order(&mut self, id: SendId) -> Option<OrderId> {
        let send = &mut self[id];
        send.take_order().map(|order| (send.topic(), order))
    }
}

impl Index<SendId> for Sends {
    type Output = PendingSend;

    fn index(&self, id: SendId) -> &PendingSend {
        &self.slots[id.slot]
    }
}

impl IndexMut<SendId> for Sends {
    fn index_mut(&mut self, id: SendId) -> &mut PendingSend {
        &mut self.slots[id.slot]
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;
    use crate::producer::pending::tests::send;

    /// Adds a send for each key. Returns their ids, and whether each may start.
    fn add<const N: usize>(sends: &mut Sends, keys: [i32; N]) -> ([SendId; N], [bool; N]) {
        let ids = core::array::from_fn(|index| sends.insert(send(index as u64, Some(Order::Key(keys[index].into())))));
        (ids, ids.map(|id| sends.join_order(id)))
    }

    #[test]
    fn sends_with_one_key_start_one_at_a_time() {
        let mut sends = Sends::default();
        let (ids, started) = add(&mut sends, [1, 1, 2, 1]);
        assert_eq!(started, [true, false, true, false]);
        let unblocked = ids.map(|id| {
            sends.leave_order_stored(id);
            sends.remove(id);
            sends.poll_unblocked()
        });
        assert_eq!(unblocked, [Some(ids[1]), Some(ids[3]), None, None]);
        assert!(sends.is_empty());
    }

    #[test]
    fn a_failure_takes_the_later_sends_with_it_and_not_the_earlier() {
        let mut sends = Sends::default();
        let ([first, second, third, fourth], _) = add(&mut sends, [1; 4]);
        sends.wake(third);
        assert_eq!(sends.leave_order_failed(third), [fourth]);
        sends.leave_order_stored(first);
        assert_eq!(sends.poll_unblocked(), Some(second));
    }

    #[test]
    fn a_wait_ends_once_by_its_cause_or_by_its_timer() {
        let mut sends = Sends::default();
        let [early, late] = [0, 1].map(|ticket| sends.insert(send(ticket, None)));
        sends.wait(early, Wait::Reply, Instant::START);
        sends.wait(late, Wait::Reply, Instant::START + Duration::from_secs(1));
        assert_eq!([(); 2].map(|()| sends.poll_expired(Instant::START)), [Some((early, Wait::Reply)), None]);
        assert_eq!(sends.wake_all(&Wait::Reply), [late]);
        assert_eq!(sends.poll_timeout(), None);
    }
}
