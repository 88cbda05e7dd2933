//! Reading messages and handling dead letters, which must go the same on Apache's brokers and on ours.

use std::time::Duration;

use futures_lite::future;
use ogive_core::message::Queue;
use ogive_driver::admin::{Admin, AdminConfig, AdminErrorKind, DeadLetter, DeadLetterFilter, MessageQuery, NewTopic};
use ogive_driver::consumer::{Consumer, ConsumerConfig, PendingMessage, Position};
use ogive_driver::producer::{Producer, ProducerConfig};
use ogive_driver::{Message, Runtime};

use crate::admin::{eventually, failure};
use crate::apache::unique_name;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// A new topic with two queues on each broker, and a group that is named after it.
#[derive(Debug)]
pub struct Topic<R> {
    /// A client of its cluster.
    pub admin: Admin<R>,
    /// Of the topic, and of the group.
    pub name: String,
    name_servers: String,
}

/// Reads by queue, offset, time and key. The cluster must have one broker, `broker-a`.
pub async fn check_reading<R: Runtime>(name_servers: &str) {
    let topic = Topic::<R>::create(name_servers).await;
    let Topic { admin, name, .. } = &topic;
    let query = || MessageQuery::new(name);
    assert!(topic.read(query()).await.is_empty());
    for (queue_id, numbers) in [(0, 0..70), (1, 70..80), (0, 80..100)] {
        topic.send(queue_id, numbers.map(|number| topic.message(number).with_key("shared"))).await;
        R::sleep(Duration::from_millis(2)).await;
    }
    let all = async || admin.read(query()).into_vec().await.ok().filter(|all| all.len() == 100);
    let all = eventually::<R, _>("every message", all).await;
    assert_eq!(topic.read(query()).await, numbers(0..100));
    assert_eq!(topic.read(query().queue_id(0).from_offset(65).until_offset(72)).await, [65, 66, 67, 68, 69, 80, 81]);
    assert!(topic.read(query().queue_id(1).from_offset(10)).await.is_empty());
    assert_eq!(failure(admin.read(query().queue_id(2)).into_vec().await), Some(AdminErrorKind::NotFound));

    let second_part = || query().since_ms(all[70].store_ms).until_ms(all[80].store_ms);
    assert_eq!(topic.read(second_part()).await, numbers(70..80));
    assert!(topic.read(query().since_ms(all[99].store_ms + 1)).await.is_empty());
    assert!(topic.read(query().until_ms(all[0].store_ms)).await.is_empty());

    let indexed = async || admin.find_by_key(name, "key-99").await.ok().filter(|found| !found.is_empty());
    eventually::<R, _>("the index", indexed).await;
    assert_eq!(admin.find_by_key(name, "shared").await.unwrap(), all);
    assert_eq!(topic.read(second_part().key("shared")).await, numbers(70..80));
    assert_eq!(admin.describe_topic(name).await.unwrap().groups, [""; 0]);
}

/// Lists, redrives and purges. The cluster must have one broker, `broker-a`.
pub async fn check_dead_letters<R: Runtime>(name_servers: &str) {
    let topic = Topic::<R>::create(name_servers).await;
    let Topic { admin, name, .. } = &topic;
    let all = DeadLetterFilter::default;
    assert_eq!(failure(admin.list_dead_letters(name, all()).into_vec().await), Some(AdminErrorKind::NotFound));
    // Large enough to be compressed.
    let large = Message::new(&**name, format!("{:<9000}", 0)).with_tag("even").with_key("key-0").with_flag(7);
    let messages = [large.with_property("颜色", "红")].into_iter().chain((1..50).map(|number| topic.message(number)));
    let letters = topic.fail(messages).await;
    let first = letters.iter().find(|letter| number(&letter.message.body) == 0).unwrap();
    assert_eq!((&first.topic, first.message.body.len()), (name, 9000));

    let even = || all().topic(name).tag("even");
    let planned = admin.count_dead_letters(name, even()).finish().await.unwrap();
    assert_eq!((planned.waiting, planned.selected, planned.removed), (50, 25, 0));
    let done = admin.redrive_dead_letters(name, even()).finish().await.unwrap();
    assert_eq!((done.removed, done.moved, done.unreadable), (25, planned.passed_over, 0));

    let consumer = topic.consumer().await;
    let mut redriven = Vec::new();
    for _ in 0..25 {
        let message = receive(&consumer).await;
        assert_eq!((message.topic(), message.tag(), message.retries()), (&**name, Some("even"), 0));
        if number(message.body()) == 0 {
            assert_eq!((message.unique_key(), message.body()), (Some(&*first.id), &first.message.body));
            let keys = Vec::from_iter(message.keys());
            assert_eq!((keys, message.property("颜色"), message.flag()), (vec!["key-0"], Some("红"), 7));
        }
        redriven.push(number(message.body()));
        message.acknowledge();
    }
    consumer.close().await.unwrap();
    redriven.sort_unstable();
    assert_eq!(redriven, numbers((0..50).step_by(2)));
    assert_eq!(topic.read(MessageQuery::new(name)).await.len(), 50, "other groups get no copy");

    // Those that were passed over are as they were.
    let left = topic.wait_for_dead_letters(25).await;
    for letter in &left {
        let before = letters.iter().find(|before| before.id == letter.id).unwrap();
        assert_eq!((&letter.topic, letter.died_ms, letter.message.tag()), (name, before.died_ms, Some("odd")));
    }
    assert_eq!(admin.purge_dead_letters(name, all().id(&left[3].id)).finish().await.unwrap().removed, 1);
    assert!(topic.wait_for_dead_letters(24).await.iter().all(|letter| letter.id != left[3].id));
    assert_eq!(admin.purge_dead_letters(name, all()).finish().await.unwrap().removed, 24);
    assert_eq!(admin.redrive_dead_letters(name, all()).finish().await.unwrap().waiting, 0);
}

impl<R: Runtime> Topic<R> {
    /// Creates the topic.
    pub async fn create(name_servers: &str) -> Self {
        let admin = Admin::start(AdminConfig::new(name_servers).request_timeout(TIME_LIMIT)).await.unwrap();
        let name = unique_name("messages");
        admin.create_topic(NewTopic::new(&name).queue_count(2)).await.unwrap();
        Self { admin, name, name_servers: name_servers.into() }
    }

    /// A message with `number` as its body, the key `key-<number>`, and the tag `even` or `odd`.
    pub fn message(&self, number: u32) -> Message {
        let tag = if number.is_multiple_of(2) { "even" } else { "odd" };
        Message::new(&*self.name, number.to_string()).with_tag(tag).with_key(&format!("key-{number}"))
    }

    /// Sends to a queue of `broker-a`, in order.
    pub async fn send(&self, queue_id: u32, messages: impl IntoIterator<Item = Message>) {
        self.send_to(Queue::new(&*self.name, "broker-a", queue_id), messages).await;
    }

    /// Sends to any queue, in order.
    pub async fn send_to(&self, queue: Queue, messages: impl IntoIterator<Item = Message>) {
        let config = ProducerConfig::new(&self.name).name_servers(&self.name_servers);
        let producer = Producer::<R>::start(config.send_timeout(TIME_LIMIT).request_timeout(TIME_LIMIT)).await.unwrap();
        let to_queue = producer.to_queue(queue);
        for message in messages {
            to_queue.send(message).await.unwrap();
        }
        producer.close().await;
    }

    /// The settings of a member of the group.
    pub fn consumer_config(&self) -> ConsumerConfig {
        let config = ConsumerConfig::new(&self.name).name_servers(&self.name_servers).subscribe(&self.name);
        config.start_at(Position::First).request_timeout(TIME_LIMIT)
    }

    /// Starts a member of the group.
    pub async fn consumer(&self) -> Consumer<R> {
        Consumer::start(self.consumer_config()).await.unwrap()
    }

    /// Has the group make dead letters of its next `count` messages.
    pub async fn give_up_on(&self, count: usize) {
        let consumer = self.consumer().await;
        for _ in 0..count {
            receive(&consumer).await.dead_letter();
        }
        consumer.close().await.unwrap();
    }

    /// Sends messages, and makes them the group's only dead letters.
    pub async fn fail(&self, messages: impl IntoIterator<Item = Message>) -> Vec<DeadLetter> {
        let messages = Vec::from_iter(messages);
        let count = messages.len();
        self.send(0, messages).await;
        self.give_up_on(count).await;
        self.wait_for_dead_letters(count).await
    }

    /// A broker may announce a new topic, and put a message into its queue, a moment after it has answered.
    pub async fn wait_for_dead_letters(&self, count: usize) -> Vec<DeadLetter> {
        let listed = async || {
            let letters = self.admin.list_dead_letters(&self.name, DeadLetterFilter::default()).into_vec().await;
            Some(letters.unwrap()).filter(|letters| letters.len() == count)
        };
        eventually::<R, _>("the dead letters", listed).await
    }

    /// The numbers of the messages that `query` picks.
    pub async fn read(&self, query: MessageQuery) -> Vec<u32> {
        self.admin.read(query).into_vec().await.unwrap().iter().map(|message| number(&message.body)).collect()
    }
}

/// The next message, within a minute.
pub async fn receive<R: Runtime>(consumer: &Consumer<R>) -> PendingMessage {
    let give_up = async {
        R::sleep(TIME_LIMIT).await;
        None
    };
    future::or(consumer.receive(), give_up).await.expect("a message in time").unwrap()
}

/// The number in the body of a [`Topic::message`].
pub fn number(body: &[u8]) -> u32 {
    str::from_utf8(body).unwrap().trim().parse().unwrap()
}

/// The numbers as a list, to compare with.
pub fn numbers(numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
    numbers.into_iter().collect()
}
