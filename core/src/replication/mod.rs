//! Apache's replication protocol: a master streams its raw log to its slaves, and they report how far they have got.
//!
//! | Direction | Bytes | Meaning |
//! |---|---|---|
//! | To the master | An 8-byte offset | The first says where to start. Each later one says how much is stored |
//! | To the slave | An 8-byte offset, a 4-byte length, that much of the log | With length 0, a heartbeat |
//!
//! That is the classic stream. Controller mode has another, whose [`frames`] also say which master wrote which part of
//! the log, so that a slave can cut what a deposed master left it. There a replicator changes its role as it runs.
//!
//! A [`Replicator`] has the shape of a [`Machine`](crate::Machine), but runs inside a broker, because the two share
//! a store. It knows nothing of topics or sends.

mod activity;
mod agreement;
mod connections;
mod copier;
mod epoch_session;
mod epochs;
mod fault;
mod frames;
mod master;
mod partial;
mod recent;
mod slave;
mod stream;
#[cfg(test)]
mod tests;

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use activity::Activity;
use bytes::Bytes;
use connections::Connections;
pub(crate) use connections::{Event, Timing};
pub(crate) use epoch_session::SlaveSettings;
pub(crate) use epochs::Epochs;
use fault::Fault;
use master::Offsets;
pub(crate) use master::{Master, Replica};
use slave::{Mode, Slave};

use crate::storage::{Error, LogPiece, Reply, Request};
use crate::{Action, ConnectionId, Instant};

/// One end of the protocol, with all of its connections.
pub(crate) struct Replicator {
    connections: Connections,
    side: Side,
    /// Empty outside controller mode.
    epochs: Epochs,
}

/// A master's slave, or a slave's master.
pub(crate) struct Peer {
    pub(crate) address: Arc<str>,
    /// That of a slave in controller mode, once it has said it.
    pub(crate) id: Option<u64>,
    pub(crate) received: Activity,
    pub(crate) sent: Activity,
    /// How far a slave is, once it has said so.
    pub(crate) offsets: Option<Offsets>,
}

enum Side {
    Master(Master),
    Slave(Slave),
    Neither,
}

impl Replicator {
    /// A master whose log ends at `log_end`.
    pub(crate) fn master(timing: Timing, log_end: u64) -> Self {
        Self { side: Side::Master(Master::new(log_end, None)), ..Self::without_role(timing, Epochs::default()) }
    }

    /// A slave, which waits to be told whom to [`follow`](Self::follow).
    pub(crate) fn slave(timing: Timing, file_size: u64) -> Self {
        let side = Side::Slave(Slave::new(Mode::Classic { file_size }));
        Self { side, ..Self::without_role(timing, Epochs::default()) }
    }

    /// A replicator in controller mode, whose log has these `epochs`. It refuses slaves until it becomes a master.
    pub(crate) fn without_role(timing: Timing, epochs: Epochs) -> Self {
        Self { connections: Connections::new(timing), side: Side::Neither, epochs }
    }

    /// The log's epochs. While a slave cuts or copies, the newest may start past the log's end.
    pub(crate) fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    /// Closes every connection and gives up the role. The store's replies for those connections are ignored.
    pub(crate) fn resign(&mut self, _now: Instant) {
        self.take_side(Side::Neither);
    }

    /// The caller has saved `epochs`, the last of which is this master's own.
    pub(crate) fn become_master(&mut self, epochs: Epochs, log_end: u64) {
        self.take_side(Side::Master(Master::new(log_end, Some(epochs.clone()))));
        self.epochs = epochs;
    }

    /// The slave waits to be told whom to [`follow`](Self::follow).
    pub(crate) fn become_slave(&mut self, settings: SlaveSettings) {
        self.take_side(Side::Slave(Slave::new(Mode::Controller(settings))));
    }

    /// Gives a master the offset up to which the whole sync-state set has the log. It goes to the slaves with their
    /// next frames. If it `is_urgent`, those that have the whole log get a heartbeat for it.
    pub(crate) fn set_confirm_offset(&mut self, now: Instant, offset: u64, is_urgent: bool) {
        if let Side::Master(master) = &mut self.side {
            master.set_confirm_offset(offset);
            if is_urgent {
                master.announce_confirm_offset(now, &mut self.connections);
            }
        }
    }

    /// How much of a slave's log its master has confirmed. `None` unless it [has matched](Self::has_matched) and been
    /// told.
    pub(crate) fn confirm_offset(&self) -> Option<u64> {
        if let Side::Slave(slave) = &self.side { slave.confirm_offset() } else { None }
    }

    /// Whether this is the id of a replication connection. An endpoint never gives out the same ids.
    pub(crate) fn owns(connection: ConnectionId) -> bool {
        connection >= connections::FIRST_ID
    }

    pub(crate) fn as_master(&self) -> Option<&Master> {
        if let Side::Master(master) = &self.side { Some(master) } else { None }
    }

    /// The connected slaves, or the master, connected or not.
    pub(crate) fn peers(&self) -> Vec<Peer> {
        let connected = self.connections.activities().map(|(connection, address, received, sent)| {
            let offsets = self.as_master().and_then(|master| master.offsets_of(connection));
            let id = self.as_master().and_then(|master| master.id_of(connection));
            Peer { address: address.clone(), id, received, sent, offsets }
        });
        let mut peers: Vec<_> = connected.collect();
        if let (Side::Slave(slave), true) = (&self.side, peers.is_empty()) {
            let (received, sent) = Default::default();
            let address = slave.master_address().cloned();
            peers.extend(address.map(|address| Peer { address, id: None, received, sent, offsets: None }));
        }
        peers
    }

    /// Whether this is a slave whose log is known to be part of that of the master it is connected to.
    pub(crate) fn has_matched(&self) -> bool {
        matches!(&self.side, Side::Slave(slave) if slave.has_matched())
    }

    /// When a slave that is connected last heard from its master.
    pub(crate) fn master_last_heard(&self) -> Option<Instant> {
        self.connections.last_heard().filter(|_| matches!(self.side, Side::Slave(_)))
    }

    /// Makes a master drop the slaves that it no longer `admits`.
    pub(crate) fn keep_slaves(&mut self, now: Instant, admits: impl Fn(IpAddr) -> bool) {
        if self.as_master().is_some() {
            self.connections.close_unless(admits, "the slave is no longer among the globalWhiteRemoteAddresses");
            self.update_side(now);
        }
    }

    /// Lets a master send its log up to `end`.
    pub(crate) fn log_grew(&mut self, end: u64) {
        if let Side::Master(master) = &mut self.side {
            master.log_grew(end);
        }
    }

    /// Shows a master in controller mode what a batch has appended, which spares it reading that back from the store.
    /// It still sends only as far as [`log_grew`](Self::log_grew) has allowed, so that call comes first.
    pub(crate) fn send_appends(&mut self, now: Instant, appends: impl Iterator<Item = LogPiece>) {
        if let Side::Master(master) = &mut self.side {
            master.send_appends(now, &mut self.connections, appends);
        }
    }

    /// Tells a slave the address of its master's replication port.
    pub(crate) fn follow(&mut self, now: Instant, address: &str) {
        if let Side::Slave(slave) = &mut self.side {
            slave.follow(&mut self.connections, address);
        }
        self.update_side(now);
    }

    /// Closes every connection, for good.
    pub(crate) fn stop(&mut self, now: Instant) {
        self.connections.stop();
        self.update_side(now);
    }

    /// With a `refusal`, the connection is closed for that reason.
    pub(crate) fn handle_accepted(&mut self, now: Instant, peer: SocketAddr, refusal: Option<&str>) -> ConnectionId {
        let connection = self.connections.accept(now, peer);
        match (refusal, &mut self.side) {
            (Some(reason), _) => self.connections.close(connection, reason),
            (None, Side::Master(master)) => master.handle_accepted(&mut self.connections, connection),
            (None, Side::Slave(_)) => self.connections.close(connection, "a slave has no slaves"),
            (None, Side::Neither) => self.connections.close(connection, "the broker has no role yet"),
        }
        self.update_side(now);
        connection
    }

    pub(crate) fn handle_connected(&mut self, connection: ConnectionId) {
        if let Side::Slave(slave) = &mut self.side {
            slave.handle_connected(connection);
        }
    }

    pub(crate) fn handle_closed(&mut self, now: Instant, connection: ConnectionId, reason: &str) {
        if matches!(&self.side, Side::Slave(slave) if slave.awaits_hello(connection)) {
            let causes = "it is not a master yet, does not admit this address, or runs without enableControllerMode";
            self.connections.forget(connection, format!("the master sent no hello ({reason}): {causes}"));
        } else {
            self.connections.forget(connection, reason);
        }
        self.update_side(now);
    }

    pub(crate) fn handle_bytes(&mut self, now: Instant, connection: ConnectionId, bytes: &[u8]) {
        self.connections.note_heard(now, connection, bytes.len());
        let handled = match &mut self.side {
            Side::Master(master) => master.handle_bytes(now, &mut self.connections, connection, bytes),
            Side::Slave(slave) => slave.handle_bytes(now, &mut self.connections, &mut self.epochs, connection, bytes),
            Side::Neither => Ok(()),
        };
        self.close_on_fault(now, connection, handled);
    }

    pub(crate) fn handle_written(&mut self, connection: ConnectionId, count: usize) {
        self.connections.note_written(connection, count);
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        for connection in self.connections.expire(now) {
            match &mut self.side {
                Side::Master(master) => master.send_heartbeat(now, &mut self.connections, connection),
                Side::Slave(slave) => slave.report(now, &mut self.connections),
                Side::Neither => {}
            }
        }
        self.update_side(now);
    }

    /// The store has answered what [`poll_request`](Self::poll_request) asked for `connection`.
    pub(crate) fn handle_reply(&mut self, now: Instant, connection: ConnectionId, reply: Result<Reply, Error>) {
        let handled = reply.map_err(Fault::Store).and_then(|reply| match &mut self.side {
            Side::Master(master) => master.handle_reply(now, &mut self.connections, connection, reply),
            Side::Slave(slave) => slave.handle_reply(now, &mut self.connections, &mut self.epochs, connection, reply),
            Side::Neither => Ok(()),
        });
        self.close_on_fault(now, connection, handled);
    }

    /// The next thing to ask of the store. A connection has one request running at a time, so after a slow one the next
    /// covers more of the log.
    pub(crate) fn poll_request(&mut self) -> Option<(ConnectionId, Request)> {
        match &mut self.side {
            Side::Master(master) => master.poll_request(&self.connections),
            Side::Slave(slave) => slave.poll_request(&mut self.epochs),
            Side::Neither => None,
        }
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.connections.poll_action()
    }

    pub(crate) fn poll_transmit(&mut self, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.connections.poll_transmit(connection, chunks);
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.connections.poll_event()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let reconnect = if let Side::Slave(slave) = &self.side { slave.next_connect(&self.connections) } else { None };
        self.connections.next_deadline().into_iter().chain(reconnect).min()
    }

    fn take_side(&mut self, side: Side) {
        self.connections.close_all();
        self.side = side;
    }

    fn close_on_fault(&mut self, now: Instant, connection: ConnectionId, handled: Result<(), Fault>) {
        if let Err(fault) = handled {
            self.connections.close(connection, fault);
        }
        self.update_side(now);
    }

    /// A master forgets the slaves whose connections have ended. A slave connects again when that is due.
    fn update_side(&mut self, now: Instant) {
        match &mut self.side {
            Side::Master(master) => master.forget_closed(&self.connections),
            Side::Slave(slave) => slave.reconnect_if_due(now, &mut self.connections),
            Side::Neither => {}
        }
    }
}
