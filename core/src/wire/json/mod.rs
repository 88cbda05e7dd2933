//! JSON bodies as Apache writes them.
//!
//! Its serialiser, fastjson, writes a map's key as it would write any value: `{0:"host:10911"}`, or even
//! `{{"brokerName":"b","queueId":0,"topic":"T"}:7}`. Declare such a map as a [`BareKeyMap`], and these functions
//! translate between that dialect and serde.
//!
//! ```
//! use ogive_core::wire::commands::BrokerData;
//! use ogive_core::wire::json;
//!
//! let mut broker = BrokerData::default();
//! broker.addresses.insert(BrokerData::MASTER_ID, "10.0.0.7:10911".into());
//! let body = json::to_vec(&broker);
//! assert!(body.starts_with(br#"{"brokerAddrs":{0:"10.0.0.7:10911"}"#));
//! assert_eq!(json::from_slice(&body), Ok(broker));
//! ```

pub(super) mod token;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) use token::escape;
use token::{raw_string, skip_space, skip_value};

use super::{EncodeError, text};

/// How deeply a body may be nested. The protocol's own bodies stay under 10.
pub(crate) const MAX_DEPTH: usize = 64;

/// Reads a body that is nested at most 64 levels deep. Map keys may be quoted, bare or objects.
pub fn from_slice<T: DeserializeOwned>(json: &[u8]) -> Result<T, JsonError> {
    from_slice_to_depth(json, MAX_DEPTH)
}

pub(crate) fn from_slice_to_depth<T: DeserializeOwned>(json: &[u8], max_depth: usize) -> Result<T, JsonError> {
    let standard = quote_keys(text(json).as_bytes(), max_depth)?;
    serde_json::from_slice(&standard).map_err(|error| JsonError(error.to_string()))
}

/// Writes a body compactly, with the keys of each [`BareKeyMap`] as fastjson writes them.
///
/// # Panics
///
/// If serde cannot write `value` as JSON, which it can for every body in [`commands`](super::commands).
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    unfold_maps(&serde_json::to_vec(value).expect("bodies have text keys, or are a `BareKeyMap`"))
}

/// Like [`to_vec`], but checks that [`from_slice`] reads the result back as an equal value.
///
/// # Errors
///
/// If it does not, or serde cannot write `value` as JSON.
pub fn try_to_vec<T: Serialize + DeserializeOwned + PartialEq>(value: &T) -> Result<Vec<u8>, EncodeError> {
    let error = |reason| EncodeError::value(core::any::type_name::<T>(), reason);
    let standard = serde_json::to_vec(value).map_err(|_| error("serde cannot write it as JSON"))?;
    let json = unfold_maps(&standard);
    match from_slice::<T>(&json) {
        Ok(read) if read == *value => Ok(json),
        Ok(_) => Err(error("its JSON reads back as another value")),
        Err(_) => Err(error("its JSON cannot be read back")),
    }
}

/// Writes a body compactly as standard JSON, in which every key is quoted.
///
/// # Panics
///
/// As [`to_vec`] does.
pub fn to_standard_vec<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    quote_keys(&to_vec(value), usize::MAX).expect("no body is that deep")
}

/// How many bytes `text` takes inside a JSON string.
pub(crate) fn escaped_len(text: &str) -> usize {
    let mut escaped = bytes::BytesMut::new();
    escape(text.as_bytes(), &mut escaped);
    escaped.len()
}

/// Why a body cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a JSON body is malformed: {0}")]
pub struct JsonError(String);

/// A map whose keys are numbers or objects. Only this module's functions write it as a map; other serializers see a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BareKeyMap<K, V>(pub BTreeMap<K, V>);

/// serde_json has no way to write a bare key, so a map leaves it as the list `[MAP_MARK, key, value, ...]`. Nothing
/// else can begin like that: text is in quotes, and no other number in a body is wider than 64 bits.
const MAP_MARK: u128 = u128::MAX;
const MAP_START: &[u8] = b"[340282366920938463463374607431768211455";

impl<K: Serialize, V: Serialize> Serialize for BareKeyMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        list.serialize_element(&MAP_MARK)?;
        for (key, value) in &self.0 {
            list.serialize_element(key)?;
            list.serialize_element(value)?;
        }
        list.end()
    }
}

impl<'de, K: DeserializeOwned + Ord, V: Deserialize<'de>> Deserialize<'de> for BareKeyMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quoted = BTreeMap::<String, V>::deserialize(deserializer)?;
        let parse_key = |(key, value): (String, V)| Ok((serde_json::from_str(&key).map_err(D::Error::custom)?, value));
        quoted.into_iter().map(parse_key).collect()
    }
}

impl<K, V> Default for BareKeyMap<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for BareKeyMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(BTreeMap::from_iter(entries))
    }
}

impl<K, V> Deref for BareKeyMap<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for BareKeyMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Splits off a whole string, or else one byte.
fn next_token(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = match json.first()? {
        b'"' => raw_string(json).map_or(json.len(), |(_, text)| text.len() + 2),
        _ => 1,
    };
    Some(json.split_at(length))
}

/// Turns each key that is not a string into a string that holds its text. What is malformed is left for serde to name.
fn quote_keys(mut json: &[u8], max_depth: usize) -> Result<Vec<u8>, JsonError> {
    let mut out = Vec::with_capacity(json.len());
    let mut open_brackets = Vec::new();
    while let Some((token, rest)) = next_token(json) {
        out.extend_from_slice(token);
        json = rest;
        match token {
            [b'{' | b'['] if open_brackets.len() == max_depth => {
                return Err(JsonError(format!("it is nested deeper than the limit of {max_depth} levels")));
            }
            [bracket @ (b'{' | b'[')] => open_brackets.push(*bracket),
            [b'}' | b']'] => drop(open_brackets.pop()),
            _ => {}
        }
        let key_follows = matches!(token, b"{" | b",") && open_brackets.last() == Some(&b'{');
        if key_follows && !matches!(skip_space(json), [b'"' | b'}', ..]) {
            let rest = skip_value(json).map_or(&[][..], |(rest, ())| rest);
            let key = String::from_utf8_lossy(json[..json.len() - rest.len()].trim_ascii());
            out.extend_from_slice(serde_json::Value::from(key).to_string().as_bytes());
            json = rest;
        }
    }
    Ok(out)
}

/// Turns each marked list into a map.
fn unfold_maps(mut json: &[u8]) -> Vec<u8> {
    enum Inside {
        Key,
        Value,
        Other,
    }

    let mut out = Vec::with_capacity(json.len());
    let mut open = Vec::new();
    while let Some((token, rest)) = next_token(json) {
        if let Some(entries) = json.strip_prefix(MAP_START) {
            out.push(b'{');
            open.push(Inside::Key);
            json = entries.strip_prefix(b",").unwrap_or(entries);
            continue;
        }
        json = rest;
        out.extend_from_slice(match (token, open.last_mut()) {
            (b",", Some(inside @ Inside::Key)) => {
                *inside = Inside::Value;
                b":"
            }
            (b",", Some(inside @ Inside::Value)) => {
                *inside = Inside::Key;
                token
            }
            (b"{" | b"[", _) => {
                open.push(Inside::Other);
                token
            }
            (b"}" | b"]", _) => match open.pop() {
                Some(Inside::Key | Inside::Value) => b"}",
                _ => token,
            },
            _ => token,
        });
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::Queue;

    #[test]
    fn keys_may_be_bare_quoted_or_pretty_printed() {
        let expected = BareKeyMap::from_iter([(0, "a:1".to_string()), (1, "[::1]:2".to_string())]);
        for json in [r#"{0:"a:1",1:"[::1]:2"}"#, r#"{"0":"a:1","1":"[::1]:2"}"#, "{\r\n\t0 : \"a:1\",1:\"[::1]:2\"\n}"]
        {
            assert_eq!(from_slice::<BareKeyMap<i64, String>>(json.as_bytes()).unwrap(), expected);
        }
        assert_eq!(to_vec(&expected), br#"{0:"a:1",1:"[::1]:2"}"#);
        assert_eq!(to_standard_vec(&expected), br#"{"0":"a:1","1":"[::1]:2"}"#);
    }

    #[test]
    fn a_queue_can_be_a_key() {
        let offsets = BareKeyMap::from_iter([(Queue::new("T", "b", 0), 7)]);
        assert_eq!(to_vec(&offsets), br#"{{"topic":"T","brokerName":"b","queueId":0}:7}"#);
        assert_eq!(from_slice(br#"{{"brokerName":"b","queueId":0,"topic":"T"}:7}"#), Ok(offsets));
    }

    #[test]
    fn text_that_looks_like_the_mark_or_a_number_stays_text() {
        let mark = String::from_utf8(MAP_START.to_vec()).unwrap();
        let map = BTreeMap::from([("123".to_string(), mark.clone()), (mark, "{1:2}".to_string())]);
        assert_eq!(to_vec(&map), serde_json::to_vec(&map).unwrap());
    }

    proptest! {
        #[test]
        fn nested_maps_survive_both_dialects(
            entries in prop::collection::vec((any::<String>(), prop::collection::btree_map(any::<i64>(), any::<Vec<u8>>(), 0..3)), 0..4),
        ) {
            let map: BareKeyMap<_, _> =
                entries.into_iter().map(|(name, inner)| (Queue::new(name, "\"}", 1), BareKeyMap(inner))).collect();
            prop_assert_eq!(from_slice(&to_vec(&map)), Ok(map.clone()));
            prop_assert_eq!(serde_json::from_slice::<BareKeyMap<_, _>>(&to_standard_vec(&map)).unwrap(), map);
        }
    }
}
