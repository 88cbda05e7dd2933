//! The submission queue, where tasks leave their sends for the machine and collect the results.
//!
//! The engine's mutex is held for as long as a hundred frames take to encode or decode, and senders on other threads
//! would sleep on it. So they take only this queue's mutex, which is held briefly, and the machine takes their sends
//! and hands over their results in batches.
//!
//! Code that needs both mutexes takes the engine's first.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use ogive_core::Instant;
use ogive_core::producer::{Outgoing, Room};

use super::output::Output;
use crate::engine::{Deferred, SlotId, SlotOwner, Slots, register};

pub(super) struct SubmissionQueue(Mutex<State>);

struct State {
    accepted: Accepted,
    /// What the limits on sends in flight leave, counting both the machine's sends and those in `accepted`.
    room: Room,
    slots: Slots<Output>,
    /// The submissions that wait for room, by their order of arrival. Only the first may take room, so that small
    /// messages cannot starve a large one. The locks of `async-lock` let a newcomer overtake, and so cannot do this.
    waiting: BTreeMap<u64, Option<Waker>>,
    /// The task that has the machine take `accepted`.
    forwarder: Option<Waker>,
    stopped: bool,
}

/// Sends that have been given room, and that the machine has yet to take.
#[derive(Default)]
pub(super) struct Accepted {
    pub(super) sends: Vec<Outgoing>,
    /// A slot for each message of those sends, in the same order.
    pub(super) slots: Vec<SlotId>,
}

/// A send that is not yet accepted. Dropping it gives up its place among those that wait for room.
pub(super) struct Submission<'a> {
    queue: &'a SubmissionQueue,
    /// `None` once it is accepted.
    outgoing: Option<Outgoing>,
    /// Its key in `waiting`, if it has had to wait.
    place: Option<u64>,
}

/// Whether the engine was still running when a send was accepted. If not, no task will forward the send.
#[derive(PartialEq, Eq)]
pub(super) enum EngineStatus {
    Running,
    Stopped,
}

impl SubmissionQueue {
    pub(super) fn new(room: Room) -> Self {
        Self(Mutex::new(State {
            accepted: Accepted::default(),
            room,
            slots: Slots::default(),
            waiting: BTreeMap::new(),
            forwarder: None,
            stopped: false,
        }))
    }

    /// Begins to submit a send. Nothing happens before [`Submission::poll_accept`].
    pub(super) fn submission(&self, outgoing: Outgoing) -> Submission<'_> {
        Submission { queue: self, outgoing: Some(outgoing), place: None }
    }

    /// What is in flight, including the sends that the machine has yet to take.
    pub(super) fn room(&self) -> Room {
        self.lock().room
    }

    /// Waits until there is a send for the machine to take, or the engine has stopped.
    pub(super) fn poll_accepted(&self, context: &Context<'_>) -> Poll<EngineStatus> {
        let mut state = self.lock();
        if state.accepted.sends.is_empty() && !state.stopped {
            register(&mut state.forwarder, context);
            return Poll::Pending;
        }
        Poll::Ready(state.engine_status())
    }

    /// Takes the accepted sends in exchange for an empty buffer, so that neither side allocates.
    pub(super) fn swap_accepted(&self, empty: &mut Accepted) {
        mem::swap(&mut self.lock().accepted, empty);
    }

    /// Moves `results` into their slots, and notes the `room` that the machine has left.
    pub(super) fn publish(&self, results: &mut Vec<(SlotId, Output)>, mut room: Room, deferred: &mut Deferred) {
        let mut state = self.lock();
        for (slot, output) in results.drain(..) {
            if let Some(unwanted) = state.slots.fill(slot, output, deferred) {
                unwanted.discard_later(deferred);
            }
        }
        // The machine has not seen the sends that were accepted since it last took some.
        for outgoing in &state.accepted.sends {
            room.take(outgoing);
        }
        if state.room != room {
            state.room = room;
            deferred.wake(state.take_first_waker());
        }
    }

    /// Ends the forwarding task.
    pub(super) fn stop(&self, deferred: &mut Deferred) {
        let mut state = self.lock();
        state.stopped = true;
        deferred.wake(state.forwarder.take());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SlotOwner for Arc<SubmissionQueue> {
    type Output = Output;

    fn with_slots<R>(&self, access: impl FnOnce(&mut Slots<Output>) -> R) -> R {
        access(&mut self.lock().slots)
    }

    fn discard(output: Output) {
        output.discard();
    }
}

impl Submission<'_> {
    pub(super) fn outgoing(&mut self) -> &mut Outgoing {
        self.outgoing.as_mut().expect("it is not accepted yet")
    }

    /// Takes the send back. Nothing but dropping may follow.
    pub(super) fn withdraw(&mut self) -> Outgoing {
        self.outgoing.take().expect("it is not accepted yet")
    }

    /// Accepts the send if there is room and no other has waited longer. Its timeout then counts from `now`.
    ///
    /// `each_slot` gets the slot of each of its messages. It runs under the queue's mutex, so it must not use the
    /// queue.
    pub(super) fn poll_accept(
        &mut self,
        context: &Context<'_>,
        now: Instant,
        mut each_slot: impl FnMut(SlotId),
    ) -> Poll<EngineStatus> {
        let mut state = self.queue.lock();
        // For a send that has not waited, this is true only if none is waiting.
        let is_next = state.waiting.keys().next() == self.place.as_ref();
        let Some(mut outgoing) = self.outgoing.take_if(|outgoing| is_next && state.room.take(outgoing)) else {
            let place = *self.place.get_or_insert_with(|| state.next_place());
            register(state.waiting.entry(place).or_default(), context);
            return Poll::Pending;
        };
        for _ in 0..outgoing.message_count() {
            let slot = state.slots.open();
            state.accepted.slots.push(slot);
            each_slot(slot);
        }
        outgoing.set_start(now);
        // The caller gives an ordered send to the machine itself.
        let forwarder = if outgoing.is_ordered() { None } else { state.forwarder.take() };
        state.accepted.sends.push(outgoing);

        let status = state.engine_status();
        drop(state);
        if let Some(forwarder) = forwarder {
            forwarder.wake();
        }
        Poll::Ready(status)
    }
}

impl Drop for Submission<'_> {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        let mut state = self.queue.lock();
        state.waiting.remove(&place);
        let next = state.take_first_waker();
        drop(state);
        if let Some(next) = next {
            next.wake();
        }
    }
}

impl State {
    fn engine_status(&self) -> EngineStatus {
        if self.stopped { EngineStatus::Stopped } else { EngineStatus::Running }
    }

    fn next_place(&self) -> u64 {
        self.waiting.keys().next_back().map_or(0, |last| last + 1)
    }

    /// The waker of the submission that has waited longest.
    fn take_first_waker(&mut self) -> Option<Waker> {
        self.waiting.first_entry()?.get_mut().take()
    }
}
