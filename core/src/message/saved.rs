//! A message and its ids as serde writes and reads them.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::{fmt, str};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::order_key::OrderKey;
use super::outgoing::check_property;
use super::{DeliveryOptions, InvalidMessage, Message, OffsetId, PropertiesBuf, UniqueKey, property};

/// For formats that people read. It has either `body` or `body_base64`.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Message", deny_unknown_fields)]
struct Readable<'a> {
    topic: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    #[serde(default)]
    flag: i32,
    #[serde(default)]
    properties: SavedProperties,
    #[serde(skip_serializing_if = "Option::is_none")]
    unique_key: Option<UniqueKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_key: Option<OrderKey>,
}

/// For binary formats, which may know a field only by its position. Outboxes hold it, so its fields must stay as they
/// are.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Message", deny_unknown_fields)]
struct Compact {
    topic: Arc<str>,
    body: Bytes,
    flag: i32,
    properties: SavedProperties,
    unique_key: Option<UniqueKey>,
    order_key: Option<OrderKey>,
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(rule) = &self.0.violation {
            return Err(ser::Error::custom(rule));
        }
        let topic = self.0.topic.clone();
        let properties = SavedProperties::new(self.0.properties.iter()).map_err(ser::Error::custom)?;
        let (flag, unique_key, order_key) = (self.flag(), self.unique_key(), self.order_key());
        if !serializer.is_human_readable() {
            let body = self.body().clone();
            return Compact { topic, body, flag, properties, unique_key, order_key }.serialize(serializer);
        }
        // PostgreSQL refuses JSON that holds a NUL.
        let body = str::from_utf8(self.body()).ok().filter(|text| !text.contains('\0')).map(Cow::from);
        let body_base64 = body.is_none().then(|| BASE64_STANDARD.encode(self.body()));
        Readable { topic, body, body_base64, flag, properties, unique_key, order_key }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let saved = match deserializer.is_human_readable() {
            true => Readable::deserialize(deserializer)?.into_compact().map_err(de::Error::custom)?,
            false => Compact::deserialize(deserializer)?,
        };
        let mut message = Self::received(&saved.topic, saved.body, saved.flag, saved.properties.0.view());
        message.0.unique_key = saved.unique_key.or(message.0.unique_key);
        message.0.order_key = saved.order_key;
        Ok(message)
    }
}

impl Readable<'_> {
    fn into_compact(self) -> Result<Compact, String> {
        let Self { topic, body, body_base64, flag, properties, unique_key, order_key } = self;
        let body = match (body, body_base64) {
            (Some(text), None) => text.into_owned().into_bytes(),
            (None, Some(digits)) => {
                BASE64_STANDARD.decode(digits).map_err(|error| format!("`body_base64` is not Base64: {error}"))?
            }
            _ => return Err("a message has either `body` or `body_base64`".into()),
        };
        Ok(Compact { topic, body: body.into(), flag, properties, unique_key, order_key })
    }
}

/// Properties that a send carries as they are, written as a map. Reserved names are allowed, since a tag, a delay and
/// all that a received message brings with it are among them.
#[derive(Default)]
struct SavedProperties(PropertiesBuf);

impl SavedProperties {
    /// Of two pairs with one name, it keeps the last.
    fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self, InvalidMessage> {
        let pairs: Vec<_> = pairs.collect();
        let last_of_name: BTreeMap<_, _> = pairs.iter().enumerate().map(|(index, &(name, _))| (name, index)).collect();
        let mut properties = PropertiesBuf::default();
        for (index, &(name, value)) in pairs.iter().enumerate() {
            check_property(name, value)?;
            if last_of_name[name] == index {
                properties.push(name, value);
            }
        }
        // A broker would take it for a half message, and wait for a decision that nobody makes.
        if DeliveryOptions::of(properties.view()).begins_transaction() {
            return Err(InvalidMessage::ReservedProperty(property::TRANSACTIONAL.into()));
        }
        Ok(Self(properties))
    }
}

impl Serialize for SavedProperties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Binary formats need the count first.
        serializer.collect_map(self.0.iter().collect::<Vec<_>>())
    }
}

impl<'de> Deserialize<'de> for SavedProperties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PropertiesVisitor)
    }
}

/// Keeps the order of the pairs, which a map type would lose.
struct PropertiesVisitor;

impl<'de> de::Visitor<'de> for PropertiesVisitor {
    type Value = SavedProperties;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<SavedProperties, A::Error> {
        let mut pairs = Vec::<(String, String)>::new();
        while let Some(pair) = map.next_entry()? {
            pairs.push(pair);
        }
        SavedProperties::new(pairs.iter().map(|(name, value)| (&**name, &**value))).map_err(de::Error::custom)
    }
}

/// Has an id written and read as its text.
macro_rules! as_text {
    ($id:ty) => {
        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

as_text!(UniqueKey);
as_text!(OffsetId);
