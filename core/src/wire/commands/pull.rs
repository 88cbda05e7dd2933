//! Pulling messages, and handing back one that could not be consumed.

use core::ops::BitOr;

use crate::wire::value::bit_fields;
use crate::wire::{FieldKey, FieldValue, FieldWriter, header};

header! {
    /// A pull (11), or a 5.x lite pull (361).
    pub struct PullRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        /// The first position wanted. A negative one is before the queue's start.
        queue_offset: i64 = "queueOffset",
        max_count: i32 = "maxMsgNums",
        /// Only 5.x sends or reads it.
        max_bytes: Option<i32> = "maxMsgBytes",
        flags: PullFlags = "sysFlag",
        /// Counts only with [`PullFlags::COMMIT`].
        commit_offset: i64 = "commitOffset",
        /// Counts only with [`PullFlags::WAIT`].
        wait_ms: i64 = "suspendTimeoutMillis",
        /// Counts only with [`PullFlags::EXPRESSION`].
        expression: Option<&'a str> = "subscription",
        expression_type: Option<&'a str> = "expressionType",
        /// The broker refuses the pull until a heartbeat has brought a subscription this new.
        subscription_version: i64 = "subVersion",
        broker_name: Option<&'a str> = "bname",
    }

    /// The answer to a pull with code 0, 19, 20 or 21. The body is a run of stored records.
    pub struct PullResponse {
        /// Where the next pull starts, whatever the code.
        next_offset: u64 = "nextBeginOffset",
        /// Apache gives -1 for an empty batch queue.
        min_offset: i64 = "minOffset",
        max_offset: u64 = "maxOffset",
        /// The broker id to send the next pull to.
        suggested_broker_id: i64 = "suggestWhichBrokerId",
    }

    /// A consumer asks to get a message again later (36).
    pub struct SendBackRequest<'a> {
        group: &'a str = "group",
        /// The message's position in the log, not in its queue.
        log_offset: u64 = "offset",
        /// 0 lets the broker choose; a negative level asks for the dead-letter topic.
        delay_level: i32 = "delayLevel",
        max_reconsume_times: Option<i32> = "maxReconsumeTimes",
        unique_key: Option<&'a str> = "originMsgId",
        topic: Option<&'a str> = "originTopic",
        unit_mode: Option<bool> = "unitMode",
        broker_name: Option<&'a str> = "bname",
    }
}

/// The `sysFlag` of a pull.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PullFlags(pub i32);

impl PullFlags {
    /// The pull also commits an offset.
    pub const COMMIT: Self = Self(1);
    /// The broker may hold the pull until a message arrives.
    pub const WAIT: Self = Self(2);
    /// The pull carries its own filter, so it needs no heartbeat.
    pub const EXPRESSION: Self = Self(4);

    /// Whether every bit of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

bit_fields!(PullFlags);

impl BitOr for PullFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
