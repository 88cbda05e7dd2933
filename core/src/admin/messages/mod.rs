//! Operations on stored messages.

#[allow(dead_code, reason = "`lag` is about to count dead letters")]
mod dead_letters;
mod find;
#[allow(dead_code, reason = "`lag` is about to count dead letters")]
mod span;

use alloc::string::String;
use alloc::vec::Vec;

pub use find::FoundMessage;

use super::Operation;
use super::operation::strip_topics;
use super::plan::Plan;

impl Operation<Vec<FoundMessage>> {
    /// Finds the messages that have `key` among their keys, oldest first: at most the newest 64 of each broker.
    ///
    /// Damaged records are left out, and listed in [`FoundMessage::damaged_records`]. If no sound message is found
    /// beside them, the search fails.
    pub fn find_by_key(topic: &str, key: &str) -> Self {
        let topic = String::from(topic);
        let key = String::from(key);
        Self::new(move |namespace| {
            let found = Plan::find_by_key(&namespace.add_to(&topic), &key);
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
            let found = Plan::find_by_id(&id, topic.as_deref());
            found.map(move |found| strip_topics(&namespace, found, |message| &mut message.queue))
        })
    }
}
