//! Sends a message if and only if a local transaction commits, also when the decision gets lost.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ogive_tokio::{Decision, Message, Producer, ProducerConfig, TestCluster};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start().await;
    // Stands for a table that the local transaction writes the message's key to.
    let database = Arc::new(Mutex::new(HashSet::new()));

    let committed = database.clone();
    let config = ProducerConfig::new("payments").name_servers(cluster.address()).topics(["paid"]);
    let checking = Producer::builder(config).checker(4, move |message: Message| {
        let is_saved = message.unique_key().is_some_and(|key| committed.lock().unwrap().contains(&key));
        println!("the broker checks back; saved: {is_saved}");
        async move { if is_saved { Decision::Commit } else { Decision::Rollback } }
    });
    let producer = checking.start().await?;

    let transaction = producer.begin_transaction(Message::new("paid", "order 1")).await?;
    database.lock().unwrap().insert(transaction.receipt().unique_key());
    transaction.commit().await?;

    // Here the program fails between its own commit and the message's.
    let transaction = producer.begin_transaction(Message::new("paid", "order 2")).await?;
    database.lock().unwrap().insert(transaction.receipt().unique_key());
    drop(transaction);

    cluster.advance_clock(Duration::from_secs(120));
    println!("delivered: {}", cluster.wait_for_messages("paid", 2).await.len());

    producer.close().await;
    Ok(())
}
