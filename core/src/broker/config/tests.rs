use alloc::string::ToString;
use alloc::vec;

use super::*;

fn read(pairs: &[(&str, &str)]) -> Result<(BrokerConfig, Vec<String>), ConfigError> {
    BrokerConfig::from_pairs(pairs.iter().copied())
}

#[test]
fn apaches_sample_file_is_read_without_a_warning() {
    let (config, ignored) = read(&[
        ("brokerClusterName", "DefaultCluster"),
        ("brokerName", "broker-a"),
        ("brokerId", "0"),
        ("deleteWhen", "04"),
        ("fileReservedTime", "48"),
        ("brokerRole", "ASYNC_MASTER"),
        ("flushDiskType", "ASYNC_FLUSH"),
    ])
    .unwrap();
    let store = StoreConfig::default().with_retention(Duration::from_secs(48 * 3600));
    let replication = ReplicationConfig::default().with_role(Role::AsyncMaster);
    assert_eq!((config, ignored), (BrokerConfig::default().with_store(store).with_replication(replication), vec![]));
}

#[test]
fn spaces_letter_case_and_a_byte_order_mark_make_no_difference() {
    let clean = [("autoCreateTopicEnable", "false"), ("flushDiskType", "SYNC_FLUSH"), ("namesrvAddr", "a:1;[::1]:2")];
    let untidy = [
        ("\u{feff}AutoCreateTopicEnable", "FALSE \r"),
        ("flushdisktype ", " Sync_Flush"),
        ("namesrvAddr", "a:1; [::1]:2;"),
    ];
    let (config, _) = read(&clean).unwrap();
    assert!(!config.auto_create_topics && config.store.flush == FlushMode::Sync);
    assert_eq!(config.name_servers(), ["a:1", "[::1]:2"]);
    assert_eq!(read(&untidy), Ok((config, vec![])));
}

#[test]
fn keys_without_an_effect_are_reported() {
    let (_, ignored) = read(&[("sendMessageThreadPoolNums", "8"), ("listenPort", "1"), ("brokerId", "2")]).unwrap();
    assert_eq!(ignored, ["sendMessageThreadPoolNums", "brokerId"]);
}

#[test]
fn a_slave_needs_an_id_and_only_a_master_has_a_replication_port() {
    let address = |pairs: &[(&str, &str)]| read(pairs).unwrap().0.replication_address().map(|it| it.to_string());
    assert_eq!(address(&[]), None);
    assert_eq!(address(&[("brokerRole", "slave"), ("brokerId", "1")]), None);
    assert_eq!(address(&[("brokerRole", "SYNC_MASTER")]).unwrap(), "127.0.0.1:10912");
    let elsewhere = [("brokerRole", "ASYNC_MASTER"), ("haListenPort", "7"), ("brokerIP2", "192.0.2.1")];
    assert_eq!(address(&elsewhere).unwrap(), "0.0.0.0:7");

    assert_eq!(read(&[("brokerRole", "SLAVE")]).unwrap_err().key(), "brokerId");
    for clash in [("haListenPort", "10911"), ("haListenPort", "10909"), ("listenPort", "65535")] {
        assert_eq!(read(&[("brokerRole", "SYNC_MASTER"), clash]).unwrap_err().key(), "haListenPort");
    }
}

#[test]
fn a_bad_value_names_its_key() {
    for (key, value) in [
        ("listenPort", "65536"),
        ("autoCreateTopicEnable", "yes"),
        ("flushDiskType", "SYNC"),
        ("brokerRole", "MASTER"),
        ("haMasterAddress", "a:1;b:2"),
        ("messageDelayLevel", "1s 5"),
        ("messageDelayLevel", ""),
        ("namesrvAddr", "a:1,b:2"),
        ("brokerIP1", "10.0.0.1:10911"),
        ("brokerName", "../up"),
        ("deleteWhen", "24"),
        ("fileReservedTime", "# two days"),
        ("brokerName", "broker#1"),
        ("storePathCommitLog", "/a,/b"),
        ("transactionCheckInterval", "0"),
    ] {
        let error = read(&[(key, value)]).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ConfigErrorKind::Invalid, key));
    }
    let error = read(&[("listenPort", "\x1b")]).unwrap_err();
    assert_eq!(error.to_string(), r#"listenPort = "\u{1b}": expected a whole number from 0 to 65535"#);
}

#[test]
fn a_comment_after_a_number_or_a_switch_is_dropped_with_a_warning() {
    for (key, value, comment) in [
        ("brokerId", "0", " ## master"),
        ("fileReservedTime", "48", "#两天"),
        ("autoCreateTopicEnable", "false", "\t# true in tests"),
        ("flushDiskType", "SYNC_FLUSH", " # or ASYNC_FLUSH"),
        ("brokerRole", "SYNC_MASTER", " #"),
        ("deleteWhen", "05;17", " # twice"),
        ("enableDLegerCommitLog", "false", " # not yet"),
    ] {
        let commented = BrokerConfig::from_pairs_with_warnings([(key, format!("{value}{comment}"))]);
        let clean = read(&[(key, value)]).unwrap().0;
        assert_eq!(commented, Ok((clean, vec![ConfigWarning::DroppedComment(key.into())])));
    }
    let (config, warnings) = BrokerConfig::from_pairs_with_warnings([("storePathRootDir", "/disk #1")]).unwrap();
    assert_eq!((config.store.root_dir.as_deref(), warnings), (Some("/disk #1"), vec![]));
}

#[test]
fn the_error_for_a_unit_gives_the_number_to_write() {
    for (key, value, advice) in [
        ("maxMessageSize", "8MB", "bytes, as a plain number: write 8388608"),
        ("maxMessageSize", "512 k # small", "write 524288"),
        ("maxMessageSize", "1024 * 1024*4", "write 4194304"),
        ("mappedFileSizeCommitLog", "1GiB", "write 1073741824"),
        ("fileReservedTime", "3d", "hours, as a plain number: write 72"),
        ("syncFlushTimeout", "5s", "write 5000"),
        ("diskMaxUsedSpaceRatio", "80%", "write 80"),
        ("maxFrameSize", "1G", "from 4096 to 16777216"),
        ("maxMessageSize", "99GB", "from 1 to 2147483647"),
        ("fileReservedTime", "90m", "from 0 to 2147483647"),
    ] {
        let error = read(&[(key, value)]).unwrap_err().to_string();
        assert!(error.ends_with(advice), "{error}");
    }
}

#[test]
fn a_promise_of_safety_that_is_not_kept_is_an_error() {
    for (key, value) in [
        ("authenticationEnabled", "True "),
        ("tls.server.mode", "enforcing"),
        ("inSyncReplicas", "2"),
        ("enableDLegerCommitLog", "true"),
        ("storeType", "defaultRocksDB"),
        ("timerRocksDBEnable", "true"),
        ("transRocksDBEnable", "true"),
        ("indexRocksDBEnable", "true"),
        ("configManagerVersion", "v2"),
    ] {
        let error = read(&[(key, value)]).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ConfigErrorKind::Unsupported, key));
    }
}

#[test]
fn the_listing_reads_back_as_the_same_settings() {
    let config = BrokerConfig::default()
        .with_bind_ip(Ipv6Addr::LOCALHOST.into())
        .with_delay_levels([1500, 60_000, 86_400_000].map(Duration::from_millis).into())
        .with_store(StoreConfig::default().with_root_dir("/data").with_delete_hours(vec![4, 16]));
    assert!(config.to_pairs().contains(&("messageDelayLevel", "1500ms 1m 1d".into())));
    assert_eq!(BrokerConfig::from_pairs(config.to_pairs()), Ok((config, vec![])));
}

#[test]
fn values_set_in_rust_have_the_same_limits() {
    assert_eq!(BrokerConfig::default().validate(), Ok(()));
    let error = BrokerConfig::default().with_register_interval(Duration::ZERO).validate().unwrap_err();
    assert_eq!(error.key(), "registerNameServerPeriod");
}

#[test]
fn queue_files_hold_whole_entries() {
    assert_eq!(read(&[("mappedFileSizeConsumeQueue", "1001")]).unwrap().0.store.queue_file_size, 1020);
}

#[test]
fn the_broker_listens_on_loopback_unless_it_advertises_another_host() {
    for (host, listens, advertises) in [
        ("127.0.0.1", "127.0.0.1:10911", "127.0.0.1:10911"),
        ("localhost", "127.0.0.1:10911", "localhost:10911"),
        ("::1", "[::1]:10911", "[::1]:10911"),
        ("192.0.2.1", "0.0.0.0:10911", "192.0.2.1:10911"),
        ("broker.example", "0.0.0.0:10911", "broker.example:10911"),
    ] {
        let config = BrokerConfig::default().with_advertised_host(host);
        assert_eq!((&*config.listen_address().to_string(), &*config.advertised_address()), (listens, advertises));
    }
    let (config, _) = read(&[("brokerIP1", "192.0.2.1"), ("bindAddress", "127.0.0.1")]).unwrap();
    assert!(config.listen_address().ip().is_loopback());
}

const CONTROLLER_MODE: [(&str, &str); 2] = [("enableControllerMode", "true"), ("controllerAddr", "127.0.0.1:9878")];

#[test]
fn controller_mode_passes_over_the_role_wherever_its_key_stands() {
    let role = [("brokerId", "-1"), ("brokerRole", "SLAVE"), ("totalReplicas", "3")];
    let (config, ignored) = BrokerConfig::from_pairs(role.into_iter().chain(CONTROLLER_MODE)).unwrap();
    assert_eq!((&config, ignored), (&BrokerConfig::from_pairs(CONTROLLER_MODE).unwrap().0, Vec::new()));
    assert_eq!(config.replication_address().map(|address| address.port()), Some(10_912));
    assert_eq!(BrokerConfig::from_pairs(config.to_pairs()).unwrap().0, config);
}

#[test]
fn only_controller_mode_waits_for_the_whole_set() {
    assert_eq!(BrokerConfig::default().value_of("allAckInSyncStateSet"), "false");
    assert_eq!(BrokerConfig::from_pairs(CONTROLLER_MODE).unwrap().0.value_of("allAckInSyncStateSet"), "true");
    let error = BrokerConfig::from_pairs([("allAckInSyncStateSet", "true")]).unwrap_err();
    assert_eq!(error.kind(), ConfigErrorKind::Unsupported);
}

#[test]
fn controller_mode_needs_a_controller_a_disk_and_time_for_a_heartbeat() {
    assert_eq!(BrokerConfig::from_pairs([CONTROLLER_MODE[0]]).unwrap_err().key(), "controllerAddr");
    let (config, _) = BrokerConfig::from_pairs(CONTROLLER_MODE).unwrap();
    assert_eq!(config.for_memory_store().unwrap_err().key(), "enableControllerMode");
    let too_short = CONTROLLER_MODE.into_iter().chain([("controllerHeartBeatTimeoutMills", "1000")]);
    assert_eq!(BrokerConfig::from_pairs(too_short).unwrap_err().key(), "controllerHeartBeatTimeoutMills");
}
