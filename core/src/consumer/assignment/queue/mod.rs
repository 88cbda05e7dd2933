//! One queue, from the moment that it is assigned to this consumer until it has been given up.

mod delivery;

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use super::committer::Committer;
use super::end_probe::EndProbe;
use super::lock::{Lock, LockAnswer};
use super::reader::{QueueInfo, Reader};
use super::results::Loss;
use super::shared::{Shared, Timer};
use super::window::Window;
use crate::consumer::config::{Position, Sharing};
use crate::consumer::context::Context;
use crate::consumer::message::AssignmentId;
use crate::consumer::report::{CommitId, ConsumerError, Event, QueueStatus, RevocationId};
use crate::consumer::request::{Answer, Purpose, ReaderId, Server};
use crate::consumer::topics::Subscribed;
use crate::remoting::Request;
use crate::wire::commands::{CommitOffsetRequest, HeldQueue, LockRequest, LockResponse};
use crate::wire::{RequestCode, json};
use crate::{Instant, Now};

#[derive(Debug)]
pub(super) struct Assignment {
    id: AssignmentId,
    info: QueueInfo,
    phase: Phase,
    window: Window,
    reader: Reader,
    end_probe: EndProbe,
    committer: Committer,
    /// Only an orderly member of a cluster has one.
    lock: Option<Lock>,
    /// Whether it is in the list of queues that have a message ready.
    is_listed: bool,
    is_paused: bool,
    /// Whether the application was last told that the queue is assigned.
    is_announced: bool,
    /// Until when the application may flush, unless it releases this revocation sooner.
    flush: Option<(RevocationId, Instant)>,
}

/// A queue that is given up goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Active,
    /// Waits for the messages that the application has, until this deadline.
    Draining(Instant),
    Committing,
    Unlocking,
}

impl Assignment {
    /// Starts to read at `position`, or else at the group's offset.
    pub(super) fn new(
        now: Instant,
        context: &mut Context,
        id: AssignmentId,
        info: QueueInfo,
        position: Option<Position>,
    ) -> Self {
        let config = &context.config;
        let mut assignment = Self {
            id,
            phase: Phase::Active,
            window: Window::new(config.orderly),
            reader: Reader::new(id, info.clone()),
            end_probe: EndProbe::default(),
            committer: Committer::new(now),
            lock: (config.orderly && config.sharing == Sharing::Clustering).then(Lock::default),
            is_listed: false,
            is_paused: false,
            is_announced: false,
            flush: None,
            info,
        };
        assignment.restart(context, position);
        assignment
    }

    pub(super) fn info(&self) -> &QueueInfo {
        &self.info
    }

    pub(super) fn window(&self) -> &Window {
        &self.window
    }

    pub(super) fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    /// Every message before this offset is finished. `None` until the reader has found its place.
    pub(super) fn position(&self) -> Option<u64> {
        self.reader.is_pulling().then(|| self.window.position())
    }

    /// Whether it has found its place, or has tried and failed.
    pub(super) fn has_started(&self) -> bool {
        self.reader.is_pulling() || self.reader.is_stalled() || self.lock.as_ref().is_some_and(Lock::is_stalled)
    }

    pub(super) fn status(&self) -> QueueStatus {
        QueueStatus {
            queue: self.info.source.shown.clone(),
            position: self.position(),
            committed: self.committer.stored(),
            end: self.reader.queue_end(),
            is_paused: self.is_paused,
        }
    }

    /// What an operator's tool is told about it.
    pub(super) fn describe(&self, now: Now) -> HeldQueue {
        let window = &self.window;
        HeldQueue {
            commit_offset: self.position().map_or(-1, u64::cast_signed),
            min_offset: window.position(),
            max_offset: window.next_offset.saturating_sub(1).max(window.position()),
            message_count: window.len(),
            size_mib: window.bytes() >> 20,
            locked: self.lock.as_ref().is_some_and(|lock| lock.is_held(now.monotonic)),
            dropped: !self.is_active(),
            last_consume_ms: now.unix_ms - now.monotonic.duration_since(window.last_handed_out_at).as_millis() as i64,
        }
    }

    /// Drops what is held, and reads on from `position` or else from the group's offset.
    pub(super) fn restart(&mut self, context: &mut Context, position: Option<Position>) {
        self.reader.restart(context, &mut self.window, position);
    }

    pub(super) fn set_filter(&mut self, context: &mut Context, topic: &Arc<Subscribed>) {
        self.info.topic = topic.clone();
        self.reader.set_filter(context, topic);
    }

    pub(super) fn handle_new_master(&mut self, now: Instant, context: &Context) {
        self.reader.handle_new_master();
        self.committer.handle_new_master(now, context.config.auto_commit);
        if let Some(lock) = &mut self.lock {
            lock.ask_again(now);
        }
    }

    /// Moves to the offset that an operator has chosen, and stores it.
    pub(super) fn reset(&mut self, context: &mut Context, to: u64) {
        self.committer.request(None);
        context.report(Event::OffsetMoved { queue: self.info.source.shown.clone(), from: self.window.next_offset, to });
        self.restart(context, Some(Position::Offset(to)));
    }

    pub(super) fn is_announced(&self) -> bool {
        self.is_announced
    }

    pub(super) fn announce_loss(&mut self, context: &mut Context) {
        if mem::take(&mut self.is_announced) {
            context.report(Event::Revoked(self.info.source.shown.clone()));
        }
    }

    pub(super) fn end_flush(&mut self, revocation: RevocationId) {
        self.flush.take_if(|(id, _)| *id == revocation);
    }

    /// Stops reading. It gives the queue up once the application has flushed, and its messages are settled or `timeout`
    /// has passed.
    pub(super) fn revoke(
        &mut self,
        now: Instant,
        context: &Context,
        shared: &mut Shared,
        revocation: RevocationId,
        timeout: Duration,
    ) {
        let config = &context.config;
        if shared.results.is_closing() {
            // The task that would release the queue may be the one that awaits the closing. So only messages count now.
            if let (Some((_, until)), Phase::Draining(deadline)) = (self.flush.take(), &mut self.phase) {
                *deadline = until.max(*deadline);
            }
        } else if config.await_release && self.is_active() && self.is_announced {
            self.flush = Some((revocation, now + config.drain_timeout));
            shared.timers.insert(now + config.drain_timeout, Timer::Advance(self.id));
            // Without a lock the next member starts at once, so it should not wait for this offset.
            if config.auto_commit {
                self.committer.request(None);
            }
        }
        let deadline = match self.phase {
            Phase::Active => now + timeout,
            Phase::Draining(deadline) => deadline.min(now + timeout),
            Phase::Committing | Phase::Unlocking => return,
        };
        self.phase = Phase::Draining(deadline);
        if timeout != Duration::MAX {
            shared.timers.insert(deadline, Timer::Advance(self.id));
        }
    }

    /// Sends the requests that its state calls for. Returns whether the queue has been given up.
    ///
    /// It must follow every other change. The bytes that may be held are divided among `queue_count` queues.
    pub(super) fn advance(
        &mut self,
        now: Instant,
        context: &mut Context,
        shared: &mut Shared,
        queue_count: usize,
    ) -> bool {
        if let Phase::Draining(deadline) = self.phase
            && self.flush.is_none_or(|(_, until)| until <= now)
            && (self.window.is_idle() || deadline <= now)
        {
            self.phase = Phase::Committing;
            if context.config.auto_commit {
                self.committer.request(None);
            }
            if let Err(expired) = self.check_lock(now) {
                shared.results.fail_close(expired);
            }
        }
        self.keep_lock(now, context, shared);
        if !self.is_announced && self.is_active() && self.may_read(now) {
            self.is_announced = true;
            context.report(Event::Assigned(self.info.source.shown.clone()));
        }
        // A seek is finished even in a queue that is being given up, so that its offset can be committed.
        if (self.is_active() || self.reader.is_seeking()) && self.may_read(now) {
            self.reader.read(now, context, &self.window, queue_count);
        }
        let is_full = self.is_active() && self.reader.is_held_back();
        self.end_probe.advance(now, context, shared, self.id, &self.info, is_full);
        self.send_commit(now, context, shared);

        if self.phase != Phase::Committing || !self.committer.is_idle() {
            return false;
        }
        // While the application has a message, the lock is left to expire, so that no other member starts on it.
        let Some(lock) = self.lock.as_ref().filter(|_| self.window.is_idle()) else { return true };
        // A broker may run two requests for one lock in either order, so each waits for the answer to the last.
        if !lock.is_in_flight() {
            self.phase = Phase::Unlocking;
            self.send_lock_request(context, RequestCode::UNLOCK_BATCH_MQ, Purpose::Unlock(self.id));
        }
        false
    }

    pub(super) fn handle_read(
        &mut self,
        now: Instant,
        context: &mut Context,
        shared: &mut Shared,
        reader: ReaderId,
        answer: &Answer,
    ) {
        let retry_at = self.reader.handle_answer(now, context, &mut self.window, &mut self.committer, reader, answer);
        if let Some(retry_at) = retry_at {
            shared.timers.insert(retry_at, Timer::Advance(self.id));
        }
    }

    pub(super) fn handle_queue_end(&mut self, answer: &Answer) {
        if let Some(end) = self.end_probe.handle_answer(answer) {
            self.reader.note_queue_end(end);
        }
    }

    /// Ends all that still waits for a queue that has been given up.
    pub(super) fn end_waits(&self, context: &mut Context, shared: &mut Shared) {
        self.reader.cancel(context);
        shared.results.count(context, self.committer.waiters(), &Ok(()));
    }
}

/// Committing.
impl Assignment {
    /// Asks for a commit, for a call of `commit` or else for the commit interval.
    pub(super) fn request_commit(&mut self, waiter: Option<CommitId>) {
        // Otherwise a short interval could keep a queue from ever being given up.
        if waiter.is_some() || self.phase != Phase::Committing {
            self.committer.request(waiter);
        }
    }

    pub(super) fn is_committing(&self) -> bool {
        !self.committer.is_idle()
    }

    pub(super) fn handle_commit(
        &mut self,
        context: &mut Context,
        shared: &mut Shared,
        offset: u64,
        waiters: &[CommitId],
        answer: &Answer,
    ) {
        let result = answer.check(format_args!("commit the offset of {}", self.info.source.shown));
        let was_failing = self.committer.handle_answer(result.is_ok().then_some(offset));
        if let Err(error) = &result {
            context.report_failure(error.clone(), was_failing);
        }
        self.end_commit(context, shared, waiters, result);
    }

    /// Whether it has handed out a message that the stored offset does not cover.
    pub(super) fn has_uncommitted(&self) -> bool {
        self.window.handed_out_end > self.committer.stored().unwrap_or(0)
    }

    fn send_commit(&mut self, now: Instant, context: &mut Context, shared: &mut Shared) {
        let awaits_seek = self.reader.is_seeking() && !self.reader.is_stalled() && self.may_read(now);
        if awaits_seek {
            return;
        }
        let may_commit = self.may_read(now) && self.phase != Phase::Unlocking;
        let Some(waiters) = self.committer.take_request() else {
            if may_commit && let Some(offset) = self.committer.start_for_new_master() {
                self.send_offset(context, offset, Vec::new());
            }
            return;
        };
        if context.config.sharing == Sharing::Broadcasting {
            return self.end_commit(context, shared, &waiters, Ok(()));
        }
        let Some(offset) = self.position().filter(|&offset| may_commit && self.committer.start(now, offset)) else {
            return self.end_commit(context, shared, &waiters, self.check_committable(now));
        };
        self.send_offset(context, offset, waiters);
    }

    fn send_offset(&self, context: &mut Context, offset: u64, waiters: Vec<CommitId>) {
        let queue = &self.info.source.on_wire;
        let header = CommitOffsetRequest {
            group: &context.group,
            topic: &queue.topic,
            queue_id: queue.id,
            offset,
            broker_name: Some(&queue.broker),
        };
        let request = Request::new(RequestCode::UPDATE_CONSUMER_OFFSET, &header);
        context.send(self.info.broker(Server::ANY), request, Purpose::Commit { assignment: self.id, offset, waiters });
    }

    /// Tells a queue that cannot store its position from one that has nothing to store.
    fn check_committable(&self, now: Instant) -> Result<(), ConsumerError> {
        self.check_lock(now)?;
        if self.reader.is_seeking() {
            return Err(ConsumerError::PositionUnknown(self.info.source.shown.clone()));
        }
        Ok(())
    }

    /// Passes the result to the calls of `commit` that wait for it, and to `close` if no other commit follows.
    fn end_commit(
        &self,
        context: &mut Context,
        shared: &mut Shared,
        waiters: &[CommitId],
        result: Result<(), ConsumerError>,
    ) {
        shared.results.count(context, waiters, &result);
        if let Err(error) = result
            && self.phase == Phase::Committing
            && self.committer.is_idle()
        {
            shared.results.fail_close(error);
        }
    }
}

/// Locking.
impl Assignment {
    pub(super) fn handle_lock(
        &mut self,
        now: Instant,
        context: &mut Context,
        shared: &mut Shared,
        asked_at: Instant,
        answer: &Answer,
    ) {
        let Some(lock) = &mut self.lock else { return };
        let source = &self.info.source;
        let is_granted = answer.read(format_args!("lock {}", source.shown), &[], |frame| {
            Ok(json::from_slice::<LockResponse>(&frame.body)?.queues.contains(&source.on_wire))
        });
        let answer = match is_granted {
            Ok(true) => LockAnswer::Granted,
            Ok(false) => LockAnswer::Denied,
            Err(error) => {
                context.report_failure(error, lock.is_stalled() || self.reader.is_stalled());
                LockAnswer::Failed
            }
        };
        let is_lost = lock.handle_answer(now, asked_at, answer);
        shared.timers.insert(lock.ask_at(), Timer::Advance(self.id));
        if is_lost {
            self.lose_lock(context, shared);
        }
    }

    fn may_read(&self, now: Instant) -> bool {
        self.lock.as_ref().is_none_or(|lock| lock.is_held(now))
    }

    fn check_lock(&self, now: Instant) -> Result<(), ConsumerError> {
        match &self.lock {
            Some(lock) if lock.has_expired(now) => Err(ConsumerError::LockExpired(self.info.source.shown.clone())),
            _ => Ok(()),
        }
    }

    /// Takes or renews the lock when that is due, and starts over when it has run out.
    fn keep_lock(&mut self, now: Instant, context: &mut Context, shared: &mut Shared) {
        let Some(lock) = &mut self.lock else { return };
        let has_expired = lock.take_expiry(now);
        let is_needed = match self.phase {
            Phase::Active => true,
            Phase::Draining(_) => lock.is_held(now),
            Phase::Committing | Phase::Unlocking => false,
        };
        if is_needed && lock.start_if_due(now) {
            let purpose = Purpose::Lock { assignment: self.id, asked_at: now };
            self.send_lock_request(context, RequestCode::LOCK_BATCH_MQ, purpose);
        }
        if has_expired {
            self.lose_lock(context, shared);
        }
    }

    /// Drops what was read under the lock, because another member may have read on since.
    fn lose_lock(&mut self, context: &mut Context, shared: &mut Shared) {
        let error = ConsumerError::LockExpired(self.info.source.shown.clone());
        if self.has_uncommitted() {
            let loss = Loss { end: self.window.handed_out_end, cause: error.clone() };
            shared.results.note_loss(self.info.source.on_wire.clone(), loss);
        }
        context.report(Event::Problem(error));
        self.announce_loss(context);
        self.restart(context, None);
    }

    fn send_lock_request(&self, context: &mut Context, code: RequestCode, purpose: Purpose) {
        let queues = vec![self.info.source.on_wire.clone()];
        let body = LockRequest { client_id: context.client_id.clone(), group: context.group.clone(), queues };
        let request = Request::new(code, &()).with_body(json::to_vec(&body));
        context.send(self.info.broker(Server::Master), request, purpose);
    }
}
