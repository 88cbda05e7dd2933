//! A store's replies, and what it holds when it opens.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use super::{Bounds, Copied, Cut, Damage, Entry, Error, LogPiece, QueueName, ReplicaFile, StoredRecord, StoredRecords};

/// What a store holds when it opens, for [`Broker::new`](crate::broker::Broker::new).
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    /// Every queue that was ever written and not deleted. From here on, [`Appended`] moves its end and
    /// [`Completion::Trimmed`](super::Completion::Trimmed) its start.
    pub(crate) queues: Vec<(QueueName, Bounds)>,
    /// The saved documents, by name.
    pub(crate) documents: BTreeMap<String, Bytes>,
    /// The replica files that exist.
    pub(crate) replica_files: BTreeMap<ReplicaFile, Bytes>,
    /// Where the log ends, if it is kept in [files](super::LogFiles).
    pub(crate) log_end: Option<u64>,
    /// Whether nothing that it holds outlives the process.
    pub(crate) is_in_memory: bool,
    /// The store time of the log's last record in Unix milliseconds, or 0 if there is none.
    pub(crate) last_store_ms: i64,
}

/// The answer to one request. Each [`Request`](super::Request) says which it gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    /// The records of an append, as stored.
    Appended(Appended),
    /// Part of a queue.
    Page(Page),
    /// One record, or `None` if no queue holds a sound one at that offset.
    Record(Option<Bytes>),
    /// Records back to back, possibly none.
    Records(Bytes),
    /// A store time in Unix milliseconds, or `None` if the offset is outside the queue or its record is bad.
    StoreTime(Option<i64>),
    /// Where a time falls in a queue.
    Position(TimePosition),
    /// How full the store is.
    Status(Status),
    /// Part of the raw log.
    Log(LogPiece),
    /// A master's records are stored.
    Copied(Copied),
    /// The request has taken effect.
    Done,
    /// Consecutive entries of a queue.
    Entries(Vec<Entry>),
    /// The log is cut.
    Cut(Cut),
}

/// The records of one append, with their offsets filled in.
///
/// It shares its batch's buffer, which is reused only once every `Appended` is dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended(pub(super) Bytes);

/// The result of a [`Read`](super::Read).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The matching records that are sound, back to back.
    pub records: Bytes,
    /// One entry for each of them.
    pub entries: Vec<Entry>,
    /// The first position that was neither returned nor passed over.
    pub next_offset: u64,
    /// The queue's bounds at the time of the read.
    pub bounds: Bounds,
}

/// A record that a read has passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadRecord {
    /// Where it was looked for in the log.
    pub log_offset: u64,
    /// Its queue and its offset there, unless it was looked for by log offset and no longer tells.
    pub position: Option<(QueueName, u64)>,
    /// What is wrong with it.
    pub damage: Damage,
}

/// Where a time falls in a queue. Times are Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimePosition {
    /// The first position stored at or after the time, or the queue's end if there is none.
    pub offset: u64,
    /// When the record at `offset` was stored, if there is one.
    pub at: Option<i64>,
    /// When the record before it was stored, if there is one.
    pub before: Option<i64>,
}

/// How full a store is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The offset of the oldest byte that retention has left in the log.
    pub log_start: u64,
    /// The offset just past the newest record.
    pub log_end: u64,
    /// Where the log's newest file starts, or 0 if it is not kept in [files](super::LogFiles).
    pub last_file_start: u64,
    /// When the oldest record was stored, in Unix milliseconds.
    pub earliest_store_ms: Option<i64>,
    /// Bytes in use: on the whole partition, for a store on disk.
    pub used_bytes: u64,
    /// Bytes in use plus bytes free.
    pub capacity_bytes: u64,
    /// How much of the log's end a power loss could take.
    pub unsynced_bytes: u64,
    /// Why appends are refused at present, if they are.
    pub refusal: Option<Error>,
}

impl Recovered {
    /// What a store with these queues and saved documents holds. `last_store_ms` is the store time of its newest
    /// record in Unix milliseconds, or 0. The default is an empty store.
    pub fn new(queues: Vec<(QueueName, Bounds)>, documents: BTreeMap<String, Bytes>, last_store_ms: i64) -> Self {
        Self { queues, documents, last_store_ms, ..Self::default() }
    }

    /// Says where the log ends. A store that has [files](super::Backend::files) must, to be a master or a slave.
    #[must_use]
    pub fn with_log_end(self, log_end: u64) -> Self {
        Self { log_end: Some(log_end), ..self }
    }

    /// Adds a replica file that the store holds.
    #[must_use]
    pub fn with_replica_file(mut self, file: ReplicaFile, content: Bytes) -> Self {
        self.replica_files.insert(file, content);
        self
    }

    /// The content of a replica file, if the store holds it.
    pub fn replica_file(&self, file: ReplicaFile) -> Option<&Bytes> {
        self.replica_files.get(&file)
    }

    /// Every queue that was ever written and not deleted.
    pub fn queues(&self) -> &[(QueueName, Bounds)] {
        &self.queues
    }

    /// The saved documents, by name.
    pub fn documents(&self) -> &BTreeMap<String, Bytes> {
        &self.documents
    }

    /// Where the log ends, if it is kept in files.
    pub fn log_end(&self) -> Option<u64> {
        self.log_end
    }
}

impl Appended {
    /// The first record, whose offsets the answer to a send carries.
    pub fn first(&self) -> StoredRecord<'_> {
        self.records().next().expect("an append without a record is refused")
    }

    /// All the records, in order.
    pub fn records(&self) -> StoredRecords<'_> {
        StoredRecords::new(&self.0)
    }

    /// The size of all the records, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    /// The records as a part of the raw log.
    pub(crate) fn to_log_piece(&self) -> LogPiece {
        LogPiece { offset: self.first().log_offset(), bytes: self.0.clone() }
    }

    /// The queue's [`Bounds::max`] after the append.
    pub fn queue_end(&self) -> u64 {
        self.records().last().map_or(0, |last| last.queue_offset() + 1)
    }

    /// The log's end after the append.
    pub fn log_end(&self) -> u64 {
        self.first().log_offset() + self.0.len() as u64
    }

    /// The records, back to back.
    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}
