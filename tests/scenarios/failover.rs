//! One bad broker beside a healthy one: on default settings, every send still succeeds.

use std::collections::BTreeSet;
use std::net::TcpListener;

use ogive_driver::producer::{Producer, ProducerConfig};
use ogive_driver::server::BrokerConfig;
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;

use crate::producer;

on_every_runtime!(silent, busy, closing_its_connections, out_of_service, down, a_silent_or_absent_name_server);

async fn silent<R: Runtime>() {
    survives::<R>(Fault::stall().on_all_requests()).await;
}

async fn busy<R: Runtime>() {
    survives::<R>(Fault::answer(2)).await;
}

async fn closing_its_connections<R: Runtime>() {
    survives::<R>(Fault::disconnect().on_all_requests()).await;
}

async fn out_of_service<R: Runtime>() {
    survives::<R>(Fault::answer(14)).await;
}

async fn down<R: Runtime>() {
    let mut cluster = two_brokers::<R>().await;
    let producer = producer::<R>(cluster.address()).await;
    // The producer keeps this route, in which the broker that is about to die still has queues.
    assert_eq!(producer.queues("T").await.unwrap().len(), 8);
    cluster.broker(0).kill().await;
    all_reach_the_second_broker(&mut cluster, &producer).await;
}

async fn a_silent_or_absent_name_server<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let absent = ogive_tests::apache::Port::reserve();
    let list = format!("{};{};{}", silent.local_addr().unwrap(), absent.address(), cluster.address());
    // Each producer shuffles the list.
    let mut pending = Vec::new();
    for _ in 0..12 {
        let producer = Producer::<R>::start(ProducerConfig::new("G").name_servers(&list)).await.unwrap();
        pending.push((producer.enqueue(Message::new("T", "x")).await.unwrap(), producer));
    }
    for (acknowledgement, _producer) in pending {
        acknowledgement.await.unwrap();
    }
    assert_eq!(cluster.messages("T").len(), 12);
}

async fn two_brokers<R: Runtime>() -> TestCluster<R> {
    TestCluster::start_with(["broker-a", "broker-b"].map(|name| BrokerConfig::default().with_name(name))).await
}

async fn survives<R: Runtime>(fault: Fault) {
    let mut cluster = two_brokers::<R>().await;
    cluster.broker(0).inject(fault);
    let producer = producer::<R>(cluster.address()).await;
    all_reach_the_second_broker(&mut cluster, &producer).await;
    assert!(cluster.broker(0).fault_count() > 0);
}

async fn all_reach_the_second_broker<R: Runtime>(cluster: &mut TestCluster<R>, producer: &Producer<R>) {
    let mut pending = Vec::new();
    for _ in 0..100 {
        pending.push(producer.enqueue(Message::new("T", "pipelined")).await.unwrap());
    }
    let mut keys = BTreeSet::new();
    for _ in 0..8 {
        keys.insert(producer.send(Message::new("T", "awaited")).await.unwrap().unique_key());
    }
    for acknowledgement in pending {
        keys.insert(acknowledgement.await.unwrap().unique_key());
    }
    let stored: BTreeSet<_> =
        cluster.broker(1).messages("T").iter().filter_map(|stored| stored.message.unique_key()).collect();
    assert_eq!((stored.len(), stored), (108, keys));
    assert!(producer.stats().retries > 0);
}
