//! Frames, batches and records, read without any of the product's code, so that a fault in it cannot hide itself.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use bytes::{Buf, Bytes};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Frame {
    pub(super) code: i32,
    pub(super) opaque: i32,
    flag: i32,
    #[serde(default)]
    remark: String,
    #[serde(default, rename = "extFields")]
    fields: BTreeMap<String, String>,
    #[serde(skip)]
    pub(super) body: Bytes,
    /// For a request that a broker has read, the time that had [passed](super::log::Clock::passed_ms) for it.
    #[serde(skip)]
    pub(super) arrived_ms: i64,
}

impl Frame {
    /// Takes the whole frames from the start of a stream.
    pub(crate) fn take_whole(stream: &mut Vec<u8>) -> Vec<Self> {
        let (mut frames, mut rest) = (Vec::new(), &stream[..]);
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((frame, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            frames.push(Self::parse(Bytes::copy_from_slice(frame)));
            rest = after;
        }
        stream.drain(..stream.len() - rest.len());
        frames
    }

    pub(super) fn is_response(&self) -> bool {
        self.flag & 1 != 0
    }

    pub(super) fn text(&self, key: &str) -> &str {
        self.fields.get(key).unwrap_or_else(|| panic!("{key} is missing from {self}"))
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> T {
        self.text(key).parse().unwrap_or_else(|_| panic!("{key} is no number in {self}"))
    }

    /// Where the answer to a send says that one of its messages is stored.
    pub(super) fn log_offset(&self, index: usize) -> u64 {
        let id = self.text("msgId").split(',').nth(index).expect("each message has an offset id");
        u64::from_str_radix(&id[16..], 16).expect("an offset id ends in the offset")
    }

    /// The messages of a send request, or `None` for any other.
    pub(super) fn as_send(&self) -> Option<Send> {
        let [topic, queue_id, flag, properties] = match self.code {
            _ if self.is_response() => return None,
            10 => ["topic", "queueId", "flag", "properties"],
            310 | 320 => ["b", "e", "h", "i"],
            _ => return None,
        };
        let (mut entries, mut rest) = (Vec::new(), self.body.clone());
        while self.code == 320 && !rest.is_empty() {
            rest.advance(12);
            entries.push(Entry { number: rest.get_i32(), body: take(&mut rest, 4)?, properties: text(&mut rest, 2)? });
        }
        if self.code != 320 {
            entries.push(Entry { number: self.number(flag), body: rest, properties: self.text(properties).into() });
        }
        // A copy leaves the choice of its queue to the broker, with -1.
        Some(Send { queue: (self.text(topic).into(), self.number::<i32>(queue_id).cast_unsigned()), entries })
    }

    fn parse(mut bytes: Bytes) -> Self {
        let is_binary = bytes.get_u8() == 1;
        let header = take(&mut bytes, 3).expect("a header lies within its frame");
        let frame = if is_binary { Self::parse_binary(header) } else { serde_json::from_slice(&header).ok() };
        Self { body: bytes, ..frame.expect("a header is well-formed") }
    }

    fn parse_binary(mut header: Bytes) -> Option<Self> {
        let code = header.get_i16().into();
        header.advance(3);
        let (opaque, flag, remark) = (header.get_i32(), header.get_i32(), text(&mut header, 4)?);
        let (mut rest, mut fields) = (take(&mut header, 4)?, BTreeMap::new());
        while !rest.is_empty() {
            fields.insert(text(&mut rest, 2)?, text(&mut rest, 4)?);
        }
        Some(Self { code, opaque, flag, remark, fields, body: Bytes::new(), arrived_ms: 0 })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} [{}]", if self.is_response() { "answer" } else { "request" }, self.code, self.opaque)?;
        self.fields.iter().try_for_each(|(key, value)| write!(f, " {key}={}", value.escape_debug()))?;
        write!(f, " +{} bytes {}", self.body.len(), self.remark)
    }
}

/// A topic and a queue's number.
pub(super) type QueueName = (String, u32);

pub(super) struct Send {
    pub(super) queue: QueueName,
    pub(super) entries: Vec<Entry>,
}

impl Send {
    /// Whether it is a consumer's own copy of a message that failed.
    pub(super) fn is_copy(&self) -> bool {
        self.queue.0.starts_with("%RETRY%")
    }
}

/// A message as it was sent. The applications put each message's number in its flag.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) number: i32,
    pub(super) body: Bytes,
    properties: String,
}

impl Entry {
    pub(super) fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.properties.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'))
    }

    pub(super) fn property(&self, wanted: &str) -> Option<&str> {
        self.properties().find_map(|(name, value)| (name == wanted).then_some(value))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) bytes: Bytes,
    pub(super) entry: Entry,
    pub(super) queue: QueueName,
    pub(super) queue_offset: u64,
    pub(super) log_offset: u64,
    pub(super) retries: i32,
    /// For the delivery of a transaction, where its half message is.
    pub(super) half_log_offset: Option<u64>,
}

impl Record {
    pub(super) const MAGIC: u32 = 0xDAA3_20A7;

    /// Takes a record with IPv4 hosts from the start of `input`, unless it is torn.
    pub(super) fn take(input: &mut Bytes) -> Option<Self> {
        let size = input.clone().try_get_u32().ok()? as usize;
        let bytes = (91..=input.len()).contains(&size).then(|| input.split_to(size))?;
        let mut rest = bytes.slice(4..);
        let (magic, checksum, queue_id, number) = (rest.get_u32(), rest.get_u32(), rest.get_u32(), rest.get_i32());
        let (queue_offset, log_offset, is_commit) = (rest.get_u64(), rest.get_u64(), rest.get_u32() & 12 == 8);
        rest.advance(32);
        let (retries, half_log_offset) = (rest.get_i32(), Some(rest.get_u64()).filter(|_| is_commit));
        let (body, topic, properties) = (take(&mut rest, 4)?, text(&mut rest, 1)?, text(&mut rest, 2)?);
        let is_whole = magic == Self::MAGIC && rest.is_empty() && !topic.contains('\0') && !properties.contains('\0');
        (is_whole && crc32fast::hash(&body) & 0x7FFF_FFFF == checksum).then(|| Self {
            bytes,
            entry: Entry { number, body, properties },
            queue: (topic, queue_id),
            queue_offset,
            log_offset,
            retries,
            half_log_offset,
        })
    }

    pub(super) fn topic(&self) -> &str {
        &self.queue.0
    }

    /// Where its size, magic number, checksum, queue id, queue offset, log offset, body and topic are, and the three
    /// lengths. A change to any other field cannot be noticed.
    pub(super) fn checked_fields(&self) -> [Range<usize>; 10] {
        let body_end = 88 + self.entry.body.len();
        let topic_end = body_end + 1 + self.topic().len();
        [0..4, 4..8, 8..12, 12..16, 20..28, 28..36, 84..88, 88..body_end, body_end..topic_end, topic_end..topic_end + 2]
    }

    pub(super) fn end(&self) -> u64 {
        self.log_offset + self.bytes.len() as u64
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { entry, queue: (topic, queue_id), queue_offset, log_offset, .. } = self;
        write!(f, "#{} at {log_offset} ({topic}:{queue_id}, offset {queue_offset})", entry.number)
    }
}

/// Takes a length of `width` bytes, and then that many.
fn take(input: &mut Bytes, width: usize) -> Option<Bytes> {
    let length = input.try_get_uint(width).ok()? as usize;
    (length <= input.len()).then(|| input.split_to(length))
}

fn text(input: &mut Bytes, width: usize) -> Option<String> {
    str::from_utf8(&take(input, width)?).ok().map(String::from)
}
