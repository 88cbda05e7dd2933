//! How a server that stops gets its last responses out.

use core::mem;
use core::time::Duration;

use super::Endpoint;
use crate::{Action, Instant, Now};

/// How long a client may take nothing. A socket makes room in steps of a megabyte or so, and a slow reader needs
/// seconds for one.
const STALL_TIMEOUT: Duration = Duration::from_secs(8);
/// How long all clients have to take their responses.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(20);

impl<T> Endpoint<T> {
    /// From now on, all that arrives on accepted connections is dropped, so that their responses only get fewer.
    /// They are still read, because a client may not read until its own write has ended.
    pub(crate) fn stop_taking_requests(&mut self, now: Now) {
        if self.closing_since.is_some() {
            return;
        }
        self.closing_since = Some(now.monotonic);
        for connection in self.connections.values_mut().filter(|connection| !connection.dialled) {
            connection.last_traffic = now.monotonic;
            connection.frame_started = None;
            if mem::take(&mut connection.paused) {
                self.actions.push_back(Action::ResumeReading(connection.id));
            }
        }
    }

    /// When to give up on unwritten responses: at `earliest`, or later while a client is still reading.
    pub(crate) fn flush_deadline(&self, earliest: Instant) -> Instant {
        let Some(since) = self.closing_since else { return earliest };
        self.connections
            .values()
            .filter(|connection| !connection.dialled && connection.write_buffer.unwritten_bytes() > 0)
            .map(|connection| (connection.last_traffic + STALL_TIMEOUT).min(since + FLUSH_TIMEOUT))
            .fold(earliest, Instant::max)
    }
}
