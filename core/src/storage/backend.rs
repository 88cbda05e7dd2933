//! The meaning of each request, in terms of the few things that differ between stores.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::batch::Step;
use super::{
    Appended, Batch, Bounds, Entry, Error, ErrorKind, KeyQuery, LogFiles, Page, QueueName, Read, Reply, Request,
    Status, StoredRecord, TimePosition,
};

/// The most records that one search by key reads. Only hash collisions and deleted topics make it read in vain.
const MAX_KEY_CANDIDATES: usize = 1024;

/// A log of records with queues and a key index over it. [`Batch::execute`] runs requests on one.
pub trait Backend {
    /// Gives the records of one append their place, with [`Stamp`](super::Stamp). They are well formed and belong to
    /// one queue. On an error nothing has changed.
    fn stage(&mut self, records: &mut [u8]) -> Result<(), Error>;

    /// Writes everything staged since the last call, which `records` holds back to back. On an error it is all
    /// unstaged. No method but `stage` is called while records are staged.
    fn write_staged(&mut self, records: &[u8]) -> Result<(), Error>;

    /// The positions that a queue holds; `0..0` if it was never written.
    fn bounds(&self, topic: &str, queue_id: u32) -> Bounds;

    /// The entries at `offsets`, which is not empty and lies within the queue's bounds.
    fn entries(&mut self, topic: &str, queue_id: u32, offsets: Range<u64>) -> Result<Vec<Entry>, Error>;

    /// Fills `buffer` from `offset` of the log, or gives `false` if no record can lie there.
    fn read_log(&mut self, offset: u64, buffer: &mut [u8]) -> Result<bool, Error>;

    /// The log offsets of at most `limit` records, newest first, that may have a key with this
    /// [hash](super::Lookups::key_hashes) and a store time within `times`.
    fn key_candidates(&mut self, hash: u32, times: &RangeInclusive<i64>, limit: usize) -> Result<Vec<u64>, Error>;

    /// Forgets a topic's queues.
    fn delete_topic(&mut self, topic: &Arc<str>);

    /// Replaces a document.
    fn save(&mut self, name: &'static str, content: Bytes);

    /// How full the store is.
    fn status(&mut self) -> Result<Status, Error>;

    /// The log as files. A store without them cannot be a master or a slave.
    fn files(&mut self) -> Result<&mut dyn LogFiles, Error> {
        Err(Error::new(ErrorKind::Illegal, "replication needs a store on disk"))
    }
}

impl Batch {
    /// Runs the requests on `store`, leaving their [replies](Self::replies). Consecutive appends share one write.
    #[doc(hidden)]
    pub fn execute(&mut self, store: &mut impl Backend) {
        let mut steps = mem::take(&mut self.steps);
        let mut staged = Staged::default();
        for (index, step) in steps.iter().enumerate() {
            let reply = match step {
                Step::Append(size) => {
                    let records = &mut self.records[staged.bytes..][..*size];
                    let Err(error) = check_append(records).and_then(|()| store.stage(records)) else {
                        staged.bytes += size;
                        continue;
                    };
                    self.write_staged(store, &steps[staged.first_step..index], staged.bytes);
                    drop(self.records.split_to(*size));
                    Err(error)
                }
                Step::Other(request) => {
                    self.write_staged(store, &steps[staged.first_step..index], staged.bytes);
                    answer(store, request)
                }
            };
            self.replies.push(reply);
            staged = Staged { first_step: index + 1, bytes: 0 };
        }
        self.write_staged(store, &steps[staged.first_step..], staged.bytes);
        steps.clear();
        self.steps = steps;
    }

    fn write_staged(&mut self, store: &mut impl Backend, appends: &[Step], bytes: usize) {
        if appends.is_empty() {
            return;
        }
        let mut records = self.records.split_to(bytes).freeze();
        let written = store.write_staged(&records);
        for step in appends {
            if let Step::Append(size) = step {
                self.replies.push(written.clone().map(|()| Reply::Appended(Appended(records.split_to(*size)))));
            }
        }
    }
}

#[derive(Default)]
struct Staged {
    first_step: usize,
    bytes: usize,
}

fn check_append(records: &[u8]) -> Result<(), Error> {
    let illegal = |reason| Error::new(ErrorKind::Illegal, format!("not stored: {reason}"));
    let first = StoredRecord::parse(records)?;
    let mut record = first;
    let mut rest = records;
    loop {
        if (record.topic(), record.queue_id()) != (first.topic(), first.queue_id()) {
            return Err(illegal("the records of one append must share a queue"));
        }
        if !record.is_queued() {
            return Err(illegal("sysFlag marks the message as prepared or rolled back, so nobody could consume it"));
        }
        if record.may_be_torn() {
            return Err(illegal("the properties end in NUL or hold 512 in a row, which reads as a torn write"));
        }
        rest = &rest[record.size()..];
        if rest.is_empty() {
            return Ok(());
        }
        record = StoredRecord::parse(rest)?;
    }
}

fn answer(store: &mut impl Backend, request: &Request) -> Result<Reply, Error> {
    Ok(match request {
        Request::Read(request) => Reply::Page(read(store, request)?),
        Request::Record(log_offset) => Reply::Record(record_at(store, *log_offset)?.map(Bytes::from)),
        Request::StoreTime { queue, offset } => Reply::StoreTime(store_time(store, queue, *offset)?),
        Request::Search { queue, time } => Reply::Position(search(store, queue, *time)?),
        Request::FindKey(query) => Reply::Records(find_key(store, query)?.into()),
        Request::DeleteTopic(topic) => {
            store.delete_topic(topic);
            Reply::Done
        }
        Request::Save { name, content } => {
            store.save(name, content.clone());
            Reply::Done
        }
        Request::Status => Reply::Status(store.status()?),
        Request::Log { range, max_bytes } => Reply::Log(store.files()?.log(range.clone(), *max_bytes)?),
        Request::LogTail { max_bytes } => Reply::Log(store.files()?.log_tail(*max_bytes)?),
        Request::Copy(records) => Reply::Copied(store.files()?.copy(records)?),
    })
}

fn read(store: &mut impl Backend, request: &Read) -> Result<Page, Error> {
    let Read { queue, offset, .. } = request;
    let bounds = store.bounds(&queue.topic, queue.id);
    let scan = if request.tag_codes.is_some() { request.max_scan } else { request.max_scan.min(request.max_count) };
    let mut page = Page { records: Bytes::new(), entries: Vec::new(), next_offset: *offset, bounds };
    if !bounds.contains(*offset) || scan == 0 {
        return Ok(page);
    }

    let end = bounds.max.min(offset.saturating_add(scan as u64));
    let mut chosen = Vec::new();
    let mut size = 0;
    for entry in store.entries(&queue.topic, queue.id, *offset..end)? {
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
    for (offset, entry) in chosen {
        match read_entry(store, queue, offset, entry, &mut records) {
            Ok(()) => page.entries.push(entry),
            Err(error) if page.entries.is_empty() => return Err(error),
            // The sound records go out now; the next read starts at the bad one and reports it.
            Err(_) => {
                page.next_offset = offset;
                break;
            }
        }
    }
    page.records = records.into();
    Ok(page)
}

/// Adds the record at `offset` of `queue` to `records`, if it is sound and the one that the entry promises.
fn read_entry(
    store: &mut impl Backend,
    queue: &QueueName,
    offset: u64,
    entry: Entry,
    records: &mut Vec<u8>,
) -> Result<(), Error> {
    let start = records.len();
    records.resize(start + entry.size as usize, 0);
    let buffer = &mut records[start..];
    let checked = store.read_log(entry.log_offset, buffer).and_then(|in_log| {
        let record =
            StoredRecord::verify(buffer, entry.log_offset).map_err(|damage| damaged(queue, offset, entry, damage))?;
        if in_log
            && record.size() == buffer.len()
            && (record.topic(), record.queue_id()) == (queue.topic.as_bytes(), queue.id)
        {
            return Ok(());
        }
        Err(damaged(queue, offset, entry, "the record there belongs elsewhere"))
    });
    checked.inspect_err(|_| records.truncate(start))
}

fn damaged(queue: &QueueName, offset: u64, entry: Entry, reason: impl core::fmt::Display) -> Error {
    let message = format!(
        "offset {offset} of {queue} is damaged, at log offset {}: {reason}; run `ogive store verify`",
        entry.log_offset
    );
    Error::new(ErrorKind::Unreadable, message)
}

/// A body can hold bytes that look like a record, so only a record that its queue points back to counts.
fn record_at(store: &mut impl Backend, log_offset: u64) -> Result<Option<Vec<u8>>, Error> {
    let mut prefix = [0; StoredRecord::PREFIX_SIZE];
    if !store.read_log(log_offset, &mut prefix)? {
        return Ok(None);
    }
    let Ok(size) = StoredRecord::announced_size(&prefix, log_offset) else { return Ok(None) };
    // The last byte comes first, so that a false size allocates nothing beyond the log's end.
    if !store.read_log(log_offset + size as u64 - 1, &mut [0])? {
        return Ok(None);
    }
    let mut bytes = alloc::vec![0; size];
    store.read_log(log_offset, &mut bytes)?;
    let Ok(record) = StoredRecord::verify(&bytes, log_offset) else { return Ok(None) };
    let Ok(topic) = str::from_utf8(record.topic()) else { return Ok(None) };
    let entry = entry_at(store, topic, record.queue_id(), record.queue_offset())?;
    Ok(entry.is_some_and(|entry| entry.log_offset == log_offset).then_some(bytes))
}

fn entry_at(store: &mut impl Backend, topic: &str, queue_id: u32, offset: u64) -> Result<Option<Entry>, Error> {
    if !store.bounds(topic, queue_id).contains(offset) {
        return Ok(None);
    }
    Ok(store.entries(topic, queue_id, offset..offset + 1)?.pop())
}

fn store_time(store: &mut impl Backend, queue: &QueueName, offset: u64) -> Result<Option<i64>, Error> {
    let Some(entry) = entry_at(store, &queue.topic, queue.id, offset)? else { return Ok(None) };
    let mut prefix = [0; StoredRecord::PREFIX_SIZE];
    store.read_log(entry.log_offset, &mut prefix)?;
    StoredRecord::announced_size(&prefix, entry.log_offset).map_err(|damage| damaged(queue, offset, entry, damage))?;
    Ok(Some(StoredRecord::announced_store_time(&prefix)))
}

fn search(store: &mut impl Backend, queue: &QueueName, time: i64) -> Result<TimePosition, Error> {
    let Bounds { min: mut low, max: mut high } = store.bounds(&queue.topic, queue.id);
    let (mut before, mut at) = (None, None);
    while low < high {
        let middle = low.midpoint(high);
        let stored = store_time(store, queue, middle)?;
        if stored < Some(time) {
            (low, before) = (middle + 1, stored);
        } else {
            (high, at) = (middle, stored);
        }
    }
    Ok(TimePosition { offset: low, at, before })
}

fn find_key(store: &mut impl Backend, query: &KeyQuery) -> Result<Vec<u8>, Error> {
    let hash = super::stored::key_hash(&query.topic, &query.key);
    let mut candidates = store.key_candidates(hash, &query.times, MAX_KEY_CANDIDATES)?;
    candidates.dedup();
    let (mut records, mut count) = (Vec::new(), 0);
    for log_offset in candidates {
        if count == query.max_count {
            break;
        }
        let Some(bytes) = record_at(store, log_offset)? else { continue };
        let matches = StoredRecord::parse(&bytes).is_ok_and(|record| {
            record.topic() == query.topic.as_bytes()
                && query.times.contains(&record.store_time())
                && record.lookups().keys().any(|key| key == &*query.key)
        });
        if matches {
            if count > 0 && records.len() + bytes.len() > query.max_bytes {
                break;
            }
            records.extend_from_slice(&bytes);
            count += 1;
        }
    }
    Ok(records)
}
