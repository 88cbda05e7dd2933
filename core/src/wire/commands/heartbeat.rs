//! A client tells a broker which groups it belongs to, and when it leaves.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Deserializer, Serialize};

use crate::wire::header;

header! {
    /// A client leaves a group (35).
    pub struct UnregisterClientRequest<'a> {
        client_id: &'a str = "clientID",
        producer_group: Option<&'a str> = "producerGroup",
        consumer_group: Option<&'a str> = "consumerGroup",
    }
}

/// The body of a heartbeat (34).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Heartbeat {
    /// Names the client within its groups.
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// The groups in which it consumes.
    #[serde(rename = "consumerDataSet", deserialize_with = "list_or_null")]
    pub consumers: Vec<ConsumerData>,
    /// The groups for which it takes check-backs and replies.
    #[serde(rename = "producerDataSet", deserialize_with = "list_or_null")]
    pub producers: Vec<ProducerData>,
    /// 5.x: the subscriptions are left out, as they have not changed.
    #[serde(rename = "withoutSub", skip_serializing_if = "core::ops::Not::not")]
    pub is_short: bool,
}

/// A producer group in a [`Heartbeat`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProducerData {
    /// The group's name.
    #[serde(rename = "groupName")]
    pub group: String,
}

/// A consumer group in a [`Heartbeat`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerData {
    /// The group's name.
    #[serde(rename = "groupName")]
    pub group: String,
    /// Which kind of Java consumer it is, or behaves like.
    pub consume_type: ConsumeType,
    /// Whether members share the queues.
    pub message_model: MessageModel,
    /// Where it starts on a queue that has no offset yet.
    pub consume_from_where: ConsumeFrom,
    /// What it consumes.
    #[serde(rename = "subscriptionDataSet", deserialize_with = "list_or_null")]
    pub subscriptions: Vec<Subscription>,
}

/// Declares one of Java's enums. It travels by name, except from the C++ client, which sends its position.
macro_rules! java_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let sent = serde_json::Value::deserialize(deserializer)?;
                $(
                    if sent == $text || sent == Self::$variant as u64 {
                        return Ok(Self::$variant);
                    }
                )+
                Err(serde::de::Error::custom(format_args!("{sent} is not one of {:?}", [$($text),+])))
            }
        }
    };
}

java_enum! {
    /// A kind of consumer. On the wire, each of them pulls.
    ConsumeType {
        /// The application asks for messages.
        Pull = "CONSUME_ACTIVELY",
        /// The application is handed messages.
        #[default]
        Push = "CONSUME_PASSIVELY",
        /// The 5.x broker assigns the messages.
        Pop = "CONSUME_POP",
    }
}

java_enum! {
    /// How a group's members divide a topic.
    MessageModel {
        /// Each member gets every message.
        Broadcasting = "BROADCASTING",
        /// Each message goes to one member.
        #[default]
        Clustering = "CLUSTERING",
    }
}

java_enum! {
    /// Where a consumer starts. The broker only reports it; the client acts on it.
    ConsumeFrom {
        /// At the end.
        #[default]
        Last = "CONSUME_FROM_LAST_OFFSET",
        /// Deprecated; the same as `Last`.
        LastOrMin = "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        /// Deprecated; the same as `Last`.
        Min = "CONSUME_FROM_MIN_OFFSET",
        /// Deprecated; the same as `Last`.
        Max = "CONSUME_FROM_MAX_OFFSET",
        /// At the start.
        First = "CONSUME_FROM_FIRST_OFFSET",
        /// At a time.
        Timestamp = "CONSUME_FROM_TIMESTAMP",
    }
}

/// A topic and a filter on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Subscription {
    /// The topic.
    pub topic: String,
    /// The filter as the user wrote it.
    #[serde(rename = "subString")]
    pub expression: String,
    /// `TAG` or `SQL92`. Absent or empty means `TAG`.
    #[serde(rename = "expressionType", skip_serializing_if = "Option::is_none")]
    pub expression_type: Option<String>,
    /// The tags of a tag filter; empty for `*`.
    #[serde(rename = "tagsSet", deserialize_with = "list_or_null")]
    pub tags: Vec<String>,
    /// The tags' hashes, which Apache's broker filters by. Never read: the Go client gets them wrong for text that is
    /// not ASCII, so we work from the expression.
    #[serde(rename = "codeSet", skip_deserializing)]
    pub tag_hashes: Vec<i32>,
    /// When the client last changed it, in Unix milliseconds. The newest wins.
    #[serde(rename = "subVersion", deserialize_with = "number_or_text")]
    pub version: i64,
}

/// The Go and C++ clients write an empty list as `null`.
pub(super) fn list_or_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The C++ client quotes 64-bit numbers.
fn number_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let sent = serde_json::Value::deserialize(deserializer)?;
    let number = sent.as_i64().or_else(|| sent.as_str()?.parse().ok());
    number.ok_or_else(|| serde::de::Error::custom(format_args!("{sent} is not a 64-bit integer")))
}
