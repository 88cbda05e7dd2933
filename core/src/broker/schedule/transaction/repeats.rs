//! Decisions about a transaction that has one already.
//!
//! An op does not say how its transaction ended. But a commit has left a message in the key index, and nothing else has.

use bytes::Bytes;

use crate::broker::common::{Refusal, ReplyTo};
use crate::broker::schedule::delivery::to_real_queue;
use crate::broker::schedule::reader::Head;
use crate::broker::schedule::services::Services;
use crate::broker::work::{Answer, Decision, Pending, ProducerDecision, Step};
use crate::message::{Record, TransactionState, property};
use crate::storage::{KeyQuery, Request};

pub(super) fn already_decided() -> Refusal {
    Refusal::error("the transaction is decided; its first decision holds")
}

/// Answers `end`, which is not the first decision. That one is `taken`, if its transaction is still open.
pub(super) fn answer_later_decision(
    services: &mut Services<'_>,
    to: ReplyTo,
    end: &ProducerDecision,
    taken: Option<Decision>,
    half: Head,
) -> Result<(), Refusal> {
    if end.may_repeat && taken == Some(end.decision) {
        services.outbox.answer(to, Answer::Done);
        return Ok(());
    }
    let may_search = end.may_repeat && taken.is_none() && services.env.config.store.index;
    let search = delivery_search(half.record()).filter(|_| may_search).ok_or_else(already_decided)?;
    let step = Step::EarlierDeliveries { half: half.into_bytes(), decision: end.decision };
    services.log.read_in_order(search, Pending::Operation(to, step))
}

/// Fails unless `decision` is how the transaction of `half` has ended, by what [`delivery_search`] has `found`.
pub(crate) fn check_repeated_decision(half: &Bytes, decision: Decision, found: &[u8]) -> Result<(), Refusal> {
    let (half, _) = Record::parse_unchecked(half)?;
    if is_delivered(half, found) == (decision == Decision::Commit) { Ok(()) } else { Err(already_decided()) }
}

/// The request that finds the deliveries of a half message, if it has a key to find them by.
pub(super) fn delivery_search(half: Record<'_>) -> Option<Request> {
    let (topic, key) = (to_real_queue(half)?.topic.into(), half.properties.get(property::UNIQUE_KEY)?.into());
    Some(Request::FindKey(KeyQuery { topic, key, times: 0..=i64::MAX, max_count: 32, max_bytes: 4 << 20 }))
}

/// Whether the commit of `half` is among the records that [`delivery_search`] has `found`.
pub(super) fn is_delivered(half: Record<'_>, found: &[u8]) -> bool {
    Record::parse_all(found).flatten().any(|record| {
        (record.born_ms, record.born_host) == (half.born_ms, half.born_host)
            && record.sys_flag.transaction() == TransactionState::Commit
    })
}
