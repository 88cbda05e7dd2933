//! A timer's way through the delay queues.
//!
//! A timer ends when the Unix clock reaches its `TIMER_OUT_MS`, which is never rewritten: nothing tells whether the
//! clock was right then or is right now. One that was given a duration also ends when that is certain to have passed.

use core::time::Duration;

use crate::broker::catalog::TIMER_QUEUE_COUNT;
use crate::broker::common::clock::millis;
use crate::message::name::TIMER_TOPIC;
use crate::message::{Record, property};

/// The shortest timer queue, and the most by which a timer can be late for waiting behind another.
pub(super) const TIMER_STEP_MS: i64 = 100;
/// Each decade has a queue for each digit from 1 to 9.
const TIMER_DECADES: u32 = TIMER_QUEUE_COUNT / 9;

/// The timer of a record in a queue.
#[derive(Clone, Copy)]
pub(super) struct Timer {
    pub(super) end_ms: i64,
    /// The most that is left of its duration, if it was given one.
    rest_ms: Option<i64>,
}

impl Timer {
    /// The timer of `record`, which has waited in its queue for at least `age`.
    pub(super) fn of(record: &Record<'_>, age: Duration) -> Option<Self> {
        if record.topic != TIMER_TOPIC {
            return None;
        }
        let number = |name| record.properties.get(name)?.parse::<i64>().ok();
        let stored_rest_ms = match record.half_log_offset.cast_signed() {
            negated @ ..0 => Some(negated.saturating_neg()),
            0.. => number(property::TIMER_DELAY_SECONDS)
                .map(|seconds| seconds.saturating_mul(1000))
                .or_else(|| number(property::TIMER_DELAY_MS)),
        };
        // No checksum covers the properties. What the producer asked for stands in for an end that cannot be read.
        let end_ms = number(property::TIMER_OUT_MS)
            .or_else(|| Some(record.store_ms.saturating_add(stored_rest_ms?)))
            .or_else(|| number(property::TIMER_DELIVER_MS))?;
        Some(Self { end_ms, rest_ms: stored_rest_ms.map(|rest_ms| rest_ms.saturating_sub(millis(age))) })
    }

    /// The copy of `record` for its next queue, unless the timer has ended.
    pub(super) fn next_copy(self, now_ms: i64, record: Record<'_>) -> Option<Record<'_>> {
        let left_ms = self.end_ms.saturating_sub(now_ms).min(self.rest_ms.unwrap_or(i64::MAX));
        (left_ms > 0).then(|| Record {
            // Only a clock that has gone back asks for a longer queue. It may soon be right again, and the timer
            // would then be stuck behind those that are really that long.
            queue_id: timer_queue(left_ms).min(record.queue_id + 1),
            // The properties may have no room for the rest, and a timer has no other use for this field. No log offset
            // is negative, so nothing else is taken for it.
            half_log_offset: self.rest_ms.map_or(0, |rest_ms| (-rest_ms).cast_unsigned()),
            ..record
        })
    }
}

/// The longest queue that overshoots `left_ms` by no more than a step.
pub(super) fn timer_queue(left_ms: i64) -> u32 {
    let steps = left_ms.max(0) / TIMER_STEP_MS + 1;
    let decade = steps.ilog10().min(TIMER_DECADES - 1);
    9 * decade + (steps / 10_i64.pow(decade)).min(9) as u32 - 1
}

pub(super) fn timer_queue_delay_ms(id: u32) -> i64 {
    i64::from(id % 9 + 1) * 10_i64.pow(id / 9) * TIMER_STEP_MS
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_timer_of_up_to_a_day_ends_within_six_queues_and_one_step(delay_ms in 1..=86_400_000_i64) {
            let (mut left_ms, mut queue_count) = (delay_ms, 0);
            while left_ms > 0 {
                left_ms -= timer_queue_delay_ms(timer_queue(left_ms));
                queue_count += 1;
            }
            prop_assert!(queue_count <= 6 && -left_ms <= TIMER_STEP_MS, "{queue_count} delay queues, {left_ms} ms left");
        }
    }

    #[test]
    fn the_longest_timer_has_a_queue() {
        assert_eq!(timer_queue(i64::MAX), TIMER_QUEUE_COUNT - 1);
    }
}
