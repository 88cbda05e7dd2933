//! What a broker does differently when its master or a slave is one of Apache's.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt::Display;
use core::mem;

use serde_json::Value;

use crate::broker::common::{Environment, Event};
use crate::wire::commands::TopicTable;
use crate::wire::{Head, Language, json};

/// The versions in the frames of 5.3.2 and 5.3.3.
const VERSIONS_THAT_MISREAD_ATTRIBUTES: [i32; 2] = [477, 479];

#[derive(Default)]
pub(crate) struct MixedSet {
    is_reported: bool,
}

impl MixedSet {
    /// Takes the head of a frame from the master or from a slave.
    pub(crate) fn note_frame(&mut self, env: &mut Environment, peer: impl Display, head: Head) {
        if head.language == Language::JAVA
            && env.config.is_controller_mode()
            && !mem::replace(&mut self.is_reported, true)
        {
            env.events.push(Event::MixedReplicaSet { peer: peer.to_string().into() });
        }
    }
}

/// Whether a slave that sends this takes the attributes of its master's topics for changes. It then fails at one without
/// a sign, after it has deleted all of its own topics.
pub(crate) fn misreads_attributes(head: Head) -> bool {
    head.language == Language::JAVA && VERSIONS_THAT_MISREAD_ATTRIBUTES.contains(&head.version)
}

/// The document for such a slave, with `+` before the name of each attribute.
pub(crate) fn render_attributes_as_changes(mut table: TopicTable) -> Vec<u8> {
    for topic in table.topics.values_mut() {
        if let Some(Value::Object(attributes)) = topic.other.0.get_mut("attributes") {
            *attributes = mem::take(attributes).into_iter().map(|(name, value)| (format!("+{name}"), value)).collect();
        }
    }
    json::to_vec(&table)
}
