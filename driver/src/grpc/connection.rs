//! The broker, as the service of one connection reaches it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ogive_core::broker::BrokerConfig;
use ogive_core::broker::call::{Call, CallError, Client, Received, Reply, Ticket};
use ogive_core::{ConnectionId, Now};

use crate::engine::Engine;
use crate::server::broker::HostedBroker;

/// How long a broker that stops cleanly lets its last responses take.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// The broker, as one connection reaches it. Clones are cheap.
#[derive(Clone)]
pub struct Connection {
    engine: Engine<HostedBroker>,
    id: ConnectionId,
}

/// The reply to a call. Dropping this cancels the call, and gives back the messages that it has received.
#[must_use]
pub struct PendingCall {
    engine: Engine<HostedBroker>,
    /// `None` once it has ended, or if the broker had stopped.
    ticket: Option<Ticket>,
}

impl Connection {
    pub(super) fn new(engine: Engine<HostedBroker>, id: ConnectionId) -> Self {
        Self { engine, id }
    }

    /// Begins a call at once, so calls are served in the order in which they are made.
    pub fn call(&self, client: Client<'_>, call: Call) -> PendingCall {
        let ticket = self.engine.update_if_running(|hosted, now| self.begin(hosted, now, client, call));
        self.pending(ticket)
    }

    /// Like [`call`](Self::call) for each of `calls`, but in one turn of the broker's mutex.
    pub fn call_all(&self, calls: Vec<(Client<'_>, Call)>) -> Vec<PendingCall> {
        let mut tickets = vec![None; calls.len()];
        if !calls.is_empty() {
            self.engine.update_if_running(|hosted, now| {
                for (ticket, (client, call)) in tickets.iter_mut().zip(calls) {
                    *ticket = Some(self.begin(hosted, now, client, call));
                }
            });
        }
        tickets.into_iter().map(|ticket| self.pending(ticket)).collect()
    }

    /// See [`Broker::give_back`](ogive_core::broker::Broker::give_back).
    pub fn give_back(&self, received: Received) {
        self.engine.input(|broker, now| broker.give_back(now, received));
    }

    /// See [`Broker::set_buffered_bytes`](ogive_core::broker::Broker::set_buffered_bytes). `measure` gives the input and
    /// the output. It runs under the broker's mutex, so an older reading cannot overtake a newer one.
    ///
    /// The messages that a call has received count as output from the start. Report once that call has given them out,
    /// because only a report ends their counting.
    pub fn report_buffers(&self, measure: impl FnOnce() -> (usize, usize)) {
        self.engine.update_if_running(|hosted, now| {
            let (input_bytes, output_bytes) = measure();
            hosted.replies.report_buffers(&mut hosted.broker, now, self.id, input_bytes, output_bytes);
        });
    }

    /// Gives `read` the broker's settings. It must not block.
    pub fn with_settings<T>(&self, read: impl FnOnce(&BrokerConfig) -> T) -> T {
        self.engine.inspect(|hosted| read(hosted.broker.config()))
    }

    /// Waits until the broker has closed the connection, and returns how long its last responses may still take. Only one
    /// task may wait for this. Dropping the future changes nothing.
    pub async fn closed(&self) -> Duration {
        self.engine.closed_by_machine(self.id).await;
        if self.engine.lingers() { LINGER_TIME } else { Duration::ZERO }
    }

    fn begin(&self, hosted: &mut HostedBroker, now: Now, client: Client<'_>, call: Call) -> Ticket {
        let ticket = hosted.broker.call(now, self.id, client, call);
        hosted.replies.open(ticket, self.id);
        ticket
    }

    fn pending(&self, ticket: Option<Ticket>) -> PendingCall {
        PendingCall { engine: self.engine.clone(), ticket }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Future for PendingCall {
    type Output = Result<Reply, CallError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(ticket) = self.ticket else { return Poll::Ready(Err(CallError::closed())) };
        let result = ready!(self.engine.inspect(|hosted| hosted.replies.poll(ticket, context)));
        self.ticket = None;
        Poll::Ready(result)
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.engine.update_if_running(|hosted, now| hosted.replies.cancel(&mut hosted.broker, now, ticket));
    }
}

impl fmt::Debug for PendingCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingCall").field("ticket", &self.ticket).finish_non_exhaustive()
    }
}
