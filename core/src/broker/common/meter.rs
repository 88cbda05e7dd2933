//! Turns the broker's totals into the rates, daily counts and times that Apache's tools show.

use alloc::collections::VecDeque;
use core::mem;
use core::time::Duration;

use super::stats::Stats;
use crate::{Instant, Now};

const DAY_MS: i64 = 86_400_000;
/// Rates are given over this many samples, which are ten seconds apart.
const WINDOWS: [usize; 3] = [1, 6, 60];
/// Where the buckets of [`SendTimes`] end, but for the last. Those of Apache's coarser buckets are among them.
const BUCKET_ENDS_MICROS: [u64; 27] = [
    50, 100, 200, 500, 1000, 2000, 3000, 5000, 7000, 10_000, 15_000, 20_000, 30_000, 50_000, 70_000, 100_000, 150_000,
    200_000, 300_000, 500_000, 700_000, 1_000_000, 2_000_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];

pub(crate) struct Meter {
    pub(crate) started: Now,
    /// Its messages are those of the newest sample, since [`Stats`] counts them.
    totals: Totals,
    /// Newest first; never empty.
    samples: VecDeque<(Instant, Totals)>,
    /// Days since 1970, in UTC.
    day: i64,
    this_morning: Totals,
    yesterday_morning: Totals,
    /// Those since the newest sample, and then those between earlier ones. Together they cover up to a minute.
    send_times: [SendTimes; WINDOWS[1]],
    longest_send: Duration,
    longest_read: Duration,
    /// The most by which a timer was late: since the newest sample, and between that and the one before.
    timer_lateness: [Duration; 2],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) messages_in: u64,
    pub(crate) messages_out: u64,
    /// Pulls and POPs that were answered with messages.
    pub(crate) found: u64,
    /// Those that were answered with none.
    pub(crate) missed: u64,
    pub(crate) timers_set: u64,
    pub(crate) timers_fired: u64,
}

/// A histogram of how long sends took.
#[derive(Clone, Copy, Default)]
pub(crate) struct SendTimes {
    counts: [u64; BUCKET_ENDS_MICROS.len() + 1],
    longest: Duration,
}

/// Counting.
impl Meter {
    pub(crate) fn new(now: Now) -> Self {
        Self {
            started: now,
            totals: Totals::default(),
            samples: [(now.monotonic, Totals::default())].into(),
            day: now.unix_ms / DAY_MS,
            this_morning: Totals::default(),
            yesterday_morning: Totals::default(),
            send_times: Default::default(),
            longest_send: Duration::ZERO,
            longest_read: Duration::ZERO,
            timer_lateness: Default::default(),
        }
    }

    /// To be called every ten seconds.
    pub(crate) fn sample(&mut self, now: Now, stats: &Stats) {
        self.totals.messages_in = stats.messages_in;
        self.totals.messages_out = stats.messages_out;
        self.samples.truncate(WINDOWS[2]);
        self.samples.push_front((now.monotonic, self.totals));
        self.send_times.rotate_right(1);
        self.send_times[0] = SendTimes::default();
        self.timer_lateness = [Duration::ZERO, self.timer_lateness[0]];
        let today = now.unix_ms / DAY_MS;
        if self.day != today {
            self.day = today;
            self.yesterday_morning = mem::replace(&mut self.this_morning, self.totals);
        }
    }

    pub(crate) fn note_send(&mut self, took: Duration) {
        let SendTimes { counts, longest } = &mut self.send_times[0];
        let micros = took.as_micros();
        counts[BUCKET_ENDS_MICROS.iter().take_while(|&&end| u128::from(end) <= micros).count()] += 1;
        *longest = took.max(*longest);
        self.longest_send = took.max(self.longest_send);
    }

    /// Notes how long the store took to read for a pull.
    pub(crate) fn note_read(&mut self, took: Duration) {
        self.longest_read = took.max(self.longest_read);
    }

    /// Counts the answer to a pull or a POP.
    pub(crate) fn note_answer(&mut self, has_messages: bool) {
        self.totals.found += u64::from(has_messages);
        self.totals.missed += u64::from(!has_messages);
    }

    pub(crate) fn note_timer_set(&mut self) {
        self.totals.timers_set += 1;
    }

    pub(crate) fn note_timer_fired(&mut self, late_by: Duration) {
        self.totals.timers_fired += 1;
        self.timer_lateness[0] = late_by.max(self.timer_lateness[0]);
    }
}

/// Looking up.
impl Meter {
    /// How fast a total has grown over the last 10 seconds, minute and 10 minutes.
    pub(crate) fn rates(&self, total: fn(Totals) -> u64) -> [f64; 3] {
        let (end, new) = self.samples[0];
        WINDOWS.map(|window| {
            let (start, old) = self.samples[window.min(self.samples.len() - 1)];
            if start < end { (total(new) - total(old)) as f64 / end.duration_since(start).as_secs_f64() } else { 0.0 }
        })
    }

    /// The totals at the last midnight, in UTC.
    pub(crate) fn this_morning(&self) -> Totals {
        self.this_morning
    }

    pub(crate) fn yesterday_morning(&self) -> Totals {
        self.yesterday_morning
    }

    /// The sends of the last minute.
    pub(crate) fn send_times(&self) -> SendTimes {
        SendTimes {
            counts: core::array::from_fn(|bucket| self.send_times.iter().map(|times| times.counts[bucket]).sum()),
            longest: self.send_times.iter().map(|times| times.longest).max().unwrap_or_default(),
        }
    }

    /// Since the start.
    pub(crate) fn longest_send(&self) -> Duration {
        self.longest_send
    }

    /// Since the start.
    pub(crate) fn longest_read(&self) -> Duration {
        self.longest_read
    }

    /// The most by which a timer of the last 10 to 20 seconds was late.
    pub(crate) fn timer_lateness(&self) -> Duration {
        self.timer_lateness[0].max(self.timer_lateness[1])
    }
}

impl SendTimes {
    /// How many took less than `limit`, which must be the end of a bucket or [`Duration::MAX`].
    pub(crate) fn count_below(&self, limit: Duration) -> u64 {
        self.buckets().take_while(|&(end, _)| end <= limit).map(|(_, count)| count).sum()
    }

    /// A time that `thousandths` of the sends did not exceed: the end of their last bucket, or the longest time.
    pub(crate) fn quantile(&self, thousandths: u64) -> Duration {
        let wanted = (self.count_below(Duration::MAX) * thousandths).div_ceil(1000);
        let end = self.buckets().map(|(end, _)| end).find(|&end| self.count_below(end) >= wanted);
        end.map_or(self.longest, |end| end.min(self.longest))
    }

    fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BUCKET_ENDS_MICROS.into_iter().map(Duration::from_micros).chain([Duration::MAX]).zip(self.counts)
    }
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn quantiles_cover_the_last_minute_and_the_longest_send_stays() {
        let now = Now::new(Duration::ZERO, Duration::ZERO);
        let mut meter = Meter::new(now);
        let (quick, slow) = (Duration::from_micros(1100), Duration::from_secs(12));
        [quick; 99].into_iter().chain([slow]).for_each(|took| meter.note_send(took));
        for _ in 0..6 {
            assert_eq!([990, 999].map(|it| meter.send_times().quantile(it)), [Duration::from_millis(2), slow]);
            meter.sample(now, &Stats::default());
        }
        assert_eq!((meter.send_times().quantile(999), meter.longest_send()), (Duration::ZERO, slow));
    }
}
