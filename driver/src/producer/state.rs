//! The producer machine, with the slots in which its results wait for their futures.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ogive_core::message::{Message, Queue};
use ogive_core::producer::{self, Event, HalfMessage, Outcome, Outgoing, Packed, SendError, Sent, Ticket};
use ogive_core::remoting::Failure;
use ogive_core::route::RouteError;
use ogive_core::{Machine, Now};
use rustc_hash::FxBuildHasher;

use super::hook::Hooks;
use crate::engine::{Afterwards, Engine, Hosted};

/// A broker asks again later, so check-backs beyond this many are dropped.
const MAX_WAITING_CHECKS: usize = 2_000;

pub(super) struct State {
    pub(super) machine: producer::Producer,
    hooks: Arc<Hooks>,
    /// The engine that holds this, from its start until it stops.
    pub(super) engine: Option<Engine<Self>>,
    stopped: bool,
    latest: Now,
    /// A slot for each result that a future waits for. The table's memory is used again and again.
    slots: HashMap<Ticket, Slot, FxBuildHasher>,
    /// Callers that wait for room, in order of arrival. Only the first may take it, so large messages do not starve.
    line: BTreeMap<u64, Option<Waker>>,
    /// Absent without a checker.
    checks: Option<VecDeque<(HalfMessage, Packed)>>,
    idle_checkers: Vec<Waker>,
}

enum Slot {
    Waiting(Option<Waker>),
    Done(Done),
}

pub(super) enum Done {
    Sent(Result<Outcome, SendError>),
    /// A request and its reply.
    Replied(Box<(Message, Packed)>),
    Queues(Result<Arc<[Queue]>, RouteError>),
    Flushed,
    TransactionEnded(Result<(), Failure>),
}

impl State {
    pub(super) fn new(machine: producer::Producer, hooks: Arc<Hooks>, has_checker: bool, now: Now) -> Self {
        Self {
            machine,
            hooks,
            engine: None,
            stopped: false,
            latest: now,
            slots: HashMap::default(),
            line: BTreeMap::new(),
            checks: has_checker.then(VecDeque::new),
            idle_checkers: Vec::new(),
        }
    }

    /// Keeps the results of the `count` tickets from `first`, which the machine has just given out.
    pub(super) fn expect(&mut self, first: Ticket, count: usize, now: Now, afterwards: &mut Afterwards) -> Ticket {
        for index in 0..count {
            self.slots.insert(first.nth(index), Slot::Waiting(None));
        }
        // A stopped engine no longer does this, and a closed machine answers at once.
        if self.stopped {
            self.dispatch(now, afterwards);
        }
        first
    }

    pub(super) fn poll_done(&mut self, ticket: Ticket, context: &Context<'_>) -> Poll<Done> {
        if let Some(Slot::Waiting(waker)) = self.slots.get_mut(&ticket) {
            waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
            return Poll::Pending;
        }
        Poll::Ready(self.take(ticket).expect("a result is not awaited again after it has come"))
    }

    /// Frees a ticket's slot, and gives the result if it has come.
    pub(super) fn take(&mut self, ticket: Ticket) -> Option<Done> {
        if let Slot::Done(done) = self.slots.remove(&ticket)? { Some(done) } else { None }
    }

    /// Hands the send in `offer` to the machine, if there is room and nobody has waited longer than `place`.
    pub(super) fn poll_send(
        &mut self,
        now: Now,
        offer: &mut Option<Outgoing>,
        place: &mut Option<u64>,
        context: &Context<'_>,
        afterwards: &mut Afterwards,
    ) -> Poll<Ticket> {
        if self.line.first_key_value().map(|(first, _)| *first) == *place {
            match self.machine.send(now, offer.take().expect("an offer is not made again once it is taken")) {
                Ok(ticket) => {
                    place.take().into_iter().for_each(|place| self.leave_line(place, afterwards));
                    return Poll::Ready(ticket);
                }
                Err(outgoing) => *offer = Some(outgoing),
            }
        }
        let place = place.get_or_insert_with(|| self.line.last_key_value().map_or(0, |(last, _)| last + 1));
        self.line.insert(*place, Some(context.waker().clone()));
        Poll::Pending
    }

    pub(super) fn leave_line(&mut self, place: u64, afterwards: &mut Afterwards) {
        self.line.remove(&place);
        self.wake_line(afterwards);
    }

    pub(super) fn poll_check(&mut self, context: &Context<'_>) -> Poll<(HalfMessage, Packed)> {
        if let Some(check) = self.checks.as_mut().and_then(VecDeque::pop_front) {
            return Poll::Ready(check);
        }
        if !self.idle_checkers.iter().any(|waker| waker.will_wake(context.waker())) {
            self.idle_checkers.push(context.waker().clone());
        }
        Poll::Pending
    }

    pub(super) fn wake_line(&mut self, afterwards: &mut Afterwards) {
        afterwards.extend(self.line.first_entry().and_then(|mut first| first.get_mut().take()));
    }

    fn complete(&mut self, ticket: Ticket, done: Done, afterwards: &mut Afterwards) {
        match (self.slots.get_mut(&ticket), done) {
            (Some(slot), done) => {
                if let Slot::Waiting(waker) = std::mem::replace(slot, Slot::Done(done)) {
                    afterwards.extend(waker);
                }
            }
            (None, Done::Sent(Err(error))) => afterwards.call(move || log_unawaited(&error)),
            (None, Done::Replied(exchange)) => afterwards.discard(exchange.0.into_body()),
            (None, _) => {}
        }
    }

    fn handle_sent(&mut self, ticket: Ticket, result: Result<Sent, SendError>, afterwards: &mut Afterwards) {
        self.hooks.after_send_later(&result, afterwards);
        let done = match result {
            Ok(Sent { message, outcome: Outcome::Replied(reply) }) => Done::Replied(Box::new((message, reply))),
            Ok(Sent { message, outcome }) => {
                afterwards.discard(message.into_body());
                Done::Sent(Ok(outcome))
            }
            Err(error) => Done::Sent(Err(error)),
        };
        self.complete(ticket, done, afterwards);
        self.wake_line(afterwards);
    }

    fn handle_event(&mut self, event: Event, afterwards: &mut Afterwards) {
        match event {
            Event::Sent { ticket, result } => self.handle_sent(ticket, result, afterwards),
            Event::Queues { ticket, result } => self.complete(ticket, Done::Queues(result), afterwards),
            Event::Flushed(ticket) => self.complete(ticket, Done::Flushed, afterwards),
            Event::TransactionEnded { ticket, result } => {
                self.complete(ticket, Done::TransactionEnded(result), afterwards);
            }
            Event::CheckBack { transaction, message } => match &mut self.checks {
                Some(checks) if checks.len() < MAX_WAITING_CHECKS => {
                    checks.push_back((transaction, message));
                    afterwards.extend(self.idle_checkers.drain(..));
                }
                _ => afterwards
                    .call(move || tracing::warn!(id = ?transaction.id(), "no checker is free for a check-back")),
            },
            Event::BeforeRequest { ticket, mut request } => {
                let (hooks, Some(engine)) = (self.hooks.clone(), self.engine.clone()) else { return };
                afterwards.call(move || {
                    hooks.before_request(&mut request);
                    engine.update(|state, now, _| state.machine.release(now, ticket, request));
                });
            }
            Event::AfterResponse { request, response } => {
                let hooks = self.hooks.clone();
                afterwards.call(move || hooks.after_response(&request, &response));
            }
            other => afterwards.call(move || log(&other)),
        }
    }
}

impl Hosted for State {
    type Machine = producer::Producer;

    fn machine(&mut self) -> &mut producer::Producer {
        &mut self.machine
    }

    fn dispatch(&mut self, now: Now, afterwards: &mut Afterwards) {
        self.latest = now;
        // The lookups of declared topics begin before there is an engine for hooks to release them through.
        while (self.engine.is_some() || self.stopped)
            && let Some(event) = self.machine.poll_event()
        {
            self.handle_event(event, afterwards);
        }
    }

    fn is_finished(&self) -> bool {
        self.machine.is_closed()
    }

    fn handle_stopped(&mut self, afterwards: &mut Afterwards) {
        (self.stopped, self.engine) = (true, None);
        self.machine.abort(self.latest);
        self.dispatch(self.latest, afterwards);
    }
}

pub(super) fn log_unawaited(error: &SendError) {
    tracing::warn!(%error, "a send that nobody awaits has failed");
}

fn log(event: &Event) {
    match event {
        Event::Retrying(attempt) => tracing::warn!(topic = ?attempt.queue().topic, %attempt, "retrying a send"),
        Event::RouteChanged { topic, queue_count } => tracing::info!(?topic, queue_count, "the route changed"),
        Event::RouteFailed(error) => tracing::warn!(%error, "a route lookup failed"),
        Event::Disconnected(closed) => {
            tracing::debug!(address = ?closed.address, cause = %closed.cause, "disconnected");
        }
        Event::Closed => tracing::debug!("the producer closed"),
        _ => {}
    }
}
