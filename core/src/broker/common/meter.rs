//! Turns running totals into the rates and daily counts that Apache's tools show.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use core::mem;

use super::stats::Stats;
use crate::{Instant, Now};

const DAY_MS: i64 = 86_400_000;
/// Rates are given over this many samples, which are ten seconds apart.
const WINDOWS: [usize; 3] = [1, 6, 60];

pub(crate) struct Meter {
    /// Newest first; never empty.
    samples: VecDeque<(Instant, Totals)>,
    /// Days since 1970, in UTC.
    day: i64,
    this_morning: Totals,
    yesterday_morning: Totals,
    /// How far each group's offsets have risen since the newest sample.
    committed: BTreeMap<String, u64>,
    /// The same between the newest sample and the one before.
    committed_before: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) messages_in: u64,
    pub(crate) messages_out: u64,
}

impl Meter {
    pub(crate) fn new(now: Now) -> Self {
        Self {
            samples: [(now.monotonic, Totals::default())].into(),
            day: now.unix_ms / DAY_MS,
            this_morning: Totals::default(),
            yesterday_morning: Totals::default(),
            committed: BTreeMap::new(),
            committed_before: BTreeMap::new(),
        }
    }

    /// To be called every ten seconds.
    pub(crate) fn sample(&mut self, now: Now, stats: &Stats) {
        let totals = Totals { messages_in: stats.messages_in, messages_out: stats.messages_out };
        self.samples.truncate(WINDOWS[2]);
        self.samples.push_front((now.monotonic, totals));
        self.committed_before = mem::take(&mut self.committed);
        let today = now.unix_ms / DAY_MS;
        if self.day != today {
            self.day = today;
            self.yesterday_morning = mem::replace(&mut self.this_morning, totals);
        }
    }

    /// Notes that an offset of `group` has risen by `count`.
    pub(crate) fn note_commit(&mut self, group: &str, count: u64) {
        match self.committed.get_mut(group) {
            Some(total) => *total = total.saturating_add(count),
            None => _ = self.committed.insert(group.into(), count),
        }
    }

    /// Forgets the commits of `group` since the last sample, as a reset has moved its offsets.
    pub(crate) fn forget_commits(&mut self, group: &str) {
        self.committed.remove(group);
    }

    pub(crate) fn committed_per_second(&self, group: &str) -> f64 {
        self.per_second(1, |_, _| self.committed_before.get(group).copied().unwrap_or(0))
    }

    /// How fast a total has grown over the last 10 seconds, minute and 10 minutes.
    pub(crate) fn rates(&self, total: fn(Totals) -> u64) -> [f64; 3] {
        WINDOWS.map(|window| self.per_second(window, |old, new| total(new) - total(old)))
    }

    /// The totals at the last midnight, in UTC.
    pub(crate) fn this_morning(&self) -> Totals {
        self.this_morning
    }

    pub(crate) fn yesterday_morning(&self) -> Totals {
        self.yesterday_morning
    }

    /// `count` is given the totals at the start and at the end of the last `window` samples.
    fn per_second(&self, window: usize, count: impl Fn(Totals, Totals) -> u64) -> f64 {
        let (start, old) = self.samples[window.min(self.samples.len() - 1)];
        let (end, new) = self.samples[0];
        if start < end { count(old, new) as f64 / end.duration_since(start).as_secs_f64() } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    #[test]
    fn each_rate_covers_its_own_window() {
        let mut now = Now::new(Duration::ZERO, Duration::ZERO);
        let mut meter = Meter::new(now);
        for messages_in in [0, 0, 0, 0, 0, 0, 0, 0, 0, 600] {
            now += Duration::from_secs(10);
            meter.sample(now, &Stats { messages_in, ..Stats::default() });
        }
        assert_eq!(meter.rates(|totals| totals.messages_in), [60.0, 10.0, 6.0]);
    }
}
