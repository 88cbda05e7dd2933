//! Where tasks leave their sends and fetch their results.
//!
//! The machine's mutex is held for as long as a hundred frames take to encode or decode. Tasks on other threads would
//! sleep on it, and drag the machine's tables from core to core. So they take only the desk's mutex, for moments, and
//! the machine deals with the desk a batch at a time. Whoever holds both took the machine's first. An ordered send does
//! take the machine's, so that it is in its lane once it is accepted.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use ogive_core::Instant;
use ogive_core::message::{Message, Queue};
use ogive_core::producer::{Outcome, Outgoing, Packed, Room, SendError};
use ogive_core::remoting::Failure;
use ogive_core::route::RouteError;
use slab::Slab;

use crate::engine::Afterwards;

pub(super) struct Desk(Mutex<Ledger>);

/// Where one result waits for its future.
#[derive(Clone, Copy, Debug)]
pub(super) struct SlotId(usize);

pub(super) enum Done {
    Sent(Result<Outcome, SendError>),
    /// A request and its reply.
    Replied(Message, Packed),
    Queues(Result<Arc<[Queue]>, RouteError>),
    Flushed,
    TransactionEnded(Result<(), Failure>),
}

/// Accepted sends on their way to the machine, with a slot for each of their messages.
#[derive(Default)]
pub(super) struct Tray {
    pub(super) sends: Vec<Outgoing>,
    pub(super) slots: Vec<SlotId>,
}

/// A send that waits for room.
pub(super) struct Offer<'a> {
    desk: &'a Desk,
    outgoing: Option<Outgoing>,
    place_in_line: Option<u64>,
}

/// Whether a task is there to take the tray to the machine.
#[derive(PartialEq, Eq)]
pub(super) enum Courier {
    Called,
    Gone,
}

struct Ledger {
    tray: Tray,
    /// What the machine's limits leave, after the tray.
    room: Room,
    slots: Slab<Slot>,
    /// Offers that wait for room, in order of arrival. Only the first may take it, so large messages do not starve.
    line: BTreeMap<u64, Option<Waker>>,
    courier: Option<Waker>,
    stopped: bool,
}

enum Slot {
    Waiting(Option<Waker>),
    Done(Done),
    /// Its future was dropped.
    Abandoned,
}

/// The tasks' side.
impl Desk {
    pub(super) fn offer(&self, outgoing: Outgoing) -> Offer<'_> {
        Offer { desk: self, outgoing: Some(outgoing), place_in_line: None }
    }

    /// Gives a slot's result, and then frees the slot.
    pub(super) fn poll_done(&self, id: SlotId, context: &Context<'_>) -> Poll<Done> {
        let mut ledger = self.lock();
        if let Slot::Waiting(waker) = &mut ledger.slots[id.0] {
            waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
            return Poll::Pending;
        }
        let Slot::Done(done) = ledger.slots.remove(id.0) else { unreachable!("nobody polls an abandoned slot") };
        Poll::Ready(done)
    }

    /// Gives up on a result that has not been fetched.
    pub(super) fn abandon(&self, id: SlotId) {
        let mut ledger = self.lock();
        if let Slot::Done(done) = mem::replace(&mut ledger.slots[id.0], Slot::Abandoned) {
            ledger.slots.remove(id.0);
            drop(ledger);
            done.discard();
        }
    }
}

/// The machine's side.
impl Desk {
    pub(super) fn new(room: Room) -> Self {
        let (tray, slots, line) = Default::default();
        Self(Mutex::new(Ledger { tray, room, slots, line, courier: None, stopped: false }))
    }

    /// What is in flight, with the tray.
    pub(super) fn room(&self) -> Room {
        self.lock().room
    }

    pub(super) fn open_slot(&self) -> SlotId {
        self.lock().open_slot()
    }

    /// Waits for a send in the tray. Gives `false` once the engine has stopped.
    pub(super) fn poll_tray(&self, context: &Context<'_>) -> Poll<bool> {
        let mut ledger = self.lock();
        if ledger.tray.sends.is_empty() && !ledger.stopped {
            ledger.courier = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(!ledger.stopped)
    }

    /// Takes the tray in exchange for an empty one.
    pub(super) fn swap_tray(&self, empty: &mut Tray) {
        mem::swap(&mut self.lock().tray, empty);
    }

    /// Fills slots with their `results`, and notes the `room` that the machine has left.
    pub(super) fn publish(&self, results: &mut Vec<(SlotId, Done)>, mut room: Room, afterwards: &mut Afterwards) {
        let ledger = &mut *self.lock();
        for (id, done) in results.drain(..) {
            let slot = &mut ledger.slots[id.0];
            if let Slot::Waiting(waker) = slot {
                afterwards.extend(waker.take());
                *slot = Slot::Done(done);
            } else {
                ledger.slots.remove(id.0);
                done.discard_later(afterwards);
            }
        }
        for outgoing in &ledger.tray.sends {
            room.take(outgoing);
        }
        if mem::replace(&mut ledger.room, room) != room {
            afterwards.extend(ledger.first_in_line());
        }
    }

    pub(super) fn stop(&self, afterwards: &mut Afterwards) {
        let mut ledger = self.lock();
        ledger.stopped = true;
        afterwards.extend(ledger.courier.take());
    }

    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Offer<'_> {
    /// Puts the send in the tray, if there is room and nobody has waited longer. Its timeout counts from `now`.
    /// `keep` gets the slot of each of its messages, and must not use the desk.
    pub(super) fn poll_accept(
        &mut self,
        context: &Context<'_>,
        now: Instant,
        mut keep: impl FnMut(SlotId),
    ) -> Poll<Courier> {
        let mut ledger = self.desk.lock();
        let is_next = ledger.line.first_key_value().map(|(first, _)| *first) == self.place_in_line;
        let Some(mut outgoing) = self.outgoing.take_if(|outgoing| is_next && ledger.room.take(outgoing)) else {
            let last = ledger.line.last_key_value().map(|(last, _)| *last);
            let place = *self.place_in_line.get_or_insert(last.map_or(0, |last| last + 1));
            ledger.line.insert(place, Some(context.waker().clone()));
            return Poll::Pending;
        };
        for _ in 0..outgoing.message_count() {
            let slot = ledger.open_slot();
            ledger.tray.slots.push(slot);
            keep(slot);
        }
        outgoing.set_start(now);
        ledger.tray.sends.push(outgoing);
        let (courier, stopped) = (ledger.courier.take(), ledger.stopped);
        drop(ledger);
        courier.into_iter().for_each(Waker::wake);
        Poll::Ready(if stopped { Courier::Gone } else { Courier::Called })
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let Some(place) = self.place_in_line else { return };
        let mut ledger = self.desk.lock();
        ledger.line.remove(&place);
        let next = ledger.first_in_line();
        drop(ledger);
        next.into_iter().for_each(Waker::wake);
    }
}

impl Ledger {
    fn open_slot(&mut self) -> SlotId {
        SlotId(self.slots.insert(Slot::Waiting(None)))
    }

    fn first_in_line(&mut self) -> Option<Waker> {
        self.line.first_entry()?.get_mut().take()
    }
}

impl Done {
    fn discard(self) {
        if let Self::Sent(Err(error)) = self {
            tracing::warn!(%error, "a send that nobody awaits has failed");
        }
    }

    /// A subscriber to the log is user code, and so may be the owner of a body.
    fn discard_later(self, afterwards: &mut Afterwards) {
        if matches!(self, Self::Sent(Err(_)) | Self::Replied(..)) {
            afterwards.call(move || self.discard());
        }
    }
}
