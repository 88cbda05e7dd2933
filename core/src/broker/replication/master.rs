//! What a master's slaves may see, and the sends that wait for them.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::Replication;
use crate::broker::send::Ack;
use crate::broker::{Broker, FlushMode};
use crate::storage::Appended;
use crate::wire::ResponseCode;
use crate::{Addresses, ConnectionId, Instant};

/// How long a closing master lets its slaves catch up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Master {
    /// Under `SYNC_FLUSH`, each batch that is not synced yet, with the log's end after it.
    unsynced_ends: VecDeque<(u64, u64)>,
    unconfirmed: VecDeque<Unconfirmed>,
    stop_at: Option<Instant>,
}

struct Unconfirmed {
    log_end: u64,
    deadline: Instant,
    ack: Ack,
    appended: Appended,
}

impl Master {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.unconfirmed.front().map(|send| send.deadline).into_iter().chain(self.stop_at).min()
    }

    pub(super) fn must_stop(&self, now: Instant) -> bool {
        self.stop_at.is_some_and(|due| due <= now)
    }
}

impl Broker {
    /// How many bytes of the log the nearest slave lacks. `None` unless this is a master with a slave connected.
    pub fn replication_lag(&self) -> Option<u64> {
        self.replication.as_ref()?.replicator.as_master()?.lags().min()
    }

    /// Takes a connection, if it came to the replication port.
    pub(in crate::broker) fn accept_slave(&mut self, now: Instant, addresses: Addresses) -> Option<ConnectionId> {
        self.config.replication_port().filter(|&port| port == addresses.local.port())?;
        let refusal = "access control is on, and the slave is not among the globalWhiteRemoteAddresses";
        let refusal = (!self.admits_slave(addresses.peer.ip())).then_some(refusal);
        Some(self.replicator()?.handle_accepted(now, addresses.peer, refusal))
    }

    /// Under `SYNC_FLUSH` slaves get only what is synced, so that a power loss never leaves one ahead of its master.
    pub(in crate::broker) fn log_written(&mut self, batch: u64, end: u64) {
        match (&mut self.replication, self.config.store.flush) {
            (Some(replication), FlushMode::Sync) => replication.master.unsynced_ends.push_back((batch, end)),
            (Some(replication), FlushMode::Async) => replication.replicator.log_grew(end),
            (None, _) => {}
        }
    }

    pub(in crate::broker) fn log_synced(&mut self, through: u64) {
        let Some(Replication { replicator, master, .. }) = self.replication.as_deref_mut() else { return };
        let count = master.unsynced_ends.partition_point(|&(batch, _)| batch <= through);
        master.unsynced_ends.drain(..count).for_each(|(_, end)| replicator.log_grew(end));
    }

    /// Answers a send that is as safe on this broker as it needs to be, at once or when a slave has it too.
    pub(in crate::broker) fn acknowledge_stored(&mut self, ack: Ack, appended: Appended) {
        if !ack.replicated {
            return self.acknowledge(ack, appended, ResponseCode::SUCCESS);
        }
        let is_near = self.replication_lag().is_some_and(|lag| lag < u64::from(self.config.replication.max_lag));
        let Some(replication) = self.replication.as_mut().filter(|_| is_near) else {
            return self.acknowledge(ack, appended, ResponseCode::SLAVE_NOT_AVAILABLE);
        };
        let deadline = self.now.monotonic + self.config.replication.slave_timeout;
        replication.master.unconfirmed.push_back(Unconfirmed { log_end: appended.log_end(), deadline, ack, appended });
    }

    pub(in crate::broker) fn unconfirmed_count(&self) -> usize {
        self.replication.as_ref().map_or(0, |replication| replication.master.unconfirmed.len())
    }

    /// Gives slaves a moment to get the end of the log, and then ends replication. Returns whether it has ended.
    pub(in crate::broker) fn stop_replicating(&mut self) -> bool {
        let now = self.now.monotonic;
        let Some(Replication { replicator, master, slave }) = self.replication.as_deref_mut() else { return true };
        let is_needed = replicator.as_master().is_some_and(|it| it.lags().any(|lag| lag > 0));
        if is_needed && now < *master.stop_at.get_or_insert(now + CATCH_UP_TIMEOUT) {
            return false;
        }
        replicator.stop(now);
        (master.stop_at, *slave) = (None, Default::default());
        master.unconfirmed.iter_mut().for_each(|send| send.deadline = now);
        self.answer_confirmed_sends();
        true
    }

    pub(super) fn answer_confirmed_sends(&mut self) {
        while let Some(Replication { replicator, master, .. }) = self.replication.as_deref_mut()
            && let Some(send) = master.unconfirmed.front()
        {
            let code = match replicator.as_master() {
                Some(slaves) if send.log_end <= slaves.confirmed() => ResponseCode::SUCCESS,
                _ if send.deadline <= self.now.monotonic => ResponseCode::FLUSH_SLAVE_TIMEOUT,
                _ => return,
            };
            if let Some(send) = master.unconfirmed.pop_front() {
                self.acknowledge(send.ack, send.appended, code);
            }
        }
    }
}
