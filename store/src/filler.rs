//! The record that a repair writes over a damaged one, so that all others keep their log offsets.
//!
//! It is a sound record that is marked as rolled back, so neither broker gives it a queue entry of its own.

use std::ops::Range;

use ogive_core::message::{Record, SysFlag};
use ogive_core::storage::{END_MARKER_SIZE, StoredRecord, end_marker};

use crate::directory::{Directory, Unsynced};
use crate::error::{Error, ErrorKind, Result};
use crate::scan;

/// A filler that has no room for all of it holds the start.
const TOPIC: &str = "rmq_sys_dropped";
const ROLLED_BACK: SysFlag = SysFlag(0xC);
/// Longer damage gets several fillers, each of which is less than twice this size, so that a slave can take it.
const USUAL_SIZE: u64 = 1 << 20;

pub(crate) fn is_filler(record: StoredRecord<'_>) -> bool {
    !record.is_queued() && TOPIC.as_bytes().starts_with(record.topic())
}

/// Makes `range`, which lies within one file, sound. `store_ms` should be that of the record before it.
pub(crate) fn write(directory: &Directory, range: Range<u64>, store_ms: i64, unsynced: &mut Unsynced) -> Result<()> {
    let mut files = directory.log();
    files.note_written(range.clone(), unsynced);
    let Range { start: mut offset, mut end } = range;
    if end == files.file_end(offset) {
        // An end marker stands for the rest of a file, however long that is.
        let size = filler(offset, store_ms, TOPIC, &[]).encoded_len() as u64;
        let marker = if offset + size + END_MARKER_SIZE <= end { offset + size } else { offset };
        files.write(marker, &end_marker(end - marker))?;
        end = marker;
    }
    while offset < end {
        let size = if end - offset < 2 * USUAL_SIZE { end - offset } else { USUAL_SIZE };
        let bytes = encode(offset, store_ms, size as usize).ok_or_else(|| {
            let place = scan::place(directory, offset, "the damage is shorter than any record");
            Error::new(ErrorKind::Damaged, format!("{place}; only a cut mends that"))
        })?;
        files.write(offset, &bytes)?;
        offset += size;
    }
    Ok(())
}

fn encode(log_offset: u64, store_ms: i64, size: usize) -> Option<Vec<u8>> {
    let room = size.checked_sub(filler(log_offset, store_ms, "", &[]).encoded_len()).filter(|&room| room > 0)?;
    let topic = &TOPIC[..room.min(TOPIC.len())];
    let mut bytes = Vec::with_capacity(size);
    filler(log_offset, store_ms, topic, &vec![0; room - topic.len()]).try_encode(&mut bytes).ok()?;
    Some(bytes)
}

fn filler<'a>(log_offset: u64, store_ms: i64, topic: &'a str, body: &'a [u8]) -> Record<'a> {
    Record { log_offset, sys_flag: ROLLED_BACK, born_ms: store_ms, store_ms, ..Record::new(topic, body) }
}
