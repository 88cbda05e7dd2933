//! Counting what the connections hold in memory, and closing one when that is too much.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;
use core::time::Duration;

use super::Endpoint;
use crate::remoting::CloseCause;
use crate::remoting::connection::Connection;
use crate::{ConnectionId, Instant};

/// A peer is stalled if it has finished neither the frame that it sends nor a chunk of what it reads for this long.
const STALL_TIME: Duration = Duration::from_millis(250);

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

    /// Closes stalled connections that hold much, until half of the limit is free or none of them is left.
    pub(crate) fn close_stalled(&mut self) {
        let limit = self.config.limits.max_total_buffered_bytes;
        let average = self.buffered_bytes / self.connections.len().max(1);
        let large = self.connections.values().filter(|connection| connection.buffered_bytes >= average.max(1));
        let mut stalled: Vec<_> =
            large.map(|it| (it.id, held_for(self.now, it))).filter(|it| it.1 >= STALL_TIME).collect();
        stalled.sort_by_key(|&(_, time)| Reverse(time));
        for (id, _) in stalled {
            if self.buffered_bytes + self.other_bytes > limit / 2 {
                self.close_for(id, CloseCause::AllBuffersFull(limit));
            }
        }
    }

    /// Closes connections until the limits hold again. The connection `id` has changed, and now holds `bytes`.
    pub(super) fn limit_memory(&mut self, id: ConnectionId, bytes: usize) {
        let limits = self.config.limits;
        if bytes > limits.max_buffered_bytes {
            self.close_for(id, CloseCause::BufferFull(limits.max_buffered_bytes));
        }
        // Size alone would pick a peer that reads promptly, and has just been given a lot.
        let now = self.now;
        let cost = |it: &&Connection| it.buffered_bytes as u128 * (held_for(now, it).as_millis() + 1);
        while self.buffered_bytes + self.other_bytes > limits.max_total_buffered_bytes
            && let Some(costliest) = self.connections.values().max_by_key(cost)
        {
            self.close_for(costliest.id, CloseCause::AllBuffersFull(limits.max_total_buffered_bytes));
        }
    }
}

/// Brings a connection's part of `total` up to date, and returns it.
pub(super) fn recount(now: Instant, connection: &mut Connection, total: &mut usize) -> usize {
    let backlog_bytes = connection.backlog_bytes();
    connection.backlog_since = (backlog_bytes > 0).then(|| connection.backlog_since.unwrap_or(now));
    let bytes = connection.input_bytes() + backlog_bytes;
    *total = *total + bytes - mem::replace(&mut connection.buffered_bytes, bytes);
    bytes
}

/// How long a connection has held the larger of its two buffers without finishing anything in it. A few bytes now and
/// then do not count, or a peer could hold its memory for ever.
fn held_for(now: Instant, connection: &Connection) -> Duration {
    let is_mostly_input = connection.input_bytes() > connection.backlog_bytes();
    let since = if is_mostly_input { connection.frame_started } else { connection.backlog_since };
    since.map_or(Duration::ZERO, |since| now.duration_since(since))
}
