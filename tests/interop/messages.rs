//! Reading messages and dead letters on Apache's brokers.

use ogive_tests::admin::{eventually, failure};
use ogive_tests::apache::{Cluster, Java, Member, Version};
use ogive_tests::messages::{Topic, check_dead_letters, check_reading, number, receive};
use ogive_tests::runtimes::{Tokio, block_on_tokio};
use ogive_tokio::Consumer;
use ogive_tokio::admin::{AdminErrorKind, DeadLetterFilter, NewTopic};

#[test]
fn messages_are_read_by_queue_offset_time_and_key() {
    for version in Version::ALL {
        block_on_tokio(check_reading::<Tokio>(Cluster::shared(version).namesrv()));
    }
}

#[test]
fn dead_letters_are_listed_redriven_and_purged() {
    for version in Version::ALL {
        block_on_tokio(check_dead_letters::<Tokio>(Cluster::shared(version).namesrv()));
    }
}

#[test]
fn a_java_consumer_gets_a_redriven_message() {
    let namesrv = Cluster::shared(Version::V5).namesrv();
    let topic = block_on_tokio(async {
        let topic = Topic::<Tokio>::create(namesrv).await;
        topic.fail([topic.message(17)]).await;
        topic.admin.redrive_dead_letters(&topic.name, DeadLetterFilter::default()).finish().await.unwrap();
        topic
    });
    let member = Member::join(&Java::new(Version::V5, namesrv), &topic.name, &topic.name, false);
    assert_eq!(ogive_tests::apache::eventually("the message", || member.progress().bodies.pop()), "17");
}

#[test]
fn apache_5_lets_no_redrive_reach_an_orderly_group_that_runs() {
    block_on_tokio(async {
        let topic = Topic::<Tokio>::create(Cluster::shared(Version::V5).namesrv()).await;
        topic.fail((0..5).map(|number| topic.message(number))).await;
        let consumer = Consumer::start(topic.consumer_config().orderly(true)).await.unwrap();
        topic.send(0, [topic.message(5)]).await;
        receive(&consumer).await.acknowledge();
        let error = topic.admin.redrive_dead_letters(&topic.name, DeadLetterFilter::default()).finish().await;
        assert!(error.unwrap_err().to_string().contains("stop those consumers"));
        consumer.close().await.unwrap();

        // The one that was tried is listed twice.
        topic.wait_for_dead_letters(6).await;
        let counts = topic.admin.redrive_dead_letters(&topic.name, DeadLetterFilter::default()).finish().await;
        assert_eq!(counts.unwrap().removed, 6);
    });
}

#[test]
fn the_oldest_apache_needs_its_dead_letter_topic_opened_for_reading() {
    block_on_tokio(async {
        let topic = Topic::<Tokio>::create(Cluster::shared(Version::Oldest).namesrv()).await;
        let Topic { admin, name, .. } = &topic;
        topic.send(0, [topic.message(17)]).await;
        topic.give_up_on(1).await;
        let list = async || admin.list_dead_letters(name, DeadLetterFilter::default()).into_vec().await;
        let error = eventually::<Tokio, _>("the dead-letter topic", async || list().await.err()).await;
        assert!(error.to_string().contains(&format!("ogive topic update %DLQ%{name} --read")), "{error}");
        let redrive = async || admin.redrive_dead_letters(name, DeadLetterFilter::default()).finish().await;
        assert_eq!(failure(redrive().await), Some(AdminErrorKind::Refused));

        admin.create_topic(NewTopic::new(format!("%DLQ%{name}")).replace(true)).await.unwrap();
        assert_eq!(redrive().await.unwrap().removed, 1);
        assert_eq!(number(receive(&topic.consumer().await).await.body()), 17);
    });
}
