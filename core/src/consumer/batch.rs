//! A batch queue of Apache 5.x stores a whole batch as one record, which takes an offset for each message.

use crate::message::{BatchEntry, Record, SysFlag};

/// The messages of a packed batch, each as if it had been stored alone. `None` if the batch is damaged.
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
