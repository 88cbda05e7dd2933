//! Changing the settings of a running broker.

use super::*;
use crate::broker::config::{Changes, LIVE_KEYS};
use crate::wire::settings_text;

impl Rig {
    fn try_set(&mut self, text: &str) -> Frame {
        self.ask(RequestCode::UPDATE_BROKER_CONFIG, &(), text.to_string())
    }

    #[track_caller]
    fn set(&mut self, text: &str) {
        let response = self.try_set(text);
        assert_eq!(response.head.code, 0, "{response:?}");
    }

    fn setting(&mut self, key: &str) -> String {
        let listing = settings_text::read(&self.ask(RequestCode::GET_BROKER_CONFIG, &(), "").body);
        listing.into_iter().find(|(known, _)| known == key).unwrap().1
    }

    /// Starts a new broker on whatever has reached the store.
    fn start_with(&mut self, config: BrokerConfig) {
        self.run();
        *self = Self::over(self.store.clone(), self.now, config.with_idle_timeout(HOUR * 1000));
    }

    fn has_saved_changes(&self) -> bool {
        self.store.recovered().documents().contains_key(Changes::FILE_NAME)
    }
}

fn in_region(region: &str) -> BrokerConfig {
    BrokerConfig::default().with_region(region)
}

#[test]
fn every_key_is_either_set_and_saved_or_refused() {
    let defaults = BrokerConfig::default().to_pairs();
    assert!(LIVE_KEYS.iter().all(|live| defaults.iter().any(|(key, _)| key == live)));
    for (key, default) in defaults {
        let value = match (&*default, default.parse::<i64>()) {
            ("true", _) => "false".into(),
            ("false", _) => "true".into(),
            ("04", _) => "05".into(),
            (_, Ok(number)) => (number - 1).abs().to_string(),
            _ => "POP".into(),
        };
        let mut rig = Rig::new();
        let response = rig.try_set(&format!("{key}={value}"));
        let is_live = LIVE_KEYS.contains(&key);
        assert_eq!((response.head.code == 0, rig.has_saved_changes()), (is_live, is_live), "{key}: {response:?}");
        if is_live {
            assert_eq!(rig.setting(key), value);
            rig.start_with(BrokerConfig::default());
            assert_eq!(rig.setting(key), value);
        }
    }
}

#[test]
fn one_refused_key_refuses_them_all() {
    let mut rig = Rig::new();
    for (pair, code, cause) in [
        ("flushDiskType=SYNC_FLUSH", ResponseCode::SYSTEM_ERROR, "flushDiskType needs a restart"),
        ("maxMessageSize=8MB", ResponseCode::SYSTEM_ERROR, "write 8388608"),
        ("sendMessageThreadPoolNums=8", ResponseCode::SYSTEM_ERROR, "not a setting"),
        ("storePathRootDir=/", ResponseCode::NO_PERMISSION, "no request can set it"),
        ("brokerConfigPath=/", ResponseCode::NO_PERMISSION, "no request can set it"),
        ("ACLENABLE=false", ResponseCode::NO_PERMISSION, "no request can set it"),
        ("tls.server.mode=disabled", ResponseCode::NO_PERMISSION, "no request can set it"),
        (&*"traceOn=true\n".repeat(2000), ResponseCode::SYSTEM_ERROR, "at most 16384 bytes"),
    ] {
        assert_refused(&rig.try_set(&format!("regionId=east\n{pair}")), code, cause);
    }
    assert_eq!((&*rig.setting("regionId"), rig.has_saved_changes()), ("DefaultRegion", false));
}

#[test]
fn a_change_applies_only_once_it_is_saved() {
    let mut rig = Rig::new();
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::UPDATE_BROKER_CONFIG, &(), "regionId=east");
    assert_refused(&rig.try_set("traceOn=false"), ResponseCode::SYSTEM_BUSY, "another change");
    assert_eq!(rig.setting("regionId"), "DefaultRegion");
    rig.end_syncs(failed_sync());
    assert_refused(&only(rig.responses()), ResponseCode::SYSTEM_ERROR, "nothing was changed");
    assert_eq!(rig.setting("regionId"), "DefaultRegion");
    rig.start_with(BrokerConfig::default());
    assert_eq!(rig.setting("regionId"), "DefaultRegion");
}

#[test]
fn the_later_of_a_request_and_the_configuration_wins() {
    for is_restart in [true, false] {
        let mut rig = Rig::with(in_region("first"));
        let configure = |rig: &mut Rig, config: BrokerConfig| {
            if is_restart {
                rig.start_with(config);
            } else {
                rig.broker.reconfigure(rig.now, &config).unwrap();
            }
            rig.setting("regionId")
        };
        rig.set("regionId=requested");
        assert_eq!(configure(&mut rig, in_region("first").with_trace_on(false)), "requested");
        assert_eq!(rig.setting("traceOn"), "false");
        assert_eq!(configure(&mut rig, in_region("second")), "second");
        assert!(rig.events().iter().any(|event| matches!(event, Event::SavedSettingDropped { .. })));
        assert_eq!(configure(&mut rig, in_region("first")), "first");
        rig.start_with(in_region("first"));
        assert_eq!(rig.setting("regionId"), "first");
    }
}

#[test]
fn a_reconfiguration_during_a_save_loses_neither_change() {
    let mut rig = Rig::with(in_region("first"));
    rig.set("regionId=requested");
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::UPDATE_BROKER_CONFIG, &(), "traceOn=false");
    rig.broker.reconfigure(rig.now, &in_region("second")).unwrap();
    rig.run();
    rig.end_syncs(Ok(()));
    assert_eq!(codes(&rig.responses()), [0]);
    assert_eq!(["regionId", "traceOn"].map(|key| rig.setting(key)), ["second", "false"]);
    rig.start_with(in_region("first"));
    assert_eq!(["regionId", "traceOn"].map(|key| rig.setting(key)), ["first", "false"]);
}

#[test]
fn a_reconfiguration_leaves_what_needs_a_restart() {
    let mut rig = Rig::new();
    let new = in_region("east").with_name("other");
    assert_eq!(BrokerConfig::default().changes_needing_restart(&new), ["brokerName"]);
    rig.broker.reconfigure(rig.now, &new).unwrap();
    assert_eq!(["regionId", "brokerName"].map(|key| rig.setting(key)), ["east", "broker-a"]);
    assert!(!rig.has_saved_changes());
}

#[test]
fn a_saved_document_is_held_to_the_rules_of_a_request() {
    let check = |key: &str, value: &str| {
        check_document(
            Changes::FILE_NAME,
            format!(r#"{{"{key}":{{"value":"{value}","insteadOf":"true"}}}}"#).as_bytes(),
        )
    };
    assert_eq!(check("traceOn", "false"), Ok(()));
    assert!(check("traceOn", "perhaps").unwrap_err().to_string().contains("expected true or false"));
    assert!(check("aclEnable", "false").unwrap_err().to_string().contains("concerns security"));
}

#[test]
fn the_catalog_follows_a_change() {
    let mut rig = Rig::new();
    let send_to = |rig: &mut Rig, topic| rig.send(SendRequest { topic, ..SEND }, "x");
    rig.set("autoCreateTopicEnable=false");
    assert_refused(&send_to(&mut rig, TOPIC), ResponseCode::TOPIC_NOT_EXIST, "autoCreateTopicEnable");
    rig.set("autoCreateTopicEnable=true");
    rig.set("defaultTopicQueueNums=2");
    assert_eq!(send_to(&mut rig, TOPIC).head.code, 0);
    assert_eq!(rig.broker.parts.catalog.topics.get(TOPIC).unwrap().write_count, 2);
    rig.set("maxTopicNums=1");
    assert_refused(&send_to(&mut rig, "other"), ResponseCode::TOPIC_NOT_EXIST, "maxTopicNums");

    rig.set("autoCreateSubscriptionGroup=false");
    assert!(rig.pull(PULL).remark().contains("autoCreateSubscriptionGroup"));
    rig.set("autoCreateSubscriptionGroup=true\nmaxGroupNums=1");
    assert!(rig.pull(PULL).remark().contains("maxGroupNums"));

    rig.set("flushConsumerOffsetInterval=7");
    rig.broker.parts.catalog.offsets.set(0, GROUP, TOPIC, 0, 1);
    rig.wait(MILLISECOND * 7);
    assert!(String::from_utf8_lossy(&rig.store.recovered().documents()["consumerOffset.json"]).contains(GROUP));
}

#[test]
fn a_new_topic_gets_the_queue_count_that_was_configured_last() {
    let mut rig = Rig::new();
    rig.set("defaultTopicQueueNums=1");
    rig.start_with(BrokerConfig::default().with_default_queue_count(2));
    assert_eq!(rig.send(SEND, "x").head.code, 0);
    assert_eq!(rig.broker.parts.catalog.topics.get(TOPIC).unwrap().write_count, 2);
}

#[test]
fn the_name_servers_hear_of_a_new_permission_before_the_answer() {
    let mut rig = Rig::with(BrokerConfig::default().with_name_servers(vec!["127.0.0.1:1".into()]));
    rig.run();
    let name_server = rig.dialled[0];
    let register = |rig: &mut Rig| {
        let request = only(rig.requests_on(name_server));
        assert!(rig.responses().is_empty());
        rig.answer(name_server, &request, ResponseCode::SUCCESS);
        json::from_slice::<Registration>(&request.body).unwrap().table
    };
    let before = register(&mut rig);
    rig.post(RequestCode::UPDATE_BROKER_CONFIG, &(), "brokerPermission=4");
    let after = register(&mut rig);
    assert_eq!(codes(&rig.responses()), [0]);
    assert_ne!(before.version, after.version);
    assert!(after.topics.values().all(|topic| !topic.permissions.contains(Permissions::WRITE)));
}

#[test]
fn sends_and_held_pulls_follow_a_change() {
    let mut rig = Rig::new();
    rig.set("maxMessageSize=2\nmaxParkedPulls=1");
    assert_eq!(rig.send(SEND, "xxx").response_code(), ResponseCode::MESSAGE_ILLEGAL);
    assert_eq!(rig.send(SEND, "xx").head.code, 0);
    let waiting = PullRequest { queue_offset: 1, flags: PullFlags::EXPRESSION | PullFlags::WAIT, ..PULL };
    rig.post(RequestCode::PULL_MESSAGE, &waiting, "");
    assert_refused(&rig.pull(waiting), ResponseCode::SYSTEM_BUSY, "maxParkedPulls");
}

#[test]
fn an_open_transaction_is_checked_by_the_new_interval() {
    let mut rig = Rig::with(BrokerConfig::default().with_transaction_check_interval(HOUR));
    rig.heartbeat("till", &["shop"], Vec::new());
    rig.send_with(&[("TRAN_MSG", "true"), ("PGROUP", "shop"), ("UNIQ_KEY", LOST_KEY)], "x");
    rig.set("transactionCheckInterval=10000");
    rig.wait(SECOND * 11);
    assert_eq!(codes(&rig.requests_on(rig.client)), [RequestCode::CHECK_TRANSACTION_STATE.0]);
}

#[test]
fn the_store_keeps_records_for_the_new_time_also_after_a_restart() {
    let mut rig = Rig::new();
    rig.set("fileReservedTime=1");
    let saved = rig.store.recovered();
    assert_eq!(StoreConfig::default().retention_policy_for(&saved).keep_for, HOUR);
    assert_eq!(StoreConfig::default().with_retention(HOUR * 5).retention_policy_for(&saved).keep_for, HOUR * 5);

    let mut restarted = Rig::new();
    restarted.inherit(Changes::FILE_NAME, saved.documents()[Changes::FILE_NAME].clone());
    for mut rig in [rig, restarted] {
        rig.send(SEND, "old");
        rig.wait(HOUR * 2);
        rig.send(SEND, "new");
        assert_eq!(rig.bounds(TOPIC, 0), Bounds { min: 1, max: 2 });
    }
}
