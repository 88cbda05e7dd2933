//! The results of operations.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use crate::broker::common::Refusal;
use crate::message::name::{RETRY_PREFIX, TIMER_TOPIC};
use crate::message::{RecallHandle, Record, property};
use crate::storage::{Appended, Bounds};
use crate::wire::commands::{Assignments, ConsumeStats, KeyValues, ResetOffsets, TopicStats};
use crate::wire::{ResponseCode, json};

/// The result of an operation that has succeeded.
#[derive(Debug)]
pub(crate) enum Answer {
    Done,
    Stored(Stored),
    /// A timer is cancelled. `code` says how safely, as it does for a send.
    Recalled {
        unique_key: String,
        code: ResponseCode,
    },
    Pulled(Pulled),
    Popped(Box<Popped>),
    /// `is_full` says that the request could not be held.
    Notification {
        has_messages: bool,
        is_full: bool,
    },
    /// The fields of a message's new handle.
    InvisibleTimeChanged {
        pop_ms: i64,
        invisible_time: Duration,
        is_orderly: bool,
    },
    /// `wants_subscriptions` is for a heartbeat that had left them out.
    Heartbeat {
        wants_subscriptions: bool,
    },
    Assignments(Assignments),
    Offset(u64),
    StoreTime(Option<i64>),
    /// The records that have a key, newest first.
    Found {
        records: Bytes,
        newest_log_offset: u64,
    },
    /// A record, a document, or other content that is ready to be sent.
    Body(Bytes),
    TopicStats(TopicStats),
    ConsumeStats(Box<ConsumeStats>),
    RuntimeInfo(KeyValues),
    Reset(ResetOffsets),
}

/// A message, or a batch of them, is in the log.
#[derive(Clone, Debug)]
pub struct Stored {
    pub(crate) appended: Appended,
    pub(crate) queue_id: u32,
    pub(crate) code: ResponseCode,
}

/// What a pull has found, which may be nothing.
#[derive(Clone, Debug)]
pub struct Pulled {
    pub(crate) status: PullStatus,
    pub(crate) records: Bytes,
    pub(crate) next_offset: u64,
    pub(crate) bounds: Bounds,
    /// The id of the slave to pull from next, in place of the master.
    pub(crate) suggested_slave: Option<i64>,
}

/// Why a pull has ended as it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PullStatus {
    Found,
    /// There were messages, and the filter took none.
    NoMatch,
    /// The offset is the queue's end.
    AtEnd,
    /// The offset is 0, in a queue that was never written.
    EmptyQueue,
    /// Any other offset in such a queue.
    BeyondEmptyQueue,
    BeyondEnd,
    BeforeStart,
    /// An operator has moved the group.
    Reset,
}

/// What a POP has found, which may be nothing.
#[derive(Debug)]
pub(crate) struct Popped {
    /// By queue, then by offset.
    pub(crate) messages: Vec<PoppedMessage>,
    pub(crate) pop_ms: i64,
    pub(crate) invisible_time: Duration,
    pub(crate) is_orderly: bool,
    /// How many more messages are visible.
    pub(crate) rest_count: u64,
    /// The limit that has kept it from waiting, or from taking messages.
    pub(crate) limit: Option<Refusal>,
}

#[derive(Debug)]
pub(crate) struct PoppedMessage {
    pub(crate) queue_id: u32,
    pub(crate) offset: u64,
    /// How often it was delivered before. The record's reconsume times include that.
    pub(crate) retry_count: u16,
    pub(crate) record: Bytes,
}

impl Answer {
    pub(crate) fn json(body: &impl Serialize) -> Self {
        Self::Body(json::to_vec(body).into())
    }
}

impl Stored {
    /// [`ResponseCode::SUCCESS`], or the code that says which wait has failed: that for the disk, or that for a slave.
    pub fn code(&self) -> ResponseCode {
        self.code
    }

    /// The queue that the message goes to. A delayed or half message waits in a system topic first.
    pub fn queue_id(&self) -> u32 {
        self.queue_id
    }

    /// The records as they lie in the log, with their offsets.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let records = self.appended.records();
        records.filter_map(|record| Record::parse_unchecked(record.as_bytes()).ok().map(|(record, _)| record))
    }

    /// What the message can be recalled by on the broker named `broker`, if it is a timer.
    pub(crate) fn recall_handle(&self, broker: &str) -> Option<RecallHandle> {
        let properties = self.records().next().filter(|record| record.topic == TIMER_TOPIC)?.properties;
        Some(RecallHandle {
            topic: properties.get(property::REAL_TOPIC).filter(|topic| !topic.starts_with(RETRY_PREFIX))?.into(),
            broker: broker.into(),
            due_ms: properties.get(property::TIMER_OUT_MS)?.parse().ok()?,
            unique_key: properties.get(property::UNIQUE_KEY)?.into(),
        })
    }
}

impl Pulled {
    pub(crate) fn nothing(status: PullStatus, next_offset: u64, bounds: Bounds) -> Self {
        Self { status, records: Bytes::new(), next_offset, bounds, suggested_slave: None }
    }

    /// The messages, in the queue's order. A tag filter compares hashes, so one with another tag can be among them.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Record::parse_all(&self.records).flatten()
    }

    /// The offset to pull next. It is inside the queue also if the offset that was asked for was not.
    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    /// The offsets that the queue held.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }
}
