//! Apache's replication protocol: a master streams its raw log to its slaves, and they report how far they have got.
//!
//! | Direction | Bytes | Meaning |
//! |---|---|---|
//! | To the master | An 8-byte offset | The first says where to start. Each later one says how much is stored |
//! | To the slave | An 8-byte offset, a 4-byte length, that much of the log | With length 0, a heartbeat |
//!
//! A [`Replicator`] has the shape of a [`Machine`](crate::Machine), but runs inside a broker, because the two share
//! a store. It knows nothing of topics or sends.

mod activity;
mod connections;
mod fault;
mod master;
mod partial;
mod slave;
mod stream;
#[cfg(test)]
mod tests;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use activity::Activity;
use bytes::Bytes;
use connections::Connections;
pub(crate) use connections::{Event, Timing};
use fault::Fault;
pub(crate) use master::Master;
use master::Offsets;
use slave::Slave;

use crate::storage::{Error, Reply, Request};
use crate::{Action, ConnectionId, Instant};

/// One end of the protocol, with all of its connections.
pub(crate) struct Replicator {
    connections: Connections,
    side: Side,
}

/// A master's slave, or a slave's master.
pub(crate) struct Peer {
    pub(crate) address: Arc<str>,
    pub(crate) received: Activity,
    pub(crate) sent: Activity,
    /// How far a slave is, once it has said so.
    pub(crate) offsets: Option<Offsets>,
}

enum Side {
    Master(Master),
    Slave(Slave),
}

impl Replicator {
    /// A master whose log ends at `log_end`.
    pub(crate) fn master(timing: Timing, log_end: u64) -> Self {
        Self { connections: Connections::new(timing), side: Side::Master(Master::new(log_end)) }
    }

    /// A slave, which waits to be told whom to [`follow`](Self::follow).
    pub(crate) fn slave(timing: Timing, file_size: u64) -> Self {
        Self { connections: Connections::new(timing), side: Side::Slave(Slave::new(file_size)) }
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
            Peer { address: address.clone(), received, sent, offsets }
        });
        let mut peers: Vec<_> = connected.collect();
        if let (Side::Slave(slave), true) = (&self.side, peers.is_empty()) {
            let (received, sent) = Default::default();
            peers.extend(slave.master_address().map(|it| Peer { address: it.clone(), received, sent, offsets: None }));
        }
        peers
    }

    /// Whether this is a slave whose log is known to be part of that of the master it is connected to.
    pub(crate) fn has_matched(&self) -> bool {
        matches!(&self.side, Side::Slave(slave) if slave.has_matched())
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
        self.connections.forget(connection, reason);
        self.update_side(now);
    }

    pub(crate) fn handle_bytes(&mut self, now: Instant, connection: ConnectionId, bytes: &[u8]) {
        self.connections.note_heard(now, connection, bytes.len());
        let handled = match &mut self.side {
            Side::Master(master) => master.handle_bytes(&mut self.connections, connection, bytes),
            Side::Slave(slave) => slave.handle_bytes(now, &mut self.connections, connection, bytes),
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
            }
        }
        self.update_side(now);
    }

    /// The store has answered what [`poll_request`](Self::poll_request) asked for `connection`.
    pub(crate) fn handle_reply(&mut self, now: Instant, connection: ConnectionId, reply: Result<Reply, Error>) {
        let handled = reply.map_err(Fault::Store).and_then(|reply| match &mut self.side {
            Side::Master(master) => master.handle_reply(now, &mut self.connections, connection, reply),
            Side::Slave(slave) => slave.handle_reply(now, &mut self.connections, connection, reply),
        });
        self.close_on_fault(now, connection, handled);
    }

    /// The next thing to ask of the store. A connection has one request running at a time, so after a slow one the next
    /// covers more of the log.
    pub(crate) fn poll_request(&mut self) -> Option<(ConnectionId, Request)> {
        match &mut self.side {
            Side::Master(master) => master.poll_request(&self.connections),
            Side::Slave(slave) => slave.poll_request(),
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
        }
    }
}
