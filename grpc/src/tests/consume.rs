use ogive_driver::admin::{DeadLetterFilter, NewGroup};
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::*;

fn renewed() -> ReceiveMessageRequest {
    ReceiveMessageRequest { auto_renew: true, invisible_time: None, ..receive() }
}

fn consumer() -> Settings {
    let entries = vec![SubscriptionEntry { topic: named(TOPIC), filter: None }];
    Settings {
        subscription: Some(Subscription { group: named(GROUP), entries, ..Default::default() }),
        ..Default::default()
    }
}

fn attempts(messages: &[Message]) -> Vec<i32> {
    messages.iter().flat_map(|message| system(message).delivery_attempt).collect()
}

async fn heartbeat(client: &Client) {
    assert_eq!(client.code("Heartbeat", &HeartbeatRequest { group: named(GROUP) }).await, code::OK);
}

/// Changes the message's invisible time, and gives it its new handle.
async fn change(client: &Client, message: &mut Message, time: Duration) -> i32 {
    let handle = message.system.as_mut().unwrap().handle.as_mut().unwrap();
    let request = ChangeInvisibleDurationRequest {
        group: named(GROUP),
        topic: named(TOPIC),
        handle: handle.clone(),
        invisible_time: Some(time.into()),
        suspend: false,
    };
    let response: TextResponse = client.call("ChangeInvisibleDuration", &request).await;
    *handle = response.text;
    response.status.code
}

#[tokio::test(start_paused = true)]
async fn a_handle_is_good_until_its_time_is_over_or_changed() {
    let (cluster, client) = start().await;
    client.send(message("a")).await;
    heartbeat(&client).await;
    let first = client.receive(receive()).await.remove(0);
    cluster.advance_clock(31 * SECOND);
    assert_eq!(client.ack(&first).await, code::INVALID_RECEIPT_HANDLE);
    assert_eq!(change(&client, &mut first.clone(), SECOND).await, code::INVALID_RECEIPT_HANDLE);

    let second = client.receive(receive()).await;
    assert_eq!(attempts(&second), [2]);
    let mut changed = second[0].clone();
    assert_eq!(change(&client, &mut changed, 60 * SECOND).await, code::OK);
    assert_eq!(client.ack(&second[0]).await, code::INVALID_RECEIPT_HANDLE);
    assert_eq!([client.ack(&changed).await, client.ack(&changed).await], [code::OK; 2]);
    cluster.advance_clock(600 * SECOND);
    assert_eq!(client.receive(receive()).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_push_consumer_keeps_its_messages_while_it_lives() {
    let (cluster, client) = start().await;
    client.send_all([message("slow"), message("failed")]).await;
    let mut held = client.receive(renewed()).await;
    assert_eq!(change(&client, &mut held[1], 45 * SECOND).await, code::OK);
    cluster.advance_clock(3600 * SECOND);
    let again = client.receive(receive()).await;
    assert_eq!((ids(&again), client.ack(&again[0]).await), (vec!["failed"], code::OK));

    for _ in 0..20 {
        heartbeat(&client).await;
        assert_eq!(client.receive(waiting(30 * SECOND)).await, []);
    }
    assert_eq!(client.ack(&held[0]).await, code::OK);
}

#[tokio::test(start_paused = true)]
async fn a_push_consumers_messages_come_again_when_it_has_gone() {
    let (cluster, other) = start().await;
    for (way, soonest, latest) in [("leaves", 1, 2), ("closes", 1, 2), ("falls silent", 120, 132)] {
        other.send(message(way)).await;
        let mut holder = Client::connect(&cluster.grpc_address()).await;
        assert_eq!(ids(&holder.receive(renewed()).await), [way]);
        let since = Instant::now();
        match way {
            "leaves" => assert_eq!(holder.code("NotifyClientTermination", &()).await, code::OK),
            "closes" => holder = Client::connect(&cluster.grpc_address()).await,
            // Another client keeps the connection open.
            _ => holder.headers = vec![("x-mq-client-id", "neighbour".into())],
        }
        let again = loop {
            heartbeat(&holder).await;
            if let Some(again) = other.receive(waiting(20 * SECOND)).await.pop() {
                break again;
            }
        };
        assert!((soonest..=latest).contains(&since.elapsed().as_secs()), "{way}: {:?}", since.elapsed());
        assert_eq!((system(&again).delivery_attempt, other.ack(&again).await), (Some(2), code::OK));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_receive_takes_nothing() {
    let (_cluster, client) = start().await;
    client.send(message("first")).await;
    client.receive(receive()).await;
    let held = client.begin("ReceiveMessage", &waiting(20 * SECOND)).await;
    sleep(SECOND).await;
    drop(held);
    sleep(SECOND).await;
    client.send(message("small")).await;
    assert_eq!(attempts(&client.receive(receive()).await), [1]);

    // This one is answered, and is cancelled before its client has read much.
    let sized = |(id, size)| Message { body: vec![7; size].into(), ..message(id) };
    client.send_all([("a", 10), ("b", 70_000), ("c", 10)].map(sized)).await;
    let unread = client.begin("ReceiveMessage", &receive()).await;
    sleep(SECOND).await;
    assert_eq!(client.receive(receive()).await, []);
    drop(unread);
    sleep(SECOND / 10).await;
    let (small, large) = (client.receive(receive()).await, client.receive(waiting(2 * SECOND)).await);
    assert_eq!((ids(&small), attempts(&small)), (vec!["a", "c"], vec![1, 1]));
    assert_eq!((ids(&large), attempts(&large)), (vec!["b"], vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_message_on_which_its_consumer_breaks_off_becomes_a_dead_letter() {
    let (cluster, client) = start().await;
    admin(&cluster).await.create_group(NewGroup::new(GROUP).max_retries(2)).await.unwrap();
    client.send(Message { body: vec![b'a'; 1 << 20].into(), ..message("too large") }).await;
    for _ in 0..3 {
        assert_eq!(stored_bodies(&cluster, "%DLQ%billing").len(), 0);
        let mut call = client.begin("ReceiveMessage", &renewed()).await;
        assert_eq!(call.next::<StatusResponse>().await.unwrap().status.code, code::OK);
        drop(call);
        sleep(2 * SECOND).await;
    }
    assert_eq!(stored_bodies(&cluster, "%DLQ%billing").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_told_no_delay_that_it_may_not_ask_for() {
    let (hour, config) = (3600 * SECOND, BrokerConfig::default());
    let (_cluster, client) = start_with([config.with_delay_levels([hour, 24 * hour].into())]).await;
    let policy = client.join(consumer()).await.1.unwrap().retry_policy.unwrap();
    assert_eq!(policy.listed.unwrap().delays, [hour, 12 * hour].map(Time::from));
}

#[tokio::test(start_paused = true)]
async fn a_receive_is_answered_before_its_deadline_and_when_the_broker_stops() {
    let (mut cluster, mut client) = start().await;
    client.send(message("first")).await;
    client.ack(&client.receive(receive()).await[0]).await;
    client.headers.push(("grpc-timeout", "40S".into()));
    let since = Instant::now();
    assert_eq!(client.receive(waiting(40 * SECOND)).await, []);
    assert_eq!(since.elapsed().as_secs(), 39);

    let (held, (mut stream, _)) =
        (client.begin("ReceiveMessage", &waiting(20 * SECOND)).await, client.join(consumer()).await);
    sleep(SECOND).await;
    cluster.broker(0).stop().await;
    assert_eq!((held.messages().await, stream.next::<TelemetryCommand>().await), (vec![], Err(Code::Ok)));
}

#[tokio::test(start_paused = true)]
async fn a_group_says_how_its_consumers_retry_and_whether_they_keep_order() {
    let (cluster, client) = start().await;
    admin(&cluster).await.create_group(NewGroup::new(GROUP).orderly(true).max_retries(2)).await.unwrap();
    let settings = client.join(consumer()).await.1.unwrap();
    let policy = settings.retry_policy.unwrap();
    assert_eq!((settings.subscription.unwrap().fifo, policy.max_attempts), (Some(true), 3));
    assert_eq!(policy.listed.unwrap().delays[..2], [SECOND, 5 * SECOND].map(Time::from));

    client.send_all([message("a"), message("b")]).await;
    let one = || ReceiveMessageRequest { batch_size: 1, ..receive() };
    let first = client.receive(one()).await;
    assert_eq!(client.receive(one()).await, []);
    client.ack(&first[0]).await;
    assert_eq!((ids(&first), ids(&client.receive(one()).await)), (vec!["a"], vec!["b"]));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_is_stored_once_and_comes_back_by_a_redrive() {
    let (cluster, client) = start().await;
    client.send(message("poison")).await;
    let handle = system(&client.receive(receive()).await[0]).handle.clone().unwrap();
    let request = DeadLetterRequest { group: named(GROUP), topic: named(TOPIC), handle };
    for _ in 0..2 {
        assert_eq!(client.code("ForwardMessageToDeadLetterQueue", &request).await, code::OK);
    }
    assert_eq!(stored_bodies(&cluster, "%DLQ%billing"), ["poison"]);
    cluster.advance_clock(60 * SECOND);
    assert_eq!(client.receive(receive()).await, []);

    admin(&cluster).await.redrive_dead_letters(GROUP, DeadLetterFilter::default()).finish().await.unwrap();
    let again = client.receive(receive()).await;
    assert_eq!((ids(&again), &again[0].topic, attempts(&again)), (vec!["poison"], &named(TOPIC), vec![1]));
    assert_eq!(client.ack(&again[0]).await, code::OK);
    cluster.advance_clock(60 * SECOND);
    assert_eq!(client.receive(receive()).await, []);
}
