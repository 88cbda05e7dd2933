//! Brokers whose replicas take over from each other. The broker `a` has the replicas `x` and `y`.

use std::collections::BTreeSet;
use std::time::Duration;

use ogive_core::message::Message;
use ogive_core::producer::{ProducerConfig, SendErrorKind, SendOptions, Ticket};
use ogive_core::send::{Delivery, FaultTolerance, Mode, RetryPolicy};
use ogive_core::wire::RequestCode;

use crate::net::{Behavior, Net, assert_says, config, message, ms, route};

const X_LEADS: &str = r#"{0:"x:10911",2:"y:10911"}"#;
const NOBODY_LEADS: &str = r#"{2:"y:10911"}"#;
const Y_LEADS: &str = r#"{0:"y:10911"}"#;
const ALONE: &[(&str, u32)] = &[("a", 4)];
const WITH_B: &[(&str, u32)] = &[("a", 2), ("b", 2)];

/// A producer that has just sent to `brokers`, while `x` is the master of `a`.
fn started(config: ProducerConfig, brokers: &[(&str, u32)]) -> Net {
    let mut net = Net::new(config, brokers);
    list(&mut net, brokers, X_LEADS);
    net.send(message()).unwrap();
    net
}

/// Has the name server list these replicas for `a`, in every topic.
fn list(net: &mut Net, brokers: &[(&str, u32)], replicas: &str) {
    for known in net.routes.values_mut() {
        *known = route(brokers).replace(r#"{0:"a:10911"}"#, replicas);
    }
}

/// Starts a plain and an ordered send every 10 ms.
fn load(net: &mut Net, millis: u64, tickets: &mut Vec<[Ticket; 2]>) {
    for _ in 0..millis / 10 {
        let options = [SendOptions::new(), SendOptions::new().key(1)];
        tickets.push(options.map(|options| net.start(message(), Mode::Pipelined, options)));
        net.wait(ms(10));
    }
}

/// Every send succeeds, and the first copies of the ordered ones lie in one queue in call order.
fn assert_all_stored(net: &mut Net, tickets: &[[Ticket; 2]]) {
    let mut positions = Vec::new();
    let mut queues = BTreeSet::new();
    for &[plain, ordered] in tickets {
        net.receipt(plain).unwrap();
        let receipt = net.receipt(ordered).unwrap();
        let key = receipt.unique_key().to_string();
        positions.push(net.stored.iter().position(|stored| *stored == key).unwrap());
        queues.insert(receipt.queue().clone());
    }
    assert!(positions.is_sorted(), "{positions:?}");
    assert_eq!(queues.len(), 1, "{queues:?}");
}

fn lookup_count(net: &Net) -> usize {
    net.requests(RequestCode::GET_ROUTEINFO_BY_TOPIC).len()
}

#[test]
fn no_send_fails_across_a_kill_and_no_key_moves() {
    for (brokers, election_ms) in [(ALONE, 100), (ALONE, 1_000), (ALONE, 2_500), (WITH_B, 1_000)] {
        let mut net = started(config(), brokers);
        let mut tickets = Vec::new();
        load(&mut net, 200, &mut tickets);
        net.set("x", Behavior::Down);
        list(&mut net, brokers, NOBODY_LEADS);
        load(&mut net, election_ms, &mut tickets);
        list(&mut net, brokers, Y_LEADS);
        let elected_at = net.elapsed();
        load(&mut net, 300, &mut tickets);
        assert_all_stored(&mut net, &tickets);
        let first = net.sends().into_iter().find(|send| send.host == "y").unwrap();
        assert!(first.at <= elected_at + ms(100), "{:?}", first.at - elected_at);
    }
}

#[test]
fn no_send_fails_across_a_handover_of_which_the_name_server_hears_late() {
    for (code, delay_ms) in [(1, 100), (14, 100), (14, 1_000), (2, 2_000)] {
        let mut net = started(config(), ALONE);
        let mut tickets = Vec::new();
        net.set("x", Behavior::Answer(code));
        load(&mut net, delay_ms, &mut tickets);
        list(&mut net, ALONE, r#"{0:"y:10911",1:"x:10911"}"#);
        load(&mut net, 300, &mut tickets);
        assert_all_stored(&mut net, &tickets);
    }
}

#[test]
fn attempts_at_a_frozen_master_move_to_its_successor() {
    for vip_channel in [false, true] {
        let mut net = started(config().vip_channel(vip_channel), ALONE);
        let mut tickets = Vec::new();
        net.set("x", Behavior::Silent);
        net.wait(ms(11_000));
        load(&mut net, 1_000, &mut tickets);
        list(&mut net, ALONE, Y_LEADS);
        load(&mut net, 1_000, &mut tickets);
        assert_all_stored(&mut net, &tickets);
        assert_eq!(net.elapsed(), ms(13_000));
    }
}

#[test]
fn the_first_send_of_an_idle_producer_works_just_after_an_election() {
    for fault in [Behavior::Down, Behavior::Silent, Behavior::NotReading, Behavior::Answer(14)] {
        let mut net = started(config(), ALONE);
        net.wait(ms(5_010));
        net.set("x", fault);
        list(&mut net, ALONE, Y_LEADS);
        net.send(message()).unwrap();
        assert_eq!(net.sends().last().unwrap().host, "y");
        assert!(net.elapsed() <= ms(6_000), "{fault:?}");
    }
}

#[test]
fn a_producer_that_never_saw_the_slave_learns_of_it_from_the_failure() {
    let mut net = Net::new(config(), ALONE);
    list(&mut net, ALONE, r#"{0:"x:10911"}"#);
    net.send(message()).unwrap();
    net.wait(ms(5_000));
    net.set("x", Behavior::Down);
    list(&mut net, ALONE, NOBODY_LEADS);
    let ticket = net.start(message(), Mode::Awaited, SendOptions::new().key(1));
    net.wait(ms(2_000));
    list(&mut net, ALONE, Y_LEADS);
    net.receipt(ticket).unwrap();
    assert!(net.elapsed() <= ms(7_100));
}

#[test]
fn without_an_election_sends_fail_by_their_deadline_and_after_a_while_at_once() {
    let mut net = started(config(), ALONE);
    net.set("x", Behavior::Down);
    list(&mut net, ALONE, NOBODY_LEADS);
    let error = net.send(message()).unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (SendErrorKind::Unreachable, Delivery::NotSent));
    assert_eq!(error.attempts().len(), 3);
    assert!(net.elapsed() <= ms(3_000));

    let patient = net.send_with(message(), SendOptions::new().timeout(ms(300_000))).unwrap_err();
    assert_says(&patient, &["no queue that is writable and has a master"]);
    let gave_up_at = net.elapsed();
    assert!((ms(30_000)..ms(32_000)).contains(&gave_up_at));
    assert_eq!(net.send(message()).unwrap_err().kind(), SendErrorKind::NoRoute);
    assert_eq!(net.elapsed(), gave_up_at);
}

#[test]
fn a_master_that_only_the_name_server_has_lost_gets_the_sends_that_have_nowhere_else_to_go() {
    for (brokers, expected) in [(ALONE, "x"), (WITH_B, "b")] {
        let mut net = started(config().retry(RetryPolicy::default().retries(0)), brokers);
        list(&mut net, brokers, NOBODY_LEADS);
        net.wait(ms(10_000));
        net.seen.clear();
        for _ in 0..8 {
            net.send(message()).unwrap();
        }
        assert!(net.sends().iter().all(|send| send.host == expected));
    }
}

#[test]
fn fault_tolerance_does_not_avoid_a_new_master_for_the_failures_of_the_old() {
    let mut net = started(config().fault_tolerance(FaultTolerance::default()), WITH_B);
    let brokers_used = |net: &mut Net| -> BTreeSet<String> {
        (0..8).map(|_| net.send(message()).unwrap().queue().broker.to_string()).collect()
    };
    net.set("x", Behavior::Down);
    assert_eq!(Vec::from_iter(brokers_used(&mut net)), ["b"]);
    list(&mut net, WITH_B, Y_LEADS);
    net.wait(ms(1_000));
    assert_eq!(Vec::from_iter(brokers_used(&mut net)), ["a", "b"]);
}

#[test]
fn one_lookup_a_second_follows_the_master_for_all_topics_even_if_one_is_deleted() {
    let mut net = started(config().retry(RetryPolicy::default().retries(0)), ALONE);
    let topics: Vec<_> = (0..20).map(|number| format!("U{number}")).collect();
    for topic in &topics {
        net.routes.insert(topic.clone(), net.routes["T"].clone());
        net.send(Message::new(&**topic, "x")).unwrap();
    }
    net.routes.remove("T");
    net.seen.clear();
    net.events.clear();
    net.wait(ms(10_000));
    assert_eq!((lookup_count(&net), net.events.len()), (10, 0));

    net.set("x", Behavior::Down);
    list(&mut net, ALONE, Y_LEADS);
    net.wait(ms(1_000));
    for topic in &topics {
        net.send(Message::new(&**topic, "x")).unwrap();
    }
    assert_eq!(lookup_count(&net), 11);
}

#[test]
fn checks_slow_down_when_failures_last_and_end_when_the_slave_stays_away() {
    let mut net = started(config().route_interval(Duration::from_secs(3_600)), ALONE);
    let lookups_in_ten_seconds = |net: &mut Net| {
        net.seen.clear();
        load(net, 10_000, &mut Vec::new());
        lookup_count(net)
    };
    net.set("x", Behavior::Answer(2));
    let counts = [(); 3].map(|()| lookups_in_ten_seconds(&mut net));
    assert!((100..=110).contains(&counts[0]) && counts[2] <= 21, "{counts:?}");

    list(&mut net, ALONE, Y_LEADS);
    net.wait(Duration::from_secs(302));
    assert_eq!(lookups_in_ten_seconds(&mut net), 0);
}

#[test]
fn the_interval_of_the_checks_can_be_set() {
    let mut net = started(config().master_check_interval(ms(5_000)), ALONE);
    net.wait(ms(20_000));
    assert_eq!(lookup_count(&net), 1 + 4);
}
