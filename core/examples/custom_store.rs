//! A store of your own: a `Backend` on plain vectors and maps, checked by the conformance suite.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::broker::BrokerConfig;
use ogive_core::storage::conformance::{self, TestedStore};
use ogive_core::storage::{
    Backend, Batch, Bounds, Completion, Entry, Error, Placement, QueueName, Recovered, Status, StoredRecord,
};

#[derive(Default)]
struct VecStore {
    delay_levels: Vec<Duration>,
    log: Vec<u8>,
    last_store_ms: i64,
    queues: BTreeMap<QueueName, Vec<Entry>>,
    /// For each key's hash, the log offset and the store time of its records, oldest first.
    keys: BTreeMap<u32, Vec<(u64, i64)>>,
    documents: BTreeMap<String, Bytes>,
}

impl Backend for VecStore {
    fn stage(&mut self, records: &mut [u8]) -> Result<(), Error> {
        let first = StoredRecord::parse(records)?;
        let queue = self.queues.entry(QueueName::new(first.topic_name()?, first.queue_id())).or_default();
        Placement::new(self.log.len() as u64, queue.len() as u64, self.last_store_ms).apply(records, |record| {
            let properties = record.indexed_properties();
            queue.push(properties.entry(&self.delay_levels));
            for hash in properties.key_hashes() {
                self.keys.entry(hash).or_default().push((record.log_offset(), record.store_time()));
            }
            self.last_store_ms = record.store_time();
        });
        self.log.extend_from_slice(records);
        Ok(())
    }

    /// Writing to a vector cannot fail, so `stage` has done it. A store on disk would write here.
    fn write_staged(&mut self, _records: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds {
        let length = self.queues.get(&QueueName::new(topic, queue_id)).map_or(0, Vec::len);
        Bounds { min: 0, max: length as u64 }
    }

    fn entries(&mut self, topic: &str, queue_id: u32, offsets: Range<u64>) -> Result<Vec<Entry>, Error> {
        Ok(self.queues[&QueueName::new(topic, queue_id)][offsets.start as usize..offsets.end as usize].to_vec())
    }

    fn read_log(&mut self, offset: u64, buffer: &mut [u8]) -> Result<bool, Error> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.log.get(offset..));
        let Some(bytes) = rest.and_then(|rest| rest.get(..buffer.len())) else { return Ok(false) };
        buffer.copy_from_slice(bytes);
        Ok(true)
    }

    fn key_candidates(&mut self, hash: u32, times: &RangeInclusive<i64>, limit: usize) -> Result<Vec<u64>, Error> {
        let newest_first = self.keys.get(&hash).into_iter().flatten().rev();
        Ok(newest_first.filter(|(_, time)| times.contains(time)).map(|&(offset, _)| offset).take(limit).collect())
    }

    fn delete_topic(&mut self, topic: &Arc<str>) {
        self.queues.retain(|queue, _| queue.topic != *topic);
    }

    fn save(&mut self, name: &'static str, content: Bytes) {
        self.documents.insert(name.into(), content);
    }

    fn status(&mut self) -> Result<Status, Error> {
        let mut status = Status::default();
        status.log_end = self.log.len() as u64;
        status.earliest_store_ms = StoredRecord::parse(&self.log).ok().map(|first| first.store_time());
        Ok(status)
    }
}

/// An event loop does the same: it gives `run`'s completions to `Broker::handle_storage`, and what `restart` returns to
/// `Broker::new`.
impl TestedStore for VecStore {
    fn run(&mut self, mut batch: Batch) -> Vec<Completion> {
        batch.execute(self);
        let synced = batch.needs_sync().then(|| Completion::Synced { through: batch.id(), result: Ok(()) });
        [Completion::Executed(batch)].into_iter().chain(synced).collect()
    }

    fn restart(&mut self) -> Recovered {
        let queues = self.queues.keys().map(|queue| (queue.clone(), self.bounds(&queue.topic, queue.id)));
        Recovered::new(queues.collect(), self.documents.clone(), self.last_store_ms)
    }
}

fn main() {
    let delay_levels = BrokerConfig::default().delay_levels().to_vec();
    conformance::check(|| VecStore { delay_levels: delay_levels.clone(), ..VecStore::default() });
    println!("the store keeps every rule");
}
