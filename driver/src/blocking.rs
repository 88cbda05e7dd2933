//! Rare work that blocks, such as opening a store.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

/// Runs `work` on a thread of its own, which goes on if the future is dropped. A panic is passed on.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = async_channel::bounded(1);
    thread::spawn(move || drop(sender.try_send(catch_unwind(AssertUnwindSafe(work)))));
    result.recv().await.expect("the thread always sends a result").unwrap_or_else(|payload| resume_unwind(payload))
}
