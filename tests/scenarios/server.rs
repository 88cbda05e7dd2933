//! The embedded server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use ogive_driver::server::{BrokerConfig, Server, ServerConfig, ServerErrorKind};
use ogive_driver::{Message, Runtime};
use ogive_tests::on_every_runtime;
use ogive_tests::runtimes::until;

use crate::producer;

on_every_runtime!(
    a_malformed_or_oversized_frame_closes_only_its_connection,
    messages_and_topics_outlive_a_restart,
    a_taken_port_or_directory_is_named,
    dropping_it_frees_its_ports,
    a_broker_alone_joins_another_name_server,
);

async fn a_malformed_or_oversized_frame_closes_only_its_connection<R: Runtime>() {
    let server = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let producer = producer::<R>(server.name_servers()).await;
    producer.send(Message::new("T", "before")).await.unwrap();
    let bad_frames: [&[u8]; 4] = [&[0, 0, 0, 3], &[0, 0, 0, 4, 7, 0, 0, 0], &[1, 0, 0, 0], b"\0\0\0\x05\0\0\0\x01{"];
    for address in [server.broker_address(), server.name_servers().to_owned()] {
        for bad in bad_frames {
            let mut stream = TcpStream::connect(&address).unwrap();
            stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
            stream.write_all(bad).unwrap();
            // On compio, the server runs on this thread.
            assert_eq!(blocking::unblock(move || stream.read(&mut [0])).await.unwrap(), 0);
        }
    }
    producer.send(Message::new("other", "after")).await.unwrap();
    assert_eq!(producer.stats().retries, 0);
}

async fn messages_and_topics_outlive_a_restart<R: Runtime>() {
    let directory = tempfile::tempdir().unwrap();
    for run in 0..2 {
        let broker = BrokerConfig::default().with_port(0).with_auto_create_topics(run == 0);
        let config = ServerConfig::default().broker(broker).data_directory(directory.path());
        let server = Server::<R>::start(config).await.unwrap();
        let producer = producer::<R>(server.name_servers()).await.ordered_by(1);
        assert_eq!(producer.send(Message::new("T", "x")).await.unwrap().queue_offset(), run);
        assert!(server.store_status().await.unwrap().log_end > 0);
        server.shutdown().await.unwrap();
    }
}

async fn a_taken_port_or_directory_is_named<R: Runtime>() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let error = Server::<R>::start(ServerConfig::default().name_server_port(address.port())).await.unwrap_err();
    assert_eq!(error.kind(), ServerErrorKind::Listen);
    assert!(error.to_string().starts_with(&format!("the name server cannot listen on {address}")), "{error}");

    let directory = tempfile::tempdir().unwrap();
    let start = || Server::<R>::start(ServerConfig::default().data_directory(directory.path()));
    let first = start().await.unwrap();
    let error = start().await.unwrap_err();
    assert_eq!(error.kind(), ServerErrorKind::Storage);
    assert!(error.to_string().contains(directory.path().to_str().unwrap()), "{error}");
    first.shutdown().await.unwrap();
}

async fn dropping_it_frees_its_ports<R: Runtime>() {
    let server = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let addresses = [server.broker_address(), server.name_servers().to_owned()];
    drop(server);
    for address in addresses {
        until::<R, _>("the port to be free", || TcpListener::bind(&address).ok()).await;
    }
}

async fn a_broker_alone_joins_another_name_server<R: Runtime>() {
    let first = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let broker = BrokerConfig::default().with_name("broker-b").with_port(0);
    let broker = broker.with_name_servers(vec![first.name_servers().into()]);
    let second = Server::<R>::start(ServerConfig::default().broker(broker).without_name_server()).await.unwrap();
    let queues = producer::<R>(second.name_servers()).await.queues("DefaultCluster").await.unwrap();
    assert_eq!((&*queues[0].broker, &*queues[queues.len() - 1].broker), ("broker-a", "broker-b"));
}
