//! Delays delivery by a level, by a time, and until a time.

use std::time::{Duration, SystemTime};

use ogive_tokio::{Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let producer = Producer::start(ProducerConfig::new("reminders").name_servers(cluster.address())).await?;

    // Level 5 is a minute. Every broker has levels; timers need Ogive or Apache 5.x.
    producer.send(Message::new("reminders", "level").with_delay_level(5)).await?;
    producer.send(Message::new("reminders", "timer").with_delay(Duration::from_secs(90))).await?;
    let in_an_hour = SystemTime::UNIX_EPOCH.elapsed()? + Duration::from_secs(3_600);
    producer.send(Message::new("reminders", "appointment").with_delivery_time(in_an_hour)).await?;
    println!("delivered now: {}", cluster.messages("reminders").len());

    cluster.advance_clock(Duration::from_secs(7_200));
    println!("delivered two hours later: {}", cluster.wait_for_messages("reminders", 3).await.len());

    producer.close().await;
    Ok(())
}
