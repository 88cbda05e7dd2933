//! Stamps, forbids and watches sends, and adds a field to every request.

use ogive_tokio::producer::{InterceptedRequest, RequestHook, SendHook};
use ogive_tokio::{Message, Producer, ProducerConfig, Receipt, SendError, TestCluster};

struct Policy;

impl SendHook for Policy {
    fn before_send(&self, message: Message) -> Message {
        message.with_property("origin", "checkout")
    }

    fn allow_send(&self, message: &Message) -> Result<(), String> {
        message.tag().map(drop).ok_or_else(|| "every message needs a tag".into())
    }

    fn after_send(&self, message: &Message, result: Result<Option<&Receipt>, &SendError>) {
        println!("{:?} succeeded: {}", message.properties(), result.is_ok());
    }
}

struct Zone;

impl RequestHook for Zone {
    fn before_request(&self, request: &mut InterceptedRequest) {
        request.add_field("zone", "east");
        println!("request {} to {}", request.code(), request.address());
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("shop").name_servers(cluster.address());
    let producer = Producer::builder(config).send_hook(Policy).request_hook(Zone).start().await?;

    producer.send(Message::new("orders", "2 coffees").with_tag("paid")).await?;
    if let Err(error) = producer.send(Message::new("orders", "1 tea")).await {
        println!("{error}");
    }

    producer.close().await;
    Ok(())
}
