//! Sends as fast as the broker allows, in bounded memory, without awaiting each acknowledgement.

use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("clicks").name_servers(cluster.address());
    let producer = Producer::start(config.max_in_flight(256).max_in_flight_bytes(1 << 20)).await?;

    for click in 0..10_000 {
        // This waits while 256 are in flight. A send whose acknowledgement is dropped still goes.
        drop(producer.enqueue(Message::new("clicks", format!("click {click}"))).await?);
    }
    producer.flush().await;
    let stats = producer.stats();
    println!("{} sent, {} failed", stats.sent, stats.failed);

    producer.close().await;
    Ok(())
}
