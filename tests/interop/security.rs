//! TLS and access control, both ways.

use std::time::Duration;
use std::{fs, thread};

use ogive_tests::apache::{self, Broker, Cluster, Java, Version, run_signed_go_client, scratch_dir, unique_name};
use ogive_tests::certificates::Authority;
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::server::{BrokerConfig, NameServerConfig};
use ogive_tokio::tls::{ClientCertificates, TlsClient, TlsServer, Trust};
use ogive_tokio::{Consumer, ConsumerConfig, Credentials, Message, NameServer, Position, Producer, ProducerConfig};
use ogive_tokio::{Server, ServerConfig, SocketOptions};

const ACCOUNT: [&str; 2] = ["checkout", "correct-horse"];
const RULES: &str = "
accounts:
  - accessKey: checkout
    secretKey: correct-horse
    defaultTopicPerm: DENY
    topicPerms:
      - orders=PUB|SUB
    groupPerms:
      - orders=SUB
";
const TIME_LIMIT: Duration = Duration::from_secs(60);

fn guarded(sockets: SocketOptions) -> Server {
    let rules = scratch_dir().join("plain_acl.yml");
    fs::write(&rules, RULES).unwrap();
    let settings = apache::BrokerConfig::new();
    let (broker, _) =
        BrokerConfig::from_pairs(settings.text().lines().filter_map(|line| line.split_once('='))).unwrap();
    let config = ServerConfig::default().broker(broker.with_port(0)).socket_options(sockets);
    block_on_tokio(Server::start(config.access_rules(rules))).unwrap()
}

async fn producer(namesrv: &str, sockets: SocketOptions, credentials: Credentials) -> Producer {
    let config = ProducerConfig::new("P").name_servers(namesrv).credentials(credentials);
    let config = config.send_timeout(TIME_LIMIT).request_timeout(TIME_LIMIT).connect_timeout(TIME_LIMIT);
    Producer::builder(config).socket_options(sockets).start().await.unwrap()
}

/// Sends a message and a batch, and consumes them in the group that has the topic's name.
async fn round_trip(namesrv: &str, topic: &str, sockets: SocketOptions, credentials: Credentials) -> Producer {
    let producer = producer(namesrv, sockets.clone(), credentials.clone()).await;
    producer.send(Message::new(topic, "compressed".repeat(1000)).with_property("colour", "红")).await.unwrap();
    producer.send_batch([Message::new(topic, "1"), Message::new(topic, "22")]).await.unwrap();

    let config = ConsumerConfig::new(topic).name_servers(namesrv).credentials(credentials).subscribe(topic);
    let config = config.start_at(Position::First).request_timeout(TIME_LIMIT).connect_timeout(TIME_LIMIT);
    let consumer = Consumer::start_with(config.route_interval(Duration::from_secs(1)), sockets).await.unwrap();
    let mut sizes = Vec::new();
    for _ in 0..3 {
        let message = consumer.receive().await.unwrap().unwrap();
        sizes.push(message.body().len());
        message.acknowledge();
    }
    sizes.sort_unstable();
    assert_eq!(sizes, [1, 2, 10_000]);
    consumer.close().await.unwrap();
    producer
}

fn credentials() -> Credentials {
    Credentials::new(ACCOUNT[0], ACCOUNT[1]).security_token("a token")
}

#[test]
fn java_clients_sign_and_use_mutual_tls_on_our_server() {
    let authority = Authority::generate();
    let tls = TlsServer::new(authority.issue("127.0.0.1").identity(), ClientCertificates::Required(authority.roots()));
    let check = |version| {
        let server = guarded(SocketOptions::default().tls_server(tls.clone().unwrap()));
        let java = Java::new(version, server.name_servers());
        let refusal = java.run_secured("orders", ACCOUNT, &authority, &authority.issue("checkout"));
        assert!(refusal.contains("needs PUB on the topic \"Closed\""), "{version:?}: {refusal}");
    };
    // Each mostly waits for its consumer's next rebalance.
    thread::scope(|scope| Version::ALL.into_iter().for_each(|version| drop(scope.spawn(move || check(version)))));
}

#[test]
fn the_go_client_signs_on_our_broker() {
    let server = guarded(SocketOptions::default());
    block_on_tokio(async {
        let producer = producer(server.name_servers(), SocketOptions::default(), credentials()).await;
        producer.send(Message::new("orders", "creates the topic")).await.unwrap();
    });
    let refused = run_signed_go_client(server.name_servers(), "orders", [ACCOUNT[0], "another secret"]).unwrap_err();
    assert!(refused.contains("not signed with its secret key"), "{refused}");
    let printed = run_signed_go_client(server.name_servers(), "orders", ACCOUNT).unwrap();
    assert_eq!(printed.lines().filter(|line| line.starts_with("consumed ")).count(), 6, "{printed}");
}

#[test]
fn our_clients_sign_and_use_mutual_tls_on_apaches_brokers() {
    let authority = Authority::generate();
    let certificate = authority.issue("127.0.0.1");
    let ((chain, key), roots) = (certificate.save(), authority.save());
    let properties = format!(
        "tls.test.mode.enable=false\ntls.server.need.client.auth=require\ntls.server.authClient=true\n\
         tls.server.certPath={chain}\ntls.server.keyPath={key}\ntls.server.trustCertPath={roots}\n"
    );
    let server = TlsServer::new(certificate.identity(), ClientCertificates::Ignored).unwrap().also_plain();
    let client = TlsClient::new(Trust::Roots(authority.roots()), Some(authority.issue("checkout").identity())).unwrap();
    let sockets = SocketOptions::default().tls_server(server).tls_client(client);

    for version in Version::ALL {
        let any_port = ([127, 0, 0, 1], 0).into();
        let name_server =
            block_on_tokio(NameServer::start_with(any_port, NameServerConfig::default(), sockets.clone(), None));
        let namesrv = name_server.as_ref().unwrap().address().to_string();
        let config = apache::BrokerConfig::new().file("tls.properties", &properties);
        let config = match version {
            Version::Oldest | Version::V4 => config.set("aclEnable", true).file("plain_acl.yml", RULES),
            Version::V5 | Version::Newest => config
                .set("authenticationEnabled", true)
                .set(
                    "authenticationMetadataProvider",
                    "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
                )
                .set("initAuthenticationUser", serde_json::json!({ "username": ACCOUNT[0], "password": ACCOUNT[1] })),
        };
        let _broker = Broker::start(version, &namesrv, config);
        block_on_tokio(async {
            let producer = round_trip(&namesrv, "orders", sockets.clone(), credentials()).await;
            producer.set_credentials(Credentials::new(ACCOUNT[0], "another secret"));
            let error = producer.send(Message::new("orders", "forged")).await.unwrap_err().to_string();
            assert!(error.contains("signature"), "{version:?}: {error}");
        });
    }
}

#[test]
fn apaches_test_mode_needs_the_dangerous_opt_out() {
    let sockets = |trust| SocketOptions::default().tls_client(TlsClient::new(trust, None).unwrap());
    let namesrv = Cluster::shared(Version::V4).namesrv();
    block_on_tokio(async {
        let verifying = producer(namesrv, sockets(Trust::Roots(Authority::generate().roots())), credentials()).await;
        let error = verifying.send(Message::new("T", "never sent")).await.unwrap_err().to_string();
        assert!(error.contains("invalid peer certificate"), "{error}");
        round_trip(namesrv, &unique_name("tls"), sockets(Trust::DangerouslyAnyServer), credentials()).await;
    });
}
