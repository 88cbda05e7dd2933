//! An operator's day with Ogive's admin client, which must go the same on Apache's brokers and on ours.

use std::time::{Duration, Instant};

use futures_lite::future;
use ogive_core::message::Queue;
use ogive_driver::admin::{
    Admin, AdminConfig, AdminError, AdminErrorKind, NewGroup, NewTopic, ResetTo, Stage, Verdict,
};
use ogive_driver::consumer::{Consumer, ConsumerConfig};
use ogive_driver::producer::{Producer, ProducerConfig, Receipt};
use ogive_driver::{Message, Runtime};

use crate::apache::unique_name;

/// Runs every operation, and panics at a wrong result. The cluster must have one broker, `broker-a`.
pub async fn check_admin<R: Runtime>(name_servers: &str) {
    let day =
        Day { admin: Admin::<R>::start(AdminConfig::new(name_servers)).await.unwrap(), name: unique_name("operated") };
    day.create_a_topic().await;
    day.create_a_group().await;
    let receipts = day.send(name_servers).await;
    // Apache 4.9.0 does not know its disk use until it has stored a message.
    day.look_at_the_cluster().await;
    day.find_messages(&receipts).await;
    day.move_offsets(&receipts).await;
    day.hide_a_queue().await;
    day.rewind_a_running_consumer(name_servers).await;
    day.delete_both().await;
}

/// Asks until the answer is `Some`, for up to a minute.
pub async fn eventually<R: Runtime, T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain for {what}");
        R::sleep(Duration::from_millis(20)).await;
    }
}

/// The kind of error, if there is one.
pub fn failure<T>(result: Result<T, AdminError>) -> Option<AdminErrorKind> {
    result.err().map(|error| error.kind())
}

struct Day<R> {
    admin: Admin<R>,
    /// Of the topic, and of the group.
    name: String,
}

impl<R: Runtime> Day<R> {
    async fn look_at_the_cluster(&self) {
        // Apache's broker fails to give its figures until it has taken its first samples.
        let answered = async || self.admin.list_brokers().await.ok().filter(|all| all[0].figures.is_ok());
        let [broker] = &eventually::<R, _>("figures", answered).await[..] else { panic!("expected one broker") };
        assert_eq!((&*broker.cluster, &*broker.name, broker.id), ("DefaultCluster", "broker-a", 0));
        let figures = broker.figures.as_ref().unwrap();
        assert!(figures.version.is_some() && figures.disk_use.is_some_and(|share| share <= 1.0), "{figures:?}");
    }

    async fn create_a_topic(&self) {
        let Self { admin, name } = self;
        let topic = |queue_count| NewTopic::new(name).queue_count(queue_count);
        assert_eq!(failure(admin.describe_topic(name).await), Some(AdminErrorKind::NotFound));
        for _ in 0..2 {
            assert_eq!(admin.create_topic(topic(4).access(true, false)).await.unwrap(), ["broker-a"]);
        }
        assert_eq!(self.troubles().await, [(Stage::Permissions, Verdict::Failure)]);
        assert_eq!(failure(admin.create_topic(topic(2)).await), Some(AdminErrorKind::AlreadyExists));
        let change = admin.apply_topic(NewTopic::new(name).replace(true)).await.unwrap().remove(0);
        assert_eq!((change.before.unwrap().writable, change.after.writable), (false, true));
        assert_eq!(admin.describe_topic(name).await.unwrap().brokers, [change.after]);
        assert_eq!(admin.describe_topic(name).await.unwrap().queues.len(), 4);
        admin.create_topic(topic(2).replace(true)).await.unwrap();
        assert_eq!(self.troubles().await, []);
        assert_eq!(
            failure(admin.create_topic(NewTopic::new("TBW102").replace(true)).await),
            Some(AdminErrorKind::Refused)
        );

        let topics = admin.list_topics().await.unwrap();
        let is_system = |name: &str| topics.iter().find(|topic| topic.name == name).map(|topic| topic.is_system);
        assert_eq!([name, "TBW102", "DefaultCluster", "broker-a"].map(is_system), [false, true, true, true].map(Some));
        assert!(topics.iter().all(|topic| topic.is_system || !topic.name.contains("RMQ_SYS")), "{topics:?}");
    }

    async fn create_a_group(&self) {
        let Self { admin, name } = self;
        assert_eq!(failure(admin.describe_group(name).await), Some(AdminErrorKind::NotFound));
        assert_eq!(failure(admin.lag(name, None).await), Some(AdminErrorKind::NotFound));
        for _ in 0..2 {
            assert_eq!(admin.create_group(NewGroup::new(name).may_consume(false)).await.unwrap(), ["broker-a"]);
        }
        assert!(!admin.describe_group(name).await.unwrap().may_consume);
        assert_eq!(failure(admin.create_group(NewGroup::new(name)).await), Some(AdminErrorKind::AlreadyExists));
        admin.create_group(NewGroup::new(name).may_consume(false).max_retries(3).replace(true)).await.unwrap();
        assert!(!admin.describe_group(name).await.unwrap().may_consume);
        admin.create_group(NewGroup::new(name).replace(true)).await.unwrap();

        let group = admin.describe_group(name).await.unwrap();
        assert_eq!((group.may_consume, group.max_retries, group.members), (true, 3, vec![]));
        let groups = admin.list_groups().await.unwrap();
        let is_system = |name: &str| groups.iter().find(|group| group.name == name).map(|group| group.is_system);
        assert_eq!([name, "TOOLS_CONSUMER"].map(is_system), [Some(false), Some(true)]);
    }

    /// Three messages to queue 1, stored at different times. The keys `Aa` and `BB` have the same hash.
    async fn send(&self, name_servers: &str) -> Vec<Receipt> {
        let producer = Producer::<R>::start(ProducerConfig::new("operator").name_servers(name_servers)).await.unwrap();
        let to_queue = producer.to_queue(Queue::new(&*self.name, "broker-a", 1)).with_timeout(Duration::from_secs(30));
        let mut receipts = Vec::new();
        for (key, body) in [("Aa", "first".into()), ("BB", "火箭".repeat(2000)), ("Aa", "third".into())] {
            let message = Message::new(&*self.name, body).with_tag("tag").with_key(key).with_property("颜色", "红");
            receipts.push(to_queue.send(message).await.unwrap());
            R::sleep(Duration::from_millis(2)).await;
        }
        producer.close().await;
        receipts
    }

    async fn find_messages(&self, receipts: &[Receipt]) {
        let Self { admin, name } = self;
        let indexed = async || admin.find_by_key(name, "Aa").await.ok().filter(|found| found.len() >= 2);
        let found = eventually::<R, _>("the index", indexed).await;
        assert_eq!(Vec::from_iter(found.iter().map(|message| &message.body)), ["first", "third"]);
        assert_eq!(admin.find_by_key(name, "absent").await.unwrap(), []);

        let (id, offset_id) = (receipts[1].unique_key().to_string(), receipts[1].offset_id().unwrap().to_string());
        for (asked, topic) in [(&id, Some(&**name)), (&offset_id, Some(name)), (&offset_id.to_lowercase(), None)] {
            let [message] = &admin.find_by_id(asked, topic).await.unwrap()[..] else { panic!("not one for {asked}") };
            assert_eq!((message.id(), &message.queue, message.queue_offset), (id.clone(), receipts[1].queue(), 1));
            assert_eq!((message.tag(), &*message.properties["颜色"]), (Some("tag"), "红"));
            assert_eq!(message.body, "火箭".repeat(2000));
        }
        let beyond_the_log = format!("{}0000100000000000", &offset_id[..16]);
        assert_eq!(admin.find_by_id(&beyond_the_log, None).await.unwrap(), []);
    }

    async fn move_offsets(&self, receipts: &[Receipt]) {
        let Self { admin, name } = self;
        let second = admin.find_by_id(receipts[1].unique_key().as_str(), Some(name)).await.unwrap().remove(0);
        assert_eq!(admin.lag(name, None).await.unwrap(), []);
        for (to, before, after) in
            [(ResetTo::Last, 0, 3), (ResetTo::First, 3, 0), (ResetTo::Time(second.store_ms), 0, 1)]
        {
            let resets = admin.reset_offsets(name, name, to).await.unwrap();
            let resets = Vec::from_iter(resets.iter().map(|reset| (reset.queue.id, reset.before, reset.after)));
            assert_eq!(resets, [(0, 0, 0), (1, before, after)], "{to:?}");
            for topic in [None, Some(&**name)] {
                let lags = admin.lag(name, topic).await.unwrap();
                let lags = Vec::from_iter(lags.iter().map(|it| (it.committed, it.lag, it.last_consumed_ms.is_some())));
                assert_eq!(lags, [(0, 0, false), (after, 3 - after, after > 0)], "{to:?}");
            }
        }

        let topic = admin.describe_topic(name).await.unwrap();
        let queues = topic.queues.iter().map(|it| (it.start, it.end, it.last_store_ms > Some(second.store_ms)));
        assert_eq!(Vec::from_iter(queues), [(0, 0, false), (0, 3, true)]);
        assert_eq!((&topic.groups[0], topic.brokers[0].read_queue_count), (name, 2));
    }

    /// The group has consumed one of the three messages in queue 1.
    async fn hide_a_queue(&self) {
        let Self { admin, name } = self;
        for (queue_count, hidden_messages) in [(1, 3), (2, 0)] {
            let topic = NewTopic::new(name).queue_count(queue_count).replace(true);
            assert_eq!(admin.apply_topic(topic).await.unwrap()[0].hidden_messages, hidden_messages);
            let lags = admin.lag(name, None).await.unwrap();
            let lags = Vec::from_iter(lags.iter().map(|it| (it.queue.id, it.lag, it.is_hidden)));
            assert_eq!(lags, [(0, 0, false), (1, 2, queue_count == 1)]);
        }
    }

    async fn rewind_a_running_consumer(&self, name_servers: &str) {
        let Self { admin, name } = self;
        let config = ConsumerConfig::new(name).name_servers(name_servers).subscribe_tags(name, "tag");
        let consumer = Consumer::<R>::start(config).await.unwrap();
        let consume = async |offsets: &[u64]| {
            for &offset in offsets {
                let give_up = async {
                    R::sleep(Duration::from_secs(60)).await;
                    None
                };
                let message = future::or(consumer.receive(), give_up).await.expect("a message in time").unwrap();
                assert_eq!(message.queue_offset(), offset);
                message.acknowledge();
            }
            consumer.commit().await.unwrap();
        };
        consume(&[1, 2]).await;
        let group = admin.describe_group(name).await.unwrap();
        let members = Vec::from_iter(group.members.iter().map(|member| (&*member.client_id, &*member.language)));
        let version = admin.list_brokers().await.unwrap().remove(0).figures.unwrap().version.unwrap();
        let language = if version == "V4_9_0" { "" } else { "RUST" };
        assert_eq!((members, &*group.subscriptions[name]), (vec![(&*consumer.client_id(), language)], "tag"));

        admin.reset_offsets(name, name, ResetTo::First).await.unwrap();
        consume(&[0, 1, 2]).await;

        let unread = format!("{name}-unread");
        admin.create_topic(NewTopic::new(&unread).queue_count(1)).await.unwrap();
        assert_eq!(admin.reset_offsets(name, &unread, ResetTo::Last).await.unwrap().len(), 1);
        assert_eq!(admin.describe_topic(&unread).await.unwrap().groups, [&**name], "the group has an offset there");
        admin.delete_topic(&unread, None).await.unwrap();
        consumer.close().await.unwrap();
    }

    async fn delete_both(&self) {
        let Self { admin, name } = self;
        let retry_topic = format!("%RETRY%{name}");
        eventually::<R, _>("the retry topic", async || admin.describe_topic(&retry_topic).await.ok()).await;
        assert_eq!(admin.delete_group(name, None).await.unwrap(), ["broker-a"]);
        assert_eq!(failure(admin.delete_group(name, None).await), Some(AdminErrorKind::NotFound));
        assert_eq!(failure(admin.describe_topic(&retry_topic).await), Some(AdminErrorKind::NotFound));
        assert!(admin.describe_topic(name).await.unwrap().groups.is_empty());

        assert_eq!(admin.delete_topic(name, Some("DefaultCluster")).await.unwrap(), ["broker-a"]);
        assert_eq!(failure(admin.delete_topic(name, None).await), Some(AdminErrorKind::NotFound));
        assert_eq!(self.troubles().await, [(Stage::Route, Verdict::Warning)]);
    }

    /// What the doctor finds wrong with the topic. A test machine's full disk is none of that.
    async fn troubles(&self) -> Vec<(Stage, Verdict)> {
        let checks = self.admin.diagnose(Some(&self.name)).await.unwrap();
        let troubles =
            checks.iter().filter(|check| check.verdict != Verdict::Pass && !check.finding.contains("% full"));
        troubles.map(|check| (check.stage, check.verdict)).collect()
    }
}
