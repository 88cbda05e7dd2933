//! The time by which files expire. A wrong clock must not remove messages, since nothing brings them back.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The clock has jumped if two readings differ by more than this.
const JUMP_MS: i64 = 3_600_000;
/// A clock that has jumped is believed only after this long. Keeping messages an hour longer costs little.
const DOUBT_AFTER_JUMP: Duration = Duration::from_secs(3600);

/// What is known of the clock's past. The checkpoint keeps it, since the records' own times may be the wrong ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// The time that was last believed.
    believed_ms: Option<i64>,
    step_back: Option<StepBack>,
    /// For how long the clock has been far from what is believed.
    #[serde(skip)]
    doubted_for: Duration,
    #[serde(skip)]
    last_reading_ms: Option<i64>,
    /// Where the log ended at the last reading.
    #[serde(skip)]
    log_end: u64,
}

/// The records after `log_offset` were stored later than `from_ms`, whatever they say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct StepBack {
    log_offset: u64,
    from_ms: i64,
}

impl Clock {
    /// Goes on after a start. `newest_time` is that of the log's last record, or 0.
    pub(crate) fn resume(&mut self, newest_time: i64, log_end: u64) {
        self.believed_ms = self.believed_ms.or((newest_time > 0).then_some(newest_time));
        self.log_end = log_end;
    }

    /// Whether it has a time to compare the next reading with.
    pub(crate) fn is_set(&self) -> bool {
        self.believed_ms.is_some()
    }

    /// Goes on with a log that has been cut back to `log_end`.
    pub(crate) fn cut(&mut self, log_end: u64) {
        self.log_end = self.log_end.min(log_end);
        if let Some(step) = &mut self.step_back {
            step.log_offset = step.log_offset.min(log_end);
        }
    }

    /// Takes a reading, `elapsed` after the last, and gives the time to believe.
    pub(crate) fn read(&mut self, unix_ms: i64, elapsed: Duration, log: Range<u64>) -> i64 {
        let is_jump_from = |earlier_ms: i64| unix_ms.saturating_sub(earlier_ms).saturating_abs() > JUMP_MS;
        // A second jump is doubted for as long as the first.
        if self.last_reading_ms.replace(unix_ms).is_some_and(is_jump_from) {
            self.doubted_for = Duration::ZERO;
        }
        let before = self.believed_ms.unwrap_or(unix_ms);
        self.step_back.take_if(|step| step.log_offset < log.start);
        if before.saturating_sub(unix_ms) > JUMP_MS {
            // The believed time has run on since the jump.
            let from_ms = before.saturating_sub(self.doubted_for.as_millis() as i64);
            let first = self.step_back.unwrap_or(StepBack { log_offset: self.log_end, from_ms });
            self.step_back = Some(StepBack { from_ms: first.from_ms.max(from_ms), ..first });
        }
        self.log_end = log.end;

        self.doubted_for += elapsed;
        if is_jump_from(before) && self.doubted_for < DOUBT_AFTER_JUMP {
            return *self.believed_ms.insert(before.saturating_add(elapsed.as_millis() as i64));
        }
        self.doubted_for = Duration::ZERO;
        *self.believed_ms.insert(unix_ms)
    }

    /// The earliest that the record at `log_offset` can have been stored, if it says `store_ms` and it is now `now_ms`.
    pub(crate) fn corrected(&self, log_offset: u64, store_ms: i64, now_ms: i64) -> i64 {
        // If the clock has not come back, it was the time before the step that was wrong.
        let step = self.step_back.filter(|step| step.log_offset < log_offset && step.from_ms <= now_ms);
        step.map_or(store_ms, |step| store_ms.max(step.from_ms))
    }
}
