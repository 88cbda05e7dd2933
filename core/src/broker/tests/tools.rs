//! What `mqadmin`, the exporter and the dashboard read: every key and format here is one that they parse.

use serde_json::{Value, json};

use super::delay::send_back;
use super::*;

const READER: &str = "orders@billing";

impl Rig {
    #[track_caller]
    fn ask_json(&mut self, code: RequestCode, fields: &dyn WriteFields) -> Value {
        let response = self.ask(code, fields, "");
        assert_eq!(response.head.code, 0, "{response:?}");
        json::from_slice(&response.body).unwrap()
    }

    fn figures(&mut self) -> BTreeMap<String, String> {
        json::from_slice::<KeyValues>(&self.ask(RequestCode::GET_BROKER_RUNTIME_INFO, &(), "").body).unwrap().table
    }

    /// The sums of the last minute, hour and day, or `None` for code 1.
    pub(super) fn sums(&mut self, name: &str, key: &str) -> Option<[u64; 3]> {
        let response = self.ask(RequestCode::VIEW_BROKER_STATS_DATA, &TrafficRequest { name, key }, "");
        assert!(response.head.code <= 1, "{response:?}");
        let stats: Value = json::from_slice(&response.body).ok()?;
        Some(["statsMinute", "statsHour", "statsDay"].map(|period| stats[period]["sum"].as_u64().unwrap()))
    }

    fn join_with(&mut self, expression: &str) {
        let subscription = Subscription { topic: TOPIC.into(), expression: expression.into(), ..Default::default() };
        let consumer = ConsumerData { group: GROUP.into(), subscriptions: vec![subscription], ..Default::default() };
        self.heartbeat("till", &[], vec![consumer]);
    }

    fn commit_at(&mut self, offset: u64) {
        let header = CommitOffsetRequest { group: GROUP, topic: TOPIC, offset, ..Default::default() };
        self.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &header, "");
    }

    fn pull_offset(&mut self) -> i64 {
        let response = self.ask(RequestCode::GET_CONSUME_STATS, &[("consumerGroup", GROUP), ("topic", TOPIC)], "");
        json::from_slice::<ConsumeStats>(&response.body).unwrap().queues.values().next().unwrap().pull_offset
    }
}

fn rig_with_three_messages() -> Rig {
    let mut rig = Rig::new();
    for tag in ["a", "b", "a"] {
        rig.send_with(&[("TAGS", tag)], "x");
    }
    rig
}

#[test]
fn a_new_broker_has_every_figure_that_the_exporter_needs() {
    let figures = Rig::new().figures();
    let whole_numbers = "bootTimestamp brokerVersion commitLogMaxOffset commitLogMinOffset dispatchBehindBytes \
        dispatchMaxBuffer earliestMessageTimeStamp getMessageEntireTimeMax msgGetTotalTodayMorning msgGetTotalTodayNow \
        msgGetTotalYesterdayMorning msgPutTotalTodayMorning msgPutTotalTodayNow msgPutTotalYesterdayMorning \
        pageCacheLockTimeMills pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills \
        pullThreadPoolQueueSize putMessageEntireTimeMax putMessageSizeTotal putMessageTimesTotal \
        queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize \
        remainTransientStoreBufferNumbs sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills \
        sendThreadPoolQueueSize startAcceptSendRequestTimeStamp";
    for name in whole_numbers.split(' ') {
        assert!(figures[name].parse::<i64>().is_ok(), "{name}");
    }
    for name in "commitLogDiskRatio consumeQueueDiskRatio putLatency99 putLatency999 putMessageAverageSize".split(' ') {
        assert!(figures[name].parse().is_ok_and(f64::is_finite), "{name}");
    }
    for name in "getFoundTps getMissTps getTotalTps getTransferedTps getTransferredTps putTps".split(' ') {
        assert_eq!(figures[name], "0.00 0.00 0.00", "{name}");
    }
    assert_eq!(figures["commitLogDirCapacity"], "Total : 64.0 MiB, Free : 64.0 MiB.");
    assert_eq!(figures["remainHowManyDataToFlush"], "0 B");
    assert_eq!(figures["brokerVersionDesc"], "V4_9_8");
}

#[test]
fn the_figures_follow_sends_and_pulls() {
    let mut rig = rig_with_three_messages();
    rig.disk = Disk::Stalled;
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "slow");
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    rig.wait(MILLISECOND * 60);
    rig.disk = Disk::Working;
    assert_eq!(codes(&rig.responses()), [0, 0]);
    for _ in 0..2 {
        rig.pull(PullRequest { queue_offset: 4, ..PULL });
    }
    rig.wait(SECOND * 10);

    let figures = rig.figures();
    let times = "[<=0ms]:3 [0~10ms]:0 [10~50ms]:0 [50~100ms]:1 [100~200ms]:0 [200~500ms]:0 [500ms~1s]:0 [1~2s]:0 \
        [2~3s]:0 [3~4s]:0 [4~5s]:0 [5~10s]:0 [10s~]:0";
    for (name, expected) in [
        ("putMessageDistributeTime", times),
        ("putLatency99", "60.00"),
        ("putMessageEntireTimeMax", "60"),
        ("getMessageEntireTimeMax", "60"),
        ("putMessageTimesTotal", "4"),
        ("getFoundTps", "0.10 0.10 0.10"),
        ("getMissTps", "0.20 0.20 0.20"),
        ("getTotalTps", "0.30 0.30 0.30"),
        ("bootTimestamp", "1700000000000"),
        ("runtime", "[ 0 days, 0 hours, 0 minutes, 10 seconds ]"),
    ] {
        assert_eq!(figures[name], expected, "{name}");
    }
}

#[test]
fn the_figures_follow_delays_and_timers() {
    let mut rig = Rig::new();
    for delay in [("DELAY", "1"), ("DELAY", "18"), ("TIMER_DELAY_SEC", "2"), ("TIMER_DELAY_SEC", "900")] {
        rig.send_with(&[delay], "x");
    }
    rig.wait(SECOND * 10);
    let figures = rig.figures();
    let names = ["scheduleMessageOffset_1", "scheduleMessageOffset_18", "timerEnqueueTps", "timerDequeueTps"];
    assert_eq!(names.map(|name| &*figures[name]), ["1,1", "0,1", "0.20", "0.10"]);
    assert_eq!([&*figures["timerCongestNum"], &*figures["timerReadBehind"]], ["1", "0"]);
    assert_eq!(rig.sums("TOPIC_PUT_NUMS", TOPIC), Some([2; 3]));
    assert_eq!(rig.sums("BROKER_PUT_NUMS", "DefaultCluster"), Some([4; 3]));
}

#[test]
fn traffic_is_counted_by_topic_and_group_and_leaves_each_period_in_turn() {
    let mut rig = rig_with_three_messages();
    assert_eq!([rig.sums("GROUP_GET_NUMS", READER), rig.sums("TOPIC_PUT_NUMS", "other")], [None, None]);
    let size = rig.pull(PULL).body.len() as u64;
    send_back(&mut rig, 0, -1);
    rig.wait(SECOND * 6);
    let stats =
        rig.ask_json(RequestCode::VIEW_BROKER_STATS_DATA, &[("statsName", "GROUP_GET_NUMS"), ("statsKey", READER)]);
    assert_eq!(stats["statsMinute"], json!({ "sum": 3, "tps": 0.5, "avgpt": 3.0 }));
    for (name, key, sum) in [
        ("TOPIC_PUT_NUMS", TOPIC, 3),
        ("TOPIC_PUT_SIZE", TOPIC, size),
        ("GROUP_GET_SIZE", READER, size),
        ("SNDBCK_PUT_NUMS", READER, 1),
        ("BROKER_GET_NUMS", "DefaultCluster", 3),
    ] {
        assert_eq!(rig.sums(name, key), Some([sum; 3]), "{name}");
    }
    for (pause, sums) in [(SECOND * 60, [0, 3, 3]), (HOUR, [0, 0, 3]), (HOUR * 23, [0, 0, 0])] {
        rig.now += pause;
        assert_eq!(rig.sums("TOPIC_PUT_NUMS", TOPIC), Some(sums));
    }
}

#[test]
fn traffic_is_forgotten_with_its_group_or_topic_whatever_was_under_way() {
    let mut rig = rig_with_three_messages();
    rig.pull(PULL);
    rig.post(RequestCode::PULL_MESSAGE, &PULL, "");
    rig.post(RequestCode::DELETE_SUBSCRIPTIONGROUP, &[("groupName", GROUP)], "");
    assert_eq!(codes(&rig.responses()), [0, 0]);
    assert_eq!([rig.sums("GROUP_GET_NUMS", READER), rig.sums("TOPIC_PUT_NUMS", TOPIC)], [None, Some([3; 3])]);

    rig.pull(PULL);
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "last");
    rig.post(RequestCode::DELETE_TOPIC_IN_BROKER, &[("topic", TOPIC)], "");
    assert_eq!(codes(&rig.responses()), [0, 0]);
    assert_eq!([rig.sums("GROUP_GET_NUMS", READER), rig.sums("TOPIC_PUT_NUMS", TOPIC)], [None, None]);
}

#[test]
fn the_pull_offset_is_ahead_of_the_committed_one_only_while_a_member_has_those_messages() {
    let mut rig = rig_with_three_messages();
    rig.join_with("*");
    rig.pull(PullRequest { max_count: 2, ..PULL });
    assert_eq!(rig.pull_offset(), 2);
    rig.commit_at(3);
    assert_eq!(rig.pull_offset(), 3);

    let reset = ResetOffsetRequest { topic: TOPIC, group: GROUP, ..Default::default() };
    rig.ask(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &reset, "");
    assert_eq!(rig.pull_offset(), 0);
    rig.pull(PULL);
    assert_eq!(rig.pull_offset(), 3);
    rig.ask(RequestCode::UNREGISTER_CLIENT, &[("clientID", "till"), ("consumerGroup", GROUP)], "");
    assert_eq!(rig.pull_offset(), 0);
}

#[test]
fn the_progress_of_all_groups_is_listed_with_its_totals() {
    let mut rig = rig_with_three_messages();
    rig.join_with("*");
    rig.pull(PullRequest { max_count: 2, ..PULL });
    rig.commit_at(1);
    let body = rig.ask(RequestCode::GET_BROKER_CONSUME_STATS, &[("isOrder", "false")], "").body;
    let text = String::from_utf8_lossy(&body);
    let start = r#"{"consumeStatsList":[{"billing":[{"consumeTps":2.0,"offsetTable":{{"topic":"orders","#;
    let progress = r#"{"brokerOffset":3,"consumerOffset":1,"pullOffset":2,"lastTimestamp":1700000000000}"#;
    let end = r#":10911","totalDiff":2,"totalInflightDiff":1}"#;
    assert!(text.starts_with(start) && text.contains(progress) && text.ends_with(end), "{text}");
    let ordered = rig.ask_json(RequestCode::GET_BROKER_CONSUME_STATS, &[("isOrder", "true")]);
    assert_eq!(ordered["consumeStatsList"], json!([]));
}

#[test]
fn all_producers_are_listed_with_their_last_heartbeat() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask_json(RequestCode::GET_ALL_PRODUCER_INFO, &()), json!({ "data": {} }));
    rig.heartbeat("till", &["shop"], Vec::new());
    rig.wait(SECOND);
    let producer = json!({
        "clientId": "till", "remoteIP": "/10.0.0.7:5000", "language": "RUST", "version": crate::wire::VERSION,
        "lastUpdateTimestamp": rig.now.unix_ms - 1000,
    });
    assert_eq!(rig.ask_json(RequestCode::GET_ALL_PRODUCER_INFO, &()), json!({ "data": { "shop": [producer] } }));
}

#[test]
fn a_queues_entries_are_shown_with_what_a_group_would_read() {
    let mut rig = rig_with_three_messages();
    rig.join_with("a");
    let size = rig.stored(TOPIC, 0).len() / 3;
    let header = QueueEntriesRequest { topic: TOPIC, queue_id: 0, offset: 1, count: 10, group: Some(GROUP) };
    let shown = rig.ask_json(RequestCode::QUERY_CONSUME_QUEUE, &header);
    let entries = json!([
        { "physicOffset": size, "physicSize": size, "tagsCode": 98, "eval": false },
        { "physicOffset": 2 * size, "physicSize": size, "tagsCode": 97, "eval": true },
    ]);
    assert_eq!((&shown["queueData"], &shown["maxQueueIndex"]), (&entries, &json!(3)));
    assert_eq!(shown["subscriptionData"]["subString"], "a");
    for empty in [header.offset(3), header.count(0), header.queue_id(1).offset(0)] {
        assert_eq!(rig.ask_json(RequestCode::QUERY_CONSUME_QUEUE, &empty)["queueData"], json!([]));
    }
    for (bad, cause) in [(header.offset(4), "0 to 3"), (header.count(10_001), "10000"), (header.queue_id(9), "id 9")] {
        assert_refused(&rig.ask(RequestCode::QUERY_CONSUME_QUEUE, &bad, ""), ResponseCode::SYSTEM_ERROR, cause);
    }
}

#[test]
fn a_list_of_topics_is_saved_whole_or_not_at_all() {
    let built_in = Rig::new().broker.parts.catalog.topics.names().count() as u32;
    let mut rig = Rig::with(BrokerConfig::default().with_max_topics(built_in + 2));
    let first = json!({ "topicName": "a", "readQueueNums": 2, "attributes": { "+message.type": "FIFO" } });
    let mut update = |others: &[Value]| {
        let body = json!({ "topicConfigList": ([core::slice::from_ref(&first), others].concat()) });
        let response = rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC_LIST, &(), body.to_string());
        rig.crash();
        (response.remark().to_string(), rig.ask(RequestCode::GET_TOPIC_CONFIG, &[("topic", "a")], "").body)
    };
    for (others, cause) in [
        (&[json!({ "topicName": "b", "perm": 9 })][..], r#""b": perm"#),
        (&[json!({ "topicName": "b", "attributes": { "+queue.type": "BatchCQ" } })], "not supported"),
        (&[json!({ "topicName": "b" }), json!({ "topicName": "c" })], "maxTopicNums"),
    ] {
        let (remark, saved) = update(others);
        assert!(remark.contains(cause) && saved.is_empty(), "{remark}");
    }
    let (_, saved) = update(&[json!({ "topicName": "b" }), json!({ "topicName": "b" })]);
    let saved: Value = json::from_slice(&saved).unwrap();
    assert_eq!((&saved["readQueueNums"], &saved["attributes"]), (&json!(2), &json!({ "message.type": "FIFO" })));
}

#[test]
fn a_list_of_groups_is_saved_whole_or_not_at_all() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_groups(4));
    for (names, is_saved) in [(&["a", "no good"][..], false), (&["a", "b", "c"], false), (&["a", "b"], true)] {
        let groups = Vec::from_iter(names.iter().map(|name| json!({ "groupName": name, "retryMaxTimes": 3 })));
        let body = json!({ "groupConfigList": groups }).to_string();
        let response = rig.ask(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST, &(), body);
        rig.crash();
        let max_retries = rig.broker.parts.catalog.groups.get("a").map(|group| group.max_retries);
        assert_eq!((response.head.code == 0, max_retries), (is_saved, is_saved.then_some(3)), "{names:?}");
    }
}

#[test]
fn only_the_queues_of_topics_without_settings_are_cleaned() {
    let mut rig = rig_with_three_messages();
    let topics = ["forgotten", "rmq_sys_REVIVE_LOG_DefaultCluster", "%LMQ%light", TOPIC];
    topics.iter().for_each(|topic| rig.append(&Record::new(topic, b"x")));
    rig.run();
    for _ in 0..2 {
        assert_eq!(rig.ask(RequestCode::CLEAN_UNUSED_TOPIC, &(), "").head.code, 0);
        rig.crash();
        assert_eq!(topics.map(|topic| rig.bounds(topic, 0).max), [0, 1, 1, 4]);
    }
}

#[test]
fn a_store_in_memory_has_no_files_to_remove_and_no_slaves() {
    let mut rig = rig_with_three_messages();
    assert_refused(&rig.ask(RequestCode::DELETE_EXPIRED_COMMITLOG, &(), ""), ResponseCode::SYSTEM_ERROR, "on disk");
    let status = rig.ask_json(RequestCode::GET_BROKER_HA_STATUS, &());
    assert_eq!((&status["master"], &status["haConnectionInfo"]), (&json!(true), &json!([])));
    assert_eq!(status["masterCommitLogMaxOffset"], rig.stored(TOPIC, 0).len());
}

#[test]
fn the_settings_have_every_key_that_export_configs_copies() {
    let listing = Rig::new().ask(RequestCode::GET_BROKER_CONFIG, &(), "").body;
    let listing = String::from_utf8_lossy(&listing);
    let keys = "autoCreateSubscriptionGroup autoCreateTopicEnable brokerClusterName brokerId brokerName brokerRole \
        fileReservedTime filterServerNums flushDiskType maxMessageSize messageDelayLevel msgTraceTopicName \
        slaveReadEnable traceOn traceTopicEnable useTLS";
    for key in keys.split(' ') {
        assert_eq!(listing.lines().filter(|line| line.starts_with(&format!("{key}="))).count(), 1, "{key}");
    }
}

#[test]
fn only_the_answer_to_a_half_message_has_a_transaction_id() {
    let mut rig = Rig::new();
    let half = rig.send_with(&[("TRAN_MSG", "true"), ("PGROUP", "shop"), ("UNIQ_KEY", LOST_KEY)], "x");
    let plain = rig.send_with(&[("UNIQ_KEY", LOST_KEY)], "x");
    assert_eq!([&half, &plain].map(|answer| answer.fields.get("transactionId")), [Some(LOST_KEY), None]);
}
