//! Asking producers about the transactions that they have left open.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use super::backlogs::Backlogs;
use super::half::HalfReader;
use super::table::{LastCheck, Table};
use crate::acl::Use;
use crate::broker::common::Environment;
use crate::broker::common::clock::{Alarm, millis};
use crate::broker::schedule::reader::Head;
use crate::broker::schedule::services::Services;
use crate::broker::work::{CheckBack, ClientRequest, ReaderId};
use crate::message::{Record, property};
use crate::storage::{Error, Page};
use crate::{ConnectionId, Now};

/// How many half messages are read again at a time.
const MAX_READING: usize = 32;

#[derive(Default)]
pub(super) struct CheckBacks {
    backlogs: Backlogs,
    /// By transaction, the check-backs that have waited for their producer and need their half message again.
    reading: BTreeMap<u64, (CheckBack, HalfReader)>,
}

impl CheckBacks {
    /// Asks a producer about the transaction `id`, of which `half` is the newest copy.
    pub(super) fn ask(&mut self, table: &mut Table, services: &mut Services<'_>, id: u64, half: Head) {
        let Some(open) = table.get_mut(id).filter(|open| open.last_check != LastCheck::Sending) else { return };
        let Some(producer) = choose_producer(services, &half.record()) else {
            // The check is spent all the same, so that every transaction ends.
            open.last_check = LastCheck::Spent;
            return;
        };
        open.last_check = LastCheck::Sending;
        let half = half.into_bytes();
        let check_back = CheckBack { transaction: id, producer, bytes: half.len() };
        if self.backlogs.admit(check_back) {
            services.outbox.request(ClientRequest::CheckTransaction { check_back, half });
        }
    }

    /// Sends the check-backs for which their producers have made room.
    pub(super) fn run(&mut self, table: &mut Table, services: &mut Services<'_>) {
        if services.env.is_closing {
            return;
        }
        let mut begun = mem::take(&mut self.reading);
        while let Some((id, (check_back, mut reader))) = begun.pop_first().or_else(|| self.begin_read(table)) {
            match reader.poll(services).map(|half| half.map(Head::into_bytes)) {
                Ok(Some(half)) => services.outbox.request(ClientRequest::CheckTransaction { check_back, half }),
                Ok(None) => self.end(table, check_back, LastCheck::Unsent),
                Err(_) => _ = self.reading.insert(id, (check_back, reader)),
            }
        }
    }

    pub(super) fn handle_page(&mut self, table: &mut Table, now: Now, id: u64, page: Result<Page, Error>) {
        let Some((check_back, reader)) = self.reading.get_mut(&id) else { return };
        if reader.handle_page(now, page).is_err() {
            let check_back = *check_back;
            self.reading.remove(&id);
            self.end(table, check_back, LastCheck::Unsent);
        }
    }

    pub(super) fn handle_end(&mut self, table: &mut Table, env: &Environment, check_back: CheckBack, was_sent: bool) {
        if was_sent {
            // One that has waited until just before the next round must still leave the producer time to answer.
            if let Some(open) = table.get_mut(check_back.transaction) {
                let answer_ms = millis(env.config.transaction_check_interval / 2);
                open.check_from = Alarm::new(env.now, env.now.unix_ms.saturating_add(answer_ms));
            }
            return self.end(table, check_back, LastCheck::Spent);
        }
        // The producer is gone or takes nothing. The next round may find another.
        for waiting in self.backlogs.take_waiting(check_back.producer) {
            set_last_check(table, waiting, LastCheck::Unsent);
        }
        self.end(table, check_back, LastCheck::Unsent);
    }

    fn begin_read(&mut self, table: &mut Table) -> Option<(u64, (CheckBack, HalfReader))> {
        while self.reading.len() < MAX_READING {
            let check_back = self.backlogs.pop_admitted()?;
            let id = check_back.transaction;
            match table.get(id).filter(|open| open.decision.is_none()) {
                Some(open) => {
                    return Some((id, (check_back, HalfReader::new(ReaderId::CheckBack(id), id, open.newest))));
                }
                None => self.end(table, check_back, LastCheck::Unsent),
            }
        }
        None
    }

    fn end(&mut self, table: &mut Table, check_back: CheckBack, last_check: LastCheck) {
        self.backlogs.release(check_back);
        set_last_check(table, check_back, last_check);
    }
}

fn set_last_check(table: &mut Table, check_back: CheckBack, last_check: LastCheck) {
    if let Some(open) = table.get_mut(check_back.transaction) {
        open.last_check = last_check;
    }
}

/// Any account may join any producer group, and a check-back carries the message. So only a member that could have
/// sent it is asked.
fn choose_producer(services: &mut Services<'_>, half: &Record<'_>) -> Option<ConnectionId> {
    let producers = services.members.producers(half.properties.get(property::PRODUCER_GROUP)?)?;
    let entitled = producers.iter().filter(|(_, member)| member.identity.check_record(Use::Publish, half).is_ok());
    services.env.random.choice(entitled.map(|(&connection, _)| connection).collect::<Vec<_>>())
}
