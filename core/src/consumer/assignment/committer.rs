//! When to store one queue's position on its broker.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use crate::Instant;
use crate::consumer::report::CommitId;

/// A broker loses its newest offsets in a crash, and never hears of those that went to its slave meanwhile.
const REPEAT_AFTER: Duration = Duration::from_secs(5);

/// Keeps one commit in flight at most, because a broker may run two in either order.
#[derive(Debug)]
pub(super) struct Committer {
    /// What the broker is known to have.
    stored: Option<u64>,
    /// From then on, an offset is sent even if it equals `stored`.
    repeat_at: Instant,
    /// What the application last committed, while a new master has yet to be told of it.
    for_new_master: Option<u64>,
    is_wanted: bool,
    /// The calls of `commit` that wait for the next commit.
    waiters: Vec<CommitId>,
    is_in_flight: bool,
    is_failing: bool,
}

impl Committer {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            stored: None,
            repeat_at: now + REPEAT_AFTER,
            for_new_master: None,
            is_wanted: false,
            waiters: Vec::new(),
            is_in_flight: false,
            is_failing: false,
        }
    }

    pub(super) fn stored(&self) -> Option<u64> {
        self.stored
    }

    pub(super) fn set_stored(&mut self, stored: Option<u64>) {
        self.stored = stored;
    }

    /// Asks for a commit as soon as none is in flight.
    pub(super) fn request(&mut self, waiter: Option<CommitId>) {
        self.is_wanted = true;
        self.waiters.extend(waiter);
    }

    /// A slave copies offsets only every few seconds, so a new master may have an older one. It is sent the position if
    /// `commits_itself`, and else only what the application has committed.
    pub(super) fn handle_new_master(&mut self, now: Instant, commits_itself: bool) {
        self.repeat_at = now;
        if commits_itself {
            self.request(None);
        } else {
            self.for_new_master = self.stored;
        }
    }

    /// The offset to send to a new master now. If there is one, [`handle_answer`](Self::handle_answer) must follow.
    pub(super) fn start_for_new_master(&mut self) -> Option<u64> {
        let offset = self.for_new_master.take().filter(|_| !self.is_in_flight)?;
        self.is_in_flight = true;
        Some(offset)
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_wanted && !self.is_in_flight
    }

    /// Takes the request for a commit, unless one is in flight. Returns who waits for it.
    pub(super) fn take_request(&mut self) -> Option<Vec<CommitId>> {
        if !self.is_wanted || self.is_in_flight {
            return None;
        }
        self.is_wanted = false;
        Some(mem::take(&mut self.waiters))
    }

    /// Returns whether `offset` is worth sending. If so, [`handle_answer`](Self::handle_answer) must follow.
    pub(super) fn start(&mut self, now: Instant, offset: u64) -> bool {
        if self.stored == Some(offset) && now < self.repeat_at {
            return false;
        }
        self.is_in_flight = true;
        self.for_new_master = None;
        self.repeat_at = now + REPEAT_AFTER;
        true
    }

    /// Takes the offset that the broker stored, or `None` for a failure. Returns whether the commit before had failed.
    pub(super) fn handle_answer(&mut self, stored: Option<u64>) -> bool {
        self.is_in_flight = false;
        self.stored = stored;
        mem::replace(&mut self.is_failing, stored.is_none())
    }

    pub(super) fn waiters(&self) -> &[CommitId] {
        &self.waiters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Instant = Instant::START;

    #[test]
    fn a_second_commit_waits_for_the_answer_to_the_first() {
        let mut committer = Committer::new(NOW);
        assert!(committer.start(NOW, 1));
        committer.request(Some(CommitId(7)));
        assert_eq!(committer.take_request(), None);
        committer.handle_answer(Some(1));
        assert_eq!(committer.take_request(), Some([CommitId(7)].into()));
        assert!(committer.is_idle());
    }

    #[test]
    fn an_offset_that_stands_still_is_sent_again_only_after_a_while() {
        let mut committer = Committer::new(NOW);
        committer.set_stored(Some(1));
        assert!(!committer.start(NOW, 1));
        assert!(committer.start(NOW + REPEAT_AFTER, 1));
    }
}
