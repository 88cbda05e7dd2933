//! What a consumer's handles share: the machine, and the results that they wait for.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use event_listener::EventListener;
use ogive_core::consumer::{CommitId, Consumer, ConsumerError, Event, Pulled};
use ogive_core::{Machine, Now};

use super::event_queue::{EventQueue, Queued};
use crate::engine::{Deferred, Engine, Hosted, Signal, SlotId, SlotOwner, Slots};

pub(super) struct HostedConsumer {
    pub(super) machine: Consumer,
    /// For log lines, which are written outside the mutex.
    group: Arc<str>,
    slots: Slots<Result<(), ConsumerError>>,
    /// The slot of each commit that is under way.
    commits: BTreeMap<CommitId, SlotId>,
    /// The result of joining the group, once it is known.
    started: Option<Result<(), ConsumerError>>,
    /// The result of closing. It is set by the time that the engine has stopped.
    closed: Option<Result<(), ConsumerError>>,
    /// Notified when there may be a message, and when the consumer has started or begins to close.
    changed: Signal,
    /// Whether the latest input was a task that found too few messages for its batch. They must not wake it at once.
    is_batch_short: bool,
    /// `None` if the application takes no events.
    events: Option<EventQueue>,
    /// Notified when there is an event, and when the consumer has closed.
    has_event: Signal,
}

impl HostedConsumer {
    pub(super) fn new(machine: Consumer, takes_events: bool) -> Self {
        Self {
            group: machine.group().into(),
            machine,
            slots: Slots::default(),
            commits: BTreeMap::new(),
            started: None,
            closed: None,
            changed: Signal::default(),
            is_batch_short: false,
            events: takes_events.then(EventQueue::default),
            has_event: Signal::default(),
        }
    }

    /// The result of joining the group.
    pub(super) fn start_result(&mut self) -> Readiness<Result<(), ConsumerError>> {
        match (&self.started, &self.closed) {
            (Some(result), _) => Readiness::Ready(result.clone()),
            (None, Some(_)) => Readiness::Ready(Err(ConsumerError::Closed)),
            (None, None) => Readiness::Wait(self.changed.listen()),
        }
    }

    /// The next message, or `None` once the consumer is closing.
    pub(super) fn next_message(&mut self, now: Now) -> Readiness<Option<Pulled>> {
        if self.has_no_more() {
            return Readiness::Ready(None);
        }
        match self.machine.poll_message(now) {
            Some(pulled) => Readiness::Ready(Some(pulled)),
            None => Readiness::Wait(self.changed.listen()),
        }
    }

    /// Like [`next_message`](Self::next_message), for a caller that does not wait.
    pub(super) fn try_next_message(&mut self, now: Now) -> Option<Pulled> {
        if self.has_no_more() { None } else { self.machine.poll_message(now) }
    }

    fn has_no_more(&self) -> bool {
        self.machine.is_closing() || self.closed.is_some()
    }

    /// The next batch, or `None` once the consumer is closing. With a wait comes the time until a short batch is due.
    pub(super) fn next_batch(
        &mut self,
        now: Now,
        max_messages: usize,
        max_wait: Duration,
    ) -> (Readiness<Option<Vec<Pulled>>>, Option<Duration>) {
        if self.has_no_more() {
            return (Readiness::Ready(None), None);
        }
        let batch = self.machine.poll_batch(now, max_messages, max_wait);
        if !batch.is_empty() {
            return (Readiness::Ready(Some(batch)), None);
        }
        self.is_batch_short = true;
        let due = self.machine.batch_due_at(now, max_messages, max_wait);
        (Readiness::Wait(self.changed.listen()), due.map(|due| due.duration_since(now.monotonic)))
    }

    /// The next event, or `None` after the last.
    pub(super) fn next_event(&mut self) -> Readiness<Option<Queued>> {
        match self.events.as_mut().and_then(EventQueue::pop) {
            None if self.closed.is_none() => Readiness::Wait(self.has_event.listen()),
            next => Readiness::Ready(next),
        }
    }

    /// Keeps no more events, and lets no queue wait for one that is unread.
    pub(super) fn stop_events(&mut self, now: Now) {
        for revocation in self.events.take().into_iter().flat_map(EventQueue::into_revocations) {
            if self.closed.is_none() {
                self.machine.release(now, revocation);
            }
        }
    }

    pub(super) fn commit(&mut self, now: Now) -> SlotId {
        let id = self.machine.commit(now);
        let slot = self.slots.open();
        self.commits.insert(id, slot);
        slot
    }

    /// Begins closing, and tells the tasks that wait for a message that none will come.
    pub(super) fn close(&mut self, now: Now, deferred: &mut Deferred) {
        self.machine.close(now);
        self.changed.notify(deferred);
    }

    pub(super) fn close_result(&self) -> Result<(), ConsumerError> {
        self.closed.clone().expect("this is asked only after the engine has stopped")
    }
}

/// An answer, or what to await before asking again.
pub(super) enum Readiness<T> {
    Ready(T),
    Wait(EventListener),
}

impl Hosted for HostedConsumer {
    type Machine = Consumer;

    fn machine(&mut self) -> &mut Consumer {
        &mut self.machine
    }

    fn handle_events(&mut self, now: Now, deferred: &mut Deferred) {
        while let Some(event) = self.machine.poll_event() {
            match &event {
                Event::Started(result) => self.started = Some(result.clone()),
                Event::Committed(id, result) => {
                    if let Some(slot) = self.commits.remove(id) {
                        self.slots.fill(slot, result.clone(), deferred);
                    }
                }
                Event::Closed(result) => self.closed = Some(result.clone()),
                Event::Revoking(revocation, _) if self.events.is_none() => self.machine.release(now, *revocation),
                _ => {}
            }
            if let Some(events) = &mut self.events {
                events.push(&event);
                if !events.is_empty() {
                    self.has_event.notify(deferred);
                }
            }
            self.changed.notify(deferred);
            let group = self.group.clone();
            deferred.call(move || log(&group, event));
        }
        if !mem::take(&mut self.is_batch_short) && self.machine.may_have_message() {
            self.changed.notify(deferred);
        }
    }

    fn is_finished(&self) -> bool {
        self.closed.is_some()
    }

    fn handle_stopped(&mut self, deferred: &mut Deferred) {
        self.closed.get_or_insert(Err(ConsumerError::Closed));
        for slot in mem::take(&mut self.commits).into_values() {
            self.slots.fill(slot, Err(ConsumerError::Closed), deferred);
        }
        self.has_event.notify(deferred);
        self.changed.notify(deferred);
    }
}

impl SlotOwner for Engine<HostedConsumer> {
    type Output = Result<(), ConsumerError>;

    fn with_slots<R>(&self, access: impl FnOnce(&mut Slots<Self::Output>) -> R) -> R {
        self.inspect(|hosted| access(&mut hosted.slots))
    }
}

fn log(group: &str, event: Event) {
    match event {
        Event::Started(Ok(())) => tracing::debug!(group, "the consumer started"),
        Event::RouteChanged { topic, queue_count: 0, .. } => {
            tracing::warn!(group, ?topic, "the topic has no readable queue; check its permissions");
        }
        Event::RouteChanged { topic, queue_count, .. } => {
            tracing::info!(group, ?topic, queue_count, "the route changed");
        }
        Event::Rebalanced { topic, queues, .. } => {
            let queues: Vec<_> = queues.iter().map(|queue| format!("{}:{}", queue.broker, queue.id)).collect();
            tracing::info!(group, ?topic, ?queues, "rebalanced");
        }
        Event::OffsetMoved { queue, from, to, .. } => {
            tracing::warn!(group, queue = ?queue.to_string(), from, to, "messages expired, or the offset was reset");
        }
        Event::LeftUncommitted { queue, .. } => {
            tracing::warn!(group, queue = ?queue.to_string(), "gave up a queue; its uncommitted messages will come again");
        }
        Event::SubscriptionsDiffer(difference) => {
            tracing::warn!(group, "members of one group subscribe differently, so messages are skipped: {difference}");
        }
        Event::BrokerReachability(address, Ok(())) => tracing::info!(group, ?address, "the broker answers again"),
        Event::Problem(error) => tracing::warn!(group, error = ?error.to_string(), "will try again"),
        Event::Closed(result) => tracing::debug!(group, committed = result.is_ok(), "the consumer closed"),
        _ => {}
    }
}
