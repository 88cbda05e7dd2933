//! Text that is not UTF-8, as a C++ client sends it on a Chinese Windows.

use super::*;
use crate::message::{BatchEntry, Properties};

/// 订单 in GBK.
const GBK: &[u8] = b"\xB6\xA9\xB5\xA5";
const AS_READ: &str = "\u{FFFD}\u{FFFD}\u{FFFD}\u{FFFD}";
/// Stands for [`GBK`], which is as long, in text that our own encoders write.
const MARK: &str = "@@@@";

fn in_gbk(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for at in memchr::memmem::find_iter(&bytes.clone(), MARK) {
        bytes[at..][..GBK.len()].copy_from_slice(GBK);
    }
    bytes
}

fn ask_in_gbk(rig: &mut Rig, encoding: Encoding, code: RequestCode, fields: &dyn WriteFields, body: &[u8]) -> Frame {
    let request = Frame::new(Head::request(encoding, code, 0), fields).with_body(body.to_vec());
    rig.broker.handle_bytes(rig.now, rig.client, in_gbk(&request.encode()).into());
    only(rig.responses())
}

/// What a search by key, a tag filter and an SQL92 filter each find of the messages whose key and tag are [`GBK`].
fn found(rig: &mut Rig) -> [Vec<String>; 3] {
    let query = QueryMessageRequest { topic: TOPIC, key: MARK, max_count: 9, end_ms: i64::MAX, ..Default::default() };
    let by_tag = PullRequest { expression: Some(MARK), ..PULL };
    let by_sql = PullRequest { expression_type: Some("SQL92"), expression: Some("TAGS = '@@@@'"), ..PULL };
    let requests: [(_, &dyn WriteFields); 3] = [
        (RequestCode::QUERY_MESSAGE, &query),
        (RequestCode::PULL_MESSAGE, &by_tag),
        (RequestCode::PULL_MESSAGE, &by_sql),
    ];
    requests.map(|(code, fields)| bodies(&ask_in_gbk(rig, Encoding::Json, code, fields, b"").body))
}

fn filtering_rig() -> Rig {
    Rig::with(BrokerConfig::default().with_sql_filters(true))
}

#[test]
fn a_send_in_gbk_is_stored_and_found_as_java_reads_it() {
    const PROPERTIES: &str = "KEYS\x01a @@@@\x02TAGS\x01@@@@\x02@@@@\x01b";
    let mut entry = Vec::new();
    BatchEntry { flag: 0, body: b"x", properties: Properties::new(PROPERTIES) }.encode(&mut entry);
    let single = SendRequest { properties: Some(PROPERTIES), ..SEND };
    for (encoding, header, body) in [
        (Encoding::Json, single, &b"x"[..]),
        (Encoding::Binary, single, b"x"),
        (Encoding::Json, SendRequest { batch: Some(true), ..SEND }, &entry),
    ] {
        let mut rig = filtering_rig();
        assert_eq!(ask_in_gbk(&mut rig, encoding, RequestCode::SEND_MESSAGE, &header, body).head.code, 0);
        let stored = rig.stored(TOPIC, 0);
        let expected = PROPERTIES.replace(MARK, AS_READ);
        assert!(only(records(&stored)).properties.as_bytes().starts_with(expected.as_bytes()));
        assert_eq!(found(&mut rig), [["x"]; 3]);
    }
}

#[test]
fn a_record_that_apache_stored_in_gbk_is_found_and_retried_with_its_properties() {
    let mut rig = filtering_rig();
    rig.send(SEND, "creates the topic");
    let (stored, properties) = (rig.stored(TOPIC, 0), in_gbk(b"KEYS\x01@@@@\x02TAGS\x01@@@@"));
    let left = Record { body: b"x", properties: Properties::new(&properties), ..only(records(&stored)) };
    rig.append(&left);
    assert_eq!(found(&mut rig), [["x"]; 3]);

    let log_offset = records(&rig.stored(TOPIC, 0))[1].log_offset;
    let header = SendBackRequest { group: GROUP, log_offset, delay_level: -1, ..Default::default() };
    rig.ask(RequestCode::CONSUMER_SEND_MSG_BACK, &header, "");
    assert_eq!(only(records(&rig.stored("%DLQ%billing", 0))).properties.get("KEYS"), Some(AS_READ));
}

#[test]
fn the_limit_on_properties_counts_the_replacement_characters() {
    let mut rig = Rig::new();
    let properties = format!("a\x01{}", MARK.repeat(3_000));
    let header = SendRequest { properties: Some(&properties), ..SEND };
    let response = ask_in_gbk(&mut rig, Encoding::Binary, RequestCode::SEND_MESSAGE, &header, b"x");
    assert_refused(&response, ResponseCode::MESSAGE_ILLEGAL, "32767");
}

#[test]
fn a_heartbeat_in_gbk_joins_its_group() {
    let mut rig = Rig::new();
    let subscriptions = vec![Subscription { topic: TOPIC.into(), expression: MARK.into(), ..Default::default() }];
    let consumers = vec![ConsumerData { group: GROUP.into(), subscriptions, ..Default::default() }];
    let heartbeat = Heartbeat { client_id: MARK.into(), producers: vec![], consumers, is_short: false };
    ask_in_gbk(&mut rig, Encoding::Json, RequestCode::HEART_BEAT, &(), &json::to_vec(&heartbeat));
    let response = rig.ask(RequestCode::GET_CONSUMER_LIST_BY_GROUP, &MembersRequest { group: GROUP }, "");
    assert_eq!(json::from_slice::<MemberList>(&response.body).unwrap().client_ids, [AS_READ]);
}
