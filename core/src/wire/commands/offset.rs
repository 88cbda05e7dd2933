//! Positions in a queue: its ends, a group's progress, and where a time falls.

use crate::wire::header;

header! {
    /// Asks how far a group has consumed a queue (14). The answer is an [`OffsetResponse`], or code 22.
    pub struct QueryOffsetRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        /// Unless this is `false`, a group without an offset is given 0 on a young queue. Apache 4.x ignores it.
        zero_if_missing: Option<bool> = "setZeroIfNotFound",
        broker_name: Option<&'a str> = "bname",
    }

    /// Stores how far a group has consumed a queue (15).
    pub struct CommitOffsetRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        /// The first position that is not yet consumed.
        offset: u64 = "commitOffset",
        broker_name: Option<&'a str> = "bname",
    }

    /// Asks for a queue's end (30), its start (31) or the time of its first message (32).
    pub struct QueueRequest<'a> {
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        broker_name: Option<&'a str> = "bname",
    }

    /// Asks where a time falls in a queue (29).
    pub struct SearchOffsetRequest<'a> {
        topic: &'a str = "topic",
        queue_id: u32 = "queueId",
        time_ms: i64 = "timestamp",
        /// From 5.x: `LOWER` for the first message at or after the time, `UPPER` for the last at or before it.
        boundary: Option<&'a str> = "boundaryType",
        broker_name: Option<&'a str> = "bname",
    }

    /// The answer to 14, 29, 30 and 31.
    pub struct OffsetResponse {
        offset: i64 = "offset",
    }

    /// The answer to 32.
    pub struct StoreTimeResponse {
        /// -1 for an empty queue.
        time_ms: i64 = "timestamp",
    }
}
