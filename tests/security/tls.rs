//! TLS between Ogive's clients and servers, on each runtime.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{io, thread};

use ogive_driver::consumer::{Consumer, ConsumerConfig, Position};
use ogive_driver::producer::{Producer, ProducerConfig};
use ogive_driver::server::{BrokerConfig, Server, ServerConfig};
use ogive_driver::tls::{ClientCertificates, Identity, TlsClient, TlsServer, Trust};
use ogive_driver::{Message, Runtime, SocketOptions};
use ogive_tests::apache::{eventually, scratch_dir};
use ogive_tests::certificates::{Authority, Certificate};
use ogive_tests::on_every_runtime;

use crate::support::{Peer, start};

const HOST: &str = "127.0.0.1";

on_every_runtime!(
    small_and_large_messages_make_the_round_trip,
    each_mode_takes_the_connections_that_it_names,
    a_bad_certificate_fails_with_its_cause_unless_the_client_opts_out,
    client_certificates_are_ignored_optional_or_required,
);

fn showing(certificate: &Certificate) -> TlsServer {
    TlsServer::new(certificate.identity(), ClientCertificates::Ignored).unwrap()
}

fn trusting(authority: &Authority, own: Option<&Certificate>) -> TlsClient {
    TlsClient::new(Trust::Roots(authority.roots()), own.map(Certificate::identity)).unwrap()
}

fn config(tls: Option<TlsServer>) -> ServerConfig {
    ServerConfig::default().socket_options(tls.into_iter().fold(SocketOptions::default(), SocketOptions::tls_server))
}

async fn serve<R: Runtime>(tls: Option<TlsServer>) -> Server<R> {
    Server::start(config(tls)).await.unwrap()
}

async fn producer<R: Runtime>(server: &Server<R>, tls: Option<TlsClient>) -> Producer<R> {
    let sockets = tls.into_iter().fold(SocketOptions::default(), SocketOptions::tls_client);
    let time_limit = Duration::from_secs(30);
    let config = ProducerConfig::new("P").name_servers(server.name_servers()).compression(None);
    let config = config.send_timeout(time_limit).request_timeout(time_limit).connect_timeout(time_limit);
    Producer::builder(config).socket_options(sockets).start().await.unwrap()
}

async fn send<R: Runtime>(server: &Server<R>, tls: Option<TlsClient>) -> Result<(), String> {
    producer(server, tls).await.send(Message::new("T", "hello")).await.map(drop).map_err(|error| error.to_string())
}

async fn small_and_large_messages_make_the_round_trip<R: Runtime>() {
    let authority = Authority::generate();
    let server = serve::<R>(Some(showing(&authority.issue(HOST)))).await;
    let producer = producer(&server, Some(trusting(&authority, None))).await.ordered_by("one queue");
    // The largest is more than TLS and the socket buffer together.
    let bodies =
        [1, 16 * 1024, 4 << 20, 100].map(|size| (0..size).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    for body in &bodies {
        producer.send(Message::new("T", body.clone())).await.unwrap();
    }

    let config = ConsumerConfig::new("G").name_servers(server.name_servers()).subscribe("T").start_at(Position::First);
    let sockets = SocketOptions::default().tls_client(trusting(&authority, None));
    let consumer = Consumer::<R>::start_with(config, sockets).await.unwrap();
    for body in &bodies {
        let received = consumer.receive().await.unwrap().unwrap();
        assert!(received.body() == body, "the body of {} bytes has changed", body.len());
        received.acknowledge();
    }
    consumer.close().await.unwrap();
}

async fn each_mode_takes_the_connections_that_it_names<R: Runtime>() {
    let authority = Authority::generate();
    let enforcing = showing(&authority.issue(HOST));
    for (mode, tls, expected) in [
        ("disabled", None, (true, false)),
        ("permissive", Some(enforcing.clone().also_plain()), (true, true)),
        ("enforcing", Some(enforcing), (false, true)),
    ] {
        let server = serve::<R>(tls).await;
        let (plain, secure) = (send(&server, None).await, send(&server, Some(trusting(&authority, None))).await);
        assert_eq!((plain.is_ok(), secure.is_ok()), expected, "{mode}: {plain:?}, {secure:?}");
    }
}

async fn a_bad_certificate_fails_with_its_cause_unless_the_client_opts_out<R: Runtime>() {
    let authority = Authority::generate();
    for (certificate, cause) in [
        (authority.issue("broker.example"), "not valid for name"),
        (Authority::generate().issue(HOST), "UnknownIssuer"),
        (authority.issue_expired(HOST), "expired"),
    ] {
        let server = serve::<R>(Some(showing(&certificate))).await;
        let error = send(&server, Some(trusting(&authority, None))).await.unwrap_err();
        assert!(error.contains("TLS handshake") && error.contains(cause), "{error}");
        send(&server, Some(TlsClient::new(Trust::DangerouslyAnyServer, None).unwrap())).await.unwrap();

        let by_name = trusting(&authority, None).server_name("broker.example").unwrap();
        assert_eq!(send(&server, Some(by_name)).await.is_ok(), cause == "not valid for name");
    }
}

/// The server's own certificate is from neither authority of the clients, and its broker registers all the same.
async fn client_certificates_are_ignored_optional_or_required<R: Runtime>() {
    let (servers, clients) = (Authority::generate(), Authority::generate());
    let shown = [None, Some(clients.issue("app")), Some(servers.issue("app")), Some(clients.issue_expired("app"))];
    for (demand, expected) in [
        (ClientCertificates::Ignored, [true, true, true, true]),
        (ClientCertificates::Optional(clients.roots()), [true, true, false, false]),
        (ClientCertificates::Required(clients.roots()), [false, true, false, false]),
    ] {
        let server = serve::<R>(Some(TlsServer::new(servers.issue(HOST).identity(), demand).unwrap())).await;
        for (certificate, expected) in shown.iter().zip(expected) {
            let result = send(&server, Some(trusting(&servers, certificate.as_ref()))).await;
            assert_eq!(result.is_ok(), expected, "{result:?}");
        }
    }
}

/// Whether a slave gets the log. It dials through a relay, which shows when it is turned away.
fn replicates(master: Option<TlsServer>, slave: Option<TlsClient>) -> bool {
    let start = |config: ServerConfig, pairs: &[(&str, &str)]| {
        let (broker, _) = BrokerConfig::from_pairs([&[("listenPort", "0")], pairs].concat()).unwrap();
        start(config.broker(broker).without_name_server().data_directory(scratch_dir()))
    };
    let master = start(config(master), &[("brokerRole", "ASYNC_MASTER")]);
    let relay = TcpListener::bind((HOST, 0)).unwrap();
    let address = relay.local_addr().unwrap().to_string();
    let sockets = slave.into_iter().fold(SocketOptions::default(), SocketOptions::tls_client);
    let settings = [("brokerRole", "SLAVE"), ("brokerId", "1"), ("haMasterAddress", &address)];
    let _slave = start(ServerConfig::default().socket_options(sockets), &settings);

    let near = relay.accept().unwrap().0;
    let far = TcpStream::connect((HOST, master.listen_address().port() + 1)).unwrap();
    let directions = [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)];
    let pipes = directions.map(|(mut from, mut to)| thread::spawn(move || io::copy(&mut from, &mut to)));
    eventually("the slave to be served or turned away", || {
        let is_served = master.with_broker(|broker, _| broker.replication_lag()).is_some();
        (is_served || pipes.iter().any(thread::JoinHandle::is_finished)).then_some(is_served)
    })
}

#[test]
fn the_replication_port_has_the_tls_of_the_main_port() {
    let (servers, clients) = (Authority::generate(), Authority::generate());
    let demanding =
        TlsServer::new(servers.issue(HOST).identity(), ClientCertificates::Required(clients.roots())).unwrap();
    let slaves = [None, Some(trusting(&servers, None)), Some(trusting(&servers, Some(&clients.issue("slave"))))];
    for (mode, master, expected) in [
        ("disabled", None, [true, false, false]),
        ("permissive", Some(demanding.clone().also_plain()), [true, false, true]),
        ("enforcing", Some(showing(&servers.issue(HOST))), [false, true, true]),
        ("enforcing, with certificates", Some(demanding), [false, false, true]),
    ] {
        assert_eq!(slaves.clone().map(|slave| replicates(master.clone(), slave)), expected, "{mode}");
    }
}

#[test]
fn a_handshake_that_stalls_is_cut_off() {
    let tls = showing(&Authority::generate().issue(HOST)).handshake_timeout(Duration::from_millis(500));
    let server = start(config(Some(tls)));
    let peers =
        [(server.broker_address(), &b""[..]), (server.name_servers().into(), b"\x16\x03")].map(|(address, start)| {
            let mut peer = Peer::new(TcpStream::connect(address).unwrap());
            peer.write(start);
            peer
        });
    for mut peer in peers {
        assert_eq!(peer.read(), None);
    }
}

#[test]
fn a_key_stays_out_of_debug_output_and_errors() {
    let certificate = Authority::generate().issue(HOST);
    let (chain, key) = certificate.save();
    let (chain, key) = (std::fs::read_to_string(chain).unwrap(), std::fs::read_to_string(key).unwrap());
    assert!(format!("{:?}", certificate.identity()).contains("[secret key elided]"));

    let one_line = key.replace('\n', "");
    let error = Identity::from_pem(chain.as_bytes(), one_line.as_bytes()).unwrap_err();
    let expected = "expected an unencrypted key in PEM, as `openssl pkey -in FILE` writes it";
    assert_eq!(error.to_string(), format!("cannot use the private key for TLS: {expected}"));
    let from_notepad = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
    Identity::from_pem(&from_notepad(&chain), &from_notepad(&key)).unwrap();
}
