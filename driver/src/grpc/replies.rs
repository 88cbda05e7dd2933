//! Where the reply to a call waits for its task.
//!
//! The broker names each call and forgets one that is cancelled, so these need not be the engine's `Slots`.
//!
//! Received messages count as their connection's output while they wait here. The broker would otherwise take their
//! memory for free, and read as much again before the task had reported them.

use std::collections::HashMap;
use std::task::{Context, Poll, Waker};

use ogive_core::broker::Broker;
use ogive_core::broker::call::{CallError, Reply, Ticket};
use ogive_core::{ConnectionId, Now};
use rustc_hash::FxBuildHasher;

use crate::engine::{Deferred, register};

#[derive(Default)]
pub(crate) struct Replies {
    slots: HashMap<Ticket, Slot, FxBuildHasher>,
    /// For the connections that hold anything.
    buffers: HashMap<ConnectionId, Buffers, FxBuildHasher>,
}

struct Slot {
    connection: ConnectionId,
    result: Option<Result<Reply, CallError>>,
    waker: Option<Waker>,
}

/// What one connection holds.
#[derive(Clone, Copy, Default, PartialEq)]
struct Buffers {
    /// As its task has reported it.
    input_bytes: usize,
    /// As its task has reported it, with the messages that it has taken since.
    output_bytes: usize,
    /// The messages in its slots.
    waiting_bytes: usize,
}

impl Replies {
    /// Takes the replies that `broker` has, and wakes their tasks.
    pub(crate) fn take_from(&mut self, broker: &mut Broker, now: Now, deferred: &mut Deferred) {
        while let Some((ticket, result)) = broker.poll_reply() {
            let Some(slot) = self.slots.get_mut(&ticket) else { continue };
            let (connection, bytes) = (slot.connection, received_bytes(&result));
            slot.result = Some(result);
            deferred.wake(slot.waker.take());
            if bytes > 0 {
                self.change_buffers(broker, now, connection, |buffers| buffers.waiting_bytes += bytes);
            }
        }
    }

    /// Fails the calls that have no reply yet.
    pub(crate) fn stop(&mut self, deferred: &mut Deferred) {
        for slot in self.slots.values_mut() {
            slot.result.get_or_insert_with(|| Err(CallError::closed()));
            deferred.wake(slot.waker.take());
        }
    }

    pub(super) fn open(&mut self, ticket: Ticket, connection: ConnectionId) {
        self.slots.insert(ticket, Slot { connection, result: None, waker: None });
    }

    pub(super) fn poll(&mut self, ticket: Ticket, context: &Context<'_>) -> Poll<Result<Reply, CallError>> {
        let slot = self.slots.get_mut(&ticket).expect("a call is not polled after it has ended");
        let Some(result) = slot.result.take() else {
            register(&mut slot.waker, context);
            return Poll::Pending;
        };
        let bytes = received_bytes(&result);
        if bytes > 0
            && let Some(buffers) = self.buffers.get_mut(&slot.connection)
        {
            buffers.waiting_bytes -= bytes;
            buffers.output_bytes += bytes;
        }
        self.slots.remove(&ticket);
        Poll::Ready(result)
    }

    /// Cancels a call, or gives back what it has received.
    pub(super) fn cancel(&mut self, broker: &mut Broker, now: Now, ticket: Ticket) {
        let Some(Slot { connection, result, .. }) = self.slots.remove(&ticket) else { return };
        match result {
            Some(Ok(Reply::Received(received))) => {
                self.change_buffers(broker, now, connection, |buffers| buffers.waiting_bytes -= received.bytes());
                broker.give_back(now, received);
            }
            Some(_) => {}
            None => broker.cancel_call(now, ticket),
        }
    }

    pub(super) fn report_buffers(
        &mut self,
        broker: &mut Broker,
        now: Now,
        connection: ConnectionId,
        input_bytes: usize,
        output_bytes: usize,
    ) {
        self.change_buffers(broker, now, connection, |old| *old = Buffers { input_bytes, output_bytes, ..*old });
    }

    fn change_buffers(&mut self, broker: &mut Broker, now: Now, id: ConnectionId, change: impl FnOnce(&mut Buffers)) {
        let buffers = self.buffers.entry(id).or_default();
        change(buffers);
        broker.set_buffered_bytes(now, id, buffers.input_bytes, buffers.output_bytes + buffers.waiting_bytes);
        if *buffers == Buffers::default() {
            self.buffers.remove(&id);
        }
    }
}

fn received_bytes(result: &Result<Reply, CallError>) -> usize {
    if let Ok(Reply::Received(received)) = result { received.bytes() } else { 0 }
}
