//! Carrying out a decision: first the delivery, if there is one, then the op that closes the transaction.

use alloc::string::{String, ToString};

use bytes::Bytes;

use super::repeats::{already_decided, delivery_search, is_delivered};
use super::table::Table;
use crate::broker::common::{Event, Refusal};
use crate::broker::log::Origin;
use crate::broker::schedule::delivery::{self, Destination};
use crate::broker::schedule::reader::Head;
use crate::broker::schedule::services::Services;
use crate::broker::work::{Answer, Decision, Pending, Task};
use crate::message::name::{HALF_OP_TOPIC, UNDECIDED_TOPIC};
use crate::message::{Properties, Record, TransactionState};
use crate::storage::{Error, ErrorKind};

/// The tag by which Apache knows an op.
const OP_PROPERTIES: &str = "TAGS\u{1}d";

/// The steps between a transaction's decision and its end. Each takes the transaction's id.
pub(crate) struct Decisions<'a, 'b> {
    pub(super) table: &'a mut Table,
    pub(super) services: &'a mut Services<'b>,
}

impl Decisions<'_, '_> {
    /// Carries out the decision of a transaction, of which `half` is any copy.
    pub(super) fn carry_out(&mut self, id: u64, half: Head) {
        let origin = self.origin(id);
        let Some(open) = self.table.get_mut(id) else { return };
        open.is_busy = true;
        let record = half.record();
        let log_offset = record.log_offset;
        let real = match delivery::destination(self.services, record) {
            Destination::Queue(real) => real,
            Destination::Damaged(damage) => return self.abandon(id, log_offset, damage.to_string()),
            Destination::Deleted => {
                if open.decision.replace(Decision::TopicDeleted) == Some(Decision::Commit) {
                    self.refuse_decider(id, Refusal::error("the half message's topic has been deleted"));
                }
                return self.close(id);
            }
        };
        if open.may_be_delivered
            && let Some(search) = delivery_search(record)
        {
            let then = Task::DeliverySearch { transaction: id, half: half.into_bytes() };
            return self.services.log.read(search, Pending::Scheduled(then));
        }

        let then = Task::Delivery { transaction: id, log_offset };
        match open.decision {
            Some(Decision::Commit) => {
                let sys_flag = real.sys_flag.with_transaction(TransactionState::Commit);
                delivery::deliver(
                    self.services,
                    Record { sys_flag, half_log_offset: log_offset, ..real },
                    origin,
                    then,
                );
            }
            Some(Decision::GiveUp) => {
                if self.services.catalog.topics.ensure(self.services.env.now.unix_ms, UNDECIDED_TOPIC, 1).is_err() {
                    let reason = "no check-back decided it, and there is no room for a topic to keep it in";
                    return self.abandon(id, log_offset, reason.into());
                }
                delivery::append(self.services, Record { topic: UNDECIDED_TOPIC, queue_id: 0, ..record }, origin, then);
            }
            Some(Decision::Rollback | Decision::TopicDeleted) | None => self.close(id),
        }
    }

    /// Takes what the key index has for `half`. A delivery there lacks its op, and that commit was the first decision.
    pub(crate) fn handle_search(&mut self, id: u64, half: Bytes, found: Result<Bytes, Error>) {
        let found = match found {
            Ok(found) => found,
            Err(error) => return self.postpone(id, &error),
        };
        let (Some(open), Some(half)) = (self.table.get_mut(id), Head::new(half)) else { return };
        if is_delivered(half.record(), &found) {
            if open.decision.replace(Decision::Commit) == Some(Decision::Rollback) {
                self.refuse_decider(id, already_decided());
            }
            self.close(id);
        } else {
            open.may_be_delivered = false;
            self.carry_out(id, half);
        }
    }

    pub(crate) fn handle_delivery(&mut self, id: u64, log_offset: u64, result: Result<(), Error>) {
        match result {
            Ok(()) => self.close(id),
            Err(error) if error.kind() == ErrorKind::Illegal => self.abandon(id, log_offset, error.to_string()),
            Err(error) => self.postpone(id, &error),
        }
    }

    pub(crate) fn handle_op(&mut self, id: u64, result: Result<(), Error>) {
        if let Err(error) = result {
            return self.postpone(id, &error);
        }
        let stats = &mut self.services.env.stats;
        match self.table.remove(id).and_then(|open| open.decision) {
            Some(Decision::Commit) => stats.commits += 1,
            Some(Decision::Rollback) => stats.rollbacks += 1,
            Some(Decision::TopicDeleted) => stats.dropped_with_topic += 1,
            Some(Decision::GiveUp) | None => stats.undecided_transactions += 1,
        }
        if let Some(to) = self.table.take_decider(id) {
            self.services.outbox.answer(to, Answer::Done);
        }
    }

    /// The store has failed. Any decision stands, and the next round of checks tries it again.
    pub(super) fn postpone(&mut self, id: u64, error: &Error) {
        if let Some(open) = self.table.get_mut(id) {
            open.is_busy = false;
            open.may_be_delivered = true;
        }
        self.refuse_decider(id, Refusal::error(error));
    }

    /// Forgets a transaction whose half message is damaged, or has been taken by retention.
    pub(super) fn drop_unreadable(&mut self, id: u64) {
        if self.table.remove(id).is_some() {
            self.services.env.stats.undecided_transactions += 1;
        }
        self.refuse_decider(id, Refusal::error("the half message has expired or is damaged"));
    }

    /// Closes a transaction whose message cannot go where the decision sends it.
    fn abandon(&mut self, id: u64, log_offset: u64, reason: String) {
        if let Some(open) = self.table.get_mut(id) {
            open.decision = Some(Decision::GiveUp);
        }
        self.refuse_decider(id, Refusal::error(format_args!("the half message cannot be delivered: {reason}")));
        self.services.env.events.push(Event::Undeliverable { log_offset, reason });
        self.close(id);
    }

    fn close(&mut self, id: u64) {
        let Some(newest) = self.table.get(id).map(|open| open.newest) else { return };
        // Apache's broker, should it take over the directory, looks for an op on the very copy.
        if newest != id {
            self.append_op(id, newest, Task::OpOfCopy);
        }
        self.append_op(id, id, Task::Op { transaction: id });
    }

    fn append_op(&mut self, id: u64, half_offset: u64, then: Task) {
        let body = half_offset.to_string();
        let op = self.services.env.new_record(HALF_OP_TOPIC, 0, body.as_bytes());
        let origin = self.origin(id);
        delivery::append(self.services, Record { properties: Properties::new(OP_PROPERTIES), ..op }, origin, then);
    }

    fn origin(&self, id: u64) -> Origin {
        if self.table.has_decider(id) { Origin::Client } else { Origin::Schedule }
    }

    fn refuse_decider(&mut self, id: u64, refusal: Refusal) {
        if let Some(to) = self.table.take_decider(id) {
            self.services.outbox.refuse(to, refusal);
        }
    }
}
