//! Which of the log's oldest files should go.

use crate::contents::Contents;
use crate::disk::Usage;
use crate::error::Result;
use crate::index::{self, IndexFile};

const HOUR_MS: i64 = 3_600_000;

#[derive(Debug, Default)]
pub(crate) struct Retention {
    /// The newest file that was to go before its time. It may be asked for several times, and is logged once.
    newest_forced: Option<u64>,
}

impl Retention {
    /// Where the log should start, which is before the file that is being synced. It is called once for each tick.
    /// `may_force` says whether files may go before they have expired.
    pub(crate) fn wanted_start(&mut self, contents: &mut Contents, unix_ms: i64, may_force: bool) -> Result<u64> {
        let directory = contents.directory.clone();
        let policy = contents.policy.clone();
        let usage = contents.usage;
        let start = contents.log.start();
        // A new store can take records before its first tick, and the clock can jump in between.
        if !contents.clock.is_set()
            && let Some(first_time) = contents.log.store_time_at(start)?
        {
            contents.clock.resume(first_time, start);
        }
        let believed_ms =
            contents.clock.read(unix_ms, directory.options().config.flush_interval, start..contents.log.end());
        let last_file = directory.log().file_start(contents.synced.saturating_sub(1));
        let limit = policy.force_clean_percent;
        let hour = (unix_ms / HOUR_MS).rem_euclid(24) as u8;

        let is_time = policy.delete_hours.contains(&hour) || contents.must_remove_expired;
        if is_time || usage.is_above(policy.clean_percent) {
            let unexpired = first_unexpired(contents, last_file, unix_ms, believed_ms)?;
            if unexpired > start {
                return Ok(unexpired);
            }
            contents.must_remove_expired = false;
        }
        if !(may_force && policy.force_clean && usage.is_above(limit) && start < last_file) {
            return Ok(start);
        }
        if self.newest_forced.replace(start) != Some(start) {
            let file = directory.log().path(start);
            tracing::warn!(?file, "the disk is over {limit}% full, so messages are removed before they expire");
        }
        Ok(directory.log().file_end(start))
    }
}

/// Whether the index should go too. Its newest file is mostly keys of expired messages once the log is down to one
/// file, and on a small partition it would keep the disk full for good.
pub(crate) fn must_remove_index(contents: &Contents) -> bool {
    let Contents { directory, log, index, usage, policy, .. } = contents;
    let is_last_file = log.end() <= directory.log().file_end(log.start());
    // On a large partition that others have filled, it would free nothing that matters.
    let is_large = |file: &IndexFile| file.entry_bytes() > usage.capacity_bytes / 100;
    policy.force_clean
        && usage.is_above(policy.force_clean_percent)
        && is_last_file
        && index.files().first().is_some_and(|file| file.first_offset < log.start() && is_large(file))
}

/// The log's newest file is never removed, and the index's only as a last resort, so a partition should hold both.
pub(crate) fn warn_if_partition_is_small(contents: &Contents) {
    let options = contents.directory.options();
    let index_size = if options.config.index { index::file_size(&contents.directory) } else { 0 };
    let needed = Usage { used_bytes: options.log_file_size + index_size, ..contents.usage };
    if needed.capacity_bytes > 0 && needed.is_above(contents.policy.force_clean_percent) {
        tracing::warn!(
            "the partition has {} MiB, and one file each of the log and the index can take {} MiB; \
            use a larger one, or a new directory with lower mappedFileSizeCommitLog, maxIndexNum and maxHashSlotNum",
            needed.capacity_bytes >> 20,
            needed.used_bytes >> 20
        );
    }
}

/// The start of the oldest file that has not expired, or `last_file`.
///
/// A file was finished when a later one got its first record. That time, unlike an mtime, survives a copy. A time that
/// lies in the future, or before that of an earlier file, came from a wrong clock and is passed over.
///
/// After a jump, `believed_ms` and `unix_ms` differ, and either may be right. So files expire by the earlier, and only a
/// time beyond the later lies in the future.
fn first_unexpired(contents: &mut Contents, last_file: u64, unix_ms: i64, believed_ms: i64) -> Result<u64> {
    let options = contents.directory.options();
    let (earlier_ms, later_ms) = (unix_ms.min(believed_ms), unix_ms.max(believed_ms));
    let cutoff = earlier_ms.saturating_sub(contents.policy.keep_for.as_millis().try_into().unwrap_or(i64::MAX));
    let mut unexpired = contents.log.start();
    let mut newest = i64::MIN;
    for start in (contents.log.start()..=last_file).step_by(options.log_file_size as usize) {
        let time = contents.log.store_time_at(start)?.map(|time| contents.clock.corrected(start, time, later_ms));
        match time.filter(|time| (newest..=later_ms).contains(time)) {
            Some(time) if time >= cutoff => break,
            Some(time) => {
                unexpired = start;
                newest = time;
            }
            None => {}
        }
    }
    Ok(unexpired)
}
