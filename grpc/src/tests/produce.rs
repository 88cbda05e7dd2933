use std::time::SystemTime;

use ogive_driver::admin::{NewTopic, TopicType};
use ogive_driver::testing::Fault;
use tonic::Code;

use super::*;

fn fifo(body: &str, group: &str) -> Message {
    message_with(body, SystemProperties { message_group: Some(group.into()), ..Default::default() })
}

fn half(body: &str) -> Message {
    message_with(body, SystemProperties { message_type: message_type::TRANSACTION, ..Default::default() })
}

fn delayed(body: &str, delay: Duration) -> Message {
    let delivery_time = Some((SystemTime::UNIX_EPOCH.elapsed().unwrap() + delay).into());
    message_with(body, SystemProperties { delivery_time, ..Default::default() })
}

async fn end(client: &Client, transaction_id: &str, resolution: i32) -> i32 {
    let request = EndTransactionRequest {
        topic: named(TOPIC),
        transaction_id: transaction_id.into(),
        resolution,
        ..Default::default()
    };
    client.code("EndTransaction", &request).await
}

fn producer(topics: &[&str]) -> Settings {
    let publishing =
        Publishing { topics: topics.iter().flat_map(|topic| named(topic)).collect(), ..Default::default() };
    Settings { publishing: Some(publishing), ..Settings::default() }
}

#[tokio::test(start_paused = true)]
async fn each_message_of_a_batch_has_a_result_and_stays_in_the_queue_of_its_group() {
    let (cluster, client) = start().await;
    let sent = client.send_all([fifo("b1", "b"), fifo("b2", "b"), fifo("c1", "c"), fifo("b3", "b")]).await;
    let results: Vec<_> =
        sent.entries.iter().map(|entry| (&*entry.message_id, entry.offset, entry.status.code)).collect();
    assert_eq!(results, [("b1", 0, code::OK), ("b2", 1, code::OK), ("c1", 0, code::OK), ("b3", 2, code::OK)]);
    assert_eq!(Vec::from_iter(cluster.messages(TOPIC).iter().map(|stored| stored.queue.id)), [5, 5, 2, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_typed_topic_takes_only_its_kind() {
    let (cluster, client) = start().await;
    admin(&cluster).await.create_topic(NewTopic::new(TOPIC).topic_type(TopicType::Fifo)).await.unwrap();
    let sent = client.send_all([message("normal"), fifo("fifo", "a"), half("half"), delayed("late", SECOND)]).await;
    let conflict = code::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE;
    assert_eq!(
        Vec::from_iter(sent.entries.iter().map(|entry| entry.status.code)),
        [conflict, code::OK, conflict, conflict]
    );
    assert_eq!((sent.status.code, stored_bodies(&cluster, TOPIC)), (code::MULTIPLE_RESULTS, vec!["fifo".into()]));
}

#[tokio::test(start_paused = true)]
async fn no_text_of_a_message_can_add_a_property() {
    let (cluster, client) = start().await;
    let text = || String::from("a\u{2}DELAY\u{1}3");
    let with = |system| message_with("body", system);
    for (message, expected) in [
        (message(&text()), code::ILLEGAL_MESSAGE_ID),
        (with(SystemProperties { tag: Some(text()), ..Default::default() }), code::ILLEGAL_MESSAGE_TAG),
        (with(SystemProperties { keys: vec![text()], ..Default::default() }), code::ILLEGAL_MESSAGE_KEY),
        (fifo("body", &text()), code::ILLEGAL_MESSAGE_GROUP),
        (with(SystemProperties { born_host: text(), ..Default::default() }), code::BAD_REQUEST),
        (with(SystemProperties { trace_context: Some(text()), ..Default::default() }), code::BAD_REQUEST),
        (
            Message { user_properties: [("a".into(), text())].into(), ..message("body") },
            code::ILLEGAL_MESSAGE_PROPERTY_KEY,
        ),
        (
            Message { user_properties: [("DELAY".into(), "3".into())].into(), ..message("body") },
            code::ILLEGAL_MESSAGE_PROPERTY_KEY,
        ),
    ] {
        assert_eq!(client.send_all([super::message("good"), message]).await.status.code, expected);
    }
    assert_eq!(cluster.messages(TOPIC), []);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_can_be_ended_after_a_restart_and_twice_but_not_both_ways() {
    let (mut cluster, client) = start().await;
    let (kept, dropped) =
        (client.send(half("kept")).await.transaction_id, client.send(half("dropped")).await.transaction_id);
    cluster.broker(0).restart().await;
    let client = Client::connect(&cluster.grpc_address()).await;
    for _ in 0..2 {
        assert_eq!(end(&client, &kept, resolution::COMMIT).await, code::OK);
        assert_eq!(end(&client, &dropped, resolution::ROLLBACK).await, code::OK);
    }
    assert_eq!(end(&client, &kept, resolution::ROLLBACK).await, code::INTERNAL_SERVER_ERROR);
    assert_eq!(end(&client, &dropped, resolution::COMMIT).await, code::INTERNAL_SERVER_ERROR);
    assert_eq!(end(&client, "made up", resolution::COMMIT).await, code::INVALID_TRANSACTION_ID);
    assert_eq!(stored_bodies(&cluster, TOPIC), ["kept"]);
}

#[tokio::test(start_paused = true)]
async fn an_orphan_goes_to_a_producer_that_still_has_its_stream() {
    let (cluster, client) = start().await;
    let mut gone = Client::connect(&cluster.grpc_address()).await;
    gone.headers = vec![("x-mq-client-id", "gone".into())];
    drop(gone.join(producer(&[TOPIC])).await);
    // This one names no topic when it joins.
    let (mut stream, settings) = client.join(producer(&[])).await;
    assert_eq!(settings.unwrap().publishing.unwrap().max_body_size, 4 << 20);

    let bodies = Vec::from_iter((0..200).map(|number| format!("orphan-{number}")));
    client.send_all(bodies.iter().map(|body| half(body))).await;
    cluster.advance_clock(70 * SECOND);
    for _ in &bodies {
        let asked = stream.next::<TelemetryCommand>().await.unwrap().recover.unwrap();
        assert_eq!(asked.message.topic, named(TOPIC));
        assert_eq!(end(&client, &asked.transaction_id, resolution::COMMIT).await, code::OK);
    }
    assert_eq!(stored_bodies(&cluster, TOPIC), bodies);
}

#[tokio::test(start_paused = true)]
async fn a_timer_is_delivered_unless_it_is_recalled() {
    let (cluster, client) = start().await;
    client.send(delayed("kept", 60 * SECOND)).await;
    let handle = client.send(delayed("recalled", 60 * SECOND)).await.recall_handle;
    let recalled: TextResponse =
        client.call("RecallMessage", &RecallMessageRequest { topic: named(TOPIC), handle }).await;
    assert_eq!(recalled.text, "recalled");
    assert_eq!(client.send_all([delayed("far", 4 * 86_400 * SECOND)]).await.status.code, code::ILLEGAL_DELIVERY_TIME);
    assert_eq!(client.receive(receive()).await, []);

    cluster.advance_clock(600 * SECOND);
    let received = client.receive(receive()).await;
    assert_eq!(ids(&received), ["kept"]);
    assert_eq!((system(&received[0]).message_type, received[0].user_properties.len()), (message_type::DELAY, 0));
}

#[tokio::test(start_paused = true)]
async fn a_test_clusters_faults_meet_grpc_sends() {
    let (mut cluster, client) = start().await;
    cluster.broker(0).inject(Fault::answer(2));
    assert_eq!(client.send_all([message("busy")]).await.status.code, code::TOO_MANY_REQUESTS);
    cluster.broker(0).inject(Fault::stall());
    assert!(tokio::time::timeout(10 * SECOND, client.send_all([message("stalled")])).await.is_err());
    cluster.broker(0).inject(Fault::disconnect());
    let mut call = client.begin("SendMessage", &SendMessageRequest { messages: vec![message("lost")] }).await;
    assert_eq!(call.next::<StatusResponse>().await, Err(Code::Unavailable));
    assert_eq!((cluster.broker(0).fault_count(), cluster.messages(TOPIC)), (3, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_empty_key_is_left_out() {
    let (_cluster, client) = start().await;
    client
        .send(message_with("body", SystemProperties { keys: vec![String::new(), "a".into()], ..Default::default() }))
        .await;
    assert_eq!(system(&client.receive(receive()).await[0]).keys, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_for_1970_or_earlier_is_due_at_once() {
    let (cluster, client) = start().await;
    admin(&cluster).await.create_topic(NewTopic::new(TOPIC).topic_type(TopicType::Delay)).await.unwrap();
    for millis in [0, -1000] {
        let system = SystemProperties { delivery_time: Some(Time::from_millis(millis)), ..Default::default() };
        assert_eq!(client.send_all([message_with("due", system)]).await.status.code, code::OK);
    }
    assert_eq!(stored_bodies(&cluster, TOPIC), ["due", "due"]);
}

#[tokio::test(start_paused = true)]
async fn the_message_group_does_not_count_against_the_size_of_the_properties() {
    let (_cluster, client) = start().await;
    for (size, expected) in [(16_383, code::OK), (16_384, code::MESSAGE_PROPERTIES_TOO_LARGE)] {
        let message = Message { user_properties: [("a".into(), "b".repeat(size))].into(), ..fifo("body", "group") };
        assert_eq!(client.send_all([message]).await.status.code, expected);
    }
}
