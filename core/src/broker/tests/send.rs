use super::*;
use crate::message::{BatchEntry, Properties};
use crate::storage::ErrorKind;

pub(super) fn batch(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut body = Vec::new();
    for (flag, (properties, text)) in (0..).zip(entries) {
        BatchEntry { flag, body: text.as_bytes(), properties: Properties::new(properties) }.encode(&mut body);
    }
    body
}

pub(super) fn send_batch(rig: &mut Rig, properties: &str, body: Vec<u8>) -> Frame {
    let header = SendRequest { batch: Some(true), properties: Some(properties), ..SEND };
    rig.ask(RequestCode::SEND_BATCH_MESSAGE, &header, body)
}

#[test]
fn a_send_is_stored_as_apache_stores_it() {
    let mut rig = Rig::new();
    rig.send(SEND, "first");
    let header =
        SendRequest { flag: 9, sys_flag: SysFlag(0x301), properties: Some("WAIT\x01true\x02TAGS\x01付\x02"), ..SEND };
    let response = rig.send(header, "second");

    let stored = rig.stored(TOPIC, 0);
    let record = records(&stored)[1];
    assert_eq!(
        record.properties.as_bytes(),
        "TAGS\x01付\x02CLUSTER\x01DefaultCluster\x02MSG_REGION\x01DefaultRegion".as_bytes()
    );
    assert_eq!((record.flag, record.sys_flag, record.born_ms, record.born_host), (9, SysFlag(0x301), 1234, PEER));
    assert_eq!((record.store_ms, record.body), (rig.now.unix_ms, &b"second"[..]));
    let expected = SendResponse {
        offset_ids: &format!("7F00000100002A9F{:016X}", record.log_offset),
        queue_offset: 1,
        region: Some("DefaultRegion"),
        trace_on: Some(true),
        ..SendResponse::default()
    };
    assert_eq!(response.fields.parse(), Ok(expected));
}

#[test]
fn a_record_tells_consumers_when_tracing_is_off() {
    let mut rig = Rig::with(BrokerConfig::default().with_trace_on(false));
    rig.send_with(&[("TRACE_ON", "true")], "x");
    assert_eq!(only(records(&rig.stored(TOPIC, 0))).properties.get("TRACE_ON"), Some("false"));
}

#[test]
fn each_bad_send_gets_its_code_and_stores_nothing() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_message_size(100));
    let long = format!("a\x01{}", "x".repeat(32_740));
    let cases = [
        (SendRequest { topic: "a/b", ..SEND }, 1, "not valid"),
        (SendRequest { topic: "SCHEDULE_TOPIC_XXXX", ..SEND }, 16, "only the broker"),
        (SendRequest { topic: crate::message::name::TIMER_TOPIC, ..SEND }, 16, "only the broker"),
        (SendRequest { topic: "new", template_topic: Some("BenchmarkTest"), ..SEND }, 17, "no topic \"new\""),
        (SendRequest { queue_id: 4, ..SEND }, 1, "has 4 queues"),
        (SendRequest { properties: Some(&long), ..SEND }, 13, "32767"),
        (SendRequest { properties: Some("DELAY\x01soon"), ..SEND }, 13, "DELAY"),
        (SendRequest { sys_flag: SysFlag(4), ..SEND }, 13, "prepared"),
        (SendRequest { sys_flag: SysFlag(0xC0), ..SEND }, 13, "batch queue"),
        (SendRequest { topic: "", ..SEND }, 1, "`topic` is missing"),
    ];
    for (header, code, cause) in cases {
        assert_refused(&rig.send(header, "x"), ResponseCode(code), cause);
    }
    assert_refused(&rig.send(SEND, &"x".repeat(101)), ResponseCode::MESSAGE_ILLEGAL, "maxMessageSize is 100");
    assert_eq!(rig.broker.queues().count(), 0);
    assert_eq!(rig.send(SEND, &"x".repeat(100)).head.code, 0);
}

#[test]
fn a_new_topic_gets_no_more_queues_than_its_template() {
    let mut rig = Rig::new();
    rig.send(SendRequest { template_queue_count: 100, ..SEND }, "x");
    assert_eq!(rig.broker.parts.catalog.topics.get(TOPIC), Some(&TopicConfig::new(TOPIC, 8, Permissions::READ_WRITE)));
}

#[test]
fn without_auto_creation_no_template_creates_a_topic() {
    let mut rig = Rig::with(BrokerConfig::default().with_auto_create_topics(false));
    for template in ["TBW102", "DefaultCluster"] {
        let response = rig.send(SendRequest { template_topic: Some(template), ..SEND }, "x");
        assert_refused(&response, ResponseCode::TOPIC_NOT_EXIST, "autoCreateTopicEnable");
    }
    assert_eq!(rig.send(SendRequest { topic: "%RETRY%billing", ..SEND }, "x").head.code, 0);
}

#[test]
fn topics_have_a_ceiling() {
    let mut rig = Rig::with(BrokerConfig::default().with_max_topics(1));
    assert_refused(&rig.send(SEND, "x"), ResponseCode::TOPIC_NOT_EXIST, "maxTopicNums");
}

#[test]
fn a_negative_queue_id_picks_any_write_queue() {
    let mut rig = Rig::new();
    for _ in 0..40 {
        let response = rig.send(SendRequest { queue_id: -1, ..SEND }, "x");
        let SendResponse { queue_id, queue_offset, .. } = response.fields.parse().unwrap();
        assert_eq!(rig.bounds(TOPIC, queue_id as u32).max, queue_offset as u64 + 1);
    }
    assert!(rig.broker.queues().map(|(_, id, _)| id).eq(0..4));
}

#[test]
fn a_read_only_broker_refuses_only_ordered_topics() {
    let mut rig = Rig::with(BrokerConfig::default().with_permission(4));
    assert_eq!(rig.send(SEND, "x").head.code, 0);
    rig.put_topic(TopicConfig { ordered: true, ..TopicConfig::new(TOPIC, 4, Permissions::READ_WRITE) });
    assert_refused(&rig.send(SEND, "x"), ResponseCode::NO_PERMISSION, "brokerPermission");
}

#[test]
fn the_messages_of_a_batch_keep_their_own_ids() {
    let mut rig = Rig::new();
    let body = batch(&[("UNIQ_KEY\x01a", "1"), ("UNIQ_KEY\x01b\x02", "2"), ("", "3")]);
    let response = send_batch(&mut rig, "UNIQ_KEY\x01whole", body);

    let stored = rig.stored(TOPIC, 0);
    let records = records(&stored);
    let keys: Vec<_> = records.iter().map(|record| (record.flag, record.properties.get("UNIQ_KEY").unwrap())).collect();
    assert_eq!(keys, [(0, "a"), (1, "b"), (2, "whole")]);
    let ids: Vec<_> = records.iter().map(|record| record.offset_id().to_string()).collect();
    assert_eq!(response.fields.get("msgId"), Some(&*ids.join(",")));
}

#[test]
fn a_bad_batch_stores_none_of_its_messages() {
    let mut rig = Rig::new();
    let good = batch(&[("", "1"), ("", "2")]);
    let cases = [
        ("", good[..good.len() - 1].to_vec(), "middle"),
        ("", Vec::new(), "empty"),
        ("DELAY\x011", good.clone(), "(DELAY)"),
        ("TRAN_MSG\x01true", good, "transactional"),
        ("", batch(&[("", "1"), (&format!("a\x01{}", "x".repeat(32_740)), "2")]), "32767"),
        (&format!("a\x01{}", "x".repeat(30_000)), batch(&[("", "1"); 2000]), "bytes as stored"),
    ];
    for (properties, body, cause) in cases {
        assert_refused(&send_batch(&mut rig, properties, body), ResponseCode::MESSAGE_ILLEGAL, cause);
    }
    assert!(rig.delivered().is_empty());
}

#[test]
fn a_batch_is_refused_if_any_message_asks_for_more_than_a_place_in_its_queue() {
    let mut rig = Rig::new();
    for (name, value) in [
        ("DELAY", "3"),
        ("DELAY", "soon"),
        ("TIMER_DELAY_SEC", "5"),
        ("TIMER_DELAY_MS", "5"),
        ("TIMER_DELIVER_MS", "9000000000000"),
        ("TIMER_DEL_UNIQKEY", "a"),
        ("TRAN_MSG", "true"),
    ] {
        let asking = format!("{name}\x01{value}");
        for (shared, own) in [("", &*asking), (&*asking, "")] {
            let response = send_batch(&mut rig, shared, batch(&[("", "1"), (own, "2")]));
            assert_refused(&response, ResponseCode::MESSAGE_ILLEGAL, name);
        }
    }
    let to_retry_topic = SendRequest { topic: "%RETRY%billing", batch: Some(true), ..SEND };
    let as_reply = SendRequest { batch: Some(true), ..SEND };
    for (code, header, cause) in [
        (RequestCode::SEND_BATCH_MESSAGE, to_retry_topic, "retry topic"),
        (RequestCode::SEND_REPLY_MESSAGE, as_reply, "a reply"),
    ] {
        assert_refused(&rig.ask(code, &header, batch(&[("", "1")])), ResponseCode::MESSAGE_ILLEGAL, cause);
    }
    assert_eq!(rig.broker.queues().count(), 0);

    let asking_nothing = [("DELAY\x010", "1"), ("TRAN_MSG\x01false", "2"), ("TIMER_DELAY_SEC\x010", "3")];
    send_batch(&mut rig, "", batch(&asking_nothing));
    assert_eq!(rig.delivered(), ["1", "2", "3"]);
}

#[test]
fn a_batch_takes_delivered_messages_with_the_properties_that_once_held_them_back() {
    let mut rig = Rig::new();
    for property in [("DELAY", "1"), ("TIMER_DELAY_SEC", "1"), ("TIMER_DELIVER_MS", "1")] {
        rig.send_with(&[property], "waited");
    }
    let half = rig.send_with(&[("TRAN_MSG", "true"), ("PGROUP", "shop")], "committed");
    let (log_offset, decision) = (log_offset(&half), crate::message::TransactionState::Commit);
    let end = EndTransactionRequest { producer_group: "shop", log_offset, decision, ..Default::default() };
    rig.ask(RequestCode::END_TRANSACTION, &end, "");
    rig.wait(SECOND * 2);

    let stored = rig.stored(TOPIC, 0);
    let properties = Vec::from_iter(records(&stored).iter().map(|record| record.properties.to_text()));
    let entries = Vec::from_iter(properties.iter().map(|properties| (&**properties, "sent on")));
    send_batch(&mut rig, "", batch(&entries));
    assert_eq!(rig.delivered()[4..], ["sent on"; 4]);
}

#[test]
fn sends_beyond_the_storage_queue_are_answered_busy() {
    let mut rig = Rig::with(BrokerConfig::default().with_send_queue_capacity(2));
    rig.disk = Disk::Stalled;
    for body in ["1", "2", "3"] {
        rig.post(RequestCode::SEND_MESSAGE, &SEND, body);
    }
    assert_refused(&only(rig.responses()), ResponseCode::SYSTEM_BUSY, "sendThreadPoolQueueCapacity");
    rig.disk = Disk::Working;
    assert_eq!(codes(&rig.responses()), [0, 0]);
    assert_eq!(rig.delivered(), ["1", "2"]);
    assert_eq!((rig.broker.stats().messages_in, rig.broker.stats().busy_refusals), (2, 1));
}

#[test]
fn a_full_store_refuses_with_14_and_still_serves_pulls() {
    let mut rig = Rig::new();
    rig.send(SEND, "kept");
    rig.fill_store();
    assert_refused(&rig.send(SEND, "lost"), ResponseCode::SERVICE_NOT_AVAILABLE, "full");
    assert_eq!(bodies(&rig.pull(PULL).body), ["kept"]);
    assert!(rig.events().iter().any(|event| matches!(event, Event::StorageFailed(_))));
    rig.make_room();
    assert_eq!(rig.send(SEND, "again").head.code, 0);
}

#[test]
fn under_sync_flush_a_send_waits_for_the_disk_unless_it_says_not_to() {
    let mut rig = Rig::with(sync_flush());
    rig.send(SEND, "creates the topic");
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "waits");
    assert_eq!(rig.send_with(&[("WAIT", "false")], "hurries").fields.get("queueOffset"), Some("2"));
    rig.end_syncs(Ok(()));
    assert_eq!(only(rig.responses()).fields.get("queueOffset"), Some("1"));
}

#[test]
fn a_slow_sync_gives_10_and_a_failed_one_gives_1() {
    let mut rig = Rig::with(sync_flush());
    rig.disk = Disk::Unsynced;
    rig.post(RequestCode::SEND_MESSAGE, &SEND, "slow");
    rig.wait(SECOND * 5);
    let response = only(rig.responses());
    assert_eq!((response.head.code, response.fields.get("queueOffset")), (10, Some("0")));

    rig.post(RequestCode::SEND_MESSAGE, &SEND, "failed");
    rig.run();
    rig.end_syncs(Err(storage::Error::new(ErrorKind::Unavailable, "the disk is gone")));
    assert_refused(&only(rig.responses()), ResponseCode::SYSTEM_ERROR, "the disk is gone");
}

#[test]
fn no_send_is_acknowledged_before_its_topic_is_on_disk() {
    let mut rig = Rig::new();
    rig.disk = Disk::Unsynced;
    for body in ["1", "2"] {
        rig.post(RequestCode::SEND_MESSAGE, &SEND, body);
        assert_eq!(rig.responses(), []);
    }
    rig.end_syncs(Ok(()));
    assert_eq!(codes(&rig.responses()), [0, 0]);
    rig.disk = Disk::Unsynced;
    assert_eq!(rig.send(SEND, "3").head.code, 0);
}

#[test]
fn a_reply_is_pushed_to_its_requester() {
    let mut rig = Rig::new();
    let requester = rig.client;
    rig.heartbeat("asker", &["shop"], vec![]);
    rig.connect();
    let reply = |client| SendRequest { topic: "DefaultCluster_REPLY_TOPIC", properties: Some(client), ..SEND };

    for (answer, code) in [(Some(ResponseCode::SUCCESS), 0), (Some(ResponseCode::SYSTEM_ERROR), 1), (None, 1)] {
        rig.post(RequestCode::SEND_REPLY_MESSAGE, &reply("REPLY_TO_CLIENT\x01asker"), "pong");
        let push = only(rig.requests_on(requester));
        let header: PushReplyRequest<'_> = push.fields.parse().unwrap();
        assert_eq!((push.head.code, &push.body[..], header.born_host), (326, &b"pong"[..], "10.0.0.7:5000"));
        assert!(header.properties.unwrap().contains("PUSH_REPLY_TIME"));
        match answer {
            Some(answer) => rig.answer(requester, &push, answer),
            None => rig.wait(SECOND * 10),
        }
        assert_eq!(codes(&rig.responses()), [code]);
    }
    let response = rig.ask(RequestCode::SEND_REPLY_MESSAGE, &reply("REPLY_TO_CLIENT\x01gone"), "pong");
    assert_refused(&response, ResponseCode::SYSTEM_ERROR, "\"gone\"");
    assert_eq!(records(&rig.stored("DefaultCluster_REPLY_TOPIC", 0)).len(), 4);
}
