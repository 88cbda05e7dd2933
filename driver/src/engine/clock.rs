//! A runtime's [`Clock`], read as the time that a machine takes.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime};

use ogive_core::{Instant, Now};

use crate::Clock;

/// The guard of [`Clock::hold`].
pub(crate) type ClockHold = Box<dyn Send + Sync>;

pub(super) struct MachineClock {
    /// The wrapper keeps the handles `UnwindSafe`. A clock is only read, so a panic cannot leave it half changed.
    clock: AssertUnwindSafe<Box<dyn Clock>>,
    /// The machine's [`Instant::START`].
    started: std::time::Instant,
}

impl MachineClock {
    pub(super) fn start(clock: impl Clock) -> Self {
        Self { started: clock.instant(), clock: AssertUnwindSafe(Box::new(clock)) }
    }

    pub(super) fn instant(&self) -> Instant {
        Instant::START + self.elapsed()
    }

    pub(super) fn now(&self) -> Now {
        let since_1970 = self.clock.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Now::new(self.elapsed(), since_1970)
    }

    pub(super) fn hold(&self) -> Option<ClockHold> {
        self.clock.hold()
    }

    fn elapsed(&self) -> Duration {
        self.clock.instant().saturating_duration_since(self.started)
    }
}

/// Moves both clocks of a `reading` forward to `earliest`. Moving only one would look like a jump of the system clock.
pub(super) fn no_earlier_than(earliest: Instant, reading: Now) -> Now {
    if reading.monotonic < earliest { reading + earliest.duration_since(reading.monotonic) } else { reading }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_that_was_overtaken_is_moved_forward_on_both_clocks() {
        let earlier = Now::new(Duration::from_secs(1), Duration::from_secs(100));
        let later = earlier + Duration::from_secs(3);
        assert_eq!(no_earlier_than(later.monotonic, earlier), later);
        assert_eq!(no_earlier_than(earlier.monotonic, later), later);
    }
}
