//! What a user's own tests can do with the test cluster.

use std::time::Duration;

use ogive_driver::consumer::{Consumer, ConsumerConfig, Position};
use ogive_driver::producer::{Decision, Delivery, Producer, ProducerConfig, RecallErrorKind, SendStatus};
use ogive_driver::server::BrokerConfig;
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::{Tokio, block_on_tokio};

use crate::producer;

on_every_runtime!(
    a_two_hour_delay_takes_no_time,
    another_producer_recalls_a_timer_by_its_handle,
    a_check_back_takes_no_time,
    a_jump_counts_for_a_retry_that_is_on_its_way,
    a_jump_does_not_count_for_a_later_retry,
    a_fault_strikes_as_often_as_told,
    a_restart_keeps_messages_pending_delays_and_the_address,
);

const HOUR: Duration = Duration::from_secs(3600);

async fn a_two_hour_delay_takes_no_time<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let producer = producer::<R>(cluster.address()).await;
    producer.send(Message::new("T", "level").with_delay_level(18)).await.unwrap();
    producer.send(Message::new("T", "timer").with_delay(3 * HOUR)).await.unwrap();
    for due in [0, 1, 2] {
        cluster.advance_clock(HOUR + Duration::from_secs(1));
        assert_eq!(cluster.messages("T").len(), due);
    }
}

async fn another_producer_recalls_a_timer_by_its_handle<R: Runtime>() {
    let brokers = ["a", "b"].map(|name| BrokerConfig::default().with_name(name));
    let mut cluster = TestCluster::<R>::start_with(brokers).await;
    let sender = producer::<R>(cluster.address()).await;
    assert_eq!(sender.send(Message::new("plain", "x")).await.unwrap().recall_handle(), None);
    let mut handles = Vec::new();
    for body in ["recalled", "kept"] {
        let receipt = sender.send(Message::new("T", body).with_delay(HOUR)).await.unwrap();
        handles.push(receipt.recall_handle().unwrap().to_owned());
    }
    sender.close().await;

    let other = producer::<R>(cluster.address()).await;
    assert_eq!(other.recall(&handles[0]).await.unwrap(), SendStatus::Ok);
    for index in 0..2 {
        cluster.broker(index).kill().await;
        cluster.broker(index).restart().await;
    }
    cluster.advance_clock(2 * HOUR);
    assert_eq!(cluster.wait_for_messages("T", 1).await[0].message.body(), "kept");
    assert_eq!(cluster.messages("T").len(), 1);

    let late = producer::<R>(cluster.address()).await;
    assert_eq!(late.recall(&handles[1]).await.unwrap_err().kind(), RecallErrorKind::TooLate);
    late.close().await;
    assert_eq!(late.recall(&handles[1]).await.unwrap_err().kind(), RecallErrorKind::Closed);
}

async fn a_check_back_takes_no_time<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let config = ProducerConfig::new("G").name_servers(cluster.address());
    let producer = Producer::<R>::builder(config).checker(1, |_| async { Decision::Commit }).start().await.unwrap();
    drop(producer.begin_transaction(Message::new("T", "undecided")).await.unwrap());
    assert_eq!(cluster.messages("T"), []);
    cluster.advance_clock(Duration::from_secs(61));
    assert_eq!(cluster.wait_for_messages("T", 1).await[0].message.body(), "undecided");
}

async fn a_jump_counts_for_a_retry_that_is_on_its_way<R: Runtime>() {
    let cluster = TestCluster::<R>::start_with([BrokerConfig::default().with_delay_levels(vec![HOUR; 18])]).await;
    let consumer = consumer_of_one_message(&cluster).await;
    for retries in 0..5 {
        let message = consumer.receive().await.unwrap().unwrap();
        assert_eq!(message.retries(), retries);
        message.retry();
        cluster.advance_clock(2 * HOUR);
    }
    assert_eq!(consumer.receive().await.unwrap().unwrap().retries(), 5);
}

async fn a_jump_does_not_count_for_a_later_retry<R: Runtime>() {
    let cluster = TestCluster::<R>::start_with([BrokerConfig::default().with_delay_levels(vec![HOUR; 18])]).await;
    let consumer = consumer_of_one_message(&cluster).await;
    let message = consumer.receive().await.unwrap().unwrap();
    cluster.advance_clock(5 * HOUR);
    message.retry();
    cluster.advance_clock(HOUR / 2);
    // Closing waits until the broker has the retry.
    consumer.close().await.unwrap();
    assert_eq!(cluster.messages("%RETRY%C"), []);
    cluster.advance_clock(HOUR / 2 + Duration::from_secs(1));
    assert_eq!(cluster.messages("%RETRY%C").len(), 1);
}

async fn consumer_of_one_message<R: Runtime>(cluster: &TestCluster<R>) -> Consumer<R> {
    producer::<R>(cluster.address()).await.send(Message::new("T", "again")).await.unwrap();
    let config = ConsumerConfig::new("C").name_servers(cluster.address()).subscribe("T").start_at(Position::First);
    Consumer::start(config).await.unwrap()
}

async fn a_fault_strikes_as_often_as_told<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let producer = producer::<R>(cluster.address()).await;
    cluster.broker(0).inject(Fault::answer(14).times(2));
    producer.send(Message::new("T", "third time")).await.unwrap();
    assert_eq!(cluster.broker(0).fault_count(), 2);

    cluster.broker(0).inject(Fault::answer(14));
    assert_eq!(producer.send(Message::new("T", "never")).await.unwrap_err().delivery(), Delivery::Refused);
    cluster.broker(0).heal();
    producer.send(Message::new("T", "healed")).await.unwrap();
    assert_eq!(cluster.messages("T").len(), 2);
}

async fn a_restart_keeps_messages_pending_delays_and_the_address<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let producer = producer::<R>(cluster.address()).await;
    producer.send(Message::new("T", "before")).await.unwrap();
    producer.send(Message::new("T", "delayed").with_delay_level(18)).await.unwrap();
    let address = cluster.broker(0).address();
    cluster.advance_clock(HOUR);

    cluster.broker(0).kill().await;
    assert!(producer.send(Message::new("T", "while down")).await.is_err());
    cluster.broker(0).restart().await;
    producer.send(Message::new("T", "after")).await.unwrap();
    cluster.advance_clock(HOUR + Duration::from_secs(1));

    assert_eq!(cluster.broker(0).address(), address);
    let bodies: Vec<_> = cluster.messages("T").into_iter().map(|stored| stored.message.into_body()).collect();
    assert_eq!(bodies, ["before", "after", "delayed"]);
}

/// On one runtime only: a cluster takes five file descriptors, and a process often has just 1,024.
#[test]
fn a_hundred_run_side_by_side() {
    block_on_tokio(side_by_side::<Tokio>());
}

async fn side_by_side<R: Runtime>() {
    let mut clusters = Vec::new();
    for _ in 0..100 {
        clusters.push(TestCluster::<R>::start().await);
    }
    for (index, cluster) in clusters.iter().enumerate() {
        let producer = producer::<R>(cluster.address()).await;
        producer.send(Message::new("T", index.to_string())).await.unwrap();
        producer.close().await;
        let bodies: Vec<_> = cluster.messages("T").into_iter().map(|stored| stored.message.into_body()).collect();
        assert_eq!(bodies, [index.to_string()]);
    }
}
