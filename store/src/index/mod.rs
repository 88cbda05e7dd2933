//! The key index: hash tables on disk, chained from newest entry to oldest.
//!
//! New keys wait in memory for a checkpoint, which writes their entries, then the slots, then the header, and syncs
//! after each. So a slot never points at a lost entry, and a header never counts a key that cannot be found. After a
//! crash before the header is written, the same keys come again from the log and make the same entries.

mod cut;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::{Buf, BufMut};
use ogive_core::storage::IndexedProperties;

use crate::directory::{Directory, OpenFile, if_exists};
use crate::error::{Error, Result};
use crate::pending::Pending;

pub(crate) use cut::IndexCut;

const HEADER_SIZE: u64 = 40;
const SLOT_SIZE: u64 = 4;
const ENTRY_SIZE: u64 = 20;
const PAGE_SIZE: u64 = 4096;
/// An entry's time is rounded down to seconds twice: for memory, and from the start of its file.
const TIME_SLACK_MS: i64 = 2000;
/// The most entries that one search reads, since other searches wait meanwhile.
const MAX_STEPS: usize = 65_536;
/// Apache orders the files by name, and names its next after the local time. No time zone lags UTC by more than this.
const NAME_LAG: Duration = Duration::from_secs(12 * 3600);

#[derive(Debug)]
pub(crate) struct Index {
    directory: Directory,
    /// Oldest first.
    files: Vec<IndexFile>,
    pending: Pending<Key>,
}

/// Keys for a checkpoint to add to the files.
#[derive(Debug)]
pub(crate) struct IndexWrite {
    files: Vec<IndexFile>,
    keys: Option<Arc<Vec<Key>>>,
    /// Whether a checkpoint that failed may have written some of them.
    is_retry: bool,
}

/// An index file and its header.
#[derive(Clone, Debug)]
pub(crate) struct IndexFile {
    name: u64,
    first_time: i64,
    pub(crate) last_time: i64,
    pub(crate) first_offset: u64,
    pub(crate) last_offset: u64,
    used_slots: u32,
    /// Entries count from 1, so that 0 can end a chain.
    next_entry: u32,
    /// Set once the file is found removed or changed. The checkpoint goes on naming it, so the next start rebuilds it.
    is_lost: bool,
}

#[derive(Clone, Copy, Debug)]
struct Key {
    log_offset: u64,
    hash: u32,
    unix_seconds: u32,
}

struct IndexEntry {
    hash: u32,
    log_offset: u64,
    seconds: i32,
    previous: u32,
}

impl Index {
    /// Loads the headers. Files that were only begun or cut short are removed, and so is the first that `trusted`
    /// rejects, with all after it. `is_size_known` says that the files were made with the configured size.
    pub(crate) fn open(
        directory: &Directory,
        is_size_known: bool,
        mut trusted: impl FnMut(&IndexFile) -> bool,
    ) -> Result<Self> {
        let names = directory.list(&directory.path("index"))?;
        let mut files = Vec::new();
        let mut sizes = BTreeMap::new();
        for name in names.iter().filter(|name| name.len() == 17).filter_map(|name| name.parse().ok()) {
            let file = directory.open(path(directory, name))?;
            let header = IndexFile::decode(name, file.read_array(0)?);
            if header.next_entry > 1 {
                sizes.insert(name, file.size()?);
            }
            files.push(header);
        }
        let expected = file_size(directory);
        if let Some((&name, &size)) = sizes.first_key_value()
            && !is_size_known
            && sizes.values().all(|&size| size != expected)
        {
            let setting = "maxHashSlotNum and maxIndexNum, or remove the file to have the index rebuilt";
            return Err(Error::wrong_size(&path(directory, name), size, expected, setting));
        }
        // Names are local times, whose order a change of time zone can upset.
        files.sort_by_key(|file| (file.next_entry <= 1, file.first_offset));
        let kept = files.iter().take_while(|file| sizes.get(&file.name) == Some(&expected) && trusted(file)).count();
        for file in files.split_off(kept).iter().rev() {
            directory.remove(&path(directory, file.name))?;
            directory.sync_parent_of(&path(directory, file.name))?;
        }
        Ok(Self { directory: directory.clone(), files, pending: Pending::default() })
    }

    /// Writes and syncs the headers that reach `log_offset`. A checkpoint that never finished may have left them visible
    /// and not on disk.
    pub(crate) fn sync_headers_from(&self, log_offset: u64) -> Result<()> {
        let mut recent = self.files.iter().filter(|header| header.last_offset >= log_offset);
        recent.try_for_each(|header| header.save(&self.directory, &header.open(&self.directory)?))
    }

    /// The newest record that the files know.
    pub(crate) fn last_offset(&self) -> Option<u64> {
        self.files.last().map(|file| file.last_offset)
    }

    pub(crate) fn files(&self) -> &[IndexFile] {
        &self.files
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|file| path(&self.directory, file.name))
    }

    pub(crate) fn pending(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn push(&mut self, properties: &IndexedProperties<'_>, log_offset: u64, store_time: i64) {
        if !self.directory.options().config.index {
            return;
        }
        let unix_seconds = (store_time / 1000).clamp(0, u32::MAX.into()) as u32;
        properties.key_hashes().for_each(|hash| self.pending.push(Key { log_offset, hash, unix_seconds }));
    }

    /// Takes back the keys of records at `log_end` or later, whose write failed.
    pub(crate) fn roll_back(&mut self, log_end: u64) {
        self.pending.roll_back(|key| key.log_offset >= log_end);
    }

    /// A copy for another thread to search. Keys that a later checkpoint adds to the files lie beyond its headers.
    pub(crate) fn snapshot(&mut self) -> Self {
        Self { directory: self.directory.clone(), files: self.files.clone(), pending: self.pending.snapshot() }
    }

    pub(crate) fn candidates(&self, hash: u32, times: &RangeInclusive<i64>, limit: usize) -> Result<Vec<u64>> {
        let times = times.start().saturating_sub(TIME_SLACK_MS)..=*times.end();
        let pending = self.pending.iter().rev().filter(|key| key.hash == hash && times.contains(&key.time()));
        let mut offsets: Vec<_> = pending.map(|key| key.log_offset).take(limit).collect();
        let mut steps = 0..MAX_STEPS;
        let overlaps = |file: &&IndexFile| file.last_time >= *times.start() && file.first_time <= *times.end();
        for header in self.files.iter().rev().filter(overlaps) {
            if offsets.len() == limit {
                break;
            }
            let Some(file) = if_exists(self.directory.open(path(&self.directory, header.name)))? else { continue };
            let mut number = u32::from_be_bytes(file.read_array(slot_position(&self.directory, hash))?);
            while number != 0 && offsets.len() < limit && steps.next().is_some() {
                let entry = IndexEntry::read(&self.directory, &file, number)?;
                let time = header.time_of(&entry, number);
                if time < *times.start() {
                    break;
                }
                // Entries beyond the header's count are a running checkpoint's, and still pending too.
                if entry.hash == hash && time <= *times.end() && number < header.next_entry {
                    offsets.push(entry.log_offset);
                }
                number = entry.previous;
            }
        }
        Ok(offsets)
    }

    pub(crate) fn freeze(&mut self) -> IndexWrite {
        let is_retry = self.pending.has_frozen();
        IndexWrite { files: self.files.clone(), keys: self.pending.freeze(), is_retry }
    }

    /// Notes that what was frozen is in `files`.
    pub(crate) fn mark_written(&mut self, files: Vec<IndexFile>) {
        self.files = files;
        self.pending.mark_written();
    }

    /// Forgets the files that lie wholly before `log_start`, and gives their paths.
    pub(crate) fn trim(&mut self, log_start: u64) -> Vec<PathBuf> {
        let expired = self.files.extract_if(.., |file| file.last_offset < log_start);
        expired.map(|file| path(&self.directory, file.name)).collect()
    }
}

impl IndexWrite {
    /// Writes and syncs the keys, and gives the files as they then are.
    pub(crate) fn run(self, directory: &Directory) -> Result<Vec<IndexFile>> {
        let Self { mut files, keys, is_retry } = self;
        if let Some(newest) = files.last_mut().filter(|file| !file.is_lost) {
            newest.notice_loss(directory, is_retry)?;
        }
        let mut keys = keys.as_deref().map_or(&[][..], Vec::as_slice);
        while let Some(first) = keys.first() {
            let room =
                |file: &IndexFile| directory.options().config.index_entries.saturating_sub(file.next_entry) as usize;
            let takes_more = |file: &mut IndexFile| {
                !file.is_lost && !first.is_before(file.last_time) && whole_records(keys, room(file)) > 0
            };
            let mut header = files.pop_if(takes_more).unwrap_or_else(|| {
                let after_newest = files.iter().map(|file| file.name + 1).max().unwrap_or(0);
                IndexFile::starting_with(first, after_newest)
            });
            // A record with more keys than a whole file holds is the only one to be split.
            let count = Some(whole_records(keys, room(&header))).filter(|&count| count > 0).unwrap_or(room(&header));
            // A step back of the clock ends the file.
            let count =
                keys[..count].chunk_by(|one, next| !next.is_before(one.end_time())).next().map_or(0, <[_]>::len);
            header.add(directory, &keys[..count])?;
            files.push(header);
            keys = &keys[count..];
        }
        Ok(files)
    }
}

impl IndexFile {
    fn starting_with(key: &Key, least_name: u64) -> Self {
        let time = UNIX_EPOCH + Duration::from_secs(key.unix_seconds.into()).saturating_sub(NAME_LAG);
        let time = humantime::format_rfc3339_millis(time);
        let digits = time.to_string().replace(|character: char| !character.is_ascii_digit(), "");
        Self {
            name: digits.parse().unwrap_or(0).max(least_name),
            first_time: key.time(),
            last_time: key.time(),
            first_offset: key.log_offset,
            last_offset: key.log_offset,
            used_slots: 0,
            next_entry: 1,
            is_lost: false,
        }
    }

    /// How much space its entries take.
    pub(crate) fn entry_bytes(&self) -> u64 {
        u64::from(self.next_entry) * ENTRY_SIZE
    }

    /// When the record of entry `number` was stored, rounded down.
    fn time_of(&self, entry: &IndexEntry, number: u32) -> i64 {
        // Apache counts a file's first entry from the end of the file before.
        let seconds = if number == 1 { 0 } else { entry.seconds };
        self.first_time.saturating_add(i64::from(seconds) * 1000)
    }

    /// Marks the file as lost if another program has removed or changed it.
    ///
    /// Apache's broker writes to the newest file even in a start that is then refused the lock.
    fn notice_loss(&mut self, directory: &Directory, may_be_ahead: bool) -> Result<()> {
        let path = path(directory, self.name);
        if let Some(file) = if_exists(directory.open(path.clone()))? {
            let header: [u8; HEADER_SIZE as usize] = file.read_array(0)?;
            if file.size()? == file_size(directory) && (may_be_ahead || header[..] == self.encode()) {
                return Ok(());
            }
        }
        tracing::error!(?path, "an index file was removed or changed; its keys are not found until a restart");
        self.is_lost = true;
        directory.remove(&path)?;
        directory.sync_parent_of(&path)
    }

    fn add(&mut self, directory: &Directory, keys: &[Key]) -> Result<()> {
        let Some(last) = keys.last() else { return Ok(()) };
        let file = self.open(directory)?;
        let sync = || directory.sync(&[file.path().into()]);
        // Sorted by slot, so that the table streams through one page of memory.
        let slots = directory.options().config.index_slots;
        let mut by_slot: Vec<_> = keys.iter().zip(self.next_entry..).map(|(key, it)| (key.hash % slots, it)).collect();
        by_slot.sort_unstable();

        let previous = self.link(directory, &file, &by_slot)?;
        self.write_entries(directory, &file, keys, &previous)?;
        sync()?;
        write_slots(directory, &file, &by_slot)?;
        sync()?;
        directory.sync_parent_of(file.path())?;

        self.used_slots = self.used_slots.saturating_add(previous.iter().filter(|&&it| it == 0).count() as u32);
        self.next_entry += keys.len() as u32;
        self.last_offset = last.log_offset;
        self.last_time = last.end_time();
        self.save(directory, &file)
    }

    fn open(&self, directory: &Directory) -> Result<OpenFile> {
        directory.create(path(directory, self.name), file_size(directory))
    }

    fn save(&self, directory: &Directory, file: &OpenFile) -> Result<()> {
        file.write(0, &self.encode())?;
        directory.sync(&[file.path().into()])
    }

    /// The entry that each new one follows in its slot.
    fn link(&self, directory: &Directory, file: &OpenFile, by_slot: &[(u32, u32)]) -> Result<Vec<u32>> {
        let mut previous = vec![0; by_slot.len()];
        for_each_page(directory, file, by_slot, |start, page, slots| {
            for chain in slots.chunk_by(|one, other| one.0 == other.0) {
                let mut newest = (&page[(slot_position(directory, chain[0].0) - start) as usize..]).get_u32();
                while newest >= self.next_entry {
                    newest = IndexEntry::read(directory, file, newest)?.previous;
                }
                for &(_, number) in chain {
                    previous[(number - self.next_entry) as usize] = std::mem::replace(&mut newest, number);
                }
            }
            Ok(())
        })?;
        Ok(previous)
    }

    fn write_entries(&self, directory: &Directory, file: &OpenFile, keys: &[Key], previous: &[u32]) -> Result<()> {
        const ENTRIES_PER_WRITE: usize = 8192;
        let mut position = entry_position(directory, self.next_entry);
        let mut bytes = Vec::new();
        for (keys, previous) in keys.chunks(ENTRIES_PER_WRITE).zip(previous.chunks(ENTRIES_PER_WRITE)) {
            bytes.clear();
            for (key, &previous) in keys.iter().zip(previous) {
                bytes.put_u32(key.hash);
                bytes.put_u64(key.log_offset);
                bytes.put_i32((key.time().saturating_sub(self.first_time) / 1000).clamp(0, i32::MAX.into()) as i32);
                bytes.put_u32(previous);
            }
            file.write(position, &bytes)?;
            position += bytes.len() as u64;
        }
        Ok(())
    }

    fn decode(name: u64, header: [u8; HEADER_SIZE as usize]) -> Self {
        let mut fields = &header[..];
        Self {
            name,
            first_time: fields.get_i64(),
            last_time: fields.get_i64(),
            first_offset: fields.get_u64(),
            last_offset: fields.get_u64(),
            used_slots: fields.get_u32(),
            next_entry: fields.get_u32(),
            is_lost: false,
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut header = Vec::new();
        header.put_i64(self.first_time);
        header.put_i64(self.last_time);
        header.put_u64(self.first_offset);
        header.put_u64(self.last_offset);
        header.put_u32(self.used_slots);
        header.put_u32(self.next_entry);
        header
    }
}

impl Key {
    fn time(&self) -> i64 {
        i64::from(self.unix_seconds) * 1000
    }

    /// The latest that its record can have been stored.
    fn end_time(&self) -> i64 {
        self.time() + 999
    }

    /// Whether the clock has gone back since `time`. A search needs each file's times in order, so that starts a file.
    fn is_before(&self, time: i64) -> bool {
        self.time() + TIME_SLACK_MS <= time
    }
}

impl IndexEntry {
    fn read(directory: &Directory, file: &OpenFile, number: u32) -> Result<Self> {
        Ok(Self::decode(&file.read_array(entry_position(directory, number))?, number))
    }

    fn decode(raw: &[u8; ENTRY_SIZE as usize], number: u32) -> Self {
        let mut fields = &raw[..];
        Self {
            hash: fields.get_u32(),
            log_offset: fields.get_u64(),
            seconds: fields.get_i32(),
            // A chain only runs backwards, so a damaged one cannot loop.
            previous: Some(fields.get_u32()).filter(|&previous| previous < number).unwrap_or(0),
        }
    }
}

/// How many of `keys` fit in `room` without splitting a record, whose offset is all that a header can remember.
fn whole_records(keys: &[Key], room: usize) -> usize {
    keys.get(room).map_or(keys.len(), |beyond| keys.partition_point(|key| key.log_offset < beyond.log_offset))
}

/// Points each slot at its last entry in `by_slot`.
fn write_slots(directory: &Directory, file: &OpenFile, by_slot: &[(u32, u32)]) -> Result<()> {
    for_each_page(directory, file, by_slot, |start, page, slots| {
        for (slot, number) in slots {
            (&mut page[(slot_position(directory, *slot) - start) as usize..]).put_u32(*number);
        }
        file.write(start, page)
    })
}

/// Shows `visit` each page that `by_slot` touches: its position, its bytes, and its part of `by_slot`.
fn for_each_page(
    directory: &Directory,
    file: &OpenFile,
    by_slot: &[(u32, u32)],
    mut visit: impl FnMut(u64, &mut [u8], &[(u32, u32)]) -> Result<()>,
) -> Result<()> {
    let page_start = |&(slot, _): &(u32, u32)| slot_position(directory, slot) / PAGE_SIZE * PAGE_SIZE;
    let mut page = [0; PAGE_SIZE as usize];
    for slots in by_slot.chunk_by(|one, other| page_start(one) == page_start(other)) {
        let start = page_start(&slots[0]);
        let page = &mut page[..PAGE_SIZE.min(entry_position(directory, 0) - start) as usize];
        file.read(start, page)?;
        visit(start, page, slots)?;
    }
    Ok(())
}

fn path(directory: &Directory, name: u64) -> PathBuf {
    directory.path("index").join(format!("{name:017}"))
}

fn slot_position(directory: &Directory, hash: u32) -> u64 {
    HEADER_SIZE + u64::from(hash % directory.options().config.index_slots) * SLOT_SIZE
}

fn entry_position(directory: &Directory, number: u32) -> u64 {
    HEADER_SIZE + u64::from(directory.options().config.index_slots) * SLOT_SIZE + u64::from(number) * ENTRY_SIZE
}

pub(crate) fn file_size(directory: &Directory) -> u64 {
    entry_position(directory, directory.options().config.index_entries)
}
