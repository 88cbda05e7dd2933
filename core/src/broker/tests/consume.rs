use super::*;
use crate::wire::Queue;

pub(super) const WAITING: PullRequest<'_> = PullRequest { flags: PullFlags(6), ..PULL };
const QUEUE: QueueRequest<'_> = QueueRequest { topic: TOPIC, queue_id: 0, broker_name: None };
const PROGRESS: QueryOffsetRequest<'_> =
    QueryOffsetRequest { group: GROUP, topic: TOPIC, queue_id: 0, zero_if_missing: None, broker_name: None };

pub(super) fn consumer(expression: &str, version: i64) -> Vec<ConsumerData> {
    let subscription =
        Subscription { topic: TOPIC.into(), expression: expression.into(), version, ..Default::default() };
    vec![ConsumerData { group: GROUP.into(), subscriptions: vec![subscription], ..Default::default() }]
}

fn outcome(response: &Frame) -> (i32, u64) {
    (response.head.code, response.fields.parse::<PullResponse>().unwrap().next_offset)
}

fn members(rig: &mut Rig) -> Vec<String> {
    let response = rig.ask(RequestCode::GET_CONSUMER_LIST_BY_GROUP, &MembersRequest { group: GROUP }, "");
    json::from_slice::<MemberList>(&response.body).unwrap_or_default().client_ids
}

fn offset(rig: &mut Rig, code: RequestCode, fields: &dyn WriteFields) -> Option<i64> {
    rig.ask(code, fields, "").fields.parse().ok().map(|OffsetResponse { offset }| offset)
}

#[test]
fn a_pull_outside_the_queue_is_told_where_to_go_on() {
    let mut rig = Rig::new();
    rig.store = MemoryStore::new(1 << 20, SECOND, &[]);
    rig.send(SEND, "expires");
    rig.wait(SECOND * 2);
    rig.send(SEND, "stays");
    let cases = [
        (0, -1, (21, 1)),
        (0, 0, (21, 1)),
        (0, 1, (0, 2)),
        (0, 2, (19, 2)),
        (0, 3, (21, 2)),
        (1, 0, (19, 0)),
        (1, 5, (21, 0)),
    ];
    for (queue_id, queue_offset, expected) in cases {
        assert_eq!(
            outcome(&rig.pull(PullRequest { queue_id, queue_offset, ..PULL })),
            expected,
            "{queue_id} {queue_offset}"
        );
    }
    assert_eq!(offset(&mut rig, RequestCode::GET_MIN_OFFSET, &QUEUE), Some(1));
    assert_eq!(offset(&mut rig, RequestCode::GET_MAX_OFFSET, &QUEUE), Some(2));
    assert_eq!(offset(&mut rig, RequestCode::QUERY_CONSUMER_OFFSET, &PROGRESS), None);
}

#[test]
fn under_sync_flush_no_consumer_gets_past_a_position_that_a_power_loss_could_give_to_another_message() {
    let mut rig = Rig::with(sync_flush());
    rig.send_with(&[("TAGS", "other")], "synced");
    rig.disk = Disk::Unsynced;
    assert_eq!(rig.send_with(&[("WAIT", "false")], "unsynced").head.code, 0);
    assert_eq!(bodies(&rig.pull(PULL).body), ["synced"]);
    assert_eq!(outcome(&rig.pull(PullRequest { expression: Some("paid"), ..PULL })), (20, 1));
    assert_eq!(outcome(&rig.pull(PullRequest { queue_offset: 2, ..PULL })), (19, 2));
    assert_eq!(offset(&mut rig, RequestCode::GET_MAX_OFFSET, &QUEUE), Some(1));

    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_offset: 1, ..WAITING }, "");
    assert_eq!(rig.responses(), []);
    rig.end_syncs(Ok(()));
    assert_eq!(bodies(&only(rig.responses()).body), ["unsynced"]);
}

#[test]
fn a_message_whose_sync_failed_is_served_after_the_next_one_without_a_further_send() {
    let mut rig = Rig::with(sync_flush());
    rig.send(SendRequest { queue_id: 1, ..SEND }, "creates the topic");
    rig.disk = Disk::Unsynced;
    rig.send_with(&[("WAIT", "false")], "acknowledged");
    rig.end_syncs(failed_sync());
    assert_eq!(outcome(&rig.pull(PULL)), (19, 0));
    rig.wait(SECOND * 5);
    assert_eq!(bodies(&rig.pull(PULL).body), ["acknowledged"]);
}

#[test]
fn each_bad_pull_gets_its_code() {
    let mut rig = Rig::new();
    rig.send(SEND, "x");
    rig.put_group(GroupConfig { may_consume: false, ..GroupConfig::new("paused") });
    rig.put_topic(TopicConfig::new("sealed", 1, Permissions::WRITE));
    let sql = PullRequest { expression_type: Some("SQL92"), expression: Some("a > 1"), ..PULL };
    let cases = [
        (PullRequest { group: "paused", ..PULL }, 16, "consumeEnable"),
        (PullRequest { topic: "none", ..PULL }, 17, "\"none\""),
        (PullRequest { topic: "sealed", ..PULL }, 16, "may not be read"),
        (PullRequest { queue_id: 4, ..PULL }, 1, "has 4 queues"),
        (PullRequest { expression: Some("a >"), ..sql }, 23, "character"),
        (sql, 1, "enablePropertyFilter"),
        (PullRequest { flags: PullFlags(0), ..PULL }, 24, "no heartbeat"),
    ];
    for (header, code, cause) in cases {
        assert_refused(&rig.pull(header), ResponseCode(code), cause);
    }
    rig = Rig::with(BrokerConfig::default().with_auto_create_groups(false));
    assert_refused(&rig.pull(PULL), ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST, "updateSubGroup");
}

#[test]
fn a_group_that_apache_5_has_barred_from_a_topic_stays_so_until_it_is_deleted() {
    let mut rig = Rig::new();
    rig.inherit("subscriptionGroup.json", r#"{"forbiddenTable":{"billing":{"orders":4}}}"#);
    rig.send(SEND, "x");
    rig.restart();
    assert_refused(&rig.pull(PULL), ResponseCode::NO_PERMISSION, "forbiddenTable");
    let others = [PullRequest { group: "other", ..PULL }, PullRequest { topic: "DefaultCluster", ..PULL }];
    assert_eq!(codes(&others.map(|pull| rig.pull(pull))), [0, 19]);
    rig.broker.parts.catalog.groups.remove(0, GROUP);
    assert_eq!(bodies(&rig.pull(PULL).body), ["x"]);
}

#[test]
fn a_pull_is_capped_by_count_and_size_but_never_empty() {
    let mut rig = Rig::new();
    for _ in 0..300 {
        rig.send(SEND, "x");
    }
    assert_eq!(outcome(&rig.pull(PullRequest { max_count: 1000, ..PULL })), (0, 256));
    assert_eq!(outcome(&rig.pull(PullRequest { max_count: 3, ..PULL })), (0, 3));
    assert_eq!(outcome(&rig.pull(PullRequest { max_bytes: Some(1), ..PULL })), (0, 1));
}

#[test]
fn a_held_pull_is_woken_at_once_or_ends_on_time() {
    let mut rig = Rig::new();
    rig.send(SendRequest { queue_id: 1, ..SEND }, "elsewhere");
    rig.post(RequestCode::LITE_PULL_MESSAGE, &WAITING, "");
    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_id: 2, ..WAITING }, "");
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "wakes");
    assert_eq!(bodies(&rig.responses()[1].body), ["wakes"]);

    rig.wait(SECOND * 15 - MILLISECOND);
    assert_eq!(rig.responses(), []);
    rig.wait(MILLISECOND);
    assert_eq!(outcome(&only(rig.responses())), (19, 0));
}

#[test]
fn a_held_pull_passes_over_what_it_does_not_want() {
    let mut rig = Rig::new();
    rig.send_with(&[("TAGS", "other")], "0");
    let paid = PullRequest { expression: Some("paid || 好"), ..WAITING };
    assert_eq!(outcome(&rig.pull(paid)), (20, 1));

    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_offset: 1, ..paid }, "");
    rig.send_with(&[("TAGS", "other")], "1");
    rig.wait(SECOND * 15);
    assert_eq!(outcome(&only(rig.responses())), (20, 2));

    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { queue_offset: 2, ..paid }, "");
    rig.send(SEND, "2");
    rig.post(RequestCode::SEND_MESSAGE, &SendRequest { properties: Some("TAGS\x01好"), ..SEND }, "3");
    assert_eq!(bodies(&rig.responses()[1].body), ["3"]);
}

#[test]
fn a_closed_connection_leaves_no_pull_parked() {
    let mut rig = Rig::new();
    rig.post(RequestCode::PULL_MESSAGE, &PullRequest { topic: "DefaultCluster", ..WAITING }, "");
    assert_eq!(rig.broker.stats().parked_pulls, 1);
    rig.broker.handle_closed(rig.now, rig.client, "reset");
    assert_eq!(rig.broker.stats().parked_pulls, 0);
}

#[test]
fn an_sql_filter_reads_the_properties() {
    let mut rig = Rig::with(BrokerConfig::default().with_sql_filters(true));
    for amount in ["5", "50", "many", "500"] {
        rig.send_with(&[("amount", amount)], amount);
    }
    let response = rig.pull(PullRequest { expression_type: Some("SQL92"), expression: Some("amount > 10"), ..PULL });
    assert_eq!((bodies(&response.body), outcome(&response)), (vec!["50".into(), "500".into()], (0, 4)));
}

#[test]
fn a_pull_uses_the_newest_subscription_of_its_group() {
    let mut rig = Rig::new();
    rig.send_with(&[("TAGS", "old")], "old");
    rig.send_with(&[("TAGS", "new")], "new");
    rig.heartbeat("a", &[], consumer("old", 1));
    let pull = PullRequest { flags: PullFlags(0), subscription_version: 2, ..PULL };
    assert_eq!(rig.pull(pull).response_code(), ResponseCode::SUBSCRIPTION_NOT_LATEST);

    rig.heartbeat("a", &[], consumer("new", 2));
    rig.heartbeat("a", &[], consumer("old", 1));
    assert_eq!(bodies(&rig.pull(pull).body), ["new"]);
    rig.heartbeat("a", &[], vec![ConsumerData { group: GROUP.into(), ..Default::default() }]);
    assert_eq!(rig.pull(pull).response_code(), ResponseCode::SUBSCRIPTION_NOT_EXIST);
}

#[test]
fn a_short_heartbeat_keeps_the_subscriptions_and_asks_for_a_whole_one() {
    let mut rig = Rig::new();
    rig.send(SEND, "x");
    assert_eq!(rig.heartbeat("a", &[], consumer("*", 1)).fields.entries().count(), 0);
    rig.connect();
    let short = r#"{"clientID":"b","consumerDataSet":[{"groupName":"billing","subscriptionDataSet":[]}],
        "heartbeatFingerprint":7,"withoutSub":true}"#;
    assert_eq!(rig.ask(RequestCode::HEART_BEAT, &(), short).fields.get("IS_SUB_CHANGE"), Some("true"));
    assert_eq!(members(&mut rig), ["a", "b"]);
    assert_eq!(bodies(&rig.pull(PullRequest { flags: PullFlags(0), ..PULL }).body), ["x"]);
}

#[test]
fn members_are_told_of_each_change_and_only_then() {
    let mut rig = Rig::new();
    let first = rig.client;
    let notices = |rig: &mut Rig| codes(&rig.requests_on(first));
    rig.heartbeat("a", &[], consumer("*", 1));
    assert_eq!(notices(&mut rig), [40]);
    assert!(rig.broker.parts.catalog.topics.get("%RETRY%billing").is_some());
    rig.heartbeat("a", &[], consumer("*", 2));
    assert_eq!(notices(&mut rig), [0; 0]);

    let unregister = UnregisterClientRequest { client_id: "b", producer_group: None, consumer_group: Some(GROUP) };
    let departures: [&dyn Fn(&mut Rig); 3] = [
        &|rig| drop(rig.ask(RequestCode::UNREGISTER_CLIENT, &unregister, "")),
        &|rig| rig.broker.handle_closed(rig.now, rig.client, "reset"),
        &|rig| {
            rig.wait(SECOND * 100);
            rig.client = first;
            rig.heartbeat("a", &[], consumer("*", 2));
            rig.wait(SECOND * 30);
        },
    ];
    for depart in departures {
        rig.connect();
        rig.heartbeat("b", &[], consumer("*", 1));
        assert_eq!((notices(&mut rig), members(&mut rig).join(" ")), (vec![40], "a b".into()));
        depart(&mut rig);
        rig.client = first;
        assert_eq!((notices(&mut rig), members(&mut rig).join(" ")), (vec![40], "a".into()));
    }
}

#[test]
fn a_client_that_has_reconnected_is_listed_once() {
    let mut rig = Rig::new();
    for _ in 0..2 {
        rig.connect();
        rig.heartbeat("a", &[], consumer("*", 1));
    }
    assert_eq!(members(&mut rig), ["a"]);
}

#[test]
fn a_bad_group_in_a_heartbeat_does_not_cost_the_others_their_place() {
    let mut rig = Rig::new();
    let groups = [vec![ConsumerData { group: "a@b".into(), ..Default::default() }], consumer("*", 1)].concat();
    assert_refused(&rig.heartbeat("a", &[], groups), ResponseCode::SYSTEM_ERROR, "\"a@b\"");
    assert_eq!(members(&mut rig), ["a"]);
}

#[test]
fn offsets_are_committed_by_request_or_by_pull_and_outlive_a_crash() {
    let mut rig = Rig::new();
    for _ in 0..3 {
        rig.send(SEND, "x");
    }
    let query = |rig: &mut Rig, header| offset(rig, RequestCode::QUERY_CONSUMER_OFFSET, &header as &dyn WriteFields);
    assert_eq!(query(&mut rig, PROGRESS), Some(0));
    assert_eq!(query(&mut rig, QueryOffsetRequest { zero_if_missing: Some(false), ..PROGRESS }), None);

    rig.pull(PullRequest { flags: PullFlags::COMMIT | PullFlags::EXPRESSION, commit_offset: 2, ..PULL });
    assert_eq!(query(&mut rig, PROGRESS), Some(2));
    let commit = CommitOffsetRequest { group: GROUP, topic: TOPIC, queue_id: 0, offset: 1, broker_name: None };
    rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &commit, "");
    rig.wait(SECOND * 5);
    rig.crash();
    assert_eq!(query(&mut rig, PROGRESS), Some(1));
    assert_eq!(only(rig.broker.progress().collect()).lag, 2);
    let saved = r#"{"dataVersion":{"counter":2,"timestamp":1700000000000},"offsetTable":{"orders@billing":{0:1}}}"#;
    assert_eq!(rig.store.recovered().documents["consumerOffset.json"], saved);
}

#[test]
fn a_lock_keeps_others_out_until_it_is_released_or_runs_out() {
    let mut rig = Rig::new();
    let request = |rig: &mut Rig, code, client: &str, group: &str, ids: &[u32]| {
        let queues = ids.iter().map(|&id| Queue::new(TOPIC, "broker-a", id)).collect();
        let response =
            rig.ask(code, &(), json::to_vec(&LockRequest { client_id: client.into(), group: group.into(), queues }));
        let held: LockResponse = json::from_slice(&response.body).unwrap_or_default();
        held.queues.iter().map(|queue| queue.id).collect::<Vec<_>>()
    };
    let (lock, unlock) = (RequestCode::LOCK_BATCH_MQ, RequestCode::UNLOCK_BATCH_MQ);
    assert_eq!(request(&mut rig, lock, "a", GROUP, &[0, 1, 2]), [0, 1, 2]);
    assert_eq!(request(&mut rig, lock, "b", "other", &[0]), [0]);
    request(&mut rig, unlock, "b", GROUP, &[0]);
    request(&mut rig, unlock, "a", GROUP, &[1]);
    assert_eq!(request(&mut rig, lock, "b", GROUP, &[0, 1, 2]), [1]);
    rig.wait(SECOND * 59);
    assert_eq!(request(&mut rig, lock, "a", GROUP, &[0]), [0]);
    rig.wait(SECOND);
    assert_eq!(request(&mut rig, lock, "b", GROUP, &[0, 2]), [2]);
}

#[test]
fn a_search_by_time_skips_nothing_and_repeats_nothing() {
    let mut rig = Rig::new();
    let start_ms = rig.now.unix_ms;
    for _ in 0..3 {
        rig.send(SEND, "x");
        rig.wait(SECOND);
    }
    for (after_ms, boundary, expected) in [
        (-5, None, 0),
        (1, None, 1),
        (1000, None, 1),
        (2001, None, 3),
        (1999, Some("UPPER"), 1),
        (-5, Some("UPPER"), 0),
    ] {
        let search = SearchOffsetRequest { topic: TOPIC, time_ms: start_ms + after_ms, boundary, ..Default::default() };
        assert_eq!(offset(&mut rig, RequestCode::SEARCH_OFFSET_BY_TIMESTAMP, &search), Some(expected), "{after_ms}");
    }
    let earliest = rig.ask(RequestCode::GET_EARLIEST_MSG_STORETIME, &QUEUE, "");
    assert_eq!(earliest.fields.parse(), Ok(StoreTimeResponse { time_ms: start_ms }));
}

#[test]
fn messages_are_found_by_key_and_by_id() {
    let mut rig = Rig::new();
    rig.send_with(&[("KEYS", "a b"), ("UNIQ_KEY", "U1")], "first");
    let second = log_offset(&rig.send_with(&[("KEYS", "b")], "second"));
    let mut find = |key| {
        let query = QueryMessageRequest { topic: TOPIC, key, max_count: 8, end_ms: i64::MAX, ..Default::default() };
        let response = rig.ask(RequestCode::QUERY_MESSAGE, &query, "");
        (response.head.code, bodies(&response.body).join(" "))
    };
    assert_eq!(
        [find("b"), find("U1"), find("c")],
        [(0, "second first".into()), (0, "first".into()), (22, String::new())]
    );

    let mut view =
        |log_offset| rig.ask(RequestCode::VIEW_MESSAGE_BY_ID, &ViewMessageRequest { log_offset, topic: None }, "");
    assert_eq!(bodies(&view(second).body), ["second"]);
    assert_refused(&view(second + 1), ResponseCode::SYSTEM_ERROR, "no message");
}

#[test]
fn a_topic_that_is_deleted_and_made_again_starts_afresh() {
    let mut rig = Rig::new();
    rig.send(SEND, "old");
    rig.post(
        RequestCode::PULL_MESSAGE,
        &PullRequest { flags: PullFlags(7), commit_offset: 1, queue_offset: 1, ..PULL },
        "",
    );
    rig.delete_topic(TOPIC);
    assert_eq!(outcome(&only(rig.responses())), (21, 0));
    rig.send(SEND, "new");
    assert_eq!(offset(&mut rig, RequestCode::QUERY_CONSUMER_OFFSET, &PROGRESS), Some(0));
    assert_eq!(bodies(&rig.pull(PULL).body), ["new"]);
}

#[test]
fn an_offset_past_its_queues_end_is_pulled_back_at_the_start() {
    let mut rig = Rig::new();
    rig.send(SEND, "x");
    let commit = CommitOffsetRequest { group: GROUP, topic: TOPIC, queue_id: 0, offset: 5, broker_name: None };
    rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &commit, "");
    rig.restart();
    assert_eq!(offset(&mut rig, RequestCode::QUERY_CONSUMER_OFFSET, &PROGRESS), Some(1));
}
