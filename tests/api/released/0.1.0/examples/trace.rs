//! Records each send in the trace topic, where Apache's tools can find it.

use ogive_tokio::producer::TraceTopic;
use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("shop").name_servers(cluster.address());
    let producer = Producer::start(config.trace(TraceTopic::System)).await?;

    producer.send(Message::new("orders", "2 coffees").with_key("order-17")).await?;
    // Records go in the background, and closing sends the last of them.
    producer.close().await;

    for stored in cluster.messages("RMQ_SYS_TRACE_TOPIC") {
        println!("{}", str::from_utf8(stored.message.body())?.replace('\u{1}', " ").replace('\u{2}', "\n"));
    }
    Ok(())
}
