//! What a faulty server may cost a client.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::message::Compression;
use ogive_core::wire::{Frame, Head, RequestCode, ResponseCode};
use ogive_tests::runtimes::block_on_tokio;
use ogive_tokio::ServerConfig;
use ogive_tokio::producer::Delivery;
use ogive_tokio::{Consumer, ConsumerConfig, Message, Position, Producer, ProducerConfig, Receipt, SendError};

use crate::support::{Peer, Request, start};

/// A name server and broker in one, whose topics have `queue_count` queues. `answer` gives the bytes for each send.
fn mock(queue_count: i32, answer: fn(Head) -> Bytes) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let route = serde_json::json!({
        "brokerDatas": [{ "brokerName": "b", "brokerAddrs": { "0": address } }],
        "queueDatas": [{ "brokerName": "b", "perm": 6, "readQueueNums": queue_count, "writeQueueNums": queue_count }],
    });
    let serve = move |mut peer: Peer| {
        while let Some(request) = peer.read() {
            let success = Frame::new(request.head.response(ResponseCode::SUCCESS), &());
            peer.write(&match request.request_code() {
                RequestCode::GET_ROUTEINFO_BY_TOPIC => success.with_body(route.to_string()).encode(),
                code if code.is_send() => answer(request.head),
                _ => success.encode(),
            });
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming() {
            let serve = serve.clone();
            thread::spawn(move || serve(Peer::new(stream.unwrap())));
        }
    });
    address
}

fn stored(request: Head, queue_offset: &str) -> Bytes {
    let fields = [("msgId", "7F00000100002A9F0000000000000000"), ("queueId", "0"), ("queueOffset", queue_offset)];
    Frame::new(request.response(ResponseCode::SUCCESS), &fields).encode()
}

fn send(address: &str) -> Result<Receipt, SendError> {
    let config = ProducerConfig::new("P").name_servers(address).send_timeout(Duration::from_secs(30));
    block_on_tokio(async { Producer::start(config).await.unwrap().send(Message::new("T", "hello")).await })
}

#[test]
fn a_route_with_two_billion_queues_is_cut_down() {
    let address = mock(i32::MAX, |request| stored(request, "0"));
    send(&address).unwrap();
    block_on_tokio(async {
        let producer = Producer::start(ProducerConfig::new("P").name_servers(&address)).await.unwrap();
        assert_eq!(producer.queues("T").await.unwrap().len(), 1 << 20);
        let config = ConsumerConfig::new("G").name_servers(&address).subscribe("T");
        let consumer = Consumer::start(config.sharing(ogive_tokio::consumer::Sharing::Manual)).await.unwrap();
        assert_eq!(consumer.queues().len(), 16_384);
    });
}

#[test]
fn a_route_with_a_negative_count_has_no_queue() {
    let error = send(&mock(i32::MIN, |request| stored(request, "0"))).unwrap_err();
    assert_eq!(error.delivery(), Delivery::NotSent, "{error}");
}

#[test]
fn an_oversized_frame_ends_the_connection_at_its_length_field() {
    let error = send(&mock(1, |_| Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]))).unwrap_err();
    assert_eq!(error.delivery(), Delivery::Unknown);
    assert!(error.to_string().contains("over the limit of 16777216"), "{error}");
}

#[test]
fn a_response_with_another_opaque_ends_no_send() {
    let address = mock(1, |request| {
        let wrong = [-1, 1000, i32::MIN].map(|off| stored(Head { opaque: request.opaque ^ off, ..request }, "666"));
        [&wrong[..], &[stored(request, "7"), stored(request, "666")]].concat().concat().into()
    });
    assert_eq!(send(&address).unwrap().queue_offset(), 7);
}

#[test]
fn a_compression_bomb_is_set_aside_and_the_next_message_comes() {
    let server = start(ServerConfig::default());
    let mut peer = Peer::of(&server);
    let kinds = [Compression::Zlib { level: 1 }, Compression::Lz4, Compression::Zstd { level: 1 }];
    for compression in kinds {
        let (bomb, flag) = compression.compress(&vec![0; 8 << 20]).unwrap();
        peer.succeeds(&Request::send_to("T").with("sysFlag", &flag.0.to_string()).with_body(bomb));
    }
    peer.succeeds(&Request::send_to("T").with_body("harmless"));
    block_on_tokio(async {
        let config = ConsumerConfig::new("G").name_servers(server.name_servers()).subscribe("T");
        let consumer = Consumer::start(config.start_at(Position::First).max_body_bytes(1 << 20)).await.unwrap();
        for _ in kinds {
            let error = consumer.receive().await.unwrap().unwrap_err().to_string();
            assert!(error.contains("1048576"), "{error}");
        }
        assert_eq!(consumer.receive().await.unwrap().unwrap().body(), "harmless");
    });
}
