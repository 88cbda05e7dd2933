//! Reading the log record by record, and finding the way past damage.

use std::fmt::Display;
use std::ops::Range;

use ogive_core::message::Record;
use ogive_core::storage::{Damage, END_MARKER_SIZE, StoredRecord, end_marker};

use crate::directory::{Directory, if_exists};
use crate::error::{Error, ErrorKind, Result};
use crate::segments::Segments;

const CHUNK_SIZE: u64 = 256 << 10;
/// Records and end markers both start with a size, and then have their magic number.
const MAGIC_AT: u64 = 4;

/// Where the log holds something that is not a record. At the log's end that is zeros.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stop {
    pub(crate) offset: u64,
    pub(crate) damage: Damage,
}

/// Damaged bytes within one file, from where a record should start up to where a sound one does.
#[derive(Clone, Debug)]
pub(crate) struct Damaged {
    pub(crate) range: Range<u64>,
    pub(crate) damage: Damage,
}

/// What [`walk`] meets.
#[derive(Debug)]
pub(crate) enum Scanned<'a> {
    Record(StoredRecord<'a>),
    /// Comes with the record if its lengths still add up, so that its fields can be read.
    Damaged(Damaged, Option<StoredRecord<'a>>),
}

/// Shows each sound record from `from` on to `visit`, up to the first that is not. Records that start at `unsynced` or
/// later may have been torn by a power loss, and are checked for that too.
pub(crate) fn until_damage(
    directory: &Directory,
    from: u64,
    unsynced: u64,
    mut visit: impl FnMut(StoredRecord<'_>),
) -> Result<Stop> {
    let mut reader = Reader::new(directory);
    let mut offset = from;
    loop {
        offset = reader.after_end_markers(offset)?;
        match reader.record(offset)? {
            Ok(record) if offset >= unsynced && record.may_be_torn() => {
                return Ok(Stop { offset, damage: Damage::Torn });
            }
            Ok(record) => {
                offset += record.size() as u64;
                visit(record);
            }
            Err(damage) => return Ok(Stop { offset, damage }),
        }
    }
}

/// Shows everything that starts in `range` to `visit`, damage included. The log must be known to reach that far.
pub(crate) fn walk(
    directory: &Directory,
    range: Range<u64>,
    mut visit: impl FnMut(Scanned<'_>) -> Result<()>,
) -> Result<()> {
    let mut reader = Reader::new(directory);
    let mut offset = range.start;
    while offset < range.end {
        offset = reader.after_end_markers(offset)?;
        if offset >= range.end {
            break;
        }
        let damage = match reader.record(offset)? {
            Ok(record) => {
                offset += record.size() as u64;
                visit(Scanned::Record(record))?;
                continue;
            }
            Err(damage) => damage,
        };
        let limit = range.end.min(reader.files.file_end(offset));
        // A body can hold bytes that look like a record, so it is searched only if its end is not known.
        let record = reader.announced(offset)?.and_then(StoredRecord::parse).ok();
        let end = match record {
            Some(record) => offset + record.size() as u64,
            None => find_sound(directory, offset + 1..limit)?.unwrap_or(limit),
        };
        visit(Scanned::Damaged(Damaged { range: offset..end, damage }, record))?;
        offset = end;
    }
    Ok(())
}

/// The first place in `range` at which a sound record or an end marker starts.
pub(crate) fn find_sound(directory: &Directory, range: Range<u64>) -> Result<Option<u64>> {
    let record_byte = Record::MAGIC.to_be_bytes()[0];
    let marker_byte = end_marker(0)[MAGIC_AT as usize];
    let mut searcher = Reader::new(directory);
    let mut reader = Reader::new(directory);
    let mut start = range.start + MAGIC_AT;
    while start < range.end {
        let chunk = searcher.bytes(start, CHUNK_SIZE.min(range.end - start).min(searcher.room(start)))?;
        for position in memchr::memchr2_iter(record_byte, marker_byte, chunk) {
            let offset = start + position as u64 - MAGIC_AT;
            if reader.is_end_marker(offset)? || reader.record(offset)?.is_ok() {
                return Ok(Some(offset));
            }
        }
        start += chunk.len() as u64;
    }
    Ok(None)
}

/// The error for a log that ends before the data that had reached the disk does.
pub(crate) fn lost(directory: &Directory, stop: Stop) -> Error {
    let place = place(directory, stop.offset, stop.damage);
    let message = format!("synced data is damaged: {place}; restore the file, or see `ogive store repair`");
    Error::new(ErrorKind::Damaged, message)
}

pub(crate) fn place(directory: &Directory, offset: u64, problem: impl Display) -> String {
    let files = directory.log();
    format!("{:?}, byte {} (log offset {offset}): {problem}", files.path(offset), offset - files.file_start(offset))
}

impl Scanned<'_> {
    pub(crate) fn log_offset(&self) -> u64 {
        match self {
            Self::Record(record) => record.log_offset(),
            Self::Damaged(damaged, _) => damaged.range.start,
        }
    }
}

/// Reads ahead, so the offsets that it is asked for must not fall.
struct Reader {
    files: Segments,
    start: u64,
    bytes: Vec<u8>,
}

impl Reader {
    fn new(directory: &Directory) -> Self {
        Self { files: directory.log(), start: 0, bytes: Vec::new() }
    }

    fn record(&mut self, offset: u64) -> Result<Result<StoredRecord<'_>, Damage>> {
        let record = self.announced(offset)?.and_then(|bytes| StoredRecord::verify(bytes, offset));
        Ok(record.and_then(|record| record.topic_name().map(|_| record)))
    }

    /// As many bytes as the record at `offset` says that it has.
    fn announced(&mut self, offset: u64) -> Result<Result<&[u8], Damage>> {
        let room = self.room(offset);
        let prefix = self.bytes(offset, room.min(StoredRecord::PREFIX_SIZE as u64))?.first_chunk().ok_or(Damage::Magic);
        Ok(match prefix.and_then(|prefix| StoredRecord::announced_size(prefix, offset)) {
            Ok(size) if size as u64 + END_MARKER_SIZE > room => Err(Damage::Lengths),
            Ok(size) => Ok(self.bytes(offset, size as u64)?),
            Err(damage) => Err(damage),
        })
    }

    fn after_end_markers(&mut self, mut offset: u64) -> Result<u64> {
        while self.is_end_marker(offset)? {
            offset += self.room(offset);
        }
        Ok(offset)
    }

    fn is_end_marker(&mut self, offset: u64) -> Result<bool> {
        let room = self.room(offset);
        Ok(self.bytes(offset, room.min(END_MARKER_SIZE))? == end_marker(room))
    }

    /// How much of its file lies at `offset` or later.
    fn room(&self, offset: u64) -> u64 {
        self.files.file_end(offset) - offset
    }

    /// `size` bytes within one file. A missing file reads as zeros.
    fn bytes(&mut self, offset: u64, size: u64) -> Result<&[u8]> {
        if offset + size > self.start + self.bytes.len() as u64 {
            self.start = offset;
            self.bytes.resize(size.max(CHUNK_SIZE).min(self.room(offset)) as usize, 0);
            if if_exists(self.files.read(offset, &mut self.bytes))?.is_none() {
                self.bytes.fill(0);
            }
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..size as usize])
    }
}
