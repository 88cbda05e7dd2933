//! When the key-value store is saved, and which requests wait for that.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use crate::Instant;
use crate::remoting::Responder;

const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 10_000;

/// One save is under way at a time. The changes that come meanwhile share the next.
#[derive(Debug)]
pub(super) struct Saves {
    /// Whether the owner reports the end of each save.
    confirmed: bool,
    state: State,
    /// Whether the store has changes that no save has been given.
    unsaved: bool,
    /// The requests that wait for the next save.
    waiting: Vec<Responder>,
}

#[derive(Debug)]
enum State {
    Ready,
    Saving { waiting: Vec<Responder> },
    Failed { retry_at: Instant },
}

#[derive(Debug, thiserror::Error)]
#[error("{MAX_WAITING} changes to the name server's key-value store wait for its disk")]
pub(super) struct Busy;

impl Saves {
    pub(super) fn new(confirmed: bool) -> Self {
        Self { confirmed, state: State::Ready, unsaved: false, waiting: Vec::new() }
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.unsaved && matches!(self.state, State::Ready)
    }

    pub(super) fn check_room(&self) -> Result<(), Busy> {
        if self.waiting.len() < MAX_WAITING { Ok(()) } else { Err(Busy) }
    }

    /// Notes a change, and gives its request back if that is to be answered at once.
    pub(super) fn changed(&mut self, request: Responder) -> Option<Responder> {
        self.unsaved = true;
        if !self.confirmed {
            return Some(request);
        }
        self.waiting.push(request);
        None
    }

    /// Returns whether the store is to be saved now.
    pub(super) fn start(&mut self) -> bool {
        let is_due = matches!(self.state, State::Ready) && mem::take(&mut self.unsaved);
        if is_due && self.confirmed {
            self.state = State::Saving { waiting: mem::take(&mut self.waiting) };
        }
        is_due
    }

    /// Ends the save that is under way, and returns the requests that waited for it.
    pub(super) fn finish(&mut self, now: Instant, succeeded: bool) -> Vec<Responder> {
        let State::Saving { waiting } = &mut self.state else { return Vec::new() };
        let waiting = mem::take(waiting);
        self.state = if succeeded { State::Ready } else { State::Failed { retry_at: now + RETRY_DELAY } };
        self.unsaved |= !succeeded;
        waiting
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.next_retry().is_some_and(|retry_at| retry_at <= now) {
            self.state = State::Ready;
        }
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        match self.state {
            State::Failed { retry_at } => Some(retry_at),
            State::Ready | State::Saving { .. } => None,
        }
    }
}
