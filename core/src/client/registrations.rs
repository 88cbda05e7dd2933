//! Which connections have carried a heartbeat. A broker knows a client by its connection, and forgets it on a close.

use alloc::collections::BTreeMap;

use crate::ConnectionId;

/// What has become of the heartbeats on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Registration {
    Pending,
    Accepted { is_apache_4: bool },
}

impl Registration {
    pub(super) fn is_accepted(self) -> bool {
        self != Self::Pending
    }
}

#[derive(Debug, Default)]
pub(super) struct Registrations(BTreeMap<ConnectionId, Registration>);

impl Registrations {
    pub(super) fn get(&self, connection: ConnectionId) -> Option<Registration> {
        self.0.get(&connection).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ConnectionId, Registration)> {
        self.0.iter().map(|(&connection, &registration)| (connection, registration))
    }

    pub(super) fn has_pending(&self) -> bool {
        self.0.values().any(|registration| !registration.is_accepted())
    }

    /// A registration stays accepted while it is being renewed.
    pub(super) fn handle_sent(&mut self, connection: ConnectionId) {
        self.0.entry(connection).or_insert(Registration::Pending);
    }

    pub(super) fn handle_accepted(&mut self, connection: ConnectionId, is_apache_4: bool) {
        self.0.entry(connection).and_modify(|known| *known = Registration::Accepted { is_apache_4 });
    }

    pub(super) fn expire(&mut self, connection: ConnectionId) {
        self.0.entry(connection).and_modify(|known| *known = Registration::Pending);
    }

    pub(super) fn remove(&mut self, connection: ConnectionId) -> Option<Registration> {
        self.0.remove(&connection)
    }
}
