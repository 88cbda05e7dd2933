//! Sends in each of the three modes, and reads the messages back.

use ogive_compio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, Server, ServerConfig};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    compio::runtime::Runtime::new()?.block_on(run())
}

async fn run() -> Result<(), Box<dyn std::error::Error>> {
    // A real cluster if NAMESRV_ADDR names one, or else a broker inside this process.
    let embedded;
    let name_servers = match std::env::var("NAMESRV_ADDR") {
        Ok(addresses) => addresses,
        Err(_) => {
            embedded = Server::start(ServerConfig::default()).await?;
            embedded.name_servers().to_owned()
        }
    };
    let producer = Producer::start(ProducerConfig::new("quickstart").name_servers(&name_servers)).await?;

    // Awaited: send, and wait for the broker's acknowledgement.
    let receipt = producer.send(Message::new("greetings", "hello").with_tag("first")).await?;
    println!("awaited:   {} is in {} at offset {}", receipt.unique_key(), receipt.queue(), receipt.queue_offset());

    // Pipelined: queue several, which then travel together, and collect the acknowledgements.
    let mut pending = Vec::new();
    for number in 1..=3 {
        pending.push(producer.enqueue(Message::new("greetings", format!("hello {number}"))).await?);
    }
    for acknowledgement in pending {
        let receipt = acknowledgement.await?;
        println!("pipelined: {} is in {} at offset {}", receipt.unique_key(), receipt.queue(), receipt.queue_offset());
    }

    // Oneway: wait only until the socket has taken it.
    producer.send_oneway(Message::new("greetings", "goodbye")).await?;
    println!("oneway:    written");

    producer.close().await;

    // Consume: a message that is not acknowledged comes again.
    let config = ConsumerConfig::new("quickstart-readers").name_servers(&name_servers).subscribe("greetings");
    let consumer = Consumer::start(config.start_at(Position::First)).await?;
    for _ in 0..5 {
        let message = consumer.receive().await.ok_or("the consumer has closed")??;
        println!("received:  {:?} from {}", String::from_utf8_lossy(message.body()), message.queue());
        message.acknowledge();
    }
    consumer.close().await?;
    Ok(())
}
