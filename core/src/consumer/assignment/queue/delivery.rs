//! Handing out the messages of one queue, and taking them back.

use core::mem;
use core::time::Duration;

use super::{Assignment, Phase};
use crate::Instant;
use crate::consumer::assignment::shared::{Shared, Timer};
use crate::consumer::assignment::window::Held;
use crate::consumer::context::Context;
use crate::consumer::message::{Outcome, Pulled, retries};
use crate::consumer::request::{FailureEnd, SendBack};
use crate::message::{Record, SysFlag};

/// How often the wait before a redelivery doubles.
const MAX_DOUBLINGS: u32 = 5;

impl Assignment {
    /// Returns true if it has a message ready and is not listed yet. It counts as listed until
    /// [`hand_out`](Self::hand_out).
    pub(in crate::consumer) fn list_if_ready(&mut self) -> bool {
        self.is_active() && !self.is_paused && self.window.has_ready() && !mem::replace(&mut self.is_listed, true)
    }

    pub(in crate::consumer) fn hand_out(&mut self, now: Instant) -> Option<Pulled> {
        self.is_listed = false;
        if !self.may_deliver(now) {
            return None;
        }
        let (sequence, held) = self.window.hand_out(now)?;
        Some(held.pulled(self.id, sequence, &self.info.source))
    }

    /// The message that follows `last` in an orderly queue's run.
    pub(in crate::consumer) fn extend_run(&mut self, now: Instant, last: &Pulled) -> Option<Pulled> {
        let (sequence, held) = self.window.extend_run(now, last.id.sequence)?;
        Some(held.pulled(self.id, sequence, &self.info.source))
    }

    pub(in crate::consumer) fn may_deliver(&self, now: Instant) -> bool {
        self.is_active() && !self.is_paused && self.may_read(now)
    }

    pub(in crate::consumer) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub(in crate::consumer::assignment) fn delivered(&mut self, sequence: u64) -> Option<&Held> {
        self.window.delivered(sequence)
    }

    pub(in crate::consumer) fn is_current(&self, now: Instant, sequence: u64) -> bool {
        matches!(self.phase, Phase::Active | Phase::Draining(_)) && self.may_read(now) && self.window.contains(sequence)
    }

    /// Takes a message back from the application. Returns it if it has failed, and then
    /// [`end_failure`](Self::end_failure) must follow.
    pub(in crate::consumer) fn settle(
        &mut self,
        now: Instant,
        context: &mut Context,
        shared: &mut Shared,
        sequence: u64,
        outcome: Outcome,
    ) -> Option<SendBack> {
        let held = self.window.take_back(sequence)?;
        let Context { config, stats, .. } = context;
        stats.count_outcome(outcome);
        match outcome {
            Outcome::Acknowledged => {
                self.window.acknowledge(sequence);
                return None;
            }
            Outcome::Released => {
                self.window.release(sequence);
                return None;
            }
            Outcome::Abandoned => {
                self.deliver_again(now, context, shared, sequence, None);
                return None;
            }
            Outcome::Damaged => held.is_damaged = true,
            Outcome::Retry | Outcome::RetryAfter(_) | Outcome::Undecodable | Outcome::DeadLetter => {}
        }
        // Neither bytes that are no record nor a damaged batch can be copied. They were reported, and stay in the log.
        // Nor can a body that fails its checksum: Apache would give the copy a new one, and deliver it as sound.
        let was_decoded = !matches!(outcome, Outcome::Undecodable | Outcome::Damaged);
        let parsed = if was_decoded { Record::parse_unchecked(&held.record) } else { Record::parse(&held.record) };
        let Some((record, _)) = parsed.ok().filter(|(record, _)| !record.sys_flag.contains(SysFlag::PACKED_BATCH))
        else {
            self.window.finish(sequence);
            return None;
        };
        Some(SendBack {
            assignment: self.id,
            sequence,
            topic: self.info.topic.id,
            source: self.info.source.clone(),
            record: held.record.clone(),
            is_from_apache_4: self.reader.is_apache_4(),
            retries: retries(&record, held.retried),
            is_dead_letter: matches!(outcome, Outcome::DeadLetter | Outcome::Damaged)
                || (outcome == Outcome::Undecodable && !config.retries_through_broker()),
            delay: if let Outcome::RetryAfter(delay) = outcome { Some(delay) } else { None },
            reason: None,
            limit: None,
            attempts: 0,
        })
    }

    pub(in crate::consumer) fn end_failure(
        &mut self,
        now: Instant,
        context: &Context,
        shared: &mut Shared,
        back: &SendBack,
        end: FailureEnd,
    ) {
        match end {
            FailureEnd::Stored => return self.window.finish(back.sequence),
            FailureEnd::RetriedInPlace => self.window.count_retry(back.sequence),
            FailureEnd::NotStored => {}
        }
        // A message that no broker took holds its queue's offset back, so it does not wait for a chosen delay.
        let delay = back.delay.filter(|_| end == FailureEnd::RetriedInPlace);
        self.deliver_again(now, context, shared, back.sequence, delay);
    }

    pub(in crate::consumer) fn handle_redelivery_timeout(&mut self, sequence: u64) {
        self.window.make_due(sequence);
    }

    /// Hands a message out again after a wait, unless it is damaged and would only fail again.
    fn deliver_again(
        &mut self,
        now: Instant,
        context: &Context,
        shared: &mut Shared,
        sequence: u64,
        delay: Option<Duration>,
    ) {
        if self.window.is_damaged(sequence) {
            self.window.finish(sequence);
        } else if let Some(failures) = self.window.put_back(sequence) {
            let backoff = context.config.redelivery_delay.saturating_mul(1 << failures.min(MAX_DOUBLINGS));
            shared.timers.insert(now + delay.unwrap_or(backoff), Timer::Redeliver(self.id, sequence));
        }
    }
}
