//! What the checker needs from a send request and from its response.

use bytes::Bytes;
use ogive_core::message::{BatchEntry, OffsetId, Properties};
use ogive_core::wire::commands::{SendRequest, SendResponse};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

/// A request that carries messages.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) topic: String,
    pub(super) target: Target,
    pub(super) entries: Vec<Entry>,
}

/// A queue of a send's topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub(super) broker: String,
    pub(super) queue_id: i64,
}

/// A message as it is on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) flag: i32,
    body: Bytes,
    properties: Vec<u8>,
}

/// What a response says about one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Stored { offset_id: Option<OffsetId>, queue_offset: u64 },
    Refused,
    MayBeStored,
}

impl Request {
    /// `None` for a frame that is no send.
    pub(super) fn parse(frame: &Frame) -> Option<Self> {
        const SENDS: [RequestCode; 5] = [
            RequestCode::SEND_MESSAGE,
            RequestCode::SEND_MESSAGE_V2,
            RequestCode::SEND_BATCH_MESSAGE,
            RequestCode::SEND_REPLY_MESSAGE,
            RequestCode::SEND_REPLY_MESSAGE_V2,
        ];
        if frame.head.is_response() || !SENDS.contains(&frame.request_code()) {
            return None;
        }
        let header: SendRequest<'_> = frame.fields.parse().expect("a producer writes a valid header");
        let entries = if header.batch == Some(true) {
            let entries =
                BatchEntry::parse_all(&frame.body).map(|entry| entry.expect("a producer writes a valid batch"));
            let to_owned = |entry: BatchEntry<'_>| {
                // Only in a batch is the last property followed by a separator.
                let properties = entry.properties.as_bytes();
                let properties = properties.strip_suffix(b"\x02").unwrap_or(properties).into();
                Entry { flag: entry.flag, body: Bytes::copy_from_slice(entry.body), properties }
            };
            entries.map(to_owned).collect()
        } else {
            let properties = header.properties.unwrap_or_default().into();
            vec![Entry { flag: header.flag, body: frame.body.clone(), properties }]
        };
        let broker = header.broker_name.expect("a producer names the broker").into();
        Some(Self { topic: header.topic.into(), target: Target { broker, queue_id: header.queue_id.into() }, entries })
    }

    /// Whether it goes to `topic`, in any namespace.
    pub(super) fn is_for(&self, topic: &str) -> bool {
        self.topic.strip_suffix(topic).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('%'))
    }
}

impl Entry {
    pub(super) fn unique_key(&self) -> Option<&str> {
        Properties::new(&self.properties).get("UNIQ_KEY")
    }
}

impl Answer {
    /// What `response` says about the message at `index` in its request.
    pub(super) fn parse(response: &Frame, index: usize) -> Self {
        match response.response_code() {
            ResponseCode::SUCCESS
            | ResponseCode::FLUSH_DISK_TIMEOUT
            | ResponseCode::SLAVE_NOT_AVAILABLE
            | ResponseCode::FLUSH_SLAVE_TIMEOUT => match response.fields.parse::<SendResponse<'_>>() {
                Ok(header) => Self::Stored {
                    offset_id: header.offset_ids.split(',').nth(index).and_then(|id| id.parse().ok()),
                    queue_offset: header.queue_offset.cast_unsigned().wrapping_add(index as u64),
                },
                Err(_) => Self::MayBeStored,
            },
            ResponseCode::SYSTEM_ERROR => Self::MayBeStored,
            _ => Self::Refused,
        }
    }
}
