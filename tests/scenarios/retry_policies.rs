//! Backoff, and the user's own functions for retries and queues, on the async producer.

use ogive_driver::producer::{Producer, ProducerConfig, QueueSelector, RetryDecision, RetryPolicy};
use ogive_driver::server::BrokerConfig;
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;

on_every_runtime!(a_selector_that_prefers_a_dead_broker_fails_over, a_function_that_panics_is_passed_over);

async fn a_selector_that_prefers_a_dead_broker_fails_over<R: Runtime>() {
    let mut cluster =
        TestCluster::<R>::start_with(["a", "b", "c"].map(|it| BrokerConfig::default().with_name(it))).await;
    let prefer_a = QueueSelector::new(|context| context.queues().find(|queue| queue.broker == "a"));
    let config = ProducerConfig::new("G").name_servers(cluster.address()).queue_selector(prefer_a);
    let producer = Producer::<R>::start(config.refresh_on_failure(false)).await.unwrap();
    assert_eq!(&*producer.send(Message::new("T", "x")).await.unwrap().queue().broker, "a");
    cluster.broker(0).kill().await;
    assert_ne!(&*producer.send(Message::new("T", "x")).await.unwrap().queue().broker, "a");
    assert_eq!(producer.stats().retries, 1);
}

async fn a_function_that_panics_is_passed_over<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    cluster.broker(0).inject(Fault::answer(2));
    let config = ProducerConfig::new("G")
        .name_servers(cluster.address())
        .queue_selector(QueueSelector::new(|_| panic!("in the selector")))
        .retry(RetryPolicy::default().decide(|context| match context.attempts {
            1 => panic!("in the policy"),
            _ => RetryDecision::Stop,
        }));
    let producer = Producer::<R>::start(config).await.unwrap();
    assert_eq!(producer.send(Message::new("T", "x")).await.unwrap_err().attempts().len(), 2);
}
