//! When to ask whether the brokers that have replicas have new masters.
//!
//! Nobody tells a client of an election, and a master that is frozen fails no request for a long time. So the client
//! asks at intervals, and more often just after a failure.

use core::time::Duration;

use crate::time::Instant;

/// The interval while requests fail.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// A run of failures ends after this time without one. It is longer than the default timeout of a request.
const RUN_GAP: Duration = Duration::from_secs(5);
/// The short interval holds for so long in one run. Failures that last longer are not those of an election.
const MAX_RUN: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(super) struct MasterChecks {
    interval: Duration,
    /// `None` while no broker has replicas.
    last_check: Option<Instant>,
    failures: Option<Run>,
}

/// The times of the first and the latest of failures that have come close together.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: Instant,
    latest: Instant,
}

impl MasterChecks {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, last_check: None, failures: None }
    }

    /// Begins the checks, unless they have begun.
    pub(super) fn start(&mut self, now: Instant) {
        self.last_check.get_or_insert(now);
    }

    pub(super) fn stop(&mut self) {
        self.last_check = None;
    }

    /// Notes that a request to a broker with replicas has failed.
    pub(super) fn handle_failure(&mut self, now: Instant) {
        let first = self.failures.filter(|run| now < run.latest + RUN_GAP).map_or(now, |run| run.first);
        self.failures = Some(Run { first, latest: now });
    }

    /// Notes that a new master explains the failures so far.
    pub(super) fn handle_new_master(&mut self) {
        self.failures = None;
    }

    /// Returns whether to check now.
    pub(super) fn begin_if_due(&mut self, now: Instant) -> bool {
        let is_due = self.poll_timeout().is_some_and(|due| due <= now);
        if is_due {
            self.last_check = Some(now);
        }
        is_due
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let last_check = self.last_check?;
        let usual = last_check + self.interval;
        let early = self.failures.and_then(|Run { first, latest }| {
            let due = first.max(last_check + SHORT_INTERVAL);
            (due < latest + RUN_GAP && due < first + MAX_RUN).then_some(due)
        });
        Some(early.map_or(usual, |early| early.min(usual)))
    }
}
