//! What the caller learns: tickets, events and counters.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use super::error::{Attempt, SendError};
use super::event::{Event, Sent};
use super::flushes::Flushes;
use super::payload::in_flight_bytes;
use super::room::Amount;
use super::stats::{ProducerStats, TopicStats};
use super::ticket::Ticket;

/// Every result passes through here, so the counters and the flushes always agree with the events.
#[derive(Debug, Default)]
pub(super) struct Output {
    tickets_given: u64,
    events: VecDeque<Event>,
    stats: ProducerStats,
    flushes: Flushes,
}

impl Output {
    pub(super) fn new_ticket(&mut self) -> Ticket {
        self.new_tickets(1)
    }

    /// The first of `count` tickets in a row.
    pub(super) fn new_tickets(&mut self, count: usize) -> Ticket {
        let given = self.tickets_given + count as u64;
        Ticket(mem::replace(&mut self.tickets_given, given))
    }

    pub(super) fn in_flight(&self) -> Amount {
        Amount { messages: self.stats.in_flight, bytes: self.stats.in_flight_bytes }
    }

    /// Counts accepted messages. Each is counted off again with its result.
    pub(super) fn set_in_flight(&mut self, amount: Amount) {
        self.stats.in_flight = amount.messages;
        self.stats.in_flight_bytes = amount.bytes;
    }

    /// Has [`Event::Flushed`] follow when every message that is now in flight has ended.
    pub(super) fn begin_flush(&mut self) -> Ticket {
        let ticket = self.new_ticket();
        match self.stats.in_flight {
            0 => self.report(Event::Flushed(ticket)),
            remaining => self.flushes.add(ticket, remaining),
        }
        ticket
    }

    pub(super) fn report(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// `latency` is that of a send that ends with its acknowledgement.
    pub(super) fn report_sent(
        &mut self,
        ticket: Ticket,
        of_topic: Option<&mut TopicStats>,
        latency: Option<Duration>,
        sent: Sent,
    ) {
        let bytes = in_flight_bytes(&sent.message);
        self.stats.sent += 1;
        self.stats.sent_bytes += bytes as u64;
        if let Some(latency) = latency {
            self.stats.latencies.record(latency);
        }
        if let Some(of_topic) = of_topic {
            of_topic.sent += 1;
            of_topic.sent_bytes += bytes as u64;
            if let Some(latency) = latency {
                of_topic.latencies.record(latency);
            }
        }
        self.report_result(ticket, bytes, Ok(sent));
    }

    pub(super) fn report_failed(&mut self, ticket: Ticket, of_topic: Option<&mut TopicStats>, error: SendError) {
        self.stats.failed += 1;
        if let Some(of_topic) = of_topic {
            of_topic.failed += 1;
        }
        self.report_result(ticket, in_flight_bytes(error.message()), Err(error));
    }

    #[inline]
    fn report_result(&mut self, ticket: Ticket, bytes: usize, result: Result<Sent, SendError>) {
        self.stats.in_flight -= 1;
        self.stats.in_flight_bytes -= bytes;
        self.events.push_back(Event::Sent { ticket, result });
        self.flushes.handle_ended(ticket, |flush| self.events.push_back(Event::Flushed(flush)));
    }

    pub(super) fn report_retry(&mut self, of_topic: Option<&mut TopicStats>, attempt: Attempt) {
        self.stats.retries += 1;
        if let Some(of_topic) = of_topic {
            of_topic.retries += 1;
        }
        self.report(Event::Retrying(attempt));
    }

    pub(super) fn report_route_change(&mut self, topic: Arc<str>, queue_count: u32) {
        self.stats.route_changes += 1;
        self.report(Event::RouteChanged { topic, queue_count });
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn stats(&self) -> ProducerStats {
        self.stats
    }

    /// Whether no result is owed.
    pub(super) fn is_idle(&self) -> bool {
        self.stats.in_flight == 0 && self.stats.in_flight_bytes == 0 && self.flushes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;

    #[test]
    fn the_last_result_frees_its_room_and_comes_before_the_flush() {
        let mut output = Output::default();
        let ticket = output.new_ticket();
        output.set_in_flight(Amount { messages: 1, bytes: 4 });
        let flush = output.begin_flush();
        assert!(output.poll_event().is_none() && !output.is_idle());

        output.report_failed(ticket, None, SendError::closed(Message::new("T", "body")));
        assert!(matches!(output.poll_event(), Some(Event::Sent { .. })));
        assert!(matches!(output.poll_event(), Some(Event::Flushed(ended)) if ended == flush));
        assert!(output.is_idle());
        assert_eq!(output.stats().failed, 1);
    }
}
