//! The load tool `grpc-load`.

use std::process::Command;

use ogive_tests::apache::Process;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::{Grpc, Server, ServerConfig};

/// Whether it has succeeded, and what it has printed.
fn load(arguments: &[&str]) -> (bool, String) {
    let mut load = Process::spawn("grpc-load", Command::new(env!("CARGO_BIN_EXE_grpc-load")).args(arguments));
    (load.wait().success(), load.output())
}

#[test]
fn what_it_counts_is_stored_and_finished_on_the_broker() {
    let server = block_on_tokio(Server::start(ServerConfig::default().grpc(Grpc::new()))).unwrap();
    let address = server.grpc_address().unwrap();
    // These are more calls than the server allows at once, and more bytes than its window.
    let (_, sent) = load(&["send", &address, "orders", "2000", "15000", "2000", "600"]);
    assert!(sent.starts_with("ok=2000 failed=0 "), "{sent}");
    let (_, received) = load(&["receive", &address, "orders", "billing", "2000", "600"]);
    assert!(received.starts_with("ok=2000 failed=0 "), "{received}");
    let committed = server.with_broker(|broker, _| broker.progress().map(|progress| progress.offset).sum::<u64>());
    assert_eq!(committed, 2000);
}

#[test]
fn a_refusal_is_not_counted_as_a_success() {
    let server = block_on_tokio(Server::start(ServerConfig::default().grpc(Grpc::new()))).unwrap();
    let address = server.grpc_address().unwrap();
    let (_, empty_bodies) = load(&["send", &address, "orders", "4", "0", "10", "600"]);
    assert!(empty_bodies.contains("41302") && empty_bodies.contains("ok=0 failed=10 "), "{empty_bodies}");
    let (has_succeeded, bad_topic) = load(&["receive", &address, "no topic", "billing", "1", "600"]);
    assert!(!has_succeeded && bad_topic.contains("has no route: 40002"), "{bad_topic}");
}
