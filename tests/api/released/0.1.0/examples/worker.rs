//! Handles orders four at a time, and shows a retry, on a broker inside this process.

use std::error::Error;
use std::time::Duration;

use ogive_tokio::consumer::ReceivedMessage;
use ogive_tokio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, Server, ServerConfig};

const ORDERS: u64 = 8;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let server = Server::start(ServerConfig::default()).await?;
    let name_servers = server.name_servers();
    let producer = Producer::start(ProducerConfig::new("shop").name_servers(name_servers)).await?;
    for order in 1..=ORDERS {
        producer.send(Message::new("orders", format!("order {order}"))).await?;
    }

    // Level 1 retries after a second.
    let config = ConsumerConfig::new("workers").name_servers(name_servers).subscribe("orders");
    let consumer = Consumer::start(config.start_at(Position::First).first_retry_level(1)).await?;
    // A service would wait for a signal here.
    let stop = async {
        while consumer.stats().acknowledged < ORDERS {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        consumer.close().await
    };
    tokio::try_join!(consumer.run(4, bill), stop)?;
    Ok(())
}

async fn bill(order: ReceivedMessage) -> Result<(), &'static str> {
    let name = String::from_utf8_lossy(order.body());
    if name == "order 3" && order.retries() == 0 {
        println!("{name} failed, and will come again");
        return Err("the bank is busy");
    }
    println!("billed {name}");
    Ok(())
}
