//! Ogive's consumer on Apache's brokers, and in one group with Apache's consumer.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use ogive_core::broker::BrokerConfig;
use ogive_core::message::{BatchEntry, Properties};
use ogive_core::wire::commands::{SendRequest, UpdateTopicRequest};
use ogive_core::wire::{Encoding, Frame, Head, Permissions, RequestCode, ResponseCode, ShortKeys};
use ogive_tests::apache::{
    self, Broker, Cluster, Java, Member, Message, Mode, Process, Version, eventually, unique_name,
};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tests::{call, exchange};
use ogive_tokio::admin::{Admin, AdminConfig, NewGroup};
use ogive_tokio::consumer::{
    Allocation, ConsumerEvent, DEAD_LETTER_REASON, QueueStatus, ReceivedMessage, Sharing, TraceTopic,
};
use ogive_tokio::testing::Fault;
use ogive_tokio::{Consumer, ConsumerConfig, Position, Producer, ProducerConfig, TestCluster};

/// A topic of four queues, and a group with the same name.
struct Stage {
    java: Java,
    namesrv: String,
    name: String,
}

impl Stage {
    fn new(client: Version, namesrv: &str) -> Self {
        let stage = Self { java: Java::new(client, namesrv), namesrv: namesrv.into(), name: unique_name("consumer") };
        stage.java.create_topic(&stage.name, 4);
        stage
    }

    fn on_apache() -> impl Iterator<Item = Self> {
        Version::ALL.into_iter().map(|version| Self::new(version, Cluster::shared(version).namesrv()))
    }

    fn unsubscribed(&self, group: &str) -> ConsumerConfig {
        let config = ConsumerConfig::new(group).name_servers(&self.namesrv).start_at(Position::First);
        config.request_timeout(Duration::from_secs(30)).redelivery_delay(Duration::from_millis(100))
    }

    fn config(&self) -> ConsumerConfig {
        self.unsubscribed(&self.name).subscribe(&self.name)
    }

    fn send(&self, numbers: Range<u32>) {
        let message = |number: u32| Message::new(&self.name, number.to_string()).order_key(number % 4);
        self.java.send(Mode::Sync, &numbers.map(message).collect::<Vec<_>>());
    }
}

/// A running consumer, and what its handler was given. The handler fails on the body `fail`.
pub(crate) struct Inbox {
    consumer: Consumer,
    messages: Arc<Mutex<Vec<ReceivedMessage>>>,
}

impl Inbox {
    pub(crate) fn start(config: ConsumerConfig) -> Self {
        let inbox = Self { consumer: block_on_tokio(Consumer::start(config)).unwrap(), messages: Arc::default() };
        let (consumer, messages) = (inbox.consumer.clone(), inbox.messages.clone());
        let handler = move |message: ReceivedMessage| {
            messages.lock().unwrap().push(message.clone());
            async move { if message.body() == "fail" { Err("as asked") } else { Ok(()) } }
        };
        block_on_tokio(async { drop(tokio::spawn(async move { consumer.run(4, handler).await })) });
        inbox
    }

    fn messages(&self, at_least: usize) -> Vec<ReceivedMessage> {
        eventually("the messages", || Some(self.messages.lock().unwrap().clone()).filter(|all| all.len() >= at_least))
    }

    pub(crate) fn bodies(&self, at_least: usize) -> Vec<String> {
        self.messages(at_least).iter().map(|message| String::from_utf8_lossy(message.body()).into()).collect()
    }

    fn queues(&self) -> Vec<u32> {
        let own = self.consumer.status().into_iter().filter(|status| !status.queue.topic.starts_with('%'));
        own.filter(|status| status.position.is_some()).map(|status| status.queue.id).collect()
    }

    fn close(&self) {
        block_on_tokio(self.consumer.close()).unwrap();
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        drop(block_on_tokio(self.consumer.close()));
    }
}

fn numbers(bodies: impl IntoIterator<Item = String>) -> BTreeSet<u32> {
    bodies.into_iter().map(|body| body.parse().unwrap()).collect()
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Each leaves in turn while messages keep coming.
fn split_a_group_with_java(stage: &Stage, orderly: bool) {
    let mut java = Member::join(&stage.java, &stage.name, &stage.name, orderly);
    let join = |java: &Member| {
        let rust = Inbox::start(stage.config().orderly(orderly));
        wait_until("two queues each", || {
            let (ours, theirs) = (rust.queues(), java.progress().queues);
            ours.len() == 2 && theirs.len() == 2 && BTreeSet::from_iter(ours.iter().chain(&theirs)).len() == 4
        });
        rust
    };
    let first = join(&java);
    stage.send(0..100);
    wait_until("every message", || first.bodies(0).len() + java.progress().bodies.len() >= 100);
    let (ours, theirs) = (numbers(first.bodies(0)), numbers(java.progress().bodies));
    assert_eq!((ours.len(), theirs.len(), ours.is_disjoint(&theirs)), (50, 50, true));

    thread::scope(|scope| {
        scope.spawn(|| stage.send(100..400));
        first.messages(60);
        first.close();
    });
    let seen = || numbers([first.bodies(0), java.progress().bodies].concat());
    wait_until("Java to take over", || seen() == (0..400).collect());

    let second = join(&java);
    thread::scope(|scope| {
        scope.spawn(|| stage.send(400..700));
        second.messages(10);
        java.leave();
    });
    stage.send(700..704);
    let seen = || numbers([first.bodies(0), java.progress().bodies, second.bodies(0)].concat());
    wait_until("Rust to take over", || seen() == (0..704).collect() && second.queues().len() == 4);
    if orderly {
        let all: Vec<u32> = second.bodies(0).iter().map(|body| body.parse().unwrap()).collect();
        assert!((0..4).all(|key| all.iter().filter(|&number| number % 4 == key).is_sorted()), "{all:?}");
    }
}

#[test]
fn rust_and_java_split_a_group_on_apache() {
    Stage::on_apache().for_each(|stage| split_a_group_with_java(&stage, false));
}

#[test]
fn rust_and_java_split_an_orderly_group_on_apache() {
    Stage::on_apache().for_each(|stage| split_a_group_with_java(&stage, true));
}

#[test]
fn rust_and_java_split_a_group_on_ogive() {
    let cluster = block_on_tokio(TestCluster::start_with([BrokerConfig::default()]));
    for (client, orderly) in [(Version::V4, false), (Version::V5, false), (Version::V4, true)] {
        split_a_group_with_java(&Stage::new(client, cluster.address()), orderly);
    }
}

#[test]
fn every_allocation_splits_a_group_with_java() {
    let first_takes_three = Allocation::custom(|it| {
        it.queues.iter().filter(|queue| (queue.id < 3) == (it.own_index == 0)).cloned().collect()
    });
    for (version, name, allocation) in [
        (Version::V4, "circle", Allocation::circle()),
        (Version::V4, "consistent hash", Allocation::consistent_hash(10)),
        (Version::V5, "consistent hash", Allocation::consistent_hash(10)),
        (Version::V5, "first takes three", first_takes_three),
    ] {
        let namesrv = Cluster::shared(version).namesrv();
        let stage = Stage { java: Java::new(version, namesrv), namesrv: namesrv.into(), name: unique_name("split") };
        stage.java.create_topic(&stage.name, 32);
        let java = Member::join_with(&stage.java, &stage.name, &stage.name, false, name);
        let rust = Inbox::start(stage.config().allocation(allocation));
        wait_until(&format!("one owner for each queue by {name}"), || {
            let mut all = [rust.queues(), java.progress().queues].concat();
            all.sort_unstable();
            all == Vec::from_iter(0..32)
        });
    }
}

#[test]
fn a_java_member_with_another_filter_is_named_on_apache() {
    for stage in Stage::on_apache() {
        let _java = Member::join(&stage.java, &stage.name, &stage.name, false);
        let config = stage.unsubscribed(&stage.name).subscribe_tags(&stage.name, "x");
        let (consumer, mut events) = block_on_tokio(Consumer::builder(config).start_with_events()).unwrap();
        let found = block_on_tokio(async move {
            loop {
                if let ConsumerEvent::SubscriptionsDiffer(found) = events.receive().await.unwrap() {
                    break found;
                }
            }
        });
        assert_eq!((&*found.topic, found.other_filter.as_deref()), (&*stage.name, Some("*")));
        assert_ne!(found.other_id, consumer.client_id());
    }
}

#[test]
fn a_topic_is_added_while_paused_and_read_in_orderly_batches_on_apache() {
    for stage in Stage::on_apache() {
        let added = Stage { java: stage.java.clone(), namesrv: stage.namesrv.clone(), name: unique_name("added") };
        added.java.create_topic(&added.name, 1);
        added.send(0..4);
        let consumer = block_on_tokio(Consumer::start(stage.config().orderly(true).max_held_per_queue(4))).unwrap();
        consumer.pause();
        consumer.subscribe(&added.name).unwrap();
        consumer.unsubscribe(&stage.name).unwrap();
        wait_until("a full queue", || consumer.stats().pulled == 4);
        added.send(4..12);
        wait_until("the lag", || consumer.status().iter().filter_map(QueueStatus::lag).sum::<u64>() == 12);
        consumer.resume();
        let mut bodies = Vec::new();
        while bodies.len() < 12 {
            let batch = block_on_tokio(consumer.receive_batch(4, Duration::MAX)).unwrap();
            bodies.extend(batch.iter().map(|message| String::from_utf8_lossy(message.body()).into_owned()));
            batch.acknowledge();
        }
        assert_eq!(bodies, Vec::from_iter((0..12).map(|number| number.to_string())));
        block_on_tokio(consumer.close()).unwrap();
    }
}

#[test]
fn a_chosen_delay_a_reason_and_the_groups_limit_work_on_apache() {
    for stage in Stage::on_apache() {
        let admin = block_on_tokio(Admin::start(AdminConfig::new(&stage.namesrv))).unwrap();
        block_on_tokio(admin.create_group(NewGroup::new(&stage.name).max_retries(1))).unwrap();
        stage.send(0..2);
        let consumer = block_on_tokio(Consumer::start(stage.config())).unwrap();
        let next = || block_on_tokio(consumer.receive()).unwrap().unwrap();
        next().dead_letter_because("没有这个用户");
        next().retry_after(Duration::from_secs(1));
        let again = next();
        assert_eq!((again.topic(), again.retries()), (&*stage.name, 1));
        again.retry();

        let letters = stage.java.read(&format!("%DLQ%{}", stage.name), 2);
        let reason = |letter: &apache::Stored| letter.properties.get(DEAD_LETTER_REASON).cloned();
        assert_eq!(BTreeSet::from_iter(letters.iter().map(reason)), [None, Some("没有这个用户".into())].into());
        block_on_tokio(consumer.close()).unwrap();
    }
}

#[test]
fn tags_and_sql_filter_on_apache() {
    for stage in Stage::on_apache() {
        // `Aa` and `BB` have one hash.
        let tagged = ["BB", "Aa", "other", "标签"].into_iter().zip(0..);
        let message = |(tag, amount): (_, u32)| {
            Message::new(&stage.name, tag).tag(tag).property("amount", &amount.to_string()).order_key(0)
        };
        stage.java.send(Mode::Sync, &tagged.map(message).collect::<Vec<_>>());
        let in_order = || stage.unsubscribed(&unique_name("filter")).orderly(true);
        assert_eq!(Inbox::start(in_order().subscribe_tags(&stage.name, "Aa || 标签")).bodies(2), ["Aa", "标签"]);
        assert_eq!(Inbox::start(in_order().subscribe_sql(&stage.name, "amount >= 2")).bodies(2), ["other", "标签"]);
    }
}

#[test]
fn a_failure_is_retried_and_then_a_dead_letter_on_apache() {
    for (stage, orderly) in [false, true].into_iter().flat_map(|orderly| Stage::on_apache().zip([orderly; 2])) {
        let sent = stage.java.send(Mode::Sync, &[Message::new(&stage.name, "fail")]);
        let inbox = Inbox::start(stage.config().max_retries(2).orderly(orderly));
        assert_eq!(stage.java.read(&format!("%DLQ%{}", stage.name), 1)[0].id, sent[0].id);
        let messages = inbox.messages(3);
        let tries: Vec<_> = messages.iter().map(|message| (message.topic(), message.retries())).collect();
        assert_eq!(tries, [0, 1, 2].map(|retries| (&*stage.name, retries)));
    }
}

#[test]
fn apache_takes_the_copies_of_messages_that_another_broker_will_not_take_back() {
    for version in Version::ALL {
        let mut cluster = block_on_tokio(TestCluster::start_with([BrokerConfig::default().with_name("refusing")]));
        cluster.broker(0).inject(Fault::answer(16).on_request_code(RequestCode::CONSUMER_SEND_MSG_BACK));
        let apache = Broker::start(version, cluster.address(), apache::BrokerConfig::new());
        let refusing = cluster.broker(0).address();
        for address in [apache.address(), &refusing] {
            create_topic(address, "T", None);
        }
        let config = ConsumerConfig::new("G").name_servers(cluster.address()).subscribe("T").max_retries(1);
        let config = config.request_timeout(Duration::from_secs(30)).route_interval(Duration::from_millis(100));
        let consumer = block_on_tokio(Consumer::start(config)).unwrap();
        wait_until("both retry queues", || consumer.status().len() == 4);

        send_batch(&refusing, "T", &["retried", "dead"]);
        let next = || block_on_tokio(consumer.receive()).unwrap().unwrap();
        let (retried, dead) = (next(), next());
        retried.retry();
        dead.dead_letter();
        let again = next();
        assert_eq!((&again.body()[..], again.topic(), again.retries()), (&b"retried"[..], "T", 1), "{version:?}");
        assert_eq!((&*again.queue().topic, &*again.queue().broker), ("%RETRY%G", "broker-a"));
        let dead = Java::new(version, cluster.address()).read("%DLQ%G", 1).remove(0);
        assert_eq!((&dead.body[..], &*dead.broker), (&b"dead"[..], "broker-a"), "{version:?}");
    }
}

#[test]
fn a_batch_queue_of_apache_5_is_read_and_retried_message_by_message() {
    let (cluster, name) = (Cluster::shared(Version::V5), unique_name("packed"));
    create_topic(cluster.broker.address(), &name, Some("+queue.type=BatchCQ"));
    send_batch(cluster.broker.address(), &name, &["0", "fail", "2"]);
    let config = |group| {
        let config = ConsumerConfig::new(group).name_servers(cluster.namesrv()).subscribe(&name);
        config.request_timeout(Duration::from_secs(30)).max_retries(1)
    };
    let inbox = Inbox::start(config(name.clone()).start_at(Position::First));
    let mut bodies = inbox.bodies(4);
    bodies.sort();
    assert_eq!(bodies, ["0", "2", "fail", "fail"]);
    assert_eq!(Java::new(Version::V5, cluster.namesrv()).read(&format!("%DLQ%{name}"), 1)[0].body, b"fail");

    let inside = Inbox::start(config(unique_name("inside")).start_at(Position::Offset(2)));
    let first = inside.messages(1).remove(0);
    assert_eq!((first.queue_offset(), &first.body()[..]), (2, &b"2"[..]));
}

pub(crate) fn create_topic(broker: &str, topic: &str, attributes: Option<&str>) {
    let header = UpdateTopicRequest::default()
        .topic(topic)
        .template(Some("TBW102"))
        .read_count(1)
        .write_count(1)
        .permissions(Permissions::READ_WRITE)
        .tagging(Some("SINGLE_TAG"))
        .sys_flag(Some(0))
        .ordered(Some(false))
        .attributes(attributes);
    assert_eq!(call(broker, RequestCode::UPDATE_AND_CREATE_TOPIC, &header).response_code(), ResponseCode::SUCCESS);
}

/// The batch has a unique key of its own, as one from Java 5.x does. Only then does a batch queue keep it packed.
pub(crate) fn send_batch(broker: &str, topic: &str, bodies: &[&str]) {
    let mut batch = Vec::new();
    for body in bodies {
        BatchEntry::new(body.as_bytes())
            .with_properties(Properties::new("TAGS\u{1}tag"))
            .try_encode(&mut batch)
            .unwrap();
    }
    let header = SendRequest::default()
        .producer_group("P")
        .topic(topic)
        .template_topic(Some("TBW102"))
        .properties(Some("UNIQ_KEY\u{1}7F000001000000000000000000000001"))
        .batch(Some(true));
    let request = Frame::new(Head::request(Encoding::Json, RequestCode::SEND_BATCH_MESSAGE, 1), &ShortKeys(header));
    assert_eq!(exchange(broker, &request.with_body(batch)).response_code(), ResponseCode::SUCCESS);
}

#[test]
fn reading_starts_at_the_end_or_at_a_time_on_apache() {
    for (stage, version) in Stage::on_apache().zip(Version::ALL) {
        stage.send(0..8);
        stage.java.read(&stage.name, 8);
        thread::sleep(Duration::from_millis(5));
        let time = Position::Time(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64);
        stage.send(8..16);
        stage.java.read(&stage.name, 16);
        let start = |position, sharing| {
            Inbox::start(
                stage.unsubscribed(&unique_name("start")).subscribe(&stage.name).start_at(position).sharing(sharing),
            )
        };
        let young = |first| if version == Version::V4 { 0 } else { first };
        let cases = [
            (start(time, Sharing::Broadcasting), 8),
            (start(Position::Last, Sharing::Broadcasting), 16),
            (start(time, Sharing::Clustering), young(8)),
            (start(Position::Last, Sharing::Clustering), young(16)),
        ];
        stage.send(16..20);
        for (inbox, first) in cases {
            wait_until("each queue's last message", || numbers(inbox.bodies(0)).is_superset(&(16..20).collect()));
            assert_eq!(numbers(inbox.bodies(20 - first as usize)), (first..20).collect(), "{version:?}");
        }
    }
}

#[test]
fn a_namespace_and_manual_offsets_work_on_apache() {
    for stage in Stage::on_apache() {
        let topic = stage.name.clone();
        let stage = Stage { name: format!("ns%{topic}"), ..stage };
        stage.java.create_topic(&stage.name, 1);
        stage.send(0..5);
        let inbox = Inbox::start(stage.unsubscribed(&topic).namespace("ns").subscribe(&topic).sharing(Sharing::Manual));
        let queues = inbox.consumer.queues();
        inbox.consumer.assign(&queues).unwrap();
        assert_eq!(inbox.messages(5)[0].topic(), topic);
        inbox.consumer.seek(&queues[0], Position::Offset(3)).unwrap();
        assert_eq!(numbers(inbox.bodies(7).split_off(5)), [3, 4].into());
        inbox.close();

        stage.send(5..6);
        let java = Member::join(&stage.java, &stage.name, &stage.name, false);
        assert_eq!(eventually("a message", || java.progress().bodies.first().cloned()), "5");
    }
}

#[test]
fn bodies_that_java_compressed_are_read() {
    let stage = Stage::on_apache().next().unwrap();
    let body = "0123456789".repeat(1_000);
    for codec in ["ZLIB", "LZ4", "ZSTD"] {
        let mut command = Version::V4.command("mqadmin");
        // The producer's setter changes only the flag that it sends, not the compressor.
        command.env("JAVA_OPTS", format!("-XX:TieredStopAtLevel=1 -Drocketmq.message.compressType={codec}"));
        command.args(["sendMessage", "-n", &stage.namesrv, "-t", &stage.name, "-p", &body]);
        Process::spawn("mqadmin", &command).wait_for_output("SEND_OK");
    }
    let flags: BTreeSet<_> = stage.java.read(&stage.name, 3).iter().map(|stored| stored.sys_flag).collect();
    assert_eq!(flags, [0x101, 0x201, 0x301].into());
    assert_eq!(Inbox::start(stage.config()).bodies(3), [&*body; 3]);
}

#[test]
fn mqadmin_inspects_traces_pushes_to_and_resets_a_consumer_on_apache() {
    for (stage, version) in Stage::on_apache().zip(Version::ALL) {
        let (name, java) = (&stage.name, &stage.java);
        let id = &java.send(Mode::Sync, &[Message::new(name, "7")])[0].id;
        let inbox = Inbox::start(stage.config().trace(TraceTopic::System));
        let (client, offset_id) = (inbox.consumer.client_id(), inbox.messages(1)[0].offset_id());

        let status = java.mqadmin(&format!("consumerStatus -g {name} -i {client}"));
        assert!(status.contains("PROP_CONSUME_TYPE") && status.contains("commitOffset=1"), "{status}");
        wait_until("the trace", || {
            let trace = java.try_mqadmin(&format!("queryMsgTraceById -i {id}")).unwrap_or_default();
            trace.lines().any(|line| line.starts_with("Sub") && line.contains(name) && line.contains("success"))
        });
        let topic = if version == Version::V5 { format!("-t {name}") } else { String::new() };
        let pushed = java.mqadmin(&format!("queryMsgById -i {offset_id} {topic} -g {name} -d {client}"));
        assert!(pushed.contains("CR_SUCCESS"), "{pushed}");

        block_on_tokio(inbox.consumer.commit()).unwrap();
        java.mqadmin(&format!("resetOffsetByTime -g {name} -t {name} -s 1"));
        assert_eq!(inbox.bodies(3), ["7"; 3]);
    }
}

#[test]
fn a_java_request_gets_its_reply_on_apache() {
    for stage in Stage::on_apache() {
        let inbox = Inbox::start(stage.config());
        let config = ProducerConfig::new("replier")
            .name_servers(&stage.namesrv)
            .send_timeout(Duration::from_secs(30))
            .request_timeout(Duration::from_secs(30));
        let producer = block_on_tokio(Producer::start(config)).unwrap();
        thread::scope(|scope| {
            let reply = scope.spawn(|| stage.java.request(&Message::new(&stage.name, "ping")));
            let pong = ogive_tokio::Message::reply_to(inbox.messages(1)[0].properties(), "pong");
            block_on_tokio(producer.send(pong)).unwrap();
            assert_eq!(reply.join().unwrap(), b"pong");
        });
    }
}
