//! Time as an argument: no machine reads a clock.

#[cfg(feature = "serde")]
pub(crate) mod duration_text;

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;
use core::ops::{Add, AddAssign};
use core::time::Duration;

/// Both clocks, read at one moment. Every input to a machine carries one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// Never goes back. Deadlines are measured on this clock.
    pub monotonic: Instant,
    /// Milliseconds since 1970. It goes into messages, and may jump either way.
    pub unix_ms: i64,
}

impl Now {
    /// Pairs the time since any fixed moment, such as the program's start, with the time since 1970.
    pub fn new(since_start: Duration, since_1970: Duration) -> Self {
        let unix_ms = i64::try_from(since_1970.as_millis()).unwrap_or(i64::MAX);
        Self { monotonic: Instant::START + since_start, unix_ms }
    }
}

/// Moves both clocks forward.
impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let moved = Self::new(duration, duration);
        Self { monotonic: self.monotonic + duration, unix_ms: self.unix_ms.saturating_add(moved.unix_ms) }
    }
}

impl AddAssign<Duration> for Now {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

/// A point on the caller's monotonic clock. Arithmetic saturates, so `Duration::MAX` means "never".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant {
    nanos: u64,
}

impl Instant {
    /// The moment from which the caller counts.
    pub const START: Self = Self { nanos: 0 };
    /// No instant is later.
    pub(crate) const NEVER: Self = Self { nanos: u64::MAX };

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { nanos: self.nanos.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)) }
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

/// Keys in the order of their deadlines.
///
/// Most deadlines are met, so removing one must cost nothing: it is left behind, and the owner ignores a key that it
/// no longer knows. [`prune`](Self::prune) keeps the leftovers in proportion.
#[derive(Debug)]
pub(crate) struct Deadlines<K>(BinaryHeap<Reverse<(Instant, K)>>);

impl<K: Ord + Copy> Deadlines<K> {
    pub(crate) fn insert(&mut self, deadline: Instant, key: K) {
        self.0.push(Reverse((deadline, key)));
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.0.peek().map(|Reverse((deadline, _))| *deadline)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        self.next().filter(|&deadline| deadline <= now)?;
        self.0.pop().map(|Reverse((_, key))| key)
    }

    /// Drops the leftovers once they far outnumber the `live_count` keys that are still wanted.
    pub(crate) fn prune(&mut self, live_count: usize, mut is_live: impl FnMut(Instant, K) -> bool) {
        if live_count == 0 {
            self.0.clear();
        } else if self.0.len() > 4 * live_count + 64 {
            self.0.retain(|&Reverse((deadline, key))| is_live(deadline, key));
        }
    }
}

impl<K: Ord> Default for Deadlines<K> {
    fn default() -> Self {
        Self(BinaryHeap::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_timeout_saturates() {
        let never = Instant::START + Duration::from_secs(1) + Duration::MAX;
        assert!(never.duration_since(Instant::START) > Duration::from_secs(500 * 365 * 86_400));
        assert_eq!(Instant::START.duration_since(never), Duration::ZERO);
    }

    #[test]
    fn deadlines_that_were_met_do_not_pile_up() {
        let mut deadlines = Deadlines::default();
        for key in 0..10_000 {
            deadlines.insert(Instant::START + Duration::from_millis(key), key);
            deadlines.prune(1, |_, candidate| candidate == key);
        }
        assert!(deadlines.0.len() < 100);
        let last = core::iter::from_fn(|| deadlines.pop_due(Instant::START + Duration::MAX)).last();
        assert_eq!(last, Some(9_999));
    }
}
