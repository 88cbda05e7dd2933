//! A running count that can tell how much of it fell in the last minute, hour or day.
//!
//! Each period is divided into slots, and a series keeps what its total was when each slot began. It catches up on those
//! when it is next added to, so an idle series costs no time.

use core::ops::{Range, Sub};
use core::time::Duration;

/// The slots of all periods begin at multiples of this.
const SHORTEST_SLOT_SECONDS: u64 = 10;
const SLOT_COUNT: usize = 36;

/// Messages that have passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub(crate) messages: u64,
    /// The size of their records.
    pub(crate) bytes: u64,
    /// How many appends or answers have carried them.
    pub(crate) times: u64,
}

/// A time that ends now. It begins with a slot, so it is up to one slot shorter than its name says.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Period {
    Minute,
    Hour,
    Day,
}

/// All times are those since the broker started.
pub(crate) struct Series {
    total: Count,
    /// When the slots were last brought up to date.
    updated_second: u64,
    /// A ring for each period: the total at the start of each of its newest slots.
    slot_starts: [Count; SLOT_COUNT],
}

impl Count {
    /// One append or answer.
    pub(crate) fn once(messages: usize, bytes: usize) -> Self {
        Self { messages: messages as u64, bytes: bytes as u64, times: 1 }
    }
}

impl Sub for Count {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            messages: self.messages - earlier.messages,
            bytes: self.bytes - earlier.bytes,
            times: self.times - earlier.times,
        }
    }
}

impl Period {
    pub(crate) const ALL: [Self; 3] = [Self::Minute, Self::Hour, Self::Day];

    /// How long it is at `uptime`. It is at least a second, so that a rate can be taken over it.
    pub(super) fn length(self, uptime: Duration) -> Duration {
        let start = Duration::from_secs(self.first_slot(uptime.as_secs()) * self.slot_seconds());
        (uptime - start).max(Duration::from_secs(1))
    }

    fn slot_seconds(self) -> u64 {
        match self {
            Self::Minute => SHORTEST_SLOT_SECONDS,
            Self::Hour => 600,
            Self::Day => 3600,
        }
    }

    /// Where its ring lies among the starts of all slots.
    fn ring(self) -> Range<usize> {
        match self {
            Self::Minute => 0..6,
            Self::Hour => 6..12,
            Self::Day => 12..SLOT_COUNT,
        }
    }

    fn slot_at(self, second: u64) -> u64 {
        second / self.slot_seconds()
    }

    /// The slot with which it begins, if it ends at `second`.
    fn first_slot(self, second: u64) -> u64 {
        (self.slot_at(second) + 1).saturating_sub(self.ring().len() as u64)
    }

    fn index_of(self, slot: u64) -> usize {
        self.ring().start + (slot % self.ring().len() as u64) as usize
    }
}

impl Series {
    #[inline]
    pub(super) fn add(&mut self, uptime: Duration, count: Count) {
        let second = uptime.as_secs();
        if Period::Minute.slot_at(second) > Period::Minute.slot_at(self.updated_second) {
            self.begin_slots(second);
        }
        self.total.messages += count.messages;
        self.total.bytes += count.bytes;
        self.total.times += count.times;
    }

    pub(super) fn within(&self, period: Period, uptime: Duration) -> Count {
        let first = period.first_slot(uptime.as_secs().max(self.updated_second));
        if first > period.slot_at(self.updated_second) {
            return Count::default();
        }
        self.total - self.slot_starts[period.index_of(first)]
    }

    #[cold]
    fn begin_slots(&mut self, second: u64) {
        for period in Period::ALL {
            let first_new = (period.slot_at(self.updated_second) + 1).max(period.first_slot(second));
            for slot in first_new..=period.slot_at(second) {
                self.slot_starts[period.index_of(slot)] = self.total;
            }
        }
        self.updated_second = second;
    }
}

impl Default for Series {
    fn default() -> Self {
        Self { total: Count::default(), updated_second: 0, slot_starts: [Count::default(); SLOT_COUNT] }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_period_has_exactly_what_was_added_since_it_began(
            steps in prop::collection::vec((prop_oneof![0..30_u64, 0..2000_u64, 0..100_000_u64], 0..9_usize), 1..80),
        ) {
            let (mut series, mut added, mut uptime) = (Series::default(), Vec::new(), Duration::from_secs(1));
            for (pause, messages) in steps {
                uptime += Duration::from_secs(pause);
                if messages > 0 {
                    series.add(uptime, Count::once(messages, 0));
                    added.push((uptime, messages as u64));
                }
                for (period, seconds) in Period::ALL.into_iter().zip([60, 3600, 86_400]) {
                    let length = period.length(uptime);
                    let shortest = uptime.as_secs().min(seconds - period.slot_seconds());
                    prop_assert!((shortest..seconds).contains(&length.as_secs()));
                    let inside = added.iter().filter(|&&(time, _)| time >= uptime - length);
                    prop_assert_eq!(series.within(period, uptime).messages, inside.map(|(_, it)| it).sum::<u64>());
                }
            }
        }
    }
}
