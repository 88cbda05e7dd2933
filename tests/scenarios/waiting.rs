//! No task is left waiting: not behind a future that is no longer polled, and not when the runtime goes away.

use std::pin::pin;

use futures_lite::StreamExt;
use futures_lite::future::{block_on, poll_once};
use ogive_driver::admin::{Admin, AdminConfig, AdminErrorKind, NewTopic};
use ogive_driver::consumer::{Consumer, ConsumerConfig, ConsumerError, Position};
use ogive_driver::server::{Server, ServerConfig, ServerErrorKind};
use ogive_driver::testing::{Fault, TestCluster};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::{Smol, Tokio};

use crate::producer;

on_every_runtime!(
    a_stream_that_is_no_longer_polled_holds_up_no_other_clone,
    a_wait_that_is_no_longer_polled_holds_up_no_shutdown,
);

fn consumer_config(name_servers: &str) -> ConsumerConfig {
    ConsumerConfig::new("G").name_servers(name_servers).subscribe("T").start_at(Position::First)
}

async fn a_stream_that_is_no_longer_polled_holds_up_no_other_clone<R: Runtime>() {
    let cluster = TestCluster::<R>::start().await;
    let admin = Admin::<R>::start(AdminConfig::new(cluster.address())).await.unwrap();
    admin.create_topic(NewTopic::new("T")).await.unwrap();
    let mut idle = Consumer::<R>::start(consumer_config(cluster.address())).await.unwrap();
    let mut active = idle.clone();
    assert!(poll_once(idle.next()).await.is_none());

    // Another task receives, so only a wake-up can make it see the message.
    let (sender, bodies) = async_channel::unbounded();
    assert!(poll_once(active.next()).await.is_none());
    R::spawn(async move {
        while let Some(Ok(message)) = active.next().await {
            sender.try_send(message.body().clone()).unwrap();
            message.acknowledge();
        }
    });
    producer::<R>(cluster.address()).await.send(Message::new("T", "one")).await.unwrap();
    assert_eq!(bodies.recv().await.unwrap(), "one");

    idle.close().await.unwrap();
    assert!(idle.next().await.is_none());
    assert!(bodies.recv().await.is_err(), "the other stream has ended too");
}

async fn a_wait_that_is_no_longer_polled_holds_up_no_shutdown<R: Runtime>() {
    let server = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let mut stopped = pin!(server.stopped());
    assert!(poll_once(&mut stopped).await.is_none());
    server.shutdown().await.unwrap();
    stopped.await.unwrap();
}

#[test]
fn operations_under_way_and_later_ones_fail_when_the_runtime_goes_away() {
    let mut cluster = block_on(TestCluster::<Smol>::start());
    block_on(async { producer::<Smol>(cluster.address()).await.send(Message::new("T", "one")).await.unwrap() });
    // This runtime runs only inside `block_on`, so the operations that begin below cannot end before it is dropped.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let admin = runtime.block_on(Admin::<Tokio>::start(AdminConfig::new(cluster.address()))).unwrap();
    let consumer = runtime.block_on(Consumer::<Tokio>::start(consumer_config(cluster.address()))).unwrap();
    let server = runtime.block_on(Server::<Tokio>::start(ServerConfig::default())).unwrap();
    let message = runtime.block_on(consumer.receive()).unwrap().unwrap();
    cluster.broker(0).inject(Fault::stall().on_all_requests());
    message.acknowledge();

    let mut listing = pin!(admin.list_topics());
    let mut commit = pin!(consumer.commit());
    let mut receiving = pin!(consumer.receive());
    assert!(block_on(poll_once(&mut listing)).is_none());
    assert!(block_on(poll_once(&mut commit)).is_none());
    assert!(block_on(poll_once(&mut receiving)).is_none());
    drop(runtime);

    for result in [block_on(listing), block_on(admin.list_topics())] {
        assert_eq!(result.unwrap_err().kind(), AdminErrorKind::Stopped);
    }
    for result in [block_on(commit), block_on(consumer.commit()), block_on(consumer.close())] {
        assert!(matches!(result, Err(ConsumerError::Closed)), "{result:?}");
    }
    assert!(block_on(receiving).is_none());
    assert_eq!(block_on(server.store_status()).unwrap_err().to_string(), "the broker has stopped");
    assert_eq!(block_on(server.stopped()).unwrap_err().kind(), ServerErrorKind::Failed);
}
