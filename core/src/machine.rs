//! The shape that every state machine shares, so that one event loop serves them all.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;

use bytes::Bytes;

use crate::time::{Instant, Now};

/// A protocol state machine. The caller owns the sockets and the clock; the machine owns every decision.
///
/// Give it any number of inputs through the `handle_` methods and its own verbs, then drain
/// [`poll_action`](Self::poll_action) and [`poll_event`](Self::poll_event), and sleep until the next input or
/// [`poll_timeout`](Self::poll_timeout). Inputs about a connection that is already closed are ignored.
///
/// Carrying out an action can cause an event, and a verb can cause an action. So sleep only when both are empty.
pub trait Machine {
    /// What the machine reports to its owner.
    type Event;

    /// A listener accepted a connection. Returns the id by which the machine will know it.
    fn handle_accepted(&mut self, now: Now, addresses: Addresses) -> ConnectionId;

    /// The connection that [`Action::Connect`] asked for is open.
    fn handle_connected(&mut self, now: Now, connection: ConnectionId, addresses: Addresses);

    /// A connection ended, or could not be opened. `reason` is quoted in errors.
    fn handle_closed(&mut self, now: Now, connection: ConnectionId, reason: &str);

    /// Bytes arrived. They may end anywhere within a frame.
    fn handle_bytes(&mut self, now: Now, connection: ConnectionId, bytes: Bytes);

    /// The socket took `count` more of the bytes from [`poll_transmit`](Self::poll_transmit).
    fn handle_written(&mut self, now: Now, connection: ConnectionId, count: usize);

    /// Time passed. Calling this early is harmless.
    fn handle_timeout(&mut self, now: Now);

    /// The next thing to do with a socket.
    fn poll_action(&mut self) -> Option<Action>;

    /// Appends the next bytes for `connection` to `chunks`. Small frames share a chunk; a large body is its own.
    ///
    /// Call it after [`Action::Transmit`], and again whenever all that it gave is written, until it gives nothing.
    /// Requests are encoded only now, so one that timed out behind a full socket is never sent.
    fn poll_transmit(&mut self, now: Now, connection: ConnectionId, chunks: &mut Vec<Bytes>);

    /// The next thing to report.
    fn poll_event(&mut self) -> Option<Self::Event>;

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    fn poll_timeout(&self) -> Option<Instant>;
}

/// What a [`Machine`] wants done with a socket. An event loop must handle every case, so the list is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Open a TCP connection, then call [`Machine::handle_connected`] or [`Machine::handle_closed`].
    Connect {
        /// The id of the new connection.
        connection: ConnectionId,
        /// `host:port`. A name is to be resolved anew each time.
        address: Arc<str>,
    },
    /// There are bytes to fetch with [`Machine::poll_transmit`].
    Transmit(ConnectionId),
    /// Stop reading: the peer sends requests faster than it reads their responses.
    PauseReading(ConnectionId),
    /// Read again.
    ResumeReading(ConnectionId),
    /// Close the socket, or give up connecting, and drop what is unwritten. The machine has forgotten it already.
    Close(ConnectionId),
}

/// Names one connection of one machine. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(crate) u64);

impl ConnectionId {
    /// For the simulator's own machines.
    #[doc(hidden)]
    pub const fn new(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// Our end.
    pub local: SocketAddr,
    /// The other end.
    pub peer: SocketAddr,
}

/// Writes the socket half of a [`Machine`]: each input goes to `self.endpoint`, and then `self.advance(now)` takes
/// what came of it from `poll_incoming`. An endpoint that is kept elsewhere is named, as in `client.endpoint`.
macro_rules! delegate_to_endpoint {
    () => {
        $crate::machine::delegate_to_endpoint!(endpoint);
    };
    ($($field:ident).+) => {
        fn handle_accepted(&mut self, now: $crate::Now, addresses: $crate::Addresses) -> $crate::ConnectionId {
            let connection = self.$($field).+.handle_accepted(now, addresses);
            self.advance(now);
            connection
        }

        fn handle_connected(&mut self, now: $crate::Now, id: $crate::ConnectionId, addresses: $crate::Addresses) {
            self.$($field).+.handle_connected(now, id, addresses);
            self.advance(now);
        }

        fn handle_closed(&mut self, now: $crate::Now, id: $crate::ConnectionId, reason: &str) {
            self.$($field).+.handle_closed(id, reason);
            self.advance(now);
        }

        fn handle_bytes(&mut self, now: $crate::Now, id: $crate::ConnectionId, bytes: ::bytes::Bytes) {
            self.$($field).+.handle_bytes(now, id, bytes);
            self.advance(now);
        }

        fn handle_written(&mut self, now: $crate::Now, id: $crate::ConnectionId, count: usize) {
            self.$($field).+.handle_written(now, id, count);
            self.advance(now);
        }

        fn poll_action(&mut self) -> Option<$crate::Action> {
            self.$($field).+.poll_action()
        }
    };
}
pub(crate) use delegate_to_endpoint;
