//! The timer task. It sleeps until the machine's next deadline.
//!
//! It also spawns the tasks that connect. A handle cannot, since it may be used on a thread outside the runtime.

use std::future::{pending, poll_fn};
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_lite::future::{or, yield_now};
use ogive_core::{ConnectionId, Instant, Machine};

use super::{Deferred, Hosted, StopOnDrop, establish};
use crate::Runtime;

/// What the machine wants of the timer task.
#[derive(Default)]
pub(super) struct Control {
    /// When the task wakes up. This is only ever moved earlier: nearly every request is answered before its deadline,
    /// and one needless wake-up costs less than resetting the timer after each answer.
    deadline: Option<Instant>,
    /// The connections to open, with their addresses.
    connects: Vec<(ConnectionId, Arc<str>)>,
    pub(super) waker: Option<Waker>,
}

impl Control {
    pub(super) fn request_connect(&mut self, connection: ConnectionId, address: Arc<str>, deferred: &mut Deferred) {
        self.connects.push((connection, address));
        deferred.wake(self.waker.take());
    }

    /// Makes sure that the task wakes up no later than `deadline`.
    pub(super) fn wake_by(&mut self, deadline: Option<Instant>, deferred: &mut Deferred) {
        let Some(deadline) = deadline else { return };
        if self.deadline.is_none_or(|current| deadline < current) {
            self.deadline = Some(deadline);
            deferred.wake(self.waker.take());
        }
    }
}

/// Without this task no deadline would be kept, so the engine stops if the runtime drops it.
pub(super) async fn run<R: Runtime, H: Hosted>(stop: StopOnDrop<H>) {
    let engine = &stop.0;
    loop {
        let (deadline, connects) = match &mut *engine.lock() {
            inner if inner.stopped => return,
            inner => (inner.timer.deadline, mem::take(&mut inner.timer.connects)),
        };
        for (connection, address) in connects {
            engine.spawn::<R>(establish::run_outgoing::<R, H>(engine.clone(), connection, address));
        }
        let control_changed = poll_fn(|context| {
            let inner = &mut *engine.lock();
            if inner.stopped || inner.timer.deadline != deadline || !inner.timer.connects.is_empty() {
                return Poll::Ready(());
            }
            super::register(&mut inner.timer.waker, context);
            Poll::Pending
        });
        let timeout = async {
            let Some(deadline) = deadline else { return pending().await };
            match deadline.duration_since(engine.instant()) {
                // tokio would round even this up to its next millisecond.
                Duration::ZERO => yield_now().await,
                left => R::sleep(left).await,
            }
            engine.update_inner(|inner, now, _| {
                inner.timer.deadline = None;
                if !inner.stopped {
                    inner.hosted.machine().handle_timeout(now);
                }
            });
        };
        or(timeout, control_changed).await;
    }
}
