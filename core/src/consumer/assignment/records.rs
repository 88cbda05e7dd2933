//! Taking the body of a pull apart.

use alloc::vec::Vec;
use core::ops::Range;

use crate::message::{BatchEntry, Record, SysFlag};

/// The records that `body` starts with, each with its bytes, and the rest, which is no record.
pub(super) fn split(mut body: &[u8]) -> (Vec<(Record<'_>, &[u8])>, &[u8]) {
    let mut records = Vec::new();
    while let Ok((record, rest)) = Record::parse_unchecked(body) {
        records.push((record, &body[..body.len() - rest.len()]));
        body = rest;
    }
    (records, body)
}

/// Whether the records name rising offsets among those that were `pulled`.
pub(super) fn are_in_order(records: &[(Record<'_>, &[u8])], mut pulled: Range<u64>) -> bool {
    records.iter().all(|(record, _)| {
        // A pull from the middle of a packed batch brings all of it.
        let is_packed = record.sys_flag.contains(SysFlag::PACKED_BATCH);
        let offset = if is_packed { record.queue_offset.max(pulled.start) } else { record.queue_offset };
        let is_in_order = pulled.contains(&offset);
        pulled.start = offset.saturating_add(1);
        is_in_order
    })
}

/// The messages of a packed batch, each as if it had been stored alone. `None` if the batch is damaged.
///
/// A batch queue of Apache 5.x stores a whole batch as one record, which takes an offset for each message.
pub(super) fn unpack(stored: &[u8]) -> Option<impl Iterator<Item = Record<'_>>> {
    let (batch, _) = Record::parse(stored).ok()?;
    let is_sound = !batch.sys_flag.contains(SysFlag::COMPRESSED)
        && BatchEntry::parse_all(batch.body).last().is_some_and(|entry| entry.is_ok());
    let sys_flag = batch.sys_flag.with(SysFlag::PACKED_BATCH, false) | SysFlag::OF_BATCH;
    let entries = BatchEntry::parse_all(batch.body).flatten().zip(batch.queue_offset..u64::MAX);
    is_sound.then(|| {
        entries.map(move |(BatchEntry { flag, body, properties }, queue_offset)| Record {
            queue_offset,
            flag,
            sys_flag,
            body,
            properties,
            ..batch
        })
    })
}
