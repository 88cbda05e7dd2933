//! Which brokers new sends avoid, because they were slow or failed.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::time::Instant;

const DEFAULT_FAILURE_LATENCY: Duration = Duration::from_secs(30);
/// Name servers name the brokers, so their number needs a limit. When it is reached, all are forgotten.
const MAX_BROKERS: usize = 4_096;

/// Latency fault tolerance: how long new sends avoid a broker that was slow or failed.
///
/// The default is the table of Apache 4.9. An avoided broker still gets ordered sends, and the least bad one is used
/// when all are avoided.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default, deny_unknown_fields))]
pub struct FaultTolerance {
    /// A latency, and the pause that reaching it costs; sorted.
    #[cfg_attr(feature = "serde", serde(with = "steps_text"))]
    steps: Vec<(Duration, Duration)>,
    #[cfg_attr(feature = "serde", serde(with = "crate::time::duration_text"))]
    failure_latency: Duration,
    early_release: bool,
}

impl Default for FaultTolerance {
    fn default() -> Self {
        let steps = [(550, 30), (1_000, 60), (2_000, 120), (3_000, 180), (15_000, 600)];
        Self::new(steps.map(millis_and_seconds), DEFAULT_FAILURE_LATENCY)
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

#[cfg(feature = "serde")]
mod steps_text {
    use alloc::vec::Vec;
    use core::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::time::duration_text::DurationText;

    type Step = (Duration, Duration);

    pub(super) fn serialize<S: Serializer>(steps: &[Step], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(steps.iter().map(|&(latency, pause)| (DurationText(latency), DurationText(pause))))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Step>, D::Error> {
        let steps = Vec::<(DurationText, DurationText)>::deserialize(deserializer)?;
        let mut steps: Vec<_> = steps.into_iter().map(|(latency, pause)| (latency.0, pause.0)).collect();
        steps.sort_unstable();
        Ok(steps)
    }
}

fn millis_and_seconds((latency_ms, pause_s): (u64, u64)) -> (Duration, Duration) {
    (Duration::from_millis(latency_ms), Duration::from_secs(pause_s))
}

/// Each broker's latest latency, and until when [`FaultTolerance`] has new sends avoid it.
///
/// ```
/// use std::time::Duration;
/// use ogive_core::Instant;
/// use ogive_core::send::{BrokerHealth, FaultTolerance};
///
/// let now = Instant::START;
/// let mut health = BrokerHealth::new(FaultTolerance::apache_5());
/// health.record_latency("a", Duration::from_millis(20), now);
/// health.record_failure("b", now);
/// assert_eq!(health.avoided_until("a", now), None);
/// assert_eq!(health.avoided_until("b", now), Some(now + Duration::from_secs(10)));
/// ```
#[derive(Clone, Debug)]
pub struct BrokerHealth {
    tolerance: FaultTolerance,
    brokers: BTreeMap<String, Status>,
}

/// Sorts from the least bad to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Status {
    latency: Duration,
    avoided_until: Instant,
}

/// Keeps latencies and avoids no broker, as with fault tolerance off.
impl Default for BrokerHealth {
    fn default() -> Self {
        Self::new(FaultTolerance::new([], DEFAULT_FAILURE_LATENCY))
    }
}

impl BrokerHealth {
    /// The state before any attempt.
    pub fn new(tolerance: FaultTolerance) -> Self {
        Self { tolerance, brokers: BTreeMap::new() }
    }

    /// Records an attempt that `broker` served in `latency`.
    pub fn record_latency(&mut self, broker: &str, latency: Duration, now: Instant) {
        let mut status = Status { latency, avoided_until: now + self.tolerance.pause(latency) };
        if let Some(earlier) = self.brokers.get_mut(broker) {
            if !self.tolerance.early_release {
                status.avoided_until = status.avoided_until.max(earlier.avoided_until);
            }
            *earlier = status;
            return;
        }
        if self.brokers.len() == MAX_BROKERS {
            self.brokers.clear();
        }
        self.brokers.insert(broker.into(), status);
    }

    /// Records an attempt that `broker` failed. It counts as the failure latency, which is 30 s by default.
    pub fn record_failure(&mut self, broker: &str, now: Instant) {
        self.record_latency(broker, self.tolerance.failure_latency, now);
    }

    /// The latency of the latest attempt at `broker`, if there was one.
    pub fn latency(&self, broker: &str) -> Option<Duration> {
        self.brokers.get(broker).map(|status| status.latency)
    }

    /// Until when new sends avoid `broker`, if they do at `now`.
    pub fn avoided_until(&self, broker: &str, now: Instant) -> Option<Instant> {
        self.if_avoided(broker, now).map(|status| status.avoided_until)
    }

    /// Forgets the attempts at `broker`, because they say nothing of its new master.
    pub(crate) fn forget(&mut self, broker: &str) {
        self.brokers.remove(broker);
    }

    pub(super) fn if_avoided(&self, broker: &str, now: Instant) -> Option<Status> {
        self.brokers.get(broker).copied().filter(|status| status.avoided_until > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seconds for which a broker is avoided after these attempts, each a latency in milliseconds or a failure.
    fn pause_after(tolerance: FaultTolerance, attempts: &[Option<u64>]) -> u64 {
        let mut health = BrokerHealth::new(tolerance);
        for latency in attempts {
            match *latency {
                Some(millis) => health.record_latency("a", Duration::from_millis(millis), Instant::START),
                None => health.record_failure("a", Instant::START),
            }
        }
        health.avoided_until("a", Instant::START).unwrap_or_default().duration_since(Instant::START).as_secs()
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
