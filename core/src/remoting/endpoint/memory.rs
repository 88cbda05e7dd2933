//! Counting what the connections hold in memory, and closing one when that is too much.

use core::mem;

use super::Endpoint;
use crate::ConnectionId;
use crate::remoting::CloseCause;
use crate::remoting::connection::Connection;

impl<T> Endpoint<T> {
    /// What all connections hold: unfinished frames, and all that their peers have yet to read.
    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// The memory that is taken by what one peer has yet to read.
    pub(crate) fn backlog_bytes(&self, connection: ConnectionId) -> usize {
        self.connections.get(&connection).map_or(0, Connection::backlog_bytes)
    }

    /// Counts `bytes` that the owner holds for peers towards the limit on all buffers. Those always keep a quarter of it.
    pub(crate) fn set_other_bytes(&mut self, bytes: usize) {
        self.other_bytes = bytes.min(self.config.limits.max_total_buffered_bytes / 4 * 3);
    }

    /// Closes connections until the limits hold again. The connection `id` has changed, and now holds `bytes`.
    pub(super) fn limit_memory(&mut self, id: ConnectionId, bytes: usize) {
        let limits = self.config.limits;
        if bytes > limits.max_buffered_bytes {
            self.close_for(id, CloseCause::BufferFull(limits.max_buffered_bytes));
        }
        while self.buffered_bytes + self.other_bytes > limits.max_total_buffered_bytes
            && let Some(costliest) = self.costliest()
        {
            self.close_for(costliest, CloseCause::AllBuffersFull(limits.max_total_buffered_bytes));
        }
    }

    /// The connection that has held the most for the longest. Size alone would pick a peer that reads promptly, and
    /// has just been given a lot.
    fn costliest(&self) -> Option<ConnectionId> {
        let latest = self.connections.values().map(|connection| connection.last_traffic).max()?;
        let cost = |connection: &&Connection| {
            connection.buffered_bytes as u128 * (latest.duration_since(connection.last_traffic).as_millis() + 1)
        };
        self.connections.values().max_by_key(cost).map(|connection| connection.id)
    }
}

/// Brings a connection's part of `total` up to date, and returns it.
pub(super) fn recount(connection: &mut Connection, total: &mut usize) -> usize {
    let bytes = connection.decoder.buffered_bytes() + connection.backlog_bytes();
    *total = *total + bytes - mem::replace(&mut connection.buffered_bytes, bytes);
    bytes
}
