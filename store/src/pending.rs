//! Entries that wait in memory for a checkpoint.

use std::mem;
use std::sync::Arc;

/// [`Pending::snapshot`] copies fewer items than this, and shares more.
const MIN_SHARED: usize = 1024;

/// Queue or index entries that are only in memory so far. A checkpoint writes the frozen ones on another thread,
/// without a copy, while reads still see them and new ones arrive.
#[derive(Clone, Debug)]
pub(crate) struct Pending<T> {
    frozen: Option<Arc<Vec<T>>>,
    /// Those that snapshots may share, which come between the frozen and the fresh.
    shared: Vec<Arc<Vec<T>>>,
    shared_count: usize,
    fresh: Vec<T>,
}

impl<T: Clone> Pending<T> {
    pub(crate) fn len(&self) -> usize {
        self.frozen().len() + self.shared_count + self.fresh.len()
    }

    pub(crate) fn has_frozen(&self) -> bool {
        self.frozen.is_some()
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.frozen().iter().chain(self.shared.iter().flat_map(|items| items.iter())).chain(&self.fresh)
    }

    pub(crate) fn push(&mut self, item: T) {
        self.fresh.push(item);
    }

    /// Drops the newest items while they are `unwanted`, and counts them. They must not be frozen or in a snapshot.
    pub(crate) fn roll_back(&mut self, mut unwanted: impl FnMut(&T) -> bool) -> usize {
        std::iter::from_fn(|| self.fresh.pop_if(|item| unwanted(item))).count()
    }

    /// The items as they are now, for another thread to search. It takes little time however many they are.
    pub(crate) fn snapshot(&mut self) -> Self {
        if self.fresh.len() >= MIN_SHARED {
            self.shared_count += self.fresh.len();
            self.shared.push(Arc::new(mem::take(&mut self.fresh)));
        }
        self.clone()
    }

    /// Freezes everything, with whatever a failed checkpoint left frozen.
    pub(crate) fn freeze(&mut self) -> Option<Arc<Vec<T>>> {
        if !self.shared.is_empty() {
            let mut all = Vec::with_capacity(mem::take(&mut self.shared_count) + self.fresh.len());
            self.shared.drain(..).for_each(|items| all.extend_from_slice(&items));
            all.append(&mut self.fresh);
            self.fresh = all;
        }
        match &mut self.frozen {
            Some(frozen) => Arc::make_mut(frozen).append(&mut self.fresh),
            None if self.fresh.is_empty() => {}
            None => self.frozen = Some(Arc::new(mem::take(&mut self.fresh))),
        }
        self.frozen.clone()
    }

    /// Drops the frozen items, which are now on disk, and counts them.
    pub(crate) fn mark_written(&mut self) -> usize {
        self.frozen.take().map_or(0, |frozen| frozen.len())
    }

    fn frozen(&self) -> &[T] {
        self.frozen.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self { frozen: None, shared: Vec::new(), shared_count: 0, fresh: Vec::new() }
    }
}
