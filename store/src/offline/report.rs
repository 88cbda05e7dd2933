//! What a check of a directory has found.

use std::fmt;
use std::path::PathBuf;

use crate::Leftovers;
use crate::segments::Segments;

/// What [`verify`](crate::verify) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How many sound records the log starts with.
    pub records: u64,
    /// The log offset at which the first of them starts.
    pub log_start: u64,
    /// The log offset at which the last of them ends.
    pub log_end: u64,
    /// The first damaged record among those that had reached the disk.
    pub log_damage: Option<Problem>,
    /// How many records are damaged, which is how many [`drop_damaged`](crate::drop_damaged) gives up. Where no queue
    /// tells how many a damaged place held, it counts as one.
    pub damaged_records: u64,
    /// How many sound records follow the first damaged one. A cut gives these up as well.
    pub records_after_damage: u64,
    /// The first queue entry that disagrees with the log. Rebuilding the queues mends that, and loses nothing.
    pub queue_damage: Option<Problem>,
    /// The documents that cannot be read, such as `config/topics.json`.
    pub document_damage: Vec<Problem>,
    /// A record that a crash left half written. It was never synced, and the next start drops it.
    pub torn_tail: Option<Problem>,
    /// Messages that only Apache's broker can deliver. They are no damage.
    pub leftovers: Leftovers,
}

/// One damaged place.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub file: PathBuf,
    /// The byte in that file at which the damaged record or entry starts; 0 for a document.
    pub position: u64,
    /// What is wrong there.
    pub reason: String,
}

impl Report {
    /// Whether a server can start on the directory and serve all that was synced.
    pub fn is_sound(&self) -> bool {
        self.log_damage.is_none() && self.queue_damage.is_none() && self.document_damage.is_empty()
    }
}

impl Problem {
    /// A problem at byte `offset` of the log or of a queue.
    pub(super) fn at(files: &Segments, offset: u64, reason: impl fmt::Display) -> Self {
        Self { file: files.path(offset), position: offset - files.file_start(offset), reason: reason.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}, byte {}: {}", self.file, self.position, self.reason)
    }
}
