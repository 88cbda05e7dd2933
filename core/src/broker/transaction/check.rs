//! Asking producers about the transactions that they have left open.

use alloc::string::ToString;
use alloc::vec::Vec;

use bytes::Bytes;

use super::{Decision, Open};
use crate::Now;
use crate::acl::Use;
use crate::broker::clock::Alarm;
use crate::broker::send::unpark;
use crate::broker::{Broker, Refusal, millis};
use crate::message::name::HALF_TOPIC;
use crate::message::{PropertiesBuf, Record, property};
use crate::storage::{self, Error, Page, QueueName, Read};
use crate::wire::RequestCode;
use crate::wire::commands::CheckTransactionRequest;

/// How many halves a round has in the store's hands at a time.
const MAX_RUNNING_CHECKS: usize = 32;

/// One pass over the open transactions.
#[derive(Default)]
pub(super) struct Round {
    /// The transactions that it has yet to look at.
    left: core::ops::Range<u64>,
    /// It copies every half before this queue offset, due or not. One that stayed would hold the cursor back, and
    /// Apache's broker, should it take over, checks each outdated copy beyond the cursor as a transaction of its own.
    copies_before: u64,
    running: usize,
    /// How many rounds in a row, up to this one, a jump of the clock has brought forward.
    early_count: u32,
}

impl Round {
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

impl Broker {
    pub(in crate::broker) fn check_transactions_if_due(&mut self) {
        self.resume_loading();
        let transactions = &mut self.transactions;
        let Some(alarm) = transactions.next_round.take_if(|alarm| alarm.has_rung(self.now)) else { return };
        let early_count = &mut transactions.round.early_count;
        *early_count = if alarm.is_early(self.now) { early_count.saturating_add(1) } else { 0 };
        let Some((&last, _)) = transactions.open.last_key_value() else { return };
        let next_ms = self.now.unix_ms.saturating_add(millis(self.config.transaction_check_interval));
        transactions.next_round = Some(Alarm::new(self.now, next_ms));
        if transactions.loading.is_none() && transactions.round.left.is_empty() {
            let moving = transactions.open.values().filter(|open| open.has_immunity || open.is_due(self.now));
            transactions.round.copies_before = moving.map(|open| open.newest + 1).max().unwrap_or(0);
            transactions.round.left = 0..last.saturating_add(1);
            self.continue_round();
        }
    }

    fn continue_round(&mut self) {
        while self.is_serving() && self.transactions.round.running < MAX_RUNNING_CHECKS {
            let round = &mut self.transactions.round;
            let mut left = self.transactions.open.range_mut(round.left.clone());
            let next =
                left.find(|(_, open)| !open.busy && (open.decision.is_some() || open.newest < round.copies_before));
            let Some((&id, open)) = next else {
                round.left = 0..0;
                return;
            };
            (round.left.start, round.running, open.busy) = (id + 1, round.running + 1, true);
            let newest = open.newest;
            self.read_for_check(id, newest);
        }
    }

    /// Reads the copy at `offset` and checks it. If that is damaged, the first copy stands in.
    fn read_for_check(&mut self, id: u64, offset: u64) {
        let read = Read::one(QueueName::new(HALF_TOPIC, 0), offset);
        self.fetch(storage::Request::Read(read), move |broker, page: Result<Page, Error>| {
            let half = match page {
                Ok(page) => page.records,
                Err(error) => return broker.finish_check(id, Err(error)),
            };
            match Record::parse_unchecked(&half) {
                Ok((record, _)) if broker.unpark_or_note(record).is_ok() => broker.check(id, &half, record),
                _ if offset != id => broker.read_for_check(id, id),
                _ => broker.drop_transaction(id),
            }
        });
    }

    /// Ends the check of a transaction whose half is damaged, or has been taken by retention.
    fn drop_transaction(&mut self, id: u64) {
        if self.transactions.open.remove(&id).is_some() {
            self.stats.undecided_transactions += 1;
        }
        if let Some(to) = self.transactions.deciders.remove(&id) {
            self.refuse(to, Refusal::error("the half message has expired or is damaged"));
        }
        self.next_check();
    }

    /// Appends a copy, which counts the check if one is due, unless the transaction is past asking.
    fn check(&mut self, id: u64, half: &Bytes, record: Record<'_>) {
        let Some(open) = self.transactions.open.get_mut(&id) else { return self.next_check() };
        let check_count =
            record.properties.get(property::CHECK_TIMES).and_then(|count| count.parse().ok()).unwrap_or(0);
        let is_due = open.is_due(self.now);
        if is_due
            && check_count >= self.config.max_transaction_checks
            && self.transactions.round.may_give_up(open, self.now)
        {
            open.decision.get_or_insert(Decision::GiveUp);
        }
        if open.decision.is_some() {
            return self.finish_check(id, Ok(half.clone()));
        }
        let mut properties = PropertiesBuf::from(record.properties);
        if is_due {
            properties.set(property::CHECK_TIMES, &(check_count + 1).to_string());
        }
        properties.set(property::FIRST_HALF_OFFSET, &id.to_string());
        self.append(Record { properties: properties.view(), ..record }, move |broker, copy| {
            broker.finish_check(id, copy.map(storage::Appended::into_bytes));
        });
    }

    fn finish_check(&mut self, id: u64, half: Result<Bytes, Error>) {
        if let Some(open) = self.transactions.open.get_mut(&id) {
            open.busy = false;
            match half {
                Ok(half) if open.decision.is_some() => self.settle(id, half),
                Ok(half) if open.is_due(self.now) => _ = self.ask_producer(&half),
                Ok(_) => {}
                Err(error) => self.settle_later(id, &error),
            }
        }
        self.next_check();
    }

    fn next_check(&mut self) {
        self.transactions.round.running -= 1;
        self.continue_round();
    }

    /// With no producer of the group connected, the check is used up all the same, so that every transaction ends.
    fn ask_producer(&mut self, half: &[u8]) -> Option<()> {
        let (half, _) = Record::parse_unchecked(half).ok()?;
        let producers = self.members.producers(half.properties.get(property::PRODUCER_GROUP)?)?;
        // Any account may join any producer group, and a check-back carries the message.
        let entitled = producers.iter().filter(|(_, member)| member.caller.check_record(Use::Publish, &half).is_ok());
        let producer = self.random.choice(entitled.map(|(&connection, _)| connection).collect::<Vec<_>>())?;

        let mut body = Vec::new();
        unpark(half)?.encode(&mut body);
        let unique_key = half.properties.get(property::UNIQUE_KEY);
        let header = CheckTransactionRequest {
            queue_offset: half.queue_offset,
            log_offset: half.log_offset,
            unique_key,
            transaction_id: unique_key,
            offset_id: Some(&half.offset_id().to_string()),
            broker_name: Some(&self.config.name),
            topic: None,
        };
        let request = crate::remoting::Request::new(RequestCode::CHECK_TRANSACTION_STATE, &header).with_body(body);
        self.tell(producer, request);
        self.stats.check_backs += 1;
        Some(())
    }
}
