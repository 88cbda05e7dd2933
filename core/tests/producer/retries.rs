use ogive_core::message::Message;
use ogive_core::producer::{Outcome, SendErrorKind, SendOptions, SendStatus};
use ogive_core::remoting::CloseOnTimeout;
use ogive_core::send::{Delivery, FaultTolerance, Mode, RetryPolicy};
use ogive_core::wire::ResponseCode;

use crate::net::{Behavior, Net, assert_says, config, message, ms};

const TWO: &[(&str, u32)] = &[("a", 1), ("b", 1)];

#[test]
fn every_send_succeeds_beside_a_faulty_broker() {
    use Behavior::*;
    for fault in [Silent, Answer(1), Answer(2), Answer(14), Hangup, Down, BlackHole, NotReading, Slow(5_000)] {
        for mode in [Mode::Awaited, Mode::Pipelined] {
            let mut net = Net::new(config(), TWO);
            net.set("a", fault);
            for ticket in [(); 4].map(|()| net.start(message(), mode, SendOptions::new())) {
                assert_eq!(&*net.receipt(ticket).unwrap().queue().broker, "b", "{fault:?}");
            }
            let waits = matches!(fault, Silent | BlackHole | NotReading | Slow(_));
            assert_eq!(net.elapsed(), ms(if waits { 1_500 } else { 0 }), "{fault:?}");
            assert!(net.producer.stats().retries > 0);
        }
    }
}

#[test]
fn a_retry_names_its_own_broker_and_one_of_that_brokers_queues() {
    let mut net = Net::new(config(), &[("a", 8), ("b", 2)]);
    net.set("a", Behavior::Answer(14));
    for _ in 0..40 {
        let ticket = net.start(message(), Mode::Pipelined, SendOptions::new());
        net.receipt(ticket).unwrap();
    }
    let sends = net.sends();
    let retries: Vec<_> = sends.windows(2).filter(|pair| pair[0].host == "a").collect();
    assert!(retries.iter().any(|pair| pair[0].header().queue_id >= 2));
    for pair in retries {
        let (retry, header) = (pair[1], pair[1].header());
        assert_eq!((&*retry.host, header.broker_name), ("b", Some("b")));
        assert!(header.queue_id < 2);
        assert_eq!((retry.unique_keys(), &retry.frame.body), (pair[0].unique_keys(), &pair[0].frame.body));
    }
}

#[test]
fn an_error_says_whether_the_message_may_be_stored() {
    let cases = [
        (Behavior::Down, SendErrorKind::Unreachable, Delivery::NotSent, 3),
        (Behavior::BlackHole, SendErrorKind::Unreachable, Delivery::NotSent, 1),
        (Behavior::Answer(2), SendErrorKind::Broker, Delivery::Refused, 3),
        (Behavior::Answer(13), SendErrorKind::Broker, Delivery::Refused, 1),
        (Behavior::Answer(1), SendErrorKind::Broker, Delivery::Unknown, 3),
        (Behavior::Hangup, SendErrorKind::Connection, Delivery::Unknown, 3),
        (Behavior::Silent, SendErrorKind::TimedOut, Delivery::Unknown, 1),
    ];
    for (behavior, kind, delivery, attempts) in cases {
        let mut net = Net::new(config(), &[("a", 4)]);
        net.set("a", behavior);
        let error = net.send(message()).unwrap_err();
        assert_eq!((error.kind(), error.delivery(), error.attempts().len()), (kind, delivery, attempts), "{error}");
        assert_says(&error, &["\"T\"", "attempt 1: a at a:10911"]);
    }
}

#[test]
fn a_failed_message_comes_back_and_keeps_its_key_when_sent_again() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Answer(13));
    let original = Message::new("T", "compressible ".repeat(1_000)).with_tag("tag");
    let error = net.send(original.clone()).unwrap_err();
    assert_eq!(error.attempts()[0].response_code(), Some(ResponseCode::MESSAGE_ILLEGAL));
    assert!(!format!("{error:?}").contains("compressible"));
    let returned = error.into_message();
    let key = returned.unique_key().unwrap();
    assert_eq!(returned, original.with_unique_key(key));

    net.set("a", Behavior::Healthy);
    assert_eq!(net.send(returned).unwrap().unique_key(), key);
    assert!(net.sends().iter().all(|send| send.unique_keys() == [key.as_str()]));
}

#[test]
fn a_send_that_times_out_behind_a_full_socket_is_never_written() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.send(message()).unwrap();
    net.set("a", Behavior::NotReading);
    let ahead = net.start(message(), Mode::Pipelined, SendOptions::new());
    let error = net.send_with(message(), SendOptions::new().timeout(ms(100))).unwrap_err();
    assert_eq!((error.kind(), error.delivery(), net.elapsed()), (SendErrorKind::TimedOut, Delivery::NotSent, ms(100)));
    net.set("a", Behavior::Healthy);
    net.receipt(ahead).unwrap();
    assert_eq!(net.stored.len(), 2);
}

#[test]
fn a_oneway_send_is_retried_only_while_no_byte_has_left() {
    let mut net = Net::new(config(), TWO);
    net.set("a", Behavior::Down);
    for ticket in [(); 2].map(|()| net.start(message(), Mode::Oneway, SendOptions::new())) {
        assert!(matches!(net.outcome(ticket), Ok(Outcome::Written)));
    }
    assert!(net.sends().iter().all(|send| send.frame.head.is_oneway()));

    net.set("b", Behavior::NotReading);
    let ticket = net.start(message(), Mode::Oneway, SendOptions::new());
    net.set("a", Behavior::Healthy);
    net.set("b", Behavior::Down);
    assert_eq!(net.outcome(ticket).unwrap_err().delivery(), Delivery::Unknown);
    assert_eq!(net.stored.len(), 2);
}

#[test]
fn a_message_that_is_not_durable_is_retried_only_on_request() {
    for (retries, other, expected) in [
        (false, Behavior::Healthy, ("a", SendStatus::SlaveNotAvailable)),
        (true, Behavior::Healthy, ("b", SendStatus::Ok)),
        (true, Behavior::Answer(13), ("a", SendStatus::SlaveNotAvailable)),
    ] {
        let mut net = Net::new(config().retry(RetryPolicy::default().retry_when_not_durable(retries)), TWO);
        net.set("a", Behavior::Answer(11));
        // The second send goes to a, unless the first did and was not retried.
        while net.sends().last().is_none_or(|send| send.host != "b") {
            net.send(message()).unwrap();
        }
        net.set("b", other);
        let before = net.sends().len();
        let receipt = net.send(message()).unwrap();
        assert_eq!(net.sends()[before].host, "a");
        assert_eq!((&*receipt.queue().broker, receipt.status()), expected);
    }
}

#[test]
fn apaches_habits_can_be_switched_back_on() {
    let hosts_of_failures = |policy: RetryPolicy, behavior| {
        let mut net = Net::new(config().retry(policy), TWO);
        net.set("a", behavior);
        let errors = (0..2).filter_map(|_| net.send(message()).err());
        errors.flat_map(|error| error.attempts().to_vec()).map(|it| it.queue().broker.to_string()).collect::<String>()
    };
    assert_eq!(hosts_of_failures(RetryPolicy::default().share_timeout(false), Behavior::Silent), "a");
    assert_eq!(hosts_of_failures(RetryPolicy::default().codes([1, 14].map(ResponseCode)), Behavior::Answer(2)), "a");
    assert_eq!(hosts_of_failures(RetryPolicy::default().same_broker(true), Behavior::Answer(2)), "aaa");
    assert_eq!(hosts_of_failures(RetryPolicy::default().retries_for(Mode::Awaited, 0), Behavior::Down), "a");
}

#[test]
fn a_timeout_spares_a_connection_on_which_others_are_answered() {
    for (rule, connections) in [(CloseOnTimeout::WhenSilent, 1), (CloseOnTimeout::Always, 0)] {
        let mut net = Net::new(config().close_on_timeout(rule), &[("a", 1)]);
        net.set("a", Behavior::Slow(60_000));
        let stuck = net.start(message(), Mode::Pipelined, SendOptions::new().timeout(ms(100)));
        net.set("a", Behavior::Healthy);
        net.send(message()).unwrap();
        net.receipt(stuck).unwrap_err();
        assert_eq!(net.connections_to("a").len(), connections);
    }
}

#[test]
fn fault_tolerance_avoids_a_broker_for_as_long_as_its_table_says() {
    let cases = [
        (FaultTolerance::default(), Behavior::Answer(14), 600_000),
        (FaultTolerance::default(), Behavior::Slow(600), 30_000),
        (FaultTolerance::apache_5(), Behavior::Down, 10_000),
        (FaultTolerance::default(), Behavior::Answer(13), 0),
    ];
    for (tolerance, fault, pause_ms) in cases {
        let mut net = Net::new(config().fault_tolerance(tolerance), TWO);
        let uses_a = |net: &mut Net| (0..2).any(|_| net.send(message()).is_ok_and(|it| &*it.queue().broker == "a"));
        net.set("a", fault);
        uses_a(&mut net);
        net.set("a", Behavior::Healthy);
        if pause_ms > 0 {
            net.wait(ms(pause_ms - 1));
            assert!(!uses_a(&mut net), "{fault:?}");
            net.wait(ms(1));
        }
        assert!(uses_a(&mut net), "{fault:?}");
    }
}
