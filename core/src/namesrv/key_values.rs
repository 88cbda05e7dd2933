//! The name server's small store of text, by namespace and key.

use alloc::collections::BTreeMap;
use alloc::string::String;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::wire::commands::KeyValues;
use crate::wire::json::{self, JsonError};

/// The namespace whose keys are ordered topics, and whose values are their fixed queue lists.
pub(super) const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";

const MAX_BYTES: usize = 8 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct KeyValueStore {
    #[serde(rename = "configTable")]
    namespaces: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the name server's key-value store is full: it holds at most {MAX_BYTES} bytes")]
pub(super) struct Full;

impl KeyValueStore {
    pub(super) fn load(saved: &[u8]) -> Result<Self, JsonError> {
        let mut store: Self = json::from_slice(saved)?;
        for (namespace, values) in &store.namespaces {
            store.bytes += values.iter().map(|(key, value)| cost(namespace, key, value)).sum::<usize>();
        }
        Ok(store)
    }

    pub(super) fn get(&self, namespace: &str, key: &str) -> Option<&str> {
        self.namespaces.get(namespace)?.get(key).map(String::as_str)
    }

    pub(super) fn list(&self, namespace: &str) -> Option<KeyValues> {
        Some(KeyValues { table: self.namespaces.get(namespace)?.clone() })
    }

    pub(super) fn put(&mut self, namespace: &str, key: &str, value: &str) -> Result<(), Full> {
        let freed = self.get(namespace, key).map_or(0, |old| cost(namespace, key, old));
        let bytes = self.bytes - freed + cost(namespace, key, value);
        if bytes > MAX_BYTES {
            return Err(Full);
        }
        self.namespaces.entry(namespace.into()).or_default().insert(key.into(), value.into());
        self.bytes = bytes;
        Ok(())
    }

    /// Returns whether the key was there.
    pub(super) fn delete(&mut self, namespace: &str, key: &str) -> bool {
        let Some(values) = self.namespaces.get_mut(namespace) else { return false };
        let Some(value) = values.remove(key) else { return false };
        // Brokers clear a topic's ordered flag when it is missing from this list, so even an empty one is sent.
        if values.is_empty() && namespace != ORDERED_TOPICS {
            self.namespaces.remove(namespace);
        }
        self.bytes -= cost(namespace, key, &value);
        true
    }

    pub(super) fn encode(&self) -> Bytes {
        json::to_vec(self).into()
    }
}

/// Counts each entry's bookkeeping too, so that tiny entries are bounded as well.
fn cost(namespace: &str, key: &str, value: &str) -> usize {
    64 + namespace.len() + key.len() + value.len()
}
