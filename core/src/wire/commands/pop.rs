//! Consuming message by message (POP). The broker hands a message out, hides it for an *invisible time*, and hands it out
//! again unless it is acknowledged.
//!
//! These codes do not fit a binary header, so their frames always have a JSON one.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::heartbeat::list_or_null;
use crate::wire::header;

header! {
    /// Asks for messages (200050).
    pub struct PopRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// -1 for all of the topic's queues on this broker.
        queue_id: i32 = "queueId",
        /// At most 32.
        max_count: i32 = "maxMsgNums",
        invisible_ms: i64 = "invisibleTime",
        /// How long the broker may hold the request until there is a message.
        wait_ms: i64 = "pollTime",
        /// Apache's broker compares it with its own clock, unless it is 0.
        born_ms: Option<i64> = "bornTime",
        /// Where a group without an offset starts: 0 at the first message, 1 at the end.
        init_mode: i32 = "initMode",
        expression_type: Option<&'a str> = "expType",
        expression: Option<&'a str> = "exp",
        /// Passes over a queue while any of its messages is invisible.
        orderly: Option<bool> = "order",
        /// An orderly request with the id of the last one repeats it, because its response was lost.
        attempt_id: Option<&'a str> = "attemptId",
        broker_name: Option<&'a str> = "bname",
    }

    /// The answer to a [`PopRequest`] with code 0, 209 or 210. The body is a run of stored records.
    ///
    /// The three lists join their entries with `;`. Each entry begins with the `retry` of a [`PopHandle`].
    pub struct PopResponse<'a> {
        pop_ms: i64 = "popTime",
        invisible_ms: i64 = "invisibleTime",
        revive_queue_id: i32 = "reviveQid",
        /// How many more messages there are.
        rest_count: i64 = "restNum",
        /// `retry queue offset`: where reading began.
        start_offsets: Option<&'a str> = "startOffsetInfo",
        /// `retry queue offset,offset`, in the order of the records.
        message_offsets: Option<&'a str> = "msgOffsetInfo",
        /// For an orderly request, how often messages were delivered before: `retry qo<queue>%<offset> count` for
        /// each that was, and `retry queue count` with the least of a queue.
        order_counts: Option<&'a str> = "orderCountInfo",
    }

    /// Acknowledges one message (200051).
    pub struct AckRequest<'a> {
        group: &'a str = "consumerGroup",
        /// The topic that the record lies in, which on Apache's broker may be a retry topic.
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        offset: i64 = "offset",
        /// The text of a [`PopHandle`].
        handle: &'a str = "extraInfo",
        broker_name: Option<&'a str> = "bname",
    }

    /// Gives a message a new invisible time, from now on (200053). It goes beside an [`AckRequest`], which names the
    /// message.
    pub struct ChangeInvisibleTimeRequest {
        invisible_ms: i64 = "invisibleTime",
        /// The consumer has not failed on the message, so this delivery does not count. From 5.5 on.
        suspend: Option<bool> = "suspend",
    }

    /// The answer to 200053, with the fields of the message's new [`PopHandle`].
    pub struct ChangeInvisibleTimeResponse {
        pop_ms: i64 = "popTime",
        invisible_ms: i64 = "invisibleTime",
        revive_queue_id: i32 = "reviveQid",
    }

    /// Waits until a [`PopRequest`] would find a message, and takes none (200054).
    pub struct NotificationRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// -1 for all of the topic's queues on this broker.
        queue_id: i32 = "queueId",
        wait_ms: i64 = "pollTime",
        born_ms: Option<i64> = "bornTime",
        orderly: Option<bool> = "order",
        attempt_id: Option<&'a str> = "attemptId",
        broker_name: Option<&'a str> = "bname",
    }

    /// The answer to 200054.
    pub struct NotificationResponse {
        has_messages: bool = "hasMsg",
        /// The broker holds too many requests to wait with this one.
        polling_full: Option<bool> = "pollingFull",
    }
}

/// Names one delivery of one message. Clients keep its text in the property `POP_CK`.
///
/// ```
/// use ogive_core::wire::commands::PopHandle;
///
/// let text = "16 1700000000000 60000 3 0 broker-a 2 17";
/// let handle = PopHandle::parse(text).expect("it has eight fields");
/// assert_eq!((handle.broker, handle.queue_id, handle.offset), ("broker-a", 2, 17));
/// assert_eq!(handle.to_string(), text);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PopHandle<'a> {
    /// Where the broker began to read the queue. After a change of the invisible time, it is `offset`.
    pub start_offset: u64,
    /// The time of the delivery, in Unix milliseconds on the broker's clock.
    pub pop_ms: i64,
    /// How long the message is invisible from then on.
    pub invisible_ms: i64,
    /// Where Apache's broker keeps the delivery, or [`ORDERLY`](Self::ORDERLY).
    pub revive_queue_id: i32,
    /// 0 for a record in the topic itself. 1 and 2 stand for Apache's retry topics `%RETRY%group_topic` and
    /// `%RETRY%group+topic`.
    pub retry: u32,
    /// The broker's name.
    pub broker: &'a str,
    /// The record's queue.
    pub queue_id: u32,
    /// The record's position in that queue.
    pub offset: u64,
}

impl<'a> PopHandle<'a> {
    /// The `revive_queue_id` of an orderly delivery.
    pub const ORDERLY: i32 = 999;

    /// Ogive's broker has no revive queues, so the field only marks an orderly handle.
    pub(crate) fn revive_queue_id_for(is_orderly: bool) -> i32 {
        if is_orderly { Self::ORDERLY } else { 0 }
    }

    /// Reads the eight fields, which spaces divide.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.split(' ');
        Some(Self {
            start_offset: fields.next()?.parse().ok()?,
            pop_ms: fields.next()?.parse().ok()?,
            invisible_ms: fields.next()?.parse().ok()?,
            revive_queue_id: fields.next()?.parse().ok()?,
            retry: fields.next()?.parse().ok()?,
            broker: fields.next()?,
            queue_id: fields.next()?.parse().ok()?,
            offset: fields.next()?.parse().ok()?,
        })
    }
}

impl fmt::Display for PopHandle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start_offset, pop_ms, invisible_ms, revive_queue_id, retry, broker, queue_id, offset } = self;
        write!(f, "{start_offset} {pop_ms} {invisible_ms} {revive_queue_id} {retry} {broker} {queue_id} {offset}")
    }
}

/// The body that acknowledges many messages (200151).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BatchAcks {
    /// The broker that has delivered them.
    #[serde(rename = "brokerName", skip_serializing_if = "Option::is_none")]
    pub broker: Option<String>,
    /// One entry for each queue of each [`PopResponse`].
    #[serde(deserialize_with = "list_or_null")]
    pub acks: Vec<BatchAck>,
}

/// Acknowledges messages whose [handles](PopHandle) differ only in their offsets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BatchAck {
    /// The group.
    #[serde(rename = "c", alias = "consumerGroup")]
    pub group: String,
    /// The topic that was asked for, also if the records lie in a retry topic.
    #[serde(rename = "t", alias = "topic")]
    pub topic: String,
    /// The handles' `retry`, as text.
    #[serde(rename = "r", alias = "retry")]
    pub retry: String,
    /// The offset that the first bit stands for.
    #[serde(rename = "so", alias = "startOffset")]
    pub start_offset: u64,
    /// The queue.
    #[serde(rename = "q", alias = "queueId")]
    pub queue_id: u32,
    /// As in the handles.
    #[serde(rename = "rq", alias = "reviveQueueId")]
    pub revive_queue_id: i32,
    /// As in the handles.
    #[serde(rename = "pt", alias = "popTime")]
    pub pop_ms: i64,
    /// As in the handles.
    #[serde(rename = "it", alias = "invisibleTime")]
    pub invisible_ms: i64,
    /// One bit for each offset, beginning with the lowest bit of the first byte.
    #[serde(rename = "b", alias = "bitSet", serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bits: Vec<u8>,
}

impl BatchAck {
    /// The offsets whose bits are set, in rising order.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        let set_bits =
            |(index, &byte): (u64, &u8)| (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| 8 * index + bit);
        let bytes = (0..).zip(&self.bits).filter(|&(_, &byte)| byte != 0);
        bytes.flat_map(set_bits).filter_map(|distance| self.start_offset.checked_add(distance))
    }

    /// Sets the bit of the offset that lies `distance` after [`start_offset`](Self::start_offset).
    pub fn insert(&mut self, distance: u16) {
        let index = usize::from(distance / 8);
        self.bits.resize(self.bits.len().max(index + 1), 0);
        self.bits[index] |= 1 << (distance % 8);
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
