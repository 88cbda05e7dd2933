//! Handing messages out, and what becomes of each.

use core::time::Duration;

use super::call::{Answer, Purpose, Server};
use super::lane::LaneId;
use super::message::retries;
use super::{Consumer, DeliveryId, Pulled, Timer};
use crate::Now;
use crate::message::{Record, property};
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::SendBackRequest;

/// How often the wait before a redelivery doubles.
const MAX_DOUBLINGS: u32 = 5;
/// The delay level that asks for the dead-letter topic.
const DEAD_LETTER_LEVEL: i32 = -1;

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
}

impl Consumer {
    /// Whether [`poll_message`](Self::poll_message) is worth calling.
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
            Outcome::DeadLetter => {}
        }
        // Bytes that are no record name nothing that a broker could copy. They were reported, and stay in its log.
        let Ok((record, _)) = Record::parse_unchecked(&held.record) else { return lane.window.finish(sequence) };
        let through_broker = self.config.retries_through_broker();
        let retries = retries(&record, held.failures);
        let is_final = outcome == Outcome::DeadLetter
            || (outcome == Outcome::Undecodable && !through_broker)
            || retries >= self.config.retry_limit();
        if !is_final && !through_broker {
            return self.deliver_again(now, id, sequence);
        }
        let level = i32::from(self.config.first_retry_level).saturating_add(record.reconsume_times.max(0));
        let header = SendBackRequest {
            group: &self.group,
            log_offset: record.log_offset,
            delay_level: if is_final { DEAD_LETTER_LEVEL } else { level },
            max_reconsume_times: Some(self.config.retry_limit().try_into().unwrap_or(i32::MAX)),
            unique_key: record.properties.get(property::UNIQUE_KEY),
            topic: Some(record.topic),
            unit_mode: Some(false),
            broker_name: Some(&lane.source.on_wire.broker),
        };
        let request = Request::new(RequestCode::CONSUMER_SEND_MSG_BACK, &header);
        let purpose = Purpose::SendBack { lane: id, sequence, is_final };
        self.ask_about(now, id, Server::Master, request, Duration::ZERO, purpose);
    }

    pub(super) fn handle_send_back(&mut self, now: Now, id: LaneId, sequence: u64, is_final: bool, answer: &Answer) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let result = answer.check(format_args!("send back a message of {}", lane.source.shown));
        let was_failing = core::mem::replace(&mut self.are_send_backs_failing, result.is_err());
        match result {
            Ok(()) => {
                lane.window.finish(sequence);
                self.stats.dead_lettered += u64::from(is_final);
                self.expect_retry_queue(now, &answer.broker);
            }
            Err(error) => {
                self.report_failure(error, was_failing);
                self.deliver_again(now, id, sequence);
            }
        }
        self.drive(now, id);
    }

    fn deliver_again(&mut self, now: Now, id: LaneId, sequence: u64) {
        if let Some(failures) = self.lanes.get_mut(&id).and_then(|lane| lane.window.put_back(sequence)) {
            let delay = self.config.redelivery_delay.saturating_mul(1 << failures.min(MAX_DOUBLINGS));
            self.timers.insert(now.monotonic + delay, Timer::Redeliver(id, sequence));
        }
    }
}
