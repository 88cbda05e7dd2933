//! What a master and its slave promise each other.

use super::Checker;
use super::log::{Log, Promise};
use ogive_sim::network::NodeId;

impl Checker {
    /// A master has answered `code` for a send that asked to be waited for, and has stored it at `log_offset`.
    pub(super) fn check_replicated(&mut self, master: NodeId, log_offset: u64, code: i32) {
        let Log { settings, .. } = &self.logs[&master];
        if !settings.waits_for_slave {
            return assert!(code < 11, "replication: a broker that waits for no slave answers {code}");
        }
        let record = (**self.logs[&master].at(log_offset).expect("it is stored")).clone();
        let slave = self.logs.values_mut().find(|log| log.settings.master == Some(master)).expect("it has a slave");
        let promise = if slave.settings.syncs_sends { Promise::PowerLoss } else { Promise::Crash };
        // The slave's report may still have been on its way when its power went.
        let is_excused = promise == Promise::Crash && slave.has_lost_records;
        self.report.count(match (code, slave.at_mut(log_offset).filter(|copy| ***copy == record)) {
            (0, Some(copy)) => {
                copy.promise(promise);
                "replication: confirmed sends"
            }
            (0, None) if !is_excused => panic!("replication: {record} is acknowledged, but the slave lacks it"),
            (11, _) => "replication: sends without a slave",
            (12, _) => "replication: sends that timed out",
            _ => return,
        });
    }

    /// A slave ends with its master's log, unless the master has lost records that it had sent without a sync.
    pub(super) fn still_uncopied(&self, slave: &Log, master: NodeId) -> Option<String> {
        let master = &self.logs[&master];
        if master.has_lost_records && !master.settings.syncs_sends {
            return None;
        }
        let missing =
            master.records.iter().find(|record| slave.at(record.log_offset).is_none_or(|it| **it != ***record));
        missing.map(|record| format!("a copy of {}", **record))
    }
}
