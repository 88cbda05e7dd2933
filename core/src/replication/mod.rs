//! Apache's replication protocol: a master streams its raw log to its slaves, and they report how far they have got.
//!
//! | Direction | Bytes | Meaning |
//! |---|---|---|
//! | To the master | An 8-byte offset | The first says where to start. Each later one says how much is stored |
//! | To the slave | An 8-byte offset, a 4-byte length, that much of the log | With length 0, a heartbeat |
//!
//! A [`Replicator`] has the shape of a [`Machine`](crate::Machine), but runs inside a broker, because the two share
//! a store. It knows nothing of topics or sends.

mod links;
mod master;
mod slave;
mod stream;
#[cfg(test)]
mod tests;

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use bytes::Bytes;
use links::Links;
pub(crate) use master::Master;
use slave::Slave;

use crate::storage::{Error, Reply, Request};
use crate::{Action, ConnectionId, Instant};

/// One end of the protocol, with all of its connections.
pub(crate) struct Replicator {
    links: Links,
    side: Side,
}

enum Side {
    Master(Master),
    Slave(Slave),
}

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// How long a side stays quiet before it repeats where it is.
    pub(crate) heartbeat: Duration,
    /// How long the other side may stay quiet.
    pub(crate) silence: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The log flows over a new connection.
    Started { peer: Arc<str> },
    /// A connection has ended. The same reason is not given again before another has started.
    Failed { peer: Arc<str>, reason: String },
}

impl Replicator {
    /// A master whose log ends at `log_end`.
    pub(crate) fn master(timing: Timing, log_end: u64) -> Self {
        Self { links: Links::new(timing), side: Side::Master(Master::new(log_end)) }
    }

    /// A slave, which waits to be told whom to [`follow`](Self::follow).
    pub(crate) fn slave(timing: Timing, file_size: u64) -> Self {
        Self { links: Links::new(timing), side: Side::Slave(Slave::new(file_size)) }
    }

    /// Whether a replicator has minted this id. No endpoint ever mints the same.
    pub(crate) fn owns(connection: ConnectionId) -> bool {
        connection >= links::FIRST_ID
    }

    pub(crate) fn as_master(&self) -> Option<&Master> {
        if let Side::Master(master) = &self.side { Some(master) } else { None }
    }

    /// Whether this is a slave whose log is known to be part of that of the master it is connected to.
    pub(crate) fn has_matched(&self) -> bool {
        matches!(&self.side, Side::Slave(slave) if slave.has_matched())
    }

    /// Makes a master drop the slaves that it no longer `admits`.
    pub(crate) fn keep_slaves(&mut self, now: Instant, admits: impl Fn(IpAddr) -> bool) {
        if self.as_master().is_some() {
            self.links.close_unless(admits, "the slave is no longer among the globalWhiteRemoteAddresses");
            self.settle(now);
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
            slave.follow(&mut self.links, address);
        }
        self.settle(now);
    }

    /// Closes every connection, for good.
    pub(crate) fn stop(&mut self, now: Instant) {
        self.links.stop();
        self.settle(now);
    }

    /// With a `refusal`, the connection is closed for that reason.
    pub(crate) fn handle_accepted(&mut self, now: Instant, peer: SocketAddr, refusal: Option<&str>) -> ConnectionId {
        let connection = self.links.accept(now, peer);
        match (refusal, &mut self.side) {
            (Some(reason), _) => self.links.close(connection, reason),
            (None, Side::Master(master)) => master.handle_accepted(&mut self.links, connection),
            (None, Side::Slave(_)) => self.links.close(connection, "a slave has no slaves"),
        }
        self.settle(now);
        connection
    }

    pub(crate) fn handle_connected(&mut self, connection: ConnectionId) {
        if let Side::Slave(slave) = &mut self.side {
            slave.handle_connected(connection);
        }
    }

    pub(crate) fn handle_closed(&mut self, now: Instant, connection: ConnectionId, reason: &str) {
        self.links.forget(connection, reason);
        self.settle(now);
    }

    pub(crate) fn handle_bytes(&mut self, now: Instant, connection: ConnectionId, bytes: &[u8]) {
        self.links.note_heard(now, connection);
        let handled = match &mut self.side {
            Side::Master(master) => master.handle_bytes(&mut self.links, connection, bytes),
            Side::Slave(slave) => slave.handle_bytes(now, &mut self.links, connection, bytes),
        };
        self.conclude(now, connection, handled);
    }

    pub(crate) fn handle_written(&mut self, connection: ConnectionId, count: usize) {
        self.links.note_written(connection, count);
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        for connection in self.links.expire(now) {
            match &mut self.side {
                Side::Master(master) => master.send_heartbeat(now, &mut self.links, connection),
                Side::Slave(slave) => slave.report(now, &mut self.links),
            }
        }
        self.settle(now);
    }

    /// The store has answered what [`poll_request`](Self::poll_request) asked for `connection`.
    pub(crate) fn handle_reply(&mut self, now: Instant, connection: ConnectionId, reply: Result<Reply, Error>) {
        let handled = reply.map_err(Fault::Store).and_then(|reply| match &mut self.side {
            Side::Master(master) => master.handle_reply(now, &mut self.links, connection, reply),
            Side::Slave(slave) => slave.handle_reply(now, &mut self.links, connection, reply),
        });
        self.conclude(now, connection, handled);
    }

    /// The next thing to ask of the store. A connection has one request out at a time, so a late poll asks for more.
    pub(crate) fn poll_request(&mut self) -> Option<(ConnectionId, Request)> {
        match &mut self.side {
            Side::Master(master) => master.poll_request(&self.links),
            Side::Slave(slave) => slave.poll_request(),
        }
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.links.poll_action()
    }

    pub(crate) fn poll_transmit(&mut self, connection: ConnectionId, chunks: &mut Vec<Bytes>) {
        self.links.poll_transmit(connection, chunks);
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.links.poll_event()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let dial = if let Side::Slave(slave) = &self.side { slave.next_dial(&self.links) } else { None };
        self.links.next_deadline().into_iter().chain(dial).min()
    }

    fn conclude(&mut self, now: Instant, connection: ConnectionId, handled: Result<(), Fault>) {
        if let Err(fault) = handled {
            self.links.close(connection, fault);
        }
        self.settle(now);
    }

    /// Brings the side in line with the connections that are left.
    fn settle(&mut self, now: Instant) {
        match &mut self.side {
            Side::Master(master) => master.settle(&self.links),
            Side::Slave(slave) => slave.settle(now, &mut self.links),
        }
    }
}

/// Why a connection cannot go on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("the slave asks for offset {0}, beyond the master's log; {RESEED}")]
    SlaveAhead(u64),
    #[error("the slave needs offset {0}, which retention has removed from the master; {RESEED}")]
    SlaveTooFarBehind(u64),
    #[error("the slave reports offset {0}, which it was not sent")]
    FalseReport(u64),
    #[error("the master's log differs from the slave's before offset {0}; {RESEED}")]
    Diverged(u64),
    #[error("the master sent offset {sent} instead of {expected}; is that address a replication port?")]
    OutOfPlace { sent: u64, expected: u64 },
    #[error("the master's log does not fit the slave's files at offset {0}; mappedFileSizeCommitLog must be equal")]
    FileSize(u64),
    #[error("the master's log is damaged at offset {0}: {1}")]
    Damaged(u64, crate::storage::Damage),
    #[error("the master sent log bytes that were not asked for")]
    Unasked,
    #[error("the store's reply does not match its request")]
    WrongReply,
    #[error(transparent)]
    Store(Error),
}

const RESEED: &str = "read what you need from the slave, then start it on an empty data directory";

/// Moves the start of `bytes` into `partial`, and gives the whole once `N` bytes have come.
fn gather<const N: usize>(partial: &mut Vec<u8>, bytes: &mut &[u8]) -> Option<[u8; N]> {
    let taken;
    (taken, *bytes) = bytes.split_at(bytes.len().min(N - partial.len()));
    partial.extend_from_slice(taken);
    let whole = *partial.first_chunk()?;
    partial.clear();
    Some(whole)
}
