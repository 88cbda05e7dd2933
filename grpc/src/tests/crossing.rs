//! Messages that go from one protocol to the other.

use ogive_core::message::Compression;
use ogive_driver::producer::{Producer, ProducerConfig};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_remoting_producers_compressed_message_arrives_plain() {
    let (cluster, client) = start().await;
    let producer = Producer::<Tokio>::start(ProducerConfig::new("shop").name_servers(cluster.address())).await.unwrap();
    let sent = ogive_driver::Message::new(TOPIC, "a".repeat(1_000_000)).with_tag("paid").with_key("k1").with_key("k2");
    let receipt = producer.send(sent.with_property("região", "sul").with_property("__SHARDINGKEY", "g")).await.unwrap();

    let received = client.receive(receive()).await.remove(0);
    assert!(received.body == "a".repeat(1_000_000));
    assert_eq!(received.user_properties, [("região".into(), "sul".into())].into());
    let system = received.system.unwrap();
    assert_eq!(
        (system.encoding, &*system.digest.unwrap().checksum),
        (encoding::IDENTITY, "7707D6AE4E027C70EEA2A935C2296F21")
    );
    assert_eq!(system.message_id, receipt.unique_key().to_string());
    assert_eq!((system.tag, system.keys), (Some("paid".into()), vec!["k1".into(), "k2".into()]));
    assert_eq!((system.message_group, system.message_type), (Some("g".into()), message_type::FIFO));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_producers_compressed_message_is_stored_plain() {
    const GZIP_OF_HELLO: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\xcb\x48\xcd\xc9\xc9\x07\0\x86\xa6\x10\x36\x05\0\0\0";
    let zlib = |size| Compression::default().compress(&vec![b'a'; size]).unwrap().0;
    let compressed = |body: bytes::Bytes| {
        let (tag, keys) = (Some("paid".into()), vec!["k1".into(), "k2".into()]);
        Message {
            body,
            ..message_with("id", SystemProperties { encoding: encoding::GZIP, tag, keys, ..Default::default() })
        }
    };
    let (cluster, client) = start().await;
    client.send_all([GZIP_OF_HELLO.into(), zlib(100)].map(compressed)).await;
    assert_eq!(stored_bodies(&cluster, TOPIC), ["hello".into(), "a".repeat(100)]);
    let stored = cluster.messages(TOPIC).remove(0).message;
    assert_eq!(
        (stored.tag(), Vec::from_iter(stored.keys()), stored.property("UNIQ_KEY")),
        (Some("paid"), vec!["k1", "k2"], Some("id"))
    );

    for (body, expected) in [
        (GZIP_OF_HELLO[..15].into(), code::MESSAGE_CORRUPTED),
        (zlib(5 << 20), code::MESSAGE_BODY_TOO_LARGE),
        (zlib(17 << 20), code::MESSAGE_BODY_TOO_LARGE),
    ] {
        assert_eq!(client.send_all([compressed(body)]).await.status.code, expected);
    }
}
