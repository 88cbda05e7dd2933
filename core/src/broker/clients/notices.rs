//! When to tell a consumer group's members that one has joined or left.
//!
//! Each change is news to every member, so a thousand joins would make half a million notices. A group therefore gets
//! only so many a second, and the changes that come while it waits share one notice for each member. A small group
//! never waits.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::time::Duration;

use crate::Instant;

/// How long each notice counts against its group.
const TIME_PER_NOTICE: Duration = Duration::from_millis(1);
/// A group's next notices wait while those that it has had count for more than this.
const ALLOWANCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Notices {
    groups: BTreeMap<Arc<str>, Group>,
    due: BTreeSet<(Instant, Arc<str>)>,
}

#[derive(Default)]
struct Group {
    /// When the notices that it has had stop counting.
    counted_until: Instant,
    due: Option<Instant>,
}

impl Notices {
    /// Notes that the members of `group` must be told.
    pub(crate) fn request(&mut self, now: Instant, group: &str) {
        let name = Arc::<str>::from(group);
        let group = self.groups.entry(name.clone()).or_default();
        let wait = group.counted_until.duration_since(now).saturating_sub(ALLOWANCE);
        self.due.insert((*group.due.get_or_insert(now + wait), name));
    }

    /// A group whose members are to be told now. `member_count` gives their number.
    pub(crate) fn pop_due(&mut self, now: Instant, member_count: impl Fn(&str) -> usize) -> Option<Arc<str>> {
        self.next_deadline().filter(|&due| due <= now)?;
        let (_, name) = self.due.pop_first()?;
        let group = self.groups.get_mut(&name)?;
        let count = member_count(&name).try_into().unwrap_or(u32::MAX);
        *group = Group { counted_until: group.counted_until.max(now) + TIME_PER_NOTICE * count, due: None };
        Some(name)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.due.first().map(|&(due, _)| due)
    }

    /// Forgets a group that has no members left.
    pub(crate) fn forget(&mut self, group: &str) {
        if let Some((name, Group { due: Some(due), .. })) = self.groups.remove_entry(group) {
            self.due.remove(&(due, name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many notices go out at once when a group grows to `size` within one instant, and when the rest are due.
    fn grow_to(size: usize) -> (usize, Option<Instant>) {
        let mut notices = Notices::default();
        let mut sent = 0;
        for member_count in 1..=size {
            notices.request(Instant::START, "g");
            if notices.pop_due(Instant::START, |_| member_count).is_some() {
                sent += member_count;
            }
        }
        (sent, notices.next_deadline())
    }

    #[test]
    fn a_small_group_hears_of_each_change_at_once() {
        assert_eq!(grow_to(20), (210, None));
    }

    #[test]
    fn the_changes_of_a_large_group_are_merged() {
        assert_eq!(grow_to(2000), (253, Some(Instant::START + Duration::from_millis(3))));
    }
}
