//! Masters and slaves, Ogive to Ogive, over loopback and on real files.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ogive_core::Now;
use ogive_core::broker::{Hook, Verdict};
use ogive_core::message::Queue;
use ogive_core::remoting::IncomingRequest;
use ogive_core::wire::commands::{
    CommitOffsetRequest, EndTransactionRequest, QueryOffsetRequest, SendRequest, TopicTable,
};
use ogive_core::wire::{RequestCode, ResponseCode, json};
use ogive_tests::apache::{Port, eventually, scratch_dir};
use ogive_tests::call;
use ogive_tests::replicas::{Replica, bodies, pull, settings};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::producer::{RetryPolicy, SendStatus};
use ogive_tokio::server::{BrokerConfig, NameServerConfig, ReplicationConfig, Role, ServerErrorKind};
use ogive_tokio::{Consumer, ConsumerConfig, Decision, Message, NameServer, Position, Producer, ProducerConfig};
use ogive_tokio::{Server, ServerConfig};
use serde_json::Value;

const TOPIC: &str = "orders";

/// A name server, and a producer that sends to queue 0.
struct Cluster {
    namesrv: String,
    producer: Producer,
    _name_server: NameServer,
}

impl Cluster {
    fn start() -> Self {
        Self::retrying(RetryPolicy::default())
    }

    fn retrying(policy: RetryPolicy) -> Self {
        block_on_tokio(async {
            let (address, config) = (SocketAddr::from(([127, 0, 0, 1], 0)), NameServerConfig::default());
            let name_server = NameServer::start(address, config).await.unwrap();
            let namesrv = name_server.address().to_string();
            let config = ProducerConfig::new("test").name_servers(&namesrv).send_timeout(Duration::from_secs(60));
            let producer = Producer::start(config.compression(None).retry(policy)).await.unwrap();
            Self { namesrv, producer: producer.to_queue(Queue::new(TOPIC, "broker-a", 0)), _name_server: name_server }
        })
    }

    fn try_send(&self, message: Message) -> Option<SendStatus> {
        block_on_tokio(self.producer.send(message)).ok().map(|receipt| receipt.status())
    }

    #[track_caller]
    fn send(&self, numbers: Range<usize>, expected: SendStatus) {
        numbers.for_each(|number| assert_eq!(self.try_send(Message::new(TOPIC, body(number))), Some(expected)));
    }
}

/// Up to 40 KB, so that files end in markers with all kinds of room.
fn body(number: usize) -> Vec<u8> {
    format!("{number:8}").repeat(1 + number * 997 % 5000).into()
}

#[track_caller]
fn assert_holds(broker: &Replica, numbers: Range<usize>) {
    let held = bodies(&broker.address(), TOPIC, 0, numbers.start);
    assert!(held.iter().cloned().eq(numbers.map(body)), "it holds {} other messages", held.len());
}

fn connect_to_replication_port(master: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect((master.ip(), master.port() + 1)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// A connection to a master's replication port that has asked for the whole log.
fn pretend_slave(master: SocketAddr) -> TcpStream {
    let mut stream = connect_to_replication_port(master);
    stream.write_all(&[0; 8]).unwrap();
    stream
}

#[test]
fn every_message_that_a_killed_sync_master_called_ok_is_consumed_from_its_slave() {
    for flush in ["ASYNC_FLUSH", "SYNC_FLUSH"] {
        // A retry would wait for a new master, and none comes.
        let cluster = Cluster::retrying(RetryPolicy::default().retries(0));
        let mut master = Replica::start(&cluster.namesrv, settings("SYNC_MASTER").set("flushDiskType", flush));
        // It never hears of the topic but through the log.
        let slave = settings("SLAVE").set("flushDiskType", flush).set("slaveSyncInterval", 3_600_000);
        let _slave = Replica::start(&cluster.namesrv, slave);
        master.wait_for_slave();

        let confirmed = Mutex::new(BTreeSet::new());
        thread::scope(|scope| {
            for sender in 0..16 {
                let (cluster, confirmed) = (&cluster, &confirmed);
                scope.spawn(move || {
                    for body in (sender..5_000).step_by(16).map(body) {
                        let Some(status) = cluster.try_send(Message::new(TOPIC, body.clone())) else { return };
                        assert_eq!(status, SendStatus::Ok);
                        confirmed.lock().unwrap().insert(body);
                    }
                });
            }
            eventually("enough sends", || (confirmed.lock().unwrap().len() >= 100).then_some(()));
            master.kill();
        });

        let mut missing = confirmed.into_inner().unwrap();
        block_on_tokio(async {
            let config = ConsumerConfig::new("readers").name_servers(&cluster.namesrv).subscribe(TOPIC);
            let consumer = Consumer::start(config.start_at(Position::First)).await.unwrap();
            while !missing.is_empty() {
                let message = consumer.receive().await.unwrap().unwrap();
                missing.remove(&message.body()[..]);
                message.acknowledge();
            }
        });
    }
}

#[test]
fn with_slave_reads_a_consumer_catches_up_from_the_slave_and_goes_on_at_the_master() {
    let cluster = Cluster::start();
    let start = |role| {
        Replica::start(&cluster.namesrv, settings(role).set("slaveReadEnable", true).set("slaveReadLag", 500_000))
    };
    let (master, slave) = (start("SYNC_MASTER"), start("SLAVE"));
    master.wait_for_slave();
    cluster.send(0..100, SendStatus::Ok);

    let config = ConsumerConfig::new("readers").name_servers(&cluster.namesrv).subscribe(TOPIC);
    let consumer = block_on_tokio(Consumer::start(config.start_at(Position::First))).unwrap();
    let receive = |number| {
        let message = block_on_tokio(consumer.receive()).unwrap().unwrap();
        assert!(message.body()[..] == body(number), "message {number} differs");
        message.acknowledge();
    };
    let served_by_slave = || slave.server().with_broker(|broker, _| broker.stats().messages_out);
    (0..100).for_each(receive);
    let while_behind = served_by_slave();
    assert!(while_behind > 32, "the slave served {while_behind}");

    cluster.send(100..101, SendStatus::Ok);
    receive(100);
    assert_eq!(served_by_slave(), while_behind);
}

#[test]
fn master_and_slave_tell_mqadmin_how_far_the_slave_is() {
    let cluster = Cluster::start();
    let master = Replica::start(&cluster.namesrv, settings("SYNC_MASTER"));
    let slave = Replica::start(&cluster.namesrv, settings("SLAVE"));
    master.wait_for_slave();
    cluster.send(0..3, SendStatus::Ok);

    let [on_master, on_slave] = [&master, &slave].map(|broker| {
        json::from_slice::<Value>(&call(&broker.address(), RequestCode::GET_BROKER_HA_STATUS, &()).body).unwrap()
    });
    let (log_end, connection) = (&on_master["masterCommitLogMaxOffset"], &on_master["haConnectionInfo"][0]);
    assert!(log_end.as_u64() > Some(0) && on_master["master"] == true && on_master["inSyncSlaveNums"] == 1);
    assert!(connection["slaveAckOffset"] == *log_end && connection["diff"] == 0, "{on_master}");
    let copying = &on_slave["haClientRuntimeInfo"];
    assert!(on_slave["master"] == false && copying["maxOffset"] == *log_end, "{on_slave}");
    assert!(copying["masterAddr"].is_string() && copying["lastReadTimestamp"].as_i64() > Some(0), "{on_slave}");
}

#[test]
fn a_slave_agrees_to_delete_a_topic_and_drops_it_only_after_its_master() {
    let cluster = Cluster::start();
    let master = Replica::start(&cluster.namesrv, settings("SYNC_MASTER"));
    let slave = Replica::start(&cluster.namesrv, settings("SLAVE").set("slaveSyncInterval", 100));
    master.wait_for_slave();
    cluster.send(0..3, SendStatus::Ok);

    let ask = |broker: &Replica, code| call(&broker.address(), code, &[("topic", TOPIC)]).response_code();
    assert_eq!(ask(&slave, RequestCode::DELETE_TOPIC_IN_BROKER), ResponseCode::SUCCESS);
    assert_holds(&slave, 0..3);
    assert_eq!(ask(&master, RequestCode::DELETE_TOPIC_IN_BROKER), ResponseCode::SUCCESS);
    let is_gone = || ask(&slave, RequestCode::GET_TOPIC_CONFIG) == ResponseCode::TOPIC_NOT_EXIST;
    eventually("the slave to drop the topic", || is_gone().then_some(()));
}

#[test]
fn a_sync_master_says_when_no_slave_is_near_or_confirms_and_stores_the_message_anyway() {
    let cluster = Cluster::start();
    let impatient = settings("SYNC_MASTER").set("slaveTimeout", 50).set("haSlaveFallbehindMax", 30_000);
    let master = Replica::start(&cluster.namesrv, impatient.set("haHousekeepingInterval", 600_000));
    cluster.send(0..1, SendStatus::SlaveNotAvailable);

    let _silent = pretend_slave(master.server().listen_address());
    eventually("the slave to connect", || master.server().with_broker(|broker, _| broker.replication_lag()));
    cluster.send(1..3, SendStatus::FlushSlaveTimeout);
    cluster.send(3..4, SendStatus::SlaveNotAvailable);
    assert_holds(&master, 0..4);

    let unwaited = SendRequest::default().producer_group("test").topic(TOPIC).properties(Some("WAIT\u{1}false"));
    assert_eq!(call(&master.address(), RequestCode::SEND_MESSAGE, &unwaited).response_code(), ResponseCode::SUCCESS);
}

#[test]
fn a_slave_catches_up_after_a_late_start_and_after_either_side_restarts() {
    let cluster = Cluster::start();
    let mut master = Replica::start(&cluster.namesrv, settings("ASYNC_MASTER"));
    cluster.send(0..40, SendStatus::Ok);
    let mut slave = Replica::start(&cluster.namesrv, settings("SLAVE"));
    cluster.send(40..60, SendStatus::Ok);
    slave.kill();
    cluster.send(60..100, SendStatus::Ok);
    slave.restart();
    master.restart();
    cluster.send(100..120, SendStatus::Ok);
    master.wait_for_slave();
    assert_holds(&slave, 0..120);

    master.stop();
    slave.stop();
    let log = |replica: &Replica| {
        let files = fs::read_dir(replica.directory().join("commitlog")).unwrap().map(|entry| entry.unwrap());
        files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect::<BTreeSet<_>>()
    };
    assert!(log(&master).len() > 30 && log(&master) == log(&slave));
}

#[test]
fn a_slave_starts_where_retention_has_left_the_log_and_moves_no_consumer() {
    let cluster = Cluster::start();
    let mut master = Replica::start(&cluster.namesrv, settings("ASYNC_MASTER"));
    cluster.send(0..20, SendStatus::Ok);
    master.stop();
    fs::remove_file(master.directory().join(format!("commitlog/{:020}", 0))).unwrap();
    master.restart();
    let mut slave = Replica::start(&cluster.namesrv, settings("SLAVE"));
    master.wait_for_slave();
    slave.restart();

    // The first file held four.
    assert_holds(&slave, 4..20);
    for offset in [0, 21] {
        assert_eq!(pull(&master.address(), TOPIC, 0, offset).response_code(), ResponseCode::PULL_OFFSET_MOVED);
        assert_eq!(pull(&slave.address(), TOPIC, 0, offset).response_code(), ResponseCode::PULL_NOT_FOUND);
    }
}

fn replicate_one_message(cluster: &Cluster, master: &Replica, slave: &Replica) {
    master.wait_for_slave();
    cluster.send(0..1, SendStatus::Ok);
    assert_holds(slave, 0..1);
}

fn restart_empty(master: &mut Replica) {
    master.stop();
    fs::remove_dir_all(master.directory()).unwrap();
    master.restart();
}

#[test]
fn a_slave_keeps_its_messages_and_confirms_nothing_to_a_master_with_another_log() {
    let cluster = Cluster::start();
    let mut master = Replica::start(&cluster.namesrv, settings("SYNC_MASTER"));
    let slave_settings = settings("SLAVE");
    let mut slave = Replica::start(&cluster.namesrv, slave_settings.clone());
    replicate_one_message(&cluster, &master, &slave);
    slave.stop();
    restart_empty(&mut master);
    // These have the size of the slave's message, so that offsets alone show no difference.
    for _ in 0..2 {
        assert_eq!(cluster.try_send(Message::new(TOPIC, "  other!")), Some(SendStatus::SlaveNotAvailable));
    }

    // The test relays the replication connection, to see each offset that the slave reports.
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let slave = Replica::start(&cluster.namesrv, slave_settings.set("haMasterAddress", relay.local_addr().unwrap()));
    let (mut slave_end, _) = relay.accept().unwrap();
    let mut master_end = connect_to_replication_port(master.server().listen_address());
    let (mut from_master, mut to_slave) = (master_end.try_clone().unwrap(), slave_end.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut from_master, &mut to_slave));

    let mut report = [0; 8];
    slave_end.read_exact(&mut report).unwrap();
    loop {
        // It asks for its own log again from offset 1, since 0 would mean that it has none.
        assert_eq!(u64::from_be_bytes(report), 1, "the slave confirms a log that it does not have");
        master_end.write_all(&report).unwrap();
        if slave_end.read_exact(&mut report).is_err() {
            break;
        }
    }
    assert_holds(&slave, 0..1);
}

#[test]
fn a_master_that_comes_back_empty_does_not_erase_its_slaves_topics() {
    struct CountTopicFetches(Arc<AtomicUsize>);

    impl Hook for CountTopicFetches {
        fn before(&mut self, _: Now, request: &IncomingRequest) -> Verdict {
            if request.frame.request_code() == RequestCode::GET_ALL_TOPIC_CONFIG {
                self.0.fetch_add(1, Ordering::Relaxed);
            }
            Verdict::Proceed
        }
    }

    let cluster = Cluster::start();
    let mut master = Replica::start(&cluster.namesrv, settings("SYNC_MASTER"));
    let slave = Replica::start(&cluster.namesrv, settings("SLAVE"));
    replicate_one_message(&cluster, &master, &slave);
    restart_empty(&mut master);

    // A slave asks again only when it has dealt with the answer before.
    let fetches = Arc::new(AtomicUsize::new(0));
    master.server().with_broker(|broker, _| broker.add_hook(CountTopicFetches(fetches.clone())));
    eventually("the slave to fetch the topics", || (fetches.load(Ordering::Relaxed) >= 3).then_some(()));

    let has_topic = |broker: &Replica| {
        let table = call(&broker.address(), RequestCode::GET_ALL_TOPIC_CONFIG, &()).body;
        json::from_slice::<TopicTable>(&table).unwrap().topics.contains_key(TOPIC)
    };
    assert!(has_topic(&slave) && !has_topic(&master));
    assert_holds(&slave, 0..1);
}

#[test]
fn a_slave_refuses_writes_and_takes_over_with_its_masters_documents_and_pending_work() {
    let cluster = Cluster::start();
    let delays = |settings: ogive_tests::apache::BrokerConfig| settings.set("messageDelayLevel", "1ms 1h");
    let mut master = Replica::start(&cluster.namesrv, delays(settings("ASYNC_MASTER")));
    // Here both levels are due at once, so a slave that delivered would show it.
    let slave_settings = settings("SLAVE").set("messageDelayLevel", "1ms 1ms");
    let mut slave = Replica::start(&cluster.namesrv, slave_settings.clone());
    for number in 0..2 {
        let delayed = Message::new(TOPIC, body(number)).with_delay_level(number as u8 + 1);
        cluster.try_send(delayed).unwrap();
    }
    eventually("the first delay to end", || bodies(&slave.address(), TOPIC, 0, 0).pop());
    let commit = CommitOffsetRequest::default().group("g").topic(TOPIC).offset(1);
    call(&master.address(), RequestCode::UPDATE_CONSUMER_OFFSET, &commit);
    for code in [RequestCode::GET_ALL_CONSUMER_OFFSET, RequestCode::GET_ALL_DELAY_OFFSET] {
        let document = |replica: &Replica| call(&replica.address(), code, &()).body;
        eventually("the documents to be fetched", || (document(&slave) == document(&master)).then_some(()));
    }
    master.wait_for_slave();
    master.stop();
    assert_holds(&slave, 0..1);

    let send = SendRequest::default().topic(TOPIC);
    assert_eq!(call(&slave.address(), RequestCode::SEND_MESSAGE, &send).head.code, 14);
    assert_eq!(call(&slave.address(), RequestCode::END_TRANSACTION, &EndTransactionRequest::default()).head.code, 11);

    slave.stop();
    let promoted = Replica::start(&cluster.namesrv, slave_settings.set("brokerRole", "ASYNC_MASTER"));
    eventually("the second delay to end", || bodies(&promoted.address(), TOPIC, 0, 1).pop());
    assert_holds(&promoted, 0..2);
    let query = QueryOffsetRequest::default().group("g").topic(TOPIC);
    assert_eq!(call(&promoted.address(), RequestCode::QUERY_CONSUMER_OFFSET, &query).fields.get("offset"), Some("1"));
}

#[test]
fn the_replication_port_opens_only_for_a_master_on_disk_and_obeys_the_white_list() {
    let port = Port::reserve();
    let start = |replication: ReplicationConfig, adjust: &dyn Fn(ServerConfig) -> ServerConfig| {
        let broker = BrokerConfig::default().with_port(port.number()).with_replication(replication.with_slave_id(1));
        block_on_tokio(Server::start(adjust(ServerConfig::default().broker(broker))))
    };
    let role = |role| ReplicationConfig::default().with_role(role);
    let on_disk = |config: ServerConfig| config.data_directory(scratch_dir());

    for role in [role(Role::SyncMaster), role(Role::Slave)] {
        assert_eq!(start(role, &|in_memory| in_memory).unwrap_err().kind(), ServerErrorKind::Config);
    }
    let assert_closed = |server: Result<Server, _>| {
        let server = server.unwrap();
        assert!(TcpStream::connect(("127.0.0.1", port.number() + 1)).is_err());
        block_on_tokio(server.shutdown()).unwrap();
    };
    assert_closed(start(ReplicationConfig::default(), &on_disk));
    assert_closed(start(role(Role::Slave), &on_disk));
    assert_closed(start(role(Role::AsyncMaster), &|in_memory| in_memory));

    for (trusted, is_served) in [("127.0.0.1", true), ("127.0.1.1", false)] {
        let rules = scratch_dir().join("plain_acl.yml");
        fs::write(&rules, format!("globalWhiteRemoteAddresses:\n- {trusted}")).unwrap();
        let master = role(Role::AsyncMaster).with_heartbeat_interval(Duration::from_millis(10));
        let server = start(master, &|config| on_disk(config).access_rules(&rules)).unwrap();
        let mut slave = pretend_slave(server.listen_address());
        assert_eq!(slave.read_exact(&mut [0; 12]).is_ok(), is_served);
        fs::write(&rules, "globalWhiteRemoteAddresses:\n- 127.0.2.1").unwrap();
        // It keeps reporting, so only the new rules can end the connection.
        eventually("the slave to be dropped", || slave.write_all(&0_u64.to_be_bytes()).is_err().then_some(()));
        block_on_tokio(server.shutdown()).unwrap();
    }
}

#[test]
fn messages_that_fill_a_log_file_reach_the_slave_as_dead_letters_after_a_wait_and_a_retry() {
    let cluster = Cluster::start();
    let master = Replica::start(&cluster.namesrv, settings("SYNC_MASTER").set("messageDelayLevel", "1s"));
    let slave = Replica::start(&cluster.namesrv, settings("SLAVE").set("messageDelayLevel", "1s"));
    master.wait_for_slave();

    let group = "g".repeat(120);
    let mut sent = block_on_tokio(async {
        let config = ProducerConfig::new("test").name_servers(&cluster.namesrv).send_timeout(Duration::from_secs(60));
        let builder = Producer::builder(config.compression(None)).checker(1, |_| async { Decision::Commit });
        let producer = builder.start().await.unwrap();
        let mut sent = Vec::new();
        for kind in ["plain", "delay level", "timer", "transaction"] {
            let send = async |size| {
                let message = Message::new(TOPIC, vec![b'x'; size]).with_property("a", &"x".repeat(31_900));
                match kind {
                    "plain" => producer.send(message).await.map(drop),
                    "delay level" => producer.send(message.with_delay_level(1)).await.map(drop),
                    "timer" => producer.send(message.with_delay(Duration::from_millis(250))).await.map(drop),
                    _ => {
                        producer.begin_transaction(message).await?.commit().await.unwrap();
                        Ok(())
                    }
                }
            };
            let refusal = send(65_536).await.unwrap_err().to_string();
            let (_, stated) = refusal.split_once("mappedFileSizeCommitLog is 65536, which leaves ").expect(&refusal);
            let size: usize = stated.split(' ').next().unwrap().parse().unwrap();
            send(size).await.unwrap();
            sent.push(size);
        }

        let config = ConsumerConfig::new(&group).name_servers(&cluster.namesrv).subscribe(TOPIC);
        let consumer = Consumer::start(config.start_at(Position::First).max_retries(1)).await.unwrap();
        for _ in 0..2 * sent.len() {
            consumer.receive().await.unwrap().unwrap().retry();
        }
        consumer.close().await.unwrap();
        assert_eq!(consumer.stats().dead_lettered, 4);
        sent
    });

    let dead_letters = || Some(bodies(&slave.address(), &format!("%DLQ%{group}"), 0, 0)).filter(|it| it.len() == 4);
    let mut arrived: Vec<_> =
        eventually("the slave to have the dead letters", dead_letters).iter().map(Vec::len).collect();
    arrived.sort_unstable();
    sent.sort_unstable();
    assert_eq!(arrived, sent);
}
