//! Ordered sends go one at a time for each key or queue.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};

/// Which send `S` has the turn for each key `K`. The others wait among the pending sends.
#[derive(Debug)]
pub(super) struct Turns<K, S> {
    holders: BTreeMap<K, S>,
    /// Sends that were passed the turn. They start once the result of the one before has been reported.
    next: VecDeque<S>,
}

impl<K: Ord + Clone, S: Copy + Eq> Turns<K, S> {
    /// Gives `send` the turn, unless another has it. Then it returns the key to wait for.
    pub(super) fn take(&mut self, key: K, send: S) -> Result<(), K> {
        match self.holders.entry(key) {
            Entry::Occupied(holder) => Err(holder.key().clone()),
            Entry::Vacant(free) => {
                free.insert(send);
                Ok(())
            }
        }
    }

    /// Passes the turn to a send that was waiting for it.
    pub(super) fn pass(&mut self, key: K, next: S) {
        self.holders.insert(key, next);
        self.next.push_back(next);
    }

    /// Frees the turn, if `send` has it.
    pub(super) fn release(&mut self, key: K, send: S) {
        if let Entry::Occupied(holder) = self.holders.entry(key)
            && *holder.get() == send
        {
            holder.remove();
        }
    }

    pub(super) fn poll_next(&mut self) -> Option<S> {
        self.next.pop_front()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }
}

impl<K, S> Default for Turns<K, S> {
    fn default() -> Self {
        Self { holders: BTreeMap::new(), next: VecDeque::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_send_that_has_the_turn_can_free_it() {
        let mut turns = Turns::default();
        assert_eq!([turns.take("a", 1), turns.take("b", 2), turns.take("a", 3)], [Ok(()), Ok(()), Err("a")]);
        turns.release("a", 3);
        assert_eq!(turns.take("a", 4), Err("a"));
        turns.pass("a", 4);
        assert_eq!([turns.poll_next(), turns.poll_next()], [Some(4), None]);
        turns.release("a", 4);
        turns.release("b", 2);
        assert!(turns.is_empty());
    }
}
