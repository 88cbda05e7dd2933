//! Java's push consumer, message by message, on Ogive's broker.

use std::fs;

use ogive_tests::apache::{self, Java, Version, eventually, scratch_dir};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::server::BrokerConfig;
use ogive_tokio::{Server, ServerConfig};

const TOPIC: &str = "orders";
const ACCOUNT: [&str; 2] = ["checkout", "correct-horse"];
const RULES: &str = "
accounts:
  - accessKey: checkout
    secretKey: correct-horse
    defaultTopicPerm: DENY
    topicPerms:
      - orders=PUB|SUB
    groupPerms:
      - orders=SUB
";

fn config(settings: &apache::BrokerConfig) -> ServerConfig {
    let pairs = settings.text().lines().filter_map(|line| line.split_once('='));
    let (broker, _) = BrokerConfig::from_pairs(pairs).unwrap();
    ServerConfig::default().broker(broker.with_port(0)).data_directory(scratch_dir())
}

/// Java checks what its listeners get, and this that the broker has taken their acks.
fn share_a_queue(server: &Server, account: Option<[&str; 2]>) {
    let (count, _consumers) = Java::new(Version::V5, server.name_servers()).pop_in_pair(TOPIC, account);
    let committed = || {
        server.with_broker(|broker, _| {
            broker.progress().find(|it| (it.group, it.topic) == (TOPIC, TOPIC)).map(|it| (it.offset, it.lag))
        })
    };
    eventually("every ack", || (committed() == Some((count, 0))).then_some(()));
    assert_eq!(server.with_broker(|broker, _| broker.stats().redeliveries), 1);
}

#[test]
fn two_java_consumers_share_a_queue_once_mqadmin_has_set_the_mode() {
    let server = block_on_tokio(Server::start(config(&apache::BrokerConfig::new()))).unwrap();
    let java = Java::new(Version::V5, server.name_servers());
    java.create_topic(TOPIC, 1);
    java.mqadmin(&format!("setConsumeMode -c DefaultCluster -t {TOPIC} -g {TOPIC} -m POP"));
    share_a_queue(&server, None);
}

#[test]
fn they_do_so_by_the_brokers_default_and_under_access_control() {
    let rules = scratch_dir().join("plain_acl.yml");
    fs::write(&rules, RULES).unwrap();
    let settings = apache::BrokerConfig::new().set("defaultMessageRequestMode", "POP");
    let server = block_on_tokio(Server::start(config(&settings).access_rules(rules))).unwrap();
    share_a_queue(&server, Some(ACCOUNT));
}
