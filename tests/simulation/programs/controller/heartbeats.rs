//! What one controller knows of which brokers are alive.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use ogive_core::ConnectionId;
use ogive_core::wire::Frame;

use super::requests::field;

/// By the brokers' ids.
#[derive(Default)]
pub(super) struct Heartbeats(BTreeMap<u64, Sender>);

struct Sender {
    /// The one that brought the first heartbeat. Later ones do not replace it.
    connection: ConnectionId,
    alive_until: Duration,
    /// The greatest epoch and log end that it has reported, even if it has lost some of that log since.
    progress: (i32, i64),
    priority: i32,
}

impl Heartbeats {
    pub(super) fn take(&mut self, now: Duration, connection: ConnectionId, heartbeat: &Frame) {
        let alive_until = now + Duration::from_millis(field(heartbeat, "heartbeatTimeoutMills"));
        let progress = (field(heartbeat, "epoch"), field(heartbeat, "maxOffset"));
        let priority = field(heartbeat, "electionPriority");
        let first = Sender { connection, alive_until, progress, priority };
        let sender = self.0.entry(field(heartbeat, "brokerId")).or_insert(first);
        sender.alive_until = alive_until;
        sender.progress = sender.progress.max(progress);
        sender.priority = priority;
    }

    /// The ids of those that are alive, with the best candidate for a master first.
    pub(super) fn alive(&self, now: Duration) -> Vec<u64> {
        let mut alive: Vec<_> = self.0.iter().filter(|(_, sender)| now <= sender.alive_until).collect();
        alive.sort_by_key(|(_, sender)| (Reverse(sender.progress), sender.priority));
        alive.into_iter().map(|(&id, _)| id).collect()
    }

    /// Forgets one broker whose time has run out, and returns its id and its connection.
    pub(super) fn remove_silent(&mut self, now: Duration) -> Option<(u64, ConnectionId)> {
        let (id, sender) = self.0.extract_if(.., |_, sender| sender.alive_until < now).next()?;
        Some((id, sender.connection))
    }

    pub(super) fn remove_by_connection(&mut self, connection: ConnectionId) -> Option<u64> {
        self.0.extract_if(.., |_, sender| sender.connection == connection).next().map(|(id, _)| id)
    }
}
