//! Apache's gRPC SDKs for Go, Node.js and Rust, on Ogive's broker and on Apache's proxy.

use ogive_tests::apache::LocalProxy;

use super::ogive;

const COMMON_CHECKS: [&str; 6] = ["normal", "simple_retry", "fifo", "delay", "transaction", "transaction_orphans"];
/// The SDK for Rust has no recall and no push consumer.
const FURTHER_CHECKS: [&str; 3] = ["delay_recall", "push_dead_letter", "fifo_dead_letter"];

fn check_on_both_servers(program: &str, further_checks: &[&str]) {
    let (_cluster, server) = ogive::start(&["broker-a"]);
    let checks = [&COMMON_CHECKS, further_checks].concat();
    server.prepare(program, &checks).run();
    LocalProxy::shared().prepare(program, &checks).run();
}

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn the_go_sdk_works() {
    check_on_both_servers("grpc-go", &FURTHER_CHECKS);
}

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn the_node_sdk_works() {
    check_on_both_servers("grpc-node", &FURTHER_CHECKS);
}

#[test]
#[ignore = "tests/apache/matrix runs it"]
fn the_rust_sdk_works() {
    check_on_both_servers("grpc-rust", &[]);
}
