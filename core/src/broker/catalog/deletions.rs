//! Where the log ended when each topic was deleted.
//!
//! A delayed or half message waits in a system queue, which the deletion of its topic does not touch. When such a
//! message is next read, its place in the log tells whether it is older than a deletion, and so must be dropped.

use alloc::collections::BTreeMap;
use alloc::string::String;

use serde::{Deserialize, Serialize};

/// Beyond this many, the oldest deletion is forgotten.
const MAX_DELETIONS: usize = 30_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Deletions {
    log_ends: BTreeMap<String, u64>,
    /// How many deletions of each topic the store has in hand. Every record that can be read meanwhile is older.
    #[serde(skip)]
    running: BTreeMap<String, usize>,
}

impl Deletions {
    pub(super) fn is_empty(&self) -> bool {
        self.log_ends.is_empty()
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.log_ends == other.log_ends
    }

    /// Whether `topic` was deleted after the record at `log_offset` was stored.
    pub(super) fn is_after(&self, topic: &str, log_offset: u64) -> bool {
        self.running.contains_key(topic) || self.log_ends.get(topic).is_some_and(|&log_end| log_offset < log_end)
    }

    pub(super) fn begin(&mut self, topic: &str) {
        *self.running.entry(topic.into()).or_default() += 1;
    }

    /// Ends what [`begin`](Self::begin) began. `log` is the extent of the log just after the deletion, if any of its
    /// records may wait for the topic.
    pub(super) fn end(&mut self, topic: &str, log: Option<core::ops::Range<u64>>) {
        match self.running.get_mut(topic) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.running.remove(topic),
        }
        let Some(log) = log else { return };
        self.log_ends.retain(|_, log_end| *log_end > log.start);
        self.log_ends.insert(topic.into(), log.end);
        if self.log_ends.len() > MAX_DELETIONS {
            let oldest = self.log_ends.values().copied().min();
            self.log_ends.retain(|_, log_end| Some(*log_end) != oldest);
        }
    }

    /// After a repair has cut the log, new records get offsets that a deletion had covered. Returns whether any had.
    pub(super) fn clamp_to_end(&mut self, log_end: u64) -> bool {
        let ahead = self.log_ends.values_mut().filter(|end| **end > log_end);
        ahead.map(|end| *end = log_end).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_covers_everything_until_the_store_has_placed_it() {
        let mut deletions = Deletions::default();
        deletions.begin("a");
        deletions.begin("a");
        deletions.end("a", Some(0..100));
        assert!(deletions.is_after("a", 150) && !deletions.is_after("b", 0));
        deletions.end("a", Some(0..200));
        assert!(deletions.is_after("a", 199) && !deletions.is_after("a", 200));
    }

    #[test]
    fn a_deletion_follows_the_log_when_that_expires_or_is_cut() {
        let mut deletions = Deletions::default();
        deletions.end("a", Some(0..100));
        deletions.end("b", Some(100..300));
        assert!(deletions.clamp_to_end(250) && !deletions.clamp_to_end(250));
        assert_eq!(deletions.log_ends, [("b".into(), 250)].into());
    }
}
