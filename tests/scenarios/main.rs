//! Clients and servers over loopback. A scenario that `on_every_runtime!` names runs once on each runtime.

mod admin;
mod consuming;
mod dead_letters;
mod failover;
mod grpc;
mod ordered_sends;
mod paused_disk;
mod producer_handle;
mod reading;
mod replication;
mod retry_policies;
mod sending;
mod server;
mod stopping;
mod test_cluster;
mod waiting;

use ogive_driver::Runtime;
use ogive_driver::producer::{Producer, ProducerConfig};

/// A producer with default settings.
async fn producer<R: Runtime>(name_servers: &str) -> Producer<R> {
    Producer::start(ProducerConfig::new("scenario").name_servers(name_servers)).await.unwrap()
}
