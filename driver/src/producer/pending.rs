//! The two waits of a send: for room, and for its result.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use ogive_core::Now;
use ogive_core::producer::{self, Outcome, Outgoing, Receipt, SendError, Ticket};

use super::state::{Done, State};
use crate::engine::Engine;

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
        f.debug_tuple("PendingSend").field(&self.0.ticket).finish()
    }
}

/// Waits for the result in a ticket's slot, and frees the slot.
pub(super) struct Completion {
    engine: Engine<State>,
    ticket: Ticket,
    is_taken: bool,
}

impl Completion {
    /// Calls one of the machine's verbs.
    pub(super) fn of(engine: &Engine<State>, verb: impl FnOnce(&mut producer::Producer, Now) -> Ticket) -> Self {
        let ticket = engine.update(|state, now, afterwards| {
            let ticket = verb(&mut state.machine, now);
            state.expect(ticket, 1, now, afterwards)
        });
        Self::new(engine, ticket)
    }

    /// The slot must exist.
    pub(super) fn new(engine: &Engine<State>, ticket: Ticket) -> Self {
        Self { engine: engine.clone(), ticket, is_taken: false }
    }
}

impl Future for Completion {
    type Output = Done;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Done> {
        let poll = self.engine.inspect(|state| state.poll_done(self.ticket, context));
        self.is_taken = poll.is_ready();
        poll
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if !self.is_taken
            && let Some(Done::Sent(Err(error))) = self.engine.inspect(|state| state.take(self.ticket))
        {
            super::state::log_unawaited(&error);
        }
    }
}

/// Waits for room, and hands `count` messages to the machine. Returns the first of their tickets, each of which needs
/// a [`Completion`]. If this is dropped before it returns, nothing is sent.
pub(super) async fn admit(engine: &Engine<State>, outgoing: Outgoing, count: usize) -> Ticket {
    let mut offer = Some(outgoing);
    let mut line = PlaceInLine { engine, place: None };
    poll_fn(|context| {
        engine.update(|state, now, afterwards| {
            let accepted = state.poll_send(now, &mut offer, &mut line.place, context, afterwards);
            accepted.map(|first| state.expect(first, count, now, afterwards))
        })
    })
    .await
}

struct PlaceInLine<'a> {
    engine: &'a Engine<State>,
    place: Option<u64>,
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.engine.update(|state, _, afterwards| state.leave_line(place, afterwards));
        }
    }
}
