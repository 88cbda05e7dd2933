//! A histogram of how long sends took.

use core::fmt;
use core::time::Duration;

/// Each doubling of the time has 2 to this power of buckets.
const PRECISION_BITS: u32 = 4;
/// Longer times count as this one, which is over four minutes.
const MAX_MICROS: u64 = (1 << 28) - 1;
const BUCKETS: usize = bucket_of(MAX_MICROS) + 1;

/// How long messages took from their acceptance to their acknowledgement, retries included. A message that joined a
/// batch counts from the acceptance of the batch's first.
///
/// It has a fixed size. A percentile is at most a sixteenth too high, and times over 268 s count as 268 s.
///
/// serde writes `count`, `mean_us`, `p50_us`, `p90_us`, `p99_us` and `max_us`, with the `total_us` and `buckets` from
/// which they follow.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(from = "saved::Saved", into = "saved::Saved")
)]
pub struct Latencies {
    counts: [u64; BUCKETS],
    total_micros: u64,
}

impl Latencies {
    /// How many messages it covers.
    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The mean, or zero if it covers no message.
    pub fn mean(&self) -> Duration {
        Duration::from_micros(self.total_micros.checked_div(self.count()).unwrap_or(0))
    }

    /// The time within which `percent` of the messages were acknowledged, or zero if it covers none. `percent` is
    /// clamped to the range from 0 to 100.
    pub fn percentile(&self, percent: f64) -> Duration {
        let wanted = self.count() as f64 * percent.clamp(0.0, 100.0) / 100.0;
        let mut seen = 0_u64;
        let mut micros = 0;
        for (highest, count) in self.buckets() {
            micros = highest;
            seen = seen.saturating_add(count);
            if seen as f64 >= wanted {
                break;
            }
        }
        Duration::from_micros(micros)
    }

    /// The longest time.
    pub fn max(&self) -> Duration {
        self.percentile(100.0)
    }

    /// Only the messages that were acknowledged after the `earlier` reading of the same latencies.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: core::array::from_fn(|bucket| self.counts[bucket].saturating_sub(earlier.counts[bucket])),
            total_micros: self.total_micros.wrapping_sub(earlier.total_micros),
        }
    }

    #[inline]
    pub(super) fn record(&mut self, latency: Duration) {
        let micros = latency.as_micros().min(MAX_MICROS.into()) as u64;
        self.counts[bucket_of(micros)] += 1;
        self.total_micros = self.total_micros.wrapping_add(micros);
    }

    /// The highest time and the count of each bucket that is not empty, from the fastest.
    fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let used = self.counts.iter().enumerate().filter(|&(_, &count)| count > 0);
        used.map(|(bucket, &count)| (highest_in(bucket), count))
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], total_micros: 0 }
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latencies")
            .field("count", &self.count())
            .field("mean", &self.mean())
            .field("p50", &self.percentile(50.0))
            .field("p99", &self.percentile(99.0))
            .field("max", &self.max())
            .finish()
    }
}

/// Like a floating-point number, a bucket keeps the leading bits of a time and the number of those that it drops.
const fn bucket_of(micros: u64) -> usize {
    let dropped_bits = (micros | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((dropped_bits << PRECISION_BITS) as u64 + (micros >> dropped_bits)) as usize
}

fn highest_in(bucket: usize) -> u64 {
    let dropped_bits = (bucket >> PRECISION_BITS).saturating_sub(1);
    let leading_bits = (bucket - (dropped_bits << PRECISION_BITS)) as u64;
    ((leading_bits + 1) << dropped_bits) - 1
}

#[cfg(feature = "serde")]
mod saved {
    use alloc::vec::Vec;
    use core::time::Duration;

    use super::{Latencies, MAX_MICROS, bucket_of};

    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(rename = "Latencies")]
    pub(super) struct Saved {
        count: u64,
        mean_us: u64,
        p50_us: u64,
        p90_us: u64,
        p99_us: u64,
        max_us: u64,
        total_us: u64,
        /// The highest time and the count of each bucket that is not empty.
        buckets: Vec<(u64, u64)>,
    }

    impl From<Latencies> for Saved {
        fn from(latencies: Latencies) -> Self {
            let micros = |time: Duration| time.as_micros() as u64;
            Self {
                count: latencies.count(),
                mean_us: micros(latencies.mean()),
                p50_us: micros(latencies.percentile(50.0)),
                p90_us: micros(latencies.percentile(90.0)),
                p99_us: micros(latencies.percentile(99.0)),
                max_us: micros(latencies.max()),
                total_us: latencies.total_micros,
                buckets: latencies.buckets().collect(),
            }
        }
    }

    impl From<Saved> for Latencies {
        fn from(saved: Saved) -> Self {
            let mut latencies = Self { total_micros: saved.total_us, ..Self::default() };
            for (micros, count) in saved.buckets {
                let bucket = &mut latencies.counts[bucket_of(micros.min(MAX_MICROS))];
                *bucket = bucket.saturating_add(count);
            }
            latencies
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_reported_at_most_a_sixteenth_too_high() {
        for micros in (0..5_000).chain((12..28).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 3 << (bits - 1)])) {
            let reported = highest_in(bucket_of(micros));
            assert!((micros..=micros + micros / 16).contains(&reported), "{micros} is reported as {reported}");
        }
    }

    #[test]
    fn percentiles_cover_all_times_or_those_since_an_earlier_reading() {
        let us = Duration::from_micros;
        let mut latencies = Latencies::default();
        assert_eq!([latencies.mean(), latencies.max()], [us(0); 2]);
        (1..=20).for_each(|micros| latencies.record(us(micros)));
        assert_eq!([0.0, 50.0, 51.0, 100.0].map(|percent| latencies.percentile(percent)), [1, 10, 11, 20].map(us));

        let earlier = latencies;
        latencies.record(Duration::MAX);
        let latest = latencies.since(&earlier);
        assert_eq!((latest.count(), latest.mean(), latest.percentile(0.0)), (1, us(MAX_MICROS), us(MAX_MICROS)));
    }
}
