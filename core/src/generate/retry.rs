//! The inputs and settings of a [`Retry`](crate::send::Retry).

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use arbitrary::Unstructured;

use super::value::{Generate, any, array, implement_both, one_of, up_to};
use crate::send::{FailedAttempt, Input, Mode, RetryPolicy};

implement_both!(FailedAttempt, Input, Mode, RetryPolicy);

const MODES: [Mode; 3] = [Mode::Awaited, Mode::Pipelined, Mode::Oneway];

/// An attempt needs a `Ready` before it can end, so about half of the inputs are that.
impl Generate<'_> for Input {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        match up_to(11, input) {
            0..=4 => Self::Ready { brokers: (1 + up_to(3, input)).into() },
            5 => Self::Written,
            6 => Self::Abandoned,
            _ => attempt_end(input),
        }
    }
}

impl Generate<'_> for FailedAttempt {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        Self::new(any::<String>(input), attempt_end(input), duration(input))
    }
}

impl Generate<'_> for Mode {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        one_of(&MODES, input)
    }
}

/// The default policy with up to seven settings changed.
impl Generate<'_> for RetryPolicy {
    fn generate(input: &mut Unstructured<'_>) -> Self {
        (0..up_to(7, input)).fold(Self::default(), |policy, _| match up_to(7, input) {
            0 => policy.retries(up_to(9, input).into()),
            1 => policy.retries_for(any(input), up_to(9, input).into()),
            2 => policy.codes(any::<Vec<_>>(input)),
            3 => policy.retry_when_not_durable(true),
            4 => policy.share_timeout(false),
            5 => policy.same_broker(true),
            6 => policy.until_deadline(),
            _ => {
                let first = duration(input);
                policy.backoff(first, first + duration(input))
            }
        })
    }
}

fn attempt_end(input: &mut Unstructured<'_>) -> Input {
    match up_to(3, input) {
        0 => Input::NotSent,
        1 => Input::Unanswered,
        _ => Input::Answered(any(input)),
    }
}

/// Up to four seconds.
fn duration(input: &mut Unstructured<'_>) -> Duration {
    Duration::from_millis((u16::from_le_bytes(array(input)) % 4001).into())
}
