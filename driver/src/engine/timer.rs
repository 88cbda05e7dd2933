//! The engine's own task. It sleeps until the machine's next deadline, and spawns the tasks that dial, so that a handle
//! works from any thread, inside the runtime or not.

use std::future::{pending, poll_fn};
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_lite::future::or;
use ogive_core::{ConnectionId, Instant, Machine};

use super::{Afterwards, Hosted, StopOnDrop, establish};
use crate::Runtime;

#[derive(Default)]
pub(super) struct Orders {
    /// What the task sleeps until. It is never put off before it has passed: nearly every deadline is met,
    /// and one needless wake-up costs less than setting a timer for each request.
    alarm: Option<Instant>,
    dials: Vec<(ConnectionId, Arc<str>)>,
    pub(super) waker: Option<Waker>,
}

impl Orders {
    pub(super) fn dial(&mut self, connection: ConnectionId, address: Arc<str>, afterwards: &mut Afterwards) {
        self.dials.push((connection, address));
        afterwards.extend(self.waker.take());
    }

    pub(super) fn wake_by(&mut self, deadline: Option<Instant>, afterwards: &mut Afterwards) {
        if deadline.is_some_and(|deadline| self.alarm.is_none_or(|alarm| deadline < alarm)) {
            self.alarm = deadline;
            afterwards.extend(self.waker.take());
        }
    }
}

/// Without this task no deadline would be kept, so the engine stops if the runtime drops it.
pub(super) async fn run<R: Runtime, H: Hosted>(stop: StopOnDrop<H>) {
    let engine = &stop.0;
    loop {
        let (alarm, dials) = match &mut *engine.lock() {
            inner if inner.stopped => return,
            inner => (inner.timer.alarm, mem::take(&mut inner.timer.dials)),
        };
        for (connection, address) in dials {
            engine.spawn::<R>(establish::dial::<R, H>(engine.clone(), connection, address));
        }
        let new_orders = poll_fn(|context| {
            let inner = &mut *engine.lock();
            if inner.stopped || inner.timer.alarm != alarm || !inner.timer.dials.is_empty() {
                return Poll::Ready(());
            }
            inner.timer.waker = Some(context.waker().clone());
            Poll::Pending
        });
        let ring = async {
            let Some(alarm) = alarm else { return pending().await };
            R::sleep(alarm.duration_since(engine.instant())).await;
            engine.update_inner(|inner, now, _| {
                inner.timer.alarm = None;
                if !inner.stopped {
                    inner.hosted.machine().handle_timeout(now);
                }
            });
        };
        or(ring, new_orders).await;
    }
}
