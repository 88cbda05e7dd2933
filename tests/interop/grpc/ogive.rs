//! The SDKs on Ogive's broker.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use ogive_tests::apache::{self, Checks, GrpcServer, Java, Version, eventually, scratch_dir};
use ogive_tests::certificates::Authority;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::admin::{Admin, AdminConfig};
use ogive_tokio::message::Compression;
use ogive_tokio::server::BrokerConfig;
use ogive_tokio::tls::{ClientCertificates, TlsServer};
use ogive_tokio::{Grpc, Message, Producer, ProducerConfig, Server, ServerConfig, SocketOptions, TestCluster};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{ACCOUNT, JAVA, PYTHON, Questions, RAW, RAW_CHECKS, check_sdk, signed};

const TIME_LIMIT: Duration = Duration::from_secs(60);

fn settings(name: &str) -> BrokerConfig {
    let settings = apache::BrokerConfig::new().set("brokerName", name);
    BrokerConfig::from_pairs(settings.text().lines().filter_map(|line| line.split_once('='))).unwrap().0
}

/// A cluster of brokers with these names, and the gRPC endpoint of the first.
pub(super) fn start(names: &[&str]) -> (TestCluster, GrpcServer) {
    let mut cluster = block_on_tokio(TestCluster::start_with_grpc(Grpc::new(), names.iter().map(|it| settings(it))));
    let brokers = (0..names.len()).map(|index| cluster.broker(index).address()).collect();
    let server =
        GrpcServer { endpoint: cluster.grpc_address(), namesrv: cluster.address().into(), brokers, is_proxy: false };
    (cluster, server)
}

async fn producer(server: &GrpcServer, compression: Compression) -> Producer {
    let config = ProducerConfig::new("P").name_servers(server.namesrv.as_str()).compression(compression);
    Producer::start(config.send_timeout(TIME_LIMIT).request_timeout(TIME_LIMIT)).await.unwrap()
}

/// Through Apache's proxy, Python's SDK could not read these two formats.
fn check_sdk_with_every_compression(program: &str) {
    let (_cluster, server) = start(&["broker-a"]);
    check_sdk(&server, program, |topic| {
        let ask = async |format: Compression| {
            let body = format!("{format:?}").repeat(2000);
            let message = Message::new(topic, body.clone()).with_tag("question").with_key("a").with_key("键");
            let message = message.with_property("colour", "红").with_property("__SHARDINGKEY", "order-1");
            let receipt = producer(&server, format).await.send(message).await.unwrap();
            (receipt.unique_key().to_string(), body.into_bytes())
        };
        Questions::from([Compression::Lz4, Compression::Zstd { level: 3 }].map(|format| block_on_tokio(ask(format))))
    });
}

/// Each mostly waits, so they run side by side.
fn for_both_sdks(check: impl Fn(&str) + Sync) {
    thread::scope(|scope| {
        scope.spawn(|| check(PYTHON));
        check(JAVA);
    });
}

/// Waits until the group that has the topic's name has acknowledged all of its messages.
fn wait_for_acks(server: &GrpcServer, topic: &str) {
    let admin = block_on_tokio(Admin::start(AdminConfig::new(&server.namesrv))).unwrap();
    eventually("the acks", || {
        let queues = block_on_tokio(admin.lag(topic, Some(topic))).unwrap();
        (!queues.is_empty() && queues.iter().all(|queue| queue.lag == 0)).then_some(())
    });
}

/// Passes connections to a new port on to `target`. Returns its address, and a count of the bytes that clients send.
fn map_port(target: String) -> (String, Arc<AtomicU64>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, sent_bytes) = (listener.local_addr().unwrap().to_string(), Arc::new(AtomicU64::new(0)));
    let counter = sent_bytes.clone();
    let accept = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((client, _)) = listener.accept().await {
            let Ok(server) = tokio::net::TcpStream::connect(&target).await else { return };
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.into_split(), server.into_split());
            tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            let counter = counter.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = from_client.read(&mut buffer).await {
                    counter.fetch_add(count as u64, Ordering::Relaxed);
                    to_server.write_all(&buffer[..count]).await?;
                }
                std::io::Result::Ok(())
            });
        }
    };
    block_on_tokio(async { drop(tokio::spawn(accept)) });
    (address, sent_bytes)
}

#[test]
fn the_sdks_send_and_receive_every_kind_of_message() {
    for_both_sdks(check_sdk_with_every_compression);
}

#[test]
fn raw_calls_get_the_codes_of_the_table() {
    let (_cluster, server) = start(&["broker-a"]);
    let checks = server.prepare(RAW, &RAW_CHECKS);
    let topic = checks.topic("compressed");
    checks.run();
    // It was sent as gzip, which no remoting client reads.
    assert_eq!(Java::new(Version::V5, &server.namesrv).read(&topic, 1)[0].body, b"compressed".repeat(1000));
}

/// No topic or group is created beforehand. Python verifies the certificate, and Java does not.
#[test]
fn the_sdks_sign_and_use_tls_through_a_mapped_port() {
    for_both_sdks(|program| {
        let (authority, rules) = (Authority::generate(), scratch_dir().join("plain_acl.yml"));
        let tls = TlsServer::new(authority.issue("127.0.0.1").identity(), ClientCertificates::Ignored).unwrap();
        let [access_key, secret_key] = ACCOUNT;
        // The broker has a topic of its own name, so this one exists without a right to create it.
        let read_only = "mapped-no_right";
        let account = format!(
            "accounts:\n  - accessKey: {access_key}\n    secretKey: {secret_key}\n    defaultTopicPerm: PUB|SUB\n    \
             defaultGroupPerm: SUB\n    topicPerms:\n      - {read_only}=SUB\n"
        );
        fs::write(&rules, account).unwrap();
        let config = ServerConfig::default().broker(settings(read_only).with_port(0)).access_rules(rules);
        let config = config.socket_options(SocketOptions::default().tls_server(tls)).grpc(Grpc::new());
        let server = block_on_tokio(Server::start(config)).unwrap();

        let (endpoint, sent_bytes) = map_port(server.grpc_address().unwrap());
        let checks = Checks::new(&endpoint, program, &["normal", "largest", "wrong_secret", "no_right"]);
        let checks = signed(checks.prefix("mapped")).variable("TLS", "on");
        checks.variable("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", &authority.save()).run();
        assert!(sent_bytes.load(Ordering::Relaxed) > 4_000_000, "the largest message has gone past the mapped port");
    });
}

#[test]
fn the_sdks_reach_two_brokers_and_go_on_without_the_one_that_they_were_given() {
    for_both_sdks(|program| {
        let (mut cluster, server) = start(&["broker-a", "broker-b"]);
        let checks = server.prepare(program, &["failover"]);
        let topic = checks.topic("failover");
        checks.run_beside(|process| {
            process.wait_for_output("stop a broker");
            assert!((0..2).all(|index| !cluster.broker(index).messages(&topic).is_empty()));
            // Python's SDK tries an ack to a stopped broker again and again, and its shutdown waits for that.
            wait_for_acks(&server, &topic);
            block_on_tokio(async {
                cluster.broker(0).stop().await;
                producer(&server, Compression::Lz4).await.send(Message::new(&*topic, "stopped")).await.unwrap();
            });
        });
    });
}
