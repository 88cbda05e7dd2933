//! What a client may cost a broker. Memory and file descriptors are measured on the command, in `cli/tests`.

use std::fs;

use ogive_core::message::BatchEntry;
use ogive_core::wire::{RequestCode, ResponseCode};
use ogive_tests::apache::scratch_dir;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::server::BrokerConfig;
use ogive_tokio::{Server, ServerConfig};

use crate::support::{Peer, Request, consumer_of, start};

/// A broker with these lines in its `broker.conf`, and the topic `T`.
fn limited(settings: &[(&str, &str)]) -> (Server, Peer) {
    let (broker, ignored) = BrokerConfig::from_pairs(settings.iter().copied()).unwrap();
    assert!(ignored.is_empty());
    let server = start(ServerConfig::default().broker(broker.with_port(0)));
    let mut peer = Peer::of(&server);
    peer.succeeds(&Request::send_to("T"));
    (server, peer)
}

#[test]
fn json_is_nested_up_to_the_limit() {
    let (_server, mut peer) = limited(&[("maxJsonDepth", "8")]);
    let nested =
        |depth| Request::heartbeat(&format!(r#"{{"clientID":"me","x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)));
    peer.succeeds(&nested(7));
    peer.is_refused(&nested(8), "limit of 8 levels");
    peer.is_refused(&nested(1_000_000), "limit of 8 levels");
}

#[test]
fn a_batch_has_entries_up_to_the_limit() {
    let (_server, mut peer) = limited(&[("maxBatchCount", "3")]);
    let mut entry = Vec::new();
    BatchEntry::new(b"x").try_encode(&mut entry).unwrap();
    let batch = |count| Request::send_to("T").with("batch", "true").with_body(entry.repeat(count));
    peer.succeeds(&batch(3));
    peer.is_refused(&batch(4), "3 messages (maxBatchCount)");
}

#[test]
fn a_filter_is_nested_up_to_the_limit() {
    let (_server, mut peer) = limited(&[("maxFilterDepth", "4"), ("enablePropertyFilter", "true")]);
    let pull = |count| {
        let condition = format!("{}TRUE{}", "(TRUE AND ".repeat(count), ")".repeat(count));
        Request::pull("G", "T").with("expressionType", "SQL92").with("subscription", &condition)
    };
    peer.succeeds(&pull(3));
    peer.is_refused(&pull(4), "4 levels deep (maxFilterDepth)");
    peer.is_refused(&pull(5000), "levels deep");
}

#[test]
fn topics_and_groups_are_created_up_to_the_limits() {
    // The broker has 12 topics and 2 groups of its own.
    let (_server, mut peer) = limited(&[("maxTopicNums", "13"), ("maxGroupNums", "3")]);
    peer.is_refused(&Request::send_to("U"), "13 topics (maxTopicNums)");
    peer.succeeds(&Request::pull("G", "T"));
    peer.is_refused(&Request::pull("H", "T"), "3 groups (maxGroupNums)");
}

#[test]
fn pulls_are_held_up_to_the_limit() {
    let (_server, mut peer) = limited(&[("maxParkedPulls", "2")]);
    let waiting = Request::pull("G", "T").with("sysFlag", "6").with("queueOffset", "1");
    peer.write(&waiting.encode().repeat(2));
    peer.is_refused(&waiting, "2 pulls (maxParkedPulls)");
}

#[test]
fn a_client_that_reads_late_gets_every_response_within_a_small_buffer() {
    let (server, mut peer) = limited(&[("maxConnectionBufferSize", "16000000")]);
    peer.write(&Request::pull("G", "T").with("sysFlag", "6").with("queueOffset", "1").encode().repeat(400));
    peer.succeeds(&Request::pull("G", "T"));
    // This wakes all the pulls at once, for 40 MB of responses.
    Peer::of(&server).succeeds(&Request::send_to("T").with_body(vec![7; 100_000]));
    for _ in 0..400 {
        assert!(peer.read().expect("the connection was closed").body.len() > 100_000);
    }
}

#[test]
fn with_auto_creation_off_only_retry_and_dead_letter_topics_appear() {
    let server = start(crate::support::with_broker(|broker| broker.with_auto_create_topics(false)));
    let mut peer = Peer::of(&server);
    let topics = |peer: &mut Peer| {
        let table = peer.succeeds(&Request::new(RequestCode::GET_ALL_TOPIC_CONFIG, "")).body;
        let table: serde_json::Value = serde_json::from_slice(&table).unwrap();
        table["topicConfigTable"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    let before = topics(&mut peer);
    for code in server.with_broker(|broker, _| broker.request_codes().filter(|code| code.is_send()).collect::<Vec<_>>())
    {
        for template in &before {
            let response = peer.call(&Request::new(code, "topic=New").with("defaultTopic", template));
            assert_eq!(response.response_code(), ResponseCode::TOPIC_NOT_EXIST, "{code} after {template}");
        }
    }
    peer.succeeds(&Request::send_to("%RETRY%G").with("reconsumeTimes", "99"));
    let added: Vec<_> = topics(&mut peer).into_iter().filter(|topic| !before.contains(topic)).collect();
    assert_eq!(added, ["%DLQ%G", "%RETRY%G"]);
}

#[test]
fn no_name_in_any_request_becomes_a_path() {
    let root = scratch_dir();
    let (data, neighbour) = (root.join("data"), root.join("neighbour"));
    fs::create_dir_all(neighbour.join("0")).unwrap();
    let server = start(ServerConfig::default().data_directory(&data));
    let mut peer = Peer::of(&server);
    peer.succeeds(&Request::send_to("T"));

    let escaped = root.join("escaped").display().to_string();
    for name in ["..", "../../escaped", "../../neighbour", "%RETRY%/../../../escaped", "T/../../../escaped", &escaped] {
        peer.is_refused(&Request::send_to(name), "not valid");
        let delayed = format!("REAL_TOPIC\u{1}{name}\u{2}RETRY_TOPIC\u{1}{name}\u{2}TIMER_DELAY_MS\u{1}1");
        peer.succeeds(&Request::send_to("T").with("properties", &delayed));
        for code in server.with_broker(|broker, _| broker.request_codes().collect::<Vec<_>>()) {
            let request = Request::new(code, "readQueueNums=1 writeQueueNums=1 perm=6 removeOffset=true");
            let groups = ["group", "groupName", "consumerGroup"].iter().fold(request, |it, key| it.with(key, name));
            for (topic, body) in [(name, consumer_of(name)), ("T", format!(r#"{{"groupName":"{name}"}}"#))] {
                // `T` itself must outlive the round.
                if (code, topic) != (RequestCode::DELETE_TOPIC_IN_BROKER, "T") {
                    peer.call(&groups.clone().with("topic", topic).with_body(body));
                }
            }
        }
    }
    block_on_tokio(server.shutdown()).unwrap();

    let list = |directory| {
        let mut names: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    };
    assert_eq!(list(root), ["data", "neighbour"]);
    assert_eq!(list(neighbour), ["0"]);
    assert_eq!(list(data.join("consumequeue")), ["T", "rmq_sys_timer_lanes"]);
}
