//! The broker's lock on a queue, which keeps two orderly members from reading it at once.

use core::time::Duration;

use crate::Instant;
use crate::consumer::context::RETRY_DELAY;

const RENEW_AFTER: Duration = Duration::from_secs(20);
/// Half of the time for which a broker keeps a lock.
const TRUST_FOR: Duration = Duration::from_secs(30);

/// What this consumer knows of one lock. It has one request in flight at most.
#[derive(Debug, Default)]
pub(super) struct Lock {
    held_until: Option<Instant>,
    was_ever_held: bool,
    ask_at: Instant,
    is_in_flight: bool,
    is_stalled: bool,
}

/// How a request for a lock ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LockAnswer {
    Granted,
    /// Another member has it.
    Denied,
    Failed,
}

impl Lock {
    pub(super) fn is_held(&self, now: Instant) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }

    /// A lock that was never granted has not expired: nothing was read under it.
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.was_ever_held && !self.is_held(now)
    }

    /// Whether the last request was denied or failed.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    /// When to ask for the lock next.
    pub(super) fn ask_at(&self) -> Instant {
        self.ask_at
    }

    /// Makes the next request due, because a new master knows no locks.
    pub(super) fn ask_again(&mut self, now: Instant) {
        self.ask_at = now;
    }

    /// Returns true once for each time that the lock runs out.
    pub(super) fn take_expiry(&mut self, now: Instant) -> bool {
        self.held_until.take_if(|until| *until <= now).is_some()
    }

    /// Returns whether to ask for the lock now. If so, [`handle_answer`](Self::handle_answer) must follow.
    pub(super) fn start_if_due(&mut self, now: Instant) -> bool {
        let is_due = !self.is_in_flight && self.ask_at <= now;
        self.is_in_flight |= is_due;
        is_due
    }

    /// Returns whether the lock was lost, so that another member may have read the queue.
    pub(super) fn handle_answer(&mut self, now: Instant, asked_at: Instant, answer: LockAnswer) -> bool {
        self.is_in_flight = false;
        self.is_stalled = answer != LockAnswer::Granted;
        self.ask_at = if self.is_stalled { now + RETRY_DELAY } else { asked_at + RENEW_AFTER };
        match answer {
            LockAnswer::Granted => {
                self.was_ever_held = true;
                let had_run_out = self.take_expiry(now);
                self.held_until = Some(asked_at + TRUST_FOR);
                had_run_out
            }
            LockAnswer::Denied => self.held_until.take().is_some(),
            LockAnswer::Failed => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Instant = Instant::START;

    fn held() -> Lock {
        let mut lock = Lock::default();
        assert!(lock.start_if_due(START) && !lock.start_if_due(START));
        assert!(!lock.handle_answer(START, START, LockAnswer::Granted));
        lock
    }

    #[test]
    fn a_failed_renewal_keeps_the_lock_and_a_denied_one_loses_it() {
        let now = START + RENEW_AFTER;
        for (answer, is_lost) in [(LockAnswer::Failed, false), (LockAnswer::Denied, true)] {
            let mut lock = held();
            assert_eq!(lock.handle_answer(now, now, answer), is_lost);
            assert_eq!((lock.has_expired(now), lock.ask_at()), (is_lost, now + RETRY_DELAY));
        }
    }

    #[test]
    fn a_renewal_that_is_granted_too_late_counts_as_a_loss() {
        let mut lock = held();
        assert!(lock.handle_answer(START + TRUST_FOR, START + RENEW_AFTER, LockAnswer::Granted));
        assert!(lock.is_held(START + TRUST_FOR));
    }
}
