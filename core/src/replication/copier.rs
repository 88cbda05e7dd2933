//! What a slave does in either mode once it knows where to start: it stores records, and reports how far it is.
//!
//! The protocol never compares contents, so a master that has lost its tail and written another would go unnoticed.
//! This slave asks for its own tail again, and confirms nothing before that has matched.

use bytes::{Buf, Bytes};

use super::connections::Connections;
use super::stream::Stream;
use crate::storage::LogPiece;
use crate::{Action, ConnectionId, Instant};

pub(super) const COMPARED_BYTES: usize = 256 << 10;
/// The master is not read while this many bytes of records wait for the store.
pub(super) const MAX_WAITING_BYTES: usize = 4 << 20;
/// No more reports are queued for a master that has left this many bytes unread.
const MAX_UNWRITTEN_BYTES: usize = 4096;

pub(super) struct Copier {
    pub(super) stream: Stream,
    connection: ConnectionId,
    encode_report: fn(u64) -> Bytes,
    is_paused: bool,
    stored: u64,
    reported: u64,
}

impl Copier {
    /// Its first report asks for `tail`, the end of the slave's own log.
    pub(super) fn new(
        connection: ConnectionId,
        file_size: u64,
        mut tail: LogPiece,
        encode_report: fn(u64) -> Bytes,
    ) -> Self {
        // Offset 0 would say that the log is empty.
        if tail.offset == 0 && !tail.bytes.is_empty() {
            tail.bytes.advance(1);
            tail.offset = 1;
        }
        let reported = tail.offset;
        let stream = Stream::new(file_size, tail);
        Self { stored: stream.records_end(), stream, connection, encode_report, is_paused: false, reported }
    }

    /// Where the slave's log ends.
    pub(super) fn stored(&self) -> u64 {
        self.stored
    }

    /// The stream has been given more bytes.
    pub(super) fn handle_pushed(&mut self, now: Instant, connections: &mut Connections) {
        if !self.is_paused && self.stream.record_bytes() >= MAX_WAITING_BYTES {
            self.is_paused = true;
            connections.push_action(Action::PauseReading(self.connection));
        }
        if self.stream.has_matched() && self.reported < self.stored {
            self.report(now, connections);
        }
    }

    /// The store has copied records, and its log ends at `log_end`.
    pub(super) fn handle_copied(&mut self, now: Instant, connections: &mut Connections, log_end: u64) {
        self.stored = log_end;
        connections.note_progress(self.connection);
        if core::mem::take(&mut self.is_paused) {
            connections.push_action(Action::ResumeReading(self.connection));
        }
        self.report(now, connections);
    }

    pub(super) fn report(&mut self, now: Instant, connections: &mut Connections) {
        // A later report makes up for one that is left out.
        if connections.unwritten_bytes(self.connection) >= MAX_UNWRITTEN_BYTES {
            return;
        }
        if self.stream.has_matched() {
            self.reported = self.stored;
        }
        connections.send(now, self.connection, (self.encode_report)(self.reported));
    }
}
