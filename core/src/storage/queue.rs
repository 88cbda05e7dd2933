//! A queue as a store knows it: its name, its positions and its entries.

use alloc::sync::Arc;
use core::fmt;

/// One queue of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct QueueName {
    /// The topic.
    pub topic: Arc<str>,
    /// The queue's number within it.
    pub id: u32,
}

/// The positions that a queue holds: `min..max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The oldest position that retention has left.
    pub min: u64,
    /// The position that the next record will get.
    pub max: u64,
}

/// What a queue knows of a record without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Where the record starts in the log.
    pub log_offset: u64,
    /// The record's size in bytes.
    pub size: u32,
    /// The Java hash of its `TAGS`, or 0 without any. In `SCHEDULE_TOPIC_XXXX`, its due time in Unix milliseconds.
    pub tag_code: i64,
}

impl QueueName {
    /// Queue `id` of `topic`.
    pub fn new(topic: impl Into<Arc<str>>, id: u32) -> Self {
        Self { topic: topic.into(), id }
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "queue {} of topic {:?}", self.id, self.topic)
    }
}

impl Bounds {
    /// Whether the queue holds a record at `offset`.
    pub fn contains(self, offset: u64) -> bool {
        (self.min..self.max).contains(&offset)
    }
}

impl Entry {
    /// An entry that a store has kept. [`IndexedProperties::entry`](super::IndexedProperties::entry) gives that of a
    /// new record.
    pub const fn new(log_offset: u64, size: u32, tag_code: i64) -> Self {
        Self { log_offset, size, tag_code }
    }
}
