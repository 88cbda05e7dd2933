//! Sends to a healthy broker.

use std::collections::BTreeSet;

use ogive_driver::producer::{Delivery, Encoding, Producer, ProducerConfig, SendErrorKind};
use ogive_driver::server::BrokerConfig;
use ogive_driver::testing::TestCluster;
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::until;

use crate::producer;

on_every_runtime!(
    every_mode_stores_the_whole_message_in_both_encodings,
    bodies_of_every_size_survive_a_pipeline,
    many_tasks_share_one_producer,
    a_send_with_no_route_names_the_name_server_and_its_answer,
);

async fn every_mode_stores_the_whole_message_in_both_encodings<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    for (topic, encoding) in [("json", Encoding::Json), ("binary", Encoding::Binary)] {
        let config = ProducerConfig::new("G").name_servers(cluster.address()).encoding(encoding);
        let producer = Producer::<R>::start(config).await.unwrap();
        let message =
            |body| Message::new(topic, body).with_tag("标签").with_key("k").with_property("城市", "\"杭州\"\n");
        let awaited = producer.send(message("awaited")).await.unwrap();
        let pipelined = producer.enqueue(message("pipelined")).await.unwrap().await.unwrap();
        producer.send_oneway(message("oneway")).await.unwrap();

        let stored =
            until::<R, _>("three messages", || Some(cluster.messages(topic)).filter(|all| all.len() == 3)).await;
        for (stored, body) in stored.iter().zip(["awaited", "pipelined", "oneway"]) {
            let message = &stored.message;
            assert_eq!((&message.body()[..], message.tag()), (body.as_bytes(), Some("标签")));
            assert_eq!((message.keys().next(), message.properties().get("城市")), (Some("k"), Some("\"杭州\"\n")));
        }
        for (stored, receipt) in stored.iter().zip([awaited, pipelined]) {
            assert_eq!(stored.message.unique_key(), Some(receipt.unique_key()));
            assert_eq!((&stored.queue, stored.queue_offset), (receipt.queue(), receipt.queue_offset()));
        }
    }
}

async fn bodies_of_every_size_survive_a_pipeline<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let producer = producer::<R>(cluster.address()).await.with_timeout(std::time::Duration::from_secs(60));
    let noise = |bytes| std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect::<Vec<_>>();
    let mut bodies: Vec<_> = [1, 4095, 4096, 8193, 100, 300_000, 1 << 20, 7].map(noise).into();
    bodies.push(vec![b'z'; 4 << 20]);
    let mut pending = Vec::new();
    for body in &bodies {
        pending.push(producer.enqueue(Message::new("T", body.clone())).await.unwrap());
    }
    for acknowledgement in pending {
        acknowledgement.await.unwrap();
    }
    assert!(cluster.messages("T").iter().map(|stored| stored.message.body()).eq(&bodies));
}

/// On a runtime of its own: it keeps a thread busy for long enough to make other tests' sends time out.
#[tokio::test]
async fn a_batch_of_very_many_messages_is_stored_once() {
    let cluster = TestCluster::<ogive_tokio::Tokio>::start().await;
    let config =
        ProducerConfig::new("G").name_servers(cluster.address()).send_timeout(std::time::Duration::from_secs(100));
    let producer = ogive_tokio::Producer::start(config).await.unwrap();
    let receipts = producer.send_batch((0..33_000).map(|_| Message::new("T", "x"))).await.unwrap();
    assert_eq!((receipts.len(), cluster.messages("T").len()), (33_000, 33_000));
}

async fn many_tasks_share_one_producer<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let producer = producer::<R>(cluster.address()).await;
    let (sender, receipts) = std::sync::mpsc::channel();
    for _ in 0..50 {
        let (producer, sender) = (producer.clone(), sender.clone());
        R::spawn(async move {
            for _ in 0..20 {
                sender.send(producer.send(Message::new("T", "x")).await).unwrap();
            }
        });
    }
    let mut keys = BTreeSet::new();
    until::<R, _>("1,000 different receipts", || {
        keys.extend(receipts.try_iter().map(|receipt| receipt.unwrap().unique_key()));
        (keys.len() == 1000).then_some(())
    })
    .await;
    assert_eq!(
        cluster.messages("T").iter().filter_map(|stored| stored.message.unique_key()).collect::<BTreeSet<_>>(),
        keys
    );
}

async fn a_send_with_no_route_names_the_name_server_and_its_answer<R: Runtime>() {
    let cluster = TestCluster::<R>::start_with([BrokerConfig::default().with_auto_create_topics(false)]).await;
    let error = producer::<R>(cluster.address()).await.send(Message::new("missing", "x")).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (SendErrorKind::NoRoute, Delivery::NotSent));
    let text = error.to_string();
    let (_, answer) = text.split_once(cluster.address()).expect(&text);
    assert!(text.contains("missing") && answer.contains("17"), "{text}");
}
