//! One dead letter.

use alloc::string::String;

use crate::admin::messages::FoundMessage;
use crate::admin::plan::Peer;
use crate::client::Namespace;
use crate::message::{Record, property};

/// A message that a group has given up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id that its producer and consumers showed.
    pub id: String,
    /// The topic that it was consumed from.
    pub topic: String,
    /// Why its consumer gave up, if it said so.
    pub reason: Option<String>,
    /// When it became a dead letter, in Unix milliseconds.
    pub died_ms: i64,
    /// The copy in the group's dead-letter topic, with the body, tag, keys and properties.
    pub message: FoundMessage,
}

impl DeadLetter {
    pub(super) fn new(broker: &Peer, record: &Record<'_>, namespace: &Namespace) -> Self {
        let message = FoundMessage::new(broker, record).outside(namespace);
        Self {
            id: lasting_id(record).map_or_else(|| message.id(), String::from),
            topic: namespace.strip_from(original_topic(record)).into(),
            reason: message.properties.get(property::DEAD_LETTER_REASON).cloned(),
            died_ms: died_ms(record),
            message,
        }
    }
}

/// An id that every copy of the message has.
pub(super) fn lasting_id<'a>(letter: &Record<'a>) -> Option<&'a str> {
    letter.properties.get(property::UNIQUE_KEY).or_else(|| letter.properties.get(property::ORIGIN_MESSAGE_ID))
}

/// A message that was sent straight to the dead-letter topic has no other.
pub(super) fn original_topic<'a>(letter: &Record<'a>) -> &'a str {
    letter.properties.get(property::RETRY_TOPIC).unwrap_or(letter.topic)
}

pub(super) fn died_ms(letter: &Record<'_>) -> i64 {
    letter.properties.get(property::DEAD_LETTER_TIME).and_then(|time| time.parse().ok()).unwrap_or(letter.store_ms)
}
