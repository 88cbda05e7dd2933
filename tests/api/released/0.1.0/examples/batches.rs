//! Sends a batch, and lets the producer gather single sends into batches.

use std::time::Duration;

use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("meters").name_servers(cluster.address());
    let producer = Producer::start(config.auto_batch(32 * 1024, Duration::from_millis(10))).await?;
    let reading = |number: u32| Message::new("readings", format!("reading {number}"));

    // A batch over the size limit is split. Each message has its own receipt.
    for receipt in producer.send_batch((0..3).map(reading)).await? {
        println!("batch:    {} at offset {}", receipt.queue(), receipt.queue_offset());
    }

    // These wait up to 10 ms for each other, and go as one request.
    let (first, second) = tokio::try_join!(producer.send(reading(3)), producer.send(reading(4)))?;
    for receipt in [first, second] {
        println!("gathered: {} at offset {}", receipt.queue(), receipt.queue_offset());
    }

    producer.close().await;
    Ok(())
}
