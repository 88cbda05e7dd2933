//! The role, and the work that waits for the slaves. Without a controller everything counts as confirmed.

use alloc::vec::Vec;
use core::mem;

use super::{Awaiting, Log, StoreResult};
use crate::broker::common::RoleState;
use crate::storage::{Error, ErrorKind, Reply};

impl<T> Log<T> {
    /// Takes a new role. What waits to be confirmed under the old one fails.
    pub(crate) fn set_role(&mut self, role: RoleState) {
        self.role = role;
        self.fail_unconfirmed();
    }

    /// Notes that any broker that can be elected has the log up to `offset`.
    pub(crate) fn confirm(&mut self, offset: u64) {
        self.queues.confirm(offset);
        while self.awaiting_slaves.front().is_some_and(|&(position, _)| position <= offset)
            && let Some((_, awaiting)) = self.awaiting_slaves.pop_front()
        {
            self.end(awaiting, Ok(()));
        }
    }

    /// Fails the work that the slaves have yet to confirm.
    pub(crate) fn fail_unconfirmed(&mut self) {
        let mut failed: Vec<_> = mem::take(&mut self.awaiting_slaves).into_iter().map(|(_, it)| it).collect();
        for list in self.awaiting_sync.values_mut() {
            failed.extend(list.extract_if(.., |awaiting| awaiting.needs_confirmation));
        }
        for awaiting in failed {
            self.end(awaiting, Err(unconfirmed()));
        }
    }

    /// Goes on with work that is as safe on this broker as it needs to be.
    pub(super) fn await_slaves(&mut self, awaiting: Awaiting<T>) {
        let position = match &awaiting.reply {
            Reply::Appended(appended) => appended.log_end(),
            _ => self.queues.log_end(),
        };
        if awaiting.needs_confirmation && !self.is_writable() {
            self.end(awaiting, Err(unconfirmed()));
        } else if awaiting.needs_confirmation && position > self.queues.confirm_offset() {
            self.awaiting_slaves.push_back((position, awaiting));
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

fn unconfirmed() -> Error {
    Error::new(ErrorKind::Uncertain, RoleState::LOST)
}
