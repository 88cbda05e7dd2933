//! Handing messages out, and what becomes of each.

use super::lane::LaneId;
use super::message::retries;
use super::send_back::SendBack;
use super::{Consumer, DeliveryId, Pulled, Timer};
use crate::Now;
use crate::message::{Record, SysFlag};

/// How often the wait before a redelivery doubles.
const MAX_DOUBLINGS: u32 = 5;

/// What the application made of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is dealt with.
    Acknowledged,
    /// It failed, and should come again later. Past the retry limit it goes to the dead-letter topic.
    ///
    /// A cluster sends it back to the broker, so that it holds up nothing. An orderly, broadcasting or manual consumer
    /// keeps it and delivers it again itself.
    Retry,
    /// No retry would help, so it goes to the dead-letter topic now.
    DeadLetter,
    /// It was let go without a verdict. The consumer delivers it again, however often that happens.
    Abandoned,
    /// It could not be decoded. Where retries go through the broker it is retried, since another member or a later
    /// build may read it. Otherwise it would hold up its queue, and goes to the dead-letter topic.
    Undecodable,
    /// It is damaged, so that no consumer can read it. It goes to the dead-letter topic if it can be copied and a broker
    /// takes it. Either way its queue goes on.
    Damaged,
}

impl Consumer {
    /// Whether [`poll_message`](Self::poll_message) is worth calling.
    #[doc(hidden)]
    pub fn may_have_message(&self) -> bool {
        !self.ready.is_empty() || self.pushed.has_waiting()
    }

    /// The next message, from each queue in turn. Its queue's offset stays behind it until it is
    /// [settled](Self::settle).
    pub fn poll_message(&mut self, now: Now) -> Option<Pulled> {
        let pulled = self.pushed.hand_out().or_else(|| self.hand_out(now))?;
        self.stats.delivered += 1;
        Some(pulled)
    }

    /// Says what became of a message. Does nothing if it was settled before, or if its queue has been given up or
    /// sought since; the queue's next reader then gets it again.
    pub fn settle(&mut self, now: Now, delivery: DeliveryId, outcome: Outcome) {
        match delivery.lane {
            Some(id) => {
                self.take_back(now, id, delivery.sequence, outcome);
                self.drive(now, id);
            }
            None => self.settle_pushed(now, delivery.sequence, outcome),
        }
        self.advance(now);
    }

    fn hand_out(&mut self, now: Now) -> Option<Pulled> {
        loop {
            let id = self.ready.pop_front()?;
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            lane.is_listed = false;
            if lane.leaving.is_some() || !lane.may_read(now.monotonic) {
                continue;
            }
            let Some((sequence, held)) = lane.window.hand_out(now.monotonic) else { continue };
            if let Some(tracing) = &mut self.tracing {
                tracing.record_before(now, id, sequence, held);
            }
            let pulled = Pulled {
                id: DeliveryId { lane: Some(id), sequence },
                source: lane.source.clone(),
                offset: held.offset,
                record: held.record.clone(),
                failures: held.failures,
            };
            if lane.window.has_ready() {
                lane.is_listed = true;
                self.ready.push_back(id);
            }
            return Some(pulled);
        }
    }

    fn take_back(&mut self, now: Now, id: LaneId, sequence: u64, outcome: Outcome) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let Some(held) = lane.window.take_back(sequence) else { return };
        if let Some(tracing) = &mut self.tracing {
            tracing.record_after(now, id, sequence, held, outcome);
        }
        match outcome {
            Outcome::Acknowledged => {
                self.stats.acknowledged += 1;
                return lane.window.finish(sequence);
            }
            Outcome::Abandoned => {
                self.stats.abandoned += 1;
                return self.deliver_again(now, id, sequence);
            }
            Outcome::Retry => self.stats.retried += 1,
            Outcome::Undecodable => self.stats.undecodable += 1,
            Outcome::Damaged => {
                self.stats.undecodable += 1;
                held.is_damaged = true;
            }
            Outcome::DeadLetter => {}
        }
        // Neither bytes that are no record nor a damaged batch can be copied. They were reported, and stay in the log.
        // Nor can a body that fails its checksum: Apache would give the copy a new one, and deliver it as sound.
        let is_read = !matches!(outcome, Outcome::Undecodable | Outcome::Damaged);
        let parsed = if is_read { Record::parse_unchecked(&held.record) } else { Record::parse(&held.record) }.ok();
        let Some((record, _)) = parsed.filter(|(record, _)| !record.sys_flag.contains(SysFlag::PACKED_BATCH)) else {
            return lane.window.finish(sequence);
        };
        let through_broker = self.config.retries_through_broker();
        let is_final = matches!(outcome, Outcome::DeadLetter | Outcome::Damaged)
            || (outcome == Outcome::Undecodable && !through_broker)
            || retries(&record, held.retried) >= self.config.retry_limit();
        if is_final || through_broker {
            // The broker knows only the whole batch.
            let is_copy = record.sys_flag.contains(SysFlag::OF_BATCH);
            self.send_back(now, SendBack { lane: id, sequence, is_final, is_copy }, None);
        } else {
            held.retried += 1;
            self.deliver_again(now, id, sequence);
        }
    }

    /// Hands a message out again after a wait, unless it is damaged and would only fail again.
    pub(super) fn deliver_again(&mut self, now: Now, id: LaneId, sequence: u64) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        if lane.window.is_damaged(sequence) {
            lane.window.finish(sequence);
        } else if let Some(failures) = lane.window.put_back(sequence) {
            let delay = self.config.redelivery_delay.saturating_mul(1 << failures.min(MAX_DOUBLINGS));
            self.timers.insert(now.monotonic + delay, Timer::Redeliver(id, sequence));
        }
    }
}
