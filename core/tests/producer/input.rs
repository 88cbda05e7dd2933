use std::time::Duration;

use ogive_core::Now;
use ogive_core::message::{Compression, Message, Queue, decompress};
use ogive_core::producer::{Producer, ProducerConfig, SendErrorKind, SendOptions};
use ogive_core::send::{Delivery, RetryPolicy};

use crate::net::{Net, assert_says, config, delivered_with, message, ms};

#[test]
fn a_bad_message_is_refused_with_its_rule_before_anything_is_sent() {
    let mut net = Net::new(config().namespace("shop").max_message_bytes(100), &[("a", 1)]);
    let cases = [
        (Message::new("T", ""), "the body is empty"),
        (Message::new("T", vec![0; 101]), "101 bytes, over the limit of 100"),
        (Message::new("a b", "x"), "\"a b\" is not valid"),
        (Message::new("t".repeat(123), "x"), "1 to 127"),
        (message().with_property("UNIQ_KEY", "mine"), "reserved"),
        (message().with_property("a", "\u{1}"), "0x01 or 0x02"),
        (message().with_property("a", &"x".repeat(32_750)), "over the limit of 32767"),
    ];
    for (message, rule) in cases {
        let error = net.send(message.clone()).unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (SendErrorKind::InvalidMessage, Delivery::NotSent));
        assert_says(&error, &[rule]);
        assert_says(error.broken_rule().unwrap(), &[rule]);
        assert_eq!(error.into_message(), message);
    }
    let elsewhere = SendOptions::new().queue(Queue::new("other", "a", 0));
    assert_says(&net.send_with(message(), elsewhere).unwrap_err(), &["belongs to the topic \"other\""]);
    let delayed_half = net.producer.preparer().half_message(message().with_delay_level(1), SendOptions::new());
    assert_says(&delayed_half.unwrap_err(), &["cannot have a delay"]);
    assert!(net.dialled.is_empty());
}

#[test]
fn properties_may_fill_the_limit_exactly_with_what_the_producer_adds() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.send(message().with_property("a", &"x".repeat(32_723))).unwrap();
    assert_eq!(net.sends()[0].header().properties.unwrap().len(), 32_767);
    assert_says(&net.send(message().with_property("a", &"x".repeat(32_724))).unwrap_err(), &["32768 bytes"]);
}

#[test]
fn a_bad_batch_is_refused_whole() {
    let preparer = Net::new(config().max_message_bytes(40_000), &[]).producer.preparer();
    let cases = [
        (Message::new("U", "x"), "more than one topic"),
        (message().with_delay_level(2), "a delay or a timer"),
        (message().with_delay(ms(1)), "a delay or a timer"),
        (delivered_with("TIMER_DELAY_SEC\u{1}5"), "TIMER_DELAY_SEC"),
        (delivered_with("TIMER_DEL_UNIQKEY\u{1}a"), "cancels a timer"),
        (delivered_with("TRAN_MSG\u{1}true"), "transactional"),
        (message().without_waiting_for_store(), "wait for the store"),
        (Message::new("%RETRY%G", "x"), "retry topic"),
        (message().with_property("a", &"x".repeat(32_766)), "32768 bytes, over the limit of 32767"),
        (Message::new("T", vec![0; 40_000]), "over the limit of 40000"),
    ];
    for (second, rule) in cases {
        let errors = preparer.batch(vec![message(), second.clone()], SendOptions::new()).unwrap_err();
        errors.iter().for_each(|error| assert_says(error, &[rule]));
        assert!(errors.into_iter().map(|error| error.into_message()).eq([message(), second]));
    }
}

#[test]
fn a_bad_setting_is_named() {
    let cases = [
        (ProducerConfig::new("G"), "no name server"),
        (config().name_servers("localhost"), "\"localhost\" is not host:port"),
        (config().name_server_url("ftp://host"), "not http://"),
        (ProducerConfig::new("a group"), "the group \"a group\" is not valid"),
        (ProducerConfig::new("").namespace("shop"), "the group \"\" is not valid"),
        (ProducerConfig::new("DEFAULT_PRODUCER"), "DEFAULT_PRODUCER"),
        (config().topics(["a.b"]), "the topic \"a.b\""),
        (config().namespace("a\u{2}"), "`namespace`"),
        (config().instance_name("a\u{2}"), "`instance_name`"),
        (config().heartbeat_interval(Duration::ZERO), "`heartbeat_interval`"),
        (config().send_timeout(Duration::ZERO), "`send_timeout`"),
        (config().max_in_flight(0), "`max_in_flight`"),
        (config().max_message_bytes(17 << 20), "16 MiB"),
        (config().retry(RetryPolicy::default().retries(101)), "at most 100"),
        (config().compression(Compression::Zlib { level: 10 }), "level 1 to 9"),
        (config().auto_batch(1_000, Duration::from_secs(3)), "`auto_batch`"),
        (config().rewrite_address("host:1", "other"), "`rewrite_address`"),
    ];
    for (config, expected) in cases {
        assert_says(&Producer::new(config, Now::new(Duration::ZERO, Duration::ZERO), 0).unwrap_err(), &[expected]);
    }
}

#[test]
fn a_body_is_compressed_from_the_threshold_if_that_shrinks_it() {
    let mut noise = vec![0; 8_192];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let cases = [
        (config(), vec![7; 4_095], 0),
        (config(), vec![7; 4_096], 0x301),
        (config(), noise, 0),
        (config().compression(None), vec![7; 4_096], 0),
        (config().compress_from_bytes(100), vec![7; 100], 0x301),
    ];
    for (config, body, sys_flag) in cases {
        let mut net = Net::new(config, &[("a", 1)]);
        net.send(Message::new("T", body.clone())).unwrap();
        let send = net.sends()[0];
        assert_eq!(send.header().sys_flag.0, sys_flag);
        assert_eq!(decompress(send.frame.body.clone(), send.header().sys_flag, body.len()).unwrap(), body);
    }
}
