//! A broker's settings, from Rust or from the keys of Apache's `broker.conf`.

mod changes;
mod controller;
mod replication;
mod syntax;
#[cfg(test)]
mod tests;
mod unsupported;

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::time::Duration;

use crate::remoting::Limits;
use crate::storage::MemoryStore;
use crate::wire::Permissions;
use crate::wire::commands::RequestMode;
#[cfg(test)]
pub(super) use changes::LIVE_KEYS;
pub(crate) use changes::{ChangeError, Changes};
pub use controller::ControllerConfig;
use controller::is_decided_by_controller;
pub use replication::{ReplicationConfig, Role};
use syntax::{
    ADDRESS, Addresses, DelayLevels, Flag, Flush, HOST, HoursOfDay, Ip, LOG_PATH, Mode, NAME, Number, Optional, PATH,
    Percent, QueueFileSize, Size, Syntax, Time, settings,
};
use unsupported::{COUNTING, TLS, UNSUPPORTED, is_harmless};

const KIB: u32 = 1024;
const MIB: u32 = 1024 * KIB;
/// Apache keeps most numbers in a Java `int`.
const INT: u32 = i32::MAX.unsigned_abs();

settings! {
    /// A broker's settings. The defaults are Apache 4.9's, except that every address is loopback.
    ///
    /// ```
    /// use ogive_core::broker::BrokerConfig;
    ///
    /// let in_rust = BrokerConfig::default().with_name("broker-b").with_port(10_921);
    /// let (from_file, ignored) = BrokerConfig::from_pairs([("brokerName", "broker-b"), ("listenPort", "10921")])?;
    /// assert_eq!(in_rust, from_file);
    /// assert!(ignored.is_empty());
    /// # Ok::<(), ogive_core::broker::ConfigError>(())
    /// ```
    pub struct BrokerConfig {
        pub(crate) store: StoreConfig,
        pub(crate) replication: ReplicationConfig,
        pub(crate) controller: ControllerConfig
    }

    /// The cluster that the broker joins.
    pub(crate) cluster_name, with_cluster_name(impl Into<String>): String = "DefaultCluster".into(),
        "brokerClusterName" as NAME;
    /// The broker's name, unique in its cluster. Apache's default is the host name; this one is `broker-a`.
    pub(crate) name, with_name(impl Into<String>): String = "broker-a".into(), "brokerName" as NAME;
    /// The name servers to register with, as `host:port`.
    pub(crate) name_servers, with_name_servers(Vec<String>): Vec<String> = Vec::new(), "namesrvAddr" as Addresses;
    /// The IP address or host name that routes give to clients.
    pub(crate) advertised_host, with_advertised_host(impl Into<String>): String = "127.0.0.1".into(),
        "brokerIP1" as HOST;
    /// The address to listen on. See [`listen_address`](Self::listen_address) for the default.
    pub(crate) bind_ip, with_bind_ip(IpAddr): Option<IpAddr> = None, "bindAddress" as Optional(Ip);
    /// The main port. With 0 the driver picks a free one.
    pub(crate) port, with_port(u16): u16 = 10_911, "listenPort" as Number(0, u16::MAX);
    /// The port for gRPC. With 0 the driver picks a free one.
    pub(crate) grpc_port, with_grpc_port(impl Into<Option<u16>>): Option<u16> = None,
        "grpcServerPort" as Optional(Number(0, u16::MAX));
    /// The `host:port` that routes give to gRPC clients. Without it, a client is given the address that it has dialled for
    /// this broker, and the advertised host with the gRPC port for any other.
    pub(crate) grpc_advertised_address, with_grpc_advertised_address(impl Into<String> as String): Option<String> = None,
        "grpcAdvertisedAddress" as Optional(ADDRESS);
    /// What routes allow clients to do: 4 read, 2 write, 6 both.
    pub(crate) permission, with_permission(u32): u32 = 6, "brokerPermission" as Number(0, 7);
    /// The region named in send responses and trace records.
    pub(crate) region, with_region(impl Into<String>): String = "DefaultRegion".into(), "regionId" as NAME;
    /// How often the broker registers with its name servers.
    pub(crate) register_interval, with_register_interval(Duration): Duration = Duration::from_secs(30),
        "registerNameServerPeriod" as Time::millis(1);
    /// How long a name server has to answer a registration.
    pub(crate) register_timeout, with_register_timeout(Duration): Duration = Duration::from_secs(6),
        "registerBrokerTimeoutMills" as Time::millis(1);
    /// How long a connection may stay silent before it is closed.
    pub(crate) idle_timeout, with_idle_timeout(Duration): Duration = Duration::from_secs(120),
        "serverChannelMaxIdleTimeSeconds" as Time::seconds(1);

    /// Whether requests must be signed. Until the broker is given its rules, it lets nobody in.
    pub(crate) access_control, with_access_control(bool): bool = false, "aclEnable" as Flag;
    /// The most connections, those to name servers included.
    pub(crate) max_connections, with_max_connections(u32): u32 = 10_000, "maxConnections" as Number(1, INT);
    /// The longest frame, in bytes. Stock clients take none over the default.
    pub(crate) max_frame_size, with_max_frame_size(u32): u32 = 16 * MIB, "maxFrameSize" as Size(4 * KIB, 16 * MIB);
    /// The longest header, in bytes.
    pub(crate) max_header_size, with_max_header_size(u32): u32 = MIB, "maxHeaderSize" as Size(KIB, 16 * MIB);
    /// How long a frame may take from its first byte to its last.
    pub(crate) frame_timeout, with_frame_timeout(Duration): Duration = Duration::from_secs(60),
        "frameTimeoutMillis" as Time::millis(1);
    /// The most bytes of unfinished frames and unread responses on one connection.
    pub(crate) max_connection_buffer_size, with_max_connection_buffer_size(u32): u32 = 256 * MIB,
        "maxConnectionBufferSize" as Size(4 * KIB, u32::MAX);
    /// The most bytes that are held for all clients: those, and their members, filters, locks, held pulls and sends.
    pub(crate) max_total_buffer_size, with_max_total_buffer_size(u32): u32 = 1024 * MIB,
        "maxTotalBufferSize" as Size(4 * KIB, u32::MAX);
    /// How deeply a request's JSON body may be nested. A heartbeat takes 6 levels.
    pub(crate) max_json_depth, with_max_json_depth(u32): u32 = 64, "maxJsonDepth" as Number(6, 64);
    /// How deeply an SQL92 filter may be nested.
    pub(crate) max_filter_depth, with_max_filter_depth(u32): u32 = 64, "maxFilterDepth" as Number(1, 64);
    /// The most messages in a batch. Their ids must fit in the response.
    pub(crate) max_batch_count, with_max_batch_count(u32): u32 = 65_536, "maxBatchCount" as Number(1, 65_536);
    /// The most pulls that wait for a message.
    pub(crate) max_parked_pulls, with_max_parked_pulls(u32): u32 = 100_000, "maxParkedPulls" as Number(1, INT);
    /// The most POPs that wait for a message.
    pub(crate) max_held_pops, with_max_held_pops(u32): u32 = 100_000, "maxPopPollingSize" as Number(1, INT);
    /// The most of those that one group has for one queue, or for all queues of one topic.
    pub(crate) max_held_pops_per_queue, with_max_held_pops_per_queue(u32): u32 = 1024,
        "popPollingSize" as Number(1, INT);
    /// The most popped messages that are not acknowledged. Each takes up to 100 bytes of memory.
    pub(crate) max_in_flight, with_max_in_flight(u32): u32 = 4_000_000, "maxInFlightMessages" as Number(1, INT);
    /// The most of those that one group has in one topic.
    pub(crate) max_group_in_flight, with_max_group_in_flight(u32): u32 = 1_000_000,
        "maxGroupInFlightMessages" as Number(1, INT);

    /// Whether a send to an unknown topic creates it.
    pub(crate) auto_create_topics, with_auto_create_topics(bool): bool = true, "autoCreateTopicEnable" as Flag;
    /// The most queues that a topic created by a send gets.
    pub(crate) default_queue_count, with_default_queue_count(u32): u32 = 8, "defaultTopicQueueNums" as Number(1, 1024);
    /// Whether a consumer of an unknown group creates it.
    pub(crate) auto_create_groups, with_auto_create_groups(bool): bool = true, "autoCreateSubscriptionGroup" as Flag;
    /// The most topics, retry and dead-letter topics included. A registration lists them all in one frame.
    pub(crate) max_topics, with_max_topics(u32): u32 = 30_000, "maxTopicNums" as Number(1, INT);
    /// The most consumer groups.
    pub(crate) max_groups, with_max_groups(u32): u32 = 10_000, "maxGroupNums" as Number(1, INT);
    /// Whether the topic named after the cluster can be read and written.
    pub(crate) cluster_topic, with_cluster_topic(bool): bool = true, "clusterTopicEnable" as Flag;
    /// Whether the topic named after the broker can be read and written.
    pub(crate) broker_topic, with_broker_topic(bool): bool = true, "brokerTopicEnable" as Flag;
    /// Whether the broker hosts the trace topic.
    pub(crate) trace_topic, with_trace_topic(bool): bool = false, "traceTopicEnable" as Flag;
    /// The name of the trace topic.
    pub(crate) trace_topic_name, with_trace_topic_name(impl Into<String>): String = "RMQ_SYS_TRACE_TOPIC".into(),
        "msgTraceTopicName" as NAME;
    /// Whether send responses tell clients to trace.
    pub(crate) trace_on, with_trace_on(bool): bool = true, "traceOn" as Flag;

    /// The largest body, in bytes as sent. A frame holds at most 16 MiB, headers included.
    pub(crate) max_message_size, with_max_message_size(u32): u32 = 4 * MIB, "maxMessageSize" as Size(1, INT);
    /// How many sends may wait for storage before the broker answers "busy".
    pub(crate) send_queue_capacity, with_send_queue_capacity(u32): u32 = 10_000,
        "sendThreadPoolQueueCapacity" as Number(1, INT);
    /// The Unix time in milliseconds before which sends are refused.
    pub(crate) accept_sends_from_ms, with_accept_sends_from_ms(i64): i64 = 0,
        "startAcceptSendRequestTimeStamp" as Number(0, i64::MAX);
    /// Whether replies are stored as well as pushed to the requester.
    pub(crate) store_replies, with_store_replies(bool): bool = true, "storeReplyMessageEnable" as Flag;

    /// The delay of each level, from level 1 on.
    pub(crate) delay_levels, with_delay_levels(Vec<Duration>): Vec<Duration> =
        [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200]
            .map(Duration::from_secs).into(),
        "messageDelayLevel" as DelayLevels;
    /// How often the progress of delayed deliveries is saved.
    pub(crate) delay_offset_save_interval, with_delay_offset_save_interval(Duration): Duration =
        Duration::from_secs(10), "flushDelayOffsetInterval" as Time::millis(1);
    /// Whether the timer properties of Apache 5.x are accepted.
    pub(crate) timers, with_timers(bool): bool = true, "timerWheelEnable" as Flag;
    /// Whether a timer message can be recalled by its handle.
    pub(crate) recalls, with_recalls(bool): bool = true, "recallMessageEnable" as Flag;
    /// The longest delay that a timer may ask for.
    pub(crate) max_timer_delay, with_max_timer_delay(Duration): Duration = Duration::from_secs(3 * 24 * 3600),
        "timerMaxDelaySec" as Time::seconds(1);

    /// Whether transactional messages are refused.
    pub(crate) reject_transactions, with_reject_transactions(bool): bool = false, "rejectTransactionMessage" as Flag;
    /// How old an open transaction must be before its producer is asked about it.
    pub(crate) transaction_timeout, with_transaction_timeout(Duration): Duration = Duration::from_secs(6),
        "transactionTimeOut" as Time::millis(0);
    /// How often open transactions are checked.
    pub(crate) transaction_check_interval, with_transaction_check_interval(Duration): Duration =
        Duration::from_secs(60), "transactionCheckInterval" as Time::millis(1);
    /// How many checks an open transaction gets before it is given up.
    pub(crate) max_transaction_checks, with_max_transaction_checks(u32): u32 = 15,
        "transactionCheckMax" as Number(0, INT);

    /// Whether consumers may filter with SQL92.
    pub(crate) sql_filters, with_sql_filters(bool): bool = false, "enablePropertyFilter" as Flag;
    /// Whether a pull that finds nothing waits as long as the consumer asks.
    pub(crate) long_polling, with_long_polling(bool): bool = true, "longPollingEnable" as Flag;
    /// How long such a pull waits without long polling.
    pub(crate) short_poll_time, with_short_poll_time(Duration): Duration = Duration::from_secs(1),
        "shortPollingTimeMills" as Time::millis(0);
    /// The most messages in one pull response. Apache's default is 32, which is also all that its clients ask for.
    pub(crate) max_pull_count, with_max_pull_count(u32): u32 = 256,
        "maxTransferCountOnMessageInMemory" as Number(1, INT);
    /// The most bytes in one pull response. Its first message goes out whatever its size.
    pub(crate) max_pull_size, with_max_pull_size(u32): u32 = 256 * KIB,
        "maxTransferBytesOnMessageInMemory" as Size(1, INT);
    /// Whether consumers that ask the broker for their queues pull or POP, unless that is set for their group and topic.
    pub(crate) default_request_mode, with_default_request_mode(RequestMode): RequestMode = RequestMode::Pull,
        "defaultMessageRequestMode" as Mode;
    /// Of how many other members such a POP consumer also reads the queues. With 0 or less, it reads all.
    pub(crate) default_pop_share_count, with_default_pop_share_count(i32): i32 = -1,
        "defaultPopShareQueueNum" as Number(-1, i32::MAX);
    /// Whether a group's members are told when one joins or leaves.
    pub(crate) notify_member_changes, with_notify_member_changes(bool): bool = true,
        "notifyConsumerIdsChangedEnable" as Flag;
    /// How often consumer offsets are saved.
    pub(crate) consumer_offset_save_interval, with_consumer_offset_save_interval(Duration): Duration =
        Duration::from_secs(5), "flushConsumerOffsetInterval" as Time::millis(1);
}

settings! {
    /// The settings of the file store, as plain values for the driver to hand on. The defaults are Apache's.
    #[non_exhaustive]
    pub struct StoreConfig {}

    /// The data directory.
    pub root_dir, with_root_dir(impl Into<String> as String): Option<String> = None,
        "storePathRootDir" as Optional(PATH);
    /// The commit log's directory, if it is not `commitlog` in the data directory.
    pub log_dir, with_log_dir(impl Into<String> as String): Option<String> = None,
        "storePathCommitLog" as Optional(LOG_PATH);
    /// The file that holds the epochs of controller mode, if it is not `epochFileCheckpoint` in the data directory.
    pub epoch_file, with_epoch_file(impl Into<String> as String): Option<String> = None,
        "storePathEpochFile" as Optional(PATH);
    /// The file that holds the broker's id in controller mode, if it is not `brokerIdentity` in the data directory.
    pub identity_file, with_identity_file(impl Into<String> as String): Option<String> = None,
        "storePathBrokerIdentity" as Optional(PATH);
    /// The size of a commit log file, in bytes. It must match the files that are already there.
    pub log_file_size, with_log_file_size(u32): u32 = 1024 * MIB, "mappedFileSizeCommitLog" as Size(4 * KIB, INT);
    /// The size of a queue file, in bytes: a multiple of 20. It must match the files that are already there.
    pub queue_file_size, with_queue_file_size(u32): u32 = 6_000_000, "mappedFileSizeConsumeQueue" as QueueFileSize;
    /// Whether messages are indexed by key.
    pub index, with_index(bool): bool = true, "messageIndexEnable" as Flag;
    /// The hash slots of an index file.
    pub index_slots, with_index_slots(u32): u32 = 5_000_000, "maxHashSlotNum" as Number(1, 100_000_000);
    /// The entries of an index file.
    pub index_entries, with_index_entries(u32): u32 = 20_000_000, "maxIndexNum" as Number(2, 80_000_000);
    /// Whether a send is acknowledged before or after it is on disk.
    pub flush, with_flush(FlushMode): FlushMode = FlushMode::Async, "flushDiskType" as Flush;
    /// How often the commit log is synced under [`FlushMode::Async`].
    pub flush_interval, with_flush_interval(Duration): Duration = Duration::from_millis(500),
        "flushIntervalCommitLog" as Time::millis(1);
    /// How long a send waits for the disk under [`FlushMode::Sync`].
    pub sync_timeout, with_sync_timeout(Duration): Duration = Duration::from_secs(5),
        "syncFlushTimeout" as Time::millis(1);
    /// How long commit log files are kept.
    pub retention, with_retention(Duration): Duration = Duration::from_secs(72 * 3600),
        "fileReservedTime" as Time::hours(0);
    /// The hours of the day, in UTC, at which expired files are deleted.
    pub delete_hours, with_delete_hours(Vec<u8>): Vec<u8> = [4].into(), "deleteWhen" as HoursOfDay;
    /// The disk use, in percent, above which expired files are deleted at any hour.
    pub disk_clean_percent, with_disk_clean_percent(u8): u8 = 75, "diskMaxUsedSpaceRatio" as Percent(0);
    /// Whether files that have not expired are deleted when the disk is nearly full.
    pub force_clean, with_force_clean(bool): bool = true, "cleanFileForciblyEnable" as Flag;
    /// The disk use, in percent, above which that happens.
    pub disk_force_clean_percent, with_disk_force_clean_percent(u8): u8 = 85,
        "diskSpaceCleanForciblyRatio" as Percent(30);
    /// The disk use, in percent, above which sends are refused.
    pub disk_full_percent, with_disk_full_percent(u8): u8 = 90, "diskSpaceWarningLevelRatio" as Percent(0);
}

/// When a send is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushMode {
    /// Once the operating system has the message. It survives a crash of the broker, but not a power loss.
    Async,
    /// Once the message is on disk.
    Sync,
}

/// A setting that stops the broker from starting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} = {value:?}: {reason}")]
pub struct ConfigError {
    kind: ConfigErrorKind,
    key: &'static str,
    value: String,
    reason: String,
}

/// Something in a `broker.conf` that was passed over, and is worth a warning. Each case holds the key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigWarning {
    /// The key has no effect.
    IgnoredKey(String),
    /// A comment followed the value, and was dropped. Apache takes it for a part of the value, and so misreads the
    /// setting.
    DroppedComment(String),
}

/// Why a setting was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigErrorKind {
    /// The value cannot be read, or is out of range.
    Invalid,
    /// The setting promises safety that this broker does not give.
    Unsupported,
}

impl BrokerConfig {
    /// Reads the key-value pairs of an Apache `broker.conf`, and returns with the settings the keys that have no
    /// effect, for the caller to warn about.
    ///
    /// Spaces around keys and values do not matter, nor does the letter case of keys, booleans and names such as
    /// `SYNC_FLUSH`. Of a repeated key, the last value holds. A `#` starts a comment, except in a name or a path.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let (config, warnings) = Self::from_pairs_with_warnings(pairs)?;
        let ignored = warnings.into_iter().filter_map(|warning| match warning {
            ConfigWarning::IgnoredKey(key) => Some(key),
            ConfigWarning::DroppedComment(_) => None,
        });
        Ok((config, ignored.collect()))
    }

    /// Like [`from_pairs`](Self::from_pairs), but returns all that was passed over.
    pub fn from_pairs_with_warnings<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(Self, Vec<ConfigWarning>), ConfigError> {
        let pairs: Vec<_> = pairs.into_iter().collect();
        let mut warnings = Vec::new();
        let pairs: Vec<_> =
            pairs.iter().map(|(key, value)| clean(key.as_ref(), value.as_ref(), &mut warnings)).collect();
        // The mode decides what some other keys mean, wherever they stand.
        let mut config = Self::default();
        for (key, value) in pairs.iter().filter(|(key, _)| key.eq_ignore_ascii_case("enableControllerMode")) {
            config.set_any(key, value)?;
        }
        for (key, value) in pairs {
            let is_known = match config.is_controller_mode() {
                true => is_decided_by_controller(key) || config.set_any(key, value)? || is_harmless(key, value)?,
                false => is_harmless(key, value)? || config.set_any(key, value)?,
            };
            if !is_known {
                warnings.push(ConfigWarning::IgnoredKey(key.to_owned()));
            }
        }
        config.check_replication()?;
        config.check_controller()?;
        if !config.is_slave() && config.replication.slave_id != 0 {
            warnings.push(ConfigWarning::IgnoredKey("brokerId".into()));
        }
        if config.is_controller_mode() && config.replication.master_address.is_some() {
            warnings.push(ConfigWarning::IgnoredKey("haMasterAddress".into()));
        }
        Ok((config, warnings))
    }

    /// Returns whether the key is a setting of the broker, of its store, of replication or of controller mode.
    fn set_any(&mut self, key: &str, value: &str) -> Result<bool, ConfigError> {
        Ok(self.set(key, value)?
            || self.store.set(key, value)?
            || self.replication.set(key, value)?
            || self.controller.set(key, value)?)
    }

    /// Every setting under Apache's key, sorted. This is what `mqadmin getBrokerConfig` shows.
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let is_fixed = |feature| feature != TLS && !(feature == COUNTING && self.is_controller_mode());
        let fixed = UNSUPPORTED.iter().filter(|&&(.., feature)| is_fixed(feature));
        let fixed = fixed.map(|&(key, harmless, _)| (key, harmless[0].to_owned())).collect();
        let mut pairs =
            [fixed, self.pairs(), self.store.pairs(), self.replication.pairs(), self.controller.pairs()].concat();
        // Outside controller mode, the keys that count replicas keep their fixed values.
        pairs.sort_by_key(|&(key, _)| key);
        pairs.dedup_by_key(|&mut (key, _)| key);
        pairs
    }

    /// Holds values set in Rust to the limits that apply to a file.
    pub fn validate(&self) -> Result<(), ConfigError> {
        Self::from_pairs(self.to_pairs()).map(drop)
    }

    /// The file store's settings.
    #[must_use]
    pub fn with_store(self, store: StoreConfig) -> Self {
        Self { store, ..self }
    }

    /// The file store's settings.
    pub fn store(&self) -> &StoreConfig {
        &self.store
    }

    /// The delay of each level, from level 1 on.
    pub fn delay_levels(&self) -> &[Duration] {
        &self.delay_levels
    }

    /// An empty in-memory store for a broker with these settings. `capacity_bytes` is the memory that it may take: a
    /// record counts 144 bytes more than its size, and 36 for each of its keys.
    pub fn memory_store(&self, capacity_bytes: u64) -> MemoryStore {
        MemoryStore::new(capacity_bytes, self.store.retention, &self.delay_levels)
    }

    /// Whether requests must be signed.
    pub fn access_control(&self) -> bool {
        self.access_control
    }

    /// The limits on connections, frames and buffers.
    pub fn limits(&self) -> Limits {
        let max_buffered_bytes = self.max_connection_buffer_size as usize;
        Limits {
            max_frame_bytes: self.max_frame_size as usize,
            max_header_bytes: self.max_header_size as usize,
            frame_timeout: self.frame_timeout,
            max_connections: self.max_connections as usize,
            pause_at_unwritten_bytes: Limits::default().pause_at_unwritten_bytes.min(max_buffered_bytes / 4),
            max_buffered_bytes,
            max_total_buffered_bytes: self.max_total_buffer_size as usize,
        }
    }

    /// The broker's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster's name.
    pub fn cluster_name(&self) -> &str {
        &self.cluster_name
    }

    /// The name servers to register with.
    pub fn name_servers(&self) -> &[String] {
        &self.name_servers
    }

    /// The address to listen on.
    ///
    /// Unless one was set, it is loopback. A broker that advertises another host listens on every interface, as
    /// Apache's does: behind a NAT or in a container, the advertised address is not its own.
    pub fn listen_address(&self) -> SocketAddr {
        let ip = self.bind_ip.unwrap_or_else(|| match self.advertised_ip() {
            Some(ip) if ip.is_loopback() => ip,
            Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        });
        SocketAddr::new(ip, self.port)
    }

    /// The second address to listen on: Java clients with `vipChannelEnabled` dial two ports below the main one.
    /// Connections there are served like any other.
    pub fn vip_address(&self) -> Option<SocketAddr> {
        let port = self.port.checked_sub(2).filter(|&port| port > 0)?;
        Some(SocketAddr::new(self.listen_address().ip(), port))
    }

    /// The `host:port` that routes give to clients.
    pub fn advertised_address(&self) -> String {
        self.advertised_with(self.port)
    }

    /// The port for gRPC, if one is set.
    pub fn grpc_port(&self) -> Option<u16> {
        self.grpc_port
    }

    /// The `host:port` at which other brokers' routes say that this one serves gRPC, if it does.
    pub fn grpc_address(&self) -> Option<String> {
        let port = self.grpc_port?;
        Some(self.grpc_advertised_address.clone().unwrap_or_else(|| self.advertised_with(port)))
    }

    /// A topic's `permissions`, without what `brokerPermission` takes away.
    pub(crate) fn routed_permissions(&self, permissions: Permissions) -> Permissions {
        permissions.without(Permissions::READ_WRITE.without(Permissions(self.permission.cast_signed())))
    }

    fn advertised_with(&self, port: u16) -> String {
        match self.advertised_host.parse::<Ipv6Addr>() {
            Ok(ip) => format!("[{ip}]:{port}"),
            Err(_) => format!("{}:{port}", self.advertised_host),
        }
    }

    /// The advertised host as an IP address, which records and offset ids need. `None` for a name to be resolved.
    pub fn advertised_ip(&self) -> Option<IpAddr> {
        let localhost = self.advertised_host.eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into());
        self.advertised_host.parse().ok().or(localhost)
    }
}

impl ConfigError {
    /// Why the setting was refused.
    pub fn kind(&self) -> ConfigErrorKind {
        self.kind
    }

    /// The setting's key in `broker.conf`.
    pub fn key(&self) -> &str {
        self.key
    }

    fn invalid(key: &'static str, value: &str, expected: &str) -> Self {
        Self { kind: ConfigErrorKind::Invalid, key, value: value.to_owned(), reason: format!("expected {expected}") }
    }
}

/// A pair without the spaces around it, and without a comment.
fn clean<'a>(key: &'a str, value: &'a str, warnings: &mut Vec<ConfigWarning>) -> (&'a str, &'a str) {
    let (key, value) = (key.trim_start_matches('\u{feff}').trim(), value.trim());
    match value.split_once('#').filter(|_| allows_comment(key)) {
        Some((before, _)) => {
            warnings.push(ConfigWarning::DroppedComment(key.to_owned()));
            (key, before.trim_end())
        }
        None => (key, value),
    }
}

fn allows_comment(key: &str) -> bool {
    BrokerConfig::allows_comment(key)
        .or_else(|| StoreConfig::allows_comment(key))
        .or_else(|| ReplicationConfig::allows_comment(key))
        .or_else(|| ControllerConfig::allows_comment(key))
        .unwrap_or_else(|| UNSUPPORTED.iter().any(|(known, ..)| known.eq_ignore_ascii_case(key)))
}
