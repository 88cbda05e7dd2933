//! Compresses smaller bodies than usual, and harder. The features `lz4` and `zstd` add those formats.

use ogive_tokio::message::Compression;
use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("logs").name_servers(cluster.address());
    let producer = Producer::start(config.compression(Compression::Zlib { level: 9 }).compress_from_bytes(512)).await?;

    let line = "GET /health 200\n".repeat(200);
    let mut positions = Vec::new();
    for _ in 0..2 {
        let receipt = producer.send(Message::new("logs", line.clone())).await?;
        positions.extend(receipt.offset_id().map(|id| id.log_offset));
    }
    println!("a body of {} bytes takes {} in the broker's log", line.len(), positions[1] - positions[0]);

    producer.close().await;
    Ok(())
}
