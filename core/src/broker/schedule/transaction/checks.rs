//! The rounds in which the open transactions are checked.
//!
//! A check reads the half message and appends a new copy of it, which counts the check if one is due. The producer is
//! asked once that copy is stored.

use alloc::collections::BTreeMap;
use alloc::string::ToString;
use core::mem;
use core::ops::Range;

use super::decisions::Decisions;
use super::half::HalfReader;
use super::table::{LastCheck, Open, Table};
use crate::broker::common::Environment;
use crate::broker::common::clock::{Alarm, millis};
use crate::broker::log::Origin;
use crate::broker::schedule::delivery::{self, Destination};
use crate::broker::schedule::reader::Head;
use crate::broker::schedule::services::Services;
use crate::broker::work::{Decision, ReaderId, Task};
use crate::message::name::HALF_OP_TOPIC;
use crate::message::{PropertiesBuf, Record, property};
use crate::storage::{Error, Page};
use crate::{Instant, Now};

/// How many halves a round has in the store's hands at a time.
const MAX_RUNNING_CHECKS: usize = 32;

#[derive(Default)]
pub(super) struct Checks {
    next_round: Option<Alarm>,
    /// The transactions that the present round has yet to look at.
    left: Range<u64>,
    /// The round copies every half before this queue offset, due or not. One that stayed would hold the cursor back,
    /// and Apache's broker, should it take over, checks each outdated copy beyond the cursor as a transaction of its own.
    copies_before: u64,
    /// How many rounds in a row, up to this one, a jump of the clock has brought forward.
    early_count: u32,
    /// By transaction.
    reading: BTreeMap<u64, HalfReader>,
    copying_count: usize,
}

impl Checks {
    pub(super) fn next_round(&self) -> Option<Instant> {
        self.next_round.map(|alarm| alarm.expected)
    }

    /// Makes sure that a round will come. None does while no transaction is open.
    pub(super) fn plan_next_round(&mut self, env: &Environment) {
        let due_ms = env.now.unix_ms.saturating_add(millis(env.config.transaction_check_interval));
        self.next_round.get_or_insert_with(|| Alarm::new(env.now, due_ms));
    }

    /// Counts the wait for the next round from now, if one is planned.
    pub(super) fn plan_anew(&mut self, env: &Environment) {
        if self.next_round.take().is_some() {
            self.plan_next_round(env);
        }
    }

    /// A round that is due is left out if the last is still under way, or unless the table `is_whole`.
    pub(super) fn begin_round_if_due(&mut self, env: &Environment, table: &Table, is_whole: bool) {
        let Some(alarm) = self.next_round.take_if(|alarm| alarm.has_rung(env.now)) else { return };
        self.early_count = if alarm.is_early(env.now) { self.early_count.saturating_add(1) } else { 0 };
        if let Some((last, _)) = table.iter().next_back().filter(|_| is_whole && self.left.is_empty()) {
            let moving = table.iter().filter(|(_, open)| open.has_immunity || open.is_due(env.now));
            self.copies_before = moving.map(|(_, open)| open.newest + 1).max().unwrap_or(0);
            self.left = 0..last.saturating_add(1);
        }
    }

    /// Goes on with the checks whose half messages have been read, and begins as many new ones as there is room for.
    pub(super) fn run(&mut self, table: &mut Table, services: &mut Services<'_>) {
        if table.len() > 0 {
            self.plan_next_round(services.env);
        }
        let mut begun = mem::take(&mut self.reading);
        while let Some((id, mut reader)) = begun.pop_first().or_else(|| self.begin_check(table, services.env)) {
            match reader.poll(services) {
                Ok(Some(half)) => self.check(table, services, id, half),
                Ok(None) => Decisions { table, services }.drop_unreadable(id),
                Err(_) => _ = self.reading.insert(id, reader),
            }
        }
    }

    /// After an error the check is over, and the next round tries again.
    pub(super) fn handle_page(&mut self, now: Now, id: u64, page: Result<Page, Error>) -> Result<(), Error> {
        let Some(reader) = self.reading.get_mut(&id) else { return Ok(()) };
        reader.handle_page(now, page).inspect_err(|_| _ = self.reading.remove(&id))
    }

    /// Notes that the append of a copy has ended, well or not.
    pub(super) fn handle_copied(&mut self) {
        self.copying_count -= 1;
    }

    fn begin_check(&mut self, table: &mut Table, env: &Environment) -> Option<(u64, HalfReader)> {
        if self.left.is_empty() || env.is_closing || self.reading.len() + self.copying_count >= MAX_RUNNING_CHECKS {
            return None;
        }
        let is_wanted = |open: &Open| !open.is_busy && (open.decision.is_some() || open.newest < self.copies_before);
        let Some((id, open)) = table.range_mut(self.left.clone()).find(|(_, open)| is_wanted(open)) else {
            self.left = 0..0;
            return None;
        };
        self.left.start = id + 1;
        open.is_busy = true;
        Some((id, HalfReader::new(ReaderId::Check(id), id, open.newest)))
    }

    /// Appends a copy of `half`, unless the transaction has a decision or must now be given one.
    fn check(&mut self, table: &mut Table, services: &mut Services<'_>, id: u64, half: Head) {
        let Some(open) = table.get_mut(id) else { return };
        let (now, record) = (services.env.now, half.record());
        let count = record.properties.get(property::CHECK_TIMES).and_then(|count| count.parse().ok()).unwrap_or(0);
        let is_new_check = open.is_due(now) && open.last_check == LastCheck::Spent;
        if let Destination::Deleted = delivery::destination(services, record) {
            open.decision.get_or_insert(Decision::TopicDeleted);
        } else if is_new_check && count >= services.env.config.max_transaction_checks && self.may_give_up(open, now) {
            open.decision.get_or_insert(Decision::GiveUp);
        }
        if open.decision.is_some() {
            return Decisions { table, services }.carry_out(id, half);
        }

        let mut properties = PropertiesBuf::from(record.properties);
        if is_new_check {
            properties.set(property::CHECK_TIMES, &(count + 1).to_string());
        }
        properties.set(property::FIRST_HALF_OFFSET, &id.to_string());
        let then = Task::HalfCopy { transaction: id, op_floor: services.log.queues().bounds(HALF_OP_TOPIC, 0).max };
        delivery::append(services, Record { properties: properties.view(), ..record }, Origin::Schedule, then);
        self.copying_count += 1;
    }

    /// A jump of the clock must not cut short a transaction's immunity, or a producer's time to answer its last check.
    fn may_give_up(&self, open: &Open, now: Now) -> bool {
        match self.early_count {
            0 => !open.check_from.is_early(now),
            1 => false,
            // A clock that jumps for every round is a test's, which does want to get to the end.
            _ => true,
        }
    }
}
