//! How a server takes turns among its connections.

use std::io::Write;
use std::net::TcpStream;

use ogive_tokio::TestCluster;

use crate::send_frame;

/// Together they are several times a new connection's read buffer.
const SENDS: usize = 16;

/// The server runs on the test's thread, so it reads nothing until both clients have written.
#[tokio::test(flavor = "current_thread")]
async fn sends_that_arrive_together_are_stored_together() {
    let mut cluster = TestCluster::start().await;
    let mut clients = ["a", "b"].map(|letter| (TcpStream::connect(cluster.broker(0).address()).unwrap(), letter));
    for (stream, letter) in &mut clients {
        stream.write_all(&send_frame(letter)).unwrap();
    }
    cluster.wait_for_messages("T", clients.len()).await;

    for (stream, letter) in &mut clients {
        stream.write_all(&send_frame(&letter.repeat(1024)).repeat(SENDS)).unwrap();
    }
    let stored = cluster.wait_for_messages("T", clients.len() * (1 + SENDS)).await;
    let runs = stored[clients.len()..].chunk_by(|a, b| a.message.body() == b.message.body());
    assert_eq!(runs.map(<[_]>::len).collect::<Vec<_>>(), [SENDS, SENDS]);
}
