//! Sends with one key: many of them, their wait for room, and what follows a failure.

use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{poll_once, zip};
use ogive_driver::producer::{Delivery, PendingSend, Producer, ProducerConfig, RetryPolicy, SendErrorKind, Sequence};
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::{Tokio, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

on_every_runtime!(
    callers_of_a_full_key_wait_in_turn_and_hold_up_no_other_key,
    callers_that_wait_behind_a_failure_or_at_closing_fail_unsent,
    a_key_that_stops_at_its_failures_is_stored_without_a_gap,
    an_invalid_message_stops_its_key,
    try_enqueue_gives_back_what_has_no_room,
);

fn config<R: Runtime>(cluster: &TestCluster<R>) -> ProducerConfig {
    ProducerConfig::new("G").name_servers(cluster.address()).send_timeout(Duration::from_secs(100))
}

fn message(body: impl ToString) -> Message {
    Message::new("T", body.to_string())
}

fn bodies<R: Runtime>(cluster: &TestCluster<R>) -> Vec<String> {
    cluster.messages("T").iter().map(|stored| String::from_utf8_lossy(stored.message.body()).into()).collect()
}

/// Fills a key that gathers no batches: the broker holds one send, and another waits behind that.
async fn fill<R: Runtime>(cluster: &mut TestCluster<R>, ordered: &Producer<R>) -> [PendingSend; 2] {
    cluster.broker(0).inject(Fault::stall().times(1));
    let sends = [ordered.enqueue(message("stall")).await.unwrap(), ordered.enqueue(message("next")).await.unwrap()];
    until::<R, _>("the stall", || (cluster.broker(0).fault_count() == 1).then_some(())).await;
    sends
}

/// Returns an address that leads to `target`, and on which each request takes `delay` longer.
async fn slow_relay(target: String, delay: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(target).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
        let mut buffer = vec![0; 1 << 20];
        while let Ok(count @ 1..) = from_client.read(&mut buffer).await {
            tokio::time::sleep(delay).await;
            to_server.write_all(&buffer[..count]).await.unwrap();
        }
    });
    address
}

/// On a runtime of its own: it keeps a thread busy for long enough to make other tests' sends time out.
#[tokio::test]
async fn very_many_sends_on_one_key_are_stored_in_order_with_default_settings_over_a_slow_network() {
    const COUNT: usize = 100_000;
    let mut cluster = TestCluster::<Tokio>::start().await;
    let broker = cluster.broker(0).address();
    let relay = slow_relay(broker.clone(), Duration::from_millis(5)).await;
    let config = ProducerConfig::new("G").name_servers(cluster.address()).rewrite_address(&broker, &relay);
    let producer = Producer::<Tokio>::start(config).await.unwrap().ordered_by(17_u64);
    for number in 0..COUNT {
        drop(producer.enqueue(message(number)).await.unwrap());
    }
    producer.flush().await;
    let stats = producer.stats();
    assert_eq!((stats.sent, stats.failed), (COUNT as u64, 0));
    assert!(stats.latencies.percentile(0.0) >= Duration::from_millis(5), "the relay was passed over");
    assert!(bodies(&cluster).into_iter().eq((0..COUNT).map(|number| number.to_string())));
}

async fn callers_of_a_full_key_wait_in_turn_and_hold_up_no_other_key<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let retry = RetryPolicy::default().until_deadline();
    let producer = Producer::<R>::start(config(&cluster).ordered_batch_bytes(0).retry(retry)).await.unwrap();
    let ordered = producer.ordered_by(1);
    let _sends = fill(&mut cluster, &ordered).await;

    let mut quitter = Box::pin(ordered.send(message("gives up")));
    let mut earlier = pin!(ordered.send(message("earlier")));
    let mut later = pin!(ordered.send(message("later")));
    assert!(poll_once(&mut quitter).await.is_none() && poll_once(&mut earlier).await.is_none());
    assert!(poll_once(&mut later).await.is_none());
    drop(quitter);
    producer.ordered_by(2).send(message("other key")).await.unwrap();
    assert_eq!(producer.stats().in_flight, 2);

    cluster.broker(0).restart().await;
    let (later, earlier) = zip(later, earlier).await;
    later.and(earlier).unwrap();
    assert_eq!(bodies(&cluster), ["other key", "stall", "next", "earlier", "later"]);
}

async fn callers_that_wait_behind_a_failure_or_at_closing_fail_unsent<R: Runtime>() {
    for expected in [SendErrorKind::EarlierSendFailed, SendErrorKind::Closed] {
        let mut cluster = TestCluster::<R>::start().await;
        let settings = config(&cluster).ordered_batch_bytes(0).close_timeout(Duration::ZERO);
        let ordered = Producer::<R>::start(settings).await.unwrap().ordered_by(1);
        let [_, next] = fill(&mut cluster, &ordered).await;
        let mut waiting = pin!(ordered.send(message("waits")));
        assert!(poll_once(&mut waiting).await.is_none());

        match expected {
            SendErrorKind::Closed => ordered.close().await,
            _ => cluster.broker(0).kill().await,
        }
        next.await.unwrap_err();
        let error = waiting.await.unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (expected, Delivery::NotSent));
    }
}

async fn a_key_that_stops_at_its_failures_is_stored_without_a_gap<R: Runtime>() {
    const COUNT: usize = 300;
    let mut cluster = TestCluster::<R>::start().await;
    let settings = config(&cluster).stop_on_failure(true).ordered_batch_bytes(1_000);
    let producer = Producer::<R>::start(settings).await.unwrap();
    let key = Sequence::of_key("T", "account");
    let mut stored = 0;
    for refusal_at in [Some(50), Some(200), None] {
        let mut pending = Vec::new();
        for number in stored..COUNT {
            if refusal_at == Some(number) {
                // After this code a batch is neither retried nor split.
                cluster.broker(0).inject(Fault::answer(15).times(1));
            }
            pending.push(producer.enqueue(message(number).with_order_key("account")).await.unwrap());
        }
        for send in pending {
            stored += usize::from(send.await.is_ok());
        }
        assert_eq!(bodies(&cluster), Vec::from_iter((0..stored).map(|number| number.to_string())));
        assert_eq!(producer.stopped_sequences(), Vec::from_iter(refusal_at.map(|_| key.clone())));
        assert_eq!(producer.resume(&key), refusal_at.is_some());
    }
    assert_eq!(stored, COUNT);
}

async fn an_invalid_message_stops_its_key<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let ordered = Producer::<R>::start(config(&cluster).stop_on_failure(true)).await.unwrap().ordered_by(1);
    let before = ordered.enqueue(message("before")).await.unwrap();
    ordered.send(message("")).await.unwrap_err();
    assert_eq!(ordered.send(message("after")).await.unwrap_err().kind(), SendErrorKind::SequenceStopped);
    before.await.unwrap();

    ordered.resume_all();
    ordered.send(message("resumed")).await.unwrap();
    assert_eq!(bodies(&cluster), ["before", "resumed"]);
}

async fn try_enqueue_gives_back_what_has_no_room<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let settings = config(&cluster).ordered_batch_bytes(0).max_in_flight(3).stop_on_failure(true);
    let producer = Producer::<R>::start(settings.close_timeout(Duration::ZERO)).await.unwrap();
    let assert_no_room = |handle: &Producer<R>| {
        let error = handle.try_enqueue(message("no room")).unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (SendErrorKind::NoRoom, Delivery::NotSent));
        assert_eq!(error.into_message(), message("no room"));
    };
    // A selector has no room until the queues are known. A name server that answers could win the race with this look.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let waiting = Producer::<R>::start(config(&cluster).name_servers(silent.local_addr().unwrap().to_string())).await;
    assert_no_room(&waiting.unwrap().with_selector(|_, _| 0));
    let selecting = producer.with_selector(|_, _| 0);

    let _sends = fill(&mut cluster, &producer.ordered_by(1)).await;
    assert_no_room(&producer.ordered_by(1));
    selecting.try_enqueue(message("selected")).unwrap().await.unwrap();
    producer.try_enqueue(message("unordered")).unwrap().await.unwrap();

    cluster.broker(0).inject(Fault::stall());
    let _last = producer.try_enqueue(message("takes the last place")).unwrap();
    assert_no_room(&producer);
    assert_no_room(&producer.ordered_by(2));
    assert_eq!((bodies(&cluster), producer.stopped_sequences()), (vec!["selected".into(), "unordered".into()], vec![]));

    producer.close().await;
    for handle in [producer.ordered_by(1), producer] {
        assert_eq!(handle.try_enqueue(message("late")).unwrap().await.unwrap_err().kind(), SendErrorKind::Closed);
    }
}
