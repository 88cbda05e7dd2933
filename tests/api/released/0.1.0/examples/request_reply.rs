//! Sends a request and waits for a consumer's reply.

use std::time::Duration;

use ogive_tokio::admin::{Admin, AdminConfig, NewTopic};
use ogive_tokio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let producer = Producer::start(ProducerConfig::new("callers").name_servers(cluster.address())).await?;
    // A consumer takes seconds to find a topic that is created after it has started.
    Admin::start(AdminConfig::new(cluster.address())).await?.create_topic(NewTopic::new("shout")).await?;

    let config = ConsumerConfig::new("shouters").name_servers(cluster.address()).subscribe("shout");
    let consumer = Consumer::start(config.start_at(Position::First)).await?;
    let replier = producer.clone();
    tokio::spawn(async move {
        while let Some(Ok(request)) = consumer.receive().await {
            match replier.send(Message::reply_to(request.properties(), request.body().to_ascii_uppercase())).await {
                Ok(_) => request.acknowledge(),
                Err(error) => eprintln!("{error}"),
            }
        }
    });

    let patient = producer.with_timeout(Duration::from_secs(10));
    let reply = patient.request(Message::new("shout", "hello")).await?;
    println!("the reply is {:?}", reply.body());

    producer.close().await;
    Ok(())
}
