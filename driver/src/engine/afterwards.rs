//! Work that waits until the engine's mutex is free.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use bytes::Bytes;

#[derive(Default)]
pub(crate) struct Afterwards {
    /// Most inputs wake one task at most, and that should take no allocation.
    last_waker: Option<Waker>,
    earlier_wakers: Vec<Waker>,
    jobs: Vec<Box<dyn FnOnce()>>,
    last_body: Option<Bytes>,
    earlier_bodies: Vec<Bytes>,
}

impl Afterwards {
    pub(crate) fn wake(&mut self, waker: Waker) {
        if !self.last_waker.as_ref().is_some_and(|last| last.will_wake(&waker)) {
            self.earlier_wakers.extend(self.last_waker.replace(waker));
        }
    }

    /// Runs `job` on this thread, before any task is woken. Logging goes here: a subscriber is user code.
    pub(crate) fn call(&mut self, job: impl FnOnce() + 'static) {
        self.jobs.push(Box::new(job));
    }

    /// Drops `body` later. Freeing a large one is a system call, and its owner may be a type of the user's.
    pub(crate) fn discard(&mut self, body: Bytes) {
        self.earlier_bodies.extend(self.last_body.replace(body));
    }

    pub(super) fn run(self) {
        for job in self.jobs {
            // A subscriber may panic when it cannot write. The tasks must be woken all the same.
            drop(catch_unwind(AssertUnwindSafe(job)));
        }
        self.earlier_wakers.into_iter().chain(self.last_waker).for_each(Waker::wake);
    }
}

impl Extend<Waker> for Afterwards {
    fn extend<I: IntoIterator<Item = Waker>>(&mut self, wakers: I) {
        wakers.into_iter().for_each(|waker| self.wake(waker));
    }
}
