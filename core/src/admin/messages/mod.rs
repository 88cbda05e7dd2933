//! Operations on stored messages.

mod by_id;
mod by_key;
mod dead_letters;
mod found;
mod index;
mod page;
mod query;
mod read;
mod reader;
mod span;

use alloc::string::String;
use alloc::vec::Vec;

pub use dead_letters::{DeadLetter, DeadLetterCounts, DeadLetterFilter};
pub use found::FoundMessage;
pub use page::Page;
pub use query::MessageQuery;

use super::Operation;
use super::operation::strip_topics;

impl Operation<Vec<FoundMessage>> {
    /// Finds the messages that have `key` among their keys, oldest first.
    ///
    /// It stops after the newest 900 or so, or 64 MiB of bodies, and then sets [`FoundMessage::search_is_incomplete`].
    /// [`read`](Operation::read) has no such limit, and takes a range of time.
    ///
    /// Damaged records are left out, and listed in [`FoundMessage::damaged_records`]. If no sound message is found
    /// beside them, the search fails.
    pub fn find_by_key(topic: &str, key: &str) -> Self {
        let topic = String::from(topic);
        let key = String::from(key);
        Self::new(move |namespace| {
            let found = read::find_by_key(namespace.add_to(&topic).into(), key);
            found.map(move |found| strip_topics(&namespace, found, |message| &mut message.queue))
        })
    }

    /// Finds a message by its offset id or, given its topic, by its unique key too. A send that was retried may have
    /// stored several copies.
    ///
    /// An offset id holds an address. It is asked only if the name server lists a broker there.
    pub fn find_by_id(id: &str, topic: Option<&str>) -> Self {
        let id = String::from(id);
        let topic = topic.map(String::from);
        Self::new(move |namespace| {
            let topic = topic.as_deref().map(|topic| namespace.add_to(topic));
            let found = by_id::find_by_id(&id, topic.as_deref());
            found.map(move |found| strip_topics(&namespace, found, |message| &mut message.queue))
        })
    }
}

impl Operation<Page<FoundMessage>> {
    /// Reads the messages that `query` picks, oldest first, up to where each queue ends now. It creates no group and
    /// moves no offset.
    pub fn read(mut query: MessageQuery) -> Self {
        Self::new(|namespace| {
            query.topic = namespace.add_to(&query.topic).into();
            read::read(query, namespace)
        })
    }
}
