//! Work that must not be done under the engine's mutex.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use bytes::Bytes;
use smallvec::SmallVec;

use super::signal::Notification;

/// Collects work while the mutex is held. The same thread does it as soon as it has released the mutex.
///
/// Most inputs wake one task at most, so each list but `jobs` holds its first item without allocating.
#[derive(Default)]
pub(crate) struct Deferred {
    jobs: Vec<Box<dyn FnOnce()>>,
    wakers: SmallVec<[Waker; 1]>,
    notifications: SmallVec<[Notification; 1]>,
    bodies: SmallVec<[Bytes; 1]>,
}

impl Deferred {
    /// Runs `job` before any task is woken. Hooks and log lines go here, since a log subscriber is user code too.
    pub(crate) fn call(&mut self, job: impl FnOnce() + 'static) {
        self.jobs.push(Box::new(job));
    }

    /// Wakes the task that left `waker`, if one did.
    pub(crate) fn wake(&mut self, waker: Option<Waker>) {
        let Some(waker) = waker else { return };
        // A task that pipelines its sends gets many results in a row, and one wake-up serves them all.
        if !self.wakers.last().is_some_and(|last| last.will_wake(&waker)) {
            self.wakers.push(waker);
        }
    }

    /// Drops `body`. Freeing a large one is a system call, and a user's type may own its memory.
    pub(crate) fn drop_body(&mut self, body: Bytes) {
        self.bodies.push(body);
    }

    pub(super) fn notify(&mut self, notification: Notification) {
        self.notifications.push(notification);
    }

    pub(super) fn run(mut self) {
        for job in self.jobs {
            // A log subscriber may panic when it cannot write. The tasks must be woken all the same.
            drop(catch_unwind(AssertUnwindSafe(job)));
        }
        self.wakers.drain(..).for_each(Waker::wake);
        self.notifications.iter().for_each(Notification::send);
    }
}
