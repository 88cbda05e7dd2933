//! What the broker tells of a group's failing path: its waiting retries, its dead letters, and members that disagree.

use super::*;

fn send_back(rig: &mut Rig, group: &str, log_offset: u64, delay_level: i32) {
    let header = SendBackRequest { group, log_offset, delay_level, ..Default::default() };
    assert_eq!(rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &header, "").head.code, 0);
}

fn waiting_retries(rig: &mut Rig, group: &str) -> Option<u64> {
    let answer = rig.ask(RequestCode::GET_CONSUME_STATS, &ConsumersRequest { group, ..Default::default() }, "");
    json::from_slice::<ConsumeStats>(&answer.body).unwrap().waiting_retries
}

fn commit(rig: &mut Rig, group: &str, queue_id: u32, offset: u64) {
    let header = CommitOffsetRequest { group, topic: TOPIC, queue_id, offset, ..Default::default() };
    assert_eq!(rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &header, "").head.code, 0);
}

fn survey(rig: &mut Rig) -> Vec<GroupLag> {
    rig.broker.request_group_lags(rig.now);
    rig.run();
    let lags = |event| if let Event::GroupLags(lags) = event { Some(lags) } else { None };
    only(rig.events().into_iter().filter_map(lags).collect())
}

#[test]
fn a_retry_counts_for_its_group_until_its_delay_is_over_also_after_a_restart() {
    let mut rig = Rig::new();
    let failed = log_offset(&rig.send(SEND, "failed"));
    for _ in 0..300 {
        send_back(&mut rig, "a", failed, 3);
        send_back(&mut rig, "a", failed, 4);
        send_back(&mut rig, "b", failed, 3);
        rig.send_with(&[("DELAY", "3")], "no retry");
    }
    let counts = |rig: &mut Rig| ["a", "b", "c"].map(|group| waiting_retries(rig, group).unwrap());
    assert_eq!(counts(&mut rig), [600, 300, 0]);
    rig.wait(11 * SECOND);
    assert_eq!(counts(&mut rig), [300, 0, 0]);
    rig.restart();
    rig.run();
    assert_eq!(counts(&mut rig), [300, 0, 0]);
    rig.wait(20 * SECOND);
    assert_eq!(counts(&mut rig), [0, 0, 0]);
}

#[test]
fn a_retry_that_waits_on_a_timer_counts_once_all_the_way() {
    let mut rig = Rig::new();
    let properties = PropertiesBuf::from_iter([("TIMER_DELAY_MS", "12345")]);
    rig.send(SendRequest { topic: "%RETRY%a", properties: Some(properties.as_str()), ..SEND }, "later");
    for _ in 0..12 {
        rig.wait(SECOND);
        assert_eq!(waiting_retries(&mut rig, "a"), Some(1));
    }
    rig.wait(SECOND);
    assert_eq!(waiting_retries(&mut rig, "a"), Some(0));
}

#[test]
fn retries_are_unknown_until_they_are_counted_and_go_with_their_topic() {
    let mut rig = Rig::new();
    let failed = log_offset(&rig.send(SEND, "failed"));
    send_back(&mut rig, "a", failed, 5);
    rig.crash();
    assert_eq!(rig.broker.parts.schedule.waiting_retries(), None);
    rig.run();
    assert_eq!(waiting_retries(&mut rig, "a"), Some(1));
    rig.delete_topic("%RETRY%a");
    assert_eq!(waiting_retries(&mut rig, "a"), Some(0));
    rig.restart();
    rig.run();
    assert_eq!(waiting_retries(&mut rig, "a"), Some(0));
}

#[test]
fn a_survey_gives_each_group_its_lag_oldest_message_retries_and_dead_letters() {
    let mut rig = Rig::new();
    rig.put_topic(TopicConfig::new(TOPIC, 300, Permissions::READ_WRITE));
    let first = log_offset(&rig.send(SEND, "first"));
    rig.wait(7 * SECOND);
    for queue_id in 0..300 {
        rig.send(SendRequest { queue_id, ..SEND }, "later");
        commit(&mut rig, "behind", queue_id.cast_unsigned(), 0);
    }
    commit(&mut rig, "failing", 0, 2);
    send_back(&mut rig, "failing", first, 5);
    send_back(&mut rig, "failing", first, -1);
    rig.heartbeat("one", &[], vec![consumer("failing", &[(TOPIC, "*")])]);
    rig.wait(2 * SECOND);

    let lag = |group: &str| GroupLag { group: group.into(), waiting_retries: Some(0), ..GroupLag::default() };
    let expected = [
        GroupLag { lag: 301, oldest_waiting: Some(9 * SECOND), ..lag("behind") },
        GroupLag { member_count: 1, waiting_retries: Some(1), dead_letters: 1, ..lag("failing") },
    ];
    assert_eq!(survey(&mut rig), expected);
}

#[test]
fn a_survey_of_many_offsets_lets_sends_in_and_finds_the_age_of_the_greatest_lag() {
    let mut rig = Rig::new();
    rig.send(SEND, "first");
    rig.send(SEND, "second");
    for serial in 0..12_000 {
        rig.broker.parts.catalog.offsets.set(0, &format!("g{serial}"), TOPIC, 0, 1);
    }
    rig.broker.parts.catalog.offsets.set(0, "last", TOPIC, 0, 0);
    let lags = |event| if let Event::GroupLags(lags) = event { Some(lags) } else { None };

    rig.broker.request_group_lags(rig.now);
    assert_eq!(rig.send(SendRequest { queue_id: 1, ..SEND }, "meanwhile").head.code, 0);
    rig.broker.request_group_lags(rig.now);
    assert_eq!(rig.events().into_iter().find_map(lags), None);

    rig.wait(SECOND);
    let lags = only(rig.events().into_iter().filter_map(lags).collect());
    assert_eq!((lags.len(), lags.iter().map(|it| it.lag).sum::<u64>()), (12_001, 12_002));
    assert_eq!(lags.iter().filter(|it| it.oldest_waiting.is_some()).count(), 10_000);
    assert!(lags.iter().any(|it| it.group == "last" && it.oldest_waiting.is_some()));
}

#[test]
fn a_scan_sees_each_offset_once_although_the_group_at_its_position_goes() {
    let mut rig = Rig::new();
    for (group, queue_id) in ["a", "b", "c"].into_iter().flat_map(|group| (0..1500).map(move |id| (group, id))) {
        rig.broker.parts.catalog.offsets.set(0, group, TOPIC, queue_id, 0);
    }
    let mut seen = Vec::new();
    let mut slice = |rig: &Rig, from: &ScanPosition| {
        rig.broker.scan_progress(from, |progress| seen.push((String::from(progress.group), progress.queue_id)))
    };
    let in_b = slice(&rig, &ScanPosition::default()).unwrap();
    rig.broker.parts.catalog.offsets.remove(0, |group, _| group == "b");
    assert_eq!(slice(&rig, &in_b), None);
    seen.retain(|(group, _)| group != "b");
    assert_eq!(seen, Vec::from_iter(rig.broker.progress().map(|it| (String::from(it.group), it.queue_id))));
}

#[test]
fn a_scan_sees_each_queue_once() {
    let mut rig = Rig::new();
    for topic in ["a", "b", "c"] {
        rig.put_topic(TopicConfig::new(topic, 1000, Permissions::READ_WRITE));
        (0..1000).for_each(|queue_id| _ = rig.send(SendRequest { topic, queue_id, ..SEND }, "x"));
    }
    let mut seen = Vec::new();
    let mut slice = |from| rig.broker.scan_queues(&from, |topic, id, _| seen.push((String::from(topic), id)));
    let in_c = slice(ScanPosition::default()).unwrap();
    assert_eq!(slice(in_c), None);
    assert_eq!(seen, Vec::from_iter(rig.broker.queues().map(|(topic, id, _)| (String::from(topic), id))));
}

#[test]
fn a_survey_leaves_out_redriven_dead_letters_and_the_group_that_marks_them() {
    let mut rig = Rig::new();
    let failed = log_offset(&rig.send(SEND, "failed"));
    for _ in 0..3 {
        send_back(&mut rig, "failing", failed, -1);
    }
    for (offset, dead_letters) in [(0, 3), (2, 1), (3, 0)] {
        let header =
            CommitOffsetRequest { group: "TOOLS_CONSUMER", topic: "%DLQ%failing", offset, ..Default::default() };
        assert_eq!(rig.ask(RequestCode::UPDATE_CONSUMER_OFFSET, &header, "").head.code, 0);
        let lag = only(survey(&mut rig));
        assert_eq!((&*lag.group, lag.dead_letters), ("failing", dead_letters));
    }
}

fn consumer(group: &str, subscriptions: &[(&str, &str)]) -> ConsumerData {
    let subscription = |&(topic, expression): &(&str, &str)| Subscription {
        topic: topic.into(),
        expression: expression.into(),
        ..Subscription::default()
    };
    ConsumerData {
        group: group.into(),
        consume_type: ConsumeType::Push,
        subscriptions: subscriptions.iter().map(subscription).collect(),
        ..ConsumerData::default()
    }
}

/// What is reported when two members take turns with their heartbeats.
fn disagreements(first: &[(&str, &str)], second: &[(&str, &str)]) -> Vec<String> {
    let mut rig = Rig::new();
    let connections = [rig.connect(), rig.connect()];
    for _ in 0..3 {
        for (connection, (id, subscriptions)) in connections.into_iter().zip([("one", first), ("two", second)]) {
            rig.client = connection;
            rig.heartbeat(id, &[], vec![consumer(GROUP, subscriptions)]);
        }
    }
    let describe = |event| match event {
        Event::SubscriptionsDiffer { group, topic, members } => Some(format!("{group} {topic} {members:?}")),
        _ => None,
    };
    rig.events().into_iter().filter_map(describe).collect()
}

#[test]
fn members_that_filter_differently_are_named_once() {
    assert_eq!(
        disagreements(&[(TOPIC, "x")], &[(TOPIC, "y")]),
        [r#"billing orders [("one", Some("x")), ("two", Some("y"))]"#]
    );
    assert_eq!(
        disagreements(&[(TOPIC, "*")], &[(TOPIC, "*"), ("refunds", "*")]),
        [r#"billing refunds [("two", Some("*")), ("one", None)]"#]
    );
}

#[test]
fn the_same_tags_in_other_words_are_no_disagreement() {
    assert_eq!(disagreements(&[(TOPIC, "x||y")], &[(TOPIC, " y || x"), ("%RETRY%billing", "*")]), [""; 0]);
    assert_eq!(disagreements(&[(TOPIC, "")], &[(TOPIC, "*")]), [""; 0]);
}
