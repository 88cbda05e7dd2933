//! The reads that may wait for the disk, and what a reader thread does with them.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard};

use ogive_core::storage::{Batch, Completion};

use super::Shared;
use crate::view::View;

/// A read that removals have spoiled this often runs under the store's lock, so that it does end.
const MAX_ATTEMPTS: usize = 3;

/// The reads that wait for a reader thread, oldest first. The broker limits their number.
#[derive(Debug, Default)]
pub(super) struct ReadQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    reads: VecDeque<Batch>,
    is_closed: bool,
}

impl ReadQueue {
    pub(super) fn push(&self, read: Batch) {
        self.state().reads.push_back(read);
        self.changed.notify_one();
    }

    pub(super) fn close(&self) {
        self.state().is_closed = true;
        self.changed.notify_all();
    }

    fn next(&self) -> Option<Batch> {
        let waited = self.changed.wait_while(self.state(), |state| state.reads.is_empty() && !state.is_closed);
        waited.expect("nothing panics under this lock").reads.pop_front()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }
}

/// Runs reads until `queue` is closed and empty.
pub(super) fn serve(shared: &Shared, queue: &ReadQueue) {
    while let Some(read) = queue.next() {
        run(shared, read);
    }
}

fn run(shared: &Shared, mut read: Batch) {
    let requests = Vec::from_iter(read.requests().cloned());
    for _ in 0..MAX_ATTEMPTS {
        let Some(mut view) = View::new(&shared.store) else { return };
        read.execute(&mut view);
        // A removal is reported under this lock too, so the broker hears of a valid read before the next removal.
        let mut owner = shared.owner();
        if view.is_valid() {
            return owner.complete(Completion::Read(read));
        }
        read.reset(read.id());
        requests.iter().for_each(|request| read.push(request.clone()));
    }
    if let Ok(Some(store)) = shared.store.lock().as_deref_mut() {
        let completion = store.run_read(read);
        shared.owner().complete(completion);
    }
}
