//! A group's dead letters: listing them, giving them back to the group, and discarding them.

mod backlog;
mod copy;
mod filter;
mod letter;
mod list;
mod run;
mod selection;

use alloc::string::String;

use backlog::{Access, backlogs};
pub use filter::DeadLetterFilter;
pub use letter::DeadLetter;
use list::Listing;
use run::{Action, Run};
pub use selection::DeadLetterCounts;
use selection::Selection;

use super::Page;
use crate::admin::{Operation, Plan};

impl Operation<Page<DeadLetter>> {
    /// Lists those of a group's waiting dead letters that `filter` selects, broker by broker.
    pub fn list_dead_letters(group: &str, filter: DeadLetterFilter) -> Self {
        let group = String::from(group);
        Self::new(move |namespace| {
            let backlogs = Plan::checked(|| filter.check().map(|()| backlogs(&namespace.add_to(&group), Access::Read)));
            backlogs.then(|backlogs| Ok(Listing::new(backlogs, filter, namespace).next_page()))
        })
    }
}

/// Each page is one step of the work, and holds the counts after it.
impl Operation<Page<DeadLetterCounts>> {
    /// Gives the dead letters that `filter` selects back to their group alone: under their original topic, with their
    /// id, tag, keys and properties, and with no retries counted. They are no longer listed.
    ///
    /// Stopping between two pages repeats nothing. After a failure, the next run repeats at most 32 messages.
    pub fn redrive_dead_letters(group: &str, filter: DeadLetterFilter) -> Self {
        Self::run(Action::Redrive, group, filter)
    }

    /// Discards the dead letters that `filter` selects. They are no longer listed, but stay stored until retention
    /// removes them.
    pub fn purge_dead_letters(group: &str, filter: DeadLetterFilter) -> Self {
        Self::run(Action::Purge, group, filter)
    }

    /// Counts what a redrive or a purge with `filter` would select and pass over. It changes nothing.
    pub fn count_dead_letters(group: &str, filter: DeadLetterFilter) -> Self {
        Self::run(Action::Count, group, filter)
    }

    fn run(action: Action, group: &str, filter: DeadLetterFilter) -> Self {
        let group = String::from(group);
        let access = if action == Action::Count { Access::Read } else { Access::Change };
        Self::new(move |namespace| {
            let group = String::from(namespace.add_to(&group));
            Plan::checked(|| filter.check().map(|()| backlogs(&group, access))).then(move |backlogs| {
                Ok(Run::new(action, group, Selection::new(backlogs, filter, namespace)).next_page())
            })
        })
    }
}
