//! One data directory, written by Apache's broker, then Ogive's, then Apache's again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ogive_core::message::Record;
use ogive_core::wire::RequestCode;
use ogive_core::wire::commands::{CommitOffsetRequest, QueryOffsetRequest};
use ogive_store::{ErrorKind, Options, Store};
use ogive_tests::apache::{
    BrokerConfig, Cluster, Java, Message, Mode, Port, Process, Sent, Stored, Version, eventually, scratch_dir,
};
use ogive_tests::call;
use ogive_tokio::{Decision, Producer, ProducerConfig, Server, ServerConfig, server};
use tokio::runtime::Runtime;

const ORDERS: &str = "orders";
const DELAYED: &str = "delayed";
const PAYMENTS: &str = "payments";

#[test]
fn messages_topics_offsets_delays_and_transactions_pass_from_apache_4_to_ogive_and_back() {
    let runtime = Runtime::new().unwrap();
    // Shortening a level makes its pending messages due, so nothing here waits for a set time.
    let config = small_files();
    let with_levels = |levels: &str| config.clone().set("messageDelayLevel", levels);
    let mut orders = Orders::default();

    let mut apache = Cluster::start(Version::V4, with_levels("1s 1h 1h 1h"));
    let java = Java::new(Version::V4, apache.namesrv());
    java.create_topic(ORDERS, 3);
    java.create_topic(DELAYED, 1);
    java.create_topic(PAYMENTS, 1);
    orders.send(&java, "apache");
    send_delayed(&java, "apache", &[1, 2, 3, 4]);
    expect(&java, DELAYED, &["apache 1"]);
    commit_offset(apache.broker.address(), 0, 7);
    let payer = Payer::start(&runtime, apache.namesrv(), |_| false);
    payer.pay("committed on apache", Decision::Commit);
    payer.pay("rolled back on apache", Decision::Rollback);
    payer.pay("for ogive", Decision::Unknown);
    payer.pay("open throughout", Decision::Unknown);
    payer.finish_once_asked(&["for ogive", "open throughout"]);
    assert_eq!(Store::open(options(apache.broker.data_dir())).unwrap_err().kind(), ErrorKind::Locked);
    apache.broker.stop();
    assert_sound(apache.broker.data_dir());

    let ogive = start_ogive(&runtime, &with_levels("1s 1s 1h 1h"));
    let java = Java::new(Version::V4, ogive.name_servers());
    orders.check(&java);
    orders.send(&java, "ogive");
    java.create_topic("made-by-ogive", 5);
    send_delayed(&java, "ogive", &[1, 3, 4]);
    expect(&java, DELAYED, &["apache 1", "apache 2", "ogive 1"]);
    assert_eq!(stored_offset(&ogive.broker_address(), 0), "7");
    commit_offset(&ogive.broker_address(), 1, 9);
    pop_three_and_acknowledge_the_first(&ogive.broker_address());
    let payer = Payer::start(&runtime, ogive.name_servers(), |body| body == "for ogive");
    payer.pay("committed on ogive", Decision::Commit);
    payer.pay("rolled back on ogive", Decision::Rollback);
    payer.pay("for apache", Decision::Unknown);
    expect(&java, PAYMENTS, &["committed on apache", "committed on ogive", "for ogive"]);
    payer.finish_once_asked(&["for apache", "for ogive", "open throughout"]);
    runtime.block_on(ogive.shutdown()).unwrap();

    let mut apache = Cluster::start(Version::V4, with_levels("1s 1s 1s 1h"));
    let java = Java::new(Version::V4, apache.namesrv());
    orders.check(&java);
    orders.send(&java, "apache-again");
    orders.check(&java);
    assert!(java.mqadmin("topicRoute -t made-by-ogive").contains(r#""writeQueueNums":5"#));
    assert_eq!([0, 1].map(|queue| stored_offset(apache.broker.address(), queue)), ["7", "9"]);
    let poppers = QueryOffsetRequest::default().group("poppers").topic(ORDERS);
    let offset = call(apache.broker.address(), RequestCode::QUERY_CONSUMER_OFFSET, &poppers);
    assert_eq!(offset.fields.get("offset"), Some("1"), "the messages that were in flight must come again");
    // Anything delivered a second time would come before the new message of its level, or the new check-back.
    send_delayed(&java, "last", &[1, 2, 3]);
    let delivered = ["apache 1", "apache 2", "apache 3", "last 1", "last 2", "last 3", "ogive 1", "ogive 3"];
    expect(&java, DELAYED, &delivered);
    let payer = Payer::start(&runtime, apache.namesrv(), |_| true);
    payer.pay("last", Decision::Unknown);
    let paid = ["committed on apache", "committed on ogive", "for apache", "for ogive", "last", "open throughout"];
    expect(&java, PAYMENTS, &paid);
    payer.finish_once_asked(&["for apache", "last", "open throughout"]);
    apache.broker.stop();
    assert_sound(apache.broker.data_dir());
}

#[test]
fn messages_and_keys_pass_between_brokers_that_crash() {
    let runtime = Runtime::new().unwrap();
    for version in Version::ALL {
        let (config, mut orders) = (small_files(), Orders::default());
        let mut apache = Cluster::start(version, config.clone());
        let java = Java::new(version, apache.namesrv());
        java.create_topic(ORDERS, 3);
        orders.send(&java, "apache");
        apache.broker.kill();

        let ogive = start_ogive(&runtime, &config);
        let java = Java::new(version, ogive.name_servers());
        orders.check(&java);
        orders.send(&java, "ogive");
        let crashed = snapshot(apache.broker.data_dir());
        runtime.block_on(ogive.shutdown()).unwrap();

        let apache = Cluster::start(version, config.data_dir(crashed));
        let java = Java::new(version, apache.namesrv());
        orders.check(&java);
        orders.send(&java, "apache-again");
        orders.check(&java);
    }
}

#[test]
fn apache_is_refused_beside_ogive_which_loses_nothing() {
    let runtime = Runtime::new().unwrap();
    let (config, mut orders) = (small_files(), Orders::default());
    // The first run makes the directory, and the second follows Apache's attempt on it.
    for version in Version::ALL {
        let ogive = start_ogive(&runtime, &config);
        let java = Java::new(version, ogive.name_servers());
        java.create_topic(ORDERS, 3);
        orders.send(&java, &format!("before-{version:?}"));

        let port = Port::reserve();
        let beside = config.clone().set("namesrvAddr", ogive.name_servers()).set("listenPort", port.number());
        let beside = beside.set("haListenPort", port.number() + 1).set("bindAddress", "127.0.0.1").save();
        let mut command = version.command("broker");
        command.env("OGIVE_APACHE_SCRATCH", beside.with_file_name("")).arg("-c").arg(&beside);
        let mut apache = Process::spawn("Apache's broker", &command);
        assert!(!apache.wait().success() && apache.output().contains("Lock failed"), "{}", apache.output());

        orders.send(&java, &format!("after-{version:?}"));
        runtime.block_on(ogive.shutdown()).unwrap();
        assert_sound(config.data());
    }
    let ogive = start_ogive(&runtime, &config);
    orders.check(&Java::new(Version::V4, ogive.name_servers()));
}

#[test]
fn what_the_newest_apache_leaves_undelivered_is_counted_and_a_batch_queue_is_refused() {
    let mut apache = Cluster::start(Version::Newest, BrokerConfig::new());
    let (java, broker) = (Java::new(Version::V5, apache.namesrv()), apache.broker.address().to_owned());
    java.create_topic(ORDERS, 1);
    java.create_topic(DELAYED, 1);
    let timer = |seconds| Message::new(DELAYED, seconds).property("TIMER_DELAY_SEC", seconds);
    java.send(Mode::Sync, &["1", "3600", "7200"].map(timer));
    expect(&java, DELAYED, &["1"]);
    java.send(Mode::Sync, &["a", "b", "c"].map(|body| Message::new(ORDERS, body)));
    expect(&java, ORDERS, &["a", "b", "c"]);
    pop_three_and_acknowledge_the_first(&broker);
    apache.broker.stop();
    let leftovers = ogive_store::verify(options(apache.broker.data_dir())).unwrap().leftovers;
    assert_eq!((leftovers.timers, leftovers.popped), (2, 2));

    apache.broker.restart();
    java.mqadmin(&format!("updateTopic -b {broker} -t batches -a +queue.type=BatchCQ"));
    apache.broker.stop();
    let error = Store::open(options(apache.broker.data_dir())).unwrap_err().to_string();
    assert!(error.contains("\"batches\"") && error.contains("batch queues"), "{error}");
    assert!(!apache.broker.data_dir().join("ogive").exists());
}

fn pop_three_and_acknowledge_the_first(broker: &str) {
    let queue = [("consumerGroup", "poppers"), ("topic", ORDERS), ("queueId", "0")];
    let pop =
        [("maxMsgNums", "3"), ("invisibleTime", "3600000"), ("pollTime", "0"), ("bornTime", "0"), ("initMode", "0")];
    let pop: [_; 8] = [&queue[..], &pop].concat().try_into().unwrap();
    let popped = call(broker, RequestCode::POP_MESSAGE, &pop);
    assert_eq!(Record::parse_all(&popped.body).count(), 3, "{popped:?}");

    let field = |name| popped.fields.get(name).unwrap();
    let handle = format!("0 {} 3600000 {} 0 broker-a 0 0", field("popTime"), field("reviveQid"));
    let ack: [_; 5] = [&queue[..], &[("offset", "0"), ("extraInfo", &*handle)]].concat().try_into().unwrap();
    assert_eq!(call(broker, RequestCode::ACK_MESSAGE, &ack).head.code, 0);
}

/// Each broker in turn fills several log, queue and index files.
fn small_files() -> BrokerConfig {
    let files = BrokerConfig::new().set("mappedFileSizeCommitLog", 32_768).set("mappedFileSizeConsumeQueue", 400);
    files.set("maxHashSlotNum", 50).set("maxIndexNum", 150).set("transactionCheckMax", 10_000)
}

fn start_ogive(runtime: &Runtime, config: &BrokerConfig) -> Server {
    let (broker, _) =
        server::BrokerConfig::from_pairs(config.text().lines().filter_map(|it| it.split_once('='))).unwrap();
    let directory = broker.store().root_dir.clone().unwrap();
    let config = ServerConfig::default().broker(broker.with_port(0)).name_server_port(0);
    runtime.block_on(Server::start(config.data_directory(directory))).unwrap()
}

fn options(directory: &Path) -> Options {
    Options::new(directory, &server::BrokerConfig::default())
}

fn assert_sound(directory: &Path) {
    let report = ogive_store::verify(options(directory)).unwrap();
    assert!(report.is_sound() && report.records > 100, "{report:?}");
}

/// A copy of the directory as a kill would leave it.
fn snapshot(directory: &Path) -> PathBuf {
    eventually("a copy during which nothing changed", || {
        let copy = scratch_dir().join("data");
        let succeeds = |command: &mut Command| command.arg(directory).arg(&copy).output().unwrap().status.success();
        (succeeds(Command::new("cp").arg("-R")) && succeeds(Command::new("diff").arg("-r"))).then_some(copy)
    })
}

/// The ordinary messages sent so far, and what their senders were told.
#[derive(Default)]
struct Orders(Vec<(String, Sent)>);

impl Orders {
    fn send(&mut self, java: &Java, writer: &str) {
        let keys = Vec::from_iter((0..100).map(|number| format!("{writer}-{number}")));
        let messages = keys.iter().map(|key| Message::new(ORDERS, Self::body(key)).tag("新").keys(&[key]));
        let sent = java.send(Mode::Sync, &Vec::from_iter(messages));
        self.0.extend(keys.into_iter().zip(sent));
    }

    fn check(&self, java: &Java) {
        let stored = java.read(ORDERS, self.0.len());
        assert_eq!(stored.len(), self.0.len());
        for (key, sent) in &self.0 {
            let receipt = sent.receipt.as_ref().unwrap();
            let found = stored.iter().find(|it| (it.queue, it.offset) == (receipt.queue, receipt.offset)).unwrap();
            assert_eq!((&found.id, &found.offset_id), (&sent.id, &receipt.offset_id));
            assert_eq!((&found.body, found.tag.as_deref()), (&Self::body(key), Some("新")));
        }
        for (key, sent) in self.0.iter().step_by(33) {
            // Apache builds its index in the background.
            let query = format!("queryMsgByKey -t {ORDERS} -k {key}");
            eventually(&query, || java.try_mqadmin(&query).ok().filter(|found| found.contains(&sent.id)));
        }
    }

    fn body(key: &str) -> Vec<u8> {
        format!("订单 {key} ").repeat(30).into_bytes()
    }
}

fn send_delayed(java: &Java, writer: &str, levels: &[u8]) {
    let message = |level: &u8| Message::new(DELAYED, format!("{writer} {level}")).property("DELAY", &level.to_string());
    java.send(Mode::Sync, &Vec::from_iter(levels.iter().map(message)));
}

/// Waits for as many messages as `bodies`, which must then be all that the topic holds.
#[track_caller]
fn expect(java: &Java, topic: &str, bodies: &[&str]) {
    let text = |stored: Stored| String::from_utf8(stored.body).unwrap();
    let mut found = Vec::from_iter(java.read(topic, bodies.len()).into_iter().map(text));
    found.sort_unstable();
    assert_eq!(found, bodies);
}

fn commit_offset(broker: &str, queue_id: u32, offset: u64) {
    let commit = CommitOffsetRequest::default().group("readers").topic(ORDERS).queue_id(queue_id).offset(offset);
    assert_eq!(call(broker, RequestCode::UPDATE_CONSUMER_OFFSET, &commit).head.code, 0);
}

fn stored_offset(broker: &str, queue_id: u32) -> String {
    let query = QueryOffsetRequest::default().group("readers").topic(ORDERS).queue_id(queue_id);
    call(broker, RequestCode::QUERY_CONSUMER_OFFSET, &query).fields.get("offset").unwrap().into()
}

/// A transactional producer that remembers what the broker checks back on.
struct Payer<'a> {
    runtime: &'a Runtime,
    producer: Producer,
    asked: Arc<Mutex<BTreeSet<String>>>,
}

impl<'a> Payer<'a> {
    /// Commits what `commits` picks, and only once: Apache's broker would deliver it again for each commit.
    fn start(runtime: &'a Runtime, namesrv: &str, commits: fn(&str) -> bool) -> Self {
        let asked = Arc::new(Mutex::new(BTreeSet::new()));
        let remembered = asked.clone();
        let check = move |half: ogive_tokio::Message| {
            let body = str::from_utf8(half.body()).unwrap();
            let is_first = remembered.lock().unwrap().insert(body.to_owned());
            std::future::ready(if is_first && commits(body) { Decision::Commit } else { Decision::Unknown })
        };
        let config = ProducerConfig::new("payers").name_servers(namesrv).topics([PAYMENTS]);
        let builder =
            Producer::builder(config.send_timeout(Duration::from_secs(60)).request_timeout(Duration::from_secs(60)))
                .checker(1, check);
        Self { runtime, producer: runtime.block_on(builder.start()).unwrap(), asked }
    }

    fn pay(&self, body: &'static str, decision: Decision) {
        self.runtime.block_on(async {
            let transaction = self.producer.begin_transaction(ogive_tokio::Message::new(PAYMENTS, body)).await.unwrap();
            match decision {
                Decision::Commit => transaction.commit().await.unwrap(),
                Decision::Rollback => transaction.rollback().await.unwrap(),
                Decision::Unknown => {}
            }
        });
    }

    #[track_caller]
    fn finish_once_asked(self, bodies: &[&str]) {
        eventually("the check-backs", || (self.asked.lock().unwrap().len() >= bodies.len()).then_some(()));
        assert_eq!(Vec::from_iter(self.asked.lock().unwrap().iter()), bodies);
        self.runtime.block_on(self.producer.close());
    }
}
