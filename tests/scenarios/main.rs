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
mod sockets;
mod stopping;
mod test_cluster;
mod waiting;

use bytes::Bytes;
use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
use ogive_driver::Runtime;
use ogive_driver::producer::{Producer, ProducerConfig};

/// A producer with default settings.
async fn producer<R: Runtime>(name_servers: &str) -> Producer<R> {
    Producer::start(ProducerConfig::new("scenario").name_servers(name_servers)).await.unwrap()
}

/// An encoded send to the only queue of the topic `T`.
fn send_frame(body: &str) -> Bytes {
    let fields = [
        ("producerGroup", "P"),
        ("topic", "T"),
        ("defaultTopic", "TBW102"),
        ("defaultTopicQueueNums", "1"),
        ("queueId", "0"),
        ("sysFlag", "0"),
        ("bornTimestamp", "1"),
        ("flag", "0"),
    ];
    Frame::new(Head::request(Encoding::Json, RequestCode::SEND_MESSAGE, 1), &fields).with_body(body.to_owned()).encode()
}
