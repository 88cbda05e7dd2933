//! Avoids a failing broker, and shows what an error offers when every broker fails.

use ogive_tokio::producer::{Delivery, FaultTolerance, RetryPolicy};
use ogive_tokio::server::BrokerConfig;
use ogive_tokio::testing::Fault;
use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut cluster = TestCluster::start_with(["a", "b"].map(|name| BrokerConfig::default().with_name(name))).await;
    let config = ProducerConfig::new("shop").name_servers(cluster.address());
    let config = config.retry(RetryPolicy::default().retries(3)).fault_tolerance(FaultTolerance::apache_5());
    let producer = Producer::start(config).await?;

    cluster.broker(0).inject(Fault::answer(14));
    for _ in 0..100 {
        producer.send(Message::new("orders", "2 coffees")).await?;
    }
    println!("100 sends took {} retry", producer.stats().retries);

    cluster.broker(1).inject(Fault::answer(2));
    if let Err(error) = producer.send(Message::new("orders", "1 tea")).await {
        println!("{error}");
        println!("sending it again could make a duplicate: {}", error.delivery() == Delivery::Unknown);
        // The message keeps its unique key, by which a consumer can tell a duplicate.
        cluster.broker(1).heal();
        println!("sent later to {}", producer.send(error.into_message()).await?.queue());
    }

    producer.close().await;
    Ok(())
}
