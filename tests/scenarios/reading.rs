//! Reading messages without a group, and searching by key.

use std::time::Duration;

use futures_lite::future::block_on;
use ogive_core::broker::BrokerConfig;
use ogive_core::message::Queue;
use ogive_core::wire::RequestCode;
use ogive_smol::admin::{AdminErrorKind, MessageQuery};
use ogive_smol::testing::Fault;
use ogive_smol::{Message, Smol, TestCluster};
use ogive_tests::admin::failure;
use ogive_tests::messages::{Topic, check_reading, numbers};

#[test]
fn messages_are_read_by_queue_offset_time_and_key() {
    block_on(async { check_reading::<Smol>(TestCluster::start().await.address()).await });
}

#[test]
fn reading_merges_the_brokers_by_time_and_leaves_no_group() {
    block_on(async {
        let cluster = TestCluster::start_with(["a", "b"].map(|name| BrokerConfig::default().with_name(name))).await;
        let topic = Topic::<Smol>::create(cluster.address()).await;
        for (broker, numbers) in [("b", 0..40), ("a", 40..80), ("b", 80..90)] {
            topic.send_to(Queue::new(&*topic.name, broker, 0), numbers.map(|number| topic.message(number))).await;
            cluster.advance_clock(Duration::from_secs(1));
        }
        let groups = topic.admin.list_groups().await.unwrap();
        assert_eq!(topic.read(MessageQuery::new(&topic.name)).await, numbers(0..90));
        assert_eq!(topic.read(MessageQuery::new(&topic.name).broker("a")).await, numbers(40..80));
        assert_eq!(topic.admin.list_groups().await.unwrap(), groups);
    });
}

#[test]
fn reading_ends_where_the_queue_ended_at_its_start_or_with_the_error_of_a_broker() {
    block_on(async {
        let mut cluster = TestCluster::start().await;
        let topic = Topic::<Smol>::create(cluster.address()).await;
        topic.send(0, (0..100).map(|number| topic.message(number))).await;
        let mut messages = topic.admin.read(MessageQuery::new(&topic.name));
        messages.next().await.unwrap().unwrap();
        topic.send(0, [topic.message(100)]).await;
        assert_eq!(messages.into_vec().await.unwrap().len(), 99);

        let mut messages = topic.admin.read(MessageQuery::new(&topic.name));
        messages.next().await.unwrap().unwrap();
        cluster.broker(0).inject(Fault::answer(1).on_request_code(RequestCode::PULL_MESSAGE));
        assert_eq!(failure(messages.into_vec().await), Some(AdminErrorKind::Refused));
    });
}

#[test]
fn a_hot_key_is_found_at_a_past_time_or_the_search_says_that_it_is_incomplete() {
    block_on(async {
        let cluster = TestCluster::start().await;
        let topic = Topic::<Smol>::create(cluster.address()).await;
        let Topic { admin, name, .. } = &topic;
        for numbers in [0..5, 5..10, 10..2000] {
            topic.send(0, numbers.map(|number| topic.message(number).with_key("hot"))).await;
            cluster.advance_clock(Duration::from_secs(3600));
        }
        let all = admin.read(MessageQuery::new(name)).into_vec().await.unwrap();
        let hot = || MessageQuery::new(name).key("hot");
        assert_eq!(topic.read(hot().since_ms(all[5].store_ms).until_ms(all[10].store_ms)).await, numbers(5..10));
        assert_eq!(topic.read(hot().since_ms(0)).await, numbers(0..2000));

        for query in [hot(), hot().until_ms(all[5].store_ms)] {
            assert_eq!(failure(admin.read(query).into_vec().await), Some(AdminErrorKind::Incomplete));
        }
        let newest = admin.find_by_key(name, "hot").await.unwrap();
        assert!(newest.iter().all(|message| message.search_is_incomplete));
        assert_eq!(newest.last().unwrap().body, "1999");
    });
}

#[test]
fn a_key_is_found_whole_though_its_messages_outgrow_a_frame() {
    block_on(async {
        let cluster = TestCluster::start().await;
        let topic = Topic::<Smol>::create(cluster.address()).await;
        let noise = || Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
        let body = bytes::Bytes::from(noise());
        topic.send(0, (0..20).map(|_| Message::new(&*topic.name, body.clone()).with_key("large"))).await;
        let found = topic.admin.find_by_key(&topic.name, "large").await.unwrap();
        assert_eq!((found.len(), found[0].search_is_incomplete), (20, false));
    });
}
