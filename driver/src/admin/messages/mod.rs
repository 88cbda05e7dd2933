//! Operations on stored messages.

mod paged;

use ogive_core::admin::Operation;
pub use ogive_core::admin::{DeadLetter, DeadLetterCounts, DeadLetterFilter, FoundMessage, MessageQuery};
pub use paged::Paged;

use super::{Admin, AdminError};
use crate::Runtime;

impl<R: Runtime> Admin<R> {
    /// Finds the messages that have `key` among their keys, oldest first.
    ///
    /// It stops after the newest 900 or so, or 64 MiB of bodies, and then sets [`FoundMessage::search_is_incomplete`].
    /// [`read`](Self::read) has no such limit, and takes a range of time.
    pub async fn find_by_key(&self, topic: &str, key: &str) -> Result<Vec<FoundMessage>, AdminError> {
        self.run(Operation::find_by_key(topic, key)).await
    }

    /// Finds the copies of a message by its offset id or, given its topic, by its unique key too.
    pub async fn find_by_id(&self, id: &str, topic: Option<&str>) -> Result<Vec<FoundMessage>, AdminError> {
        self.run(Operation::find_by_id(id, topic)).await
    }

    /// Reads the messages that `query` picks, oldest first, up to where each queue ends when the reading starts. It
    /// creates no group and moves no offset.
    pub fn read(&self, query: MessageQuery) -> Paged<FoundMessage> {
        Paged::new(self, Operation::read(query))
    }

    /// Lists those of a group's waiting dead letters that `filter` selects, broker by broker.
    pub fn list_dead_letters(&self, group: &str, filter: DeadLetterFilter) -> Paged<DeadLetter> {
        Paged::new(self, Operation::list_dead_letters(group, filter))
    }

    /// Gives the dead letters that `filter` selects back to their group alone: under their original topic, with their
    /// id, tag, keys and properties, and with no retries counted. They are no longer listed.
    ///
    /// Each item holds the counts after one step, and [`finish`](Paged::finish) takes all steps. Stopping between two
    /// items repeats nothing. After a failure, the next run repeats at most 32 messages.
    pub fn redrive_dead_letters(&self, group: &str, filter: DeadLetterFilter) -> Paged<DeadLetterCounts> {
        Paged::new(self, Operation::redrive_dead_letters(group, filter))
    }

    /// Discards the dead letters that `filter` selects, in steps like those of a
    /// [redrive](Self::redrive_dead_letters). They are no longer listed, but stay stored until retention removes them.
    pub fn purge_dead_letters(&self, group: &str, filter: DeadLetterFilter) -> Paged<DeadLetterCounts> {
        Paged::new(self, Operation::purge_dead_letters(group, filter))
    }

    /// Counts what a redrive or a purge with `filter` would select and pass over. It changes nothing.
    pub fn count_dead_letters(&self, group: &str, filter: DeadLetterFilter) -> Paged<DeadLetterCounts> {
        Paged::new(self, Operation::count_dead_letters(group, filter))
    }
}
