//! Which of the log's oldest files should go.

use std::time::Duration;

use crate::contents::Contents;
use crate::disk::Usage;
use crate::error::Result;
use crate::index;

const HOUR_MS: i64 = 3_600_000;
/// A clock that has jumped ahead by more than an hour is believed only after this long. A wrong one would otherwise
/// remove messages for good, and keeping them an hour longer costs little.
const DOUBT_AFTER_JUMP: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Retention {
    /// The newest time that was believed, if there is one.
    believed_ms: Option<i64>,
    /// For how long the clock has been far ahead of that.
    ahead_for: Duration,
    /// The newest file that was to go before its time. It may be asked for several times, and is logged once.
    newest_forced: Option<u64>,
}

impl Retention {
    /// `newest_time` is that of the log's last record, or 0.
    pub(crate) fn new(newest_time: i64) -> Self {
        Self { believed_ms: (newest_time > 0).then_some(newest_time), ahead_for: Duration::ZERO, newest_forced: None }
    }

    /// Where the log should start, which is before the file that holds `synced`. It is called once for each tick.
    /// `may_force` says whether files may go before they have expired.
    pub(crate) fn wanted_start(
        &mut self,
        contents: &mut Contents,
        unix_ms: i64,
        synced: u64,
        may_force: bool,
    ) -> Result<u64> {
        let directory = contents.directory.clone();
        let (config, usage, start) = (&directory.options().config, contents.usage, contents.log.start());
        let believed_ms = self.believe(unix_ms, config.flush_interval);
        let last_file = directory.log().file_start(synced.saturating_sub(1));
        let (limit, hour) = (config.disk_force_clean_percent, (unix_ms / HOUR_MS).rem_euclid(24) as u8);

        if config.delete_hours.contains(&hour) || usage.is_above(config.disk_clean_percent) {
            // Expiry is then the only way to take messages again, and cannot wait.
            let is_urgent = usage.is_above(limit) && !config.force_clean;
            let unexpired = first_unexpired(contents, last_file, if is_urgent { unix_ms } else { believed_ms })?;
            if unexpired > start {
                return Ok(unexpired);
            }
        }
        if !(may_force && config.force_clean && usage.is_above(limit) && start < last_file) {
            return Ok(start);
        }
        if self.newest_forced.replace(start) != Some(start) {
            let file = directory.log().path(start);
            tracing::warn!(?file, "the disk is over {limit}% full, so messages are removed before they expire");
        }
        Ok(directory.log().file_end(start))
    }

    /// Gives the time by which files expire.
    fn believe(&mut self, unix_ms: i64, tick_interval: Duration) -> i64 {
        self.ahead_for += tick_interval;
        match self.believed_ms {
            Some(before) if unix_ms.saturating_sub(before) > HOUR_MS && self.ahead_for < DOUBT_AFTER_JUMP => {
                before.saturating_add(self.ahead_for.as_millis() as i64)
            }
            _ => {
                (self.believed_ms, self.ahead_for) = (Some(unix_ms), Duration::ZERO);
                unix_ms
            }
        }
    }
}

/// The newest file of the log and that of the index are never removed, so a partition must have room for both.
pub(crate) fn warn_if_partition_is_small(contents: &Contents) {
    let options = contents.directory.options();
    let index_size = if options.config.index { index::file_size(&contents.directory) } else { 0 };
    let needed = Usage { used_bytes: options.log_file_size + index_size, ..contents.usage };
    if needed.capacity_bytes > 0 && needed.is_above(options.config.disk_force_clean_percent) {
        tracing::warn!(
            "the partition has {} MiB, and files that are never removed can take {} MiB, so it may fill up for good; \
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
fn first_unexpired(contents: &mut Contents, last_file: u64, unix_ms: i64) -> Result<u64> {
    let options = contents.directory.options();
    let cutoff = unix_ms.saturating_sub(options.config.retention.as_millis().try_into().unwrap_or(i64::MAX));
    let (mut unexpired, mut newest) = (contents.log.start(), i64::MIN);
    for start in (contents.log.start()..=last_file).step_by(options.log_file_size as usize) {
        match contents.log.store_time_at(start)?.filter(|time| (newest..=unix_ms).contains(time)) {
            Some(time) if time >= cutoff => break,
            Some(time) => (unexpired, newest) = (start, time),
            None => {}
        }
    }
    Ok(unexpired)
}
