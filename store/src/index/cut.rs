//! Taking the keys of the log's last records out of the index files.
//!
//! The header is lowered first and the slots after it. A crash in between leaves what one in a checkpoint does, and the
//! log still has the records, so their keys come again and make the same entries.

use std::path::PathBuf;

use super::{ENTRY_SIZE, Index, IndexEntry, IndexFile, entry_position, path, write_slots};
use crate::directory::{Directory, OpenFile};
use crate::error::Result;
use crate::job;

const ENTRIES_PER_READ: u32 = 8192;

/// The changes that take the index files back to an offset of the log.
#[derive(Debug)]
pub(crate) struct IndexCut {
    /// The files that stay, with their new headers.
    files: Vec<IndexFile>,
    /// The slots that change in the last of them, in order, each with its new entry.
    slots: Vec<(u32, u32)>,
    /// Newest first.
    removed: Vec<PathBuf>,
}

impl Index {
    /// Finds what must go with the records at `log_end` or later. No key may wait in memory.
    pub(crate) fn plan_cut(&self, log_end: u64) -> Result<IndexCut> {
        let directory = &self.directory;
        let (kept, removed) = self.files.split_at(self.files.partition_point(|file| file.first_offset < log_end));
        let removed = removed.iter().rev().map(|file| path(directory, file.name)).collect();
        let mut cut = IndexCut { files: kept.to_vec(), slots: Vec::new(), removed };
        if let Some(header) = cut.files.last_mut().filter(|file| file.last_offset >= log_end) {
            if !header.is_lost {
                header.notice_loss(directory, false)?;
            }
            if header.is_lost {
                header.last_offset = header.first_offset;
            } else {
                cut.slots = header.lower(directory, log_end)?;
            }
        }
        Ok(cut)
    }
}

impl IndexCut {
    /// The files as they are afterwards.
    pub(crate) fn files(&self) -> &[IndexFile] {
        &self.files
    }

    pub(crate) fn run(&self, directory: &Directory) -> Result<()> {
        job::remove(directory, &self.removed)?;
        let Some(header) = self.files.last().filter(|_| !self.slots.is_empty()) else { return Ok(()) };
        let file = header.open(directory)?;
        header.save(directory, &file)?;
        write_slots(directory, &file, &self.slots)?;
        directory.sync(&[file.path().into()])
    }
}

impl IndexFile {
    /// Makes the header leave out the records at `log_end` or later, and gives the slots that must change with it.
    fn lower(&mut self, directory: &Directory, log_end: u64) -> Result<Vec<(u32, u32)>> {
        let file = directory.open(path(directory, self.name))?;
        let first_removed = self.first_entry_from(directory, &file, log_end)?;
        let slot_count = directory.options().config.index_slots;
        let mut slots = Vec::new();
        for start in (first_removed..self.next_entry).step_by(ENTRIES_PER_READ as usize) {
            let mut bytes = vec![0; ENTRIES_PER_READ.min(self.next_entry - start) as usize * ENTRY_SIZE as usize];
            file.read(entry_position(directory, start), &mut bytes)?;
            let entries = bytes.as_chunks().0.iter().zip(start..).map(|(raw, number)| IndexEntry::decode(raw, number));
            // In each slot, only the oldest entry that goes follows one that stays, or none.
            let oldest = entries.filter(|entry| entry.previous < first_removed);
            slots.extend(oldest.map(|entry| (entry.hash % slot_count, entry.previous)));
        }
        slots.sort_unstable();

        let last = IndexEntry::read(directory, &file, first_removed - 1)?;
        self.used_slots = self.used_slots.saturating_sub(slots.iter().filter(|(_, entry)| *entry == 0).count() as u32);
        self.next_entry = first_removed;
        self.last_offset = last.log_offset;
        self.last_time = self.last_time.min(self.time_of(&last, first_removed - 1).saturating_add(999));
        Ok(slots)
    }

    /// The first entry for a record at `log_offset` or later. Entry 1 must be for an earlier one.
    fn first_entry_from(&self, directory: &Directory, file: &OpenFile, log_offset: u64) -> Result<u32> {
        let mut numbers = 2..self.next_entry;
        while !numbers.is_empty() {
            let middle = numbers.start.midpoint(numbers.end);
            if IndexEntry::read(directory, file, middle)?.log_offset < log_offset {
                numbers.start = middle + 1;
            } else {
                numbers.end = middle;
            }
        }
        Ok(numbers.start)
    }
}
