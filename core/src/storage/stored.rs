//! A borrowed view of a stored record, for the few fields that a store reads and writes.

use alloc::borrow::Cow;
use core::time::Duration;

use super::Entry;
use crate::message::name::SCHEDULE_TOPIC;
use crate::message::{Properties, Record, RecordError, SysFlag, extend_java_hash, property};
use crate::wire::text;

// Where each field starts in a record.
const MAGIC_AT: usize = 4;
const QUEUE_ID_AT: usize = 12;
const QUEUE_OFFSET_AT: usize = 20;
const LOG_OFFSET_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
/// These two lie further on when a host before them is IPv6.
const STORE_TIME_AT: usize = 56;
const BODY_LENGTH_AT: usize = 84;

/// Set for a transaction that is prepared, and for one that is rolled back.
const UNCOMMITTED: u32 = 0x4;
/// The least that a disk writes, or fails to write, at once.
const SECTOR_SIZE: usize = 512;
/// If the clock goes back by up to this many milliseconds, store times stay where they were.
const MAX_HIDDEN_STEP: i64 = 1000;

/// One record of the log, whose lengths are known to add up. Making one copies and allocates nothing.
#[derive(Clone, Copy, Debug)]
pub struct StoredRecord<'a> {
    bytes: &'a [u8],
    body: &'a [u8],
    topic: &'a [u8],
    properties: &'a [u8],
}

/// The records that lie back to back in some bytes, up to the first that is malformed.
#[derive(Clone, Debug)]
pub struct StoredRecords<'a>(&'a [u8]);

/// Why some bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// The magic number is wrong.
    #[error("no record starts there")]
    Magic,
    /// The size is out of range, or not the sum of the parts.
    #[error("the record's lengths do not add up")]
    Lengths,
    /// The record was written for another place in the log.
    #[error("the record names another log offset")]
    Offset,
    /// A port is out of range, or the topic is not text.
    #[error("the record's topic or one of its hosts is impossible")]
    Fields,
    /// The body has changed.
    #[error("the body does not match its checksum")]
    Checksum,
    /// The topic could not name a folder, or the queue id is negative.
    #[error("the topic or queue id is not a legal one")]
    Queue,
    /// The properties [look torn](StoredRecord::may_be_torn).
    #[error("the properties were only partly written")]
    Torn,
    /// The record that a queue's entry points at is another, or lies outside the log.
    #[error("the queue's entry does not point at its record")]
    Entry,
    /// The record waits for its time or for a decision, and its properties no longer say where to deliver it.
    #[error("the properties name no queue that the message may be delivered to")]
    Destination,
}

/// Where a store puts the first record of an append. The others follow it.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    log_offset: u64,
    queue_offset: u64,
    last_store_ms: i64,
}

/// The properties that a record's queue entry and index entries are made from. They
/// are read as Java reads them, also where they are not UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct IndexedProperties<'a> {
    record: StoredRecord<'a>,
    tags: &'a [u8],
    keys: &'a [u8],
    unique_key: &'a [u8],
    delay_level: &'a [u8],
}

impl<'a> StoredRecord<'a> {
    /// The length of a record's prefix: the part that has its size, log offset and store time. No record is shorter.
    pub const PREFIX_SIZE: usize = STORE_TIME_AT + 12 + 8;

    /// Reads the record that `bytes` start with, checking only its shape.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let size = checked_size(bytes.first_chunk().ok_or(Damage::Lengths)?)?;
        bytes.get(..size).and_then(Self::split).ok_or(Damage::Lengths)
    }

    /// Reads the record that `bytes` start with, checking also its checksum and that it belongs at `log_offset`.
    pub fn verify(bytes: &'a [u8], log_offset: u64) -> Result<Self, Damage> {
        let record = Self::parse(bytes)?;
        if record.log_offset() != log_offset {
            return Err(Damage::Offset);
        }
        match Record::parse(bytes) {
            Ok(_) => Ok(record),
            Err(RecordError::Checksum) => Err(Damage::Checksum),
            Err(_) => Err(Damage::Fields),
        }
    }

    /// The size of the record that starts with `prefix`, if one that belongs at `log_offset` does.
    pub fn announced_size(prefix: &[u8; StoredRecord::PREFIX_SIZE], log_offset: u64) -> Result<usize, Damage> {
        let size = checked_size(prefix)?;
        (u64_at(prefix, LOG_OFFSET_AT) == log_offset).then_some(size).ok_or(Damage::Offset)
    }

    /// The log offset that `prefix` names, whether or not it starts a record.
    pub fn announced_log_offset(prefix: &[u8; StoredRecord::PREFIX_SIZE]) -> u64 {
        u64_at(prefix, LOG_OFFSET_AT)
    }

    /// The store time of the record that starts with `prefix`.
    pub fn announced_store_time(prefix: &[u8; StoredRecord::PREFIX_SIZE]) -> i64 {
        u64_at(prefix, store_time_at(prefix)).cast_signed()
    }

    /// Writes another queue offset into the record that `bytes` start with.
    pub(super) fn set_queue_offset(bytes: &mut [u8], offset: u64) {
        bytes[QUEUE_OFFSET_AT..][..8].copy_from_slice(&offset.to_be_bytes());
    }

    /// The whole record.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its body, as the producer compressed it.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Its topic.
    pub fn topic(&self) -> &'a [u8] {
        self.topic
    }

    /// Its topic, if that and the queue id are safe to use as the names of folders.
    pub fn topic_name(&self) -> Result<&'a str, Damage> {
        let safe = matches!(self.topic.len(), 1..=255)
            && !self.topic.starts_with(b".")
            && self.topic.iter().all(|byte| byte.is_ascii_graphic() && !b"/\\:".contains(byte))
            && self.queue_id().cast_signed() >= 0;
        str::from_utf8(self.topic).ok().filter(|_| safe).ok_or(Damage::Queue)
    }

    /// Its queue within the topic.
    pub fn queue_id(&self) -> u32 {
        u32_at(self.bytes, QUEUE_ID_AT)
    }

    /// Its position in that queue.
    pub fn queue_offset(&self) -> u64 {
        u64_at(self.bytes, QUEUE_OFFSET_AT)
    }

    /// Where it starts in the log.
    pub fn log_offset(&self) -> u64 {
        u64_at(self.bytes, LOG_OFFSET_AT)
    }

    /// When it was stored, in Unix milliseconds.
    pub fn store_time(&self) -> i64 {
        u64_at(self.bytes, store_time_at(self.bytes)).cast_signed()
    }

    /// Whether it gets a queue entry. A record marked prepared or rolled back gets none.
    pub fn is_queued(&self) -> bool {
        u32_at(self.bytes, SYS_FLAG_AT) & UNCOMMITTED == 0
    }

    /// Whether a lost sector could have left these properties, which no checksum covers. Such a sector reads as
    /// zeros: it either covers the record's end, or lies wholly inside it.
    pub fn may_be_torn(&self) -> bool {
        self.properties.ends_with(&[0])
            || self.properties.len() > SECTOR_SIZE
                && self.properties.split(|&byte| byte != 0).any(|zeros| zeros.len() >= SECTOR_SIZE)
    }

    /// Finds its tags, keys and delay level, in one pass over the properties.
    pub fn indexed_properties(&self) -> IndexedProperties<'a> {
        const TAGS: &[u8] = property::TAGS.as_bytes();
        const KEYS: &[u8] = property::KEYS.as_bytes();
        const UNIQUE_KEY: &[u8] = property::UNIQUE_KEY.as_bytes();
        const DELAY: &[u8] = property::DELAY.as_bytes();

        let mut found = IndexedProperties { record: *self, tags: &[], keys: &[], unique_key: &[], delay_level: &[] };
        for (name, value) in Properties::new(self.properties).iter_bytes() {
            match name {
                TAGS => found.tags = value,
                KEYS => found.keys = value,
                UNIQUE_KEY => found.unique_key = value,
                DELAY => found.delay_level = value,
                _ => {}
            }
        }
        found
    }

    #[inline]
    fn split(bytes: &'a [u8]) -> Option<Self> {
        let hosts = ipv6_growth(bytes, SysFlag::BORN_HOST_V6) + ipv6_growth(bytes, SysFlag::STORE_HOST_V6);
        let (body, rest) = length_prefixed(bytes.get(BODY_LENGTH_AT + hosts..)?, 4)?;
        let (topic, rest) = length_prefixed(rest, if u32_at(bytes, MAGIC_AT) == Record::MAGIC { 1 } else { 2 })?;
        let (properties, rest) = length_prefixed(rest, 2)?;
        rest.is_empty().then_some(Self { bytes, body, topic, properties })
    }
}

impl<'a> StoredRecords<'a> {
    /// The records in `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for StoredRecords<'a> {
    type Item = StoredRecord<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = StoredRecord::parse(self.0).ok()?;
        self.0 = &self.0[record.size()..];
        Some(record)
    }
}

impl Placement {
    /// The place at the end of the log and at the end of a queue. `last_store_ms` is the store time of the log's last
    /// record, or 0.
    ///
    /// A record that is up to a second earlier gets that time, which keeps a search by time exact. One that is earlier
    /// still keeps its own, or a wrong time would pass to every later record.
    pub fn new(log_offset: u64, queue_offset: u64, last_store_ms: i64) -> Self {
        Self { log_offset, queue_offset, last_store_ms }
    }

    /// Writes the offsets and store time into each of `records`, and then calls `placed` with it.
    pub fn apply(mut self, mut records: &mut [u8], mut placed: impl FnMut(StoredRecord<'_>)) {
        while let Some(prefix) = records.first_chunk_mut::<{ StoredRecord::PREFIX_SIZE }>() {
            let time = StoredRecord::announced_store_time(prefix);
            if !(0..=MAX_HIDDEN_STEP).contains(&self.last_store_ms.saturating_sub(time)) {
                self.last_store_ms = time;
            }
            let time_at = store_time_at(prefix);
            prefix[time_at..][..8].copy_from_slice(&self.last_store_ms.to_be_bytes());
            prefix[QUEUE_OFFSET_AT..][..8].copy_from_slice(&self.queue_offset.to_be_bytes());
            prefix[LOG_OFFSET_AT..][..8].copy_from_slice(&self.log_offset.to_be_bytes());

            let Ok(record) = StoredRecord::parse(records) else { return };
            let size = record.size();
            placed(record);
            self.queue_offset += 1;
            self.log_offset += size as u64;
            records = &mut records[size..];
        }
    }
}

impl<'a> IndexedProperties<'a> {
    /// The record's queue entry. `delay_levels` give a delayed record its due time.
    pub fn entry(&self, delay_levels: &[Duration]) -> Entry {
        let tag_code = self.due_time(delay_levels).unwrap_or_else(|| extend_java_hash(0, self.tags).into());
        Entry { log_offset: self.record.log_offset(), size: self.record.size() as u32, tag_code }
    }

    /// The record's `UNIQ_KEY`, then each word of its `KEYS`.
    pub fn keys(&self) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        self.key_bytes().map(text)
    }

    /// The numbers under which Apache's index files hold these keys.
    pub fn key_hashes(&self) -> impl Iterator<Item = u32> + use<'a> {
        let topic = self.record.topic;
        self.key_bytes().map(move |key| key_hash(topic, key))
    }

    fn key_bytes(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let words = self.keys.split(|&byte| byte == b' ');
        [self.unique_key].into_iter().chain(words).filter(|key| !key.is_empty())
    }

    fn due_time(&self, delay_levels: &[Duration]) -> Option<i64> {
        if self.record.topic != SCHEDULE_TOPIC.as_bytes() {
            return None;
        }
        let level: usize = text(self.delay_level).parse().ok()?;
        let delay = delay_levels.get(level.checked_sub(1)?).or(delay_levels.last())?;
        Some(self.record.store_time().saturating_add(delay.as_millis().try_into().ok()?))
    }
}

pub(super) fn key_hash(topic: &[u8], key: &[u8]) -> u32 {
    [topic, b"#", key].into_iter().fold(0, extend_java_hash).checked_abs().unwrap_or(0).cast_unsigned()
}

#[inline]
fn checked_size(prefix: &[u8; StoredRecord::PREFIX_SIZE]) -> Result<usize, Damage> {
    if !matches!(u32_at(prefix, MAGIC_AT), Record::MAGIC | Record::LONG_TOPIC_MAGIC) {
        return Err(Damage::Magic);
    }
    usize::try_from(u32_at(prefix, 0).cast_signed())
        .ok()
        .filter(|&size| size > Record::MIN_BYTES)
        .ok_or(Damage::Lengths)
}

fn store_time_at(record: &[u8]) -> usize {
    STORE_TIME_AT + ipv6_growth(record, SysFlag::BORN_HOST_V6)
}

/// How many more bytes the host of `flag` takes for being IPv6.
#[inline]
fn ipv6_growth(record: &[u8], flag: SysFlag) -> usize {
    if SysFlag(u32_at(record, SYS_FLAG_AT).cast_signed()).contains(flag) { 12 } else { 0 }
}

#[inline]
fn length_prefixed(bytes: &[u8], width: usize) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_at_checked(width)?;
    rest.split_at_checked(length.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    bytes::Buf::get_u32(&mut &bytes[at..])
}

#[inline]
fn u64_at(bytes: &[u8], at: usize) -> u64 {
    bytes::Buf::get_u64(&mut &bytes[at..])
}
