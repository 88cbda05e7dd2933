//! What takes more than a send and its answer: timers, transactions, replies, hooks and traces.

use std::time::Duration;

use ogive_core::message::{Message, Properties, Record, SysFlag, TransactionState};
use ogive_core::producer::{Decision, Event, Outcome, ProducerConfig, SendErrorKind, SendOptions, Ticket};
use ogive_core::send::{Delivery, Mode};
use ogive_core::trace::TraceTopic;
use ogive_core::wire::commands::{CheckTransactionRequest, EndTransactionRequest, PushReplyRequest};
use ogive_core::wire::{Encoding, Frame, Head, Language, RequestCode};

use crate::net::{Behavior, Net, assert_says, config, message, ms, route};

#[test]
fn a_timer_is_refused_for_apache_4_only() {
    for (software, works) in
        [((Language::JAVA, 409), false), ((Language::JAVA, 413), true), ((Language::RUST, 409), true)]
    {
        let mut net = Net::new(config(), &[("a", 1)]);
        net.software = software;
        net.set("a", Behavior::Slow(5));
        match net.send(message().with_delay(Duration::from_secs(60))) {
            Ok(_) => assert_eq!(net.sends()[0].property("TIMER_DELAY_MS"), Some("60000")),
            Err(error) => {
                assert_eq!((error.kind(), error.delivery()), (SendErrorKind::TimersUnsupported, Delivery::NotSent));
                assert_says(&error, &["4.x", "delay level"]);
            }
        }
        assert_eq!(net.sends().len(), usize::from(works));
        net.send(message().with_delay_level(3)).unwrap();
    }
}

#[test]
fn a_timer_passes_over_a_broker_that_does_not_answer_its_heartbeat() {
    let mut net = Net::new(config(), &[("a", 1), ("b", 1)]);
    net.set("a", Behavior::Silent);
    for _ in 0..2 {
        net.send(message().with_delivery_time(ms(1))).unwrap();
    }
    assert!(net.sends().iter().all(|send| send.host == "b") && net.producer.stats().retries > 0);
}

fn half(net: &mut Net, message: Message) -> Ticket {
    net.submit(net.producer.preparer().half_message(message, SendOptions::new()).unwrap())
}

fn decisions(net: &Net) -> Vec<EndTransactionRequest<'_>> {
    net.requests(RequestCode::END_TRANSACTION).iter().map(|seen| seen.frame.fields.parse().unwrap()).collect()
}

#[test]
fn a_decision_names_its_half_message() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.send(message()).unwrap();
    let ticket = half(&mut net, message());
    let Ok(Outcome::Prepared(receipt, transaction)) = net.outcome(ticket) else { panic!() };
    let send = net.sends()[1];
    assert_eq!(
        (send.header().sys_flag.0, send.property("TRAN_MSG"), send.property("PGROUP")),
        (4, Some("true"), Some("G"))
    );

    net.producer.end_transaction(net.now, &transaction, Decision::Commit);
    net.drive();
    assert!(matches!(net.events.last(), Some(Event::TransactionEnded { result: Ok(()), .. })));
    let [end] = decisions(&net)[..] else { panic!() };
    assert_eq!((end.decision, end.queue_offset, end.log_offset), (TransactionState::Commit, 1, 100));
    assert_eq!((end.unique_key, end.from_check), (Some(receipt.unique_key().as_str()), Some(false)));
}

#[test]
fn a_half_message_that_is_not_durable_is_rolled_back() {
    let mut net = Net::new(config(), &[("a", 1)]);
    net.set("a", Behavior::Answer(10));
    let ticket = half(&mut net, message());
    assert_eq!(net.outcome(ticket).unwrap_err().kind(), SendErrorKind::NotDurable);
    assert_eq!(decisions(&net)[0].decision, TransactionState::Rollback);
}

#[test]
fn a_restarted_producer_gets_check_backs_with_the_original_body() {
    let body = "8 KiB of text...".repeat(512);
    let mut before = Net::new(config(), &[("a", 1)]);
    half(&mut before, Message::new("T", body.clone()));
    let send = before.sends()[0];
    assert_eq!(send.header().sys_flag.0, 0x305);
    let check_back = |properties: &str| {
        let record = Record {
            queue_offset: 5,
            log_offset: 600,
            sys_flag: SysFlag(0x301),
            properties: Properties::new(properties),
            ..Record::new("T", &send.frame.body)
        };
        let mut encoded = Vec::new();
        record.try_encode(&mut encoded).unwrap();
        let head = Head::request(Encoding::Json, RequestCode::CHECK_TRANSACTION_STATE, 1).oneway();
        Frame::new(head, &CheckTransactionRequest::default().queue_offset(5).log_offset(600)).with_body(encoded)
    };

    let mut net = Net::seeded(config().topics(["T"]), &[("a", 1)], 2);
    net.drive();
    assert_eq!(net.requests(RequestCode::HEART_BEAT).len(), 1);
    net.events.clear();
    let properties = send.header().properties.unwrap();
    net.push("a", &check_back(&properties.replace("PGROUP\u{1}G", "PGROUP\u{1}other")));
    net.push("a", &check_back(properties).with_body("damaged"));
    assert!(net.events.is_empty());

    net.push("a", &check_back(properties));
    let Some(Event::CheckBack { transaction, message, .. }) = net.events.pop() else { panic!() };
    assert!(transaction.is_check_back());
    let message = message.unpack().unwrap();
    assert_eq!((message.body(), message.unique_key().unwrap().as_str()), (&body.into(), &*before.stored[0]));
    net.producer.end_transaction(net.now, &transaction, Decision::Rollback);
    net.drive();
    let [end] = decisions(&net)[..] else { panic!() };
    assert_eq!((end.queue_offset, end.log_offset, end.from_check), (5, 600, Some(true)));
}

fn request(net: &mut Net) -> Ticket {
    net.submit(net.producer.preparer().request(message(), SendOptions::new().timeout(ms(700))).unwrap())
}

fn reply(net: &mut Net, correlation_id: &str, body: &'static str) {
    let properties = format!("CORRELATION_ID\u{1}{correlation_id}");
    let header = PushReplyRequest::default()
        .producer_group("R")
        .topic("C_REPLY_TOPIC")
        .properties(Some(&properties))
        .born_host("h:1")
        .store_host("h:2");
    let head = Head::request(Encoding::Json, RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT, 9);
    net.push("a", &Frame::new(head, &header).with_body(body));
    let answer = net.seen.last().unwrap().frame.head;
    assert_eq!((answer.is_response(), answer.code, answer.opaque), (true, 0, 9));
}

#[test]
fn a_request_ends_with_its_reply_even_if_that_overtakes_the_acknowledgement() {
    for wait in [100, 15] {
        let mut net = Net::new(config().instance_name("me"), &[("a", 1)]);
        net.set("a", Behavior::Slow(10));
        let ticket = request(&mut net);
        assert!(net.sends().is_empty(), "the broker does not know the client yet");
        net.wait(ms(wait));
        let send = net.sends()[0];
        assert_eq!((send.property("REPLY_TO_CLIENT"), send.property("TTL")), (Some("10.0.0.7@me"), Some("700")));
        let id = send.property("CORRELATION_ID").unwrap().to_owned();
        reply(&mut net, "of-another-process-0", "wrong");
        reply(&mut net, &id, "pong");
        reply(&mut net, &id, "again");
        let Ok(Outcome::Replied(reply)) = net.outcome(ticket) else { panic!() };
        assert_eq!(reply.unpack().unwrap().body(), "pong");
        assert!(net.producer.is_idle());
    }
}

/// `T` is on the broker `a` only, in a cluster that also has `b`.
fn net_of_two_brokers(config: ProducerConfig) -> Net {
    let mut net = Net::new(config, &[]);
    let on_a = route(&[("a", 1)]).replace(r#""brokerAddrs""#, r#""cluster":"C","brokerAddrs""#);
    net.routes = [("T", on_a.clone()), ("ns%T", on_a), ("C_REPLY_TOPIC", route(&[("a", 1), ("b", 1)]))]
        .map(|(topic, route)| (topic.into(), route))
        .into();
    net
}

fn heartbeats_to(net: &Net, host: &str) -> usize {
    net.requests(RequestCode::HEART_BEAT).iter().filter(|seen| seen.host == host).count()
}

#[test]
fn a_request_leaves_once_every_broker_that_its_reply_may_come_through_knows_the_producer() {
    for namespace in ["", "ns"] {
        let mut net = net_of_two_brokers(config().namespace(namespace));
        net.set("b", Behavior::Slow(10));
        net.send(message()).unwrap();
        assert_eq!(heartbeats_to(&net, "b"), 0, "a plain send has no need of it");
        request(&mut net);
        assert_eq!((heartbeats_to(&net, "b"), net.sends().len()), (1, 1));
        net.wait(ms(10));
        assert_eq!(net.sends().len(), 2);

        net.set("b", Behavior::Down);
        net.set("b", Behavior::Healthy);
        net.wait(ms(1_000));
        request(&mut net);
        assert_eq!(heartbeats_to(&net, "b"), 2, "it has lost the first with its connection");
    }
}

#[test]
fn a_broker_that_is_gone_holds_only_the_first_requests_up_and_not_for_long() {
    let mut net = net_of_two_brokers(config());
    net.set("b", Behavior::BlackHole);
    request(&mut net);
    net.wait(ms(700 / 4));
    assert_eq!(net.sends().len(), 1);
    net.wait(ms(500));
    request(&mut net);
    assert_eq!(net.sends().len(), 2);
}

#[test]
fn a_request_without_a_reply_ends_at_its_deadline() {
    let mut net = Net::new(config(), &[("a", 1)]);
    let ticket = request(&mut net);
    let error = net.outcome(ticket).unwrap_err();
    assert_eq!((error.kind(), error.delivery(), net.elapsed()), (SendErrorKind::NoReply, Delivery::Unknown, ms(700)));
}

#[test]
fn an_intercepted_request_waits_for_its_release_but_not_past_its_deadline() {
    let mut net = Net::new(config().intercept_requests(true), &[("a", 1)]);
    let release_all = |net: &mut Net| {
        while let Some(index) = net.events.iter().position(|event| matches!(event, Event::BeforeRequest { .. })) {
            let Event::BeforeRequest { ticket, mut request, .. } = net.events.remove(index) else { panic!() };
            assert!(request.add_field("zone", "east") && !request.add_field("zone", "west"));
            net.producer.release(net.now, ticket, request);
            net.drive();
        }
    };
    let ticket = net.start(message(), Mode::Awaited, SendOptions::new());
    assert!(net.seen.is_empty());
    release_all(&mut net);
    net.receipt(ticket).unwrap();
    assert!(net.seen.iter().all(|seen| seen.frame.fields.get("zone") == Some("east")));
    assert_eq!(net.events.iter().filter(|event| matches!(event, Event::AfterResponse { .. })).count(), 3);

    assert_eq!(net.send(message()).unwrap_err().delivery(), Delivery::NotSent);
    release_all(&mut net);
    assert_eq!(net.sends().len(), 1);
}

#[test]
fn trace_records_follow_in_apaches_format_and_are_sent_before_closing() {
    let mut net = Net::new(config().trace(TraceTopic::System), &[("a", 1)]);
    net.routes.insert("RMQ_SYS_TRACE_TOPIC".into(), route(&[("a", 1)]));
    net.set("a", Behavior::Slow(7));
    let ticket = half(&mut net, message().with_key("k1").with_key("k2"));
    let Ok(Outcome::Prepared(receipt, transaction)) = net.outcome(ticket) else { panic!() };
    net.producer.end_transaction(net.now, &transaction, Decision::Commit);
    net.producer.close(net.now);
    net.wait(ms(100));

    let [_, trace] = net.sends()[..] else { panic!() };
    let (id, offset_id) = (receipt.unique_key(), receipt.offset_id().unwrap());
    let expected = format!(
        "Pub|1700000000000|DefaultRegion|G|T|{id}|null|k1 k2|a:10911|4|7|1|{offset_id}|true;\
         EndTransaction|1700000000007|DefaultRegion|G|T|{id}|null|k1 k2|a:10911|2|{id}|COMMIT_MESSAGE|false;"
    );
    assert_eq!(trace.frame.body, expected.replace('|', "\u{1}").replace(';', "\u{2}"));
    assert!(trace.property("KEYS").unwrap().starts_with(&format!("{id} k1 k2")));
    assert_eq!((net.producer.is_closed(), net.producer.stats().sent), (true, 1));
}

#[test]
fn a_custom_trace_topic_lies_outside_the_namespace() {
    let mut net = Net::new(config().namespace("ns").trace(TraceTopic::Custom("T".into())), &[("a", 1)]);
    net.routes.insert("ns%T".into(), route(&[("a", 1)]));
    for _ in 0..2 {
        net.send(message()).unwrap();
        net.wait(ms(500));
    }
    assert_eq!(Vec::from_iter(net.sends().iter().map(|send| send.header().topic)), ["ns%T", "T", "ns%T", "T"]);
}

#[test]
fn a_stalled_trace_broker_holds_no_send_up() {
    let mut net = Net::new(config().trace(TraceTopic::Custom("traces".into())).max_in_flight(1), &[("a", 1)]);
    net.routes.insert("traces".into(), route(&[("t", 1)]));
    net.set("t", Behavior::NotReading);
    let key = "k".repeat(20_000);
    for _ in 0..30 {
        net.send(message().with_key(&key)).unwrap();
    }
    assert_eq!((net.elapsed(), net.producer.stats().traces_dropped), (Duration::ZERO, 10));
    net.wait(Duration::from_secs(20));
    assert_eq!(net.producer.stats().traces_dropped, 30);
}
