//! Keeps each order's events in sequence: by key, to a fixed queue, and through a selector.

use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let producer = Producer::start(ProducerConfig::new("shop").name_servers(cluster.address())).await?;

    // One key means one queue, the same that a Java producer picks. Pipelining keeps the order.
    let order = producer.ordered_by("order-17");
    let mut pending = Vec::new();
    for event in ["created", "paid", "shipped"] {
        pending.push((event, order.enqueue(Message::new("orders", event)).await?));
    }
    for (event, acknowledgement) in pending {
        let receipt = acknowledgement.await?;
        println!("{event} is in {} at offset {}", receipt.queue(), receipt.queue_offset());
    }

    let queues = producer.queues("orders").await?;
    let receipt = producer.to_queue(queues[0].clone()).send(Message::new("orders", "audit")).await?;
    println!("audit is in {}", receipt.queue());

    let by_flag = producer.with_selector(|message, _queues| message.flag() as usize);
    let receipt = by_flag.send(Message::new("orders", "refund").with_flag(3)).await?;
    println!("refund is in {}", receipt.queue());

    producer.close().await;
    Ok(())
}
