//! Waiting on a Unix clock that may be wrong for a while.
//!
//! Delays, timers and check-backs go by that clock, because they must outlast a restart. When it jumps forward they
//! come due. When it has gone back, the monotonic clock ends their waits, so that they do not last until it has caught up.

use core::time::Duration;

use crate::{Instant, Now};

/// A smaller difference is no jump. The two clocks are not read at one instant, and a store hides steps of a second.
const TOLERANCE_MS: i64 = 2000;

/// A moment on the Unix clock, with the monotonic instant at which it was expected to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Alarm {
    unix_ms: i64,
    pub(crate) expected: Instant,
}

impl Alarm {
    pub(crate) fn new(now: Now, unix_ms: i64) -> Self {
        Self { unix_ms, expected: now.monotonic + between(now.unix_ms, unix_ms) }
    }

    /// The same alarm, which rings at `latest` if it has not before.
    pub(crate) fn no_later_than(self, latest: Instant) -> Self {
        Self { expected: self.expected.min(latest), ..self }
    }

    /// Whether either clock has got there. They disagree once the Unix clock has jumped.
    pub(crate) fn has_rung(self, now: Now) -> bool {
        self.unix_ms <= now.unix_ms || self.expected <= now.monotonic
    }

    /// Whether the monotonic clock is still well short of it.
    pub(crate) fn is_early(self, now: Now) -> bool {
        millis(self.expected.duration_since(now.monotonic)) > TOLERANCE_MS
    }
}

/// How far the Unix clock has jumped between two readings, if it has.
pub(crate) fn jump_ms(before: Now, after: Now) -> Option<i64> {
    let lead_ms = |now: Now| now.unix_ms.saturating_sub(millis(now.monotonic.duration_since(Instant::START)));
    let jump_ms = lead_ms(after).saturating_sub(lead_ms(before));
    (jump_ms.saturating_abs() > TOLERANCE_MS).then_some(jump_ms)
}

/// Whether the clock has gone back since it showed `stamp_ms`.
pub(crate) fn is_in_future(stamp_ms: i64, now_ms: i64) -> bool {
    stamp_ms.saturating_sub(now_ms) > TOLERANCE_MS
}

/// The time from one Unix millisecond to another, or zero if that is earlier.
pub(crate) fn between(from_ms: i64, to_ms: i64) -> Duration {
    Duration::from_millis(to_ms.saturating_sub(from_ms).try_into().unwrap_or(0))
}

/// The Unix millisecond of an `instant` in the past, going by the clocks' present difference.
pub(crate) fn unix_ms_at(now: Now, instant: Instant) -> i64 {
    now.unix_ms.saturating_sub(millis(now.monotonic.duration_since(instant)))
}

/// A duration in whole milliseconds, or the most that fit.
pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
