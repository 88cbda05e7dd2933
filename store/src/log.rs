//! The commit log: appending to it, and making its tail sound again.

use std::ops::Range;

use ogive_core::storage::{END_MARKER_SIZE, Entry, StoredRecord, end_marker};

use crate::directory::{Directory, Unsynced, if_exists};
use crate::error::{Error, ErrorKind, Result};
use crate::scan;
use crate::segments::Segments;

const CHUNK_SIZE: u64 = 256 << 10;

#[derive(Debug)]
pub(crate) struct Log {
    files: Segments,
    start: u64,
    end: u64,
    staged_end: u64,
    /// Where an end marker must be written, because the next staged record starts a new file.
    staged_markers: Vec<u64>,
}

impl Log {
    pub(crate) fn new(directory: &Directory, extent: Range<u64>) -> Self {
        let Range { start, end } = extent;
        Self { files: directory.log(), start, end, staged_end: end, staged_markers: Vec::new() }
    }

    pub(crate) fn start(&self) -> u64 {
        self.start
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(crate) fn trim(&mut self, start: u64) {
        self.start = start;
        self.close_files();
    }

    /// For a log that is only read: takes in what has been appended to its files since.
    pub(crate) fn extend_to(&mut self, end: u64) {
        self.end = end;
    }

    pub(crate) fn close_files(&mut self) {
        self.files.close();
    }

    /// The most bytes that one append can hold.
    pub(crate) fn max_append(&self) -> u64 {
        self.files.file_end(0) - END_MARKER_SIZE
    }

    /// Sets each impossible size to 0. A damaged size must fail the read of its record, not an allocation.
    pub(crate) fn limit_sizes(&self, entries: &mut [Entry]) {
        let limit = self.max_append();
        entries.iter_mut().filter(|entry| u64::from(entry.size) > limit).for_each(|entry| entry.size = 0);
    }

    /// Reserves `size` bytes within one file, and gives their offset.
    pub(crate) fn stage(&mut self, size: u64) -> u64 {
        let file_end = self.files.file_end(self.staged_end);
        if self.staged_end + size + END_MARKER_SIZE > file_end {
            self.staged_markers.push(self.staged_end);
            self.staged_end = file_end;
        }
        self.staged_end += size;
        self.staged_end - size
    }

    /// Reserves `size` bytes at `offset`, if they fit there and that is next, in this file or at the start of another.
    pub(crate) fn stage_at(&mut self, offset: u64, size: u64) -> bool {
        if offset == self.files.file_end(self.staged_end) && self.staged_end != self.files.file_start(self.staged_end) {
            self.staged_markers.push(self.staged_end);
            self.staged_end = offset;
        }
        size <= self.max_append() && self.stage(size) == offset
    }

    pub(crate) fn unstage(&mut self) {
        self.staged_end = self.end;
        self.staged_markers.clear();
    }

    /// Writes what was staged. After an error the log ends where it did, and needs [`rewrite_tail`]
    /// before the next write.
    pub(crate) fn write_staged(&mut self, records: &[u8]) -> Result<()> {
        let written = self.write(records);
        if written.is_ok() {
            self.end = self.staged_end;
        }
        self.unstage();
        written
    }

    /// Fills `buffer`, if it lies within the log and within one file.
    pub(crate) fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<bool> {
        let within = (self.start..self.end).contains(&offset)
            && offset + buffer.len() as u64 <= self.end.min(self.files.file_end(offset));
        if within {
            self.files.read(offset, buffer)?;
        }
        Ok(within)
    }

    /// The bytes that `entry` points at, if the log has them.
    pub(crate) fn read_entry(&mut self, entry: Entry) -> Result<Option<Vec<u8>>> {
        // The prefix comes first, so that a damaged size allocates nothing.
        let mut prefix = [0; StoredRecord::PREFIX_SIZE];
        let has_prefix = if_exists(self.read(entry.log_offset, &mut prefix))? == Some(true);
        if !has_prefix || StoredRecord::announced_size(&prefix, entry.log_offset) != Ok(entry.size as usize) {
            return Ok(None);
        }
        let mut bytes = vec![0; entry.size as usize];
        Ok(self.read(entry.log_offset, &mut bytes)?.then_some(bytes))
    }

    /// When the record at `offset` was stored, if one starts there.
    pub(crate) fn store_time_at(&mut self, offset: u64) -> Result<Option<i64>> {
        let mut prefix = [0; StoredRecord::PREFIX_SIZE];
        let has_record = self.read(offset, &mut prefix)? && StoredRecord::announced_size(&prefix, offset).is_ok();
        Ok(has_record.then(|| StoredRecord::announced_store_time(&prefix)))
    }

    fn write(&mut self, mut records: &[u8]) -> Result<()> {
        let mut offset = self.end;
        for &marker in &self.staged_markers {
            let (before, after) = records.split_at((marker - offset) as usize);
            let file_end = self.files.file_end(marker);
            self.files.write(offset, before)?;
            self.files.write(marker, &end_marker(file_end - marker))?;
            offset = file_end;
            records = after;
        }
        self.files.write(offset, records)
    }
}

/// Makes `range` of the log survive a power loss.
pub(crate) fn sync(directory: &Directory, range: Range<u64>) -> Result<()> {
    let mut unsynced = Unsynced::default();
    directory.log().note_written(range, &mut unsynced);
    unsynced.sync(directory)
}

/// Makes `unsynced`, the log's tail, survive a power loss, and erases all that follows it.
///
/// The tail is written again first. After a failed sync the kernel goes on serving the lost pages, but counts them as
/// clean: syncing again would succeed and leave a hole.
pub(crate) fn rewrite_tail(directory: &Directory, unsynced: Range<u64>) -> Result<()> {
    let mut files = directory.log();
    let mut changed = Unsynced::default();
    files.cut(unsynced.end, &mut changed)?;

    let mut chunk = Vec::new();
    let mut offset = unsynced.start;
    while offset < unsynced.end {
        let end = (offset + CHUNK_SIZE).min(files.file_end(offset)).min(unsynced.end);
        chunk.resize((end - offset) as usize, 0);
        files.read(offset, &mut chunk)?;
        // Zeros are on disk already. Writing those after an end marker would take space, which a full disk lacks.
        let used = chunk.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        files.write(offset, &chunk[..used])?;
        offset = end;
    }
    let stop = scan::until_damage(directory, unsynced.start, u64::MAX, |_| ())?;
    if stop.offset < unsynced.end {
        let message = format!(
            "a failed sync lost data: {}; restart to recover",
            scan::place(directory, stop.offset, stop.damage)
        );
        return Err(Error::new(ErrorKind::Damaged, message));
    }
    files.note_written(unsynced, &mut changed);
    changed.sync(directory)
}

/// Tries whether the disk takes writes again, with zeros at the log's end.
pub(crate) fn probe(directory: &Directory, end: u64) -> Result<()> {
    directory.log().write(end, &vec![0; CHUNK_SIZE.min(directory.options().log_file_size) as usize])
}
