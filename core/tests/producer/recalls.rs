//! Recalls find their broker, and end once whatever the servers do.

use ogive_core::producer::{Event, RecallError, RecallErrorKind, SendStatus};
use ogive_core::wire::RequestCode;

use crate::net::{Behavior, Net, assert_says, config, ms};

/// `v1 T b 1001 K`.
const HANDLE: &str = "djEgVCBiIDEwMDEgSw==";

fn recall(net: &mut Net, handle: &str) -> Result<SendStatus, RecallError> {
    net.producer.recall(net.now, handle, ms(500));
    result(net)
}

fn result(net: &mut Net) -> Result<SendStatus, RecallError> {
    net.wait(ms(500));
    let recalled = |event| if let Event::Recalled { result, .. } = event { Some(result) } else { None };
    let mut results: Vec<_> = net.events.drain(..).filter_map(recalled).collect();
    assert_eq!(results.len(), 1);
    results.remove(0)
}

#[test]
fn a_recall_goes_to_the_broker_and_topic_of_its_handle() {
    let mut net = Net::new(config().namespace("ns"), &[("a", 1), ("b", 0)]);
    assert_eq!(recall(&mut net, &format!("{HANDLE}\r\n")).unwrap(), SendStatus::Ok);
    let [seen] = net.requests(RequestCode::RECALL_MESSAGE)[..] else { panic!() };
    let fields = ["topic", "recallHandle"].map(|name| seen.frame.fields.get(name).unwrap());
    assert_eq!((&*seen.host, fields), ("b", ["T", HANDLE]));
    assert!(net.producer.is_idle());
}

#[test]
fn each_failure_has_its_kind_and_says_why() {
    for (host, behavior, kind, words) in [
        ("b", Behavior::Answer(3), RecallErrorKind::Unsupported, "5.3.2"),
        ("b", Behavior::Answer(16), RecallErrorKind::Forbidden, "recallMessageEnable"),
        ("b", Behavior::Answer(11), RecallErrorKind::Refused, "as scripted"),
        ("b", Behavior::Answer(604), RecallErrorKind::Refused, "as scripted"),
        ("b", Behavior::Silent, RecallErrorKind::Unanswered, "\"b\""),
        ("b", Behavior::Down, RecallErrorKind::Unanswered, "\"b\""),
        ("ns", Behavior::Silent, RecallErrorKind::NoRoute, "ns:9876"),
        ("ns", Behavior::Down, RecallErrorKind::NoRoute, "ns:9876"),
    ] {
        let mut net = Net::new(config(), &[("b", 1)]);
        net.set(host, behavior);
        let error = recall(&mut net, HANDLE).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_says(&error, &[words]);
    }
    let mut net = Net::new(config(), &[("a", 1)]);
    assert_says(&recall(&mut net, HANDLE).unwrap_err(), &["no master for \"b\""]);
    assert_eq!(recall(&mut net, "order-17").unwrap_err().kind(), RecallErrorKind::InvalidHandle);
}

#[test]
fn closing_waits_for_a_recall_and_aborting_fails_it() {
    for aborts in [false, true] {
        let mut net = Net::new(config(), &[("b", 1)]);
        net.set("ns", Behavior::Slow(100));
        net.producer.recall(net.now, HANDLE, ms(500));
        if aborts {
            net.producer.abort(net.now);
        }
        net.producer.close(net.now);
        let expected = if aborts { Err(RecallErrorKind::Closed) } else { Ok(SendStatus::Ok) };
        assert_eq!(result(&mut net).map_err(|error| error.kind()), expected);
        assert_eq!(recall(&mut net, HANDLE).unwrap_err().kind(), RecallErrorKind::Closed);
        assert!(net.producer.is_closed() && net.producer.is_idle());
    }
}
