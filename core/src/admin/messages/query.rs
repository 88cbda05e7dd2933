//! Which messages to read.

use alloc::string::String;
use core::ops::Range;

use super::FoundMessage;
use crate::wire::Queue;

/// Picks messages of one topic. A message must meet every condition that is set.
///
/// ```
/// use ogive_core::admin::MessageQuery;
///
/// let ten_messages = MessageQuery::new("orders").queue_id(3).from_offset(120).until_offset(130);
/// let one_order = MessageQuery::new("orders").key("order-17").since_ms(1_769_851_800_000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MessageQuery {
    pub(super) topic: String,
    pub(super) broker: Option<String>,
    pub(super) queue_id: Option<u32>,
    pub(super) offsets: Range<u64>,
    pub(super) since_ms: Option<i64>,
    pub(super) until_ms: Option<i64>,
    pub(super) key: Option<String>,
}

impl MessageQuery {
    /// Every message that `topic` holds.
    pub fn new(topic: impl Into<String>) -> Self {
        let topic = topic.into();
        Self { topic, broker: None, queue_id: None, offsets: 0..u64::MAX, since_ms: None, until_ms: None, key: None }
    }

    /// Only those on the broker of this name.
    pub fn broker(self, name: impl Into<String>) -> Self {
        Self { broker: Some(name.into()), ..self }
    }

    /// Only those in the queue with this id, on each broker.
    pub fn queue_id(self, id: u32) -> Self {
        Self { queue_id: Some(id), ..self }
    }

    /// Only those at this offset of their queue, or after it.
    pub fn from_offset(mut self, offset: u64) -> Self {
        self.offsets.start = offset;
        self
    }

    /// Only those before this offset of their queue.
    pub fn until_offset(mut self, offset: u64) -> Self {
        self.offsets.end = offset;
        self
    }

    /// Only those that were stored at or after this many Unix milliseconds.
    pub fn since_ms(self, time_ms: i64) -> Self {
        Self { since_ms: Some(time_ms), ..self }
    }

    /// Only those that were stored before this many Unix milliseconds.
    pub fn until_ms(self, time_ms: i64) -> Self {
        Self { until_ms: Some(time_ms), ..self }
    }

    /// Only those that have `key` among their keys.
    ///
    /// The brokers' index finds the newest 900 or so. Older ones are found by reading the topic from
    /// [`since_ms`](Self::since_ms) on. Without that time they are left out, and the last item is an error that says so.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub(super) fn covers(&self, queue: &Queue) -> bool {
        self.broker.as_deref().is_none_or(|name| name == &*queue.broker)
            && self.queue_id.is_none_or(|id| id == queue.id)
    }

    pub(super) fn matches(&self, message: &FoundMessage) -> bool {
        self.covers(&message.queue)
            && self.offsets.contains(&message.queue_offset)
            && self.since_ms.is_none_or(|since| since <= message.store_ms)
            && self.until_ms.is_none_or(|until| message.store_ms < until)
            && self.key.as_deref().is_none_or(|key| message.has_key(key))
    }
}
