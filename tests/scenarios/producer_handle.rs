//! The producer's handle: waiting for room, dropped futures, closing, hooks and checkers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_lite::future::{block_on, poll_once, zip};
use ogive_driver::producer::{
    ConfigError, Decision, Delivery, Frame, HalfMessage, InterceptedRequest, Producer, ProducerConfig, Receipt,
    RequestHook, SendError, SendErrorKind, SendHook,
};
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::{Smol, Tokio, until};

on_every_runtime!(
    callers_wait_for_room_in_turn_and_one_that_gives_up_sends_nothing,
    closing_on_a_stalled_broker_ends_every_send_and_every_wait,
    threads_that_race_for_room_and_with_closing_each_get_an_honest_result,
    dropping_the_producer_still_delivers_what_it_accepted,
    pipelined_sends_keep_their_order_by_key_queue_or_selector,
    a_batch_that_fails_in_part_tells_which_part,
    hooks_see_each_send_and_may_use_the_producer_or_panic,
    check_backs_reach_a_restarted_producer_a_few_at_a_time,
    two_producers_of_one_group_each_reach_their_own_cluster,
    name_servers_can_come_from_a_url,
);

fn config<R: Runtime>(cluster: &TestCluster<R>) -> ProducerConfig {
    ProducerConfig::new("G").name_servers(cluster.address()).send_timeout(Duration::from_secs(100))
}

fn bodies<R: Runtime>(cluster: &TestCluster<R>) -> Vec<String> {
    cluster.messages("T").iter().map(|stored| String::from_utf8_lossy(stored.message.body()).into()).collect()
}

fn message(body: impl ToString) -> Message {
    Message::new("T", body.to_string())
}

async fn callers_wait_for_room_in_turn_and_one_that_gives_up_sends_nothing<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let producer = Producer::<R>::start(config(&cluster).max_in_flight_bytes(10)).await.unwrap();
    cluster.broker(0).inject(Fault::stall().times(1));
    let stalled = producer.enqueue(message("stall")).await.unwrap();

    let mut quitter = Box::pin(producer.send(message("gives up")));
    let mut large = pin!(producer.send(message("ten bytes!")));
    let mut small = pin!(producer.send(message("1")));
    assert!(poll_once(&mut quitter).await.is_none() && poll_once(&mut large).await.is_none());
    assert!(poll_once(&mut small).await.is_none());
    drop(quitter);
    assert_eq!(producer.stats().in_flight, 1, "the small one fits, but must not overtake");

    until::<R, _>("the stall", || (cluster.broker(0).fault_count() == 1).then_some(())).await;
    cluster.broker(0).restart().await;
    drop(stalled.await);
    let (small, large) = zip(small, large).await;
    small.and(large).unwrap();
    let stored: Vec<_> = bodies(&cluster).into_iter().filter(|body| body != "stall").collect();
    assert_eq!(stored, ["ten bytes!", "1"]);
}

async fn closing_on_a_stalled_broker_ends_every_send_and_every_wait<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let settings = config(&cluster).max_in_flight(50).close_timeout(Duration::from_millis(200));
    let producer = Producer::<R>::start(settings).await.unwrap();
    cluster.broker(0).inject(Fault::stall());
    let mut pending = Vec::new();
    for number in 0..50 {
        pending.push(producer.enqueue(message(number)).await.unwrap());
    }
    until::<R, _>("the stall", || (cluster.broker(0).fault_count() == 50).then_some(())).await;

    let (waiting, ((), ())) = zip(producer.send(message("waits")), zip(producer.flush(), producer.close())).await;
    let end =
        |result: Result<Receipt, SendError>| result.map_err(|error| (error.kind(), error.delivery())).unwrap_err();
    assert_eq!(end(waiting), (SendErrorKind::Closed, Delivery::NotSent));
    for send in pending {
        assert_eq!(end(send.await), (SendErrorKind::Closed, Delivery::Unknown));
    }
    assert_eq!(end(producer.send(message("late")).await), (SendErrorKind::Closed, Delivery::NotSent));
    producer.queues("T").await.unwrap_err();
    zip(producer.flush(), producer.close()).await;
}

async fn threads_that_race_for_room_and_with_closing_each_get_an_honest_result<R: Runtime>() {
    const LIMIT: usize = 5;
    let cluster = TestCluster::<R>::start().await;
    let producer = Producer::<R>::start(config(&cluster).max_in_flight(LIMIT)).await.unwrap();
    let senders = [0, 1, 2, 3].map(|thread| {
        let producer = producer.clone();
        std::thread::spawn(move || {
            let mut stored = Vec::new();
            loop {
                let bodies = [0, 1, 2].map(|index| format!("{thread}-{}", stored.len() + index));
                let sends = bodies.map(|body| (block_on(producer.enqueue(message(&body))).unwrap(), body));
                assert!(producer.stats().in_flight <= LIMIT);
                let before = stored.len();
                for (send, body) in sends {
                    match block_on(send) {
                        Ok(_) => stored.push(body),
                        Err(error) => assert_eq!(error.kind(), SendErrorKind::Closed),
                    }
                }
                if stored.len() < before + 3 {
                    return stored;
                }
            }
        })
    });
    until::<R, _>("many sends", || (producer.stats().sent >= 300).then_some(())).await;
    producer.close().await;
    until::<R, _>("the senders", || senders.iter().all(|sender| sender.is_finished()).then_some(())).await;
    let acknowledged: BTreeSet<_> = senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect();
    assert_eq!(BTreeSet::from_iter(bodies(&cluster)), acknowledged);
}

#[test]
fn a_timeout_counts_from_the_call_even_if_the_runtime_is_held_up() {
    let cluster = block_on(TestCluster::<Smol>::start());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let producer = Producer::<Tokio>::start(config(&cluster)).await.unwrap();
        producer.send(message("in time")).await.unwrap();
        let timeout = Duration::from_millis(200);
        let late = producer.with_timeout(timeout).enqueue(message("late")).await.unwrap();
        std::thread::sleep(timeout);
        let error = late.await.unwrap_err();
        assert_eq!((error.kind(), error.delivery()), (SendErrorKind::TimedOut, Delivery::NotSent));
    });
    assert_eq!(bodies(&cluster), ["in time"]);
}

async fn dropping_the_producer_still_delivers_what_it_accepted<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let producer = Producer::<R>::start(config(&cluster)).await.unwrap();
    drop(producer.enqueue(message("forgotten")).await.unwrap());
    let awaited = producer.enqueue(message("awaited")).await.unwrap();
    drop(producer);
    awaited.await.unwrap();
    until::<R, _>("both messages", || (bodies(&cluster).len() == 2).then_some(())).await;
}

async fn pipelined_sends_keep_their_order_by_key_queue_or_selector<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let producer = Producer::<R>::start(config(&cluster)).await.unwrap();
    let queues = producer.queues("T").await.unwrap();
    let senders = [producer.to_queue(queues[0].clone()), producer.ordered_by(5), producer.with_selector(|_, _| 6)];
    cluster.broker(0).inject(Fault::answer(2).times(2));
    for number in 0..300 {
        drop(senders[number % 3].enqueue(message(number)).await.unwrap());
    }
    producer.flush().await;
    let stored = cluster.messages("T");
    assert_eq!((stored.len(), producer.stats().retries), (300, 2));
    for stored in stored {
        assert_eq!(stored.message.body(), &(3 * stored.queue_offset + u64::from(stored.queue.id)).to_string());
    }
}

#[tokio::test]
async fn an_accepted_send_fails_with_the_one_ahead_of_it_although_no_other_task_has_run() {
    const TIMEOUT: Duration = Duration::from_millis(500);
    let cluster = TestCluster::<Tokio>::start().await;
    let producer = Producer::<Tokio>::start(config(&cluster)).await.unwrap().ordered_by(1);
    producer.send(message("finds the route")).await.unwrap();
    let first = producer.with_timeout(TIMEOUT).enqueue(message("expires")).await.unwrap();
    let second = producer.enqueue(message("must not overtake")).await.unwrap();
    std::thread::sleep(TIMEOUT);

    assert_eq!(first.await.unwrap_err().delivery(), Delivery::NotSent);
    assert_eq!(second.await.unwrap_err().kind(), SendErrorKind::EarlierSendFailed);
    assert_eq!(bodies(&cluster), ["finds the route"]);
}

async fn a_batch_that_fails_in_part_tells_which_part<R: Runtime>() {
    let mut cluster = TestCluster::<R>::start().await;
    let producer = Producer::<R>::start(config(&cluster).max_message_bytes(130)).await.unwrap();
    assert_eq!(producer.send_batch([]).await.unwrap(), []);

    cluster.broker(0).inject(Fault::answer(13).times(1));
    let error = producer.send_batch((0..4).map(message)).await.unwrap_err();
    assert!(error.to_string().starts_with("2 of 4 messages failed"), "{error}");
    let failed = error.into_results().into_iter().filter_map(Result::err).map(SendError::into_message);
    assert_eq!(producer.send_batch(failed).await.unwrap().len(), 2);
    assert_eq!(bodies(&cluster), ["2", "3", "0", "1"]);
}

/// Recording each call. It locks the producer as it does, which would deadlock if the hook ran under that lock.
struct RecordingHook<R>(Arc<Recording<R>>);

struct Recording<R> {
    producer: OnceLock<Producer<R>>,
    calls: Mutex<BTreeSet<String>>,
}

impl<R: Runtime> RecordingHook<R> {
    fn note(&self, call: String) {
        self.0.producer.get().map(Producer::stats);
        self.0.calls.lock().unwrap().insert(call);
    }
}

impl<R: Runtime> SendHook for RecordingHook<R> {
    fn before_send(&self, message: Message) -> Message {
        message.with_property("stamp", "yes")
    }

    fn allow_send(&self, message: &Message) -> Result<(), String> {
        assert_ne!(message.body(), "panic");
        if message.body() == "secret" { Err("no secrets".into()) } else { Ok(()) }
    }

    fn after_send(&self, message: &Message, result: Result<Option<&Receipt>, &SendError>) {
        self.note(format!(
            "{:?} {:?}",
            message.body(),
            result.map(|receipt| receipt.is_some()).map_err(SendError::kind)
        ));
    }

    fn end_transaction(&self, transaction: &HalfMessage, decision: Decision) {
        self.note(format!("{decision:?} in {}", transaction.topic()));
    }
}

impl<R: Runtime> RequestHook for RecordingHook<R> {
    fn before_request(&self, request: &mut InterceptedRequest) {
        request.add_field("zone", "east");
    }

    fn after_response(&self, request: &InterceptedRequest, response: &Frame) {
        self.note(format!("{} {} {}", request.code().0, request.fields().get("zone").unwrap(), response.head.code));
    }
}

struct PanickingHook;

impl SendHook for PanickingHook {
    fn before_send(&self, _: Message) -> Message {
        panic!("before_send")
    }

    fn after_send(&self, _: &Message, _: Result<Option<&Receipt>, &SendError>) {
        panic!("after_send")
    }
}

impl RequestHook for PanickingHook {
    fn before_request(&self, _: &mut InterceptedRequest) {
        panic!("before_request")
    }
}

async fn hooks_see_each_send_and_may_use_the_producer_or_panic<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let recording = Arc::new(Recording { producer: OnceLock::new(), calls: Mutex::default() });
    let builder =
        Producer::<R>::builder(config(&cluster).topics(["T"])).send_hook(PanickingHook).request_hook(PanickingHook);
    let builder = builder.send_hook(RecordingHook(recording.clone())).request_hook(RecordingHook(recording.clone()));
    let producer = builder.checker(1, async |_| Decision::Unknown).start().await.unwrap();
    recording.producer.set(producer.clone()).unwrap();

    producer.send(message("plain")).await.unwrap();
    producer.send_oneway(message("oneway")).await.unwrap();
    producer.begin_transaction(message("half")).await.unwrap().rollback().await.unwrap();
    assert!(producer.send(message("secret")).await.unwrap_err().to_string().contains("no secrets"));
    producer.send_batch([message("beside"), message("panic")]).await.unwrap_err();
    producer.close().await;

    assert_eq!(bodies(&cluster), ["plain", "oneway"]);
    assert!(cluster.messages("T").iter().all(|stored| stored.message.properties().get("stamp") == Some("yes")));
    let expected = [
        "105 east 0",
        "105 east 17",
        "310 east 0",
        "34 east 0",
        "35 east 0",
        "Rollback in T",
        "b\"beside\" Err(Forbidden)",
        "b\"half\" Ok(true)",
        "b\"oneway\" Ok(false)",
        "b\"panic\" Err(Forbidden)",
        "b\"plain\" Ok(true)",
        "b\"secret\" Err(Forbidden)",
    ];
    assert_eq!(Vec::from_iter(recording.calls.lock().unwrap().clone()), expected);
}

async fn check_backs_reach_a_restarted_producer_a_few_at_a_time<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let without_checker = Producer::<R>::start(config(&cluster)).await.unwrap();
    assert_eq!(without_checker.begin_transaction(message("x")).await.unwrap_err().kind(), SendErrorKind::Forbidden);

    let first = Producer::<R>::builder(config(&cluster)).checker(1, async |_| Decision::Unknown).start().await.unwrap();
    let body = |number: usize| format!("{number} is compressed ").repeat(512);
    for number in 0..6 {
        drop(first.begin_transaction(message(body(number))).await.unwrap());
    }
    first.close().await;

    let [begun, may_finish] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let counters = (begun.clone(), may_finish.clone());
    let check = move |message: Message| {
        let (turn, may_finish) = (counters.0.fetch_add(1, SeqCst), counters.1.clone());
        async move {
            until::<R, _>("leave to finish", || (may_finish.load(SeqCst) > 0).then_some(())).await;
            assert!(turn > 0, "the first check panics, and is asked again");
            if message.body().starts_with(b"0 is") { Decision::Rollback } else { Decision::Commit }
        }
    };
    let restarted = Producer::<R>::builder(config(&cluster).topics(["T"])).checker(2, check).start().await.unwrap();
    // A timer is sent only once the broker has answered the heartbeat.
    restarted.send(Message::new("other", "x").with_delay(Duration::from_secs(1))).await.unwrap();
    cluster.advance_clock(Duration::from_secs(61));
    until::<R, _>("two checks", || (begun.load(SeqCst) >= 2).then_some(())).await;
    restarted.send(Message::new("other", "a round trip after the check-backs")).await.unwrap();
    assert_eq!(begun.load(SeqCst), 2);

    may_finish.store(1, SeqCst);
    until::<R, _>("the first round", || (begun.load(SeqCst) >= 6).then_some(())).await;
    until::<R, _>("four commits", || (bodies(&cluster).len() >= 4).then_some(())).await;
    cluster.advance_clock(Duration::from_secs(61));
    until::<R, _>("the second round", || (begun.load(SeqCst) >= 7 && bodies(&cluster).len() == 5).then_some(())).await;
    assert_eq!(BTreeSet::from_iter(bodies(&cluster)), (1..6).map(body).collect());
}

async fn two_producers_of_one_group_each_reach_their_own_cluster<R: Runtime>() {
    let (east, west) = (TestCluster::<R>::start().await, TestCluster::<R>::start().await);
    let to_east = Producer::<R>::start(config(&east).instance_name("same")).await.unwrap();
    let to_west = Producer::<R>::start(config(&west).instance_name("same")).await.unwrap();
    to_east.send(message("east")).await.unwrap();
    to_east.close().await;
    to_west.send(message("west")).await.unwrap();
    assert_eq!([bodies(&east), bodies(&west)], [["east"], ["west"]]);
}

async fn name_servers_can_come_from_a_url<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = ProducerConfig::new("G").name_server_url(format!("http://{}/nsaddr", listener.local_addr().unwrap()));
    let responses = ["503 Down\r\n\r\n".to_owned(), format!("200 OK\r\n\r\n{}\r\n", cluster.address())];
    let server = std::thread::spawn(move || {
        responses.map(|response| {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            write!(stream, "HTTP/1.1 {response}").unwrap();
            request[0].clone()
        })
    });

    let error = Producer::<R>::start(config.clone()).await.unwrap_err();
    assert!(matches!(&error, ConfigError::NameServerUrl { reason, .. } if reason.contains("503 Down")), "{error}");
    Producer::<R>::start(config).await.unwrap().send(message("found")).await.unwrap();
    assert_eq!(server.join().unwrap(), ["GET /nsaddr HTTP/1.0"; 2]);
}

#[test]
fn sends_get_their_results_when_the_runtime_goes_away() {
    let mut cluster = block_on(TestCluster::<Smol>::start());
    cluster.broker(0).inject(Fault::stall());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let producer = runtime.block_on(Producer::<Tokio>::start(config(&cluster))).unwrap();
    let pending = block_on(producer.enqueue(message("in flight"))).unwrap();
    drop(runtime);
    for result in [block_on(pending), block_on(producer.send(message("later")))] {
        assert_eq!(result.unwrap_err().kind(), SendErrorKind::Closed);
    }
}
