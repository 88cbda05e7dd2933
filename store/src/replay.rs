//! Bringing the queues and the index from a checkpoint up to the log's end.

use std::ops::Range;

use crate::checkpoint::Checkpoint;
use crate::contents::{CHECKPOINT_ENTRIES, Contents};
use crate::error::Result;
use crate::filler;
use crate::progress::Progress;
use crate::queue_rebuild::{LOST_SIZE, QueueRebuild};
use crate::scan::{self, Damaged, Scanned};

/// How many damaged places get a log line each.
const MAX_DAMAGE_LINES: u64 = 10;

struct Replay<'a> {
    contents: &'a mut Contents,
    queue_rebuild: QueueRebuild,
    progress: Progress,
    first_unqueued: u64,
    first_unindexed: u64,
    /// How many entries may wait in memory before they are written.
    max_pending: usize,
}

pub(crate) fn run(contents: &mut Contents, checkpoint: &Checkpoint) -> Result<()> {
    let Range { mut start, end } =
        checkpoint.queued.min(checkpoint.indexed).max(contents.log.start())..checkpoint.synced;
    let progress = Progress::new("building the queues and the key index from the log", start..end);
    let mut replay = Replay {
        queue_rebuild: QueueRebuild::default(),
        progress: if checkpoint.is_rewound() && start < end { progress.announced() } else { progress },
        first_unqueued: checkpoint.queued,
        first_unindexed: contents.index.last_offset().map_or(0, |last| last + 1).max(checkpoint.indexed),
        max_pending: CHECKPOINT_ENTRIES,
        contents,
    };
    if let Some(former) = &checkpoint.former {
        replay.walk(start..former.queued.min(end))?;
        replay.queue_rebuild.reach(replay.contents, &former.queues)?;
        start = start.max(former.queued);
    }
    replay.walk(start..end)?;
    if replay.contents.damaged_places > MAX_DAMAGE_LINES {
        tracing::error!("the log has {} damaged places; see `ogive store verify`", replay.contents.damaged_places);
    }
    replay.queue_rebuild.finish(replay.contents)
}

impl Replay<'_> {
    fn walk(&mut self, range: Range<u64>) -> Result<()> {
        let directory = self.contents.directory.clone();
        scan::walk(&directory, range, |scanned| {
            self.progress.reach(scanned.log_offset());
            self.take(scanned)?;
            if self.contents.pending() >= self.max_pending { self.write_tables() } else { Ok(()) }
        })
    }

    fn take(&mut self, scanned: Scanned<'_>) -> Result<()> {
        let offset = scanned.log_offset();
        match scanned {
            Scanned::Record(record) if filler::is_filler(record) => {
                self.queue_rebuild.loss(offset, record.size() as u32);
            }
            Scanned::Record(record) => {
                self.contents.newest_time = record.store_time();
                if offset >= self.first_unqueued {
                    self.queue_rebuild.record(self.contents, record)?;
                }
                if offset >= self.first_unindexed {
                    self.contents.index.push(&record.indexed_properties(), offset, record.store_time());
                }
            }
            Scanned::Damaged(damaged, record) => {
                self.report(&damaged);
                self.queue_rebuild.loss(offset, LOST_SIZE);
                if let Some(record) = record.filter(|_| offset >= self.first_unqueued) {
                    self.queue_rebuild.damaged_record(self.contents, record)?;
                }
            }
        }
        Ok(())
    }

    fn report(&mut self, damaged: &Damaged) {
        self.contents.damaged_places += 1;
        if self.contents.damaged_places <= MAX_DAMAGE_LINES {
            let place = scan::place(&self.contents.directory, damaged.range.start, damaged.damage);
            let bytes = damaged.range.end - damaged.range.start;
            tracing::error!("passing over {bytes} damaged bytes: {place}; see `ogive store verify`");
        }
    }

    fn write_tables(&mut self) -> Result<()> {
        match self.contents.write_tables() {
            // The entries stay in memory, because retention can free space only once the store has started.
            Err(cause) if cause.is_disk_full() => self.max_pending = usize::MAX,
            written => written?,
        }
        Ok(())
    }
}
