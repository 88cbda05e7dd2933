//! Dividing queues for consumers, and request modes.

use super::*;

/// A broker with a name server, and these members in [`GROUP`].
fn with_members(config: BrokerConfig, members: &[&str]) -> Rig {
    let mut rig = Rig::with(config.with_name_servers(vec!["127.0.0.1:9876".into()]));
    rig.put_topic(TopicConfig::new(TOPIC, 4, Permissions::READ_WRITE));
    for member in members {
        rig.connect();
        let consumers = vec![ConsumerData { group: GROUP.into(), ..ConsumerData::default() }];
        let heartbeat = Heartbeat { client_id: (*member).into(), consumers, ..Heartbeat::default() };
        rig.post(RequestCode::HEART_BEAT, &(), json::to_vec(&heartbeat));
    }
    rig.wait(SECOND);
    rig.connect();
    rig
}

fn set_mode(rig: &mut Rig, topic: &str, share_count: i32) -> Frame {
    let setting = RequestModeSetting { topic: topic.into(), group: GROUP.into(), mode: RequestMode::Pop, share_count };
    rig.ask(RequestCode::SET_MESSAGE_REQUEST_MODE, &(), json::to_vec(&setting))
}

/// What a member is told when the route has these many queues on the brokers `a` and `b`, or there is none.
fn assigned(rig: &mut Rig, member: &str, strategy: &str, queue_count: Option<i32>) -> Option<String> {
    let (topic, group) = (TOPIC.into(), GROUP.into());
    let request =
        AssignmentRequest { topic, group, client_id: member.into(), strategy: strategy.into(), ..Default::default() };
    rig.post(RequestCode::QUERY_ASSIGNMENT, &(), json::to_vec(&request));
    let name_server = rig.dialled[0];
    let lookup = rig.requests_on(name_server).pop().unwrap();
    assert_eq!((lookup.request_code(), lookup.fields.get("topic")), (RequestCode::GET_ROUTEINFO_BY_TOPIC, Some(TOPIC)));
    let queues = |broker: &str| QueueData {
        broker: broker.into(),
        permissions: Permissions::READ,
        read_count: queue_count.unwrap_or(0),
        ..QueueData::default()
    };
    let route = json::to_vec(&TopicRoute { queues: vec![queues("b"), queues("a")], ..TopicRoute::default() });
    let code = if queue_count.is_some() { ResponseCode::SUCCESS } else { ResponseCode::TOPIC_NOT_EXIST };
    rig.broker.handle_bytes(
        rig.now,
        name_server,
        Frame::new(lookup.head.response(code), &()).with_body(route).encode(),
    );

    let Assignments { assignments } = json::from_slice(&only(rig.responses()).body).unwrap();
    let describe = |it: &Assignment| format!("{:?} {}{}", it.mode, it.queue.broker, it.queue.id);
    Some(assignments?.iter().map(describe).collect::<Vec<_>>().join(", "))
}

#[test]
fn members_that_pull_get_their_shares_of_all_brokers() {
    let mut rig = with_members(BrokerConfig::default(), &["z", "x", "y"]);
    assert_eq!(assigned(&mut rig, "x", "AVG", Some(2)).unwrap(), "Pull a0, Pull a1");
    assert_eq!(assigned(&mut rig, "x", "AVG_BY_CIRCLE", Some(2)).unwrap(), "Pull a0, Pull b1");
    assert_eq!(assigned(&mut rig, "stranger", "AVG", Some(2)).unwrap(), "");
    assert_eq!(assigned(&mut rig, "x", "CONSISTENT_HASH", Some(2)), None);
    assert_eq!(assigned(&mut rig, "x", "AVG", None), None);
}

#[test]
fn members_that_pop_get_all_queues_or_those_of_their_neighbours() {
    let mut rig = with_members(BrokerConfig::default().with_default_request_mode(RequestMode::Pop), &["x", "y", "z"]);
    assert_eq!(assigned(&mut rig, "z", "AVG", Some(2)).unwrap(), "Pop a-1, Pop b-1");
    assert_eq!(set_mode(&mut rig, TOPIC, 1).head.code, 0);
    assert_eq!(assigned(&mut rig, "z", "AVG", Some(2)).unwrap(), "Pop a0, Pop a1, Pop b1");
    assert_eq!(assigned(&mut rig, "z", "AVG", Some(1)).unwrap(), "Pop a0");
}

#[test]
fn a_mode_is_saved_in_apaches_format_and_ends_with_its_topic() {
    let mut rig = Rig::new();
    rig.fill(0, 1);
    assert_eq!(set_mode(&mut rig, "%RETRY%billing", 0).head.code, 16);
    assert_eq!(set_mode(&mut rig, "unknown", 0).head.code, 17);
    assert_eq!(set_mode(&mut rig, TOPIC, 2).head.code, 0);
    rig.crash();
    let setting = r#"{"topic":"orders","consumerGroup":"billing","mode":"POP","popShareQueueNum":2}"#;
    let all = |rig: &mut Rig| rig.ask(RequestCode::GET_ALL_MESSAGE_REQUEST_MODE, &(), "").body;
    assert_eq!(all(&mut rig), format!(r#"{{"messageRequestModeMap":{{"orders":{{"billing":{setting}}}}}}}"#));
    rig.delete_topic(TOPIC);
    assert_eq!(all(&mut rig), r#"{"messageRequestModeMap":{}}"#);
}
