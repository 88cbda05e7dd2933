//! The service on a test cluster, with a client that makes each call by hand. The clock is paused, so no test waits.

mod client;
mod consume;
mod crossing;
mod limits;
mod produce;
mod route;
mod security;

use std::time::Duration;

use client::Client;
use ogive_driver::admin::{Admin, AdminConfig};
use ogive_driver::server::BrokerConfig;
use ogive_driver::testing::TestCluster;
use ogive_tokio::Tokio;

use crate::Grpc;
use crate::messages::*;
use crate::translate::status::code;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const SECOND: Duration = Duration::from_secs(1);

async fn start() -> (TestCluster<Tokio>, Client) {
    start_with([BrokerConfig::default()]).await
}

async fn start_with(brokers: impl IntoIterator<Item = BrokerConfig>) -> (TestCluster<Tokio>, Client) {
    let cluster = TestCluster::start_with_grpc(Grpc::<Tokio>::new(), brokers).await;
    let client = Client::connect(&cluster.grpc_address()).await;
    (cluster, client)
}

async fn admin(cluster: &TestCluster<Tokio>) -> Admin<Tokio> {
    Admin::start(AdminConfig::new(cluster.address())).await.unwrap()
}

fn named(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

/// A message for [`TOPIC`], whose id is its body.
fn message(body: &str) -> Message {
    message_with(body, SystemProperties::default())
}

fn message_with(body: &str, system: SystemProperties) -> Message {
    let system = Some(SystemProperties { message_id: body.into(), ..system });
    Message { topic: named(TOPIC), system, body: body.to_owned().into(), ..Message::default() }
}

/// A simple consumer's request for [`TOPIC`], which does not wait and hides messages for 30 s.
fn receive() -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: named(GROUP),
        queue: Some(MessageQueue { topic: named(TOPIC), ..MessageQueue::default() }),
        batch_size: 32,
        invisible_time: Some((30 * SECOND).into()),
        wait: Some(Duration::ZERO.into()),
        ..ReceiveMessageRequest::default()
    }
}

fn waiting(time: Duration) -> ReceiveMessageRequest {
    ReceiveMessageRequest { wait: Some(time.into()), ..receive() }
}

fn system(message: &Message) -> &SystemProperties {
    message.system.as_ref().unwrap()
}

fn ids(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*system(message).message_id).collect()
}

fn stored_bodies(cluster: &TestCluster<Tokio>, topic: &str) -> Vec<String> {
    cluster.messages(topic).iter().map(|stored| String::from_utf8_lossy(stored.message.body()).into()).collect()
}
