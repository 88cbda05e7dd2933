//! The methods of [`Broker`] for [typed calls](super::call).

use super::Broker;
use super::call::{Call, CallError, Client, Received, Reply, Ticket};
use crate::{ConnectionId, Now};

/// Serving another protocol than remoting. See [`call`](super::call).
impl Broker {
    /// Begins a call that has come on an accepted connection. Unless it is cancelled, its ticket comes back from
    /// [`poll_reply`](Self::poll_reply) exactly once.
    ///
    /// The broker writes nothing to that connection from then on. It closes it when it has had no call for its idle time.
    pub fn call(&mut self, now: Now, connection: ConnectionId, client: Client<'_>, call: Call) -> Ticket {
        self.parts.env.set_now(now);
        let ticket = self.serve_calls().begin(connection, client, call);
        self.advance(now);
        ticket
    }

    /// The next call that has ended.
    pub fn poll_reply(&mut self) -> Option<(Ticket, Result<Reply, CallError>)> {
        self.calls.poll_reply()
    }

    /// Nobody waits for this call any more. What it was to store may still be stored. Messages that it receives from
    /// now on stay visible.
    pub fn cancel_call(&mut self, now: Now, ticket: Ticket) {
        self.parts.env.set_now(now);
        self.serve_calls().cancel(ticket);
        self.advance(now);
    }

    /// Makes messages visible again that have not reached their consumer. That delivery does not count as an attempt, but
    /// see [`Received::count_attempt`].
    pub fn give_back(&mut self, now: Now, received: Received) {
        self.parts.env.set_now(now);
        self.serve_calls().give_back(&received);
        self.advance(now);
    }

    /// Tells how much the server holds of a connection's unfinished requests, and of the responses that its client has
    /// yet to read. Both count against the [limits](super::BrokerConfig::limits) as frames do, so this may close
    /// connections.
    pub fn set_buffered_bytes(&mut self, now: Now, connection: ConnectionId, input_bytes: usize, output_bytes: usize) {
        self.endpoint.set_foreign_bytes(now, connection, input_bytes, output_bytes);
        self.parts.log.resume_reads(connection);
        self.advance(now);
    }
}
