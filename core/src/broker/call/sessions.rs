//! What is kept for each client on each connection, from its first call that needs it until it has gone.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::leases::Leases;
use super::reply;
use super::request::Ticket;
use crate::broker::clients::check_length;
use crate::broker::common::{Charge, Environment, Priority, Refusal};
use crate::broker::in_flight::{GroupQueue, InFlight};
use crate::broker::work::CheckBack;
use crate::{ConnectionId, Instant};

/// A client that makes no call for this long has gone. Apache's SDKs send a heartbeat at least every 30 s.
const SESSION_TIMEOUT: Duration = Duration::from_secs(120);
/// What a session takes beside its client's id.
const SESSION_BYTES: usize = 512;
/// A session is a member of groups under an id of its own, as clients can share a connection. No connection has such
/// an id, so a remoting request that the broker addresses to the member fails, and never reaches its socket.
const IDS: core::ops::Range<ConnectionId> = ConnectionId(1 << 62)..ConnectionId(1 << 63);

#[derive(Default)]
pub(crate) struct Sessions {
    by_id: BTreeMap<ConnectionId, Session>,
    /// By connection, then by client id.
    ids: BTreeMap<ConnectionId, BTreeMap<Arc<str>, ConnectionId>>,
    opened_count: u64,
}

pub(super) struct Session {
    connection: ConnectionId,
    client_id: Arc<str>,
    last_call: Instant,
    pub(super) leases: Leases,
    /// The calls that wait for a check-back, oldest first.
    pub(super) listeners: Vec<Ticket>,
    /// The check-backs that wait for such a call, each with its deadline. The schedule limits their number.
    pub(super) check_backs: VecDeque<(CheckBack, reply::CheckBack, Instant)>,
    _charge: Charge,
}

impl Sessions {
    /// Whether a member with this id is a session.
    pub(crate) fn owns(member: ConnectionId) -> bool {
        IDS.contains(&member)
    }

    /// The queue and offset of each message that is being renewed.
    pub(crate) fn renewed_messages(&self, in_flight: &InFlight) -> BTreeSet<(GroupQueue, u64)> {
        self.by_id.values().flat_map(|session| session.leases.messages(in_flight)).collect()
    }

    /// Notes a call of a client, and returns the id of its session, which is opened if need be.
    pub(super) fn touch(
        &mut self,
        env: &Environment,
        connection: ConnectionId,
        client_id: &str,
    ) -> Result<ConnectionId, Refusal> {
        let last_call = env.now.monotonic;
        if let Some(id) = self.find(connection, client_id) {
            self.by_id.entry(id).and_modify(|session| session.last_call = last_call);
            return Ok(id);
        }
        check_length("client id", client_id)?;
        let session = Session {
            _charge: env.budget.charge(Priority::Normal, SESSION_BYTES + client_id.len())?,
            connection,
            client_id: client_id.into(),
            last_call,
            leases: Leases::default(),
            listeners: Vec::new(),
            check_backs: VecDeque::new(),
        };
        self.opened_count += 1;
        let id = ConnectionId(IDS.start.0 + self.opened_count);
        self.ids.entry(connection).or_default().insert(session.client_id.clone(), id);
        self.by_id.insert(id, session);
        Ok(id)
    }

    pub(super) fn find(&self, connection: ConnectionId, client_id: &str) -> Option<ConnectionId> {
        self.ids.get(&connection)?.get(client_id).copied()
    }

    pub(super) fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Session> {
        self.by_id.get_mut(&id)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.by_id.values_mut()
    }

    pub(super) fn of_connection(&self, connection: ConnectionId) -> Vec<ConnectionId> {
        self.ids.get(&connection).into_iter().flat_map(BTreeMap::values).copied().collect()
    }

    pub(super) fn silent(&self, now: Instant) -> Vec<ConnectionId> {
        let silent = self.by_id.iter().filter(|(_, session)| session.last_call + SESSION_TIMEOUT <= now);
        silent.map(|(&id, _)| id).collect()
    }

    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<Session> {
        let session = self.by_id.remove(&id)?;
        let of_connection = self.ids.get_mut(&session.connection)?;
        of_connection.remove(&session.client_id);
        if of_connection.is_empty() {
            self.ids.remove(&session.connection);
        }
        Some(session)
    }
}
