//! Ogive's consumer, message by message, on Apache's brokers and in one group with Apache's consumer.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use ogive_tests::apache::{Cluster, Java, Member, Message, Mode, Version, eventually, unique_name};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::admin::{Admin, AdminConfig, DeadLetterFilter};
use ogive_tokio::consumer::{ConsumerError, PendingMessage, Sharing};
use ogive_tokio::{Consumer, ConsumerConfig, Position, TestCluster};

const SECOND: Duration = Duration::from_secs(1);

/// A topic of two queues, and a group with the same name.
struct Stage {
    java: Java,
    namesrv: String,
    name: String,
}

impl Stage {
    fn new(client: Version, namesrv: &str) -> Self {
        let stage = Self { java: Java::new(client, namesrv), namesrv: namesrv.into(), name: unique_name("pop") };
        stage.java.create_topic(&stage.name, 2);
        stage
    }

    fn on_apache(version: Version) -> Self {
        Self::new(version, Cluster::shared(version).namesrv())
    }

    fn config(&self) -> ConsumerConfig {
        let config = ConsumerConfig::new(&self.name).name_servers(&self.namesrv).subscribe(&self.name);
        config.sharing(Sharing::Pop).start_at(Position::First).request_timeout(30 * SECOND)
    }

    fn send(&self, numbers: Range<u32>) {
        let message = |number: u32| Message::new(&self.name, number.to_string()).order_key(number % 2);
        self.java.send(Mode::Sync, &numbers.map(message).collect::<Vec<_>>());
    }
}

/// `None` if no message comes in that time.
fn receive_within(consumer: &Consumer, time: Duration) -> Option<PendingMessage> {
    let received = block_on_tokio(async { tokio::time::timeout(time, consumer.receive()).await });
    received.ok().map(|received| received.unwrap().unwrap())
}

fn next(consumer: &Consumer) -> PendingMessage {
    receive_within(consumer, 120 * SECOND).expect("a message comes")
}

fn number(message: &PendingMessage) -> u32 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

#[test]
fn apache_5_takes_acks_renewals_retries_and_dead_letters() {
    let stage = Stage::on_apache(Version::V5);
    stage.send(0..10);
    let invisible_time = 8 * SECOND;
    let consumer =
        block_on_tokio(Consumer::start(stage.config().invisible_time(invisible_time).max_retries(1))).unwrap();
    let mut messages: Vec<_> = (0..10).map(|_| next(&consumer)).collect();
    assert_eq!(BTreeSet::from_iter(messages.iter().map(number)), (0..10).collect());
    let (renewed, failing) = (messages.remove(0), messages.remove(0));
    let failing_number = number(&failing);
    messages.into_iter().for_each(PendingMessage::acknowledge);

    failing.retry_after(SECOND);
    let retried = next(&consumer);
    assert_eq!((number(&retried), retried.retries(), retried.topic()), (failing_number, 1, &*stage.name));
    // Both are renewed meanwhile, the second by a handle of the retry topic.
    thread::sleep(invisible_time / 2 + SECOND);
    renewed.acknowledge();
    retried.retry();
    block_on_tokio(consumer.commit()).unwrap();

    let dead = stage.java.read(&format!("%DLQ%{}", stage.name), 1);
    assert_eq!(dead[0].properties["RETRY_TOPIC"], stage.name);
    let admin = block_on_tokio(Admin::start(AdminConfig::new(&stage.namesrv))).unwrap();
    block_on_tokio(admin.redrive_dead_letters(&stage.name, DeadLetterFilter::default()).finish()).unwrap();
    let redriven = next(&consumer);
    assert_eq!((number(&redriven), redriven.topic()), (failing_number, &*stage.name));
    redriven.acknowledge();

    // A message whose acknowledgement Apache had not matched would be back by then.
    let repeated = receive_within(&consumer, invisible_time + 10 * SECOND);
    assert!(repeated.is_none(), "{repeated:?}");
    block_on_tokio(consumer.close()).unwrap();
}

#[test]
fn on_apache_4_the_start_says_why_it_fails() {
    let error = block_on_tokio(Consumer::start(Stage::on_apache(Version::V4).config())).unwrap_err();
    assert!(matches!(error, ConsumerError::PopUnsupported(_)), "{error}");
}

/// Java gets all that Ogive's member does not hold, what that has fetched ahead included.
fn share_a_group_with_java(stage: &Stage) {
    let name = &stage.name;
    stage.java.mqadmin(&format!("updateSubGroup -c DefaultCluster -g {name}"));
    stage.java.mqadmin(&format!("setConsumeMode -c DefaultCluster -t {name} -g {name} -m POP"));
    stage.send(0..40);
    let consumer = block_on_tokio(Consumer::start(stage.config())).unwrap();
    let held: Vec<_> = (0..10).map(|_| next(&consumer)).collect();

    let java = Member::join_with(&stage.java, name, name, false, "by the broker");
    let progress = eventually("Java's messages", || Some(java.progress()).filter(|it| it.bodies.len() >= 30));
    assert!(progress.queues.is_empty(), "Java pulls from {:?}", progress.queues);
    let mut all: Vec<_> =
        progress.bodies.iter().map(|body| body.parse().unwrap()).chain(held.iter().map(number)).collect();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..40));
    held.into_iter().for_each(PendingMessage::acknowledge);
    block_on_tokio(consumer.close()).unwrap();
}

#[test]
fn rust_and_java_pop_in_one_group_on_apache() {
    share_a_group_with_java(&Stage::on_apache(Version::V5));
}

#[test]
fn rust_and_java_pop_in_one_group_on_ogive() {
    let cluster = block_on_tokio(TestCluster::start());
    share_a_group_with_java(&Stage::new(Version::V5, cluster.address()));
}
