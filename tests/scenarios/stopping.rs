//! How the embedded server ends: after a panic, and with answers still to write.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_core::broker::Hook;
use ogive_core::message::Record;
use ogive_core::wire::{Decoder, RequestCode, ResponseCode};
use ogive_driver::server::{BrokerConfig, FlushMode, Server, ServerConfig, ServerErrorKind, StoreConfig};
use ogive_driver::{Message, Runtime, SocketOptions};
use ogive_tests::apache::eventually;
use ogive_tests::runtimes::until;
use ogive_tests::{call, on_every_runtime};

use crate::{producer, send_frame};

on_every_runtime!(
    a_hook_that_panics_stops_the_server_and_loses_nothing_acknowledged,
    a_clean_stop_is_no_failure,
    every_stored_send_is_answered_to_a_client_that_reads_late_and_keeps_sending,
    a_deadline_ends_the_wait_for_a_client_that_keeps_sending,
);

struct PanicsOnPoison;

impl Hook for PanicsOnPoison {
    fn after_send(&mut self, record: &Record<'_>) {
        assert!(record.topic != "poison", "a bug in the hook");
    }
}

fn broker(flush: FlushMode) -> BrokerConfig {
    let store = StoreConfig::default().with_flush(flush).with_disk_full_percent(100).with_force_clean(false);
    BrokerConfig::default().with_port(0).with_store(store)
}

async fn a_hook_that_panics_stops_the_server_and_loses_nothing_acknowledged<R: Runtime>() {
    let other = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let config = || {
        let broker = broker(FlushMode::Async).with_name("doomed").with_name_servers(vec![other.name_servers().into()]);
        ServerConfig::default().broker(broker).data_directory(directory.path())
    };
    let wait_for_route = async |exists: bool| {
        let address = other.name_servers().to_owned();
        let has_route = move || {
            let route = call(&address, RequestCode::GET_ROUTEINFO_BY_TOPIC, &[("topic", "doomed")]);
            route.response_code() == ResponseCode::SUCCESS
        };
        // The call blocks, and on compio the name server runs on this thread.
        blocking::unblock(move || eventually("the route to change", || (has_route() == exists).then_some(()))).await;
    };
    let server = Server::<R>::start(config().setup(|broker| broker.add_hook(PanicsOnPoison))).await.unwrap();
    wait_for_route(true).await;
    let sender = producer::<R>(server.name_servers()).await.ordered_by(1);
    sender.send(Message::new("T", "kept")).await.unwrap();
    sender.send(Message::new("poison", "x")).await.unwrap_err();

    let error = server.stopped().await.unwrap_err();
    assert_eq!(error.kind(), ServerErrorKind::Failed);
    assert_eq!(error.to_string(), r#"the broker panicked: "a bug in the hook""#);
    wait_for_route(false).await;
    for address in [&server.broker_address(), server.name_servers()] {
        TcpListener::bind(address).unwrap();
    }

    let next = Server::<R>::start(config()).await.unwrap();
    let sender = producer::<R>(next.name_servers()).await.ordered_by(1);
    assert_eq!(sender.send(Message::new("T", "next")).await.unwrap().queue_offset(), 1);
    assert_eq!(server.shutdown().await.unwrap_err().to_string(), error.to_string());
    next.shutdown().await.unwrap();
}

async fn a_clean_stop_is_no_failure<R: Runtime>() {
    let server = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let stopped = server.stopped();
    server.shutdown().await.unwrap();
    stopped.await.unwrap();
}

async fn every_stored_send_is_answered_to_a_client_that_reads_late_and_keeps_sending<R: Runtime>() {
    let directory = tempfile::tempdir().unwrap();
    let config = || ServerConfig::default().broker(broker(FlushMode::Sync)).data_directory(directory.path());
    let stored = |server: &Server<R>| {
        server
            .with_broker(|broker, _| broker.queues().find(|(topic, ..)| *topic == "T").map_or(0, |(.., ends)| ends.max))
    };
    // So many answers fit in this buffer that the broker has none left when it closes.
    let sockets = SocketOptions::default().send_buffer_bytes(1 << 20);
    let server = Server::<R>::start(config().socket_options(sockets)).await.unwrap();

    let mut stream = TcpStream::connect(server.broker_address()).unwrap();
    let (mut writer, sends) = (stream.try_clone().unwrap(), send_frame("x").repeat(20));
    thread::spawn(move || {
        while writer.write_all(&sends).is_ok() {
            thread::sleep(Duration::from_millis(5));
        }
    });
    until::<R, _>("more answers than the client's buffer holds", || (stored(&server) >= 2000).then_some(())).await;
    let reader = thread::spawn(move || {
        thread::sleep(Duration::from_secs(3));
        let mut bytes = Vec::new();
        let ended = stream.read_to_end(&mut bytes);
        drop(stream.shutdown(std::net::Shutdown::Both));
        (ended, Bytes::from(bytes))
    });
    server.shutdown().await.unwrap();

    let (ended, mut bytes) = reader.join().unwrap();
    let mut decoder = Decoder::default();
    let answers = std::iter::from_fn(|| decoder.decode(&mut bytes).unwrap());
    let stored_codes = [ResponseCode::SUCCESS, ResponseCode::FLUSH_DISK_TIMEOUT];
    let acknowledged = answers.filter(|answer| stored_codes.contains(&answer.response_code())).count() as u64;
    let next = Server::<R>::start(config()).await.unwrap();
    assert_eq!(acknowledged, stored(&next));
    ended.unwrap();
    next.shutdown().await.unwrap();
}

async fn a_deadline_ends_the_wait_for_a_client_that_keeps_sending<R: Runtime>() {
    let server = Server::<R>::start(ServerConfig::default()).await.unwrap();
    let mut stream = TcpStream::connect(server.broker_address()).unwrap();
    let mut writer = stream.try_clone().unwrap();
    thread::spawn(move || {
        while writer.write_all(&send_frame("x")).is_ok() {
            thread::sleep(Duration::from_millis(5));
        }
    });
    let reader = thread::spawn(move || stream.read_to_end(&mut Vec::new()));
    until::<R, _>("a send", || server.with_broker(|broker, _| broker.stats().messages_in > 0).then_some(())).await;

    let started = Instant::now();
    let lingering = until::<R, _>("the last answer", || reader.is_finished().then_some(()));
    server.shutdown_with_deadline(lingering).await.unwrap();
    assert!(started.elapsed() < Duration::from_secs(20), "it waited as long as without a deadline");
}
