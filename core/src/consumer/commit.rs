//! Storing each queue's position on its broker.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::call::{Answer, Purpose, Server};
use super::lane::{Lane, LaneId, Leaving, Step};
use super::{CommitId, Consumer, ConsumerError, Event, Sharing};
use crate::remoting::Request;
use crate::wire::RequestCode;
use crate::wire::commands::CommitOffsetRequest;
use crate::{Instant, Now};

/// A broker loses its newest offsets in a crash, and never hears of those that went to its slave meanwhile.
const REPEAT_AFTER: Duration = Duration::from_secs(5);

/// A lane has one commit in flight at most, because a broker may run two in either order.
#[derive(Debug, Default)]
pub(super) struct Commits {
    /// What the broker is known to have.
    pub(super) stored: Option<u64>,
    /// From then on, even that offset is worth sending.
    repeat_at: Instant,
    pub(super) is_wanted: bool,
    /// The calls of `commit` that wait for the next one.
    pub(super) waiters: Vec<CommitId>,
    is_asking: bool,
    is_failing: bool,
}

impl Commits {
    pub(super) fn new(now: Instant) -> Self {
        Self { repeat_at: now + REPEAT_AFTER, ..Self::default() }
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_wanted && !self.is_asking
    }
}

impl Lane {
    /// Whether it has handed out a message that the stored offset does not cover.
    pub(super) fn has_uncommitted(&self) -> bool {
        self.window.handed_out_end > self.commits.stored.unwrap_or(0)
    }

    pub(super) fn check_lock(&self, now: Instant) -> Result<(), ConsumerError> {
        match &self.lock {
            Some(lock) if lock.has_expired(now) => Err(ConsumerError::LockExpired(self.source.shown.clone())),
            _ => Ok(()),
        }
    }

    /// Tells a lane that cannot store its position from one that has nothing to store.
    fn check_committable(&self, now: Instant) -> Result<(), ConsumerError> {
        self.check_lock(now)?;
        if matches!(self.reader.step, Step::Find(_)) {
            return Err(ConsumerError::PositionUnknown(self.source.shown.clone()));
        }
        Ok(())
    }
}

/// A call of `commit`.
#[derive(Debug)]
pub(super) struct Awaited {
    remaining: usize,
    result: Result<(), ConsumerError>,
}

impl Consumer {
    /// Stores the position of each queue on its broker. [`Event::Committed`] tells how that ended.
    ///
    /// It fails if any position cannot be stored, or if a lock was lost with messages that no commit had covered. The
    /// other queues are stored all the same. A broadcasting consumer has nothing to store.
    pub fn commit(&mut self, now: Now) -> CommitId {
        self.id_count += 1;
        let id = CommitId(self.id_count);
        let result = self.uncommitted.take(self.lanes.values());
        // The extra count ends a commit that has no queue to wait for.
        self.awaited.insert(id, Awaited { remaining: self.lanes.len() + 1, result });
        self.commit_all(now, Some(id));
        self.count_commit(id, if self.is_closed { Err(ConsumerError::Closed) } else { Ok(()) });
        self.advance(now);
        id
    }

    pub(super) fn commit_all(&mut self, now: Now, waiter: Option<CommitId>) {
        // A lane that is on its last commit must not be given a next one for ever.
        let takes_part = |lane: &&mut Lane| waiter.is_some() || lane.leaving != Some(Leaving::Committing);
        for lane in self.lanes.values_mut().filter(takes_part) {
            lane.commits.is_wanted = true;
            lane.commits.waiters.extend(waiter);
        }
        for id in self.lanes.keys().copied().collect::<Vec<_>>() {
            self.drive(now, id);
        }
    }

    pub(super) fn send_commit(&mut self, now: Now, id: LaneId) {
        let Some(lane) = self.lanes.get_mut(&id).filter(|lane| lane.commits.is_wanted) else { return };
        let may_read = lane.may_read(now.monotonic);
        let is_finding = matches!(lane.reader.step, Step::Find(_)) && !lane.reader.is_stalled && may_read;
        if lane.commits.is_asking || is_finding {
            return;
        }
        lane.commits.is_wanted = false;
        let waiters = mem::take(&mut lane.commits.waiters);
        let may_commit =
            self.config.sharing != Sharing::Broadcasting && may_read && lane.leaving != Some(Leaving::Unlocking);
        let is_due = |offset| lane.commits.stored != Some(offset) || lane.commits.repeat_at <= now.monotonic;
        let Some(offset) = lane.position().filter(|&offset| may_commit && is_due(offset)) else {
            let stores_offsets = self.config.sharing != Sharing::Broadcasting;
            let result = if stores_offsets { lane.check_committable(now.monotonic) } else { Ok(()) };
            return self.end_commit(id, &waiters, &result);
        };
        (lane.commits.is_asking, lane.commits.repeat_at) = (true, now.monotonic + REPEAT_AFTER);
        let queue = &lane.source.on_wire;
        let header = CommitOffsetRequest {
            group: &self.group,
            topic: &queue.topic,
            queue_id: queue.id,
            offset,
            broker_name: Some(&queue.broker),
        };
        let request = Request::new(RequestCode::UPDATE_CONSUMER_OFFSET, &header);
        self.ask_about(now, id, Server::ANY, request, Duration::ZERO, Purpose::Commit { lane: id, offset, waiters });
    }

    pub(super) fn handle_commit(&mut self, now: Now, id: LaneId, offset: u64, waiters: &[CommitId], answer: &Answer) {
        let Some(lane) = self.lanes.get_mut(&id) else { return };
        let result = answer.check(format_args!("commit the offset of {}", lane.source.shown));
        let was_failing = mem::replace(&mut lane.commits.is_failing, result.is_err());
        (lane.commits.is_asking, lane.commits.stored) = (false, result.is_ok().then_some(offset));
        if let Err(error) = &result {
            self.report_failure(error.clone(), was_failing);
        }
        self.end_commit(id, waiters, &result);
        self.drive(now, id);
    }

    /// Passes the result of a lane's commit to the calls of `commit` that wait for it, and to `close` if it is the last.
    fn end_commit(&mut self, id: LaneId, waiters: &[CommitId], result: &Result<(), ConsumerError>) {
        let lane = &self.lanes[&id];
        let is_last = lane.leaving == Some(Leaving::Committing) && !lane.commits.is_wanted;
        if let Some(closing) = self.closing.as_mut().filter(|_| is_last && result.is_err()) {
            closing.result = result.clone();
        }
        for &waiter in waiters {
            self.count_commit(waiter, result.clone());
        }
    }

    /// Counts one queue's part of a call of `commit`.
    pub(super) fn count_commit(&mut self, id: CommitId, result: Result<(), ConsumerError>) {
        let Some(mut awaited) = self.awaited.remove(&id) else { return };
        awaited = Awaited { remaining: awaited.remaining - 1, result: awaited.result.and(result) };
        if awaited.remaining == 0 {
            self.events.push_back(Event::Committed(id, awaited.result));
        } else {
            self.awaited.insert(id, awaited);
        }
    }
}
