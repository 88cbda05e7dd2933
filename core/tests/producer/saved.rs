//! Messages, receipts and statistics that serde writes and reads.

use std::fmt::Debug;

use ogive_core::message::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::net::{Behavior, Net, assert_says, config, message, ms};

/// Checks that `value` survives a text format, and a binary one that has no names. Returns the text.
#[track_caller]
fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) -> Value {
    let text = serde_json::to_string(value).unwrap();
    assert_eq!(&serde_json::from_str::<T>(&text).unwrap(), value);
    assert_eq!(&postcard::from_bytes::<T>(&postcard::to_allocvec(value).unwrap()).unwrap(), value);
    serde_json::from_str(&text).unwrap()
}

#[test]
fn a_failed_message_is_sent_from_an_outbox_as_it_was_the_first_time() {
    let mut net = Net::new(config(), &[("a", 4)]);
    net.set("a", Behavior::Answer(13));
    let rich = message().with_tag("标签").with_key("k").with_property("城市", "\"杭州\"\n").with_delay_level(2);
    let failed = net.send(rich.with_flag(-7).with_order_key("order-17")).unwrap_err().into_message();
    round_trip(&failed);

    net.set("a", Behavior::Healthy);
    net.send(serde_json::from_str(&serde_json::to_string(&failed).unwrap()).unwrap()).unwrap();
    let sent = Vec::from_iter(net.sends().into_iter().map(|send| {
        let header = send.header();
        (header.queue_id, header.flag, header.properties, &send.frame.body)
    }));
    assert_eq!(sent[0], sent[1]);
}

#[test]
fn a_body_that_is_no_text_is_base64() {
    for (body, digits) in [(&b"\xff\x01"[..], "/wE="), (b"a\0", "YQA=")] {
        let expected = json!({"topic": "T", "body_base64": digits, "flag": 0, "properties": {}});
        assert_eq!(round_trip(&Message::new("T", body)), expected);
    }
}

#[test]
fn the_binary_form_of_a_message_stays_as_outboxes_hold_it() {
    let saved = postcard::to_allocvec(&message().with_flag(1).with_tag("t").with_order_key(7)).unwrap();
    assert_eq!(saved, b"\x01T\x04body\x02\x01\x04TAGS\x01t\x00\x01\x07");
}

#[test]
fn a_message_that_breaks_a_rule_is_neither_read_nor_written() {
    let cases = [
        (json!({"topic": "T"}), "either `body` or `body_base64`"),
        (json!({"topic": "T", "body": "x", "body_base64": "eA=="}), "either `body` or `body_base64`"),
        (json!({"topic": "T", "body_base64": "!"}), "not Base64"),
        (json!({"topic": "T", "body": "x", "tag": "t"}), "unknown field `tag`"),
        (json!({"topic": "T", "body": "x", "properties": {"note": "a\u{2}DELAY\u{1}3"}}), "note"),
        (json!({"topic": "T", "body": "x", "properties": {"TRAN_MSG": "true"}}), "TRAN_MSG"),
    ];
    for (saved, expected) in cases {
        assert_says(&serde_json::from_value::<Message>(saved).unwrap_err(), &[expected]);
    }
    assert_says(&serde_json::to_string(&message().with_property("note", " ")).unwrap_err(), &["note"]);
}

#[test]
fn a_unique_key_among_the_properties_is_the_messages_own() {
    let mut net = Net::new(config(), &[("a", 1)]);
    let key = "7F00000100002A9F0000000000000001";
    let saved = json!({"topic": "T", "body": "x", "properties": {"UNIQ_KEY": key}});
    let receipt = net.send(serde_json::from_value(saved).unwrap()).unwrap();
    assert_eq!((receipt.unique_key().as_str(), &net.stored[..]), (key, &[key.to_owned()][..]));
}

#[test]
fn receipts_and_statistics_survive_a_round_trip() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Slow(10));
    let receipt = round_trip(&net.send(message()).unwrap());
    assert_eq!([&receipt["status"], &receipt["broker"], &receipt["unique_key"]], ["ok", "a", &net.stored[0]]);

    let stats = round_trip(&net.producer.stats());
    assert_eq!([&stats["sent"], &stats["latencies"]["mean_us"]], [1, ms(10).as_micros() as u64]);
    assert_eq!(round_trip(&net.producer.topic_stats()[0])["topic"], "T");
}
