//! The consumer's handle against the embedded broker, on every runtime.

mod control;
mod handlers;
mod pop;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_lite::future::{pending, zip};
use futures_lite::{FutureExt, StreamExt};
use ogive_core::broker::BrokerConfig;
use ogive_core::message::Queue;
use ogive_core::wire::RequestCode;
use ogive_driver::admin::{Admin, AdminConfig, NewTopic};
use ogive_driver::consumer::{Consumer, ConsumerConfig, ConsumerError, PendingMessage, Position, Sharing};
use ogive_driver::producer::{Producer, ProducerConfig};
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::until;

on_every_runtime!(
    a_message_arrives_as_it_was_sent,
    the_next_member_gets_exactly_what_was_not_acknowledged,
    a_dropped_message_comes_again,
    a_failing_handler_is_retried_and_ends_in_the_dead_letter_topic,
    a_message_whose_send_back_is_refused_comes_again_through_another_broker,
    handlers_run_up_to_their_limit_and_closing_waits_for_them,
    two_members_share_two_brokers_and_one_takes_over,
    order_holds_through_a_retry,
    reading_goes_on_after_the_broker_is_killed_and_restarted,
    a_body_over_the_limit_is_reported_and_kept,
    queues_can_be_assigned_sought_and_committed_by_hand,
    a_request_gets_its_reply_through_any_broker,
    the_name_servers_can_be_replaced,
    a_start_that_cannot_work_says_why,
);

struct Setup<R> {
    cluster: TestCluster<R>,
    producer: Producer<R>,
}

impl<R: Runtime> Setup<R> {
    async fn new() -> Self {
        Self::start_with(&["a"]).await
    }

    /// Retries through these brokers take a moment, not minutes.
    async fn start_with(names: &[&str]) -> Self {
        let quick = BrokerConfig::default().with_delay_levels(vec![Duration::from_millis(1); 18]);
        let cluster = TestCluster::start_with(names.iter().map(|&name| quick.clone().with_name(name))).await;
        let config = ProducerConfig::new("P").name_servers(cluster.address()).send_timeout(Duration::from_secs(30));
        Self { producer: Producer::start(config).await.unwrap(), cluster }
    }

    fn config(&self) -> ConsumerConfig {
        let config = ConsumerConfig::new("G").name_servers(self.cluster.address()).subscribe("T");
        config
            .start_at(Position::First)
            .redelivery_delay(Duration::from_millis(10))
            .request_timeout(Duration::from_secs(30))
    }

    async fn consumer(&self) -> Consumer<R> {
        Consumer::start(self.config()).await.unwrap()
    }

    async fn send(&self, numbers: impl IntoIterator<Item = u32>) {
        send(&self.producer, numbers).await;
    }
}

async fn send<R: Runtime>(producer: &Producer<R>, numbers: impl IntoIterator<Item = u32>) {
    for number in numbers {
        producer.send(Message::new("T", number.to_string())).await.unwrap();
    }
}

async fn next<R: Runtime>(consumer: &Consumer<R>) -> PendingMessage {
    consumer.receive().await.unwrap().unwrap()
}

async fn wait_until<R: Runtime>(what: &str, condition: impl Fn() -> bool) {
    until::<R, _>(what, || condition().then_some(())).await;
}

fn number(body: &[u8]) -> u32 {
    str::from_utf8(body).unwrap().parse().unwrap()
}

/// Acknowledges the next `count` messages, and returns their numbers.
async fn take<R: Runtime>(consumer: &Consumer<R>, count: usize) -> Vec<u32> {
    let acknowledge = |message: PendingMessage| (number(message.body()), message.acknowledge()).0;
    consumer.clone().take(count).map(Result::unwrap).map(acknowledge).collect().await
}

async fn a_message_arrives_as_it_was_sent<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    let consumer = Consumer::<R>::start(setup.config().start_at(Position::Last)).await.unwrap();
    let body = "long enough to be compressed ".repeat(1_000);
    let sent =
        Message::new("T", body.clone()).with_tag("paid").with_key("a").with_key("b").with_property("城市", "杭州");
    let receipt = setup.producer.send(sent.with_flag(7)).await.unwrap();

    let message = next(&consumer).await;
    assert_eq!((message.topic(), &message.body()[..], message.tag()), ("T", body.as_bytes(), Some("paid")));
    assert_eq!((Vec::from_iter(message.keys()), message.property("城市")), (vec!["a", "b"], Some("杭州")));
    assert_eq!((message.unique_key(), message.flag()), (Some(receipt.unique_key().as_str()), 7));
    assert_eq!((message.queue(), Some(message.offset_id())), (receipt.queue(), receipt.offset_id()));
    message.acknowledge();
    consumer.close().await.unwrap();
    assert!(consumer.receive().await.is_none());
    assert_eq!(consumer.commit().await, Err(ConsumerError::Closed));
}

async fn the_next_member_gets_exactly_what_was_not_acknowledged<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..100).await;
    let first = setup.consumer().await;
    let mut all = take(&first, 30).await;
    first.close().await.unwrap();
    all.extend(take(&setup.consumer().await, 70).await);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..100));
}

async fn a_dropped_message_comes_again<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([7]).await;
    let consumer = setup.consumer().await;
    drop(next(&consumer).await);
    let again = next(&consumer).await;
    assert_eq!((number(again.body()), again.retries(), consumer.stats().abandoned), (7, 1, 1));
}

async fn a_failing_handler_is_retried_and_ends_in_the_dead_letter_topic<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([7]).await;
    let consumer = Consumer::<R>::start(setup.config().max_retries(2)).await.unwrap();
    let handlers = consumer.run(4, |message| async move {
        assert!(message.retries() != 1, "a panic is a failure too");
        Err("out of coffee")
    });
    let (ran, closed) = zip(handlers, async {
        until::<R, _>("the dead letter", || (consumer.stats().dead_lettered == 1).then_some(())).await;
        consumer.close().await
    })
    .await;
    assert_eq!((ran, closed, consumer.stats().retried), (Ok(()), Ok(()), 3));
    assert_eq!(number(setup.cluster.messages("%DLQ%G")[0].message.body()), 7);
}

async fn a_message_whose_send_back_is_refused_comes_again_through_another_broker<R: Runtime>() {
    let mut setup = Setup::<R>::start_with(&["a", "b"]).await;
    setup.send(0..8).await;
    setup.cluster.broker(0).inject(Fault::answer(16).on_request_code(RequestCode::CONSUMER_SEND_MSG_BACK));
    let consumer = Consumer::<R>::start(setup.config().route_interval(Duration::from_millis(50))).await.unwrap();
    let retry_queues = || consumer.status().iter().filter(|status| &*status.queue.topic == "%RETRY%G").count();
    until::<R, _>("both retry queues", || (retry_queues() == 2).then_some(())).await;

    let mut retried = BTreeSet::new();
    while retried.len() < 8 {
        let message = next(&consumer).await;
        if message.retries() == 0 {
            message.retry();
        } else {
            assert_eq!((message.topic(), &*message.queue().topic, &*message.queue().broker), ("T", "%RETRY%G", "b"));
            retried.insert(number(message.body()));
        }
    }
    assert!(setup.cluster.broker(0).fault_count() > 0);
}

async fn handlers_run_up_to_their_limit_and_closing_waits_for_them<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..20).await;
    let consumer = setup.consumer().await;
    let (started, member) = (Arc::new(AtomicUsize::new(0)), consumer.clone());
    let count = started.clone();
    let handlers = consumer.run(3, move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        let member = member.clone();
        async move {
            until::<R, _>("the closing", || (member.assign(&[]) == Err(ConsumerError::Closed)).then_some(())).await;
            Ok::<_, Infallible>(())
        }
    });
    let (ran, closed) = zip(handlers, async {
        until::<R, _>("three handlers", || {
            (started.load(Ordering::Relaxed) >= 3 && consumer.stats().pulled == 20).then_some(())
        })
        .await;
        consumer.close().await
    })
    .await;
    let committed: u64 = consumer.status().iter().filter_map(|status| status.committed).sum();
    assert_eq!((ran, closed, started.load(Ordering::Relaxed), committed), (Ok(()), Ok(()), 3, 3));
}

async fn two_members_share_two_brokers_and_one_takes_over<R: Runtime>() {
    let setup = Setup::<R>::start_with(&["a", "b"]).await;
    setup.send(0..8).await;
    let config = setup.config().route_interval(Duration::from_millis(50));
    let (first, second) =
        (Consumer::<R>::start(config.clone()).await.unwrap(), Consumer::<R>::start(config).await.unwrap());
    let share = |member: &Consumer<R>| member.status().iter().filter(|status| &*status.queue.topic == "T").count();
    until::<R, _>("four queues each", || ([share(&first), share(&second)] == [4, 4]).then_some(())).await;

    let mut seen = BTreeSet::from_iter(take(&second, 2).await);
    drop(second);
    setup.send(8..40).await;
    while seen.len() < 40 {
        seen.extend(take(&first, 1).await);
    }
    assert_eq!((seen, share(&first)), ((0..40).collect(), 8));
}

async fn order_holds_through_a_retry<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    send(&setup.producer.ordered_by("key"), 0..10).await;
    let consumer = Consumer::<R>::start(setup.config().orderly(true)).await.unwrap();
    assert_eq!(take(&consumer, 3).await, [0, 1, 2]);
    next(&consumer).await.retry();
    assert_eq!(take(&consumer, 2).await, [3, 4]);
    consumer.close().await.unwrap();
    assert_eq!(take(&Consumer::<R>::start(setup.config().orderly(true)).await.unwrap(), 5).await, [5, 6, 7, 8, 9]);
}

async fn reading_goes_on_after_the_broker_is_killed_and_restarted<R: Runtime>() {
    let mut setup = Setup::<R>::new().await;
    setup.send([1]).await;
    let consumer = Consumer::<R>::start(setup.config()).await.unwrap();
    assert_eq!(take(&consumer, 1).await, [1]);
    setup.cluster.broker(0).kill().await;
    setup.cluster.broker(0).restart().await;
    setup.send([2]).await;
    while take(&consumer, 1).await != [2] {}
    consumer.close().await.unwrap();
    assert_eq!(consumer.status().iter().filter_map(|status| status.committed).sum::<u64>(), 2);
}

async fn a_body_over_the_limit_is_reported_and_kept<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    let producer = setup.producer.ordered_by("key");
    producer.send(Message::new("T", vec![0; 100_000])).await.unwrap();
    send(&producer, [7]).await;
    let consumer = Consumer::<R>::start(setup.config().orderly(true).max_body_bytes(99_999)).await.unwrap();
    let error = consumer.receive().await.unwrap().unwrap_err().to_string();
    assert!(error.contains("offset 0 of T@a") && error.contains("limit of 99999 bytes"), "{error}");
    assert_eq!(take(&consumer, 1).await, [7]);
    assert_eq!(setup.cluster.messages("%DLQ%G")[0].message.body().len(), 100_000);
}

async fn queues_can_be_assigned_sought_and_committed_by_hand<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    let queue = setup.producer.send(Message::new("T", "0")).await.unwrap().queue().clone();
    send(&setup.producer.to_queue(queue.clone()), 1..5).await;
    let start = async || {
        let consumer = Consumer::<R>::start(setup.config().sharing(Sharing::Manual).auto_commit(false)).await.unwrap();
        consumer.assign(&consumer.queues()).unwrap();
        consumer
    };
    let consumer = start().await;
    assert_eq!(take(&consumer, 4).await, [0, 1, 2, 3]);
    consumer.seek(&queue, Position::Offset(1)).unwrap();
    assert_eq!(take(&consumer, 1).await, [1]);
    consumer.commit().await.unwrap();
    assert_eq!(take(&consumer, 1).await, [2]);
    consumer.close().await.unwrap();
    assert_eq!(take(&start().await, 3).await, [2, 3, 4]);
}

async fn a_request_gets_its_reply_through_any_broker<R: Runtime>() {
    let setup = Setup::<R>::start_with(&["a", "b"]).await;
    let admin = Admin::<R>::start(AdminConfig::new(setup.cluster.address())).await.unwrap();
    admin.create_topic(NewTopic::new("T").broker("a")).await.unwrap();
    let (consumer, replier) = (setup.consumer().await, crate::producer::<R>(setup.cluster.address()).await);
    let answer = async {
        let request = next(&consumer).await;
        let reply = Message::reply_to(request.properties(), "pong");
        replier.to_queue(Queue::new(reply.topic(), "b", 0)).send(reply).await.unwrap();
        request.acknowledge();
        pending().await
    };
    let reply = setup.producer.request(Message::new("T", "ping")).or(answer).await.unwrap();
    assert_eq!(reply.body(), "pong");
}

async fn the_name_servers_can_be_replaced<R: Runtime>() {
    let (old, new) = (TestCluster::<R>::start().await, Setup::<R>::new().await);
    new.producer.send(Message::new("T", "moved")).await.unwrap();
    let consumer =
        Consumer::<R>::start(ConsumerConfig::new("G").name_servers(old.address()).subscribe("T")).await.unwrap();
    assert!(matches!(consumer.set_name_servers(""), Err(ConsumerError::Config(_))));
    consumer.set_name_servers(new.cluster.address()).unwrap();
    assert_eq!(consumer.receive().await.unwrap().unwrap().body(), "moved");
}

async fn a_start_that_cannot_work_says_why<R: Runtime>() {
    let mut setup = Setup::<R>::new().await;
    setup.producer.send(Message::new("U", "x")).await.unwrap();
    let error = Consumer::<R>::start(setup.config().subscribe_sql("U", "a > 1")).await.unwrap_err();
    assert!(matches!(&error, ConsumerError::Refused { task, .. } if task == "filter by SQL92"), "{error}");

    setup.cluster.broker(0).inject(Fault::disconnect().on_all_requests());
    let error = Consumer::<R>::start(setup.config().subscribe("U")).await.unwrap_err().to_string();
    assert!(error.contains("cannot join the group G") && error.contains(&setup.cluster.broker(0).address()), "{error}");
}
