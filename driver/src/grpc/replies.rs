//! Where the reply to a call waits for its task.
//!
//! The broker names each call and forgets one that is cancelled, so these need not be the engine's `Slots`.

use std::collections::HashMap;
use std::task::{Context, Poll, Waker};

use ogive_core::broker::Broker;
use ogive_core::broker::call::{CallError, Reply, Ticket};
use rustc_hash::FxBuildHasher;

use crate::engine::{Deferred, register};

#[derive(Default)]
pub(crate) struct Replies(HashMap<Ticket, Slot, FxBuildHasher>);

#[derive(Default)]
struct Slot {
    result: Option<Result<Reply, CallError>>,
    waker: Option<Waker>,
}

impl Replies {
    /// Takes the replies that `broker` has, and wakes their tasks.
    pub(crate) fn take_from(&mut self, broker: &mut Broker, deferred: &mut Deferred) {
        while let Some((ticket, result)) = broker.poll_reply() {
            if let Some(slot) = self.0.get_mut(&ticket) {
                slot.result = Some(result);
                deferred.wake(slot.waker.take());
            }
        }
    }

    /// Fails the calls that have no reply yet.
    pub(crate) fn stop(&mut self, deferred: &mut Deferred) {
        for slot in self.0.values_mut() {
            slot.result.get_or_insert_with(|| Err(CallError::closed()));
            deferred.wake(slot.waker.take());
        }
    }

    pub(super) fn open(&mut self, ticket: Ticket) {
        self.0.insert(ticket, Slot::default());
    }

    pub(super) fn poll(&mut self, ticket: Ticket, context: &Context<'_>) -> Poll<Result<Reply, CallError>> {
        if let Some(Slot { result: None, waker }) = self.0.get_mut(&ticket) {
            register(waker, context);
            return Poll::Pending;
        }
        Poll::Ready(self.remove(ticket).expect("a call is not polled after it has ended"))
    }

    /// Forgets a call, and returns its result if that has come.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Result<Reply, CallError>> {
        self.0.remove(&ticket)?.result
    }
}
