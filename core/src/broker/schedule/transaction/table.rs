//! The transactions that are open.

use alloc::collections::BTreeMap;
use core::ops::Range;
use core::time::Duration;

use crate::Now;
use crate::broker::common::clock::{Alarm, millis};
use crate::broker::common::{Environment, ReplyTo};
use crate::broker::work::Decision;
use crate::message::{Record, property};

/// A half that is left alone for longer could expire from the log before its first check.
const MAX_IMMUNITY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Table {
    /// By [`transaction_id`].
    open: BTreeMap<u64, Open>,
    /// The producers that wait to hear that their decision is stored.
    deciders: BTreeMap<u64, ReplyTo>,
}

pub(super) struct Open {
    /// The queue offset of the newest copy.
    pub(super) newest: u64,
    /// No op for this transaction lies before this position.
    pub(super) op_floor: u64,
    /// Where the op queue ended when its first copy was stored.
    pub(super) first_op_floor: u64,
    pub(super) check_from: Alarm,
    /// Whether the producer has set that time, which may then be hours away.
    pub(super) has_immunity: bool,
    pub(super) last_check: LastCheck,
    pub(super) decision: Option<Decision>,
    /// Whether the store is working on a check or on the decision.
    pub(super) is_busy: bool,
    /// Whether a crash or a failed write may have come between its delivery and its op.
    pub(super) may_be_delivered: bool,
}

/// What has become of the last check that a transaction's newest copy counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastCheck {
    /// The next check counts: the last was sent or found no producer, or there has been none yet.
    Spent,
    /// Its check-back waits for the producer's connection.
    Sending,
    /// Its check-back never left, so the next is not counted again.
    Unsent,
}

impl Open {
    pub(super) fn is_due(&self, now: Now) -> bool {
        self.check_from.has_rung(now)
    }
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn get(&self, id: u64) -> Option<&Open> {
        self.open.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut Open> {
        self.open.get_mut(&id)
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (u64, &Open)> {
        self.open.iter().map(|(&id, open)| (id, open))
    }

    pub(super) fn range_mut(&mut self, ids: Range<u64>) -> impl Iterator<Item = (u64, &mut Open)> {
        self.open.range_mut(ids).map(|(&id, open)| (id, open))
    }

    /// Opens the transaction of `half`, or notes that this is its newest copy.
    pub(super) fn track(
        &mut self,
        env: &Environment,
        half: &Record<'_>,
        op_floor: u64,
        first_op_floor: u64,
    ) -> &mut Open {
        let id = transaction_id(half);
        let open = self.open.entry(id).or_insert_with(|| {
            let immunity = half.properties.get(property::CHECK_IMMUNITY_SECONDS).and_then(|text| text.parse().ok());
            let immunity = immunity.map(|seconds| Duration::from_secs(seconds).min(MAX_IMMUNITY));
            // The producer's clock may be wrong, so it counts only for a copy, whose own time says nothing.
            let begun_ms = if id == half.queue_offset { half.store_ms } else { half.born_ms.min(half.store_ms) };
            // It cannot have begun in the future, whatever the clock said then.
            let begun_ms = begun_ms.min(env.now.unix_ms);
            let check_from_ms = begun_ms.saturating_add(millis(immunity.unwrap_or(env.config.transaction_timeout)));
            Open {
                newest: id,
                op_floor,
                first_op_floor,
                check_from: Alarm::new(env.now, check_from_ms),
                has_immunity: immunity.is_some(),
                last_check: LastCheck::Spent,
                decision: None,
                is_busy: false,
                may_be_delivered: false,
            }
        });
        open.newest = half.queue_offset;
        open.op_floor = op_floor;
        open
    }

    /// Takes a producer's decision, unless the transaction has one or is closed.
    pub(super) fn decide(&mut self, id: u64, decision: Decision, decider: ReplyTo) -> Option<&Open> {
        let open = self.open.get_mut(&id).filter(|open| open.decision.is_none())?;
        open.decision = Some(decision);
        self.deciders.insert(id, decider);
        Some(open)
    }

    pub(super) fn has_decider(&self, id: u64) -> bool {
        self.deciders.contains_key(&id)
    }

    /// The producer that waits for an answer about its decision, which must now be given one.
    pub(super) fn take_decider(&mut self, id: u64) -> Option<ReplyTo> {
        self.deciders.remove(&id)
    }

    pub(super) fn into_deciders(self) -> impl Iterator<Item = ReplyTo> {
        self.deciders.into_values()
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Open> {
        self.open.remove(&id)
    }
}

/// The queue offset of the first copy of `half`.
pub(super) fn transaction_id(half: &Record<'_>) -> u64 {
    half.properties.get(property::FIRST_HALF_OFFSET).and_then(|first| first.parse().ok()).unwrap_or(half.queue_offset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::config::BrokerConfig;
    use crate::message::Properties;

    fn half<'a>(env: &Environment, queue_offset: u64, properties: &'a str) -> Record<'a> {
        Record { queue_offset, properties: Properties::new(properties), ..env.new_record("T", 0, &[]) }
    }

    #[test]
    fn copies_belong_to_the_first_half_and_only_one_decision_is_taken() {
        let env = Environment::new(BrokerConfig::default(), Now::new(Duration::ZERO, Duration::ZERO), 0);
        let mut table = Table::default();
        table.track(&env, &half(&env, 3, ""), 1, 1);
        let open = table.track(&env, &half(&env, 8, "TRAN_PREPARED_QUEUE_OFFSET\x013"), 5, 5);
        assert_eq!((open.newest, open.op_floor, open.first_op_floor), (8, 5, 1));
        let taken =
            [(8, 1), (3, 2), (3, 3)].map(|(id, by)| table.decide(id, Decision::Commit, ReplyTo::on(by)).is_some());
        assert_eq!((taken, table.take_decider(3)), ([false, true, false], Some(ReplyTo::on(2))));
    }

    #[test]
    fn a_transaction_is_due_after_its_immunity_or_else_the_brokers_timeout() {
        let env = Environment::new(BrokerConfig::default(), Now::new(Duration::ZERO, Duration::ZERO), 0);
        for (properties, seconds) in [("", 6), ("CHECK_IMMUNITY_TIME_IN_SECONDS\x0190", 90)] {
            let mut table = Table::default();
            let open = table.track(&env, &half(&env, 0, properties), 0, 0);
            assert_eq!([seconds - 1, seconds].map(|it| open.is_due(env.now + Duration::from_secs(it))), [false, true]);
        }
    }
}
