use alloc::vec::Vec;
use core::fmt;

use crate::time::Instant;
use crate::wire::ResponseCode;

/// The retry state of one send. The producer makes every retry decision through [`Retry::step`].
///
/// Feed it [`Input::Ready`] whenever a queue has been chosen, and then how that attempt ended, until it says
/// [`Step::Succeed`] or [`Step::Fail`].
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
    attempts: u32,
    delivery: Delivery,
    stored: bool,
}

impl Retry {
    /// The state of a send that has made no attempt and must end by `deadline`.
    pub fn new(mode: Mode, deadline: Instant) -> Self {
        Self { mode, deadline, attempts: 0, delivery: Delivery::NotSent, stored: false }
    }

    /// Takes one input and says what the send does next.
    pub fn step(&mut self, policy: &RetryPolicy, input: Input, now: Instant) -> Step {
        let worth_retrying = match input {
            Input::Ready { brokers } => return self.begin_attempt(policy, brokers, now),
            Input::NotSent => true,
            Input::Unanswered => {
                self.delivery = Delivery::Unknown;
                self.mode != Mode::Oneway
            }
            Input::Written => {
                self.stored = true;
                false
            }
            Input::Answered(code) => self.take_answer(policy, code) && self.mode != Mode::Oneway,
            Input::Abandoned => false,
        };
        if worth_retrying && self.attempts_left(policy, now) > 0 { Step::Retry } else { self.verdict() }
    }

    /// How the caller waits for this send.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// When the send ends at the latest.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    fn begin_attempt(&mut self, policy: &RetryPolicy, brokers: u32, now: Instant) -> Step {
        let attempts_left = self.attempts_left(policy, now);
        if attempts_left == 0 {
            return self.verdict();
        }
        self.attempts += 1;
        let shares = if policy.share_timeout { attempts_left.min(brokers) } else { 1 };
        let deadline = if shares > 1 { now + self.deadline.duration_since(now) / shares } else { self.deadline };
        Step::Attempt { deadline }
    }

    /// Records a broker's answer and tells whether the policy retries it.
    fn take_answer(&mut self, policy: &RetryPolicy, code: ResponseCode) -> bool {
        match code {
            ResponseCode::SUCCESS => {
                self.stored = true;
                false
            }
            ResponseCode::FLUSH_DISK_TIMEOUT
            | ResponseCode::SLAVE_NOT_AVAILABLE
            | ResponseCode::FLUSH_SLAVE_TIMEOUT => {
                self.stored = true;
                policy.retry_when_not_durable
            }
            _ => {
                // A broker answers a system error for anything thrown, before or after the append.
                let delivery = if code == ResponseCode::SYSTEM_ERROR { Delivery::Unknown } else { Delivery::Refused };
                self.delivery = self.delivery.max(delivery);
                policy.codes.contains(&code)
            }
        }
    }

    fn attempts_left(&self, policy: &RetryPolicy, now: Instant) -> u32 {
        if now < self.deadline { policy.max_attempts(self.mode).saturating_sub(self.attempts) } else { 0 }
    }

    fn verdict(&self) -> Step {
        if self.stored { Step::Succeed } else { Step::Fail(self.delivery) }
    }
}

/// What happened to a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A queue has been chosen for the next attempt.
    Ready {
        /// How many brokers could still take the send, the chosen one included.
        brokers: u32,
    },
    /// The attempt ended before any of its bytes left.
    NotSent,
    /// Bytes of the attempt left and no usable answer came.
    Unanswered,
    /// The whole frame of a oneway attempt was written.
    Written,
    /// The broker answered the attempt with this response code.
    Answered(ResponseCode),
    /// No further attempt is possible: there is no route, time ran out between attempts, or the producer closed.
    Abandoned,
}

/// What a send does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send to the chosen queue.
    Attempt {
        /// When to give this attempt up.
        deadline: Instant,
    },
    /// Choose a queue again.
    Retry,
    /// End with the latest answer that said the message is stored, or as written for a oneway send.
    Succeed,
    /// End with an error.
    Fail(Delivery),
}

/// What is known about the message of a failed send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Delivery {
    /// No byte of it left this process. Sending it again cannot make a duplicate.
    NotSent,
    /// Every attempt that left was definitely refused. Sending it again cannot make a duplicate.
    Refused,
    /// It may be stored: an attempt that left got no answer, or a system error.
    Unknown,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotSent => "not sent",
            Self::Refused => "refused",
            Self::Unknown => "may be stored",
        })
    }
}

/// How the caller waits for a send. Each mode has its own retry count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// The caller waits for the acknowledgement; "sync" in Java.
    #[default]
    Awaited,
    /// The caller goes on and collects the acknowledgement later; "async" in Java.
    Pipelined,
    /// The broker does not answer. Retried only while no byte has left.
    Oneway,
}

/// Which failures are retried, and how often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    retries: [u32; 3],
    codes: Vec<ResponseCode>,
    retry_when_not_durable: bool,
    share_timeout: bool,
    pub(crate) same_broker: bool,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            retries: [2; 3],
            codes: [1, 2, 14, 16, 17, 204, 205].map(ResponseCode).into(),
            retry_when_not_durable: false,
            share_timeout: true,
            same_broker: false,
        }
    }
}

impl RetryPolicy {
    /// Sets how many attempts may follow the first, in every mode. The default is 2.
    pub fn retries(mut self, count: u32) -> Self {
        self.retries = [count; 3];
        self
    }

    /// Sets how many attempts may follow the first, in one mode.
    pub fn retries_for(mut self, mode: Mode, count: u32) -> Self {
        self.retries[mode as usize] = count;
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

    /// The most attempts that a send makes in this mode.
    pub fn max_attempts(&self, mode: Mode) -> u32 {
        self.retries[mode as usize].saturating_add(1)
    }
}

#[cfg(test)]
mod tests;
