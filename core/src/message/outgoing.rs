//! A message as an application writes it.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;

use bytes::Bytes;

use super::name::{self, InvalidName};
use super::order_key::OrderKey;
use super::{MAX_PROPERTIES_BYTES, Properties, PropertiesBuf, UniqueKey, property};

/// A message to send.
///
/// Building one cannot fail. If a step breaks a rule, the message remembers it, and the send is refused with that rule
/// before anything leaves.
///
/// ```
/// use ogive_core::message::Message;
///
/// let message = Message::new("orders", "2 coffees").with_tag("paid").with_key("order-17").with_property("城市", "杭州");
/// assert_eq!(message.tag(), Some("paid"));
/// assert_eq!(message.property("城市"), Some("杭州"));
/// ```
///
/// With the feature `serde` it can be saved in an outbox, in any format, with all that it holds. In formats that people
/// read, a body that is no text is Base64. A message in which a step broke a rule can be neither written nor read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(pub(crate) Box<Parts>);

/// Boxed, because a send moves its message some thirty times, and that would cost more than the allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Parts {
    pub(crate) topic: Arc<str>,
    pub(crate) body: Bytes,
    pub(crate) flag: i32,
    /// All but the unique key.
    pub(crate) properties: PropertiesBuf,
    pub(crate) unique_key: Option<UniqueKey>,
    pub(crate) order_key: Option<OrderKey>,
    /// The first rule that a step broke.
    pub(super) violation: Option<Box<InvalidMessage>>,
}

impl Message {
    /// A message for `topic`. The body must not be empty.
    pub fn new(topic: impl Into<Arc<str>>, body: impl Into<Bytes>) -> Self {
        Self(Box::new(Parts {
            topic: topic.into(),
            body: body.into(),
            flag: 0,
            properties: PropertiesBuf::default(),
            unique_key: None,
            order_key: None,
            violation: None,
        }))
    }

    /// Sets the tag by which consumers can filter.
    pub fn with_tag(self, tag: &str) -> Self {
        self.with_checked(property::TAGS, tag)
    }

    /// Adds a key by which the message can be looked up. Keys travel joined by spaces, so a key cannot hold one.
    pub fn with_key(self, key: &str) -> Self {
        if key.is_empty() || key.contains(' ') {
            return self.violating(InvalidMessage::Key(key.into()));
        }
        match self.properties().get(property::KEYS).map(|earlier| [earlier, key].join(" ")) {
            Some(keys) => self.with_checked(property::KEYS, &keys),
            None => self.with_checked(property::KEYS, key),
        }
    }

    /// Sets a property of the application's own. Neither part may be blank or hold the bytes 0, 1 or 2.
    pub fn with_property(self, name: &str, value: &str) -> Self {
        if property::is_reserved(name) {
            return self.violating(InvalidMessage::ReservedProperty(name.into()));
        }
        self.with_checked(name, value)
    }

    /// Sets a number that RocketMQ carries and never reads.
    pub fn with_flag(mut self, flag: i32) -> Self {
        self.0.flag = flag;
        self
    }

    /// Sets the unique key, to send a message again under the id of an earlier try. Otherwise the producer makes one.
    pub fn with_unique_key(mut self, key: UniqueKey) -> Self {
        self.0.unique_key = Some(key);
        self
    }

    /// Sends the message to the queue of `key`, in order with the other sends that have it. A key, queue or selector
    /// that is given with the send comes first. The key is not sent, so consumers do not see it.
    pub fn with_order_key(mut self, key: impl Into<OrderKey>) -> Self {
        self.0.order_key = Some(key.into());
        self
    }

    /// The topic, without any namespace.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The body, never compressed.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// Takes the body.
    pub fn into_body(self) -> Bytes {
        self.0.body
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.properties().get(property::TAGS)
    }

    /// The lookup keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties().get(property::KEYS).into_iter().flat_map(|keys| keys.split(' '))
    }

    /// The application's flag.
    pub fn flag(&self) -> i32 {
        self.0.flag
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties().get(name)
    }

    /// Every property but the unique key.
    pub fn properties(&self) -> Properties<'_> {
        self.0.properties.view()
    }

    /// The unique key, once the message has one.
    pub fn unique_key(&self) -> Option<UniqueKey> {
        self.0.unique_key
    }

    /// The key of [`with_order_key`](Self::with_order_key).
    pub fn order_key(&self) -> Option<OrderKey> {
        self.0.order_key
    }

    /// Checks the message against every rule that does not depend on where it goes.
    pub fn check(&self, max_body_bytes: usize) -> Result<(), InvalidMessage> {
        if let Some(violation) = &self.0.violation {
            return Err((**violation).clone());
        }
        name::check_topic(&self.0.topic)?;
        if name::is_forbidden_topic(&self.0.topic) {
            return Err(InvalidMessage::ForbiddenTopic(self.topic().into()));
        }
        match (self.0.body.len(), self.0.properties.as_str().len()) {
            (0, _) => Err(InvalidMessage::EmptyBody),
            (bytes, _) if bytes > max_body_bytes => Err(InvalidMessage::BodyTooLarge { bytes, limit: max_body_bytes }),
            (_, bytes) if bytes > MAX_PROPERTIES_BYTES => Err(InvalidMessage::PropertiesTooLarge { bytes }),
            _ => Ok(()),
        }
    }

    /// A message that came from a broker or an outbox, whose properties are taken as they are.
    pub(crate) fn received(topic: &str, body: Bytes, flag: i32, properties: Properties<'_>) -> Self {
        let text = properties.to_text();
        let properties = Properties::new(&*text);
        let unique_key = properties.get(property::UNIQUE_KEY).and_then(|key| key.parse().ok());
        let others = properties.iter().filter(|&(name, _)| unique_key.is_none() || name != property::UNIQUE_KEY);
        Self(Box::new(Parts {
            topic: topic.into(),
            body,
            flag,
            properties: others.collect(),
            unique_key,
            order_key: None,
            violation: None,
        }))
    }

    /// Sets any property, reserved or not, from the application's text.
    pub(crate) fn with_checked(mut self, name: &str, value: &str) -> Self {
        if let Err(rule) = check_property(name, value) {
            return self.violating(rule);
        }
        self.0.properties.set(name, value);
        self
    }

    pub(crate) fn violating(mut self, rule: InvalidMessage) -> Self {
        self.0.violation.get_or_insert_with(|| Box::new(rule));
        self
    }
}

/// Checks that a receiver would read the property as it was written.
#[inline]
pub(super) fn check_property(name: &str, value: &str) -> Result<(), InvalidMessage> {
    if [name, value].iter().any(|text| text.chars().all(char::is_whitespace)) {
        return Err(InvalidMessage::BlankProperty(name.into()));
    }
    if !PropertiesBuf::encodable(name) || !PropertiesBuf::encodable(value) {
        return Err(InvalidMessage::SeparatorInProperty(name.into()));
    }
    Ok(())
}

/// The rule that a [`Message`] breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidMessage {
    /// The topic's name is not valid.
    #[error(transparent)]
    Topic(#[from] InvalidName),
    /// Only the broker writes to this topic.
    #[error("the topic {0:?} belongs to the broker and takes no sends")]
    ForbiddenTopic(String),
    /// The body is empty.
    #[error("the body is empty; RocketMQ needs at least one byte")]
    EmptyBody,
    /// The body is too large, measured before compression.
    #[error("the body has {bytes} bytes, over the limit of {limit}")]
    BodyTooLarge {
        /// Its size.
        bytes: usize,
        /// The producer's limit.
        limit: usize,
    },
    /// The properties, tag and keys are too large together.
    #[error("the properties take {bytes} bytes, over the limit of {MAX_PROPERTIES_BYTES}")]
    PropertiesTooLarge {
        /// Their encoded size.
        bytes: usize,
    },
    /// RocketMQ uses this property name itself.
    #[error("the property {0:?} is reserved by RocketMQ")]
    ReservedProperty(String),
    /// This property has a blank name or value, which receivers would drop.
    #[error("the property {0:?} has a blank name or value")]
    BlankProperty(String),
    /// This property holds a byte that the encoding cannot carry.
    #[error("the property {0:?} holds the byte 0x00, 0x01 or 0x02, which RocketMQ cannot carry there")]
    SeparatorInProperty(String),
    /// This key would not be found again.
    #[error("the key {0:?} is empty or holds a space, which is what separates keys")]
    Key(String),
    /// Brokers cannot take this message as part of a batch.
    #[error("a batch cannot hold {0}")]
    NotBatchable(&'static str),
    /// The half message of a transaction has a delay or a timer.
    #[error("a transactional message cannot have a delay or a timer")]
    DelayedTransaction,
    /// The chosen queue belongs to this other topic.
    #[error("the queue belongs to the topic {0:?}, not to the message's")]
    ForeignQueue(String),
    /// A reply was made to a message that lacks this property of a request.
    #[error("the message replied to is not a request: it has no property {0}")]
    NotARequest(&'static str),
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn keys_add_up_and_a_tag_is_replaced() {
        let message = Message::new("T", "x").with_key("a").with_tag("old").with_key("b").with_tag("new");
        assert_eq!((message.keys().collect::<Vec<_>>(), message.tag()), (["a", "b"].into(), Some("new")));
        assert_eq!(message.check(1), Ok(()));
    }

    #[test]
    fn each_broken_rule_is_named() {
        let valid = || Message::new("T", "x");
        let cases = [
            (Message::new("T", ""), "the body is empty"),
            (Message::new("T", "12345"), "5 bytes, over the limit of 4"),
            (Message::new("a.b", "x"), "the topic \"a.b\" is not valid"),
            (Message::new("SCHEDULE_TOPIC_XXXX", "x"), "takes no sends"),
            (valid().with_property("DELAY", "3"), "\"DELAY\" is reserved"),
            (valid().with_property("TIMER_DEL_UNIQKEY", "x"), "is reserved"),
            (valid().with_property("a", " "), "blank"),
            (valid().with_property("a", "1\u{2}DELAY\u{1}3"), "0x01 or 0x02"),
            (valid().with_tag("a\u{1}").with_tag("fine"), "\"TAGS\" holds"),
            (valid().with_key("two words"), "holds a space"),
            (valid().with_property("a", &"x".repeat(32_766)), "32768 bytes, over the limit of 32767"),
        ];
        for (message, expected) in cases {
            let error = message.check(4).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
