//! Under `start_paused`, everything follows tokio's clock, and the clock does not run ahead of the sockets.

use std::time::Duration;

use ogive_tokio::producer::{Decision, Delivery};
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, TestCluster};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn healthy_sends_take_no_time() {
    let started = Instant::now();
    let cluster = TestCluster::start().await;
    let producer = producer(cluster.address()).await;
    for size in [1, 1000, 100_000, 4_000_000].repeat(3) {
        // These bytes do not compress, so the largest body needs many writes.
        let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
        producer.send(Message::new("T", body)).await.unwrap();
    }
    producer.close().await;
    assert_eq!(cluster.messages("T").len(), 12);
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_no_linger_does_not_wait_for_the_timers_next_millisecond() {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("P").name_servers(cluster.address()).auto_batch(1024, Duration::ZERO);
    let producer = Producer::start(config).await.unwrap();
    tokio::time::advance(Duration::from_micros(500)).await;
    let started = Instant::now();
    producer.send(Message::new("T", "at once")).await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_send_to_a_stalled_broker_takes_its_timeout() {
    let mut cluster = TestCluster::start().await;
    let producer = producer(cluster.address()).await;
    cluster.broker(0).inject(Fault::stall());
    let started = Instant::now();
    let error = producer.send(Message::new("T", "unanswered")).await.unwrap_err();
    assert_eq!(error.delivery(), Delivery::Unknown);
    assert_eq!(started.elapsed(), 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_delay_ends_on_time_and_timestamps_follow() {
    let cluster = TestCluster::start().await;
    let producer = producer(cluster.address()).await;
    producer.send(Message::new("T", "delayed").with_delay(10 * SECOND)).await.unwrap();
    sleep(9 * SECOND).await;
    assert_eq!(cluster.messages("T"), []);
    sleep(51 * SECOND).await;
    assert_eq!(cluster.messages("T").len(), 1);

    let message = consumer(cluster.address()).await.receive().await.unwrap().unwrap();
    assert_eq!((message.store_ms() - message.born_ms()) / 1000, 10);
}

#[tokio::test(start_paused = true)]
async fn a_retry_comes_back_after_its_delay() {
    let cluster = TestCluster::start().await;
    producer(cluster.address()).await.send(Message::new("T", "again")).await.unwrap();
    let consumer = consumer(cluster.address()).await;
    let mut message = consumer.receive().await.unwrap().unwrap();
    for seconds in [10, 30, 60] {
        let started = Instant::now();
        message.retry();
        message = consumer.receive().await.unwrap().unwrap();
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_back_comes_by_itself() {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("G").name_servers(cluster.address());
    let producer = Producer::builder(config).checker(1, async |_| Decision::Commit).start().await.unwrap();
    drop(producer.begin_transaction(Message::new("T", "undecided")).await.unwrap());
    sleep(67 * SECOND).await;
    assert_eq!(cluster.messages("T").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn clients_outlast_an_idle_hour_and_a_restart() {
    let mut cluster = TestCluster::start().await;
    let producer = producer(cluster.address()).await;
    producer.send(Message::new("T", "early")).await.unwrap();
    let consumer = consumer(cluster.address()).await;
    consumer.receive().await.unwrap().unwrap().acknowledge();
    sleep(1800 * SECOND).await;
    cluster.broker(0).restart().await;
    sleep(1800 * SECOND).await;

    let started = Instant::now();
    producer.send(Message::new("T", "late")).await.unwrap();
    assert_eq!(consumer.receive().await.unwrap().unwrap().body(), "late");
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn the_clock_can_be_paused_midway() {
    let cluster = TestCluster::start().await;
    let config = ProducerConfig::new("G").name_servers(cluster.address()).send_timeout(60 * SECOND);
    let producer = Producer::start(config).await.unwrap();
    producer.send(Message::new("T", "real time")).await.unwrap();

    tokio::time::pause();
    let started = Instant::now();
    producer.send(Message::new("T", "paused").with_delay_level(5)).await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);
    sleep(61 * SECOND).await;
    assert_eq!(cluster.messages("T").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_thread_outside_the_runtime_sees_the_same_clock() {
    let cluster = TestCluster::start().await;
    let producer = producer(cluster.address()).await;
    sleep(600 * SECOND).await;
    let enqueue = || futures_lite::future::block_on(producer.enqueue(Message::new("T", "from a thread")));
    let pending = std::thread::scope(|scope| scope.spawn(enqueue).join().unwrap());
    pending.unwrap().await.unwrap();
}

/// This listener never reads, so the clock cannot wait for it to.
#[tokio::test(start_paused = true)]
async fn a_silent_peer_outside_the_runtime_times_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let producer = producer(&silent.local_addr().unwrap().to_string()).await;
    let started = Instant::now();
    let error = producer.send(Message::new("T", "no route")).await.unwrap_err();
    assert_eq!(error.delivery(), Delivery::NotSent);
    assert_eq!(started.elapsed(), 3 * SECOND);
}

async fn producer(name_servers: &str) -> Producer {
    Producer::start(ProducerConfig::new("G").name_servers(name_servers)).await.unwrap()
}

async fn consumer(name_servers: &str) -> Consumer {
    let config = ConsumerConfig::new("C").name_servers(name_servers).subscribe("T").start_at(Position::First);
    Consumer::start(config).await.unwrap()
}
