//! The clients' `tracing` events. A subscriber sees the whole process, so this file has one test.

use std::fs;
use std::sync::Arc;

use futures_lite::future::zip;
use ogive_core::wire::RequestCode;
use ogive_tests::runtimes::{Tokio, block_on_tokio, until};
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, TestCluster};
use tempfile::NamedTempFile;
use tracing_subscriber::filter::LevelFilter;

/// For each event, what its line must hold.
const EXPECTED: [&[&str]; 11] = [
    &["INFO", "::producer", "the route changed", "topic=\"orders\"", "queue_count=4"],
    &["WARN", "retrying a send", "topic=\"orders\"", "broker-a", "SERVICE_NOT_AVAILABLE"],
    &["DEBUG", "the producer closed"],
    &["INFO", "::consumer", "the route changed", "group=\"billing\"", "topic=\"orders\""],
    &["INFO", "rebalanced", "broker-a:3"],
    &["DEBUG", "the consumer started"],
    &["WARN", "the handler failed", "out of stock", "retries=0"],
    &["WARN", "consume{", "trace_id=\"0af7651916cd43dd8448eb211c80319c\"", "parent_id=\"b7ad6b7169203331\""],
    &["DEBUG", "retrying a message", "orders@broker-a", "offset=0"],
    &["WARN", "will try again", "cannot send back a message", "NO_PERMISSION"],
    &["WARN", "a message cannot be read", "topic=\"orders\"", "queue_id=", "offset=0", "limit of 100 bytes"],
];

#[test]
fn the_clients_log_what_happens_and_never_a_body() {
    let file = NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE).with_writer(Arc::new(file.reopen().unwrap())).init();
    let log = || fs::read_to_string(file.path()).unwrap();

    block_on_tokio(async {
        let mut cluster = TestCluster::start().await;
        cluster.broker(0).inject(Fault::answer(14).times(1));
        let producer = Producer::start(ProducerConfig::new("shop").name_servers(cluster.address())).await.unwrap();
        let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        producer.send(Message::new("orders", "confidential").with_property("traceparent", traceparent)).await.unwrap();
        producer.send(Message::new("orders", "confidential".repeat(1_000))).await.unwrap();
        producer.close().await;

        cluster.broker(0).inject(Fault::answer(16).on_request_code(RequestCode::CONSUMER_SEND_MSG_BACK));
        let config = ConsumerConfig::new("billing").name_servers(cluster.address()).subscribe("orders");
        let consumer = Consumer::start(config.start_at(Position::First).max_body_bytes(100)).await.unwrap();
        let every_event = async {
            for parts in EXPECTED {
                let is_logged = || log().lines().any(|line| parts.iter().all(|part| line.contains(part)));
                until::<Tokio, _>(&format!("{parts:?}"), || is_logged().then_some(())).await;
            }
            consumer.close().await
        };
        let (ran, closed) = zip(consumer.run(1, |_| async { Err("out of stock") }), every_event).await;
        ran.and(closed).unwrap();
    });
    assert!(!log().contains("confidential"), "{}", log());
}
