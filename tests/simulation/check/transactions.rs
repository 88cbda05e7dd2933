//! A transaction is delivered at most once, as the first final decision that reaches its broker says.
//!
//! It is known by the queue offset of its first half message. A decision that a crash takes before any record shows it
//! was never made, and damage to one of its records may take a decision too.

use super::Checker;
use super::format::{Frame, Record};
use super::log::{Log, Stored};
use crate::report::Report;
use ogive_sim::network::NodeId;

pub(super) const OP_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const GIVEN_UP_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Decision {
    Commit,
    Rollback,
}

impl Checker {
    pub(super) fn decision_arrived(&mut self, broker: NodeId, request: &Frame) {
        let decision = match request.number("commitOrRollback") {
            8 => Decision::Commit,
            12 => Decision::Rollback,
            _ => return,
        };
        let log = self.log_mut(broker);
        // After a power loss, another message may be where the half message was.
        let is_meant = |half: &Record| {
            (half.topic(), half.queue_offset) == (HALF_TOPIC, request.number("tranStateTableOffset"))
                && half.entry.property("UNIQ_KEY") == Some(request.text("msgId"))
        };
        let Some(id) = log.at(request.number("commitLogOffset")).filter(|it| is_meant(it)).map(|it| identity(it))
        else {
            return;
        };
        if log.settings.is_replica_set {
            log.decisions_at_members.insert((id, decision));
        }
        if *log.decisions.entry(id).or_insert(decision) != decision {
            self.report.count("transactions: contradictions");
        }
    }
}

impl Log {
    pub(super) fn check_delivery(&self, delivery: &Record, report: &Report) {
        let half = delivery.half_log_offset.and_then(|offset| self.at(offset));
        let id = identity(half.unwrap_or_else(|| panic!("{delivery} is delivered without a half message")));
        assert!(self.deliveries(id).all(|it| it.is_damaged()), "first decision: {delivery} is delivered twice");
        if self.has_damaged(delivery.entry.number) || self.ops(id).any(|op| op.is_damaged()) {
            return;
        }
        assert!(!self.is_closed(id), "first decision: {delivery} is delivered after its transaction was closed");
        let decision = self.decisions.get(&id);
        assert!(self.may_hold(id, Decision::Commit), "first decision: {delivery} is delivered after {decision:?}");
        report.count("transactions: commits");
    }

    pub(super) fn check_op(&self, op: &Record, report: &Report) {
        let half = self.half(closed_by(op)).unwrap_or_else(|| panic!("{op} closes no transaction"));
        let id = identity(half);
        if self.may_hold(id, Decision::Rollback) {
            return report.count("transactions: rollbacks");
        }
        let is_given_up = self.copies(half.entry.number).any(|copy| copy.topic() == GIVEN_UP_TOPIC);
        // A retry can store one message as two halves. After a restart the broker cannot tell such twins apart, and takes
        // the delivery of one for that of both, which loses nothing.
        let is_delivered = self.copies(half.entry.number).any(|copy| copy.half_log_offset.is_some());
        let is_damaged = self.has_damaged(half.entry.number) || self.ops(id).any(|op| op.is_damaged());
        assert!(is_delivered || is_given_up || is_damaged, "first decision: {half} is dropped without a rollback");
    }

    pub(super) fn forget_unstored_decisions(&mut self) {
        let mut decisions = std::mem::take(&mut self.decisions);
        decisions.retain(|&id, _| self.is_closed(id) || self.deliveries(id).next().is_some());
        self.decisions = decisions;
    }

    pub(super) fn still_undecided(&self) -> Option<String> {
        let mut firsts = self.halves().filter(|half| identity(half) == half.queue_offset);
        let open = firsts.find(|half| !self.is_closed(half.queue_offset) && !self.has_damaged(half.entry.number));
        open.map(|half| format!("the end of the transaction {half}"))
    }

    fn may_hold(&self, id: u64, decision: Decision) -> bool {
        self.decisions.get(&id) == Some(&decision) || self.decisions_at_members.contains(&(id, decision))
    }

    fn halves(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().map(|stored| &**stored).filter(|record| record.topic() == HALF_TOPIC)
    }

    fn half(&self, queue_offset: u64) -> Option<&Record> {
        self.halves().find(|half| half.queue_offset == queue_offset)
    }

    fn is_closed(&self, id: u64) -> bool {
        self.ops(id).next().is_some()
    }

    /// An op may name any copy of the half message.
    fn ops(&self, id: u64) -> impl Iterator<Item = &Stored> {
        let copies: Vec<_> = self.halves().filter(|half| identity(half) == id).map(|half| half.queue_offset).collect();
        self.records.iter().filter(move |op| op.topic() == OP_TOPIC && copies.contains(&closed_by(op)))
    }

    fn deliveries(&self, id: u64) -> impl Iterator<Item = &Stored> {
        let half_of = |stored: &Stored| self.at(stored.half_log_offset?);
        self.records.iter().filter(move |it| it.retries == 0 && half_of(it).is_some_and(|half| identity(half) == id))
    }
}

fn identity(half: &Record) -> u64 {
    let first = half.entry.property("TRAN_PREPARED_QUEUE_OFFSET");
    first.map_or(half.queue_offset, |offset| offset.parse().expect("an offset"))
}

fn closed_by(op: &Record) -> u64 {
    String::from_utf8_lossy(&op.entry.body).parse().expect("an op holds an offset")
}
