//! The side that has the log.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bytes::Bytes;

use super::connections::Connections;
use super::epochs::Epochs;
use super::fault::Fault;
use super::frames::{FromSlave, MasterHello, SlaveHello, Transfer};
use super::partial::gather;
use super::recent::Recent;
use crate::storage::{LogPiece, Reply, Request};
use crate::{ConnectionId, Instant};

pub(super) const MAX_SLAVES: usize = 16;
/// The most of the log in one frame. Apache's slave takes up to 4 MiB.
pub(super) const MAX_FRAME_BYTES: usize = 256 << 10;

pub(crate) struct Master {
    log: SharedLog,
    confirmed: u64,
    slaves: BTreeMap<ConnectionId, ConnectedSlave>,
}

/// What a master has to send.
struct SharedLog {
    end: u64,
    /// Set in controller mode.
    epochs: Option<Epochs>,
    confirm_offset: u64,
    recent: Recent,
}

struct ConnectedSlave {
    connection: ConnectionId,
    partial_report: Vec<u8>,
    hello: Option<SlaveHello>,
    /// Known from the first report on.
    offsets: Option<Offsets>,
    /// Whether it is to start with the newest file, and the store has yet to say where that is.
    needs_last_file: bool,
    /// Whether the store is reading for this slave.
    is_reading: bool,
    /// The one in the last header that it was sent.
    confirm_offset: u64,
}

/// How much of the log a slave says that it has stored, and how much it was sent.
#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    pub(crate) reported: u64,
    pub(crate) sent: u64,
}

/// A slave in controller mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Replica {
    pub(crate) id: u64,
    pub(crate) is_learner: bool,
    /// Its last ack. Until its tail has matched, that is the start of the tail.
    pub(crate) stored: u64,
}

impl Master {
    /// With `epochs`, a master in controller mode.
    pub(super) fn new(log_end: u64, epochs: Option<Epochs>) -> Self {
        let log = SharedLog { end: log_end, epochs, confirm_offset: 0, recent: Recent::default() };
        Self { log, confirmed: 0, slaves: BTreeMap::new() }
    }

    /// Slaves may have the log up to here.
    pub(crate) fn log_end(&self) -> u64 {
        self.log.end
    }

    /// Some slave has stored the log up to here.
    pub(crate) fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// How many bytes each connected slave lacks.
    pub(crate) fn lags(&self) -> impl Iterator<Item = u64> {
        self.slaves.values().filter_map(|slave| Some(self.log.end.saturating_sub(slave.offsets?.reported)))
    }

    /// In controller mode, the connected slaves that have said where they are. No two have the same id.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = Replica> {
        self.slaves.values().filter_map(|slave| {
            let SlaveHello { id, is_learner, .. } = slave.hello?;
            Some(Replica { id, is_learner, stored: slave.offsets?.reported })
        })
    }

    pub(super) fn offsets_of(&self, connection: ConnectionId) -> Option<Offsets> {
        self.slaves.get(&connection)?.offsets
    }

    pub(super) fn id_of(&self, connection: ConnectionId) -> Option<u64> {
        Some(self.slaves.get(&connection)?.hello?.id)
    }

    pub(super) fn log_grew(&mut self, end: u64) {
        self.log.end = self.log.end.max(end);
    }

    pub(super) fn send_appends(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        appends: impl Iterator<Item = LogPiece>,
    ) {
        if self.log.epochs.is_some() && !self.slaves.is_empty() {
            self.log.recent.extend(appends);
            self.slaves.values_mut().for_each(|slave| slave.send_recent(now, connections, &self.log));
        }
    }

    pub(super) fn set_confirm_offset(&mut self, offset: u64) {
        self.log.confirm_offset = offset;
    }

    /// Sends the confirm offset to the slaves that lack it, unless a frame that will have it is due anyway.
    pub(super) fn announce_confirm_offset(&mut self, now: Instant, connections: &mut Connections) {
        for slave in self.slaves.values_mut().filter(|slave| slave.confirm_offset != self.log.confirm_offset) {
            if slave.offsets.is_some_and(|offsets| offsets.sent >= self.log.end) && slave.has_room(connections) {
                slave.send_heartbeat(now, connections, &self.log);
            }
        }
    }

    pub(super) fn handle_accepted(&mut self, connections: &mut Connections, connection: ConnectionId) {
        if self.slaves.len() == MAX_SLAVES {
            return connections.close(connection, format_args!("the master has its limit of {MAX_SLAVES} slaves"));
        }
        self.slaves.insert(connection, ConnectedSlave::new(connection));
    }

    pub(super) fn handle_bytes(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        connection: ConnectionId,
        mut bytes: &[u8],
    ) -> Result<(), Fault> {
        while let Some(slave) = self.slaves.get_mut(&connection) {
            let frame = match self.log.epochs {
                Some(_) => FromSlave::read(&mut slave.partial_report, &mut bytes)?,
                None => gather(&mut slave.partial_report, &mut bytes).map(u64::from_be_bytes).map(FromSlave::Ack),
            };
            match (frame, &mut slave.offsets) {
                (None, _) => break,
                (Some(FromSlave::Hello(hello)), None) => self.greet(now, connections, connection, hello)?,
                (Some(FromSlave::Hello(_)), Some(_)) => return Err(Fault::LateHello),
                // This is not `confirmed`: what the slave has may have come from a log that this master has lost.
                (Some(FromSlave::Ack(offset)), None) => slave.start(now, connections, &self.log, offset)?,
                (Some(FromSlave::Ack(offset)), Some(offsets)) if offset > offsets.sent => {
                    return Err(Fault::FalseReport(offset));
                }
                (Some(FromSlave::Ack(offset)), Some(offsets)) if offset > offsets.reported => {
                    offsets.reported = offset;
                    self.confirmed = self.confirmed.max(offset);
                    connections.note_progress(connection);
                }
                (Some(FromSlave::Ack(_)), Some(_)) => {}
            }
        }
        Ok(())
    }

    pub(super) fn poll_request(&mut self, connections: &Connections) -> Option<(ConnectionId, Request)> {
        self.slaves.iter_mut().find_map(|(&connection, slave)| {
            let range = slave.offsets?.sent..self.log.end;
            if range.is_empty() || slave.is_reading || !slave.has_room(connections) {
                return None;
            }
            slave.is_reading = true;
            let read = Request::Log { range, max_bytes: MAX_FRAME_BYTES };
            Some((connection, if slave.needs_last_file { Request::Status } else { read }))
        })
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        connection: ConnectionId,
        reply: Reply,
    ) -> Result<(), Fault> {
        let Some(slave) = self.slaves.get_mut(&connection) else { return Ok(()) };
        let Some(offsets) = &mut slave.offsets else { return Ok(()) };
        slave.is_reading = false;
        match reply {
            Reply::Status(status) if slave.needs_last_file => {
                slave.needs_last_file = false;
                offsets.sent = status.last_file_start.max(status.log_start);
            }
            // An empty slave starts wherever the log does.
            Reply::Log(piece) if piece.offset != offsets.sent && offsets.sent != 0 => {
                return Err(Fault::SlaveTooFarBehind(offsets.sent));
            }
            Reply::Log(piece) => slave.send(now, connections, &self.log, piece),
            _ => return Err(Fault::WrongReply),
        }
        slave.send_recent(now, connections, &self.log);
        Ok(())
    }

    pub(super) fn send_heartbeat(&mut self, now: Instant, connections: &mut Connections, connection: ConnectionId) {
        if let Some(slave) = self.slaves.get_mut(&connection) {
            slave.send_heartbeat(now, connections, &self.log);
        }
    }

    pub(super) fn forget_closed(&mut self, connections: &Connections) {
        self.slaves.retain(|&connection, _| connections.is_open(connection));
    }

    fn greet(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        connection: ConnectionId,
        hello: SlaveHello,
    ) -> Result<(), Fault> {
        // What a slave has acked on an older connection, it may since have cut.
        let namesake = self.slaves.keys().find(|&&other| other != connection && self.id_of(other) == Some(hello.id));
        match namesake {
            Some(&newer) if newer > connection => return Err(Fault::Replaced(hello.id)),
            Some(&older) => connections.close(older, Fault::Replaced(hello.id)),
            None => {}
        }
        // Apache's slave repeats its hello until it has read the whole answer, and takes a second answer for an error.
        if let (Some(slave), Some(epochs)) = (self.slaves.get_mut(&connection), &self.log.epochs)
            && slave.hello.is_none()
        {
            slave.hello = Some(hello);
            connections.send(now, connection, MasterHello::encode(epochs, self.log.end));
        }
        Ok(())
    }
}

impl ConnectedSlave {
    fn new(connection: ConnectionId) -> Self {
        Self {
            connection,
            partial_report: Vec::new(),
            hello: None,
            offsets: None,
            needs_last_file: false,
            is_reading: false,
            confirm_offset: 0,
        }
    }

    fn has_room(&self, connections: &Connections) -> bool {
        connections.unwritten_bytes(self.connection) <= MAX_FRAME_BYTES
    }

    /// Takes the first report, which says where to start.
    fn start(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        log: &SharedLog,
        offset: u64,
    ) -> Result<(), Fault> {
        if log.epochs.is_some() && self.hello.is_none() {
            return Err(Fault::ClassicSlave);
        }
        if offset > log.end {
            return Err(Fault::SlaveAhead(offset));
        }
        self.offsets = Some(Offsets { reported: offset, sent: offset });
        if let Some(hello) = self.hello {
            self.needs_last_file = hello.from_last_file && offset == 0 && log.end > 0;
            // A slave that lacks nothing of the log still lacks the epoch and the confirm offset.
            self.send_heartbeat(now, connections, log);
        }
        Ok(())
    }

    fn send_heartbeat(&mut self, now: Instant, connections: &mut Connections, log: &SharedLog) {
        let Some(Offsets { sent, .. }) = self.offsets else { return };
        let is_fit = match log.epochs {
            // A slave that gets heartbeats in place of the log concludes that retention has removed it.
            Some(_) => sent >= log.end,
            // An empty Apache slave starts its log at the first frame's offset, and only the store knows where ours starts.
            None => sent > 0 || log.end == 0,
        };
        if is_fit {
            self.send(now, connections, log, LogPiece { offset: sent, bytes: Bytes::new() });
        }
    }

    /// Sends what the slave lacks for as long as that needs no read.
    fn send_recent(&mut self, now: Instant, connections: &mut Connections, log: &SharedLog) {
        while let Some(Offsets { sent, .. }) = self.offsets.filter(|offsets| offsets.sent < log.end)
            && !(self.is_reading || self.needs_last_file)
            && self.has_room(connections)
            && let Some(mut bytes) = log.recent.get(sent)
        {
            bytes.truncate((log.end - sent).min(MAX_FRAME_BYTES as u64) as usize);
            self.send(now, connections, log, LogPiece { offset: sent, bytes });
        }
    }

    fn send(&mut self, now: Instant, connections: &mut Connections, log: &SharedLog, piece: LogPiece) {
        let LogPiece { mut offset, mut bytes } = piece;
        let end = offset + bytes.len() as u64;
        self.offsets = self.offsets.map(|offsets| Offsets { sent: end, ..offsets });
        self.confirm_offset = log.confirm_offset;
        let Some(epochs) = &log.epochs else {
            connections.send(now, self.connection, header(offset, bytes.len()));
            return connections.send(now, self.connection, bytes);
        };
        // Apache's slave learns epochs from these headers alone, and of those with the same start it keeps the first. So
        // it is told only the last of them, to which the records belong.
        loop {
            let epoch = epochs.at(offset);
            let length = epochs.end_of(epoch, end) - offset;
            let header = Transfer { length: length as u32, offset, epoch, confirm_offset: log.confirm_offset };
            connections.send(now, self.connection, header.encode());
            connections.send(now, self.connection, bytes.split_to(length as usize));
            offset += length;
            // An epoch that starts at the log's end has no record yet, and gets an empty frame.
            if offset == end && (end < log.end || epochs.at(end) == epoch) {
                return;
            }
        }
    }
}

pub(super) fn header(offset: u64, length: usize) -> Bytes {
    [&offset.to_be_bytes()[..], &(length as u32).to_be_bytes()].concat().into()
}
