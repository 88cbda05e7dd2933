//! What an event loop gives an endpoint, and takes from it.

use alloc::string::ToString;
use alloc::vec::Vec;

use bytes::Bytes;

use super::Endpoint;
use crate::remoting::{CloseCause, Encoded, FailureCause, Incoming, RequestWriter};
use crate::wire::{Head, RequestCode};
use crate::{Action, Addresses, ConnectionId, Instant, Now};

/// How many bytes of requests are encoded at a time: enough to fill a system call, and few enough that the socket
/// takes them at once, so that the rest can still time out unsent.
const TRANSMIT_BYTES: usize = 128 * 1024;

impl<T> Endpoint<T> {
    /// A listener accepted a connection.
    pub(crate) fn handle_accepted(&mut self, now: Now, addresses: Addresses) -> ConnectionId {
        let connection = self.add_connection(now, addresses.peer.to_string().into(), Some(addresses));
        self.incoming.push_back(Incoming::Opened(connection));
        if self.connections.len() > self.config.limits.max_connections {
            self.close_for(connection, CloseCause::TooManyConnections(self.config.limits.max_connections));
        }
        connection
    }

    /// A connection that we asked for is open.
    pub(crate) fn handle_connected(&mut self, now: Now, id: ConnectionId, addresses: Addresses) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.addresses = Some(addresses);
        connection.last_traffic = now.monotonic;
        self.actions.extend(connection.start_transmitting());
        self.incoming.push_back(Incoming::Opened(id));
    }

    /// A connection ended, or could not be opened.
    pub(crate) fn handle_closed(&mut self, id: ConnectionId, reason: &str) {
        let cause = if self.addresses(id).is_some() { CloseCause::Lost } else { CloseCause::Unreachable };
        self.forget(id, cause(reason.into()));
    }

    /// The socket took `count` more bytes.
    pub(crate) fn handle_written(&mut self, now: Now, id: ConnectionId, count: usize) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.last_traffic = now.monotonic;
        self.now = now.monotonic;
        if connection.write_buffer.mark_written(count) {
            connection.backlog_since = None;
        }
        while let Some(&(end, request)) = connection.oneways.front()
            && end <= connection.write_buffer.written()
        {
            connection.oneways.pop_front();
            self.incoming.extend(self.requests.remove(&request).map(|pending| Incoming::Written(pending.token)));
        }
        self.enforce_limits(id);
        self.prune_request_deadlines();
    }

    /// Time passed.
    pub(crate) fn handle_timeout(&mut self, now: Now) {
        self.now = now.monotonic;
        while let Some(id) = self.connection_deadlines.pop_due(now.monotonic) {
            let due = self.connections.get_mut(&id).filter(|connection| connection.check_at <= now.monotonic);
            let Some(connection) = due else { continue };
            let cause;
            (connection.check_at, cause) = connection.expiry(&self.config);
            if connection.check_at <= now.monotonic {
                self.close_for(id, cause);
            } else {
                self.connection_deadlines.insert(connection.check_at, id);
            }
        }
        while let Some(request) = self.request_deadlines.pop_due(now.monotonic) {
            self.expire(now, request);
        }
    }

    /// The next thing that the owner must deal with.
    pub(crate) fn poll_incoming(&mut self) -> Option<Incoming<T>> {
        self.incoming.pop_front()
    }

    pub(crate) fn has_incoming(&self) -> bool {
        !self.incoming.is_empty()
    }

    /// The next thing to do with a socket.
    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.request_deadlines.next().into_iter().chain(self.connection_deadlines.next()).min()
    }

    /// Appends a connection's next bytes to `chunks`.
    ///
    /// # Panics
    ///
    /// If a request was deferred; that needs [`poll_transmit_with`](Self::poll_transmit_with).
    pub(crate) fn poll_transmit(&mut self, now: Now, id: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.poll_transmit_with(now, id, chunks, |_, _| panic!("a deferred request needs `poll_transmit_with`"));
    }

    /// Appends a connection's next bytes to `chunks`, and has `write` write each deferred request among them.
    pub(crate) fn poll_transmit_with(
        &mut self,
        now: Now,
        id: ConnectionId,
        chunks: &mut Vec<Bytes>,
        mut write: impl FnMut(&mut T, RequestWriter<'_>) -> Encoded,
    ) {
        let Some(connection) = self.connections.get_mut(&id).filter(|connection| connection.addresses.is_some()) else {
            return;
        };
        let mut refused = Vec::new();
        let start = connection.write_buffer.pushed();
        while connection.write_buffer.pushed() - start < TRANSMIT_BYTES as u64
            && let Some(request) = connection.queued.pop_front()
        {
            let Some(pending) = self.requests.get_mut(&request) else { continue };
            if pending.deadline <= now.monotonic {
                refused.push((request, FailureCause::TimedOut));
                continue;
            }
            let head = Head::request(self.config.encoding, RequestCode(0), request.0);
            let head = if pending.oneway { head.oneway() } else { head };
            let credentials = self.config.credentials.as_ref();
            let unencoded = pending.request.take().inspect(|request| connection.dequeue(request));
            let writer = RequestWriter { head, write_buffer: &mut connection.write_buffer, credentials };
            let encoded = match unencoded {
                Some(request) => {
                    let writer = RequestWriter { head: Head { language: request.language, ..head }, ..writer };
                    writer.write(request.code, &request.fields, &request.body)
                }
                None => write(&mut pending.token, writer),
            };
            if !encoded.fits {
                refused.push((request, FailureCause::TooLarge(self.config.limits.max_frame_bytes)));
                continue;
            }
            pending.sent_at_read = Some(connection.read_count);
            if pending.oneway {
                connection.oneways.push_back((connection.write_buffer.pushed(), request));
            } else {
                connection.unanswered.push_back(request);
            }
        }
        // A response that overtakes another leaves its entry behind.
        if connection.unanswered.len() > 2 * self.requests.len() + 64 {
            connection.unanswered.retain(|request| self.requests.contains_key(request));
        }
        connection.transmitting = connection.write_buffer.take(chunks);
        for (request, cause) in refused {
            self.fail(request, cause);
        }
    }
}
