//! How the result of an operation gets from a machine to the task that awaits it.
//!
//! Every operation of every handle takes the same three steps:
//!
//! 1. The handle [opens](Slots::open) a slot, starts the operation on the machine, and awaits a [`Completion`].
//! 2. When the machine reports the result, or the engine stops, the slot is [filled](Slots::fill).
//! 3. The `Completion` takes the result and frees the slot.
//!
//! A slot does the job of a oneshot channel. Slots are reused and share a mutex that their owner needs anyway, so a
//! send costs no allocation here.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use slab::Slab;

use super::Deferred;

/// A slot for the result of each operation that is under way.
pub(crate) struct Slots<T>(Slab<Slot<T>>);

/// Names one of the [`Slots`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SlotId(usize);

enum Slot<T> {
    Empty(Option<Waker>),
    Filled(T),
    /// The future was dropped. The slot stays reserved, or the result could reach the next operation to use it.
    Abandoned,
}

impl<T> Slots<T> {
    /// Reserves a slot. The caller must make one [`Completion`] for it, and fill it once.
    pub(crate) fn open(&mut self) -> SlotId {
        SlotId(self.0.insert(Slot::Empty(None)))
    }

    /// Stores an operation's result and wakes its task. Gives the result back if nobody awaits it any more.
    pub(crate) fn fill(&mut self, id: SlotId, result: T, deferred: &mut Deferred) -> Option<T> {
        let slot = &mut self.0[id.0];
        if let Slot::Empty(waker) = slot {
            deferred.wake(waker.take());
            *slot = Slot::Filled(result);
            None
        } else {
            self.0.remove(id.0);
            Some(result)
        }
    }

    fn poll(&mut self, id: SlotId, context: &Context<'_>) -> Poll<T> {
        if let Slot::Empty(waker) = &mut self.0[id.0] {
            super::register(waker, context);
            return Poll::Pending;
        }
        let Slot::Filled(result) = self.0.remove(id.0) else { unreachable!("an abandoned slot has no future") };
        Poll::Ready(result)
    }

    /// Returns the result if it has already come.
    fn abandon(&mut self, id: SlotId) -> Option<T> {
        let Slot::Filled(result) = mem::replace(&mut self.0[id.0], Slot::Abandoned) else { return None };
        self.0.remove(id.0);
        Some(result)
    }
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

/// A shared handle to [`Slots`] behind a mutex.
pub(crate) trait SlotOwner: Unpin {
    /// The result of an operation.
    type Output;

    /// Calls `access` under the mutex.
    fn with_slots<R>(&self, access: impl FnOnce(&mut Slots<Self::Output>) -> R) -> R;

    /// Receives, outside the mutex, a result whose future was dropped before it took it.
    fn discard(_result: Self::Output) {}
}

/// The result of one operation, as a future. Dropping it does not stop the operation.
pub(crate) struct Completion<O: SlotOwner> {
    owner: O,
    /// `None` once the result has been taken.
    slot: Option<SlotId>,
}

impl<O: SlotOwner> Completion<O> {
    pub(crate) fn new(owner: O, slot: SlotId) -> Self {
        Self { owner, slot: Some(slot) }
    }
}

impl<O: SlotOwner> Future for Completion<O> {
    type Output = O::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<O::Output> {
        let slot = self.slot.expect("a future is not polled after it has completed");
        let result = ready!(self.owner.with_slots(|slots| slots.poll(slot, context)));
        self.slot = None;
        Poll::Ready(result)
    }
}

impl<O: SlotOwner> Drop for Completion<O> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot
            && let Some(result) = self.owner.with_slots(|slots| slots.abandon(slot))
        {
            O::discard(result);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Wake;

    use futures_lite::future::block_on;

    use super::*;

    type Table = RefCell<Slots<&'static str>>;

    impl SlotOwner for &Table {
        type Output = &'static str;

        fn with_slots<R>(&self, access: impl FnOnce(&mut Slots<Self::Output>) -> R) -> R {
            access(&mut self.borrow_mut())
        }
    }

    #[derive(Default)]
    struct WakeCount(AtomicUsize);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn start(table: &Table) -> (SlotId, Completion<&Table>) {
        let slot = table.borrow_mut().open();
        (slot, Completion::new(table, slot))
    }

    fn fill(table: &Table, slot: SlotId, result: &'static str) -> Option<&'static str> {
        table.borrow_mut().fill(slot, result, &mut Deferred::default())
    }

    #[test]
    fn a_result_wakes_the_task_that_polled_last_and_only_after_the_mutex() {
        let table = Table::default();
        let (slot, mut completion) = start(&table);
        let tasks = [Arc::<WakeCount>::default(), Arc::default()];
        let wake_counts = || tasks.each_ref().map(|task| task.0.load(Relaxed));
        for task in &tasks {
            let waker = Waker::from(task.clone());
            assert!(Pin::new(&mut completion).poll(&mut Context::from_waker(&waker)).is_pending());
        }

        let mut deferred = Deferred::default();
        assert_eq!(table.borrow_mut().fill(slot, "result", &mut deferred), None);
        assert_eq!(wake_counts(), [0, 0]);
        deferred.run();
        assert_eq!(wake_counts(), [0, 1]);
        assert_eq!(block_on(completion), "result");
        assert!(table.borrow().0.is_empty());
    }

    #[test]
    fn the_result_of_a_dropped_future_never_reaches_a_later_operation() {
        let table = Table::default();
        let (abandoned, completion) = start(&table);
        drop(completion);
        let (slot, completion) = start(&table);

        assert_eq!(fill(&table, abandoned, "first"), Some("first"));
        assert_eq!(fill(&table, slot, "second"), None);
        assert_eq!(block_on(completion), "second");
        assert!(table.borrow().0.is_empty());
    }

    #[test]
    fn dropping_a_future_whose_result_has_come_frees_its_slot() {
        let table = Table::default();
        let (slot, completion) = start(&table);
        assert_eq!(fill(&table, slot, "unread"), None);
        drop(completion);
        assert!(table.borrow().0.is_empty());
    }
}
