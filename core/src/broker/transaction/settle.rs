//! Carrying out a decision: first the delivery, if there is one, then the op that closes the transaction.

use alloc::string::{String, ToString};

use bytes::Bytes;

use super::{Decision, already_decided};
use crate::broker::{Broker, Event, Refusal};
use crate::message::name::{HALF_OP_TOPIC, UNDECIDED_TOPIC};
use crate::message::{Properties, Record, TransactionState, property};
use crate::remoting::Response;
use crate::storage::{Error, ErrorKind, KeyQuery, Request};

/// The tag by which Apache knows an op.
const OP_PROPERTIES: &str = "TAGS\u{1}d";

impl Broker {
    /// Carries out the decision of transaction `id`, of which `half` is any copy.
    pub(super) fn settle(&mut self, id: u64, half: Bytes) {
        let Some(open) = self.transactions.open.get_mut(&id) else { return };
        open.busy = true;
        let (decision, maybe_delivered) = (open.decision, open.maybe_delivered);
        let Ok((record, _)) = Record::parse_unchecked(&half) else { return self.close_transaction(id) };
        let log_offset = record.log_offset;
        let bound = match self.unpark_or_note(record) {
            Ok(bound) => bound,
            Err(damage) => return self.abandon(id, log_offset, damage.to_string()),
        };
        if maybe_delivered && let Some(key) = record.properties.get(property::UNIQUE_KEY) {
            return self.settle_unless_delivered(id, half.clone(), &bound, key);
        }
        let copy = match decision {
            Some(Decision::Commit) => {
                self.widen_if_restored(bound.topic, bound.queue_id);
                let sys_flag = bound.sys_flag.with_transaction(TransactionState::Commit);
                Record { sys_flag, half_log_offset: log_offset, ..bound }
            }
            Some(Decision::GiveUp) => {
                if self.ensure_topic(UNDECIDED_TOPIC, 1).is_err() {
                    let reason = "no check-back decided it, and there is no room for a topic to keep it in";
                    return self.abandon(id, log_offset, reason.into());
                }
                Record { topic: UNDECIDED_TOPIC, queue_id: 0, ..record }
            }
            Some(Decision::Rollback) | None => return self.close_transaction(id),
        };
        self.append(copy, move |broker, delivered| match delivered {
            Ok(_) => broker.close_transaction(id),
            Err(error) if error.kind() == ErrorKind::Illegal => broker.abandon(id, log_offset, error.to_string()),
            Err(error) => broker.settle_later(id, &error),
        });
    }

    /// Looks in the key index for a delivery that lacks its op. That commit was then the first decision.
    fn settle_unless_delivered(&mut self, id: u64, half: Bytes, bound: &Record<'_>, key: &str) {
        let delivery = (bound.born_ms, bound.born_host, TransactionState::Commit);
        let (topic, key) = (bound.topic.into(), key.into());
        let query = KeyQuery { topic, key, times: 0..=i64::MAX, max_count: 32, max_bytes: 4 << 20 };
        self.fetch(Request::FindKey(query), move |broker, found: Result<Bytes, Error>| {
            let Some(open) = broker.transactions.open.get_mut(&id) else { return };
            let is_it = |found: Record<'_>| (found.born_ms, found.born_host, found.sys_flag.transaction()) == delivery;
            match found.map(|found| Record::parse_all(&found).flatten().any(is_it)) {
                Ok(true) => {
                    if open.decision.replace(Decision::Commit) == Some(Decision::Rollback)
                        && let Some(to) = broker.transactions.deciders.remove(&id)
                    {
                        broker.refuse(to, already_decided());
                    }
                    broker.close_transaction(id);
                }
                Ok(false) => {
                    open.maybe_delivered = false;
                    broker.settle(id, half);
                }
                Err(error) => broker.settle_later(id, &error),
            }
        });
    }

    /// Closes a transaction whose message cannot go where the decision sends it.
    fn abandon(&mut self, id: u64, log_offset: u64, reason: String) {
        self.transactions.open.entry(id).and_modify(|open| open.decision = Some(Decision::GiveUp));
        if let Some(to) = self.transactions.deciders.remove(&id) {
            self.refuse(to, Refusal::error(format_args!("the half message cannot be delivered: {reason}")));
        }
        self.report(Event::Undeliverable { log_offset, reason });
        self.close_transaction(id);
    }

    fn close_transaction(&mut self, id: u64) {
        let Some(newest) = self.transactions.open.get(&id).map(|open| open.newest) else { return };
        // Apache's broker, should it take over the directory, looks for an op on the very copy.
        if newest != id {
            self.append(self.op(&newest.to_string()), |_, _| {});
        }
        self.append(self.op(&id.to_string()), move |broker, closed| {
            if let Err(error) = closed {
                return broker.settle_later(id, &error);
            }
            match broker.transactions.open.remove(&id).and_then(|open| open.decision) {
                Some(Decision::Commit) => broker.stats.commits += 1,
                Some(Decision::Rollback) => broker.stats.rollbacks += 1,
                Some(Decision::GiveUp) | None => broker.stats.undecided_transactions += 1,
            }
            if let Some(to) = broker.transactions.deciders.remove(&id) {
                broker.answer(to, Response::success());
            }
        });
    }

    /// The decision stands, and the next round of checks tries it again.
    pub(super) fn settle_later(&mut self, id: u64, error: &Error) {
        self.transactions.open.entry(id).and_modify(|open| (open.busy, open.maybe_delivered) = (false, true));
        if let Some(to) = self.transactions.deciders.remove(&id) {
            self.refuse(to, Refusal::error(error));
        }
    }

    fn op<'a>(&self, half_offset: &'a str) -> Record<'a> {
        Record {
            properties: Properties::new(OP_PROPERTIES),
            ..self.own_record(HALF_OP_TOPIC, 0, half_offset.as_bytes())
        }
    }
}
