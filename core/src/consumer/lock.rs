//! The broker's lock on a queue, which keeps two orderly members from reading it at once.

use alloc::vec;
use core::time::Duration;

use super::call::{Answer, Purpose, Server};
use super::lane::{Lane, LaneId, Leaving};
use super::{Consumer, ConsumerError, Event, FAILURE_PAUSE, Timer};
use crate::remoting::Request;
use crate::wire::commands::{LockRequest, LockResponse};
use crate::wire::{RequestCode, json};
use crate::{Instant, Now};

const RENEW_AFTER: Duration = Duration::from_secs(20);
/// Half of the time for which a broker keeps a lock.
const TRUST_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Lock {
    held_until: Option<Instant>,
    was_ever_held: bool,
    ask_at: Instant,
    is_asking: bool,
}

impl Lock {
    pub(super) fn is_held(&self, now: Instant) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }

    /// A lock that was never granted has not expired: nothing was read under it.
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.was_ever_held && !self.is_held(now)
    }
}

impl Consumer {
    /// Takes or renews a lane's lock when that is due, and starts the lane over when the lock has run out.
    pub(super) fn keep_lock(&mut self, now: Now, id: LaneId) {
        let Some(Lane { lock: Some(lock), leaving, .. }) = self.lanes.get_mut(&id) else { return };
        let has_expired = lock.held_until.take_if(|until| *until <= now.monotonic).is_some();
        let is_needed =
            leaving.is_none() || (matches!(leaving, Some(Leaving::Draining(_))) && lock.held_until.is_some());
        if is_needed && !lock.is_asking && lock.ask_at <= now.monotonic {
            lock.is_asking = true;
            self.ask_lock(now, id, RequestCode::LOCK_BATCH_MQ, Purpose::Lock { lane: id, asked_at: now.monotonic });
        }
        if has_expired {
            self.lose_lock(id);
        }
    }

    pub(super) fn handle_lock(&mut self, now: Now, id: LaneId, asked_at: Instant, answer: &Answer) {
        let Some(Lane { lock: Some(lock), source, reader, .. }) = self.lanes.get_mut(&id) else { return };
        let granted = answer.read(format_args!("lock {}", source.shown), &[], |frame| {
            Ok(json::from_slice::<LockResponse>(&frame.body)?.queues.contains(&source.on_wire))
        });
        let was_stalled = core::mem::replace(&mut reader.is_stalled, granted != Ok(true));
        lock.is_asking = false;
        lock.ask_at = if granted == Ok(true) { asked_at + RENEW_AFTER } else { now.monotonic + FAILURE_PAUSE };
        self.timers.insert(lock.ask_at, Timer::Lane(id));
        match granted {
            Ok(true) => {
                lock.was_ever_held = true;
                // Another member may have read on in a gap, so a lock that ran out is not simply extended.
                if lock.held_until.replace(asked_at + TRUST_FOR).is_some_and(|until| until <= now.monotonic) {
                    self.lose_lock(id);
                }
            }
            Ok(false) => {
                if lock.held_until.take().is_some() {
                    self.lose_lock(id);
                }
            }
            Err(error) => self.report_failure(error, was_stalled),
        }
        self.drive(now, id);
    }

    /// The lane lasts until the answer, because a broker may run a later request for the lock before this one.
    pub(super) fn unlock(&mut self, now: Now, id: LaneId) {
        if let Some(Lane { lock: Some(Lock { is_asking: false, .. }), leaving, .. }) = self.lanes.get_mut(&id) {
            *leaving = Some(Leaving::Unlocking);
            self.ask_lock(now, id, RequestCode::UNLOCK_BATCH_MQ, Purpose::Unlock(id));
        }
    }

    /// Drops what was read under the lock, because another member may have read on since.
    fn lose_lock(&mut self, id: LaneId) {
        let lane = &self.lanes[&id];
        let error = ConsumerError::LockExpired(lane.source.shown.clone());
        self.uncommitted.note(lane, error.clone());
        self.events.push_back(Event::Problem(error));
        self.restart_lane(id, None);
    }

    fn ask_lock(&mut self, now: Now, id: LaneId, code: RequestCode, purpose: Purpose) {
        let queues = vec![self.lanes[&id].source.on_wire.clone()];
        let body = LockRequest { client_id: self.client_id.clone(), group: self.group.clone(), queues };
        let request = Request::new(code, &()).with_body(json::to_vec(&body));
        self.ask_about(now, id, Server::Master, request, Duration::ZERO, purpose);
    }
}
