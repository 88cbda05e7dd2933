//! The records of the journal. Each body is JSON.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::broker::in_flight::{GroupQueue, Message, QueueInFlight, State, Token};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JournalRecord<Items> {
    /// It rises by one with each record, so a reader sees where one is missing. Each start begins at 0.
    pub(super) serial: u64,
    pub(super) items: Items,
    /// Whether its items are right only together with those of the next record.
    pub(super) continues: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    /// Between these two, every message in flight is listed.
    SnapshotBegins,
    SnapshotEnds,
    /// Nothing outside `first..next` is in flight in this queue. The items that follow are about it.
    Queue {
        name: GroupQueue,
        first: u64,
        next: u64,
    },
    /// Nothing from the first offset up to the second is in flight, but for what the following items list.
    Clear(u64, u64),
    Run(Run),
    /// Only the group's committed offset counts for this queue.
    Forget(GroupQueue),
}

/// Messages in a row that are in the same state, as those of one POP are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    #[serde(rename = "o")]
    pub(super) offset: u64,
    #[serde(rename = "n")]
    pub(super) count: u16,
    #[serde(rename = "t")]
    token: Token,
    #[serde(rename = "d")]
    delivery_count: u16,
    /// What is left of the invisible time. A length means the same on another machine, which a time of day would not.
    #[serde(rename = "ms")]
    invisible_ms: u32,
}

impl Item {
    pub(super) fn queue(name: &GroupQueue, queue: &QueueInFlight) -> Self {
        Self::Queue { name: name.clone(), first: queue.first(), next: queue.next() }
    }
}

impl Run {
    /// Each of its messages, when it is read `age` after it was written.
    pub(super) fn message(self, now: Instant, age: Duration) -> Message {
        let until = now + Duration::from_millis(self.invisible_ms.into()).saturating_sub(age);
        Message { until, token: self.token, delivery_count: self.delivery_count, state: State::Delivered }
    }
}

/// Lists `messages`, which are in rising order, as runs.
pub(super) fn push_runs(items: &mut Vec<Item>, now: Instant, messages: impl Iterator<Item = (u64, Message)>) {
    for (offset, Message { until, token, delivery_count, state }) in messages {
        let invisible_ms = match state {
            State::Claimed | State::Delivered => until.duration_since(now).as_micros().div_ceil(1000),
            State::Visible | State::Dead => 0,
        };
        let run =
            Run { offset, count: 1, token, delivery_count, invisible_ms: invisible_ms.try_into().unwrap_or(u32::MAX) };
        match items.last_mut() {
            Some(Item::Run(last))
                if last.count < u16::MAX
                    && run == Run { offset: last.offset + u64::from(last.count), count: 1, ..*last } =>
            {
                last.count += 1;
            }
            _ => items.push(Item::Run(run)),
        }
    }
}
