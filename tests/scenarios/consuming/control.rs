//! Pausing, subscribing while running, and the events that an application awaits.

use std::time::Duration;

use futures_lite::future::zip;
use ogive_driver::admin::{Admin, AdminConfig, NewGroup};
use ogive_driver::consumer::{Consumer, ConsumerConfig, ConsumerEvent, ConsumerEvents, QueueStatus};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;

use super::{Setup, next, take, wait_until};

const HOUR: Duration = Duration::from_secs(3_600);

on_every_runtime!(
    a_paused_consumer_shows_its_lag_and_resuming_wakes_its_receiver,
    a_topic_is_added_and_left_while_running,
    what_is_flushed_before_a_queue_goes_does_not_come_again,
    dropping_the_events_lets_queues_go,
    the_loss_and_the_return_of_a_broker_are_events,
    members_with_different_filters_name_each_other,
    the_groups_limit_on_retries_holds_with_default_settings,
);

async fn with_events<R: Runtime>(config: ConsumerConfig) -> (Consumer<R>, ConsumerEvents) {
    Consumer::builder(config).start_with_events().await.unwrap()
}

/// Passes over events until `pick` takes one.
async fn find<T>(events: &mut ConsumerEvents, pick: impl Fn(ConsumerEvent) -> Option<T>) -> T {
    loop {
        if let Some(found) = pick(events.receive().await.unwrap()) {
            return found;
        }
    }
}

fn queue_count<R: Runtime>(consumer: &Consumer<R>, topic: &str) -> usize {
    consumer.status().iter().filter(|status| *status.queue.topic == *topic).count()
}

async fn a_paused_consumer_shows_its_lag_and_resuming_wakes_its_receiver<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..20).await;
    let consumer = Consumer::<R>::start(setup.config().max_held_per_queue(2)).await.unwrap();
    consumer.pause();
    wait_until::<R>("full queues", || consumer.stats().pulled == 8).await;
    setup.send(20..120).await;
    let resume = async {
        wait_until::<R>("the lag", || consumer.status().iter().filter_map(QueueStatus::lag).sum::<u64>() == 120).await;
        assert_eq!(consumer.stats().delivered, 0);
        consumer.pause_queue(&consumer.queues()[0]).unwrap();
        consumer.resume();
    };
    zip(take(&consumer, 90), resume).await;
    let (last, resumed) = zip(next(&consumer), async { consumer.resume_queue(&consumer.queues()[0]) }).await;
    assert_eq!((last.queue(), last.queue_offset(), resumed), (&consumer.queues()[0], 0, Ok(())));
}

async fn a_topic_is_added_and_left_while_running<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([0]).await;
    for tag in ["a", "b"] {
        setup.producer.send(Message::new("U", tag).with_tag(tag)).await.unwrap();
    }
    let consumer = setup.consumer().await;
    let of_first = next(&consumer).await;
    consumer.subscribe_tags("U", "b").unwrap();
    assert_eq!(next(&consumer).await.body(), "b");
    assert!(!of_first.is_stale());
    consumer.unsubscribe("T").unwrap();
    assert!(of_first.is_stale());
    wait_until::<R>("the queues to go", || queue_count(&consumer, "T") == 0).await;
}

async fn what_is_flushed_before_a_queue_goes_does_not_come_again<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send(0..4).await;
    let config = setup.config().orderly(true).drain_timeout(HOUR);
    let (first, mut events) = with_events::<R>(config.clone().instance_name("1")).await;
    let assigned = find(&mut events, |event| if let ConsumerEvent::Assigned(it) = event { Some(it) } else { None });
    assert!(!assigned.await.is_empty());
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(next(&first).await);
    }
    let second = Consumer::<R>::start(config.instance_name("2")).await.unwrap();
    let revoking = find(&mut events, |event| if let ConsumerEvent::Revoking(it) = event { Some(it) } else { None });
    let revocation = revoking.await;
    assert_eq!(revocation.queues(), &first.queues()[2..]);
    assert!(held.iter().all(|message| !message.is_stale()));
    held.into_iter().for_each(|message| message.acknowledge());
    first.commit().await.unwrap();
    assert_eq!(queue_count(&first, "T"), 4, "the queues stay until the revocation is dropped");

    drop(revocation);
    find(&mut events, |event| matches!(event, ConsumerEvent::Revoked(_)).then_some(())).await;
    wait_until::<R>("the second member", || {
        second.status().iter().filter(|status| status.position == Some(1)).count() == 2
    })
    .await;
    assert_eq!(second.stats().pulled, 0);
    first.close().await.unwrap();
    while events.receive().await.is_some() {}
}

async fn dropping_the_events_lets_queues_go<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([0]).await;
    let (consumer, events) = with_events::<R>(setup.config().drain_timeout(HOUR)).await;
    consumer.unsubscribe("T").unwrap();
    consumer.commit().await.unwrap();
    assert_eq!(queue_count(&consumer, "T"), 4);
    drop(events);
    wait_until::<R>("the queues to go", || queue_count(&consumer, "T") == 0).await;

    consumer.subscribe("T").unwrap();
    wait_until::<R>("the queues to come", || queue_count(&consumer, "T") == 4).await;
    consumer.unsubscribe("T").unwrap();
    wait_until::<R>("the queues to go", || queue_count(&consumer, "T") == 0).await;
}

async fn the_loss_and_the_return_of_a_broker_are_events<R: Runtime>() {
    let mut setup = Setup::<R>::new().await;
    setup.send([0]).await;
    let (_consumer, mut events) = with_events::<R>(setup.config()).await;
    setup.cluster.broker(0).kill().await;
    let lost = find(&mut events, |event| match event {
        ConsumerEvent::BrokerUnreachable { address, .. } => Some(address),
        _ => None,
    });
    assert_eq!(*lost.await, *setup.cluster.broker(0).address());
    find(&mut events, |event| matches!(event, ConsumerEvent::TopicUnreachable { .. }).then_some(())).await;
    setup.cluster.broker(0).restart().await;
    find(&mut events, |event| matches!(event, ConsumerEvent::BrokerReachable { .. }).then_some(())).await;
}

async fn members_with_different_filters_name_each_other<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([0]).await;
    let config = |tags| ConsumerConfig::new("G").name_servers(setup.cluster.address()).subscribe_tags("T", tags);
    let (x, x_events) = with_events::<R>(config("x")).await;
    let (y, y_events) = with_events::<R>(config("y")).await;
    for (mut events, own, other, other_id) in [(x_events, "x", "y", y.client_id()), (y_events, "y", "x", x.client_id())]
    {
        let differ = |event| if let ConsumerEvent::SubscriptionsDiffer(it) = event { Some(it) } else { None };
        let found = find(&mut events, differ).await;
        assert_eq!((&*found.topic, found.own_filter.as_deref()), ("T", Some(own)));
        assert_eq!((found.other_id, found.other_filter.as_deref()), (other_id, Some(other)));
    }
}

async fn the_groups_limit_on_retries_holds_with_default_settings<R: Runtime>() {
    let setup = Setup::<R>::new().await;
    setup.send([0]).await;
    let admin = Admin::<R>::start(AdminConfig::new(setup.cluster.address())).await.unwrap();
    admin.create_group(NewGroup::new("G").max_retries(0)).await.unwrap();
    let config = ConsumerConfig::new("G").name_servers(setup.cluster.address()).subscribe("T");
    let consumer = Consumer::<R>::start(config).await.unwrap();
    next(&consumer).await.retry();
    setup.cluster.wait_for_messages("%DLQ%G", 1).await;
    assert_eq!(setup.cluster.messages("%RETRY%G"), []);
}
