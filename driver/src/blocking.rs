//! Rare work that blocks, such as opening a store.

use std::thread;

/// Runs `work` on a thread of its own, which goes on if the future is dropped.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = async_channel::bounded(1);
    thread::spawn(move || drop(sender.try_send(work())));
    result.recv().await.expect("the blocking work panicked")
}
