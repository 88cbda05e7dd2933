//! Whether and when a send tries again.

use core::time::Duration;

use super::input::{Delivery, FailedAttempt, Input, Mode};
use super::policy::{RetryContext, RetryDecision, RetryPolicy};
use crate::time::Instant;
use crate::wire::ResponseCode;

/// Keeps a send that retries until its deadline from spinning.
const MIN_BACKOFF_UNTIL_DEADLINE: Duration = Duration::from_millis(10);
/// The longest that a last attempt is held back for a broker whose master is still listed, and may only be busy.
const MAX_LAST_ATTEMPT_DELAY: Duration = Duration::from_secs(2);

/// The retry state of one send. The producer makes every retry decision through it.
///
/// Feed it [`Input::Ready`] whenever a queue has been chosen, and then how that attempt ended, until it says
/// [`Step::Succeed`] or [`Step::Fail`]. It gives the same answer to every input after that. If the chosen broker has
/// already failed this send, wait until [`backoff_until`](Self::backoff_until) before `Ready`, or until
/// [`failover_wait_until`](Self::failover_wait_until) if it has replicas. A broker's new master has not failed the send.
///
/// An input out of order, such as an answer with no attempt under way, fails the send as [`Delivery::Unknown`].
///
/// ```
/// use std::time::Duration;
/// use ogive_core::send::{Delivery, Input, Mode, Retry, RetryPolicy, Step};
/// use ogive_core::Instant;
/// use ogive_core::wire::ResponseCode;
///
/// let at = |millis| Instant::START + Duration::from_millis(millis);
/// let policy = RetryPolicy::default();
/// let mut retry = Retry::new(Mode::Awaited, at(3000));
///
/// // The first of two brokers gets half of the time, and stays silent.
/// assert_eq!(retry.step(&policy, Input::Ready { brokers: 2 }, at(0)), Step::Attempt { deadline: at(1500) });
/// assert_eq!(retry.step(&policy, Input::Unanswered, at(1500)), Step::Retry);
/// // The second finds the message illegal, but the first may have stored it.
/// assert_eq!(retry.step(&policy, Input::Ready { brokers: 1 }, at(1500)), Step::Attempt { deadline: at(3000) });
/// let illegal = Input::Answered(ResponseCode::MESSAGE_ILLEGAL);
/// assert_eq!(retry.step(&policy, illegal, at(1501)), Step::Fail(Delivery::Unknown));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    mode: Mode,
    deadline: Instant,
    seed: u64,
    phase: Phase,
    attempts: u32,
    /// The worst that is known of the failed attempts.
    delivery: Delivery,
    /// Whether an attempt stored the message, though not durably.
    stored: bool,
    /// Whether the latest attempt failed as it does at a master that is gone, and the policy has left the wait open.
    may_await_master: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Choosing { backoff_until: Instant },
    Attempting { started: Instant },
    Succeeded,
    Failed,
}

/// What a send does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send to the chosen queue.
    Attempt {
        /// When to give this attempt up.
        deadline: Instant,
    },
    /// Choose a queue again. If its broker has failed this send, wait until [`Retry::backoff_until`].
    Retry,
    /// End with the latest answer that said the message is stored, or as written for a oneway send.
    Succeed,
    /// End with an error.
    Fail(Delivery),
}

impl Retry {
    /// The state of a send that has made no attempt and must end by `deadline`.
    pub fn new(mode: Mode, deadline: Instant) -> Self {
        let phase = Phase::Choosing { backoff_until: Instant::START };
        Self {
            mode,
            deadline,
            seed: 0,
            phase,
            attempts: 0,
            delivery: Delivery::NotSent,
            stored: false,
            may_await_master: false,
        }
    }

    /// Sets the seed of the jitter, which keeps sends that failed together from retrying together. The default is 0.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Takes one input and says what the send does next. A [function](RetryPolicy::decide) in the policy sees an empty
    /// list of failures; use [`step_with`](Self::step_with) to give it one.
    pub fn step(&mut self, policy: &RetryPolicy, input: Input, now: Instant) -> Step {
        self.step_with(policy, input, &[], now)
    }

    /// Like [`step`](Self::step), with the send's failed attempts for the policy's function to see. If `input` ends an
    /// attempt, that is the last of them.
    pub fn step_with(&mut self, policy: &RetryPolicy, input: Input, failures: &[FailedAttempt], now: Instant) -> Step {
        let started = match (self.phase, input) {
            (Phase::Succeeded, _) => return Step::Succeed,
            (Phase::Failed, _) => return Step::Fail(self.delivery),
            (Phase::Choosing { .. }, Input::Ready { brokers }) => return self.begin_attempt(policy, brokers, now),
            (Phase::Choosing { .. }, Input::Abandoned) => return self.end(),
            (Phase::Attempting { .. }, Input::Answered(ResponseCode::SUCCESS)) => return self.succeed(),
            (Phase::Attempting { .. }, Input::Written) if self.mode == Mode::Oneway => return self.succeed(),
            (Phase::Attempting { started }, Input::NotSent | Input::Unanswered | Input::Answered(_)) => started,
            _ => return self.fail(Delivery::Unknown),
        };

        let is_retried = self.record_failure(policy, input);
        let may_retry = self.mode != Mode::Oneway || input == Input::NotSent;
        if !may_retry || self.attempts_left(policy, now) == 0 {
            return self.end();
        }
        let context = RetryContext {
            input,
            latency: now.duration_since(started),
            attempts: self.attempts,
            failures,
            delivery: if self.stored { Delivery::Unknown } else { self.delivery },
            time_left: self.deadline.duration_since(now),
            mode: self.mode,
            default: if is_retried { RetryDecision::Retry } else { RetryDecision::Stop },
        };
        let longest = self.longest_wait(policy, now);
        let decision = policy.decision(&context);
        self.may_await_master = decision == RetryDecision::Retry && may_mean_lost_master(input);
        let wait = match decision {
            RetryDecision::Stop => return self.end(),
            RetryDecision::Retry => self.jittered(policy.backoff_after(self.attempts).min(longest)),
            RetryDecision::RetryAfter(wait) => wait.min(longest),
        };
        let shortest = policy.retry_count(self.mode).map_or(MIN_BACKOFF_UNTIL_DEADLINE, |_| Duration::ZERO);
        self.phase = Phase::Choosing { backoff_until: self.deadline.min(now + wait.max(shortest)) };
        Step::Retry
    }

    /// After [`Step::Retry`], the earliest time for an attempt at a broker that has already failed this send. It is
    /// never after the deadline. `None` at any other point.
    pub fn backoff_until(&self) -> Option<Instant> {
        match self.phase {
            Phase::Choosing { backoff_until } if self.attempts > 0 => Some(backoff_until),
            _ => None,
        }
    }

    /// Like [`backoff_until`](Self::backoff_until), for the master of a broker that has other replicas. One of them may
    /// be about to take over, so this saves attempts for it. Stop waiting as soon as a route names another master.
    ///
    /// If routes have stopped listing the master, the wait takes three quarters of the time that the backoff leaves. If
    /// it `is_listed`, only the last attempt waits so, and for at most 2 s more than its backoff. The wait is just the
    /// backoff after a [`RetryDecision::RetryAfter`], and after any answer but the codes 1, 2 and 14.
    pub fn failover_wait_until(&self, policy: &RetryPolicy, is_listed: bool) -> Option<Instant> {
        let backoff_until = self.backoff_until()?;
        let is_last = policy.max_attempts(self.mode).saturating_sub(self.attempts) == 1;
        let longest = self.deadline.duration_since(backoff_until) / 4 * 3;
        let delay = match (self.may_await_master, is_listed) {
            (true, false) => longest,
            (true, true) if is_last => longest.min(MAX_LAST_ATTEMPT_DELAY),
            _ => Duration::ZERO,
        };
        Some(backoff_until + delay)
    }

    /// How many attempts have begun.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether it has said [`Step::Succeed`] or [`Step::Fail`].
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// How the caller waits for this send.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// When the send ends at the latest.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Ends an attempt that was refused for a cause that the producer removes. It does not count.
    pub(crate) fn take_back_refused_attempt(&mut self) {
        self.attempts -= 1;
        self.may_await_master = false;
        self.delivery = self.delivery.max(Delivery::Refused);
        self.phase = Phase::Choosing { backoff_until: Instant::START };
    }

    fn begin_attempt(&mut self, policy: &RetryPolicy, brokers: u32, now: Instant) -> Step {
        let attempts_left = self.attempts_left(policy, now);
        if attempts_left == 0 {
            return self.end();
        }
        self.attempts += 1;
        self.phase = Phase::Attempting { started: now };
        let shares = if policy.share_timeout { attempts_left.min(brokers) } else { 1 };
        let deadline = if shares > 1 { now + self.deadline.duration_since(now) / shares } else { self.deadline };
        Step::Attempt { deadline }
    }

    /// Notes what a failed attempt says about the message. Returns whether the policy's settings retry it.
    fn record_failure(&mut self, policy: &RetryPolicy, input: Input) -> bool {
        match input {
            Input::Answered(
                ResponseCode::FLUSH_DISK_TIMEOUT
                | ResponseCode::SLAVE_NOT_AVAILABLE
                | ResponseCode::FLUSH_SLAVE_TIMEOUT,
            ) => {
                self.stored = true;
                policy.retry_when_not_durable
            }
            Input::Answered(code) => {
                // A broker answers a system error for anything thrown, before or after the append.
                let delivery = if code == ResponseCode::SYSTEM_ERROR { Delivery::Unknown } else { Delivery::Refused };
                self.delivery = self.delivery.max(delivery);
                policy.codes.contains(&code)
            }
            Input::Unanswered => {
                self.delivery = Delivery::Unknown;
                true
            }
            _ => true,
        }
    }

    fn attempts_left(&self, policy: &RetryPolicy, now: Instant) -> u32 {
        if now < self.deadline { policy.max_attempts(self.mode).saturating_sub(self.attempts) } else { 0 }
    }

    /// An equal share of the time that is left, for each wait that may still come and for the last attempt. Without a
    /// count of retries, the next attempt is taken to be the last.
    fn longest_wait(&self, policy: &RetryPolicy, now: Instant) -> Duration {
        let waits_left = policy.retry_count(self.mode).map_or(1, |_| self.attempts_left(policy, now));
        self.deadline.duration_since(now) / waits_left.saturating_add(1)
    }

    /// Takes up to a quarter off `wait`.
    fn jittered(&self, wait: Duration) -> Duration {
        // Sends get consecutive seeds, so the attempt goes into the upper half.
        let mut random = fastrand::Rng::with_seed(self.seed.wrapping_add(u64::from(self.attempts).rotate_left(32)));
        wait - wait / 4_000 * random.u32(..=1_000)
    }

    fn end(&mut self) -> Step {
        if self.stored { self.succeed() } else { self.fail(self.delivery) }
    }

    fn succeed(&mut self) -> Step {
        self.phase = Phase::Succeeded;
        Step::Succeed
    }

    fn fail(&mut self, delivery: Delivery) -> Step {
        self.phase = Phase::Failed;
        self.delivery = delivery;
        Step::Fail(delivery)
    }
}

/// A master that steps down fails the sends in hand with code 1, and refuses later ones with 14, or on Apache with 2.
fn may_mean_lost_master(input: Input) -> bool {
    match input {
        Input::Answered(code) => {
            matches!(code, ResponseCode::SYSTEM_ERROR | ResponseCode::SYSTEM_BUSY | ResponseCode::SERVICE_NOT_AVAILABLE)
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests;
