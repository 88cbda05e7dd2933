//! A stored record, as an application sees it.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;

use bytes::Bytes;

use crate::admin::plan::Peer;
use crate::admin::{AdminError, AdminErrorKind};
use crate::client::Namespace;
use crate::message::{OffsetId, PropertiesBuf, Record, decompress, property};
use crate::wire::Queue;

const MAX_BODY_BYTES: usize = 32 << 20;

/// A message as a broker holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundMessage {
    /// Its queue.
    pub queue: Queue,
    /// Its position there.
    pub queue_offset: u64,
    /// The id of this copy, which names its broker and its place in the log.
    pub offset_id: OffsetId,
    /// When the producer sent it, in Unix milliseconds.
    pub born_ms: i64,
    /// Where the producer sent it from.
    pub born_host: SocketAddr,
    /// When the broker stored it, in Unix milliseconds.
    pub store_ms: i64,
    /// How often consumers have sent it back.
    pub retries: u32,
    /// The application's flag.
    pub flag: i32,
    /// All its properties, RocketMQ's own included.
    pub properties: BTreeMap<String, String>,
    /// Its body, as the application wrote it unless `still_compressed`.
    pub body: Bytes,
    /// Whether the body could not be decompressed: it is damaged, over 32 MiB, or needs a Cargo feature.
    pub still_compressed: bool,
    /// One error for each damaged record that the search left out. Every message of one search has the same list.
    pub damaged_records: Vec<AdminError>,
    /// Whether [`find_by_key`](crate::admin::Operation::find_by_key) left out older matches, as the key has too many.
    /// Every message of one search has the same value.
    pub search_is_incomplete: bool,
}

impl FoundMessage {
    /// The body is copied, so that a message does not keep the whole answer in memory.
    pub(super) fn new(broker: &Peer, record: &Record<'_>) -> Self {
        let stored = Bytes::copy_from_slice(record.body);
        let body = decompress(stored.clone(), record.sys_flag, MAX_BODY_BYTES);
        let properties = PropertiesBuf::from(record.properties);
        Self {
            queue: Queue::new(record.topic, broker.name(), record.queue_id),
            queue_offset: record.queue_offset,
            offset_id: record.offset_id(),
            born_ms: record.born_ms,
            born_host: record.born_host,
            store_ms: record.store_ms,
            retries: record.reconsume_times.try_into().unwrap_or(0),
            flag: record.flag,
            properties: properties.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            still_compressed: body.is_err(),
            body: body.unwrap_or(stored),
            damaged_records: Vec::new(),
            search_is_incomplete: false,
        }
    }

    /// The id that producers and consumers show: its unique key, or without one, its offset id.
    pub fn id(&self) -> String {
        self.properties.get(property::UNIQUE_KEY).cloned().unwrap_or_else(|| self.offset_id.to_string())
    }

    /// Its tag.
    pub fn tag(&self) -> Option<&str> {
        self.properties.get(property::TAGS).map(String::as_str)
    }

    /// Its keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties.get(property::KEYS).into_iter().flat_map(|keys| keys.split(' ')).filter(|key| !key.is_empty())
    }

    /// Sorts older messages first. Within one millisecond, a broker's log still tells their order.
    pub(super) fn sort_key(&self) -> (i64, &str, u64) {
        (self.store_ms, &self.queue.broker, self.offset_id.log_offset)
    }

    pub(super) fn has_key(&self, wanted: &str) -> bool {
        self.keys().any(|key| key == wanted)
    }

    pub(super) fn outside(mut self, namespace: &Namespace) -> Self {
        self.queue.topic = namespace.strip_from(&self.queue.topic).into();
        self
    }
}

/// Each record in a broker's answer, or the reason why it cannot be read.
pub(super) fn records<'a>(broker: &'a Peer, answer: &'a [u8]) -> impl Iterator<Item = Result<Record<'a>, AdminError>> {
    let damage =
        move |error| AdminError::new(AdminErrorKind::Malformed, format!("{broker} holds a damaged record: {error}"));
    Record::parse_all(answer).map(move |record| record.map_err(damage))
}
