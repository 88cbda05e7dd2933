//! The role, and the work that waits for the slaves. Without a controller everything counts as confirmed.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Awaiting, Log, Origin, StoreResult};
use crate::Instant;
use crate::broker::common::RoleState;
use crate::broker::config::BrokerConfig;
use crate::storage::{Error, ErrorKind, Reply};

pub(super) struct AwaitingSlaves<T> {
    /// The broker's own work waits as long as it takes, since trying again would only add to the log.
    scheduled: VecDeque<Unconfirmed<T>>,
    of_clients: VecDeque<Unconfirmed<T>>,
    /// How long a client's work waits, counted from [`last_write`](Self::last_write).
    pub(super) timeout: Duration,
    pub(super) last_write: Instant,
}

struct Unconfirmed<T> {
    /// The confirm offset that it waits for.
    position: u64,
    deadline: Instant,
    work: Awaiting<T>,
}

impl<T> AwaitingSlaves<T> {
    pub(super) fn new(config: &BrokerConfig) -> Self {
        let timeout = config.replication.slave_timeout;
        Self { scheduled: VecDeque::new(), of_clients: VecDeque::new(), timeout, last_write: Instant::START }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.of_clients.front().map(|first| first.deadline)
    }

    fn push(&mut self, position: u64, work: Awaiting<T>) {
        let is_scheduled = matches!(work.load, Some((Origin::Schedule, _)));
        let queue = if is_scheduled { &mut self.scheduled } else { &mut self.of_clients };
        queue.push_back(Unconfirmed { position, deadline: self.last_write + self.timeout, work });
    }

    /// The earliest work that waits for no more than `offset`.
    fn pop_reached(&mut self, offset: u64) -> Option<Awaiting<T>> {
        let position = |queue: &VecDeque<Unconfirmed<T>>| queue.front().map_or(u64::MAX, |first| first.position);
        let queue = [&mut self.scheduled, &mut self.of_clients].into_iter().min_by_key(|queue| position(queue))?;
        if position(queue) <= offset { queue.pop_front().map(|first| first.work) } else { None }
    }

    fn pop_expired(&mut self, now: Instant) -> Option<Awaiting<T>> {
        self.next_deadline().filter(|&deadline| deadline <= now)?;
        self.of_clients.pop_front().map(|first| first.work)
    }
}

impl<T> Log<T> {
    /// Takes a new role. What waits to be confirmed under the old one fails.
    pub(crate) fn set_role(&mut self, role: RoleState) {
        self.role = role;
        self.fail_unconfirmed();
    }

    /// Notes that any broker that can be elected has the log up to `offset`.
    pub(crate) fn confirm(&mut self, offset: u64) {
        self.queues.confirm(offset);
        while let Some(awaiting) = self.awaiting_slaves.pop_reached(offset) {
            self.end(awaiting, Ok(()));
        }
    }

    pub(super) fn expire_unconfirmed(&mut self, now: Instant) {
        while let Some(awaiting) = self.awaiting_slaves.pop_expired(now) {
            self.end(awaiting, Err(Error::new(ErrorKind::Uncertain, RoleState::UNCONFIRMED)));
        }
    }

    /// Fails the work that the slaves have yet to confirm.
    pub(crate) fn fail_unconfirmed(&mut self) {
        let mut failed: Vec<_> = core::iter::from_fn(|| self.awaiting_slaves.pop_reached(u64::MAX)).collect();
        for list in self.awaiting_sync.values_mut() {
            failed.extend(list.extract_if(.., |awaiting| awaiting.needs_confirmation));
        }
        for awaiting in failed {
            self.end(awaiting, Err(role_lost()));
        }
    }

    /// Fails what waits in [`after_sync_and_confirmation`](Self::after_sync_and_confirmation), because a record that
    /// tells the slaves of a change was not written. A confirmation of the log would say nothing of that change.
    pub(crate) fn fail_unconfirmed_changes(&mut self, error: &Error) {
        let is_change = |awaiting: &mut Awaiting<T>| awaiting.needs_confirmation && awaiting.load.is_none();
        let failed: Vec<_> = self.awaiting_sync.values_mut().flat_map(|list| list.extract_if(.., is_change)).collect();
        for awaiting in failed {
            self.end(awaiting, Err(error.clone()));
        }
    }

    /// Goes on with work that is as safe on this broker as it needs to be.
    pub(super) fn await_slaves(&mut self, awaiting: Awaiting<T>) {
        let position = match &awaiting.reply {
            Reply::Appended(appended) => appended.log_end(),
            _ => self.queues.log_end(),
        };
        if awaiting.needs_confirmation && !self.is_writable() {
            self.end(awaiting, Err(role_lost()));
        } else if awaiting.needs_confirmation && position > self.queues.confirm_offset() {
            self.awaiting_slaves.push(position, awaiting);
        } else {
            self.end(awaiting, Ok(()));
        }
    }

    pub(super) fn end(&mut self, Awaiting { then, reply, load, .. }: Awaiting<T>, result: Result<(), Error>) {
        if let Some((origin, bytes)) = load {
            self.appends_mut(origin).remove(bytes);
        }
        self.finished.push_back((then, StoreResult::One(result.map(|()| reply))));
    }
}

fn role_lost() -> Error {
    Error::new(ErrorKind::Uncertain, RoleState::LOST)
}
