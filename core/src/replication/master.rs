//! The side that has the log.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bytes::Bytes;

use super::connections::Connections;
use super::fault::Fault;
use super::partial::gather;
use crate::storage::{LogPiece, Reply, Request};
use crate::{ConnectionId, Instant};

pub(super) const MAX_SLAVES: usize = 16;
/// The most of the log in one frame. Apache's slave takes up to 4 MiB.
pub(super) const MAX_FRAME_BYTES: usize = 256 << 10;

pub(crate) struct Master {
    log_end: u64,
    confirmed: u64,
    slaves: BTreeMap<ConnectionId, ConnectedSlave>,
}

#[derive(Default)]
struct ConnectedSlave {
    partial_report: Vec<u8>,
    /// Known from the first report on.
    offsets: Option<Offsets>,
    /// Whether the store is reading the log for this slave.
    is_reading: bool,
}

/// How much of the log a slave says that it has stored, and how much it was sent.
#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    pub(crate) reported: u64,
    pub(crate) sent: u64,
}

impl Master {
    pub(super) fn new(log_end: u64) -> Self {
        Self { log_end, confirmed: 0, slaves: BTreeMap::new() }
    }

    /// Some slave has stored the log up to here.
    pub(crate) fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// How many bytes each connected slave lacks.
    pub(crate) fn lags(&self) -> impl Iterator<Item = u64> {
        self.slaves.values().filter_map(|slave| Some(self.log_end.saturating_sub(slave.offsets?.reported)))
    }

    pub(super) fn offsets_of(&self, connection: ConnectionId) -> Option<Offsets> {
        self.slaves.get(&connection)?.offsets
    }

    pub(super) fn log_grew(&mut self, end: u64) {
        self.log_end = self.log_end.max(end);
    }

    pub(super) fn handle_accepted(&mut self, connections: &mut Connections, connection: ConnectionId) {
        if self.slaves.len() == MAX_SLAVES {
            return connections.close(connection, format_args!("the master has its limit of {MAX_SLAVES} slaves"));
        }
        self.slaves.insert(connection, ConnectedSlave::default());
    }

    pub(super) fn handle_bytes(
        &mut self,
        connections: &mut Connections,
        id: ConnectionId,
        mut bytes: &[u8],
    ) -> Result<(), Fault> {
        let Some(slave) = self.slaves.get_mut(&id) else { return Ok(()) };
        while let Some(offset) = gather(&mut slave.partial_report, &mut bytes).map(u64::from_be_bytes) {
            match &mut slave.offsets {
                None if offset > self.log_end => return Err(Fault::SlaveAhead(offset)),
                // This confirms nothing: what the slave has may have come from a log that this master has lost.
                None => slave.offsets = Some(Offsets { reported: offset, sent: offset }),
                Some(offsets) if offset > offsets.sent => return Err(Fault::FalseReport(offset)),
                Some(offsets) if offset > offsets.reported => {
                    offsets.reported = offset;
                    self.confirmed = self.confirmed.max(offset);
                    connections.note_progress(id);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn poll_request(&mut self, connections: &Connections) -> Option<(ConnectionId, Request)> {
        self.slaves.iter_mut().find_map(|(&connection, slave)| {
            let range = slave.offsets?.sent..self.log_end;
            if range.is_empty() || slave.is_reading || connections.unwritten_bytes(connection) > MAX_FRAME_BYTES {
                return None;
            }
            slave.is_reading = true;
            Some((connection, Request::Log { range, max_bytes: MAX_FRAME_BYTES }))
        })
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        connections: &mut Connections,
        connection: ConnectionId,
        reply: Reply,
    ) -> Result<(), Fault> {
        let Some(ConnectedSlave { offsets: Some(offsets), is_reading, .. }) = self.slaves.get_mut(&connection) else {
            return Ok(());
        };
        let Reply::Log(LogPiece { offset, bytes }) = reply else { return Err(Fault::WrongReply) };
        // An empty slave starts wherever the log does.
        if offset != offsets.sent && offsets.sent != 0 {
            return Err(Fault::SlaveTooFarBehind(offsets.sent));
        }
        offsets.sent = offset + bytes.len() as u64;
        *is_reading = false;
        connections.send(now, connection, header(offset, bytes.len()));
        connections.send(now, connection, bytes);
        Ok(())
    }

    pub(super) fn send_heartbeat(&self, now: Instant, connections: &mut Connections, connection: ConnectionId) {
        // An empty Apache slave starts its log at the first frame's offset, and only the store knows where ours starts.
        let is_known = |offsets: &Offsets| offsets.sent > 0 || self.log_end == 0;
        if let Some(offsets) = self.slaves.get(&connection).and_then(|slave| slave.offsets).filter(is_known) {
            connections.send(now, connection, header(offsets.sent, 0));
        }
    }

    pub(super) fn forget_closed(&mut self, connections: &Connections) {
        self.slaves.retain(|&connection, _| connections.is_open(connection));
    }
}

pub(super) fn header(offset: u64, length: usize) -> Bytes {
    [&offset.to_be_bytes()[..], &(length as u32).to_be_bytes()].concat().into()
}
