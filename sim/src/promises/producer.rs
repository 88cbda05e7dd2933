//! What one producer has been asked, has written and has read, checked against what it reports.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::message::Message;
use ogive_core::producer::{Event, Outcome, Receipt, SendError, SendErrorKind, Sent, Ticket};
use ogive_core::send::{Delivery, Mode};
use ogive_core::wire::{Decoder, Frame, ResponseCode};

use super::order::Order;
use super::wire::{Answer, Entry, Request, Target};
use super::{Limits, Submission};

#[derive(Debug)]
pub(super) struct ProducerChecker {
    limits: Limits,
    open: BTreeMap<Ticket, OpenSend>,
    open_bytes: usize,
    /// The open sends by their flags.
    tickets: BTreeMap<i32, Ticket>,
    /// The sends in each request that has no answer yet.
    requests: BTreeMap<RequestId, Vec<Option<Ticket>>>,
    /// For each connection.
    decoders: BTreeMap<usize, Decoder>,
    order: Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RequestId {
    connection: usize,
    opaque: i32,
}

#[derive(Debug)]
struct OpenSend {
    message: Message,
    mode: Mode,
    deadline: Duration,
    /// Only a closing producer may accept such a send, and only to fail it.
    is_over_limit: bool,
    /// As its first attempt had it.
    sent: Option<Entry>,
    attempts: Vec<Attempt>,
}

#[derive(Debug)]
struct Attempt {
    request: RequestId,
    target: Target,
    answer: Option<Answer>,
    /// Whether it was in a batch that was found illegal. The producer may send that again in halves, which is no retry.
    was_in_illegal_batch: bool,
}

impl ProducerChecker {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            open: BTreeMap::new(),
            open_bytes: 0,
            tickets: BTreeMap::new(),
            requests: BTreeMap::new(),
            decoders: BTreeMap::new(),
            order: Order::default(),
        }
    }

    pub(super) fn accept(&mut self, now: Duration, first: Ticket, submission: Submission) {
        let Submission { messages, mode, options, timeout } = submission;
        self.open_bytes += messages.iter().map(|message| message.body().len()).sum::<usize>();
        let fits = self.open.len() + messages.len() <= self.limits.messages && self.open_bytes <= self.limits.bytes;
        // A submission that is too large for the limits goes alone.
        let is_over_limit = !fits && !self.open.is_empty();
        let deadline = now.saturating_add(timeout);

        for (index, message) in messages.into_iter().enumerate() {
            let ticket = first.nth(index);
            let flag = message.flag();
            assert!(flag != 0, "the checker needs each message to have a flag other than 0");
            assert!(self.tickets.insert(flag, ticket).is_none(), "two messages in flight have the flag {flag}");
            self.order.accept(ticket, &message, &options);
            let send = OpenSend { message, mode, deadline, is_over_limit, sent: None, attempts: Vec::new() };
            assert!(self.open.insert(ticket, send).is_none(), "one result: #{flag} has another send's ticket");
        }
    }

    /// A process that was stalled at a deadline has until `stalled_until`.
    pub(super) fn handle_event(&mut self, now: Duration, stalled_until: Duration, event: &Event) {
        match event {
            Event::Sent { ticket, result, .. } => {
                let send = self.open.remove(ticket).expect("one result: a send that is not open has ended");
                let flag = send.message.flag();
                self.tickets.remove(&flag);
                self.open_bytes -= send.message.body().len();
                self.order.end(*ticket, result.is_err());
                let is_on_time = now <= send.deadline.max(stalled_until);
                assert!(is_on_time, "one result: #{flag} ends {:?} late", now - send.deadline);
                send.check_result(result);
            }
            Event::RouteChanged { .. } => self.order.route_changed(),
            Event::Closed => {
                assert!(self.open.is_empty(), "one result: it has closed with {:?} open", self.tickets.keys());
            }
            _ => {}
        }
    }

    pub(super) fn handle_transmitted(&mut self, now: Duration, connection: usize, mut bytes: Bytes) {
        let mut decoder = Decoder::default();
        while let Some(frame) = decoder.decode(&mut bytes).expect("a producer writes valid frames") {
            if let Some(request) = Request::parse(&frame) {
                self.check_request(now, RequestId { connection, opaque: frame.head.opaque }, &request);
            }
        }
    }

    pub(super) fn handle_received(&mut self, connection: usize, mut bytes: Bytes) {
        // After bytes that are no frame, the producer closes the connection.
        while let Ok(Some(frame)) = self.decoders.entry(connection).or_default().decode(&mut bytes) {
            if frame.head.is_response() {
                self.note_response(RequestId { connection, opaque: frame.head.opaque }, &frame);
            }
        }
    }

    fn check_request(&mut self, now: Duration, id: RequestId, request: &Request) {
        // The producer's own messages, which carry its trace records, have no flag.
        let ticket_of = |&Entry { flag, .. }: &Entry| {
            let ticket = self.tickets.get(&flag).copied();
            assert!(ticket.is_some() || flag == 0, "nothing late: #{flag} leaves, but is not in flight");
            ticket
        };
        let tickets: Vec<_> = request.entries.iter().map(ticket_of).collect();

        for (entry, ticket) in request.entries.iter().zip(&tickets) {
            let Some(ticket) = *ticket else { continue };
            let send = self.open.get_mut(&ticket).expect("a flag belongs to an open send");
            let flag = entry.flag;
            assert!(now < send.deadline, "nothing late: #{flag} leaves {:?} after its deadline", now - send.deadline);
            let allowed = if send.mode == Mode::Oneway { 1 } else { self.limits.attempts };
            let made = send.attempts.iter().filter(|attempt| !attempt.was_in_illegal_batch).count();
            assert!(made < allowed, "bounded: #{flag} leaves more than {allowed} times");
            assert!(!send.is_over_limit, "bounded: #{flag} was accepted over the limits");
            assert!(request.is_for(send.message.topic()), "one identity: #{flag} goes to {:?}", request.topic);
            assert!(send.sent.get_or_insert_with(|| entry.clone()) == entry, "one identity: #{flag} has changed");
            self.order.check_attempt(ticket, tickets[0].unwrap_or(ticket), &request.target);
            send.attempts.push(Attempt {
                request: id,
                target: request.target.clone(),
                answer: None,
                was_in_illegal_batch: false,
            });
        }
        self.requests.insert(id, tickets);
    }

    fn note_response(&mut self, id: RequestId, response: &Frame) {
        let tickets = self.requests.remove(&id).unwrap_or_default();
        let is_illegal_batch = tickets.len() > 1 && response.response_code() == ResponseCode::MESSAGE_ILLEGAL;
        for (index, ticket) in tickets.into_iter().enumerate() {
            if let Some(send) = ticket.and_then(|ticket| self.open.get_mut(&ticket))
                && let Some(attempt) = send.attempts.iter_mut().find(|attempt| attempt.request == id)
            {
                attempt.answer = Some(Answer::parse(response, index));
                attempt.was_in_illegal_batch = is_illegal_batch;
            }
        }
    }
}

impl OpenSend {
    fn check_result(&self, result: &Result<Sent, SendError>) {
        let flag = self.message.flag();
        let returned = result.as_ref().map_or_else(SendError::message, |sent| &sent.message);
        let is_same = returned.flag() == flag && returned.body() == self.message.body();
        assert!(is_same, "one identity: the result of #{flag} gives back another message");
        let unique_key = returned.unique_key().unwrap_or_else(|| panic!("one identity: #{flag} has no unique key"));
        let has_same_key = self.sent.as_ref().is_none_or(|sent| sent.unique_key() == Some(unique_key.as_str()));
        assert!(has_same_key, "one identity: #{flag} comes back with another unique key");

        let is_closed = result.as_ref().is_err_and(|error| error.kind() == SendErrorKind::Closed);
        assert!(!self.is_over_limit || is_closed, "bounded: #{flag} was accepted over the limits");

        let has_left = !self.attempts.is_empty();
        let is_honest = match result.as_ref().map(|sent| &sent.outcome).map_err(SendError::delivery) {
            Ok(Outcome::Stored(receipt) | Outcome::Prepared(receipt, _)) => {
                self.mode != Mode::Oneway && self.attempts.iter().any(|attempt| attempt.agrees_with(receipt))
            }
            Ok(Outcome::Written) => has_left && self.mode == Mode::Oneway,
            Ok(_) | Err(Delivery::Unknown) => has_left,
            Err(Delivery::NotSent) => !has_left,
            Err(Delivery::Refused) => {
                has_left && self.attempts.iter().all(|attempt| attempt.answer == Some(Answer::Refused))
            }
        };
        let outcome = result.as_ref().map(|sent| &sent.outcome);
        assert!(is_honest, "honest result: #{flag} ends as {outcome:?}, after {:?}", self.attempts);
    }
}

impl Attempt {
    fn agrees_with(&self, receipt: &Receipt) -> bool {
        let queue = receipt.queue();
        let stored = Answer::Stored { offset_id: receipt.offset_id(), queue_offset: receipt.queue_offset() };
        self.answer == Some(stored) && *self.target.broker == *queue.broker
    }
}
