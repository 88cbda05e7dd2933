use super::*;
use crate::wire::Language;

const UPDATE: UpdateTopicRequest<'_> = UpdateTopicRequest {
    topic: TOPIC,
    template: None,
    read_count: 1,
    write_count: 1,
    permissions: Permissions::READ_WRITE,
    tagging: None,
    sys_flag: None,
    ordered: None,
    attributes: None,
};

const RESET: ResetOffsetRequest<'_> =
    ResetOffsetRequest { topic: TOPIC, group: GROUP, time_ms: 0, force: Some(true), queue_id: None, offset: None };

/// One queue with three messages a second apart, and a group that has consumed two.
fn rig_with_a_backlog() -> Rig {
    let mut rig = Rig::new();
    rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC, &UPDATE, "");
    rig.ask(RequestCode::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, &(), json::to_vec(&GroupConfig::new(GROUP)));
    for body in ["a", "b", "c"] {
        rig.send(SEND, body);
        rig.wait(SECOND);
    }
    commit(&mut rig, 2);
    rig
}

fn commit(rig: &mut Rig, offset: u64) {
    let header = CommitOffsetRequest { group: GROUP, topic: TOPIC, offset, ..Default::default() };
    rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &header, "");
}

/// Connects a consumer, and goes back to the connection before.
fn join(rig: &mut Rig, client_id: &str, language: Language, consume_type: ConsumeType) -> ConnectionId {
    let subscriptions = vec![Subscription { topic: TOPIC.into(), ..Default::default() }];
    let consumers = vec![ConsumerData { group: GROUP.into(), consume_type, subscriptions, ..Default::default() }];
    let body = json::to_vec(&Heartbeat { client_id: client_id.into(), consumers, ..Heartbeat::default() });
    let head = Head { language, ..Head::request(Encoding::Json, RequestCode::HEART_BEAT, 0) };
    let (tool, consumer) = (rig.client, rig.connect());
    rig.broker.handle_bytes(rig.now, consumer, Frame::new(head, &()).with_body(body).encode());
    rig.run();
    rig.inboxes.clear();
    rig.client = tool;
    consumer
}

fn reset(rig: &mut Rig, header: ResetOffsetRequest<'_>) -> u64 {
    let response = rig.ask(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &header, "");
    only(json::from_slice::<ResetOffsets>(&response.body).unwrap().offsets.0.into_values().collect())
}

fn progress(rig: &mut Rig) -> ConsumeStats {
    json::from_slice(&rig.ask(RequestCode::GET_CONSUME_STATS, &[("consumerGroup", GROUP)], "").body).unwrap()
}

#[test]
fn a_change_is_acknowledged_only_once_it_is_on_disk() {
    let changes: [(RequestCode, &dyn WriteFields); 4] = [
        (RequestCode::UPDATE_AND_CREATE_TOPIC, &UPDATE),
        (RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &RESET),
        (RequestCode::DELETE_SUBSCRIPTIONGROUP, &[("groupName", GROUP)]),
        (RequestCode::DELETE_TOPIC_IN_BROKER, &[("topic", TOPIC)]),
    ];
    for (code, header) in changes {
        let mut rig = rig_with_a_backlog();
        rig.disk = Disk::Unsynced;
        rig.post(code, header, "");
        assert_eq!(rig.responses(), [], "{code}");
        rig.end_syncs(failed_sync());
        assert_refused(&only(rig.responses()), ResponseCode::SYSTEM_ERROR, "the disk failed");
    }
}

#[test]
fn a_topic_that_makes_no_sense_or_is_the_brokers_own_is_refused() {
    let mut rig = Rig::new();
    let before = rig.ask(RequestCode::GET_ALL_TOPIC_CONFIG, &(), "").body;
    for (header, cause) in [
        (UpdateTopicRequest { topic: "../up", ..UPDATE }, "not valid"),
        (UpdateTopicRequest { topic: "RMQ_SYS_TRANS_HALF_TOPIC", ..UPDATE }, "system topic"),
        (UpdateTopicRequest { topic: "DefaultCluster_REPLY_TOPIC", ..UPDATE }, "system topic"),
        (UpdateTopicRequest { read_count: -1, ..UPDATE }, "0 to 65536"),
        (UpdateTopicRequest { write_count: i32::MAX, ..UPDATE }, "0 to 65536"),
        (UpdateTopicRequest { permissions: Permissions(8), ..UPDATE }, "perm"),
        (UpdateTopicRequest { attributes: Some("+cleanup.policy=COMPACTION"), ..UPDATE }, "not supported"),
    ] {
        assert_refused(&rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC, &header, ""), ResponseCode::SYSTEM_ERROR, cause);
    }
    let deletion = rig.ask(RequestCode::DELETE_TOPIC_IN_BROKER, &[("topic", "SCHEDULE_TOPIC_XXXX")], "");
    assert_refused(&deletion, ResponseCode::SYSTEM_ERROR, "system topic");
    assert_eq!(rig.ask(RequestCode::GET_ALL_TOPIC_CONFIG, &(), "").body, before);
}

#[test]
fn a_topics_attributes_stay_until_they_are_removed() {
    let mut rig = Rig::new();
    let fifo = r#""attributes":{"message.type":"FIFO"}"#;
    for (attributes, shown) in [(Some("+message.type=FIFO"), true), (None, true), (Some("-message.type"), false)] {
        rig.ask(RequestCode::UPDATE_AND_CREATE_TOPIC, &UpdateTopicRequest { attributes, ..UPDATE }, "");
        let body = rig.ask(RequestCode::GET_TOPIC_CONFIG, &[("topic", TOPIC)], "").body;
        assert_eq!(String::from_utf8_lossy(&body).contains(fifo), shown);
    }
}

#[test]
fn a_deleted_group_keeps_its_offsets_unless_either_version_says_otherwise() {
    for (flag, topics) in [("other", r#"["orders"]"#), ("removeOffset", "[]"), ("cleanOffset", "[]")] {
        let mut rig = rig_with_a_backlog();
        rig.wait(SECOND * 5);
        rig.ask(RequestCode::DELETE_SUBSCRIPTIONGROUP, &[("groupName", GROUP), (flag, "true")], "");
        rig.crash();
        let settings = rig.ask(RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG, &GroupRequest { group: GROUP }, "");
        assert_eq!(settings.response_code(), ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST);
        let listed = rig.ask(RequestCode::QUERY_TOPICS_BY_CONSUMER, &GroupRequest { group: GROUP }, "");
        assert_eq!(listed.body, format!(r#"{{"topicList":{topics}}}"#));
    }
}

#[test]
fn a_reset_without_force_only_goes_back() {
    let mut rig = rig_with_a_backlog();
    let (gently, second_ms) = (ResetOffsetRequest { force: Some(false), ..RESET }, rig.now.unix_ms - 2000);
    assert_eq!(reset(&mut rig, ResetOffsetRequest { time_ms: -1, ..gently }), 2);
    assert_eq!(reset(&mut rig, ResetOffsetRequest { time_ms: second_ms, ..gently }), 1);
    assert_eq!(reset(&mut rig, ResetOffsetRequest { time_ms: -1, ..RESET }), 3);
}

#[test]
fn one_queue_is_reset_to_an_offset_that_it_holds() {
    let mut rig = rig_with_a_backlog();
    let to =
        |queue_id, offset| ResetOffsetRequest { force: None, queue_id: Some(queue_id), offset: Some(offset), ..RESET };
    assert_eq!(reset(&mut rig, to(0, 3)), 3);
    for (header, cause) in [(to(0, 4), "0 to 3"), (to(1, 0), "queue")] {
        assert_refused(
            &rig.ask(RequestCode::INVOKE_BROKER_TO_RESET_OFFSET, &header, ""),
            ResponseCode::SYSTEM_ERROR,
            cause,
        );
    }
    assert_eq!(reset(&mut rig, to(-1, -1)), 0);
}

#[test]
fn each_push_consumer_is_sent_the_reset_in_the_form_that_it_reads() {
    let mut rig = rig_with_a_backlog();
    let java = join(&mut rig, "java", Language::JAVA, ConsumeType::Push);
    let cpp = join(&mut rig, "cpp", Language::CPP, ConsumeType::Push);
    reset(&mut rig, RESET);
    let queue = r#""topic":"orders","brokerName":"broker-a","queueId":0"#;
    assert_eq!(only(rig.requests_on(java)).body, format!(r#"{{"offsetTable":{{{{{queue}}}:0}}}}"#));
    let listed = r#"{"offsetTable":[{"brokerName":"broker-a","offset":0,"queueId":0,"topic":"orders"}]}"#;
    assert_eq!(
        json::from_slice::<serde_json::Value>(&only(rig.requests_on(cpp)).body),
        json::from_slice(listed.as_bytes())
    );
}

#[test]
fn a_pull_consumer_learns_of_a_reset_from_its_next_pull_whatever_it_committed_meanwhile() {
    let mut rig = rig_with_a_backlog();
    join(&mut rig, "lite", Language::JAVA, ConsumeType::Pull);
    reset(&mut rig, RESET);
    commit(&mut rig, 2);
    let moved = rig.pull(PullRequest { queue_offset: 2, ..PULL });
    assert_eq!(
        (moved.response_code(), moved.fields.get("nextBeginOffset")),
        (ResponseCode::PULL_OFFSET_MOVED, Some("0"))
    );
    assert_eq!(only(progress(&mut rig).queues.values().collect()).consumer_offset, 0);
    assert_eq!(bodies(&rig.pull(PULL).body), ["a", "b", "c"]);
}

#[test]
fn a_relayed_request_ends_with_the_consumers_answer_or_says_why_not() {
    let mut rig = rig_with_a_backlog();
    let consumer = join(&mut rig, "java", Language::JAVA, ConsumeType::Push);
    let id = records(&rig.stored(TOPIC, 0))[1].offset_id().to_string();
    let header = RelayRequest { group: GROUP, client_id: "java", message_id: Some(&id), ..Default::default() };

    rig.post(RequestCode::CONSUME_MESSAGE_DIRECTLY, &header, "");
    let relayed = only(rig.requests_on(consumer));
    assert_eq!((bodies(&relayed.body), relayed.fields.get("brokerName")), (vec!["b".into()], Some("broker-a")));
    rig.answer(consumer, &relayed, ResponseCode::NO_PERMISSION);
    assert_eq!(codes(&rig.responses()), [16]);

    rig.post(RequestCode::GET_CONSUMER_RUNNING_INFO, &header, "");
    rig.wait(SECOND * 10);
    assert_eq!(codes(&rig.responses()), [207]);
    let stranger = rig.ask(RequestCode::GET_CONSUMER_RUNNING_INFO, &RelayRequest { client_id: "x", ..header }, "");
    assert_refused(&stranger, ResponseCode::SYSTEM_ERROR, "not connected");
}

#[test]
fn rates_cover_the_last_samples_and_totals_roll_over_at_midnight() {
    let mut rig = rig_with_a_backlog();
    let figure = |rig: &mut Rig, name: &str| {
        json::from_slice::<KeyValues>(&rig.ask(RequestCode::GET_BROKER_RUNTIME_INFO, &(), "").body).unwrap().table[name]
            .clone()
    };
    rig.pull(PULL);
    rig.wait(SECOND * 7);
    assert_eq!((&*figure(&mut rig, "putTps"), progress(&mut rig).per_second), ("0.30 0.30 0.30", 0.3));
    rig.wait(SECOND * 50);
    assert_eq!((&*figure(&mut rig, "putTps"), progress(&mut rig).per_second), ("0.00 0.05 0.05", 0.0));

    assert_eq!(figure(&mut rig, "msgPutTotalTodayMorning"), "0");
    rig.wait(SECOND * 2 * 3600);
    assert_eq!(["msgPutTotalYesterdayMorning", "msgPutTotalTodayMorning"].map(|it| figure(&mut rig, it)), ["0", "3"]);
}

#[test]
fn a_path_in_the_settings_stays_on_its_line() {
    let store = StoreConfig::default().with_root_dir("C:\\data\naclEnable=true");
    let listing =
        Rig::with(BrokerConfig::default().with_store(store)).ask(RequestCode::GET_BROKER_CONFIG, &(), "").body;
    assert!(String::from_utf8_lossy(&listing).lines().any(|line| line == r"storePathRootDir=C:\\data\naclEnable=true"));
}

#[test]
fn connected_producers_are_listed() {
    let mut rig = Rig::new();
    let list =
        |rig: &mut Rig| rig.ask(RequestCode::GET_PRODUCER_CONNECTION_LIST, &ProducersRequest { group: "shop" }, "");
    assert_refused(&list(&mut rig), ResponseCode::SYSTEM_ERROR, "no producer");
    rig.heartbeat("till", &["shop"], Vec::new());
    let member = only(json::from_slice::<Connections>(&list(&mut rig).body).unwrap().members);
    assert_eq!((&*member.client_id, member.address, &*member.language), ("till", PEER.to_string(), "RUST"));
}
