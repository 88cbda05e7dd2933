//! The side that copies the log.
//!
//! The protocol never compares contents, so a master that has lost its tail and written another would go unnoticed.
//! This slave asks for its own tail again, and confirms nothing before that has matched.

use alloc::sync::Arc;
use core::time::Duration;

use bytes::{Buf, Bytes};

use super::connections::Connections;
use super::fault::Fault;
use super::stream::Stream;
use crate::storage::{Reply, Request};
use crate::{Action, ConnectionId, Instant};

pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
const COMPARED_BYTES: usize = 256 << 10;
/// The master is not read while this many bytes of records wait for the store.
pub(super) const MAX_WAITING_BYTES: usize = 4 << 20;
/// No more reports are queued for a master that has left this many bytes unread.
const MAX_UNWRITTEN_BYTES: usize = 4096;

pub(super) struct Slave {
    file_size: u64,
    master: Option<Arc<str>>,
    session: Option<Session>,
    next_connect: Instant,
}

struct Session {
    connection: ConnectionId,
    /// `None` until the store has said where its log ends.
    stream: Option<Stream>,
    /// Whether it waits for the connection to open, or for the store.
    is_waiting: bool,
    is_paused: bool,
    stored: u64,
    reported: u64,
}

impl Slave {
    pub(super) fn new(file_size: u64) -> Self {
        Self { file_size, master: None, session: None, next_connect: Instant::START }
    }

    pub(super) fn master_address(&self) -> Option<&Arc<str>> {
        self.master.as_ref()
    }

    pub(super) fn follow(&mut self, connections: &mut Connections, address: &str) {
        if self.master.as_deref() != Some(address) {
            self.master = Some(address.into());
            self.session
                .iter()
                .for_each(|session| connections.close(session.connection, "the master has another address"));
        }
    }

    pub(super) fn handle_connected(&mut self, connection: ConnectionId) {
        if let Some(session) = self.session_on(connection) {
            session.is_waiting = false;
        }
    }

    pub(super) fn handle_bytes(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        connection: ConnectionId,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        let Some(session) = self.session_on(connection) else { return Ok(()) };
        let stream = session.stream.as_mut().ok_or(Fault::Unasked)?;
        stream.push(bytes)?;
        if !session.is_paused && stream.record_bytes() >= MAX_WAITING_BYTES {
            session.is_paused = true;
            connections.push_action(Action::PauseReading(connection));
        }
        if stream.has_matched() && session.reported < session.stored {
            self.report(now, connections);
        }
        Ok(())
    }

    pub(super) fn poll_request(&mut self) -> Option<(ConnectionId, Request)> {
        let session = self.session.as_mut().filter(|session| !session.is_waiting)?;
        let request = match &mut session.stream {
            None => Request::LogTail { max_bytes: COMPARED_BYTES },
            Some(stream) => Request::Copy(stream.take_records()?),
        };
        session.is_waiting = true;
        Some((session.connection, request))
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        connection: ConnectionId,
        reply: Reply,
    ) -> Result<(), Fault> {
        let file_size = self.file_size;
        let Some(session) = self.session_on(connection) else { return Ok(()) };
        session.is_waiting = false;
        match reply {
            Reply::Log(mut tail) => {
                // Offset 0 would say that the log is empty.
                if tail.offset == 0 && !tail.bytes.is_empty() {
                    tail.bytes.advance(1);
                    tail.offset = 1;
                }
                session.reported = tail.offset;
                session.stored = tail.offset + tail.bytes.len() as u64;
                session.stream = Some(Stream::new(file_size, tail));
            }
            Reply::Copied(copied) => {
                session.stored = copied.log_end;
                connections.note_progress(connection);
            }
            _ => return Err(Fault::WrongReply),
        }
        if core::mem::take(&mut session.is_paused) {
            connections.push_action(Action::ResumeReading(connection));
        }
        self.report(now, connections);
        Ok(())
    }

    pub(super) fn report(&mut self, now: Instant, connections: &mut Connections) {
        let Some(Session { connection, stream: Some(stream), stored, reported, .. }) = &mut self.session else {
            return;
        };
        // A later report makes up for one that is left out.
        if connections.unwritten_bytes(*connection) >= MAX_UNWRITTEN_BYTES {
            return;
        }
        if stream.has_matched() {
            *reported = *stored;
        }
        connections.send(now, *connection, Bytes::copy_from_slice(&reported.to_be_bytes()));
    }

    pub(super) fn next_connect(&self, connections: &Connections) -> Option<Instant> {
        (self.master.is_some() && self.session.is_none() && !connections.is_stopped()).then_some(self.next_connect)
    }

    pub(super) fn reconnect_if_due(&mut self, now: Instant, connections: &mut Connections) {
        if self.session.take_if(|session| !connections.is_open(session.connection)).is_some() {
            self.next_connect = now + RETRY_DELAY;
        }
        if let Some(master) =
            self.master.as_ref().filter(|_| self.next_connect(connections).is_some_and(|due| due <= now))
        {
            let connection = connections.connect(now, master.clone());
            self.session =
                Some(Session { connection, stream: None, is_waiting: true, is_paused: false, stored: 0, reported: 0 });
        }
    }

    pub(super) fn has_matched(&self) -> bool {
        self.session.as_ref().and_then(|session| session.stream.as_ref()).is_some_and(Stream::has_matched)
    }

    fn session_on(&mut self, connection: ConnectionId) -> Option<&mut Session> {
        self.session.as_mut().filter(|session| session.connection == connection)
    }
}
