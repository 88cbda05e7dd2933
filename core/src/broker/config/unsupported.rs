//! Apache's settings that promise what this broker does not do.

use alloc::borrow::ToOwned;
use alloc::format;

use super::{ConfigError, ConfigErrorKind};

/// TLS lies below the machine, which cannot tell whether it is on.
pub(super) const TLS: &str = "setting up TLS here, instead of in the socket options,";
pub(super) const COUNTING: &str =
    "counting replicas outside controller mode (unlike brokerRole=SYNC_MASTER, which waits for one slave)";

/// Settings that would be unsafe to ignore: the key, its harmless values (the default first) and what it asks for.
pub(super) const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("authenticationEnabled", &["false"], "ACL 2.0 (unlike aclEnable)"),
    ("authorizationEnabled", &["false"], "ACL 2.0 (unlike aclEnable)"),
    ("tls.enable", &["false"], TLS),
    ("tls.server.mode", &["disabled", "permissive"], TLS),
    ("tls.server.authClient", &["false"], TLS),
    ("tls.server.need.client.auth", &["none", "optional"], TLS),
    ("totalReplicas", &["1"], "a fixed number of replicas (unlike brokerRole=SYNC_MASTER, or controller mode)"),
    ("inSyncReplicas", &["1"], COUNTING),
    ("minInSyncReplicas", &["1"], COUNTING),
    ("allAckInSyncStateSet", &["false"], COUNTING),
    ("duplicationEnable", &["false"], "duplication by a plug-in"),
    ("enableDLegerCommitLog", &["false"], "DLedger"),
    ("enabledAppendPropCRC", &["false"], "a checksum of properties"),
    ("forceVerifyPropCRC", &["false"], "a checksum of properties"),
    ("storeType", &["default"], "another kind of store"),
    ("configManagerVersion", &["v1"], "keeping topics, groups and offsets in RocksDB"),
    ("timerRocksDBEnable", &["false"], "keeping timers in RocksDB"),
    ("transRocksDBEnable", &["false"], "keeping transactions in RocksDB"),
    ("indexRocksDBEnable", &["false"], "keeping the key index in RocksDB"),
    ("popConsumerKVServiceEnable", &["false"], "keeping popped messages in RocksDB"),
    ("rocksdbCQDoubleWriteEnable", &["false"], "keeping queues in RocksDB"),
    ("messageStorePlugIn", &[""], "a store plug-in"),
    ("readOnlyCommitLogStorePaths", &[""], "a commit log in several directories"),
];

/// Whether `key` is an unsupported setting that is switched off. It is an error if it is switched on.
pub(super) fn is_harmless(key: &str, value: &str) -> Result<bool, ConfigError> {
    let Some(&(key, harmless, feature)) = UNSUPPORTED.iter().find(|(known, ..)| known.eq_ignore_ascii_case(key)) else {
        return Ok(false);
    };
    if harmless.iter().any(|harmless| harmless.eq_ignore_ascii_case(value)) {
        return Ok(true);
    }
    let reason =
        format!("{feature} is not supported; to run without it, remove the key or set it to {:?}", harmless[0]);
    Err(ConfigError { kind: ConfigErrorKind::Unsupported, key, value: value.to_owned(), reason })
}
