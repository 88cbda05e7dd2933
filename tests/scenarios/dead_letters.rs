//! Listing, redriving and purging dead letters.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_lite::future::block_on;
use ogive_core::broker::BrokerConfig;
use ogive_core::message::Queue;
use ogive_core::wire::RequestCode;
use ogive_smol::admin::{AdminErrorKind, DeadLetterFilter, NewGroup, ResetTo};
use ogive_smol::testing::Fault;
use ogive_smol::{Message, Producer, ProducerConfig, Smol, TestCluster};
use ogive_tests::admin::failure;
use ogive_tests::messages::{Topic, check_dead_letters, number, numbers, receive};

fn all() -> DeadLetterFilter {
    DeadLetterFilter::default()
}

async fn with_dead_letters(count: u32) -> (TestCluster, Topic<Smol>) {
    let cluster = TestCluster::start().await;
    let topic = Topic::create(cluster.address()).await;
    topic.fail((0..count).map(|number| topic.message(number))).await;
    (cluster, topic)
}

/// The number of each copy in the group's retry topic, sorted.
fn redriven(cluster: &TestCluster, topic: &Topic<Smol>) -> Vec<u32> {
    let copies = cluster.messages(&format!("%RETRY%{}", topic.name));
    let mut redriven = numbers(copies.iter().map(|copy| number(copy.message.body())));
    redriven.sort_unstable();
    redriven
}

async fn listed(topic: &Topic<Smol>, filter: DeadLetterFilter) -> Vec<u32> {
    let letters = topic.admin.list_dead_letters(&topic.name, filter).into_vec().await.unwrap();
    numbers(BTreeSet::from_iter(letters.iter().map(|letter| number(&letter.message.body))))
}

#[test]
fn dead_letters_are_listed_redriven_and_purged() {
    block_on(async { check_dead_letters::<Smol>(TestCluster::start().await.address()).await });
}

#[test]
fn each_filter_selects_its_own() {
    block_on(async {
        let (cluster, topic) = with_dead_letters(4).await;
        cluster.advance_clock(Duration::from_secs(3600));
        topic.send(0, [topic.message(4)]).await;
        topic.give_up_on(1).await;
        let last = topic.wait_for_dead_letters(5).await.remove(4);
        for (filter, expected) in [
            (all().tag("odd"), &[1, 3][..]),
            (all().key("key-2"), &[2]),
            (all().key("key"), &[]),
            (all().topic("other"), &[]),
            (all().id(&last.id.to_lowercase()), &[4]),
            (all().id(&last.message.offset_id.to_string()), &[4]),
            (all().since_ms(last.died_ms), &[4]),
            (all().until_ms(last.died_ms).tag("even"), &[0, 2]),
            (all().tag("even").limit(2), &[0, 2]),
            (all().limit(0), &[]),
            (all().reason_contains(""), &[]),
        ] {
            let counts = topic.admin.count_dead_letters(&topic.name, filter.clone()).finish().await.unwrap();
            assert_eq!(counts.selected, expected.len() as u64, "{filter:?}");
            assert_eq!(listed(&topic, filter).await, expected);
        }
    });
}

#[test]
fn a_reason_is_kept_by_a_move_and_dropped_by_a_redrive() {
    block_on(async {
        let (cluster, topic) = with_dead_letters(1).await;
        let Topic { admin, name, .. } = &topic;
        let queue = Queue::new(format!("%DLQ%{name}"), "broker-a", 0);
        let letter = |reason| Message::new(queue.topic.clone(), "1").with_property("DEAD_LETTER_REASON", reason);
        topic.send_to(queue.clone(), ["no stock", "the bank timed out"].map(letter)).await;
        let counts = admin.redrive_dead_letters(name, all().reason_contains("timed out")).finish().await.unwrap();
        assert_eq!((counts.removed, counts.moved), (1, 2));
        let left = topic.wait_for_dead_letters(2).await;
        assert_eq!(Vec::from_iter(left.iter().map(|letter| letter.reason.as_deref())), [None, Some("no stock")]);
        assert_eq!(cluster.messages(&format!("%RETRY%{name}"))[0].message.property("DEAD_LETTER_REASON"), None);
    });
}

#[test]
fn a_redrive_that_is_stopped_after_every_few_steps_repeats_nothing() {
    block_on(async {
        let (cluster, topic) = with_dead_letters(200).await;
        while !listed(&topic, all().tag("odd")).await.is_empty() {
            let mut steps = topic.admin.redrive_dead_letters(&topic.name, all().tag("odd"));
            while steps.next().await.is_some_and(|counts| counts.unwrap().removed < 20) {}
        }
        assert_eq!(redriven(&cluster, &topic), numbers((1..200).step_by(2)));
        assert_eq!(topic.wait_for_dead_letters(100).await.len(), listed(&topic, all().tag("even")).await.len());
    });
}

#[test]
fn a_redrive_that_fails_loses_nothing_and_repeats_at_most_one_step() {
    block_on(async {
        for code in [RequestCode::SEND_MESSAGE_V2, RequestCode::UPDATE_CONSUMER_OFFSET, RequestCode::PULL_MESSAGE] {
            let (mut cluster, topic) = with_dead_letters(100).await;
            let mut steps = topic.admin.redrive_dead_letters(&topic.name, all());
            while steps.next().await.unwrap().unwrap().removed < 20 {}
            cluster.broker(0).inject(Fault::answer(1).on_request_code(code).times(1));
            assert_eq!(failure(steps.finish().await), Some(AdminErrorKind::Refused));
            cluster.broker(0).restart().await;

            ogive_tests::admin::eventually::<Smol, _>("a redrive after the restart", async || {
                topic.admin.redrive_dead_letters(&topic.name, all()).finish().await.ok()
            })
            .await;
            let mut redriven = redriven(&cluster, &topic);
            assert!(redriven.len() <= 100 + 32, "{code}: {}", redriven.len());
            redriven.dedup();
            assert_eq!(redriven, numbers(0..100), "{code}");
        }
    });
}

#[test]
fn a_redrive_stops_when_another_has_overtaken_it() {
    block_on(async {
        let (cluster, topic) = with_dead_letters(100).await;
        let mut first = topic.admin.redrive_dead_letters(&topic.name, all());
        while first.next().await.unwrap().unwrap().removed == 0 {}
        topic.admin.redrive_dead_letters(&topic.name, all()).finish().await.unwrap();
        assert_eq!(failure(first.finish().await), Some(AdminErrorKind::Busy));
        assert_eq!(redriven(&cluster, &topic), numbers(0..100));
    });
}

#[test]
fn a_message_that_dies_again_waits_for_the_next_redrive_also_in_a_group_with_no_retries() {
    block_on(async {
        let (cluster, topic) = with_dead_letters(3).await;
        topic.admin.create_group(NewGroup::new(&topic.name).max_retries(0).replace(true)).await.unwrap();
        let mut steps = topic.admin.redrive_dead_letters(&topic.name, all());
        while steps.next().await.unwrap().unwrap().removed == 0 {}
        topic.give_up_on(1).await;
        assert_eq!(steps.finish().await.unwrap().removed, 3);
        assert_eq!(redriven(&cluster, &topic), [0, 1, 2]);
        assert_eq!(topic.wait_for_dead_letters(1).await[0].topic, topic.name);
    });
}

#[test]
fn an_orderly_consumer_gets_a_redriven_message_while_it_runs() {
    block_on(async {
        let (_cluster, topic) = with_dead_letters(1).await;
        let consumer = ogive_smol::Consumer::start(topic.consumer_config().orderly(true)).await.unwrap();
        topic.send(0, [topic.message(1)]).await;
        receive(&consumer).await.acknowledge();
        topic.admin.redrive_dead_letters(&topic.name, all()).finish().await.unwrap();
        assert_eq!(number(receive(&consumer).await.body()), 0);
    });
}

#[test]
fn the_largest_properties_that_a_broker_takes_can_be_moved_and_redriven() {
    block_on(async {
        let cluster = TestCluster::start().await;
        let topic = Topic::<Smol>::create(cluster.address()).await;
        let producer = Producer::start(ProducerConfig::new("P").name_servers(cluster.address())).await.unwrap();
        for length in (32_000..32_700).rev() {
            if producer.send(topic.message(0).with_property("long", &"x".repeat(length))).await.is_ok() {
                break;
            }
        }
        topic.give_up_on(1).await;
        topic.send(0, [topic.message(1)]).await;
        topic.give_up_on(1).await;
        topic.wait_for_dead_letters(2).await;
        for filter in [all().tag("odd"), all()] {
            assert_eq!(topic.admin.redrive_dead_letters(&topic.name, filter).finish().await.unwrap().removed, 1);
        }
        assert_eq!(redriven(&cluster, &topic), [0, 1]);
    });
}

#[test]
fn a_redrive_covers_every_broker() {
    block_on(async {
        let cluster = TestCluster::start_with(["a", "b"].map(|name| BrokerConfig::default().with_name(name))).await;
        let topic = Topic::<Smol>::create(cluster.address()).await;
        for (broker, numbers) in [("a", 0..40), ("b", 40..80)] {
            topic.send_to(Queue::new(&*topic.name, broker, 0), numbers.map(|number| topic.message(number))).await;
        }
        topic.give_up_on(80).await;
        topic.wait_for_dead_letters(80).await;
        for (filter, count) in [(all().limit(50), 50), (all(), 30)] {
            assert_eq!(topic.admin.redrive_dead_letters(&topic.name, filter).finish().await.unwrap().removed, count);
        }
        assert_eq!(redriven(&cluster, &topic), numbers(0..80));
    });
}

#[test]
fn a_purge_outlives_its_group_and_a_reset_undoes_it() {
    block_on(async {
        let (_cluster, topic) = with_dead_letters(3).await;
        let Topic { admin, name, .. } = &topic;
        admin.purge_dead_letters(name, all().limit(2)).finish().await.unwrap();
        admin.delete_group(name, None).await.unwrap();
        assert_eq!(listed(&topic, all()).await, [2]);
        admin.reset_offsets("TOOLS_CONSUMER", &format!("%DLQ%{name}"), ResetTo::First).await.unwrap();
        assert_eq!(listed(&topic, all()).await, [0, 1, 2]);
    });
}
