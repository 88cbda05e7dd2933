//! The producer machine, and its dealings with the desk.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_lite::future::yield_now;
use ogive_core::producer::{self, Event, HalfMessage, Outcome, Packed, SendError, Sent, Ticket};
use ogive_core::{Machine, Now};
use rustc_hash::FxBuildHasher;

use super::desk::{Desk, Done, SlotId, Tray};
use super::hook::Hooks;
use crate::engine::{Afterwards, Engine, Hosted};

/// A broker asks again later, so check-backs beyond this many are dropped.
const MAX_WAITING_CHECKS: usize = 2_000;

pub(super) struct State {
    pub(super) machine: producer::Producer,
    pub(super) desk: Arc<Desk>,
    hooks: Arc<Hooks>,
    /// The engine that holds this, from its start until it stops.
    pub(super) engine: Option<Engine<Self>>,
    stopped: bool,
    latest: Now,
    /// Where the result of each ticket goes.
    slots: HashMap<Ticket, SlotId, FxBuildHasher>,
    /// These two are empty between inputs, and kept for their memory.
    tray: Tray,
    results: Vec<(SlotId, Done)>,
    /// Absent without a checker.
    checks: Option<VecDeque<(HalfMessage, Packed)>>,
    idle_checkers: Vec<Waker>,
}

/// The task that has the machine take the desk's tray, unless another input has seen to that first.
pub(super) async fn carry_trays(engine: Engine<State>, desk: Arc<Desk>) {
    while poll_fn(|context| desk.poll_tray(context)).await {
        // A runtime may run a woken task next, when only one sender has had its turn.
        yield_now().await;
        engine.update(|_, _, _| ());
    }
}

impl State {
    pub(super) fn new(machine: producer::Producer, hooks: Arc<Hooks>, has_checker: bool, now: Now) -> Self {
        Self {
            desk: Arc::new(Desk::new(machine.room())),
            machine,
            hooks,
            engine: None,
            stopped: false,
            latest: now,
            slots: HashMap::default(),
            tray: Tray::default(),
            results: Vec::new(),
            checks: has_checker.then(VecDeque::new),
            idle_checkers: Vec::new(),
        }
    }

    /// The machine, once it has every send that was accepted so far.
    pub(super) fn caught_up(&mut self, now: Now) -> &mut producer::Producer {
        self.desk.swap_tray(&mut self.tray);
        let mut slots = self.tray.slots.drain(..);
        for outgoing in self.tray.sends.drain(..) {
            let count = outgoing.message_count();
            let first = self.machine.send(now, outgoing).expect("the desk takes only what there is room for");
            for (index, slot) in slots.by_ref().take(count).enumerate() {
                self.slots.insert(first.nth(index), slot);
            }
        }
        &mut self.machine
    }

    /// Opens a slot for the result of a ticket that the machine has just given out.
    pub(super) fn expect(&mut self, ticket: Ticket, now: Now, afterwards: &mut Afterwards) -> SlotId {
        let slot = self.desk.open_slot();
        self.slots.insert(ticket, slot);
        // A stopped engine no longer does this, and a closed machine answers at once.
        if self.stopped {
            self.dispatch(now, afterwards);
        }
        slot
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

    fn complete(&mut self, ticket: Ticket, done: Done) {
        self.results.extend(self.slots.remove(&ticket).map(|slot| (slot, done)));
    }

    fn handle_sent(&mut self, ticket: Ticket, result: Result<Sent, SendError>, afterwards: &mut Afterwards) {
        self.hooks.after_send_later(&result, afterwards);
        let done = match result {
            Ok(Sent { message, outcome: Outcome::Replied(reply), .. }) => Done::Replied(message, reply),
            Ok(Sent { message, outcome, .. }) => {
                afterwards.discard(message.into_body());
                Done::Sent(Ok(outcome))
            }
            Err(error) => Done::Sent(Err(error)),
        };
        self.complete(ticket, done);
    }

    fn handle_event(&mut self, event: Event, afterwards: &mut Afterwards) {
        match event {
            Event::Sent { ticket, result, .. } => self.handle_sent(ticket, result, afterwards),
            Event::Queues { ticket, result, .. } => self.complete(ticket, Done::Queues(result)),
            Event::Flushed(ticket) => self.complete(ticket, Done::Flushed),
            Event::TransactionEnded { ticket, result, .. } => {
                self.complete(ticket, Done::TransactionEnded(result));
            }
            Event::CheckBack { transaction, message, .. } => match &mut self.checks {
                Some(checks) if checks.len() < MAX_WAITING_CHECKS => {
                    checks.push_back((transaction, message));
                    afterwards.extend(self.idle_checkers.drain(..));
                }
                _ => afterwards
                    .call(move || tracing::warn!(id = ?transaction.id(), "no checker is free for a check-back")),
            },
            Event::BeforeRequest { ticket, mut request, .. } => {
                let (hooks, Some(engine)) = (self.hooks.clone(), self.engine.clone()) else { return };
                afterwards.call(move || {
                    hooks.before_request(&mut request);
                    engine.update(|state, now, _| state.machine.release(now, ticket, request));
                });
            }
            Event::AfterResponse { request, response, .. } => {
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
        self.caught_up(now);
        // The lookups of declared topics begin before there is an engine for hooks to release them through.
        while (self.engine.is_some() || self.stopped)
            && let Some(event) = self.machine.poll_event()
        {
            self.handle_event(event, afterwards);
        }
        self.desk.publish(&mut self.results, self.machine.room(), afterwards);
    }

    fn is_finished(&self) -> bool {
        self.machine.is_closed()
    }

    fn handle_stopped(&mut self, afterwards: &mut Afterwards) {
        (self.stopped, self.engine) = (true, None);
        self.desk.stop(afterwards);
        self.machine.abort(self.latest);
        self.dispatch(self.latest, afterwards);
    }
}

fn log(event: &Event) {
    match event {
        Event::Retrying(attempt) => tracing::warn!(topic = ?attempt.queue().topic, %attempt, "retrying a send"),
        Event::RouteChanged { topic, queue_count, .. } => tracing::info!(?topic, queue_count, "the route changed"),
        Event::RouteFailed(error) => tracing::warn!(%error, "a route lookup failed"),
        Event::Disconnected(closed) => {
            tracing::debug!(address = ?closed.address, cause = %closed.cause, "disconnected");
        }
        Event::Closed => tracing::debug!("the producer closed"),
        _ => {}
    }
}
