//! How a master's slaves, or a slave itself, are getting on.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::Administer;
use crate::Instant;
use crate::broker::common::clock::unix_ms_at;
use crate::broker::common::{Caller, Refusal, ReplyTo};
use crate::broker::work::{Answer, Pending, Step};
use crate::replication::Peer;
use crate::storage::Request;
use crate::wire::commands::{CopyStatus, ReplicationStatus, SlaveStatus};

impl Administer<'_> {
    pub(crate) fn show_replication(&mut self, caller: &Caller) -> Result<(), Refusal> {
        caller.identity.check_admin("listing slaves")?;
        let then = Pending::Operation(caller.reply_to, Step::StatusForReplication);
        self.log.read_for(caller.connection(), Request::Status, then)
    }

    /// A broker without a role shows as a master that has no slaves. `members` is the sync-state set, in controller mode.
    pub(crate) fn handle_status_for_replication(&mut self, to: ReplyTo, peers: &[Peer], members: &[u64], log_end: u64) {
        let status = if !self.log.is_writable() {
            let copying = peers.first().map(|master| self.describe_master(master)).unwrap_or_default();
            ReplicationStatus { copying: CopyStatus { log_end, ..copying }, ..ReplicationStatus::default() }
        } else {
            let slaves: Vec<_> =
                peers.iter().filter_map(|slave| self.describe_slave(slave, members, log_end)).collect();
            let in_sync_count = slaves.iter().filter(|slave| slave.is_in_sync).count();
            ReplicationStatus { is_master: true, log_end, in_sync_count, slaves, copying: CopyStatus::default() }
        };
        self.outbox.answer(to, Answer::json(&status));
    }

    fn describe_master(&self, master: &Peer) -> CopyStatus {
        let unix_ms = |instant: Option<Instant>| instant.map_or(0, |instant| unix_ms_at(self.env.now, instant));
        CopyStatus {
            master_address: Some(master.address.to_string()),
            bytes_per_second: master.received.bytes_per_second(self.env.now.monotonic),
            last_read_ms: unix_ms(master.received.last()),
            last_write_ms: unix_ms(master.sent.last()),
            ..CopyStatus::default()
        }
    }

    /// `None` for a slave that has not said yet where it is.
    fn describe_slave(&self, slave: &Peer, members: &[u64], log_end: u64) -> Option<SlaveStatus> {
        let offsets = slave.offsets?;
        let lag = log_end.saturating_sub(offsets.reported);
        Some(SlaveStatus {
            address: slave.address.to_string(),
            confirmed: offsets.reported,
            sent: offsets.sent,
            lag,
            is_in_sync: slave
                .id
                .map_or(lag < u64::from(self.env.config.replication.max_lag), |id| members.contains(&id)),
            bytes_per_second: slave.sent.bytes_per_second(self.env.now.monotonic),
        })
    }
}
