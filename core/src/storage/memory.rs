//! A store for tests and the embedded broker.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};
use core::time::Duration;

use bytes::Bytes;

use super::{
    Backend, Batch, Bounds, Completion, Entry, Error, ErrorKind, Placement, QueueName, Recovered, RetentionPolicy,
    Status, StoredRecord, StoredRecords,
};

/// What a record takes beside its bytes: its place in the log's tree and in its queue, and the allocator's rounding.
const RECORD_OVERHEAD_BYTES: u64 = 144;
/// What each of its keys takes in the index.
const KEY_BYTES: u64 = 36;

/// A store that holds a bounded number of bytes in memory, and refuses appends beyond them.
///
/// Room comes back when a topic is deleted or records outlive their retention.
/// [`BrokerConfig::memory_store`](crate::broker::BrokerConfig::memory_store) makes one.
#[derive(Clone, Debug)]
pub struct MemoryStore {
    capacity_bytes: u64,
    retention: Duration,
    delay_levels: Vec<Duration>,
    log: BTreeMap<u64, Bytes>,
    log_end: u64,
    record_bytes: u64,
    newest_time: i64,
    topics: BTreeMap<Arc<str>, BTreeMap<u32, Queue>>,
    /// Pairs of key hash and log offset.
    keys: BTreeSet<(u32, u64)>,
    documents: BTreeMap<&'static str, Bytes>,
    trimmed: BTreeMap<QueueName, u64>,
}

#[derive(Clone, Debug, Default)]
struct Queue {
    min: u64,
    entries: VecDeque<Entry>,
}

impl MemoryStore {
    /// An empty store for `capacity_bytes` of records. It drops a record once another is appended more than `retention`
    /// later. The broker's `delay_levels` give delayed records their due time.
    pub(crate) fn new(capacity_bytes: u64, retention: Duration, delay_levels: &[Duration]) -> Self {
        Self {
            capacity_bytes,
            retention,
            delay_levels: delay_levels.to_vec(),
            log: BTreeMap::new(),
            log_end: 0,
            record_bytes: 0,
            newest_time: 0,
            topics: BTreeMap::new(),
            keys: BTreeSet::new(),
            documents: BTreeMap::new(),
            trimmed: BTreeMap::new(),
        }
    }

    /// What a broker needs to start, or start again, on this store.
    pub fn recovered(&self) -> Recovered {
        let queues = self.topics.iter().flat_map(|(topic, queues)| {
            queues.iter().map(|(&id, queue)| (QueueName::new(topic.clone(), id), queue.bounds()))
        });
        let documents = self.documents.iter().map(|(&name, content)| (name.into(), content.clone()));
        Recovered {
            queues: queues.collect(),
            documents: documents.collect(),
            is_in_memory: true,
            last_store_ms: self.newest_time,
            ..Recovered::default()
        }
    }

    /// Runs a batch at once and gives its completions.
    pub fn submit(&mut self, mut batch: Batch) -> impl Iterator<Item = Completion> + use<> {
        batch.execute(self);
        let synced = batch.needs_sync().then(|| Completion::Synced { through: batch.id(), result: Ok(()) });
        let trimmed = core::mem::take(&mut self.trimmed);
        let trimmed = (!trimmed.is_empty()).then(|| Completion::Trimmed(trimmed.into_iter().collect()));
        [Some(Completion::Executed(batch)), synced, trimmed].into_iter().flatten()
    }

    /// Every record of `topic`, in the order in which they were stored.
    pub fn records(&self, topic: &str) -> Vec<Bytes> {
        let is_in_topic =
            |bytes: &&Bytes| StoredRecord::parse(bytes).is_ok_and(|record| record.topic() == topic.as_bytes());
        self.log.values().filter(is_in_topic).cloned().collect()
    }

    /// Changes the bytes of the record at `log_offset`, as a faulty disk would.
    #[cfg(test)]
    pub(crate) fn damage(&mut self, log_offset: u64, change: impl FnOnce(&mut [u8])) {
        let mut record = self.log[&log_offset].to_vec();
        change(&mut record);
        self.log.insert(log_offset, record.into());
    }

    /// The entry at `offset` of a queue, for a test to damage.
    #[cfg(test)]
    pub(crate) fn entry_mut(&mut self, topic: &str, id: u32, offset: usize) -> &mut Entry {
        &mut self.topics.get_mut(topic).unwrap().get_mut(&id).unwrap().entries[offset]
    }

    #[cfg(test)]
    pub(crate) fn remove_document(&mut self, name: &str) {
        self.documents.remove(name);
    }

    /// The memory that the records take. Small ones take more for their bookkeeping than for their bytes.
    fn used_bytes(&self) -> u64 {
        self.record_bytes + RECORD_OVERHEAD_BYTES * self.log.len() as u64 + KEY_BYTES * self.keys.len() as u64
    }

    fn queue(&self, topic: &str, id: u32) -> Option<&Queue> {
        self.topics.get(topic)?.get(&id)
    }

    fn oldest(&self) -> Option<StoredRecord<'_>> {
        StoredRecord::parse(self.log.first_key_value()?.1).ok()
    }

    fn expire(&mut self, now: i64) {
        let cutoff = now.saturating_sub(self.retention.as_millis().try_into().unwrap_or(i64::MAX));
        while let Some(oldest) = self.oldest().filter(|oldest| oldest.store_time() < cutoff) {
            let name = QueueName::new(oldest.topic_name().unwrap_or_default(), oldest.queue_id());
            self.remove(oldest.log_offset());
            if let Some(queue) = self.topics.get_mut(&name.topic).and_then(|queues| queues.get_mut(&name.id)) {
                queue.entries.pop_front();
                queue.min += 1;
                self.trimmed.insert(name, queue.min);
            }
        }
    }

    fn remove(&mut self, log_offset: u64) {
        let bytes = self.log.remove(&log_offset).unwrap_or_default();
        self.record_bytes -= bytes.len() as u64;
        for record in StoredRecords::new(&bytes) {
            for hash in record.indexed_properties().key_hashes() {
                self.keys.remove(&(hash, log_offset));
            }
        }
    }
}

impl Backend for MemoryStore {
    fn stage(&mut self, records: &mut [u8]) -> Result<(), Error> {
        let first = StoredRecord::parse(records)?;
        let topic = first.topic_name()?;
        self.expire(first.store_time());
        if self.used_bytes() + records.len() as u64 > self.capacity_bytes {
            let message = format!(
                "the in-memory store is full: {} of {} bytes are in use; delete a topic or use a store on disk",
                self.used_bytes(),
                self.capacity_bytes
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }

        let topic = self.topics.get_key_value(topic).map_or_else(|| topic.into(), |(topic, _)| topic.clone());
        let queue = self.topics.entry(topic).or_default().entry(first.queue_id()).or_default();
        Placement::new(self.log_end, queue.bounds().max, self.newest_time).apply(records, |record| {
            let properties = record.indexed_properties();
            queue.entries.push_back(properties.entry(&self.delay_levels));
            self.keys.extend(properties.key_hashes().map(|hash| (hash, record.log_offset())));
            self.log.insert(record.log_offset(), Bytes::copy_from_slice(record.as_bytes()));
            self.newest_time = record.store_time();
        });
        self.log_end += records.len() as u64;
        self.record_bytes += records.len() as u64;
        Ok(())
    }

    fn write_staged(&mut self, _records: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds {
        self.queue(topic, queue_id).map(Queue::bounds).unwrap_or_default()
    }

    fn entries(&mut self, topic: &str, queue_id: u32, offsets: Range<u64>) -> Result<Vec<Entry>, Error> {
        let Some(queue) = self.queue(topic, queue_id) else { return Ok(Vec::new()) };
        let index = |offset| (offset - queue.min) as usize;
        Ok(queue.entries.range(index(offsets.start)..index(offsets.end)).copied().collect())
    }

    fn read_log(&mut self, offset: u64, buffer: &mut [u8]) -> Result<bool, Error> {
        let bytes = self
            .log
            .range(..=offset)
            .next_back()
            .and_then(|(start, record)| record.get(usize::try_from(offset - start).ok()?..)?.get(..buffer.len()));
        Ok(bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some())
    }

    fn key_candidates(&mut self, hash: u32, times: &RangeInclusive<i64>, limit: usize) -> Result<Vec<u64>, Error> {
        let in_time = |offset: &u64| StoredRecords::new(&self.log[offset]).any(|it| times.contains(&it.store_time()));
        let offsets = self.keys.range((hash, 0)..=(hash, u64::MAX)).rev().map(|&(_, offset)| offset);
        Ok(offsets.filter(in_time).take(limit).collect())
    }

    fn delete_topic(&mut self, topic: &Arc<str>) {
        self.trimmed.retain(|queue, _| queue.topic != *topic);
        for entry in self.topics.remove(topic).into_iter().flat_map(BTreeMap::into_values).flat_map(|it| it.entries) {
            self.remove(entry.log_offset);
        }
    }

    fn save(&mut self, name: &'static str, content: Bytes) {
        self.documents.insert(name, content);
    }

    fn set_retention(&mut self, policy: &RetentionPolicy) {
        self.retention = policy.keep_for;
    }

    fn status(&mut self) -> Result<Status, Error> {
        Ok(Status {
            log_start: self.oldest().map_or(self.log_end, |oldest| oldest.log_offset()),
            log_end: self.log_end,
            last_file_start: 0,
            earliest_store_ms: self.oldest().map(|oldest| oldest.store_time()),
            used_bytes: self.used_bytes(),
            capacity_bytes: self.capacity_bytes,
            unsynced_bytes: 0,
            refusal: None,
        })
    }
}

impl Queue {
    fn bounds(&self) -> Bounds {
        Bounds { min: self.min, max: self.min + self.entries.len() as u64 }
    }
}
