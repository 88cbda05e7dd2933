//! The two waits of a send: for room, and for its result.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ogive_core::Now;
use ogive_core::producer::{self, Outcome, Outgoing, Receipt, SendError, Ticket};

use super::desk::{Courier, Desk, Done, SlotId};
use super::state::State;
use crate::engine::{Engine, Hosted};

/// A send that is under way. Await it for the broker's acknowledgement.
///
/// Dropping it does not stop the send. If that then fails, the failure is only logged and counted.
#[must_use = "await this to learn whether the message was stored"]
pub struct PendingSend(pub(super) Completion);

impl Future for PendingSend {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|done| match done {
            Done::Sent(Ok(Outcome::Stored(receipt))) => Ok(receipt),
            Done::Sent(Err(error)) => Err(error),
            _ => unreachable!("an ordinary send ends as stored, or fails"),
        })
    }
}

impl fmt::Debug for PendingSend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingSend").finish_non_exhaustive()
    }
}

/// Waits for the result in a slot, and frees the slot.
pub(super) struct Completion {
    desk: Arc<Desk>,
    /// Absent once the result is taken.
    slot: Option<SlotId>,
}

impl Completion {
    /// Calls one of the machine's verbs.
    pub(super) fn of(engine: &Engine<State>, verb: impl FnOnce(&mut producer::Producer, Now) -> Ticket) -> Self {
        engine.update(|state, now, afterwards| {
            let ticket = verb(state.caught_up(now), now);
            let slot = state.expect(ticket, now, afterwards);
            Self::new(&state.desk, slot)
        })
    }

    fn new(desk: &Arc<Desk>, slot: SlotId) -> Self {
        Self { desk: desk.clone(), slot: Some(slot) }
    }
}

impl Future for Completion {
    type Output = Done;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Done> {
        let poll = self.desk.poll_done(self.slot.expect("a result is not awaited again after it has come"), context);
        if poll.is_ready() {
            self.slot = None;
        }
        poll
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.desk.abandon(slot);
        }
    }
}

/// Waits for room, leaves a send for the machine, and calls `each` with the completion of each of its messages. If this
/// is dropped before it returns, nothing is sent.
pub(super) async fn admit(
    engine: &Engine<State>,
    desk: &Arc<Desk>,
    outgoing: Outgoing,
    mut each: impl FnMut(Completion),
) {
    let is_ordered = outgoing.is_ordered();
    let mut offer = desk.offer(outgoing);
    let mut keep = |slot| each(Completion::new(desk, slot));
    let courier = poll_fn(|context| offer.poll_accept(context, engine.instant(), &mut keep)).await;
    // An ordered send must be in its lane by the time that it counts as accepted, to fail with one that is ahead of it.
    if is_ordered || courier == Courier::Gone {
        engine.update(|state, now, afterwards| state.dispatch(now, afterwards));
    }
}
