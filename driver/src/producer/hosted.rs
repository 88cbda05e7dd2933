//! The producer's machine in its engine: it takes sends from the submission queue, and turns its events into results.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use async_channel::Sender;
use futures_lite::future::yield_now;
use ogive_core::producer::{self, Event, Outcome, SendError, Sent, Ticket};
use ogive_core::{Machine, Now};
use rustc_hash::FxBuildHasher;

use super::hook::Hooks;
use super::output::Output;
use super::sequences::SequenceWaiters;
use super::submission::{Accepted, EngineStatus, SubmissionQueue};
use super::transaction::CheckBack;
use crate::engine::{Completion, Deferred, Engine, Hosted, SlotId, SlotOwner};

pub(super) struct HostedProducer {
    pub(super) machine: producer::Producer,
    pub(super) queue: Arc<SubmissionQueue>,
    pub(super) waiters: SequenceWaiters,
    hooks: Arc<Hooks>,
    /// Leads to the tasks that run the transaction checker, if there is one.
    check_backs: Option<Sender<CheckBack>>,
    /// The engine that holds this, through which a request returns to the machine after its hooks. It is set just after
    /// the engine has started, and cleared when it stops, which ends the reference cycle.
    pub(super) engine: Option<Engine<Self>>,
    stopped: bool,
    /// The time of the last input.
    latest: Now,
    /// The slot of each operation that the machine has under way.
    operations: HashMap<Ticket, SlotId, FxBuildHasher>,
    /// These two are empty between inputs, and are kept only to reuse their memory.
    accepted: Accepted,
    results: Vec<(SlotId, Output)>,
}

/// The forwarding task. The machine takes the accepted sends on every input; this gives it one when nothing else does.
pub(super) async fn forward_sends(engine: Engine<HostedProducer>, queue: Arc<SubmissionQueue>) {
    while poll_fn(|context| queue.poll_accepted(context)).await == EngineStatus::Running {
        // A runtime may run a woken task next. Yielding lets the other senders add to this batch first.
        yield_now().await;
        engine.forward_accepted();
    }
}

impl Engine<HostedProducer> {
    /// Has the machine take the accepted sends now.
    pub(super) fn forward_accepted(&self) {
        self.update(|hosted, now, deferred| hosted.handle_events_if_stopped(now, deferred));
    }

    /// Starts an operation other than a send. It comes after every send that was accepted so far.
    pub(super) fn start_operation(
        &self,
        start: impl FnOnce(&mut producer::Producer, Now) -> Ticket,
    ) -> Completion<Arc<SubmissionQueue>> {
        self.update(|hosted, now, deferred| {
            hosted.take_accepted(now, deferred);
            let ticket = start(&mut hosted.machine, now);
            let slot = hosted.queue.with_slots(|slots| slots.open());
            hosted.operations.insert(ticket, slot);
            hosted.handle_events_if_stopped(now, deferred);
            Completion::new(hosted.queue.clone(), slot)
        })
    }

    /// Has the machine refuse further sends, and close once those accepted so far have ended.
    pub(super) fn begin_closing(&self) {
        self.update(|hosted, now, deferred| {
            hosted.take_accepted(now, deferred);
            hosted.machine.close(now);
            hosted.waiters.fail_where(|_| true, deferred);
        });
    }
}

impl HostedProducer {
    pub(super) fn new(
        machine: producer::Producer,
        hooks: Arc<Hooks>,
        check_backs: Option<Sender<CheckBack>>,
        now: Now,
    ) -> Self {
        Self {
            queue: Arc::new(SubmissionQueue::new(machine.room())),
            machine,
            waiters: SequenceWaiters::default(),
            hooks,
            check_backs,
            engine: None,
            stopped: false,
            latest: now,
            operations: HashMap::default(),
            accepted: Accepted::default(),
            results: Vec::new(),
        }
    }

    /// Gives the machine every send that the queue has accepted.
    fn take_accepted(&mut self, now: Now, deferred: &mut Deferred) {
        self.queue.swap_accepted(&mut self.accepted);
        let mut slots = self.accepted.slots.drain(..);
        for outgoing in self.accepted.sends.drain(..) {
            let count = outgoing.message_count();
            let slots = slots.by_ref().take(count);
            match self.machine.send(now, outgoing) {
                Ok(first) => {
                    for (index, slot) in slots.enumerate() {
                        self.operations.insert(first.nth(index), slot);
                    }
                }
                // The queue accepts only what there is room for, so the machine has closed.
                Err(outgoing) => {
                    for (slot, message) in slots.zip(outgoing.into_messages()) {
                        let error = SendError::closed(message);
                        self.hooks.after_send_later(&Err(error.clone()), deferred);
                        self.results.push((slot, Output::Sent(Err(error))));
                    }
                }
            }
        }
    }

    /// A stopped engine no longer handles events. But an operation on the closed machine fails at once, and the caller
    /// needs that error, which gives its message back.
    pub(super) fn handle_events_if_stopped(&mut self, now: Now, deferred: &mut Deferred) {
        if self.stopped {
            self.handle_events(now, deferred);
        }
    }

    fn handle_event(&mut self, event: Event, deferred: &mut Deferred) {
        match event {
            Event::Sent { ticket, result, .. } => self.handle_sent(ticket, result, deferred),
            Event::Queues { ticket, result, .. } => self.complete(ticket, Output::Queues(result)),
            Event::Recalled { ticket, result, .. } => self.complete(ticket, Output::Recalled(result)),
            Event::Flushed(ticket) => self.complete(ticket, Output::Flushed),
            Event::TransactionEnded { ticket, result, .. } => self.complete(ticket, Output::TransactionEnded(result)),
            Event::CheckBack { transaction, message, .. } => {
                let checkers = self.check_backs.clone();
                deferred.call(move || CheckBack { transaction, message }.send_to(checkers));
            }
            Event::BeforeRequest { ticket, mut request, .. } => {
                let Some(engine) = self.engine.clone() else { return };
                let hooks = self.hooks.clone();
                deferred.call(move || {
                    hooks.before_request(&mut request);
                    engine.update(|hosted, now, _| hosted.machine.release(now, ticket, request));
                });
            }
            Event::AfterResponse { request, response, .. } => {
                let hooks = self.hooks.clone();
                deferred.call(move || hooks.after_response(&request, &response));
            }
            Event::SequenceReady(sequence) => self.waiters.wake_next(&sequence, deferred),
            Event::SequenceFailed(sequence) => self.waiters.fail_all(&sequence, deferred),
            Event::SequenceStopped(sequence) => {
                self.waiters.fail_all(&sequence, deferred);
                deferred.call(move || tracing::warn!(%sequence, "ordered sends have stopped until they are resumed"));
            }
            other => deferred.call(move || log(&other)),
        }
    }

    fn handle_sent(&mut self, ticket: Ticket, result: Result<Sent, SendError>, deferred: &mut Deferred) {
        self.hooks.after_send_later(&result, deferred);
        let output = match result {
            Ok(Sent { message, outcome: Outcome::Replied(reply), .. }) => Output::Replied(message, reply),
            Ok(Sent { message, outcome, .. }) => {
                deferred.drop_body(message.into_body());
                Output::Sent(Ok(outcome))
            }
            Err(error) => Output::Sent(Err(error)),
        };
        self.complete(ticket, output);
    }

    /// Notes a result. All results of one input are published together, so that the queue is locked once.
    fn complete(&mut self, ticket: Ticket, output: Output) {
        if let Some(slot) = self.operations.remove(&ticket) {
            self.results.push((slot, output));
        }
    }
}

impl Hosted for HostedProducer {
    type Machine = producer::Producer;

    fn machine(&mut self) -> &mut producer::Producer {
        &mut self.machine
    }

    fn handle_events(&mut self, now: Now, deferred: &mut Deferred) {
        self.latest = now;
        self.take_accepted(now, deferred);
        // A new machine looks up its declared topics at once. The hooks on those requests need `engine`, so events stay
        // in the machine until that is set.
        if self.engine.is_some() || self.stopped {
            while let Some(event) = self.machine.poll_event() {
                self.handle_event(event, deferred);
            }
        }
        self.queue.publish(&mut self.results, self.machine.room(), deferred);
    }

    fn is_finished(&self) -> bool {
        self.machine.is_closed()
    }

    fn handle_stopped(&mut self, deferred: &mut Deferred) {
        self.stopped = true;
        self.engine = None;
        self.queue.stop(deferred);
        self.waiters.fail_where(|_| true, deferred);
        self.machine.abort(self.latest);
        self.handle_events(self.latest, deferred);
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
