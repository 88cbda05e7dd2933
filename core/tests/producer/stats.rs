//! Counters and latencies.

use std::time::Duration;

use ogive_core::message::Message;
use ogive_core::producer::{SendOptions, TopicStats};
use ogive_core::send::Mode;

use crate::net::{Behavior, Net, config, message, ms, route};

#[test]
fn each_topic_has_its_own_counts_and_they_add_up() {
    let mut net = Net::new(config().namespace("ns"), &[]);
    net.routes = ["ns%T", "ns%U"].map(|topic| (topic.into(), route(&[("a", 1)]))).into();
    for topic in ["T", "U", "ns%T"] {
        net.send(Message::new(topic, "body")).unwrap();
    }
    // The producer forgets a topic that has no route, but not its counts.
    for _ in 0..2 {
        net.send(Message::new("missing", "body")).unwrap_err();
    }
    net.set("a", Behavior::Answer(2));
    net.send(Message::new("U", "body")).unwrap_err();

    let counts = |of: &TopicStats| (of.topic.to_string(), [of.sent, of.sent_bytes, of.failed, of.retries]);
    let expected = [("T", [2, 8, 0, 0]), ("U", [1, 4, 1, 2]), ("missing", [0, 0, 2, 0])];
    assert_eq!(Vec::from_iter(net.producer.topic_stats().iter().map(counts)), expected.map(|(a, b)| (a.into(), b)));
    let all = net.producer.stats();
    assert_eq!([all.sent, all.sent_bytes, all.failed, all.retries], [3, 12, 3, 2]);
}

#[test]
fn latencies_cover_the_acknowledged_sends() {
    let mut net = Net::new(config(), &[("a", 1)]);
    for millis in [10, 10, 10, 90] {
        net.set("a", Behavior::Slow(millis));
        net.send(message()).unwrap();
    }
    net.start(message(), Mode::Oneway, SendOptions::new());
    net.set("a", Behavior::Answer(13));
    net.send(message()).unwrap_err();

    let latencies = net.producer.stats().latencies;
    assert_eq!((latencies.count(), latencies.mean()), (4, ms(30)));
    let is_near = |reported, real: Duration| (real..=real + real / 16).contains(&reported);
    assert!(is_near(latencies.percentile(75.0), ms(10)) && is_near(latencies.max(), ms(90)), "{latencies:?}");
    assert_eq!(net.producer.topic_stats()[0].latencies, latencies);
}
