use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use crate::time::Instant;

/// Latency fault tolerance: how long new sends avoid a broker that was slow or failed.
///
/// The default is the table of Apache 4.9. An avoided broker still gets ordered sends, and the least bad one is used
/// when all are avoided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultTolerance {
    /// A latency, and the pause that reaching it costs; sorted.
    steps: Vec<(Duration, Duration)>,
    failure_latency: Duration,
    early_release: bool,
}

impl Default for FaultTolerance {
    fn default() -> Self {
        let steps = [(550, 30), (1_000, 60), (2_000, 120), (3_000, 180), (15_000, 600)];
        Self::new(steps.map(millis_and_seconds), Duration::from_secs(30))
    }
}

impl FaultTolerance {
    /// A table of (latency, pause) steps in any order. An attempt costs its broker the pause of the highest latency
    /// that it reached, and a failed attempt counts as `failure_latency`.
    pub fn new(steps: impl IntoIterator<Item = (Duration, Duration)>, failure_latency: Duration) -> Self {
        let mut steps: Vec<_> = steps.into_iter().collect();
        steps.sort_unstable();
        Self { steps, failure_latency, early_release: true }
    }

    /// The much shorter pauses of Apache 5.x, without early release.
    pub fn apache_5() -> Self {
        let steps = [(550, 2), (1_800, 5), (3_000, 6), (5_000, 10), (15_000, 30)];
        Self::new(steps.map(millis_and_seconds), Duration::from_secs(10)).early_release(false)
    }

    /// Whether a fast attempt ends a broker's pause. On by default.
    pub fn early_release(mut self, enabled: bool) -> Self {
        self.early_release = enabled;
        self
    }

    fn pause(&self, latency: Duration) -> Duration {
        self.steps.iter().rev().find(|&&(threshold, _)| latency >= threshold).map_or(Duration::ZERO, |step| step.1)
    }
}

fn millis_and_seconds((latency_ms, pause_s): (u64, u64)) -> (Duration, Duration) {
    (Duration::from_millis(latency_ms), Duration::from_secs(pause_s))
}

/// The brokers that are sitting out a pause. Always empty with fault tolerance off.
#[derive(Debug)]
pub(crate) struct Health {
    tolerance: Option<FaultTolerance>,
    paused: BTreeMap<Arc<str>, Pause>,
}

/// Sorts from the least bad to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pause {
    latency: Duration,
    until: Instant,
}

impl Health {
    pub(crate) fn new(tolerance: Option<FaultTolerance>) -> Self {
        Self { tolerance, paused: BTreeMap::new() }
    }

    /// Records an attempt that stored its message after `latency`, or failed.
    pub(crate) fn record(&mut self, broker: &Arc<str>, latency: Option<Duration>, now: Instant) {
        let Some(tolerance) = &self.tolerance else { return };
        let latency = latency.unwrap_or(tolerance.failure_latency);
        let mut until = now + tolerance.pause(latency);
        if let Some(earlier) = self.paused.remove(broker).filter(|_| !tolerance.early_release) {
            until = until.max(earlier.until);
        }
        if until > now {
            self.paused.retain(|_, pause| pause.until > now);
            self.paused.insert(broker.clone(), Pause { latency, until });
        }
    }

    pub(super) fn pause(&self, broker: &str, now: Instant) -> Option<Pause> {
        self.paused.get(broker).copied().filter(|pause| pause.until > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seconds for which a broker is avoided after these attempts, each a latency in milliseconds or a failure.
    fn pause_after(tolerance: FaultTolerance, attempts: &[Option<u64>]) -> u64 {
        let mut health = Health::new(Some(tolerance));
        for latency in attempts {
            health.record(&"a".into(), latency.map(Duration::from_millis), Instant::START);
        }
        (0..).find(|&seconds| health.pause("a", Instant::START + Duration::from_secs(seconds)).is_none()).unwrap()
    }

    #[test]
    fn pauses_follow_apaches_tables() {
        let attempts = [Some(549), Some(550), Some(1_000), Some(2_999), Some(3_000), Some(15_000), None];
        let pauses = |tolerance: FaultTolerance| attempts.map(|attempt| pause_after(tolerance.clone(), &[attempt]));
        assert_eq!(pauses(FaultTolerance::default()), [0, 30, 60, 120, 180, 600, 600]);
        assert_eq!(pauses(FaultTolerance::apache_5()), [0, 2, 2, 5, 6, 30, 10]);
    }

    #[test]
    fn a_fast_attempt_ends_the_pause_only_with_early_release() {
        assert_eq!(pause_after(FaultTolerance::default(), &[None, Some(1)]), 0);
        assert_eq!(pause_after(FaultTolerance::apache_5(), &[None, Some(1)]), 10);
    }
}
