//! What only a thread-per-core runtime has to show. The shared scenarios run on compio too.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use compio::driver::{DriverType, ProactorBuilder};
use compio::runtime::Runtime;
use compio::time::sleep;
use futures_lite::future::{block_on, zip};
use ogive_compio::producer::Delivery;
use ogive_compio::{Consumer, ConsumerConfig, Decision, Message, Position, Producer, ProducerConfig, TestCluster};

const TICK: Duration = Duration::from_millis(1);

#[test]
fn a_handler_and_a_checker_need_not_be_send() {
    Runtime::new().unwrap().block_on(async {
        let cluster = TestCluster::start().await;
        let calls = Rc::new(RefCell::new(Vec::new()));
        // This future holds an `Rc` and one of compio's timers across an await.
        let record = move |calls: Rc<RefCell<Vec<_>>>, call| async move {
            sleep(TICK).await;
            calls.borrow_mut().push(call);
        };

        let checked = calls.clone();
        let builder = Producer::builder(config(cluster.address())).local_checker(1, move |_| {
            let recording = record(checked.clone(), "checked");
            async move {
                recording.await;
                Decision::Commit
            }
        });
        let producer = builder.start().await.unwrap();
        drop(producer.begin_transaction(Message::new("T", "undecided")).await.unwrap());
        cluster.advance_clock(Duration::from_secs(66));

        let config = ConsumerConfig::new("C").name_servers(cluster.address()).subscribe("T");
        let consumer = Consumer::start(config.start_at(Position::First)).await.unwrap();
        let handled = calls.clone();
        let running = consumer.run_local(1, move |_| {
            let recording = record(handled.clone(), "handled");
            async move {
                recording.await;
                Ok::<_, Infallible>(())
            }
        });
        let closing = async {
            while !calls.borrow().contains(&"handled") {
                sleep(TICK).await;
            }
            consumer.close().await
        };
        assert_eq!(zip(running, closing).await, (Ok(()), Ok(())));
        assert_eq!(calls.borrow().first(), Some(&"checked"));
    });
}

#[test]
fn a_batch_handler_need_not_be_send() {
    Runtime::new().unwrap().block_on(async {
        let cluster = TestCluster::start().await;
        send_100(Producer::start(config(cluster.address())).await.unwrap()).await;
        let config = ConsumerConfig::new("C").name_servers(cluster.address()).subscribe("T");
        let consumer = Consumer::start(config.start_at(Position::First)).await.unwrap();

        let sizes = Rc::new(RefCell::new(Vec::new()));
        let recorded = sizes.clone();
        let running = consumer.run_batches_local(1, 50, Duration::MAX, move |batch| {
            let recorded = recorded.clone();
            async move {
                sleep(TICK).await;
                recorded.borrow_mut().push(batch.len());
                Ok::<_, Infallible>(())
            }
        });
        let closing = async {
            while consumer.stats().acknowledged < 100 {
                sleep(TICK).await;
            }
            consumer.close().await
        };
        assert_eq!(zip(running, closing).await, (Ok(()), Ok(())));
        assert_eq!(*sizes.borrow(), [50, 50]);
    });
}

#[test]
fn other_threads_can_share_a_producer_or_run_their_own() {
    Runtime::new().unwrap().block_on(async {
        let cluster = TestCluster::start().await;
        let shared = Producer::start(config(cluster.address())).await.unwrap();
        let own = config(cluster.address());
        let threads = [
            // This thread has no runtime, and drops the last clone of the handle.
            thread::spawn(move || block_on(send_100(shared))),
            thread::spawn(|| {
                Runtime::new().unwrap().block_on(async { send_100(Producer::start(own).await.unwrap()).await });
            }),
        ];
        for thread in threads {
            while !thread.is_finished() {
                sleep(TICK).await;
            }
            thread.join().unwrap();
        }
        assert_eq!(cluster.messages("T").len(), 200);
    });
}

#[test]
fn a_handle_that_outlives_its_runtime_gives_an_error() {
    let runtime = Runtime::new().unwrap();
    let (_cluster, producer) = runtime.block_on(async {
        let cluster = TestCluster::start().await;
        let producer = Producer::start(config(cluster.address())).await.unwrap();
        producer.send(Message::new("T", "in time")).await.unwrap();
        (cluster, producer)
    });
    drop(runtime);
    let error = block_on(producer.send(Message::new("T", "too late"))).unwrap_err();
    assert_eq!(error.delivery(), Delivery::NotSent);
}

#[test]
fn it_works_without_io_uring() {
    let mut proactor = ProactorBuilder::new();
    proactor.driver_type(DriverType::Poll);
    Runtime::builder().with_proactor(proactor).build().unwrap().block_on(async {
        let mut cluster = TestCluster::start().await;
        cluster.broker(0).restart().await;
        send_100(Producer::start(config(cluster.address())).await.unwrap()).await;
        assert_eq!(cluster.messages("T").len(), 100);
    });
}

fn config(name_servers: &str) -> ProducerConfig {
    ProducerConfig::new("P").name_servers(name_servers).send_timeout(Duration::from_secs(60))
}

async fn send_100(producer: Producer) {
    for number in 0..100 {
        producer.send(Message::new("T", number.to_string())).await.unwrap();
    }
    producer.close().await;
}
