//! Flushing and closing.

use core::time::Duration;

use super::error::Cause;
use super::pending::Wait;
use super::{Event, Producer, Ticket};
use crate::remoting::{CloseCause, Failure, FailureCause};
use crate::{Instant, Now};

/// A broker forgets a client whose connection closes, so its answer is not worth a long wait.
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// What is in flight may finish until the deadline.
    Draining(Instant),
    /// The brokers are being told that the producer leaves.
    Unregistering,
    /// The connections are closed, and the failures of their requests are being taken.
    Stopping,
    Closed,
}

impl Producer {
    /// Sends automatic batches at once. [`Event::Flushed`] follows when every send accepted so far has ended.
    pub fn flush(&mut self, now: Now) -> Ticket {
        let ticket = self.ticket();
        match self.stats.in_flight {
            0 => self.events.push_back(Event::Flushed(ticket)),
            left => self.flushes.add(ticket, left),
        }
        self.stop_lingering(now);
        self.advance(now);
        ticket
    }

    /// Refuses further sends, lets those in flight end, leaves the brokers and closes every connection. Sends that
    /// outlast the close timeout fail. [`Event::Closed`] follows, once.
    pub fn close(&mut self, now: Now) {
        if self.is_open() {
            self.phase = Phase::Draining(now.monotonic + self.config.close_timeout);
            self.stop_lingering(now);
            self.advance(now);
        }
    }

    /// Closes at once, and fails whatever is in flight.
    pub fn abort(&mut self, now: Now) {
        if !self.is_closed() {
            self.stop(now);
            self.advance(now);
        }
    }

    /// Whether [`close`](Self::close) has run its course.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub(super) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether it is too late to begin a request.
    pub(super) fn is_stopped(&self) -> bool {
        !matches!(self.phase, Phase::Open | Phase::Draining(_))
    }

    /// Moves on to the next phase if this one is done. Returns whether anything happened.
    pub(super) fn advance_closing(&mut self, now: Now) -> bool {
        match self.phase {
            Phase::Draining(deadline) if deadline <= now.monotonic => self.stop(now),
            Phase::Draining(_) if self.sends.is_empty() && self.decisions_in_flight == 0 => match &mut self.tracer {
                Some(tracer) if tracer.poll_timeout().is_some() => tracer.flush(),
                _ => self.unregister(now),
            },
            Phase::Unregistering if !self.client.is_unregistering() => self.stop(now),
            Phase::Stopping => {
                self.phase = Phase::Closed;
                self.events.push_back(Event::Closed);
            }
            _ => return false,
        }
        true
    }

    /// The answer also shows that the broker has read every oneway request before it, which closing could else discard.
    fn unregister(&mut self, now: Now) {
        self.phase = Phase::Unregistering;
        for request in self.client.unregister(now.monotonic + UNREGISTER_TIMEOUT, &self.role()) {
            self.send_for_client(request);
        }
    }

    fn stop(&mut self, now: Now) {
        self.phase = Phase::Stopping;
        while let Some((_, id)) = self.sends.next_timer() {
            if let Some(Wait::Heartbeat(_)) = self.sends.wake(id) {
                let failure = Failure { cause: FailureCause::Closed(CloseCause::Local), sent: false };
                self.handle_attempt_answer(now, id, Err(failure));
            } else {
                self.abandon(now, id, Cause::Closed);
            }
        }
        self.fail_held(now, now.monotonic + Duration::MAX, &FailureCause::Closed(CloseCause::Local));
        self.fail_queue_queries(now.monotonic + Duration::MAX);
        self.client.endpoint.close_all();
    }
}
