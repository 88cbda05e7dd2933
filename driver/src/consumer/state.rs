//! What a consumer's handles share: the machine, and the results that they wait for.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ogive_core::consumer::{CommitId, Consumer, ConsumerError, Event};
use ogive_core::{Instant, Machine, Now};

use crate::engine::{Afterwards, Hosted};

/// A future that is dropped leaves its waker behind. Waking all this often keeps an idle consumer's list short.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) type Ended = Result<(), ConsumerError>;

pub(super) struct State {
    pub(super) machine: Consumer,
    pub(super) started: Option<Ended>,
    pub(super) commits: BTreeMap<CommitId, Arc<OnceLock<Ended>>>,
    pub(super) closed: Option<Ended>,
    group: Arc<str>,
    /// Whatever they wait for: there are few, and each looks for itself.
    waiters: Vec<Waker>,
    sweep_at: Instant,
}

impl State {
    pub(super) fn new(machine: Consumer) -> Self {
        let (group, commits, waiters) = (machine.group().into(), BTreeMap::new(), Vec::new());
        Self { machine, started: None, commits, closed: None, group, waiters, sweep_at: Instant::START }
    }

    /// Gives `result` if there is one, and otherwise has the task woken when there may be.
    pub(super) fn ready_or_wait<T>(&mut self, result: Option<T>, context: &Context<'_>) -> Poll<T> {
        if result.is_none() && !self.waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
            self.waiters.push(context.waker().clone());
        }
        result.map_or(Poll::Pending, Poll::Ready)
    }

    /// Begins closing, and tells those who wait for a message that none will come.
    pub(super) fn close(&mut self, now: Now, afterwards: &mut Afterwards) {
        self.machine.close(now);
        afterwards.extend(self.waiters.drain(..));
    }

    /// Whether no more messages will be handed out.
    pub(super) fn has_ended(&self) -> bool {
        self.machine.is_closing() || self.closed.is_some()
    }
}

impl Hosted for State {
    type Machine = Consumer;

    fn machine(&mut self) -> &mut Consumer {
        &mut self.machine
    }

    fn dispatch(&mut self, now: Now, afterwards: &mut Afterwards) {
        let mut has_news = self.machine.may_have_message() || self.sweep_at <= now.monotonic;
        while let Some(event) = self.machine.poll_event() {
            has_news = true;
            match &event {
                Event::Started(result) => self.started = Some(result.clone()),
                Event::Committed(id, result) => drop(self.commits.remove(id).map(|slot| slot.set(result.clone()))),
                Event::Closed(result) => self.closed = Some(result.clone()),
                _ => {}
            }
            let group = self.group.clone();
            afterwards.call(move || log(&group, event));
        }
        if has_news {
            self.sweep_at = now.monotonic + SWEEP_INTERVAL;
            afterwards.extend(self.waiters.drain(..));
        }
    }

    fn is_finished(&self) -> bool {
        self.closed.is_some()
    }

    fn handle_stopped(&mut self, afterwards: &mut Afterwards) {
        self.closed.get_or_insert(Err(ConsumerError::Closed));
        afterwards.extend(self.waiters.drain(..));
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
        Event::Problem(error) => tracing::warn!(group, error = ?error.to_string(), "will try again"),
        Event::Closed(result) => tracing::debug!(group, committed = result.is_ok(), "the consumer closed"),
        _ => {}
    }
}
