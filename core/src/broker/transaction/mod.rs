//! Transactions: a half message is delivered, or dropped, by the first final decision about it.
//!
//! The store holds what Apache's would: halves in one queue, and in another an *op* for each half that is decided.
//! A round of checks appends new copies of open halves, so that the two saved cursors can move on. Every copy names
//! the queue offset of the first, which is the transaction's identity. In memory is a table of the open ones, rebuilt at
//! start from the cursors on; a decision about any other comes too late. Where a copy is damaged, the first stands in.

mod check;
mod load;
mod settle;

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::time::Duration;

use bytes::Bytes;

use super::clock::Alarm;
use super::{Broker, Refusal, millis};
use crate::acl::{Caller, Use};
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC};
use crate::message::{PropertiesBuf, Record, TransactionState, UniqueKey, property};
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::storage::Request;
use crate::wire::commands::EndTransactionRequest;
use crate::{Instant, Now};

const MAX_OPEN: usize = 1_000_000;
/// A half that is left alone for longer could expire from the log before its first check.
const MAX_IMMUNITY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Transactions {
    /// By the queue offset of the first copy.
    open: BTreeMap<u64, Open>,
    /// The producers that wait to hear that their decision is stored.
    deciders: BTreeMap<u64, Responder>,
    loading: Option<load::Loading>,
    next_round: Option<Alarm>,
    round: check::Round,
}

struct Open {
    /// The queue offset of the newest copy.
    newest: u64,
    /// No op for this transaction lies before this position.
    op_floor: u64,
    /// Nor does an op for any half that was stored after its first copy lie before this one.
    first_op_floor: u64,
    check_from: Alarm,
    /// Whether the producer has set that time, which may then be hours away.
    has_immunity: bool,
    decision: Option<Decision>,
    /// Whether the store is working on a check or on the decision.
    busy: bool,
    /// Whether a crash or a failed write may have come between its delivery and its op.
    maybe_delivered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Decision {
    Commit,
    Rollback,
    /// The checks are used up.
    GiveUp,
}

/// A producer's decision, before it is matched with its half.
struct End {
    to: Responder,
    caller: Caller,
    producer_group: String,
    message_id: Option<UniqueKey>,
    queue_offset: u64,
    log_offset: u64,
    decision: Decision,
}

impl Open {
    fn is_due(&self, now: Now) -> bool {
        self.check_from.has_rung(now)
    }
}

impl Transactions {
    pub(super) fn open_count(&self) -> usize {
        self.open.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_round.map(|alarm| alarm.expected)
    }
}

impl Broker {
    /// Checks a send that is to be a half, and takes from its properties what only the broker may say.
    pub(super) fn accept_half(&self, is_delayed: bool, properties: &mut PropertiesBuf) -> Result<(), Refusal> {
        if self.config.reject_transactions {
            return Err(Refusal::forbidden("the broker takes no transactional messages (rejectTransactionMessage)"));
        }
        if is_delayed {
            return Err(Refusal::illegal("a transactional message cannot be delayed"));
        }
        if properties.view().get(property::PRODUCER_GROUP).is_none() {
            return Err(Refusal::illegal("a transactional message needs the property PGROUP, or nobody can end it"));
        }
        if self.transactions.open.len() >= MAX_OPEN {
            return Err(Refusal::busy(format_args!("{MAX_OPEN} transactions are open")));
        }
        properties.remove(property::FIRST_HALF_OFFSET);
        properties.remove(property::CHECK_TIMES);
        Ok(())
    }

    /// A half, or a new copy of one, has been appended.
    pub(super) fn half_stored(&mut self, half: &[u8]) {
        if let Ok((half, _)) = Record::parse_unchecked(half) {
            let op_end = self.queues.bounds(HALF_OP_TOPIC, 0).max;
            self.track(&half, op_end, op_end);
        }
    }

    pub(super) fn end_transaction(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let EndTransactionRequest { producer_group, queue_offset, log_offset, decision, unique_key, .. } =
            request.frame.fields.parse()?;
        let to = request.responder();
        let decision = match decision {
            TransactionState::Commit => Decision::Commit,
            TransactionState::Rollback => Decision::Rollback,
            TransactionState::None | TransactionState::Prepared => {
                self.answer(to, Response::success());
                return Ok(());
            }
        };
        super::members::check_length("producer group", producer_group)?;
        let end = End {
            to,
            caller: self.caller(request)?,
            producer_group: producer_group.into(),
            message_id: unique_key.and_then(|id| id.parse().ok()),
            queue_offset,
            log_offset,
            decision,
        };
        match &mut self.transactions.loading {
            Some(loading) => loading.hold(end),
            None => self.find_half(end),
        }
    }

    /// Reads come back in order, so of two decisions the one that arrived first is taken.
    fn find_half(&mut self, end: End) -> Result<(), Refusal> {
        self.fetch_for(end.to, Request::Record(end.log_offset), move |broker, half: Option<Bytes>| {
            let bytes = half.ok_or_else(|| super::lookup::no_message_at(end.log_offset))?;
            let (half, _) = Record::parse_unchecked(&bytes)?;
            if (half.topic, half.queue_offset) != (HALF_TOPIC, end.queue_offset) {
                return Err(Refusal::error("commitLogOffset and tranStateTableOffset do not name one half message"));
            }
            // The transaction stays open, since a check-back may find another copy that is sound.
            broker
                .unpark_or_note(half)
                .map_err(|damage| Refusal::error(format_args!("the half message is damaged: {damage}")))?;
            end.caller.check_record(Use::Publish, &half)?;
            if half.properties.get(property::PRODUCER_GROUP) != Some(&end.producer_group) {
                return Err(Refusal::error("the half message belongs to another producer group"));
            }
            super::lookup::check_is_meant(&half, end.message_id)?;
            let id = identity(&half);
            let open = broker.transactions.open.get_mut(&id).filter(|open| open.decision.is_none());
            let open = open.ok_or_else(already_decided)?;
            open.decision = Some(end.decision);
            let busy = open.busy;
            broker.transactions.deciders.insert(id, end.to);
            // Otherwise a check is under way, and finds the decision when it is done.
            if !busy {
                broker.settle(id, bytes);
            }
            Ok(())
        })
    }

    /// Opens a transaction, or notes its newest copy.
    fn track(&mut self, half: &Record<'_>, op_floor: u64, first_op_floor: u64) -> &mut Open {
        let Transactions { open, next_round, .. } = &mut self.transactions;
        let interval_ms = millis(self.config.transaction_check_interval);
        next_round.get_or_insert_with(|| Alarm::new(self.now, self.now.unix_ms.saturating_add(interval_ms)));

        let id = identity(half);
        let open = open.entry(id).or_insert_with(|| {
            let immunity = half.properties.get(property::CHECK_IMMUNITY_SECONDS).and_then(|text| text.parse().ok());
            let immunity = immunity.map(|seconds| Duration::from_secs(seconds).min(MAX_IMMUNITY));
            // The producer's clock may be wrong, so it counts only for a copy, whose own time says nothing.
            let begun_ms = if id == half.queue_offset { half.store_ms } else { half.born_ms.min(half.store_ms) };
            // It cannot have begun in the future, whatever the clock said then.
            let begun_ms = begun_ms.min(self.now.unix_ms);
            let check_from_ms = begun_ms.saturating_add(millis(immunity.unwrap_or(self.config.transaction_timeout)));
            let has_immunity = immunity.is_some();
            Open {
                newest: id,
                op_floor,
                first_op_floor,
                check_from: Alarm::new(self.now, check_from_ms),
                has_immunity,
                decision: None,
                busy: false,
                maybe_delivered: false,
            }
        });
        (open.newest, open.op_floor) = (half.queue_offset, op_floor);
        open
    }
}

fn already_decided() -> Refusal {
    Refusal::error("the transaction is decided; its first decision holds")
}

fn identity(half: &Record<'_>) -> u64 {
    half.properties.get(property::FIRST_HALF_OFFSET).and_then(|first| first.parse().ok()).unwrap_or(half.queue_offset)
}
