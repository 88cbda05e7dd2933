//! Batches of requests to a store.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

use bytes::{Bytes, BytesMut};

use super::{Appended, BadRecord, Content, Error, QueueName, ReplicaFile, Reply, RetentionPolicy};
use crate::message::Record;
use crate::wire::EncodeError;

/// Requests on their way to a store, and then their replies on the way back.
///
/// The broker fills a batch again once it has come back, so appends allocate nothing.
#[derive(Debug)]
pub struct Batch {
    id: u64,
    needs_sync: bool,
    /// The records of all appends, back to back. A store fills in their offsets in place,
    /// and writes them from here.
    pub(super) records: BytesMut,
    pub(super) steps: Vec<Step>,
    pub(super) replies: Vec<Result<Reply, Error>>,
    pub(super) bad_records: Vec<BadRecord>,
}

/// What a store tells the broker.
#[derive(Debug)]
#[non_exhaustive]
pub enum Completion {
    /// A batch has run and holds its replies.
    Executed(Batch),
    /// The outcome for every batch up to `through` that no earlier `Synced` covered.
    Synced {
        /// The id of the newest batch covered. It has already come back in [`Completion::Executed`].
        through: u64,
        /// An error means that these batches may not survive a power loss.
        result: Result<(), Error>,
    },
    /// Retention has removed old records: the queues that lost some, each with its new first offset.
    Trimmed(Vec<(QueueName, u64)>),
    /// A [separate read](crate::broker::Broker::poll_separate_read) has run and holds its replies. They have no record
    /// whose removal an earlier completion has reported.
    Read(Batch),
}

/// Anything that a store does other than [appending](Batch::append_records).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Request {
    /// Reads from a queue. Gives [`Reply::Page`].
    Read(Read),
    /// Fetches the record that starts at this offset of the log. Any number is safe to ask for. Gives
    /// [`Reply::Record`].
    Record(u64),
    /// Asks when one record of a queue was stored. Gives [`Reply::StoreTime`].
    StoreTime {
        /// The record's queue.
        queue: QueueName,
        /// Its position there.
        offset: u64,
    },
    /// Finds where a time falls in a queue. Gives [`Reply::Position`].
    Search {
        /// The queue to search.
        queue: QueueName,
        /// A store time, in Unix milliseconds.
        time: i64,
        /// The present. A store time after it was taken from a wrong clock.
        now: i64,
    },
    /// Finds records by key, newest first. Gives [`Reply::Records`].
    FindKey(KeyQuery),
    /// Forgets a topic's queues, so that they start again at 0. Needs a sync. Gives [`Reply::Done`].
    DeleteTopic(Arc<str>),
    /// Replaces a document, which comes back in [`Recovered`](super::Recovered) at the next start. Needs a sync.
    /// Gives [`Reply::Done`].
    Save {
        /// Its file name in Apache's `config` folder, such as `topics.json`. It must end in `.json`.
        name: &'static str,
        /// Its whole content.
        content: Bytes,
    },
    /// Asks how full the store is. Gives [`Reply::Status`].
    Status,
    /// Reads the raw log, for a slave. Gives [`Reply::Log`], which ends with its file at the latest.
    Log {
        /// The offsets wanted. The piece starts later if retention has removed the first.
        range: Range<u64>,
        /// The most bytes to return.
        max_bytes: usize,
    },
    /// Reads the end of the raw log. Gives [`Reply::Log`].
    LogTail {
        /// The most bytes to return.
        max_bytes: usize,
    },
    /// Appends a master's records, back to back, at the offsets that they name. Each must follow the one before, or
    /// start the next file; an empty log may start with any file. Gives [`Reply::Copied`].
    Copy(Bytes),
    /// Changes when records are removed, until the store is closed. Gives [`Reply::Done`].
    SetRetention(Box<RetentionPolicy>),
    /// Reads entries of a queue, without their records. Gives [`Reply::Entries`].
    Entries {
        /// The queue to read.
        queue: QueueName,
        /// The positions wanted. There are none if the queue does not hold the first.
        offsets: Range<u64>,
    },
    /// Has retention remove what has expired, whatever the hour. Gives [`Reply::Done`] before it has.
    RemoveExpired,
    /// Removes every record that does not end at or before `offset` from the log, the queues and the key index. Gives
    /// [`Reply::Cut`] once that would survive a power loss.
    Cut {
        /// Any number. At or past the log's end it removes nothing, and at or before the log's start everything.
        offset: u64,
    },
    /// Replaces or removes a file, which comes back in [`Recovered`](super::Recovered) at the next start. A crash
    /// leaves the old content or the new. Gives [`Reply::Done`] once the change would survive a power loss.
    SaveReplicaFile {
        /// Which file.
        file: ReplicaFile,
        /// Its whole content, or `None` to remove it.
        content: Option<Bytes>,
    },
    /// Like [`Save`](Self::Save), for a document that has yet to be rendered.
    #[doc(hidden)]
    SaveDeferred { name: &'static str, content: Content },
    /// Like `SaveDeferred`, but no sync covers the document. It is saved some time after the records ahead of it.
    #[doc(hidden)]
    SaveInBackground { name: &'static str, content: Content },
}

/// A read from one queue. It stops at whichever limit it meets first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Read {
    /// The queue to read.
    pub queue: QueueName,
    /// The first position to look at. Outside the queue's [`Bounds`](super::Bounds), the page is empty.
    pub offset: u64,
    /// The most records to return.
    pub max_count: usize,
    /// The most bytes to return. The first record is returned whatever its size.
    pub max_bytes: usize,
    /// The most positions to look at, matching or not.
    pub max_scan: usize,
    /// If set, only records with one of these [tag codes](super::Entry::tag_code) are returned.
    pub tag_codes: Option<Arc<[i64]>>,
}

/// A search for the records whose `UNIQ_KEY`, or one of whose `KEYS`, is `key`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyQuery {
    /// The topic that the records were stored in.
    pub topic: Arc<str>,
    /// The key.
    pub key: Arc<str>,
    /// The store times to consider, in Unix milliseconds.
    pub times: RangeInclusive<i64>,
    /// The most records to return.
    pub max_count: usize,
    /// The most bytes to return. The first record is returned whatever its size.
    pub max_bytes: usize,
}

#[derive(Debug)]
pub(super) enum Step {
    /// Appends the next so many bytes of the batch's records.
    Append(usize),
    /// Boxed so that the far more common append stays small.
    Other(Box<Request>),
}

impl Batch {
    /// An empty batch. Ids must rise in the order in which batches are submitted.
    pub fn new(id: u64) -> Self {
        Self {
            id,
            needs_sync: false,
            records: BytesMut::new(),
            steps: Vec::new(),
            replies: Vec::new(),
            bad_records: Vec::new(),
        }
    }

    /// Empties the batch and gives it a new id, keeping its buffers.
    pub fn reset(&mut self, id: u64) {
        self.id = id;
        self.needs_sync = false;
        self.records.clear();
        // Back to the start of the buffer, unless a reply still shares it.
        let _ = self.records.try_reclaim(self.records.capacity() + 1);
        self.steps.clear();
        self.replies.clear();
        self.bad_records.clear();
    }

    /// Appends one record, or several for the same queue, which then get consecutive offsets or fail together. Gives
    /// [`Reply::Appended`].
    ///
    /// The store fills in each record's queue offset and log offset, and may raise its store time by up to a second:
    /// see [`Placement`](super::Placement).
    ///
    /// # Errors
    ///
    /// If a record cannot be [encoded](Record::try_encode). The batch is then as it was.
    pub fn append_records(&mut self, records: &[Record<'_>]) -> Result<(), EncodeError> {
        records.iter().try_for_each(Record::check_encodable)?;
        self.append(|buffer| records.iter().for_each(|record| record.encode(buffer)));
        Ok(())
    }

    /// Like [`append_records`](Self::append_records), for the records that `encode` adds to the buffer.
    pub(crate) fn append(&mut self, encode: impl FnOnce(&mut BytesMut)) {
        let start = self.records.len();
        encode(&mut self.records);
        self.steps.push(Step::Append(self.records.len() - start));
    }

    /// Adds any other request.
    pub fn push(&mut self, request: Request) {
        self.needs_sync |=
            matches!(request, Request::DeleteTopic(_) | Request::Save { .. } | Request::SaveDeferred { .. });
        self.steps.push(Step::Other(request.into()));
    }

    /// Asks for a [`Completion::Synced`] that covers this batch and all before it.
    pub fn request_sync(&mut self) {
        self.needs_sync = true;
    }

    /// The id that the batch was given.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether a [`Completion::Synced`] will cover this batch.
    pub fn needs_sync(&self) -> bool {
        self.needs_sync
    }

    /// How many requests wait to be run, appends included.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether there is nothing to run and no sync to ask for.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && !self.needs_sync
    }

    /// Whether it holds nothing but appends, and asks for no sync.
    pub fn only_appends(&self) -> bool {
        !self.needs_sync && self.steps.iter().all(|step| matches!(step, Step::Append(_)))
    }

    /// Whether it only reads queues, their records and the key index, as every
    /// [separate read](crate::broker::Broker::poll_separate_read) does.
    #[doc(hidden)]
    pub fn only_reads_queues(&self) -> bool {
        let is_read = |step: &Step| matches!(step, Step::Other(request) if request.is_queue_read());
        !self.needs_sync && self.steps.iter().all(is_read)
    }

    /// The requests that wait to be run, in order and without the appends.
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.steps.iter().filter_map(|step| match step {
            Step::Append(_) => None,
            Step::Other(request) => Some(&**request),
        })
    }

    /// How many bytes of records it appends or [copies](Request::Copy), if it does nothing else and asks for no sync.
    #[doc(hidden)]
    pub fn only_writes(&self) -> Option<usize> {
        let sizes = self.steps.iter().map(|step| match step {
            Step::Append(size) => Some(*size),
            Step::Other(request) => match &**request {
                Request::Copy(records) => Some(records.len()),
                _ => None,
            },
        });
        if self.needs_sync { None } else { sizes.sum() }
    }

    /// How many bytes of records wait to be appended.
    pub fn record_bytes(&self) -> usize {
        self.records.len()
    }

    /// The log's end after the last append of a batch that has run, if one has succeeded.
    pub fn log_end(&self) -> Option<u64> {
        self.replies.iter().rev().find_map(|reply| match reply {
            Ok(Reply::Appended(appended)) => Some(appended.log_end()),
            _ => None,
        })
    }

    /// The appends of a batch that has run, but for those that have failed.
    pub(crate) fn appended(&self) -> impl Iterator<Item = &Appended> {
        self.replies.iter().filter_map(|reply| match reply {
            Ok(Reply::Appended(appended)) => Some(appended),
            _ => None,
        })
    }

    /// Takes the bad records that the reads of a batch have passed over.
    pub fn take_bad_records(&mut self) -> Vec<BadRecord> {
        core::mem::take(&mut self.bad_records)
    }

    /// Takes the replies of a batch that has run: one per request, in order.
    pub fn replies(&mut self) -> impl ExactSizeIterator<Item = Result<Reply, Error>> {
        self.replies.drain(..)
    }
}

impl Request {
    /// Whether it needs only a backend's `bounds`, `entries`, `read_log` and `key_candidates`.
    pub(crate) fn is_queue_read(&self) -> bool {
        matches!(
            self,
            Self::Read(_)
                | Self::Record(_)
                | Self::StoreTime { .. }
                | Self::Search { .. }
                | Self::FindKey(_)
                | Self::Entries { .. }
        )
    }
}

impl KeyQuery {
    /// A search at all store times, with no limit on what it returns.
    pub fn new(topic: impl Into<Arc<str>>, key: impl Into<Arc<str>>) -> Self {
        Self { topic: topic.into(), key: key.into(), times: 0..=i64::MAX, max_count: usize::MAX, max_bytes: usize::MAX }
    }
}

impl Read {
    /// A read of every record from `offset` on.
    pub fn new(queue: QueueName, offset: u64) -> Self {
        Self { queue, offset, max_count: usize::MAX, max_bytes: usize::MAX, max_scan: usize::MAX, tag_codes: None }
    }

    /// A read of the one record at `offset`.
    pub fn one(queue: QueueName, offset: u64) -> Self {
        Self { queue, offset, max_count: 1, max_bytes: 0, max_scan: 1, tag_codes: None }
    }

    /// The most positions that it looks at.
    #[doc(hidden)]
    pub fn scan_count(&self) -> usize {
        if self.tag_codes.is_some() { self.max_scan } else { self.max_scan.min(self.max_count) }
    }
}
