//! The settings for retries.

#[cfg(feature = "serde")]
mod keys;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::function::Function;
use super::input::{Delivery, FailedAttempt, Input, Mode};
use crate::wire::ResponseCode;

/// Which failures are retried, how often, and after what wait.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(from = "keys::Keys", into = "keys::Keys"))]
pub struct RetryPolicy {
    /// For each mode. `None` retries until the deadline.
    retries: [Option<u32>; 3],
    first_backoff: Duration,
    max_backoff: Duration,
    decide: Option<Function<Decide>>,
    pub(super) codes: Vec<ResponseCode>,
    pub(super) retry_when_not_durable: bool,
    pub(super) share_timeout: bool,
    pub(crate) same_broker: bool,
}

type Decide = dyn Fn(&RetryContext<'_>) -> RetryDecision + Send + Sync;

/// What the function of [`RetryPolicy::decide`] knows about a send whose attempt has just failed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RetryContext<'a> {
    /// How the attempt ended.
    pub input: Input,
    /// How long it took.
    pub latency: Duration,
    /// How many attempts the send has made, this one included.
    pub attempts: u32,
    /// The send's failed attempts with their brokers and latencies, oldest first and this one last.
    pub failures: &'a [FailedAttempt],
    /// Whether the message may be stored. If it is [`Delivery::Unknown`], a retry can make a duplicate.
    pub delivery: Delivery,
    /// The time until the send's deadline.
    pub time_left: Duration,
    /// How the caller waits for the send.
    pub mode: Mode,
    /// What the policy would decide without the function.
    pub default: RetryDecision,
}

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RetryDecision {
    /// End the send.
    Stop,
    /// Try again: at once if a broker has not failed this send, and else after the policy's backoff.
    Retry,
    /// The same, with this wait in place of the backoff. It has no jitter, but is cut short in the same way.
    RetryAfter(Duration),
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            retries: [Some(2); 3],
            first_backoff: Duration::from_millis(400),
            max_backoff: Duration::from_secs(1),
            decide: None,
            codes: [1, 2, 14, 16, 17, 204, 205].map(ResponseCode).into(),
            retry_when_not_durable: false,
            share_timeout: true,
            same_broker: false,
        }
    }
}

impl RetryPolicy {
    /// Sets how many attempts may follow the first, in every mode. The default is 2.
    ///
    /// A producer does not start with more than 100; for more, use [`until_deadline`](Self::until_deadline).
    pub fn retries(mut self, count: u32) -> Self {
        self.retries = [Some(count); 3];
        self
    }

    /// Sets how many attempts may follow the first, in one mode. A producer takes at most 100.
    pub fn retries_for(mut self, mode: Mode, count: u32) -> Self {
        self.retries[mode as usize] = Some(count);
        self
    }

    /// Retries until the send's deadline in every mode, in place of a count. Waits are then 10 ms or longer.
    pub fn until_deadline(mut self) -> Self {
        self.retries = [None; 3];
        self
    }

    /// Sets the wait before a retry to a broker that has already failed the send: `first` after the first attempt,
    /// doubled after each further one, and at most `max`. The default is 400 ms and 1 s.
    ///
    /// A wait is cut short where the attempts that are still allowed would not fit before the deadline. Jitter then
    /// takes up to a quarter off it. A retry to a broker that has not failed the send never waits.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.first_backoff = first;
        self.max_backoff = max;
        self
    }

    /// Lets `decide` say what follows a failed attempt, in place of [`codes`](Self::codes) and
    /// [`retry_when_not_durable`](Self::retry_when_not_durable).
    ///
    /// It is asked only while a retry is allowed: an attempt and time are left, and no byte of a oneway send has left.
    /// So no answer can break the producer's promises. It runs inside the producer, and must neither block nor call
    /// the producer.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ogive_core::send::{Delivery, Input, RetryDecision, RetryPolicy};
    /// use ogive_core::wire::ResponseCode;
    ///
    /// let policy = RetryPolicy::default().until_deadline().decide(|context| match context.input {
    ///     // A second copy would be worse than an error.
    ///     _ if context.delivery == Delivery::Unknown => RetryDecision::Stop,
    ///     Input::Answered(ResponseCode::SYSTEM_BUSY) => RetryDecision::RetryAfter(Duration::from_millis(50)),
    ///     _ => context.default,
    /// });
    /// ```
    pub fn decide(mut self, decide: impl Fn(&RetryContext<'_>) -> RetryDecision + Send + Sync + 'static) -> Self {
        self.decide = Some(Function::new(Arc::new(decide)));
        self
    }

    /// Sets the response codes that are retried. The default is 1, 2, 14, 16, 17, 204 and 205.
    pub fn codes(mut self, codes: impl IntoIterator<Item = ResponseCode>) -> Self {
        self.codes = codes.into_iter().collect();
        self
    }

    /// Also retries a message that was stored but not flushed or replicated in time, which makes a duplicate. If no
    /// retry does better, the send succeeds with that status. Off by default.
    pub fn retry_when_not_durable(mut self, enabled: bool) -> Self {
        self.retry_when_not_durable = enabled;
        self
    }

    /// Divides the time that is left among the brokers that could still be tried, so that a silent one leaves time
    /// for a retry. On by default; when off, the first attempt may use all of it.
    pub fn share_timeout(mut self, enabled: bool) -> Self {
        self.share_timeout = enabled;
        self
    }

    /// Keeps retries on the queue of the first attempt. Off by default; ordered sends always do.
    pub fn same_broker(mut self, enabled: bool) -> Self {
        self.same_broker = enabled;
        self
    }

    /// The most attempts that a send makes in this mode. It is `u32::MAX` if only the deadline limits them.
    pub fn max_attempts(&self, mode: Mode) -> u32 {
        self.retry_count(mode).map_or(u32::MAX, |retries| retries.saturating_add(1))
    }

    /// `None` if only the deadline limits the retries.
    pub(crate) fn retry_count(&self, mode: Mode) -> Option<u32> {
        self.retries[mode as usize]
    }

    /// Makes every call of the user's function through `guard`. If that does not let it return, the default holds.
    pub(crate) fn guarded(self, guard: fn(&mut dyn FnMut())) -> Self {
        let Some(decide) = self.decide.clone() else { return self };
        self.decide(move |context| {
            let mut decision = context.default;
            guard(&mut || decision = decide(context));
            decision
        })
    }

    pub(super) fn decision(&self, context: &RetryContext<'_>) -> RetryDecision {
        self.decide.as_ref().map_or(context.default, |decide| decide(context))
    }

    /// The wait after so many attempts, before it is cut short and jittered.
    pub(super) fn backoff_after(&self, attempts: u32) -> Duration {
        self.first_backoff.saturating_mul(2_u32.saturating_pow(attempts - 1)).min(self.max_backoff)
    }
}
