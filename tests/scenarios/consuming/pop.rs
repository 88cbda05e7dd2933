//! Consuming message by message.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_lite::future::zip;
use ogive_driver::Runtime;
use ogive_driver::admin::{Admin, AdminConfig, DeadLetterFilter, NewTopic};
use ogive_driver::consumer::{Consumer, Sharing};
use ogive_tests::on_every_runtime;

use super::{Setup, next, number, take};

on_every_runtime!(
    more_members_than_queues_all_work_and_a_slow_one_holds_up_nobody,
    closing_gives_back_at_once_and_uncounted,
    a_backlog_on_two_brokers_comes_once,
    an_acknowledgement_outlasts_a_restart_of_the_broker,
    a_jump_of_the_clock_brings_a_retry_and_leaves_what_is_held,
    a_dead_letter_can_be_redriven,
);

const HOUR: Duration = Duration::from_secs(3_600);

/// The topic has one queue on each broker.
async fn start<R: Runtime>(brokers: &[&str]) -> (Setup<R>, Admin<R>) {
    let setup = Setup::<R>::start_with(brokers).await;
    let admin = Admin::<R>::start(AdminConfig::new(setup.cluster.address())).await.unwrap();
    admin.create_topic(NewTopic::new("T").queue_count(1)).await.unwrap();
    (setup, admin)
}

/// Nothing comes again by itself while a test runs.
async fn join<R: Runtime>(setup: &Setup<R>) -> Consumer<R> {
    Consumer::start(setup.config().sharing(Sharing::Pop).invisible_time(HOUR)).await.unwrap()
}

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

async fn more_members_than_queues_all_work_and_a_slow_one_holds_up_nobody<R: Runtime>() {
    let (setup, _) = start::<R>(&["a"]).await;
    let (slow, second, third) = (join(&setup).await, join(&setup).await, join(&setup).await);
    setup.send(0..41).await;
    let held = next(&slow).await;
    let work = async |member: &Consumer<R>| {
        let numbers = take(member, 20).await;
        member.close().await.unwrap();
        numbers
    };
    let (of_second, of_third) = zip(work(&second), work(&third)).await;
    assert_eq!(sorted([of_second, of_third, vec![number(held.body())]].concat()), Vec::from_iter(0..41));
    assert!(!held.is_stale());
}

async fn closing_gives_back_at_once_and_uncounted<R: Runtime>() {
    let (setup, _) = start::<R>(&["a"]).await;
    setup.send(0..30).await;
    let first = join(&setup).await;
    let mut numbers = take(&first, 20).await;
    first.close().await.unwrap();
    let rest = join(&setup).await.receive_batch(10, HOUR).await.unwrap();
    assert!(rest.iter().all(|message| message.retries() == 0));
    numbers.extend(rest.iter().map(|message| number(message.body())));
    assert_eq!(sorted(numbers), Vec::from_iter(0..30));
}

async fn a_backlog_on_two_brokers_comes_once<R: Runtime>() {
    let (setup, _) = start::<R>(&["a", "b"]).await;
    setup.send(0..500).await;
    let consumer = join(&setup).await;
    assert_eq!(sorted(take(&consumer, 500).await), Vec::from_iter(0..500));
    consumer.commit().await.unwrap();
    assert_eq!(consumer.stats().held_messages, 0);
}

async fn an_acknowledgement_outlasts_a_restart_of_the_broker<R: Runtime>() {
    let (mut setup, _) = start::<R>(&["a"]).await;
    setup.send([0]).await;
    let consumer = join(&setup).await;
    let held = next(&consumer).await;
    setup.cluster.broker(0).stop().await;
    held.acknowledge();
    assert!(consumer.commit().await.is_err());
    setup.cluster.broker(0).restart().await;
    super::wait_until::<R>("the acknowledgement", || consumer.stats().held_messages == 0).await;
    consumer.close().await.unwrap();

    setup.cluster.advance_clock(2 * HOUR);
    setup.send([1]).await;
    assert_eq!(take(&join(&setup).await, 1).await, [1]);
}

async fn a_jump_of_the_clock_brings_a_retry_and_leaves_what_is_held<R: Runtime>() {
    let (setup, _) = start::<R>(&["a"]).await;
    setup.send(0..2).await;
    let consumer = join(&setup).await;
    let (held, mut failing) = (next(&consumer).await, next(&consumer).await);
    for retries in 1..=4 {
        failing.retry_after(5 * HOUR);
        // The broker may have the retry by the time of the jump, or not.
        if retries % 2 == 0 {
            consumer.commit().await.unwrap();
        }
        setup.cluster.advance_clock(2 * HOUR);
        setup.cluster.advance_clock(3 * HOUR);
        failing = next(&consumer).await;
        assert_eq!((number(failing.body()), failing.retries()), (1, retries));
    }
    assert_eq!(number(held.body()), 0);
}

async fn a_dead_letter_can_be_redriven<R: Runtime>() {
    let (setup, admin) = start::<R>(&["a"]).await;
    setup.send(0..2).await;
    let consumer = join(&setup).await;
    next(&consumer).await.dead_letter();
    next(&consumer).await.dead_letter_because("it is odd");
    consumer.commit().await.unwrap();
    assert_eq!(setup.cluster.messages("%DLQ%G").len(), 2);
    admin.redrive_dead_letters("G", DeadLetterFilter::default()).finish().await.unwrap();
    assert_eq!(BTreeSet::from_iter(take(&consumer, 2).await), [0, 1].into());
}
