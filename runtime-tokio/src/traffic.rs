//! Keeps a paused clock from jumping while bytes are on their way.
//!
//! When no task is ready, tokio moves a paused clock to the next timer, even if a socket has just become readable. The
//! next timer is often the timeout of the very request that is on its way. So while the clock is paused, the sockets
//! report their traffic here, and a task keeps the runtime from being idle until all that was written has been read.
//!
//! Only a single-threaded runtime can be paused, so the state is a thread-local.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use tokio::task::{spawn_blocking, yield_now};

use crate::clock::is_paused;

/// A peer on another thread or in another process reports no reads. It gets this much real time to answer.
const ANSWER_TIME: Duration = Duration::from_millis(200);

thread_local!(static TRAFFIC: RefCell<Traffic> = RefCell::default());

/// One direction of a connection: the port that writes, and the port that reads.
pub(crate) type Direction = (u16, u16);

#[derive(Default)]
struct Traffic {
    unread_bytes: BTreeMap<Direction, usize>,
    /// Whether there was a report since [`hold_clock`] last looked.
    has_changed: bool,
    is_holding: bool,
}

/// Even with a `count` of 0, this makes the runtime poll its sockets once before the clock can move.
pub(crate) fn wrote(direction: Direction, count: usize) {
    report(|unread| *unread.entry(direction).or_default() += count);
}

/// Reports a read by the socket that writes in the given direction.
pub(crate) fn read((from, to): Direction, count: usize) {
    report(|unread| _ = unread.entry((to, from)).and_modify(|bytes| *bytes = bytes.saturating_sub(count)));
}

/// Reports that a socket has closed, so that nothing more is expected of its connection.
pub(crate) fn closed((from, to): Direction) {
    report(|unread| unread.retain(|&direction, _| direction != (from, to) && direction != (to, from)));
}

/// Counts an attempt to connect as one unread byte, between ports that no connection has.
pub(crate) async fn connecting<T>(attempt: impl Future<Output = T>) -> T {
    wrote((0, 0), 1);
    let result = attempt.await;
    read((0, 0), 1);
    result
}

fn report(change: impl FnOnce(&mut BTreeMap<Direction, usize>)) {
    if !is_paused() {
        return;
    }
    let was_holding = TRAFFIC.with_borrow_mut(|traffic| {
        change(&mut traffic.unread_bytes);
        traffic.has_changed = true;
        mem::replace(&mut traffic.is_holding, true)
    });
    if !was_holding {
        tokio::spawn(hold_clock(ForgetTraffic));
    }
}

async fn hold_clock(_forget: ForgetTraffic) {
    let mut last_change = Instant::now();
    loop {
        // tokio polls its sockets before it resumes a task that has yielded, and does not move the clock for that.
        yield_now().await;
        let (has_changed, is_quiet) = TRAFFIC.with_borrow_mut(|traffic| {
            traffic.unread_bytes.retain(|_, unread| *unread > 0);
            (mem::take(&mut traffic.has_changed), traffic.unread_bytes.is_empty())
        });
        if has_changed {
            last_change = Instant::now();
        } else if is_quiet || last_change.elapsed() >= ANSWER_TIME {
            return;
        } else {
            // tokio does not move the clock while a blocking task runs, and serves its sockets meanwhile.
            drop(spawn_blocking(|| std::thread::sleep(Duration::from_millis(1))).await);
        }
    }
}

/// Resets the state when [`hold_clock`] ends, or is dropped with its runtime.
struct ForgetTraffic;

impl Drop for ForgetTraffic {
    fn drop(&mut self) {
        drop(TRAFFIC.try_with(RefCell::take));
    }
}
