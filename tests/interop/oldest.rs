//! Ogive's clients on the oldest release of Apache's servers that the manual names.

use std::time::Duration;

use ogive_tests::admin::check_admin;
use ogive_tests::apache::{Cluster, Java, Version, unique_name};
use ogive_tests::runtimes::{Tokio, block_on_tokio};
use ogive_tests::troubled_group::check_troubled_group;
use ogive_tokio::{ConsumerConfig, Message, Position, Producer, ProducerConfig};

use crate::consumer::Inbox;

const TIME_LIMIT: Duration = Duration::from_secs(60);

fn namesrv() -> &'static str {
    Cluster::shared(Version::Oldest).namesrv()
}

#[test]
fn the_admin_client_works_and_resets_a_running_group() {
    block_on_tokio(check_admin::<Tokio>(namesrv()));
}

#[test]
fn a_troubled_group_is_seen_through() {
    block_on_tokio(check_troubled_group::<Tokio>(namesrv(), true));
}

#[test]
fn a_batch_keeps_its_ids_and_is_consumed_and_retried() {
    let name = unique_name("old-batch");
    let receipts = block_on_tokio(async {
        let config =
            ProducerConfig::new(&name).name_servers(namesrv()).send_timeout(TIME_LIMIT).request_timeout(TIME_LIMIT);
        let producer = Producer::start(config).await.unwrap();
        producer.send_batch(["0", "fail", "2"].map(|body| Message::new(&*name, body))).await.unwrap()
    });
    let stored = Java::new(Version::V4, namesrv()).read(&name, 3);
    let sent_ids = Vec::from_iter(receipts.iter().map(|receipt| receipt.unique_key().to_string()));
    assert_eq!(Vec::from_iter(stored.into_iter().map(|message| message.id)), sent_ids);

    let config = ConsumerConfig::new(&name).name_servers(namesrv()).subscribe(&name).start_at(Position::First);
    let mut bodies = Inbox::start(config.request_timeout(TIME_LIMIT).max_retries(1)).bodies(4);
    bodies.sort();
    assert_eq!(bodies, ["0", "2", "fail", "fail"]);
}
