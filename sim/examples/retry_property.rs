//! Property-tests a retry policy of your own against the real producer and real brokers.

use std::time::Duration;

use ogive_core::message::Message;
use ogive_core::producer::ProducerConfig;
use ogive_core::send::{Delivery, RetryDecision, RetryPolicy};
use ogive_sim::{Cluster, ClusterConfig, FaultPlan, Server};
use proptest::prelude::*;

/// A payment must not be stored twice, so this gives up once an attempt may have been stored.
fn at_most_once() -> RetryPolicy {
    RetryPolicy::default().decide(|context| match context.delivery {
        Delivery::Unknown => RetryDecision::Stop,
        Delivery::NotSent | Delivery::Refused => RetryDecision::Retry,
    })
}

fn main() {
    let plans = FaultPlan::strategy([Server::Broker(0), Server::Broker(1)]);
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(plan in plans)| {
        let mut cluster = Cluster::new(ClusterConfig::default().broker_count(2).topic("payments", 1));
        let producer = cluster.add_producer(ProducerConfig::new("shop").retry(at_most_once()))?;
        cluster.inject(&plan);
        for number in 0..5 {
            // A send may fail. The property is about what the brokers hold afterwards.
            let _ = cluster.send(producer, Message::new("payments", format!("payment {number}")));
            cluster.run_for(Duration::from_millis(200));
        }
        let stored = cluster.stored("payments");
        for message in &stored {
            let copies = stored.iter().filter(|other| other.body() == message.body()).count();
            prop_assert!(copies == 1, "{:?} is stored {copies} times", message.body());
        }
    });
    println!("no payment is stored twice");
}
