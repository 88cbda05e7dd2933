//! One queue, from the moment that it is this consumer's until it has been given up.

use alloc::sync::Arc;
use core::time::Duration;

use super::commit::Commits;
use super::lock::Lock;
use super::message::Source;
use super::window::Window;
use super::{Consumer, Event, Position, QueueStatus, Sharing, Timer};
use crate::message::{Queue, name};
use crate::remoting::RequestId;
use crate::wire::commands::BrokerData;
use crate::{Instant, Now};

/// A queue that is lost and gained again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId(pub(super) u64);

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) source: Arc<Source>,
    /// An index into the consumer's topics.
    pub(super) topic: usize,
    pub(super) window: Window,
    pub(super) reader: Reader,
    pub(super) commits: Commits,
    /// Only an orderly member of a cluster has one.
    pub(super) lock: Option<Lock>,
    pub(super) leaving: Option<Leaving>,
    /// Whether it is in the consumer's list of lanes with a message ready.
    pub(super) is_listed: bool,
}

/// Where a lane is in reading its queue. It has one request for that in flight at most.
#[derive(Debug)]
pub(super) struct Reader {
    pub(super) step: Step,
    /// Rises with each restart, to tell an answer that was already on its way.
    pub(super) epoch: u64,
    pub(super) is_asking: bool,
    pub(super) request: Option<RequestId>,
    pub(super) not_before: Instant,
    /// The last request failed, or the lock was refused. Nobody waits for a stalled lane.
    pub(super) is_stalled: bool,
    pub(super) broker_id: i64,
    /// Pulls before this offset take one message each, so that a damaged record cannot hide its neighbours.
    pub(super) isolates_before: u64,
    /// Apache 4.x finds the message nearest to a time, which may be an earlier one.
    pub(super) skips_before_ms: Option<i64>,
    pub(super) queue_end: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Asks for the group's offset.
    Resume,
    /// Asks which offset a position is.
    Find(Position),
    Pull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leaving {
    /// Waits until then for the messages that the application has.
    Draining(Instant),
    Committing,
    Unlocking,
}

impl Reader {
    fn new(step: Step, epoch: u64) -> Self {
        Self {
            step,
            epoch,
            is_asking: false,
            request: None,
            not_before: Instant::START,
            is_stalled: false,
            broker_id: BrokerData::MASTER_ID,
            isolates_before: 0,
            skips_before_ms: None,
            queue_end: None,
        }
    }
}

impl Lane {
    pub(super) fn position(&self) -> Option<u64> {
        (self.reader.step == Step::Pull).then(|| self.window.position())
    }

    pub(super) fn may_read(&self, now: Instant) -> bool {
        self.lock.as_ref().is_none_or(|lock| lock.is_held(now))
    }

    pub(super) fn status(&self) -> QueueStatus {
        QueueStatus {
            queue: self.source.shown.clone(),
            position: self.position(),
            committed: self.commits.stored,
            end: self.reader.queue_end,
        }
    }

    pub(super) fn go_to(&mut self, position: Position) {
        if let Position::Offset(offset) = position {
            (self.reader.step, self.window.next_offset) = (Step::Pull, offset);
        } else {
            self.reader.step = Step::Find(position);
        }
    }
}

impl Consumer {
    pub(super) fn open_lane(&mut self, now: Now, topic: usize, queue: Queue) {
        self.id_count += 1;
        let id = LaneId(self.id_count);
        let mut lane = Lane {
            source: self.source(queue.clone()),
            topic,
            window: Window::new(self.config.orderly),
            reader: Reader::new(Step::Resume, 0),
            commits: Commits::new(now.monotonic),
            lock: (self.config.orderly && self.config.sharing == Sharing::Clustering).then(Lock::default),
            leaving: None,
            is_listed: false,
        };
        if let Some(offset) = self.config.resume.remove(&lane.source.shown) {
            lane.go_to(Position::Offset(offset));
        } else if self.config.sharing == Sharing::Broadcasting {
            // A queue that turns up later may already hold messages that were sent after the start.
            let is_late = self.config.start == Position::Last && self.topics[topic].is_late(&queue);
            lane.go_to(if is_late { Position::Time(self.started_ms) } else { self.config.start });
        }
        self.lanes.insert(id, lane);
        self.lane_ids.insert(queue, id);
        self.drive(now, id);
    }

    /// Drops what a lane holds, and reads on from `position` or else from the group's offset.
    pub(super) fn restart_lane(&mut self, id: LaneId, position: Option<Position>) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        lane.reader.request.map(|request| self.endpoint.cancel(request));
        lane.reader = Reader::new(Step::Resume, lane.reader.epoch + 1);
        lane.window.clear();
        position.into_iter().for_each(|position| lane.go_to(position));
    }

    /// Stops reading, and gives the queue up once its messages are back or `patience` has run out.
    pub(super) fn leave_lane(&mut self, now: Now, id: LaneId, patience: Duration) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let deadline = match lane.leaving {
            None => now.monotonic + patience,
            Some(Leaving::Draining(deadline)) => deadline.min(now.monotonic + patience),
            Some(_) => return,
        };
        lane.leaving = Some(Leaving::Draining(deadline));
        if patience != Duration::MAX {
            self.timers.insert(deadline, Timer::Lane(id));
        }
        self.drive(now, id);
    }

    /// Does whatever a lane's state now calls for.
    pub(super) fn drive(&mut self, now: Now, id: LaneId) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        if let Some(Leaving::Draining(deadline)) = lane.leaving
            && (lane.window.is_idle() || deadline <= now.monotonic)
        {
            lane.leaving = Some(Leaving::Committing);
            lane.commits.is_wanted |= self.config.auto_commit;
            if let (Some(closing), expired @ Err(_)) = (&mut self.closing, lane.check_lock(now.monotonic)) {
                closing.result = expired;
            }
        }
        if !lane.is_listed && lane.leaving.is_none() && lane.window.has_ready() {
            lane.is_listed = true;
            self.ready.push_back(id);
        }
        self.keep_lock(now, id);
        self.read(now, id);
        self.send_commit(now, id);

        let lane = &self.lanes[&id];
        if lane.leaving == Some(Leaving::Committing) && lane.commits.is_idle() {
            // With a message still out, the lock is left to expire rather than let the next member start on it.
            if lane.lock.is_some() && lane.window.is_idle() {
                self.unlock(now, id);
            } else {
                self.remove_lane(now, id);
            }
        }
    }

    pub(super) fn remove_lane(&mut self, now: Now, id: LaneId) {
        let Some(lane) = self.lanes.remove(&id) else { return };
        self.lane_ids.remove(&lane.source.on_wire);
        self.ready.retain(|&listed| listed != id);
        lane.reader.request.map(|request| self.endpoint.cancel(request));
        for &waiter in &lane.commits.waiters {
            self.count_commit(waiter, Ok(()));
        }
        let is_taken_away = self.config.sharing == Sharing::Clustering && !self.config.auto_commit;
        if self.config.sharing == Sharing::Broadcasting {
            self.config.resume.extend(lane.position().map(|offset| (lane.source.shown.clone(), offset)));
        } else if is_taken_away || self.closing.is_some() {
            let queue = lane.source.shown.clone();
            self.events.extend(lane.has_uncommitted().then_some(Event::LeftUncommitted { queue }));
        } else {
            // The application has let the queue go itself, or leaves its commits to the consumer.
            self.uncommitted.forget(&lane.source.on_wire);
        }
        if self.closing.is_some() {
            self.parted.push(lane.status());
        } else if self.topics[lane.topic].share.iter().any(|share| share.contains(&lane.source.on_wire)) {
            self.open_lane(now, lane.topic, lane.source.on_wire.clone());
        }
    }

    pub(super) fn source(&self, queue: Queue) -> Arc<Source> {
        Arc::new(Source {
            shown: self.shown(&queue),
            namespace: self.config.client.namespace.as_str().into(),
            is_retry: queue.topic.strip_prefix(name::RETRY_PREFIX) == Some(&self.group),
            max_body_bytes: self.config.max_body_bytes,
            on_wire: queue,
        })
    }

    /// A queue as the application names it.
    pub(super) fn shown(&self, queue: &Queue) -> Queue {
        Queue { topic: name::without_namespace(&self.config.client.namespace, &queue.topic).into(), ..queue.clone() }
    }

    /// A queue as brokers name it.
    pub(super) fn on_wire(&self, queue: &Queue) -> Queue {
        Queue { topic: name::with_namespace(&self.config.client.namespace, &queue.topic).into(), ..queue.clone() }
    }
}
