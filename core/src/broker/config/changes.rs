//! Which settings can change while a broker runs, and the changes that requests have made to them.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{BrokerConfig, ConfigError, StoreConfig};
use crate::storage::{Recovered, RetentionPolicy};
use crate::wire::json::{self, JsonError};

/// The keys that need no restart. A part that keeps a copy of one gets the new value in `admin/settings.rs`.
pub(in crate::broker) const LIVE_KEYS: &[&str] = &[
    "autoCreateSubscriptionGroup",
    "autoCreateTopicEnable",
    "brokerPermission",
    "cleanFileForciblyEnable",
    "defaultMessageRequestMode",
    "defaultPopShareQueueNum",
    "defaultTopicQueueNums",
    "deleteWhen",
    "diskMaxUsedSpaceRatio",
    "diskSpaceCleanForciblyRatio",
    "diskSpaceWarningLevelRatio",
    "enablePropertyFilter",
    "fileReservedTime",
    "flushConsumerOffsetInterval",
    "flushDelayOffsetInterval",
    "haSlaveFallbehindMax",
    "longPollingEnable",
    "maxBatchCount",
    "maxGroupInFlightMessages",
    "maxGroupNums",
    "maxInFlightMessages",
    "maxMessageSize",
    "maxParkedPulls",
    "maxPopPollingSize",
    "maxTopicNums",
    "maxTransferBytesOnMessageInMemory",
    "maxTransferCountOnMessageInMemory",
    "notifyConsumerIdsChangedEnable",
    "offsetCheckInSlave",
    "popPollingSize",
    "recallMessageEnable",
    "regionId",
    "rejectTransactionMessage",
    "sendThreadPoolQueueCapacity",
    "shortPollingTimeMills",
    "slaveReadEnable",
    "slaveReadLag",
    "slaveTimeout",
    "startAcceptSendRequestTimeStamp",
    "storeReplyMessageEnable",
    "syncFlushTimeout",
    "timerMaxDelaySec",
    "timerWheelEnable",
    "traceOn",
    "transactionCheckInterval",
    "transactionCheckMax",
    "transactionTimeOut",
];

/// The values that requests have set, by key. They hold in place of those that the broker's owner has configured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Change>")]
pub(crate) struct Changes(BTreeMap<String, Change>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Change {
    pub(crate) value: String,
    /// What was configured at the time. Once something else is, that is the later word, and this change ends.
    pub(crate) instead_of: String,
}

/// Why a request cannot change a setting.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChangeError {
    #[error("{0:?} is a path or concerns security, so no request can set it")]
    Protected(String),
    #[error("{0} needs a restart; set it in the broker's file, flags or variables")]
    NeedsRestart(&'static str),
    #[error("{0:?} is not a setting of this broker")]
    Unknown(String),
    #[error(transparent)]
    Invalid(#[from] ConfigError),
}

impl Changes {
    /// The document that holds them. It exists only once a setting has been changed, and Apache's broker ignores it.
    pub(crate) const FILE_NAME: &'static str = "ogiveSettings.json";

    pub(crate) fn load(documents: &BTreeMap<String, Bytes>) -> Result<Self, JsonError> {
        let Some(content) = documents.get(Self::FILE_NAME) else { return Ok(Self::default()) };
        json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Change)> {
        self.0.iter()
    }

    /// Sets a key. Setting it to what is `configured` takes an earlier change back.
    pub(crate) fn set(&mut self, configured: &BrokerConfig, key: &str, value: &str) -> Result<(), ChangeError> {
        let key = live_key(key)?;
        let mut changed = configured.clone();
        changed.set_any(key, value)?;
        let change = Change { value: changed.value_of(key), instead_of: configured.value_of(key) };
        if changed == *configured {
            self.0.remove(key);
        } else {
            self.0.insert(key.to_owned(), change);
        }
        Ok(())
    }

    /// Takes out the changes whose keys have been given another value in `configured` since.
    pub(crate) fn take_outdated(&mut self, configured: &BrokerConfig) -> Self {
        let is_current = |(key, change): &(String, Change)| change.instead_of == configured.value_of(key);
        let (current, outdated) = mem::take(&mut self.0).into_iter().partition(is_current);
        self.0 = current;
        Self(outdated)
    }

    pub(crate) fn applied_to(&self, configured: &BrokerConfig) -> BrokerConfig {
        let mut config = configured.clone();
        for (key, change) in &self.0 {
            config.set_any(key, &change.value).expect("a change is checked when it is made or loaded");
        }
        config
    }
}

/// A document is held to the same rules as a request.
impl TryFrom<BTreeMap<String, Change>> for Changes {
    type Error = ChangeError;

    fn try_from(saved: BTreeMap<String, Change>) -> Result<Self, ChangeError> {
        let checked = saved.into_iter().map(|(key, change)| {
            let key = live_key(&key)?;
            BrokerConfig::default().set_any(key, &change.value)?;
            Ok((key.to_owned(), change))
        });
        checked.collect::<Result<_, _>>().map(Self)
    }
}

impl BrokerConfig {
    /// The keys in which `other` differs from these settings, and which a running broker cannot take from it.
    pub fn changes_needing_restart(&self, other: &Self) -> Vec<&'static str> {
        self.differences(other).map(|(key, ..)| key).filter(|key| !LIVE_KEYS.contains(key)).collect()
    }

    /// Each key in which `other` differs, with the value here and the value there.
    pub(crate) fn differences(&self, other: &Self) -> impl Iterator<Item = (&'static str, String, String)> + use<> {
        let pairs = self.to_pairs().into_iter().zip(other.to_pairs());
        pairs.map(|((key, here), (_, there))| (key, here, there)).filter(|(_, here, there)| here != there)
    }

    /// Takes from `other` every setting that needs no restart.
    pub(crate) fn copy_live_settings(&mut self, other: &Self) {
        for key in LIVE_KEYS {
            self.copy(key, other);
            self.store.copy(key, &other.store);
            self.replication.copy(key, &other.replication);
            self.controller.copy(key, &other.controller);
        }
    }

    pub(crate) fn value_of(&self, key: &str) -> String {
        self.to_pairs().into_iter().find(|(known, _)| *known == key).map(|(_, value)| value).unwrap_or_default()
    }
}

impl StoreConfig {
    /// Those of these settings that say when records are removed.
    pub fn retention_policy(&self) -> RetentionPolicy {
        RetentionPolicy {
            keep_for: self.retention,
            delete_hours: self.delete_hours.clone(),
            clean_percent: self.disk_clean_percent,
            force_clean: self.force_clean,
            force_clean_percent: self.disk_force_clean_percent,
            full_percent: self.disk_full_percent,
        }
    }

    /// The policy that a broker with these settings will ask for when it starts on what a store has `recovered`, with
    /// the changes that an earlier run has saved. A store that removes records by itself must go by this from the
    /// start, or it may remove what was to be kept.
    pub fn retention_policy_for(&self, recovered: &Recovered) -> RetentionPolicy {
        let configured = BrokerConfig::default().with_store(self.clone());
        // No broker starts if the changes cannot be read.
        let mut changes = Changes::load(recovered.documents()).unwrap_or_default();
        changes.take_outdated(&configured);
        changes.applied_to(&configured).store.retention_policy()
    }
}

/// The key as [`LIVE_KEYS`] spells it.
fn live_key(key: &str) -> Result<&'static str, ChangeError> {
    if let Some(live) = LIVE_KEYS.iter().copied().find(|live| live.eq_ignore_ascii_case(key)) {
        return Ok(live);
    }
    let lowercase = key.to_ascii_lowercase();
    if lowercase.contains("path") || ["acl", "auth", "tls."].iter().any(|start| lowercase.starts_with(start)) {
        return Err(ChangeError::Protected(key.to_owned()));
    }
    let known = BrokerConfig::default().to_pairs().into_iter().find(|(known, _)| known.eq_ignore_ascii_case(key));
    Err(known.map_or_else(|| ChangeError::Unknown(key.to_owned()), |(known, _)| ChangeError::NeedsRestart(known)))
}
