//! The side that copies the log: it connects to its master, and again whenever a connection has ended.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use bytes::Bytes;

use super::connections::Connections;
use super::copier::{COMPARED_BYTES, Copier};
use super::epoch_session::{EpochSession, SlaveSettings};
use super::epochs::Epochs;
use super::fault::Fault;
use crate::storage::{Reply, Request};
use crate::{ConnectionId, Instant};

pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// In controller mode the delay starts here and doubles, since a slave may learn of a new master before that does.
pub(super) const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Classic { file_size: u64 },
    Controller(SlaveSettings),
}

pub(super) struct Slave {
    mode: Mode,
    master: Option<Arc<str>>,
    session: Option<Session>,
    next_connect: Instant,
    retry_delay: Duration,
}

struct Session {
    connection: ConnectionId,
    started: Instant,
    is_connected: bool,
    awaits_store: bool,
    protocol: Protocol,
}

enum Protocol {
    /// There is no `copier` until the store has said where its log ends.
    Classic {
        file_size: u64,
        copier: Option<Box<Copier>>,
    },
    Controller(Box<EpochSession>),
}

impl Mode {
    fn first_retry_delay(self) -> Duration {
        match self {
            Self::Classic { .. } => RETRY_DELAY,
            Self::Controller(_) => FIRST_RETRY_DELAY,
        }
    }
}

impl Slave {
    pub(super) fn new(mode: Mode) -> Self {
        Self { mode, master: None, session: None, next_connect: Instant::START, retry_delay: mode.first_retry_delay() }
    }

    pub(super) fn master_address(&self) -> Option<&Arc<str>> {
        self.master.as_ref()
    }

    pub(super) fn has_matched(&self) -> bool {
        let copier = self.session.as_ref().and_then(|session| match &session.protocol {
            Protocol::Classic { copier, .. } => copier.as_deref(),
            Protocol::Controller(session) => session.copier(),
        });
        copier.is_some_and(|copier| copier.stream.has_matched())
    }

    pub(super) fn confirm_offset(&self) -> Option<u64> {
        match &self.session.as_ref()?.protocol {
            Protocol::Classic { .. } => None,
            Protocol::Controller(session) => session.confirm_offset(),
        }
    }

    /// Whether `connection` has opened, and the master's hello has yet to come over it.
    pub(super) fn awaits_hello(&self, connection: ConnectionId) -> bool {
        let session = self.session.as_ref().filter(|session| session.connection == connection && session.is_connected);
        session.is_some_and(|session| matches!(&session.protocol, Protocol::Controller(it) if it.lacks_hello()))
    }

    pub(super) fn follow(&mut self, connections: &mut Connections, address: &str) {
        if self.master.as_deref() == Some(address) {
            return;
        }
        if let Some(session) = &self.session {
            connections.close(session.connection, "the master has another address");
        }
        if let Mode::Controller(_) = self.mode {
            self.reconnect_at_once();
        }
        self.master = Some(address.into());
    }

    pub(super) fn handle_connected(&mut self, connection: ConnectionId) {
        if let Some(session) = self.session_on(connection) {
            session.is_connected = true;
        }
    }

    pub(super) fn handle_bytes(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        epochs: &mut Epochs,
        connection: ConnectionId,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        let Some(session) = self.session_on(connection) else { return Ok(()) };
        match &mut session.protocol {
            Protocol::Classic { copier: None, .. } => Err(Fault::Unasked),
            Protocol::Classic { copier: Some(copier), .. } => {
                copier.stream.push(bytes)?;
                copier.handle_pushed(now, connections);
                Ok(())
            }
            Protocol::Controller(session) => session.handle_bytes(now, connections, epochs, bytes),
        }
    }

    pub(super) fn poll_request(&mut self, epochs: &mut Epochs) -> Option<(ConnectionId, Request)> {
        let session = self.session.as_mut().filter(|session| session.is_connected && !session.awaits_store)?;
        let request = match &mut session.protocol {
            Protocol::Classic { copier: None, .. } => Request::LogTail { max_bytes: COMPARED_BYTES },
            Protocol::Classic { copier: Some(copier), .. } => Request::Copy(copier.stream.take_records()?),
            Protocol::Controller(session) => session.poll_request(epochs)?,
        };
        session.awaits_store = true;
        Some((session.connection, request))
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        epochs: &mut Epochs,
        connection: ConnectionId,
        reply: Reply,
    ) -> Result<(), Fault> {
        let Some(session) = self.session_on(connection) else { return Ok(()) };
        session.awaits_store = false;
        match (&mut session.protocol, reply) {
            (Protocol::Classic { file_size, copier }, Reply::Log(tail)) => {
                let encode_report = |offset: u64| Bytes::copy_from_slice(&offset.to_be_bytes());
                copier.insert(Copier::new(connection, *file_size, tail, encode_report).into()).report(now, connections);
            }
            (Protocol::Classic { copier: Some(copier), .. }, Reply::Copied(copied)) => {
                copier.handle_copied(now, connections, copied.log_end);
            }
            (Protocol::Classic { .. }, _) => return Err(Fault::WrongReply),
            (Protocol::Controller(session), reply) => {
                let handled = session.handle_reply(now, connections, epochs, reply);
                // Each such cut shortens the log, so this does not go on for ever.
                if let Err(Fault::TailCut(_)) = handled {
                    self.reconnect_at_once();
                }
                return handled;
            }
        }
        Ok(())
    }

    pub(super) fn report(&mut self, now: Instant, connections: &mut Connections) {
        let copier = self.session.as_mut().and_then(|session| match &mut session.protocol {
            Protocol::Classic { copier, .. } => copier.as_deref_mut(),
            Protocol::Controller(session) => session.copier_mut(),
        });
        if let Some(copier) = copier {
            copier.report(now, connections);
        }
    }

    pub(super) fn next_connect(&self, connections: &Connections) -> Option<Instant> {
        (self.master.is_some() && self.session.is_none() && !connections.is_stopped()).then_some(self.next_connect)
    }

    pub(super) fn reconnect_if_due(&mut self, now: Instant, connections: &mut Connections) {
        if let Some(ended) = self.session.take_if(|session| !connections.is_open(session.connection)) {
            if now >= ended.started + RETRY_DELAY {
                self.retry_delay = self.mode.first_retry_delay();
            }
            self.next_connect = now + self.retry_delay;
            self.retry_delay = RETRY_DELAY.min(self.retry_delay * 2);
        }
        if let Some(master) =
            self.master.as_ref().filter(|_| self.next_connect(connections).is_some_and(|due| due <= now))
        {
            let connection = connections.connect(now, master.clone());
            let protocol = match self.mode {
                Mode::Classic { file_size } => Protocol::Classic { file_size, copier: None },
                Mode::Controller(settings) => Protocol::Controller(EpochSession::new(connection, settings).into()),
            };
            self.session =
                Some(Session { connection, started: now, is_connected: false, awaits_store: false, protocol });
        }
    }

    /// The caller sees to it that the session's connection is closed.
    fn reconnect_at_once(&mut self) {
        *self = Self { master: self.master.take(), ..Self::new(self.mode) };
    }

    fn session_on(&mut self, connection: ConnectionId) -> Option<&mut Session> {
        self.session.as_mut().filter(|session| session.connection == connection)
    }
}
