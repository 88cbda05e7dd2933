//! The requests that read records.
//!
//! A bad record is noted and passed over, since it will be just as bad the next time. A failed read of the disk is an
//! error, since the next one may succeed.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::span::Span;
use super::{
    Backend, BadRecord, Bounds, Damage, Entry, Error, KeyQuery, Page, QueueName, Read, StoredRecord, TimePosition,
};

/// The most records that one search by key reads. All match, except for hash collisions and deleted topics.
pub(super) const MAX_KEY_CANDIDATES: usize = 1024;
/// The most records that one step of a search by time looks at to find a store time that it can trust.
const MAX_TIME_PROBES: usize = 256;

pub(super) struct Reader<'a, S> {
    pub(super) store: &'a mut S,
    pub(super) bad_records: &'a mut Vec<BadRecord>,
}

impl<S: Backend> Reader<'_, S> {
    pub(super) fn entries(&mut self, queue: &QueueName, offsets: Range<u64>) -> Result<Vec<Entry>, Error> {
        let bounds = self.store.bounds(&queue.topic, queue.id);
        if offsets.is_empty() || !bounds.contains(offsets.start) {
            return Ok(Vec::new());
        }
        self.store.entries(&queue.topic, queue.id, offsets.start..offsets.end.min(bounds.max))
    }

    pub(super) fn read(&mut self, request: &Read) -> Result<Page, Error> {
        let Read { queue, offset, .. } = request;
        let bounds = self.store.bounds(&queue.topic, queue.id);
        let scan = request.scan_count();
        let mut page = Page { records: Bytes::new(), entries: Vec::new(), next_offset: *offset, bounds };
        if !bounds.contains(*offset) || scan == 0 {
            return Ok(page);
        }

        let end = bounds.max.min(offset.saturating_add(scan as u64));
        let mut chosen = Vec::new();
        let mut size = 0;
        for entry in self.store.entries(&queue.topic, queue.id, *offset..end)? {
            if chosen.len() == request.max_count {
                break;
            }
            // A code below the range of a hash points into Apache's `consumequeue_ext`, and says nothing of the tag.
            let unknown_tag = entry.tag_code < i64::from(i32::MIN);
            if request.tag_codes.as_ref().is_none_or(|codes| unknown_tag || codes.contains(&entry.tag_code)) {
                if !chosen.is_empty() && size + entry.size as usize > request.max_bytes {
                    break;
                }
                size += entry.size as usize;
                chosen.push((page.next_offset, entry));
            }
            page.next_offset += 1;
        }

        let mut records = Vec::with_capacity(size);
        let mut span = Span::new(self.store);
        page.entries.reserve_exact(chosen.len());
        for (index, &(offset, entry)) in chosen.iter().enumerate() {
            let start = records.len();
            let later = chosen[index + 1..].iter().map(|&(_, entry)| entry);
            let found = span.copy_record(self.store, entry, later, &mut records);
            match found.and_then(|found| self.check_record(queue, offset, entry, found.then(|| &mut records[start..])))
            {
                Ok(true) => page.entries.push(entry),
                Ok(false) => records.truncate(start),
                Err(error) if page.entries.is_empty() => return Err(error),
                // What was read goes out now, and the next read starts at the record that failed.
                Err(_) => {
                    records.truncate(start);
                    page.next_offset = offset;
                    break;
                }
            }
        }
        page.records = records.into();
        Ok(page)
    }

    /// A body can hold bytes that look like a record, so only a record that its queue points back to counts.
    pub(super) fn record_at(&mut self, log_offset: u64) -> Result<Option<Vec<u8>>, Error> {
        let mut prefix = [0; StoredRecord::PREFIX_SIZE];
        // Any offset may be asked for. Damage is noted only where the bytes themselves say that a record starts.
        if !self.store.read_log(log_offset, &mut prefix)? || StoredRecord::announced_log_offset(&prefix) != log_offset {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        // The last byte comes first, so that a false size allocates nothing beyond the log's end.
        if let Ok(size) = StoredRecord::announced_size(&prefix, log_offset)
            && self.store.read_log(log_offset + size as u64 - 1, &mut [0])?
        {
            bytes = vec![0; size];
            self.store.read_log(log_offset, &mut bytes)?;
        }
        let position = match StoredRecord::parse(&bytes) {
            Ok(record) => self.position_of(record)?,
            Err(_) => None,
        };
        match StoredRecord::announced_size(&prefix, log_offset).and_then(|_| StoredRecord::verify(&bytes, log_offset)) {
            Ok(_) => Ok(position.map(|_| bytes)),
            Err(damage) => {
                self.bad_records.push(BadRecord { log_offset, position, damage });
                Ok(None)
            }
        }
    }

    pub(super) fn store_time(&mut self, queue: &QueueName, offset: u64) -> Result<Option<i64>, Error> {
        let Some(entry) = self.entry_at(&queue.topic, queue.id, offset)? else { return Ok(None) };
        let mut prefix = [0; StoredRecord::PREFIX_SIZE];
        let checked = match self.store.read_log(entry.log_offset, &mut prefix)? {
            true => StoredRecord::announced_size(&prefix, entry.log_offset).map(drop),
            false => Err(Damage::Entry),
        };
        Ok(self.is_sound(queue, offset, entry, checked).then(|| StoredRecord::announced_store_time(&prefix)))
    }

    /// A binary search. A wrong clock leaves store times that are out of order, and they must not decide a step.
    pub(super) fn search(&mut self, queue: &QueueName, time: i64, now: i64) -> Result<TimePosition, Error> {
        let Bounds { min: mut low, max: mut high } = self.store.bounds(&queue.topic, queue.id);
        let mut before = None;
        let mut at = None;
        // The first step looks at the oldest record, whose time is a lower bound for all the others.
        let mut middle = low;
        while low < high {
            let in_order = before.unwrap_or(i64::MIN)..=at.unwrap_or(now);
            let mut probed = self.probe(queue, middle..high, &in_order)?;
            // If the few records that are left there are all too old, the clock was behind when they were stored.
            if high - middle <= MAX_TIME_PROBES as u64 && time <= now {
                probed = probed.filter(|(_, stored)| stored >= in_order.start());
            }
            match probed {
                Some((offset, stored)) if stored < time => {
                    low = offset + 1;
                    before = Some(stored);
                }
                Some((_, stored)) => {
                    high = middle;
                    at = Some(stored);
                }
                // No time is known there. A position that is too early repeats messages, but skips none.
                None if middle > low => high = middle,
                None => low = high.min(low + MAX_TIME_PROBES as u64),
            }
            middle = low.midpoint(high);
        }
        Ok(TimePosition { offset: low, at, before })
    }

    pub(super) fn find_key(&mut self, query: &KeyQuery) -> Result<Vec<u8>, Error> {
        let hash = super::stored::key_hash(query.topic.as_bytes(), query.key.as_bytes());
        // Each candidate may cost a read of the disk, and nearly all match, so a few are tried first.
        let mut limit = query.max_count.saturating_mul(2).min(MAX_KEY_CANDIDATES);
        loop {
            let candidates = self.store.key_candidates(hash, &query.times, limit)?;
            let has_all = candidates.len() < limit || limit == MAX_KEY_CANDIDATES;
            let (records, is_full) = self.matching_records(query, candidates)?;
            if has_all || is_full {
                return Ok(records);
            }
            limit = MAX_KEY_CANDIDATES;
        }
    }

    /// The records at `candidates` that `query` asks for, and whether they have reached one of its limits.
    fn matching_records(&mut self, query: &KeyQuery, mut candidates: Vec<u64>) -> Result<(Vec<u8>, bool), Error> {
        candidates.dedup();
        let mut records = Vec::new();
        let mut count = 0;
        for log_offset in candidates {
            if count == query.max_count {
                break;
            }
            let Some(bytes) = self.record_at(log_offset)? else { continue };
            let matches = StoredRecord::parse(&bytes).is_ok_and(|record| {
                record.topic() == query.topic.as_bytes()
                    && query.times.contains(&record.store_time())
                    && record.indexed_properties().keys().any(|key| *key == *query.key)
            });
            if matches {
                if count > 0 && records.len() + bytes.len() > query.max_bytes {
                    return Ok((records, true));
                }
                records.extend_from_slice(&bytes);
                count += 1;
            }
        }
        Ok((records, count == query.max_count))
    }

    /// Whether what the log has for `offset` of `queue`, if anything, is a sound record and the one that is meant.
    fn check_record(
        &mut self,
        queue: &QueueName,
        offset: u64,
        entry: Entry,
        found: Option<&mut [u8]>,
    ) -> Result<bool, Error> {
        let Some(buffer) = found else { return Ok(self.is_sound(queue, offset, entry, Err(Damage::Entry))) };
        let is_of_queue = |record: &StoredRecord<'_>| {
            (record.size(), record.topic(), record.queue_id())
                == (entry.size as usize, queue.topic.as_bytes(), queue.id)
        };
        let record = StoredRecord::verify(buffer, entry.log_offset);
        let checked = match record.and_then(|record| Some(record).filter(is_of_queue).ok_or(Damage::Entry)) {
            Ok(record) if record.queue_offset() == offset => Ok(()),
            Ok(record) if self.position_of(record)?.is_some() => Err(Damage::Entry),
            // Apache's recovery can shift a queue against its records. Consumers commit the offset that a record names.
            Ok(_) => {
                StoredRecord::set_queue_offset(buffer, offset);
                Ok(())
            }
            Err(damage) => Err(damage),
        };
        Ok(self.is_sound(queue, offset, entry, checked))
    }

    /// Notes the record as bad if its check has failed.
    fn is_sound(&mut self, queue: &QueueName, offset: u64, entry: Entry, checked: Result<(), Damage>) -> bool {
        if let Err(damage) = checked {
            let position = Some((queue.clone(), offset));
            self.bad_records.push(BadRecord { log_offset: entry.log_offset, position, damage });
        }
        checked.is_ok()
    }

    /// The first of `offsets` with a store time that is `in_order`, or failing that the first with any, and its time.
    fn probe(
        &mut self,
        queue: &QueueName,
        offsets: Range<u64>,
        in_order: &RangeInclusive<i64>,
    ) -> Result<Option<(u64, i64)>, Error> {
        let mut first = None;
        for offset in offsets.take(MAX_TIME_PROBES) {
            let Some(stored) = self.store_time(queue, offset)? else { continue };
            if in_order.contains(&stored) {
                return Ok(Some((offset, stored)));
            }
            first = first.or(Some((offset, stored)));
        }
        Ok(first)
    }

    /// The queue and offset that `record` names, if the entry there points back to it.
    fn position_of(&mut self, record: StoredRecord<'_>) -> Result<Option<(QueueName, u64)>, Error> {
        let Ok(topic) = str::from_utf8(record.topic()) else { return Ok(None) };
        let id = record.queue_id();
        let offset = record.queue_offset();
        let entry = self.entry_at(topic, id, offset)?.filter(|entry| entry.log_offset == record.log_offset());
        Ok(entry.map(|_| (QueueName::new(topic, id), offset)))
    }

    fn entry_at(&mut self, topic: &str, queue_id: u32, offset: u64) -> Result<Option<Entry>, Error> {
        if !self.store.bounds(topic, queue_id).contains(offset) {
            return Ok(None);
        }
        Ok(self.store.entries(topic, queue_id, offset..offset + 1)?.pop())
    }
}
