//! A master's reads of its raw log, a slave's copies of what they bring, and what controller mode adds to those.

use std::collections::BTreeSet;
use std::ops::Range;

use ogive_core::storage::{
    self, Backend, Bounds, Copied, Cut, Damage, Entry, ErrorKind, LogFiles, LogPiece, MAX_OFFSET, QueueName,
    ReplicaFile, StoredRecord,
};

use crate::checkpoint::Checkpoint;
use crate::contents::Contents;
use crate::error::Result;
use crate::log::{self, Log};
use crate::{cut, filler, job, queue_rebuild, replica_files};

impl LogFiles for Contents {
    fn log(&mut self, range: Range<u64>, max_bytes: usize) -> Result<LogPiece, storage::Error> {
        let offset = range.start.clamp(self.log.start(), self.log.end());
        let end = range.end.min(self.log.end()).min(self.directory.log().file_end(offset));
        let mut bytes = vec![0; end.saturating_sub(offset).min(max_bytes as u64) as usize];
        self.read_log(offset, &mut bytes)?;
        Ok(LogPiece::new(offset, bytes.into()))
    }

    fn log_tail(&mut self, max_bytes: usize) -> Result<LogPiece, storage::Error> {
        let end = self.log.end();
        let last_file = self.directory.log().file_start(end.saturating_sub(1));
        self.log(end.saturating_sub(max_bytes as u64).max(last_file)..end, max_bytes)
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<Copied, storage::Error> {
        self.refusal().map_or(Ok(()), Err)?;
        let records = verified(bytes)?;
        let first = records.first().map_or(self.log.end(), |(_, record)| record.log_offset());
        if self.log.start() == self.log.end()
            && first >= self.log.end()
            && self.directory.log().file_start(first) == first
        {
            self.start_log_at(first).map_err(|cause| self.fail(&cause))?;
        }
        if let Some((_, stray)) = records.iter().find(|(_, it)| !self.log.stage_at(it.log_offset(), it.size() as u64)) {
            self.log.unstage();
            return Err(rejected(stray.log_offset(), Damage::Offset));
        }
        self.log.write_staged(bytes).map_err(|cause| self.fail(&cause))?;

        let mut grown = BTreeSet::new();
        for (topic, record) in records {
            if filler::is_filler(record) {
                self.newest_filler = Some(record.indexed_properties().entry(&[]));
                continue;
            }
            let properties = record.indexed_properties();
            self.newest_time = record.store_time();
            self.index.push(&properties, record.log_offset(), record.store_time());
            if record.is_queued() {
                let entry = properties.entry(&self.directory.options().delay_levels);
                self.push_at(topic, record.queue_id(), record.queue_offset(), entry);
                grown.insert((topic, record.queue_id()));
            }
        }
        let queues = grown.into_iter().map(|(topic, id)| (QueueName::new(topic, id), self.bounds(topic, id)));
        Ok(Copied::new(self.log.end(), queues.collect()))
    }

    fn cut(&mut self, offset: u64) -> Result<Cut, storage::Error> {
        cut::run(self, offset)
    }

    fn save_replica_file(&mut self, file: ReplicaFile, content: Option<&[u8]>) -> Result<(), storage::Error> {
        self.halt_refusal().map_or(Ok(()), Err)?;
        let saved = match content {
            Some(content) => replica_files::save(&self.directory, file, content),
            None => replica_files::remove(&self.directory, file),
        };
        saved.map_err(|cause| storage::Error::new(ErrorKind::Uncertain, cause))
    }
}

impl Contents {
    /// Adds an entry whose position the master has chosen. The master may have deleted the topic and made it again, and
    /// a repair there may have dropped the messages before it.
    fn push_at(&mut self, topic: &str, id: u32, position: u64, entry: Entry) {
        let queue = self.queues.get_or_create(topic, id);
        let Bounds { min, max } = queue.bounds();
        if position != max && (position == 0 || min == max) {
            self.removals.note();
            queue.reset_to(position);
        } else if position > max
            && let Err(cause) = queue_rebuild::skip_to(self, &QueueName::new(topic, id), position, self.newest_filler)
        {
            tracing::error!(%cause, "a queue's positions now differ from the master's; run `ogive store repair`");
        }
        self.queues.get_or_create(topic, id).push(entry);
        self.pending_entries += 1;
    }

    /// Moves an empty log. Recovery starts from the checkpoint, so that moves before anything is written.
    fn start_log_at(&mut self, start: u64) -> Result<()> {
        Checkpoint { log_start: start, synced: start, queued: start, indexed: start, ..self.checkpoint() }
            .save(&self.directory)?;
        self.removals.note();
        self.log = Log::new(&self.directory, start..start);
        self.synced = start;
        self.checkpointed = start;
        // Recovery would take the loss of this file for retention's work, if a later one were on disk.
        log::rewrite_tail(&self.directory, start..start)?;
        job::remove(&self.directory, &self.directory.log().paths_before(start)?)
    }
}

/// Each record with its topic, if all are sound.
fn verified(mut bytes: &[u8]) -> Result<Vec<(&str, StoredRecord<'_>)>, storage::Error> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let log_offset = StoredRecord::parse(bytes)?.log_offset();
        let (topic, record) = StoredRecord::verify(bytes, log_offset)
            .and_then(|record| match log_offset.max(record.queue_offset()) {
                ..MAX_OFFSET => Ok((record.topic_name()?, record)),
                _ => Err(Damage::Offset),
            })
            .map_err(|damage| rejected(log_offset, damage))?;
        bytes = &bytes[record.size()..];
        records.push((topic, record));
    }
    Ok(records)
}

fn rejected(log_offset: u64, damage: Damage) -> storage::Error {
    let message = format!("the master's record at offset {log_offset} is not stored: {damage}");
    storage::Error::new(ErrorKind::Illegal, message)
}
