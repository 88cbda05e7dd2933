use std::time::Duration;

use ogive_core::Machine;
use ogive_core::message::Message;
use ogive_core::producer::{Event, SendErrorKind, SendOptions};
use ogive_core::send::{Delivery, Mode};
use ogive_core::wire::RequestCode;

use crate::net::{Behavior, Net, config, message, ms};

fn offer(net: &mut Net, bytes: usize) -> bool {
    let outgoing =
        net.producer.preparer().message(Message::new("T", vec![1; bytes]), Mode::Pipelined, SendOptions::new());
    net.producer.send(net.now, outgoing.unwrap()).is_ok()
}

#[test]
fn sends_in_flight_are_limited_by_count_and_by_bytes() {
    let mut net = Net::new(config().max_in_flight(3).max_in_flight_bytes(100), &[("a", 1)]);
    assert_eq!([1; 4].map(|bytes| offer(&mut net, bytes)), [true, true, true, false]);
    net.drive();
    assert_eq!([60, 41, 40].map(|bytes| offer(&mut net, bytes)), [true, false, true]);
    net.drive();
    assert_eq!([500, 1].map(|bytes| offer(&mut net, bytes)), [true, false], "an oversized one goes alone");
}

#[test]
fn a_flush_waits_for_earlier_sends_and_not_for_later_ones() {
    let mut net = Net::new(config(), &[("a", 1)]);
    let flushed = |net: &Net| net.events.iter().any(|event| matches!(event, Event::Flushed(_)));
    let send = |net: &mut Net, latency| {
        net.set("a", Behavior::Slow(latency));
        net.start(message(), Mode::Pipelined, SendOptions::new());
    };
    send(&mut net, 20);
    net.producer.flush(net.now);
    send(&mut net, 10);
    send(&mut net, 30);
    net.wait(ms(19));
    assert!(!flushed(&net));
    net.wait(ms(1));
    assert!(flushed(&net));
}

#[test]
fn closing_drains_then_unregisters_and_leaves_nothing_behind() {
    let mut net = Net::new(config().auto_batch(1_000, ms(500)), &[("a", 1)]);
    net.set("a", Behavior::Slow(10));
    let accepted = net.start(message(), Mode::Pipelined, SendOptions::new());
    net.producer.close(net.now);
    let late = net.send_with(message(), SendOptions::new().key(1)).unwrap_err();
    assert_eq!((late.kind(), late.delivery()), (SendErrorKind::Closed, Delivery::NotSent));
    net.receipt(accepted).unwrap();
    net.wait(ms(10));

    assert!(matches!(net.events.last(), Some(Event::Closed)));
    assert_eq!(net.requests(RequestCode::UNREGISTER_CLIENT)[0].frame.fields.get("producerGroup"), Some("G"));
    assert!(net.connections_to("a").is_empty() && net.connections_to("ns").is_empty());
    assert_eq!((net.producer.is_idle(), net.producer.poll_timeout()), (true, None));
}

#[test]
fn closing_on_a_stalled_broker_gives_every_send_an_honest_result() {
    let settings = config().send_timeout(Duration::from_secs(3_600)).close_timeout(ms(2_000));
    let mut net = Net::new(settings.max_in_flight_bytes(1_000_000), &[("a", 1)]);
    net.send(message()).unwrap();
    net.set("a", Behavior::NotReading);
    let accepted = (0..10_000).take_while(|_| offer(&mut net, 1_000)).count();
    assert_eq!((accepted, net.producer.stats().in_flight_bytes), (1_000, 1_000_000));

    net.producer.close(net.now);
    net.wait(ms(2_000));
    assert!(net.producer.is_closed() && net.producer.is_idle());
    let errors: Vec<_> = net.results.values().map(|result| result.as_ref().unwrap_err()).collect();
    assert!(errors.len() == accepted && errors.iter().all(|error| error.kind() == SendErrorKind::Closed));
    let deliveries = [errors[0].delivery(), errors[999].delivery()];
    assert_eq!(deliveries, [Delivery::Unknown, Delivery::NotSent]);
}
