//! How a server takes turns among its connections.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use ogive_tokio::TestCluster;

use crate::send_frame;

#[tokio::test]
async fn a_few_sends_that_arrive_together_are_stored_together() {
    assert_eq!(stored_in_a_row(16).await, [16, 16]);
}

#[tokio::test]
async fn clients_with_many_sends_take_turns() {
    let counts = stored_in_a_row(100).await;
    assert!(counts.iter().all(|&count| count < 100), "{counts:?}");
}

/// Two clients each write so many sends of 1 KiB at once. Gives the lengths of the log's stretches from one client.
///
/// The server runs on the test's thread, so it reads nothing until both have written.
async fn stored_in_a_row(sends: usize) -> Vec<usize> {
    let mut cluster = TestCluster::start().await;
    let mut clients = ["a", "b"].map(|letter| (TcpStream::connect(cluster.broker(0).address()).unwrap(), letter));
    for (stream, letter) in &mut clients {
        stream.set_write_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(&send_frame(letter)).unwrap();
    }
    cluster.wait_for_messages("T", clients.len()).await;

    for (stream, letter) in &mut clients {
        stream.write_all(&send_frame(&letter.repeat(1024)).repeat(sends)).unwrap();
    }
    let stored = cluster.wait_for_messages("T", clients.len() * (1 + sends)).await;
    stored[clients.len()..].chunk_by(|a, b| a.message.body() == b.message.body()).map(<[_]>::len).collect()
}
