use std::collections::BTreeSet;
use std::time::Duration;

use ogive_core::message::{Message, Queue};
use ogive_core::producer::{Event, SendErrorKind, SendOptions};
use ogive_core::route::RouteErrorKind;
use ogive_core::send::{Delivery, Mode, RetryPolicy};
use ogive_core::wire::RequestCode;
use ogive_core::wire::commands::Heartbeat;

use crate::net::{Behavior, Net, assert_says, config, message, ms, route};

fn lookups(net: &Net) -> Vec<String> {
    let describe = |seen: &&crate::net::Seen| format!("{} {}", seen.host, seen.frame.fields.get("topic").unwrap());
    net.requests(RequestCode::GET_ROUTEINFO_BY_TOPIC).iter().map(describe).collect()
}

fn queues_used(net: &mut Net, topic: &str) -> BTreeSet<String> {
    (0..32).map(|_| net.send(Message::new(topic, "x")).unwrap().queue().to_string()).collect()
}

#[test]
fn waiting_sends_share_one_lookup_and_later_ones_need_none() {
    let mut net = Net::new(config(), &[("a", 4)]);
    net.set("ns", Behavior::Slow(10));
    for ticket in [(); 5].map(|()| net.start(message(), Mode::Pipelined, SendOptions::new())) {
        net.receipt(ticket).unwrap();
    }
    assert_eq!(queues_used(&mut net, "T").len(), 4);
    assert_eq!(lookups(&net), ["ns T"]);
}

#[test]
fn each_way_to_have_no_route_has_its_own_error() {
    let read_only = route(&[("a", 4)]).replace("\"perm\":6", "\"perm\":4");
    let mapped = route(&[("a", 4)]).replacen('{', r#"{"topicQueueMappingByBroker":{"a":{"currIdMap":{5:0}}},"#, 1);
    let cases = [
        (Behavior::Healthy, Some(&*mapped), RouteErrorKind::StaticTopic, ["a static topic", "not supported"]),
        (Behavior::Healthy, None, RouteErrorKind::UnknownTopic, ["answered 17", "autoCreateTopicEnable"]),
        (Behavior::Down, None, RouteErrorKind::Unreachable, ["connection refused", "name server's address"]),
        (Behavior::Silent, None, RouteErrorKind::Unreachable, ["in time", "name server's address"]),
        (Behavior::Healthy, Some("<html>"), RouteErrorKind::Unreachable, ["unreadable", "name server's address"]),
        (
            Behavior::Healthy,
            Some(&read_only),
            RouteErrorKind::NotWritable,
            ["no queue that is writable", "permissions"],
        ),
    ];
    for (behavior, route, kind, hints) in cases {
        let mut net = Net::new(config(), &[]);
        net.set("ns", behavior);
        net.routes.extend(route.map(|route| ("orders".into(), route.into())));
        let error = net.send_with(Message::new("orders", "x"), SendOptions::new().timeout(ms(500))).unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (SendErrorKind::NoRoute, Delivery::NotSent));
        assert_eq!(error.route_error().unwrap().kind(), kind);
        assert_says(&error, &["\"orders\"", "name server ns:9876", hints[0], hints[1]]);
        assert!(net.elapsed() <= ms(500));
    }
}

#[test]
fn a_faulty_name_server_leaves_time_for_the_next_which_then_stays_in_use() {
    for fault in [Behavior::Down, Behavior::Silent, Behavior::BlackHole, Behavior::Hangup, Behavior::Answer(1)] {
        let failovers = (0..8).filter(|&seed| {
            let mut net = Net::seeded(config().name_servers("ns1:1;ns2:1").send_timeout(ms(800)), &[("a", 1)], seed);
            net.set("ns1", fault);
            net.send(message()).unwrap();
            let (failed_over, seen) = (net.dialled[0] == "ns1:1", lookups(&net).len());
            net.set("ns1", Behavior::Healthy);
            net.wait(Duration::from_secs(31));
            assert_eq!(lookups(&net)[seen..], ["ns2 T"]);
            failed_over
        });
        assert!((1..8).contains(&failovers.count()), "clients spread over the name servers");
    }
}

#[test]
fn the_list_of_name_servers_can_change() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("ns", Behavior::Down);
    net.send(message()).unwrap_err();
    net.producer.set_name_servers("nonsense").unwrap_err();
    net.producer.set_name_servers("ns2:9876").unwrap();
    net.send(message()).unwrap();
    assert_eq!(lookups(&net), ["ns2 T"]);
}

#[test]
fn a_new_topic_uses_the_template_until_it_has_its_own_route() {
    let mut net = Net::new(config().template("Mould", 2), &[]);
    net.routes.insert("Mould".into(), route(&[("a", 8), ("b", 1)]));
    assert_eq!(Vec::from_iter(queues_used(&mut net, "new")), ["new@a:0", "new@a:1", "new@b:0"]);
    let header = net.sends()[0].header();
    assert_eq!((header.template_topic, header.template_queue_count), (Some("Mould"), 2));

    net.routes.insert("new".into(), route(&[("c", 1)]));
    net.wait(Duration::from_secs(30));
    assert_eq!(Vec::from_iter(queues_used(&mut net, "new")), ["new@c:0"]);

    // A name server that has just restarted knows no topics.
    net.routes.remove("new");
    net.wait(Duration::from_secs(30));
    assert_eq!(Vec::from_iter(queues_used(&mut net, "new")), ["new@c:0"]);
    assert_eq!(net.producer.stats().route_changes, 2);
}

#[test]
fn a_misspelt_topic_is_not_polled() {
    let mut net = Net::new(config(), &[]);
    net.send(Message::new("typo", "x")).unwrap_err();
    net.wait(Duration::from_secs(300));
    assert_eq!(lookups(&net), ["ns typo", "ns TBW102"]);
}

#[test]
fn failures_ask_for_the_route_again_at_most_once_a_second() {
    for (refreshes, expected) in [(true, 3), (false, 1)] {
        let mut net =
            Net::new(config().refresh_on_failure(refreshes).retry(RetryPolicy::default().retries(0)), &[("a", 1)]);
        net.set("a", Behavior::Answer(14));
        for _ in 0..25 {
            net.send(message()).unwrap_err();
            net.wait(ms(100));
        }
        assert_eq!(lookups(&net).len(), expected);
    }
}

#[test]
fn an_unreachable_address_is_shown_and_can_be_rewritten() {
    let send = |config| {
        let mut net = Net::new(config, &[("172.17.0.2", 1)]);
        net.set("172.17.0.2", Behavior::BlackHole);
        (net.send(message()), net.dialled)
    };
    assert_says(&send(config()).0.unwrap_err(), &["172.17.0.2:10911", "brokerIP1", "rewrite_address"]);
    let (result, dialled) = send(config().rewrite_address("172.17.0.2:10911", "localhost:20911"));
    result.unwrap();
    assert_eq!(dialled, ["ns:9876", "localhost:20911"]);
}

#[test]
fn every_form_of_broker_address_is_dialled_as_written() {
    for (addresses, expected) in [
        (r#"{0:"10.0.0.1:1",1:"slave:1"}"#, "10.0.0.1:1"),
        (r#"{"1":"slave:1","0":"broker.internal:1"}"#, "broker.internal:1"),
        (r#"{0:"[fd00::1]:1"}"#, "[fd00::1]:1"),
        (r#"{0:"fd00:0:0:0:0:0:0:1:10911"}"#, "fd00:0:0:0:0:0:0:1:10911"),
    ] {
        let mut net = Net::new(config(), &[]);
        net.routes.insert("T".into(), route(&[("a", 1)]).replace(r#"{0:"a:10911"}"#, addresses));
        net.send(message()).unwrap();
        assert_eq!(net.dialled, ["ns:9876", expected]);
    }
}

#[test]
fn the_vip_channel_carries_sends_but_not_heartbeats() {
    let mut net = Net::new(config().vip_channel(true), &[("a", 1)]);
    net.send(message()).unwrap();
    assert_eq!(net.dialled, ["ns:9876", "a:10911", "a:10909"]);
    let [normal, vip] = net.connections_to("a")[..] else { panic!() };
    assert_eq!((net.requests(RequestCode::HEART_BEAT)[0].connection, net.sends()[0].connection), (normal, vip));
}

#[test]
fn every_master_gets_heartbeats_and_a_new_connection_gets_one_first() {
    let mut net = Net::new(config().instance_name("till").unit_name("east").topics(["T"]), &[("a", 1), ("b", 1)]);
    net.wait(Duration::from_secs(60));
    let heartbeats = net.requests(RequestCode::HEART_BEAT);
    assert_eq!(heartbeats.iter().map(|seen| &*seen.host).collect::<String>(), "ababab");
    let heartbeat: Heartbeat = ogive_core::wire::json::from_slice(&heartbeats[0].frame.body).unwrap();
    assert_eq!((&*heartbeat.client_id, &*heartbeat.producers[0].group), ("10.0.0.7@till@east", "G"));

    net.set("a", Behavior::Down);
    net.set("a", Behavior::Healthy);
    net.seen.clear();
    net.send_with(message(), SendOptions::new().queue(Queue::new("T", "a", 0))).unwrap();
    assert_eq!(net.seen.iter().map(|seen| seen.frame.head.code).collect::<Vec<_>>(), [34, 310]);
}

#[test]
fn queues_are_listed_in_javas_order_or_not_within_the_timeout() {
    let mut net = Net::new(config(), &[("b", 1), ("a", 2)]);
    let list = |net: &mut Net, topic| {
        net.events.clear();
        net.producer.list_queues(net.now, topic, ms(100));
        net.wait(ms(100));
        let result = net.events.drain(..).find_map(|event| match event {
            Event::Queues { result, .. } => Some(result),
            _ => None,
        });
        result
            .unwrap()
            .map(|queues| queues.iter().map(Queue::to_string).collect::<Vec<_>>())
            .map_err(|error| error.kind())
    };
    assert_eq!(list(&mut net, "T").unwrap(), ["T@a:0", "T@a:1", "T@b:0"]);
    assert_eq!(list(&mut net, "a/b"), Err(RouteErrorKind::InvalidTopic));
    assert_eq!(list(&mut net, "missing"), Err(RouteErrorKind::UnknownTopic));
    net.set("ns", Behavior::Silent);
    assert_eq!(list(&mut net, "other"), Err(RouteErrorKind::Unreachable));
}

#[test]
fn a_namespace_is_on_the_wire_and_not_in_results() {
    let mut net = Net::new(config().namespace("shop").short_header(false).unit_mode(true), &[]);
    net.routes.insert("shop%T".into(), route(&[("a", 1)]));
    for topic in ["T", "shop%T"] {
        assert_eq!(net.send(Message::new(topic, "x")).unwrap().queue(), &Queue::new("T", "a", 0));
    }
    let send = net.sends()[0];
    assert_eq!((send.frame.head.code, send.frame.fields.get("topic")), (10, Some("shop%T")));
    assert_eq!((send.header().producer_group, send.header().unit_mode), ("shop%G", Some(true)));
    assert_eq!((send.property("INSTANCE_ID"), lookups(&net).len()), (Some("shop"), 1));
}
