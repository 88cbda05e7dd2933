use ogive_core::message::Queue;
use ogive_core::producer::{SendErrorKind, SendOptions};
use ogive_core::send::{Delivery, Mode};

use crate::net::{Behavior, Net, config, message, ms, route};

fn keyed(key: i32) -> SendOptions {
    SendOptions::new().key(key)
}

#[test]
fn a_key_has_the_same_queue_whatever_order_the_route_is_in() {
    for brokers in [[("a", 2), ("b", 1)], [("b", 1), ("a", 2)]] {
        let mut net = Net::new(config(), &brokers);
        let queues = [0, 1, i32::MIN].map(|key| net.send_with(message(), keyed(key)).unwrap().queue().to_string());
        assert_eq!(queues, ["T@a:0", "T@a:1", "T@b:0"]);
    }
}

#[test]
fn a_key_has_one_request_in_flight_and_does_not_hold_up_others() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Slow(10));
    let tickets = [1, 1, 2, 1].map(|key| net.start(message(), Mode::Pipelined, keyed(key)));
    assert_eq!(net.sends().len(), 2);
    assert_eq!(tickets.map(|ticket| net.receipt(ticket).unwrap().queue_offset()), [0, 2, 1, 3]);
    assert_eq!(net.elapsed(), ms(30));
}

#[test]
fn a_retry_stays_on_its_queue_though_the_route_has_changed() {
    let mut net = Net::new(config().route_interval(ms(50)), &[("b", 2)]);
    net.set("b", Behavior::Slow(60_000));
    let ticket = net.start(message(), Mode::Pipelined, keyed(1));
    net.routes.insert("T".into(), route(&[("a", 2), ("b", 2)]));
    net.wait(ms(100));
    net.set("b", Behavior::Down);
    let error = net.receipt(ticket).unwrap_err();
    assert_eq!(error.attempts().iter().map(|it| it.queue().to_string()).collect::<Vec<_>>(), ["T@b:1"; 3]);
}

#[test]
fn sends_behind_a_failed_one_end_unsent() {
    for options in [keyed(7), SendOptions::new().queue(Queue::new("T", "a", 0))] {
        let mut net = Net::new(config(), &[("a", 1)]);
        net.set("a", Behavior::Slow(10));
        let timeouts = [3_000, 5, 3_000, 3_000];
        let tickets = timeouts.map(|limit| net.start(message(), Mode::Pipelined, options.clone().timeout(ms(limit))));
        let ends = tickets.map(|ticket| net.receipt(ticket).err().map(|error| (error.kind(), error.delivery())));
        let overtaken = Some((SendErrorKind::EarlierSendFailed, Delivery::NotSent));
        assert_eq!(ends, [None, Some((SendErrorKind::TimedOut, Delivery::NotSent)), overtaken, overtaken]);
        net.send_with(message(), options).unwrap();
        assert_eq!(net.stored.len(), 2);
    }
}

#[test]
fn a_queue_that_the_route_lacks_is_refused() {
    let mut net = Net::new(config(), &[("a", 2)]);
    for queue in [Queue::new("T", "a", 2), Queue::new("T", "b", 0)] {
        let error = net.send_with(message(), SendOptions::new().queue(queue)).unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (SendErrorKind::NoSuchQueue, Delivery::NotSent));
    }
    assert!(net.sends().is_empty());
}
