//! What passes between the tests and `tests/apache/java/Json.java`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A message for Apache's producer to send.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    topic: String,
    #[serde(with = "base64_text")]
    body: Vec<u8>,
    properties: BTreeMap<String, String>,
    order_key: Value,
}

impl Message {
    /// A message without tag, keys or properties.
    pub fn new(topic: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.to_owned(), body: body.into(), properties: BTreeMap::new(), order_key: Value::Null }
    }

    /// Sets the tag.
    pub fn tag(self, tag: &str) -> Self {
        self.property("TAGS", tag)
    }

    /// Sets the keys.
    pub fn keys(self, keys: &[&str]) -> Self {
        self.property("KEYS", &keys.join(" "))
    }

    /// Sets any property, also a system one such as `DELAY` or `TRAN_MSG`.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Has Java pick the queue by the hash of a string or an integer. A small integer is its own hash.
    pub fn order_key(mut self, key: impl Into<Value>) -> Self {
        self.order_key = key.into();
        self
    }
}

/// A message that Apache's producer has sent.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Sent {
    /// Its `UNIQ_KEY`.
    pub id: String,
    /// The broker's answer. A oneway send has none.
    pub receipt: Option<Receipt>,
}

/// Where a broker says it has stored a message.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Receipt {
    /// Java's name for the status, such as `SEND_OK` or `SLAVE_NOT_AVAILABLE`.
    pub status: String,
    /// The id made of the broker's address and the offset in its log.
    pub offset_id: String,
    /// The name of the broker.
    pub broker: String,
    /// The queue id.
    pub queue: u32,
    /// The position in the queue.
    pub offset: u64,
}

/// Why Apache's producer could not send a message.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Failure {
    /// The response code, if a broker refused the message.
    pub code: Option<i32>,
    /// The innermost exception.
    pub text: String,
}

/// A message as Apache's consumer sees it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Stored {
    /// The topic.
    pub topic: String,
    /// The body, decompressed.
    #[serde(with = "base64_text")]
    pub body: Vec<u8>,
    /// The tag.
    pub tag: Option<String>,
    /// The keys.
    pub keys: Vec<String>,
    /// Every stored property, the system's among them.
    pub properties: BTreeMap<String, String>,
    /// The application's flag.
    pub flag: i32,
    /// The stored `sysFlag`, but the 5.x client clears bit 1 when it decompresses.
    pub sys_flag: i32,
    /// The `UNIQ_KEY`, or without one the offset id.
    pub id: String,
    /// The id made of the broker's address and the offset in its log.
    pub offset_id: String,
    /// The name of the broker.
    pub broker: String,
    /// The queue id.
    pub queue: u32,
    /// The position in the queue.
    pub offset: u64,
    /// The position in the commit log.
    pub log_offset: u64,
    /// The bytes that the record takes in the commit log.
    pub stored_size: u32,
    /// How often it was consumed before.
    pub reconsume_times: u32,
    /// The producer's Unix time.
    pub born_millis: u64,
    /// The broker's Unix time.
    pub stored_millis: u64,
}

#[derive(Debug, Deserialize)]
pub(super) struct Body(#[serde(with = "base64_text")] pub(super) Vec<u8>);

mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(Error::custom)
    }
}
