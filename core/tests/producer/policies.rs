//! Backoff, and the user's own functions for retries and for the choice of queue.

use std::time::Duration;

use ogive_core::producer::{SendErrorKind, SendOptions};
use ogive_core::send::{Mode, QueueSelector, RetryDecision, RetryPolicy};

use crate::net::{Behavior, Net, assert_says, config, message, ms, route};

const ONE: &[(&str, u32)] = &[("a", 4)];
const THREE: &[(&str, u32)] = &[("a", 2), ("b", 2), ("c", 2)];

#[test]
fn a_send_rides_out_an_outage_of_its_only_broker() {
    let patient = config().retry(RetryPolicy::default().retries(100)).send_timeout(Duration::from_secs(30));
    for config in [config(), patient] {
        for seed in 0..50 {
            let mut net = Net::seeded(config.clone(), ONE, seed);
            net.set("a", Behavior::Down);
            let unordered = [Mode::Awaited, Mode::Pipelined, Mode::Oneway].map(|mode| (mode, SendOptions::new()));
            let sends = unordered.into_iter().chain([(Mode::Awaited, SendOptions::new().key(1))]);
            let tickets: Vec<_> = sends.map(|(mode, options)| net.start(message(), mode, options)).collect();
            net.wait(ms(500));
            net.set("a", Behavior::Healthy);
            for ticket in tickets {
                net.outcome(ticket).unwrap();
            }
            assert_eq!(net.stored.len(), 4);
        }
    }
}

#[test]
fn only_a_retry_to_a_broker_that_failed_the_send_waits() {
    let mut net = Net::new(config().retry(RetryPolicy::default().retries(4)), THREE);
    THREE.iter().for_each(|(broker, _)| net.set(broker, Behavior::Answer(2)));
    net.send(message()).unwrap_err();
    let times: Vec<_> = net.sends().iter().map(|send| send.at).collect();
    let waited: Vec<_> = times.windows(2).map(|pair| pair[0] < pair[1]).collect();
    assert_eq!(waited, [false, false, true, true]);
}

#[test]
fn a_selector_that_prefers_a_dead_broker_fails_over() {
    let prefer_a = QueueSelector::new(|context| context.queues().find(|queue| queue.broker == "a"));
    let mut net = Net::new(config().queue_selector(prefer_a), THREE);
    for (behavior, reaches_a) in [(Behavior::Healthy, true), (Behavior::Down, false)] {
        net.set("a", behavior);
        for _ in 0..10 {
            assert_eq!(&*net.send(message()).unwrap().queue().broker == "a", reaches_a);
        }
    }
    assert_eq!(net.elapsed(), Duration::ZERO);
}

#[test]
fn a_selector_learns_the_latencies_without_fault_tolerance() {
    let fastest = QueueSelector::new(|context| context.queues().min_by_key(|queue| queue.latency));
    let mut net = Net::new(config().queue_selector(fastest), THREE);
    for (broker, millis) in [("a", 30), ("b", 10), ("c", 20)] {
        net.set(broker, Behavior::Slow(millis));
    }
    let brokers: String = (0..5).map(|_| net.send(message()).unwrap().queue().broker.to_string()).collect();
    assert_eq!(brokers, "abcbb");
}

#[test]
fn a_decision_sees_the_failed_brokers_and_their_latencies() {
    let policy = RetryPolicy::default().decide(|context| match context.failures {
        [.., last] if &*last.broker == "b" && last.latency == ms(1_000) => RetryDecision::Stop,
        _ => RetryDecision::Retry,
    });
    let in_order = QueueSelector::new(|context| context.queues().next());
    let mut net = Net::new(config().retry(policy).queue_selector(in_order).send_timeout(ms(2_000)), THREE);
    net.set("a", Behavior::Answer(13));
    net.set("b", Behavior::Silent);
    let error = net.send(message()).unwrap_err();
    assert_eq!(error.attempts().iter().map(|it| &*it.queue().broker).collect::<String>(), "ab");
}

#[test]
fn a_send_that_is_backing_off_goes_at_once_to_a_broker_that_the_route_gains() {
    let mut net = Net::new(config().route_interval(ms(50)), ONE);
    net.set("a", Behavior::Down);
    let ticket = net.start(message(), Mode::Awaited, SendOptions::new());
    net.routes.insert("T".into(), route(THREE));
    net.receipt(ticket).unwrap();
    assert_eq!(net.elapsed(), ms(50));
}

#[test]
fn a_policy_without_a_count_ends_at_the_deadline_with_a_short_error() {
    let mut net = Net::new(config().retry(RetryPolicy::default().until_deadline()).send_timeout(ms(600_000)), ONE);
    net.set("a", Behavior::Down);
    let error = net.send(message()).unwrap_err();
    assert_eq!((error.kind(), net.elapsed()), (SendErrorKind::Unreachable, ms(600_000)));
    let count = error.attempts().last().unwrap().number();
    assert_says(&error, &["attempt 3: ", &format!("; {} more; attempt {count}: ", count - 4)]);
    assert!(count > 600 && error.to_string().len() < 700, "{error}");
}

#[test]
fn a_closed_producer_gives_a_send_back() {
    let mut net = Net::new(config(), ONE);
    net.producer.close(net.now);
    assert!(net.producer.is_closed());
    let outgoing = net.producer.preparer().message(message(), Mode::Awaited, SendOptions::new()).unwrap();
    assert_eq!(net.producer.send(net.now, outgoing).unwrap_err().into_messages(), [message()]);
}
