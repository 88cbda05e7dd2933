//! Apache's brokers and Ogive's in one cluster: as master and slave, and side by side.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use ogive_core::message::Queue;
use ogive_core::wire::RequestCode;
use ogive_core::wire::commands::{CommitOffsetRequest, QueryOffsetRequest};
use ogive_tests::apache::{self, Broker, Java, Version, eventually};
use ogive_tests::call;
use ogive_tests::replicas::{Replica, bodies, settings};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::producer::SendStatus;
use ogive_tokio::server::NameServerConfig;
use ogive_tokio::{Message, NameServer, Producer, ProducerConfig};

const TOPIC: &str = "orders";
const COUNT: usize = 40;

#[test]
fn an_apache_4_slave_follows_an_ogive_master() {
    apache_follows_ogive(Version::V4);
}

#[test]
fn an_apache_5_slave_follows_an_ogive_master() {
    apache_follows_ogive(Version::V5);
}

#[test]
fn an_ogive_slave_follows_an_apache_4_master() {
    ogive_follows_apache(Version::V4);
}

#[test]
fn an_ogive_slave_follows_an_apache_5_master() {
    ogive_follows_apache(Version::V5);
}

#[test]
fn one_topic_spans_both_kinds_of_broker_under_both_kinds_of_name_server() {
    let (ours, theirs) = (name_server(), apache::NameServer::start(Version::V4));
    let ours = (ours.address().to_string(), ours);
    let both = format!("{};{}", ours.0, theirs.address());
    let ogive = Replica::start(&both, settings("ASYNC_MASTER").set("brokerName", "ogive"));
    let apache = Broker::start(Version::V4, &both, settings("ASYNC_MASTER").set("brokerName", "apache"));

    for (topic, namesrv) in [("by-ours", &*ours.0), ("by-theirs", theirs.address())] {
        let java = Java::new(Version::V4, namesrv);
        java.create_topic(topic, 1);
        eventually("both brokers in the route", || {
            let queues = block_on_tokio(producer(namesrv).queues(topic)).ok()?;
            (queues.iter().map(|queue| &queue.broker).collect::<BTreeSet<_>>().len() == 2).then_some(())
        });
        java.send(apache::Mode::Sync, &vec![apache::Message::new(topic, "shared"); 6]);
        assert_eq!(java.read(topic, 6).len(), 6);
        for broker in [&*ogive.address(), apache.address()] {
            assert!(!bodies(broker, topic, 0, 0).is_empty(), "{broker} got nothing of {topic}");
        }
    }
}

fn apache_follows_ogive(version: Version) {
    let name_server = name_server();
    let namesrv = name_server.address().to_string();
    let mut master = Replica::start(&namesrv, settings("SYNC_MASTER"));
    let producer = producer(&namesrv);
    send(&producer, 0..COUNT / 2, SendStatus::SlaveNotAvailable);
    commit_offset(&master.address());

    let slave = Broker::start(version, &namesrv, settings("SLAVE").set("slaveReadEnable", true));
    master.wait_for_slave();
    send(&producer, COUNT / 2..COUNT, SendStatus::Ok);
    wait_for_offset(slave.address());
    master.kill();
    wait_for_all(slave.address());
}

fn ogive_follows_apache(version: Version) {
    let name_server = name_server();
    let namesrv = name_server.address().to_string();
    // Without these two, 5.x waits for no slave.
    let waiting = settings("SYNC_MASTER").set("totalReplicas", 2).set("inSyncReplicas", 2);
    let mut master = Broker::start(version, &namesrv, waiting.set("syncFlushTimeout", 60_000));
    let mut slave = Replica::start(&namesrv, settings("SLAVE"));
    let producer = producer(&namesrv);
    let wait_for_slave = || {
        let probe = || block_on_tokio(producer.send(Message::new("probe", "x"))).ok();
        eventually("the slave to connect", || probe().filter(|receipt| receipt.status() == SendStatus::Ok));
    };
    wait_for_slave();
    send(&producer, 0..COUNT / 2, SendStatus::Ok);
    slave.restart();
    wait_for_slave();
    send(&producer, COUNT / 2..COUNT, SendStatus::Ok);
    commit_offset(master.address());
    wait_for_offset(&slave.address());
    master.kill();
    wait_for_all(&slave.address());
}

fn name_server() -> NameServer {
    let (address, config) = (SocketAddr::from(([127, 0, 0, 1], 0)), NameServerConfig::default());
    block_on_tokio(NameServer::start(address, config)).unwrap()
}

fn producer(namesrv: &str) -> Producer {
    let config = ProducerConfig::new("rust").name_servers(namesrv).send_timeout(Duration::from_secs(60));
    block_on_tokio(Producer::start(config.compression(None))).unwrap()
}

/// Some are longer than Apache's frames, and a few fill a log file.
fn body(number: usize) -> Vec<u8> {
    format!("{number:8}").repeat(1 + number * 997 % 5000).into()
}

fn send(producer: &Producer, numbers: std::ops::Range<usize>, expected: SendStatus) {
    let producer = producer.to_queue(Queue::new(TOPIC, "broker-a", 0));
    for number in numbers {
        assert_eq!(block_on_tokio(producer.send(Message::new(TOPIC, body(number)))).unwrap().status(), expected);
    }
}

fn wait_for_all(slave: &str) {
    eventually("every message on the slave", || {
        bodies(slave, TOPIC, 0, 0).into_iter().eq((0..COUNT).map(body)).then_some(())
    });
}

fn commit_offset(master: &str) {
    let commit = CommitOffsetRequest::default().group("TOOLS_CONSUMER").topic(TOPIC).offset(7);
    assert_eq!(call(master, RequestCode::UPDATE_CONSUMER_OFFSET, &commit).head.code, 0);
}

fn wait_for_offset(slave: &str) {
    let query = QueryOffsetRequest::default().group("TOOLS_CONSUMER").topic(TOPIC);
    let offset = || call(slave, RequestCode::QUERY_CONSUMER_OFFSET, &query);
    eventually("the slave to fetch the offsets", || (offset().fields.get("offset") == Some("7")).then_some(()));
}
