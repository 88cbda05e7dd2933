//! Accepted connections that speak another protocol. The endpoint sees none of their bytes, and holds them to its limits
//! by what their server tells it.

use super::Endpoint;
use crate::remoting::connection::ForeignBuffers;
use crate::{ConnectionId, Now};

impl<T> Endpoint<T> {
    /// A request has come on a foreign connection, which is therefore not idle.
    pub(crate) fn note_traffic(&mut self, now: Now, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.foreign.get_or_insert_default();
            connection.last_traffic = now.monotonic;
        }
    }

    pub(crate) fn is_foreign(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|connection| connection.foreign.is_some())
    }

    /// Takes the sizes of a foreign connection's buffers. A buffer that has shrunk shows that its peer is not stalled.
    pub(crate) fn set_foreign_bytes(&mut self, now: Now, id: ConnectionId, input_bytes: usize, output_bytes: usize) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        self.now = now.monotonic;
        let old = connection.foreign.replace(ForeignBuffers { input_bytes, output_bytes }).unwrap_or_default();
        let same_request = connection.frame_started.filter(|_| input_bytes >= old.input_bytes);
        connection.frame_started = (input_bytes > 0).then(|| same_request.unwrap_or(now.monotonic));
        if output_bytes < old.output_bytes {
            connection.backlog_since = None;
        }
        self.enforce_limits(id);
    }
}
